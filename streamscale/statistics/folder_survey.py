"""Pass one under --by, where folders give the keys: each folder's columns are plain columns."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial, reduce
from typing import Any

from streamscale.core import kernels
from streamscale.engine.scan import ColumnReducer, plan_scan, scan_folders
from streamscale.engine.sides import TrainingPieces
from streamscale.executors.base import Executor
from streamscale.sources.folder_keys import constant_keys, key_rows
from streamscale.sources.groups import Groups, Labeller, united
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.group_survey import GroupedMoments, Reading, check_size, in_order
from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.remeasure import MappedSummarizer
from streamscale.statistics.sides import BothSides
from streamscale.statistics.summary import Summary
from streamscale.statistics.survey import Summarizer

_PLAIN = Summarizer(0)


def goes_by_folders(
    snapshot: Snapshot, keys: tuple[str, ...], readings: Mapping[str, Reading]
) -> bool:
    """Among very small folders, working on many groups at once is quicker."""
    if not constant_keys(snapshot).issuperset(keys) or any(r.origin for r in readings.values()):
        return False
    folders = {piece.folders for piece in snapshot.pieces}
    return bool(readings) and snapshot.rows >= snapshot.tuning.tiny_rows * len(folders) > 0


def _same(reducer: ColumnReducer[Any], folders: str) -> ColumnReducer[Any]:
    return reducer


def _mapping(
    readings: Mapping[str, Reading], codes: Mapping[str, int], folders: str
) -> ColumnReducer[Summary]:
    code = codes[folders]
    return MappedSummarizer(
        {n: partial(r.function, codes=code) for n, r in readings.items() if r.function}
    )


def _summaries(
    snapshot: Snapshot, readings: Mapping[str, Reading], codes: dict[str, int], executor: Executor
) -> dict[str, dict[str, Summary]]:
    """By folder and column. As in `survey`, the same read serves a test side's drift."""

    def scan(source: Snapshot, reducer_of: Any) -> dict[str, dict[str, Any]]:
        plan = plan_scan(source, source.numbers(readings), executor.slots)
        found = scan_folders(plan, reducer_of, executor, "group statistics")
        return {folders: folded.columns for folders, folded in found.items()}

    if any(reading.function for reading in readings.values()):
        return scan(snapshot, partial(_mapping, readings, codes))
    if not isinstance(pieces := snapshot.pieces, TrainingPieces):
        return scan(snapshot, partial(_same, _PLAIN))
    both = BothSides(_PLAIN, _PLAIN)
    found = scan(replace(snapshot, pieces=pieces.whole), partial(_same, both))
    for name in readings:
        total = reduce(partial(both.combine, name), (one[name] for one in found.values()))
        pieces.test_statistics[name] = total.test_summary()
    return {folders: {n: sides.train for n, sides in found[folders].items()} for folders in codes}


def survey_folders(
    snapshot: Snapshot,
    keys: tuple[str, ...],
    readings: Mapping[str, Reading],
    executor: Executor,
    known: Groups | None = None,
) -> GroupedMoments:
    """As `survey_groups`. Either all readings have a function, or none has."""
    folders = list(dict.fromkeys(piece.folders for piece in snapshot.pieces))
    labels, places = Labeller(len(keys))(key_rows(snapshot.select(keys), folders).columns)
    labels = kernels.take(labels, places)
    labels, [codes] = (known.labels, [known.find(labels)]) if known else united([labels])
    check_size(len(labels), len(readings))
    code_of = dict(zip(folders, codes.tolist(), strict=True))
    found, tables, gaps = _summaries(snapshot, readings, code_of, executor), {}, {}
    for name in readings:
        groups = [Summary()] * len(labels)
        for folder, code in code_of.items():
            groups[code] = _PLAIN.combine(name, groups[code], found[folder][name])
        tables[name] = MomentTable.stacked([one.moments for one in groups])
        gaps[name] = sum(one.nans for one in groups), sum(one.infs for one in groups)
    return in_order(GroupedMoments(snapshot.rows, labels, tables, gaps))
