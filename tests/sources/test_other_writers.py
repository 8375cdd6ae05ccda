"""Tables as Polars, DuckDB and pandas leave them: stray indexes, empty days and key folders."""

from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import read, write

import streamscale
from streamscale import StreamscaleError

X = np.random.default_rng(0).normal(size=600)


@pytest.mark.parametrize("method", ["ordinal", "frequency", "onehot"])
def test_a_partition_key_that_the_files_also_store_is_encoded(small_pages, method):
    cities = np.repeat(["Lima", "Oslo"], [9000, 5000])
    pl.DataFrame({"x": np.arange(14000.0), "city": cities}).write_parquet("in", partition_by="city")
    streamscale.transform("in", streamscale.fit("in", encode=method), "out")
    added = {"ordinal": "city_code", "frequency": "city_frequency", "onehot": "city_Lima"}[method]
    expected = {"ordinal": [2, 3], "frequency": [9 / 14, 5 / 14], "onehot": [1, 0]}[method]
    query = f"select distinct city, {added} from 'out/**/*.parquet' order by city"
    assert [row[1] for row in duckdb.sql(query).fetchall()] == pytest.approx(expected)


@pytest.mark.parametrize("name", ["__index_level_0__", "__null_dask_index__", ""])
def test_an_index_that_lost_its_pandas_metadata_is_no_feature(name):
    write("in.parquet", {name: np.arange(600), "x": X})
    assert list(streamscale.fit("in.parquet").columns) == ["x"]
    assert name in streamscale.fit("in.parquet", columns=[name, "x"]).columns


def test_a_category_in_a_later_file_alone_is_not_scaled():
    write("in/0.parquet", {"x": X, "store": np.arange(600) % 3})
    pd.DataFrame({"x": X + 1, "store": pd.Categorical(np.arange(600) % 3)}).to_parquet(
        "in/1.parquet"
    )
    assert list(streamscale.fit("in").columns) == ["x"]


@pytest.mark.parametrize("output", ["out", "out.parquet"])
@pytest.mark.parametrize("empty_day", [0, 1])
def test_the_type_of_a_column_without_values_says_nothing(empty_day, output):
    empty = {"x": pa.nulls(2, pa.string()), "note": pa.nulls(2, pa.int32()), "z": [1.0, 2]}
    write(f"in/{empty_day}.parquet", empty)
    write(f"in/{1 - empty_day}.parquet", {"x": [1.0, 2, 3], "note": list("abc"), "z": [3.0, 4, 5]})
    streamscale.transform("in", streamscale.fit("in"), output)
    rows = read(output).sort_by("z")
    assert rows["x"].to_pylist() == [None, None, -1, 0, 1]
    assert rows["note"].to_pylist() == [None, None, "a", "b", "c"]


def test_an_empty_day_is_scored_and_added_to_an_output():
    write("in/day=1/a.parquet", {"x": X, "note": ["a"] * 600, "y": 2 * X})
    model = streamscale.train("in", target="y")
    streamscale.transform("in", model.scaler, "out", update=True)
    empty = {"x": pa.nulls(1, pa.string()), "note": pa.nulls(1, pa.int32()), "y": [0.0]}
    write("in/day=2/a.parquet", empty)
    streamscale.transform("in", model.scaler, "out", update=True)
    assert read("out/day=2").schema.types == read("out/day=1").schema.types
    streamscale.predict("in/day=2", model, "scores.parquet")
    assert read("scores.parquet", "prediction") == pytest.approx([2 * X.mean()])


def test_text_beside_numbers_is_still_refused():
    write("in/0.parquet", {"x": [1.0, 2], "k": [1, 2]})
    write("in/1.parquet", {"x": [3.0, 4], "k": [None, "a"]})
    with pytest.raises(StreamscaleError, match="'k'"):
        streamscale.transform("in", streamscale.fit("in", columns="x"), "out")


@pytest.mark.parametrize("values", [(True, False), (0.5, -1.25)])
def test_a_feature_may_come_as_a_partition_key(values):
    frame = pd.DataFrame({"x": X, "k": np.repeat(values, 300)})
    model = streamscale.train(frame.assign(y=frame.x + 3 * frame.k), target="y")
    for value in values:
        write(f"in/k={value}/a.parquet", {"x": [0.0]})
    streamscale.predict("in", model, "scores.parquet")
    expected = sorted(3.0 * value for value in values)
    assert sorted(read("scores.parquet", "prediction")) == pytest.approx(expected, abs=1e-6)


def test_a_kept_csv_column_keeps_two_spellings_apart():
    model = streamscale.train({"x": X, "y": 2 * X}, target="y")
    Path("in.csv").write_text("version,x\n1.1,1\n1.10,2\n")
    streamscale.predict("in.csv", model, "scores.parquet", keep="version")
    assert read("scores.parquet", "version") == ["1.1", "1.10"]


def test_a_split_starts_at_a_month():
    for month in (1, 2, 3):
        write(f"in/month=2024-0{month}/a.parquet", {"n": [month]})
    streamscale.split("in", "out", test_from="month=2024-02")
    assert (read("out/train", "n"), read("out/test", "n")) == ([1], [2, 3])


@pytest.mark.parametrize(
    "column", [pd.Categorical([(1, 2)] * 600), [object()] * 600], ids=["pairs", "objects"]
)
def test_a_column_that_cannot_be_written_stops_only_a_job_that_writes_it(column):
    frame = pd.DataFrame({"x": X, "other": column})
    scaler = streamscale.fit(frame)
    assert scaler.statistics["x"].mean == pytest.approx(X.mean())
    with pytest.raises(StreamscaleError, match=r"'other' holds .* Convert it, or drop it"):
        streamscale.transform(frame, scaler, "out")
