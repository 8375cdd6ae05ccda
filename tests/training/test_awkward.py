"""Tables on which a trainer can stop early and be wrong, each against an independent optimum."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from optimum import cost, design_of, drawn, excess, solve, trained
from scipy.special import expit
from support import FLIGHTS_TRAIN, reference, write

import streamscale
from streamscale.training import curvature, inverse, problem, tiles, trainer

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")


def at_optimum(frame, loss="squared", data=None, **options):
    model = trained(frame if data is None else data, loss=loss, **options)
    assert model.converged and excess(frame, model) < 0.005
    return model


@pytest.mark.parametrize("seed", range(32))
def test_drawn_problems_reach_the_optimum_or_say_that_they_did_not(monkeypatch, seed):
    if seed % 8 >= 4:
        monkeypatch.setattr(problem, "FLOAT32_VALUES", 0)
    frame, loss = drawn(seed, most_rows=2000)
    model = trained(frame, loss=loss, seed=seed)
    assert excess(frame, model) < 0.005 or not model.converged


def test_flights_with_a_column_for_each_destination():
    flights = pd.read_parquet(FLIGHTS_TRAIN).dropna(subset=["arr_delay", "dep_delay"])
    frame = pd.get_dummies(flights[["dep_delay", "dest"]], dtype=int)
    frame["y"] = flights["arr_delay"] > 15
    model = trained(frame, loss="logistic")
    design, y = design_of(frame), frame["y"].to_numpy()
    least = cost("logistic", design @ solve("logistic", design, y, steps=8), y)
    metrics = streamscale.evaluate(frame, model)
    assert model.converged and metrics.log_loss < 1.005 * least and metrics.auc > 0.895
    assert model.record.separated and len(model.history) < 16


@pytest.mark.parametrize("ones", [10, 20, "late"])
def test_a_rare_flag_among_a_million_rows(monkeypatch, ones):
    monkeypatch.setattr(problem, "FLOAT32_VALUES", 0)
    rng, rows = np.random.default_rng(1), 1_000_000
    x, flag = rng.normal(size=rows), np.zeros(rows)
    flag[slice(-rows // 100, None) if ones == "late" else rng.choice(rows, ones)] = 1
    frame = pd.DataFrame({"x": x, "flag": flag, "y": rng.random(rows) < expit(x + 2 * flag - 2)})
    model = trained(write("in.parquet", frame, row_group_size=100_000), loss="logistic")
    design = np.column_stack([x, flag, np.ones(rows)])
    exact = np.zeros(3)
    for _ in range(8):
        chances = expit(design @ exact)
        hessian = design.T * (chances * (1 - chances)) @ design
        exact -= np.linalg.solve(hessian, design.T @ (chances - frame["y"]))
    assert model.converged
    np.testing.assert_allclose([*model.coefficients.values(), model.intercept], exact, atol=0.05)


@pytest.mark.parametrize("wild", [999_999, -999_999, 1e11])
@pytest.mark.parametrize("label", [True, False])
def test_one_wild_cell_under_logistic_loss(wild, label):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(10_000, 3))).add_prefix("x")
    frame["y"] = rng.random(10_000) < expit(frame @ [0.8, -0.5, 0.3])
    frame.loc[5000, ["x0", "y"]] = wild, label
    model = at_optimum(frame, "logistic")
    agrees = (wild > 0) == label
    assert model.coefficients["x0"] == pytest.approx(0.8 * agrees, abs=0.06)
    assert not model.record.separated


@pytest.mark.parametrize("loss", ["squared", "huber", "logistic"])
def test_powers_of_the_year(loss):
    rng = np.random.default_rng(0)
    year = rng.integers(1990, 2025, 5000).astype(float)
    signal = np.polynomial.Chebyshev([0, 1, -1, 1, 1], [1990, 2024])(year)
    frame = pd.DataFrame({f"year{power}": year**power for power in range(1, 5)})
    y = rng.random(5000) < expit(signal) if loss == "logistic" else rng.normal(signal, 0.3)
    at_optimum(frame.assign(y=y), loss)


def test_filip():
    table = pd.read_csv(reference("nist/Filip.csv"))
    certified = json.loads(reference("nist/certified.json").read_text())["regression"]["Filip"]
    frame = pd.DataFrame({f"x{power}": table["x"] ** power for power in range(1, 11)})
    model = at_optimum(frame.assign(y=table["y"]))
    found = [model.intercept, *model.coefficients.values()]
    np.testing.assert_allclose(found, certified["coefficients"], rtol=1e-4)


@pytest.mark.parametrize("float32_values", [0, 1 << 24])
def test_a_faint_slope_in_three_million_sorted_rows(monkeypatch, float32_values):
    monkeypatch.setattr(problem, "FLOAT32_VALUES", float32_values)
    rng = np.random.default_rng(0)
    x = np.sort(rng.normal(size=3_000_000))
    y = 0.005 * x + rng.normal(size=len(x))
    model = trained({"x": x, "y": y})
    assert model.coefficients["x"] == pytest.approx(np.polyfit(x, y, 1)[0], rel=1e-3)
    assert model.converged and len(model.history) == 1


@pytest.mark.parametrize("wild", [1e9, -1e18, 1e100])
def test_huber_resists_wild_targets(wild):
    rng = np.random.default_rng(0)
    x = rng.normal(size=50_000)
    y = np.where(rng.random(len(x)) < 0.005, wild, 2 * x + 1 + rng.normal(size=len(x)))
    model = trained({"x": x, "y": y}, loss="huber")
    assert (model.coefficients["x"], model.intercept) == pytest.approx((2, 1), abs=0.05)
    assert model.converged and model.record.huber_threshold == pytest.approx(1.345, rel=0.15)


def correlated(rows, width, seed=0):
    rng = np.random.default_rng(seed)
    values = rng.normal(size=(rows, width)) + rng.normal(size=(rows, 8)) @ rng.normal(
        size=(8, width)
    )
    for column in range(1, width):
        values[:, column] += 0.8 * values[:, column - 1]
    y = values @ rng.normal(size=width) / np.sqrt(width) + rng.normal(size=rows)
    return pd.DataFrame(values).add_prefix("x").assign(y=y)


def test_just_over_a_thousand_correlated_features_take_one_epoch():
    assert len(at_optimum(correlated(2500, 1030)).history) == 1


@pytest.mark.parametrize("loss", ["squared", "logistic", "huber"])
def test_epochs_grow_smoothly_past_the_width_of_exact_curvature(monkeypatch, loss):
    monkeypatch.setattr(curvature, "KEPT_VALUES", 60**2)
    epochs = []
    for width in (59, 62, 75, 120):
        frame = correlated(3000, width)
        frame["y"] = frame["y"] > 0 if loss == "logistic" else frame["y"]
        epochs.append(len(at_optimum(frame, loss).history))
    assert epochs[1] <= epochs[0] + 5 and epochs[-1] < 45, epochs


@pytest.mark.parametrize("loss", ["squared", "logistic", "huber"])
@pytest.mark.parametrize("float32_values", [0, 1 << 24])
def test_flat_directions_take_the_smallest_weights(monkeypatch, loss, float32_values):
    monkeypatch.setattr(problem, "FLOAT32_VALUES", float32_values)
    rng = np.random.default_rng(0)
    levels, parts = rng.integers(0, 5, 4000), rng.normal(9, 1, (4000, 2)).astype("f4")
    frame = pd.get_dummies(levels, prefix="level", dtype=int).assign(a=parts[:, 0], b=parts[:, 1])
    frame["y"] = rng.normal(levels / 2 + parts[:, 0] - 10)
    frame["y"] = frame["y"] > 0 if loss == "logistic" else frame["y"]
    model = trained(frame, loss=loss)
    exact = solve(loss, design_of(frame), frame["y"].to_numpy(), model.record.huber_threshold)
    assert model.converged and not model.record.separated
    np.testing.assert_allclose(model.weights, exact[:-1], atol=2e-3)
    if loss == "squared":  # a sum that float32 rounded is flat too
        assert np.abs(trained(frame.assign(total=parts.sum(1))).weights).max() < 1


@pytest.mark.parametrize("kept_values", [curvature.KEPT_VALUES, 60**2])
def test_more_columns_than_rows(monkeypatch, kept_values):
    monkeypatch.setattr(curvature, "KEPT_VALUES", kept_values)
    frame = correlated(30, 80)
    model = trained(frame)
    exact = np.linalg.pinv(design_of(frame)) @ frame["y"] * np.sqrt(30 / 29)
    assert model.converged
    np.testing.assert_allclose(model.weights, exact[:-1], atol=1e-3)


def test_a_stall_is_said_first_by_the_command_and_the_report(monkeypatch, cli):
    monkeypatch.setattr(inverse.Inverse, "step", lambda self, gradient: gradient)  # uphill
    write("in.parquet", correlated(500, 3))
    result = cli("run", "in.parquet", "--target", "y", "--report", "-o", "out")
    assert result.stderr.startswith("Warning: Did not converge: J stalled")
    assert result.stdout.index("Did not converge") < result.stdout.index("coefficient")
    assert streamscale.Model.load("out/model.json").record.stop == "stalled"
    page = Path("out/report.html").read_text()
    assert page.split('class="concern"')[1].startswith("><b>No convergence")


@pytest.mark.parametrize("rates", [[1e-5, 1e-4], [0.02]])
def test_sweep_judges_rates_against_the_least_cost(rates):
    frame = correlated(5000, 6)
    frame["y"] += 1000  # the intercept alone then makes nearly all of the fall
    found = streamscale.sweep(frame, target="y", rates=rates)
    design = design_of(frame)
    least = cost("squared", design @ solve("squared", design, frame["y"]), frame["y"])
    assert found.least_cost == pytest.approx(least)
    assert {trial.verdict for trial in found.trials} == {"crawled"}
    assert "No rate came near" in found.advice()


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_wide_row_group_is_decoded_once_and_shared_by_all_workers(monkeypatch, loss):
    monkeypatch.setattr(tiles, "LEAST_BYTES", 0)
    monkeypatch.setattr("streamscale.training.passes._TILED_VALUES", 1)
    monkeypatch.setattr(trainer, "SHARE_ROWS", (500, 10**6))
    frame = correlated(4000, 60)
    frame["y"] = (frame["y"] > 0).astype(float) if loss == "logistic" else frame["y"]
    gappy = frame.copy()
    gappy.loc[::10, "y"] = gappy.loc[::15, ["x3", "x50"]] = np.nan
    path, written, write_band = write("in.parquet", gappy), [], tiles.write_band
    monkeypatch.setattr(tiles, "write_band", lambda *a: written.append(a) or write_band(*a))
    first, second = (trained(path, loss=loss, buffer_rows=300, workers=n) for n in (1, 3))
    assert first == second and len(written) == 2 * 60 // tiles.BAND_COLUMNS
    assert (first.record.skipped, first.record.filled) == (400, 2 * 133)
    kept = gappy.fillna(gappy.mean().drop("y")).dropna()
    assert first.converged and excess(kept, first) < 1e-4
