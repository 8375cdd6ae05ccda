"""Other writers' accounts of a table's columns: checked, and cut down to those that are kept."""

import json
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa

from streamscale.core.arrays import DTYPES, is_text
from streamscale.parquet.damage import METADATA_ERRORS, decoding

SPARK_SCHEMA = b"org.apache.spark.sql.parquet.row.metadata"
GEO = b"geo"
# Other writers' copies of the schema. Their readers fall back on Parquet's own.
OTHER_SCHEMAS = (b"parquet.avro.schema", b"avro.schema", b"iceberg.schema")
_SPARK_TYPES = {
    **{"float32": "float", "float64": "double", "int8": "byte", "int16": "short", "uint8": "short"},
    **{"int32": "integer", "uint16": "integer", "int64": "long", "uint32": "long"},
    "uint64": "decimal(20,0)",
}
_UNTYPED = {"pandas_type": "object", "numpy_type": "object", "metadata": None}
_UNIT = re.compile(r"(?<=\[)[mun]?s\b")


def spark_type(kind: pa.DataType) -> str | None:
    """Spark's name for a type of number, text or truth value."""
    if kind in DTYPES:
        return _SPARK_TYPES.get(DTYPES[kind].name)
    return "string" if is_text(kind) else "boolean" if kind == pa.bool_() else None


def check_metadata(metadata: Mapping[bytes, bytes]) -> None:
    """Check that pandas' and Spark's lists of columns have the form that we edit."""
    with decoding(METADATA_ERRORS):
        frame = _frame(metadata)
        columns, _ = frame["columns"], iter(frame["index_columns"])
        fields = json.loads(metadata.get(SPARK_SCHEMA, '{"fields": []}'))["fields"]
        if not all("name" in column for column in (*columns, *fields)):
            raise ValueError("its metadata lists a column without a name")


def disputed(one: Mapping[bytes, bytes], other: Mapping[bytes, bytes]) -> set[bytes]:
    """The keys on which two files differ, but for those that say how to read their columns."""
    keys = {key for key, _ in one.items() ^ other.items()} - {b"ARROW:schema", b"pandas", GEO}
    return {key for key in keys if not key.startswith(b"org.apache.spark.")}


class Labels(NamedTuple):
    """A pandas RangeIndex."""

    name: str | float | None
    values: range

    def part(self, start: int, stop: int) -> "Labels":
        return Labels(self.name, self.values[start:stop])


def stated_labels(metadata: Mapping[bytes, bytes]) -> Labels | None:
    """The range that pandas' metadata gives, unless that is the unnamed 0, 1, 2, …"""
    with suppress(*METADATA_ERRORS, OverflowError):
        [index] = json.loads(metadata[b"pandas"])["index_columns"]
        name, values = index["name"], range(index["start"], index["stop"], index["step"])
        if name is not None or values != range(len(values)):
            return Labels(str(name) if isinstance(name, list | dict) else name, values)
    return None


def relabelled(metadata: Mapping[bytes, bytes], labels: Labels | None) -> dict[bytes, bytes]:
    """What to replace, so that this range, or none, stands for one that was of other rows."""
    if labels is None and b'"range"' not in metadata.get(b"pandas", b""):
        return {}
    with decoding(METADATA_ERRORS):
        frame = _frame(metadata)
        index: list[object] = [name for name in frame["index_columns"] if isinstance(name, str)]
    if labels and not index:
        name, values = labels
        ends = {"start": values.start, "stop": values.stop, "step": values.step}
        index = [{"kind": "range", "name": name} | ends]
    return _with_frame({}, frame, index_columns=index)


def with_index(metadata: Mapping[bytes, bytes], column: str, name: object) -> dict[bytes, bytes]:
    """With a new column of int64 as pandas' index."""
    frame = _frame(metadata)
    entry = {"name": name, "field_name": column, "metadata": None}
    columns = [*frame["columns"], entry | {"pandas_type": "int64", "numpy_type": "int64"}]
    return _with_frame(metadata, frame, index_columns=[column], columns=columns)


def _frame(metadata: Mapping[bytes, bytes]) -> Any:
    stated = json.loads(metadata.get(b"pandas", "{}"))
    return {"index_columns": [], "column_indexes": [], "columns": []} | stated


def _with_frame(metadata: Mapping[bytes, bytes], frame: Any, **changes: Any) -> dict[bytes, bytes]:
    return {**metadata, b"pandas": json.dumps(frame | changes).encode()}


def pandas_entries(metadata: Mapping[bytes, bytes]) -> dict[str, Any]:
    """pandas' account of each column."""
    with suppress(*METADATA_ERRORS):
        return {_stored_name(column): column for column in _frame(metadata)["columns"]}
    return {}


def _stored_name(entry: Any) -> Any:
    return entry.get("field_name") or entry["name"]


def _has_nulls(entry: Any) -> bool:
    """Whether it names a type such as Int64, which writers put under either key."""
    kinds = (str(entry.get(key)) for key in ("numpy_type", "pandas_type"))
    return any(re.search("^U?Int|^Float|^boolean|pyarrow", kind) for kind in kinds)


def with_entries(
    metadata: Mapping[bytes, bytes], entries: Mapping[str, Sequence[Any]]
) -> dict[bytes, bytes]:
    """What to replace, so that pandas' account of each column holds where any of these did."""

    def common(old: Any) -> Any:
        first, *others = entries.get(_stored_name(old)) or [old]
        if first.get("pandas_type") == "categorical" and any(one != first for one in others):
            return old | _UNTYPED  # fastparquet would take one list of categories for all
        return max([first, *others], key=_has_nulls)

    frame = _frame(metadata)
    columns = list(map(common, frame["columns"]))
    return {} if columns == frame["columns"] else _with_frame({}, frame, columns=columns)


def undescribed(
    metadata: Mapping[bytes, bytes], types: Mapping[str, pa.DataType]
) -> dict[bytes, bytes]:
    """Without the accounts of columns that now have these types, so that readers go by the file."""
    kept = {k: v for k, v in metadata.items() if k not in (SPARK_SCHEMA, *OTHER_SCHEMAS)}
    if not types or b"pandas" not in kept:
        return kept if types else dict(metadata)
    frame, columns = _frame(kept), []
    for column in frame["columns"]:
        name = _stored_name(column)
        if name not in types:
            columns.append(column)
        elif pa.types.is_timestamp(types[name]) and _UNIT.search(str(column.get("numpy_type"))):
            # fastparquet keeps the zone nowhere else.
            finer = _UNIT.sub(types[name].unit, column["numpy_type"])
            columns.append(column | {"numpy_type": finer})
        elif name in frame["index_columns"]:  # which must have an entry
            columns.append(column | _UNTYPED)
    return _with_frame(kept, frame, columns=columns)


def narrowed(
    metadata: Mapping[bytes, bytes], kept: Collection[str], written: pa.Schema
) -> dict[bytes, bytes]:
    """pandas, Spark and GeoParquet metadata for `written`, of whose columns `kept` are old."""
    with decoding(METADATA_ERRORS):
        found = {
            key: json.loads(metadata[key])
            for key in (b"pandas", GEO, SPARK_SCHEMA)
            if key in metadata and kept
        }
        if frame := found.get(b"pandas"):
            frame["columns"] = [c for c in frame.get("columns", ()) if _stored_name(c) in kept]
            index = frame.get("index_columns", ())
            frame["index_columns"] = [n for n in index if not isinstance(n, str) or n in kept]
            levels = frame.get("column_indexes", ())
            if len(levels) != 1 or levels[0]["numpy_type"] not in ("str", "object"):
                frame["column_indexes"] = []  # the new columns' names are text
            frame["partition_columns"] = []
        if geo := found.pop(GEO, None):
            shapes = {name: column for name, column in geo["columns"].items() if name in kept}
            for column in shapes.values():
                column.pop("covering", None)  # it names another column
            if shapes:
                primary = geo["primary_column"]
                primary = primary if primary in shapes else next(iter(shapes))
                found[GEO] = geo | {"columns": shapes, "primary_column": primary}
        if row := found.get(SPARK_SCHEMA):
            old = {column["name"]: column for column in row["fields"] if column["name"] in kept}
            row["fields"] = [
                old.get(f.name)
                or {"name": f.name, "type": spark_type(f.type), "nullable": True, "metadata": {}}
                for f in written
            ]
            if not all(column["type"] for column in row["fields"]):
                del found[SPARK_SCHEMA]
    # These say which calendar the dates are in.
    spark = {k: v for k, v in metadata.items() if k.startswith(b"org.apache.spark.") and kept}
    spark.pop(SPARK_SCHEMA, None)
    return spark | {key: json.dumps(value).encode() for key, value in found.items()}
