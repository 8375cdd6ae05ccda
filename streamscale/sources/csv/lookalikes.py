"""Refuses what a spreadsheet leaves that would pass for data: units, totals and serial dates."""

import re
from collections.abc import Iterable
from datetime import date, timedelta

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.sources.csv.columns import BadCell
from streamscale.sources.csv.header import Header
from streamscale.sources.csv.spelling import Spelling, trimmed

_DASHES = "-–—"
_TOTALS = ("total", "totals", "grand total", "sum")
# For a name in lower case, with spaces between its words.
_DATE_NAME = re.compile(
    r"(?<!up)(?<!to )(?<!candi)date\b|\b(datetime|timestamp|dt|dob|birthday|fecha)\b|datum\b"
    r"|ed (at|on)$|^(time|day|week|month|period|start|end|due|deadline|expiry|expires|born|created"
    r"|updated|modified|ordered|shipped|delivered|opened|closed|hired|joined)$"
)
_SERIAL = re.compile(r"[1-5][0-9]{4}([.,][0-9]+)?")  # from 1927 to 2064
_DAY_ZERO = date(1899, 12, 30)


def refuse_units_row(header: Header, spelling: Spelling, label: str) -> None:
    """A first row with no numbers, but with marks that no column of numbers has again."""
    numeric = [i for i, found in enumerate(header.evidence) if found.is_numeric]
    rows = [row for row in header.data if len(row.cells) >= len(header.names)]
    if spelling.reading.header is not None or not numeric:
        return
    first = [trimmed(cell) for cell in rows[0].cells]
    found = spelling.examine((first[index] for index in numeric), "currency")
    dashes = {first[i] for i in numeric if first[i] and not first[i].strip(_DASHES)}
    marks = (dashes | set(found.words)) - set(spelling.reading.missing)
    has_text = any(cell.strip(_DASHES) for i, cell in enumerate(first) if i not in numeric)
    if found.numbers or not marks or (has_text and found.words.total() < 2):
        return
    if not any(trimmed(row.cells[index]) in marks for row in rows[1:] for index in numeric):
        raise InputError(
            f"{label}, line {rows[0].line + 1}, has no numbers, and looks like a row of units or "
            f"a rule under the header ({min(marks)[:40]!r}). Remove that line or, if it is a row "
            "of data, add --header."
        )


def refuse_serial_dates(name: str, cells: Iterable[str], numbers: int) -> None:
    """Of a column's cells, `numbers` are numbers. Values alone cannot tell a date from a price."""
    words = " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).lower()
    if not _DATE_NAME.search(words):
        return
    serials = list(filter(_SERIAL.fullmatch, map(trimmed, cells)))
    if len(serials) > 0.9 * numbers:
        raise BadCell(
            name,
            serials[0],
            f"may be a spreadsheet's number for {_DAY_ZERO + timedelta(int(serials[0][:5]))}. If "
            "the column holds dates, save them as dates or --exclude it. To scale it, name it in "
            "--columns with the other columns to scale",
        )


def totals_label(cells: list[pa.Array]) -> tuple[int, str] | None:
    """The column and the text of the last row's first cell, if it says Total like no other."""
    for index, column in enumerate(cells if len(cells[0]) > 2 else ()):
        if (last := column[-1].as_py()) not in (None, ""):
            is_total = str(last).strip(" :").lower() in _TOTALS
            return (index, last) if is_total and column.to_pylist().count(last) == 1 else None
    return None


def may_end_in_sum(column: pa.Array) -> bool:
    """Whether the last value is at least the sum of those above it, which may be only some."""
    if column.type not in arrays.DTYPES:
        return False
    values = arrays.with_nans(column).astype(float)
    above = np.nansum(values[:-1])
    return bool(above and values[-1] / above > 0.99)
