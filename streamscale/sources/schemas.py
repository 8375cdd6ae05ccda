"""One schema for files that differ, and batches that conform to it."""

import json
import re
from collections import Counter
from collections.abc import Container, Mapping, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError, listing
from streamscale.core.nested import without_views
from streamscale.parquet.metadata import SPARK_SCHEMA, check_metadata, undescribed
from streamscale.parquet.retype import retyped_schema
from streamscale.parquet.structs import blaming

NULL_KEY = "__HIVE_DEFAULT_PARTITION__"
ROW_NUMBERS = "__index_level_0__"
_NUMBER_KEYS = {"(?i)true|false": pa.bool_(), r"-?[0-9]+(\.[0-9]+)?": pa.float64()}


def check_names(names: Sequence[str], where: object) -> None:
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if count > 1]
        raise SchemaError(
            f"{where} has more than one column named {listing(repeated)}. Rename them."
        )


def unify(schemas: Sequence[tuple[str, pa.Schema]]) -> pa.Schema:
    """A schema wide enough for each (file, schema), in the first one's column order."""
    with blaming(schemas[0][0]):
        check_metadata(schemas[0][1].metadata or {})
    schemas = _without_row_numbers(schemas)
    first_file, first = schemas[0]
    fields = {field.name: field for field in first}
    typed_by = dict.fromkeys(fields, first_file)
    for file, schema in schemas[1:]:
        for name in sorted(fields.keys() ^ set(schema.names)):
            has, lacks = (first_file, file) if name in fields else (file, first_file)
            is_index = name in _pandas_index(first if name in fields else schema)
            advice = (
                "It is a pandas index: save every file with `to_parquet(index=True)`."
                if is_index
                else "Give every file the same columns."
            )
            raise SchemaError(f"{lacks} has no column {name!r}, which {has} has. {advice}")
        for field in schema:
            old = fields[field.name]
            kind = wider(old.type, field.type)
            if kind is None:
                raise SchemaError(
                    f"Column {field.name!r} is {old.type} in {typed_by[field.name]} but "
                    f"{field.type} in {file}. Give it one type."
                )
            if kind != old.type:
                typed_by[field.name] = file
            fields[field.name] = old.with_type(kind).with_nullable(old.nullable or field.nullable)
    metadata = first.metadata or {}
    if fields != {field.name: field for field in first}:
        # Spark's and pandas' copies of the first file's schema would now be false.
        widened = {f.name: fields[f.name].type for f in first if f.type != fields[f.name].type}
        numeric = {name: kind for name, kind in widened.items() if kind in arrays.DTYPES}
        others = {name: kind for name, kind in widened.items() if name not in numeric}
        metadata = undescribed(retyped_schema(first, numeric).metadata or {}, others)
        metadata.pop(SPARK_SCHEMA, None)
    return pa.schema(fields.values(), metadata)


def _pandas_index(schema: pa.Schema) -> list[object]:
    try:
        return list(json.loads((schema.metadata or {})[b"pandas"])["index_columns"])
    except (ValueError, LookupError, TypeError):
        return []


def _without_row_numbers(
    schemas: Sequence[tuple[str, pa.Schema]],
) -> Sequence[tuple[str, pa.Schema]]:
    """Drop pandas' row numbers if some files lack them: it stores only those with gaps."""
    if all(ROW_NUMBERS in schema.names for _, schema in schemas):
        return schemas

    def without(schema: pa.Schema) -> pa.Schema:
        at = schema.get_field_index(ROW_NUMBERS)
        if at < 0 or not pa.types.is_integer(schema.types[at]):
            return schema
        if _pandas_index(schema) != [ROW_NUMBERS]:
            return schema
        frame = json.loads(schema.metadata[b"pandas"]) | {"index_columns": []}
        frame["columns"] = [c for c in frame["columns"] if c.get("field_name") != ROW_NUMBERS]
        metadata = schema.metadata | {b"pandas": json.dumps(frame).encode()}
        return schema.remove(at).with_metadata(metadata)

    return [(file, without(schema)) for file, schema in schemas]


def wider(one: pa.DataType, other: pa.DataType) -> pa.DataType | None:
    if one == other:
        return one
    if arrays.is_text(one) and arrays.is_text(other):
        return pa.large_string()
    pair = [without_views(arrays.plain_type(kind)) for kind in (one, other)]
    if all(map(arrays.is_numeric, pair)) and sum(map(pa.types.is_floating, pair)) == 1:
        return pa.float64()
    if any(map(pa.types.is_decimal, pair)):  # Arrow would allow an integer one digit too few
        pair = [_as_decimal(kind) if pa.types.is_integer(kind) else kind for kind in pair]
    try:
        schemas = [pa.schema({"column": kind}) for kind in pair]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except pa.ArrowException:
        return None


def _as_decimal(integer: pa.DataType) -> pa.DataType:
    return pa.decimal128(len(str(np.iinfo(arrays.DTYPES[integer]).max)))


def keys_of(folders: str) -> dict[str, str | None]:
    """The values that key=value folders give."""
    if not folders:
        return {}
    from urllib.parse import unquote

    text = partial(unquote, errors="surrogateescape")
    pairs = (name.split("=", 1) for name in folders.split("/") if name)
    return {text(key): None if value == NULL_KEY else text(value) for key, value in pairs}


def _utf8(text: str, file: object) -> str:
    """A partition key's name or value, for use in a table."""
    if re.search("[\udc80-\udcff]", text):
        raise SchemaError(f"{file} lies under a key=value folder that is not UTF-8. Rename it.")
    return text


def key_fields(files: Mapping[str, str], numbers: Container[str] = ()) -> list[pa.Field]:
    """The partition keys, given one file's name for each distinct set of key=value folders.

    They are integers or text, unless the job needs them among its `numbers`.
    """
    keys = {file: keys_of(folders) for folders, file in files.items()}
    first_file, first = next(iter(keys.items()))
    for file, found in keys.items():
        if list(found) != list(first):
            raise SchemaError(
                f"{first_file} and {file} do not lie under the same key=value folders. Move them "
                "so that every file has the same keys, in the same order."
            )

    def kind(name: str) -> pa.DataType:
        values = {found[name] for found in keys.values()}
        is_whole = all(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", value or "0") for value in values)
        if is_whole and ("" not in values or any(values)):
            return pa.int64()
        for pattern, number in _NUMBER_KEYS.items() if name in numbers else ():
            if all(re.fullmatch(pattern, value) for value in values if value is not None):
                return number
        return pa.string()

    return [pa.field(_utf8(name, first_file), kind(name)) for name in first]


def _exactly(column: pa.Array, kind: pa.DataType) -> pa.Array:
    """Arrow's safe cast, which alone would round decimals to floats."""
    if pa.types.is_decimal(column.type) and kind == pa.float64():
        cast = arrays.from_numpy(arrays.slots(column), arrays.validity(column))
        back = cast.cast(pa.string())  # the digits that the float stands for
    else:
        cast = back = column.cast(without_views(column.type)).cast(without_views(kind)).cast(kind)
    is_rounded = str(kind).count("decimal") < str(column.type).count("decimal")
    if is_rounded and not back.cast(column.type).equals(column):
        raise pa.ArrowInvalid
    return cast


def conform(
    batch: pa.RecordBatch,
    schema: pa.Schema,
    folders: str,
    approximate: Container[str],
    file: object,
) -> pa.RecordBatch:
    """The columns of `schema`. Only those in `approximate` may be rounded to a float."""
    if batch.schema.equals(schema):
        return batch
    columns = []
    for field in schema:
        if batch.schema.get_field_index(field.name) >= 0:
            column = batch.column(field.name)
        elif (value := keys_of(folders)[field.name]) is None or (
            value == "" and pa.types.is_integer(field.type)
        ):
            column = pa.nulls(batch.num_rows, field.type)
        else:
            first = arrays.from_numpy(np.zeros(batch.num_rows, np.int8))
            column = arrays.from_strings([_utf8(value, file)]).cast(field.type).take(first)
        if column.type == field.type:
            pass
        elif column.null_count == len(column):
            column = pa.nulls(len(column), field.type)
        elif field.name in approximate and field.type == pa.float64():
            numbers = arrays.slots(column).astype(np.float64)
            column = arrays.from_numpy(numbers, arrays.validity(column))
        else:
            try:
                column = _exactly(column, field.type)
            except pa.ArrowException:
                raise SchemaError(
                    f"{file}: column {field.name!r} has values that {field.type}, its type across "
                    "the files, cannot hold exactly. Give it one type."
                ) from None
        columns.append(column)
    return pa.RecordBatch.from_arrays(columns, schema=schema)
