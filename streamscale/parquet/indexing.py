"""Gives a dictionary to a plain chunk whose values repeat, as Polars writes prices.

Compressing two-byte indices takes a quarter of the time that compressing the values would.
"""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from streamscale.core import arrays, kernels
from streamscale.core.limits import MB
from streamscale.parquet import structs as s
from streamscale.parquet.encode import repeats
from streamscale.parquet.numeric import INDEX_ENCODINGS
from streamscale.parquet.packing import index_page
from streamscale.parquet.pages import Bytes, Page

_CHUNK_BYTES = 12 * MB  # the whole chunk is held at once
_LEAST_VALUES = 4096


class OpenedPage(NamedTuple):
    page: Page
    levels: Bytes
    values: np.ndarray | None  # None for a page of indices


class Indexed(NamedTuple):
    entries: np.ndarray
    pages: list[tuple[Any, Bytes, bytes]]  # header, levels and indices


def dictionary_of(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, list[np.ndarray]] | None:
    """The distinct values, and each part as indices of those, if they are few."""
    filled = [part for part in parts if len(part)] or parts
    values = filled[0] if len(filled) == 1 else np.concatenate(filled)
    # By their bits, so that -0.0 and each NaN stay what they are.
    bits = arrays.from_numpy(values.view(f"i{values.itemsize}"))
    encoded = kernels.call("dictionary_encode", bits)
    if not 0 < len(encoded.dictionary) <= min(1 << 16, len(values) // 4):
        return None
    indices = np.split(arrays.slots(encoded.indices), np.cumsum([len(p) for p in parts[:-1]]))
    return arrays.slots(encoded.dictionary).view(values.dtype), indices


def may_gain_dictionary(meta: Any) -> bool:
    is_in_reach = meta.values >= _LEAST_VALUES and meta.plain_size <= _CHUNK_BYTES
    return is_in_reach and not set(meta.encodings) & set(INDEX_ENCODINGS)


def with_dictionary(pages: Iterator[OpenedPage]) -> tuple[Iterator[OpenedPage], Indexed | None]:
    """Either the pages as they were, or no pages and their indexed form."""
    first = next(pages)
    if (
        first.page.header.dictionary
        or first.values is None
        or not repeats(arrays.from_numpy(first.values))
    ):
        return chain([first], pages), None
    held = [first, *pages]
    if not (found := dictionary_of([o.values for o in held if o.values is not None])):
        return iter(held), None
    indexed, narrow = [], "<u1" if len(found[0]) <= 256 else "<u2"
    for (page, levels, _), indices in zip(held, found[1], strict=True):
        (page.header.v2 or page.header.v1).encoding = s.RLE_DICTIONARY
        indexed.append((page.header, levels, index_page(indices.astype(narrow))))
    return iter(()), Indexed(found[0], indexed)
