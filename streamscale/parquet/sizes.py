"""How many rows can be decoded at once. A footer's sizes do not say.

They are those of encoded pages, and a dictionary, shared prefixes or runs in a list can make
gigabytes of a few kilobytes.
"""

from collections.abc import Sequence
from contextlib import suppress
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from streamscale.core import arrays
from streamscale.core.limits import MB
from streamscale.parquet import structs as s
from streamscale.parquet.bitpacked import decode_pages, page_header
from streamscale.parquet.damage import Damaged
from streamscale.parquet.footer import Footer
from streamscale.parquet.groups import checked_group
from streamscale.parquet.hadoop_lz4 import decompressor
from streamscale.parquet.pages import Bytes, Page, Read, Unsupported, levels_end, read_pages, unpack
from streamscale.parquet.unpacking import unpack_strings

_DELTA_BINARY_PACKED, _DELTA_BYTE_ARRAY = 5, 7
_SLOT_BYTES = 8  # for a value's offset and levels
_SMALL_DICTIONARY = 128  # in bytes: no entry is longer, so none needs measuring
_LARGE_PAGE, _HEADER_BYTES = 8 * MB, 16 << 10


class _Size(NamedTuple):
    """Upper estimates of a decoded chunk's bytes."""

    total: float
    per_row: float  # where its rows are longest


def _longest_entry(page: Page, meta: Any) -> int:
    content = unpack(page, decompressor(meta.codec))[1]
    entries = unpack_strings(content, page.header.dictionary.values)
    return int(np.diff(arrays.string_bytes(entries)[0]).max()) if len(entries) else 0


def _longest_prefix(page: Page, meta: Any, level_streams: int) -> int:
    """A DELTA_BYTE_ARRAY page starts with the lengths that values share with those before."""
    content = unpack(page, decompressor(meta.codec))[1]
    for _ in range(level_streams if page.header.v1 else 0):
        content = content[levels_end(content) :]
    head = s.Cursor(bytes(content[:30]))
    _, _, count = head.varint(), head.varint(), head.varint()
    if not 0 < count <= meta.values:
        return 0
    stream: list[Bytes] = [page_header(count, len(content), _DELTA_BINARY_PACKED), content]
    return max(int(arrays.slots(part).max()) for part in decode_pages(s.INT32, stream, count))


def _longest_value(read: Read, footer: Footer, meta: Any, leaf: int) -> float:
    """Of a chunk of byte strings. In a page that stores them whole, their mean length stands in."""
    has_prefixes, longest = _DELTA_BYTE_ARRAY in meta.encodings, meta.plain_size / meta.values
    pages = read_pages(read, *footer.span(meta))
    # Unless a chunk is large or has prefixes, only its dictionary can hide anything.
    for page in pages if has_prefixes or meta.plain_size > _LARGE_PAGE else islice(pages, 1):
        header = page.header
        if header.type == s.DICTIONARY_PAGE:
            is_small = header.plain_size <= _SMALL_DICTIONARY
            longest = max(longest, header.plain_size if is_small else _longest_entry(page, meta))
        elif (data := header.v1 or header.v2) and data.values > 0:
            shared = 0
            if data.encoding == _DELTA_BYTE_ARRAY:
                shared = _longest_prefix(page, meta, footer.outline.leaves[leaf].level_streams)
            longest = max(longest, shared + header.plain_size / data.values)
    return longest


def _size(read: Read, footer: Footer, rows: int, leaf: int, meta: Any, stated: int | None) -> _Size:
    """`stated` is the length of all the chunk's byte strings, which newer writers record."""
    element = footer.outline.leaves[leaf].element
    width: float = _SLOT_BYTES + (s.WIDTHS.get(element.type) or max(0, element.length or 0))
    total = width * meta.values
    if element.type == s.BYTES and meta.values > 0:
        longest = meta.plain_size / meta.values
        with suppress(Damaged, Unsupported):  # decoding the chunk will tell what is wrong
            longest = _longest_value(read, footer, meta, leaf)
        width += longest
        total += longest * meta.values if stated is None else stated
    return _Size(total, width * meta.values / rows)


def safe_rows(
    read: Read, footer: Footer, indices: Sequence[int], names: Sequence[str], rows: int, most: int
) -> int:
    """At most `rows`, and so few that these columns of any run of them decode to `most` bytes."""
    outline = footer.outline
    leaves = outline.leaves_of(name for name in names if name not in outline.numeric_names)
    if not leaves:
        return rows
    share, sizes = most / 2 / len(leaves) / len(indices), []
    for index in indices:
        group = checked_group(footer, index, leaves)
        recorded = s.Cursor(footer.groups[index]).read(s.RowGroupSizes).chunks
        for leaf in leaves:
            meta, unencoded = group.chunks[leaf].meta, recorded[leaf].meta.unencoded
            # pyarrow's figure for a chunk with shared prefixes is far too low.
            is_sound = unencoded and _DELTA_BYTE_ARRAY not in meta.encodings
            stated = unencoded.text_bytes if is_sound else None
            slots = _SLOT_BYTES * meta.values
            if stated is not None and slots + stated <= share:  # too little for a closer look
                sizes.append(_Size(slots + stated, slots / group.rows + stated))
            else:
                sizes.append(_size(read, footer, group.rows, leaf, meta, stated))
    totals, per_row = np.array(sizes, float).reshape(len(indices), len(leaves), 2).T
    totals, per_row = totals.sum(axis=1), per_row.max(axis=1)
    while rows > 1 and np.minimum(totals, rows * per_row).sum() > most:
        rows = rows * 3 // 4
    return rows


def _first_page_bytes(read: Read, footer: Footer, meta: Any) -> int:
    """The larger of the dictionary and the first data page, stored and unpacked, if it is large."""
    if meta.plain_size <= _LARGE_PAGE:
        return 0
    start, stop = footer.span(meta)
    starts = {start, max(start, min(meta.data_offset, stop - 1))}
    heads = (bytes(read(at, min(_HEADER_BYTES, stop - at))) for at in starts)
    pages = [s.Cursor(head).read(s.PageHeader) for head in heads]
    large = [page for page in pages if (page.plain_size or 0) > _LARGE_PAGE]
    return max((page.plain_size + (page.size or 0) for page in large), default=0)


def large_pages(read: Read, footer: Footer, index: int) -> dict[str, int]:
    """The columns of a row group that start with unusually large pages, and the bytes of those."""
    found = {}
    if footer.group_bytes[index] > _LARGE_PAGE:
        with suppress(Damaged):  # only a job that reads the chunk is to fail
            chunks = checked_group(footer, index, range(footer.outline.leaf_count)).chunks
            for name, column in footer.outline.by_name.items():
                metas = (chunks[leaf].meta for leaf in column.leaves)
                if size := sum(_first_page_bytes(read, footer, meta) for meta in metas):
                    found[name] = size
    return found
