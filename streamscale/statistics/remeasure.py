"""Summaries of a function of each column's values: of their logarithms, or of them clipped."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from streamscale.core.arrays import BLOCK, Tally, Values
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.quantiles import Sketch
from streamscale.statistics.summary import Summary, finite_part, reblocked
from streamscale.statistics.survey import Summarizer, reduce_columns

Function = Callable[[np.ndarray], np.ndarray]  # of finite float64 values; NaN leaves one out


class MappedSummarizer(NamedTuple):
    functions: Mapping[str, Function]
    summarizer: Summarizer = Summarizer(0)

    def chunk(self, name: str, values: Iterator[Values], /) -> Summary:
        function = self.functions[name]

        def mapped(block: Values) -> Values:
            if isinstance(block, np.ndarray) and np.isfinite(block).all():
                return function(block)
            finite, counts = finite_part(block)
            made = function(finite)
            return made if counts is None or not len(made) else Tally(made, counts)

        return self.summarizer.chunk(name, map(mapped, reblocked(values, np.empty(BLOCK))))

    def combine(self, name: str, first: Summary, second: Summary, /) -> Summary:
        return self.summarizer.combine(name, first, second)


def remeasure(
    snapshot: Snapshot,
    functions: Mapping[str, Function],
    summaries: Mapping[str, Summary],
    executor: Executor,
    stage: str,
) -> dict[str, Summary]:
    """Summarize a function of each column, which takes the values less their origin.

    A column whose sketch holds every value is not read again.
    """
    reducer, found = MappedSummarizer(functions), {}
    for name in functions:
        if (sketch := summaries[name].exact.sketch) and sketch.rows and sketch.is_exact:
            tally = Tally(sketch.values, sketch.through - sketch.below)
            found[name] = reducer.chunk(name, iter([tally]))
    origins = {n: summaries[n].origin for n in functions if n not in found and summaries[n].origin}
    if origins:
        found |= reduce_columns(snapshot, origins, reducer, executor, stage, origins).columns
    if unread := [name for name in functions if name not in found]:
        found |= reduce_columns(snapshot, unread, reducer, executor, stage).columns
    return found


def _clipped_sketch(sketch: Sketch, low: float, high: float) -> Sketch:
    values = np.unique(np.clip(sketch.values, low, high))
    below, through = sketch.bounds_at(values)
    below[0], through[-1] = 0, sketch.rows
    return Sketch(values, below, through)


def held_summaries(
    snapshot: Snapshot,
    summaries: Mapping[str, Summary],
    fractions: tuple[float, float],
    executor: Executor,
) -> dict[str, Summary]:
    """Summarize each column clipped to these quantiles, which thus become its extremes."""
    bounds = {name: summary.exact.quantiles(*fractions) for name, summary in summaries.items()}
    functions = {
        name: partial(np.clip, a_min=low, a_max=high) for name, (low, high) in bounds.items()
    }
    held = remeasure(snapshot, functions, summaries, executor, "clipped statistics")
    for name, raw in summaries.items():
        sketch = raw.exact.sketch and _clipped_sketch(raw.exact.sketch, *bounds[name])
        held[name] = raw.exact._replace(moments=held[name].moments, sketch=sketch).plus(raw.origin)
    return held
