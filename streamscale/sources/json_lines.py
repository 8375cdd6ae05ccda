"""JSON Lines, parsed in ranges of bytes into scratch Parquet files that share one schema."""

import codecs
import json
import re
from functools import partial
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from streamscale.core import limits
from streamscale.core.errors import InputError, SchemaError
from streamscale.core.limits import MB
from streamscale.core.nested import with_leaves
from streamscale.executors.base import Executor
from streamscale.parquet.encode import write_batches
from streamscale.sources.needs import Needs
from streamscale.sources.parquet_files import ParquetFile
from streamscale.storage import Entry, Location

RANGE_BYTES = 8 * MB
_LONG_INTEGER = re.compile(rb"[:,\[]\s*(-?\d{16,300})\s*(?=[,}\]])")
_TEXT_OR_NAN = re.compile(rb'("(?:[^"\\]|\\.)*+")|NaN')
_ONE_A_LINE = "JSON Lines has one object on each line, in UTF-8."


class _Range(NamedTuple):
    """The lines that start in these bytes of a file."""

    file: ParquetFile
    start: int
    stop: int
    target: Location


class _Parsed(NamedTuple):
    schema: pa.Schema
    entry: Entry | None  # if there are rows, and Parquet can hold them as they are


def _line_start(file: ParquetFile, offset: int) -> int:
    """Where the first line at or after `offset` starts."""
    location, size, _, _ = file.entry
    at = offset - 1
    while 0 <= at < size:
        if (found := location.read(at, min(MB // 16, size - at)).find(b"\n")) >= 0:
            return at + found + 1
        at += MB // 16
        if at - offset > limits.CSV_RECORD_BYTES:
            raise InputError(f"{file.label} has a line past the limit of 16 MiB. {_ONE_A_LINE}")
    return min(max(at, 0), size)


def _as_written(kind: pa.DataType) -> pa.DataType:
    """pyarrow takes text that looks like a time for one, and would drop its zone."""
    return pa.string() if pa.types.is_timestamp(kind) else kind


def _read(text: bytes, schema: pa.Schema | None) -> pa.Table:
    reading = pa.json.ReadOptions(use_threads=False, block_size=len(text) + 1)
    return pa.json.read_json(pa.BufferReader(text), reading, pa.json.ParseOptions(schema))


def _table(text: bytes, schema: pa.Schema | None) -> pa.Table:
    # pyarrow would crash on a null that comes first, and make a row of any other.
    if text.lstrip()[:1] != b"{" or re.search(rb"\n[ \t]*null\s*(\n\s*{|\Z)", text):
        raise pa.ArrowInvalid("a line is no object")
    if b"NaN" in text:  # no JSON, but how Python writes a missing float
        text = _TEXT_OR_NAN.sub(lambda found: found[1] or b"null", text)
    table = _read(text, schema)
    if schema is None:
        written = pa.schema(with_leaves(pa.struct(table.schema), _as_written))
        # While it infers a list's type, pyarrow loses the nulls that the list starts with.
        if written != table.schema or any(map(pa.types.is_nested, written.types)):
            table = _read(text, written)
    table.validate(full=True)
    return table


def _refuse_infinity(constant: str) -> None:
    if constant != "NaN":
        raise ValueError(f"JSON has no {constant}; write null or a number")


def _refusal(file: ParquetFile, start: int, text: bytes, error: Exception) -> InputError:
    """Name the first line that is no JSON object, or else the row at which pyarrow stopped."""
    reason, _, row = str(error).removeprefix("JSON parse error: ").partition(" in row ")
    lines = [(number, line) for number, line in enumerate(text.split(b"\n")) if line.strip()]
    at = lines[min(int(row), len(lines) - 1)][0] if row.isdigit() else 0
    advice = "Give each key one type, and one value in an object."
    for number, line in lines:
        try:
            if line.lstrip().startswith(b"["):
                raise ValueError("it is no object, but a list")
            if not isinstance(json.loads(line.decode(), parse_constant=_refuse_infinity), dict):
                raise ValueError("it is no object")
        except (ValueError, RecursionError) as fault:
            at, reason, advice = number, getattr(fault, "msg", str(fault)), _ONE_A_LINE
            break
    read = file.entry.location.read
    at += sum(read(o, min(8 * MB, start - o)).count(b"\n") for o in range(0, start, 8 * MB))
    return InputError(f"{file.label}, line {at + 1:,}: {reason.rstrip('.')}. {advice}")


def _floats(values: pa.ChunkedArray) -> list[pa.ChunkedArray]:
    if pa.types.is_struct(values.type):
        return [leaf for child in values.flatten() for leaf in _floats(child)]
    if pa.types.is_list(values.type):
        return _floats(pc.list_flatten(values))
    return [values] if pa.types.is_floating(values.type) else []


def _refuse_rounded(table: pa.Table, text: bytes, needs: Needs, label: str) -> None:
    """pyarrow makes a float of an integer past int64, or among floats, without a word."""
    for name in table.column_names:
        for values in _floats(table[name]) if needs.role(name) != "required" else ():
            if (pc.max(pc.abs(values)).as_py() or 0) >= 2**53:
                held = set(values.to_pylist())
                for number in map(int, _LONG_INTEGER.findall(text)):
                    if float(number) != number and float(number) in held:
                        raise SchemaError(
                            f"{label}: column {name!r} holds {number}, which would be rounded. "
                            "Put its values in quotes or, if they are quantities, name it in "
                            "--columns."
                        )


def _parse(needs: Needs, schema: pa.Schema | None, task: _Range) -> _Parsed:
    file = task.file
    start, stop = _line_start(file, task.start), _line_start(file, task.stop)
    text = file.entry.location.read(start, stop - start) if start < stop else b""
    text = text.removeprefix(codecs.BOM_UTF8)
    if not text.strip():
        return _Parsed(pa.schema([]), None)
    try:
        table = _table(text, schema)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise _refusal(file, start, text, error) from None
    limits.check(table.num_columns, limits.COLUMNS, f"{file.label}: the number of keys")
    _refuse_rounded(table, text, needs, file.label)
    if empty := [column.name for column in table.schema if "struct<>" in str(column.type)]:
        if schema is None:  # other lines may give the object its keys
            return _Parsed(table.schema, None)
        raise SchemaError(
            f"{file.label}: column {empty[0]!r} has an object that is always empty, which Parquet "
            "cannot hold. Remove it."
        )
    if not table.num_columns:
        return _Parsed(table.schema, None)
    with task.target.writer() as sink:
        write_batches(sink, table.schema, table.to_batches(), needs.compression)
    return _Parsed(table.schema, task.target.stat())


def _common_schema(ranges: list[_Range], parsed: list[_Parsed]) -> pa.Schema:
    schema = pa.schema([])
    for task, (found, _) in zip(ranges, parsed, strict=True):
        try:
            if found != schema:
                schema = pa.unify_schemas([schema, found], promote_options="permissive")
        except pa.ArrowException as error:
            raise SchemaError(
                f"{task.file.label} disagrees with the lines before: {error}. Give each key one "
                "type."
            ) from None
    return schema


def convert_files(
    files: list[ParquetFile], needs: Needs, executor: Executor, scratch: Location
) -> dict[ParquetFile, list[ParquetFile]]:
    """The scratch files that stand for each file. A key that a line lacks is null there."""
    ranges = [
        _Range(file, start, start + RANGE_BYTES, scratch / f"{number}-{start}")
        for number, file in enumerate(files)
        for start in range(0, file.entry.size, RANGE_BYTES)
    ]
    parsed = list(executor.map(partial(_parse, needs, None), ranges, "parse"))
    schema = _common_schema(ranges, parsed)
    stale = [i for i, (found, entry) in enumerate(parsed) if found != schema or entry is None]
    again = executor.map(partial(_parse, needs, schema), [ranges[i] for i in stale], "parse")
    for index, result in zip(stale, again, strict=True):
        parsed[index] = result
    converted: dict[ParquetFile, list[ParquetFile]] = {file: [] for file in files}
    for task, (_, entry) in zip(ranges, parsed, strict=True):
        if entry:
            converted[task.file].append(task.file._replace(entry=entry))
    return converted
