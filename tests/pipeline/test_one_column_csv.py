"""CSV output of one column, in which a null must not be a blank line."""

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import pytest

import streamscale


@pytest.mark.parametrize("out", ["out.csv", "out.tsv.gz"])
def test_every_reader_finds_every_row(out):
    values = [None, -1.0, 0.0, 1.0, None]
    table = pa.table({"x": values})
    streamscale.transform(table, streamscale.fit(table), out, raw=True)
    assert list(pd.read_csv(out).x.isna()) == [value is None for value in values]
    assert pyarrow.csv.read_csv(out)["x"].to_pylist() == values
    assert [value for (value,) in duckdb.read_csv(out).fetchall()] == values
    again = streamscale.fit(out)
    assert (again.rows, again.statistics["x"].count) == (5, 3)
