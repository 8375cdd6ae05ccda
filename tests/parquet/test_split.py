"""A split by pages gives the rows, statistics and bounds that decoding would, in every reader."""

import tempfile
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from conformance import READERS, attempt, is_unchanged, numbers
from every_type import LIBRARIES
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from support import leftovers, mixed_table, read, write

import streamscale
from streamscale.core.tuning import tuned
from streamscale.parquet import blocks
from streamscale.parquet.footer import footer_of
from streamscale.pipeline.jobs import run

from . import test_readers as readers
from .test_carried import contents

pytestmark = pytest.mark.filterwarnings(
    "ignore::streamscale.StreamscaleWarning", "ignore::DeprecationWarning"
)
SIDES = ("train", "test")


def only_part(folder):
    [path] = Path(folder).glob("*.parquet")
    return path


def check_bounds(path):
    """Of every flat column: exact, or absent."""
    file, footer = pq.ParquetFile(path), footer_of(path.read_bytes())
    for index in range(file.num_row_groups):
        group, table = file.metadata.row_group(index), file.read_row_group(index)
        for name in filter(lambda name: table[name].type == pa.float64(), table.column_names):
            meta = footer.group(index).chunks[footer.outline.by_name[name].leaves.start].meta
            if meta.statistics and meta.statistics.nan_count is not None:
                assert meta.statistics.nan_count == (pc.sum(pc.is_nan(table[name])).as_py() or 0)
        for chunk in map(group.column, range(group.num_columns)):
            if chunk.path_in_schema in table.column_names and (found := chunk.statistics):
                column = table[chunk.path_in_schema]
                assert found.null_count in (None, column.null_count)
                if found.has_min_max and column.type != pa.float16():
                    assert [found.min, found.max] == [
                        e.as_py() for e in pc.min_max(column).values()
                    ]
                    assert not (
                        pa.types.is_floating(column.type) and pc.any(pc.is_nan(column)).as_py()
                    )


@settings(max_examples=14, phases=[Phase.generate])
@given(
    readers.tables().filter(lambda table: len(table) > 2),
    st.sampled_from(
        [readers.write_with_pyarrow] * 2 + [readers.write_with_polars, readers.write_with_duckdb]
    ),
    st.data(),
)
def test_every_reader_sees_both_sides_raw_and_scaled(table, writer, data):
    draw = data.draw
    thresholds = {"block_rows": draw(st.sampled_from([1000, 1 << 17])), "page_rows": 1}
    if draw(st.sampled_from([False, False, True])):
        thresholds |= {"page_rows": 1 << 15, "gathered_groups": 1, "joined_rows": 0}
    thresholds["held_bytes"] = draw(st.sampled_from([1, 1 << 24]))
    rule = draw(st.sampled_from([{"test_fraction": 0.3}, {"test_from": f"id={len(table) - 9}"}]))
    options = rule | {"compression": draw(st.sampled_from([None, None, *readers.CODECS]))}
    with tempfile.TemporaryDirectory() as name, tuned(**thresholds):
        source, codec = Path(name, "in.parquet"), draw(st.sampled_from(readers.CODECS))
        writer(draw, table, source, codec, draw(st.sampled_from([1100, 9000, 10**6])))
        streamscale.split(source, f"{name}/raw", **options)
        paths = [only_part(f"{name}/raw/{side}") for side in SIDES]
        ids = [pq.read_table(path)["id"].to_numpy() for path in paths]
        assert sorted(np.concatenate(ids)) == list(range(len(table)))
        working = []
        for read_with in READERS.values():
            if isinstance(before := attempt(read_with, source), duckdb.Error):
                continue  # it lacks an encoding of the input
            working.append(read_with)
            for path, rows in zip(paths, ids, strict=True):
                assert all(
                    map(is_unchanged, before.take(np.sort(rows)).columns, read_with(path).columns)
                )
        for path in paths:
            check_bounds(path)
        train = pq.read_table(paths[0])
        if not any(np.isfinite(numbers(train[n])).any() for n in train.column_names if n[0] == "c"):
            return
        fill = draw(st.sampled_from([None, None, 1.5]))
        outcome = streamscale.run(source, f"{name}/run", fill=fill, **options)
        scaler = outcome.scaler
        for column, statistics in scaler.statistics.items():
            values = numbers(train[column])
            finite = values[np.isfinite(values)]
            assert (statistics.count, statistics.nulls) == (len(finite), train[column].null_count)
            if len(finite):
                assert (statistics.min, statistics.max) == (finite.min(), finite.max())
                assert statistics.mean == pytest.approx(
                    finite.mean(), abs=1e-12 * abs(finite).max()
                )
        for column, drift in streamscale.drift(paths[1], scaler, raw=True).columns.items():
            found = outcome.drift.columns[column]
            assert (found.outside, found.missing) == (drift.outside, drift.missing)
            assert found.shift == pytest.approx(drift.shift, abs=1e-9)
        for side, path in zip(SIDES, paths, strict=True):
            out, expected = (
                only_part(f"{name}/run/{side}"),
                scaler.transform(pq.read_table(path), raw=True),
            )
            check_bounds(out)
            for column in scaler.scaled:
                values = numbers(expected[column])
                for read_with in working:
                    np.testing.assert_array_equal(numbers(read_with(out)[column]), values)
                if side == "test" and not np.isnan(values).all():
                    readers.check_queries(out, column, values)


@pytest.mark.parametrize("library", LIBRARIES)
def test_every_type_is_split_by_pages(tune, caplog, library):
    writer, reader = LIBRARIES[library]
    writer("in.parquet", np.arange(300), 1)
    tune(page_rows=1)
    caplog.set_level("INFO", "streamscale")
    streamscale.run("in.parquet", "out", columns=["x"], test_fraction=0.4)
    assert "write: split" in caplog.text
    found, expected = contents(reader, "out"), contents(reader, "in.parquet")
    assert [key for key in expected if found[key] != expected[key]] == []


@pytest.mark.parametrize("dictionary_bytes", [1 << 20, 500])
def test_training_files_hold_no_value_that_only_test_rows_have(small_pages, dictionary_bytes):
    user = np.random.default_rng(0).integers(0, 200, 20_000)
    columns = {"user": user + 7 * 10**12, "name": [f"<user {n}>" for n in user], "x": user + 0.123}
    write("in.parquet", columns, compression="none", dictionary_pagesize_limit=dictionary_bytes)
    streamscale.split("in.parquet", "out", test_fraction=0.5, key="user")
    train, test = (set(np.array(read(f"out/{side}", "user")) - 7 * 10**12) for side in SIDES)
    content = only_part("out/train").read_bytes()
    for n in range(200):
        stored = (
            f"<user {n}>".encode(),
            np.int64(n + 7 * 10**12).tobytes(),
            np.float64(n + 0.123).tobytes(),
        )
        assert [value in content for value in stored] == [n in train] * 3 == [n not in test] * 3
    check_bounds(only_part("out/train"))
    name, query = f"<user {max(test)}>", "FROM 'out/*/*.parquet' WHERE name = $1"
    assert len(duckdb.execute(query, [name]).fetchall()) == sum(user == max(test))
    chosen = pl.scan_parquet("out/*/*.parquet").filter(pl.col("name") == name)
    assert len(chosen.collect()) == sum(user == max(test))


@pytest.mark.parametrize("use_dictionary", [True, False])
def test_each_side_counts_its_nans(small_pages, use_dictionary):
    values = np.where(np.arange(9000) % 7, np.arange(9000) % 5, np.nan)
    write("in.parquet", {"x": values, "y": values}, use_dictionary=use_dictionary)
    streamscale.run("in.parquet", "out", columns=["x"], test_fraction=0.3)
    for side in SIDES:
        chunks = footer_of(only_part(f"out/{side}").read_bytes()).group(0).chunks
        wanted = np.isnan(read(f"out/{side}", "x")).sum()
        assert [(c.meta.statistics.nan_count, c.meta.statistics.min) for c in chunks] == [
            (wanted, None)
        ] * 2


def test_a_row_group_on_one_side_is_copied(small_pages):
    table = pa.table({"day": np.arange(15_000) // 1000, "x": np.arange(15_000) % 77})
    write("in.parquet", table, row_group_size=5000)
    streamscale.split("in.parquet", "out", test_from="day=7")

    def groups(path):
        footer = footer_of(content := Path(path).read_bytes())
        last_chunks = (footer.group(index).chunks[-1] for index in range(len(footer.groups)))
        return [content[slice(*footer.span(chunk.meta))] for chunk in last_chunks]

    train, test = (groups(only_part(f"out/{side}")) for side in SIDES)
    assert [train[0], test[1]] == groups("in.parquet")[::2]
    assert read("out/test").equals(table[7000:])


def test_one_read_gives_the_scaler_and_the_drift_and_another_both_sides(monkeypatch, small_pages):
    rng, opened, open_chunk = np.random.default_rng(3), [], blocks.BlockReader.__init__
    write("in.parquet", {f"x{n}": rng.normal(size=9000) for n in range(9)}, row_group_size=4500)
    monkeypatch.setattr(blocks.BlockReader, "__init__", lambda *a: opened.append(open_chunk(*a)))
    drift = streamscale.run("in.parquet", "out", test_fraction=0.5, workers=1).drift
    assert len(opened) == 2 * 2 * 9
    assert any(column.outside for column in drift.columns.values())
    for name, column in drift.columns.items():
        train, test = (np.array(read(f"out/{side}", name)) for side in SIDES)
        assert column.outside == np.mean((test < train.min()) | (test > train.max()))


def test_a_test_side_wholly_beyond_the_training_range_is_counted(small_pages):
    write("in.parquet", {"x": np.arange(30_000.0)}, row_group_size=7000)
    assert streamscale.run("in.parquet", "out", test_from="x=15000").drift.columns["x"].outside == 1


@pytest.mark.parametrize("harm", [lambda bits: bits[:-9], lambda bits: bytes(len(bits))])
def test_nothing_is_fitted_on_sides_that_were_spoiled(monkeypatch, harm):
    def spoiling(*args):
        for path in Path().glob(".*.streamscale/*/drafts/*/*/0"):
            path.write_bytes(harm(path.read_bytes()))
        return fit(*args)

    fit = run.fit_snapshot
    monkeypatch.setattr(run, "fit_snapshot", spoiling)
    with pytest.raises(streamscale.StreamscaleError, match="not be whole"):
        streamscale.run(write("in.parquet", mixed_table(500)), "out", test_fraction=0.5)
    assert not Path("out").exists() and not leftovers()


def test_unscaled_training_reads_each_side_alone(small_pages):
    path, plain = write("in.parquet", mixed_table(9000)), {"optimizer": "plain", "unscaled": True}
    options = plain | {"target": "y", "epochs": 2, "batch_size": 9000, "learning_rate": 1e-9}
    streamscale.split(path, "raw", test_fraction=0.3)
    apart = streamscale.run("raw/train", "apart", test="raw/test", **options)
    found = streamscale.run(path, "out", test_fraction=0.3, **options)
    assert found.model.coefficients == pytest.approx(apart.model.coefficients, rel=1e-4)
    assert found.metrics.to_dict() == pytest.approx(apart.metrics.to_dict(), rel=1e-4)


def test_the_sides_of_csv_are_compressed_and_have_bounds(small_pages):
    Path("in.csv").write_text("x,name\n" + "".join(f"{n % 50},a{n % 7}\n" for n in range(9000)))
    streamscale.split("in.csv", "out", test_fraction=0.3)
    group = pq.read_metadata(only_part("out/train")).row_group(0)
    for chunk in map(group.column, range(2)):
        assert chunk.compression == "SNAPPY" and chunk.statistics.has_min_max


@pytest.mark.parametrize(
    "options",
    [{"encode": "ordinal"}, {"encode": "onehot"}, {"by": "kind"}, {"method": "quantile"}],
    ids=str,
)
def test_a_run_learns_what_it_would_from_the_training_side_alone(small_pages, options):
    rng = np.random.default_rng(0)
    kind = rng.integers(0, 5, 9000)
    rare = [f"level {n}" for n in rng.zipf(1.8, 9000).clip(max=60)]
    columns = {"kind": [f"k{n}" for n in kind], "rare": rare, "x": rng.integers(0, 99, 9000) + kind}
    streamscale.split(write("in.parquet", columns), "raw", test_fraction=0.5)
    streamscale.run("raw/train", "apart", test="raw/test", **options)
    streamscale.run("in.parquet", "out", test_fraction=0.5, **options)
    for side in SIDES:
        found, expected = read(f"out/{side}"), read(f"apart/{side}")
        assert found.drop_columns("x").equals(expected.drop_columns("x"))
        np.testing.assert_allclose(found["x"], expected["x"], atol=1e-12)


def test_a_constant_column_in_a_long_row_group_is_split():
    rows = 600_000
    pq.write_table(pa.table({"x": np.arange(rows) % 3, "year": np.full(rows, 2024)}), "in.parquet")
    scaler = streamscale.run("in.parquet", "out", test_fraction=0.2).scaler
    year = scaler.statistics["year"]
    assert (year.count, year.mean) == (pq.read_table("out/train").num_rows, 2024)
