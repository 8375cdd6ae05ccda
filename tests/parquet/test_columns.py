"""Columns read from their pages stay in step with those that pyarrow decodes."""

import duckdb
import numpy as np
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from support import write

import streamscale
from streamscale.core.tuning import Tuning
from streamscale.parquet import columns, decode, plain
from streamscale.parquet.footer import footer_of
from streamscale.parquet.groups import OpenGroup
from streamscale.parquet.list_pages import list_parts

ROWS = 30_000


def assorted_table():
    rng, row = np.random.default_rng(0), np.arange(ROWS)
    return pa.table(
        {
            "row": row,
            "distinct": rng.random(ROWS),
            "narrow": pa.array(row % 100, pa.int8(), mask=row == ROWS - 9),
            "unsigned": rng.integers(0, 2**64, ROWS, np.uint64),
            "half": rng.random(ROWS).astype(np.float16),
            "delta": row * 3,
            "gappy": pa.array(rng.random(ROWS), mask=row % 7 == 0),
            "category": pa.array([f"kind {n // 5}" for n in row]).dictionary_encode(),
            "tags": [[n] * (n % 3) for n in range(ROWS)],
        }
    )


@pytest.mark.usefixtures("small_pages")
@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("is_too_wide", "dropped"), [(False, ["tags"]), (False, ["category"]), (True, [])]
)
def test_a_split_keeps_every_row_whole(monkeypatch, tune, statistics, is_too_wide, dropped):
    parked, park = [], decode._side_by_side
    monkeypatch.setattr(decode, "_side_by_side", lambda *args: parked.append(1) or park(*args))
    tune(batch_values=1)
    if is_too_wide:
        tune(open_bytes=1_000_000, page_rows=1 << 20)  # long row groups are split by pages
    table = assorted_table().drop_columns(dropped)
    path = write(
        "in.parquet",
        table,
        row_group_size=17_000,
        max_rows_per_page=1500,
        dictionary_pagesize_limit=20_000,
        use_dictionary=[name for name in table.column_names if name != "delta"],
        column_encoding={"delta": "DELTA_BINARY_PACKED"},
        write_statistics=statistics,
    )
    streamscale.split(path, "out", test_fraction=0.3)
    sides = pa.concat_tables(map(pq.read_table, ("out/train", "out/test")))
    assert sides.schema.types == pq.read_schema(path).types
    assert sorted(sides.to_pylist(), key=lambda row: row["row"]) == table.to_pylist()
    assert bool(parked) == is_too_wide


def lists_with(change, kind):
    lists = np.random.default_rng(0).integers(0, 100, (3000, 7)).tolist()
    lists[2500:2502] = change
    return pa.table({"v": pa.array(lists, kind), "row": np.arange(3000)})


FULL, LISTS = [[1] * 7] * 2, pa.list_(pa.float32())
WRITERS = {
    "V1": lambda t: write("in.parquet", t, data_page_size=999, data_page_version="1.0"),
    "V2 without statistics": lambda t: write(
        "in.parquet", t, data_page_size=999, data_page_version="2.0", write_statistics=False
    ),
    "plain": lambda t: write("in.parquet", t, use_dictionary=False, max_rows_per_page=400),
    "Polars": lambda t: pl.from_arrow(t).write_parquet("in.parquet", data_page_size=999),
    "DuckDB": lambda t: duckdb.from_arrow(t).write_parquet("in.parquet"),
}


@pytest.mark.parametrize("writer", WRITERS)
@pytest.mark.parametrize(
    ("change", "kind"),
    [
        (FULL, LISTS),
        (FULL, pa.list_(pa.field("element", pa.int8(), nullable=False), 7)),
        (FULL, pa.large_list(pa.uint64())),
        ([[1] * 6, [1] * 8], LISTS),
        ([None, [1] * 13], LISTS),
        ([[], [1] * 13], LISTS),
        ([[1] * 7, [None] * 7], LISTS),
    ],
)
def test_lists_come_from_their_pages_until_one_is_unlike_the_others(
    monkeypatch, writer, change, kind
):
    decoded = []
    monkeypatch.setattr(
        columns, "decode", lambda *a, **k: decoded.extend(a[3]) or decode.decode(*a, **k)
    )
    WRITERS[writer](lists_with(change, kind))
    with pa.OSFile("in.parquet") as source:
        footer, tuning = footer_of(source.read()), Tuning(page_rows=100)
        spans = columns.read_spans(source, footer, [0], ["v", "row"], 700, "in.parquet", tuning)
        found = pa.Table.from_batches(span.batch().select(["v", "row"]) for span in spans)
    assert found["v"].equals(pq.read_table("in.parquet")["v"])
    assert found.to_pylist() == lists_with(change, kind).to_pylist()
    assert ("v" in decoded) == (change is not FULL)


def test_a_list_may_go_on_in_the_next_page(monkeypatch):
    def as_older_writers_do(writer, lists):
        items = lists.flatten()
        continues = (np.arange(len(items)) % 7 > 0).astype(np.uint8)
        for at in range(0, len(items), 100):
            part, defined = items[at : at + 100], np.full_like(continues[at : at + 100], 3)
            levels = plain._packed(continues[at : at + 100], 1), plain._packed(defined, 3)
            writer._write_page(levels, len(part), part)

    monkeypatch.setattr(plain.PlainWriter, "_write_lists", as_older_writers_do)
    table = lists_with(FULL, LISTS)
    scaler = streamscale.fit(table, columns="v", method="none")
    streamscale.transform(write("in.parquet", table), scaler, "out.parquet")
    assert pq.read_table("out.parquet").to_pylist() == table.to_pylist()
    with pa.OSFile("out.parquet") as source:
        footer = footer_of(source.read())
        parts = list(list_parts(OpenGroup(source, footer, 0, footer.group(0)), 0, LISTS))
    assert len(parts) > 200 and pa.concat_arrays(parts).to_pylist() == table["v"].to_pylist()
