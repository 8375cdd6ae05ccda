"""Decodes bare streams of indices, levels and byte strings, with pyarrow unless runs are long."""

from collections.abc import Iterable, Iterator
from functools import cache, lru_cache

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet import structs as s
from streamscale.parquet.bitpacked import IndexPages, decode_pages, expanded, page_header
from streamscale.parquet.damage import Damaged
from streamscale.parquet.packing import narrowest
from streamscale.parquet.pages import Bytes
from streamscale.parquet.runs import long_runs
from streamscale.parquet.structs import encode, make


def _bare_indices(pages: IndexPages) -> Iterator[np.ndarray]:
    """Read as a dictionary array, indices are not looked up, so one empty entry serves for all."""
    entries = make(s.DictionaryHeader, values=1, encoding=s.PLAIN)
    header = make(s.PageHeader, type=s.DICTIONARY_PAGE, plain_size=4, size=4, dictionary=entries)
    parts: list[Bytes] = [encode(header), bytes(4)]
    for indices, count in pages:
        parts += (page_header(count, len(indices), s.RLE_DICTIONARY), indices)
    found = decode_pages(s.BYTES, parts, sum(count for _, count in pages), as_dictionary=True)
    return (arrays.slots(array.indices) for array in found)


@cache
def _passes_indices_on() -> bool:
    """pyarrow does not promise to leave indices unchecked against their dictionary."""
    try:
        return next(_bare_indices([(b"\x03\x02\x05", 1)])).tolist() == [5]
    except Damaged:
        return False


def _checked(parts: Iterable[np.ndarray], entries: int) -> Iterator[np.ndarray]:
    kind = narrowest((entries - 1).bit_length())
    for indices in parts:
        if np.maximum.reduce(indices) >= entries:
            raise Damaged("an index lies beyond its dictionary")
        yield indices.astype(kind, copy=False)


def decode_indices(pages: IndexPages, entries: int) -> Iterator[np.ndarray]:
    """As `unpack_indices`, for pages whose runs are known to be short."""
    if _passes_indices_on():
        found = _bare_indices(pages)
    else:
        total = sum(count for _, count in pages)
        found = expanded(np.arange(entries, dtype=np.int32), pages, total)
    return _checked((indices.view(np.uint32) for indices in found), entries)


def unpack_indices(pages: IndexPages, entries: int) -> Iterator[np.ndarray]:
    """The indices of these pages, each seen to be below `entries`, in the narrowest type."""
    found, rest = long_runs(pages)
    for runs in found:
        yield from _checked(runs.in_order(), entries)
    if rest:
        yield from decode_indices(rest, entries)


@lru_cache(maxsize=2)  # neighbouring columns often share their nulls
def unpack_levels(pages: tuple[tuple[bytes, int], ...]) -> pa.BooleanArray:
    """Which rows of a flat column have a value, given each page's definition levels and rows."""
    parts: list[Bytes] = []
    for levels, rows in pages:
        length = len(levels).to_bytes(4, "little")
        parts += (page_header(rows, len(levels) + 4, s.RLE), length, levels)
    return pa.concat_arrays([*decode_pages(s.BOOLEAN, parts, sum(rows for _, rows in pages))])


def count_present(levels: Bytes, rows: int) -> int:
    return unpack_levels(((bytes(levels), rows),)).true_count if rows else 0


def unpack_strings(content: Bytes, count: int) -> pa.BinaryArray:
    """The byte strings of a plain page."""
    page = [page_header(count, len(content), s.PLAIN), content]
    return pa.concat_arrays([*decode_pages(s.BYTES, page, count)] or [pa.nulls(0, pa.binary())])
