"""Lists that are scaled by position, against the same numbers as separate columns, and NumPy."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import process, read, write

import streamscale
from streamscale import Scaler, StreamscaleError
from streamscale.core.tuning import tuned
from streamscale.statistics import positions

KINDS = [pa.list_(pa.float64()), pa.large_list(pa.float64()), pa.list_(pa.float64(), 3)]


def vectors(seed, kind=KINDS[0], rows=200):
    rng = np.random.default_rng(seed)
    values = rng.standard_t(3, (rows, 3)) * [1, 50, 1e-3] + [0, -900, 1]
    values[rng.random((rows, 3)) < 0.03] = np.nan
    lists = [[None if rng.random() < 0.03 else v for v in row] for row in values.tolist()]
    lists = [None if rng.random() < 0.05 or not i else row for i, row in enumerate(lists)]
    return pa.table({"row": [f"row {n}" for n in range(rows)], "v": pa.array(lists, kind)})


def matrix(table):
    return np.array([row or [None] * 3 for row in pa.table(table)["v"].to_pylist()], float)


@pytest.mark.parametrize(
    ("seed", "options"),
    list(
        enumerate(
            [
                {},
                {"method": "minmax", "range": (-1, 1), "clip": True},
                {"method": "log", "fill": "median", "clip_quantiles": (0.05, 0.95)},
                {"method": "quantile", "fill": 0},
                {"method": "power"},
                {"method": "robust"},
            ]
        )
    ),
)
def test_positions_are_scaled_as_columns_would_be(seed, options):
    train, new = vectors(seed, KINDS[seed % 3]), vectors(seed + 50, KINDS[seed % 3])
    try:
        write("t.parquet", train)
    except pa.ArrowNotImplementedError:
        pytest.skip("this pyarrow cannot write a null list of a fixed size")
    fitted = streamscale.fit("t.parquet", columns="v", **options)
    fitted.save("s.json")
    scaler, wanted = (
        Scaler.load("s.json"),
        streamscale.fit(matrix(train), **options).transform(matrix(new)),
    )
    assert scaler == fitted and list(scaler.columns) == ["v[0]", "v[1]", "v[2]"]
    streamscale.transform(write("new.parquet", new), scaler, "out")
    assert read("out")["v"].null_count == (0 if "fill" in options else new["v"].null_count)
    frames = new, new.to_pandas(), pl.from_arrow(new), new.to_reader(7)
    for found in (read("out"), *map(scaler.transform, frames)):
        np.testing.assert_allclose(matrix(found), wanted, 1e-6, 1e-6)
    [raw], [scaled] = (
        streamscale.batches(d, scaler, dtype="float64") for d in ("new.parquet", "out")
    )
    np.testing.assert_array_equal(raw, scaled)
    np.testing.assert_allclose(raw[np.isfinite(wanted)], wanted[np.isfinite(wanted)], 1e-6, 1e-6)


def test_workers_dask_merge_and_the_inverse(monkeypatch):
    monkeypatch.setattr(positions, "_CACHED_VALUES", 60)
    table = vectors(0)
    path, x = write("t.parquet", table, row_group_size=30), matrix(table)
    wanted = (x - np.nanmean(x, 0)) / np.nanstd(x, 0, ddof=1)
    with tuned(piece_values=120):
        scaler = streamscale.fit(path, columns="v*", workers=1)
        assert streamscale.fit(path, columns="v*", workers=3) == scaler
    lazy = dd.from_pandas(table.to_pandas(types_mapper=pd.ArrowDtype), 3)
    merged = streamscale.merge(*(streamscale.fit(p, columns="v") for p in (table[:70], table[70:])))
    for one in (scaler, merged, streamscale.fit(lazy, columns="v")):
        np.testing.assert_allclose(matrix(one.transform(lazy).compute()), wanted, 1e-9, 1e-9)
        assert one.statistics["v[1]"].count == np.isfinite(x[:, 1]).sum()
    streamscale.transform(path, scaler, "out")
    streamscale.transform("out", scaler, "back", inverse=True)
    np.testing.assert_allclose(matrix(read("back")), x, 1e-12, 1e-12)


@pytest.mark.parametrize("start", [0, 2**60])
def test_integers_come_back_exactly(start):
    table = pa.table({"v": [[start + 1, 5], None, [start + 3, None], [start + 2, 9]]})
    scaler = streamscale.fit(table, columns="v")
    scaled = scaler.transform(table)
    assert [row and row[0] for row in scaled["v"].to_pylist()] == [-1, None, 1, 0]
    assert scaler.inverse_transform(scaled).to_pylist() == table.to_pylist()


def test_a_run_trains_on_float32_embeddings():
    x = np.random.default_rng(0).normal(3, [1, 10, 100], (500, 3)).astype(np.float32)
    write(
        "in.parquet", {"v": pa.FixedSizeListArray.from_arrays(x.ravel(), 3), "y": x @ [1, 2, -3.0]}
    )
    options = "--columns v --target y --test-fraction 0.2 --report -o out"
    result = process("run", "in.parquet", *options.split())
    assert result.returncode == 0, result.stderr
    assert read("out/train")["v"].type == pa.list_(pa.float32(), 3)
    np.testing.assert_allclose(matrix(read("out/train")).mean(0), 0, atol=1e-6)
    coefficients = streamscale.Model.load("out/model.json").coefficients
    assert dict(coefficients) == pytest.approx({"v[0]": 1, "v[1]": 2, "v[2]": -3}, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "float64", "int16"])
def test_long_row_groups_of_full_lists_keep_their_digits(tune, dtype):
    tune(page_rows=100)
    x = np.random.default_rng(0).normal([3e4, 0, -9], [2, 900, 1], (30_000, 3)).astype(dtype)
    path = write("in.parquet", {"v": pa.FixedSizeListArray.from_arrays(x.ravel(), 3)})
    scaler = streamscale.run(path, "out", columns="v", dtype="float64").scaler
    x = x.astype(np.longdouble)
    for name, column in zip(scaler.columns, x.T, strict=True):
        found, wanted = scaler.statistics[name], [column.mean(), column.std(ddof=1)]
        assert [found.mean, found.std] == pytest.approx(wanted, rel=1e-13)
        assert (found.min, found.max) == (column.min(), column.max())
    np.testing.assert_allclose(
        matrix(read("out/train")), (x - x.mean(0)) / x.std(0, ddof=1), atol=1e-10
    )


def test_few_rows_of_long_lists_are_shared_among_tasks(tune, monkeypatch):
    tune(piece_bytes=1 << 20)
    x, tasks = np.random.default_rng(0).normal(size=(3000, 100)), []
    lists = pa.FixedSizeListArray.from_arrays(x.ravel(), 100)
    path, chunk = write("in.parquet", {"v": lists}, row_group_size=1000), positions._AllAtOnce.chunk
    monkeypatch.setattr(positions._AllAtOnce, "chunk", lambda *a: tasks.append(1) or chunk(*a))
    scaler = streamscale.fit(path, columns="v", workers=1)
    assert len(tasks) == 3
    assert [one.mean for one in scaler.statistics.values()] == pytest.approx(x.mean(0))


def test_drift_compares_positions_as_it_would_columns(monkeypatch, cli):
    monkeypatch.setattr(positions, "_BLOCK_VALUES", 60)
    train, new = vectors(0), vectors(1)
    scaler = streamscale.fit(train, columns="v", quantiles=True, out="s.json")
    columns = streamscale.fit(matrix(train), quantiles=True)
    wanted = streamscale.drift(matrix(new), columns, raw=True).columns.values()
    streamscale.transform(write("new.parquet", new, row_group_size=30), scaler, "out")
    lazy = dd.from_pandas(new.to_pandas(types_mapper=pd.ArrowDtype), 3)
    for data, is_scaled in (("new.parquet", False), (lazy, False), ("out", True)):
        found = streamscale.drift(data, scaler, already_scaled=is_scaled)
        assert list(found.columns) == ["v[0]", "v[1]", "v[2]"] and found.rows == 200
        for ours, theirs in zip(found.columns.values(), wanted, strict=True):
            assert vars(ours) == pytest.approx(vars(theirs))
    write("far.parquet", {"v": np.add(matrix(new), [0, 500, 0]).tolist()})
    command = "drift", "far.parquet", "--scaler", "s.json", "--fail-above", "2"
    assert "'v[1]'" in cli(*command, status=1).output
    assert streamscale.drift(pa.table({"v": [None]}), scaler).columns["v[0]"].shift is None
    with pytest.raises(StreamscaleError, match="has a list of 2 values"):
        streamscale.drift(pa.table({"v": [[1.0, 2.0]]}), scaler)
    with pytest.raises(StreamscaleError, match="not lists of numbers"):
        streamscale.drift(pa.table({"v": [1.0]}), scaler)


def test_refusals():
    ragged = pa.table({"v": [[1.0, 2.0], [3.0], [4.0, 5.0, 6.0]], "x": [1, 2, 3]})
    assert list(streamscale.fit(ragged, columns="*").columns) == ["x"]
    scaler = streamscale.fit(vectors(0), columns="v", out="s.json")
    for call in (lambda: streamscale.fit(ragged, columns="v"), lambda: scaler.transform(ragged)):
        with pytest.raises(StreamscaleError, match="'v' has a list of . values"):
            call()
    with pytest.raises(StreamscaleError, match="'v' uses the standard by position.*SQL"):
        streamscale.export(scaler, table="t")
    with pytest.raises(StreamscaleError, match="does not work with lists"):
        streamscale.fit(vectors(0), columns="v", by="row")
    stored = json.loads(Path("s.json").read_text())
    stored["transforms"][0]["parts"].reverse()
    Path("s.json").write_text(json.dumps(stored))
    with pytest.raises(StreamscaleError, match="damaged"):
        Scaler.load("s.json")


def test_a_frame_with_plain_numbers_for_a_list_is_refused():
    scaler = streamscale.fit(pa.table({"v": [[1.0, 2], [3, 5]]}), columns="v")
    with pytest.raises(StreamscaleError, match="holds double, not lists"):
        scaler.transform(pd.DataFrame({"v": [np.nan]}))
