"""Amounts, units and booleans in CSV, and the types that a scaler fixes."""

import random
import re
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
import pytest
from support import read

import streamscale
from streamscale import StreamscaleError, StreamscaleWarning
from streamscale.options import CsvOptions, RunOptions
from streamscale.pipeline.job import Job
from streamscale.sources.csv import convert, parse, records
from streamscale.sources.needs import Needs
from streamscale.sources.source import Source

pytestmark = pytest.mark.filterwarnings("ignore::streamscale.StreamscaleWarning")


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(records, "BLOCK_BYTES", 20_000)
    monkeypatch.setattr(convert, "RANGE_BYTES", (60_000, 60_000))


def save(cells, name="in.csv", delimiter=","):
    """A file with the cells as column v, beside the row numbers."""
    rows = [("n", "v"), *((str(n), cell) for n, cell in enumerate(cells))]
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("".join(delimiter.join(row) + "\n" for row in rows))
    return name


def column(data, **options):
    streamscale.run(data, "out", method="none", overwrite=True, **options)
    return read("out/train")["v"]


def next_day(scaler, cells, **options):
    streamscale.transform(save(cells, "next.csv"), scaler, "next", overwrite=True, **options)
    return read("next")["v"]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["$19.99", '"$1,200.50"', ""], ",", [19.99, 1200.5, None]),
        (["-$5", "$-6", "($7.5)", " $ (8.5) ", "0", "N/A"], ",", [-5, -6, -7.5, -8.5, 0, None]),
        (['"£1,200"', "£35"], ",", [1200, 35]),
        (["19,99 €", "1.200,50\u00a0€", "-3€"], ";", [19.99, 1200.5, -3]),
        (["R$ 1,50", "R$ 2"], ";", [1.5, 2]),
        ([""] * 20_000 + ["$2", "$3"], ",", [None] * 20_000 + [2, 3]),
        (["1"] * 20_000 + ["$2.50"], ",", [1] * 20_000 + [2.5]),
    ],
    ids=range(7),
)
def test_amounts_in_one_currency_are_numbers(cells, delimiter, expected):
    path = save(cells, delimiter=delimiter)
    assert column(path).to_pylist() == expected
    assert column(path, columns="v").to_pylist() == expected


def test_amounts_that_are_only_passed_through_keep_their_signs():
    assert column(save(["$5", "$6"]), exclude="v").to_pylist() == ["$5", "$6"]
    assert column(save(["$5", "free", "ask"])).to_pylist() == ["$5", "free", "ask"]


@pytest.mark.parametrize("form", ["{} kg", "{}%", "{}°C", "{} km/h", "{} m²", "USD {}", '{}"'])
def test_a_unit_is_pointed_out_and_read_when_named(form):
    cells = [form.format(number) for number in ("81.2", "-7", "65.5")]
    with pytest.warns(StreamscaleWarning, match="holds numbers: 'v'.*`columns`"):
        assert column(save(cells)).to_pylist() == cells
    assert column(save([*cells, "NA"]), columns="v").to_pylist() == [81.2, -7, 65.5, None]


@pytest.mark.filterwarnings("error::streamscale.StreamscaleWarning")
def test_codes_and_ordinals_are_not_pointed_out():
    for cells in (["1st", "2nd", "3rd", "4th"], ["12 Main St", "7 High St"], ["A1", "A2"]):
        assert column(save(cells)).to_pylist() == cells


@pytest.mark.parametrize("count", [2, 30_000])
@pytest.mark.parametrize(
    ("usual", "other", "options"),
    [
        ("$5", "€6", {}),
        ("$5", "C$6", {}),
        ("5 kg", "6 lb", {"columns": "v"}),
        ("5 kg", "6", {"columns": "v"}),
        ("5", "6k", {"columns": "v"}),
    ],
)
def test_mixed_units_are_an_error(count, usual, other, options):
    with pytest.raises(StreamscaleError, match=f"line {count + 2}, column 'v'"):
        column(save([usual] * count + [other]), **options)
    save([usual] * 2, "two/a.csv"), save([other] * 2, "two/b.csv")
    with pytest.raises(StreamscaleError, match="'v' is in .*a.csv, but in .*b.csv"):
        column("two", **options)


@pytest.mark.parametrize("form", ["${}", "{} kg"])
def test_a_scaler_reads_the_next_file_of_amounts(form):
    scaler = streamscale.fit(save(map(form.format, (1, 2, 3))), columns="v")
    assert next_day(scaler, map(form.format, (4, 2.5))).to_pylist() == [2, 0.5]


def test_a_split_leaves_amounts_and_booleans_ready_to_fit():
    Path("in.csv").write_text("price,flag\n" + "$1.50,True\n$2,False\n" * 50)
    streamscale.split("in.csv", "sides", test_fraction=0.5)
    assert read("sides/train").schema.types == [pa.float64(), pa.bool_()]


@pytest.mark.parametrize("lead", [0, 20_000])
def test_true_and_false_are_booleans(lead):
    values = column(save([""] * lead + ["True", "FALSE", "", " true ", "NA", '"false"']))
    assert values.type == pa.bool_()
    assert values.to_pylist() == [None] * lead + [True, False, None, True, None, False]


@pytest.mark.parametrize("other", ["maybe", "1"])
@pytest.mark.parametrize("count", [2, 20_000])
def test_booleans_beside_other_cells_stay_as_typed(count, other):
    cells = ["True", "FALSE"] * count + [other]
    assert column(save(cells)).to_pylist() == cells
    save(cells[:2], "two/a.csv"), save([other], "two/b.csv")
    assert column("two").to_pylist() == ["True", "FALSE", other]


def test_booleans_read_back_from_csv_output():
    path = save(["True", "", "False"])
    streamscale.transform(path, streamscale.fit(path), "ours.csv")
    assert column("ours.csv").to_pylist() == [True, None, False]


def test_a_boolean_is_a_feature_however_it_is_spelled():
    flags = np.random.default_rng(0).random(400) < 0.5
    Path("in.csv").write_text("v,y\n" + "".join(f"{flag},{1 + 3 * flag}\n" for flag in flags))
    model = streamscale.train("in.csv", target="y")
    save(["TRUE", "false"], "words/a.csv"), save(["1", "0"], "bits/a.csv")
    save(["1", "False"], "mixed/a.csv"), save(["1.0"], "two/a.csv"), save(["False"], "two/b.csv")
    for folder in ("words", "bits", "mixed", "two"):
        streamscale.predict(folder, model, f"{folder}.parquet")
        assert read(f"{folder}.parquet")["prediction"].to_pylist() == pytest.approx([4, 1], 0.01)
    with pytest.raises(StreamscaleError, match="line 3, column 'v'"):
        streamscale.predict(save(["True", "maybe"]), model, "refused.parquet")


@pytest.mark.parametrize("labels", [("False", "True"), ("FALSE", "TRUE"), ("false", "true")])
def test_a_boolean_target_suits_a_model_with_text_labels(labels):
    cells = [labels[n >= 50] for n in range(100)]
    with_text = streamscale.train({"n": range(100), "v": cells}, target="v", loss="logistic")
    with_booleans = streamscale.train(save(cells), target="v", loss="logistic")
    assert (with_text.labels, with_booleans.labels) == (labels, (False, True))
    for model in (with_text, with_booleans):
        assert streamscale.evaluate("in.csv", model).accuracy > 0.95


@pytest.mark.parametrize("keys", [["True", "False", "TRUE", "false"], [f"${n}" for n in range(9)]])
def test_a_key_has_the_sides_of_its_text(keys):
    options = {"key": "v", "test_fraction": 0.5}
    streamscale.run({"n": range(len(keys) * 2), "v": keys * 2}, "text", **options)
    streamscale.run(save(keys * 2), "csv", **options)
    streamscale.split("in.csv", "sides", **options)
    assert read("csv/test", "v") == read("sides/test", "v") == read("text/test", "v")


def test_a_target_of_amounts_is_fitted_as_numbers():
    scaler = streamscale.fit(save(["$1.50", "$2"]), target="v")
    assert next_day(scaler, ["$3", "$4"]).to_pylist() == [3, 4]


def test_predict_fixes_the_types_of_kept_columns_alone():
    Path("in.csv").write_text("n,v,y\n" + "".join(f"{n},1,{2 * n}\n" for n in range(50)))
    model = streamscale.train("in.csv", target="y", exclude="v")
    assert streamscale.predict(save(["9.72"]), model, "made.parquet").rows == 1
    with pytest.raises(StreamscaleError, match="column 'v': '9.72'"):
        streamscale.predict("in.csv", model, "kept.parquet", keep="v")


def typed(kind, cells, **reading):
    """Column v, read under the type that a fit saw."""
    source = Source(save(cells))
    with Job([source], CsvOptions(**reading), RunOptions(workers=1)) as job:
        snapshot = job.open(source, Needs(("n",), types={"v": kind, "absent": "double"}))
        batches = [batch for piece in snapshot.pieces for batch in piece.batches(snapshot.schema)]
    assert snapshot.fields["v"].type == pa.type_for_alias(kind)
    return pa.Table.from_batches(batches)["v"].to_pylist()


@pytest.mark.parametrize(
    ("kind", "cells", "expected"),
    [
        ("double", ["9", "0"], [9.0, 0.0]),
        ("double", ["$9", '"$1,200.50"'], [9.0, 1200.5]),
        ("int64", ["7.0", "", "-8.00", "10"], [7, None, -8, 10]),
        ("int64", ['"1,200.0"', "+3"], [1200, 3]),
        ("string", ["420", "1.50", "True"], ["420", "1.50", "True"]),
        ("bool", ["1", "0", "TRUE"], [True, False, True]),
        *((kind, ["", ""], [None, None]) for kind in ("double", "int64", "string", "bool")),
    ],
)
def test_a_column_has_the_type_that_the_fit_saw(kind, cells, expected):
    assert typed(kind, cells) == expected


@pytest.mark.parametrize("lead", [1, 20_000])
@pytest.mark.parametrize(
    ("kind", "cell"),
    [
        ("int64", "9.72"),
        ("int64", "00420"),
        ("int64", "9" * 20),
        ("double", "oops"),
        ("double", "9007199254740993.0"),
        ("bool", "2"),
    ],
)
def test_a_cell_that_the_fitted_type_cannot_hold_is_an_error(lead, kind, cell):
    cells = ["1"] * lead + [cell, "0"]
    message = f"line {lead + 2}, column 'v': '{cell}'.* as {kind}.*missing='{cell}'.*fit again"
    with pytest.raises(StreamscaleError, match=message):
        typed(kind, cells)
    assert typed(kind, cells, missing=[cell])[-3:] == [1, None, 0]


def test_every_night_has_one_schema():
    scaler = streamscale.fit(save(["1.5", "2"]), exclude="v")
    for day, cells in enumerate([["0", "0"], ["9.72", "0"], ["", ""]]):
        streamscale.transform(save(cells), scaler, f"scaled/day={day}")
    assert {read(f"scaled/day={day}")["v"].type for day in range(3)} == {pa.float64()}
    assert duckdb.sql("select sum(v) from 'scaled/*/*.parquet'").fetchall() == [(9.72,)]


def test_a_fraction_in_a_column_fitted_as_whole_has_two_ways_out():
    first = save(["1", "2"], "first.csv")
    message = "column 'v': '9.72'.*fit again on data that includes this file, or.*as 7.0"
    with pytest.raises(StreamscaleError, match=message):
        next_day(streamscale.fit(first, exclude="v"), ["9.72"])
    for data in ([first, save(["9.72"])], save(["1.0", "2"], "respelled.csv")):
        scaler = streamscale.fit(data, exclude="v")
        assert next_day(scaler, ["9.72"]).to_pylist() == [9.72]
        assert next_day(scaler, ["9"]).type == pa.float64()


def test_words_in_a_column_fitted_as_numbers_are_read_after_a_new_fit():
    first = save(["1.5", "2"], "first.csv")
    with pytest.raises(StreamscaleError, match="column 'v': 'n.d.'.*fit again"):
        next_day(streamscale.fit(first, exclude="v"), ["n.d."])
    scaler = streamscale.fit([first, save(["n.d."])], exclude="v")
    assert next_day(scaler, ["n.d.", "2.50"]).to_pylist() == ["n.d.", "2.50"]


@pytest.mark.parametrize("delimiter", [b",", b";", b"\t"])
def test_codes_are_seen_wherever_they_lie_in_a_block(monkeypatch, delimiter):
    monkeypatch.setattr(parse.arrays, "BLOCK", 5)
    rng = random.Random(1)
    for _ in range(2000):
        block = bytes(rng.choices(b'011111x.\n" ' + delimiter, k=rng.randint(1, 14)))
        cells = re.split(b'["\n' + delimiter + b"]", block)
        expected = any(re.match(b" |0[0-9x]", cell) for cell in cells)
        assert parse._may_hold_codes(block, delimiter) == expected, block


def test_an_encoded_identifier_has_the_same_levels_however_pandas_spelled_it():
    Path("gaps.csv").write_text("store_id,x\n" + "7.0,1\n8.0,2\n,3\n" * 40)
    Path("whole.csv").write_text("store_id,x\n" + "7,1\n8,2\n" * 40)
    scaler = streamscale.fit("gaps.csv", encode="store_id=ordinal")
    for name in ("gaps", "whole"):
        streamscale.transform(f"{name}.csv", scaler, out=name)
    gaps, whole = (read(name)["store_id"].to_pylist()[:2] for name in ("gaps", "whole"))
    assert gaps == whole and gaps[0] != gaps[1]


@pytest.mark.parametrize("delimiter", [", ", " , ", "; ", " | "])
@pytest.mark.parametrize("header", [True, False])
def test_a_space_after_each_delimiter_is_no_part_of_the_text(delimiter, header):
    name = save(["New York", "", '"a 5"" nail"', "Oslo"], delimiter=delimiter)
    lines = Path(name).read_text().splitlines()[not header :]
    Path(name).write_text("".join(f"{line}{delimiter}{line[0]}1\n" for line in lines))
    streamscale.run(name, "out", header=header)
    assert read("out/train").column(1).to_pylist() == ["New York", None, 'a 5" nail', "Oslo"]


def test_text_keeps_spaces_of_its_own_and_so_does_a_split_key():
    assert column(save([" the", " of", " a"])).to_pylist() == [" the", " of", " a"]
    streamscale.split(save(list("abcdefgh"), delimiter=", "), "sides", key="v", test_fraction=0.5)
    assert {key[0] for key in read("sides/test")["v"].to_pylist()} == {" "}


def test_a_model_whose_labels_have_spaces_takes_a_file_with_spaces_after_its_delimiters():
    labels = ["no", "no", "yes", "no", "yes", "yes"]
    table = pa.table({"n": range(6), "v": [f" {label}" for label in labels]})
    model = streamscale.train(table, target="v", loss="logistic")
    found = streamscale.evaluate(save(labels, delimiter=", "), model)
    assert found.to_dict() == streamscale.evaluate(table, model).to_dict()


@pytest.mark.parametrize(("mark", "point"), [(",", "."), (".", ","), (" ", ","), ("'", ".")])
def test_whole_numbers_keep_every_digit_between_thousands_marks(mark, point):
    numbers = [1_234_567, -5, *range(1000, 9000), 9_234_567_890_123_457]
    cells = [f"{number:,}".replace(",", mark) for number in numbers]
    assert column(save(cells, delimiter=";"), exclude="v").to_pylist() == numbers
    with_fraction = save([*cells[:-1], f"1{mark}000{point}5"], delimiter=";")
    assert column(with_fraction, exclude="v").to_pylist() == [*numbers[:-1], 1000.5]


@pytest.mark.parametrize("lead", [0, 1, 20_000])
@pytest.mark.parametrize(
    ("usual", "cell"),
    [
        ("7.0", "9007199254740993.0"),
        ("7", "-1234567890123456789.0"),
        ("2.5", "123456789012345678901.00"),
        (" 2.5", " 9007199254740993.0"),
        ("7,0", "9.007.199.254.740.993,0"),
    ],
)
def test_a_whole_number_that_a_float_would_round_passes_through_as_typed(lead, usual, cell):
    cells = [usual.strip()] + [usual] * lead + [cell, usual]
    assert column(save(cells, delimiter=";"), exclude="v").to_pylist() == cells


@pytest.mark.parametrize("lead", [1, 20_000])
def test_large_floats_stay_numbers_where_they_are_exact_or_scaled(lead):
    cells = ["2.5"] * lead + ["9007199254740994.0", "1.2345678901234567e25", "inf"]
    assert column(save(cells), exclude="v").to_pylist() == list(map(float, cells))
    scaler = streamscale.fit(save([*cells, "9007199254740993.0"]))
    assert scaler.statistics["v"].count == lead + 3
