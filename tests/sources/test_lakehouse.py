"""Delta and Iceberg tables, against what their libraries read."""

import json
import logging
import shutil
import sys
from datetime import UTC, date, datetime
from pathlib import Path

import deltalake
import numpy as np
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from lakehouse import commit_deletes, delete_positions, iceberg_table, without_iceberg_threads  # noqa: F401
from pyiceberg.manifest import DataFileContent
from pyiceberg.transforms import BucketTransform
from pyiceberg.types import DoubleType, LongType, StringType
from support import mixed_table, reference, write

import streamscale
from streamscale import StreamscaleError
from streamscale.pipeline.jobs import tables as jobs


def rows_of(table):
    return sorted(table.select(sorted(table.column_names)).to_pylist(), key=repr)


def delta_rows(path, version=None):
    return pa.table(DeltaTable(path, version).scan())


def assert_agrees(data, expected, column="price", **options):
    """The statistics and each kind of output hold just the expected rows."""
    scaler = streamscale.fit(data, columns=column, **options)
    values = expected[column].drop_null().to_numpy().astype(float)
    assert scaler.rows == len(expected)
    assert scaler.statistics[column].mean == pytest.approx(values.mean())
    same = streamscale.fit(data, columns=column, method="minmax", range=(0, 1), **options)
    assert (same.statistics[column].min, same.statistics[column].max) == (min(values), max(values))
    scaled = scaler.transform(pa.table({column: expected[column]}))[column]
    expected = expected.set_column(expected.column_names.index(column), column, scaled)
    for out in ("out.parquet", "out"):
        streamscale.transform(data, scaler, out, overwrite=True, **options)
        files = ds.dataset(out, partitioning="hive")
        assert len({file.physical_schema.remove_metadata() for file in files.get_fragments()}) == 1
        stored = next(files.get_fragments()).physical_schema.names
        keys = pa.schema(f for f in expected.schema if f.name not in stored)
        keys = pa.schema(f.with_type(pa.string()) if "string" in str(f.type) else f for f in keys)
        found = ds.dataset(out, partitioning=ds.partitioning(keys, flavor="hive")).to_table()
        assert rows_of(found) == rows_of(expected)


@pytest.mark.parametrize(
    ("name", "column", "rows"),
    [
        ("simple_table", "id", 3),
        ("table-with-dv-small", "value", 8),
        ("delta-0.8.0-special-partition", "y", 2),
        ("delta-1.2.1-only-struct-stats", "integer", 12),
    ],
)
def test_tables_that_spark_wrote(name, column, rows):
    expected = delta_rows(reference("delta") / name)
    assert len(expected) == rows
    assert_agrees(reference("delta") / name, expected, column)


@pytest.mark.parametrize("keys", [None, ["city"]])
def test_each_version_of_a_delta_table(keys):
    write_deltalake("t", mixed_table(50), partition_by=keys)
    write_deltalake("t", mixed_table(60, 1), mode="overwrite")
    write_deltalake("t", mixed_table(70, 2), mode="append")
    DeltaTable("t").delete("price < 15")
    DeltaTable("t").create_checkpoint()
    wider = mixed_table(9, 3).append_column("new", pa.array(range(9)))
    write_deltalake("t", wider, mode="append", schema_mode="merge")
    for version in (0, 3):
        assert_agrees("t", delta_rows("t", version), table_version=version)
    assert_agrees("t", delta_rows("t"), workers=2)
    assert_agrees("t", delta_rows("t"), "new")
    assert_agrees(DeltaTable("t", 1), delta_rows("t", 1))
    with pytest.raises(StreamscaleError, match="no version 9.*up to 4"):
        streamscale.fit("t", table_version=9)


def test_every_command_reads_a_table_as_it_reads_the_same_rows(cli):
    write_deltalake("t", mixed_table(300))
    DeltaTable("t").delete("price < 15")
    write("plain.parquet", delta_rows("t"))
    results = []
    for data in ("t", "plain.parquet"):
        run = f"run-{data[0]}"
        cli("run", data, "-o", run, "--target", "y", "--key", "id", "--test-fraction", 0.2)
        cli("split", data, "-o", f"{run}-sides", "--key", "id", "--test-fraction", 0.2)
        scaler, model = f"{run}/scaler.json", f"{run}/model.json"
        shown = [
            cli("describe", data, "--json").stdout,
            cli("drift", data, "--scaler", scaler, "--json").stdout,
            cli("evaluate", data, "--model", model, "--json").stdout,
            cli("predict", data, "--model", model, "-o", "-").stdout,
        ]
        batches = [target.tolist() for _, target in streamscale.batches(data, scaler, target="y")]
        results.append([shown, batches, pq.read_table(f"{run}-sides/test")["id"].to_pylist()])
    assert results[0] == results[1]


def test_the_scaler_records_the_version():
    for seed in range(2):
        write_deltalake("t", mixed_table(50, seed), mode="append")
    record = {"format": "delta", "location": str(Path("t").absolute())}
    streamscale.fit("t", out="scaler.json")
    assert streamscale.Scaler.load("scaler.json").tables == (record | {"version": 1},)
    outcome = streamscale.run("t", "run", test_fraction=0.3, table_version=0)
    assert outcome.scaler.tables == (record | {"version": 0},)


def test_live_files_are_copied_page_by_page(caplog):
    write_deltalake("delta", mixed_table(50), partition_by=["city"])
    iceberg, partitioned = iceberg_table(mixed_table(50)), iceberg_table(mixed_table(0))
    partitioned.update_spec().add_identity("city").commit()
    partitioned.append(mixed_table(300_000))
    for data in ("delta", iceberg, partitioned):
        caplog.clear()
        with caplog.at_level(logging.INFO, "streamscale"):
            streamscale.transform(data, streamscale.fit(data), "out", overwrite=True)
        assert "write: map" in caplog.text and "write: encode" not in caplog.text
    found = pq.read_table("out").sort_by("id")
    assert found["city"].to_pylist() == mixed_table(300_000)["city"].to_pylist()
    assert found["y"].to_numpy().std(ddof=1) == pytest.approx(1)


def test_partition_values_keep_their_types():
    table = pa.table(
        {
            "price": [1.0, 2, 4],
            "code": ["007", "a=b/c %20", None],
            "day": [date(2024, 1, 31), None, date(1, 1, 1)],
            "open": [True, False, None],
            "at": pa.array([datetime(2024, 1, 1, 5, tzinfo=UTC)] * 3, pa.timestamp("us", "UTC")),
            "shard": pa.array([1, -2, 3], pa.int16()),
        }
    )
    write_deltalake("t", table, partition_by=table.column_names[1:])
    assert list(streamscale.fit("t").scaled) == ["price"]
    assert_agrees("t", delta_rows("t"))


def commit(path, *actions):
    log = Path(path, "_delta_log")
    log.mkdir(exist_ok=True, parents=True)
    (log / f"{len(list(log.glob('*.json'))):020}.json").write_text(
        "\n".join(map(json.dumps, actions))
    )


def metadata(fields, keys=(), **configuration):
    schema = json.dumps({"type": "struct", "fields": fields})
    stored = {"provider": "parquet", "options": {}}
    return {
        "metaData": {"id": "1", "format": stored, "schemaString": schema}
        | {"partitionColumns": list(keys), "configuration": configuration}
    }


def added(path, name, values):
    size = Path(path, name).stat().st_size
    file = {"path": name, "partitionValues": values, "size": size}
    return {"add": file | {"modificationTime": 0, "dataChange": True}}


@pytest.mark.parametrize("mode", ["name", "id"])
def test_renamed_delta_columns(mode):
    def field(name, number, kind):
        mapping = {"id": number, "physicalName": f"col-{number}"}
        notes = {f"delta.columnMapping.{key}": value for key, value in mapping.items()}
        return {"name": name, "type": kind, "nullable": True, "metadata": notes}

    def stored(number, kind):
        return pa.field(f"col-{number}", kind, metadata={"PARQUET:field_id": str(number)})

    inner = pa.struct([stored(4, pa.int64()), stored(5, pa.int64())])
    schema = pa.schema([stored(1, pa.float64()), stored(2, pa.float64()), stored(3, inner)])
    columns = [[1.0, 2, 4], [7.0, 8, 9], [{"col-4": 1, "col-5": 2}, None, {"col-4": 3}]]
    write("t/ab/0.parquet", pa.table(columns, schema=schema))
    point = {"type": "struct", "fields": [field("b", 5, "long"), field("a", 7, "long")]}
    fields = [field("price", 2, "double"), field("point", 3, point), field("shop", 6, "string")]
    settings = {"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "7"}
    protocol = {"protocol": {"minReaderVersion": 2, "minWriterVersion": 5}}
    file = added("t", "ab/0.parquet", {"col-6": "Oslo"})
    commit("t", protocol, metadata(fields, ["shop"], **settings), file)
    assert delta_rows("t")["price"].to_pylist() == [7, 8, 9]
    assert_agrees("t", delta_rows("t"))


def test_an_unknown_feature_is_refused_by_name():
    write_deltalake("t", mixed_table(5))
    features = {"readerFeatures": ["hologram"], "writerFeatures": ["hologram"]}
    commit("t", {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7} | features})
    with pytest.raises(StreamscaleError, match="hologram"):
        streamscale.fit("t")
    assert streamscale.fit("t", table_version=0).rows == 5


def test_a_commit_during_a_job_changes_nothing(monkeypatch):
    write_deltalake("t", mixed_table(50))
    scaler, write_scaled = streamscale.fit("t"), jobs.write_scaled

    def after_a_commit(*arguments):
        write_deltalake("t", mixed_table(7, 1), mode="overwrite")
        return write_scaled(*arguments)

    monkeypatch.setattr(jobs, "write_scaled", after_a_commit)
    streamscale.transform("t", scaler, "out")
    assert pq.read_table("out")["id"].to_pylist() == list(range(50))


def test_what_is_refused(monkeypatch):
    write_deltalake("lake/t", mixed_table(9), partition_by=["city"])
    write("plain.parquet", mixed_table(9))
    scaler = streamscale.fit("lake/t")
    for data in ("lake", "lake/t/city=Oslo", "lake/t/*/*.parquet", ["lake/t", "plain.parquet"]):
        with pytest.raises(StreamscaleError, match="folder as the only data"):
            streamscale.fit(data)
    with pytest.raises(StreamscaleError, match="lies inside the input"):
        streamscale.transform("lake/t", scaler, "lake/t/scaled")
    with pytest.raises(StreamscaleError, match="both training and test"):
        streamscale.run("lake/t", "run", test=DeltaTable("lake/t"))
    with pytest.raises(StreamscaleError, match="only to a Delta or Iceberg"):
        streamscale.fit("plain.parquet", table_version=0)
    shutil.rmtree("lake/t/city=Oslo")
    with pytest.raises(StreamscaleError, match="is gone"):
        streamscale.fit("lake/t")
    deltalake.DeltaTable("lake/t").delete()
    with pytest.raises(StreamscaleError, match="has no rows"):
        streamscale.fit("lake/t")
    monkeypatch.setitem(sys.modules, "deltalake", None)
    with pytest.raises(StreamscaleError, match=r'pip install "\.\[delta\]"'):
        streamscale.fit("lake/t")


def test_each_snapshot_of_an_iceberg_table(cli):
    table = iceberg_table(mixed_table(50))
    first = table.current_snapshot().snapshot_id
    table.overwrite(mixed_table(60, 1))
    table.append(mixed_table(70, 2))
    table.delete("price < 15")
    assert_agrees(table, table.scan().to_arrow())
    with table.update_schema() as update:
        update.rename_column("y", "old")
        update.delete_column("count")
        update.update_column("ratio", DoubleType())
    with table.update_schema() as update:
        update.add_column("count", LongType())
        update.add_column("y", DoubleType())
    table.append(table.scan().to_arrow().slice(0, 5).set_column(6, "y", pa.array([1.0] * 5)))
    assert_agrees(table.metadata_location, table.scan().to_arrow())
    assert_agrees(table, table.scan(snapshot_id=first).to_arrow(), table_version=first)
    cli("describe", table.metadata_location)
    cli("fit", table.metadata_location, "-o", "scaler.json", "--table-version", first)
    with pytest.raises(
        StreamscaleError, match=f"no snapshot 5.*{table.snapshots()[-1].snapshot_id}"
    ):
        streamscale.fit(table, table_version=5)
    with pytest.raises(StreamscaleError, match=r"metadata\.json file as the only data"):
        streamscale.fit(table.location())


def test_a_column_that_is_dropped_and_added_again_is_empty():
    table = iceberg_table(pa.table({"price": [1.0, 2], "note": ["a", "b"]}))
    table.update_schema().delete_column("note").commit()
    table.update_schema().add_column("note", StringType()).commit()
    table.append(pa.table({"price": [5.0], "note": ["c"]}))
    assert table.scan().to_arrow()["note"].null_count == 2
    assert_agrees(table, table.scan().to_arrow())


def test_nested_iceberg_fields_follow_their_ids():
    point = pa.struct([("a", pa.int32()), ("b", pa.string())])
    one = {"a": 1, "b": "x"}
    data = {
        "price": [1.0, 2, 4],
        "point": pa.array([one, None, one], point),
        "points": pa.array([[one, one], [], [one]], pa.list_(point)),
        "named": pa.array([[("k", one)], None, []], pa.map_(pa.string(), point)),
    }
    table = iceberg_table(pa.table(data))
    with table.update_schema() as update:
        for parent in (("point",), ("points", "element"), ("named", "value")):
            update.rename_column((*parent, "b"), "c")
            update.add_column((*parent, "d"), LongType())
    assert_agrees(table, table.scan().to_arrow())


def test_iceberg_partitions_and_added_files():
    table = iceberg_table(mixed_table(0))
    table.update_spec().add_identity("city").commit()
    table.append(mixed_table(50))
    assert_agrees(table, table.scan().to_arrow())
    assert Path("out/city=Oslo").is_dir()
    table.update_spec().remove_field("city").commit()
    table.add_files([str(Path(write("more.parquet", mixed_table(9, 1))).absolute())])
    table.update_schema().rename_column("y", "z").commit()
    table.update_spec().add_field("id", BucketTransform(2), "bucket").commit()
    assert_agrees(table, table.scan().to_arrow())


def test_iceberg_equality_deletes_are_refused():
    table = iceberg_table(mixed_table(50))
    key, content = table.schema().find_field("id").field_id, DataFileContent.EQUALITY_DELETES
    commit_deletes(table, pa.table({"id": [3]}), content=content, equality_ids=[key])
    with pytest.raises(StreamscaleError, match="equality deletes"):
        streamscale.fit(table)


def test_iceberg_position_deletes(tune):
    tune(piece_values=600)
    table = iceberg_table(mixed_table(500), {"write.parquet.row-group-limit": "70"})
    [task] = table.scan().plan_files()
    table.append(mixed_table(30, 1))
    delete_positions(table, task.file.file_path, range(60, 150))
    delete_positions(table, task.file.file_path, np.arange(0, 500, 7))
    assert len(table.scan().to_arrow()) == 530 - 90 - 72 + 13
    assert_agrees(table, table.scan().to_arrow())
    live = table.scan().to_arrow()["id"].to_pylist()
    for options in ({}, {"key": "id"}):
        streamscale.run(table, "run", test_fraction=0.3, target="y", overwrite=True, **options)
        sides = [pq.read_table(f"run/{side}")["id"].to_pylist() for side in ("train", "test")]
        assert sorted(sides[0] + sides[1]) == sorted(live) and 100 < len(sides[1]) < 140


def test_iceberg_partitions_of_doubles_are_not_rounded():
    rows = pa.table({"price": [1.0, 2.0], "rate": [0.1, 1e20]})
    table = iceberg_table(rows[:0])
    with table.update_spec() as spec:
        spec.add_identity("rate")
    table.append(rows)
    assert_agrees(table, rows)
