"""A run of rows whose columns are read one at a time, so that each is used while in the cache."""

from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import pyarrow as pa

from streamscale import arrays

Cells: TypeAlias = pa.Array | list[np.ndarray]  # a list holds parts of pages, without nulls


class Span(NamedTuple):
    """Ask for each column at most once, and before moving on to the next span."""

    rows: int
    decoded: pa.RecordBatch | None
    unread: dict[str, Iterator[Cells]]  # each gives this span's cells next

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Span":
        return cls(batch.num_rows, batch, {})

    def _cells(self, name: str) -> Cells:
        if name in self.unread or self.decoded is None:
            return next(self.unread.pop(name))
        return self.decoded.column(name)

    def numbers(self, name: str) -> list[np.ndarray]:
        """A column in consecutive parts, with NaN for null."""
        cells = self._cells(name)
        return cells if isinstance(cells, list) else [arrays.with_nans(cells)]

    def array(self, name: str) -> pa.Array:
        cells = self._cells(name)
        if not isinstance(cells, list):
            return cells
        return arrays.from_numpy(cells[0] if len(cells) == 1 else np.concatenate(cells))

    def batch(self) -> pa.RecordBatch:
        if not self.unread and self.decoded is not None:
            return self.decoded
        names = [*self.unread, *([] if self.decoded is None else self.decoded.schema.names)]
        return pa.RecordBatch.from_arrays(list(map(self.array, names)), names=names)
