"""Codes equal an independent count's, whatever holds the column."""

import zlib
from collections import Counter
from datetime import UTC, date, datetime, time
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read, write

import streamscale
from streamscale import Scaler, StreamscaleError, StreamscaleWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen or rare")
RNG = np.random.default_rng(0)
WORDS = ["", "NA", "é", "a b", "A_b", "(other)", *(f"w{n}" for n in range(300))]
CITY = [None if n % 17 == 0 else WORDS[n % len(WORDS)] for n in RNG.zipf(1.2, 4000).tolist()]
RAW = pa.table({"city": CITY, "x": RNG.normal(50, 9, len(CITY))})
KINDS = {
    "arrow": lambda table: table,
    "dictionary": lambda table: table.set_column(0, "city", table["city"].dictionary_encode()),
    "pandas": pa.Table.to_pandas,
    "categorical": lambda table: table.to_pandas().astype({"city": "category"}),
    "polars": pl.from_arrow,
    "polars categorical": lambda table: pl.from_arrow(table).cast({"city": pl.Categorical}),
    "stream": lambda table: table.to_reader(700),
    "columns": pa.Table.to_pydict,
}


def ordinal(training, values, most=None, least=1):
    counts = Counter(value for value in training if value is not None)
    ranked = sorted(counts, key=lambda level: (-counts[level], level.encode()))
    codes = {level: 2 + n for n, level in enumerate(ranked[:most]) if counts[level] >= least}
    return [0 if value is None else codes.get(value, 1) for value in values]


def column(data, name):
    return pa.table(data)[name].to_pylist()


@pytest.mark.parametrize("kind", KINDS)
def test_frames(kind):
    scaler = streamscale.fit(KINDS[kind](RAW[:3000]), encode="ordinal", max_categories=100)
    assert column(scaler.transform(KINDS[kind](RAW)), "city") == ordinal(CITY[:3000], CITY, 100)
    assert dict(scaler.cardinalities) == {"city": 102}
    assert list(scaler.columns) == ["x"]


@pytest.mark.parametrize("method", ["ordinal", "onehot", "hash", "frequency"])
def test_records_files_and_features_agree_after_a_trip_through_a_file(method):
    fitted = streamscale.fit(write("raw.parquet", RAW), encode=method, out="scaler.json")
    scaler = Scaler.load("scaler.json")
    assert scaler == fitted
    assert scaler.fingerprint == fitted.fingerprint
    scaled, encoder = scaler.transform(RAW), scaler.transforms[-1]
    streamscale.transform("raw.parquet", scaler, "scaled")
    assert read("scaled").to_pydict() == scaled.to_pydict()
    for row in (0, 1, CITY.index(None)):
        assert scaler.transform(RAW.to_pylist()[row]) == scaled[row : row + 1].to_pylist()[0]
    outputs = [scaled[name].combine_chunks() for name in encoder.outputs]
    [from_raw] = encoder.feature_values([RAW["city"].combine_chunks()], False, Counter())
    [from_scaled] = encoder.feature_values(outputs, True, Counter())
    assert from_raw.tolist() == from_scaled.tolist()
    for name, codes in scaler.cardinalities.items():
        assert len(set(encoder.level_names(name, np.arange(codes)))) == codes
        assert np.array_equal(np.bincount(from_raw, minlength=codes), encoder.level_counts(name))


def test_hash_and_frequency():
    hashed = streamscale.fit(RAW, encode="hash", buckets=50).transform(RAW)
    expected = [0 if city is None else 1 + zlib.crc32(city.encode()) % 50 for city in CITY]
    assert column(hashed, "city") == expected
    assert (
        column(streamscale.fit(RAW, encode="city=hash", buckets=50).transform(RAW), "city")
        == expected
    )
    counts = Counter(CITY[:500])
    shares = streamscale.fit(RAW[:500], encode="frequency").transform(RAW)
    assert column(shares, "city") == [counts[city] / 500 for city in CITY]


def test_one_hot_names_are_plain_and_collide_with_nothing():
    levels = ["a b", "a b", "a b", "A[b", "A[b", "other", "", "x", None]
    raw = pa.table({"c": levels, "C_X": np.arange(9.0)})
    scaled = streamscale.fit(raw, encode="onehot").transform(raw)
    names = ["c_a_b", "c_A_b_2", "c_empty", "c_other_2", "c_x_2", "c_other", "c_missing"]
    assert scaled.column_names == [*names, "C_X"]
    hot = np.column_stack([scaled[name] for name in names])
    assert np.array_equal(hot, np.eye(7)[[0, 0, 0, 1, 1, 3, 2, 4, 6]])


NEW_YORK = ZoneInfo("America/New_York")
LATE = datetime(2024, 3, 31, 23, 30)  # a Sunday
TIMES = [
    (LATE, [3, 7, 23]),
    (LATE.replace(tzinfo=NEW_YORK), [3, 7, 23]),
    (date(1969, 12, 29), [12, 1, 0]),
    (time(5, 1), [None, None, 5]),
    ("2024-03-31", [3, 7, 0]),
    ("2024-03-31T23:30:00.123-04:00", [3, 7, 23]),
    (" 2024-03-31 23:30 ", [3, 7, 23]),
    ("05:01", [None, None, 5]),
]


@pytest.mark.parametrize(("value", "expected"), TIMES)
def test_calendar(value, expected):
    raw = pa.table({"at": [value, None], "note": ["a", "b"]})
    scaler = streamscale.fit(write("raw.parquet", raw), encode="calendar")
    assert dict(scaler.cardinalities) == {"at_month": 13, "at_weekday": 8, "at_hour": 25}
    streamscale.transform("raw.parquet", scaler, "scaled")
    for scaled in (scaler.transform(raw), read("scaled")):
        assert scaled.column_names == ["at", "at_month", "at_weekday", "at_hour", "note"]
        assert [part.to_pylist() for part in scaled.columns[1:4]] == [[n, None] for n in expected]
    [encoder] = scaler.transforms
    outputs = [part.combine_chunks() for part in scaled.columns[1:4]]
    from_raw = encoder.feature_values([raw["at"].combine_chunks()], False, Counter())
    assert np.array_equal(encoder.feature_values(outputs, True, Counter()), from_raw)


def test_calendar_keeps_the_training_zone_and_refuses_other_text():
    zoned = LATE.replace(tzinfo=NEW_YORK)
    scaler = streamscale.fit(pa.table({"at": [zoned]}), encode="at=calendar")
    for same in (zoned.astimezone(UTC), "2024-04-01T03:30:00.5Z", "2024-03-31 23:30"):
        assert list(scaler.transform({"at": same}).values())[1:] == [3, 7, 23]
    for odd in ("31/03/2024", "2024-02-30", 20240331):
        with pytest.raises(StreamscaleError, match="'at' uses the calendar method"):
            scaler.transform({"at": odd})


def test_seven_is_one_level_in_any_type():
    scaler = streamscale.fit(pa.table({"n": [7, 7, 8]}), encode="n=ordinal")
    for seven in (7, 7.0, "7"):
        assert scaler.transform({"n": seven}) == {"n": 2}
    assert scaler.transform(pd.DataFrame({"n": [8, np.nan, 9.5]}))["n"].tolist() == [3, 0, 1]


def test_what_the_default_takes():
    rows = range(60)
    raw = pa.table(
        {
            "name": [f"n{n}" for n in rows],
            "label": ["a", "b"] * 30,
            "secret": ["a", "b"] * 30,
            "kept": ["a", "b"] * 30,
            "city": ["a", "b"] * 30,
            "year": [2023, 2024] * 30,
        }
    )
    pq.write_to_dataset(raw, "data", partition_cols=["year"])
    options = {"target": "label", "exclude": "secret", "encode": ["ordinal", "k*=none"]}
    with pytest.warns(StreamscaleWarning, match="never repeat: 'name'"):
        scaler = streamscale.fit("data", **options)
    assert dict(scaler.cardinalities) == {"city": 4, "year": 4}
    streamscale.transform("data", scaler, "scaled")
    [part] = Path("scaled/year=2024").glob("*.parquet")
    assert set(column(pq.ParquetFile(part).read(), "year_code")) == {3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encode": "target"}, "no method 'target'"),
        ({"encode": ["hash", "ordinal"]}, "one default"),
        ({"encode": "ordinal", "buckets": 8}, "buckets.* applies only"),
        ({"encode": "hash", "min_count": 2}, "min_count.* applies only"),
        ({"max_categories": 2}, "max_categories.* applies only"),
        ({"encode": "hash", "buckets": 1 << 40}, "or fewer"),
        ({"encode": "citi=hash"}, "Did you mean 'city'"),
        ({"encode": "city=hash", "target": "city"}, "which is the target"),
    ],
)
def test_options_that_cannot_apply(options, message):
    with pytest.raises(StreamscaleError, match=message):
        streamscale.fit(RAW, **options)


def test_a_flag_keeps_its_name_and_lists_are_no_levels():
    raw = pd.DataFrame({"c": ["a", None], "bin": [[1, 5], [5, 9]]})
    scaler = streamscale.fit(raw, encode="onehot", flag_missing="c")
    assert set(scaler.outputs) == {"c_a", "c_other", "c_missing_2", "c_missing"}
    with pytest.raises(StreamscaleError, match=r"'bin' holds .* cannot be encoded"):
        streamscale.fit(raw, encode="bin=ordinal")


def test_calendar_takes_the_zone_that_only_pandas_metadata_has():
    import fastparquet

    hours = pd.date_range("2024-01-31 22:00", periods=4, freq="h", tz="America/New_York")
    frame = pd.DataFrame({"t": hours, "x": [1.0, 2, 4, 8]})
    fastparquet.write("zoned.parquet", frame)
    scaler = streamscale.fit("zoned.parquet", encode="calendar")
    streamscale.transform("zoned.parquet", scaler, "out")
    for made in (read("out").to_pandas(), scaler.transform(frame)):
        assert made["t_hour"].tolist() == hours.hour.tolist()
        assert made["t_month"].tolist() == hours.month.tolist()
    frame.to_parquet("int96.parquet", use_deprecated_int96_timestamps=True)
    with pytest.raises(StreamscaleError, match="America/New_York, but is stored without"):
        streamscale.fit("int96.parquet", encode="calendar")
