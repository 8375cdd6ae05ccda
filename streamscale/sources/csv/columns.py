"""Settles each CSV column's type from its cells."""

import re
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.sources.csv.spelling import Affixes, Evidence, is_currency
from streamscale.sources.needs import TYPED_LEVELS, Needs, Role
from streamscale.sources.selection import is_identifier

Kind = Literal["empty", "boolean", "integer", "float", "text"]
TYPES: dict[Kind, pa.DataType] = {
    "empty": pa.null(),
    "boolean": pa.bool_(),
    "integer": pa.int64(),
    "float": pa.float64(),
    "text": pa.string(),
}
_KINDS = {str(arrow_type): kind for kind, arrow_type in TYPES.items() if kind != "empty"}
_POINT_CURRENCIES = ("$", "£", "¥", "₹")  # amounts in these have no three decimals after a comma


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
    affixes: Affixes = "none"
    unit: str | None = None  # or currency sign; "" once the column has shown bare numbers
    is_label: bool = False  # then True and False stay as typed
    is_level: bool = False  # it is encoded, so 7.0 and 7 must be the same
    is_name: bool = False  # it is a logistic target, or is kept to tell rows apart
    is_target: bool = False  # of a model that is yet to be trained, and needs numbers
    is_fixed: bool = False  # the job has settled `kind`
    was_typed: bool = False  # at the fit, so as text too its cells are trimmed, and NA is missing
    commas_list: bool = False  # a level such as "1,2" lists answers, and is no fraction

    def for_job(self, name: str, needs: Needs) -> "ColumnPlan":
        """A file's usual plan, suited to what the job needs of one column."""
        role = needs.role(name)
        if role == "required":
            is_target = name == needs.target
            return replace(self, name=name, role=role, affixes="units", is_target=is_target)
        if kind := _KINDS.get(needs.types.get(name, "")):
            return replace(self, name=name, role=role, kind=kind, affixes="units", is_fixed=True)
        affixes: Affixes = "currency" if role == "expected" or needs.may_be_amount(name) else "none"
        plan = replace(self, name=name, role=role, affixes=affixes, is_label=name in needs.labels)
        is_name = name == needs.classes or needs.takes(name, needs.kept)
        is_level, was_typed = (
            needs.takes(name, needs.encoded),
            needs.types.get(name) == TYPED_LEVELS,
        )
        return replace(plan, is_level=is_level, is_name=is_name, was_typed=was_typed)

    @property
    def holds_names(self) -> bool:
        return self.is_level or self.is_name

    def holds_lists(self, evidence: Evidence) -> bool:
        return self.commas_list and "," in evidence.points

    def informed(self, evidence: Evidence) -> "ColumnPlan":
        """This plan, changed to suit more of the column's cells."""
        if self.kind == "text":
            return self
        if self._is_boolean(evidence):
            return self._as_boolean(evidence)
        is_text = self.kind == "empty" and evidence.is_text
        # pandas writes 7.0 for an identifier whose column has gaps. It is no float to be scaled.
        is_key = is_identifier(self.name) and not self.is_level
        is_text |= is_key and evidence.is_integral and bool(evidence.marks)
        is_text |= self.holds_lists(evidence)
        if self.role != "required" and not self.is_fixed and (is_text or evidence.code):
            return replace(self, kind="text")
        try:
            for word in evidence.words:
                raise self.misfit(word, "is not a number")
            unit = self._unit(evidence)
            point = self._point(evidence, unit)
        except BadCell:
            if self.role == "free" and not self.is_fixed:
                return replace(self, kind="text")
            raise
        kind = self.kind
        if self.is_fixed and evidence.code:
            raise self.misfit(evidence.code, "is a code that a number would not keep as typed")
        if evidence.numbers and kind != "float" and not self.is_fixed:
            too_long = evidence.code is not None and len(evidence.code) > 18
            kind = "integer" if evidence.is_whole(point) and not too_long else "float"
        if evidence.rounded and kind == "float" and self.role == "free":
            if self.is_fixed:
                raise self.misfit(evidence.rounded, "has more digits than a float holds")
            return replace(self, kind="text")
        is_untidy = self.is_untidy or evidence.is_untidy
        return replace(self, kind=kind, point=point, unit=unit, is_untidy=is_untidy)

    def may_have_rounded(self, column: pa.Array) -> bool:
        """Whether a column that is not scaled has floats too large to tell whole numbers apart."""
        if self.role != "free" or column.type != pa.float64():
            return False
        return bool((np.abs(arrays.slots(column)) >= 2.0**53).any())

    @property
    def takes_bits(self) -> bool:
        """Whether 0 and 1 may stand for false and true."""
        return self.role == "required" or self.is_fixed

    def _is_boolean(self, evidence: Evidence) -> bool:
        if self.kind == "boolean":
            return True
        if self.is_fixed or self.is_label or not evidence.is_mostly_boolean:
            return False
        if self.takes_bits:
            return not evidence.not_bit
        return self.kind == "empty" and not evidence.numbers

    def _as_boolean(self, evidence: Evidence) -> "ColumnPlan":
        if not self.takes_bits:
            return replace(
                self, kind="text" if evidence.not_boolean or evidence.numbers else "boolean"
            )
        if other := evidence.not_boolean or evidence.not_bit:
            raise self.misfit(other, "is not true, false, 1 or 0 like the rest of its column")
        return replace(self, kind="boolean")

    def misfit(self, cell: str, complaint: str) -> BadCell:
        """A cell that the column's type cannot hold, with the ways out that this job has."""
        if self.is_fixed:
            complaint += f", and the scaler was fitted with this column as {TYPES[self.kind]}"
            otherwise = "if not, fit again on data that includes this file"
            if self.kind == "integer" and re.fullmatch(r"-?[0-9]*[.,][0-9]+", cell):
                otherwise += ", or that spells one cell of this column with a fraction, as 7.0"
        elif self.role == "required":
            otherwise = "if not, correct it" + ". For labels, add --loss logistic" * self.is_target
        else:
            otherwise = "if the column is text, --exclude it or, in a fit, name it in --encode"
        option = f"--missing{'=' if cell.startswith('-') else ' '}{cell[:200]!r}"
        return BadCell(
            self.name, cell, f"{complaint}. If it means missing, add {option}; {otherwise}"
        )

    def _unit(self, evidence: Evidence) -> str | None:
        unit = self.unit
        for other, cell in evidence.units.items():
            if unit is not None and not units_agree(unit, other):
                if not unit:  # one 5k among plain numbers
                    raise self.misfit(cell, "is not a number")
                raise BadCell(
                    self.name, cell, f"is not in {unit} like the cells above. {self.one_unit}"
                )
            unit = unit or other
        return unit

    @property
    def one_unit(self) -> str:
        keep = ", or --exclude it" if self.role == "expected" else ""
        return f"Convert the column to one unit or currency{keep}"

    def _point(self, evidence: Evidence, unit: str | None) -> str | None:
        point = self.point or next(iter(evidence.points), None)
        for other, cell in evidence.points.items():
            if other != point:
                raise self.mixed_marks(cell)
        for mark, cell in evidence.ambiguous.items():
            point = point or self.likely_point
            # As a price, €1.200 is far from plain.
            is_plain = "," not in evidence.ambiguous and not is_currency(unit or "")
            if point is None and self.dot_is_decimal and (is_plain or unit in _POINT_CURRENCIES):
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
            "has another decimal mark than the rest of its column. Spell them alike or, if one "
            "mark separates thousands, name it with --thousands",
        )


def units_agree(one: str, other: str) -> bool:
    """Whether two units can share a column: $5 may stand beside 5, but 5k may not."""
    return one == other or ("" in (one, other) and is_currency(one + other))
