"""Writes a new column of numbers, booleans or lists of numbers as plain pages."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.lists import list_kind
from streamscale.parquet import structs as s
from streamscale.parquet.bounds import STORED, Bounds, describe
from streamscale.parquet.packing import packed_indices, packed_levels
from streamscale.parquet.page_writer import PageWriter, Sink
from streamscale.parquet.pages import Bytes, codecs

_PAGE_VALUES = 1 << 17


def can_write(field: pa.Field) -> bool:
    item = field.type.value_field if list_kind(field.type) else field
    return field.nullable and item.nullable and item.type in STORED


def _packed(levels: np.ndarray, highest: int) -> bytes:
    runs = (levels[at : at + _PAGE_VALUES] for at in range(0, len(levels), _PAGE_VALUES))
    content = b"".join(part for run in runs for part in packed_indices(run, highest + 1)[1:])
    return len(content).to_bytes(4, "little") + content


def _list_levels(lengths: np.ndarray, valid: np.ndarray, present: np.ndarray) -> tuple[bytes, int]:
    """A page's repetition and definition levels, and how many they are.

    Definition 0 is a null list and 1 an empty one, which take a place each; 2 is a null item.
    """
    places = np.maximum(lengths, 1)
    starts, count = places.cumsum() - places, int(places.sum())
    continues, defined = np.ones(count, np.uint8), np.empty(count, np.uint8)
    continues[starts], defined[starts] = 0, valid
    defined[np.repeat(lengths > 0, places)] = present.view(np.uint8) + 2
    return _packed(continues, 1) + _packed(defined, 3), count


@lru_cache(maxsize=16)
def _full_levels(rows: int, length: int) -> tuple[bytes, int]:
    """Those of lists of one length without nulls."""
    return _list_levels(np.full(rows, length), np.ones(rows, bool), np.ones(rows * length, bool))


def _offsets(lists: pa.Array) -> np.ndarray:
    if pa.types.is_fixed_size_list(lists.type):
        return np.arange(len(lists) + 1) * lists.type.list_size
    return arrays.slots(lists.offsets)


class PlainWriter:
    """Writes one chunk."""

    def __init__(self, out: Sink, field: pa.Field, codec: int) -> None:
        self._pages, self._bounds = PageWriter(out, codecs.numbered(codec)), Bounds()
        self._is_list = bool(list_kind(field.type))
        self._item = field.type.value_field if self._is_list else field
        self._path = [field.name.encode(), *[b"list", b"element"] * self._is_list]
        self._nulls = 0

    def write(self, column: pa.Array) -> None:
        longest = int(np.diff(_offsets(column)).max(initial=1)) if self._is_list else 1
        step = max(1, _PAGE_VALUES // longest)
        for start in range(0, len(column), step):
            part = column[start : start + step]
            if self._is_list:
                self._write_lists(part)
            else:
                valid = arrays.validity(part) if part.null_count else None
                self._write_page(packed_levels(valid, len(part)), len(part), part)

    def _write_lists(self, lists: pa.Array) -> None:
        lengths, items = np.diff(_offsets(lists)), kernels.call("list_flatten", lists)
        if lists.null_count or items.null_count or lengths.min() != lengths.max():
            valid = arrays.validity(lists)
            levels, count = _list_levels(lengths * valid, valid, arrays.validity(items))
        else:
            levels, count = _full_levels(len(lists), int(lengths[0]))
        self._write_page([levels], count, items)

    def _write_page(self, levels: list[Bytes], count: int, items: pa.Array) -> None:
        values = arrays.present(items).astype(STORED[self._item.type][1], copy=False)
        self._bounds.add(values)
        self._nulls += count - len(values)
        if values.dtype == bool:
            values = np.packbits(values, bitorder="little")
        self._pages.pack_data([*levels, values.view(np.uint8).data], count, s.PLAIN)

    def close(self) -> Any:
        """Gives the chunk's footer entry."""
        meta = s.make(s.ChunkMeta, path=self._path)
        self._pages.close(meta)
        describe(meta, self._item.type, self._bounds, self._nulls, self._bounds.nans)
        return s.make(s.Chunk, offset=0, meta=meta)
