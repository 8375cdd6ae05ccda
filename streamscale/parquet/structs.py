"""The Thrift structures of Parquet that we read or write, through thrift's C codec.

A field that is not listed is skipped on reading and so absent on writing. That is how page
indexes, Bloom filters and unknown fields, all of which may hold stale offsets, are dropped.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from typing import Any

import numpy as np
from thrift.protocol import fastbinary
from thrift.Thrift import TException, TType

from streamscale.core import limits
from streamscale.core.errors import InputError
from streamscale.parquet.damage import Damaged

MAGIC = b"PAR1"
BOOLEAN, INT32, INT64, INT96, FLOAT, DOUBLE, BYTES, FIXED_BYTES = range(8)  # physical types
WIDTHS = {INT32: 4, INT64: 8, INT96: 12, FLOAT: 4, DOUBLE: 8}  # in bytes
# The physical type and the stored form of each NumPy type that a map may give.
STORED_NUMBERS = {
    **dict.fromkeys(map(np.dtype, ("i1", "i2", "i4")), (INT32, np.dtype("<i4"))),
    **dict.fromkeys(map(np.dtype, ("u1", "u2", "u4")), (INT32, np.dtype("<u4"))),
    **{np.dtype(name): (INT64, np.dtype(name)) for name in ("<i8", "<u8")},
    np.dtype("<f4"): (FLOAT, np.dtype("<f4")),
    np.dtype("<f8"): (DOUBLE, np.dtype("<f8")),
}
UINT_8, INT_8 = 11, 15  # converted types, each followed by those of 16, 32 and 64 bits
REQUIRED, OPTIONAL = 0, 1
PLAIN, PLAIN_DICTIONARY, RLE, BIT_PACKED, RLE_DICTIONARY = 0, 2, 3, 4, 8
DATA_PAGE, DICTIONARY_PAGE, DATA_PAGE_V2 = 0, 2, 3

_THRIFT_ERRORS = (TException, EOFError, OverflowError, RecursionError, TypeError, ValueError)
_BOOL, _I32, _I64 = (TType.BOOL, None), (TType.I32, None), (TType.I64, None)
_BYTES, _DOUBLE = (TType.STRING, "BINARY"), (TType.DOUBLE, None)


def _list(item: Any) -> tuple[int, Any]:
    return TType.LIST, (*_kind(item), False)


def _kind(item: Any) -> tuple[int, Any]:
    return item if isinstance(item, tuple) else (TType.STRUCT, item.spec)


def _struct(**fields: tuple[int, Any]) -> Any:
    """A class whose instances have these fields, each given as (id, type) and None when unset."""
    table: list[Any] = [None] * (max((number for number, _ in fields.values()), default=0) + 1)
    for name, (number, item) in fields.items():
        kind, detail = _kind(item)
        table[number] = (number, kind, name, detail, None)
    cls: Any = type("Struct", (), dict.fromkeys(fields))
    cls.spec = [cls, tuple(table)]
    return cls


def make(cls: Any, **fields: Any) -> Any:
    instance = cls()
    instance.__dict__ = fields
    return instance


Opaque = _struct()
KeyValue = _struct(key=(1, _BYTES), value=(2, _BYTES))
Statistics = _struct(
    legacy_max=(1, _BYTES),
    legacy_min=(2, _BYTES),
    null_count=(3, _I64),
    distinct_count=(4, _I64),
    max=(5, _BYTES),
    min=(6, _BYTES),
    max_is_exact=(7, _BOOL),
    min_is_exact=(8, _BOOL),
    nan_count=(9, _I64),
)
_BOX_SIDES = ("xmin", "xmax", "ymin", "ymax", "zmin", "zmax", "mmin", "mmax")
GeoStatistics = _struct(
    box=(1, _struct(**{side: (n, _DOUBLE) for n, side in enumerate(_BOX_SIDES, start=1)})),
    types=(2, _list(_I32)),
)
EncodingCount = _struct(page_type=(1, _I32), encoding=(2, _I32), count=(3, _I32))
ChunkMeta = _struct(
    type=(1, _I32),
    encodings=(2, _list(_I32)),
    path=(3, _list(_BYTES)),
    codec=(4, _I32),
    values=(5, _I64),
    plain_size=(6, _I64),
    size=(7, _I64),
    key_values=(8, _list(KeyValue)),
    data_offset=(9, _I64),
    dictionary_offset=(11, _I64),
    statistics=(12, Statistics),
    encoding_counts=(13, _list(EncodingCount)),
    geo_statistics=(17, GeoStatistics),
)
Chunk = _struct(other_file=(1, _BYTES), offset=(2, _I64), meta=(3, ChunkMeta))
SortKey = _struct(column=(1, _I32), descent=(2, _BOOL), nulls_first=(3, _BOOL))
RowGroup = _struct(
    chunks=(1, _list(Chunk)),
    plain_size=(2, _I64),
    rows=(3, _I64),
    sort_keys=(4, _list(SortKey)),
    offset=(5, _I64),
    size=(6, _I64),
)
RowGroupBrief = _struct(plain_size=(2, _I64), rows=(3, _I64))
# Only for reading: these sizes would go stale in a chunk that changes.
_Unencoded = _struct(unencoded=(16, _struct(text_bytes=(1, _I64))))
RowGroupSizes = _struct(chunks=(1, _list(_struct(meta=(3, _Unencoded)))))
IntegerType = _struct(bits=(1, (TType.BYTE, None)), is_signed=(2, _BOOL))
# Enough to tell logical types apart. Elements that have one are copied as bytes.
Logical = _struct(
    time=(7, _struct(is_utc=(1, _BOOL))),
    **{f"type{n}": (n, IntegerType if n == 10 else Opaque) for n in range(1, 32) if n != 7},
)
Element = _struct(
    type=(1, _I32),
    length=(2, _I32),
    repetition=(3, _I32),
    name=(4, _BYTES),
    children=(5, _I32),
    converted_type=(6, _I32),
    field_id=(9, _I32),
    logical=(10, Logical),
)
ColumnOrder = _struct(by_type=(1, Opaque), **{f"other{n}": (n, Opaque) for n in range(2, 9)})
# The footer's fields after its row groups. Thrift stores each id as a step from the one before,
# so fields 5 to 8 read as 1 to 4 from there.
FooterTail = _struct(
    key_values=(1, _list(KeyValue)),
    created_by=(2, _BYTES),
    column_orders=(3, _list(ColumnOrder)),
    encryption=(4, Opaque),
)
DataHeader = _struct(
    values=(1, _I32),
    encoding=(2, _I32),
    level_encoding=(3, _I32),
    repetition_encoding=(4, _I32),
    statistics=(5, Opaque),
)
DataHeaderV2 = _struct(
    values=(1, _I32),
    nulls=(2, _I32),
    rows=(3, _I32),
    encoding=(4, _I32),
    level_size=(5, _I32),
    repetition_size=(6, _I32),
    is_compressed=(7, _BOOL),
    statistics=(8, Opaque),
)
DictionaryHeader = _struct(values=(1, _I32), encoding=(2, _I32))
PageHeader = _struct(
    type=(1, _I32),
    plain_size=(2, _I32),
    size=(3, _I32),
    crc=(4, _I32),
    v1=(5, DataHeader),
    dictionary=(7, DictionaryHeader),
    v2=(8, DataHeaderV2),
)


class _Transport:
    def __init__(self, buffer: BytesIO) -> None:
        self.cstringio_buf = buffer

    @staticmethod
    def cstringio_refill(partial: bytes, wanted: int) -> None:
        raise EOFError("it ends early")


class Cursor:
    """A position in Thrift bytes. It is the protocol that the codec asks for."""

    def __init__(self, content: bytes) -> None:
        self._buffer = BytesIO(content)
        self.trans = _Transport(self._buffer)
        self.seek, self.tell = self._buffer.seek, self._buffer.tell
        # Nothing can be longer than the bytes that hold it.
        self.string_length_limit = len(content)
        self.container_length_limit = min(len(content), 4 * limits.COLUMNS)

    def read(self, cls: Any) -> Any:
        instance = cls()
        try:
            fastbinary.decode_compact(instance, self, cls.spec)
        except _THRIFT_ERRORS as error:
            raise Damaged(error) from error
        return instance

    def read_from(self, content: memoryview, cls: Any) -> tuple[Any, int]:
        """A struct from other bytes, and its length. Quicker than a new cursor."""
        buffer = self._buffer
        buffer.__init__(content)  # type: ignore[misc]
        self.string_length_limit = self.container_length_limit = len(content)
        return self.read(cls), buffer.tell()

    def byte(self) -> int:
        if not (content := self._buffer.read(1)):
            raise Damaged("it ends early")
        return content[0]

    def expect(self, field_head: int) -> None:
        if self.byte() != field_head:
            raise Damaged("its footer lacks a required field")

    def varint(self) -> int:
        number = 0
        for shift in range(0, 70, 7):
            byte = self.byte()
            number |= (byte & 0x7F) << shift
            if byte < 0x80:
                return number
        raise Damaged("a number is too long")

    def list_length(self) -> int:
        short = self.byte() >> 4
        return short if short < 15 else self.varint()


def encode(instance: Any) -> bytes:
    try:
        return fastbinary.encode_compact(instance, instance.spec)
    except OverflowError as error:  # a sum of the sizes that a file states
        raise Damaged(error) from error


def varint(number: int) -> bytes:
    digits = bytearray()
    while number > 0x7F:
        digits.append(number & 0x7F | 0x80)
        number >>= 7
    digits.append(number)
    return bytes(digits)


def struct_list(items: list[bytes]) -> bytes:
    count = len(items)
    head = bytes([count << 4 | 0x0C]) if count < 15 else b"\xfc" + varint(count)
    return head + b"".join(items)


@contextmanager
def blaming(file: object) -> Iterator[None]:
    """Name the file in which damage is found. Any other error passes."""
    try:
        yield
    except Damaged as error:
        reason = str(error).strip().partition("\n")[0][:160].rstrip(".")
        raise InputError(
            f"{file} is damaged or unreadable Parquet ({reason}). Restore it, or leave it out."
        ) from error
