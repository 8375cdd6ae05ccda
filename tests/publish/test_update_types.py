"""`transform --update` on nights whose files differ in their types."""

import shutil
from datetime import UTC, datetime
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import files_in, leftovers

import streamscale
from streamscale import StreamscaleError

SCALER = streamscale.fit({"x": [-1.0, 0.0, 1.0]})
DAY, NAN = datetime(2024, 1, 31), float("nan")
CATEGORY = pa.dictionary(pa.int8(), pa.string())


def night(day, data, scaler=SCALER, **options):
    path = Path(f"in/day={day}/a.parquet")
    path.parent.mkdir(parents=True)
    if isinstance(data, pd.DataFrame):
        data.to_parquet(path)
    else:
        pq.write_table(pa.table({"x": np.ones(len(data)), "k": data}), path, **options)
    streamscale.transform("in", scaler, "out", update=True, raw=True)


def parts():
    found = [pq.ParquetFile(path).read() for path in sorted(Path("out").glob("*/*.parquet"))]
    assert all(part.schema.equals(found[0].schema) for part in found)
    assert len(pl.read_parquet("out")) == len(pd.read_parquet("out")) == sum(map(len, found))
    return found


@pytest.mark.parametrize(
    ("old", "new", "values"),
    [
        (pa.timestamp("us"), pa.timestamp("ns"), [DAY, None]),
        (pa.timestamp("us", "Asia/Tokyo"), pa.timestamp("ms", "UTC"), [DAY.replace(tzinfo=UTC)]),
        (pa.duration("ms"), pa.duration("ns"), [DAY - datetime(2024, 1, 1)]),
        (pa.int64(), pa.float64(), [7, None]),
        (pa.int32(), pa.decimal128(38, 0), [7]),
        (pa.decimal128(5, 1), pa.decimal128(20, 2), [Decimal("1.5")]),
        (CATEGORY, pa.dictionary(pa.int16(), pa.string()), ["a", "b"]),
        (CATEGORY, pa.string_view(), ["a", None]),
        (pa.binary(), pa.binary_view(), [b"a"]),
        (pa.list_(pa.string()), pa.large_list(pa.large_string()), [["a"], None, []]),
        (pa.list_(pa.int64(), 2), pa.list_(pa.int32()), [[1, 2]]),
        (pa.struct({"a": pa.string()}), pa.struct({"a": pa.string_view()}), [{"a": "b"}]),
        (pa.map_(pa.string(), pa.int8()), pa.map_(pa.string(), pa.int64()), [[("a", 1)]]),
    ],
)
@pytest.mark.parametrize("order", [1, -1])
def test_values_that_fit_take_the_folders_type(old, new, values, order):
    for day, kind in enumerate([old, new][::order]):
        night(day, pa.array(values, kind))
    assert [part["k"].to_pylist() for part in parts()] == [values, values]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (pa.array(["a"], CATEGORY), pa.array(map(str, range(200))).dictionary_encode()),
        (pa.array([1]), pa.array([1.5])),
        (pa.array([1]), pa.array([NAN])),
        (pa.array([1], pa.timestamp("us")), pa.array([1], pa.timestamp("ns"))),
        (pa.array([[1]], pa.list_(pa.int8())), pa.array([[300]])),
        (pa.array([0.5], pa.float32()), pa.array([0.1])),
        (pa.array([{"a": 1}]), pa.array([{"a": 1, "b": 2}])),
    ],
)
def test_values_that_do_not_fit_are_refused_with_the_way_out(old, new):
    night(0, old)
    before = files_in("out")
    with pytest.raises(StreamscaleError, match=r"'k' is .* in out, .*overwrite") as caught:
        night(1, new)
    assert "dtype" not in str(caught.value) and files_in("out") == before and not leftovers()
    streamscale.transform("in", SCALER, "out", update=True, overwrite=True, raw=True)
    assert len(parts()) == 2


@pytest.mark.parametrize(
    "values",
    [
        pa.array(["a"], pa.large_string()),
        pa.array(["a"], CATEGORY),
        pa.array([[1]], pa.large_list(pa.int64())),
        pa.array([1], pa.timestamp("us", "Asia/Tokyo")),
    ],
)
def test_a_night_from_a_writer_that_stores_no_arrow_schema(values):
    night(0, values)
    night(1, values, store_schema=False)
    assert [part["k"].to_pylist() for part in parts()] == [values.to_pylist()] * 2


def test_a_time_without_a_zone_is_not_taken_for_utc():
    night(0, pa.array([1], pa.timestamp("us", "UTC")))
    with pytest.raises(StreamscaleError, match=r"would be timestamp\[us\] .* Mend the input"):
        night(1, pa.array([1], pa.timestamp("us")))


def test_scaled_lists_take_the_folders_kind_of_list():
    scaler = streamscale.fit({"k": [[0.0, 0.0], [1.0, 2.0], [2.0, 4.0]]}, columns="k")
    kinds = pa.list_(pa.float64()), pa.large_list(pa.float32()), pa.list_(pa.int64(), 2)
    for day, kind in enumerate(kinds):
        night(day, pa.array([[2, 0]], kind), scaler)
    assert [part["k"].to_pylist() for part in parts()] == [[[1, -1]]] * 3


def test_a_scaled_column_that_would_widen_needs_the_dtype():
    night(0, pd.DataFrame({"x": np.float32([1])}))
    with pytest.raises(StreamscaleError, match="dtype"):
        night(1, pd.DataFrame({"x": [0.1]}))
    streamscale.transform("in", SCALER, "out", update=True, raw=True, dtype="float32")
    assert parts()[1]["x"].type == pa.float32()


@pytest.mark.parametrize("order", [1, -1])
def test_pandas_row_numbers_come_and_go(order):
    frame = pd.DataFrame({"x": np.arange(5.0), "k": list("abcde")})
    nights = [frame, frame[frame.x != 2]][::order] * 2
    for day, rows in enumerate(nights):
        night(day, rows)
    assert [part["k"].to_pylist() for part in parts()] == [list(rows.k) for rows in nights]
    assert list(pd.read_parquet("out").x) == [x for rows in nights for x in rows.x]
    assert list(pd.read_parquet("out/day=1").columns) == ["x", "k"]


def test_a_night_of_which_only_some_files_have_row_numbers():
    frame = pd.DataFrame({"x": np.arange(5.0), "k": list("abcde")})
    night(0, frame[frame.x != 2])
    shutil.copytree("in/day=0", "in/day=1")
    night(2, frame)
    assert [len(part) for part in parts()] == [4, 4, 5]


def test_pandas_reads_a_part_whose_column_took_the_folders_type():
    night(0, pd.DataFrame({"x": [1.0], "k": ["a"]}))
    night(1, pd.DataFrame({"x": [1.0], "k": pd.Series([None], dtype=pd.ArrowDtype(pa.null()))}))
    assert pd.read_parquet("out/day=1").k.isna().all() and len(parts()) == 2


def test_an_index_of_labels_is_not_dropped():
    night(0, pd.DataFrame({"x": [1.0]}))
    with pytest.raises(StreamscaleError, match="is absent in out"):
        night(1, pd.DataFrame({"x": [1.0]}, index=["a"]))


def test_a_key_that_a_night_of_json_lines_lacks_is_null():
    Path("in").mkdir()
    nights = ['{"note": "a", "x": 1, "tags": [1]}\n', '{"x": 2}\n']
    for number, lines in enumerate(nights):
        Path(f"in/{number}.jsonl").write_text(lines)
        streamscale.transform("in", SCALER, "out", update=True, raw=True)
    assert pq.read_table("out").sort_by("x").to_pylist() == [
        {"note": "a", "x": 1.0, "tags": [1]},
        {"note": None, "x": 2.0, "tags": None},
    ]
