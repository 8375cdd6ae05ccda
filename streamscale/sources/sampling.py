"""Small samples of columns, in row order and the same on every run."""

import io
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.limits import MB
from streamscale.executors.base import Executor
from streamscale.parquet.decode import decode
from streamscale.sources.mark import opened_footer
from streamscale.sources.parquet_files import ParquetPiece
from streamscale.sources.schemas import conform
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.storage import Entry

SAMPLE_ROWS = 1024
_PIECES = 8  # that a sample is spread over, or up to 8 times as many where they are tiny
_FETCHED_BYTES = 4 * MB  # of a larger remote piece, only the first pages are fetched

Column = Any  # in memory: a NumPy array, or an Arrow array that may be chunked
Sample = Callable[[str], pa.Array]  # a column's values, of the same rows for each
_GOLDEN_STEPS = np.arange(SAMPLE_ROWS) * 0.6180339887498949 % 1
_SPREAD = np.sort(_GOLDEN_STEPS)


def spread_rows(rows: int, count: int = SAMPLE_ROWS) -> np.ndarray:
    """Up to `count` row numbers, unevenly spaced so that they cannot follow a cycle in the data."""
    if rows <= count:
        return np.arange(rows)
    places = _SPREAD if count == SAMPLE_ROWS else np.sort(_GOLDEN_STEPS[:count])
    return (places * rows).astype(int)


def _holds_numbers(kind: pa.DataType) -> bool:
    return arrays.is_numeric(plain := arrays.plain_type(kind)) or plain in (pa.bool_(), pa.null())


def as_numbers(column: pa.Array) -> np.ndarray:
    """A column's numbers, with NaN for null. Any other column gives an empty array."""
    return arrays.with_nans(column) if _holds_numbers(column.type) else np.empty(0)


def _taken(batches: Iterable[pa.RecordBatch], rows: np.ndarray) -> pa.RecordBatch:
    """Take these rows, which ascend, without first copying the batches into one."""
    parts, start = list[pa.RecordBatch](), 0
    for batch in batches:
        first, last = rows.searchsorted([start, start + len(batch)])
        if first < last or not parts:
            parts.append(kernels.take_rows(batch, rows[first:last] - start))
        start += len(batch)
    return pa.concat_batches(parts)


def column_sample(column: Column) -> pa.Array:
    """Values from all over a column in memory."""
    rows = spread_rows(len(column))
    if isinstance(column, np.ndarray):
        return arrays.from_numpy(column[rows])
    return _taken(pa.table([column], ["v"]).to_batches(), rows).column(0)


def snapshot_samples(
    snapshot: Snapshot, executor: Executor, wanted: Mapping[str, bool]
) -> Iterator[Sample]:
    """The first rows, each column read only when asked for; then rows from all over the data.

    `wanted` says of each column whether it is of use only if it holds numbers. One that is absent
    has no values.
    """
    fields = snapshot.select(name for name in wanted if name in snapshot.fields)
    numeric = snapshot.numbers(f.name for f in fields if wanted[f.name] and _holds_numbers(f.type))
    # In CSV, numbers may have been read as text.
    texts = {f.name for f in fields if snapshot.has_inferred_types and arrays.is_text(f.type)}
    others = (f for f in fields if not wanted[f.name] or f.name in texts)
    if schema := pa.schema([*numeric, *others]):
        for sample in _samples(snapshot, executor, schema):
            yield partial(_if_among, schema.names, sample)


def _if_among(names: list[str], sample: Sample, name: str) -> pa.Array:
    return sample(name) if name in names else pa.nulls(0)


def _samples(snapshot: Snapshot, executor: Executor, schema: pa.Schema) -> Iterator[Sample]:
    pieces = [piece for piece in snapshot.pieces if piece.rows]
    if snapshot.reduce_lazily:
        work, client = partial(_of_partition, schema), getattr(executor, "client", None)
        yield snapshot.reduce_lazily(work, _joined, client).column
    if not pieces:
        return

    @cache
    def first_values(name: str) -> pa.Array:
        work = partial(_first_rows, pa.schema([schema.field(name)]))
        return executor.call(work, pieces[0], "sample").column(0)

    yield first_values
    count = min(max(_PIECES, SAMPLE_ROWS * len(pieces) // snapshot.rows), 8 * _PIECES, len(pieces))
    chosen = [pieces[(2 * index + 1) * len(pieces) // (2 * count)] for index in range(count)]
    fraction = SAMPLE_ROWS / sum(piece.rows for piece in chosen)
    yield _joined(list(executor.map(partial(_spread, schema, fraction), chosen, "sample"))).column


def _joined(parts: list[pa.RecordBatch]) -> pa.RecordBatch:
    return _taken(parts, spread_rows(sum(map(len, parts))))


def _of_partition(schema: pa.Schema, pieces: list[Piece]) -> pa.RecordBatch:
    parts = [_spread(schema, SAMPLE_ROWS / p.rows, p) for p in pieces if p.rows]
    return _joined(parts or [pa.record_batch([pa.nulls(0, f.type) for f in schema], schema)])


def _spread(schema: pa.Schema, fraction: float, piece: Piece) -> pa.RecordBatch:
    rows = spread_rows(piece.rows, min(round(fraction * piece.rows) or 1, SAMPLE_ROWS))
    if _is_costly(piece):
        return _first_rows(schema, piece)[: len(rows)]
    return _taken(piece.batches(schema, schema.names), rows)


def _is_costly(piece: Piece) -> bool:
    return piece.is_remote and piece.size > _FETCHED_BYTES


def _first_rows(schema: pa.Schema, piece: Piece) -> pa.RecordBatch:
    if not (isinstance(piece, ParquetPiece) and _is_costly(piece)):
        return next(piece.batches(schema, schema.names, SAMPLE_ROWS))
    entry, label = piece.file.entry, piece.file.label
    with opened_footer(entry, label) as footer:
        columns = footer.outline.by_name
        stored = [name for name in schema.names if name in columns] or list(columns)[:1]
        source = pa.PythonFile(_RangedFile(entry), "r")
        batch = next(decode(source, footer, piece.groups, stored, SAMPLE_ROWS))
    return conform(batch, schema, piece.folders, schema.names, label)


class _RangedFile(io.RawIOBase):
    """A remote file that fetches only what is read."""

    def __init__(self, entry: Entry) -> None:
        self._entry, self._position = entry, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._entry.size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        content = self._entry.location.read(self._position, size)
        self._position += len(content)
        return content
