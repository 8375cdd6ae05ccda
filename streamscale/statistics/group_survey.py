"""Pass one under --by: the moments of each column in each group."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels, limits
from streamscale.engine.keys import KeyedPiece
from streamscale.engine.scan import RowReducer, State, merge_in_tree, plan_scan, scan_rows
from streamscale.executors.base import Executor
from streamscale.sources.groups import (
    MOST_GROUPS,
    Groups,
    Labeller,
    Remembering,
    ascending,
    extended,
    united,
)
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.moment_table import MomentTable, Part
from streamscale.statistics.moments import range_overflow
from streamscale.statistics.summary import Summary

MOST_CELLS = 12_000_000  # groups times columns, which keeps a scaler file within its limit
_BLOCK_VALUES, _BLOCK_ROWS = 1 << 21, 1 << 19  # enough that work for each group is a small part
_SHORT_ROWS = 1 << 13
_CELLS = 1 << 12  # fewer groups are each summed in several


class Reading(NamedTuple):
    """What to measure of a column: its values less an origin, or a function of those."""

    origin: int = 0
    function: Callable[..., np.ndarray] | None = None  # of values and `codes`, or one code

    def values(self, column: pa.Array, codes: np.ndarray) -> tuple[np.ndarray, np.ndarray, int]:
        """A value for each row, the rows that are null or not finite, and how many are infinite."""
        column = arrays.array_less(column, self.origin) if self.origin else column
        values, valid = arrays.slots(column).astype(np.float64, copy=False), arrays.validity(column)
        gaps = np.flatnonzero(~(np.isfinite(values) & valid))
        infs = int(np.count_nonzero(np.isinf(values[gaps]) & valid[gaps]))
        with np.errstate(all="ignore"):
            return self.function(values, codes) if self.function else values, gaps, infs


class GroupedMoments(NamedTuple):
    rows: int
    labels: pa.Array
    tables: dict[str, MomentTable]
    gaps: dict[str, tuple[int, int]]  # each column's NaNs and infinities

    def summary(self, name: str) -> Summary:
        """Of all rows."""
        try:
            return Summary(self.tables[name].total(), *self.gaps[name])
        except OverflowError:
            raise range_overflow(name) from None


class Block(list[pa.RecordBatch]):
    """A long run of rows."""

    def whole(self, name: str) -> pa.Array:
        return arrays.whole(pa.chunked_array([batch.column(name) for batch in self]))

    def parts(self, name: str) -> list[pa.Array]:
        """A column, joined only if its batches are short."""
        is_short = sum(map(len, self)) < _SHORT_ROWS * len(self)
        return [self.whole(name)] if is_short else [batch.column(name) for batch in self]


def blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    """Each is emptied when the next is taken."""
    held, rows = Block(), 0
    for batch in filter(len, batches):
        most = min(_BLOCK_VALUES // max(batch.num_columns - 1, 1), _BLOCK_ROWS)
        # The schema changes where a key loses or gains a dictionary.
        if held and (rows >= most or not held[0].schema.equals(batch.schema)):
            yield held
            held.clear()
            rows = 0
        held.append(batch)
        rows += len(batch)
    if held:
        yield held


def check_size(groups: int, columns: int) -> None:
    limits.check(groups, MOST_GROUPS, "The number of groups under --by")
    limits.check(groups * columns, MOST_CELLS, "The number of groups times that of columns")


class _Reducer(NamedTuple):
    keys: tuple[str, ...]
    readings: Mapping[str, Reading]
    known: Groups | None  # given in a further pass, whose functions take these groups' codes

    def _measured(self, block: Block, labels: pa.Array, codes: np.ndarray) -> GroupedMoments:
        size, tables, gaps = len(labels) + 1, {}, {}  # the last group takes missing values
        np.add.at(rows := np.zeros(size, np.int64), codes, 1)
        used = np.flatnonzero(rows)  # a dictionary may have other entries
        lanes = max(1, min(_CELLS, len(codes) // 64) // size)
        cells = codes
        if lanes > 1:
            cells = codes * lanes
            cells[: len(cells) // lanes * lanes].reshape(-1, lanes)[:] += np.arange(lanes)
        for name, reading in self.readings.items():
            parts, found, start, nulls, infs = [], [], 0, 0, 0
            for column in block.parts(name):
                some = np.s_[start : start + len(column)]
                values, lacking, more = reading.values(column, codes[some])
                parts.append(Part(values, cells[some]))
                found.append(lacking + start)
                start, nulls, infs = some.stop, nulls + column.null_count, infs + more
            theirs = cells[missing := np.concatenate(found)]
            gaps[name] = len(missing) - nulls - infs, infs
            counts = rows - np.bincount(codes[missing], minlength=size)
            cells[missing] = len(labels) * lanes
            try:
                table = MomentTable.of(parts, counts, lanes)
            except OverflowError:
                raise range_overflow(name) from None
            cells[missing], tables[name] = theirs, table.at(used)
        return GroupedMoments(len(codes), kernels.take(labels, used), tables, gaps)

    def _by_block(self, batches: Iterator[pa.RecordBatch]) -> Iterator[GroupedMoments]:
        labeller, distinct = Labeller(len(self.keys)), Remembering(lambda one: united([one]))
        for block in blocks(batches):
            labels, places = labeller([block.whole(key) for key in self.keys])
            if self.known:
                labels, codes = self.known.labels, self.known.find(labels)
            else:
                labels, [codes] = distinct(labels)
            yield self._measured(block, labels, codes.take(places, mode="wrap"))

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> GroupedMoments | None:
        return merge_in_tree(chain([None], self._by_block(batches)), self.combine)

    def combine(
        self, first: GroupedMoments | None, second: GroupedMoments | None, /
    ) -> GroupedMoments | None:
        if first is None or second is None:
            return first or second
        labels, places = extended(first.labels, second.labels)
        check_size(len(labels), len(self.readings))
        tables, gaps = {}, {}
        for name, (nans, infs) in first.gaps.items():
            gaps[name] = nans + second.gaps[name][0], infs + second.gaps[name][1]
            ours, theirs = first.tables[name], second.tables[name]
            try:
                tables[name] = ours.with_more(theirs, places, len(labels))
            except OverflowError:
                raise range_overflow(name) from None
        return GroupedMoments(first.rows + second.rows, labels, tables, gaps)


def reduce_groups(
    snapshot: Snapshot,
    keys: tuple[str, ...],
    names: Iterable[str],
    reducer: RowReducer[State],
    executor: Executor,
    stage: str,
) -> State:
    schema = pa.schema([*snapshot.select(keys), *snapshot.numbers(names)])
    view = partial(KeyedPiece, keys=keys, tuning=snapshot.tuning)
    plan = plan_scan(snapshot, schema, executor.slots, view, by_rows=True)
    return scan_rows(plan, reducer, executor, stage)


def survey_groups(
    snapshot: Snapshot,
    keys: tuple[str, ...],
    readings: Mapping[str, Reading],
    executor: Executor,
    known: Groups | None = None,
) -> GroupedMoments:
    """With the groups in the order of their labels."""
    reducer = _Reducer(keys, readings, known)
    found = reduce_groups(snapshot, keys, readings, reducer, executor, "group statistics")
    if found is None:
        tables = dict.fromkeys(readings, MomentTable.empty(0))
        return GroupedMoments(0, pa.nulls(0, pa.binary()), tables, dict.fromkeys(readings, (0, 0)))
    check_size(len(found.labels), len(readings))
    found = in_order(found)
    pa.system_memory_pool().release_unused()  # malloc would keep what the tasks' tables took
    return found


def in_order(found: GroupedMoments) -> GroupedMoments:
    labels, order = ascending(found.labels)
    for name, table in found.tables.items():
        found.tables[name] = table.at(order)
    return found._replace(labels=labels)
