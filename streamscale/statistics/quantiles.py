"""A deterministic, mergeable summary of a column's distribution.

It keeps some of the values, each with sure bounds on its rank, as Greenwald and Khanna's summary
does. Merging adds the bounds and loses nothing. Thinning drops values only while the ranks between
two kept ones stay within a budget, so the error bound holds for any data in any order.
"""

from typing import NamedTuple

import numpy as np

from streamscale.core.arrays import less, sorted_once

EXACT_VALUES = 4096  # with no more distinct values than this, nothing is dropped
FIT_ERROR = 0.0005
MERGE_ERROR = 0.0009  # leaves merged scalers room to stay small
_TAIL_FACTOR = 100  # near either end, the budget shrinks with the distance from it


class Sketch(NamedTuple):
    values: np.ndarray  # ascending and distinct; the extremes are always kept
    below: np.ndarray  # at most this many rows are less than each value
    through: np.ndarray  # at least this many rows are less than or equal to it

    @classmethod
    def empty(cls) -> "Sketch":
        return cls(np.empty(0), np.empty(0, np.int64), np.empty(0, np.int64))

    @classmethod
    def of(cls, ordered: np.ndarray, error: float, exact_values: int = EXACT_VALUES) -> "Sketch":
        """The sketch of sorted finite values."""
        count = len(ordered)
        if not count:
            return cls.empty()
        is_first = np.empty(count, bool)
        is_first[0] = True
        np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
        if np.count_nonzero(is_first) <= exact_values:
            values = ordered[is_first]
        else:
            step = max(1, int(error * count))
            growth = 1 + _TAIL_FACTOR * error
            powers = np.arange(np.log(count / _TAIL_FACTOR) / np.log(growth) + 1)
            tail = (growth**powers).astype(int) - 1
            ranks = np.concatenate([tail, np.arange(0, count, step), count - 1 - tail])
            values = sorted_once(ordered[ranks])
        below, through = ordered.searchsorted(values, "left"), ordered.searchsorted(values, "right")
        return cls(values.astype(np.float64) + 0.0, below, through)

    @classmethod
    def of_counted(cls, values: np.ndarray, counts: np.ndarray) -> "Sketch":
        """The exact sketch of one or more finite values, in any order, each with its count."""
        order = values.argsort()
        values, through = values[order], counts[order].cumsum()
        is_last = np.append(values[1:] != values[:-1], True)
        through = through[is_last]
        return cls(values[is_last] + 0.0, np.append(0, through[:-1]), through)

    @property
    def rows(self) -> int:
        return int(self.through[-1]) if len(self.values) else 0

    @property
    def is_exact(self) -> bool:
        return bool((self.below[1:] == self.through[:-1]).all())

    def bounds_at(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """`below` and `through` for any values."""
        below = np.append(self.below, self.rows)[self.values.searchsorted(values, "left")]
        return below, np.append(0, self.through)[self.values.searchsorted(values, "right")]

    def merge(self, other: "Sketch") -> "Sketch":
        if not (self.rows and other.rows):
            return self if self.rows else other
        values = sorted_once(np.concatenate([self.values, other.values]))
        below, through = self.bounds_at(values)
        more_below, more_through = other.bounds_at(values)
        return Sketch(values, below + more_below, through + more_through)

    def thinned(self, error: float, exact_values: int = EXACT_VALUES) -> "Sketch":
        """Fewer values, with at most `error` of the rows unaccounted for between neighbours."""
        if len(self.values) <= exact_values:
            return self
        rows = self.rows
        from_end = np.minimum(self.through, rows - self.through)
        budget = (error * np.minimum(rows, _TAIL_FACTOR * from_end)).astype(np.int64)
        reach = self.below.searchsorted(self.through + budget, "right") - 1
        following = np.maximum(reach, np.arange(1, len(reach) + 1)).data
        kept, at, last = [0], 0, len(reach) - 1
        while at < last:
            kept.append(at := following[at])
        index = np.array(kept)
        return Sketch(self.values[index], self.below[index], self.through[index])

    def moved(self, by: int) -> "Sketch":
        """The sketch of the same values plus `by`. Those that round to one value become one."""
        if not self.rows:
            return self
        values = less(self.values, -by)
        steps = values[1:] != values[:-1]
        first, last = np.append(True, steps), np.append(steps, True)
        return Sketch(values[first], self.below[first], self.through[last])

    def rank_spans(self) -> tuple[np.ndarray, np.ndarray]:
        """The best estimate of each value's first and last rank, counted from 0."""
        first, last = self.below, self.through - 1
        middle = (first + last) / 2
        return np.minimum(first, middle), np.maximum(last, middle)

    def quantiles(self, fractions: np.ndarray) -> np.ndarray:
        """The quantiles at these fractions, interpolated between ranks as NumPy's are."""
        ranks = np.maximum.accumulate(np.column_stack(self.rank_spans()).ravel())
        return np.interp(fractions * (self.rows - 1), ranks, np.repeat(self.values, 2))

    def masses(self) -> np.ndarray:
        """How many rows each kept value stands for."""
        return np.diff((self.through[:-1] + self.below[1:]) / 2, prepend=0, append=self.rows)


def ks_distance(one: Sketch, other: Sketch) -> float:
    """The largest gap between two cumulative distributions."""
    values = np.concatenate([one.values, other.values])

    def cumulative(sketch: Sketch) -> np.ndarray:
        at = sketch.values.searchsorted(values, "right")
        least, most = np.append(0, sketch.through)[at], np.append(sketch.below, sketch.rows)[at]
        return (least + most) / (2 * sketch.rows)

    return float(np.abs(cumulative(one) - cumulative(other)).max())


def interim_error(rows: int, total_rows: int) -> float:
    """A fraction of the budget that grows with the rows covered, so that each merge can thin."""
    level, levels = (1 + np.log2(max(count / 2**18, 1)) / 4 for count in (rows, total_rows))
    return FIT_ERROR * min(1.0, float(level / levels))
