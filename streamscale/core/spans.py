"""A run of rows whose columns are read one at a time, so that each is used while in the cache."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays


class ColumnReader:
    """Hands out a column that arrives in parts of any length: NumPy arrays, or Arrow arrays."""

    def __init__(self, parts: Iterator[Any]) -> None:
        self._parts = parts
        self._rest: Any = None

    def take(self, rows: int) -> list[Any]:
        taken = []
        while rows:
            part, self._rest = next(self._parts) if self._rest is None else self._rest, None
            if len(part) > rows:
                part, self._rest = part[:rows], part[rows:]
            taken.append(part)
            rows -= len(part)
        return taken

    def ready(self) -> int:
        """How many rows lie in one part from here on: 0 at the end."""
        if self._rest is None:
            self._rest = next(self._parts, None)
        return 0 if self._rest is None else len(self._rest)


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class Span(NamedTuple):
    """A run of rows. Ask for each column at most once, and before taking the next span."""

    rows: int
    decoded: pa.RecordBatch | None
    unread: dict[str, ColumnReader]

    @classmethod
    def of(cls, batch: pa.RecordBatch) -> "Span":
        return cls(batch.num_rows, batch, {})

    def _parts(self, name: str) -> list[Any]:
        if name in self.unread or self.decoded is None:
            return self.unread.pop(name).take(self.rows)
        return [self.decoded.column(name)]

    def numbers(self, name: str) -> list[np.ndarray]:
        """A column in consecutive parts, with NaN for null."""
        parts = self._parts(name)
        return [p if isinstance(p, np.ndarray) else arrays.with_nans(p) for p in parts]

    def array(self, name: str) -> pa.Array:
        *earlier, last = parts = self._parts(name)
        if isinstance(last, np.ndarray):
            return arrays.from_numpy(joined(parts))
        # Where pyarrow took over from the pages, it may have another type.
        read = (arrays.from_numpy(p) if isinstance(p, np.ndarray) else p for p in earlier)
        alike = [p if p.type == last.type else p.cast(last.type) for p in read]
        return pa.concat_arrays([*alike, last]) if earlier else last

    def batch(self) -> pa.RecordBatch:
        if not self.unread and self.decoded is not None:
            return self.decoded
        names = [*self.unread, *([] if self.decoded is None else self.decoded.schema.names)]
        return pa.RecordBatch.from_arrays(list(map(self.array, names)), names=names)
