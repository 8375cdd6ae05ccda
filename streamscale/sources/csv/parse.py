"""Parses one byte range of a CSV file into one scratch Parquet file."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as pacsv

from streamscale import arrays, limits
from streamscale.errors import InputError
from streamscale.parquet.encode import BatchWriter
from streamscale.sources.csv.columns import TYPES, BadCell, ColumnPlan, to_numbers
from streamscale.sources.csv.layout import Layout, cell_error, not_utf8, rows_of
from streamscale.sources.csv.records import EndlessRecord
from streamscale.sources.csv.spelling import Spelling
from streamscale.storage import Entry, Location

_TOTALS = ("total", "totals", "grand total", "sum")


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


class _Replan(Exception):
    """A block called for other column types, so the range starts over."""

    def __init__(self, columns: tuple[ColumnPlan, ...]) -> None:
        self.columns = columns


class _Refused(Exception):
    """What is wrong with a block; working out its line is left until that is known to count."""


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
    except (EndlessRecord, _Refused) as trouble:
        if not task.start_is_known:
            return Parsed(-1)  # the caller repeats the range from its true start
        if isinstance(trouble, _Refused):
            raise _explain(layout, *trouble.args) from None
        raise InputError(
            f"{layout.label}, line {layout.records.line_number(trouble.offset)}, has a quote "
            "that is "
            f"never closed, or is longer than the limit of {limits.CSV_RECORD_BYTES:,} bytes."
        ) from None


def _write(
    layout: Layout, start: int, task: Range, spelling: Spelling, compression: str | None
) -> int:
    schema = pa.schema([(plan.name, TYPES[plan.kind]) for plan in layout.columns])
    with task.target.writer() as file, BatchWriter(file, schema, compression) as writer:
        for offset, block in layout.records.blocks(start, task.stop):
            start = offset + len(block)
            try:
                cells = _cells(block, layout, spelling)
                if start == layout.records.entry.size:
                    _refuse_totals(cells, layout)
                columns = _typed(cells, layout.columns, spelling)
            except (pa.ArrowInvalid, BadCell, UnicodeDecodeError) as trouble:
                raise _Refused(offset, block, trouble) from None
            writer.write(pa.RecordBatch.from_arrays(columns, schema=schema))
    return start


def _may_hold_codes(block: bytes, delimiter: bytes) -> bool:
    """Whether some cell is padded, or starts like 00420 or 0x1F, which pyarrow would parse."""
    data = np.frombuffer(b"".join((b"\n", block, b"\n")), np.uint8)
    for start in range(0, len(block), arrays.BLOCK):  # so that the masks stay in the cache
        own = data[start : start + arrays.BLOCK + 2]
        before, first, second = own[:-2], own[1:-1], own[2:]
        starts = (before == delimiter[0]) | (before < ord(" ")) | (before == ord('"'))
        is_code = (first == ord("0")) & (second >= ord("0")) & (second != delimiter[0])
        if (starts & (is_code | (first == ord(" ")))).any():
            return True
    return False


def _direct_types(block: bytes, layout: Layout, spelling: Spelling) -> dict[str, pa.DataType]:
    """The columns whose cells, if pyarrow can parse them at all, mean what it takes them for."""
    tidy = (
        [] if spelling.reading.missing else [plan for plan in layout.columns if not plan.is_untidy]
    )
    types = {plan.name: pa.float64() for plan in tidy if plan.kind == "float" and plan.point == "."}
    integers = [plan.name for plan in tidy if plan.kind == "integer"]
    if integers and not _may_hold_codes(block, layout.records.delimiter):
        types |= dict.fromkeys(integers, pa.int64())
    return types


def _read(block: bytes, layout: Layout, types: dict[str, pa.DataType]) -> pa.Table:
    names, delimiter = [plan.name for plan in layout.columns], layout.records.delimiter.decode()

    def skip_blank(row: Any) -> str:
        return "error" if row.text.strip(delimiter + " \t\x1a") else "skip"

    return pacsv.read_csv(
        pa.BufferReader(block),
        pacsv.ReadOptions(use_threads=False, block_size=len(block) + 1, column_names=names),
        pacsv.ParseOptions(
            delimiter=delimiter, newlines_in_values=b'"' in block, invalid_row_handler=skip_blank
        ),
        pacsv.ConvertOptions(
            check_utf8=False,
            column_types=dict.fromkeys(names, pa.string()) | types,
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        ),
    )


def _is_blank(column: pa.Array) -> np.ndarray:
    if column.type != pa.string():
        return ~arrays.validity(column)
    starts, _ = arrays.string_bytes(pc.ascii_trim_whitespace(column))
    return starts[1:] == starts[:-1]


def _cells(block: bytes, layout: Layout, spelling: Spelling) -> list[pa.Array]:
    """Each column as numbers, where that is safe, or else as text; without the blank rows."""
    if not block.isascii():
        block.decode()
    if block.isspace():
        return [pa.nulls(0, pa.string())] * len(layout.columns)
    try:
        table = _read(block, layout, _direct_types(block, layout, spelling))
    except pa.ArrowInvalid:
        table = _read(block, layout, {})
    columns = [arrays.whole(column) for column in table.columns]
    blank = np.ones(table.num_rows, bool)
    for column in sorted(
        columns, key=lambda column: (column.null_count, column.type == pa.string())
    ):
        blank &= _is_blank(column)
        if not blank.any():
            return columns
    keep = arrays.from_numpy(~blank)
    return [column.filter(keep) for column in columns]


def _refuse_totals(cells: list[pa.Array], layout: Layout) -> None:
    """A spreadsheet's closing row of sums would pass for one more record."""
    first = cells[0]
    last = (first[-1].as_py() or "") if len(first) > 2 and first.type == pa.string() else ""
    if last.strip(" :").lower() in _TOTALS and first.to_pylist().count(last) == 1:
        raise BadCell(
            layout.columns[0].name, last.strip(), "looks like a row of totals. Remove that line"
        )


def _typed(
    cells: list[pa.Array], plans: tuple[ColumnPlan, ...], spelling: Spelling
) -> list[pa.Array]:
    columns = [to_numbers(own, plan, spelling) for own, plan in zip(cells, plans, strict=True)]
    if all(column is not None for column in columns):
        return columns
    revised = list(plans)
    for index, plan in enumerate(plans):
        if columns[index] is None:
            revised[index] = plan.informed(spelling.examine(cells[index].drop_null().to_pylist()))
            if revised[index] == plan:  # whole numbers past the range of int64, say
                revised[index] = replace(plan, kind="float" if plan.kind == "integer" else "text")
    raise _Replan(tuple(revised))


def _explain(layout: Layout, offset: int, block: bytes, trouble: Exception) -> InputError:
    label, first_line = layout.label, layout.records.line_number(offset)
    try:
        rows = list(rows_of(block.decode(), layout.records.delimiter.decode()))
    except UnicodeDecodeError as error:
        return not_utf8(label, first_line + block.count(layout.records.newline, 0, error.start))
    names = [plan.name for plan in layout.columns]
    if isinstance(trouble, BadCell):
        return cell_error(label, rows, first_line, names.index(trouble.column), trouble)
    for line, cells in rows:
        if len(cells) != len(names):
            return InputError(
                f"{label}, line {first_line + line}, has {len(cells)} field(s) where the header "
                "has "
                f"{len(names)}. Mend or remove the line, or check --delimiter and --skip-rows."
            )
    return InputError(f"{label}, from line {first_line}, cannot be parsed: {trouble}")
