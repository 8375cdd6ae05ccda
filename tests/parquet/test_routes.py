"""Every scan and write route, forced by `Tuning`, gives what the rewrites' `apply` gives."""

import json
import logging
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import pytest
from support import write

from streamscale.core.arrays import Tally
from streamscale.core.errors import InputError, SchemaError
from streamscale.core.rewrites import Mapped
from streamscale.engine import tables
from streamscale.engine.scan import plan_scan, scan_columns, scan_rows
from streamscale.engine.sides import divide
from streamscale.options import CsvOptions, RunOptions, WriteOptions
from streamscale.parquet.footer import footer_of
from streamscale.parquet.metadata import SPARK_SCHEMA
from streamscale.pipeline.job import Job
from streamscale.pipeline.rewrite import write_rewritten
from streamscale.publish.target import Target
from streamscale.sources.draws import ByRow
from streamscale.sources.mark import Mark
from streamscale.sources.needs import Needs
from streamscale.sources.sides import ByKey
from streamscale.sources.source import Source


class Halve:
    type, fills, from_origin = pa.float64(), False, None

    def __call__(self, values):
        return values.astype(np.float64) / 2


@dataclass
class Toy:
    inputs: tuple
    outputs: list
    keeps_input: bool
    function: object
    value_map: None = None

    def apply(self, columns, counts):
        counts[self.outputs[0].name] += len(columns[0])
        return self.function(*columns)


def toy(inputs, outputs, keeps_input, function):
    return Toy(tuple(inputs.split()), list(pa.schema(outputs)), keeps_input, function)


REWRITES = [
    toy("count", [("gap", pa.bool_(), False)], True, lambda count: [count.is_null()]),
    Mapped("count", Halve()),
    Mapped("delta", Halve()),
    toy("city", {"city": pa.int32()}, False, lambda city: [pc.utf8_length(city)]),
    toy(
        "price day",
        {"dated": pa.float64(), "label": pa.string()},
        False,
        lambda price, day: [pc.add(price, day.cast("float64")), day.cast(pa.string())],
    ),
    toy("day", {"next_day": pa.int64()}, True, lambda day: [pc.add(day, 1)]),
]
NAMES = ["row", "count", "gap", "dated", "label", "city", "delta", "note", "day", "next_day"]


def dataset(seed):
    """Writes two partitions, and gives their rows."""
    rng, parts = np.random.default_rng(seed), []
    for day in (1, 2):
        rows = int(rng.integers(2500, 4000))
        table = pa.table(
            {
                "row": np.arange(rows) + sum(map(len, parts)),
                "count": pa.array(rng.integers(0, 30, rows), mask=rng.random(rows) < 0.1),
                "price": rng.integers(0, 10**6, rows) / 4,
                "city": pa.array(["Oslo", "Quito", None]).take(rng.integers(0, 3, rows)),
                "delta": rng.integers(-999, 999, rows),
                "note": [f"note {n}" for n in rng.integers(0, 99, rows)],
            }
        )
        write(
            f"in/day={day}/0.parquet",
            table,
            row_group_size=int(rng.integers(1500, 2400)),
            max_rows_per_page=500,
            use_dictionary=["count", "city", "note"],
            column_encoding={"delta": "DELTA_BINARY_PACKED"},
            data_page_version=["1.0", "2.0"][seed % 2],
            compression=["zstd", "snappy", "none"][seed % 3],
        )
        parts.append(table.append_column("day", pa.array([day] * rows)))
    return pa.concat_tables(parts).combine_chunks()


def applied(table, rewrites):
    columns, counts = dict(zip(table.column_names, table.columns, strict=True)), Counter()
    for rewrite in rewrites:
        made = rewrite.apply([table[name].chunk(0) for name in rewrite.inputs], counts)
        columns |= zip((field.name for field in rewrite.outputs), made, strict=True)
    return pa.table(columns), counts


def job_for(data, out=None, workers=2):
    target = out and Target.table(out)
    return Job([Source(data)], CsvOptions(), RunOptions(workers=workers), target)


def rewritten(data, rewrites, out):
    with job_for(data, out) as job:
        snapshot = job.open(job.sources[0], Needs())
        counts = write_rewritten(snapshot, rewrites, Mark(), WriteOptions(), job)
        job.finish()
    return counts


def assert_same(found, expected):
    expected = expected.select(found.column_names)
    assert found.cast(expected.schema).equals(expected)


@pytest.fixture
def plans(monkeypatch):
    """The write plans that were made."""
    made, plan_write = [], tables.plan_write
    monkeypatch.setattr(tables, "plan_write", lambda *a: made.append(plan_write(*a)) or made[-1])
    return made


def routes_of(plan):
    return {choice.route for part in plan.parts for choice in plan.routes(part).values()}


class Total:
    """Sums of quarters are exact in any order."""

    def chunk(self, name, values):
        tallies = [v if isinstance(v, Tally) else Tally(v, np.ones(len(v))) for v in values]
        return np.array([[t.counts.sum(), t.values @ t.counts] for t in tallies] or [[0, 0]]).sum(0)

    def combine(self, name, first, second):
        return first + second


class RowList:
    def chunk(self, batches):
        return [row for batch in batches for row in batch.to_pylist()]

    def combine(self, first, second):
        return first + second


def rule_and_mask(table, seed):
    if seed % 2:
        rule = ByKey("note", pa.string(), 0.3, seed)
        return rule, rule.is_test(table["note"].chunk(0))
    return ByRow(0.3, seed), ByRow(0.3, seed).is_test(0, len(table))


LONG = {"page_rows": 1, "piece_values": 1}
SCANS = {
    "counted pages": (LONG | {"counted_values": 0}, False, {"pages", "stream"}),
    "expanded pages in bands": (LONG | {"band_values": 1}, False, {"pages", "stream"}),
    "pages of several files": ({"page_rows": 1, "counted_values": 0}, False, {"pages", "stream"}),
    "short groups": ({"piece_values": 1}, False, {"gather"}),
    "small pieces": ({}, False, {"gather"}),
    "a side of long groups": (LONG | {"block_rows": 700}, True, {"stream"}),
    "a side of small pieces": ({}, True, {"gather"}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", SCANS)
def test_every_scan_route_gives_the_same_statistics(tune, case, seed):
    thresholds, has_side, routes = SCANS[case]
    table, names = dataset(seed), ["count", "price", "delta", "day"]
    if has_side:
        rule, mask = rule_and_mask(table, seed)
        table = table.filter(mask == (seed > 0))
    tune(**thresholds)
    with job_for("in") as job:
        snapshot = job.open(job.sources[0], Needs())
        if has_side:
            snapshot = divide(snapshot, rule, job.scratch(), job.executor)[1 + (seed > 0)]
        plan = plan_scan(snapshot, snapshot.numbers(names), 2)
        found = scan_columns(plan, Total(), job.executor, "scan")
        by_rows = plan_scan(snapshot, snapshot.select(["city", "day"]), 2, by_rows=True)
        rows = scan_rows(by_rows, RowList(), job.executor, "scan")
    assert {choice.route for task in plan.tasks for choice in task.routes().values()} == routes
    assert (plan.bands > 1) == ("bands" in case) and found.rows == len(table)
    for name in names:
        assert list(found.columns[name]) == [f(table[name]).as_py() for f in (pc.count, pc.sum)]
    assert rows == table.select(["city", "day"]).to_pylist()


SMALL = {"piece_values": 1, "part_bytes": (1, 1), "batch_values": 1}
WRITES = {
    "maps": ({"reencode_rows": 700}, "out", REWRITES[1:3], {"copy", "map"}),
    "maps in bands": (SMALL | {"fragment_bytes": 1}, "out", REWRITES[1:3], {"copy", "map"}),
    "gathered groups": ({"gathered_groups": 1, "joined_rows": 0}, "out", REWRITES[1:3], {"gather"}),
    "tiniest groups": (
        {"gathered_groups": 1, "joined_rows": 1 << 20},
        "out",
        REWRITES[1:3],
        {"encode"},
    ),
    "gathered new columns": ({"gathered_groups": 1, "joined_rows": 0}, "out", REWRITES, {"encode"}),
    "splices": ({}, "out", REWRITES, {"copy", "map", "splice"}),
    "long splices": (SMALL | {"splice_bytes": 1}, "out", REWRITES, {"copy", "map", "splice"}),
    "keys become columns": (SMALL | {"group_bytes": 1}, "out.parquet", REWRITES, {"encode"}),
    "too wide to open": ({"open_bytes": 80_000}, "out.parquet", REWRITES, {"encode"}),
    "text": (SMALL, "out.csv", REWRITES, {"text"}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", WRITES)
def test_every_write_route_equals_apply(tune, plans, case, seed):
    thresholds, out, rewrites, routes = WRITES[case]
    expected, counts = applied(dataset(seed), rewrites)
    tune(**thresholds)
    with job_for("in", out, workers=16 if "bands" in case else 2) as job:
        snapshot = job.open(job.sources[0], Needs())
        assert write_rewritten(snapshot, rewrites, Mark(), WriteOptions(), job) == counts
        job.finish()
    assert routes_of(plans[0]) == routes
    assert any(part.bands for part in plans[0].parts) == ("bands" in case)
    found = pyarrow.csv.read_csv(out) if "csv" in out else pq.read_table(out)
    assert_same(found, expected)
    if rewrites is REWRITES:
        assert found.column_names == (NAMES if "." in out else [*NAMES[:-2], "next_day", "day"])
    if rewrites is REWRITES and "csv" not in out:
        files, wanted = out + "/*/*.parquet" * ("." not in out), pc.field("city") == 5
        wanted = len(expected.filter(wanted & (pc.field("dated") > 1e5)))
        assert len(duckdb.sql(f"FROM '{files}' WHERE city = 5 AND dated > 1e5")) == wanted
        chosen = pl.scan_parquet(files).filter(pl.col("city") == 5, pl.col("dated") > 1e5)
        assert len(chosen.collect()) == wanted


SPLITS = {
    "pages": (LONG | {"block_rows": 700}, REWRITES[1:3], {"split"}),
    "pages read twice": (LONG | {"held_bytes": 1, "block_rows": 64}, REWRITES[1:3], {"split"}),
    "pages in bands": (LONG | SMALL | {"fragment_bytes": 1}, REWRITES[1:3], {"split"}),
    "splices": (LONG | {"reencode_rows": 700}, REWRITES, {"split", "splice"}),
    "short groups": (SMALL, REWRITES, {"encode"}),
    "gathered groups": ({"gathered_groups": 1, "joined_rows": 0}, REWRITES[1:3], {"gather"}),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", SPLITS)
def test_every_split_route_applies_rewrites_to_both_sides(tune, plans, case, seed):
    (thresholds, rewrites, routes), table = SPLITS[case], dataset(seed)
    (rule, mask), (expected, counts) = rule_and_mask(table, seed), applied(table, rewrites)
    tune(**thresholds)
    with job_for("in", "out", workers=16 if "bands" in case else 2) as job:
        snapshot = job.open(job.sources[0], Needs())
        whole = divide(snapshot, rule, job.scratch(), job.executor).whole
        assert write_rewritten(whole, rewrites, Mark(), WriteOptions(), job) == counts
        job.finish()
    assert routes_of(plans[0]) == routes
    assert any(part.bands for part in plans[0].parts) == ("bands" in case)
    for side, rows in (("train", expected.filter(~mask)), ("test", expected.filter(mask))):
        assert_same(pq.read_table(f"out/{side}"), rows)
        files, wanted = f"out/{side}/*/*.parquet", pc.sum(pc.equal(rows["count"], 7)).as_py()
        assert len(duckdb.sql(f"FROM '{files}' WHERE count = 7")) == wanted
        assert len(pl.scan_parquet(files).filter(pl.col("count") == 7).collect()) == wanted


def chunk_bytes(path, name):
    content = Path(path).read_bytes()
    footer = footer_of(content)
    meta = footer.group(0).chunks[footer.outline.by_name[name].leaves.start].meta
    return content[slice(*footer.span(meta))]


@pytest.mark.parametrize("is_copied", [True, False])
def test_spliced_fragments_join_with_true_schema_copies(tune, plans, caplog, is_copied):
    frame = pd.DataFrame(
        {"city": pd.Categorical(["Oslo", "Quito"] * 50), "tags": [[1, 2]] * 100, "n": range(100)},
        index=pd.date_range("2024-01-01", periods=100, tz="Europe/Oslo", name="at"),
    )
    kinds = {"city": "string", "tags": "array", "n": "long", "at": "timestamp"}
    spark = {"fields": [{"name": name, "type": kind} for name, kind in kinds.items()]}
    table = pa.Table.from_pandas(frame)
    table = table.replace_schema_metadata(table.schema.metadata | {SPARK_SCHEMA: json.dumps(spark)})
    order = [pq.SortingColumn(2), pq.SortingColumn(0)]
    path = write("in.parquet", table, row_group_size=40, sorting_columns=order)
    outputs = {"is_oslo": pa.bool_(), "city": pa.float32()}
    encode = lambda c: [is_oslo := pc.equal(c, "Oslo"), is_oslo.cast("float32")]  # noqa: E731
    rewrites = [
        toy("city", outputs, False, encode),
        toy("at", {"day": pa.int64()}, True, lambda at: [pc.day(at)]),
    ]
    tune(**SMALL)
    caplog.set_level(logging.INFO, "streamscale")
    rewritten(path if is_copied else table, rewrites, "out.parquet")
    assert routes_of(plans[0]) == ({"copy", "splice"} if is_copied else {"encode"})
    found = pd.read_parquet("out.parquet")
    assert found.index.equals(frame.index) and list(found.day) == list(frame.index.day)
    assert list(found.city) == [1, 0] * 50 and found.city.dtype == "float32"
    metadata = pq.read_metadata("out.parquet")
    fields = json.loads(metadata.metadata[SPARK_SCHEMA])["fields"]
    assert [f["type"] for f in fields] == ["boolean", "float", "array", "long", "timestamp", "long"]
    if is_copied:
        assert chunk_bytes("out.parquet", "tags") == chunk_bytes(path, "tags")
        assert metadata.row_group(0).sorting_columns == (pq.SortingColumn(3),)
        assert "write: splice, for 3 column(s) of 3 piece(s)" in caplog.text


def test_an_int96_column_is_given_to_a_rewrite_as_times():
    times = pa.array([0, 86_400 * 10**9], pa.timestamp("ns"))
    write("in/k=1/0.parquet", {"at": times}, use_deprecated_int96_timestamps=True)
    for out in ("folder", "one.parquet", "one.csv"):
        rewritten("in", [toy("at", {"day": pa.int64()}, True, lambda at: [pc.day(at)])], out)
        found = pyarrow.csv.read_csv(out) if "csv" in out else pq.read_table(out)
        assert found["day"].to_pylist() == [1, 2] and found["at"].chunk(0).equals(times)


def test_an_output_may_not_take_a_name_or_replace_a_key():
    dataset(0)
    for name in ("note", "day"):
        with pytest.raises(SchemaError, match=f"more than one column named '?{name}"):
            rewritten("in", [toy("row", {name: pa.int64()}, True, None)], "out")
    with pytest.raises(InputError, match="partition key"):
        rewritten("in", [toy("day", {"code": pa.int64()}, False, None)], "out")


@pytest.mark.parametrize("splice_bytes", [1, 1 << 20])
def test_lists_and_categories_can_be_spliced(tune, splice_bytes):
    def spread(row):
        values = row.to_pylist()
        lists = pa.array([[n] * (n % 3) if n % 5 else None for n in values], pa.list_(pa.int64()))
        return [lists, pa.array([f"kind {n % 1500}" for n in values]).dictionary_encode()]

    outputs = {"list": pa.list_(pa.int64()), "kind": pa.dictionary(pa.int32(), pa.string())}
    rewrites = [toy("row", outputs, True, spread)]
    expected, _ = applied(dataset(0), rewrites)
    tune(splice_bytes=splice_bytes, batch_values=1)
    rewritten("in", rewrites, "out")
    for found in (pq.read_table("out"), pl.read_parquet("out").to_arrow()):
        assert found.to_pylist() == expected.to_pylist()
