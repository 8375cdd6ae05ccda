"""Measures the columns of --by in scaled units, where one group's drift cannot hide in another."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import pyarrow as pa

from streamscale.core import arrays
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.group_survey import reduce_groups
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary, summarize
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.grouped import Grouped


class _ScaledSummaries(NamedTuple):
    columns: list[Grouped]
    trained: list[Moments]

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> list[Summary]:
        total = [Summary()] * len(self.columns)
        for batch in batches:
            found, keys = [], [batch.column(key) for key in self.columns[0].groups.keys]
            for t, old in zip(self.columns, self.trained, strict=True):
                [scaled] = t.apply([batch.column(t.name), *keys], Counter())
                found.append(summarize([arrays.present(scaled)], within=(old.min, old.max)))
            total = self.combine(total, found)
        return total

    def combine(self, first: list[Summary], second: list[Summary], /) -> list[Summary]:
        return [one.merge(other, 0) for one, other in zip(first, second, strict=True)]


def _as_measured(t: Grouped) -> Grouped:
    """Its statistics are of values that were not filled, and clipped only at quantiles."""
    mapping = t.map._replace(fill=None)
    return replace(t, map=mapping if t.overall.held else mapping._replace(low=None, high=None))


def within_groups(
    snapshot: Snapshot, scaler: Fitted, executor: Executor
) -> Iterator[tuple[str, Moments, Summary]]:
    """Each grouped column, with its scaled training values' moments and its new ones' summary."""
    if columns := [_as_measured(t) for t in scaler.transforms if isinstance(t, Grouped)]:
        names, trained = [t.name for t in columns], [t.telltales[0] for t in columns]
        reducer, keys = _ScaledSummaries(columns, trained), columns[0].groups.keys
        found = reduce_groups(snapshot, keys, names, reducer, executor, "group drift")
        yield from zip(names, trained, found, strict=True)
