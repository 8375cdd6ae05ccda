"""Finds Delta, Iceberg and Hudi tables, whose folders also hold files that are no longer data."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from streamscale.core.errors import InputError, StorageError
from streamscale.storage import Location, for_each


class TableFormat(NamedTuple):
    name: str
    log: str  # the subfolder that says which files are live
    log_file: str | None  # what a file in it is called, if the subfolder's name proves nothing
    way_out: str


_FORMATS = (
    TableFormat(
        "a Delta",
        "_delta_log",
        None,
        "give the table's folder as the only data",
    ),
    TableFormat(
        "an Iceberg",
        "metadata",
        r"v?\d+(-[^/]*)?(\.gz)?\.metadata\.json(\.gz)?|version-hint\.text",
        "give its current metadata/*.metadata.json file as the only data",
    ),
    TableFormat(
        "a Hudi",
        ".hoodie",
        None,
        'in Spark run `spark.read.format("hudi").load(path).write.parquet(folder)`',
    ),
)


def is_delta_folder(location: Location) -> bool:
    with suppress(StorageError):  # listing it as files will name the cause
        log = (location / "_delta_log").stat()
        return log is not None and log.is_folder
    return False


def is_iceberg_metadata(location: Location) -> bool:
    return location.name.endswith((".metadata.json", ".metadata.json.gz"))


def tables_listed(files: Iterable[Location]) -> dict[Location, TableFormat]:
    """The tables whose logs are among these files. This asks nothing of a store."""
    logs = [(re.compile(rf"/{re.escape(f.log)}/({f.log_file or '.+'})$"), f) for f in _FORMATS]
    return {
        Location(file.path[: found.start()] or "/", file.store): kind
        for file in files
        for log, kind in logs
        if (found := log.search(file.path))
    }


def tables_among(folders: list[Location]) -> dict[Location, TableFormat]:
    """Those of these folders that have a table's log."""
    kinds = zip(folders, for_each(_format_of, folders), strict=True)
    return {folder: kind for folder, kind in kinds if kind}


def _format_of(folder: Location) -> TableFormat | None:
    for kind in _FORMATS:
        log = folder / kind.log
        with suppress(StorageError):  # the right to read data may not reach the folders above it
            if log.stat() and (
                kind.log_file is None or any(re.fullmatch(kind.log_file, n) for n in log.names())
            ):
                return kind
    return None


def refuse_tables(tables: dict[Location, TableFormat]) -> None:
    for folder, kind in tables.items():
        raise InputError(
            f"{folder} is {kind.name} table. Its files may hold deleted and replaced rows, so they "
            f"cannot be read as plain files. Export it to Parquet in another folder, or "
            f"{kind.way_out}."
        )
