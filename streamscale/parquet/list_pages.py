"""Reads a chunk of lists of numbers from its pages, where all have one length and no null."""

from collections.abc import Iterator
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.lists import as_lists
from streamscale.parquet import structs as s
from streamscale.parquet.groups import OpenGroup
from streamscale.parquet.leaves import schema_leaves
from streamscale.parquet.numeric import NumberFormat, NumericChunk
from streamscale.parquet.pages import Bytes, Page, Unsupported, levels_end, read_at, unpack
from streamscale.parquet.unpacking import unpack_indices

_MOST_LEVELS = 1 << 21  # of one page, since they are all expanded at once


def _levels(content: bytes, count: int, highest: int) -> np.ndarray:
    page = bytes([highest.bit_length()]) + content
    return np.concatenate([*unpack_indices([(page, count)], highest + 1)])


@lru_cache(maxsize=32)  # most pages of a file have the same levels
def _are_full(
    repetitions: bytes, definitions: bytes, count: int, first: int, length: int, highest: int
) -> bool:
    """Whether nothing is null, and lists start at `first` and then every `length` items."""
    starts = np.flatnonzero(_levels(repetitions, count, 1) == 0)
    is_regular = np.array_equal(starts, np.arange(first, count, length))
    return is_regular and _levels(definitions, count, highest).min() == highest


class _Items(NumericChunk):
    """The lists' items, as if they were a flat column."""

    def __init__(self, at: OpenGroup, place: int, item: pa.DataType) -> None:
        meta, leaf = at.group.chunks[place].meta, schema_leaves(at.footer.outline)[place]
        self.length, rest = divmod(meta.values, at.group.rows)
        if rest or self.length <= 0 or at.footer.outline.understates_sizes:
            raise Unsupported
        self._highest, self._given = len(leaf.levels), 0
        read, form = partial(read_at, at.source), NumberFormat(leaf.element, item)
        super().__init__(read, at.footer.span(meta), meta, form)

    def contents(self, page: Page, data: Any) -> tuple[Bytes, Bytes, int]:
        if data.values > _MOST_LEVELS:
            raise Unsupported
        levels, content = unpack(page, self.codec)
        if page.header.v2 is not None:
            streams = [levels[: data.repetition_size], levels[data.repetition_size :]]
        elif data.repetition_encoding == data.level_encoding == s.RLE:
            streams = []
            for _ in range(2):
                end = levels_end(content)
                streams, content = [*streams, content[4:end]], content[end:]
        else:
            raise Unsupported
        shape = data.values, -self._given % self.length, self.length, self._highest
        if data.values and not _are_full(*map(bytes, streams), *shape):
            raise Unsupported
        self._given += data.values
        return b"", content, data.values


def list_parts(at: OpenGroup, place: int, kind: pa.DataType) -> Iterator[pa.Array]:
    """The rows in order. Raises `Unsupported`, at any point, on a null or another length."""
    chunk, dtype = _Items(at, place, kind.value_type), arrays.DTYPES[kind.value_type]
    if getattr(kind, "list_size", length := chunk.length) != length:
        raise Unsupported
    rest = np.empty(0, dtype)
    for values in chunk.rows():
        values = values.astype(dtype, copy=False)
        if len(rest):  # a list may go on in the next page
            values = np.concatenate([rest, values])
        whole = len(values) - len(values) % length
        rest = values[whole:]
        if whole:
            yield as_lists(kind, arrays.from_numpy(values[:whole]), length, None)
