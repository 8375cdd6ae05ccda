"""Files that differ in a column's type give exact values, or an error that names the cause."""

import os
from decimal import Decimal

import polars as pl
import pyarrow as pa
import pytest
from support import read, write

import streamscale
from streamscale import StreamscaleError


def carried(*columns):
    for number, column in enumerate(columns):
        write(f"in/{number}.parquet", {"x": [1.0 + number] * len(column), "k": column})
    streamscale.transform("in", streamscale.fit("in", columns="x"), "out.parquet")
    return read("out.parquet")["k"].to_pylist()


@pytest.mark.parametrize("nested", [False, True])
def test_a_decimal_that_a_float_would_round_is_refused(nested):
    values = Decimal("12345678901234567.89"), 1.5
    with pytest.raises(StreamscaleError, match=r"0\.parquet: column 'k' .* cannot hold exactly"):
        carried(*([[value] if nested else value] for value in values))


def test_a_decimal_whose_digits_a_float_keeps_is_carried():
    decimals = pa.array([Decimal("0.1"), None, Decimal("1e19"), 0], pa.decimal128(38, 18))
    assert carried(decimals, [1.5]) == [0.1, None, 1e19, 0, 1.5]


@pytest.mark.parametrize("scale", [2, 30])
@pytest.mark.parametrize(
    ("kind", "most"), [("int8", 127), ("int64", 2**63 - 1), ("uint64", 2**64 - 1)]
)
def test_decimals_and_integers_share_a_column(kind, most, scale):
    decimals = pa.array([Decimal("1.25")], pa.decimal128(scale + 1, scale))
    assert carried(decimals, pa.array([most], kind)) == [Decimal("1.25"), most]
    assert streamscale.fit("in").statistics["k"].mean == pytest.approx((1.25 + most) / 2)


@pytest.mark.parametrize("name", ["k=%E9", os.fsdecode(b"k=\xe9")])
def test_a_key_that_is_not_utf8_names_folders_but_fills_no_column(name):
    for folder in ("k=%E8", name):
        os.makedirs(f"in/{folder}")
        os.rename(write("a.parquet", {"x": [1.0, 2]}), f"in/{folder}/a.parquet")
    scaler = streamscale.fit("in")
    streamscale.transform("in", scaler, "out")
    assert set(os.listdir("out")) == {"k=%E8", name, "_SUCCESS"}
    with pytest.raises(StreamscaleError, match="folder that is not UTF-8"):
        streamscale.transform("in", scaler, "out.parquet")


def test_a_column_of_128_bit_integers_is_named():
    pl.DataFrame({"x": [1.0], "big": pl.Series([1], dtype=pl.Int128)}).write_parquet("a.parquet")
    with pytest.raises(StreamscaleError, match="128-bit integers.* column 'big'"):
        streamscale.fit("a.parquet")
