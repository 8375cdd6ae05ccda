"""Each way out that a CSV error names is followed, and leads to the right table."""

import gzip
import re
import shlex
from pathlib import Path

import pytest
from support import read

A = {"a": [1, 2, 3]}
LONG = "a,b\n" + "1,2\n" * 20_000

# The file; what the error says, with the options to add in brackets; the columns that result.
OPTIONS = {
    "missing": ("a,b\n1,1\n2,oops\n3,2\n", "add [--missing 'oops']", {"b": [1, None, 2]}),
    "missing, with a dash": ("a,b\n1,1\n2,-x\n3,2\n", "[--missing='-x']", {"b": [1, None, 2]}),
    "missing, not ASCII": ("a,b\n1,1\n2,Ø\n3,2\n", "[--missing 'Ø']", {"b": [1, None, 2]}),
    "decimal comma": ("a;b\n1;1,234\n2;5,678\n", "[--decimal ',']", {"b": [1.234, 5.678]}),
    "thousands": ("a;b\n1;1,234\n2;5,678\n", "[--thousands ',']", {"b": [1234, 5678]}),
    "decimal point": ("a;b\n1;1.234\n2;5.678\n", "[--decimal '.']", {"b": [1.234, 5.678]}),
    "euros": ("a,b\n1,€1.200\n2,€35\n", "[--thousands '.']", {"b": [1200, 35]}),
    "no header": ("1,2\n3,4\n", "add [--no-header]", {"x0": [1, 3]}),
    "numbers as names": ("1,2\n3,4\n5,7\n", "add [--header]", {"1": [3, 5]}),
    "dashes are data": ("a,b\n-,-\n1,2\n3,4\n", "add [--header]", {"a": [None, 1, 3]}),
    "cp1252": ("a,b\n1,é\n2,e\n".encode("cp1252"), "[--encoding cp1252]", {"b": ["é", "e"]}),
    "late cp1252": (
        (LONG.replace("2", "e") + "2,é\n").encode("cp1252"),
        "[--encoding cp1252]",
        {"b": ["e"] * 20_000 + ["é"]},
    ),
    "utf-16": ("a\n1\n2\n3\n".encode("utf-16"), "[--encoding utf-16]", A),
    "utf-16 without a mark": ("a\n1\n2\n3\n".encode("utf-16-le"), "[--encoding utf-16-le]", A),
    "utf-16, big end first": ("a\n1\n2\n3\n".encode("utf-16-be"), "[--encoding utf-16-be]", A),
}

# The file; what the error says; the options or the edit that do so; the columns that result.
DEEDS = {
    "exclude": ("a,b\n1,1\n2,x\n3,2\n", "--exclude it", ["--exclude", "b"], {"b": ["1", "x", "2"]}),
    "delimiter": (
        "w, kg;h, cm\n1,5;2,5\n3,5;4,5\n",
        "Say which with --delimiter",
        ["--delimiter", ";"],
        {"w, kg": [1.5, 3.5]},
    ),
    "unknown delimiter": ("a:b\n1:x,y\n2:z\n3:z\n", "check --delimiter", ["--delimiter", ":"], A),
    "title": (
        "Sales,all\n7,8,9\n4,5,6\n",
        "add --skip-rows 1, with --no-header",
        ["--skip-rows", "1", "--no-header"],
        {"x0": [7, 4]},
    ),
    "short header": (
        "a,b\n1,2,3\n4,5,6\n",
        "give it a name for each field",
        ("a,b", "a,b,c"),
        {"a": [1, 4], "c": [3, 6]},
    ),
    "spare cell": (
        LONG.replace("2\n", "2,\n") + "3,4,9\n",
        "Give the header a name",
        ("a,b", "a,b,c"),
        {"c": [None] * 20_000 + [9]},
    ),
    "marks alike": ("a;b\n1;1,5\n2;2.5\n", "Spell them alike", ("2.5", "2,5"), {"b": [1.5, 2.5]}),
    "marks for thousands": (
        "a,b\n" + "1,1.234\n" * 20_000 + '2,"2,5"\n',
        "name it with --thousands",
        ["--thousands", "."],
        {"b": [1234] * 20_000 + [2.5]},
    ),
    "short row": ("a,b\n1,2\n2\n3,5\n", "Mend or remove the line", ("\n2\n", "\n2,\n"), A),
    "totals": ("n,a\np,1\nq,2\nr,3\nTotal,6\n", "Remove that line", ("Total,6\n", ""), A),
    "totals, further right": ("a,n\n1,p\n2,q\n3,r\n,Sum\n", "Remove that", (",Sum\n", ""), A),
    "no units": ("n,a\n,-\np,1\nq,2\nr,3\n", "line 2.*units.*Remove that", (",-\n", ""), A),
    "units": ("n,a,b\nUTC,kg,m\np,1,4\nq,2,5\nr,3,7\n", "units.*Remove", ("UTC,kg,m\n", ""), A),
    "rule": ("n;a\n---;----\np;1\nq;2\nr;3\n", "a rule.*Remove that", ("---;----\n", ""), A),
    "serial dates": (
        "a,OrderDate\n1,45294\n2,\n3,45303\n",
        "line 2, column 'OrderDate': '45294' may be .* 2024-01-03.*--exclude it",
        ["--exclude", "OrderDate"],
        {"OrderDate": [45294, None, 45303]},
    ),
    "serial times": (
        "a;created_at\n1;45047,25\n2;45047,5\n",
        "2023-05-01.*name it in --columns",
        ["--columns", "a", "--columns", "created_at"],
        {"created_at": [45047.25, 45047.5]},
    ),
    "same name": ("a,a\n1,4\n2,5\n3,6\n", "Rename them", ("a,a", "a,b"), A),
    "open quote": (
        'a,b\n1,x\n2,"y\n3,z\n',
        "never closed.*double the quotes",
        ('"y', '"""y"'),
        {"b": ["x", '"y', "z"]},
    ),
    "quote in a quoted cell": (
        'a,b\n1,"x, y"\n2,"a 5" nail"\n',
        "line 3, has a quoted cell that goes on.*double the quotes",
        ('5"', '5""'),
        {"b": ["x, y", 'a 5" nail']},
    ),
    "rows between quotes": (
        'a,b\n1,"x\n2,y\n3,12"\n',
        "line 2, opens a quote.*If they are rows.*double the quotes",
        ('"x\n2,y\n3,12"', '"""x"\n2,y\n3,"12"""'),
        {"b": ['"x', "y", '12"']},
    ),
    "lines in one cell": (
        'a,b\n1,"x\n2,y\n3,12"\n4,z\n',
        "If they are one cell, put every column name in quotes",
        ("a,b", '"a","b"'),
        {"b": ["x\n2,y\n3,12", "z"]},
    ),
    "lines in one cell of TSV": (
        'a\tb\n1\t"x\ny\tz"\n4\tz\n',
        "put every column name in quotes",
        ("a\tb", '"a"\t"b"'),
        {"b": ["x\ny\tz", "z"]},
    ),
    "two currencies": ("a,b\n1,$5\n2,€6\n", "one unit or currency", ("€6", "$7"), {"b": [5, 7]}),
    "two currencies, left out": (
        "a,b\n1,$5\n2,€6\n",
        "or --exclude it",
        ["--exclude", "b"],
        {"b": ["$5", "€6"]},
    ),
}


@pytest.fixture
def run(cli):
    def run_on(content, *options, status=0, name="in.csv"):
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
        result = cli("run", name, "-o", "out", "--method", "none", *options, status=status)
        return " ".join(result.stderr.split()) if status else read("out/train").to_pydict()

    return run_on


@pytest.mark.parametrize("case", OPTIONS)
def test_the_option_that_an_error_spells_out_works(run, case):
    content, advice, expected = OPTIONS[case]
    assert re.sub(r"[][]", "", advice) in run(content, status=1)
    result = run(content, *shlex.split(re.search(r"\[(.*)]", advice)[1]))
    assert {name: result[name] for name in expected} == expected


@pytest.mark.parametrize("case", DEEDS)
def test_what_an_error_asks_for_works(run, case):
    content, advice, deed, expected = DEEDS[case]
    assert re.search(advice, run(content, status=1))
    result = run(content, *deed) if isinstance(deed, list) else run(content.replace(*deed))
    assert {name: result[name] for name in expected} == expected


@pytest.mark.parametrize(
    "rows",
    [",,\np,1,2", "NA,NA,NA\np,1,2", "o,-,-\np,1,2", ",-,5\np,1,2", ",-,-\np,1,-"],
)
def test_a_first_row_that_is_merely_missing_is_data(run, rows):
    assert run(f"n,a,b\n{rows}\nq,2,3\nr,3,5\n")["a"] == [None, 1, 2, 3]


@pytest.mark.parametrize(
    "name", ["price", "sales_per_day", "units shipped", "PaidToDate", "update"]
)
def test_quantities_in_the_range_of_serial_dates_are_numbers(run, name):
    assert run(f"{name},date\n45294,3\n45303,4\n") == {name: [45294, 45303], "date": [3, 4]}


def test_a_wrong_encoding_is_put_right(run):
    content = gzip.compress("a,b\n1,é\n2,e\n".encode("cp1252"))
    assert "Check --encoding" in run(content, "--encoding", "ascii", status=1, name="in.csv.gz")
    assert run(content, "--encoding", "cp1252", name="in.csv.gz")["b"] == ["é", "e"]


def test_a_column_that_must_be_numbers_is_not_told_to_be_excluded(run):
    content = "a,b\n1,5 kg\n2,heavy\n"
    message = run(content, "--columns", "b", status=1)
    assert "correct it" in message and "--exclude" not in message
    assert run(content.replace("heavy", "9 kg"), "--columns", "b")["b"] == [5, 9]
