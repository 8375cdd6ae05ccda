"""The statistics of the column chunks that we write, which are exact or absent."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet import structs as s

# The physical type and the form of the values of each type that we write.
STORED: dict[pa.DataType, tuple[int, np.dtype]] = {
    pa.bool_(): (s.BOOLEAN, np.dtype(bool)),
    **{arrays.ARROW_TYPES[dtype]: stored for dtype, stored in s.STORED_NUMBERS.items()},
}


class Bounds:
    """The extremes of the arrays seen. With a NaN there are none: filters would miss its row."""

    def __init__(self) -> None:
        self.low: float = math.inf
        self.high: float = -math.inf
        self.nans = 0

    def add(self, values: np.ndarray) -> None:
        if len(values):
            low, high = values.item(values.argmin()), values.item(values.argmax())
            if low != low:
                self.low = self.high = math.nan
                self.nans += int(np.count_nonzero(np.isnan(values)))
            self.low, self.high = min(self.low, low), max(self.high, high)

    def encoded(self, dtype: np.dtype) -> tuple[bytes, bytes] | None:
        if not self.low <= self.high:
            return None
        both = np.array([self.low or -0.0, self.high or 0.0], dtype).tobytes()
        return both[: dtype.itemsize], both[dtype.itemsize :]


def set_statistics(
    meta: Any, ends: Sequence[bytes] | None, dtype: np.dtype, nulls: int | None, nans: int | None
) -> None:
    meta.statistics = statistics = s.make(s.Statistics, null_count=nulls)
    if dtype.kind == "f":
        statistics.nan_count = nans
    if ends:
        statistics.min, statistics.max = ends
        statistics.min_is_exact = statistics.max_is_exact = True
        if dtype.kind in "if":  # the legacy fields compare as signed numbers
            statistics.legacy_min, statistics.legacy_max = ends


def describe(
    meta: Any, kind: pa.DataType, bounds: Bounds | None, nulls: int | None, nans: int | None = None
) -> None:
    """Give a chunk of new numbers its type and statistics.

    `nans` counts rows, whereas `bounds` may have seen a dictionary's entries.
    """
    meta.type, dtype = STORED[kind]
    nans = 0 if bounds and not bounds.nans else nans
    set_statistics(meta, bounds.encoded(dtype) if bounds else None, dtype, nulls, nans)


def keep_legacy_bounds(meta: Any) -> None:
    """For a column without an order, in which the newer bounds would have no defined order."""
    if statistics := meta.statistics:
        statistics.min = statistics.max = statistics.min_is_exact = statistics.max_is_exact = None
