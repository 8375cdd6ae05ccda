import subprocess
import sys
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import FLIGHTS_TRAIN, mixed_table, read, write

import streamscale
from streamscale import StreamscaleError
from streamscale.interop.sklearn import StreamScaler

TABLE = mixed_table(3000)
KINDS = {
    "table": lambda: TABLE,
    "batch": lambda: TABLE.to_batches()[0],
    "pandas": lambda: TABLE.to_pandas(),
    "pandas on arrow": lambda: TABLE.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda: pl.DataFrame(TABLE),
    "lazy polars": lambda: pl.LazyFrame(TABLE),
    "stream": lambda: TABLE.to_reader(700),
    "dask": lambda: dd.from_pandas(TABLE.to_pandas(), npartitions=11),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_fits_and_comes_back_as_itself(kind):
    scaler, data = streamscale.fit(KINDS[kind](), target="y"), KINDS[kind]()
    assert list(scaler.columns) == ["count", "price", "ratio"]
    result = scaler.transform(data)
    assert type(result) is type(data)
    result = (
        result.compute()
        if kind == "dask"
        else result.collect()
        if kind == "lazy polars"
        else result
    )
    result = pa.table(result).to_pandas(ignore_metadata=True)
    for name in scaler.columns:
        raw = TABLE[name].to_numpy().astype(float)
        np.testing.assert_allclose(
            result[name], (raw - np.nanmean(raw)) / np.nanstd(raw, ddof=1), atol=1e-6
        )
    assert result["ratio"].dtype == "float32"
    assert list(result["city"]) == TABLE["city"].to_pylist() and list(result["id"]) == list(
        range(3000)
    )


def test_a_one_shot_stream_serves_both_passes():
    outcome = streamscale.run(
        duckdb.sql("SELECT i::DOUBLE AS x, 2 * i + 1 AS y FROM range(5000) t(i)"), "out", target="y"
    )
    assert len(read("out/train")) == 5000 and outcome.model.coefficients["x"] == pytest.approx(2)
    streamscale.run(TABLE.to_reader(100), "again")
    assert read("again/train", "id") == list(range(3000))


def test_pandas_keeps_its_index_and_types_and_is_not_changed():
    frame = pd.DataFrame(
        {
            0: [2.0, 4, 6],
            "n": pd.array([1, None, 3], "Int64"),
            "kind": pd.Categorical([1, 2, 1]),
            "note": ["a", "b", "c"],
        },
        index=pd.Index([7, 7, 3], name="row"),
    )
    before, scaler = frame.copy(), streamscale.fit(frame)
    scaled = scaler.transform(frame)
    assert (
        list(scaled[0]) == [-1, 0, 1]
        and scaled["n"].dtype == "Float64"
        and scaled["n"].isna().tolist() == [False, True, False]
    )
    pd.testing.assert_frame_equal(scaler.inverse_transform(scaled), before)
    scaled.iloc[0, 3] = "changed"
    pd.testing.assert_frame_equal(frame, before)


def test_arrays_and_single_rows():
    matrix = np.float32([[2, 10], [4, 20], [6, 30]])
    scaler = streamscale.fit(matrix)
    assert (
        scaler.transform(matrix).tolist() == [[-1, -1], [0, 0], [1, 1]]
        and scaler.transform(matrix).dtype == "f4"
    )
    assert scaler.transform(np.array([6, 10])).tolist() == [1, -1]
    assert matrix[0, 0] == 2
    assert streamscale.fit(matrix, target="x1").transform(matrix)[0].tolist() == [-1, 10]
    named = streamscale.fit({"a": [2, 4, 6], "b": [10, 20, 30]})
    assert named.transform({"b": 30, "a": 2, "note": "x"}) == {"b": 1, "a": -1, "note": "x"}
    with pytest.raises(StreamscaleError, match="3 columns"):
        named.transform(np.zeros((2, 3)))
    with pytest.raises(StreamscaleError, match="no column 'b'. Did you mean 'B'"):
        named.transform(pd.DataFrame({"a": [1], "B": [2]}))


def test_dask_arrays_stay_lazy():
    matrix = np.random.default_rng(0).normal(4, 3, (1000, 6))
    lazy = da.from_array(matrix, chunks=(90, 4))
    scaled = streamscale.fit(lazy).transform(lazy)
    assert isinstance(scaled, da.Array) and (scaled.shape, scaled.dtype) == (matrix.shape, "f8")
    np.testing.assert_allclose(
        scaled.compute(), (matrix - matrix.mean(0)) / matrix.std(0, ddof=1), atol=1e-13
    )


def test_a_lazy_frame_has_the_metadata_of_its_values():
    lazy = KINDS["dask"]()
    scaled = streamscale.fit(lazy, method="robust").transform(lazy)
    assert (
        scaled.dtypes.to_dict() == scaled.compute().dtypes.to_dict()
        and scaled.divisions == lazy.divisions
    )


ODD = {
    "mixed objects": lambda x: pd.DataFrame({"odd": [1, "a", 2**70, None], "x": x}),
    "mixed index": lambda x: pd.DataFrame({"odd": list("abcd"), "x": x}, index=[1, "a", 2.5, 3]),
    "sparse": lambda x: pd.DataFrame({"odd": pd.arrays.SparseArray([0, 1, 0, 0]), "x": x}),
    "complex": lambda x: pd.DataFrame({"odd": [1j, 2, 3, 4], "x": x}),
    "int128": lambda x: pl.DataFrame(
        {"odd": pl.Series([2**100, 1, 2, 3], dtype=pl.Int128), "x": x}
    ),
    "objects": lambda x: pl.DataFrame({"odd": pl.Series([1, "a", 2, 3], dtype=pl.Object), "x": x}),
    "dictionary": lambda x: {"odd": [1, "a", {}, None], "x": x},
}


@pytest.mark.parametrize("kind", ODD)
def test_an_unused_column_that_arrow_cannot_hold_is_passed_through(kind):
    frame = ODD[kind]([1.0, 3, 5, 7])
    scaler = streamscale.fit(frame, method="minmax")
    scaled = scaler.transform(frame)
    assert list(scaler.columns) == ["x"] and list(scaled["x"]) == [0, 1 / 3, 2 / 3, 1]
    assert list(scaled["odd"]) == list(frame["odd"])
    y = [2.0, 6, 10, 14]
    frame = frame.with_columns(y=pl.Series(y)) if hasattr(frame, "with_columns") else frame
    if not isinstance(frame, pl.DataFrame):
        frame["y"] = y
    assert streamscale.train(frame, target="y").predict(frame) == pytest.approx(y, abs=0.01)
    with pytest.raises(StreamscaleError, match="'(odd|__index_level_0__)' holds values without"):
        streamscale.transform(frame, scaler, "out")
    assert not Path("out").exists()


def test_lazy_frames_and_relations_with_types_that_parquet_lacks():
    size = pl.Series(["s", None, "l"], dtype=pl.Enum(["s", "l"]))
    frame = pl.DataFrame(
        {"x": [1.0, 2, 3], "size": size, "id": pl.Series([2**100, 1, 2], dtype=pl.Int128)}
    )
    lazy = frame.lazy().with_columns(sizes=pl.concat_list("size"), kind=pl.lit("a", pl.Categorical))
    streamscale.run(lazy, "lazy")
    assert read("lazy/train").to_pydict() == {
        "x": [-1, 0, 1],
        "size": ["s", None, "l"],
        "id": [str(2**100), "1", "2"],
        "sizes": [["s"], [None], ["l"]],
        "kind": ["a"] * 3,
    }
    query = (
        "SELECT i::DOUBLE AS x, CASE WHEN i > 0 THEN to_months(i::INT) + to_microseconds(7) END "
        "AS wait FROM range(3) t(i)"
    )
    scaler = streamscale.run(duckdb.sql(query), "relation").scaler
    waits = [{"months": months, "days": 0, "nanoseconds": 7000} for months in (1, 2)]
    assert read("relation/train", "wait") == [None, *waits]
    assert pa.table(scaler.transform(duckdb.sql(query)))["wait"] == pa.table(duckdb.sql(query))[1]
    with pytest.raises(StreamscaleError, match="'u' holds sparse_union"):
        streamscale.fit(duckdb.sql("SELECT 1.5 AS x, union_value(a := 1) AS u"))


def test_masked_values_are_missing_everywhere():
    x = np.ma.array([2, 4, 6, 999], mask=[0, 0, 0, 1])
    for data in ({"x0": x}, x, da.from_array(x, 2), np.ma.array(x, [("x0", int)])):
        assert streamscale.fit(data).statistics["x0"].mean == 4
    model = streamscale.train({"x0": x.data[:3], "y": [2.0, 4, 6]}, target="y")
    scaler, column = model.scaler, x[:, None]
    for scaled in (
        scaler.transform({"x0": x})["x0"],
        scaler.transform(x),
        scaler.transform(da.from_array(x, 2)).compute(),
        StreamScaler().fit_transform(column)[:, 0],
    ):
        np.testing.assert_array_equal(np.asarray(scaled), [-1, 0, 1, np.nan])
    assert np.isnan(scaler.transform({"x0": np.ma.masked})["x0"])
    assert np.isnan(scaler.inverse_transform({"x0": x / 4})["x0"][3])
    for data in ({"x0": x}, column):
        assert model.predict(data) == pytest.approx([2, 4, 6, 4], abs=0.01)


def test_a_dictionary_of_long_integers_keeps_their_digits():
    record = {"n": [2**60 + 1, 2**60 + 2, 2**60 + 3]}
    assert list(streamscale.fit(record).transform(record)["n"]) == [-1, 0, 1]


def test_columns_labelled_by_integers():
    columns = {3: [1.0, 2, 3, 4], 5: [9.0, 1, 4, 4], 7: [3.0, 5, 7, 9]}
    for data in (pd.DataFrame(columns), columns):
        model = streamscale.train(data, target=7, exclude=np.int64(5))
        assert model.predict(data) == pytest.approx(columns[7], abs=0.01)
        scaled = streamscale.fit(data, target=7, columns=[3], method={3: "minmax"}).transform(data)
        assert list(scaled) == [3, 5, 7] and scaled[3][3] == 1
        streamscale.predict(data, model, "p.parquet", keep=5, overwrite=True)
        assert read("p.parquet", "5") == columns[5]


def test_plain_scaling_imports_none_of_pyarrow_s_slow_modules():
    write("in.parquet", pa.table({"x": np.arange(40_000.0), "n": np.arange(40_000) % 7}))
    script = (
        "import sys, streamscale; streamscale.run('in.parquet', 'a');"
        "print({'pyarrow.compute', 'pyarrow.fs'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"set()"


def test_the_main_job_imports_no_frame_library():
    write("in.parquet", TABLE)
    script = (
        f"import sys, streamscale; streamscale.run({str(FLIGHTS_TRAIN)!r}, 'a', "
        "target='arr_delay', test_fraction=0.2, key='dest');"
        "streamscale.transform('in.parquet', streamscale.fit('in.parquet'), 'b.csv'); "
        "streamscale.describe('b.csv');"
        "print(*sorted({'pandas', 'polars', 'dask', 'matplotlib', 'rich', 'scipy'} & "
        "set(sys.modules)))"
    )
    assert (
        subprocess.run(
            [sys.executable, "-c", script], capture_output=True, text=True, check=True
        ).stdout.strip()
        == ""
    )


def test_an_encoder_takes_each_kind_of_missing_text_and_refuses_to_put_text_in_an_array():
    scaler = streamscale.fit(pa.table({"city": ["a", "b"] * 50}), encode="city=ordinal")
    codes = scaler.transform({"city": ["a", None, np.nan, pd.NA]})["city"]
    assert codes[0] != codes[1] == codes[2] == codes[3]
    with pytest.raises(StreamscaleError, match="Give a frame"):
        scaler.inverse_transform(codes[:1, None])
