"""Columns of lists of one length, as matrices."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.errors import InputError
from streamscale.core.lists import as_lists
from streamscale.core.lists import list_kind as list_kind


def list_type(kind: str, item: pa.DataType, length: int) -> pa.DataType:
    field = pa.field("element", item)  # as Parquet names it
    if kind == "large_list":
        return pa.large_list(field)
    return pa.list_(field, -1 if kind == "list" else length)


def position_names(name: str, length: int) -> list[str]:
    return [f"{name}[{position}]" for position in range(length)]


def is_one_list(value: Any) -> bool:
    """Whether a mapping's value for a list column is one record's, and not a column of lists."""
    return not np.iterable(value) or not any(map(np.iterable, value))


def as_column(value: Any, is_record: bool) -> pa.Array:
    """A mapping's value for a list column: one list, several, or a matrix."""
    if isinstance(value, pa.Array | pa.ChunkedArray):
        return arrays.whole(value)
    return pa.array([value] if is_record else list(value))


def lengths(column: pa.Array) -> np.ndarray:
    """Of the lists that are not null."""
    if column.null_count == len(column):
        return np.zeros(0, np.int64)
    if pa.types.is_fixed_size_list(column.type):
        return np.full(len(column) - column.null_count, column.type.list_size)
    found = np.diff(arrays.slots(column.offsets))
    return found[arrays.validity(column)] if column.null_count else found


class Lists(NamedTuple):
    """The items of a column's lists that are not null, one list after another."""

    items: pa.Array
    length: int
    valid: np.ndarray | None  # which rows have a list, unless all do

    @classmethod
    def of(cls, column: pa.Array, name: str, length: int) -> "Lists":
        found = lengths(column)
        if len(others := found[found != length]):
            raise InputError(
                f"Column {name!r} has a list of {others[0]:,} values, where the training data's "
                f"first has {length:,}. Scaling by position needs one length; a missing list is "
                "null."
            )
        items = kernels.call("list_flatten", column) if len(found) else pa.nulls(0, pa.float64())
        return cls(items, length, arrays.validity(column) if column.null_count else None)

    def matrix(self, values: np.ndarray) -> np.ndarray:
        """A value for each item, with a row for each list."""
        return values.reshape(-1, self.length)

    def padded(self, matrix: np.ndarray, other: float | np.ndarray) -> np.ndarray:
        """With `other` in the rows of null lists."""
        if self.valid is None:
            return matrix
        whole = np.empty((len(self.valid), self.length), matrix.dtype)
        whole[self.valid], whole[~self.valid] = matrix, other
        return whole

    def rebuilt(self, kind: pa.DataType, matrix: np.ndarray) -> pa.Array:
        """The column with other values, and its nulls as they were."""
        present = self.matrix(arrays.validity(self.items)) if self.items.null_count else None
        if pa.types.is_fixed_size_list(kind):  # whose null lists take room
            matrix = self.padded(matrix, 0)
            present = None if present is None else self.padded(present, False)
        items = arrays.from_numpy(matrix.ravel(), None if present is None else present.ravel())
        return as_lists(kind, items, self.length, self.valid)
