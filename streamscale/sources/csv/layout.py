"""Finds a CSV file's delimiter, header and column types from its first lines."""

import codecs
from dataclasses import dataclass, replace
from functools import cached_property

from streamscale.core import limits
from streamscale.core.errors import InputError
from streamscale.options import CsvOptions
from streamscale.sources.csv.columns import BadCell, ColumnPlan
from streamscale.sources.csv.dialect import Dialect, Row, lines_of
from streamscale.sources.csv.header import (
    Header,
    find_header,
    has_bare_numbers,
    quoted_names_dialect,
    sniff_delimiter,
)
from streamscale.sources.csv.lookalikes import refuse_serial_dates, refuse_units_row
from streamscale.sources.csv.quoting import find_quoting, is_standard
from streamscale.sources.csv.records import Records
from streamscale.sources.csv.spelling import Spelling, trimmed
from streamscale.sources.needs import Needs
from streamscale.storage import Entry

SPARE = ""  # the cell after a closing delimiter; no column has this name
_SAMPLE_BYTES = 1 << 16
_SAMPLE_LINES = 50  # at least, however wide the file


@dataclass(frozen=True)
class Layout:
    label: str
    records: Records
    data_start: int
    columns: tuple[ColumnPlan, ...]
    has_spare_cell: bool  # a delimiter follows each row's last cell
    is_as_written: bool  # it starts as our output does, so no spreadsheet saved it
    is_spaced: bool  # a space follows each delimiter, and is no part of the next cell
    quotes_mean_text: bool  # so "" is empty text, and no missing number
    is_quoting_checked: bool  # against the whole file, and not the first lines alone

    @cached_property
    def cell_names(self) -> list[str]:
        return [plan.name for plan in self.columns] + [SPARE] * self.has_spare_cell

    @cached_property
    def usual_point(self) -> str:
        """The decimal mark of the first column that has one."""
        return next((plan.point for plan in self.columns if plan.point), ".")


def not_utf8(label: str, line: int) -> InputError:
    return InputError(
        f"{label}, line {line}, is not UTF-8 text. Name its encoding, as in --encoding cp1252 or "
        "--encoding utf-16."
    )


def cell_error(
    label: str, rows: list[Row], first_line: int, index: int, bad: BadCell
) -> InputError:
    line = next(
        (
            row.line
            for row in rows
            if row.cells[index:][:1] and bad.cell == trimmed(row.cells[index])
        ),
        0,
    )
    column = f", column {bad.column!r}" if bad.column else ""
    return InputError(
        f"{label}, line {first_line + line}{column}: {bad.cell[:40]!r} {bad.complaint}."
    )


def _sample(entry: Entry, label: str, least_lines: int) -> bytes:
    length = _SAMPLE_BYTES
    while True:
        content = entry.location.read(0, length)
        if len(content) < length:
            return content
        end = (content.rfind(b"\n") + 1) or (content.rfind(b"\r") + 1)
        if length > limits.CSV_RECORD_BYTES:
            limits.check(length - end, limits.CSV_RECORD_BYTES, f"{label}: the length of a line")
            return content[:end]
        if len(content.splitlines()) > least_lines:
            return content[:end]
        length *= 2


def _plans(
    header: Header, dialect: Dialect, spelling: Spelling, needs: Needs, label: str
) -> tuple[ColumnPlan, ...]:
    width = len(header.names) + header.has_spare_cell
    usual = ColumnPlan(
        "",
        "free",
        point=spelling.point,
        dot_is_decimal=dialect.delimiter != ";",
    )
    columns, needs = [], needs.among(header.names)
    plans = list(zip((usual.for_job(n, needs) for n in header.names), header.evidence, strict=True))
    has_commas = any("," in e.points and not (e.is_text or plan.is_level) for plan, e in plans)
    if dialect.delimiter == "," and not (spelling.point or has_commas):
        plans = [(replace(plan, commas_list=plan.is_level), found) for plan, found in plans]
    numbers = (found for plan, found in plans if not (found.is_text or plan.holds_lists(found)))
    points = {point for found in numbers for point in found.points}
    for index, (plan, found) in enumerate(plans):
        plan = replace(plan, likely_point=min(points)) if len(points) == 1 else plan
        cells = (row.cells[index] for row in header.data if len(row.cells) == width)
        if plan.affixes != "currency" and (found.words or any(found.units)):
            found = spelling.examine(cells, plan.affixes)
        try:
            columns.append(plan := plan.informed(found))
            if plan.role == "expected" and plan.kind in ("integer", "float"):
                refuse_serial_dates(plan.name, cells, found.numbers)
        except BadCell as bad:
            raise cell_error(label, header.data, 1, index, bad) from None
    return tuple(columns)


def _is_spaced(header: Header, rows: list[Row]) -> bool:
    """Text may start with a space of its own, so a name or a number must show one too."""
    names = [row for row in rows if row.stop <= header.data_line][-1:]
    has_witness = any(found.is_numeric for found in header.evidence[1:])
    cells = [c for row in header.data + names * (not has_witness) for c in row.cells[1:] if c]
    return bool(cells and (has_witness or names)) and all(cell[0] == " " for cell in cells)


def find_layout(
    entry: Entry, label: str, reading: CsvOptions, needs: Needs, check_quoting: bool = False
) -> Layout | None:
    """Infer a file's layout from its first lines. Gives None for an empty file."""
    skipped = reading.skip_rows or 0
    content = _sample(entry, label, _SAMPLE_LINES + skipped)
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise not_utf8(label, content.count(b"\n", 0, error.start) + 1) from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise InputError(
            f"{label}, line {line}, has a NUL byte. If it is UTF-16 text, add --encoding "
            f"utf-16-{'be' if content.index(0) % 2 == 0 else 'le'}."
        )
    lines = lines_of(text)
    mark_bytes = len(codecs.BOM_UTF8) * content.startswith(codecs.BOM_UTF8)

    def offset_of(line: int) -> int:
        return mark_bytes + len("".join(lines[:line]).encode())

    sample = "".join(lines[skipped:])
    text = "\n" * skipped + sample
    named = quoted_names_dialect(text, reading.delimiter)
    dialect = named or Dialect(reading.delimiter or sniff_delimiter(text, label))
    newline = b"\r" if b"\r" in content and b"\n" not in content else b"\n"
    records = Records(entry, dialect, newline, entry.size, has_quoted_names=named is not None)
    check_quoting = check_quoting or not is_standard(records, sample, offset_of(skipped))
    if check_quoting:
        quoting = find_quoting(records, sample, offset_of(skipped), label, reading)
        dialect = replace(dialect, quoting=quoting)
    rows = list(dialect.rows(text))
    if len(content) < entry.size and len(rows) > 2:
        rows.pop()  # it may be cut inside a quoted field
    if not rows:
        return None
    spelling = Spelling(reading)
    header = find_header(text, rows, dialect, spelling, label)
    refuse_units_row(header, spelling, label)
    start = offset_of(header.data_line)
    # Spreadsheets do not write a header as we do, so below one every row was meant.
    is_as_written = (
        named is not None
        and content.startswith(b'"')
        and header.data_line == rows[0].stop
        and not lines[header.data_line - 1].endswith(("\r", "\r\n"))
    )
    stop = entry.size if is_as_written else records.before_empty_rows(start, len(header.names))
    return Layout(
        label,
        replace(records, dialect=dialect, stop=stop),
        start,
        _plans(header, dialect, spelling, needs, label),
        header.has_spare_cell,
        is_as_written,
        _is_spaced(header, rows),
        is_as_written and has_bare_numbers(text, dialect),
        check_quoting,
    )
