"""How far new data lies from a scaler's training statistics."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from streamscale.core.display import Table, Tabular
from streamscale.engine.scan import Folded
from streamscale.executors.base import Executor
from streamscale.options import require
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.quantiles import ks_distance
from streamscale.statistics.summary import Summary
from streamscale.statistics.survey import Summarizer, reduce_columns
from streamscale.storage.documents import known_keys
from streamscale.transforms.base import read_fields
from streamscale.transforms.scaler import Scaler

MEASURES = {  # each with its heading
    "shift": "shift (σ)",
    "spread": "spread ratio",
    "outside": "share outside",
    "missing": "more missing",
    "ks": "KS distance",
    "unseen": "share unseen",
    "psi": "PSI",
}
FAR_OFF = {"shift": 1.0, "spread": 4.0, "outside": 0.25, "missing": 0.25}
FAR_OFF |= {"ks": 0.5, "unseen": 0.25, "psi": 1.0}
# The measures that only some scalers allow, and the option of `fit` that each needs.
_NEEDS = {"ks": "--quantiles", "unseen": "--encode", "psi": "--encode"}


@dataclass(frozen=True)
class ColumnDrift:
    """None is undefined, as for a column without values."""

    shift: float | None  # of the mean, in training standard deviations
    spread: float | None  # the new standard deviation over the training one
    outside: float | None  # the fraction of values beyond the training range
    missing: float  # the fraction of missing values, less that in training
    ks: float | None = None  # the largest gap between the cumulative distributions
    unseen: float | None = None  # the fraction of rows with a level that training lacked
    psi: float | None = None  # the population stability index of the levels

    def size(self, measure: str) -> float:
        """How far off a measure is. A spread that halved is as far off as one that doubled."""
        value = getattr(self, measure)
        if value is None:  # values that vanished are off by any standard
            has_vanished = self.outside is None and self.psi is None
            return math.inf if has_vanished and measure not in ("unseen", "psi") else 0.0
        return max(value, 1 / value if value else math.inf) if measure == "spread" else abs(value)


@dataclass(frozen=True, repr=False)
class Drift(Tabular):
    """How far each column of some data lies from the training data."""

    rows: int
    columns: dict[str, ColumnDrift]

    def beyond(self, limits: Mapping[str, float]) -> list[str]:
        """The columns in which some measure is past its limit."""
        pairs = self.columns.items()
        return [n for n, drift in pairs if any(drift.size(m) > most for m, most in limits.items())]

    def check_limits(self, limits: Iterable[str]) -> None:
        """Refuse a limit on a measure that no column has, since it could never be passed."""
        for measure in limits:
            ones = self.columns.values()
            is_measured = any(
                getattr(one, measure) is not None or one.size(measure) for one in ones
            )
            if measure in _NEEDS:
                require(is_measured, f"No column has {measure}: fit with {_NEEDS[measure]}.")
            else:
                has_numbers = any(one.outside is not None or one.psi is None for one in ones)
                message = f"No column has {measure}, which is for numbers. Limit unseen or psi."
                require(has_numbers or measure == "missing", message)

    def to_dict(self) -> dict[str, Any]:
        columns = {
            name: {m: v for m, v in vars(one).items() if v is not None or m not in _NEEDS}
            for name, one in self.columns.items()
        }
        return {"rows": self.rows, "columns": columns}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Drift":
        columns = known_keys(stored, ("rows", "columns"))["columns"]
        found = {name: ColumnDrift(**known_keys(one, MEASURES)) for name, one in columns.items()}
        return cls(stored["rows"], found)

    def table(self) -> Table:
        """The largest shift first, and then the largest stability index."""
        ranked = sorted(
            self.columns.items(), key=lambda c: (-c[1].size("shift"), -c[1].size("psi"))
        )
        given = {m for _, one in ranked for m, value in vars(one).items() if value is not None}
        shown = [measure for measure in MEASURES if measure in given or measure not in _NEEDS]
        rows = [[n, *((v := getattr(one, m)) and round(v, 4) for m in shown)] for n, one in ranked]
        return Table(["column", *(MEASURES[measure] for measure in shown)], rows)


def parse_limits(texts: Iterable[str]) -> dict[str, float]:
    """Each text is MEASURE=LIMIT, or just a limit for the shift."""
    limits = {}
    for text in texts:
        measure, _, limit = text.rpartition("=")
        is_number = re.fullmatch(r"(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", limit)
        usage = f"--fail-above takes a number, or one of {', '.join(MEASURES)} with =NUMBER."
        require(is_number and (measure or "shift") in MEASURES, usage)
        limits[measure or "shift"] = float(limit)
    return limits


def measure_drift(
    snapshot: Snapshot,
    scaler: Scaler,
    executor: Executor,
    known: Mapping[str, Summary] | None = None,
    is_scaled: bool = False,
) -> Drift:
    """Compare a snapshot with the training data. Columns in `known` are not read again."""
    used = (t.name for t in scaler.transforms if t.outputs or t.name in snapshot.fields)
    names = [name for name in dict.fromkeys(used) if name in scaler.summaries]
    found = _summaries(snapshot, names, scaler, executor, known or {})
    constant = set(scaler.constant_columns())
    summaries = found.columns
    for t in scaler.transforms if scaler.list_columns else ():
        from streamscale.statistics.positions import by_position
        from streamscale.transforms.positional import Positional

        if isinstance(t, Positional):
            read_fields([t], snapshot)  # refuses a column that holds no lists
            table = by_position(snapshot, t.name, executor, len(t.parts))
            summaries |= _summaries(table, t.features, scaler, executor, {}).columns
            constant |= {part.name for part in t.parts if part.is_constant}
            names += t.features
    columns = {
        name: _number_drift(scaler, name, summaries[name], found.rows, name in constant)
        for name in names
    }
    if found.rows and scaler.encoders:
        from streamscale.transforms.distributions import level_drift

        for name, missing, unseen, psi in level_drift(snapshot, scaler, is_scaled, executor):
            as_number = columns.get(name, ColumnDrift(None, None, None, missing))
            columns[name] = replace(as_number, unseen=unseen, psi=psi)
    return Drift(found.rows, columns)


def _summaries(
    snapshot: Snapshot,
    names: Sequence[str],
    scaler: Scaler,
    executor: Executor,
    known: Mapping[str, Summary],
) -> Folded[Summary]:
    """Summarize columns as the fit did, and count the values outside its ranges."""
    trained = {name: scaler.summaries[name].exact.moments for name in names}
    sketches = {name for name in names if scaler.summaries[name].exact.sketch}
    known = {name: summary for name, summary in known.items() if name not in sketches}
    ranges = {name: (moments.min, moments.max) for name, moments in trained.items()}
    total_rows = 1 << 32 if snapshot.reduce_lazily else snapshot.rows
    summarizer = Summarizer(total_rows, frozenset(sketches), ranges)
    origins = {name: origin for name in names if (origin := scaler.summaries[name].origin)}
    plain = [name for name in names if name not in origins and name not in known]
    found = reduce_columns(snapshot, plain, summarizer, executor, "statistics")
    found.columns.update(known)
    if origins:
        exact = reduce_columns(snapshot, origins, summarizer, executor, "digits", origins)
        found.columns.update(exact.columns)
    return found


def _number_drift(
    scaler: Scaler, name: str, found: Summary, rows: int, is_constant: bool
) -> ColumnDrift:
    trained, ddof = scaler.summaries[name].exact, scaler.fitting.ddof
    old, new = trained.moments, found.moments
    missing = old.count / scaler.rows - new.count / max(rows, 1)
    if not new.count:
        return ColumnDrift(None, None, None, missing)
    old_std, new_std = 0.0 if is_constant else old.std(ddof), new.std(ddof)
    # A constant column is divided by 1 here, as it is in scaling.
    shift = min(max((new.mean - old.mean) / (old_std or 1), -1e300), 1e300)
    spread = min(new_std / old_std, 1e300) if old_std and new_std is not None else None
    ks = None
    if trained.sketch and found.sketch and old.count:
        ks = ks_distance(trained.sketch, found.sketch)
    return ColumnDrift(shift, spread, found.outside / new.count, missing, ks)
