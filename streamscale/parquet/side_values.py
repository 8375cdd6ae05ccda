"""The numbers of a column chunk on each side of a row mask, for statistics."""

from collections.abc import Iterator, Sequence

import numpy as np

from streamscale.core import arrays
from streamscale.core.arrays import Tally, Values
from streamscale.core.tuning import Tuning
from streamscale.parquet.blocks import BlockReader
from streamscale.parquet.counting import unpaired_counts
from streamscale.parquet.numeric import NumericChunk
from streamscale.parquet.packing import narrowest, paired
from streamscale.parquet.row_mask import RowMask
from streamscale.parquet.runs import MOST_BITS


class _SideCounter:
    """Counts indices, with each one's side as a further low bit. Narrow ones go several at once."""

    def __init__(self, entries: int, rows: int) -> None:
        self._entries, self._bits = entries, max(2, (2 * entries - 1).bit_length())
        self._pairings = 0
        while self._bits << self._pairings + 1 <= min(MOST_BITS, rows.bit_length() - 4):
            self._pairings += 1
        size = 1 << (self._bits << self._pairings) if self._pairings else 2 * entries
        self._table, self._padding = np.zeros(size, np.int64), 0

    def add(self, indices: np.ndarray, is_test: np.ndarray) -> None:
        count, padding = len(indices), -len(indices) % (1 << self._pairings)
        numbers = np.empty(count + padding, narrowest(self._bits))
        numbers[:count], numbers[count:] = is_test.view(np.uint8), 0
        numbers[:count] += np.multiply(indices, 2, dtype=numbers.dtype)
        for pairing in range(self._pairings):
            numbers = paired(numbers, self._bits << pairing)
        wide = arrays.allocate(len(numbers), np.dtype(np.intp))
        wide[:] = numbers
        np.add.at(self._table, wide, 1)
        self._padding += padding

    def counts(self) -> np.ndarray:
        """One row for each side."""
        table = unpaired_counts(self._table, self._bits)
        table[0] -= self._padding
        return table[: 2 * self._entries].reshape(-1, 2).T


def side_values(chunk: NumericChunk, mask: RowMask, tuning: Tuning) -> Iterator[Sequence[Values]]:
    """Pairs of each side's values that are not null. Those that repeat come counted."""
    if not all(mask.counts):
        none = np.empty(0)
        yield from (
            (none, v) if mask.counts[1] else (v, none) for v in chunk.values(tuning.counted_values)
        )
        return
    reader = BlockReader(chunk, tuning)
    counter = _SideCounter(len(reader.dictionary), mask.rows) if reader.repeats else None
    for block in reader if counter else reader.looked_up():
        if not len(block.values):
            continue
        window = mask.window(block.start, block.rows).without_nulls(block.valid)
        if counter and block.is_indexed:
            counter.add(block.values, window.is_test)
        else:
            yield window.divide(block.values)
    if counter and len(reader.dictionary):
        entries = reader.dictionary.astype(np.float64)
        yield [
            Tally(entries[used], counts[used])
            if len(used := np.flatnonzero(counts))
            else entries[:0]
            for counts in counter.counts()
        ]
