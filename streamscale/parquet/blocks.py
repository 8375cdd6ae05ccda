"""Reads a flat column chunk as blocks of rows, with its dictionary indices left as indices."""

from collections.abc import Iterator
from itertools import accumulate, chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.limits import MB
from streamscale.core.spans import ColumnReader
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.bitpacked import all_present, look_up
from streamscale.parquet.numeric import DataPage, NumericChunk
from streamscale.parquet.row_mask import RowMask
from streamscale.parquet.unpacking import unpack_indices, unpack_levels

_STRETCH_BYTES = 3 * MB


class Share(NamedTuple):
    """One side's rows of a block."""

    rows: int
    valid: np.ndarray | None  # None without nulls
    values: np.ndarray  # of the rows that are not null
    is_indexed: bool


class Block(NamedTuple):
    start: int
    rows: int
    valid: pa.BooleanArray | None  # None without nulls
    values: np.ndarray  # of the rows that are not null
    is_indexed: bool

    def shares(self, mask: RowMask | None) -> list[Share]:
        """Those of each side or, without a mask, one of all the rows."""
        valid = None if self.valid is None else arrays.slots(self.valid).view(bool)
        if mask is None:
            return [Share(self.rows, valid, self.values, self.is_indexed)]
        window = mask.window(self.start, self.rows)
        levels = [None, None] if valid is None else window.divide(valid)
        values = window.without_nulls(self.valid).divide(self.values)
        return list(map(Share, map(len, window.positions), levels, values, [self.is_indexed] * 2))


def present_in(pages: list[DataPage]) -> tuple[pa.BooleanArray | None, list[int]]:
    """Which rows have a value, or None if plainly all do; and how many each page has."""
    counts = [page.rows for page in pages]
    if all(page.levels is None for page in pages):
        return None, counts
    valid = unpack_levels(
        tuple((all_present(p.rows) if p.levels is None else p.levels, p.rows) for p in pages)
    )
    starts = accumulate(counts, initial=0)
    return valid, [valid.slice(*span).true_count for span in zip(starts, counts, strict=False)]


class BlockReader:
    """Raises `Unsupported`, at any point, for what only pyarrow can decode."""

    def __init__(self, chunk: NumericChunk, tuning: Tuning) -> None:
        self._chunk, self._step = chunk, tuning.block_rows
        pages = chunk.pages()
        page, data = next(pages)
        self.dictionary: Any = chunk.dictionary(page) if data is None else np.empty(0)
        stretches = self._stretches(pages if data is None else chain([(page, data)], pages))
        first = next(stretches)
        # Writers start every chunk with a dictionary, even where no value comes twice.
        self.repeats = first[0] and 2 * len(self.dictionary) <= sum(p.rows for p in first[1])
        self._upcoming = chain(iter([first]), stretches)

    def __iter__(self) -> Iterator[Block]:
        return self._all_blocks(keeps_indices=True)

    def looked_up(self) -> Iterator[Block]:
        """The blocks of a column of numbers, with values in place of indices."""
        return self._all_blocks(keeps_indices=False)

    def _all_blocks(self, keeps_indices: bool) -> Iterator[Block]:
        start = 0
        for is_indexed, pages in self._upcoming:
            valid, counts = present_in(pages)
            filled = [(page.content, n) for page, n in zip(pages, counts, strict=True) if n]
            if not (is_indexed and filled):
                parts: Iterator[Any] = (self._chunk.form.numbers(*page) for page in filled)
            elif keeps_indices or not len(self.dictionary):
                parts = unpack_indices(filled, len(self.dictionary))
            else:
                parts = look_up(self.dictionary, filled)
            rows, reader = sum(page.rows for page in pages), ColumnReader(parts)
            yield from self._blocks(start, rows, valid, reader, is_indexed and keeps_indices)
            start += rows

    def _stretches(self, pages: Iterator[tuple[Any, Any]]) -> Iterator[tuple[bool, list[DataPage]]]:
        """Neighbouring pages of indices or of values, which are decoded in one call."""
        held: list[DataPage] = []
        was_indexed, rows, size = False, 0, 0
        for page, data in pages:
            if not data.values:
                continue
            is_indexed = data.encoding != s.PLAIN
            if held and (
                is_indexed != was_indexed or rows > 8 * self._step or size > _STRETCH_BYTES
            ):
                yield was_indexed, held
                held, rows, size = [], 0, 0
            held.append(self._chunk.opened(page, data))
            was_indexed, rows, size = is_indexed, rows + data.values, size + page.header.plain_size
        yield was_indexed, held

    def _blocks(
        self, first: int, total: int, valid: Any, reader: ColumnReader, is_indexed: bool
    ) -> Iterator[Block]:
        start = 0
        while start < total:
            rows = count = min(self._step - (first + start) % self._step, total - start)
            present = None
            if valid is not None:
                present = valid.slice(start, rows)
                count = present.true_count
            values = _joined(reader.take(count), count) if count else np.empty(0, np.uint32)
            yield Block(first + start, rows, present if count < rows else None, values, is_indexed)
            start += rows


def _joined(parts: list[Any], count: int) -> Any:
    if isinstance(parts[0], pa.Array):
        return pa.concat_arrays(parts) if parts[1:] else parts[0]
    if len(parts) == 1 and parts[0].flags.aligned:
        return parts[0]
    return np.concatenate(parts, out=arrays.allocate(count, parts[0].dtype))
