"""Writes Iceberg tables for the tests."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg import manifest
from pyiceberg.catalog.sql import SqlCatalog
from pyiceberg.typedef import Record
from pyiceberg.utils.concurrent import ExecutorFactory


def iceberg_table(rows, properties=None, warehouse=None, **settings):
    here = Path(f"catalog-{os.urandom(4).hex()}").absolute()
    warehouse = warehouse or here.as_uri()
    catalog = SqlCatalog("test", uri=f"sqlite:///{here}.db", warehouse=warehouse, **settings)
    catalog.create_namespace("shop")
    table = catalog.create_table("shop.sales", rows.schema, properties=properties or {})
    if len(rows):
        table.append(rows)
    return table


def delete_positions(table, data_file, positions):
    """Commit a position delete file, as Spark does. pyiceberg reads them but writes none."""
    rows = {"file_path": [data_file] * len(positions), "pos": pa.array(positions, pa.int64())}
    commit_deletes(table, pa.table(rows), content=manifest.DataFileContent.POSITION_DELETES)


def commit_deletes(table, rows, **described):
    path = Path(f"deletes-{os.urandom(4).hex()}.parquet").absolute()
    pq.write_table(rows, path)
    file = manifest.DataFile.from_args(
        file_path=str(path),
        file_format=manifest.FileFormat.PARQUET,
        partition=Record(),
        record_count=len(rows),
        file_size_in_bytes=path.stat().st_size,
        **described,
    )
    with table.transaction() as transaction, transaction.update_snapshot().fast_append() as append:
        append.append_data_file(file)


@pytest.fixture(autouse=True)
def without_iceberg_threads():
    """pyiceberg's pool would keep the jobs of later tests from forking."""
    yield
    if pool := ExecutorFactory._instance:
        pool.shutdown()
        ExecutorFactory._instance = None
