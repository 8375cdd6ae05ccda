"""Splits a flat column chunk into two by a row mask, without looking its dictionary up."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

import numpy as np

from streamscale.core import arrays
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.blocks import Block, BlockReader, Share
from streamscale.parquet.encode import repeats
from streamscale.parquet.indexing import dictionary_of, may_gain_dictionary
from streamscale.parquet.numeric import NumericChunk
from streamscale.parquet.packing import packed_indices, packed_levels
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import Bytes
from streamscale.parquet.row_mask import RowMask, taken
from streamscale.parquet.stored import plain

_FIRST_STEP = 1 << 12

# Gives the plain encoding of values that a side's rows hold, and notes their bounds.
Encoder = Callable[[Any], Bytes]


class _UsedEntries:
    """Finds the entries that a side uses, and numbers them without gaps.

    Writers number entries as they first meet them, so the high indices are the rare ones. Both
    steps look only at rows with high indices.
    """

    def __init__(self, entries: int) -> None:
        self._is_used = np.zeros(entries + 1, bool)
        self._first_unused, self._step = 0, _FIRST_STEP
        self._moved_to = np.empty(0, np.intp)
        self.count = entries

    def add(self, indices: np.ndarray) -> None:
        while len(indices) and self._first_unused < self.count:
            part, indices = indices[: self._step], indices[self._step :]
            is_high = part >= self._first_unused
            if 2 * np.count_nonzero(is_high) < len(part):
                part = part.take(np.flatnonzero(is_high), mode="wrap")
            self._is_used[part.astype(np.intp)] = True
            self._first_unused += int(self._is_used[self._first_unused :].argmin())
            self._step = min(4 * self._step, arrays.BLOCK)

    def used(self) -> np.ndarray:
        return np.flatnonzero(self._is_used)

    def close_gaps(self) -> np.ndarray:
        """Move the last used entries into the gaps. Gives the old index of each entry."""
        entries, self.count = self.count, int(np.count_nonzero(self._is_used))
        order = np.arange(self.count)
        gaps = np.flatnonzero(~self._is_used[: self.count])
        if len(gaps):
            order[gaps] = moved = np.flatnonzero(self._is_used[self.count :]) + self.count
            self._moved_to = np.empty(entries, np.intp)
            self._moved_to[moved] = gaps
        return order

    def renumber(self, indices: np.ndarray) -> None:
        if len(self._moved_to):
            rows = np.flatnonzero(indices >= self.count)
            indices[rows] = self._moved_to.take(indices.take(rows))


class SideWriter:
    """Writes one side's chunk."""

    def __init__(self, pages: PageWriter, encode: Encoder, optional: bool) -> None:
        self._pages, self._encode, self._optional = pages, encode, optional
        self._used = _UsedEntries(0)
        self.nulls = 0

    def write_dictionary(self, dictionary: Any, used: _UsedEntries, is_kept_whole: bool) -> None:
        self._used = used
        content = self._encode(
            taken(dictionary, used.used() if is_kept_whole else used.close_gaps())
        )
        if is_kept_whole:
            content = plain(dictionary)
        if used.count:
            self._pages.pack_dictionary(content, used.count)

    def write(self, share: Share) -> None:
        rows, valid, values, is_indexed = share
        if not rows:
            return
        parts, encoding = packed_levels(valid, rows) if self._optional else [], s.PLAIN
        if is_indexed and self._used.count:
            self._used.renumber(values)
            parts += packed_indices(values, self._used.count)
            encoding = s.RLE_DICTIONARY
        elif len(values):
            parts.append(self._encode(values))
        self._pages.pack_data(parts, rows, encoding)
        self.nulls += rows - len(values)

    def close(self, meta: Any) -> None:
        self._pages.close(meta)


def _indexed(blocks: Iterator[Block]) -> tuple[np.ndarray | None, Iterator[Block]]:
    """A dictionary for plain numbers that repeat, or None; and the blocks to go with it."""
    first = next(blocks)
    if not len(first.values) or not repeats(arrays.from_numpy(first.values)):
        return None, chain([first], blocks)
    held = [first, *blocks]
    if not (found := dictionary_of([block.values for block in held])):
        return None, iter(held)
    return found[0], (
        b._replace(values=p, is_indexed=True) for b, p in zip(held, found[1], strict=True)
    )


def write_blocks(
    sides: Sequence[SideWriter],
    dictionary: Any,
    blocks: Iterable[Block],
    mask: RowMask | None,
    is_categorical: bool,
    read_again: Callable[[], Iterable[Block]] | None = None,
) -> None:
    """Write rows to the writers of their sides or, without a mask, to the only one.

    A side's dictionary keeps only the entries that it uses. That of a categorical is part of its
    type, and stays whole. Until it is written the blocks are held, unless they can be read again.
    """
    entries = 0 if dictionary is None else len(dictionary)
    shares: Iterable[list[Share]] = (block.shares(mask) for block in blocks)
    if entries:
        shares = shares if read_again else list(shares)
        used = [_UsedEntries(entries) for _ in sides]
        for pair in shares:
            for found, share in zip(used, pair, strict=True):
                if share.is_indexed:
                    found.add(share.values)
        for side, found in zip(sides, used, strict=True):
            side.write_dictionary(dictionary, found, is_categorical)
        shares = (block.shares(mask) for block in read_again()) if read_again else shares
    for pair in shares:
        for side, share in zip(sides, pair, strict=True):
            side.write(share)


def split_chunk(
    sides: Sequence[SideWriter],
    chunk: NumericChunk,
    mask: RowMask | None,
    tuning: Tuning,
    is_categorical: bool,
) -> None:
    """Numbers lose a dictionary in which few repeat, and gain one where many do."""
    reader, meta = BlockReader(chunk, tuning), chunk.meta
    dictionary, blocks = reader.dictionary, iter(reader)
    is_held = max(4 * meta.values, meta.plain_size) <= tuning.held_bytes
    if chunk.form.dtype.kind != "S" and not (reader.repeats or is_categorical):
        dictionary, blocks = None, reader.looked_up()
        if is_held and meta.codec and may_gain_dictionary(meta):
            dictionary, blocks = _indexed(blocks)
    read_again = None if is_held else partial(BlockReader, chunk, tuning)
    write_blocks(sides, dictionary, blocks, mask, is_categorical, read_again)
