"""A flat column's values as they are stored, whatever they mean, and their exact bounds."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.parquet import structs as s
from streamscale.parquet.bounds import Bounds, set_statistics
from streamscale.parquet.numeric import NUMBER_TYPES, NumberFormat
from streamscale.parquet.pages import Bytes, Unsupported
from streamscale.parquet.unpacking import unpack_strings

_UNSIGNED, _DECIMAL = range(s.UINT_8, s.INT_8), 5  # converted types
_BYTEWISE_CONVERTED = (None, 0, 4, 19, 20)  # none, UTF8, ENUM, JSON, BSON
_BYTEWISE_LOGICAL = {"type1", "type4", "type12", "type13", "type14"}  # the same, and UUID
_BOUND_BYTES = 1024


def _prefixed(content: Bytes, count: int) -> pa.BinaryArray:
    """A plain page's byte strings, each behind its length, so that any selection is a page too."""
    starts = arrays.string_bytes(unpack_strings(content, count))[0]
    starts = starts + np.arange(0, 4 * count + 1, 4, dtype=np.int32)
    return pa.Array.from_buffers(pa.binary(), count, [None, *map(pa.py_buffer, (starts, content))])


def plain(values: np.ndarray | pa.BinaryArray) -> Bytes:
    """The plain encoding of what `StoredFormat` read."""
    if isinstance(values, np.ndarray):
        return values.view(np.uint8).data
    starts, content = arrays.string_bytes(values)
    return content[starts[0] : starts[-1]].data


class StoredFormat(NumberFormat):
    """`kind`, the column's Arrow type, says only whether integers are unsigned."""

    def __init__(self, element: Any, kind: pa.DataType) -> None:
        self.divisor, self.optional = None, element.repetition == s.OPTIONAL
        self.is_text = element.type == s.BYTES
        width = 12 if element.type == s.INT96 else max(0, element.length or 0)
        stored = NUMBER_TYPES.get(element.type, f"S{width}")
        if element.converted_type in _UNSIGNED or pa.types.is_unsigned_integer(kind):
            stored = stored.replace("i", "u")
        self.dtype = np.dtype(stored)
        self.readable = element.type != s.BOOLEAN and (self.is_text or self.dtype.itemsize > 0)
        logical = None if element.logical is None else next(iter(vars(element.logical)), "")
        self.is_decimal = element.type == s.FIXED_BYTES and (
            element.converted_type == _DECIMAL or logical == "type5"
        )
        is_bytewise = (
            element.converted_type in _BYTEWISE_CONVERTED
            if logical is None
            else logical in _BYTEWISE_LOGICAL
        )
        if element.type in (s.BYTES, s.FIXED_BYTES):
            self.is_ordered = is_bytewise or self.is_decimal
        else:
            self.is_ordered = element.type != s.INT96 and logical != ""

    def numbers(self, content: Bytes, count: int) -> Any:
        if count < 0:
            raise Unsupported
        return _prefixed(content, count) if self.is_text else super().numbers(content, count)


class StoredBounds(Bounds):
    """The extremes of stored values, in the order that their type defines."""

    def __init__(self, form: StoredFormat) -> None:
        super().__init__()
        self._form = form
        self._ends: list[bytes] = []  # of byte strings

    def add(self, values: np.ndarray | pa.BinaryArray) -> None:
        if not len(values) or not self._form.is_ordered:
            return
        if isinstance(values, pa.Array):
            ends = [end.as_py() for end in kernels.call("min_max", values).values()]
        elif values.dtype.kind == "S":
            values = self._comparable(values)
            ends = [values[at : at + 1].tobytes() for at in (values.argmin(), values.argmax())]
        else:
            super().add(values)
            return
        self._ends = [min(ends + self._ends), max(ends + self._ends)]

    def encode(self, values: np.ndarray | pa.BinaryArray) -> Bytes:
        """Add what `StoredFormat` read, and give its plain encoding."""
        if isinstance(values, np.ndarray):
            self.add(values)
        else:
            self.add(kernels.without_start(values, 4))
        return plain(values)

    def _comparable(self, values: np.ndarray) -> np.ndarray:
        """A decimal's bytes compare as it does once its sign bit is flipped."""
        if self._form.is_decimal:
            values = values.copy()
            values.view(np.uint8)[:: values.itemsize] ^= 0x80
        return values

    def describe(self, meta: Any, nulls: int, nans: int) -> None:
        """Give a chunk its statistics. `nans` counts rows."""
        dtype = np.dtype(bool) if meta.type == s.BOOLEAN else self._form.dtype
        ends: Sequence[bytes] | None = self._ends
        if not self._ends:
            ends = self.encoded(dtype)
        elif self._form.is_decimal:
            ends = [bytes([end[0] ^ 0x80]) + end[1:] for end in self._ends]
        elif max(map(len, self._ends)) > _BOUND_BYTES:
            ends = None
        set_statistics(meta, ends, dtype, nulls, nans)
