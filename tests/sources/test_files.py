import os
from datetime import UTC, datetime
from pathlib import Path

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import files_in, read, reference, write

import streamscale
from streamscale import StreamscaleError, StreamscaleWarning
from streamscale.pipeline.jobs import run


@pytest.mark.parametrize("out", ["out", "out.parquet"])
@pytest.mark.parametrize("files", [2, 100])
def test_files_that_differ_only_in_column_order_keep_their_columns_apart(files, out):
    for number in range(files):
        columns = {"a": [float(number)], "b": [-1.0 - number]}
        write(f"in/{number}.parquet", dict(sorted(columns.items(), reverse=number % 2)))
    streamscale.transform("in", streamscale.fit("in", method="none", columns="a"), out)
    assert read(out, "a") == list(range(files))
    assert read(out, "b") == [-1 - number for number in range(files)]


def test_columns_match_by_name():
    write("train.parquet", {"a": [2, 4, 6], "b": [10, 20, 30]})
    write("test/1.parquet", {"a": [8], "b": [0]})
    write("test/2.parquet", {"b": [40], "a": [2]})
    with pytest.warns(StreamscaleWarning, match="far from"):
        streamscale.run("train.parquet", "out", test="test")
    assert pl.read_parquet("out/test").to_dict(as_series=False) == {"a": [2, -1], "b": [-2, 2]}


@pytest.mark.parametrize("out", ["folder", "one.parquet"])
def test_numeric_types_may_differ_and_the_output_has_one_schema(out):
    write(
        "in/1.parquet",
        {
            "x": pa.array([1, 4], pa.int32()),
            "user_id": pa.array([1, 2], pa.int16()),
            "t": pa.nulls(2),
        },
    )
    write("in/2.parquet", {"x": pa.array([2.5], pa.float32()), "user_id": [2**40], "t": ["z"]})
    write("in/3.parquet", {"other": pa.array([], pa.string())})
    streamscale.transform("in", streamscale.fit("in"), out)
    assert read(out).to_pydict() == {
        "x": [-1, 1, 0],
        "user_id": [1, 2, 2**40],
        "t": [None, None, "z"],
    }
    assert all(
        pq.read_schema(part).equals(read(out).schema) for part in Path(out).glob("*.parquet")
    )


def test_a_column_that_cannot_be_widened_exactly_is_refused():
    write("in/1.parquet", {"x": [1, 2], "big": [2**60 + 1, 5]})
    write("in/2.parquet", {"x": [3], "big": [0.5]})
    with pytest.raises(StreamscaleError, match="1.parquet: column 'big'"):
        streamscale.run("in", "out", exclude="big")


def test_a_column_in_only_some_files_is_an_error_naming_both():
    write("in/1.parquet", {"x": [1]})
    write("in/2.parquet", {"x": [2], "late": ["a"]})
    with pytest.raises(
        StreamscaleError, match="in/1.parquet has no column 'late', which in/2.parquet has"
    ):
        streamscale.fit("in")


def test_a_missing_feature_names_file_and_column(cli):
    cli("fit", write("train.parquet", {"age": [1, 2]}), "-o", "scaler.json")
    result = cli(
        "transform",
        write("test.parquet", {"Age": [1]}),
        "--scaler",
        "scaler.json",
        "-o",
        "out",
        status=1,
    )
    assert result.stderr == "Error: test.parquet has no column 'age'. Did you mean 'Age'?\n"


def test_default_columns():
    left = ["id", "ID", "user_id", "userId", "LocationID", "Order ID"]
    table = {name: [1, 2] for name in [*left, "paid", "GRID", "valid", "y"]} | {
        "score_id": [0.5, 1],
        "flag": [True, False],
    }
    found = list(streamscale.fit(table, target="y").columns)
    assert found == ["paid", "GRID", "valid", "score_id", "flag"]
    assert list(streamscale.fit(table, columns=["*Id", "flag"], exclude="score*").columns) == [
        "userId",
        "flag",
    ]


def test_text_that_holds_numbers_and_empty_columns_are_pointed_out():
    table = {"x": [1, 2], "price": ["$1,200.50", "$3"], "empty": pa.array([None, None], pa.int64())}
    with pytest.warns(StreamscaleWarning) as warned:
        streamscale.run(write("in.parquet", table), "out")
    assert "holds numbers: 'price'" in str(warned[0].message) and "left alone: 'empty'" in str(
        warned[1].message
    )
    assert read("out/train").schema.field("empty").type == pa.int64()
    with pytest.raises(StreamscaleError, match="no usable value in 'empty'"):
        streamscale.fit({"x": [1, 2], "empty": table["empty"]}, columns=["x", "empty"])
    with pytest.raises(StreamscaleError, match="no numeric column to scale"):
        streamscale.fit({"id": [1, 2], "name": ["a", "b"]})


def test_a_pandas_file_reads_back_whole():
    frame = pd.DataFrame(
        {
            "n": pd.array([2, None, 4, 6], "Int64"),
            "kind": pd.Categorical(["b", "a", "b", "a"], ["b", "a"], ordered=True),
            "when": pd.date_range("2024-03-30", periods=4, tz="Europe/Oslo"),
        },
        index=pd.Index([10, 5, 7, 1], name="row"),
    )
    frame.to_parquet("in.parquet")
    streamscale.run("in.parquet", "out")
    expected = frame.assign(n=pd.array([-1, None, 0, 1], "Float64"))
    pd.testing.assert_frame_equal(pd.read_parquet("out/train"), expected)


def test_a_spark_folder_keeps_its_subfolders_and_skips_its_markers():
    folders = ["day=2/city=New%20York", "day=10/city=__HIVE_DEFAULT_PARTITION__"]
    write(f"in/{folders[0]}/part-0.c000", {"x": [2, 4]})
    write(f"in/{folders[1]}/part-0.snappy.parquet", {"x": [6]})
    write("in/_temporary/0/part-1.parquet", {"x": [1000]})
    for marker in ("_SUCCESS", "day=2/.part-0.crc", "_committed_1"):
        Path("in", marker).write_text("x")
    scaler = streamscale.run("in", "out").scaler
    assert set(files_in("out/train")) == {
        "_SUCCESS",
        f"{folders[0]}/part-00000.parquet",
        f"{folders[1]}/part-00001.parquet",
    }
    assert duckdb.sql("SELECT day, x FROM 'out/train/**/*.parquet' ORDER BY x").fetchall() == [
        (2, -1),
        (2, 0),
        (10, 1),
    ]
    streamscale.transform("in", scaler, "one.parquet")
    assert read("one.parquet").to_pydict() == {
        "x": [-1, 0, 1],
        "day": [2, 2, 10],
        "city": ["New York", "New York", None],
    }


def test_a_partition_key_can_be_the_target():
    write("in/label=0/a.parquet", {"x": [0.0, 1, 2, 3]})
    write("in/label=1/a.parquet", {"x": [2.0, 3, 4, 5]})
    assert streamscale.run("in", "out", target="label", loss="logistic").model.coefficients["x"] > 0


def test_files_are_read_in_natural_order_and_globs_expand():
    for number in (10, 2, 1):
        write(f"in/f{number}.parquet", {"x": [number], "id": [number]})
    streamscale.run("in/**/f*.parquet", "out")
    assert read("out/train", "id") == [1, 2, 10]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("trian", "trian does not exist. Did you mean 'train'"),
        ("train/*.csv", "holds no Parquet or CSV"),
        (["train", "train/a.parquet"], "given twice"),
        ("book.xlsx", "not Parquet or CSV"),
        ("both", "both Parquet and CSV"),
        ("broken", "broken link"),
    ],
)
def test_input_that_cannot_be_found_or_told_apart(data, message):
    for folder in ("train", "both", "broken"):
        write(f"{folder}/a.parquet", {"x": [1, 2]})
    Path("both/a.csv").write_text("x\n1\n")
    Path("book.xlsx").write_text("PK")
    os.symlink("nowhere", "broken/b.parquet")
    with pytest.raises(StreamscaleError, match=message):
        streamscale.fit(data)


def test_no_test_file_is_ever_fitted_on(cli):
    for name in ("train/a", "test/a", "test/b"):
        write(f"{name}.parquet", {"x": [1, 2], "y": [1, 2]})
    assert (
        "after --test"
        in cli(
            "run", "train", "--test", "test/a.parquet", "test/b.parquet", "-o", "out", status=2
        ).stderr
    )
    assert (
        "after --validation"
        in cli(
            "train",
            "--validation=test/a.parquet",
            "--target",
            "y",
            "train",
            "-o",
            "m.json",
            status=2,
        ).stderr
    )
    os.link("train/a.parquet", "test/c.parquet")
    assert (
        "both training and test"
        in cli("run", "train", "--test", "test", "-o", "out", status=1).stderr
    )
    assert (
        "both training and validation"
        in cli(
            "train", "train", "--validation", "test", "--target", "y", "-o", "m.json", status=1
        ).stderr
    )
    assert not Path("out").exists()


def test_a_replaced_file_gives_new_statistics():
    for values in ([1.0, 3.0], [5.0, 7.0]):
        assert (
            streamscale.fit(write("in.parquet", {"x": values})).statistics["x"].mean
            == sum(values) / 2
        )


@pytest.mark.parametrize("name", ["in.parquet", "in.csv"])
def test_an_input_that_changes_between_the_passes_is_an_error(monkeypatch, name):
    def save(values):
        frame = pl.DataFrame({"x": values})
        frame.write_csv(name) if name.endswith("csv") else frame.write_parquet(name)

    def changing(*args):
        save([1.0, 2.0, 9.5])
        original(*args)

    save([1.0, 2.0, 3.0])
    original = run.write_scaled
    monkeypatch.setattr(run, "write_scaled", changing)
    with pytest.raises(StreamscaleError, match=f"{name} changed"):
        streamscale.run(name, "out")
    assert not Path("out").exists()


def test_data_is_scaled_once(cli):
    write("in.parquet", {"x": [1, 2, 4], "y": [1.0, 2, 3], "t": [datetime.now(UTC)] * 3})
    cli("run", "in.parquet", "--target", "y", "-o", "out")
    cli("fit", "in.parquet", "--target", "y", "--ddof", 0, "-o", "other.json")
    for command in (
        ["transform", "out/train", "--scaler", "out/scaler.json", "-o", "again"],
        ["fit", "out/train", "-o", "again.json"],
        ["run", "out/train", "-o", "again"],
        ["drift", "out/train", "--scaler", "out/scaler.json"],
        ["train", "out/train", "--target", "y", "-o", "again.json"],
        ["train", "out/train", "--target", "y", "--scaler", "other.json", "-o", "again.json"],
    ):
        assert "already scaled" in cli(*command, status=1).stderr
    assert "only one was scaled" in cli("describe", "in.parquet", "out/train", status=1).stderr


@pytest.mark.parametrize(
    ("name", "target", "features"),
    [
        ("winequality-red.csv", "quality", 11),
        ("household_power_consumption_head.txt", "Global_active_power", 6),
        ("sf-airbnb-clean.parquet", "price", 26),
    ],
)
def test_run_needs_no_other_option_on_real_tables(cli, name, target, features):
    cli("run", reference(f"real/{name}"), "--target", target, "-o", "out")
    model = streamscale.Model.load("out/model.json")
    assert model.converged and len(model.coefficients) == features
