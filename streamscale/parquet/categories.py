"""Gives pandas categories that are not text their dictionary back after re-encoding.

fastparquet takes a column's categories from one dictionary page, and applies them to every row
group. pyarrow keeps a dictionary only for text; for numbers it makes a new one in each group.
"""

from collections.abc import Iterable, Mapping
from typing import IO, Any, BinaryIO

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.chunks import copy_chunk
from streamscale.parquet.footer import Footer, read_footer
from streamscale.parquet.groups import checked_group
from streamscale.parquet.packing import index_page
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import (
    CODECS,
    Bytes,
    Read,
    codecs,
    levels_end,
    read_pages,
    reader_of,
    unpack,
)
from streamscale.parquet.unpacking import count_present


def _entries(content: Bytes, count: int, physical_type: int) -> pa.Array:
    width = s.WIDTHS[physical_type]
    count = max(0, min(count, len(content) // width))
    return pa.Array.from_buffers(pa.binary(width), count, [None, pa.py_buffer(bytes(content))])


def dictionaries_of(
    read: Read, footer: Footer, index: int, names: Iterable[str]
) -> dict[str, pa.Array]:
    """The dictionaries of a row group's columns, as fixed-size bytes."""
    found = {}
    for name in names:
        column = footer.outline.by_name[name]
        meta = checked_group(footer, index, column.leaves).chunks[column.leaves.start].meta
        page = next(read_pages(read, *footer.span(meta)), None)
        is_readable = meta.codec in CODECS.values() and column.element.type in s.WIDTHS
        if page and page.header.type == s.DICTIONARY_PAGE and is_readable:
            content = unpack(page, codecs.numbered(meta.codec))[1]
            found[name] = _entries(content, page.header.dictionary.values, column.element.type)
    return found


def _index_chunk(
    out: Assembler, read: Read, span: tuple[int, int], meta: Any, entries: pa.Array, optional: bool
) -> pa.Array:
    """Write a plain chunk as indices. Gives `entries`, extended by the values that it lacked."""
    import pyarrow.compute as pc

    codec, pages = codecs.numbered(meta.codec), []
    for page in read_pages(read, *span):
        content, count, end = unpack(page, codec)[1], page.header.v1.values, 0
        if optional:
            end = levels_end(content)
            count = count_present(content[4:end], count)
        pages.append((page.header, content[:end], _entries(content[end:], count, meta.type)))
    entries = pa.concat_arrays([entries, *(values for _, _, values in pages)]).unique()
    writer, size = PageWriter(out, codec), len(entries) * entries.type.byte_width
    writer.pack_dictionary(bytes(entries.buffers()[1] or b"")[:size], len(entries))
    for header, levels, values in pages:
        header.v1.encoding = s.RLE_DICTIONARY
        indices = arrays.slots(pc.index_in(values, entries))
        width = np.min_scalar_type(len(entries)).newbyteorder("<")
        writer.pack(header, levels, index_page(indices.astype(width)))
    writer.close(meta)
    meta.encodings, meta.encoding_counts = [s.PLAIN, s.RLE, s.RLE_DICTIONARY], None
    return entries


def copy_with_dictionaries(
    dictionaries: Mapping[str, pa.Array], file: BinaryIO, source: IO[bytes]
) -> None:
    """Copy a file in which pyarrow wrote these columns in plain V1 pages."""
    footer = read_footer(read := reader_of(source), source.tell(), "A new part")
    out, columns = Assembler(file), footer.outline.by_name
    names, dictionaries = {columns[n].leaves.start: n for n in dictionaries}, dict(dictionaries)
    for group in map(footer.group, range(len(footer.groups))):
        for leaf, meta in enumerate(chunk.meta for chunk in group.chunks):
            span = footer.span(meta)
            if (name := names.get(leaf)) is None:
                copy_chunk(out, read, span, meta, meta.codec)
                continue
            optional = columns[name].element.repetition == s.OPTIONAL
            dictionaries[name] = _index_chunk(out, read, span, meta, dictionaries[name], optional)
        out.add_group(group)
    out.finish(footer.outline)
