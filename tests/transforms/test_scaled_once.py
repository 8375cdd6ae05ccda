"""One rule for whether data is raw or scaled, through every way in."""

import warnings
from pathlib import Path

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import FLIGHTS_TEST, FLIGHTS_TRAIN, read, write

import streamscale
from streamscale import StreamscaleError
from streamscale.interop.sklearn import StreamScaler
from streamscale.sources import sampling
from streamscale.sources.parquet_files import ParquetPiece
from streamscale.storage import Location

pytestmark = pytest.mark.filterwarnings("error::streamscale.StreamscaleWarning")


def houses(rows, seed):
    rng = np.random.default_rng(seed)
    area, rooms = rng.normal(120, 20, rows), rng.integers(1, 8, rows)
    return pa.table({"area": area, "rooms": rooms, "y": 3 * area + rooms + rng.normal(size=rows)})


RAW = houses(600, 1)
MODEL = streamscale.train(houses(3000, 0), target="y")
SCALER, EXPECTED = MODEL.scaler, MODEL.predict(RAW)
MARKED = SCALER.transform(RAW)
SCALED = MARKED.replace_schema_metadata()


def refused():
    return pytest.raises(
        StreamscaleError, match="looks already scaled.*already_scaled=True.*raw=True"
    )


def matrix(table):
    return np.column_stack([table["area"], table["rooms"]])


def as_csv(table):
    pyarrow.csv.write_csv(table, "in.csv")
    return "in.csv"


FRAMES = {
    "table": lambda table: table,
    "batch": lambda table: table.to_batches()[0],
    "pandas": lambda table: table.to_pandas(),
    "pandas on arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": pl.DataFrame,
    "dictionary": lambda table: table.to_pydict(),
    "array": matrix,
}
LAZY = {
    "stream": lambda table: table.to_reader(7),
    "lazy polars": pl.LazyFrame,
    "dask": lambda table: dd.from_pandas(table.to_pandas(), npartitions=3),
    "dask array": lambda table: da.from_array(matrix(table), (200, 1)),
}
INPUTS = {
    "parquet": lambda table: write("in.parquet", table),
    "csv": as_csv,
    "pandas": FRAMES["pandas"],
    "stream": LAZY["stream"],
}


def areas(result):
    for finish in ("collect", "compute", "read_all"):
        result = getattr(result, finish, lambda result=result: result)()
    return result[:, 0] if isinstance(result, np.ndarray) else np.asarray(result["area"])


def test_a_run_s_test_data_rewritten_without_its_mark(cli):
    cli("run", FLIGHTS_TRAIN, "--test", FLIGHTS_TEST, "--target", "arr_delay", "-o", "out")
    pl.read_parquet("out/test/*.parquet").write_parquet("test.parquet")
    command = ["evaluate", "--model", "out/model.json", "--json"]
    message = cli(*command, "test.parquet", status=1).stderr
    assert "--already-scaled" in message and "--raw" in message
    right = cli(*command, "out/test").stdout
    assert cli(*command, "test.parquet", "--already-scaled").stdout == right
    assert cli(*command, "test.parquet", "--raw").stdout != right
    assert "not both" in cli(*command, "test.parquet", "--raw", "--already-scaled", status=2).stderr


def _predicted(data, **claim):
    streamscale.predict(data, MODEL, "p.parquet", overwrite=True, **claim)
    return read("p.parquet", "prediction")


def _transformed(data, **claim):
    streamscale.transform(data, SCALER, "t.parquet", overwrite=True, **claim)
    return read("t.parquet", "area")


JOBS = {
    "transform": _transformed,
    "predict": _predicted,
    "evaluate": lambda data, **claim: streamscale.evaluate(data, MODEL, **claim).mae,
    "train": lambda data, **claim: streamscale.train(data, target="y", scaler=SCALER, **claim).bias,
    "sweep": lambda data, **claim: (
        streamscale.sweep(data, target="y", scaler=SCALER, rates=[0.01], **claim)
        .trials[0]
        .costs[-1]
    ),
    "drift": lambda data, **claim: list(
        streamscale.drift(data, SCALER, **claim).to_dict()["columns"]["rooms"].values()
    ),
    "batches": lambda data, **claim: next(streamscale.batches(data, SCALER, **claim))[:, 0],
}


@pytest.mark.parametrize("kind", INPUTS)
@pytest.mark.parametrize("job", JOBS)
def test_jobs_refuse_scaled_values_and_both_ways_out_work(job, kind):
    job, make = JOBS[job], INPUTS[kind]
    with refused():
        job(make(SCALED), already_scaled=False)
    right = pytest.approx(job(make(RAW)), rel=1e-3, abs=1e-6)
    assert job(make(SCALED), already_scaled=True) == right
    with warnings.catch_warnings(action="ignore"):
        assert job(make(SCALED), raw=True) != right


@pytest.mark.parametrize("kind", FRAMES | LAZY)
def test_frames_are_scaled_once_and_restored_once(kind):
    make, once = (FRAMES | LAZY)[kind], SCALED["area"].to_numpy()
    with refused():
        areas(SCALER.transform(make(SCALED)))
    twice = SCALER.columns["area"].scale(once)
    assert areas(SCALER.transform(make(SCALED), raw=True)) == pytest.approx(twice)
    assert (areas(SCALER.transform(make(SCALED), already_scaled=True)) == once).all()
    assert areas(SCALER.inverse_transform(make(SCALED))) == pytest.approx(RAW["area"].to_numpy())
    with pytest.raises(StreamscaleError, match="values of raw data.*already_scaled=True"):
        areas(SCALER.inverse_transform(make(RAW)))
    assert areas(SCALER.inverse_transform(make(RAW), already_scaled=True)).min() > 500


@pytest.mark.parametrize("kind", FRAMES)
def test_a_model_refuses_scaled_frames(kind):
    with refused():
        MODEL.predict(FRAMES[kind](SCALED))
    assert MODEL.predict(FRAMES[kind](SCALED), already_scaled=True) == pytest.approx(EXPECTED)
    assert MODEL.predict(FRAMES[kind](SCALED), raw=True).max() < EXPECTED.min()
    assert len(MODEL.predict(FRAMES[kind](SCALED[:5]))) == 5


def test_drift_on_a_dask_collection_and_under_a_map_that_hides_it():
    with refused():
        streamscale.drift(LAZY["dask"](SCALED), SCALER)
    found = streamscale.drift(LAZY["dask"](SCALED), SCALER, already_scaled=True)
    assert not found.beyond({"shift": 0.2, "spread": 1.2, "outside": 0.01})
    with pytest.raises(StreamscaleError, match="Give the raw data"):
        streamscale.drift(SCALED, streamscale.fit(RAW, clip=True), already_scaled=True)


def test_the_scikit_learn_transformer():
    features, scaled = RAW.drop(["y"]).to_pandas(), SCALED.drop(["y"]).to_pandas()
    with refused():
        StreamScaler.from_scaler(SCALER).transform(scaled)
    with pytest.raises(StreamscaleError, match="is already scaled"):
        StreamScaler.from_scaler(SCALER).transform(MARKED.drop(["y"])[:3])
    as_it_is = StreamScaler.from_scaler(SCALER, already_scaled=True)
    assert (as_it_is.transform(scaled) == scaled.to_numpy()).all()
    again = StreamScaler(raw=True).fit(features)
    assert again.transform(scaled)[:, 0].max() < -5
    assert again.inverse_transform(again.transform(features)) == pytest.approx(features.to_numpy())


def test_an_arrow_table_s_mark_follows_its_values():
    few = MARKED.filter(np.arange(600) < 3).append_column("note", [list("abc")])
    assert MODEL.predict(few) == pytest.approx(EXPECTED[:3])
    assert _predicted(write("few.parquet", few)) == pytest.approx(EXPECTED[:3])
    assert _predicted(few.to_reader()) == pytest.approx(EXPECTED[:3])
    assert _predicted(few) == pytest.approx(EXPECTED[:3])
    for again in (SCALER.transform, streamscale.fit, lambda t: SCALER.transform(t.to_reader())):
        with pytest.raises(StreamscaleError, match="is already scaled"):
            again(few)
    assert list(streamscale.fit(few.select(["y"])).columns) == ["y"]
    with pytest.raises(StreamscaleError, match="another scaler"):
        streamscale.fit(RAW).transform(few)
    assert streamscale.fit(RAW, columns="y", method="maxabs").transform(few)["y"][0].as_py() < 1

    streamscale.transform(RAW, SCALER, "out")
    restored = SCALER.inverse_transform(read("out"))
    assert b"streamscale" not in (restored.schema.metadata or {})
    assert streamscale.evaluate(write("raw.parquet", restored), MODEL).r2 > 0.99


def test_a_mark_that_the_values_contradict():
    stale = write("stale.parquet", RAW.replace_schema_metadata(MARKED.schema.metadata))
    with pytest.raises(
        StreamscaleError, match="marked as scaled, but.*already_scaled=True.*raw=True"
    ):
        streamscale.evaluate(stale, MODEL)
    assert streamscale.evaluate(stale, MODEL, raw=True).r2 > 0.99
    assert streamscale.run(stale, "out", target="y", raw=True).model.converged
    assert streamscale.fit(stale, raw=True).rows == 600
    assert streamscale.train(stale, target="y", raw=True).converged


def test_a_fit_on_standardized_data_is_silent():
    standardized = streamscale.fit(RAW).transform(RAW)
    assert streamscale.fit(as_csv(standardized)).statistics["area"].std == pytest.approx(1)


def test_the_inverse_of_files():
    for data in (as_csv(RAW), write("small.parquet", RAW[:3]), write("in.parquet", SCALED)):
        with pytest.raises(StreamscaleError, match="would spoil it.*already_scaled=True"):
            streamscale.transform(data, SCALER, "out", inverse=True)
    streamscale.transform("in.parquet", SCALER, "marked", already_scaled=True)
    for data in ("marked", as_csv(SCALED)):
        streamscale.transform(data, SCALER, "out", inverse=True, overwrite=True)
        assert read("out", "rooms") == RAW["rooms"].to_pylist()


def test_held_out_data_is_judged_too():
    for side in ("test", "validation"):
        with pytest.raises(StreamscaleError, match="looks already scaled.*raw=True"):
            streamscale.run(houses(3000, 0), "out", target="y", **{side: SCALED})
    assert not Path("out").exists()
    with pytest.warns(streamscale.StreamscaleWarning, match="far from"):
        streamscale.run(houses(3000, 0), "out", test=SCALED, raw=True)
    options = {"target": "y", "scaler": SCALER, "validation": houses(300, 2)}
    assert streamscale.train(MARKED, **options).bias == pytest.approx(MODEL.bias, rel=0.01)
    for data, claim in ((SCALED, "already_scaled"), (MARKED, "raw")):
        with pytest.raises(StreamscaleError, match="Give both in one form"):
            streamscale.train(data, **options, **{claim: True})


def test_the_first_rows_of_a_file_do_not_decide():
    rng = np.random.default_rng(0)
    x = np.concatenate([rng.normal(0, 1, 1500), rng.normal(500, 100, 30_000)])
    scaler = streamscale.fit(write("grouped.parquet", {"x": x}))
    assert streamscale.transform("grouped.parquet", scaler, "out").rows == len(x)
    scaler = streamscale.fit({"x": x[1500:]})
    write("sorted.parquet", scaler.transform({"x": np.sort(x[1500:])}), row_group_size=1000)
    with refused():
        streamscale.transform("sorted.parquet", scaler, "again")


def test_raw_data_near_the_standard_normal_is_not_even_sampled(monkeypatch):
    rng = np.random.default_rng(0)
    scaler = streamscale.fit(rng.normal(0.1, 1.1, (2000, 3)))
    monkeypatch.delattr(sampling, "_first_rows")
    assert streamscale.transform(rng.normal(size=(500, 3)), scaler, "out").rows == 500


def test_only_the_first_pages_of_a_large_remote_row_group_are_fetched(monkeypatch):
    table, fetched, read_range = houses(1_000_000, 3), [], Location.read
    pq.write_table(SCALER.transform(table).replace_schema_metadata(), "in.parquet")
    monkeypatch.setattr(ParquetPiece, "is_remote", True)
    monkeypatch.delattr(ParquetPiece, "open")
    monkeypatch.setattr(
        Location, "read", lambda *args: fetched.append(args[2]) or read_range(*args)
    )
    with refused():
        streamscale.evaluate("in.parquet", MODEL, workers=1)
    assert 0 < sum(fetched) < Path("in.parquet").stat().st_size / 3
