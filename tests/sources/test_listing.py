"""Every file that an address stands for is read, or the job is refused."""

import glob
import gzip
import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import read, reference, write

import streamscale
from streamscale import StreamscaleError
from streamscale.sources.listing import find_files


@contextmanager
def without_privileges():
    user = os.geteuid()
    os.seteuid(user or 65534)
    try:
        yield
    finally:
        os.seteuid(user)


@pytest.mark.parametrize("mode", [0o000, 0o444])
@pytest.mark.parametrize("pattern", ["", "*/*.parquet", "**/*.parquet", "**", "*/a.parquet", "*"])
def test_an_unreadable_folder_is_refused(pattern, mode):
    with tempfile.TemporaryDirectory() as top:  # pytest's own folders let no other user in
        for name in "ab":
            write(f"{top}/{name}/a.parquet", {"x": [1, 2]})
        os.chmod(top, 0o755)
        os.chmod(f"{top}/b", mode)
        with without_privileges():
            with pytest.raises(StreamscaleError, match=f"{top}/b.*Permission denied"):
                find_files([f"{top}/{pattern}"])
            assert len(find_files([f"{top}/a*/*.parquet"]).files) == 1


@pytest.mark.parametrize("data", ["in", "in/*/*.parquet", "in/**/*.parquet"])
def test_a_link_to_a_folder_that_is_gone_is_refused(data):
    write("in/jan/a.parquet", {"x": [1, 2]})
    os.symlink("../unmounted", "in/feb")
    with pytest.raises(StreamscaleError, match="in/feb is a broken link"):
        streamscale.fit(data)


@pytest.mark.parametrize(
    "pattern",
    ["**/*.parquet", "*/?.parquet", "a/**/b/*.pq", "**/b/**/*.pq", "*/1.parquet", "[ab].*"],
)
def test_globs_match_what_the_glob_module_does(pattern):
    for name in (
        "a.parquet",
        "a/1.parquet",
        "a/b/2.pq",
        "a/b/b/3.pq",
        "c/1.parquet",
        ".d/1.parquet",
    ):
        write(name, {"x": [1]})
    found = [str(file.entry.location) for file in find_files([pattern]).files]
    assert sorted(found) == sorted(set(glob.glob(pattern, recursive=True)))


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/00000000000000000000.json", "Delta"),
        ("metadata/00001-6c1e.metadata.json", "Iceberg"),
        ("metadata/v2.gz.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_a_table_format_is_refused_however_it_is_reached(log, name):
    files = [write(f"lake/t/data/day={day}/a.parquet", {"x": [1, day]}) for day in (2, 3)]
    Path("lake/t", log).parent.mkdir()
    Path("lake/t", log).write_text("{}")
    os.mkdir("links")
    os.symlink("../lake/t/data", "links/data")
    folders = ["lake", "lake/t", "lake/t/data/day=2", "links", "links/data/day=2"]
    globs = ["lake/*", "lake/**", "lake/**/*.parquet", "l*/t/data/day=*", "links/*/*/*.parquet"]
    for data in (*folders, *globs, files, files[0], glob.glob("lake/t/*")):
        with pytest.raises(StreamscaleError, match=f"lake/t is an? {name} table"):
            streamscale.fit(data)


@pytest.mark.parametrize(
    "table", ["simple_table/*.parquet", "delta-0.8.0-special-partition/x=B%20B", ""]
)
def test_real_delta_tables_are_refused(table):
    with pytest.raises(StreamscaleError, match="is a Delta table"):
        streamscale.fit(reference("delta") / table)


def test_plain_files_near_a_table_are_read():
    write("lake/plain/a.parquet", {"x": [1, 2]})
    for log in ("t/_delta_log/0.json", "plain/_old/_delta_log/0.json", "metadata/a.metadata.json"):
        Path("lake", log).parent.mkdir(parents=True)
        Path("lake", log).write_text("{}")
    for data in ("lake/plain", "lake/p*/*.parquet"):
        assert streamscale.describe(data).rows == 2


@pytest.mark.parametrize("pattern", ["t/region=*", "t/region=*/day=1", "t/*/*/*.parquet"])
def test_keys_are_kept_whoever_expands_the_glob(pattern):
    for x, region in enumerate(["east", "west"]):
        write(f"v=1/t/region={region}/day=1/a.parquet", {"x": [x]})
    scaler = streamscale.fit("v=1/t")
    streamscale.transform(f"v=1/{pattern}", scaler, "quoted.parquet")
    streamscale.transform(sorted(glob.glob(f"v=1/{pattern}")), scaler, "shell.parquet")
    assert read("shell.parquet").to_pydict() == read("quoted.parquet").to_pydict()
    assert read("shell.parquet").drop_columns("x").to_pydict() == {
        "region": ["east", "west"],
        "day": [1, 1],
    }


def test_keys_that_do_not_tell_the_inputs_apart_are_no_columns():
    files = [write(f"{name}/a.parquet", {"x": [1, 2]}) for name in ("a/day=1", "b/day=1", "c")]
    for data in (files[:2], files):
        streamscale.transform(data, streamscale.fit(data), "out.parquet", overwrite=True)
        assert read("out.parquet").column_names == ["x"]


@pytest.mark.parametrize(("other", "values"), [("1", [None, 1]), ("a", ["", "a"])])
def test_an_empty_key_is_empty_text_or_a_missing_number(other, values):
    write("t/k=/a.parquet", {"x": [1]})
    write(f"t/k={other}/a.parquet", {"x": [2]})
    streamscale.transform("t", streamscale.fit("t"), "out.parquet")
    assert read("out.parquet", "k") == values
    streamscale.run("t", "out")
    assert set(os.listdir("out/train")) == {"_SUCCESS", "k=", f"k={other}"}


@pytest.mark.parametrize("data", ["in", "in/*.gz", ["in/1.parquet.gz", "in/2.parquet.gz"]])
def test_parquet_gz_whether_its_pages_or_the_whole_file_are_compressed(data):
    write("in/1.parquet.gz", {"x": [2, 4]}, compression="gzip")
    whole = gzip.compress(Path(write("plain.parquet", {"x": [6]})).read_bytes())
    Path("in/2.parquet.gz").write_bytes(whole)
    streamscale.run(data, "out")
    assert read("out/train", "x") == [-1, 0, 1]
    Path("in/2.parquet.gz").write_bytes(whole[:50])
    with pytest.raises(StreamscaleError, match="2.parquet.gz is damaged"):
        streamscale.fit(data)


@pytest.mark.parametrize("out", ["out", "out.parquet"])
@pytest.mark.parametrize("filtered", [0, 1])
def test_row_numbers_that_pandas_stored_in_one_file_only(filtered, out):
    os.mkdir("in")
    for number in range(2):
        frame = pd.DataFrame({"x": [2.0, 4, 6], "id": range(3 * number, 3 * number + 3)})
        frame.set_axis([0, 1, 7] if number == filtered else frame.index).to_parquet(
            f"in/{number}.pq"
        )
    scaler = streamscale.fit("in")
    streamscale.transform("in", scaler, out)
    assert list(scaler.columns) == ["x"] and read(out).column_names == ["x", "id"]
    assert list(pd.read_parquet(out)["id"]) == list(range(6))


def with_one_type(kind):
    def mend():
        for file in glob.glob("in/*"):
            pd.read_parquet(file).astype({"c": kind}).to_parquet(file)

    return mend


def renamed():
    table = pq.ParquetFile("in/2.parquet").read()
    write("in/2.parquet", table.rename_columns(["x", "c"]))


def with_the_index():
    for file in glob.glob("in/*"):
        pd.read_parquet(file).to_parquet(file, index=True)


def save(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    content.to_parquet(name) if isinstance(content, pd.DataFrame) else write(name, content)


ONE = {"x": [2, 4], "c": [1, 2]}


@pytest.mark.parametrize(
    ("files", "advice", "mend", "kept"),
    [
        (
            {"1": ONE, "2": {"x": [6]}},
            "Give every file the same columns",
            lambda: write("in/2.parquet", {"x": [6], "c": [None]}),
            [1, 2, None],
        ),
        (
            {"1": ONE, "2": {"x": [6], "c": ["a"]}},
            "Give it one type",
            with_one_type(str),
            ["1", "2", "a"],
        ),
        (
            {"1": ONE | {"c": [1, 2**60 + 1]}, "2": {"x": [6], "c": [3.0]}},
            "cannot hold exactly. Give it one type",
            with_one_type("int64"),
            [1, 2**60 + 1, 3],
        ),
        (
            {"1": ONE, "2": pa.table([[6], [3]], names=["x", "x"])},
            "Rename them",
            renamed,
            [1, 2, 3],
        ),
        (
            {
                "1": pd.DataFrame({"x": [2, 4]}, index=pd.RangeIndex(2, name="c")),
                "2": pd.DataFrame({"x": [6]}, index=pd.Index([9], name="c")),
            },
            r"to_parquet\(index=True\)",
            with_the_index,
            [0, 1, 9],
        ),
        (
            {"c=1/1": {"x": [2, 4]}, "2": {"x": [6]}},
            "Move them so that every file has the same keys",
            lambda: os.renames("in/2.parquet", "in/c=2/2.parquet"),
            [1, 1, 2],
        ),
    ],
)
def test_the_advice_of_each_schema_error_works(files, advice, mend, kept):
    def job():
        streamscale.transform("in", streamscale.fit("in", columns="x"), "out.parquet")

    for name, content in files.items():
        save(f"in/{name}.parquet", content)
    with pytest.raises(StreamscaleError, match=advice):
        job()
    mend()
    job()
    assert read("out.parquet").to_pydict() == {"x": [-1, 0, 1], "c": kept}


def exported():
    shutil.copytree("in", "export", ignore=shutil.ignore_patterns("_*"))
    return "export"


@pytest.mark.parametrize(
    ("extra", "data", "advice", "mend"),
    [
        ("in/a.csv", "in", "with a glob", lambda: "in/*.parquet"),
        ("in/a.csv", "in/a.parqet", "Did you mean 'a.parquet'", lambda: "in/a.parquet"),
        ("a.csv", ["in", "in/a.parquet"], "Give each file once", lambda: "in"),
        ("a.xlsx", "a.xlsx", "Save it as one of those", lambda: shutil.copy("a.xlsx", "a.csv")),
        ("in/_delta_log/0.json", "in", "Parquet in another folder", exported),
    ],
)
def test_the_advice_of_each_listing_error_works(extra, data, advice, mend):
    write("in/a.parquet", {"x": [2, 4, 6]})
    Path(extra).parent.mkdir(exist_ok=True)
    Path(extra).write_text("x\n2\n4\n6\n")
    with pytest.raises(StreamscaleError, match=advice):
        streamscale.run(data, "out")
    streamscale.run(mend(), "out")
    assert read("out/train", "x") == [-1, 0, 1]


@pytest.mark.parametrize("pattern", ["in/**/*.parquet", "in/**/*", "in/**/*.parquet/**"])
def test_a_glob_that_matches_a_folder_and_its_files_reads_each_once(pattern):
    for name in ("a.parquet/part-0.parquet", "a.parquet/000000_0", "b/c.parquet/d/e.parquet"):
        write(f"in/{name}", pa.table({"x": [1.0, 2.0]}))
    assert streamscale.fit(pattern).rows == 6
