"""A scaler remembers the unit that stood beside its numbers."""

from pathlib import Path

import pyarrow.parquet as pq
import pytest

import streamscale


def write(name, spelling, first=1):
    rows = (f"{spelling.format(n)},{2 * n + n % 3}" for n in range(first, first + 9))
    Path(name).write_text("\n".join(["x,y", *rows]) + "\n")
    return name


JOBS = {
    "transform": lambda: streamscale.transform("new.csv", "run/scaler.json", "out"),
    "predict": lambda: streamscale.predict("new.csv", "run/model.json", "out"),
    "evaluate": lambda: streamscale.evaluate("new.csv", "run/model.json"),
    "drift": lambda: streamscale.drift("new.csv", "run/scaler.json"),
    "train": lambda: streamscale.train("new.csv", target="y", scaler="run/scaler.json"),
    "batches": lambda: next(streamscale.batches("new.csv", scaler="run/scaler.json")),
    "test": lambda: streamscale.run("old.csv", "out", test="new.csv", columns="x", raw=True),
    "merge": lambda: streamscale.merge(
        ["run/scaler.json", streamscale.fit("new.csv", columns="x")]
    ),
}


@pytest.mark.parametrize("job", JOBS)
@pytest.mark.parametrize(("old", "new"), [("{} kg", "{} lb"), ("${}", "{} €")])
def test_another_unit_is_refused_until_it_is_converted(old, new, job):
    streamscale.run(write("old.csv", old), "run", columns="x", target="y")
    write("new.csv", new, first=2)
    with pytest.raises(streamscale.InputError, match="Column 'x' is in .* Convert the column"):
        JOBS[job]()
    write("new.csv", old, first=2)
    JOBS[job]()


def test_bare_numbers_are_taken_to_be_in_the_unit_and_a_merge_keeps_it():
    old = streamscale.fit(write("old.csv", "{} kg"), columns="x")
    bare = streamscale.fit(write("bare.csv", "{}", first=5), columns="x")
    streamscale.transform("bare.csv", old, "out.parquet")
    assert pq.read_table("out.parquet")["x"][0].as_py() == 0
    assert streamscale.merge([bare, old]).units == {"x": "kg"}
