"""The trainer's matrices as other libraries take them, with columns that are only kept."""

import threading
from collections import Counter
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core.spans import Span
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.training.features import Features
from streamscale.training.stream import Stream, default_buffer_rows


class MiniBatch(tuple[np.ndarray, np.ndarray]):
    """Unpacks as `features, target`."""

    codes: np.ndarray  # int64, with a column for each of `Scaler.cardinalities`
    weight: np.ndarray | None
    kept: dict[str, np.ndarray]


class Unlabelled(np.ndarray):
    """The features, with the attributes of a `MiniBatch`."""

    def __reduce_ex__(self, protocol: object) -> tuple[Any, ...]:
        """NumPy would drop the attributes on the way to another process."""
        return _unlabelled, (np.asarray(self), vars(self))

    def __deepcopy__(self, memo: dict[int, Any] | None) -> Any:
        return _unlabelled(*deepcopy((np.asarray(self), vars(self)), memo))


def _unlabelled(features: np.ndarray, attributes: dict[str, Any]) -> Unlabelled:
    vars(batch := features.view(Unlabelled)).update(attributes)
    return batch


@dataclass
class KeptColumns:
    """Holds values while their rows are shuffled. A matrix carries the number of a row's slot."""

    schema: pa.Schema
    _values: dict[str, np.ndarray] = field(default_factory=dict)
    _is_free: np.ndarray = field(default_factory=lambda: np.empty(0, bool))
    _lock: Any = field(default_factory=threading.Lock)  # the stream reads ahead

    @classmethod
    def of(cls, snapshot: Snapshot, patterns: Sequence[str]) -> "KeptColumns":
        wanted = set(snapshot.matching(*patterns))
        return cls(snapshot.select(name for name in snapshot.fields if name in wanted))

    def put(self, batch: pa.RecordBatch, rows: np.ndarray) -> np.ndarray:
        with self._lock:
            if (lacking := len(rows) - np.count_nonzero(self._is_free)) > 0:
                self._is_free = np.append(
                    self._is_free, np.ones(lacking + len(self._is_free), bool)
                )
            slots = np.flatnonzero(self._is_free)[: len(rows)]
            self._is_free[slots] = False
            for name in self.schema.names:
                values = _as_numpy(batch.column(name))[rows]
                held = self._values.get(name, values[:0])
                held = held if held.dtype == values.dtype else held.astype(object)
                if len(held) < len(self._is_free):
                    held = np.append(held, np.empty(len(self._is_free) - len(held), held.dtype))
                held[slots], self._values[name] = values, held
        return slots

    def pop(self, slots: np.ndarray) -> dict[str, np.ndarray]:
        with self._lock:
            self._is_free[slots] = True
            return {name: values[slots] for name, values in self._values.items()}


def _as_numpy(column: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    if column.null_count and pa.types.is_integer(column.type):  # as floats, long ones would round
        return np.array(column.to_pylist(), object)
    return column.to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class _Keeping(Stream):
    """A stream whose matrices have one more row, of slots in `kept`."""

    kept: KeptColumns | None = None

    @property
    def height(self) -> int:
        return self.features.height + 1

    def _spans(self, pieces: Any, span_rows: int) -> Iterator[Span]:
        assert self.kept is not None
        fields = {column.name: column for column in (*self.features.reads, *self.kept.schema)}
        rounded = set(fields) - set(self.kept.schema.names)
        for piece in pieces:
            yield from map(Span.of, piece.batches(pa.schema(fields.values()), rounded, span_rows))

    def _fill(self, matrix: np.ndarray, span: Any, counts: Counter[str]) -> int:
        assert self.kept is not None
        target = self.features.target
        counted = target.fill(np.empty((2, span.rows)), span, Counter()) if target else None
        rows = np.arange(span.rows) if counted is None else np.flatnonzero(counted)
        matrix[-1, : len(rows)] = self.kept.put(span.batch(), rows)
        return self.features.fill(matrix[:-1], span, counts)


@dataclass(frozen=True)
class MiniBatches:
    features: Features
    dtype: np.dtype
    buffer_rows: int | None
    kept: KeptColumns

    def matrices(
        self, pieces: Sequence[Piece], size: int, rng: np.random.Generator | None
    ) -> Iterator[np.ndarray]:
        rows = self.buffer_rows or default_buffer_rows(self.features)
        if self.kept.schema.names:  # float64 holds the number of any slot
            stream: Stream = _Keeping(self.features, np.float64, rows, True, self.kept)
        else:
            dtype = self.dtype.type if self.features.layout.fits_float32 else np.float64
            stream = Stream(self.features, dtype, rows, read_ahead=True)
        return stream.mini_batches(pieces, size, rng, Counter())

    def packed(self, matrix: np.ndarray) -> Any:
        layout, kept = self.features.layout, {}
        if self.kept.schema.names:
            matrix, kept = matrix[:-1], self.kept.pop(matrix[-1].astype(np.intp))
        codes = matrix[layout.dense :][: len(layout.cardinalities)].T.astype(np.int64)
        matrix = matrix.astype(self.dtype, copy=False)
        features = matrix[: layout.dense - 1].T
        if self.features.target is None and not (kept or layout.cardinalities):
            return features
        batch: Any = (
            MiniBatch((features, matrix[-1])) if self.features.target else features.view(Unlabelled)
        )
        batch.codes, batch.kept = codes, kept
        batch.weight = matrix[-2] if layout.is_weighted else None
        return batch
