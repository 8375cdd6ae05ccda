"""Exact quantiles of each group in bounded memory, where a sketch for each would be too large.

Each wanted rank has an interval that holds its value. A pass counts the values in bins of each
interval, and the bin with the rank becomes the next interval. The last few values are sorted.
"""

from collections.abc import Iterator, Sequence
from functools import partial, reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import limits
from streamscale.executors.base import Executor
from streamscale.sources.groups import Groups
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.group_survey import Reading, blocks, reduce_groups
from streamscale.statistics.moment_table import MomentTable

MOST_GROUPS = 100_000
_BINS, _SORTED_VALUES = 1 << 19, 1 << 20  # for all the intervals together

Arrays = tuple[np.ndarray, ...]


def _ordinals(values: np.ndarray) -> np.ndarray:
    """Integers in the floats' order. Bins of these close in within 64 bits, whatever the tails."""
    bits = (values + 0.0).view(np.int64)
    return (bits ^ (bits >> 63 | np.int64(-(2**63)))).view(np.uint64)


class _Intervals(NamedTuple):
    name: str
    reading: Reading
    groups: Groups
    numbers: np.ndarray  # in each row, by group: the place of one of its open intervals, or -1
    low: np.ndarray  # of the open intervals, and then of one that holds nothing
    high: np.ndarray

    def within(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Arrays]:
        """The values that lie in an interval, after the numbers of those intervals."""
        for block in blocks(batches):
            codes = self.groups.codes([block.whole(key) for key in self.groups.keys])
            values, gaps, _ = self.reading.values(block.whole(self.name), codes)
            for numbers in self.numbers:
                low, high = self.low[numbers].take(codes), self.high[numbers].take(codes)
                is_within = (low <= values) & (values <= high)
                is_within[gaps] = False
                rows = np.flatnonzero(is_within)
                yield numbers.take(codes.take(rows)), values.take(rows)


class _Collector(NamedTuple):
    intervals: _Intervals

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> Arrays:
        nothing: Arrays = np.empty(0, np.intp), np.empty(0)
        return reduce(self.combine, self.intervals.within(batches), nothing)

    def combine(self, first: Arrays, second: Arrays, /) -> Arrays:
        return tuple(map(np.concatenate, zip(first, second, strict=True)))


class _Histogram(NamedTuple):
    """Gives each bin's count, minimum and maximum."""

    intervals: _Intervals
    bins: int  # for each interval

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> Arrays:
        starts, stops = _ordinals(self.intervals.low[:-1]), _ordinals(self.intervals.high[:-1])
        widths, size = (
            (stops - starts) // np.uint64(self.bins) + np.uint64(1),
            len(starts) * self.bins,
        )
        counts, low, high = np.zeros(size, np.int64), np.full(size, np.inf), np.full(size, -np.inf)
        for numbers, values in self.intervals.within(batches):
            bins = (_ordinals(values) - starts.take(numbers)) // widths.take(numbers)
            bins = bins.astype(np.intp) + numbers * self.bins
            np.add.at(counts, bins, 1)
            np.minimum.at(low, bins, values)
            np.maximum.at(high, bins, values)
        return counts, low, high

    def combine(self, first: Arrays, second: Arrays, /) -> Arrays:
        return (
            first[0] + second[0],
            np.minimum(first[1], second[1]),
            np.maximum(first[2], second[2]),
        )


def group_quantiles(
    snapshot: Snapshot,
    groups: Groups,
    name: str,
    reading: Reading,
    table: MomentTable,
    fractions: Sequence[float],
    executor: Executor,
) -> np.ndarray:
    """By fraction and group, interpolated as NumPy's default is. `table` is of the same reading."""
    limits.check(len(groups), MOST_GROUPS, "With quantiles, the number of groups under --by")
    exact = np.outer(fractions, np.maximum(table.count - 1, 0))
    # Within their intervals. Neighbouring ranks mostly lie in the same one, and then share it.
    ranks = np.hstack([np.floor(exact), np.ceil(exact)]).astype(np.int64).reshape(-1, len(groups))
    ends = (np.where(table.count > 0, end, 0.0) for end in (table.min, table.max))
    low, high, sizes = (np.tile(row, (len(ranks), 1)) for row in (*ends, table.count))
    while True:
        np.copyto(high, low, where=ranks == 0)
        np.copyto(low, high, where=ranks == sizes - 1)
        is_open = low < high
        if not is_open.any():
            below, above = low[::2], low[1::2]
            return np.clip(below + (above - below) * (exact % 1), below, above) + 0.0
        is_new = is_open.copy()
        is_new[1:] &= (low[1:] != low[:-1]) | (high[1:] != high[:-1])
        numbers = np.where(is_new, np.cumsum(is_new).reshape(ranks.shape) - 1, -1)
        bounds = np.append(low[is_new], np.inf), np.append(high[is_new], -np.inf)
        intervals = _Intervals(name, reading, groups, numbers[is_new.any(axis=1)], *bounds)
        # Each wanted value's place among those of all the intervals, one after another.
        lengths = sizes[is_new].astype(np.int64)
        starts = (lengths.cumsum() - lengths)[np.maximum.accumulate(numbers)[is_open]]
        wanted = starts + ranks[is_open]
        read = partial(reduce_groups, snapshot, groups.keys, [name])
        if lengths.sum() <= _SORTED_VALUES:
            places, values = read(_Collector(intervals), executor, "group quantiles")
            order = values.argsort()
            places = places.astype(np.min_scalar_type(len(lengths)))[order]  # for a radix sort
            low[is_open] = high[is_open] = values[order[places.argsort(kind="stable")[wanted]]]
            continue
        histogram = _Histogram(intervals, max(_BINS // len(lengths), 4))
        counts, lows, highs = read(histogram, executor, "group quantiles")
        chosen = (through := counts.cumsum()).searchsorted(wanted, "right")
        low[is_open], high[is_open], sizes[is_open] = lows[chosen], highs[chosen], counts[chosen]
        ranks[is_open] = wanted - (through[chosen] - counts[chosen])
