"""Fits the columns that --by scales within groups."""

from collections.abc import Collection, Mapping
from functools import partial

import numpy as np

from streamscale.core.errors import UsageError, listing
from streamscale.engine.scan import Folded
from streamscale.executors.base import Executor
from streamscale.options import FitOptions
from streamscale.options.methods import GROUPED_METHODS
from streamscale.sources.groups import Groups
from streamscale.sources.selection import BOOLEAN
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.group_quantiles import group_quantiles
from streamscale.statistics.group_survey import GroupedMoments, Reading, survey_groups
from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.origins import better_origin
from streamscale.statistics.summary import Summary
from streamscale.statistics.survey import survey
from streamscale.transforms.base import Transform
from streamscale.transforms.grouped import Grouped, GroupStatistics
from streamscale.transforms.log import Log
from streamscale.transforms.maps import signed_logs
from streamscale.transforms.number import NumberTransform


def _prepared(
    bounds: np.ndarray | None, takes_logs: bool, values: np.ndarray, codes: np.ndarray | int
) -> np.ndarray:
    if bounds is not None:
        values = np.clip(values, bounds[0].take(codes), bounds[1].take(codes))
    return signed_logs(values) if takes_logs else values


class GroupFit:
    """Makes the first pass at once, and any others in `within_groups`."""

    def __init__(
        self,
        snapshot: Snapshot,
        keys: tuple[str, ...],
        methods: Mapping[str, str],
        executor: Executor,
    ) -> None:
        names = [name for name, method in methods.items() if method != BOOLEAN]
        if refused := [name for name in names if methods[name] not in GROUPED_METHODS]:
            raise UsageError(
                f"--by does not work with the {methods[refused[0]]} method ({listing(refused)}). "
                f"Use one of {', '.join(GROUPED_METHODS)}."
            )
        self._snapshot, self._keys, self._executor = snapshot, keys, executor
        self.found = self._surveyed(dict.fromkeys(names, Reading()), None)
        self._groups = Groups.shared(keys, self.found.labels)

    def survey(self, names: Collection[str], sketched: Collection[str]) -> Folded[Summary]:
        """Of all rows. Only columns that need more than the groups' moments are read again."""
        snapshot, tables = self._snapshot, self.found.tables
        known = {name: self.found.summary(name) for name in tables if name not in sketched}
        known = {n: s for n, s in known.items() if not better_origin(s, snapshot.fields[n].type)}
        if unread := [name for name in names if name not in known]:
            known |= survey(snapshot, unread, self._executor, sketched).columns
        return Folded(self.found.rows, {name: known[name] for name in names})

    def _surveyed(self, readings: Mapping[str, Reading], known: Groups | None) -> GroupedMoments:
        snapshot, keys = self._snapshot, self._keys
        if snapshot.folder_keys:
            from streamscale.statistics.folder_survey import goes_by_folders, survey_folders

            if goes_by_folders(snapshot, keys, readings):
                return survey_folders(snapshot, keys, readings, self._executor, known)
        return survey_groups(snapshot, keys, readings, self._executor, known)

    def _measured(self, readings: Mapping[str, Reading]) -> dict[str, MomentTable]:
        return self._surveyed(readings, self._groups).tables if readings else {}

    def within_groups(
        self, fitted: Mapping[str, Transform], options: FitOptions
    ) -> dict[str, Grouped]:
        """`fitted` has each column's transform for all rows."""
        tables = dict(self.found.tables)
        numbers = {
            n: t for n, t in fitted.items() if n in tables and isinstance(t, NumberTransform)
        }
        readings = {name: Reading(t.origin) for name, t in numbers.items()}
        tables |= self._measured({name: one for name, one in readings.items() if one.origin})

        def quantiles(name: str, fractions: Collection[float]) -> np.ndarray:
            column = name, readings[name], tables[name]
            return group_quantiles(
                self._snapshot, self._groups, *column, [*fractions], self._executor
            )

        bounds = {}
        if ends := options.clip_quantiles:
            for name, t in numbers.items():
                bounds[name] = quantiles(name, ends)
                readings[name] = Reading(t.origin, partial(_prepared, bounds[name], False))
            tables |= self._measured(readings)
        logged = (name for name, t in numbers.items() if isinstance(t, Log))
        logs = self._measured(
            {n: Reading(0, partial(_prepared, bounds.get(n), True)) for n in logged}
        )
        grouped = {}
        for name, t in numbers.items():
            fractions = sorted({*t.group_fractions, *[0.5] * (options.fill_of(name) == "median")})
            found = (
                dict(zip(fractions, quantiles(name, fractions), strict=True)) if fractions else {}
            )
            statistics = GroupStatistics(tables[name], logs.get(name), found)
            grouped[name] = Grouped.of(t, self._groups, statistics, options)
        return grouped
