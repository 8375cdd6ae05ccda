"""Has pyarrow expand run-length and bit-packed streams, which NumPy cannot do quickly.

pyarrow exposes that decoder only for whole files, so the streams are wrapped in a small file with
one required column. Without levels to decode and nulls to space out, that is two to four times
quicker than reading the original column.
"""

from collections import deque
from collections.abc import Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet import structs as s
from streamscale.parquet.damage import Damaged, decoded
from streamscale.parquet.outline import Outline, ParquetReader
from streamscale.parquet.pages import Bytes, joined
from streamscale.parquet.structs import encode, make

IndexPages = list[tuple[Bytes, int]]  # each page's indices, and how many they are
_PHYSICAL = {4: s.INT32, 8: s.INT64}  # by width: entries are only copied, whatever they mean
_in_turn: deque[list[tuple[bytes, int]]] = deque(maxlen=4)


@lru_cache
def _outline(physical_type: int) -> Outline:
    root = make(s.Element, name=b"schema", children=1)
    column = make(s.Element, type=physical_type, repetition=s.REQUIRED, name=b"v")
    return Outline(2, (encode(root), encode(column)), b"\0")


@lru_cache(maxsize=4096)
def page_header(count: int, size: int, encoding: int) -> bytes:
    data = make(
        s.DataHeader,
        values=count,
        encoding=encoding,
        level_encoding=s.RLE,
        repetition_encoding=s.RLE,
    )
    return encode(make(s.PageHeader, type=s.DATA_PAGE, plain_size=size, size=size, v1=data))


def decode_pages(
    physical_type: int, pages: list[Bytes], count: int, as_dictionary: bool = False
) -> Iterator[pa.Array]:
    size = sum(map(len, pages))
    meta = make(
        s.ChunkMeta,
        type=physical_type,
        encodings=[],
        path=[b"v"],
        codec=0,
        values=count,
        plain_size=size,
        size=size,
        data_offset=len(s.MAGIC),
    )
    chunks = [make(s.Chunk, offset=0, meta=meta)]
    group = encode(make(s.RowGroup, chunks=chunks, plain_size=size, rows=count))
    content = joined([s.MAGIC, *pages, _outline(physical_type).footer([group], count)])
    reader = ParquetReader()
    reader.open(
        pa.BufferReader(content), pre_buffer=False, read_dictionary=[0] * as_dictionary or None
    )
    for batch in decoded(reader, arrays.BLOCK, [0]):
        count -= batch.num_rows
        yield batch.column(0)
    if count:
        raise Damaged("a page holds fewer values than it says")


def look_up(dictionary: np.ndarray, pages: IndexPages) -> Iterator[np.ndarray]:
    """The values that index pages stand for."""
    total = sum(count for _, count in pages)
    if total == len(dictionary) and _name_each_in_turn(pages, total):
        return _each_once(deque([dictionary]))
    values = expanded(dictionary, pages, total)
    # Few values take less room than the reader and its copies of the dictionary would.
    return _each_once(deque(values)) if total <= 2 * len(dictionary) else values


def _name_each_in_turn(pages: IndexPages, total: int) -> bool:
    """Whether the indices are 0, 1, 2 and so on, as a writer leaves them when nothing repeats.

    All such columns have the same pages, so they are decoded once and then only compared.
    """
    stored = [(bytes(indices), count) for indices, count in pages]
    if stored in tuple(_in_turn):
        return True
    turns = np.arange(total, dtype=np.int32)
    if is_in_turn := np.array_equal(np.concatenate([*expanded(turns, pages, total)]), turns):
        _in_turn.append(stored)
    return is_in_turn


def expanded(dictionary: np.ndarray, pages: IndexPages, total: int) -> Iterator[np.ndarray]:
    size = dictionary.nbytes
    entries = make(s.DictionaryHeader, values=len(dictionary), encoding=s.PLAIN)
    header = make(
        s.PageHeader, type=s.DICTIONARY_PAGE, plain_size=size, size=size, dictionary=entries
    )
    parts: list[Bytes] = [encode(header), dictionary.data.cast("B")]
    for indices, count in pages:
        parts += (page_header(count, len(indices), s.RLE_DICTIONARY), indices)
    found, dtype = decode_pages(_PHYSICAL[dictionary.itemsize], parts, total), dictionary.dtype
    return (arrays.slots(array).view(dtype) for array in found)


def _each_once(held: deque[np.ndarray]) -> Iterator[np.ndarray]:
    while held:
        yield held.popleft()


@lru_cache(maxsize=256)
def all_present(count: int) -> bytes:
    """The levels of a page without nulls, as nearly every writer encodes them: one run."""
    return s.varint(count << 1) + b"\x01"
