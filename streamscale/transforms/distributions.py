"""Compares the counts of encoded columns' levels with those in training."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.engine.scan import plan_scan, scan_rows
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.level_survey import LevelReducer, survey_levels
from streamscale.transforms.encoder import MISSING, OTHER, Encoder, counts_by_code
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.vocabulary import Vocabulary

Counts = dict[str, np.ndarray]  # for each feature, the rows of each code
_BINS = 100  # rarer levels share a bin, or chance alone would give many levels a large index
_LEAST_SHARE = 1e-4  # stands in for an empty bin, whose logarithm is infinite


def unseen_share(old: np.ndarray, new: np.ndarray, other: int | None) -> float:
    """The fraction of rows with a level that training lacked. Code `other` has rare ones too."""
    if other is not None:
        return max(0.0, float(new[other] / new.sum() - old[other] / old.sum()))
    return float(new[1:][old[1:] == 0].sum() / new.sum())


def stability_index(old: np.ndarray, new: np.ndarray, other: int | None) -> float:
    """The population stability index. Missing, which is code 0, and unseen are each one bin."""
    bins = np.ones(len(old), np.intp)
    bins[0] = 0
    levels = [code for code in np.argsort(-old, kind="stable").tolist() if code not in (0, other)]
    number, load, full = 2, 0, old.sum() / _BINS
    for code, rows in zip(levels, old[levels].tolist(), strict=True):
        if rows:
            bins[code], load = number, load + rows
            if load >= full:
                number, load = number + 1, 0
    before, now = (np.maximum(np.bincount(bins, c) / c.sum(), _LEAST_SHARE) for c in (old, new))
    return float(((now - before) * np.log(now / before)).sum())


@dataclass(frozen=True)
class _CodeCounter:
    encoders: Sequence[Encoder]
    is_scaled: bool

    def chunk(self, batches: Iterator[pa.RecordBatch], /) -> Counts:
        found = {f: np.zeros_like(t.level_counts(f)) for t in self.encoders for f in t.features}
        for batch in batches:
            for t in self.encoders:
                columns = [batch.column(name) for name in t.feature_sources(self.is_scaled)]
                if _has_codes(t):
                    codes = t.feature_values(columns, self.is_scaled, Counter())
                else:
                    codes = [t.codes(columns[0], Counter())]
                for feature, values in zip(t.features, codes, strict=True):
                    found[feature] += np.bincount(values, minlength=len(found[feature]))
        return found

    def combine(self, first: Counts, second: Counts, /) -> Counts:
        return {feature: counts + second[feature] for feature, counts in first.items()}


def _has_codes(encoder: Encoder) -> bool:
    """Whether its outputs say which level a row had. A frequency does not."""
    return encoder.describe_features()[0].cardinality is not None


def _entry_codes(encoder: Encoder, entries: pa.Array) -> pa.Array:
    return arrays.from_numpy(encoder.entry_codes(entries))


def _count_codes(
    snapshot: Snapshot, encoders: Sequence[Encoder], is_scaled: bool, executor: Executor
) -> Counts:
    fields = {
        column.name: column.with_type(t.read_type(column.name, column.type, snapshot.name))
        for t in encoders
        for column in snapshot.select(t.feature_sources(is_scaled))
    }
    if is_scaled or any(len(t.features) > 1 for t in encoders):
        plan = plan_scan(snapshot, pa.schema(fields.values()), executor.slots, by_rows=True)
        return scan_rows(plan, _CodeCounter(encoders, is_scaled), executor, "levels")
    # Raw text is counted from its dictionary pages.
    reducers = {
        t.name: LevelReducer(partial(_entry_codes, t), partial(counts_by_code, len(t.counts)))
        for t in encoders
    }
    found = survey_levels(snapshot, reducers, executor)
    return {t.features[0]: found[t.name] for t in encoders}


def level_drift(
    snapshot: Snapshot, scaler: Fitted, is_scaled: bool, executor: Executor
) -> Iterator[tuple[str, float, float, float]]:
    """Each coded feature, with its added fraction of missing, its unseen share and its index."""
    encoders = [t for t in scaler.transforms if isinstance(t, Encoder)]
    encoders = [t for t in encoders if _has_codes(t) or not is_scaled]
    counts = _count_codes(snapshot, encoders, is_scaled, executor) if encoders else {}
    for t in encoders:
        other = OTHER if isinstance(t, Vocabulary) else None
        for feature in t.features:
            old, new = t.level_counts(feature), counts[feature]
            missing = float(new[MISSING] / new.sum() - old[MISSING] / old.sum())
            yield feature, missing, unseen_share(old, new, other), stability_index(old, new, other)
