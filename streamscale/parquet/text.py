"""Reads a chunk of text as its dictionary and indices, without a string for each row."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.cancellation import stop_if_cancelled
from streamscale.core.limits import MB
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.blocks import Block, BlockReader, Share, present_in
from streamscale.parquet.counting import count_indices
from streamscale.parquet.decode import decode
from streamscale.parquet.groups import OpenGroup, numeric_chunk
from streamscale.parquet.leaves import batch_rows
from streamscale.parquet.numeric import DataPage, NumericChunk
from streamscale.parquet.pages import Bytes, Unsupported, read_at
from streamscale.parquet.row_mask import RowMask
from streamscale.parquet.runs import MOST_BITS
from streamscale.parquet.stored import StoredFormat
from streamscale.parquet.unpacking import unpack_strings

_SLOT_BYTES = 48  # for a plain value in a hash table
_WAITING_BYTES = 2 * MB


def entry_counts(blocks: Sequence[Share], entries: int) -> np.ndarray:
    """The rows of each entry, and then those that are null."""
    counts = np.zeros(entries + 1, np.int64)
    for rows, _, values, _ in blocks:
        np.add.at(counts, values.astype(np.intp), 1)
        counts[-1] += rows - len(values)
    return counts


class _TextFormat(StoredFormat):
    def numbers(self, content: Bytes, count: int) -> pa.Array:
        if count < 0:
            raise Unsupported
        return unpack_strings(content, count).view(pa.string())


def text_chunk(at: OpenGroup, name: str) -> NumericChunk:
    column = at.footer.outline.by_name[name]
    if column.element.type != s.BYTES:
        raise Unsupported
    read, form = partial(read_at, at.source), _TextFormat(column.element, pa.string())
    return numeric_chunk(read, at.footer, at.group, column.leaves.start, form)


def _blocks(at: OpenGroup, name: str, tuning: Tuning) -> Iterator[tuple[pa.Array | None, Block]]:
    """Each block, with its dictionary if it has one. pyarrow takes over where the pages fail."""
    given = start = 0
    with suppress(Unsupported):
        reader = BlockReader(text_chunk(at, name), tuning)
        for block in reader:
            yield reader.dictionary if block.is_indexed and len(block.values) else None, block
            given += block.rows
        return
    leaf = at.footer.outline.by_name[name].leaves.start
    step = min(tuning.block_rows, batch_rows(at.group, leaf, tuning))
    for batch in decode(at.source, at.footer, [at.number], [name], step):
        column, start = batch.column(0)[max(given - start, 0) :], start + len(batch)
        if rows := len(column := column.cast(pa.string())):
            values = column.drop_null() if column.null_count < rows else np.empty(0, np.uint8)
            yield None, Block(start - rows, rows, column.is_valid(), values, False)


def _indexed(held: list[tuple[pa.Array | None, Block]]) -> tuple[pa.Array, list[Block]]:
    """Entries for some blocks: the chunk's dictionary, and then its distinct plain values."""
    entries = [dictionary for dictionary, _ in held if dictionary is not None][:1]
    blocks = [block for _, block in held]
    if plain := [at for at, b in enumerate(blocks) if len(b.values) and not b.is_indexed]:
        values = pa.chunked_array([blocks[at].values for at in plain])
        encoded = kernels.call("dictionary_encode", values)
        for at, part in zip(plain, encoded.chunks, strict=True):
            indices = arrays.slots(part.indices) + sum(map(len, entries))
            blocks[at] = blocks[at]._replace(values=indices)
        entries.append(encoded.chunk(0).dictionary)
    return pa.concat_arrays(entries or [pa.nulls(0, pa.string())]), blocks


def text_batches(
    at: OpenGroup, name: str, mask: RowMask | None, tuning: Tuning
) -> Iterator[tuple[pa.Array, list[Sequence[Share]]]]:
    """Yield some entries and the blocks that index them, as one list or one for each side."""
    held: list[tuple[pa.Array | None, Block]] = []
    size = 0
    for dictionary, block in _blocks(at, name, tuning):
        stop_if_cancelled()
        held.append((dictionary, block))
        size += block.values.nbytes + block.rows * (1 if block.is_indexed else _SLOT_BYTES)
        if size > tuning.held_bytes or block.start + block.rows == at.group.rows:
            entries, blocks = _indexed(held)
            held, size = [], 0
            yield entries, list(zip(*(block.shares(mask) for block in blocks), strict=True))


def counted_dictionary(at: OpenGroup, name: str) -> tuple[NumericChunk, pa.Array, np.ndarray]:
    """A chunk, its entries and their `entry_counts`, straight from the index pages.

    Raises `Unsupported` unless it has a small dictionary and no other values.
    """
    chunk = text_chunk(at, name)
    pages = chunk.pages()
    page, data = next(pages)
    if data is not None or not 0 < page.header.dictionary.values <= 1 << MOST_BITS:
        raise Unsupported
    entries = chunk.dictionary(page)
    counts, size = np.zeros(len(entries) + 1, np.int64), 0
    waiting: list[DataPage] = []
    for page, data in pages:
        if data.encoding == s.PLAIN:
            raise Unsupported
        waiting.append(chunk.opened(page, data))
        if (size := size + page.header.plain_size) > _WAITING_BYTES:
            counts += _page_counts(waiting, len(entries))
            waiting, size = [], 0
    return chunk, entries, counts + _page_counts(waiting, len(entries))


def _page_counts(pages: list[DataPage], entries: int) -> np.ndarray:
    present = present_in(pages)[1]
    filled = [(page.content, count) for page, count in zip(pages, present, strict=True) if count]
    if not all(len(content) for content, _ in filled):
        raise Unsupported
    return np.append(count_indices(filled, entries), sum(p.rows for p in pages) - sum(present))
