"""The moments of many groups at once, as arrays with a place for each group."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamscale.statistics.moments import Moments, range_unit

_LANES, _CACHED_GROUPS = 2048, 1 << 14


def _abreast(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A view with several rows side by side, since short ones are slow; and the rows left over."""
    rows, length = matrix.shape
    whole = rows - rows % (side := _LANES // length + 1)
    return matrix[:whole].reshape(-1, side * length), matrix[whole:]


def _down(function: np.ufunc, matrix: np.ndarray) -> np.ndarray:
    """Fold each column."""
    long, rest = _abreast(matrix)
    if len(long):
        rest = np.concatenate([function.reduce(long).reshape(-1, rest.shape[1]), rest])
    return function.reduce(rest, dtype=np.float64)


def _units(width: np.ndarray) -> np.ndarray | None:
    """Each range's `range_unit`, unless all are 1."""
    if not (is_extreme := (width >= 1e120) | ((width > 0) & (width <= 1e-120))).any():
        return None
    if (width == np.inf).any():
        raise OverflowError
    return np.where(is_extreme, np.ldexp(1.0, np.frexp(width)[1] - 1), 1.0)


class Part(NamedTuple):
    """Values with the cell of each, or else a matrix with a column for each cell."""

    values: np.ndarray
    cells: np.ndarray | None = None

    def fold(self, function: np.ufunc, totals: np.ndarray) -> None:
        if self.cells is None:
            function(totals, _down(function, self.values), out=totals)
        else:
            function.at(totals, self.cells, self.values)

    def against(self, function: np.ufunc, numbers: np.ndarray) -> "Part":
        """A function of each value and its cell's number."""
        if self.cells is None:
            values = self.values.astype(np.float64)
            for part in _abreast(values):
                function(part, np.tile(numbers, part.shape[1] // len(numbers)), out=part)
            return Part(values)
        theirs = numbers.take(self.cells, mode="wrap")
        return Part(function(self.values, theirs, out=theirs), self.cells)


class MomentTable(NamedTuple):
    """As `Moments`. A group without values has zeros, and infinite extremes."""

    count: np.ndarray  # type: ignore[assignment]
    shift: np.ndarray
    offset: np.ndarray
    spread: np.ndarray  # the standard deviation with n in the divisor, which cannot overflow
    min: np.ndarray
    max: np.ndarray

    @classmethod
    def empty(cls, size: int) -> "MomentTable":
        return cls(*(np.full(size, start) for start in (0.0, 0.0, 0.0, 0.0, np.inf, -np.inf)))

    @classmethod
    def stacked(cls, groups: Sequence[Moments]) -> "MomentTable":
        rows = [(m.count, m.shift, m.offset, m.std(0) or 0.0, m.min, m.max) for m in groups]
        return cls(*np.array(rows, np.float64).T.copy())

    @classmethod
    def of(cls, parts: Sequence[Part], count: np.ndarray, lanes: int = 1) -> "MomentTable":
        """Of finite floats, `count` in each group. One with a count of 0 may hold anything.

        Each group has `lanes` cells in a row. Sums in several cells are quicker, and round less.
        """

        def cells(*starts: float) -> list[np.ndarray]:
            return [np.full(len(count) * lanes, start) for start in starts]

        def folded(function: np.ufunc, totals: np.ndarray) -> np.ndarray:
            return function.reduce(totals.reshape(-1, lanes), axis=1) if lanes > 1 else totals

        count, divisor = count.astype(np.float64), np.maximum(count, 1)
        with np.errstate(all="ignore"):
            low, high, sums = cells(np.inf, -np.inf, 0.0)
            for part in parts:
                part.fold(np.minimum, low)
                part.fold(np.maximum, high)
                part.fold(np.add, sums)
            low, high = folded(np.minimum, low), folded(np.maximum, high)
            units = _units(np.where(count > 0, high - low, 0.0))
            # Centre on a first estimate of the mean: squaring raw values would cancel digits.
            rough = folded(np.add, sums) / divisor
            shift = np.where(count > 0, np.fmin(np.fmax(rough, low), high), 0.0) + 0.0
            steps: list[tuple[np.ufunc, np.ndarray]] = [(np.subtract, shift.repeat(lanes))]
            steps += [] if units is None else [(np.divide, units.repeat(lanes))]
            sums, squares = cells(0.0, 0.0)
            for part in parts:
                for step in steps:
                    part = part.against(*step)
                part.fold(np.add, sums)
                np.square(part.values, out=part.values)
                part.fold(np.add, squares)
            offset = folded(np.add, sums) / divisor
            spread = np.sqrt(np.maximum(folded(np.add, squares) / divisor - offset * offset, 0))
        if units is not None:
            offset, spread = offset * units, spread * units
        return cls(count, shift, offset, spread, low + 0.0, high + 0.0)

    def unstacked(self) -> Iterator[Moments]:
        for count, shift, offset, spread, low, high in np.stack(self, axis=1).tolist():
            squares = count and count * (spread / range_unit(high - low)) ** 2
            yield Moments(int(count), shift, offset, squares, low, high)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.count > 0, np.clip(self.shift + self.offset, self.min, self.max), 0.0)

    def std(self, ddof: int) -> np.ndarray:
        return self.spread * np.sqrt(self.count / np.maximum(self.count - ddof, 1))

    def at(self, places: np.ndarray | slice) -> "MomentTable":
        return MomentTable(*(array[places] for array in self))

    def placed(self, places: np.ndarray | slice, size: int) -> "MomentTable":
        """A table of `size` groups, with these at `places`."""
        table = MomentTable.empty(size)
        for array, part in zip(table, self, strict=True):
            array[places] = part
        return table

    def moved(self, by: int) -> "MomentTable":
        """Of the same values plus `by`."""
        shift = self.shift + float(by)
        offset = self.offset + ((self.shift - shift) + float(by))
        return MomentTable(self.count, shift, offset, self.spread, self.min + by, self.max + by)

    def merge(self, other: "MomentTable") -> "MomentTable":
        count = self.count + other.count
        ours, theirs = (part.count / np.maximum(count, 1) for part in (self, other))
        low, high = np.minimum(self.min, other.min), np.maximum(self.max, other.max)
        with np.errstate(all="ignore"):
            units = _units(high - low)
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        a, b, c = (x if units is None else x / units for x in (self.spread, other.spread, gap))
        spread = np.sqrt(a * a * ours + b * b * theirs + (c * ours) * (c * theirs))
        spread *= 1.0 if units is None else units
        is_heavier = self.count >= other.count
        shift = np.where(is_heavier, self.shift, other.shift)
        offset = np.where(is_heavier, self.offset + gap * theirs, other.offset - gap * ours)
        return MomentTable(count, shift, offset, spread, low, high)

    def with_more(self, other: "MomentTable", places: np.ndarray, size: int) -> "MomentTable":
        """A table of `size` groups: these first, and the other's merged in at `places`."""
        table = self.placed(np.s_[: len(self.count)], size)
        for start in range(0, len(places), _CACHED_GROUPS):
            some = np.s_[start : start + _CACHED_GROUPS]
            merged = table.at(places[some]).merge(other.at(some))
            for array, part in zip(table, merged, strict=True):
                array[places[some]] = part
        return table

    def total(self) -> Moments:
        """Of all the groups' values together."""
        table = self.at(np.flatnonzero(self.count))
        if not len(table.count):
            return Moments()
        count, low, high = int(table.count.sum()), float(table.min.min()), float(table.max.max())
        unit, shift = range_unit(high - low), float(table.shift[table.count.argmax()])
        offset = 0.0
        for _ in range(2):  # the second time from near the mean, so that no digit is lost
            shift += offset * unit
            gaps = ((table.shift - shift) + table.offset) / unit
            offset = float((gaps * table.count).sum()) / count
        squares = (table.count * ((table.spread / unit) ** 2 + (gaps - offset) ** 2)).sum()
        return Moments(count, shift, offset * unit, float(squares), low, high)
