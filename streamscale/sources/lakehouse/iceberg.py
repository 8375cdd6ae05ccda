"""Iceberg tables, through pyiceberg."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core.errors import UsageError, listing
from streamscale.sources.lakehouse import table as tables
from streamscale.sources.lakehouse.columns import FIELD_ID, Columns, bare
from streamscale.sources.lakehouse.table import Changes, Table, located
from streamscale.storage import Location

_S3_PROPERTIES = {  # pyiceberg's names, after "s3." or "client.", and pyarrow's
    "access-key-id": "access_key",
    "secret-access-key": "secret_key",
    "session-token": "session_token",
    "region": "region",
    "endpoint": "endpoint_override",
    "role-arn": "role_arn",
    "anonymous": "anonymous",
}


def from_metadata(file: Location, version: int | None) -> Table:
    name = f"{file} is an Iceberg table"
    tables.require_library("pyiceberg", "iceberg", name)
    from pyiceberg.catalog.noop import NoopCatalog
    from pyiceberg.io.pyarrow import PyArrowFileIO
    from pyiceberg.serializers import FromInputFile
    from pyiceberg.table import StaticTable

    settings = tables.s3_settings(file)
    io = PyArrowFileIO({f"s3.{k}": settings[v] for k, v in _S3_PROPERTIES.items() if v in settings})
    address = file.store.url(file.path) if file.store else file.path
    with tables.library_errors(name, file):
        # `from_metadata` would let the file's properties say where the credentials are sent.
        metadata = FromInputFile.table_metadata(io.new_input(address))
        table = StaticTable(("table",), metadata, address, io, NoopCatalog("none"))
    return _resolve(table, file, name, version)


def from_object(table: Any, version: int | None) -> Table:
    settings = {
        theirs: str(table.io.properties[prefix + ours])
        for prefix in ("client.", "s3.")
        for ours, theirs in _S3_PROPERTIES.items()
        if table.io.properties.get(prefix + ours)
    }
    folder = tables.with_s3_settings(located(table.location()), settings)
    return _resolve(table, folder, f"{folder} is an Iceberg table", version)


def _mapped_names(fields: Iterable[Any]) -> Iterator[tuple[int, tuple[str, ...]]]:
    for mapped in fields:
        yield mapped.field_id, tuple(mapped.names)
        yield from _mapped_names(mapped.fields)


def _array(schema: Any, field_id: int, values: list[Any]) -> pa.Array:
    from pyiceberg.io.pyarrow import schema_to_pyarrow

    values = [getattr(value, "bytes", value) for value in values]  # a UUID
    return pa.array(values, bare(schema_to_pyarrow(schema.find_type(field_id))))


def _columns(table: Any, schema: Any) -> Columns:
    from pyiceberg.io.pyarrow import schema_to_pyarrow
    from pyiceberg.schema import index_by_id

    defaults = {
        number: _array(schema, number, [column.initial_default])[0]
        for number, column in index_by_id(schema).items()
        if column.initial_default is not None
    }
    names = dict(_mapped_names(table.name_mapping() or ()))
    return Columns(schema_to_pyarrow(schema), FIELD_ID, True, names, defaults)


def _identities(spec: Any) -> dict[int, int]:
    """The place in a partition tuple of each column that partitions by its plain value."""
    places = enumerate(spec.fields)
    return {field.source_id: at for at, field in places if str(field.transform) == "identity"}


def _resolve(table: Any, like: Location, name: str, version: int | None) -> Table:
    if version is not None and table.snapshot_by_id(version) is None:
        newest = [str(snapshot.snapshot_id) for snapshot in reversed(table.snapshots())]
        raise UsageError(
            f"{like} has no snapshot {version}. Give --table-version one of its snapshot ids, "
            f"newest first: {listing(newest)}."
        )
    with tables.library_errors(name, like):
        scan = table.scan(snapshot_id=version)
        schema, snapshot, tasks = scan.projection(), scan.snapshot(), list(scan.plan_files())
        if others := {task.file.file_format.name for task in tasks} - {"PARQUET"}:
            raise tables.unreadable(name, f"it has {min(others)} data files")
        columns, specs = _columns(table, schema), table.specs()
        in_use = {task.file.spec_id for task in tasks} | {table.spec().spec_id}
        identities = {number: _identities(specs[number]) for number in in_use}
        top = {column.field_id: column.name for column in schema.fields}
        # A column is a key only if each file holds one value of it, and the manifests say which.
        # pyiceberg rounds doubles to float32 there.
        keys = {
            number: top[number]
            for number in identities[table.spec().spec_id]
            if number in top
            and all(number in places for places in identities.values())
            and tables.can_name_folders(kind := bare(columns.schema.field(top[number]).type))
            and kind != pa.float64()
        }
        rows = [
            {n: task.file.partition[at] for n, at in identities[task.file.spec_id].items()}
            for task in tasks
        ]
        values = {key: _array(schema, n, [row[n] for row in rows]) for n, key in keys.items()}
        folders = tables.key_folders(values, len(tasks))
        places = [located(task.file.file_path, like) for task in tasks]
        changes = {}
        for place, task, row in zip(places, tasks, rows, strict=True):
            others_known = (n for n in row if n in top and n not in keys and row[n] is not None)
            constants = tuple((n, _array(schema, n, [row[n]])[0]) for n in others_known)
            deletes = tuple(sorted(file.file_path for file in task.delete_files))
            if deletes or constants:
                changes[place] = Changes(deletes, constants)
    sizes = [task.file.file_size_in_bytes for task in tasks]
    files, by_place = (
        list(map(tables.live_file, places, sizes, folders)),
        dict(zip(places, tasks, strict=True)),
    )

    def deleted_rows(wanted: Sequence[Location]) -> Iterator[tuple[Location, np.ndarray]]:
        with tables.library_errors(name, like):
            yield from _deleted_rows(table.io, {place: by_place[place] for place in wanted})

    folder, number = located(table.location(), like), snapshot.snapshot_id if snapshot else -1
    key_names = tuple(keys.values())
    return Table("iceberg", folder, number, columns, key_names, True, files, changes, deleted_rows)


def _deleted_rows(io: Any, tasks: dict[Location, Any]) -> Iterator[tuple[Location, np.ndarray]]:
    """A mask for each delete file and data file. Each delete file is read once."""
    from pyiceberg.io.pyarrow import _read_deletes

    applies_to = defaultdict(list)
    for place, task in tasks.items():
        for delete_file in task.delete_files:
            applies_to[delete_file].append(place)
    for delete_file, places in applies_to.items():
        positions = _read_deletes(io, delete_file)
        for place in places:
            file = tasks[place].file
            if file.file_path in positions:
                mask = np.zeros(file.record_count, bool)
                mask[positions[file.file_path].to_numpy()] = True
                yield place, mask
