"""Retypes, adds and drops columns in every place where a file records them."""

import base64
import binascii
import json
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import DTYPES
from streamscale.core.version import __version__
from streamscale.parquet import structs as s
from streamscale.parquet.damage import ARROW_ERRORS, METADATA_ERRORS, decoding
from streamscale.parquet.footer import outline_for
from streamscale.parquet.metadata import GEO, OTHER_SCHEMAS, SPARK_SCHEMA, narrowed, spark_type
from streamscale.parquet.outline import Outline

ARROW_SCHEMA, _PANDAS = b"ARROW:schema", b"pandas"

Types = Mapping[str, pa.DataType]
Layout = tuple[tuple[str, ...], tuple[pa.Field, ...]]  # the output's columns, and the new ones


def arrow_copy(encoded: bytes) -> pa.Schema:
    """The schema that an Arrow writer left in the footer."""
    with decoding((*ARROW_ERRORS, binascii.Error)):
        schema = pa.ipc.read_schema(pa.py_buffer(base64.b64decode(encoded)))
        "".join(schema.names)  # pyarrow decodes names only when asked for them
    return schema


def retyped_schema(schema: pa.Schema, types: Types) -> pa.Schema:
    fields = [f.with_type(types[f.name]) if f.name in types else f for f in schema]
    return pa.schema(fields, _retyped_metadata(schema.metadata or {}, types))


def _retyped_metadata(metadata: Mapping[bytes, bytes], types: Types) -> dict[bytes, bytes]:
    if not types:
        return dict(metadata)
    patched = {key: value for key, value in metadata.items() if key not in OTHER_SCHEMAS}
    if _PANDAS in patched:
        frame = json.loads(patched[_PANDAS])
        for column in frame.get("columns", ()):
            if (kind := types.get(column.get("field_name") or column["name"])) is not None:
                name, before = DTYPES[kind].name, column.get("numpy_type") or ""
                column.update(pandas_type=name, numpy_type=name, metadata=None)
                if before.endswith("[pyarrow]"):
                    column["numpy_type"] = f"{kind}[pyarrow]"
                elif before[:1].isupper():  # pandas' nullable types
                    column["numpy_type"] = name.capitalize().replace("Ui", "UI")
        patched[_PANDAS] = json.dumps(frame).encode()
    if SPARK_SCHEMA in patched:
        row = json.loads(patched[SPARK_SCHEMA])
        for column in row["fields"]:
            if column["name"] in types:
                column["type"] = spark_type(types[column["name"]])
        patched[SPARK_SCHEMA] = json.dumps(row, separators=(",", ":")).encode()
    return patched


def _number_element(old: Any, dtype: np.dtype) -> bytes:
    """A flat column's schema element, for numbers of another type."""
    element = s.make(s.Element, name=old.name, repetition=old.repetition, field_id=old.field_id)
    element.type, stored = s.STORED_NUMBERS[dtype]
    if dtype.kind == "u" or dtype != stored:
        is_signed = dtype.kind == "i"
        element.converted_type = (
            (s.INT_8 if is_signed else s.UINT_8) + dtype.itemsize.bit_length() - 1
        )
        integer = s.make(s.IntegerType, bits=8 * dtype.itemsize, is_signed=is_signed)
        element.logical = s.make(s.Logical, type10=integer)
    return s.encode(element)


@lru_cache(maxsize=16)
def retyped_outline(
    outline: Outline,
    new_types: tuple[tuple[str, pa.DataType], ...],
    new_metadata: tuple[tuple[bytes, bytes], ...],
) -> Outline:
    """Of `new_metadata`, a key with an empty value is removed."""
    types = dict(new_types)
    elements, tail = list(outline.elements), outline.read_tail()
    if b"fastparquet" in (tail.created_by or b""):
        # Under its name fastparquet assumes its own page layout, and misreads any other.
        tail.created_by = f"streamscale version {__version__}".encode()
    for name, kind in new_types:
        column = outline.by_name[name]
        elements[column.position] = _number_element(column.element, DTYPES[kind])
        if tail.column_orders:
            tail.column_orders[column.leaves.start] = s.make(s.ColumnOrder, by_type=s.Opaque())

    def restated(metadata: Mapping[bytes, bytes]) -> dict[bytes, bytes]:
        new = dict(new_metadata)
        return {key: value for key, value in {**metadata, **new}.items() if new.get(key) != b""}

    with decoding(METADATA_ERRORS):
        key_values = _retyped_metadata(restated(outline.key_values), types)
    if ARROW_SCHEMA in key_values:
        stored = arrow_copy(key_values[ARROW_SCHEMA])
        stored = retyped_schema(stored.with_metadata(restated(stored.metadata or {})), types)
        key_values[ARROW_SCHEMA] = base64.b64encode(stored.serialize())
    return outline.with_columns(elements, tail, key_values)


def _rearranged_metadata(
    metadata: Mapping[bytes, bytes], written: pa.Schema, made: pa.Schema
) -> dict[bytes, bytes]:
    stale = (*OTHER_SCHEMAS, _PANDAS, GEO, SPARK_SCHEMA)
    others = {key: value for key, value in metadata.items() if key not in stale}
    return others | narrowed(metadata, set(written.names) - set(made.names), written)


def rearranged_schema(schema: pa.Schema, names: Sequence[str], made: pa.Schema) -> pa.Schema:
    """The columns `names`, from `made` or else from `schema`, with metadata to match."""
    fields = {field.name: field for field in (*schema, *made)}
    written, metadata = pa.schema([fields[name] for name in names]), schema.metadata or {}
    metadata = _rearranged_metadata(metadata, written, made) if made else metadata
    return written.with_metadata(metadata)


@lru_cache(maxsize=16)
def rearranged_outline(outline: Outline, layout: Layout) -> tuple[Outline, list[int]]:
    """The outline of a layout, and each chunk's source: i for an old one, ~i for a new one."""
    names, made = layout[0], pa.schema(layout[1])
    new, tail = outline_for(made), outline.read_tail()
    root = s.Cursor(outline.elements[0]).read(s.Element)
    root.children = len(names)
    elements, sources = [s.encode(root)], []
    for name in names:
        origin = new if name in new.by_name else outline
        elements += origin.elements_of[name]
        sources += [~leaf if origin is new else leaf for leaf in origin.by_name[name].leaves]
    if orders := tail.column_orders:
        by_type = s.make(s.ColumnOrder, by_type=s.Opaque())
        tail.column_orders = [orders[leaf] if leaf >= 0 else by_type for leaf in sources]
    written = rearranged_schema(outline.schema.remove_metadata(), names, made)
    key_values = _rearranged_metadata(outline.key_values, written, made)
    if ARROW_SCHEMA in key_values:
        stored = rearranged_schema(arrow_copy(key_values[ARROW_SCHEMA]), names, made)
        key_values[ARROW_SCHEMA] = base64.b64encode(stored.serialize())
    return outline.with_columns(elements, tail, key_values), sources
