"""Says on which of two sides each row of a row group lies, in the forms that splitting needs."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.parquet.damage import Damaged

_KEPT_ROWS = 1 << 20  # at up to 18 bytes each


def taken(values: Any, positions: np.ndarray) -> Any:
    """The items of a NumPy or Arrow array at positions that are known to lie within it."""
    if isinstance(values, pa.Array):
        return kernels.take(values, positions)
    # With "wrap", NumPy neither checks the positions nor buffers its output.
    return values.take(positions, out=arrays.allocate(len(positions), values.dtype), mode="wrap")


class Window:
    """Consecutive rows or values. What is divided comes as the training and the test part."""

    def __init__(self, is_test: np.ndarray) -> None:
        self.is_test = is_test
        self._last: tuple[pa.BooleanArray, Window] | None = None

    @cached_property
    def positions(self) -> tuple[np.ndarray, np.ndarray]:
        return np.flatnonzero(~self.is_test), np.flatnonzero(self.is_test)

    def divide(self, values: Any) -> list[Any]:
        return [taken(values, positions) for positions in self.positions]

    def without_nulls(self, valid: pa.BooleanArray | None) -> "Window":
        """The window of the values. The last is kept: neighbouring columns often share nulls."""
        if valid is None:
            return self
        if self._last is None or not self._last[0].equals(valid):
            is_valid = arrays.slots(valid).view(bool)
            if 40 * valid.false_count < len(valid):
                is_test = self.is_test[is_valid]
            else:  # a boolean index would mispredict too many branches
                is_test = taken(self.is_test, np.flatnonzero(is_valid))
            self._last = valid, Window(is_test)
        return self._last[1]


class RowMask:
    """One bit a row. Its first windows are kept, since every column asks for the same ones."""

    def __init__(self, bits: np.ndarray, rows: int, first: int = 0) -> None:
        self.bits, self.rows, self._first = bits, rows, first
        self._windows: dict[tuple[int, int], Window] = {}
        self._room = _KEPT_ROWS

    @classmethod
    def of(cls, parts: Iterable[np.ndarray]) -> "RowMask":
        """From consecutive boolean arrays, which are true for test rows."""
        packed, rest, rows = [], np.empty(0, bool), 0
        for part in parts:
            rows += len(part)
            part = np.concatenate([rest, part]) if len(rest) else part
            whole = len(part) // 8 * 8
            packed.append(np.packbits(part[:whole]))
            rest = part[whole:]
        return cls(np.concatenate([*packed, np.packbits(rest)]), rows)

    @cached_property
    def counts(self) -> tuple[int, int]:
        """The number of training rows, and of test rows."""
        starts = range(0, self.rows, _KEPT_ROWS)
        parts = (self._unpacked(at, min(_KEPT_ROWS, self.rows - at)) for at in starts)
        tests = int(sum(map(np.count_nonzero, parts)))
        return self.rows - tests, tests

    def cut(self, lengths: Iterable[int]) -> Iterator["RowMask"]:
        """The masks of consecutive runs of rows."""
        first = self._first
        for rows in lengths:
            yield RowMask(self.bits, rows, first)
            first += rows

    def _unpacked(self, start: int, rows: int) -> np.ndarray:
        first, skip = divmod(self._first + start, 8)
        return np.unpackbits(self.bits[first:], count=skip + rows)[skip:].view(bool)

    def window(self, start: int, rows: int) -> Window:
        if (found := self._windows.get((start, rows))) is None:
            found = Window(self._unpacked(start, rows))
            if rows <= self._room:
                self._windows[start, rows], self._room = found, self._room - rows
        return found


def windows(
    batches: Iterable[pa.RecordBatch], mask: RowMask
) -> Iterator[tuple[pa.RecordBatch, Window]]:
    """Each of the consecutive batches that a mask covers, with its window."""
    start = 0
    for batch in batches:
        if start + len(batch) > mask.rows:
            raise Damaged("a column's length is not what the footer says")
        yield batch, mask.window(start, len(batch))
        start += len(batch)


def by_side(
    batches: Iterable[pa.RecordBatch], mask: RowMask | None
) -> Iterator[list[pa.RecordBatch]]:
    """Each batch as its training rows and its test rows or, without a mask, alone."""
    if mask is None:
        return ([batch] for batch in batches)
    pairs = windows(batches, mask)
    return ([kernels.take_rows(batch, rows) for rows in w.positions] for batch, w in pairs)


def of_side(
    batches: Iterable[pa.RecordBatch], mask: RowMask, side: int
) -> Iterator[pa.RecordBatch]:
    """The training rows (0) or the test rows (1), in batches of whatever length is left."""
    for batch, window in windows(batches, mask):
        if len(rows := window.positions[side]):
            yield kernels.take_rows(batch, rows)
