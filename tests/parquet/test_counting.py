"""Counted dictionary indices give what the expanded values would."""

import math
from fractions import Fraction

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import yeojohnson
from support import read, write

import streamscale
from streamscale.parquet import numeric
from streamscale.parquet.bitpacked import look_up
from streamscale.parquet.counting import count_indices
from streamscale.parquet.damage import Damaged
from streamscale.parquet.structs import varint
from streamscale.parquet.unpacking import unpack_indices

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")
ROWS = 120_000


def packed_run(indices, width):
    bits = (np.asarray(indices)[:, None] >> np.arange(width) & 1).astype(np.uint8)
    return varint(len(indices) // 8 << 1 | 1) + np.packbits(bits, bitorder="little").tobytes()


@st.composite
def index_pages(draw, entries):
    """A page in any mix of runs, and the indices that it holds."""
    rng = np.random.default_rng(draw(st.integers(0, 999)))
    width = max((entries - 1).bit_length(), 1) + draw(st.sampled_from([0, 0, 0, 1, 5]))
    content, indices = bytes([width]), []
    for _ in range(draw(st.integers(1, 4))):
        length = draw(st.sampled_from([1, 3, 32, 63, 64, 1024]))
        is_packed = draw(st.booleans())
        for _ in range(draw(st.sampled_from([1, 2, 20]))):
            run = rng.integers(0, entries, 8 * length).tolist()
            if is_packed:
                content, indices = content + packed_run(run, width), indices + run
            else:
                content += varint(length << 1) + run[0].to_bytes((width + 7) // 8, "little")
                indices += run[:1] * length
    padding = draw(st.integers(0, min(len(indices) - 1, 300)))
    return content, indices[: len(indices) - padding]


@given(st.data(), st.integers(0, 16))
def test_any_mix_of_runs_is_counted_and_unpacked(data, bits):
    entries = data.draw(st.integers(max(1, 2**bits // 2), 2**bits))
    pages = data.draw(st.lists(index_pages(entries), min_size=1, max_size=3))
    stored = [(content, len(indices)) for content, indices in pages]
    expected = np.concatenate([indices for _, indices in pages])
    counts = count_indices(stored, entries)
    np.testing.assert_array_equal(counts, np.bincount(expected, minlength=entries))
    np.testing.assert_array_equal(np.concatenate([*unpack_indices(stored, entries)]), expected)


@pytest.mark.parametrize("width", range(1, 18))
def test_long_pages_of_each_width_are_unpacked_whatever_pads_them(width):
    indices = np.random.default_rng(width).integers(0, 2**width, 140_000)
    counts = [139_997, 1, 140_000, 1003]
    pages = [(bytes([width]) + packed_run(indices, width), count) for count in counts]
    expected = np.concatenate([indices[:count] for count in counts])
    np.testing.assert_array_equal(np.concatenate([*unpack_indices(pages, 2**width)]), expected)
    if width <= 16:
        found = count_indices(pages, 2**width)
        np.testing.assert_array_equal(found, np.bincount(expected, minlength=2**width))


@pytest.mark.parametrize(
    "content",
    [
        packed_run([0, 1, 2, 3] * 126, 3) * 3 + packed_run([0, 1, 2, 7] * 126, 3),
        packed_run([0, 1, 2, 3] * 126, 3) * 3 + varint(504 << 1) + b"\x05",
        (packed_run([0, 1, 2, 3] * 126, 3) * 4)[:-1],
        packed_run([0, 1, 2, 3] * 126, 3) * 3,
        b"\0" * 100,
        b"\xff" * 100,
    ],
    ids=["packed index", "repeated index", "a byte short", "a run short", "empty runs", "no end"],
)
@pytest.mark.parametrize("read", [count_indices, unpack_indices])
def test_a_damaged_page_is_refused(content, read):
    with pytest.raises(Damaged):
        list(read([(b"\x03" + content, 4 * 504)], 5))


def test_as_many_indices_as_entries_need_not_be_in_turn():
    entries, turns = np.arange(64) * 1.5, np.arange(64)
    for indices in (turns, turns[::-1], turns, turns // 2):  # each after the first was remembered
        found = look_up(entries, [(b"\x06" + packed_run(indices, 6), 64)])
        np.testing.assert_array_equal(np.concatenate(list(found)), entries[indices])


@pytest.fixture
def counted(monkeypatch):
    """The sizes of the dictionaries that were counted."""
    sizes = []

    def spy(pages, entries):
        sizes.append(entries)
        return count_indices(pages, entries)

    monkeypatch.setattr(numeric, "count_indices", spy)
    return sizes


def repeating_table():
    rng = np.random.default_rng(0)
    return pa.table(
        {
            "flag": rng.integers(0, 2, ROWS).astype(np.int8),
            "gappy": pa.array(rng.integers(-3, 4, ROWS), mask=rng.random(ROWS) < 0.2),
            "sorted": np.sort(rng.integers(0, 300, ROWS)),
            "skewed": rng.choice([0, 5, 10**9], ROWS, p=[0.99, 0.0099, 0.0001]),
            "offset": 10**15 + rng.integers(0, 1000, ROWS),
            "collide": 2**60 + 100 * rng.integers(0, 50, ROWS),  # neighbours share a float64
            "price": rng.gamma(2, 3, ROWS).round(1),
            "tiny": rng.integers(1, 9, ROWS) * 1e-200,
            "odd": rng.choice([0.0, -0.0, 1.5, -7, math.nan, math.inf, -math.inf], ROWS),
        }
    )


WRITERS = {
    "pyarrow": lambda table: write("x.parquet", table),
    "v1 pages": lambda table: write("x.parquet", table, data_page_version="1.0"),
    "overflowing": lambda table: write("x.parquet", table, dictionary_pagesize_limit=2000),
    "polars": lambda table: pl.DataFrame(table).write_parquet("x.parquet"),
    "duckdb": lambda table: duckdb.from_arrow(table).write_parquet("x.parquet"),
}


@pytest.mark.parametrize("writer", WRITERS)
def test_statistics_match_exact_fractions(writer, counted):
    table = repeating_table()
    WRITERS[writer](table)
    described = streamscale.describe("x.parquet", quantiles=True)
    assert len(counted) >= 4
    for name in table.column_names:
        values, found = table[name].drop_null().to_numpy().astype(float), described.columns[name]
        finite = values[np.isfinite(values)]
        exact = table[name].drop_null().to_numpy()[np.isfinite(values)]
        tally = [
            (Fraction(v.item()), int(n)) for v, n in zip(*np.unique_counts(exact), strict=True)
        ]
        mean = sum(value * count for value, count in tally) / len(finite)
        variance = sum((value - mean) ** 2 * count for value, count in tally) / (len(finite) - 1)
        assert (found.count, found.min, found.max) == (len(finite), finite.min(), finite.max())
        assert (found.nans, found.infs) == (np.isnan(values).sum(), np.isinf(values).sum())
        assert found.nulls == table[name].null_count
        assert float(Fraction(found.mean) - mean) == pytest.approx(0, abs=1e-15 * abs(finite).max())
        assert float(Fraction(found.std) ** 2 / variance) == pytest.approx(1, rel=1e-14)
        for share, quantile in described.quantiles[name].items():
            assert quantile == pytest.approx(np.quantile(finite, share), rel=1e-12, abs=0)


def test_many_distinct_values_keep_the_rank_error(counted):
    values = np.random.default_rng(0).lognormal(0, 2, 30_000).repeat(20)
    np.random.default_rng(1).shuffle(values)
    path = write("x.parquet", {"x": values}, row_group_size=200_000)
    for share, found in streamscale.describe(path, quantiles=True).quantiles["x"].items():
        assert (values < found).mean() - 0.001 <= share <= (values <= found).mean() + 0.001
    assert min(counted) > 20_000


def test_drift_and_power_weigh_each_value_by_its_count(counted):
    values = np.random.default_rng(0).gamma(2, 3, 2 * ROWS).round(3)  # too many to keep them all
    scaler = streamscale.fit(write("x.parquet", {"x": values}), method="power", ddof=0)
    streamscale.transform("x.parquet", scaler, "out")
    bent = yeojohnson(values)[0]
    np.testing.assert_allclose(read("out", "x"), (bent - bent.mean()) / bent.std(), atol=1e-5)
    drifted = streamscale.drift("x.parquet", streamscale.fit(write("y.parquet", {"x": [2.0, 9.0]})))
    assert drifted.columns["x"].outside == ((values < 2) | (values > 9)).mean()
    assert len(counted) == 3
