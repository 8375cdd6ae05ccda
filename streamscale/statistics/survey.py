"""Pass one: folds columns partition by partition, and merges the results in a fixed tree."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial, reduce
from itertools import islice
from typing import Generic, Protocol, TypeVar

import pyarrow as pa

from streamscale.arrays import Values
from streamscale.errors import InputError
from streamscale.executors.base import Executor
from streamscale.sources.dataset import Dataset, Piece, fold_small
from streamscale.statistics.quantiles import FIT_ERROR
from streamscale.statistics.summary import Summary, summarize

State = TypeVar("State")


class Reducer(Protocol[State]):
    def chunk(self, name: str, values: Iterator[Values], /) -> State: ...

    def combine(self, name: str, first: State, second: State, /) -> State: ...


@dataclass(frozen=True)
class Folded(Generic[State]):
    rows: int
    columns: dict[str, State]


def merge_in_tree(items: Iterable[State], merge: Callable[[State, State], State]) -> State:
    """Merge neighbours pairwise as they arrive, holding one item for each level."""
    levels: list[tuple[int, State]] = []
    for item in items:
        height = 0
        while levels and levels[-1][0] == height:
            item, height = merge(levels.pop()[1], item), height + 1
        levels.append((height, item))
    return reduce(lambda later, earlier: merge(earlier, later), (item for _, item in levels[::-1]))


def _fold(reducer: Reducer[State], schema: pa.Schema, pieces: list[Piece]) -> Folded[State]:
    fold = pieces[0].fold if len(pieces) == 1 else partial(fold_small, pieces)
    states = fold(schema, reducer.chunk)
    return Folded(sum(piece.rows for piece in pieces), dict(zip(schema.names, states, strict=True)))


def _fold_task(reducer: Reducer[State], task: tuple[pa.Schema, list[Piece]]) -> Folded[State]:
    return _fold(reducer, *task)


def _merge(reducer: Reducer[State], one: Folded[State], other: Folded[State]) -> Folded[State]:
    columns = {n: reducer.combine(n, state, other.columns[n]) for n, state in one.columns.items()}
    return Folded(one.rows + other.rows, columns)


def reduce_columns(
    dataset: Dataset, names: Iterable[str], reducer: Reducer[State], executor: Executor, stage: str
) -> Folded[State]:
    schema, merge = dataset.numbers(names), partial(_merge, reducer)
    if dataset.collection is not None:
        from streamscale.sources.collections import reduce_collection

        work, client = partial(_fold, reducer, schema), getattr(executor, "client", None)
        return reduce_collection(dataset.collection, work, partial(reduce, merge), client)
    partitions = dataset.partitions()
    if not partitions or not len(schema):
        return Folded(dataset.rows, {name: reducer.chunk(name, iter(())) for name in schema.names})
    # Few partitions are shared out by columns. A column's result does not depend on that.
    worthwhile = dataset.rows * len(schema) // (1 << 20) // len(partitions)
    count = max(1, min(-(-4 * executor.slots // len(partitions)), worthwhile, len(schema)))
    fields = list(schema)
    bands = [
        pa.schema(fields[len(fields) * i // count : len(fields) * (i + 1) // count])
        for i in range(count)
    ]
    tasks = [(band, pieces) for pieces in partitions for band in bands]
    rows = [sum(piece.rows for piece in pieces) / count for _, pieces in tasks]
    results = executor.map(partial(_fold_task, reducer), tasks, stage, rows)

    def whole_partitions() -> Iterator[Folded[State]]:
        while parts := list(islice(results, count)):
            yield Folded(parts[0].rows, {n: s for part in parts for n, s in part.columns.items()})

    return merge_in_tree(whole_partitions(), merge)


@dataclass(frozen=True)
class Summarizer:
    total_rows: int
    sketched: Collection[str] = ()
    ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)

    def chunk(self, name: str, values: Iterator[Values], /) -> Summary:
        try:
            sketch_rows = self.total_rows if name in self.sketched else None
            return summarize(values, sketch_rows, self.ranges.get(name))
        except OverflowError:
            raise _overflow(name) from None

    def combine(self, name: str, first: Summary, second: Summary, /) -> Summary:
        try:
            return first.merge(second, self.total_rows)
        except OverflowError:
            raise _overflow(name) from None


def _overflow(name: str) -> InputError:
    return InputError(f"The range of column {name!r} overflows float64. Rescale or --exclude it.")


def survey(
    dataset: Dataset,
    names: Iterable[str],
    executor: Executor,
    sketched: Collection[str] = (),
    ranges: Mapping[str, tuple[float, float]] | None = None,
) -> Folded[Summary]:
    """Summaries of these columns, with quantiles for those `sketched`."""
    total_rows = dataset.rows if dataset.collection is None else 1 << 32
    summarizer = Summarizer(total_rows, frozenset(sketched), ranges or {})
    found = reduce_columns(dataset, names, summarizer, executor, "statistics")
    for name, summary in found.columns.items():
        if summary.sketch is not None:
            found.columns[name] = summary._replace(sketch=summary.sketch.thinned(FIT_ERROR))
    return found
