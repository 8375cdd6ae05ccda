"""A column as its distinct values, and each row's place among them."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.nested import without_views


def value_type(kind: pa.DataType) -> pa.DataType:
    """The type of a column's values, inside any dictionary or extension type."""
    inner = arrays.plain_type(getattr(kind, "storage_type", kind))
    return kind if inner is kind else value_type(inner)


def is_flat(kind: pa.DataType) -> bool:
    """Whether a row holds a single value, which can be a level."""
    return not (pa.types.is_nested(kind := value_type(kind)) or pa.types.is_interval(kind))


def _hashable(values: pa.Array) -> pa.Array:
    """The same values, in a type that Arrow can hash and `take` from."""
    values = getattr(values, "storage", values)
    kind = values.type
    if kind in (pa.string_view(), pa.binary_view()):
        return values.cast(without_views(kind))
    if pa.types.is_decimal(kind) and kind.byte_width < 16:
        return values.cast(pa.decimal128(kind.precision, kind.scale))
    return values.cast(pa.float64()) if kind in (pa.null(), pa.float16()) else values


class Distinct(NamedTuple):
    """Entries may repeat, be null or go unused, as a dictionary's may."""

    entries: pa.Array
    indices: np.ndarray  # one for each row; a null row has len(entries)

    @classmethod
    def of(cls, column: pa.Array) -> "Distinct":
        if not pa.types.is_dictionary((column := _hashable(column)).type):
            column = column.dictionary_encode()
        entries, stored = _hashable(column.dictionary), column.indices
        if len(entries) > 4 * len(stored) + 16:  # a few rows of a large dictionary
            return cls(entries.take(stored), np.arange(len(stored)))
        indices = arrays.allocate(len(stored), np.dtype(np.intp))
        indices[:] = arrays.slots(stored)
        if stored.null_count:
            indices[np.flatnonzero(~arrays.validity(stored))] = len(entries)
        return cls(entries, indices)

    def counts(self) -> np.ndarray:
        """The rows of each entry, and then those that are null."""
        counts = np.zeros(len(self.entries) + 1, np.int64)
        np.add.at(counts, self.indices, 1)
        return counts
