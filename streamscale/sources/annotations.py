"""Finds columns that are stored as plain numbers, but that their writer gave another meaning."""

import json
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import pyarrow as pa

from streamscale.parquet.metadata import SPARK_SCHEMA

EXTENSION = b"ARROW:extension:name"  # stays on a field whose type no imported library has claimed


def _pandas(frame: Any) -> Iterator[str]:
    for column in frame["columns"]:
        if str(column["numpy_type"]).startswith("period["):
            yield column.get("field_name") or column["name"]


def _spark(row: Any) -> Iterator[str]:
    for column in row["fields"]:
        kind = column["type"]
        if isinstance(kind, dict) or kind.startswith(("interval", "time", "date")):
            yield column["name"]


def _avro(record: Any) -> Iterator[str]:
    for column in record["fields"]:
        kinds = column["type"] if isinstance(column["type"], list) else [column["type"]]
        if any(isinstance(kind, dict) and "logicalType" in kind for kind in kinds):
            yield column["name"]


_WRITERS: dict[bytes, Callable[[Any], Iterator[str]]] = {
    b"pandas": _pandas,
    SPARK_SCHEMA: _spark,
    b"parquet.avro.schema": _avro,
    b"avro.schema": _avro,
}


def annotated_columns(schema: pa.Schema) -> set[str]:
    """The columns that hold periods, intervals, times or extension types."""
    noted: set[str] = set()
    for key, content in (schema.metadata or {}).items():
        if key in _WRITERS:
            # A note that cannot be read says nothing about the columns.
            with suppress(ValueError, LookupError, TypeError, AttributeError):
                noted.update(_WRITERS[key](json.loads(content)))
    # These notes are about integers, and outlive a column that was since converted to floats.
    return {
        field.name
        for field in schema
        if EXTENSION in (field.metadata or ())
        or (field.name in noted and pa.types.is_integer(field.type))
    }
