"""Groups and lists are scaled once, like any other column."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import streamscale

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")

METHODS = ["standard", "minmax", "robust", "log"]
# Each sensor's mean and standard deviation.
SENSORS = {
    "far from zero": [(500, 1), (600, 1), (700, 3), (800, 1), (900, 9)],
    "room temperatures": [(18, 0.5), (21, 1), (24, 2), (19, 0.2), (22, 1)],
    "one like z-scores": [(0, 1), (12, 1), (-9, 2), (25, 4), (7, 0.1)],
    "small": [(0.01, 0.001), (0.02, 0.003), (0.05, 0.002)],
}


def readings(sensors, seed=0):
    rng = np.random.default_rng(seed)
    sensor = rng.integers(0, len(sensors), 3000)
    mean, std = np.array(sensors).T
    x = rng.normal(mean[sensor], std[sensor])
    return pd.DataFrame({"sensor": [f"s{n}" for n in sensor], "x": x})


def embeddings(seed=0):
    values = np.random.default_rng(seed).normal(0.02, 0.03, (500, 6))
    return pd.DataFrame({"v": [None, *values]})


def assert_scaled_once(scaler, raw):
    scaled = scaler.transform(raw)
    pq.write_table(pa.table(scaled), "scaled.parquet")
    pq.write_table(pa.table(raw), "raw.parquet")
    with pytest.raises(streamscale.InputError, match="already scaled"):
        scaler.transform(scaled)
    with pytest.raises(streamscale.InputError, match="already scaled"):
        streamscale.transform("scaled.parquet", scaler, "twice.parquet")
    with pytest.raises(streamscale.InputError, match="values of raw data"):
        scaler.inverse_transform(raw)
    assert len(scaler.inverse_transform(scaled)) == len(raw)
    assert streamscale.transform("raw.parquet", scaler, "once.parquet").rows == len(raw)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", SENSORS)
def test_groups(kind, method, in_own_folder):
    scaler = streamscale.fit(readings(SENSORS[kind]), by="sensor", method=method)
    assert_scaled_once(scaler, readings(SENSORS[kind], seed=1))


@pytest.mark.parametrize("method", METHODS)
def test_lists(method, in_own_folder):
    assert_scaled_once(streamscale.fit(embeddings(), columns="v", method=method), embeddings(1))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("kind", SENSORS)
def test_the_raw_rows_of_any_one_group_are_accepted(kind, method):
    frame = readings(SENSORS[kind])
    scaler = streamscale.fit(frame, by="sensor", method=method)
    scaled = scaler.transform(frame)
    for _, rows in frame.groupby("sensor"):
        for part in (rows, rows.sort_values("x")[:150]):
            assert scaler.transform(part).equals(scaled.loc[part.index])


@pytest.mark.parametrize("clipping", [{"clip": True}, {"clip_quantiles": (0.01, 0.99)}])
def test_clipping_does_not_hide_scaled_rows_that_are_ordered_by_key(clipping):
    rng, site = np.random.default_rng(0), np.arange(3000) // 250
    readings = {name: rng.gamma(2, 50 + 20 * site) + 100 for name in "abc"}
    frame = pd.DataFrame({"site": site, **readings})
    scaler = streamscale.fit(frame, by="site", **clipping)
    with pytest.raises(streamscale.StreamscaleError, match="looks already scaled"):
        scaler.transform(scaler.transform(frame))
