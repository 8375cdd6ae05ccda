"""What a scaler does with numbers, it does with categories."""

import json
import math
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from html import escape
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.preprocessing import OneHotEncoder
from sql_engines import TABLE_NAME, in_duckdb, in_sqlite
from support import read, write

import streamscale
from streamscale import Scaler, StreamscaleError, StreamscaleWarning
from streamscale.interop.sklearn import StreamScaler

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")
SCRIPT, ESCAPE = "<script>alert(1)</script>", "\x1b[31mred"
LEVELS = [SCRIPT, ESCAPE, "it's", "back\\'; --", "", None]
RNG = np.random.default_rng(0)
DRAWS, X = RNG.choice(6, 300, p=[0.4, 0.25, 0.15, 0.1, 0.06, 0.04]), RNG.normal(50, 9, 300)
Y = DRAWS + X / 9 + RNG.normal(size=300)
RAW = pa.table({"c": [LEVELS[n] for n in DRAWS], "x": X, "y": Y})
NEW = pa.table({"c": [*LEVELS, "new"], "x": X[:7], "y": Y[:7]})
WITH_LEVELS = ["ordinal", "onehot", "frequency"]
engines = pytest.mark.parametrize("engine", [in_duckdb, in_sqlite])


def rows(table):
    return [tuple(row.values()) for row in table.to_pylist()]


@engines
@pytest.mark.parametrize("method", WITH_LEVELS)
def test_sql_of_a_scaler_and_of_a_model(engine, method):
    model = streamscale.train(RAW, target="y", encode=method)
    found = engine(streamscale.export(model.scaler, table=TABLE_NAME), NEW)
    np.testing.assert_allclose(
        found, rows(model.scaler.transform(NEW).select(model.scaler.outputs))
    )
    found = engine(streamscale.export(model, table=TABLE_NAME), NEW)
    np.testing.assert_allclose(np.ravel(found), model.predict(NEW))


@engines
@pytest.mark.parametrize(
    "values", [[7, 7, -1, None], [0.1, 0.0, math.nan, None], [True, False, None]]
)
def test_sql_of_levels_that_are_not_text(engine, values):
    scaler = streamscale.fit(pa.table({"c": values}), encode="c=ordinal")
    new = pa.table({"c": values + [math.inf] * isinstance(values[0], float)})
    assert engine(streamscale.export(scaler, table=TABLE_NAME), new) == rows(scaler.transform(new))


@engines
def test_sql_of_several_labels(engine):
    labelled = RAW.set_column(2, "y", pa.array(np.array(["a", "b'", "c"])[np.digitize(Y, [6, 8])]))
    model = streamscale.train(labelled, target="y", loss="logistic", encode="ordinal")
    new = NEW.append_column("score_0", pa.array(range(7)))
    kept, labels, *chances = zip(
        *engine(streamscale.export(model, table=TABLE_NAME, keep="score_0"), new), strict=True
    )
    assert (kept, labels) == (tuple(range(7)), tuple(model.predict(new)))
    np.testing.assert_allclose(np.transpose(chances), model.predict_probability(new))


def test_what_has_no_sql_or_no_inverse_is_refused_by_name():
    hashed = streamscale.fit(RAW, encode="hash")
    with pytest.raises(StreamscaleError, match="'c' uses the hash method"):
        streamscale.export(hashed, table="t")
    for scaler in (hashed, *(streamscale.fit(RAW, encode=method) for method in WITH_LEVELS)):
        with pytest.raises(StreamscaleError, match=r"'c' uses the \w+ method"):
            scaler.inverse_transform(scaler.transform(NEW))


@pytest.mark.parametrize("method", ["ordinal", "onehot"])
@pytest.mark.parametrize(
    "values",
    [
        LEVELS,
        [7, None, -1],
        [0.1, 1e300, None],
        [True, None],
        [b"\xff", b"a"],
        [Decimal("1.50"), None],
        [date(2024, 1, 31), None],
        [datetime(2024, 1, 31, tzinfo=UTC), datetime(2024, 1, 31, 1, 2, 3, 4, UTC)],
    ],
)
def test_the_inverse(method, values):
    raw = pa.table({"c": values})
    streamscale.fit(write("raw.parquet", raw), encode=f"c={method}", out="scaler.json")
    scaler = Scaler.load("scaler.json")
    assert scaler.inverse_transform(scaler.transform(raw)).equals(raw)
    for scaled in ("scaled", "scaled.csv"):
        streamscale.transform("raw.parquet", scaler, scaled)
        streamscale.transform(scaled, scaler, "back", inverse=True, overwrite=True)
        assert read("back").equals(raw)


@pytest.mark.parametrize("method", [*WITH_LEVELS, "hash"])
def test_merge_and_dask_give_what_one_fit_does(method):
    whole = streamscale.fit(RAW, encode=method)
    merged = streamscale.merge(
        *(streamscale.fit(part, encode=method) for part in (RAW[:9], RAW[9:]))
    )
    lazy = streamscale.fit(dd.from_pandas(RAW.to_pandas(), 3), encode=method)
    assert merged.encoders == lazy.encoders == whole.encoders
    assert pickle.loads(pickle.dumps(whole)).transform(NEW) == whole.transform(NEW)


def test_a_merge_without_the_rare_levels_is_refused():
    parts = [
        streamscale.fit(part, encode="ordinal", max_categories=2) for part in (RAW[:99], RAW[99:])
    ]
    with pytest.raises(StreamscaleError, match="'c' uses the ordinal method; a fit dropped"):
        streamscale.merge(*parts)


@pytest.mark.parametrize("method", ["ordinal", "hash", "frequency"])
def test_codes_are_not_encoded_twice(method):
    scaler = streamscale.fit(RAW.select(["c"]), encode=method)
    codes = scaler.transform(RAW.select(["c"]).to_pandas())
    with pytest.raises(StreamscaleError, match="looks already scaled"):
        scaler.transform(codes)
    with pytest.raises(StreamscaleError, match="looks already scaled"):
        streamscale.transform(write("codes.parquet", pa.table(codes)), scaler, "twice")
    with pytest.raises(StreamscaleError, match="'c' was taken as encoded"):
        streamscale.train(RAW, target="y", scaler=scaler, already_scaled=True)


def test_small_numbers_are_not_taken_for_codes():
    raw = pd.DataFrame({"c": DRAWS})
    assert streamscale.fit(raw, encode="c=ordinal").transform(raw)["c"].min() == 2


def test_csv_gives_the_same_levels_whatever_else_a_file_holds():
    Path("train.csv").write_text("zip,rooms,x\n02139,1,1\n1.50,1,2\n1.50,2.0,3\nTrue,,4\n")
    Path("numbers.csv").write_text("zip,rooms,x\n1.50,2.0,1\n1.5,3+,2\n2139,1,3\n")
    scaler = streamscale.fit("train.csv", encode=["ordinal", "rooms=ordinal"])
    with pytest.warns(StreamscaleWarning, match="in its 3 rows: 'zip' 2, 'rooms' 1"):
        streamscale.transform("numbers.csv", scaler, "out")
    assert read("out").select(["zip", "rooms"]).to_pydict() == {
        "zip": [2, 1, 1],
        "rooms": [3, 1, 2],
    }
    assert streamscale.fit("numbers.csv", encode="rooms=ordinal").cardinalities["rooms"] == 5


def test_stream_scaler():
    frame = RAW.select(["c", "x"]).to_pandas().set_axis(np.arange(300) * 3)
    wrapper = clone(StreamScaler(encode="onehot")).set_output(transform="pandas")
    made = wrapper.fit_transform(frame)
    theirs = OneHotEncoder(sparse_output=False).fit_transform(frame[["c"]])
    ours = made.drop(columns=["x", "c_other"]).to_numpy()
    assert sorted(map(tuple, ours.T)) == sorted(map(tuple, theirs.T))
    assert wrapper.inverse_transform(made)[:, 0].tolist() == RAW["c"].to_pylist()
    in_parts = StreamScaler(encode="onehot").partial_fit(frame[:99]).partial_fit(frame[99:])
    np.testing.assert_allclose(in_parts.transform(frame), made, atol=1e-12)
    np.testing.assert_allclose(StreamScaler(encode="onehot").fit_transform(frame.to_numpy()), made)
    given = StreamScaler.from_scaler(wrapper.scaler_).transform(frame[["x", "c"]])
    np.testing.assert_allclose(given[:, 1:], made.iloc[:, :-1])


def test_describe():
    described = streamscale.fit(RAW, encode="ordinal", max_categories=2).description
    counts = np.bincount(DRAWS).tolist()
    assert json.loads(json.dumps(described.to_dict()))["columns"]["c"] == {
        "count": 300 - counts[5],
        "missing": counts[5],
        "codes": 4,
        "levels": 2,
        "rare": sum(counts[2:5]),
        "top": {SCRIPT: counts[0], repr(ESCAPE): counts[1]},
        "method": "ordinal",
    }
    assert "\x1b" not in described.level_table().text()


@pytest.mark.parametrize(("method", "labels"), [("onehot", 0), ("ordinal", 3)])
def test_the_report(method, labels):
    raw = RAW.set_column(2, "y", pa.array(np.digitize(Y, [6, 8]))) if labels else RAW
    test = pa.concat_tables([raw[:6], raw[:2].set_column(0, "c", pa.array(["new", "newer"]))])
    options = {"target": "y", "encode": method, "loss": "logistic" if labels else "squared"}
    streamscale.run(raw, "out", test=test, report=True, **options)
    page = Path("out/report.html").read_text("utf-8")
    assert "<script" not in page
    assert f"c={escape(SCRIPT)}" in page
    assert ">25.00%<" in page


@pytest.mark.parametrize("method", ["hash", "ordinal"])
def test_a_merge_counts_an_empty_column_as_missing_and_refuses_numbers(method):
    parts = [RAW, RAW[:5].set_column(0, "c", pa.nulls(5)), RAW[:7].set_column(0, "c", [X[:7]])]
    whole, without, numbers = (streamscale.fit(part, encode=method) for part in parts)
    both = pa.concat_tables(parts[:2], promote_options="default")
    assert (
        streamscale.merge(whole, without).encoders == streamscale.fit(both, encode=method).encoders
    )
    with pytest.raises(StreamscaleError, match="scaler 2 does not encode 'c'"):
        streamscale.merge(whole, numbers)


def test_data_that_is_said_to_be_encoded_must_hold_codes():
    scaler = streamscale.fit(write("raw.parquet", RAW), encode="ordinal")
    streamscale.transform("raw.parquet", scaler, "scaled.csv")
    streamscale.transform("scaled.csv", scaler, "marked", already_scaled=True)
    assert read("marked")["c"].equals(scaler.transform(RAW)["c"])
    with pytest.raises(StreamscaleError, match="'c' was taken as encoded"):
        streamscale.transform("raw.parquet", scaler, "wrong", already_scaled=True)


def test_training_without_encode_names_the_text_columns(cli):
    table = RAW.append_column("day", pa.array([date(2024, 1, 1)] * 300))
    train = ["train", write("raw.parquet", table), "--target", "y", "-o", "m.json", "--overwrite"]
    assert "With --encode ordinal, these could help: 'c'." in cli(*train).stdout
    said = cli(*train, "--encode", "onehot").stdout
    assert "could help" not in said
    assert "\x1b" not in said


def test_partial_fit_encodes_values_that_repeat_only_across_batches():
    frame = pd.DataFrame({"c[0]": [f"v{n % 100}" for n in range(300)], "x": np.arange(300.0)})
    in_parts = StreamScaler(encode="ordinal")
    for start in range(0, 300, 60):
        in_parts.partial_fit(frame[start : start + 60])
    at_once = StreamScaler(encode="ordinal").fit_transform(frame)
    np.testing.assert_allclose(in_parts.transform(frame), at_once, atol=1e-12)
