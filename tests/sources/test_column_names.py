"""A column's name takes that column alone, even where it reads as a glob."""

import numpy as np
import pyarrow as pa
import pytest
from support import read, write

import streamscale


@pytest.fixture(params=[("x[0]", "x0"), ("smoker?", "smokers"), ("a*b", "a_times_b")])
def names(request):
    return request.param


@pytest.fixture(params=["t.parquet", "t.csv"])
def path(request, names):
    values = [[1.0, None, 3.0, 8.0], [2.0, 4.0, None, 9.0]]
    table = pa.table({**dict(zip(names, values, strict=True)), "y": [1.0, 2.0, 4.0, 3.0]})
    if request.param.endswith(".csv"):
        table.to_pandas().to_csv(request.param, index=False)
        return request.param
    return write(request.param, table)


def test_selection(path, names):
    assert list(streamscale.fit(path, columns=[names[0]]).columns) == [names[0]]
    assert list(streamscale.fit(path, exclude=[names[0]]).columns) == [names[1], "y"]


@pytest.mark.parametrize("rule", [{"method": "minmax"}, {"fill": 0}, {"encode": "ordinal"}])
def test_rules_spare_the_other_column_through_a_merge(path, names, rule):
    [(option, value)] = rule.items()
    streamscale.fit(path, **{option: {names[0]: value}}).save("s.json")
    streamscale.transform(path, "s.json", "out.parquet")
    other = np.array([2, 4, np.nan, 9])
    expected = (other - np.nanmean(other)) / np.nanstd(other, ddof=1)
    np.testing.assert_allclose(read("out.parquet")[names[1]].to_numpy(), expected)
    later = write("later.parquet", pa.table({name: [5.0] for name in (*names, "y")}))
    merged = streamscale.merge("s.json", streamscale.fit(later, **{option: {names[0]: value}}))
    assert np.isnan(merged.transform({**dict.fromkeys(names), "y": 1.0})[names[1]])


def test_kept_columns(path, names):
    model = streamscale.train(path, target="y")
    streamscale.predict(path, model, "out.parquet", keep=[names[0]])
    assert read("out.parquet").column_names == [names[0], "prediction"]
    batch = next(iter(streamscale.batches(path, scaler=model.scaler, keep=[names[0]])))
    assert list(batch.kept) == [names[0]]


def test_csv_amounts_beside_an_excluded_name(names):
    with open("t.csv", "w") as file:
        file.write(f"{names[0]},{names[1]}\n1,$2\n3,$5\n")
    assert list(streamscale.fit("t.csv", exclude=[names[0]]).columns) == [names[1]]
