"""Text chunks of every make become the codes of an independent count, and filter rightly."""

from collections import Counter
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from conformance import READERS
from support import read, write

import streamscale
from streamscale import StreamscaleError, StreamscaleWarning
from streamscale.core.tuning import tuned
from streamscale.parquet.footer import footer_of
from streamscale.parquet.pages import read_pages
from streamscale.statistics import level_survey

ROWS = 6000
DRAWS = np.random.default_rng(0).zipf(1.3, ROWS) % 700
FULL = [f"level {n}" for n in DRAWS]
GAPPED = [None if n % 7 == 3 or 2000 <= row < 4000 else FULL[row] for row, n in enumerate(DRAWS)]
TABLE = pa.table({"full": FULL, "row_id": range(ROWS), "gapped": GAPPED})
SMALL_PAGES = {"row_group_size": 2000, "data_page_size": 256, "write_batch_size": 100}


def by_pyarrow(table=TABLE, **options):
    return lambda path: pq.write_table(table, path, **SMALL_PAGES | options)


UNUSED = pa.DictionaryArray.from_arrays(pa.array(DRAWS + 1), [f"level {n}" for n in range(-1, 800)])
WRITERS = {
    "dictionary": by_pyarrow(),
    "plain": by_pyarrow(use_dictionary=False),
    "mixed": by_pyarrow(dictionary_pagesize_limit=600),
    "second version": by_pyarrow(data_page_version="2.0", compression="zstd"),
    "no statistics": by_pyarrow(write_statistics=False, write_page_checksum=True),
    "delta": by_pyarrow(use_dictionary=False, column_encoding={"full": "DELTA_BYTE_ARRAY"}),
    "required": by_pyarrow(TABLE.cast(TABLE.schema.set(0, pa.field("full", pa.string(), False)))),
    "unused entries": by_pyarrow(TABLE.set_column(0, "full", UNUSED)),
    "views": by_pyarrow(TABLE.set_column(2, "gapped", TABLE["gapped"].cast(pa.string_view()))),
    "polars": lambda path: pl.from_arrow(TABLE).write_parquet(path, row_group_size=2000),
    "duckdb": lambda path: duckdb.from_arrow(TABLE).write_parquet(path),
}


def ordinal(training, values, most=50):
    counts = Counter(value for value in training if value is not None)
    ranked = sorted(counts, key=lambda level: (-counts[level], level))[:most]
    codes = {None: 0} | {level: 2 + place for place, level in enumerate(ranked)}
    return [codes.get(value, 1) for value in values]


def check(folder, training_rows, rows):
    [path] = Path(folder).glob("*.parquet")
    for name, values in {"full": FULL, "gapped": GAPPED}.items():
        expected = ordinal([values[row] for row in training_rows], [values[row] for row in rows])
        for reader in READERS.values():
            assert reader(path)[name].to_pylist() == expected
        for code in (0, 1, 51):
            counts = [
                len(pq.read_table(path, filters=[(name, "=", code)])),
                len(pl.scan_parquet(path).filter(pl.col(name) == code).collect()),
                *duckdb.sql(f"SELECT count(*) FROM '{path}' WHERE \"{name}\" = {code}").fetchall()[
                    0
                ],
            ]
            assert counts == [expected.count(code)] * 3
    file = pq.ParquetFile(path)
    for group in range(file.num_row_groups):
        bounds = file.metadata.row_group(group).column(0).statistics
        codes = file.read_row_group(group)["full"].to_numpy()
        assert (bounds.min, bounds.max, bounds.null_count) == (codes.min(), codes.max(), 0)


@pytest.fixture(autouse=True)
def by_pages():
    with tuned(page_rows=1, block_rows=512):
        yield


@pytest.mark.parametrize("writer", WRITERS)
def test_whole_and_split(writer):
    WRITERS[writer]("in.parquet")
    streamscale.run("in.parquet", "whole", encode="ordinal", max_categories=50)
    check("whole/train", range(ROWS), range(ROWS))
    with pytest.warns(StreamscaleWarning, match="The test data") as said:
        options = {"encode": "ordinal", "max_categories": 50, "test_fraction": 0.3}
        streamscale.run("in.parquet", "split", **options)
    codes = Counter(read("split/test")["gapped"].to_pylist())
    assert f"'gapped' {codes[1]:,} (and {codes[0]:,} missing)" in str(said[-1].message)
    train, test = (read(f"split/{side}")["row_id"].to_pylist() for side in ("train", "test"))
    check("split/train", train, train)
    check("split/test", train, test)


@pytest.mark.parametrize(
    "options", [{"encode": "ordinal"}, {"encode": "frequency"}, {"encode": "hash"}]
)
@pytest.mark.parametrize("dtype", [None, "float32"])
def test_a_chunk_of_several_batches_equals_the_frame(options, dtype):
    WRITERS["mixed"]("in.parquet")
    with tuned(held_bytes=3000):
        scaler = streamscale.fit("in.parquet", **options)
        streamscale.transform("in.parquet", scaler, "out", dtype=dtype)
    assert scaler.transforms == streamscale.fit(TABLE, **options).transforms
    assert read("out").to_pydict() == scaler.transform(TABLE, dtype=dtype).to_pydict()


def test_csv():
    pl.from_arrow(TABLE).write_csv("in.csv")
    streamscale.run("in.csv", "out", encode="ordinal", max_categories=50)
    check("out/train", range(ROWS), range(ROWS))


def test_index_pages_are_kept():
    def index_pages(path):
        footer = footer_of(content := Path(path).read_bytes())
        span = footer.span(footer.group(0).chunks[0].meta)
        pages = read_pages(lambda at, size: content[at : at + size], *span)
        return [bytes(page.body) for page in pages][1:]

    by_pyarrow(write_statistics=False)("in.parquet")
    streamscale.transform("in.parquet", streamscale.fit(TABLE, encode="ordinal"), "out.parquet")
    assert index_pages("out.parquet") == index_pages("in.parquet")


@pytest.mark.parametrize("gap", [[], [None]])
def test_an_index_beyond_the_dictionary_is_damage(gap):
    table = pa.table({"c": [*gap, *"abc" * 16]})
    content = Path(write("in.parquet", table, compression="none")).read_bytes()
    indices = b"\x24\x49\x92"  # 0, 1, 2, 0, … in two bits each
    assert indices in content
    Path("in.parquet").write_bytes(content.replace(indices, b"\xff\xff\xff", 1))
    with pytest.raises(StreamscaleError, match=r"in\.parquet"):
        streamscale.fit("in.parquet", encode="ordinal")
    with pytest.raises(StreamscaleError, match=r"in\.parquet"):
        streamscale.transform("in.parquet", streamscale.fit(table, encode="ordinal"), "out")


@pytest.mark.parametrize("method", ["ordinal", "hash"])
@pytest.mark.parametrize("run_rows", [2000, 1 << 24])
def test_counts_through_disk_and_in_many_tasks_are_the_same(monkeypatch, method, run_rows):
    WRITERS["mixed"]("in.parquet")
    options = {"encode": f"full={method}"} | (
        {"max_categories": 300} if method == "ordinal" else {}
    )
    expected = streamscale.fit(TABLE, **options).transforms
    monkeypatch.setattr(level_survey, "HELD_BYTES", 6000)
    monkeypatch.setattr(level_survey, "_RUN_ROWS", run_rows)
    with tuned(piece_values=6000):
        assert streamscale.fit("in.parquet", workers=2, **options).transforms == expected
