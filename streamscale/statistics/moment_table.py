"""The moments of many groups at once, as arrays with a place for each group."""

import operator
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from streamscale.statistics.moments import Moments, range_unit

_LANES = 2048


def _down(function: np.ufunc, start: float, matrix: np.ndarray) -> np.ndarray:
    """Fold each column. Several rows are laid side by side first, since short ones are slow."""
    rows, length = matrix.shape
    whole = rows - rows % (side := _LANES // length + 1)
    lanes = function.reduce(matrix[:whole].reshape(-1, side * length), initial=start)
    rest = np.concatenate([lanes.reshape(side, length), matrix[whole:]], dtype=np.float64)
    return function.reduce(rest)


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
    def of(cls, values: np.ndarray, codes: np.ndarray, count: np.ndarray) -> "MomentTable":
        """Of finite float64 values, each in the group that its code gives, which has `count`.

        A value with the code after the last group's is left out, and may be anything.
        """

        def folded(function: np.ufunc, start: float, terms: np.ndarray) -> np.ndarray:
            function.at(totals := np.full(len(count) + 1, start), codes, terms)
            return totals[:-1]

        def against(function: np.ufunc, terms: np.ndarray, numbers: np.ndarray) -> np.ndarray:
            theirs = np.append(numbers, 1.0).take(codes, mode="wrap")
            return function(terms, theirs, out=theirs)

        return cls._measured(values, count, folded, against)

    @classmethod
    def of_columns(cls, matrix: np.ndarray) -> "MomentTable":
        """Of finite floats, with a group for each column."""
        return cls._measured(matrix, np.full(matrix.shape[1], len(matrix)), _down, operator.call)

    @classmethod
    def _measured(
        cls,
        values: np.ndarray,
        count: np.ndarray,
        folded: Callable[[np.ufunc, float, np.ndarray], np.ndarray],  # a result for each group
        against: Callable[..., np.ndarray],  # a function of each value and its group's number
    ) -> "MomentTable":
        count, divisor = count.astype(np.float64), np.maximum(count, 1)
        with np.errstate(all="ignore"):
            low, high = folded(np.minimum, np.inf, values), folded(np.maximum, -np.inf, values)
            width = np.where(count > 0, high - low, 0.0)
            if np.isinf(width).any():
                raise OverflowError
            # Centre on a first estimate of the mean: squaring raw values would cancel digits.
            rough = folded(np.add, 0.0, values) / divisor
            shift = np.where(count > 0, np.fmin(np.fmax(rough, low), high), 0.0) + 0.0
            deviations = against(np.subtract, values, shift)
            unit: float | np.ndarray = 1.0
            if (is_extreme := (width >= 1e120) | ((width > 0) & (width <= 1e-120))).any():
                unit = np.where(is_extreme, np.ldexp(1.0, np.frexp(width)[1] - 1), 1.0)
                deviations = against(np.divide, deviations, unit)
            offset = folded(np.add, 0.0, deviations) / divisor
            squares = folded(np.add, 0.0, np.square(deviations, out=deviations)) / divisor
            spread = np.sqrt(np.maximum(squares - offset * offset, 0))
        return cls(count, shift, offset * unit, spread * unit, low + 0.0, high + 0.0)

    def unstacked(self) -> Iterator[Moments]:
        for count, shift, offset, spread, low, high in np.stack(self, axis=1).tolist():
            squares = count and count * (spread / range_unit(high - low)) ** 2
            yield Moments(int(count), shift, offset, squares, low, high)

    @property
    def mean(self) -> np.ndarray:
        return np.where(self.count > 0, np.clip(self.shift + self.offset, self.min, self.max), 0.0)

    def std(self, ddof: int) -> np.ndarray:
        return self.spread * np.sqrt(self.count / np.maximum(self.count - ddof, 1))

    def at(self, places: np.ndarray) -> "MomentTable":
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
            if (high - low == np.inf).any():
                raise OverflowError
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        within = np.hypot(self.spread * np.sqrt(ours), other.spread * np.sqrt(theirs))
        spread = np.hypot(within, gap * np.sqrt(ours * theirs))
        is_heavier = self.count >= other.count
        shift = np.where(is_heavier, self.shift, other.shift)
        offset = np.where(is_heavier, self.offset + gap * theirs, other.offset - gap * ours)
        return MomentTable(count, shift, offset, spread, low, high)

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
