"""Pass one: the summaries of a snapshot's columns."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from streamscale.core.arrays import Values
from streamscale.engine.scan import ColumnReducer, Folded, State, plan_scan, scan_columns
from streamscale.engine.sides import TrainingPieces
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.moments import range_overflow
from streamscale.statistics.origins import LessOrigins, better_origin
from streamscale.statistics.quantiles import FIT_ERROR
from streamscale.statistics.summary import Summary, summarize

_MOST_ORIGINS = 5  # each gains 15 digits, and a decimal has at most 76


def reduce_columns(
    snapshot: Snapshot,
    names: Iterable[str],
    reducer: ColumnReducer[State],
    executor: Executor,
    stage: str,
    origins: Mapping[str, int] | None = None,
) -> Folded[State]:
    """With `origins`, which then has every name, the reducer sees the values less those."""
    schema, view = snapshot.numbers(names), None
    if origins:
        view = partial(LessOrigins, stored=schema, origins=origins)
        schema = pa.schema(dict.fromkeys(schema.names, pa.float64()))
    plan = plan_scan(snapshot, schema, executor.slots, view)
    return scan_columns(plan, reducer, executor, stage)


class Summarizer(NamedTuple):
    """The `ColumnReducer` of pass one."""

    total_rows: int
    sketched: Collection[str] = ()
    ranges: Mapping[str, tuple[float, float]] = {}

    def chunk(self, name: str, values: Iterator[Values], /) -> Summary:
        try:
            sketch_rows = self.total_rows if name in self.sketched else None
            return summarize(values, sketch_rows, self.ranges.get(name))
        except OverflowError:
            raise range_overflow(name) from None

    def combine(self, name: str, first: Summary, second: Summary, /) -> Summary:
        try:
            return first.merge(second, self.total_rows)
        except OverflowError:
            raise range_overflow(name) from None


def survey(
    snapshot: Snapshot,
    names: Iterable[str],
    executor: Executor,
    sketched: Collection[str] = (),
) -> Folded[Summary]:
    """Summaries of these columns, with quantiles for those `sketched`.

    A column whose digits were lost to float64 is measured again, from an origin near its values.
    """
    total_rows = 1 << 32 if snapshot.reduce_lazily else snapshot.rows
    summarizer = Summarizer(total_rows, frozenset(sketched))
    if isinstance(snapshot.pieces, TrainingPieces):
        from streamscale.statistics.sides import summarize_sides

        found = summarize_sides(snapshot, names, summarizer, Summarizer(total_rows), executor)
    else:
        found = reduce_columns(snapshot, names, summarizer, executor, "statistics")
    summaries = measured = found.columns
    for _ in range(_MOST_ORIGINS):
        origins = {
            name: origin
            for name in measured
            if (origin := better_origin(summaries[name], snapshot.fields[name].type))
        }
        if not origins:
            break
        measured = reduce_columns(
            snapshot, origins, summarizer, executor, "digits", origins
        ).columns
        summaries |= {name: measured[name].plus(origin) for name, origin in origins.items()}
    return Folded(found.rows, {name: s.thinned(FIT_ERROR) for name, s in summaries.items()})


def known_of_test(train: Snapshot, names: Iterable[str], executor: Executor) -> dict[str, Summary]:
    """The test side's summaries that come with a survey of its training side, if it has one.

    They count the values outside the training range. A column with very many is left out.
    """
    if not isinstance(train.pieces, TrainingPieces):
        return {}
    known, names = train.pieces.test_statistics, list(names)
    if unread := [name for name in names if name not in known]:  # as in a job that is resumed
        summarizer = Summarizer(train.rows)
        from streamscale.statistics.sides import summarize_sides

        summarize_sides(train, unread, summarizer, summarizer, executor)
    return {name: known[name] for name in names if known[name]}
