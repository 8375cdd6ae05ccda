"""Levels keep their meaning in pandas' own types, and in CSV that does not state any."""

from datetime import datetime
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from support import read

import streamscale
from streamscale import StreamscaleError
from streamscale.interop.sklearn import StreamScaler

pytestmark = pytest.mark.filterwarnings("ignore:.*unseen or rare")
AGES = pd.DataFrame({"band": pd.cut([5, 30, 40, 70, np.nan], [0, 18, 65, 99]), "x": np.arange(5.0)})


def csv(name, cells, delimiter=","):
    rows = (f"{cell}{delimiter}{10 + n}" for n, cell in enumerate(cells))
    Path(name).write_text("\n".join([f"c{delimiter}x", *rows]) + "\n")
    return name


def codes(data, scaler, name="c"):
    streamscale.transform(data, scaler, "out.parquet", overwrite=True)
    return read("out.parquet", name)


@pytest.mark.parametrize("method", ["ordinal", "onehot"])
@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2024-07-01 00:00", "2024-01-02 09:00", None]).tz_localize("Europe/Paris"),
        pd.array([2**60 + 1, 2**60 + 3, None], "Int64"),
        ["Paris", "Rome", None],
    ],
    ids=["zoned", "long", "text"],
)
def test_the_inverse_of_a_frame_read_back(method, values):
    frame = pd.DataFrame({"c": values})
    scaler = streamscale.fit(frame, encode={"c": method})
    streamscale.transform(frame, scaler, "out.parquet")
    pd.testing.assert_frame_equal(scaler.inverse_transform(pd.read_parquet("out.parquet")), frame)
    columns = scaler.inverse_transform(pd.read_parquet("out.parquet").to_dict("list"))
    assert list(columns["c"]) == [*values[:2], None]


def test_the_inverse_of_a_dask_frame_can_be_written():
    frame = pd.DataFrame({"c": ["Paris", "Rome"] * 20, "x": np.arange(40.0) + 50})
    scaler = streamscale.fit(lazy := dd.from_pandas(frame, npartitions=2), encode="ordinal")
    scaler.inverse_transform(scaler.transform(lazy)).to_parquet("back")
    assert pd.read_parquet("back")["c"].tolist() == frame["c"].tolist()


def test_an_impossible_inverse_names_its_cause():
    frame = pd.DataFrame({"c": ["Paris", "Rome"] * 20, "x": np.arange(40.0) + 50})
    scaler = streamscale.fit(frame, encode="onehot", by="c")
    with pytest.raises(StreamscaleError, match="needs 'c' raw"):
        scaler.inverse_transform(scaler.transform(frame))
    streamscale.transform(frame, scaler, "out.parquet")
    with pytest.raises(StreamscaleError, match="needs 'c' raw"):
        streamscale.transform("out.parquet", scaler, "back.parquet", inverse=True)


def test_bins_are_levels_through_every_interface():
    expected, scaler = [3, 2, 2, 4, 0], streamscale.fit(AGES, encode="ordinal")
    lazy = dd.from_pandas(AGES, npartitions=2)
    assert scaler.transform(AGES)["band"].tolist() == expected
    assert [scaler.transform(row)["band"] for row in AGES.to_dict("records")] == expected
    assert scaler.transform(dict(AGES.items()))["band"].tolist() == expected
    assert (
        streamscale.fit(lazy, encode="ordinal").transform(lazy).compute()["band"].tolist()
        == expected
    )
    assert codes(AGES, scaler, "band") == expected
    AGES.to_csv("ages.csv", index=False)
    assert codes("ages.csv", scaler, "band") == expected
    assert codes(AGES, streamscale.fit("ages.csv", encode="ordinal"), "band") == expected
    assert StreamScaler(encode="ordinal").fit_transform(AGES)[:, 0].tolist() == expected
    assert AGES["band"].cat.categories.inferred_type == "interval"


@pytest.mark.parametrize("kind", ["period[M]", "category", "file"])
def test_periods_are_refused(kind):
    data = pd.DataFrame({"m": pd.period_range("2024-01", periods=3, freq="M")})
    data.to_parquet("m.parquet")
    with pytest.raises(StreamscaleError, match="'m' holds periods"):
        streamscale.fit("m.parquet" if kind == "file" else data.astype(kind), encode="m=onehot")
    with pytest.raises(StreamscaleError, match="'m' holds periods"):
        streamscale.fit(data.astype(str), encode="onehot").transform(data)


def test_calendar_refuses_datetimes_of_several_offsets():
    times = list(map(datetime.fromisoformat, ["2024-01-15T00:30-05:00", "2024-07-01T00:30-04:00"]))
    frame = pd.DataFrame({"t": times})
    for data in (frame, {"t": times}):
        with pytest.raises(StreamscaleError, match="'t' mixes time zones"):
            streamscale.fit(data, encode="calendar")
    with pytest.raises(StreamscaleError, match="'t' mixes time zones"):
        StreamScaler(encode="calendar").fit(frame)
    scaler = streamscale.fit({"t": times[:1] * 2}, encode="calendar")
    assert scaler.transform({"t": times[0]})["t_hour"] == 0


@pytest.mark.parametrize("method", ["ordinal", "hash"])
@pytest.mark.parametrize(
    ("cells", "delimiter"),
    [
        (["1", " 2", "NA", "2"], ","),
        (["1,5", "2", "n/a"], ";"),
        (["True", "false", "NA"], ","),
        ([".5", "1e-05", "NA"], ","),
        (["1.000,5", "1", "NA"], ";"),
    ],
)
def test_a_word_changes_no_other_code(method, cells, delimiter):
    scaler = streamscale.fit(path := csv("a.csv", cells, delimiter), encode={"c": method})
    expected = codes(path, scaler)
    assert expected[2] == 0
    assert codes(csv("b.csv", [*cells, "X9"], delimiter), scaler)[:-1] == expected


@pytest.mark.parametrize("levels", [["250", "250.0", "250.00", "401.9"], ["1", "1,2", "1,3"]])
def test_named_levels_keep_their_spelling(levels):
    path = csv("a.csv", [f'"{level}"' for level in levels])
    scaler = streamscale.fit(path, encode={"c": "ordinal"})
    assert codes(path, scaler) == list(range(2, len(levels) + 2))
    assert scaler.inverse_transform(pd.read_parquet("out.parquet"))["c"].tolist() == levels


def test_listed_answers_settle_no_other_column():
    Path("a.csv").write_text('c,x\n"1,2","1,234"\n"1,3","2,345"\n')
    with pytest.raises(StreamscaleError, match="fraction or thousands"):
        streamscale.fit("a.csv", encode={"c": "ordinal"})


def test_another_column_shows_that_commas_are_decimal():
    Path("a.csv").write_text('c,x\n"0,5","1,25"\n"1,5","2,5"\n2,3\n')
    scaler = streamscale.fit("a.csv", encode={"c": "ordinal"})
    assert scaler.transform({"c": [0.5, 1.5, 2], "x": [1, 2, 3]})["c"].tolist() == [2, 3, 4]


def test_the_inverse_in_scikit_learn_goes_by_names():
    frame = pd.DataFrame({"a": [1.0, 2, 4], "b": [100.0, 200, 900], "c": list("xyx")})
    fitted = StreamScaler(encode="ordinal").set_output(transform="pandas").fit(frame)
    first = fitted.inverse_transform(fitted.transform(frame)[["c", "b", "a"]])[0]
    assert list(first) == [pytest.approx(1), pytest.approx(100), "x"]
