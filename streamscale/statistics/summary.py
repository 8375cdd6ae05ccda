"""What pass one learns of a column: chunk with `summarize`, combine with `merge`."""

import math
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from streamscale.core.arrays import BLOCK, Tally, Values
from streamscale.statistics.moments import Moments, block_moments
from streamscale.statistics.quantiles import EXACT_VALUES, Sketch, interim_error

_SORT_BLOCK = 1 << 20


class Summary(NamedTuple):
    moments: Moments = Moments()
    nans: int = 0
    infs: int = 0
    sketch: Sketch | None = None
    outside: int = 0  # values beyond a range, where one was asked about
    # Where float64 would round the values: an origin, and the summary of the values less it.
    # The fields above are then rounded from that one.
    origin: int = 0
    from_origin: "Summary | None" = None

    def plus(self, origin: int) -> "Summary":
        """The summary of a column, given this one of its values less `origin`."""
        return self._moved(origin)._replace(origin=origin, from_origin=self) if origin else self

    def less(self, origin: int) -> "Summary":
        """The summary of the values less `origin`, with every digit that was measured."""
        return self.exact._moved(self.origin - origin)

    @property
    def exact(self) -> "Summary":
        """The summary of the values less their origin, if they have one."""
        return self.from_origin or self

    def quantiles(self, *fractions: float) -> list[float]:
        """The values below which these fractions of the rows lie. It needs a sketch."""
        assert self.sketch is not None
        return self.sketch.quantiles(np.array(fractions)).tolist()

    def _moved(self, by: int) -> "Summary":
        if not by:
            return self
        sketch = self.sketch and self.sketch.moved(by)
        return self._replace(moments=self.moments.moved(by), sketch=sketch)

    def without_sketch(self) -> "Summary":
        return self.exact._replace(sketch=None).plus(self.origin)

    def thinned(self, error: float) -> "Summary":
        if self.from_origin:
            return self.from_origin.thinned(error).plus(self.origin)
        return self._replace(sketch=self.sketch.thinned(error)) if self.sketch else self

    def merge(self, other: "Summary", total_rows: int) -> "Summary":
        if self.origin or other.origin:
            # The origin that is nearest to most of the values costs the fewest digits.
            mean = max(self.moments, other.moments, key=lambda m: m.count).mean
            origin = min(self.origin, other.origin, key=lambda o: abs(o - mean))
            return self.less(origin).merge(other.less(origin), total_rows).plus(origin)
        sketch = None
        if self.sketch is not None and other.sketch is not None:
            sketch = self.sketch.merge(other.sketch)
            if len(sketch.values) > 4 * EXACT_VALUES:
                sketch = sketch.thinned(interim_error(sketch.rows, total_rows))
        nans, infs = self.nans + other.nans, self.infs + other.infs
        moments = self.moments.merge(other.moments)
        return Summary(moments, nans, infs, sketch, self.outside + other.outside)


class _Scratch(threading.local):
    def __init__(self) -> None:
        self.block, self.deviations = np.empty((2, BLOCK))


_scratch = _Scratch()


def reblocked(chunks: Iterable[Values], block: np.ndarray) -> Iterator[Values]:
    """Regroup short chunks into `block`, which is reused. A `Tally` is yielded as it is."""
    size, filled = len(block), 0
    for chunk in chunks:
        if isinstance(chunk, Tally):
            yield chunk
            continue
        start, length = 0, len(chunk)
        while start < length:
            taken = min(size - filled, length - start)
            if taken == size and chunk.dtype == block.dtype and chunk.flags.aligned:
                yield chunk[start : start + size]
            else:
                block[filled : filled + taken] = chunk[start : start + taken]
                filled += taken
                if filled == size:
                    yield block
                    filled = 0
            start += taken
    if filled:
        yield block[:filled]


def finite_part(block: Values) -> tuple[np.ndarray, np.ndarray | None]:
    values, counts = _opened(block)
    is_finite = np.isfinite(values)
    return values[is_finite], None if counts is None else counts[is_finite]


def _opened(block: Values) -> tuple[np.ndarray, np.ndarray | None]:
    return block if isinstance(block, Tally) else (block, None)


def _rows_where(holds: np.ndarray, counts: np.ndarray | None) -> int:
    return int(np.count_nonzero(holds) if counts is None else counts[holds].sum())


def summarize(
    chunks: Iterable[Values],
    sketch_rows: int | None = None,
    within: tuple[float, float] | None = None,
) -> Summary:
    """Summarize non-null values. Give `sketch_rows`, the table's length, to keep quantiles."""
    if sketch_rows is None:
        return _without_sketch(chunks, within)
    total = Summary(sketch=Sketch.empty())
    for block in reblocked(chunks, np.empty(min(_SORT_BLOCK, sketch_rows + 1))):
        summary = _without_sketch([block], within)
        finite, counts = finite_part(block) if summary.nans or summary.infs else _opened(block)
        if counts is not None and len(finite):
            sketch = Sketch.of_counted(finite, counts)
        else:
            sketch = Sketch.of(_sorted(finite), interim_error(len(finite), sketch_rows) / 2)
        total = total.merge(summary._replace(sketch=sketch), sketch_rows)
    return total


def _sorted(values: np.ndarray) -> np.ndarray:
    """Values that fit float32 exactly, as most counts do, sort twice as fast in it."""
    with np.errstate(over="ignore"):
        if (values[:64].astype(np.float32) == values[:64]).all():
            narrow = values.astype(np.float32)
            values = narrow if (narrow == values).all() else values
    return np.sort(values)


def _without_sketch(chunks: Iterable[Values], within: tuple[float, float] | None) -> Summary:
    moments, nans, infs, outside = Moments(), 0, 0, 0
    for block in reblocked(chunks, _scratch.block):
        values, counts = _opened(block)
        low, high = float(np.minimum.reduce(values)), float(np.maximum.reduce(values))
        if not (math.isfinite(low) and math.isfinite(high)):
            nans += _rows_where(np.isnan(values), counts)
            infs += _rows_where(np.isinf(values), counts)
            values, counts = finite_part(block)
            if not len(values):
                continue
            low, high = float(values.min()), float(values.max())
        if within is not None and (low < within[0] or high > within[1]):
            outside += _rows_where((values < within[0]) | (values > within[1]), counts)
        moments = moments.merge(block_moments(values, counts, low, high, _scratch.deviations))
    return Summary(moments, nans, infs, None, outside)
