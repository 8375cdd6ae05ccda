"""The statistics of a list's positions: their moments at once, or anything as a table's columns."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, limits
from streamscale.core.errors import InputError
from streamscale.engine.scan import RowReducer, State, merge_in_tree, plan_scan, scan_rows
from streamscale.executors.base import Executor
from streamscale.sources.frames import TablePiece
from streamscale.sources.lists import Lists, lengths, position_names
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.statistics.moment_table import MomentTable, Part
from streamscale.statistics.moments import range_overflow
from streamscale.statistics.summary import Summary

_BLOCK_VALUES = 1 << 22  # enough that work for each position is a small part
_CACHED_VALUES = 1 << 19
_TILE_ROWS = 128  # transposed at a time, within the cache


class _FirstLength:
    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> int | None:
        return next((int(n) for batch in batches for n in lengths(batch.column(0))[:1]), None)

    def combine(self, first: int | None, second: int | None, /) -> int | None:
        return second if first is None else first


def _transposed(matrices: list[np.ndarray]) -> np.ndarray:
    rows, length, at = sum(map(len, matrices)), matrices[0].shape[1], 0
    columns = arrays.allocate(rows * length, matrices[0].dtype).reshape(length, rows)
    step = max(_TILE_ROWS, (1 << 14) // length)
    for tile in (m[start : start + step] for m in matrices for start in range(0, len(m), step)):
        columns[:, at : at + len(tile)] = tile.T
        at += len(tile)
    return columns


class _ByPosition(NamedTuple):
    """Hands runs of lists to a scan's work, as tables."""

    name: str
    schema: pa.Schema
    work: Callable[[list[Piece]], Any]
    merge: Callable[[list[Any]], Any]

    def _folded(self, held: list[Lists]) -> Any:
        table = arrays.empty_table(self.schema)
        if held:
            values = _transposed([part.matrix(arrays.slots(part.items)) for part in held])
            valid: Any = [None] * len(values)
            if any(part.items.null_count for part in held):
                valid = _transposed([part.matrix(arrays.validity(part.items)) for part in held])
            columns = list(map(arrays.from_numpy, values, valid))
            table = pa.Table.from_arrays(columns, schema=self.schema)
            held.clear()
        return self.work([TablePiece(table, table.num_rows, 0)])

    def _states(self, batches: Iterator[pa.RecordBatch]) -> Iterator[Any]:
        held: list[Lists] = []
        for batch in batches:
            if sum(len(part.items) for part in held) >= _BLOCK_VALUES:
                yield self._folded(held)
            part = Lists.of(batch.column(0), self.name, len(self.schema))
            held += [part] if part.items.null_count < len(part.items) else []
        yield self._folded(held)

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> Any:
        return merge_in_tree(self._states(batches), self.combine)

    def combine(self, first: Any, second: Any, /) -> Any:
        return self.merge([first, second])


class _Measured(NamedTuple):
    table: MomentTable
    nans: np.ndarray
    infs: np.ndarray


class _AllAtOnce(NamedTuple):
    """The moments of every position, from the lists as they lie."""

    name: str
    length: int

    def _measured(self, items: pa.Array) -> _Measured:
        values, none = arrays.slots(items).reshape(-1, self.length), np.zeros(self.length, int)
        if values.dtype not in (np.float32, np.float64):
            values = values.astype(np.float64)
        if not items.null_count and np.isfinite(values).all():
            return _Measured(MomentTable.of([Part(values)], none + len(values)), none, none)
        valid, is_finite = arrays.validity(items).reshape(values.shape), np.isfinite(values)
        codes = np.where(is_used := valid & is_finite, np.arange(self.length), self.length)
        part = Part(values.astype(np.float64).ravel(), codes.ravel())
        table = MomentTable.of([part], np.append(is_used.sum(0), 0)).at(np.s_[:-1])
        return _Measured(table, *((test(values) & valid).sum(0) for test in (np.isnan, np.isinf)))

    def _by_block(self, batches: Iterator[pa.RecordBatch]) -> Iterator[_Measured]:
        step = (_CACHED_VALUES // self.length + 1) * self.length
        yield _Measured(MomentTable.empty(self.length), *np.zeros((2, self.length), int))
        for batch in batches:
            items = Lists.of(batch.column(0), self.name, self.length).items
            yield from (self._measured(items[at : at + step]) for at in range(0, len(items), step))

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> _Measured:
        try:
            return merge_in_tree(self._by_block(batches), self.combine)
        except OverflowError:
            raise range_overflow(self.name) from None

    def combine(self, first: _Measured, second: _Measured, /) -> _Measured:
        try:
            table = first.table.merge(second.table)
        except OverflowError:
            raise range_overflow(self.name) from None
        return _Measured(table, first.nans + second.nans, first.infs + second.infs)


def _scan(snapshot: Snapshot, name: str, executor: Executor, reducer: RowReducer[State]) -> State:
    plan = plan_scan(snapshot, snapshot.select([name]), executor.slots, by_rows=True)
    return scan_rows(plan, reducer, executor, f"positions of {name}")


def position_moments(
    snapshot: Snapshot, name: str, length: int, executor: Executor
) -> dict[str, Summary]:
    """Each position's summary, without quantiles or an origin."""
    table, nans, infs = _scan(snapshot, name, executor, _AllAtOnce(name, length))
    summaries = map(Summary, table.unstacked(), nans.tolist(), infs.tolist())
    return dict(zip(position_names(name, length), summaries, strict=True))


def _first_length(snapshot: Snapshot, name: str, executor: Executor) -> int:
    length = getattr(snapshot.fields[name].type, "list_size", None)
    if length is None and snapshot.pieces:
        first = replace(snapshot, pieces=[snapshot.pieces[0]])
        length = _scan(first, name, executor, _FirstLength())
    if length is None:
        length = _scan(snapshot, name, executor, _FirstLength())
    if not length:
        raise InputError(f"{snapshot.name}: the first list in {name!r} is empty, or there is none.")
    limits.check(length, limits.COLUMNS, f"{snapshot.name}: the length of the lists in {name!r}")
    return length


def by_position(snapshot: Snapshot, name: str, executor: Executor, length: int = 0) -> Snapshot:
    """Its columns are NAME[0], NAME[1], …. Its rows serve only for statistics."""

    def reduce_lazily(work: Any, merge: Any, client: Any) -> Any:
        return _scan(snapshot, name, executor, _ByPosition(name, schema, work, merge))

    length = length or _first_length(snapshot, name, executor)
    item = getattr(snapshot.fields[name].type, "value_type", None)
    item = item if item in arrays.DTYPES else pa.float64()
    schema = pa.schema(dict.fromkeys(position_names(name, length), item))
    return Snapshot(snapshot.name, schema, [], reduce_lazily=reduce_lazily, tuning=snapshot.tuning)
