"""Pass one: the scan plan, and its tasks, whose results are merged in a fixed tree."""

from collections.abc import Callable, Iterator
from functools import cache, partial, reduce
from itertools import groupby, islice, pairwise
from operator import attrgetter
from typing import Any, Generic, NamedTuple, Protocol, TypeVar

import pyarrow as pa

from streamscale.core.tuning import Tuning
from streamscale.engine.folding import (
    fold_both_sides,
    fold_gathered,
    fold_gathered_sides,
    fold_pages,
)
from streamscale.engine.routes import Choice, log_routes
from streamscale.engine.sides import DividedPiece, divided
from streamscale.executors.base import Executor
from streamscale.executors.grouping import merge_in_tree as merge_in_tree
from streamscale.parquet.groups import number_formats
from streamscale.sources.snapshot import Piece, Snapshot, runs

State = TypeVar("State")

_PAGES, _ROWS = Choice("pages", "long row groups"), Choice("rows", "columns are used together")
_FOLDERS = attrgetter("folders")
_OPEN_FILES = 8  # by one task
_UNREADABLE = Choice("stream", "not stored as plain numbers")


class ColumnReducer(Protocol[State]):
    """A statistic of one column, which is given its values that are not null, in any order.

    They come as `arrays.Values` or, from a division's whole, as pairs of those: training and test.
    """

    def chunk(self, name: str, values: Iterator[Any], /) -> State: ...

    def combine(self, name: str, first: State, second: State, /) -> State: ...


class RowReducer(Protocol[State]):
    """A statistic of several columns together, which is given whole rows in order."""

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> State: ...

    def combine(self, first: State, second: State, /) -> State: ...


class Folded(NamedTuple, Generic[State]):
    """Each column's statistic of some rows."""

    rows: int
    columns: dict[str, State]


class ScanTask(NamedTuple):
    pieces: list[Piece]
    schema: pa.Schema  # a band of the plan's columns
    choice: Choice
    streamed: frozenset[str] = frozenset()  # columns that cannot take the route "pages"

    def routes(self) -> dict[str, Choice]:
        names = self.schema.names
        return {name: _UNREADABLE if name in self.streamed else self.choice for name in names}


class ScanPlan(NamedTuple):
    schema: pa.Schema
    tasks: list[ScanTask]  # by partition, and then by band
    bands: int
    view: Callable[[Piece], Piece] | None  # gives the columns of `schema` from a piece
    tuning: Tuning
    reduce_lazily: Any  # stands in for the tasks, where the snapshot has no pieces


def _choice(pieces: list[Piece], has_view: bool) -> Choice:
    stored = [piece.row_groups for piece in pieces]
    if not has_view and all(groups and groups.has_long_groups for groups in stored):
        return _PAGES
    if len(pieces) > 1:
        return Choice("gather", "small pieces share a task")
    if has_view:
        return Choice("stream", "values are converted first")
    if not stored[0]:
        return Choice("stream", "the rows are not those of Parquet pages")
    return Choice("gather", "short row groups")


def plan_scan(
    snapshot: Snapshot,
    schema: pa.Schema,
    slots: int,
    view: Callable[[Piece], Piece] | None = None,
    by_rows: bool = False,
) -> ScanPlan:
    """Plan to read these columns. This reads no data.

    The plan is for `scan_rows` if `by_rows`, and otherwise for `scan_columns`.
    """
    partitions, fields, tuning = snapshot.partitions(), list(schema), snapshot.tuning
    count = 1
    if partitions and not by_rows:
        # Few partitions are shared out by columns. A column's result does not depend on that.
        worthwhile = snapshot.rows * len(fields) // tuning.band_values // len(partitions)
        count = max(1, min(-(-4 * slots // len(partitions)), worthwhile, len(fields)))
    cuts = pairwise(len(fields) * index // count for index in range(count + 1))
    bands = [pa.schema(fields[start:stop]) for start, stop in cuts]

    @cache
    def unreadable(shape: str) -> frozenset[str]:
        formats = number_formats(snapshot.shapes[shape].outline).values()
        return frozenset(schema.names) - {name for name, form in formats if form.readable}

    tasks = []
    for pieces in partitions:
        choice = _ROWS if by_rows else _choice(pieces, view is not None)
        streamed = frozenset().union(*(unreadable(p.shape) for p in pieces if choice == _PAGES))
        tasks += [ScanTask(pieces, band, choice, streamed) for band in bands]
    return ScanPlan(schema, tasks, count, view, tuning, snapshot.reduce_lazily)


def _pieces(plan: ScanPlan, task: ScanTask) -> list[Piece]:
    return list(map(plan.view, task.pieces)) if plan.view else task.pieces


def _fold_sides(
    reducer: ColumnReducer[State], plan: ScanPlan, task: ScanTask, pieces: list[DividedPiece]
) -> list[State]:
    schema, masks = task.schema, (piece.mask() for piece in pieces)
    if task.choice.route == "gather":
        return fold_gathered_sides(pieces, masks, schema, reducer.chunk, plan.tuning)
    found = [
        fold_both_sides(piece, piece.mask(), schema, reducer.chunk, plan.tuning) for piece in pieces
    ]
    return _combined(reducer, schema, found)


def _combined(
    reducer: ColumnReducer[State], schema: pa.Schema, found: list[list[State]]
) -> list[State]:
    columns = zip(schema.names, *found, strict=True)
    return [reduce(partial(reducer.combine, name), states) for name, *states in columns]


def _fold_columns(reducer: ColumnReducer[State], plan: ScanPlan, task: ScanTask) -> Folded[State]:
    pieces, schema = _pieces(plan, task), task.schema
    if both := divided(pieces):
        states = _fold_sides(reducer, plan, task, both)
    elif task.choice.route == "gather":
        states = fold_gathered(pieces, schema, reducer.chunk, plan.tuning)
    elif task.choice.route == "pages":
        stored = [groups for piece in pieces if (groups := piece.row_groups)]
        found = [
            fold_pages(run, schema, reducer.chunk, task.streamed, plan.tuning)
            for run in runs(stored, lambda _: 1, _OPEN_FILES)
        ]
        states = _combined(reducer, schema, found)
    else:
        states = pieces[0].fold(schema, reducer.chunk)
    return Folded(sum(piece.rows for piece in pieces), dict(zip(schema.names, states, strict=True)))


def _fold_rows(reducer: RowReducer[State], plan: ScanPlan, task: ScanTask) -> State:
    schema, pieces = task.schema, _pieces(plan, task)
    return reducer.chunk(batch for piece in pieces for batch in piece.batches(schema, schema.names))


def _on_partition(work: Callable[[ScanTask], State], schema: pa.Schema, pieces: Any) -> State:
    return work(ScanTask(pieces, schema, _choice(pieces, False)))


def _run(
    plan: ScanPlan,
    fold: Callable[[ScanPlan, ScanTask], State],
    join_bands: Callable[[list[State]], State],
    merge: Callable[[State, State], State],
    executor: Executor,
    stage: str,
) -> State:
    work = partial(fold, plan._replace(tasks=[], reduce_lazily=None))
    if plan.reduce_lazily:
        on_partition = partial(_on_partition, work, plan.schema)
        client = getattr(executor, "client", None)
        return plan.reduce_lazily(on_partition, partial(reduce, merge), client)
    log_routes(stage, ((task.pieces, task.routes()) for task in plan.tasks))
    rows = [sum(piece.rows for piece in task.pieces) / plan.bands for task in plan.tasks]
    if plan.bands == 1:
        return executor.reduce(work, merge, plan.tasks, stage, rows)
    results = executor.map(work, plan.tasks, stage, rows)
    by_partition = iter(lambda: list(islice(results, plan.bands)), [])
    return merge_in_tree(map(join_bands, by_partition), merge)


def _merge(
    reducer: ColumnReducer[State], one: Folded[State], other: Folded[State]
) -> Folded[State]:
    columns = {n: reducer.combine(n, state, other.columns[n]) for n, state in one.columns.items()}
    return Folded(one.rows + other.rows, columns)


def _joined(bands: list[Folded[State]]) -> Folded[State]:
    return Folded(bands[0].rows, {n: s for band in bands for n, s in band.columns.items()})


def scan_columns(
    plan: ScanPlan, reducer: ColumnReducer[State], executor: Executor, stage: str
) -> Folded[State]:
    """Each column's statistic, with the same bits for any number of workers."""
    if not plan.reduce_lazily and not (plan.tasks and len(plan.schema)):
        rows = sum(piece.rows for task in plan.tasks for piece in task.pieces)
        return Folded(rows, {name: reducer.chunk(name, iter(())) for name in plan.schema.names})
    fold, merge = partial(_fold_columns, reducer), partial(_merge, reducer)
    return _run(plan, fold, _joined, merge, executor, stage)


def _fold_folders(
    reducer_of: Callable[[str], ColumnReducer[State]], plan: ScanPlan, task: ScanTask
) -> dict[str, Folded[State]]:
    shares = groupby(sorted(task.pieces, key=_FOLDERS), _FOLDERS)
    return {f: _fold_columns(reducer_of(f), plan, task._replace(pieces=[*p])) for f, p in shares}


def _merge_folders(
    reducer_of: Callable[[str], ColumnReducer[State]],
    one: dict[str, Folded[State]],
    other: dict[str, Folded[State]],
) -> dict[str, Folded[State]]:
    shared = {f: _merge(reducer_of(f), one[f], other[f]) for f in other if f in one}
    return one | other | shared


def scan_folders(
    plan: ScanPlan,
    reducer_of: Callable[[str], ColumnReducer[State]],
    executor: Executor,
    stage: str,
) -> dict[str, Folded[State]]:
    """As `scan_columns`, for the rows under each set of key=value folders. There must be some."""

    def join(bands: list[dict[str, Folded[State]]]) -> dict[str, Folded[State]]:
        return {folders: _joined([band[folders] for band in bands]) for folders in bands[0]}

    fold, merge = partial(_fold_folders, reducer_of), partial(_merge_folders, reducer_of)
    return _run(plan, fold, join, merge, executor, stage)


def scan_rows(plan: ScanPlan, reducer: RowReducer[State], executor: Executor, stage: str) -> State:
    """One statistic of all the plan's columns, with the same bits for any number of workers."""
    assert all(task.choice == _ROWS for task in plan.tasks)
    if not plan.reduce_lazily and not plan.tasks:
        return reducer.chunk(iter(()))
    fold = partial(_fold_rows, reducer)
    return _run(plan, fold, lambda bands: bands[0], reducer.combine, executor, stage)
