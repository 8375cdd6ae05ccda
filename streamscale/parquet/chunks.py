"""Copies or maps a whole column chunk, page by page."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from streamscale.core import arrays
from streamscale.core.arrays import Tally, ValueMap, Values
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.bounds import STORED, Bounds, describe
from streamscale.parquet.damage import Damaged
from streamscale.parquet.hadoop_lz4 import decompressor
from streamscale.parquet.indexing import OpenedPage, may_gain_dictionary, with_dictionary
from streamscale.parquet.numeric import NumericChunk
from streamscale.parquet.page_writer import PageWriter, place_chunk
from streamscale.parquet.pages import (
    Read,
    Unsupported,
    codecs,
    is_stored_plain,
    read_blocks,
    read_pages,
)


def copy_chunk(out: Assembler, read: Read, span: tuple[int, int], meta: Any, codec: int) -> None:
    """Copy a chunk byte for byte, or recompress its pages if the codec changes."""
    pages = read_pages(read, *span)
    if codec != meta.codec:
        writer, old_codec = PageWriter(out, codecs.numbered(codec)), decompressor(meta.codec)
        for page in pages:
            writer.carry(page, old_codec)
        writer.close(meta)
        return
    first, start = next(pages, None), out.position
    if first is None:
        raise Damaged("a column chunk is empty")
    out.write(first.stored)
    place_chunk(meta, start, out.position if first.header.dictionary else start)
    if first.header.crc is None:
        out.copy(read_blocks(read, span[0] + len(first.stored), span[1]))
    else:  # walking the pages verifies their checksums
        out.copy(page.stored for page in pages)


class Mapper:
    """Maps arrays to their stored bytes, and notes their extremes before and after."""

    def __init__(self, mapping: ValueMap) -> None:
        self._mapping, self._stored = mapping, STORED[mapping.type][1]
        self.bounds = Bounds()
        self.raw_bounds: Bounds | None = None

    def __call__(self, values: np.ndarray) -> memoryview:
        if self.raw_bounds is not None:
            self.raw_bounds.add(values)
        result = arrays.in_blocks(self._mapping, values).astype(self._stored, copy=False)
        self.bounds.add(result)
        return result.view(np.uint8).data


def _opened_pages(chunk: NumericChunk, fills: bool) -> Iterator[OpenedPage]:
    for page, data in chunk.pages():
        if data is None:
            yield OpenedPage(page, b"", chunk.dictionary(page))
            continue
        if data.encoding == s.PLAIN or fills:
            levels, content, count = chunk.contents(page, data)
            if fills and count < data.values:
                raise Unsupported  # filling changes the levels
        if data.encoding == s.PLAIN:
            yield OpenedPage(page, levels, chunk.form.numbers(content, count))
        else:
            yield OpenedPage(page, b"", None)


def map_chunk(
    out: Assembler, chunk: NumericChunk, meta: Any, mapping: ValueMap, codec: int
) -> None:
    """Map the dictionary and the plain pages, and keep the index pages."""
    writer = PageWriter(out, codecs.numbered(codec))
    mapper, pages = Mapper(mapping), _opened_pages(chunk, mapping.fills)
    indexed = None
    if codec and may_gain_dictionary(meta):
        pages, indexed = with_dictionary(pages)
        if indexed:
            meta.encodings, meta.encoding_counts = [s.PLAIN, s.RLE, s.RLE_DICTIONARY], None
            writer.pack_dictionary(mapper(indexed.entries), len(indexed.entries))
            for header, levels, indices in indexed.pages:
                writer.pack(header, levels, indices)
    for page, levels, values in pages:
        header = page.header
        if values is None:
            writer.carry(page, chunk.codec)
            continue
        if header.dictionary is not None:
            mapper.raw_bounds = Bounds()
        # What did not compress before will not now.
        compress = header.v2 is None or codec != meta.codec or not is_stored_plain(header)
        writer.pack(header, levels, mapper(values), compress)
    nans = mapper.bounds.nans
    if nans and (indexed or mapper.raw_bounds):
        # Mapping a dictionary does not show how often each entry is used.
        nans = sum(rows_mapped_to_nan(part, mapping) for part in chunk.values())
    writer.close(meta)
    before = meta.statistics or s.Statistics()
    exact = mapper.raw_bounds is None or _footer_confirms(before, mapper.raw_bounds, chunk)
    nulls = 0 if mapping.fills else before.null_count
    describe(meta, mapping.type, mapper.bounds if exact else None, nulls, nans)


def rows_mapped_to_nan(part: Values, mapping: Callable[[np.ndarray], np.ndarray]) -> int:
    values, counts = part if isinstance(part, Tally) else (part, 1)
    return int((np.isnan(mapping(values)) * counts).sum())


def _footer_confirms(statistics: Any, bounds: Bounds, chunk: NumericChunk) -> bool:
    """Whether the footer has the dictionary's extremes, which may be unused entries."""
    both = (statistics.min or statistics.legacy_min or b"") + (
        statistics.max or statistics.legacy_max or b""
    )
    if len(both) != 2 * chunk.form.dtype.itemsize:
        return False
    if statistics.min_is_exact is False or statistics.max_is_exact is False:
        return False
    return chunk.form.numbers(both, 2).tolist() == [bounds.low, bounds.high]
