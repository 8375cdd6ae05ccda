"""A fit points out a column whose variance a handful of values make."""

import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import write

import streamscale
from streamscale import Scaler, StreamscaleWarning
from streamscale.statistics.group_outliers import outlying
from streamscale.statistics.moment_table import MomentTable, Part


@pytest.mark.parametrize("rows", [300, 20_000])
@pytest.mark.parametrize(
    ("codes", "text"),
    [
        ([999_999], "One value, 999,999, makes"),
        ([-9999] * 12, "12 values, as far out as -9,999, make"),
        ([224_481, -90_000, 150_000], "3 values, as far out as 224,481"),
    ],
)
def test_the_value_and_its_share_are_named(rows, codes, text):
    x = np.append(np.random.default_rng(0).gamma(2, 3, rows), codes)
    with pytest.warns(StreamscaleWarning, match=f"{text}.*clip.quantiles.*'x'"):
        streamscale.fit(write("x.parquet", {"x": x}), out="s.json")
    share = 1 - x[:rows].var() * rows / (x.var() * len(x))
    assert Scaler.load("s.json").columns["x"].outliers.share == pytest.approx(share)


def test_ordinary_columns_and_mended_ones_are_not():
    rng, rows = np.random.default_rng(0), 20_000
    table = {
        "skewed": rng.lognormal(0, 1, rows),
        "rare_flag": (rng.random(rows) < 0.001).astype(int),
        "toll": rng.choice([0, 0.5, 6.55], rows, p=[0.47, 0.47, 0.06]),
        "sorted": np.sort(rng.lognormal(0, 1.5, rows)),
    }
    coded = {"x": np.append(rng.normal(size=rows), 1e6)}
    with warnings.catch_warnings(action="error"):
        streamscale.fit(table)
        for options in ({"method": "log"}, {"method": "robust"}, {"clip_quantiles": (0.01, 0.99)}):
            streamscale.fit(coded, **options)


@pytest.mark.parametrize(("code", "times"), [(999_999, 1), (-9999, 1), (-9999, 20)])
def test_a_group_or_a_position_is_named(code, times):
    x = np.random.default_rng(0).normal([20, 3e6, -5, 60], 3, (1000, 4))
    x[:times, 2] = code
    by_group = write("g.parquet", {"sensor": list("abcd") * 1000, "x": x.ravel()})
    with pytest.warns(StreamscaleWarning, match=f"In 1 of 4 groups.* {code:,} does in 'c'.*'x'"):
        streamscale.run(by_group, "out", by="sensor", report=True)
    assert f"{code:,} does in" in Path("out/report.html").read_text("utf-8")
    lists = write("l.parquet", {"v": x.tolist()})
    with pytest.warns(StreamscaleWarning, match=rf"At 1 of 4 positions.* {code:,} does in v\[2\]"):
        streamscale.fit(lists, columns="v")
    with warnings.catch_warnings(action="error"):
        for options in ({"method": "log"}, {"method": "robust"}, {"clip_quantiles": (0.05, 0.95)}):
            streamscale.fit(by_group, by="sensor", **options)
            streamscale.fit(lists, columns="v", **options)


def test_ordinary_groups_are_not_named_though_one_lies_far_from_the_others():
    rng, key = np.random.default_rng(0), np.arange(400_000) % 2000
    table = {
        "key": key,
        "price": rng.normal(np.where(key == 7, 600_000, 50), 2),
        "skewed": rng.gamma(0.5, 1, len(key)),
        "alarms": rng.poisson(0.1, len(key)),
        "rare_flag": (np.arange(len(key)) < 4000).astype(int),
    }
    with warnings.catch_warnings(action="error"):
        streamscale.fit(table, by="key")


def test_what_the_moments_prove_is_so_of_the_values():
    rng = np.random.default_rng(1)
    x = rng.standard_t(rng.uniform(0.5, 5, 3000), (200, 3000))
    x = np.where(rng.random(x.shape) < rng.uniform(0, 0.05, 3000), rng.lognormal(5, 2, 3000), x)
    places, values = outlying(MomentTable.of([Part(x)], np.full(3000, 200)))
    assert len(places) > 100
    for column, value in zip(x.T[places], values, strict=True):
        gaps = np.abs(column - column.mean())
        rest = column[gaps <= 3 * column.std()]
        assert value == column[gaps.argmax()]
        assert rest.var() * len(rest) <= 0.1 * column.var() * len(column)


@pytest.mark.parametrize("share", [0.002, 0.05])
def test_a_near_code_for_missing_is_named_in_groups_and_lists(share):
    values = np.random.default_rng(0).normal(20, 2, 2000)
    values[: int(2000 * share)] = -999
    with pytest.warns(StreamscaleWarning, match="as -999 does in '1'"):
        streamscale.fit(pa.table({"x": values, "k": [1] * 2000}), by="k")
    with pytest.warns(StreamscaleWarning, match=r"as -999 does in x\[0\]"):
        streamscale.fit(pa.table({"x": list(values[:, None])}), columns="x")
