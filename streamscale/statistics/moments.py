"""Count, mean, standard deviation, min and max, as a state that merges.

Each block's centred moments come from vector operations. Blocks merge by the pairwise update of
Chan, Golub and LeVeque, of which Welford's is the case of one value.
"""

import math
from typing import NamedTuple

import numpy as np

from streamscale.core.errors import InputError


class Moments(NamedTuple):
    """The default is the identity of `merge`."""

    count: int = 0  # type: ignore[assignment]
    shift: float = 0.0  # near the data, so that a large offset costs no digits
    offset: float = 0.0  # the mean, less the shift
    squares: float = 0.0  # the sum of squared deviations from the mean, in `unit`s
    min: float = math.inf
    max: float = -math.inf

    @property
    def mean(self) -> float:
        return min(max(self.shift + self.offset, self.min), self.max)

    def std(self, ddof: int) -> float | None:
        if self.count <= ddof:
            return None
        return math.sqrt(self.squares / (self.count - ddof)) * range_unit(self.max - self.min)

    def merge(self, other: "Moments") -> "Moments":
        if not (self.count and other.count):
            return self if self.count else other
        count = self.count + other.count
        low, high = min(self.min, other.min), max(self.max, other.max)
        unit = range_unit(high - low)
        gap = (other.shift - self.shift) + (other.offset - self.offset)
        squares = self._squares_in(unit) + other._squares_in(unit)
        squares += (gap / unit) ** 2 * (self.count * other.count / count)
        heavier, lighter = (self, other) if self.count >= other.count else (other, self)
        offset = heavier.offset + (gap if heavier is self else -gap) * (lighter.count / count)
        return Moments(count, heavier.shift, offset, squares, low, high)

    def moved(self, by: int) -> "Moments":
        """Of the same values plus `by`. Only the extremes are rounded."""
        if not self.count:
            return self
        shift = self.shift + by
        offset = self.offset + (int(self.shift) + by - int(shift))
        offset += math.modf(self.shift)[0] - math.modf(shift)[0]
        low, high = (int(end) + by + math.modf(end)[0] for end in (self.min, self.max))
        return Moments(self.count, shift, offset, self.squares, low, high)

    def _squares_in(self, unit: float) -> float:
        return self.squares and self.squares * (range_unit(self.max - self.min) / unit) ** 2


def range_unit(width: float) -> float:
    """1, or for a range whose square would overflow or vanish, a power of two near it."""
    if 1e-120 < width < 1e120 or width == 0:
        return 1.0
    if width == math.inf:
        raise OverflowError
    return math.ldexp(1.0, math.frexp(width)[1] - 1)


def range_overflow(name: str) -> InputError:
    return InputError(f"The range of column {name!r} overflows float64. Rescale or --exclude it.")


def _sum(values: np.ndarray) -> float:
    """Pairwise, in a fixed order, where BLAS would give other bits on another processor."""
    return float(np.add.reduce(values))


def block_moments(
    values: np.ndarray, counts: np.ndarray | None, low: float, high: float, scratch: np.ndarray
) -> Moments:
    """Of finite float64 values with these extremes, each taken `counts` times or else once."""
    count, low, high = len(values) if counts is None else int(counts.sum()), low + 0.0, high + 0.0
    if low == high:
        return Moments(count, low, 0.0, 0.0, low, high)
    unit, scratch = range_unit(high - low), scratch[: len(values)]
    few = sorted(values[:: len(values) // 16 + 1].tolist())
    shift = few[len(few) // 2]
    if abs(shift) < few[-2] - few[1] and unit == 1:  # 0 is as good, and saves a pass
        shift = 0.0
    for _ in range(2):
        # Centre first: squaring raw timestamps would round their spread away.
        deviations = np.subtract(values, shift, out=scratch) if shift else values
        if unit != 1:
            deviations = np.divide(deviations, unit, out=scratch)
        weighted = deviations if counts is None else deviations * counts
        total, squares = _sum(weighted), _sum(np.multiply(weighted, deviations, out=scratch))
        centred = squares - total * total / count
        moments = Moments(count, shift, total / count * unit, centred, low, high)
        if moments.squares > squares / 16:
            break
        shift = moments.mean  # the guess was far enough off to cancel digits
    return moments
