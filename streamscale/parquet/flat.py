"""Writes long columns of numbers, booleans and text as Parquet, faster than pyarrow does.

pyarrow's writer looks at each value for its bounds, its level and its runs. Here the bounds come
from the dictionary, and levels and indices are packed a page at a time.
"""

from itertools import pairwise
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.limits import MB
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.encode import SAMPLE, BatchWriter, repeats
from streamscale.parquet.footer import outline_for
from streamscale.parquet.nans import nan_counts
from streamscale.parquet.packing import narrowest, packed_indices, packed_levels
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import CODECS, Bytes, codecs
from streamscale.parquet.stored import StoredBounds, StoredFormat, plain

_LEAST_ROWS = 1 << 14  # in shorter row groups, our calls for each chunk outlast what they save
_MOST_CELL_BYTES = 16  # on average; pyarrow copies long text fewer times
_PAGE_ROWS, _PAGE_BYTES = 1 << 18, MB
_Indexed = tuple[pa.Array, np.ndarray]
_NOTHING = arrays.from_strings([""]).view(pa.binary())[0]


def _plain(values: pa.Array, bounds: StoredBounds) -> Bytes:
    """The plain encoding of values that are not null, which are added to `bounds`."""
    is_text = values.type == pa.string()
    stored = values.view(pa.binary()) if is_text else arrays.slots(values)
    bounds.add(stored)
    if not is_text:
        return plain(np.packbits(stored, bitorder="little") if stored.dtype == bool else stored)
    import pyarrow.compute as pc

    lengths = pa.py_buffer(np.diff(arrays.string_bytes(values)[0]))
    prefixes = pa.Array.from_buffers(pa.binary(4), len(values), [None, lengths]).cast(pa.binary())
    return plain(pc.binary_join_element_wise(prefixes, stored, _NOTHING))


def _repeats(first: pa.Array) -> bool:
    if first.type == pa.string():  # whose sample is judged by its indices
        first = first[:SAMPLE].dictionary_encode().indices
    return first.type in arrays.DTYPES and repeats(first)


def _by_subtraction(column: pa.ChunkedArray) -> _Indexed | None:
    """Integers in a short range are their own places in a table, and need no hashing."""
    if column.type != pa.int64():
        return None
    parts = list(map(arrays.slots, column.chunks))
    low, high = min(int(part.min()) for part in parts), max(int(part.max()) for part in parts)
    if high - low >= len(column):
        return None
    is_used = np.zeros(high - low + 1, bool)
    for part in column.chunks:
        if not is_used.all():
            is_used[arrays.present(part) - low] = True
    entries = np.flatnonzero(is_used) + low
    places = np.cumsum(is_used, dtype=narrowest(len(entries).bit_length())) - 1
    return arrays.from_numpy(entries), np.concatenate([places.take(part - low) for part in parts])


def _by_hashing(column: pa.ChunkedArray) -> _Indexed:
    # Floats go by their bits, so that -0.0 and each NaN stay what they are.
    key = pa.int64() if column.type == pa.float64() else column.type
    parts = pa.chunked_array([part.view(key) for part in column.chunks]).dictionary_encode().chunks
    entries = parts[-1].dictionary.view(column.type)
    indices, narrow = [arrays.slots(p.indices) for p in parts], narrowest(len(entries).bit_length())
    return entries, np.concatenate(indices, dtype=narrow, casting="unsafe")


def _indexed(column: pa.ChunkedArray) -> _Indexed | None:
    """A dictionary, and an index for each row, if that makes the column smaller."""
    if not _repeats(column.chunk(0)):
        return None
    entries, indices = _by_subtraction(column) or _by_hashing(column)
    is_smaller = 0 < 3 * len(entries) <= 2 * (len(column) - column.null_count)
    return (entries, indices) if is_smaller else None


def _write_pages(pages: PageWriter, column: pa.ChunkedArray, bounds: StoredBounds) -> None:
    rows, indexed = len(column), _indexed(column)
    if indexed:
        entries, indices = indexed
        pages.pack_dictionary(_plain(entries, bounds), len(entries))
    encoding = s.RLE_DICTIONARY if indexed else s.PLAIN
    valid = np.concatenate([*map(arrays.validity, column.chunks)]) if column.null_count else None
    count = min(rows, 1 + max(rows // _PAGE_ROWS, 0 if indexed else column.nbytes // _PAGE_BYTES))
    for start, stop in pairwise(rows * page // count for page in range(count + 1)):
        present = None if valid is None else valid[start:stop]
        parts = packed_levels(present, stop - start)
        if indexed:
            own = indices[start:stop]
            parts += packed_indices(own if present is None else own[present], len(entries))
        elif present is None or present.any():
            parts.append(_plain(arrays.whole(column[start:stop].drop_null()), bounds))
        pages.pack_data(parts, stop - start, encoding)


class _FlatFile:
    """Stands in for pyarrow's writer."""

    def __init__(self, file: BinaryIO, schema: pa.Schema, compression: str) -> None:
        self._out, self._outline = Assembler(file), outline_for(schema)
        self._compression = compression

    def write_table(self, table: pa.Table, row_group_size: int) -> None:
        elements = [leaf.element for leaf in self._outline.leaves]
        chunks = list(map(self._chunk, elements, table.columns))
        self._out.add_group(s.make(s.RowGroup, chunks=chunks, rows=row_group_size))

    def _chunk(self, element: Any, column: pa.ChunkedArray) -> Any:
        bounds = StoredBounds(StoredFormat(element, column.type))
        pages = PageWriter(self._out, codecs.numbered(CODECS[self._compression]))
        _write_pages(pages, column, bounds)
        pages.close(meta := s.make(s.ChunkMeta, type=element.type, path=[element.name]))
        nans = bounds.nans and sum(nan_counts(part)[0] for part in column.chunks)
        bounds.describe(meta, column.null_count, nans)
        return s.make(s.Chunk, meta=meta)

    def close(self) -> None:
        self._out.finish(self._outline)


class FlatWriter(BatchWriter):
    """For CSV's types: optional columns of null, bool, int64, float64 and string."""

    def _open(self) -> Any:
        is_short = self._waiting_bytes < _MOST_CELL_BYTES * self.rows * len(self._schema)
        if self._compression and self.rows >= _LEAST_ROWS and is_short:
            return _FlatFile(self._sink, self._schema, self._compression)
        return super()._open()
