"""Levels, groups, labels and gaps mean the same, whichever reader or interface gives the rows."""

import os

import dask.dataframe as dd
import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read, write

import streamscale
from streamscale import Scaler, StreamscaleWarning


def stores(keys, rows=300):
    codes = np.arange(rows) % len(keys)
    x = np.random.default_rng(0).normal(100 * codes + 100, 5)
    return pd.DataFrame({"x": x, "store": [keys[code] for code in codes], "y": x % 7})


@pytest.mark.parametrize(
    "texts, values",
    [
        (["01", "02", "10"], [1, 2, 10]),
        (["1.50", "2.0", "-0.25"], [1.5, 2.0, -0.25]),
        (["True", "False"], [True, False]),
        (
            ["2024-01-01T00:00:00", "2024-01-01 03:00:00.000"],
            [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-01-01 03:00")],
        ),
    ],
)
def test_text_levels_and_groups_are_found_once_a_reader_has_typed_them(texts, values):
    other = {"k": ["01", "1"] * 150}
    text, typed = stores(texts).assign(**other), stores(values).assign(**other)
    scaler = streamscale.fit(text, by=["k", "store"], encode={"store": "ordinal"})
    pd.testing.assert_frame_equal(scaler.transform(typed), scaler.transform(text))
    scaler = streamscale.fit(typed, by=["k", "store"], encode={"store": "ordinal"})
    pd.testing.assert_frame_equal(scaler.transform(text), scaler.transform(typed))


def test_padded_folders_are_the_groups_of_the_frame_that_pandas_reads_from_them():
    for month, part in stores(["01", "02", "10"]).groupby("store"):
        os.makedirs(f"in/month={month}")
        part[["x"]].to_parquet(f"in/month={month}/a.parquet", index=False)
    scaled = streamscale.fit("in", by="month").transform(pd.read_parquet("in"))
    np.testing.assert_allclose(scaled.groupby("month", observed=True).x.mean(), 0, atol=1e-12)


def test_an_exact_spelling_wins_and_a_number_that_two_levels_could_be_is_unseen():
    scaler = streamscale.fit({"c": ["01", "1", "02", "002"]}, encode={"c": "ordinal"})
    assert list(scaler.transform({"c": ["1", "01"]})["c"]) == [5, 3]
    assert list(scaler.transform({"c": [1, 2]})["c"]) == [5, 1]


def test_float32_levels_are_found_from_a_record():
    scaler = streamscale.fit({"c": np.float32([0.1, 0.2, 0.2])}, encode={"c": "ordinal"})
    assert scaler.transform({"c": 0.1})["c"] == 3


def test_a_frame_of_mostly_unseen_rows_is_pointed_out():
    model = streamscale.train(stores("abc"), target="y", by="store", encode="ordinal")
    for apply in (model.scaler.transform, model.predict):
        apply(stores("abz"))
        with pytest.warns(StreamscaleWarning, match="did not see: 'x', 'store'"):
            apply(stores("aBC"))


@pytest.mark.parametrize("option", [{"by": "store"}, {"encode": {"store": "ordinal"}}])
def test_versions_in_csv_stay_apart(option):
    stores(["1.1", "1.10", "1.2"]).to_csv("in.csv", index=False)
    streamscale.run("in.csv", "out", **option)
    assert len(set(read("out/train", "store"))) == 3


def test_a_text_key_is_text_in_a_later_csv():
    frame = stores(["NA", None, "7"])
    frame.to_csv("in.csv", index=False)
    model = streamscale.train(frame, target="y", by="store")
    streamscale.transform("in.csv", model.scaler, "out")
    np.testing.assert_allclose(read("out", "x"), model.scaler.transform(frame).x)
    streamscale.predict("in.csv", model, "predicted")
    np.testing.assert_allclose(read("predicted", "prediction"), model.predict(frame))


def test_dates_with_r_s_na_are_a_calendar():
    scaler = streamscale.fit({"day": ["2024-03-01", "NA", "NaT"]}, encode="calendar")
    assert scaler.description.categories["day"].missing == 2


@pytest.mark.parametrize("index", [["store"], ["store", "y"], ["y", "store"]])
def test_a_key_may_be_in_a_pandas_index(index):
    frame = stores("abc")
    scaler = streamscale.fit(frame.set_index(index), by="store", exclude="y")
    expected = scaler.transform(frame).set_index(index)
    pd.testing.assert_frame_equal(scaler.transform(frame.set_index(index)), expected)


def test_a_model_reads_a_mapping_as_it_does_a_frame():
    frame = stores(["a", "b", None]).assign(
        at=pd.date_range("2024", periods=300, freq="7h", tz="Asia/Tokyo")
    )
    frame["y"] += frame["at"].dt.hour + 10 * frame.store.isna()
    model = streamscale.train(frame, target="y", encode={"store": "ordinal", "at": "calendar"})
    arrow = pa.table(frame)
    for mapping in (
        frame.to_dict("list"),
        pl.from_pandas(frame).to_dict(),
        dict(zip(arrow.column_names, arrow.columns, strict=True)),
    ):
        np.testing.assert_allclose(model.predict(mapping), model.predict(frame))
    gaps = model.predict({"x": pd.NA, "store": pd.NA, "at": pd.NaT})
    assert gaps == model.predict(pa.table({name: [None] for name in ("x", "store", "at")}))


def test_labels_have_the_numbers_of_the_training_data():
    frame = stores(["emu", "cat", "dog"])
    halves = (frame[frame.store == "cat"], frame[frame.store != "cat"])
    streamscale.merge([streamscale.fit(half, target="store") for half in halves]).save("s.json")
    scaler = Scaler.load("s.json")
    assert scaler.labels == {"store": ("cat", "dog", "emu")}
    for rows in (frame, *halves):
        batch = next(streamscale.batches(rows, scaler, target="store", keep="store"))
        assert [scaler.labels["store"][int(n)] for n in batch[1]] == list(batch.kept["store"])
    with pytest.warns(StreamscaleWarning, match="target='store'"):
        next(streamscale.batches(frame, streamscale.fit(frame), target="store"))


@pytest.mark.parametrize("kind", [pl.Categorical, pl.Enum(["a", "b"])])
def test_gaps_in_polars_categories_are_flagged(kind):
    frame = pl.DataFrame({"x": [1.0, 2, 3], "c": pl.Series(["a", None, "b"], dtype=kind)})
    flags = streamscale.fit(frame, flag_missing="c").transform(frame)["c_missing"]
    assert list(flags) == [False, True, False]


@pytest.mark.parametrize("option", [{"exclude": "c"}, {"encode": {"c": "ordinal"}}])
def test_sql_flags_nan_in_floats_that_are_not_scaled(option):
    table = pa.table({"x": [1.0, 2, 3], "c": [1.5, np.nan, None]})
    streamscale.fit(table, flag_missing="c", **option).save("s.json")
    found = duckdb.connect().register("data", table).sql(streamscale.export("s.json", table="data"))
    assert list(found.df().c_missing) == [False, True, True]


def test_a_run_whose_key_became_one_hot_takes_its_own_output():
    stores("abc", 3000).to_parquet("in.parquet")
    options = {"by": "store", "encode": "onehot", "target": "y", "test_fraction": 0.2}
    outcome = streamscale.run("in.parquet", "out", **options)
    assert streamscale.evaluate("out/test", "out/model.json") == outcome.metrics


def test_a_categorical_key_in_short_row_groups_is_sampled():
    stores("abc", 3000).astype({"store": "category"}).to_parquet("in.parquet", row_group_size=1000)
    streamscale.transform("in.parquet", streamscale.fit("in.parquet", by="store"), "out")
    assert np.std(read("out", "x")) == pytest.approx(1, abs=1e-3)


def test_delta_encoded_text_that_is_all_null_is_encoded():
    scaler = streamscale.fit(write("train.parquet", {"c": ["a", "a"]}), encode="ordinal")
    table = pa.table({"c": pa.nulls(40_000, pa.string())})
    pq.write_table(table, "in.parquet", use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY")
    streamscale.transform("in.parquet", scaler, "out")
    assert set(read("out", "c")) == {0}


def test_classes_in_csv_stay_apart():
    stores(["1.1", "1.10", "1.2"]).to_csv("in.csv", index=False)
    model = streamscale.train("in.csv", target="store", loss="logistic", l2=1e-4)
    assert model.labels == ("1.1", "1.10", "1.2")
    assert streamscale.evaluate("in.csv", model).accuracy == 1


def test_a_day_of_just_true_and_false_has_the_levels_of_other_days():
    stores(["True", "False", "Unknown"]).to_csv("a.csv", index=False)
    stores(["True", "False"]).to_csv("b.csv", index=False)
    fits = [streamscale.fit(day, encode={"store": "ordinal"}) for day in ("a.csv", "b.csv")]
    assert streamscale.merge(fits).cardinalities == {"store": 5}


@pytest.mark.parametrize("keys", [["0.50", "1.25", "2.00"], ["True", "False"]])
@pytest.mark.parametrize("method", ["ordinal", "hash"])
def test_csv_levels_are_those_of_the_frame_that_pandas_reads(keys, method):
    stores(keys).to_csv("in.csv", index=False)
    scaler = streamscale.run("in.csv", "out", encode={"store": method}).scaler
    assert list(scaler.transform(pd.read_csv("in.csv")).store) == read("out/train", "store")


def test_a_record_may_hold_numpy_values():
    frame = stores("ab").assign(day=np.arange(300).astype("M8[D]"))
    model = streamscale.train(frame, target="y", by="store", encode={"day": "calendar"})
    record = {"x": np.array(frame.x[1]), "store": np.array("b"), "day": np.datetime64(1, "D")}
    assert model.predict(record) == pytest.approx(model.predict(frame[1:2]))


def test_lists_in_a_dask_frame_are_left_alone_or_fitted():
    rows = np.random.default_rng(0).normal(size=(100, 3))
    path = write("in.parquet", {"x": rows[:, 0], "e": list(rows)})
    assert streamscale.fit(dd.read_parquet(path)).inputs == ("x",)
    found = streamscale.fit(dd.read_parquet(path), columns="e").statistics["e[2]"]
    assert found.mean == pytest.approx(rows[:, 2].mean())


@pytest.mark.parametrize("labels", [["no", "yes"], ["a", "b", "c"], [False, True], [0, 1]])
def test_a_row_without_a_label_is_skipped(labels):
    y = [*labels, None, None] * 100
    table = pa.table({"x": np.arange(len(y)) // (len(labels) + 2), "y": y})
    model = streamscale.train(table, target="y", loss="logistic")
    assert streamscale.evaluate(table, model).rows == 100 * len(labels)
    np.testing.assert_allclose(model.predict_probability({"x": 50}), 1 / len(labels), atol=1e-3)


@pytest.mark.parametrize("method", ["ordinal", "hash", "frequency"])
def test_our_own_encoded_csv_is_not_taken_as_raw(method):
    frame = stores("aaabbc")[["store", "y"]]
    model = streamscale.train(frame, target="y", encode=method)
    streamscale.transform(frame, model.scaler, "encoded.csv")
    with pytest.raises(streamscale.InputError, match="looks already scaled"):
        streamscale.evaluate("encoded.csv", model)
    digits = stores(["2", "3", "2", "4"])[["store", "y"]]
    digits.to_csv("raw.csv", index=False)
    model = streamscale.train(digits, target="y", encode=method)
    assert streamscale.evaluate("raw.csv", model).rows == len(digits)


def test_scoring_files_of_mostly_unseen_rows_is_pointed_out():
    model = streamscale.train(stores("abc"), target="y", encode="ordinal")
    stores("ABC").to_parquet("in.parquet")
    with pytest.warns(StreamscaleWarning, match="did not see: 'store'"):
        streamscale.evaluate("in.parquet", model)
    with pytest.warns(StreamscaleWarning, match="did not see: 'store'"):
        streamscale.predict("in.parquet", model, "out")


def test_a_run_keeps_its_model_when_a_rare_label_falls_in_the_test_side():
    frame = stores("abc").assign(day=np.arange(300))
    frame.loc[299, "store"] = "z"
    options = {"target": "store", "loss": "logistic", "l2": 0.01, "test_from": "day=250"}
    with pytest.warns(StreamscaleWarning) as warned:
        metrics = streamscale.run(frame, "out", **options).metrics
    assert (metrics.rows, metrics.skipped) == (49, 1)
    assert any("leave out 1 test rows" in str(one.message) for one in warned)
