"""Reads many tiny chunks of a column as one, so that each costs little more than its headers."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.parquet import structs as s
from streamscale.parquet.blocks import Block, present_in
from streamscale.parquet.damage import Damaged
from streamscale.parquet.encode import repeats
from streamscale.parquet.numeric import DataPage, NumberFormat, NumericChunk
from streamscale.parquet.pages import Bytes, Unsupported, joined, unpack
from streamscale.parquet.row_mask import taken
from streamscale.parquet.unpacking import unpack_indices


def _entries(form: NumberFormat, pages: list[tuple[Bytes, int]]) -> Any:
    """The values of plain pages, in one call if no page is padded."""
    sizes, counts = np.array([(len(content), count) for content, count in pages]).T
    if counts.min() < 0:
        raise Unsupported
    if form.dtype.itemsize and (sizes != counts * form.dtype.itemsize).any():
        return np.concatenate([form.numbers(*page) for page in pages])
    with suppress(Damaged):
        entries: Any = form.numbers(joined([content for content, _ in pages]), int(counts.sum()))
        if isinstance(entries, np.ndarray):
            return entries
        if (arrays.string_bytes(entries)[0][counts.cumsum()] == sizes.cumsum()).all():
            return entries
    return pa.concat_arrays([form.numbers(*page) for page in pages])


def joined_block(chunks: Sequence[NumericChunk]) -> tuple[Any, Block]:
    """The chunks' dictionaries and then their plain values, and all rows as indices of those."""
    stored: list[tuple[Bytes, int]] = []
    pages: list[DataPage] = []
    spans: list[tuple[int, int]] = []  # each page's dictionary: its start, or -1, and its length
    total = 0
    for chunk in chunks:
        span = total, 0
        for page, data in chunk.pages():
            if data is None:
                span = total, page.header.dictionary.values
                stored.append((unpack(page, chunk.codec)[1], span[1]))
                total += span[1]
            elif data.values:
                pages.append(chunk.opened(page, data))
                spans.append((-1, 0) if data.encoding == s.PLAIN else span)
    valid, counts = present_in(pages)
    filled = [(page.content, count) for page, count in zip(pages, counts, strict=True)]
    (starts, lengths), sizes = np.array(spans).T, np.array(counts)
    is_indexed, is_plain = (starts >= 0) & (sizes > 0), (starts < 0) & (sizes > 0)
    stored += [filled[number] for number in np.flatnonzero(is_plain)]
    entries = _entries(chunks[0].form, stored) if stored else np.empty(0)
    indices = np.empty(0, np.uint32)
    if is_indexed.any():
        found = unpack_indices([filled[number] for number in np.flatnonzero(is_indexed)], total)
        indices, used = np.concatenate([*found], dtype=np.uint32), sizes[is_indexed]
        if (np.maximum.reduceat(indices, used.cumsum() - used) >= lengths[is_indexed]).any():
            raise Damaged("an index lies beyond its dictionary")
        indices += starts[is_indexed].astype(np.uint32).repeat(used)
    if is_plain.any():
        from_dictionary, indices = indices, np.empty(sizes.sum(), np.uint32)
        is_plain = is_plain.repeat(sizes)
        indices[~is_plain], indices[is_plain] = from_dictionary, np.arange(total, len(entries))
    rows = sum(page.rows for page in pages)
    return entries, Block(0, rows, valid if len(indices) < rows else None, indices, True)


def with_one_dictionary(entries: Any, block: Block, is_categorical: bool) -> tuple[Any, Block]:
    """The same rows with distinct entries or, where few values repeat, with None and plain."""
    if not len(entries):
        return None, looked_up(entries, block)
    most = len(entries) if is_categorical else len(block.values) // 2
    stored = entries
    if isinstance(entries, np.ndarray):  # by their bits, so that -0.0 and each NaN stay as they are
        kind = {4: pa.int32(), 8: pa.int64()}.get(entries.itemsize, pa.binary(entries.itemsize))
        stored = pa.Array.from_buffers(kind, len(entries), [None, pa.py_buffer(entries)])
    if len(entries) <= most or repeats(stored):
        encoded = kernels.call("dictionary_encode", stored)
        if len(distinct := encoded.dictionary) <= most:
            if isinstance(entries, np.ndarray):
                distinct = np.frombuffer(distinct.buffers()[1], entries.dtype, len(distinct))
            indices = taken(arrays.slots(encoded.indices), block.values)
            return distinct, block._replace(values=indices)
    return None, looked_up(entries, block)


def looked_up(entries: Any, block: Block) -> Block:
    values = taken(entries, block.values) if len(entries) else block.values
    return block._replace(values=values, is_indexed=False)
