"""Turns a column of CSV cells into numbers or booleans."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale.core import arrays
from streamscale.sources.csv.columns import TYPES, ColumnPlan
from streamscale.sources.csv.spelling import (
    BITS,
    FALSE,
    LONG_WHOLE,
    PADDING,
    TRUE,
    Spelling,
    affix_patterns,
    is_currency,
    is_rounded,
    trimmed,
)
from streamscale.sources.identity import spelled


def to_type(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array | None:
    """The column as `plan` types it, or None if its cells call for another plan."""
    if cells.type == TYPES[plan.kind]:
        return cells
    if plan.kind == "boolean":
        return _booleans(_tidied(cells, plan, spelling), plan)
    for prepare in (_as_typed, _without_unit, _ungrouped)[plan.is_untidy :]:
        cells = prepare(cells, plan, spelling)
        if cells is None:
            return None
        if cells.null_count == len(cells):
            return pa.nulls(len(cells), TYPES[plan.kind])
        point = "." if prepare is _ungrouped else plan.point
        if (numbers := _cast(cells, plan, point)) is not None:
            if plan.may_have_rounded(numbers) and _has_rounded(cells):
                return None
            if plan.holds_names and point and _has_two_spellings(cells, numbers, point, plan):
                return None
            return _without_sentinels(numbers, spelling)
    return None


def unpadded(column: pa.Array, plan: ColumnPlan) -> pa.Array:
    """Text as it is between bare delimiters. A split key stays as typed, to keep its side."""
    if plan.kind != "text" or plan.is_label:
        return column
    column = pc.utf8_trim(column, " ")
    column = pc.if_else(pc.binary_length(column).cast(pa.bool_()), column, pa.nulls(len(column)))
    if not (arrays.string_bytes(column)[1] == ord('"')).any():
        return column
    inner = pc.replace_substring(pc.utf8_slice_codeunits(column, 1, -1), '""', '"')
    return pc.if_else(pc.match_substring_regex(column, '^"([^"]|"")*"$'), inner, column)


def as_typed_levels(column: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array:
    """One word makes text of a column. Its other cells must still be the levels that they were."""
    if plan.kind != "text" or not plan.was_typed or plan.is_label:
        return column
    column = _tidied(column, plan, spelling)
    point = plan.point or plan.likely_point or ("." if plan.dot_is_decimal else ",")
    is_number = pc.match_substring_regex(column, spelling.pattern(point))
    is_plain = pc.match_substring_regex(column, "^-?[0-9]+$")  # and perhaps too long for a float
    is_odd = pc.fill_null(pc.and_not(is_number, is_plain), False)
    if not is_odd.true_count:
        return column
    bare = _ungrouped(column.filter(is_odd), replace(plan, point=point), spelling)
    assert bare is not None
    numbers = _without_sentinels(bare.cast(pa.float64()), spelling)
    return pc.replace_with_mask(column, is_odd, spelled(numbers).view(pa.string()))


def _booleans(cells: pa.Array, plan: ColumnPlan) -> pa.Array | None:
    meanings = {FALSE: False, TRUE: True} | (BITS if plan.takes_bits else {})
    found = pc.index_in(pc.ascii_lower(cells), arrays.from_strings(list(meanings)))
    if found.null_count > cells.null_count:
        return None
    return arrays.from_numpy(np.array(list(meanings.values()))).take(found)


def _as_typed(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array:
    return cells


def _tidied(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array:
    cells = pc.utf8_trim(cells, PADDING)
    if (arrays.string_bytes(cells)[1] == ord('"')).any():
        cells = pc.utf8_trim(pc.replace_substring_regex(cells, '^"(.*)"$', r"\1"), PADDING)
    lower = pc.utf8_lower if spelling.reading.missing else pc.ascii_lower
    missing = pc.is_in(lower(cells), arrays.from_strings(sorted(spelling.missing)))
    return pc.if_else(missing, pa.nulls(len(cells), pa.string()), cells)


def _without_unit(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> pa.Array | None:
    bare = cells = _tidied(cells, plan, spelling)
    if not plan.unit:
        return cells
    for pattern in affix_patterns(*[re.escape(plan.unit)] * 2):
        bare = pc.replace_substring_regex(bare, pattern, r"\1\3")
    lacks_unit = not is_currency(plan.unit) and pc.any(pc.equal(bare, cells)).as_py()
    return None if lacks_unit else bare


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
        if plan.is_fixed and (content < ord("0")).any():  # pandas' 7.0 is whole, and so is +7
            whole = "^[+]?(-?[0-9]+)" + (f"(?:[{point}]0*)?$" if point else "$")
            cells = pc.replace_substring_regex(cells, whole, r"\1")
            starts, content = arrays.string_bytes(cells)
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


def _has_rounded(cells: pa.Array) -> bool:
    long = cells.filter(pc.match_substring_regex(cells, LONG_WHOLE))
    return any(map(is_rounded, long.to_pylist()))


def _has_two_spellings(cells: pa.Array, numbers: pa.Array, point: str, plan: ColumnPlan) -> bool:
    """Whether one fraction stands for two names, as 1.1 does for the versions 1.1 and 1.10."""
    # The levels 250.0 and 250.00 are two diagnoses, but the labels 1.0 and 1.00 are one class.
    digits = "[0-9]" if plan.is_level else "[0-9]*[1-9]"
    is_fraction = pc.match_substring_regex(cells, f"[{point}]{digits}")
    return len(cells.filter(is_fraction).unique()) > len(numbers.filter(is_fraction).unique())


def replanned(cells: pa.Array, plan: ColumnPlan, spelling: Spelling) -> ColumnPlan:
    """Another plan, for cells that `to_type` could not convert."""
    cells = cells.drop_null()
    revised = plan.informed(spelling.examine(cells.to_pylist(), plan.affixes))
    if revised != plan:
        return revised
    if not plan.is_fixed:  # whole numbers past the range of int64, say
        return replace(plan, kind="float" if plan.kind == "integer" else "text")
    while len(cells) > 1:
        half = cells[: len(cells) // 2]
        cells = half if to_type(half, plan, spelling) is None else cells[len(half) :]
    raise plan.misfit(trimmed(cells[0].as_py()), "does not fit its column's type")


def _without_sentinels(numbers: pa.Array, spelling: Spelling) -> pa.Array:
    """Match --missing values as numbers, so that -999 also covers -999.0."""
    for text in spelling.reading.missing:
        with suppress(ValueError):
            values, sentinel = arrays.slots(numbers), float(text)
            numbers = arrays.from_numpy(values, arrays.validity(numbers) & (values != sentinel))
    return numbers
