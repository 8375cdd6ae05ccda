"""Pass one over a division: one read serves the fit, and the test side's drift from it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from streamscale.core.arrays import Tally, Values
from streamscale.engine.scan import ColumnReducer, Folded, plan_scan, scan_columns
from streamscale.engine.sides import TrainingPieces
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary

_HELD_VALUES = 1 << 20  # of the test side, while the training side's are folded
_MOST_OUTLIERS = 1 << 12


class _Sides(NamedTuple):
    train: Summary
    test: Summary
    # The test values beyond the training range so far, which only widens. None if too many.
    outliers: Tally | None

    def test_summary(self) -> Summary | None:
        """The test side's summary, or None if its count outside the training range is lost."""
        if _is_within(self.test.moments, self.train.moments):
            return self.test
        return self.outliers and self.test._replace(outside=int(self.outliers.counts.sum()))


def _is_within(inner: Moments, outer: Moments) -> bool:
    return outer.min <= inner.min and inner.max <= outer.max


def _outliers(parts: Iterable[Values], train: Moments) -> Tally | None:
    values, counts, room = [np.empty(0)], [np.empty(0, np.int64)], _MOST_OUTLIERS
    for part in parts:
        found = part.values if isinstance(part, Tally) else part
        low, high = np.float64(train.min), np.float64(train.max)
        beyond = np.flatnonzero((found < low) | (found > high))
        beyond = beyond[np.isfinite(found[beyond])]
        if (room := room - len(beyond)) < 0:
            return None
        values.append(found[beyond])
        counts.append(part.counts[beyond] if isinstance(part, Tally) else np.ones_like(beyond))
    return Tally(np.concatenate(values), np.concatenate(counts))


@dataclass(frozen=True)
class BothSides:
    train: ColumnReducer[Summary]
    test: ColumnReducer[Summary]

    def chunk(self, name: str, pairs: Iterator[Sequence[Values]], /) -> _Sides:
        held: list[Values] = []

        def training_values() -> Iterator[Values]:
            size = 0
            while size < _HELD_VALUES and (pair := next(pairs, None)) is not None:
                held.append(test := pair[1])
                size += len(test.values if isinstance(test, Tally) else test)
                yield pair[0]

        total = None
        while True:
            train = self.train.chunk(name, training_values())
            if total and not held:
                return total
            test = self.test.chunk(name, iter(held))
            outliers = _outliers(
                [] if _is_within(test.moments, train.moments) else held, train.moments
            )
            sides = _Sides(train, test, outliers)
            total = self.combine(name, total, sides) if total else sides
            held.clear()

    def combine(self, name: str, first: _Sides, second: _Sides, /) -> _Sides:
        train = self.train.combine(name, first.train, second.train)
        outliers = None
        if first.outliers is not None and second.outliers is not None:
            outliers = _outliers([first.outliers, second.outliers], train.moments)
        return _Sides(train, self.test.combine(name, first.test, second.test), outliers)


def summarize_sides(
    train: Snapshot,
    names: Iterable[str],
    train_reducer: ColumnReducer[Summary],
    test_reducer: ColumnReducer[Summary],
    executor: Executor,
) -> Folded[Summary]:
    """Summarize a training side, and note in its pieces what the same read shows of the other."""
    assert isinstance(train.pieces, TrainingPieces)
    whole = replace(train, pieces=train.pieces.whole)
    reducer = BothSides(train_reducer, test_reducer)
    plan = plan_scan(whole, whole.numbers(names), executor.slots)
    found = scan_columns(plan, reducer, executor, "statistics").columns
    train.pieces.test_statistics |= {name: sides.test_summary() for name, sides in found.items()}
    return Folded(train.rows, {name: sides.train for name, sides in found.items()})
