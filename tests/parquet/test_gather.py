"""Many tiny files or row groups become a few large ones, with the same rows in the same order."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conformance import READERS, is_unchanged
from every_type import LIBRARIES
from support import leftovers, read, write

import streamscale
from streamscale.core.tuning import tuned
from streamscale.engine import plan

from .test_carried import contents
from .test_split import check_bounds

pytestmark = pytest.mark.filterwarnings(
    "ignore::streamscale.StreamscaleWarning", "ignore::DeprecationWarning"
)


def tiny_files(folder, count, seed=0):
    """Each has a dictionary, a codec and pages of its choosing."""
    rng = np.random.default_rng(seed)
    for number in range(count):
        rows = int(rng.integers(1, 200))
        nulls = rng.random(rows) < rng.choice([0, 0.2, 1])
        columns = {
            "few": pa.array(rng.integers(0, 9, rows), mask=nulls),
            "many": rng.normal(size=rows).astype("f4"),
            "odd": rng.choice([np.nan, -0.0, 2.5], rows),
            "text": pa.array([f"t{n}" for n in rng.integers(0, 30, rows)], "str", mask=nulls),
            "note": [f"{number} {row}" for row in range(rows)],
            "flag": rng.random(rows) < 0.5,
            "tags": pa.array([[row] * (row % 3) for row in range(rows)], pa.list_(pa.int64())),
        }
        write(
            f"{folder}/{number:03}.parquet",
            columns,
            row_group_size=120,
            compression=str(rng.choice(["none", "snappy", "zstd"])),
            use_dictionary=bool(rng.integers(4)),
            dictionary_pagesize_limit=int(rng.choice([32, 1 << 20])),
            write_batch_size=16,
            data_page_version=str(rng.choice(["1.0", "2.0"])),
        )


def parts(folder):
    return sorted(Path(folder).rglob("*.parquet"))


@pytest.mark.parametrize(
    "options", [{}, {"fill": 0}, {"test_fraction": 0.3}, {"test_from": "day=2"}]
)
@pytest.mark.parametrize("joined_rows", [0, 1 << 20])
def test_gathering_changes_no_row_and_mixes_no_partitions(options, joined_rows, tune):
    tune(joined_rows=joined_rows)
    for day in (1, 2):
        tiny_files(f"in/day={day}", 64, day)
    streamscale.run("in", "gathered", **options)
    with tuned(gathered_groups=1 << 30):
        streamscale.run("in", "apart", **options)
    folders = sorted(path.relative_to("apart") for path in Path("apart").glob("*/day=*"))
    for folder in folders:
        [part], apart = parts("gathered" / folder), parts("apart" / folder)
        assert len(apart) == 64 and pq.read_metadata(part).num_row_groups <= 1
        expected = pa.concat_tables(map(READERS["pyarrow"], apart)).combine_chunks()
        for reader in READERS.values():
            found = reader(part).cast(expected.schema)
            assert all(map(is_unchanged, expected.columns, found.columns))
        check_bounds(part)
    assert len(folders) == (4 if any("test" in name for name in options) else 2)


@pytest.mark.parametrize("out", ["out", "out.parquet"])
def test_the_tiny_row_groups_of_a_large_file_are_gathered(tune, out):
    x = np.random.default_rng(0).normal(size=300_000)
    write("in.parquet", {"x": x}, row_group_size=2000, use_dictionary=False)
    tune(block_rows=30_000, piece_values=150_000, part_bytes=(1, 1))
    streamscale.transform("in.parquet", streamscale.fit("in.parquet"), out)
    np.testing.assert_allclose(read(out, "x"), (x - x.mean()) / x.std(ddof=1), atol=1e-12)
    assert sum(pq.read_metadata(path).num_row_groups for path in parts(out) or [out]) < 10


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_is_gathered(tune, library, monkeypatch):
    if library != "duckdb":  # the others have categories, which are the same in each file
        monkeypatch.setattr(plan, "_may_join", lambda shape: True)
    writer, reader = LIBRARIES[library]
    Path("in").mkdir()
    for number in (1, 2, 3):
        writer(f"in/{number}.parquet", np.arange(100) + number * 100, number)
    tune(gathered_groups=1, joined_rows=0)
    streamscale.run("in", "out", columns=["x"])
    assert len(parts("out")) == (3 if library == "duckdb" else 1)  # it has a geometry
    found, expected = contents(reader, "out"), contents(reader, "in")
    assert [key for key in expected if found[key] != expected[key]] == []


@pytest.mark.parametrize("thresholds", [{"page_rows": 1}, {"gathered_groups": 1, "joined_rows": 0}])
def test_the_damaged_one_of_files_that_are_open_together_is_named(tune, thresholds):
    for number in range(3):
        columns = {"x": np.arange(900.0), "text": [f"row {n}" for n in range(900)]}
        write(f"in/{number}.parquet", columns, write_page_checksum=True, compression="none")
    content = bytearray(Path("in/1.parquet").read_bytes())
    content[
        content.index(np.float64(500).tobytes() if "page_rows" in thresholds else b"row 500")
    ] ^= 1
    Path("in/1.parquet").write_bytes(content)
    tune(**thresholds)
    with pytest.raises(streamscale.StreamscaleError, match="in/1.parquet is damaged"):
        streamscale.run("in", "out")
    assert not Path("out").exists() and not leftovers()


@pytest.mark.parametrize(
    "options", [{}, {"fill": 0}, {"encode": "text=ordinal", "flag_missing": "few"}]
)
def test_short_files_share_parts_and_keep_their_row_groups(options):
    tiny_files("in", 64)
    with tuned(tiny_rows=1):
        streamscale.run("in", "joined", **options)
    with tuned(gathered_groups=1 << 30):
        streamscale.run("in", "apart", **options)
    [part], apart = parts("joined"), parts("apart")
    groups = sum(pq.read_metadata(path).num_row_groups for path in parts("in"))
    assert len(apart) == 64 and pq.read_metadata(part).num_row_groups == groups
    expected = pa.concat_tables(map(READERS["pyarrow"], apart)).combine_chunks()
    for reader in READERS.values():
        assert all(map(is_unchanged, expected.columns, reader(part).cast(expected.schema).columns))


def test_damage_in_one_of_the_short_files_names_it():
    for number in range(64):
        write(f"in/{number}.parquet", {"x": [1.0, number], "note": ["a", "b"]})
    scaler, path = streamscale.fit("in"), Path("in/40.parquet")
    start = pq.read_metadata(path).row_group(0).column(1).dictionary_page_offset
    path.write_bytes((content := path.read_bytes())[:start] + b"\xff" * 9 + content[start + 9 :])
    with tuned(tiny_rows=1), pytest.raises(streamscale.InputError, match="40.parquet is damaged"):
        streamscale.transform("in", scaler, "out")


@pytest.mark.parametrize("engine", ["pyarrow", "fastparquet"])
@pytest.mark.parametrize("options", [{}, {"test_fraction": 0.2}, {"flag_missing": "x"}])
def test_files_with_categories_of_their_own_stay_readable(engine, options):
    Path("in").mkdir()
    for number in range(70):
        names = pd.Categorical([f"{number}-{row % 3}" for row in range(30)])
        frame = pd.DataFrame({"id": number, "x": np.arange(30.0), "name": names})
        frame.to_parquet(f"in/{number}.parquet", engine=engine)
    streamscale.run("in", "out", **options)
    found = pd.concat(pd.read_parquet(part, engine=engine) for part in parts("out"))
    assert len(found) == 2100
    assert [int(name.split("-")[0]) for name in found["name"]] == list(found["id"])


@pytest.mark.parametrize("rows", [30, 3000])
def test_row_groups_with_categories_of_their_own_stay_readable(rows):
    def table(number):
        names = pd.Categorical([f"{number}-{row % 30}" for row in range(rows)])
        return pa.table(pd.DataFrame({"x": np.arange(rows), "y": number, "name": names}))

    with pq.ParquetWriter("in.parquet", table(0).schema) as writer:
        for number in range(10):
            writer.write_table(table(number))
    names = pq.read_table("in.parquet")["name"].to_pylist()
    streamscale.predict("in.parquet", streamscale.train("in.parquet", target="y"), "p", keep="name")
    assert read("p")["name"].to_pylist() == names
    streamscale.split("in.parquet", "out", test_fraction=0.5)
    found = [name for side in ("train", "test") for name in read(f"out/{side}")["name"].to_pylist()]
    assert sorted(found) == sorted(names)
