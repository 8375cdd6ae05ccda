"""Finds the delimiter and the header in a file's first lines."""

import re
from collections import Counter
from dataclasses import dataclass
from itertools import islice
from typing import get_args

from streamscale.core import limits
from streamscale.core.errors import InputError
from streamscale.sources.csv.dialect import Dialect, Quoting, Row, lines_of
from streamscale.sources.csv.spelling import PADDING, Evidence, Spelling
from streamscale.sources.frames import array_names
from streamscale.sources.schemas import check_names
from streamscale.sources.selection import UNNAMED

_DELIMITERS = ",;\t|"


@dataclass(frozen=True)
class Header:
    names: list[str]
    data_line: int  # counted from 0
    data: list[Row]
    evidence: list[Evidence]  # of each column's cells in `data`
    has_spare_cell: bool  # a delimiter follows each row's last cell


def usual_width(rows: list[Row]) -> int:
    widths = Counter(len(row.cells) for row in rows)
    return max(widths, key=lambda width: (widths[width] * (2 if width > 1 else 1), width))


def quoted_names_dialect(text: str, delimiter: str | None) -> Dialect | None:
    """The dialect in which the text starts with a header that quotes every name, if any."""
    text = text.lstrip("\n")
    # R's write.table separates with spaces.
    fitting = [d for d in map(Dialect, delimiter or _DELIMITERS + " ") if d.is_all_quoted(text)]
    lines = lines_of(text)
    for dialect in fitting:
        rows = list(islice(dialect.rows(text), 200))
        if not rows or usual_width(rows) == 1:
            continue
        width, more = len(rows[0].cells), usual_width(rows) - len(rows[0].cells)
        has_row_names = all(lines[row.line].startswith('"') for row in rows)
        if more in (0, 1) and (width > 1 or has_row_names):
            return dialect
        if width > 1 or dialect.delimiter != " ":  # the first line is a title
            return None
    return fitting[0] if fitting else None


def sniff_delimiter(text: str, label: str) -> str:
    """Choose the delimiter. The sniffer, slow to import, is used only if several fit."""

    def is_even(rows: list[Row]) -> bool:
        return len({len(row.cells) for row in rows}) == 1

    fitting: list[str] = []
    for quoting in get_args(Quoting)[: None if '"' in text else 1]:
        marks = [mark for mark in _DELIMITERS if mark in text]
        samples = {mark: list(islice(Dialect(mark, quoting).rows(text), 200)) for mark in marks}
        wide = {mark: rows for mark, rows in samples.items() if rows and usual_width(rows) > 1}
        fitting = fitting or list(wide)
        even = [mark for mark, rows in wide.items() if is_even(rows)]
        if even:
            break
    else:  # the header may be one cell short
        even = [mark for mark in fitting if _is_even_below_header(Dialect(mark), text)]
    choices = even or fitting
    if len(choices) < 2:
        return (choices or [","])[0]
    from clevercsv import Detector

    dialect = Detector().detect("".join(text.splitlines(keepends=True)[:60]), choices)
    chosen = dialect.delimiter if dialect else ""
    # Decimal commas split every row evenly too.
    if chosen not in choices or (chosen == "," and len(even) > 1):
        named = " or ".join(map(repr, choices))
        raise InputError(f"{label} could be separated by {named}. Say which with --delimiter.")
    return chosen


def _is_even_below_header(dialect: Dialect, text: str) -> bool:
    first, *widths = (len(row.cells) for row in islice(dialect.rows(text), 200))
    return first > 1 and set(widths) == {first + 1}


def _first_table_row(rows: list[Row]) -> int:
    """Skip a title: lines narrower than the table, or padded to its width with empty cells."""
    width = usual_width(rows)
    most = max(sum(bool(cell.strip()) for cell in row.cells) for row in rows)
    for index, row in enumerate(rows):
        filled = [bool(cell.strip()) for cell in row.cells]
        is_title = filled[0] and (2 * sum(filled) <= most or row.cells[0].startswith("sep="))
        if len(row.cells) == width and not is_title:
            return index
    return 0


def _examined(rows: list[Row], width: int, spelling: Spelling) -> list[Evidence]:
    even = [row.cells for row in rows if len(row.cells) == width]
    columns = list(zip(*even, strict=True)) or [()] * width
    return [spelling.examine(cells, "currency") for cells in columns]


def _holds_numbers(row: Row, below: list[Evidence], spelling: Spelling) -> bool:
    """Whether a row has numbers, and no words, where the rows below it have numbers."""
    pairs = zip(row.cells, below, strict=False)
    cells = (cell for cell, found in pairs if found.is_numeric)
    above = spelling.examine(cells, "currency")
    return bool(above.numbers and not above.words)


def _are_row_names(rows: list[Row], lines: list[str], spelling: Spelling) -> bool:
    """Whether cells look like R's row names: distinct, and quoted, words or row numbers."""
    names = [row.cells[0] for row in rows]
    return len(set(names)) == len(names) and (
        all(lines[row.line].startswith('"') for row in rows)
        or not spelling.examine(names).numbers
        or names == [str(number + 1) for number in range(len(names))]
    )


def _uneven_header(
    rows: list[Row], lines: list[str], dialect: Dialect, spelling: Spelling
) -> tuple[int, list[str], bool] | None:
    """A header one cell off the rows' width: its index, its names, and whether a cell is spare."""
    width, reading = usual_width(rows), spelling.reading
    index = next(i for i, row in enumerate(rows) if len(row.cells) == width) - 1
    if index < 0 or (index and reading.skip_rows is not None):
        return None
    header, data = rows[index], [row for row in rows[index:] if len(row.cells) == width]
    names, is_quoted = header.cells, dialect.is_all_quoted(lines[header.line])
    if abs(len(names) - width) != 1 or header.stop != data[0].line or names[0].startswith("sep="):
        return None
    if not (reading.header or is_quoted) and spelling.examine(names).numbers:
        return None
    are_numbered = all(lines[row.line].startswith(f'"{n + 1}"') for n, row in enumerate(data))
    if len(names) < width and is_quoted and are_numbered:
        return index, ["", *names], False
    ends_blank = not any(row.cells[-1].strip() for row in data)
    below = _examined(data[1:] or data, width, spelling)
    is_title = not _holds_numbers(data[0], below, spelling) and (
        any(found.is_numeric for found in below) or not ends_blank
    )
    if is_title and reading.skip_rows is None:
        return None
    if len(names) > width:
        return None if names[-1].strip() else (index, names[:-1], False)
    if ends_blank:
        return index, names, True
    # A lone cell is a title, and so is this row if the next may be names that are numbers.
    may_be_title = (
        reading.skip_rows is None and not is_quoted and (len(names) == 1 or reading.header)
    )
    if not may_be_title and _are_row_names(data, lines, spelling):
        return index, ["", *names], False
    return None


def _check_header(
    rows: list[Row], first: int, evidence: list[Evidence], spelling: Spelling, label: str
) -> None:
    """Refuse to take a row of data for the header, or to skip one as a title."""
    for index, row in enumerate(rows[: first + 1]):
        if not _holds_numbers(row, evidence, spelling) or (index < first and len(row.cells) < 2):
            continue
        above = rows[index - 1].cells if index else []
        advice = "If the file has no header, add --no-header; if these are the names, add --header."
        if len(above) > 1 and len(above) != len(row.cells):
            advice = (
                f"The line above has {len(above)} fields, not {len(row.cells)}. If that is the "
                f"header, give it a name for each field. If it is a title, add --skip-rows "
                f"{row.line}, with --no-header or, if these are the names, --header."
            )
        raise InputError(
            f"{label}, line {row.line + 1}, holds numbers where column names should be. {advice}"
        )


def has_bare_numbers(text: str, dialect: Dialect) -> bool:
    """Whether numbers go without quotes, in which case what is in quotes is text."""
    return re.search("[0-9]", re.sub(dialect.quoted, "", text)) is not None


def find_header(
    text: str, rows: list[Row], dialect: Dialect, spelling: Spelling, label: str
) -> Header:
    reading, lines = spelling.reading, lines_of(text)
    has_header, has_spare_cell = reading.header is not False, False
    from_first = "".join(lines[rows[0].line :])
    is_named = (
        len(rows[0].cells) == usual_width(rows)
        and dialect.is_all_quoted(from_first)
        and has_bare_numbers(from_first, dialect)
    )
    uneven = _uneven_header(rows, lines, dialect, spelling) if has_header else None
    if uneven:
        first, cells, has_spare_cell = uneven
    else:
        if reading.skip_rows is not None or (is_named and all(rows[0].cells[1:])):
            first = 0
        elif has_header:
            first = _first_table_row(rows)
        else:  # a row with gaps is no title here
            is_narrow = usual_width(rows) == 1
            first = next(i for i, row in enumerate(rows) if len(row.cells) > 1 or is_narrow)
        cells = rows[first].cells
    limits.check(len(cells), limits.COLUMNS, f"{label}: the number of columns")
    data = rows[first + has_header :]
    evidence = _examined(data, len(cells) + has_spare_cell, spelling)[: len(cells)]
    if reading.header is None and not uneven and not (is_named and first == 0):
        _check_header(rows, first, evidence, spelling, label)
    if not has_header:
        # Rows of bare delimiters above the first filled one are rows too.
        start = rows[first].line
        while (
            start and lines[start - 1].strip(" \r\n") == dialect.delimiter * (len(cells) - 1) != ""
        ):
            start -= 1
        return Header(array_names(len(cells)), start, data, evidence, False)
    names = [cell.strip(PADDING + '"') or f"{UNNAMED}{i}" for i, cell in enumerate(cells)]
    check_names(names, label)
    return Header(names, rows[first].stop, data, evidence, has_spare_cell)
