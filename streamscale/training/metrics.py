"""A model's errors on a snapshot, summed piece by piece and so weighted by rows."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import Tally
from streamscale.core.display import Table, Tabular
from streamscale.core.errors import InputError, warn
from streamscale.engine.scan import merge_in_tree
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.statistics.moments import Moments
from streamscale.statistics.quantiles import Sketch
from streamscale.statistics.summary import summarize
from streamscale.storage.documents import known_keys
from streamscale.training.batch import Layout
from streamscale.training.features import Features
from streamscale.training.losses import loss_named
from streamscale.training.model import Model
from streamscale.training.objective import sketch_of, whole_counts
from streamscale.training.predictor import Predictor, likeliest
from streamscale.training.problem import refuse_as_features
from streamscale.training.stream import Stream
from streamscale.training.target import TargetCoding, with_weights
from streamscale.transforms.unseen import point_out_mostly_unseen

_STORED_KEYS = (
    "rows",
    "skipped",
    "filled",
    "mse",
    "rmse",
    "mae",
    "r2",
    "log_loss",
    "accuracy",
    "auc",
)
_HELD_VALUES = 1 << 19
_AUC_EXACT, _AUC_ERROR = 1 << 16, 1e-4  # distinct scores of a class; the rank error beyond that


@dataclass(frozen=True, repr=False)
class Metrics(Tabular):
    """`values` holds mse, rmse, mae and r2, or log_loss, accuracy and, for two labels, auc.

    None is undefined.
    """

    rows: int
    values: dict[str, float | None]
    skipped: int = 0  # rows without a target
    filled: int = 0  # feature values that took the training mean

    def __getitem__(self, name: str) -> Any:
        return self.to_dict()[name]

    def __getattr__(self, name: str) -> float | Any:  # rarely None, so callers need no check
        if name not in self.__dict__.get("values", ()):
            raise AttributeError(name)
        return self.values[name]

    def to_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, **self.values, "skipped": self.skipped, "filled": self.filled}

    @classmethod
    def from_dict(cls, stored: dict[str, Any]) -> "Metrics":
        values = dict(known_keys(stored, _STORED_KEYS))
        return cls(values.pop("rows"), values, values.pop("skipped"), values.pop("filled"))

    def table(self) -> Table:
        return Table(["rows", *self.values], [[self.rows, *self.values.values()]])


def _merged(one: Sketch, other: Sketch) -> Sketch:
    """The error may grow to twice that of the parts. Were it fixed, no value could be dropped."""
    merged = one.merge(other)
    growth = min(1 + math.log2(max(merged.rows / 2**20, 1)) / 16, 2)
    return merged.thinned(_AUC_ERROR * growth, 4 * _AUC_EXACT)


class _Totals(NamedTuple):
    rows: int
    sums: np.ndarray  # of the weights; then of squared and absolute errors, or log loss and hits
    target: Moments
    scores: tuple[Sketch, ...]  # of the negative and the positive rows
    counts: Counter[str]

    def merge(self, other: "_Totals") -> "_Totals":
        scores = tuple(map(_merged, self.scores, other.scores))
        sums, target = self.sums + other.sums, self.target.merge(other.target)
        return _Totals(self.rows + other.rows, sums, target, scores, self.counts + other.counts)


def _scored(
    features: Features, predictor: Predictor, pieces: list[Piece], counts: Counter[str]
) -> Iterator[np.ndarray]:
    """Rows of scores, any weights, and the target. Long ones leave few sketches to merge."""
    layout, held = features.layout, list[np.ndarray]()
    for batch in Stream(features, np.float64, 0).batches(layout, pieces, counts):
        for part in batch.parts() if batch.rows else [batch]:
            if sum(one.size for one in held) > _HELD_VALUES:
                yield np.hstack(held)
                held = []
            weight = [] if part.weight is None else [part.weight]
            held.append(np.vstack([predictor.scores_of(part), *weight, part.target]))
    if layout.cardinalities:  # many weights need the room that decoding took
        pa.default_memory_pool().release_unused()
    yield np.hstack(held)


def _scored_totals(predictor: Predictor, layout: Layout, scored: np.ndarray) -> _Totals:
    scores, target = scored[: layout.outputs] if layout.outputs > 1 else scored[0], scored[-1]
    weight, moments, classes = scored[-2] if layout.is_weighted else None, Moments(), []
    if predictor.labels is None:
        terms = [np.square(scores - target), np.abs(scores - target)]
        values = target if weight is None else Tally(target, whole_counts(weight))
        moments = summarize([values] if len(target) else []).moments
    else:
        costs = loss_named("logistic", outputs=layout.outputs).costs(scores, target)
        terms = [costs, likeliest(scores) == target]
        classes = [target == label for label in (0, 1) if scores.ndim == 1]
    sketches = [
        sketch_of(scores[rows], None if weight is None else weight[rows], _AUC_ERROR, _AUC_EXACT)
        for rows in classes
    ]
    if not all(
        one.is_exact for one in sketches
    ):  # then neither is AUC, and short ones merge sooner
        sketches = [one.thinned(_AUC_ERROR) if one.is_exact else one for one in sketches]
    weight = np.ones(len(target)) if weight is None else weight
    sums = np.array([weight.sum(), *((term * weight).sum() for term in terms)])
    return _Totals(len(target), sums, moments, tuple(sketches), Counter())


def _totals(features: Features, predictor: Predictor, pieces: list[Piece]) -> _Totals:
    counts: Counter[str] = Counter()
    with np.errstate(all="ignore"):
        scored = _scored(features, predictor, pieces, counts)
        totals = map(partial(_scored_totals, predictor, features.layout), scored)
        return merge_in_tree(totals, _Totals.merge)._replace(counts=counts)


def _auc(negatives: Sketch, positives: Sketch) -> float | None:
    """The chance that a positive row outscores a negative one, ties counting half."""
    if not (negatives.rows and positives.rows):
        return None
    below, through = negatives.bounds_at(positives.values)
    # BLAS would round by its number of threads, and wake them.
    wins = np.multiply(positives.masses(), below + through, dtype=np.float64).sum()
    return float(wins) / (2.0 * negatives.rows * positives.rows)


def measure_model(
    model: Model,
    snapshot: Snapshot,
    is_scaled: bool,
    executor: Executor,
    weight: str | None = None,
    is_split_off: bool = False,
) -> Metrics:
    """Without `weight`, the model's weight column counts where the data has it. "" is none.

    In rows that were split off from the training data, a label that it lacks is rare and no error.
    """
    coding, trained_with = (
        TargetCoding(model.target, model.labels, skips_unknown=is_split_off),
        model.record.options.get("weight"),
    )
    if weight := trained_with if weight is None and trained_with in snapshot.fields else weight:
        refuse_as_features(model.scaler, None, weight)
        coding, _ = with_weights(snapshot, coding, weight, executor)
    features = Features.of(snapshot, model.scaler, is_scaled, coding)
    partitions = snapshot.partitions()
    amounts = [sum(piece.rows for piece in pieces) for pieces in partitions]
    results = executor.map(
        partial(_totals, features, model.predictor), partitions, "evaluate", amounts
    )
    total = merge_in_tree(results, _Totals.merge) if partitions else None
    if total is None or not total.rows:
        raise InputError(
            f"{snapshot.name} has no row with a value for the target {model.target!r}."
        )
    if not np.isfinite(total.sums).all():
        raise InputError(
            f"The model's errors on {snapshot.name} overflow float64. Check its values."
        )
    if not is_scaled:
        point_out_mostly_unseen(model.scaler, total.counts, snapshot.rows)
    if unknown := total.counts["unknown labels"]:
        warn(f"The metrics leave out {unknown:,} test rows whose label no training row has.")
    first, second = (total.sums[1:] / total.sums[0]).tolist()
    values: dict[str, float | None]
    if model.labels is None:
        std = total.target.std(0)
        values = {
            "mse": first,
            "rmse": math.sqrt(first),
            "mae": second,
            "r2": 1 - first / std**2 if std else None,
        }
    else:
        values = {"log_loss": first, "accuracy": second}
        values |= {"auc": _auc(*total.scores)} if total.scores else {}
    return Metrics(total.rows, values, total.counts["skipped"], total.counts["filled"])
