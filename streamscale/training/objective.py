"""J, its gradient and its curvature, summed batch by batch."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from streamscale.statistics.quantiles import Sketch
from streamscale.training.batch import Batch, CodeSums, Layout, Weights
from streamscale.training.curvature import Curvature, measure_curvature
from streamscale.training.losses import Huber, Loss

_SKETCH_ERROR = 0.002


class Probe(NamedTuple):
    """What one pass measures: J at each candidate θ, and perhaps its derivatives at the first."""

    loss: Loss
    bases: np.ndarray
    mix: np.ndarray  # each row says how much of each base a candidate is
    is_step: bool = False  # the bases start with a θ and a step from it; gives the gradient too
    with_curvature: bool = False
    with_diagonals: bool = True  # the curvature's diagonal for the codes is measured too
    as_root: bool = False  # the curvature comes as its square root, with twice the digits

    @classmethod
    def at(cls, loss: Loss, *thetas: np.ndarray) -> "Probe":
        return cls(loss, np.array(thetas), np.eye(len(thetas)))

    def theta(self, candidate: int) -> np.ndarray:
        return self.mix[candidate] @ self.bases


@dataclass(frozen=True)
class Measured:
    """Sums over rows, until `Objective.mean` makes them means and adds the penalty."""

    rows: int
    costs: np.ndarray  # less `constant`
    constant: float = 0.0
    rounding: float = 0.0  # the relative precision of the arithmetic
    gradient: np.ndarray = field(default_factory=lambda: np.empty(0))
    curvature: Curvature | None = None
    sensitivity: float = 0.0  # the most strain that a step of length 1 can cause
    strain: float = 0.0
    wall: float = 1.0
    residuals: Sketch | None = None  # their absolute values, for Huber's threshold

    def merge(self, other: "Measured") -> "Measured":
        if not (self.rows and other.rows):
            return self if self.rows else other
        residuals = self.residuals
        if residuals is not None and other.residuals is not None:
            residuals = residuals.merge(other.residuals).thinned(_SKETCH_ERROR)
        return Measured(
            self.rows + other.rows,
            self.costs + other.costs,
            self.constant + other.constant,
            self.rounding,
            np.add(self.gradient, other.gradient, dtype=np.float64),
            self.curvature and other.curvature and self.curvature.merge(other.curvature),
            max(self.sensitivity, other.sensitivity),
            max(self.strain, other.strain),
            min(self.wall, other.wall),
            residuals,
        )


NOTHING = Measured(0, np.empty(0))


def total(parts: Iterable[Measured]) -> Measured:
    return reduce(Measured.merge, parts, NOTHING)


class Meter:
    """Sums derivatives over batches: those of the dense weights as `Measured`, the rest by code."""

    def __init__(self) -> None:
        self.dense, self.by_code = NOTHING, CodeSums()
        self._dtype = np.dtype(np.float64)  # of the batches, in which sums by code are sent back

    def add(
        self, batch: Batch, found: Measured, slopes: np.ndarray, bends: list[np.ndarray]
    ) -> None:
        rows = batch.weighted(slopes).reshape(-1, batch.rows)
        self.dense = self.dense.merge(replace(found, gradient=batch.dense_sums(rows)))
        if len(batch.codes):
            self.by_code.add(batch, [*rows, *bends])
            self._dtype = rows.dtype

    def add_origin(self, loss: Loss, batch: Batch) -> None:
        """At θ = 0, but with Σ x xᵀ for the curvature, whatever the loss.

        Codes that are not coupled are left out: they are dear, and the next pass measures them.
        """
        outputs = batch.layout.outputs
        zero = np.zeros((outputs, batch.rows) if outputs > 1 else batch.rows, batch.target.dtype)
        batch = batch if batch.layout.is_coupled else batch._replace(codes=[])
        found = measure_costs(
            loss, batch, [zero], curvature=measure_curvature(batch, None, False)[0]
        )
        self.add(batch, found, loss.slope(zero, batch.target), [])

    def total(self) -> Measured:
        gradient, curvature, rows = self.dense.gradient, self.dense.curvature, self.by_code.rows
        if curvature and len(rows) > len(gradient):
            diagonals = self.by_code.beside(curvature.diagonals.astype(self._dtype), len(gradient))
            curvature = replace(curvature, diagonals=diagonals)
        gradient = self.by_code.beside(gradient.astype(self._dtype)) if rows else gradient
        return replace(self.dense, gradient=gradient.ravel(), curvature=curvature)


def measure_costs(loss: Loss, batch: Batch, scores: Iterable[np.ndarray], **more: Any) -> Measured:
    target = batch.target
    costs = np.array([batch.total(loss.costs(each, target)) for each in scores])
    constant = 0.0 if (constants := loss.constants(target)) is None else batch.total(constants)
    return Measured(batch.rows, costs, constant, float(np.finfo(target.dtype).eps), **more)


def measure(probe: Probe, batches: Iterable[Batch], weights: Weights | None = None) -> Measured:
    """The sums that a probe asks for, of batches of one type. `weights` stand for its bases."""
    meter = Meter()
    for batch in (part for whole in batches for part in whole.parts()):
        weights = weights or batch.layout.arranged(probe.bases, batch.dense.dtype)
        _measure_batch(probe, batch, batch.scores(weights), meter)
    return meter.total()


def _measure_batch(probe: Probe, batch: Batch, bases: np.ndarray, meter: Meter) -> None:
    loss, target = probe.loss, batch.target

    def scores(amounts: np.ndarray) -> np.ndarray:
        terms = (
            base * amount for amount, base in zip(amounts.tolist(), bases, strict=True) if amount
        )
        return reduce(np.add, terms)

    first, bends = scores(probe.mix[0]), list[np.ndarray]()
    candidates = [first, *map(scores, probe.mix[1:])]
    if not probe.is_step:
        meter.dense = meter.dense.merge(measure_costs(loss, batch, candidates))
        return
    found: dict[str, Any] = {}
    if probe.with_curvature:
        curvatures = loss.curvature(first, target)
        found["curvature"], bends = measure_curvature(batch, curvatures, probe.as_root)
    if not loss.is_quadratic:
        step = bases[0], bases[1], target
        sensitivity = float((batch.lengths() * loss.sensitivity(first, target)).max())
        found |= {
            "strain": loss.strain(*step),
            "wall": loss.wall(*step),
            "sensitivity": sensitivity,
        }
    if isinstance(loss, Huber):
        found["residuals"] = sketch_of(np.abs(first - target), batch.weight, _SKETCH_ERROR / 4)
    costs = measure_costs(loss, batch, candidates, **found)
    meter.add(batch, costs, loss.slope(first, target), bends if probe.with_diagonals else [])


def whole_counts(weight: np.ndarray) -> np.ndarray:
    """Weights whose mean is about 1 as counts of rows, in proportion to within a millionth."""
    return np.maximum(np.rint(weight * 2.0**20), 1).astype(np.int64)


def sketch_of(values: np.ndarray, weight: np.ndarray | None, error: float, *exact: int) -> Sketch:
    """Of the finite values, as if each were repeated by its weight."""
    is_finite = np.isfinite(values)
    if weight is None or not is_finite.any():
        return Sketch.of(np.sort(values[is_finite]), error, *exact)
    counts = whole_counts(weight[is_finite])
    return Sketch.of_counted(values[is_finite].astype(np.float64), counts).thinned(error, *exact)


@dataclass(frozen=True)
class Objective:
    """J(θ) is the weighted mean loss of the rows, plus ½ Σ penalty · θ²."""

    loss: Loss
    layout: Layout
    penalty: np.ndarray  # of the weights in the curvature's block
    ridge: float  # the penalty of each code's weight
    # Of one output's weights. Keeps a constant's rounding noise from seeming a feature.
    least_units: np.ndarray | float = 0.0
    l2: float = 0.0  # the part of `ridge` that the user asked for

    def under(self, loss: Loss) -> "Objective":
        """The default ridge falls with Huber's threshold.

        No row pulls harder than that threshold, so a fixed ridge would cap every level's weight.
        """
        if not (self.ridge and isinstance(loss, Huber) and isinstance(self.loss, Huber)):
            return self
        ridge = self.l2 + (self.ridge - self.l2) * loss.threshold / self.loss.threshold
        is_code = np.arange(len(self.penalty)) >= self.layout.dense
        return replace(self, loss=loss, ridge=ridge, penalty=np.where(is_code, ridge, self.penalty))

    @property
    def has_free_weights(self) -> bool:
        """Whether the dense weights carry no penalty, and so may grow without end."""
        return not self.penalty[: self.layout.dense].any()

    def pull(self, theta: np.ndarray) -> np.ndarray:
        """The penalty's gradient. θ may have a row for each of several models."""
        dense, table = self.layout.dense, theta.reshape(-1, self.layout.width)
        pull = table * self.ridge
        pull[:, :dense] = table[:, :dense] * self.penalty[:dense]
        return pull.reshape(theta.shape)

    def gradient(
        self, batch: Batch, theta: np.ndarray, scores: np.ndarray, counts: np.ndarray | None = None
    ) -> np.ndarray:
        """On one batch, whose scores under θ are given. `counts` is as for `Batch.sums`."""
        gradient = self.pull(theta)
        gradient += batch.sums(self.loss.slope(scores, batch.target) / batch.rows, counts)
        return gradient

    def curvature_along(
        self, batch: Batch, scores: np.ndarray, direction: np.ndarray, moves: np.ndarray
    ) -> float:
        """J's second derivative on one batch, in a direction that moves its scores by `moves`."""
        bend = batch.total(self.loss.bend(scores, moves, batch.target))
        return bend / batch.rows + float(self.pull(direction) @ direction)

    def mean(self, sums: Measured, probe: Probe | None = None) -> Measured:
        """Of what `probe` measured, or of the origin. A J that is not finite becomes infinite."""
        if not sums.rows:
            return sums
        costs, gradient = sums.costs / sums.rows, sums.gradient / np.float64(sums.rows)
        if probe and (self.ridge or self.penalty.any()):
            pull = self.under(probe.loss).pull
            products = np.array([probe.bases @ pull(base) for base in probe.bases])
            pairs = probe.mix[:, :, None] * probe.mix[:, None]
            # A base that has overflowed must not spoil the candidates that have none of it.
            costs = costs + np.where(pairs, pairs * products, 0).sum(axis=(1, 2)) / 2
            gradient = gradient + pull(probe.theta(0)) if probe.is_step else gradient
        return replace(
            sums,
            costs=np.where(np.isfinite(costs), costs, np.inf),
            gradient=gradient,
            constant=sums.constant / sums.rows,
            curvature=sums.curvature and sums.curvature.times(1 / sums.rows),
        )
