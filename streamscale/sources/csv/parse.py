"""Parses one byte range of a CSV file into one scratch Parquet file."""

from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.csv as pacsv

from streamscale.core import arrays, limits
from streamscale.core.errors import InputError
from streamscale.parquet.flat import FlatWriter
from streamscale.sources.csv.columns import TYPES, BadCell, ColumnPlan
from streamscale.sources.csv.layout import SPARE, Layout, cell_error, not_utf8
from streamscale.sources.csv.lookalikes import may_end_in_sum, totals_label
from streamscale.sources.csv.quoting import swallowed_rows
from streamscale.sources.csv.records import BrokenRecord
from streamscale.sources.csv.spelling import Spelling, trimmed
from streamscale.storage import Entry, Location

_GROUP_BYTES = 32 * limits.MB  # both passes pay for each column chunk, so they should be few


@dataclass(frozen=True)
class Range:
    layout: Layout
    start: int
    stop: int
    target: Location
    start_is_known: bool  # if not, the range starts at the next line, which may prove wrong


class Parsed(NamedTuple):
    start: int
    stop: int = 0
    columns: tuple[ColumnPlan, ...] = ()
    entry: Entry | None = None
    doubts_quoting: bool = False


class _Replan(Exception):
    """Raised when a block needs other column types, so that its range is parsed again."""

    def __init__(self, columns: tuple[ColumnPlan, ...]) -> None:
        self.columns = columns


class _Refused(Exception):
    """An error in a block. Its line number is worked out only if it is to be reported."""


class _OtherQuoting(Exception):
    """A block that may not be RFC 4180, though the file's first lines were."""


def parse_range(spelling: Spelling, compression: str | None, task: Range) -> Parsed:
    layout, start = task.layout, task.start
    try:
        if not task.start_is_known:
            start = layout.records.line_start(start)
        while True:
            try:
                stop = _write(layout, start, task, spelling, compression)
                return Parsed(start, stop, layout.columns, task.target.stat())
            except _Replan as replan:
                layout = replace(layout, columns=replan.columns)
    except (BrokenRecord, _Refused, _OtherQuoting) as trouble:
        if not task.start_is_known:
            return Parsed(-1)  # the caller repeats the range from its true start
        if isinstance(trouble, _Refused):
            raise _explain(layout, *trouble.args) from None
        if isinstance(trouble, _OtherQuoting) or not layout.is_quoting_checked:
            return Parsed(start, doubts_quoting=True)
        raise _explain_quote(layout, trouble) from None


def _write(
    layout: Layout, start: int, task: Range, spelling: Spelling, compression: str | None
) -> int:
    schema = pa.schema([(plan.name, TYPES[plan.kind]) for plan in layout.columns])
    with (
        task.target.writer() as file,
        FlatWriter(file, schema, compression, group_bytes=_GROUP_BYTES) as writer,
    ):
        for offset, block in layout.records.blocks(start, task.stop):
            start = offset + len(block)
            try:
                cells = _cells(block, layout, spelling)
                if start == layout.records.stop:
                    _refuse_totals(cells, layout, spelling)
                columns = _typed(cells, layout, spelling)
                if layout.is_spaced:
                    from streamscale.sources.csv.values import unpadded

                    columns = list(map(unpadded, columns, layout.columns))
                if any(plan.was_typed and plan.kind == "text" for plan in layout.columns):
                    from streamscale.sources.csv.values import as_typed_levels

                    columns = list(map(as_typed_levels, columns, layout.columns, repeat(spelling)))
            except (pa.ArrowInvalid, BadCell, UnicodeDecodeError) as trouble:
                if b'"' in block and not layout.is_quoting_checked:
                    raise _OtherQuoting from None
                raise _Refused(offset, block, trouble) from None
            writer.write(pa.RecordBatch.from_arrays(columns, schema=schema))
    return start


def _may_hold_codes(block: bytes, delimiter: bytes) -> bool:
    """Whether some cell is padded, or starts like 00420 or 0x1F, which pyarrow would parse."""
    marks = {delimiter[0], *b'"'} if b'"' in block else {delimiter[0]}
    # The first cell has no byte before it, and the last may have none after it.
    edges = b"\n" + block[:2] + b"\n", block[-2:] + b"\n"
    windows = [np.frombuffer(edge, np.uint8) for edge in edges]
    data = np.frombuffer(block, np.uint8)
    # In steps, so that the masks stay in the cache.
    windows += (data[at : at + arrays.BLOCK + 2] for at in range(0, len(data), arrays.BLOCK))
    for window in windows:
        before, first, second = window[:-2], window[1:-1], window[2:]
        is_odd, starts = first == ord("0"), before < ord(" ")
        is_odd &= second >= ord("0")
        if delimiter >= b"0":
            is_odd &= second != delimiter[0]
        is_odd |= first == ord(" ")
        for mark in marks:
            starts |= before == mark
        is_odd &= starts
        if is_odd.any():
            return True
    return False


def _direct_types(block: bytes, layout: Layout, spelling: Spelling) -> dict[str, pa.DataType]:
    """The columns that pyarrow may parse as numbers without misreading a cell."""
    tidy = (
        [] if spelling.reading.missing else [plan for plan in layout.columns if not plan.is_untidy]
    )
    point = layout.usual_point
    floats = [p.name for p in tidy if p.kind == "float" and p.point == point and not p.holds_names]
    types = dict.fromkeys(floats, pa.float64())
    integers = [plan.name for plan in tidy if plan.kind == "integer"]
    if integers and not _may_hold_codes(block, layout.records.delimiter):
        types |= dict.fromkeys(integers, pa.int64())
    return types


def _read(block: bytes, layout: Layout, types: dict[str, pa.DataType]) -> list[pa.Array]:
    names, dialect = layout.cell_names, layout.records.dialect
    block, has_quotes = dialect.escaped(block), b'"' in block

    def skip_blank(row: Any) -> str:
        return "error" if row.text.strip(dialect.delimiter + " \t\x1a") else "skip"

    table = pacsv.read_csv(
        pa.BufferReader(block),
        pacsv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
        pacsv.ParseOptions(
            delimiter=dialect.delimiter,
            quote_char=has_quotes and dialect.quoting != "none" and '"',  # quicker without
            escape_char=dialect.quoting == "backslash" and "\\",
            newlines_in_values=has_quotes,
            ignore_empty_lines=len(names) > 1,  # in one column, that is a missing value
            invalid_row_handler=skip_blank,
        ),
        pacsv.ConvertOptions(
            check_utf8=False,
            decimal_point=layout.usual_point,
            column_types=dict.fromkeys(names, pa.string()) | types,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )
    return list(map(arrays.whole, table.columns))


def _cells(block: bytes, layout: Layout, spelling: Spelling) -> list[pa.Array]:
    """Each column as numbers, where that is safe, or else as text."""
    if not block.isascii():
        block.decode()
    columns = []
    with suppress(pa.ArrowInvalid):
        columns = _read(block, layout, _direct_types(block, layout, spelling))
    if not columns or any(map(ColumnPlan.may_have_rounded, layout.columns, columns)):
        columns = _read(block, layout, {})
    records = layout.records
    if (
        not layout.is_quoting_checked
        and records.may_swallow(block)
        and records.count_lines(block) > len(columns[0])
        and swallowed_rows(block.decode(), records.dialect)
    ):
        raise _OtherQuoting
    if layout.has_spare_cell:
        for cell in filter(None, map(trimmed, columns.pop().drop_null().to_pylist())):
            raise BadCell(
                SPARE, cell, "lies past the header's last name. Give the header a name for it"
            )
    return columns


def _refuse_totals(cells: list[pa.Array], layout: Layout, spelling: Spelling) -> None:
    """Refuse a spreadsheet's closing row of sums, which would pass for a record."""
    if total := totals_label(cells):
        plan, label = layout.columns[total[0]], total[1].strip()
        may_be_data = layout.is_as_written and plan.kind == "text"
        if not may_be_data or any(map(may_end_in_sum, _typed(cells, layout, spelling))):
            raise BadCell(plan.name, label, "looks like a row of totals. Remove that line")


def _typed(cells: list[pa.Array], layout: Layout, spelling: Spelling) -> list[pa.Array]:
    if all(c.type == TYPES[plan.kind] for c, plan in zip(cells, layout.columns, strict=True)):
        return cells
    from streamscale.sources.csv.values import replanned, to_type  # and so pyarrow.compute

    columns, plans = [], []
    for texts, plan in zip(cells, layout.columns, strict=True):
        if plan.kind == "empty" and layout.quotes_mean_text and _has_empty_text(texts, plan):
            column, plan = None, replace(plan, kind="text")
        elif (column := to_type(texts, plan, spelling)) is None:
            plan = replanned(texts, plan, spelling)
        columns.append(column)
        plans.append(plan)
    if any(column is None for column in columns):
        raise _Replan(tuple(plans))
    return columns


def _has_empty_text(cells: pa.Array, plan: ColumnPlan) -> bool:
    import pyarrow.compute as pc

    return plan.role != "required" and pc.min(pc.binary_length(cells)).as_py() == 0


def _explain_quote(layout: Layout, broken: BrokenRecord) -> InputError:
    trouble = (
        "has a quoted cell that goes on after its closing quote"
        if broken.closes_early
        else "has a quote that is never closed, or is longer than the limit of "
        f"{limits.CSV_RECORD_BYTES:,} bytes"
    )
    return InputError(
        f"{layout.label}, line {layout.records.line_number(broken.offset)}, {trouble}. Put a cell "
        'that holds quotes in quotes, and double the quotes inside ("a 5"" nail").'
    )


def _explain(layout: Layout, offset: int, block: bytes, trouble: Exception) -> InputError:
    label, first_line = layout.label, layout.records.line_number(offset)
    try:
        rows = list(layout.records.dialect.rows(block.decode()))
    except UnicodeDecodeError as error:
        return not_utf8(label, first_line + block.count(layout.records.newline, 0, error.start))
    names = layout.cell_names
    if isinstance(trouble, BadCell):
        return cell_error(label, rows, first_line, names.index(trouble.column), trouble)
    for line, _, cells in rows:
        if len(cells) != len(names):
            return InputError(
                f"{label}, line {first_line + line}, has {len(cells)} field(s) where the table "
                f"has {len(names)}. Mend or remove the line, or check --delimiter and --skip-rows."
            )
    return InputError(f"{label}, from line {first_line}, cannot be parsed: {trouble}")
