import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import threadpoolctl
from sklearn import metrics
from support import FLIGHTS_TRAIN, mixed_table, read, write

import streamscale
from streamscale import Model, StreamscaleError, StreamscaleWarning
from streamscale.executors.grouping import merge_in_tree
from streamscale.statistics.quantiles import Sketch
from streamscale.training import metrics as training_metrics


def people(rows=1000):
    rng = np.random.default_rng(0)
    age, income = rng.uniform(0, 100, rows), rng.uniform(1e4, 1e7, rows)
    return pd.DataFrame(
        {"age": age, "income": income, "y": 3 * age + 2e-5 * income + rng.normal(0, 10, rows)}
    )


@pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")
def test_scaling_lets_plain_descent_converge_in_a_small_fraction_of_the_steps():
    frame = people()
    goal = 1.005 * streamscale.train(frame, target="y").history[-1]

    def steps_needed(rate, epochs, **options):
        try:
            options |= {
                "optimizer": "plain",
                "learning_rate": rate,
                "batch_size": 1000,
                "epochs": epochs,
                "epsilon": 0,
            }
            history = streamscale.train(frame, target="y", workers=1, **options).history
        except StreamscaleError:
            return "diverged"
        return next((step for step, cost in enumerate(history, 1) if cost <= goal), "more")

    assert steps_needed(0.5, 20) <= 10
    # On raw features, the largest rate that does not diverge is the best one.
    limit = 2 / np.mean(frame["income"] ** 2)
    assert steps_needed(1.05 * limit, 500, unscaled=True) == "diverged"
    assert [steps_needed(share * limit, 500, unscaled=True) for share in (0.95, 0.5)] == [
        "more",
        "more",
    ]


def test_plain_is_the_textbook_update():
    frame = people(200)
    with pytest.warns(StreamscaleWarning, match="limit of 3 epochs ran out"):
        model = streamscale.train(
            frame, target="y", optimizer="plain", learning_rate=0.1, batch_size=200, epochs=3
        )
    design, theta = (
        np.column_stack([model.scaler.transform(frame[["age", "income"]]), np.ones(200)]),
        np.zeros(3),
    )
    for cost in model.history:
        theta -= 0.1 * design.T @ (design @ theta - frame["y"]) / 200
        assert cost == pytest.approx(np.mean((design @ theta - frame["y"]) ** 2) / 2)
    np.testing.assert_allclose(model.theta, theta)
    assert not model.converged


@pytest.mark.parametrize("rate", [0.01, 0.1])
@pytest.mark.parametrize("optimizer", ["plain", "auto"])
def test_a_fixed_rate_converges_despite_mini_batch_noise(optimizer, rate):
    frame = people(20_000)
    model = streamscale.train(frame, target="y", optimizer=optimizer, learning_rate=rate)
    assert (
        model.converged
        and model.history[-1] < 1.005 * streamscale.train(frame, target="y").history[-1]
    )


def test_a_stall_far_from_the_optimum_is_pointed_out():
    with pytest.warns(StreamscaleWarning, match="least value may be"):
        model = streamscale.train(
            people(), target="y", optimizer="plain", learning_rate=1e-14, unscaled=True
        )
    assert (model.record.stop, model.converged) == ("stalled", False)


@pytest.mark.parametrize("loss", ["squared", "logistic", "huber"])
@pytest.mark.parametrize("optimizer", ["auto", "plain"])
def test_too_large_a_rate_is_an_error_and_saves_no_model(cli, optimizer, loss):
    frame = people()
    write(
        "in.parquet",
        frame.assign(y=(frame["y"] > 250) ^ (frame.index % 5 == 0))
        if loss == "logistic"
        else frame,
    )
    result = cli(
        "train",
        "in.parquet",
        "--target",
        "y",
        "--loss",
        loss,
        "--optimizer",
        optimizer,
        "--learning-rate",
        100,
        "-o",
        "m.json",
        status=1,
    )
    assert "too large: try 0.1" in result.stderr and not Path("m.json").exists()


def test_a_seed_repeats_on_any_number_of_workers(monkeypatch, tune):
    tune(piece_values=1)
    monkeypatch.setattr("streamscale.training.trainer.SHARE_ROWS", (1000, 10**6))
    path = write("in.parquet", mixed_table(20_000), row_group_size=2000)
    first, *others = (streamscale.train(path, target="y", workers=count) for count in (1, 2, 5))
    assert all(other == first for other in others)
    assert streamscale.train(path, target="y", seed=1).weights != first.weights
    assert len(first.record.curve) > 5 * len(first.history)


def test_validation_keeps_the_best_model():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame(rng.normal(size=(1060, 50))).add_prefix("x")
    frame["y"] = frame["x0"] + 2 * rng.normal(size=1060)
    train, held_out = frame[:60], frame[60:]
    model = streamscale.train(
        train, target="y", validation=held_out, optimizer="plain", learning_rate=0.03
    )
    losses = model.record.validation
    assert model.record.stop == "validation" and losses[-1] > min(losses)
    assert streamscale.evaluate(held_out, model).mse / 2 == pytest.approx(min(losses))
    cost = streamscale.evaluate(train, model).mse / 2
    assert model.record.cost == pytest.approx(cost) != model.history[-1]
    assert f"to {cost:.5g}." in model.record.fall() and not model.converged
    assert f"model of epoch {np.argmin(losses) + 1}," in model.record.outcome()


@pytest.mark.parametrize("labels", [(0, 1), (False, True), ("no", "yes"), (-1.5, 2.0)])
def test_logistic_takes_any_two_labels(cli, labels):
    frame = people(3000)
    is_positive = frame["y"] + np.random.default_rng(1).normal(0, 60, 3000) > 250
    frame["y"] = np.array(labels)[is_positive.astype(int)]
    frame.to_csv("in.csv", index=False)
    cli("train", write("in.parquet", frame), "--target", "y", "--loss", "logistic", "-o", "m.json")
    cli("predict", "in.parquet", "--model", "m.json", "-o", "p.parquet")
    predicted, chances = read("p.parquet", "prediction"), read("p.parquet", "probability")
    assert (
        predicted
        == [labels[chance > 0.5] for chance in chances]
        == Model.load("m.json").predict(frame).tolist()
    )
    expected = {
        "log_loss": metrics.log_loss(is_positive, chances),
        "accuracy": metrics.accuracy_score(is_positive, np.array(chances) > 0.5),
        "auc": metrics.roc_auc_score(is_positive, chances),
    }
    for data in ("in.parquet", "in.csv"):
        found = json.loads(cli("evaluate", data, "--model", "m.json", "--json").stdout)
        assert {name: found[name] for name in expected} == pytest.approx(expected)
    flipped = streamscale.train(frame, target="y", loss="logistic", positive=str(labels[0]))
    np.testing.assert_allclose(flipped.predict_probability(frame), 1 - np.array(chances), atol=0.01)


def test_auc_on_more_scores_than_are_kept():
    frame = people(400_000)
    frame["y"] = frame["y"] + np.random.default_rng(1).normal(0, 90, len(frame)) > 300
    model = streamscale.train(frame, target="y", loss="logistic")
    exact = metrics.roc_auc_score(frame["y"], model.predict_probability(frame))
    assert streamscale.evaluate(frame, model).auc == pytest.approx(exact, abs=1e-5)


def test_auc_keeps_few_scores_of_many_rows():
    scores = np.random.default_rng(0).normal(size=(64, 1 << 17))
    leaves = (Sketch.of(np.sort(part), 1e-4) for part in scores)
    merged = merge_in_tree(leaves, training_metrics._merged)
    ranks = np.sort(scores, axis=None).searchsorted(points := np.linspace(-3, 3, 999))
    assert len(merged.values) < 300_000
    assert np.abs(merged.bounds_at(points)[0] - ranks).max() < 2e-4 * scores.size


def test_blas_gets_its_threads_back_whichever_job_ends_last():
    def threads():
        return [library["num_threads"] for library in threadpoolctl.threadpool_info()]

    before = threads()
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda rows: streamscale.train(people(rows), target="y"), [99, 50_000, 999]))
    streamscale.train(people(99), target="y")
    assert threads() == before


def test_labels_that_do_not_fit():
    with pytest.raises(StreamscaleError, match="1,000 labels, but 'y' holds more"):
        streamscale.train({"x": range(1001), "y": range(1001)}, target="y", loss="logistic")
    with pytest.raises(StreamscaleError, match="one of two labels.*'a', 'b', 'c'"):
        streamscale.train(
            {"x": [1, 2, 3], "y": list("abc")}, target="y", loss="logistic", positive="a"
        )
    with pytest.raises(StreamscaleError, match='loss="logistic"'):
        streamscale.train({"x": [1, 2], "y": ["a", "b"]}, target="y")
    model = streamscale.train(
        {"x": [1, 2, 3, 4], "y": ["a", "b", "a", "b"]}, target="y", loss="logistic"
    )
    with pytest.raises(StreamscaleError, match="'c', which training never saw"):
        streamscale.evaluate({"x": [1], "y": ["c"]}, model)


def test_a_scaler_that_includes_the_target_is_refused():
    with pytest.raises(StreamscaleError, match="includes the target 'y'"):
        streamscale.train(people(), target="y", scaler=streamscale.fit(people()))


def test_missing_features_take_the_mean_and_rows_without_a_target_are_skipped(cli):
    table = {"x": [0.0, None, 4, float("inf"), 8, None], "y": [1.0, 9, 9, 9, 17, None]}
    result = cli(
        "train", write("in.parquet", table), "--target", "y", "--method", "minmax", "-o", "m.json"
    )
    assert "Skipped 1 row without" in result.stdout and "2 missing feature values" in result.stdout
    assert (
        "3 missing feature values"
        in cli("predict", "in.parquet", "--model", "m.json", "-o", "p").stdout
    )
    assert read("p", "prediction") == pytest.approx([1, 9, 9, 9, 17, 9])


def test_predict_and_evaluate_on_raw_scaled_and_in_memory_data(cli):
    for seed, rows in enumerate((70_000, 3)):
        write(f"in/{seed}.parquet", mixed_table(rows, seed))
    cli("run", "in", "--target", "y", "-o", "out")
    model, table = Model.load("out/model.json"), read("in")
    expected = model.predict(table)
    cli("transform", "in", "--scaler", "out/scaler.json", "-o", "scaled.csv")
    for data in (["in"], ["out/train"], ["scaled.csv", "--already-scaled"]):
        cli(
            "predict",
            *data,
            "--model",
            "out/model.json",
            "--keep",
            "id",
            "--keep",
            "ci*",
            "-o",
            "p",
            "--overwrite",
        )
        assert (
            read("p").select(["id", "city"]) == table.select(["id", "city"])
            and read("p").num_columns == 3
        )
        np.testing.assert_allclose(read("p")["prediction"], expected, atol=1e-7)
        found, y = (
            json.loads(cli("evaluate", *data, "--model", "out/model.json", "--json").stdout),
            table["y"].to_numpy(),
        )
        assert (found["rows"], found["mse"], found["mae"], found["r2"]) == pytest.approx(
            (
                70_003,
                metrics.mean_squared_error(y, expected),
                metrics.mean_absolute_error(y, expected),
                metrics.r2_score(y, expected),
            )
        )
    row = {"count": 3, "price": 20.0, "ratio": 5.0}
    by_hand = model.intercept + sum(model.coefficients[name] * value for name, value in row.items())
    assert [*model.predict(row), *model.predict(np.array(list(row.values())))] == pytest.approx(
        [by_hand] * 2
    )


def test_a_model_file_is_exact_and_says_which_units_it_uses(cli):
    model = streamscale.train(people(), target="y", method={"income": "quantile"}, out="m.json")
    assert Model.load("m.json") == model
    found = json.loads(cli("describe", "m.json", "--json").stdout)
    assert (
        found["scaled_units"] == ["income"]
        and found["converged"]
        and found["history"] == list(model.history)
    )
    assert found["coefficients"]["age"] == pytest.approx(3, abs=0.05) and "intercept" in found
    assert "income (scaled)" in cli("describe", "m.json").stdout
    Path("m.json").write_text(Path("m.json").read_text().replace('"bias"', '"other"'))
    assert "m.json is damaged" in cli("describe", "m.json", status=1).stderr


def test_sweep_judges_each_rate_and_its_choice_works(cli):
    path = write("in.parquet", people(20_000))
    found = json.loads(cli("sweep", path, "--target", "y", "--json", "--plot", "rates.svg").stdout)
    verdicts = {trial["rate"]: trial["verdict"] for trial in found["trials"]}
    assert [verdicts[rate] for rate in (0.001, 0.1, 10)] == ["crawled", "fell fast", "diverged"]
    assert verdicts[found["best"]] == "fell fast"
    assert "use this" in Path("rates.svg").read_text()
    raw = streamscale.sweep(people(), target="y", unscaled=True)
    assert raw.best <= 1e-13 and {trial.verdict for trial in raw.trials} >= {"diverged", "crawled"}
    assert (
        "Every rate diverged"
        in cli("sweep", FLIGHTS_TRAIN, "--target", "arr_delay", "--rates", "50,500").stdout
    )


@pytest.mark.parametrize("shards", [1, 3, 8])
def test_batches_give_each_row_once_scaled_and_shuffled(tune, shards):
    tune(piece_values=1)
    path = write(
        "in.parquet", {"x": np.arange(10_000) * 2.0, "y": np.arange(10_000)}, row_group_size=2000
    )
    scaler = streamscale.fit(path, target="y", method="minmax")

    def epoch(**options):
        options |= {"target": "y", "batch_size": 100, "buffer_rows": 1000}
        found = [
            b
            for i in range(shards)
            for b in streamscale.batches(path, scaler, shard=(i, shards), **options)
        ]
        assert all(
            features.shape[1:] == (1,) and features.dtype == "f4" and len(y) <= 100
            for features, y in found
        )
        return np.concatenate([features[:, 0] for features, _ in found]), np.concatenate(
            [y for _, y in found]
        )

    features, target = epoch(shuffle=True)
    np.testing.assert_allclose(features, target / 9999, atol=1e-6)
    assert sorted(target) == list(range(10_000))
    assert len(set(target[:100] // 2000)) > 1  # a batch spans row groups
    assert (epoch(shuffle=True)[1] == target).all() and (
        epoch(shuffle=True, epoch=1)[1] != target
    ).any()
    assert shards > 1 or (epoch()[1] == np.arange(10_000)).all()
