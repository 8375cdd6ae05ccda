"""New columns that we write as pages, against what pyarrow writes for the same values."""

from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write

from streamscale.core.rewrites import Computed
from streamscale.engine.sides import divide
from streamscale.options import CsvOptions, RunOptions, WriteOptions
from streamscale.parquet import plain
from streamscale.pipeline.job import Job
from streamscale.pipeline.rewrite import write_rewritten
from streamscale.publish.target import Target
from streamscale.sources.mark import Mark
from streamscale.sources.needs import Needs
from streamscale.sources.sides import ByRow
from streamscale.sources.source import Source

ROWS = 5000


def wanted_table(seed):
    rng = np.random.default_rng(seed)
    x, gaps = rng.normal(size=ROWS), rng.random(ROWS) < 0.2
    ragged = [[None if v > 1 else v for v in x[n : n + n % 4].tolist()] for n in range(ROWS)]
    vectors = rng.normal(size=3 * ROWS).astype(np.float32)
    return pa.table(
        {
            "float": pa.array(x, mask=gaps),
            "nan": np.where(gaps, np.nan, x).astype(np.float32),
            "repeated": x.round(),
            "small": pa.array(rng.permutation(1 << 16)[:ROWS].astype(np.uint16), mask=gaps),
            "text": x.astype(str),
            "large": rng.integers(0, 2**64, ROWS, np.uint64),
            "signed": rng.integers(-(2**31), 2**31, ROWS, np.int32),
            "flag": pa.array(x > 0, mask=gaps),
            "never": np.zeros(ROWS, bool),
            "pair": pa.StructArray.from_arrays([pa.array(x), pa.array(-x)], ["a", "b"]),
            "ragged": pa.array(ragged, pa.large_list(pa.float64()), mask=gaps),
            "empty": pa.array([[]] * ROWS, pa.list_(pa.int8())),
            "vector": pa.FixedSizeListArray.from_arrays(vectors, 3),
        }
    )


def statistics_of(path):
    metadata = pq.read_metadata(path)
    for group in map(metadata.row_group, range(metadata.num_row_groups)):
        for chunk in map(group.column, range(group.num_columns)):
            found, name = chunk.statistics, chunk.path_in_schema
            ends = (found.min, found.max) if found.has_min_max else None
            yield name, chunk.num_values, found.null_count, ends


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize(("seed", "codec"), list(enumerate(["snappy", "none", "zstd"])))
def test_values_and_footers_are_those_of_pyarrow(tune, monkeypatch, seed, codec, is_split):
    monkeypatch.setattr(plain, "_PAGE_VALUES", 504)
    is_spilled = seed == 1
    tune(page_rows=100, batch_values=1, splice_bytes=200_000 if is_spilled else 1 << 20)
    table = wanted_table(seed)
    write("in.parquet", {"row": np.arange(ROWS)}, compression=codec)

    def make(columns, counts):
        return [column.chunk(0) for column in table.take(columns[0]).columns]

    rewrite = Computed(("row",), list(table.schema), True, make)
    with Job([Source("in.parquet")], CsvOptions(), RunOptions(), Target.table("out")) as job:
        snapshot = job.open(job.sources[0], Needs())
        if is_split:
            snapshot = divide(snapshot, ByRow(0.3, seed), job.scratch(), job.executor).whole
        write_rewritten(snapshot, [rewrite], Mark(), WriteOptions(), job)
        job.finish()
    rows = []
    for path in Path("out").rglob("*.parquet"):
        found = pq.read_table(path)
        rows += found["row"].to_pylist()
        wanted = table.take(found["row"]).add_column(0, "row", found["row"])
        others = pl.read_parquet(path).to_arrow(), duckdb.sql(f"FROM '{path}'").to_arrow_table()
        for other in (found, *others):
            assert repr(other.to_pylist()) == repr(wanted.to_pylist())
        theirs = statistics_of(write("wanted.parquet", wanted))
        for ours, (name, *counts, ends) in zip(statistics_of(path), theirs, strict=True):
            assert ours == (name, *counts, None if name == "nan" else ends)
        chunk = pq.read_metadata(path).row_group(0).column
        assert not chunk(1).has_dictionary_page and (chunk(3).has_dictionary_page or is_spilled)
    assert sorted(rows) == list(range(ROWS))
