"""Views and dictionaries inside structs, lists and maps."""

import os
import pickle
import shutil

import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from support import read

import streamscale
from streamscale.sources.frames import TablePiece

ROWS = 3000  # pyarrow's writer takes shorter columns whole
TABLE = pa.table(
    {
        "x": np.arange(float(ROWS)),
        "bytes": [b"%d" % row for row in range(ROWS)],
        "tags": [[f"t{row}"] if row % 7 else None for row in range(ROWS)],
        "pair": [{"a": f"a text of some length {row}", "b": row} for row in range(ROWS)],
        "pairs": [[{"a": str(row)}] for row in range(ROWS)],
    }
)


def assert_kept(data, expected=TABLE):
    def rows(*tables):
        found = [row for table in tables for row in table.to_pylist()]
        return sorted(found, key=lambda row: row["x"])

    streamscale.split(data, "sides", test_fraction=0.2)
    assert rows(read("sides/train"), read("sides/test")) == rows(expected)


@pytest.mark.parametrize("appends", [False, True])
def test_a_delta_table_that_deltalake_rewrote(appends):
    write_deltalake("t", TABLE[:-10])
    DeltaTable("t").delete("x = 0")
    if appends:
        write_deltalake("t", TABLE[-10:], mode="append")
    assert_kept("t", TABLE[1:] if appends else TABLE[1:-10])


def test_the_files_of_such_a_table_in_a_plain_folder():
    write_deltalake("t", TABLE)
    DeltaTable("t").delete("x < 10")
    write_deltalake("t", TABLE[:10], mode="append")
    os.mkdir("in")
    for file in DeltaTable("t").file_uris():
        shutil.copy(file, "in")
    assert_kept("in")


def test_polars_as_a_file_a_stream_and_a_table_of_views():
    frame = pl.from_arrow(TABLE)
    frame.write_ipc("a.arrow")
    for data in ("a.arrow", frame.lazy(), pa.table(frame)):
        streamscale.transform(data, streamscale.fit(TABLE), "o.parquet", overwrite=True)
        assert read("o.parquet").drop(["x"]).to_pylist() == TABLE.drop(["x"]).to_pylist()
    assert_kept("a.arrow")


def test_a_slice_of_nested_views_travels_without_the_rest():
    rows = pa.table(pl.from_arrow(TABLE))[:5]
    sent = pickle.dumps(TablePiece(rows, 5, 0))
    assert len(sent) < 5000 and [*pickle.loads(sent).batches(rows.schema)] == rows.to_batches()


@pytest.mark.parametrize("in_struct", [False, True])
def test_narrow_dictionaries_that_differ_between_row_groups(in_struct):
    category = pa.dictionary(pa.int8(), pa.string())
    kind = pa.struct({"a": category}) if in_struct else pa.list_(category)
    values = [{"a": str(row)} if in_struct else [str(row)] for row in range(200)]
    groups = [
        pa.table({"x": np.arange(at, at + 100.0), "k": pa.array(values[at : at + 100], kind)})
        for at in (0, 100)
    ]
    with pq.ParquetWriter("a.parquet", groups[0].schema) as writer:
        for group in groups:
            writer.write_table(group)
    streamscale.split("a.parquet", "sides", test_from="x=195")
    assert pq.read_table("sides/train")["k"].to_pylist() == values[:195]
