"""Pass one under --by: the moments of each column in each group."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale.core import arrays, limits
from streamscale.engine.keys import KeyedPiece
from streamscale.engine.scan import RowReducer, State, merge_in_tree, plan_scan, scan_rows
from streamscale.executors.base import Executor
from streamscale.sources.groups import MOST_GROUPS, Groups, Labeller, Remembering, united
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.moments import range_overflow
from streamscale.statistics.summary import Summary

MOST_CELLS = 12_000_000  # groups times columns, which keeps a scaler file within its limit
_BLOCK_VALUES, _BLOCK_ROWS = 1 << 21, 1 << 18  # enough that work for each group is a small part

Block = Callable[[str], pa.Array]  # gives a column, until the next block is taken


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


def blocks(batches: Iterable[pa.RecordBatch]) -> Iterator[Block]:
    """The same rows in longer runs. A column is joined only when it is asked for."""
    held: list[pa.RecordBatch] = []

    def column(name: str) -> pa.Array:
        return arrays.whole(pa.chunked_array([batch.column(name) for batch in held]))

    for batch in filter(len, batches):
        if held and not held[0].schema.equals(batch.schema):  # a key lost or gained a dictionary
            yield column
            held.clear()
        held.append(batch)
        if sum(map(len, held)) >= min(_BLOCK_VALUES // max(batch.num_columns - 1, 1), _BLOCK_ROWS):
            yield column
            held.clear()
    if held:
        yield column


def check_size(groups: int, columns: int) -> None:
    limits.check(groups, MOST_GROUPS, "The number of groups under --by")
    limits.check(groups * columns, MOST_CELLS, "The number of groups times that of columns")


class _Reducer(NamedTuple):
    keys: tuple[str, ...]
    readings: Mapping[str, Reading]
    known: Groups | None  # given in a further pass, whose functions take these groups' codes

    def _measured(self, block: Block, labels: pa.Array, codes: np.ndarray) -> GroupedMoments:
        rows, tables, gaps = np.zeros(len(labels), np.int64), {}, {}
        np.add.at(rows, codes, 1)
        used = np.flatnonzero(rows)  # a dictionary may have other entries
        for name, reading in self.readings.items():
            values, missing, infs = reading.values(column := block(name), codes)
            gaps[name] = len(missing) - column.null_count - infs, infs
            counts = rows - np.bincount(theirs := codes[missing], minlength=len(rows))
            codes[missing] = len(rows)
            try:
                table = MomentTable.of(values, codes, counts)
            except OverflowError:
                raise range_overflow(name) from None
            codes[missing], tables[name] = theirs, table.at(used)
        return GroupedMoments(len(codes), labels.take(arrays.from_numpy(used)), tables, gaps)

    def _by_block(self, batches: Iterator[pa.RecordBatch]) -> Iterator[GroupedMoments]:
        labeller, distinct = Labeller(len(self.keys)), Remembering(lambda one: united([one]))
        for block in blocks(batches):
            labels, places = labeller([block(key) for key in self.keys])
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
        labels, places = first.labels, np.arange(len(first.labels))
        if not labels.equals(second.labels):
            labels, (_, places) = united([labels, second.labels])
        check_size(len(labels), len(self.readings))
        tables, gaps = {}, {}
        for name, (nans, infs) in first.gaps.items():
            gaps[name] = nans + second.gaps[name][0], infs + second.gaps[name][1]
            tables[name] = table = first.tables[name].placed(
                np.s_[: len(first.labels)], len(labels)
            )
            try:
                merged = table.at(places).merge(second.tables[name])
            except OverflowError:
                raise range_overflow(name) from None
            for array, part in zip(table, merged, strict=True):
                array[places] = part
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
    return in_order(found)


def in_order(found: GroupedMoments) -> GroupedMoments:
    order = pc.array_sort_indices(found.labels)
    for name, table in found.tables.items():
        found.tables[name] = table.at(arrays.slots(order))
    return found._replace(labels=found.labels.take(order))
