"""Our writer of flat columns gives what pyarrow's would, to every reader."""

import duckdb
import fastparquet
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from streamscale.parquet.flat import FlatWriter

ROWS = 300_000
WORDS = np.array(["", "é", "a b", "z" * 40, "\U0001f600"])


def columns(rng):
    return {
        "constant": np.full(ROWS, 7),
        "256 levels": rng.integers(-128, 128, ROWS),
        "levels with holes": rng.integers(-128, 128, ROWS) * 3 + 1,
        "levels that come late": np.arange(ROWS) // 1_000,
        "lowest": rng.integers(0, 300, ROWS) + np.iinfo(np.int64).min,
        "highest": np.iinfo(np.int64).max - rng.integers(0, 300, ROWS),
        "both ends": rng.choice([np.iinfo(np.int64).min, np.iinfo(np.int64).max], ROWS),
        "many levels": rng.integers(0, 70_000, ROWS) * 2**40,
        "distinct": rng.normal(size=ROWS),
        "repeats at first": np.r_[np.zeros(5_000), rng.normal(size=ROWS - 5_000)],
        "zeros": rng.choice([-0.0, 0.0, np.inf], ROWS),
        "NaNs": rng.choice([np.nan, 1.5], ROWS),
        "distinct with NaNs": np.r_[rng.normal(size=ROWS - 3), [np.nan] * 3],
        "flags": rng.random(ROWS) < 0.3,
        "words": rng.choice(WORDS, ROWS),
        "names": rng.permutation(ROWS).astype(str),
    }


@pytest.mark.parametrize("gaps", ["none", "some", "all but the last"])
def test_readers_and_bounds_agree_with_pyarrow(tmp_path, gaps):
    rng = np.random.default_rng(0)
    mask = {"some": rng.random(ROWS) < 0.2, "all but the last": np.arange(ROWS) < ROWS - 9}
    made = {name: pa.array(values, mask=mask.get(gaps)) for name, values in columns(rng).items()}
    table = pa.table(made | {"null": pa.nulls(ROWS), "no text": pa.nulls(ROWS, pa.string())})
    ours, theirs = tmp_path / "ours.parquet", tmp_path / "theirs.parquet"
    pq.write_table(table, theirs)
    with ours.open("wb") as file, FlatWriter(file, table.schema, "zstd", None, 1e9) as writer:
        for batch in table.to_batches(33_333):
            writer.write(batch)

    found = pq.read_table(ours)
    assert found.schema == table.schema
    for name in table.column_names:
        one, other = found[name], table[name]
        if other.type == pa.float64():
            one, other = (column.combine_chunks().view(pa.int64()) for column in (one, other))
        assert one.equals(other), name
    assert pl.read_parquet(ours).equals(pl.read_parquet(theirs))
    frame = fastparquet.ParquetFile(str(ours)).to_pandas(list(made))
    for name in made:
        expected = table[name].drop_null().to_pandas().dropna().tolist()
        assert frame[name].dropna().tolist() == expected, name
    assert not duckdb.sql(f"FROM '{ours}' EXCEPT ALL FROM '{theirs}'").fetchall()

    groups = [pq.read_metadata(path).row_group(0) for path in (ours, theirs)]
    for leaf, name in enumerate(made):
        stated, expected = (group.column(leaf).statistics for group in groups)
        assert stated.null_count == expected.null_count
        if "NaNs" in name:
            assert not stated.has_min_max
        else:
            assert (stated.min, stated.max) == (expected.min, expected.max), name
