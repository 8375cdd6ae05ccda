"""Pass one for categories: counts each column's levels, and has a result made of the counts."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.limits import MB
from streamscale.core.tuning import Tuning
from streamscale.engine.levels import counted_entries
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Piece, Snapshot, runs
from streamscale.statistics.levels import LevelCounts, LevelTally, hold_within
from streamscale.storage.temporary import temporary_name

HELD_BYTES = 20 * MB  # of counts, in each task and in the process that gathers them
_RUN_ROWS = 1 << 24

_Counts = dict[str, LevelCounts]


class LevelReducer(NamedTuple):
    """What to count in a column, and what to make of the counts."""

    keys: Callable[[pa.Array], pa.Array]  # of distinct values: bytes or integers; null is missing
    finish: Callable[[int, Iterator[LevelTally]], Any]  # takes the rows, and `LevelCounts.totals`


@dataclass(frozen=True)
class _Counting:
    schema: pa.Schema
    reducers: Mapping[str, LevelReducer]
    most_bytes: int
    tuning: Tuning
    folder: str | None = None

    def count(self, names: list[str], pieces: list[Piece]) -> _Counts:
        schema = pa.schema(map(self.schema.field, names))
        found = {name: LevelCounts(self.folder) for name in names}
        added = 0
        for piece in (piece for piece in pieces if piece.rows):
            for name, entries, counts in counted_entries(piece, schema, self.tuning):
                found[name].rows += int(counts.sum())
                found[name].add(tally := self._tally(name, entries, counts[:-1]))
                if self.folder and (added := added + tally.nbytes) > self.most_bytes // 16:
                    hold_within(found.values(), self.most_bytes)
                    added = 0
        for column in found.values():
            column.sum()
        return found

    def _tally(self, name: str, entries: pa.Array, counts: np.ndarray) -> LevelTally:
        if not counts.all():
            entries, counts = LevelTally(entries, counts).at(np.flatnonzero(counts))
        tally = LevelTally(self.reducers[name].keys(entries), counts)
        return (
            tally.at(np.flatnonzero(arrays.validity(tally.keys)))
            if tally.keys.null_count
            else tally
        )

    def finish(self, column: tuple[str, LevelCounts]) -> Any:
        name, counts = column
        return self.reducers[name].finish(counts.rows, counts.totals(self.most_bytes))

    def count_task(self, task: tuple[list[str], list[Piece]]) -> _Counts:
        """Count some of the rows. Several results are in flight, so large ones stay on disk."""
        found = self.count(*task)
        hold_within(found.values(), self.most_bytes // 2)
        return found

    def whole_task(self, task: tuple[list[str], list[Piece]]) -> dict[str, Any]:
        """Count and finish columns whose rows are all in this task, so that no counts travel."""
        found = self.count(*task)
        return {name: self.finish((name, found.pop(name))) for name in list(found)}


@contextmanager
def _spill_folder() -> Iterator[str]:
    """A private folder, named so that a later job clears it if this one is killed."""
    os.mkdir(folder := os.path.join(tempfile.gettempdir(), temporary_name()), 0o700)
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _merged(parts: list[_Counts]) -> _Counts:
    merged = {name: LevelCounts(None) for name in parts[0]}
    for name, counts in merged.items():
        for part in parts:
            counts.absorb(part[name])
        counts.sum()
    return merged


def survey_levels(
    snapshot: Snapshot, reducers: Mapping[str, LevelReducer], executor: Executor
) -> dict[str, Any]:
    """Each reducer's result. The counts are exact, so no order of tasks can change them."""
    names = list(reducers)
    counting = _Counting(snapshot.select(names), reducers, HELD_BYTES, snapshot.tuning)
    if snapshot.reduce_lazily:
        client = getattr(executor, "client", None)
        found = snapshot.reduce_lazily(partial(counting.count, names), _merged, client)
        return {name: counting.finish((name, found[name])) for name in names}
    with _spill_folder() as folder:
        # Workers elsewhere cannot spill here, so each gives the counts of few rows.
        parts = snapshot.partitions()
        if executor.is_local:
            parts = runs(snapshot.pieces, lambda p: max(p.rows, _RUN_ROWS // 256), _RUN_ROWS)
            counting = replace(counting, folder=folder)
        parts = parts or [[]]
        worthwhile = snapshot.rows * len(names) // snapshot.tuning.band_values // len(parts)
        bands = max(1, min(-(-8 * executor.slots // len(parts)), worthwhile, len(names)))
        tasks = [(names[band::bands], part) for part in parts for band in range(bands)]
        rows = [sum(piece.rows for piece in part) / bands for _, part in tasks]
        if len(parts) == 1:
            results = executor.map(counting.whole_task, tasks, "levels", rows)
            return {name: result for band in results for name, result in band.items()}
        gathered = {name: LevelCounts(folder) for name in names}
        for band in executor.map(counting.count_task, tasks, "levels", rows):
            for name, counts in band.items():
                gathered[name].absorb(counts)
            hold_within(gathered.values(), HELD_BYTES)
        if not executor.is_local:
            return {name: counting.finish((name, gathered.pop(name))) for name in names}
        finished = list(executor.map(counting.finish, list(gathered.items()), "top levels"))
        return dict(zip(names, finished, strict=True))
