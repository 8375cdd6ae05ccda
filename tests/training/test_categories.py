"""Codes, several labels and row weights, against scikit-learn on one-hot columns."""

import json
import pickle
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn import metrics
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.preprocessing import OneHotEncoder
from support import FLIGHTS_TEST, FLIGHTS_TRAIN, read, reference, write

import streamscale
from streamscale import Model, StreamscaleError
from streamscale.core.tuning import tuned
from streamscale.training import curvature, problem, tiles, trainer

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")


def one_hot(train, test, target):
    """Both tables as scikit-learn's usual pipeline gives them."""
    features = train.drop(columns=target)
    numbers = features.select_dtypes(["number", "bool"]).astype(float)
    texts = features.columns.difference(numbers.columns)

    def design(frame):
        scaled = (frame[numbers.columns] - numbers.mean()) / numbers.std().replace(0, 1)
        flags = [frame[[n]].to_numpy() == features[n].dropna().unique().to_numpy() for n in texts]
        return np.hstack([scaled.astype(float).fillna(0), *flags])

    return design(train), design(test)


def exact_logistic():
    return LogisticRegression(solver="newton-cholesky", tol=1e-8)


def flights():
    return [pd.read_parquet(p).dropna(subset="arr_delay") for p in (FLIGHTS_TRAIN, FLIGHTS_TEST)]


@pytest.mark.parametrize("method", ["ordinal", "onehot"])
def test_late_flights(method):
    train, test = (side.assign(arr_delay=side["arr_delay"] > 15) for side in flights())
    ours = streamscale.run(
        train, "out", test=test, target="arr_delay", loss="logistic", encode=method
    )
    known, new = one_hot(train, test, "arr_delay")
    chances = exact_logistic().fit(known, train["arr_delay"]).predict_proba(new)[:, 1]
    assert ours.model.converged
    assert ours.metrics.auc > metrics.roc_auc_score(test["arr_delay"], chances) - 0.003
    assert ours.metrics.log_loss < 1.01 * metrics.log_loss(test["arr_delay"], chances)
    assert {"dep_delay", "carrier=AA", "dest=LAX"} <= set(ours.model.coefficients)


def test_the_airport_of_origin_as_three_labels(cli):
    train, test = flights()
    model = streamscale.train(
        train, target="origin", loss="logistic", encode="ordinal", out="m.json"
    )
    known, new = one_hot(train, test, "origin")
    theirs = exact_logistic().fit(known, train["origin"]).predict_proba(new)
    found, chances = streamscale.evaluate(test, model), model.predict_probability(test)
    assert (
        model.converged and model.labels == ("EWR", "JFK", "LGA") and Model.load("m.json") == model
    )
    assert found.log_loss < 1.01 * metrics.log_loss(test["origin"], theirs)
    assert found.to_dict().keys() == {"rows", "log_loss", "accuracy", "skipped", "filled"}
    assert found.log_loss == pytest.approx(metrics.log_loss(test["origin"], chances))
    assert found.accuracy == pytest.approx(np.mean(model.predict(test) == test["origin"]))
    cli("predict", write("test.parquet", test), "--model", "m.json", "-o", "p.parquet")
    assert read("p.parquet", "prediction") == model.predict(test).tolist()
    assert read("p.parquet", "probability_JFK") == chances[:, 1].tolist()
    shown = json.loads(cli("describe", "m.json", "--json").stdout)["coefficients"]["JFK"]
    assert shown == model.coefficients["JFK"] and "carrier=B6" in cli("describe", "m.json").stdout
    row = test.dropna().iloc[0]
    by_hand = [
        model.intercept[label]
        + sum(
            terms[n] * v if n in terms else terms[f"{n}={v}"] for n, v in row.drop("origin").items()
        )
        for label, terms in model.coefficients.items()
    ]
    expected = np.exp(by_hand) / np.exp(by_hand).sum()
    assert model.predict_probability(row.to_dict())[0] == pytest.approx(expected)


def test_airbnb_prices():
    table = pd.read_parquet(reference("real/sf-airbnb-clean.parquet"))
    table["price"] = np.log(table["price"])
    train, test = table[table.index % 5 > 0], table[::5]
    model = streamscale.train(train, target="price", encode="ordinal")
    known, new = one_hot(train, test, "price")
    theirs = Ridge().fit(known, train["price"]).score(new, test["price"])
    assert model.converged and streamscale.evaluate(test, model).r2 > theirs - 0.005


def shops(loss, labels=2, rows=6000, levels=300):
    rng = np.random.default_rng(0)
    shop, kind = np.minimum(rng.zipf(1.3, rows), levels), rng.integers(0, 5, rows)
    x, size = rng.normal(size=rows), rng.normal(size=levels + 1)[shop]  # one size for each shop
    effects = [
        rng.normal() * x + rng.normal(size=levels + 1)[shop] + size + rng.normal(size=5)[kind]
        for _ in range(labels)
    ]
    noisy = np.array(effects) + rng.gumbel(size=(labels, rows))
    y = noisy.argmax(axis=0) if loss == "logistic" else noisy[0]
    texts = {"shop": [f"s{n}" for n in shop], "kind": [f"k{n}" for n in kind]}
    return pd.DataFrame({"x": x, "size": size, **texts, "y": y})


@pytest.mark.parametrize("is_coupled", [True, False])
@pytest.mark.parametrize(("loss", "labels"), [("squared", 1), ("logistic", 2), ("logistic", 4)])
def test_the_optimum_with_a_ridge_on_the_levels_alone(monkeypatch, loss, labels, is_coupled):
    if not is_coupled:
        monkeypatch.setattr(curvature, "KEPT_VALUES", 100)
    frame = shops(loss, labels, levels=60).sort_values("y")
    model = streamscale.train(frame, target="y", loss=loss, encode="ordinal")
    design, _ = one_hot(frame, frame, "y")
    design[:, :2] *= 1e3  # which takes the penalty off the numbers
    if loss == "squared":
        exact = Ridge().fit(design, frame["y"])
        least = np.mean((exact.predict(design) - frame["y"]) ** 2) / 2
        ours = streamscale.evaluate(frame, model).mse / 2
    else:
        exact = exact_logistic().fit(design, frame["y"])
        least = metrics.log_loss(frame["y"], exact.predict_proba(design))
        ours = streamscale.evaluate(frame, model).log_loss
    least += np.square(exact.coef_).sum() / 2 / len(frame)
    ours += sum(np.square(w).sum() for w in model.level_weights.values()) / 2 / len(frame)
    assert model.converged and model.record.cost == pytest.approx(ours) and ours < 1.001 * least


@pytest.mark.parametrize("l2", [0, 0.01])
def test_the_optimum_with_thousands_of_levels_that_overlap(monkeypatch, l2):
    monkeypatch.setattr(tiles, "LEAST_BYTES", 0)
    monkeypatch.setattr(tiles, "BAND_COLUMNS", 2)
    rng, rows = np.random.default_rng(1), 30_000
    city, user = np.minimum(rng.zipf(1.2, rows), 2000), rng.integers(0, 1500, rows)
    scores = rng.normal(size=2001)[city] + rng.normal(size=1500)[user] - 1
    codes = {"city": city, "region": city // 40, "user": user, "group": user % 50}
    frame = pd.DataFrame(codes).astype(str).assign(y=scores > rng.logistic(size=rows))
    model = streamscale.train(frame, target="y", loss="logistic", encode="ordinal", l2=l2)
    design, ridge = OneHotEncoder().fit_transform(frame[list(codes)]), l2 + 1 / rows
    exact = LogisticRegression(C=1 / (ridge * rows), solver="newton-cg", tol=1e-9)
    least = metrics.log_loss(frame["y"], exact.fit(design, frame["y"]).predict_proba(design))
    least += ridge * np.square(exact.coef_).sum() / 2
    assert model.converged and model.record.cost == pytest.approx(least, rel=1e-4)
    assert not any(weights[:2].any() for weights in model.level_weights.values())  # never seen


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize("labels", [2, 3])
def test_j_after_a_single_epoch_is_that_of_all_rows(monkeypatch, labels, is_large):
    monkeypatch.setattr(curvature, "KEPT_VALUES", 100)
    if is_large:  # in float32, and each tile of several pieces is a mini-batch
        monkeypatch.setattr(tiles, "LEAST_BYTES", 0)
        monkeypatch.setattr(problem, "FLOAT32_VALUES", 0)
    frame = shops("logistic", labels, 20_000)
    path, options = write("in.parquet", frame, row_group_size=700), {"encode": "ordinal"}
    with tuned(piece_values=1):
        model, best = (
            streamscale.train(path, target="y", loss="logistic", buffer_rows=500, **options, **more)
            for more in ({"epochs": 1}, {})
        )
    cost = metrics.log_loss(frame["y"], model.predict_probability(frame))
    cost += sum(np.square(w).sum() for w in model.level_weights.values()) / 2 / len(frame)
    assert model.history == (pytest.approx(cost, rel=1e-5),) and cost < 1.2 * best.record.cost
    assert (model.record.stop, model.record.remaining) == ("epochs", 1) and best.converged


def many_labels(features):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(6000, features))
    scores = x @ rng.normal(size=(features, 100)) + rng.gumbel(size=(6000, 100))
    return pd.DataFrame(x).add_prefix("x").assign(y=scores.argmax(axis=1))


def test_a_hundred_labels_that_each_have_their_own_region():
    frame = many_labels(20)
    model = streamscale.train(frame, target="y", loss="logistic")
    x, y = frame.drop(columns="y"), frame["y"]
    exact = LogisticRegression(C=1e9, solver="newton-cg", tol=1e-7).fit(x, y)
    assert model.converged and len(model.history) < 40
    assert model.record.cost == pytest.approx(metrics.log_loss(y, exact.predict_proba(x)), rel=1e-4)


def test_a_hundred_labels_that_the_features_separate():
    model = streamscale.train(frame := many_labels(50), target="y", loss="logistic")
    assert model.converged and model.record.separated
    assert (model.predict(frame) == frame["y"]).all()


def test_a_rate_that_overflows_the_penalty_spoils_no_other():
    frame, options = shops("squared", 1, 2000, 20), {"target": "y", "encode": "ordinal"}
    good, wild = streamscale.sweep(frame, rates=[0.1, 1e4], **options).trials
    [alone] = streamscale.sweep(frame, rates=[0.1], **options).trials
    assert wild.verdict == "diverged" and good.costs == pytest.approx(alone.costs)


def test_codes_give_the_same_model_on_any_workers_and_after_resuming(monkeypatch):
    monkeypatch.setattr(curvature, "KEPT_VALUES", 100)
    monkeypatch.setattr(tiles, "LEAST_BYTES", 0)
    monkeypatch.setattr(trainer, "SHARE_ROWS", (1000, 10**6))
    monkeypatch.setattr("streamscale.publish.workspace._WORTH_KEEPING_SECONDS", 0)
    path = write("in.parquet", shops("logistic", 3, 20_000, 30), row_group_size=2000)
    options, end_epoch = (
        {"target": "y", "loss": "logistic", "encode": "ordinal"},
        trainer.Trainer._end_epoch,
    )

    def interrupted(self, state):
        if len(state.history) == 4:
            raise KeyboardInterrupt
        end_epoch(self, state)

    with tuned(piece_values=1):
        expected = streamscale.train(path, workers=1, **options)
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(trainer.Trainer, "_end_epoch", interrupted)
            streamscale.train(path, workers=3, out="m.json", **options)
        assert streamscale.train(path, workers=2, out="m.json", resume=True, **options) == expected


@pytest.mark.parametrize(
    ("loss", "labels"), [("squared", 1), ("huber", 1), ("logistic", 2), ("logistic", 3)]
)
def test_a_weight_counts_as_repeating_the_row(loss, labels):
    frame = shops(loss, labels, 1500, 20)
    frame["w"] = np.random.default_rng(1).integers(0, 4, len(frame)) * (1 + 3 * (frame["x"] > 1))
    repeated = frame.loc[frame.index.repeat(frame["w"])].drop(columns="w")
    options = {
        "target": "y",
        "loss": loss,
        "epsilon": 1e-8,
        "scaler": streamscale.fit(repeated, target="y", encode="ordinal"),
    }
    model, expected = (
        streamscale.train(frame, weight="w", **options),
        streamscale.train(repeated, **options),
    )
    np.testing.assert_allclose(model.theta, expected.theta, atol=0.03 if loss == "huber" else 2e-3)
    found = streamscale.evaluate(frame, model)
    assert found.values == pytest.approx(streamscale.evaluate(repeated, model).values, rel=1e-5)
    assert found == streamscale.evaluate(frame, model, weight="w")
    unweighted = streamscale.evaluate(frame.drop(columns="w"), model)
    assert found != unweighted == streamscale.evaluate(frame, model, weight="")


def test_a_weight_is_neither_scaled_nor_a_feature(cli):
    frame = shops("squared", 1, 500).assign(w=2.5)
    frame.to_csv("in.csv", index=False)
    cli("run", "in.csv", "--target", "y", "--weight", "w", "--test-fraction", 0.2, "-o", "out")
    assert (
        set(read("out/test", "w")) == {2.5} and "w" not in Model.load("out/model.json").coefficients
    )
    with pytest.raises(StreamscaleError, match="includes the weight 'w'"):
        streamscale.train(frame, target="y", weight="w", scaler=streamscale.fit(frame, target="y"))


@pytest.mark.parametrize(("bad", "named"), [(-1, "-1"), (np.inf, "inf"), (None, "a missing value")])
def test_a_bad_weight_is_an_error(bad, named):
    with pytest.raises(StreamscaleError, match=f"'w' holds {named}"):
        streamscale.train(
            {"x": [1, 2, 3], "y": [1, 2, 4], "w": [1, bad, 1]}, target="y", weight="w"
        )


@pytest.mark.parametrize("target", ["y", None])
def test_batches_give_codes_weights_and_kept_columns(target):
    frame = shops("squared", 1, 5000).assign(w=np.arange(5000) % 7 + 1.0)
    frame.loc[::9, "y"] = np.nan
    ids = pa.array(2**60 + np.arange(5000), mask=np.arange(5000) == 4001)
    path = write("in.parquet", pa.table(frame).append_column("id", ids), row_group_size=700)
    scaler = streamscale.fit(path, target="y", exclude="w", encode="ordinal")
    scaled, seen = scaler.transform(frame), []
    options = {"target": target, "weight": target and "w", "shuffle": True, "buffer_rows": 300}
    for batch in streamscale.batches(path, scaler, keep=["id", "shop"], batch_size=64, **options):
        rows = [4001 if key is None else key - 2**60 for key in batch.kept["id"]]
        features, values = pickle.loads(pickle.dumps(batch)) if target else (batch, None)
        np.testing.assert_allclose(features, scaled.loc[rows, list(scaler.columns)], atol=1e-6)
        assert (batch.codes == scaled.loc[rows, list(scaler.cardinalities)]).all(axis=None)
        assert batch.kept["shop"].tolist() == frame["shop"][rows].tolist()
        if target:
            np.testing.assert_allclose([values, batch.weight], frame.loc[rows, ["y", "w"]].T, 1e-6)
        seen += rows
    assert sorted(seen) == list(frame.dropna().index if target else frame.index)


@pytest.mark.parametrize(("shards", "batch_size"), [(2, 100), (3, 1), (5, 64)])
def test_even_shards_yield_as_many_batches(shards, batch_size):
    for number, rows in enumerate((900, 40, 310, 5, 77, 500, 31)):
        y = np.where(np.arange(rows) % (number + 2), 1000 * number + np.arange(rows), np.nan)
        write(f"in/{number}.parquet", {"x": np.arange(rows), "y": y})
    scaler, options = streamscale.fit("in", target="y"), {"target": "y", "batch_size": batch_size}
    found = [
        [
            y.copy()
            for _, y in streamscale.batches("in", scaler, shard=(n, shards), even=True, **options)
        ]
        for n in range(shards)
    ]
    assert len(set(map(len, found))) == 1 and all(len(y) for shard in found for y in shard)
    every = np.concatenate([y for shard in found for y in shard])
    assert sorted(every) == sorted(y for y in read("in", "y") if not np.isnan(y))


def test_codes_spelled_as_digits_in_csv_are_the_same_levels_in_every_job():
    frame = shops("squared", 1, 800, 9).assign(shop=lambda f: f["shop"].str.replace("s", "0"))
    frame.to_csv("in.csv", index=False)
    frame[frame["shop"] == "01"].to_csv("one.csv", index=False)
    options = {"target": "y", "encode": ["ordinal", "shop=ordinal"]}
    model, expected = streamscale.train("in.csv", **options), streamscale.train(frame, **options)
    assert dict(model.coefficients) == pytest.approx(dict(expected.coefficients))
    streamscale.predict("one.csv", model, "p.parquet")
    assert read("p.parquet", "prediction") == pytest.approx(
        model.predict(frame[frame["shop"] == "01"])
    )
    assert streamscale.evaluate("in.csv", model).mse == pytest.approx(
        streamscale.evaluate(frame, model).mse
    )


def test_a_short_table_keeps_the_commonest_levels_and_a_file_keeps_every_bit():
    rng = np.random.default_rng(5)
    city = rng.zipf(1.5, 3000) % 200
    data = pa.table({"city": city.astype(str), "x": rng.random(3000), "y": np.sin(city)})
    model = streamscale.train(data, target="y", encode=["city=ordinal"])
    whole, short = model.table().rows, model.table(10).rows
    values, counts = np.unique(city, return_counts=True)
    commonest = [f"city={value}" for value in values[np.argsort(-counts)[:7]]]
    assert [row[0] for row in short[1:-2]] == commonest
    assert short[-2][0] == f"… {len(values) + 2 - 7} rarer levels"
    assert all(row in whole for row in (*short[:-2], short[-1]))
    odd = model.theta.copy()
    odd[2:7] = -0.0, 5e-324, 1e21, -10, 0.1 + 0.2
    (model := replace(model, _content=odd.tobytes())).save("model.json")
    assert Model.load("model.json") == model


def labelled(labels, rows=600):
    rng = np.random.default_rng(0)
    which = rng.integers(0, len(labels), rows)
    return pd.DataFrame({"x": rng.normal(50 + 30 * which, 2), "y": np.array(labels)[which]})


@pytest.mark.parametrize(
    ("labels", "later"),
    [
        (["1.1", "1.10", "beta"], ["1.10"]),
        (["1", "None", "3+"], ["1", "None"]),
        (["1,000", "500", "lots"], ["1,000", "500"]),
    ],
)
def test_text_labels_stay_text_in_a_later_csv(labels, later):
    frame = labelled(labels)
    train, test = frame[:400], frame[400:][frame[400:].y.isin(later)]
    test.to_csv("test.csv", index=False)
    options = {"target": "y", "loss": "logistic", "l2": 1e-4}
    unlabelled = streamscale.fit(train[["x"]])
    model = streamscale.train(train, scaler=unlabelled, validation="test.csv", **options)
    assert model.record.validation[-1] < 0.5
    outcome = streamscale.run(train, "out", test="test.csv", **options)
    for found in (streamscale.evaluate("test.csv", model), outcome.metrics):
        assert (found.rows, found.accuracy) == (len(test), 1)
    assert pd.read_parquet("out/test").y.tolist() == test.y.tolist()


@pytest.mark.parametrize(
    ("labels", "kind"),
    [(["false", "true"], bool), (["0", "1"], float), (["00", "01"], int), (["0", "1"], bool)],
)
def test_text_labels_match_as_pandas_writes_their_values(labels, kind):
    frame = labelled(labels)
    model = streamscale.train(frame, target="y", loss="logistic", l2=1e-4)
    frame.assign(y=(frame.y == labels[1]).astype(kind)).to_csv("later.csv", index=False)
    with open("later.csv", "a") as file:
        file.write("50,NA\n")
    found = streamscale.evaluate("later.csv", model)
    assert (found.accuracy, found.skipped) == (1, 1)


def test_a_number_takes_the_label_that_is_spelled_as_it_is():
    frame = labelled(["01", "1"])
    model = streamscale.train(frame, target="y", loss="logistic", l2=1e-4)
    assert streamscale.evaluate(frame[frame.y == "1"].astype({"y": int}), model).accuracy == 1


def test_a_category_that_no_row_has_is_no_label():
    frame = labelled(["no", "pending", "yes"]).astype({"y": "category"})
    frame[frame.y != "pending"].to_parquet("some.parquet")
    model = streamscale.train("some.parquet", target="y", loss="logistic", l2=1e-4)
    assert model.labels == ("no", "yes")
    assert streamscale.evaluate("some.parquet", model).accuracy == 1


def test_the_validation_loss_is_a_mean_whatever_its_weights_add_up_to():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(50, 9, 900), "w": rng.integers(1, 5, 900)})
    frame["y"] = frame.x + rng.normal(size=900)
    held_out = frame[600:].assign(w=10 * frame.w)
    model = streamscale.train(frame[:600], target="y", weight="w", validation=held_out)
    loss = model.record.validation[model.record.kept_epoch - 1]
    assert loss == pytest.approx(streamscale.evaluate(held_out, model).mse / 2)


def test_a_kept_column_of_csv_has_the_type_of_the_fit():
    Path("all.csv").write_text("x,sku\n1,1.50\n2,A1\n3,B2\n")
    Path("some.csv").write_text("x,sku\n1,1.50\n")
    [batch] = streamscale.batches("some.csv", streamscale.fit("all.csv"), keep="sku")
    assert batch.kept["sku"].tolist() == ["1.50"]


def test_a_number_that_a_category_almost_determines_does_not_end_training_early():
    rng = np.random.default_rng(0)
    product, jitter = rng.integers(0, 2000, 20_000), rng.normal(0, 0.03, 20_000)
    price, weight = rng.normal(size=2000)[product] + jitter, rng.uniform(500, 1500, 20_000)
    y = rng.normal(size=2000)[product] - 100 * jitter + rng.normal(size=20_000)
    frame = pd.DataFrame({"product": product, "price": price, "y": y, "w": weight})
    model = streamscale.train(frame, target="y", encode={"product": "ordinal"}, weight="w")
    # Each level's weight has a closed form, which leaves two unknowns.
    columns, mass = np.array([price, np.ones_like(y), y]), np.bincount(product, weight) + 1
    sums = np.array([np.bincount(product, weight * column) for column in columns])
    products = columns * weight @ columns.T - sums / mass @ sums.T
    exact = np.linalg.solve(products[:2, :2], products[:2, 2])
    least = (products[2, 2] - exact @ products[:2, 2]) / 2 / weight.sum()
    assert model.converged
    assert model.history[-1] == pytest.approx(least, rel=1e-4)


def test_a_label_that_weighs_nothing_is_none():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"x": rng.normal(size=500), "w": np.arange(500) % 5})
    frame["y"] = np.where(frame.w, frame.x + rng.logistic(size=500) > 0, -1)
    options = {"target": "y", "loss": "logistic", "weight": "w", "positive": 1}
    model, without = (streamscale.train(f, **options) for f in (frame, frame[frame.w > 0]))
    assert model.labels == without.labels == (0, 1)
    assert model.coefficients["x"] == pytest.approx(without.coefficients["x"], rel=1e-4)
    assert streamscale.evaluate(frame, without) == streamscale.evaluate(frame[frame.w > 0], without)
    streamscale.run(frame, "out", test_fraction=0.2, report=True, **options)
    assert Model.load("out/model.json").labels == (0, 1)


def test_float32_labels_match_their_own_csv():
    frame = pd.DataFrame({"x": np.arange(30.0) % 7, "y": np.float32([0.1, 0.2, 0.3] * 10)})
    frame.to_csv("t.csv", index=False)
    for trained, other in ((frame, "t.csv"), ("t.csv", frame)):
        model = streamscale.train(trained, target="y", loss="logistic")
        assert streamscale.evaluate(other, model) == streamscale.evaluate(trained, model)


@pytest.mark.parametrize("copied", [lambda batch: pickle.loads(pickle.dumps(batch)), deepcopy])
def test_a_batch_without_a_target_keeps_its_codes_when_copied(copied):
    frame = pd.DataFrame({"x": [1.0, 2, 4], "c": ["a", "b", "a"], "id": [7, 8, 9]})
    scaler = streamscale.fit(frame, encode="ordinal")
    [batch] = streamscale.batches(frame, scaler, keep=["id"], shuffle=False)
    np.testing.assert_array_equal(copy := copied(batch), batch)
    assert (copy.codes.tolist(), copy.kept["id"].tolist()) == ([[2], [3], [2]], [7, 8, 9])


@pytest.mark.parametrize("spelling", ["u{}", "0{}"])
def test_hashed_csv_is_not_hashed_again_though_many_buckets_are_taken(spelling):
    rng = np.random.default_rng(0)
    users = [spelling.format(n) for n in rng.integers(0, 600, 6000)]
    frame = pd.DataFrame({"user": users, "y": rng.normal(size=6000)})
    model = streamscale.train(frame, target="y", encode="hash", buckets=1024)
    streamscale.transform(frame, model.scaler, "hashed.csv")
    with pytest.raises(StreamscaleError, match="already"):
        streamscale.evaluate("hashed.csv", model)
    strangers = frame.assign(user=[spelling.format(n) for n in rng.integers(600, 1000, 6000)])
    assert streamscale.evaluate(strangers, model).rows == 6000
