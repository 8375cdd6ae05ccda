"""--by, against pandas and exact fractions."""

import json
import logging
import pickle
import statistics
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import process, read, write

import streamscale
from streamscale import Scaler, StreamscaleError, StreamscaleWarning
from streamscale.core.tuning import tuned
from streamscale.interop.sklearn import StreamScaler
from streamscale.statistics import group_quantiles, group_survey

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")
NAMES = ["a", "", "a\t1", "\\N", None, *(f"é{n}" for n in range(20))]


def sensors(seed, rows=600):
    rng = np.random.default_rng(seed)
    which = np.minimum(rng.geometric(0.2, rows) - 1, len(NAMES) - 1)
    x = rng.standard_t(2, rows) * (1 + which) + 30 * which
    x[rng.random(rows) < 0.1] = np.nan
    count = pa.array(rng.poisson(3 + which), mask=rng.random(rows) < 0.1)
    keys = {"sensor": [NAMES[i] for i in which], "site": rng.integers(0, 2, rows)}
    return pa.table({**keys, "x": x, "count": count})


def scaled_by(train, new, method, options):
    ends = options.get("clip_quantiles") or ((0, 1) if options.get("clip") else None)
    bounds = train.quantile(ends).tolist() if ends else (None, None)
    train, new = train.clip(*bounds), new.clip(*bounds)
    if (fill := options.get("fill")) is not None:
        new = new.fillna(train.agg(fill) if isinstance(fill, str) else fill)
    if method == "log":
        train, new = (np.sign(x) * np.log1p(x.abs()) for x in (train, new))
    centre, divisor = {
        "robust": (train.median(), train.quantile(0.75) - train.quantile(0.25)),
        "minmax": (train.min(), train.max() - train.min()),
        "maxabs": (0, train.abs().max()),
        "none": (0, 1),
    }.get(method, (train.mean(), train.std()))
    return (new - centre) / (divisor if divisor and train.nunique() > 1 else 1)


def expected(train, new, keys, method="standard", **options):
    train, new = train.to_pandas(), new.to_pandas()
    old, labels = (
        [repr(row) for row in frame[keys].to_numpy(object).tolist()] for frame in (train, new)
    )
    made = {}
    for name in ("x", "count"):
        parts = []
        for label, values in new[name].groupby(labels):
            group = train[name][np.array(old) == label]
            parts.append(
                scaled_by(group if group.count() > 1 else train[name], values, method, options)
            )
        made[name] = pd.concat(parts).sort_index()
    return made


def assert_same(found, wanted):
    for name in ("x", "count"):
        np.testing.assert_allclose(
            np.array(found[name], float), np.array(wanted[name], float), 1e-9, 1e-9
        )


OPTIONS = [
    {},
    {"clip": True, "fill": "mean"},
    {"clip_quantiles": (0.1, 0.9), "fill": "median"},
    {"method": "robust", "clip_quantiles": (0.3, 1)},
    {"method": "log", "clip_quantiles": (0.05, 0.95), "fill": 0},
    {"method": "minmax", "fill": -1},
    {"method": "maxabs"},
    {"method": "none", "fill": "mean"},
]


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_groups_agree_with_pandas_everywhere(seed, options, monkeypatch):
    monkeypatch.setattr(group_quantiles, "_SORTED_VALUES", 40)
    monkeypatch.setattr(group_quantiles, "_BINS", 2000)
    keys, train, new = ["sensor", "site"][: 1 + seed % 2], sensors(seed), sensors(seed + 99)
    fitted = streamscale.fit(write("t.parquet", train), by=keys, columns=["x", "count"], **options)
    fitted.save("s.json")
    scaler, wanted = Scaler.load("s.json"), expected(train, new, keys, **options)
    assert scaler == fitted == pickle.loads(pickle.dumps(fitted))
    streamscale.transform(write("new.parquet", new), scaler, "out")
    assert_same(read("out").to_pandas(), wanted)
    assert_same(
        scaler.transform(new.to_pandas().astype({"sensor": "category", "site": float})), wanted
    )
    assert_same(scaler.transform(pl.from_arrow(new)), wanted)
    for row, record in enumerate(new.to_pylist()[:30]):
        assert_same(scaler.transform(record), {n: v[row] for n, v in wanted.items()})
    [raw], [scaled] = (
        streamscale.batches(d, scaler, dtype="float64") for d in ("new.parquet", "out")
    )
    np.testing.assert_array_equal(raw, scaled)


@pytest.mark.parametrize("seed", range(6))
def test_keys_are_read_from_their_dictionaries_for_as_long_as_those_last(tune, seed):
    tune(page_rows=100, batch_values=1, block_rows=700)
    table, keys = sensors(seed, 5000), [["sensor"], ["site"], ["site", "sensor"]][seed % 3]
    site = pa.array(np.arange(5000) // 300, pa.int16(), mask=np.arange(5000) % 97 == 0)
    table = table.set_column(1, "site", site).append_column("row_id", [np.arange(5000)])
    limit = {"dictionary_pagesize_limit": 24, "write_batch_size": 100} if seed > 2 else {}
    path = write("t.parquet", table, row_group_size=2600, max_rows_per_page=500, **limit)
    streamscale.run(path, "out", by=keys, columns=["x", "count"], test_fraction=0.3)
    train, test = (table.take(read(f"out/{side}")["row_id"]) for side in ("train", "test"))
    assert len(train) + len(test) == 5000
    assert_same(read("out/train").to_pandas(), expected(train, train, keys))
    assert_same(read("out/test").to_pandas(), expected(train, test, keys))


def in_folders(table, name):
    """Gives the rows that it writes, without those whose key is blank."""
    table = table.append_column("row_id", [np.arange(len(table))])
    table = table.filter(pa.array([key != "" for key in table["sensor"].to_pylist()]))
    pq.write_to_dataset(table, name, ["site", "sensor"])
    return table


def by_row_id(path):
    files = [path] if "." in path else Path(path).rglob("*.parquet")
    tables = (pq.read_table(f, columns=["row_id", "x", "count"], partitioning=None) for f in files)
    return pa.concat_tables(tables).sort_by("row_id")


@pytest.mark.parametrize(("seed", "options"), list(enumerate(OPTIONS)))
def test_keys_that_folders_give_take_the_routes_of_plain_columns(tune, caplog, seed, options):
    tune(tiny_rows=1, page_rows=[10, 1 << 15][seed % 2], piece_values=2000, band_values=1)
    keys = ["sensor", "site"][: 1 + seed // 4]
    train, new = in_folders(sensors(seed), "train"), in_folders(sensors(seed + 99), "new")
    wanted = expected(train, new, keys, **options)
    options = options | {"by": keys, "columns": ["x", "count"]}
    caplog.set_level(logging.INFO, "streamscale")
    scaler = streamscale.fit("train", workers=1, **options)
    assert streamscale.fit("train", workers=3, **options) == scaler
    said = []
    for data, out in (("new", "out"), ("new", "one.parquet"), (new, "rows.parquet")):
        with pytest.warns(StreamscaleWarning, match="unseen or small groups") as caught:
            streamscale.transform(data, scaler, out)
        said += [str(caught[0].message)]
        assert_same(by_row_id(out).to_pandas(), wanted)
    assert len(set(said)) == 1
    assert by_row_id("out").to_pandas().equals(by_row_id("rows.parquet").to_pandas())
    assert "write: map" in caplog.text and "splice" not in caplog.text
    assert "group statistics: rows" not in caplog.text


def test_folders_are_split_and_inverted_by_their_pages(tune, caplog):
    tune(tiny_rows=1, page_rows=1)
    table = in_folders(sensors(3), "data")
    caplog.set_level(logging.INFO, "streamscale")
    outcome = streamscale.run("data", "out", by="sensor", exclude="site", test_fraction=0.3)
    ids = (by_row_id(f"out/{side}")["row_id"] for side in ("train", "test"))
    train, test = (table.filter(np.isin(table["row_id"], rows)) for rows in ids)
    assert_same(by_row_id("out/test").to_pandas(), expected(train, test, ["sensor"]))
    assert "write: split" in caplog.text and "splice" not in caplog.text
    for name, drift in streamscale.drift(test, outcome.scaler, raw=True).columns.items():
        assert vars(outcome.drift.columns[name]) == pytest.approx(vars(drift))
    streamscale.transform("out/test", outcome.scaler, "back", inverse=True)
    assert by_row_id("back")["count"].equals(test["count"])
    np.testing.assert_allclose(by_row_id("back")["x"], test["x"], 1e-9, 1e-12)


def test_a_model_takes_values_clipped_and_filled_within_groups():
    train, new, options = sensors(0), sensors(1), {"clip_quantiles": (0.1, 0.9), "fill": "median"}
    x, new_x = (pd.DataFrame(expected(train, t, ["sensor"], **options)) for t in (train, new))
    y = x @ [2, -1] + np.random.default_rng(0).normal(size=len(x))
    data = train.append_column("y", [y.to_numpy()])
    model = streamscale.train(data, target="y", by="sensor", exclude="site", **options)
    weights = np.linalg.lstsq(x.assign(one=1), y)[0]
    np.testing.assert_allclose(model.predict(new), new_x.assign(one=1) @ weights, atol=1e-3)


@pytest.mark.parametrize("method", ["standard", "log", "minmax"])
def test_workers_dask_merge_and_the_inverse(method, monkeypatch):
    monkeypatch.setattr(group_survey, "_BLOCK_ROWS", 50)
    table, options = sensors(1), {"by": "sensor", "method": method, "exclude": "site"}
    path, wanted = (
        write("t.parquet", table, row_group_size=70),
        expected(table, table, ["sensor"], method),
    )
    with tuned(piece_values=600):
        scaler = streamscale.fit(path, workers=1, **options)
        assert streamscale.fit(path, workers=3, **options) == scaler
    plain = streamscale.describe(table).columns["x"]
    assert vars(scaler.statistics["x"]) == pytest.approx(vars(plain), rel=1e-13)
    lazy = dd.from_pandas(table.to_pandas(), 3)
    assert_same(streamscale.fit(lazy, **options).transform(lazy).compute(), wanted)
    streamscale.fit(table[:40], out="a.json", **options)
    merged = streamscale.merge("a.json", streamscale.fit(table[40:], **options))
    assert_same(merged.transform(table).to_pandas(), wanted)
    streamscale.transform(path, merged, "out")
    streamscale.transform("out", merged, "back", inverse=True)
    assert read("back").drop_columns("x").equals(table.drop_columns("x"))
    np.testing.assert_allclose(read("back")["x"], table["x"], 1e-9, 1e-12)


def test_each_group_keeps_its_digits_however_far_from_the_others():
    rng, scales = np.random.default_rng(0), [(1e15, 3), (0, 1e-200), (0, 1e200), (-1e9, 1e-3)]
    parts = [centre + size * rng.normal(size=200) for centre, size in scales]
    order = rng.permutation(800)
    table = {"key": np.repeat(range(4), 200)[order], "x": np.concatenate(parts)[order]}
    with tuned(piece_values=200):
        scaler = streamscale.fit(write("t.parquet", table, row_group_size=90), by="key")
    mapping, lists = scaler.columns["x"].map, [part.tolist() for part in parts]
    assert mapping.centre[:4] == pytest.approx(list(map(statistics.mean, lists)), rel=1e-14, abs=0)
    assert mapping.divisor[:4] == pytest.approx(
        list(map(statistics.stdev, lists)), rel=1e-14, abs=0
    )


@pytest.mark.parametrize("groups", [1, 3, 40_000])
def test_long_blocks_in_several_tasks_agree_with_long_doubles(tune, groups):
    tune(piece_values=1 << 17, splice_bytes=1 << (22 if groups > 1 else 10))
    rng, rows = np.random.default_rng(groups), 200_003
    key = np.append(
        np.sort(rng.integers(0, groups, 50_000)), rng.integers(0, groups, rows - 50_000)
    )
    x, valid = 1e9 + key + rng.choice([0.1, 0.7, 4.3], rows), rng.random(rows) > 0.05
    table = pa.table(
        {"key": key, "x": pa.array(x, mask=~valid), "minus": pa.array(-x, mask=~valid)}
    )
    path = write("t.parquet", table, row_group_size=90_000)
    scaler = streamscale.run(path, "out", by="key", workers=2).scaler
    assert scaler == streamscale.fit(path, by="key", workers=1)
    found = scaler.columns["x"]
    codes = pd.Index(map(int, found.groups.labels.to_pylist())).get_indexer(key)[valid]
    count, values = np.bincount(codes, minlength=len(found.groups)), x[valid].astype(np.longdouble)

    def means(terms):
        np.add.at(sums := np.zeros(len(count), np.longdouble), codes, terms)
        return sums / np.maximum(count, 1)

    gaps = values - 1e9 - means(values - 1e9)[codes]
    moments, spread = found.statistics.moments, np.sqrt(means(gaps**2))
    np.testing.assert_array_equal(moments.count, count)
    np.testing.assert_allclose(moments.spread, spread, 1e-14, 1e-18)
    extremes = pd.Series(x[valid]).groupby(codes).agg(["min", "max"])
    np.testing.assert_array_equal(np.transpose(moments[4:])[count > 0], extremes)
    varies, out = spread[codes] > 1e-9, read("out/train").to_pandas()[valid]
    wanted = gaps[varies] / (spread * np.sqrt(count / np.maximum(count - 1, 1)))[codes][varies]
    np.testing.assert_allclose(out["x"][varies], wanted, atol=1e-6)
    np.testing.assert_array_equal(out["minus"], -out["x"])


def test_keys_of_any_bytes_stay_apart():
    keys = [b"\xff\t", b"\xff\\t", b"\xff\\\t", b"\\N", None]
    table = pa.table({"key": keys * 2, "x": [*range(5), *range(10, 60, 10)]})
    scaled = streamscale.fit(table, by="key", ddof=0).transform(table)
    assert scaled["x"].to_pylist() == [-1] * 5 + [1] * 5


def test_long_integers_merge_and_come_back():
    table = pa.table({"key": [0, 1] * 3, "x": [2**60 + n for n in (1, 10, 2, 20, 3, 30)]})
    merged = streamscale.merge(*(streamscale.fit(p, by="key") for p in (table[:2], table[2:])))
    pq.write_to_dataset(table, "folders", ["key"])
    streamscale.transform("folders", merged, "out")
    assert read("out", "x") == pytest.approx([-1, 0, 1] * 2)
    streamscale.transform("out", merged, "back", inverse=True)
    assert read("back") == read("folders")
    for scaler in (streamscale.fit(table, by="key"), merged):
        scaled = scaler.transform(table)
        assert scaled["x"].to_pylist() == pytest.approx([-1, -1, 0, 0, 1, 1])
        assert scaler.inverse_transform(scaled)["x"] == table["x"]


def test_a_run_by_a_partition_key_learns_only_from_training_rows():
    rng = np.random.default_rng(0)
    store, z = rng.integers(0, 5, 2000), rng.normal(size=2000)
    table = pa.table({"store": store, "row_id": range(2000), "x": (z + 9) * (1 + store), "y": z})
    pq.write_to_dataset(table, "data", ["store"])
    options = "--by store --target y --test-fraction 0.3 --report -o out"
    result = process("run", "data", *options.split())
    assert result.returncode == 0, result.stderr
    train = read("out/train").to_pandas().groupby("store", observed=True)["x"]
    np.testing.assert_allclose(train.agg(["mean", "std"]), [[0, 1]] * 5, atol=1e-12)
    model = streamscale.Model.load("out/model.json")
    assert streamscale.evaluate("data", model).r2 > 0.99
    assert model.predict({"store": 4, "x": 50.0}) == pytest.approx([1], abs=0.15)
    assert "standard by group" in Path("out/report.html").read_text("utf-8")


def test_small_groups_are_counted_and_what_cannot_be_exact_is_refused(monkeypatch):
    table = sensors(0)
    with pytest.warns(StreamscaleWarning, match="1 of 2 groups use the statistics of all rows"):
        scaler = streamscale.fit({"k": list("aab"), "x": [1, 2, 3]}, by="k")
    with pytest.raises(StreamscaleError, match="'x' uses the standard by group.*SQL"):
        streamscale.export(scaler, table="t")
    with pytest.raises(StreamscaleError, match="quantiles do not merge"):
        streamscale.merge(*(streamscale.fit(sensors(n), by="site", fill="median") for n in (1, 2)))
    with pytest.raises(StreamscaleError, match="the power method"):
        streamscale.fit(table, by="site", method="power")
    with pytest.raises(StreamscaleError, match="is the target"):
        streamscale.fit(table, by="site", target="site")
    monkeypatch.setattr(group_survey, "MOST_GROUPS", 5)
    with pytest.raises(StreamscaleError, match="number of groups"):
        streamscale.fit(table, by="sensor")


@pytest.mark.parametrize(
    "damage",
    [
        lambda t: t.update(new=1),
        lambda t: t["map"].update(fill=t["map"]["centre"]),
        lambda t: t["map"].update(divisor="A" * 32),
        lambda t: t["groups"].reverse(),
        lambda t: t["groups"].pop(),
    ],
)
def test_stored_groups_are_strict(damage):
    streamscale.fit(sensors(0), by="site", out="s.json")
    stored = json.loads(Path("s.json").read_text())
    damage(stored["transforms"][0])
    Path("s.json").write_text(json.dumps(stored))
    with pytest.raises(StreamscaleError, match="damaged"):
        Scaler.load("s.json")


def test_a_merge_refuses_groups_that_only_one_fit_gave_a_type():
    Path("typed.csv").write_text("g,x\nTrue,1\nTrue,2\nFalse,3\nFalse,5\n")
    Path("text.csv").write_text("g,x\nTrue,10\nTrue,20\nmaybe,3\nmaybe,5\n")
    fits = [streamscale.fit(name, by="g") for name in ("typed.csv", "text.csv")]
    with pytest.raises(StreamscaleError, match="text 'True' in 'g', and another the value true"):
        streamscale.merge(*fits)
    both = pa.table({"g": ["01", "1"] * 2, "x": [1.0, 2, 3, 5]})
    other = pa.table({"g": ["01"] * 2, "x": [7.0, 8]})
    merged = streamscale.merge(streamscale.fit(both, by="g"), streamscale.fit(other, by="g"))
    assert merged.transform({"g": "01", "x": 4.75})["x"] == pytest.approx(0)


DAYS = pd.to_datetime(["2024-01-01", "2024-01-01", "2024-07-02", "2024-07-02"])
READINGS = [1.0, 3.0, 100.0, 300.0]


@pytest.mark.parametrize(
    "keys",
    [
        DAYS.tz_localize("Europe/Berlin"),
        (DAYS + pd.Timedelta("90.25s")).tz_localize("UTC"),
        (DAYS + pd.to_timedelta([1, 1, 2, 2], "h")).time,
        np.float32([0.1, 0.1, 2.7, 2.7]),
        [True, True, False, False],
    ],
)
def test_keys_find_their_groups_after_a_trip_through_csv(keys):
    frame = pd.DataFrame({"k": keys, "x": READINGS})
    scaler = streamscale.fit(frame, by="k")
    streamscale.transform(frame, scaler, "scaled.csv")
    streamscale.transform("scaled.csv", scaler, "back", inverse=True)
    assert read("back")["x"].to_pylist() == pytest.approx(READINGS)
    frame.to_csv("theirs.csv", index=False)
    streamscale.transform("theirs.csv", scaler, "out")
    assert read("out")["x"].to_pylist() == pytest.approx([-(0.5**0.5), 0.5**0.5] * 2)


@pytest.mark.parametrize("keys", [[True, True, False, False], np.array([1, 1, 2, 2]) + 2**60])
def test_keys_survive_an_array(keys):
    frame = pd.DataFrame({"k": keys, "x": READINGS})
    wrapper = StreamScaler(by="k")
    back = wrapper.inverse_transform(wrapper.fit_transform(frame))
    assert back[:, 1].tolist() == pytest.approx(READINGS)


def test_the_inverse_counts_unseen_groups_and_an_array_keeps_its_keys():
    frame = pd.DataFrame({"x": READINGS, "k": [20240101] * 2 + [20240102] * 2})
    scaler = streamscale.fit(frame, by="k")
    scaler.transform(frame).assign(k=7).to_csv("scaled.csv", index=False)
    with pytest.warns(StreamscaleWarning, match="4 values, in its 4 rows, of unseen or small"):
        streamscale.transform("scaled.csv", scaler, "back", inverse=True)
    with pytest.raises(StreamscaleError, match="float32 cannot hold the key 'k'"):
        scaler.transform(frame.to_numpy(), dtype="float32")


def test_texts_that_spell_one_number_are_two_groups():
    scaler = streamscale.fit(pa.table({"k": ["3.10", "3.10", "007", "007"], "x": READINGS}), by="k")
    others = scaler.transform(pa.table({"k": ["3.1", "07", "new"], "x": [2.0] * 3}))
    assert len(set(others["x"].to_pylist())) == 1
    mixed = streamscale.fit(pa.table({"k": ["False", "False", "0", "0"], "x": READINGS}), by="k")
    assert mixed.transform({"k": False, "x": 2.0})["x"] == 0


def test_intervals_are_refused_as_keys():
    frame = pd.DataFrame({"k": pd.arrays.IntervalArray.from_breaks(range(5)), "x": READINGS})
    with pytest.raises(StreamscaleError, match="nested column"):
        streamscale.fit(frame, by="k")
    with pytest.raises(StreamscaleError, match="nested column"):
        streamscale.split(frame, "out", key="k", test_fraction=0.5)
