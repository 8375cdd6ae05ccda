"""Targets that should not move a model, and levels that should."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import streamscale
from streamscale import StreamscaleError


@pytest.mark.parametrize("levels", [100, 1600])
def test_huber_reaches_levels_far_beyond_its_threshold(levels):
    rng = np.random.default_rng(1)
    product, price = np.arange(30 * levels) % levels, rng.uniform(0, 1000, levels)
    wild = (rng.random(len(product)) < 0.05) * 5000
    frame = pd.DataFrame({"c": product, "y": price[product] + rng.normal(size=len(wild)) + wild})
    model = streamscale.train(frame, target="y", loss="huber", encode={"c": "ordinal"})
    assert model.converged
    np.testing.assert_allclose(model.predict(frame[:levels]), price, atol=1.5)


@pytest.mark.parametrize("loss", ["squared", "huber"])
@pytest.mark.parametrize("is_file", [False, True])
def test_a_filler_in_rows_that_weigh_nothing(loss, is_file):
    x, weight = np.arange(600.0) % 41, np.arange(600) % 3 == 0
    frame = pd.DataFrame({"x": x, "y": np.where(weight, 2 * x + 1, 9.97e36), "w": weight})
    frame.to_parquet("t.parquet")
    model = streamscale.train("t.parquet" if is_file else frame, target="y", weight="w", loss=loss)
    np.testing.assert_allclose(model.predict(frame), 2 * x + 1, atol=1e-6)


def test_labels_from_two_exports_are_the_same_classes():
    rows = (f"{n % 7},{n % 2}.{'0' * (1 + n // 20)}\n" for n in range(40))
    Path("t.csv").write_text("x,y\n" + "".join(rows))
    assert streamscale.train("t.csv", target="y", loss="logistic").labels == (0, 1)


def test_a_text_target_in_csv_points_to_the_logistic_loss():
    Path("t.csv").write_text("x,y\n1,<=50K\n2,>50K\n3,>50K\n")
    with pytest.raises(StreamscaleError, match="For labels, .*logistic"):
        streamscale.train("t.csv", target="y")
