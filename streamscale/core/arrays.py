"""Numeric Arrow arrays as NumPy arrays, and back.

These go through buffers: pyarrow's conversions import pandas, which takes longer than many a job.
"""

from collections.abc import Sequence
from decimal import Decimal
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamscale.core.errors import StreamscaleError

BLOCK = 1 << 17  # values: few enough for the cache, and enough that threads seldom want the GIL
_NAMES = "int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64"
DTYPES = {pa.type_for_alias(name): np.dtype(name) for name in _NAMES.split()}
_DECIMAL_DIGITS = 75  # Arrow's most, less the one that a subtraction adds
ARROW_TYPES = {dtype: arrow_type for arrow_type, dtype in DTYPES.items()}


class Tally(NamedTuple):
    """Values in no order, each standing for `counts` rows, which is at least one."""

    values: np.ndarray
    counts: np.ndarray


Values = np.ndarray | Tally  # some of a column's values that are not null


class ValueMap(Protocol):
    """A non-decreasing map from value to value, whose results have the type `type`."""

    @property
    def type(self) -> pa.DataType: ...

    @property
    def fills(self) -> bool:
        """Whether it gives NaN a value, which nulls are then to take too."""

    @property
    def from_origin(self) -> "tuple[int, ValueMap] | None":
        """Where float64 would round the values: an origin, and the map of the values less it."""

    def __call__(self, values: np.ndarray, out: np.ndarray | None = None, /) -> np.ndarray:
        """It may give its results in `out`, which has their type and length."""


def is_numeric(kind: pa.DataType) -> bool:
    return kind in DTYPES or pa.types.is_decimal(kind)


def is_text(kind: pa.DataType) -> bool:
    return plain_type(kind) in (pa.string(), pa.large_string(), pa.string_view())


def plain_type(kind: pa.DataType) -> pa.DataType:
    return kind.value_type if pa.types.is_dictionary(kind) else kind


def whole(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else column.combine_chunks()


def empty_table(schema: pa.Schema) -> pa.Table:
    return pa.Table.from_batches([], schema)


def _bits(buffer: pa.Buffer, array: pa.Array) -> np.ndarray:
    first, skip = divmod(array.offset, 8)
    packed = np.frombuffer(buffer, np.uint8, offset=first)
    return np.unpackbits(packed, count=skip + len(array), bitorder="little")[skip:].view(bool)


def validity(array: pa.Array) -> np.ndarray:
    """True where an array is not null."""
    if array.null_count in (0, len(array)):
        return np.full(len(array), array.null_count == 0)
    return _bits(array.buffers()[0], array)


def slots(array: pa.Array) -> np.ndarray:
    """One number for each row. The slots of nulls hold anything."""
    kind = array.type
    dtype = DTYPES.get(kind)
    if len(array) == array.null_count:
        return np.zeros(len(array), dtype)
    if dtype is not None:
        return np.frombuffer(array.buffers()[1], dtype, len(array), array.offset * dtype.itemsize)
    if pa.types.is_boolean(kind):
        return _bits(array.buffers()[1], array)
    if pa.types.is_dictionary(kind):
        return slots(array.dictionary_decode())
    return _decimal_slots(array)


def _decimal_slots(array: pa.Array) -> np.ndarray:
    """The nearest float64 of each decimal, which pyarrow's direct cast can miss by a bit."""
    kind = array.type
    if kind.byte_width == 16 and 0 <= kind.scale <= 22:
        words = np.frombuffer(array.buffers()[1], np.int64, 2 * len(array), 16 * array.offset)
        low, high = words[::2], words[1::2]
        if np.array_equal(high, low >> 63) and low.min() >= -(2**53) and low.max() <= 2**53:
            return low / 10.0**kind.scale
    return slots(array.cast(pa.string()).cast(pa.float64()))


def present(array: pa.Array) -> np.ndarray:
    """The values that are not null."""
    return slots(array)[validity(array)] if array.null_count else slots(array)


def with_nans(array: pa.Array) -> np.ndarray:
    """One number for each row, NaN for null."""
    return np.where(validity(array), slots(array), np.nan) if array.null_count else slots(array)


def less(values: np.ndarray, origin: int) -> np.ndarray:
    """values − origin as float64, without first rounding integers beyond 2⁵³."""
    coarse = float(origin)
    rest = float(origin - int(coarse))
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8:
        return np.subtract(values, coarse, dtype=np.float64) - rest
    low = values & 2047  # float64 holds the other 53 bits
    return np.subtract(values - low, coarse, dtype=np.float64) + (low - rest)


def array_less(array: pa.Array, origin: int) -> pa.Array:
    """An Arrow array less `origin`, as float64. It may hold decimals or nulls."""
    kind, valid = plain_type(array.type), validity(array) if array.null_count else None
    if pa.types.is_decimal(kind) and len(str(origin)) + kind.scale < _DECIMAL_DIGITS:
        import pyarrow.compute as pc

        wide = pa.decimal256(_DECIMAL_DIGITS, kind.scale)
        gaps = pc.subtract(array.cast(wide, safe=False), pa.scalar(Decimal(origin), wide))
        return from_numpy(slots(gaps), valid)
    return from_numpy(less(slots(array), origin), valid)


def from_numpy(values: np.ndarray, valid: np.ndarray | None = None) -> pa.Array:
    def packed(bits: np.ndarray) -> pa.Buffer:
        return pa.py_buffer(np.packbits(bits, bitorder="little"))

    bitmap = None if valid is None else packed(valid)
    if values.dtype == bool:
        return pa.Array.from_buffers(pa.bool_(), len(values), [bitmap, packed(values)])
    content = pa.py_buffer(np.ascontiguousarray(values))
    return pa.Array.from_buffers(ARROW_TYPES[values.dtype], len(values), [bitmap, content])


def from_strings(texts: Sequence[str]) -> pa.Array:
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return pa.Array.from_buffers(pa.string(), len(encoded), buffers)


def string_bytes(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The offsets and the bytes of a string or binary array."""
    _, offsets, content = texts.buffers()
    starts = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return starts, np.frombuffer(content or b"", np.uint8)


def sorted_once(values: np.ndarray) -> np.ndarray:
    """As `np.unique` for values without NaN, which takes 15 ms to import masked arrays."""
    ordered = np.sort(values)
    return ordered[np.append(True, ordered[1:] != ordered[:-1])] if len(ordered) else ordered


def allocate(count: int, dtype: np.dtype) -> np.ndarray:
    """An array from Arrow's pool, which reuses pages that NumPy would have to fault in anew."""
    return np.frombuffer(pa.allocate_buffer(count * dtype.itemsize), dtype)


def in_blocks(mapping: ValueMap, values: np.ndarray) -> np.ndarray:
    """Apply a map a block at a time, so that its intermediate arrays stay in the cache."""
    if len(values) <= 2 * BLOCK:
        return mapping(values)
    mapped = allocate(len(values), DTYPES[mapping.type])
    for start in range(0, len(values), BLOCK):
        out = mapped[start : start + BLOCK]
        if (result := mapping(values[start : start + BLOCK], out)) is not out:
            out[:] = result
    return mapped


def map_array(array: pa.Array, mapping: ValueMap) -> pa.Array:
    """Apply a map to the values. Nulls stay null, unless the map fills them."""
    if shifted := mapping.from_origin:
        array, mapping = array_less(array, shifted[0]), shifted[1]
    if mapping.fills or not array.null_count:
        return from_numpy(in_blocks(mapping, with_nans(array)))
    valid = validity(array)
    try:
        mapped = in_blocks(mapping, slots(array))
    except StreamscaleError:  # perhaps only what lay under a null was out of range
        mapped = np.zeros(len(array), DTYPES[mapping.type])
        mapped[valid] = mapping(present(array))
    return from_numpy(mapped, valid)
