"""Puts the input's schema back on columns that went through Arrow, which has fewer types.

pyarrow writes back the values and levels that it read, so only the footer has to change.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

from streamscale.parquet import structs as s
from streamscale.parquet.footer import Footer
from streamscale.parquet.outline import Outline

_INTERVAL, _ENUM, _BSON, _DECIMAL = 21, 4, 20, 5  # converted types
_TIMES = (7, 8)  # the converted types of times of day, which are in UTC
_KNOWN_TO_ARROW = {1, 2, 3, 5, 6, 8, 10, 11, 12, 14, 15}  # logical types
_LOGICAL = {4: "ENUM", 13: "BSON", 16: "VARIANT", 17: "GEOMETRY", 18: "GEOGRAPHY"}
# Without these a column's values still mean the same.
DISPENSABLE = frozenset({"INT96", "ENUM", "TIME in UTC"})


def _lost_in_arrow(element: Any) -> str | None:
    if element.type == s.INT96:
        return "INT96"
    if element.logical is None:
        lost = {_INTERVAL: "INTERVAL", _ENUM: "ENUM", _BSON: "BSON"}
        return (lost | dict.fromkeys(_TIMES, "TIME in UTC")).get(element.converted_type)
    if element.logical.time is not None:
        return "TIME in UTC" if element.logical.time.is_utc else None
    number = int(next(iter(vars(element.logical)), "type0").removeprefix("type"))
    if element.converted_type == _INTERVAL:
        return "INTERVAL"
    return None if number in _KNOWN_TO_ARROW else _LOGICAL.get(number, "a newer type")


class Stored(NamedTuple):
    """How a file stores a top-level column."""

    elements: tuple[bytes, ...]
    lost: tuple[str, ...]  # what its Arrow type does not say
    has_integer_decimals: bool
    systems: tuple[bytes, ...]  # what follows the names of geometries, which is their CRS

    @classmethod
    def of(cls, outline: Outline, name: str) -> "Stored":
        elements = outline.elements_of[name]
        parsed = [_parsed(element) for element in elements]
        return cls(
            elements,
            tuple(filter(None, map(_lost_in_arrow, parsed))),
            any(e.converted_type == _DECIMAL and e.type in (s.INT32, s.INT64) for e in parsed),
            tuple(
                content.partition(element.name)[2]
                for content, element in zip(elements, parsed, strict=True)
                if _lost_in_arrow(element) in ("GEOMETRY", "GEOGRAPHY")
            ),
        )


@dataclass(frozen=True, eq=False)
class Original:
    """What is to be put back: some columns' schema, and the footer's metadata."""

    columns: Mapping[str, Stored] = field(default_factory=dict)
    metadata: Mapping[bytes, bytes] = field(default_factory=dict)
    plain: frozenset[str] = frozenset()  # columns to which pyarrow is to give no dictionary


def _parsed(element: bytes) -> Any:
    return s.Cursor(element).read(s.Element)


class _Leaf(NamedTuple):
    position: int
    element: Any
    path: list[bytes]
    levels: list[int]  # the optional and repeated steps on the way to it


def leaves_in(elements: tuple[bytes, ...]) -> list[_Leaf]:
    found: list[_Leaf] = []
    rest = enumerate(map(_parsed, elements))

    def walk(path: list[bytes], levels: list[int]) -> None:
        position, element = next(rest)
        path = [*path, element.name]
        levels = [*levels, element.repetition] if element.repetition else levels
        for _ in range(element.children or 0):
            walk(path, levels)
        if not element.children:
            found.append(_Leaf(position, element, path, levels))

    walk([], [])
    return found


def _with_repetition(element: bytes, repetition: int) -> bytes:
    """Patch an element's repetition: one byte, which only small integers precede."""
    cursor, number = s.Cursor(element), 0
    while (number := number + (cursor.byte() >> 4)) < 3:
        cursor.varint()
    return element[: cursor.tell()] + bytes([repetition << 1]) + element[cursor.tell() + 1 :]


def physical_type(element: Any) -> tuple[int, int | None]:
    if element.type == s.INT96:
        return s.FIXED_BYTES, 12
    return element.type, element.length if element.type == s.FIXED_BYTES else None


def _merged(original: tuple[bytes, ...], written: tuple[bytes, ...]) -> tuple[bytes, ...]:
    """The original elements, as far as they describe the pages that were written."""
    repetition = _parsed(written[0]).repetition
    if _parsed(original[0]).repetition == s.REQUIRED and repetition == s.OPTIONAL:
        original = (_with_repetition(original[0], repetition), *original[1:])
    before, after = leaves_in(original), leaves_in(written)
    if [leaf.levels for leaf in before] != [leaf.levels for leaf in after]:
        return written
    merged = list(original)
    for old, new in zip(before, after, strict=True):
        if physical_type(old.element) != physical_type(new.element):  # a decimal of another width
            if old.element.repetition != new.element.repetition:
                return written
            merged[old.position] = written[new.position]
    return tuple(merged)


@lru_cache(maxsize=4)
def _restored_outline(written: Outline, original: Original) -> tuple[Outline, dict[int, _Leaf]]:
    """The outline with the input's schema, and the leaves that changed, by chunk number."""
    elements = [written.elements[0]]
    changed: dict[int, _Leaf] = {}
    for name, column in written.by_name.items():
        described = written.elements_of[name]
        if name in original.columns and original.columns[name].elements != described:
            described = _merged(original.columns[name].elements, described)
            changed |= dict(zip(column.leaves, leaves_in(described), strict=True))
        elements += described
    return written.with_columns(elements, written.read_tail(), original.metadata), changed


@lru_cache(maxsize=4)
def _float_leaves(outline: Outline) -> list[int]:
    """The chunks of floats. Logical type 15 is FLOAT16."""
    leaves = (e for e in map(_parsed, outline.elements[1:]) if not e.children)
    return [
        place
        for place, element in enumerate(leaves)
        if element.type in (s.FLOAT, s.DOUBLE) or (element.logical and element.logical.type15)
    ]


def restored_footer(written: Footer, original: Original, nans: list[dict[int, int]]) -> bytes:
    """The end of a file that pyarrow wrote, to stand in for its own.

    `nans` counts the NaNs in each row group's chunks. Such a chunk gets no bounds, by which filters
    would miss their rows.
    """
    outline, changed = _restored_outline(written.outline, original)
    groups = []
    for index, counts in enumerate(nans):
        group = written.group(index)
        unbounded = set(counts)
        for place, leaf in changed.items():
            meta = group.chunks[place].meta
            # pyarrow compared these as plain bytes.
            if meta.type in (s.BYTES, s.FIXED_BYTES) and _lost_in_arrow(leaf.element):
                unbounded.add(place)
            meta.path, meta.type = leaf.path, leaf.element.type
        for meta in (group.chunks[place].meta for place in unbounded):
            if meta.statistics:
                meta.statistics = s.make(s.Statistics, null_count=meta.statistics.null_count)
        for place in _float_leaves(outline):
            if statistics := group.chunks[place].meta.statistics:
                statistics.nan_count = counts.get(place, 0)
        groups.append(s.encode(group))
    assert len(groups) == len(written.groups)
    return outline.footer(groups, sum(written.group_rows))


class FooterTrap:
    """A sink that passes pyarrow's pages on, and holds back what it writes while closing."""

    closed = False

    def __init__(self, file: Any) -> None:
        self._file = file
        self.held: bytearray | None = None

    def write(self, content: pa.Buffer | bytes) -> None:
        if self.held is None:
            self._file.write(content)
        else:
            self.held += content
