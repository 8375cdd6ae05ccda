"""Settles each CSV column's type from its cells, and turns the cells into numbers."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale import arrays
from streamscale.sources.csv.spelling import PADDING, Evidence, Spelling
from streamscale.sources.needs import Role
from streamscale.sources.selection import is_identifier

Kind = Literal["empty", "integer", "float", "text"]
TYPES = {"empty": pa.null(), "integer": pa.int64(), "float": pa.float64(), "text": pa.string()}


class BadCell(Exception):
    def __init__(self, column: str, cell: str, complaint: str) -> None:
        self.column, self.cell, self.complaint = column, cell, complaint


@dataclass(frozen=True)
class ColumnPlan:
    name: str
    role: Role
    kind: Kind = "empty"
    point: str | None = None  # the decimal mark, once this column has shown one
    likely_point: str | None = None  # the file's, which settles cells such as 1,234
    dot_is_decimal: bool = True  # whether 1.234 is a fraction when nothing says otherwise
    is_untidy: bool = False

    def informed(self, evidence: Evidence) -> "ColumnPlan":
        """This plan, changed to suit more of the column's cells."""
        is_text = self.kind == "empty" and evidence.is_text
        # pandas writes 7.0 for an identifier whose column has gaps. It is no float to be scaled.
        is_text |= is_identifier(self.name) and evidence.is_integral and not evidence.is_whole
        if self.kind == "text" or (self.role != "required" and (is_text or evidence.code)):
            return replace(self, kind="text")
        try:
            point = self._point(evidence)
        except BadCell:
            if self.role == "free":
                return replace(self, kind="text")
            raise
        kind = self.kind
        if evidence.numbers and kind != "float":
            too_long = evidence.code is not None and len(evidence.code) > 18
            kind = "integer" if evidence.is_whole and not too_long else "float"
        return replace(self, kind=kind, point=point, is_untidy=self.is_untidy or evidence.is_untidy)

    def _point(self, evidence: Evidence) -> str | None:
        for word in evidence.words:
            raise BadCell(
                self.name,
                word,
                f"is not a number. If it means missing, add --missing {word[:40]!r}; if the column "
                "is text, --exclude it",
            )
        point = self.point or next(iter(evidence.points), None)
        for other, cell in evidence.points.items():
            if other != point:
                raise self.mixed_marks(cell)
        for mark, cell in evidence.ambiguous.items():
            point = point or self.likely_point
            if point is None and "," not in evidence.ambiguous and self.dot_is_decimal:
                point = "."
            if point is None:
                raise BadCell(
                    self.name,
                    cell,
                    f"could be a fraction or thousands. Say which, with --decimal {mark!r} or "
                    f"--thousands {mark!r}",
                )
        return point

    def mixed_marks(self, cell: str) -> BadCell:
        return BadCell(
            self.name,
            cell,
            "has another decimal mark than the rest of its column. Spell them alike, or give "
            "--decimal and --thousands",
        )


def to_numbers(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array | None:
    """The column as `plan` types it, or None if its cells call for another plan."""
    if cells.type == TYPES[plan.kind]:
        return cells
    attempts = (_tidied, _ungrouped) if plan.is_untidy else (_as_typed, _tidied, _ungrouped)
    for prepare in attempts:
        cells = prepare(cells, plan, spelling)
        if cells is None:
            return None
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), TYPES[plan.kind])
        point = "." if prepare is _ungrouped else plan.point
        if (numbers := _cast(cells, plan, point)) is not None:
            return _without_sentinels(numbers, spelling)
    return None


def _as_typed(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array:
    return cells


def _tidied(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array:
    cells = pc.utf8_trim(cells, PADDING)
    missing = pc.is_in(pc.ascii_lower(cells), arrays.from_strings(sorted(spelling.missing)))
    return pc.if_else(missing, pa.nulls(len(cells), pa.string()), cells)


def _ungrouped(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array | None:
    point = plan.point or "."
    if not pc.all(pc.match_substring_regex(cells, spelling.pattern(point))).as_py():
        return None
    if plan.point is None and pc.any(pc.match_substring_regex(cells, "[.,]")).as_py():
        return None
    cells = pc.replace_substring_regex(cells, spelling.separators(point), "")
    cells = pc.replace_substring_regex(cells, "^[(]?(.+)[-)]$", r"-\1")
    return pc.replace_substring(pc.replace_substring(cells, "\u2212", "-"), point, ".")


def _cast(cells: pa.Array, plan: ColumnPlan, point: str | None) -> pa.Array | None:
    starts, content = arrays.string_bytes(cells)
    if plan.kind == "empty":
        return None
    if plan.kind == "integer":
        # pyarrow would read 00420 as 420, and 0x1F as 31.
        longer = starts[:-1][np.diff(starts) > 1]
        zeros = longer[content[longer] == ord("0")]
        if len(zeros) and (plan.role != "required" or (content[zeros + 1] > ord("9")).any()):
            return None
    elif point != ".":
        if (content == ord(".")).any():
            return None
        if point == ",":
            dotted = pa.py_buffer(np.where(content == ord(","), np.uint8(ord(".")), content))
            buffers = [*cells.buffers()[:2], dotted]
            cells = pa.Array.from_buffers(pa.string(), len(cells), buffers, offset=cells.offset)
    try:
        return cells.cast(TYPES[plan.kind])
    except pa.ArrowInvalid:
        return None


def _without_sentinels(numbers: pa.Array, spelling: Spelling) -> pa.Array:
    """--missing -999 also covers -999.0."""
    for text in spelling.reading.missing:
        with suppress(ValueError):
            values, sentinel = arrays.slots(numbers), float(text)
            numbers = arrays.from_numpy(values, arrays.validity(numbers) & (values != sentinel))
    return numbers
