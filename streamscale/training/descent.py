"""Mini-batch steps over one share of the data. This runs on the workers."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamscale.training.batch import Batch
from streamscale.training.curvature import pivots, solve_codes
from streamscale.training.objective import Measured, Meter, Objective, measure_costs

CURVE_POINTS = 32
_ROWS_FOR_INVERSE = 50  # for each feature; on fewer, inverting costs more than it gains
_PRIOR_ROWS = 32  # that hold a code back, so that its first few rows do not throw it about
_LONGEST_MOVE = 8  # of a score, where curvature can vanish


@dataclass
class Plain:
    """The textbook's θ ← θ − α∇J. θ may hold a row for each of several rates."""

    rate: float | np.ndarray
    batch_size: int

    def step(
        self, objective: Objective, theta: np.ndarray, batch: Batch, seen: Measured
    ) -> np.ndarray:
        """Change θ in place, and give the batch's scores from before."""
        scores = batch.scores(theta)
        # A short last batch gets a step to match, or its few rows would undo the epoch.
        length = self.rate * min(1.0, batch.rows / self.batch_size)
        theta -= length * objective.gradient(batch, theta, scores)
        return scores


@dataclass
class Preconditioned:
    """Steps along the gradient times the inverse of Σ x xᵀ over the rows so far."""

    rate: float | None  # the fraction of the way to each batch's minimum; None lets it fall
    rows_before: float = 0.0  # that each share of earlier rounds has seen
    _inverse: np.ndarray | None = None
    _inverted_at: int = 0
    _counts: np.ndarray | None = None  # the rows of each code so far, unless they are coupled

    def _direction(self, gradient: np.ndarray, objective: Objective, seen: Measured) -> np.ndarray:
        layout, sums = objective.layout, seen.curvature
        assert sums is not None
        width, table = sums.block.shape[1], gradient.reshape(layout.outputs, -1)
        is_due = seen.rows >= max(2 * self._inverted_at, _ROWS_FOR_INVERSE * width)
        if is_due and pivots(width) is None:
            products = sums.block / np.float64(seen.rows)
            # Later rows may vary where these do not.
            ridge = 1e-3 + width / seen.rows + 1e-4 * np.diag(products)
            self._inverse = np.linalg.inv(products + np.diag(objective.penalty[:width] + ridge))
            self._inverted_at = seen.rows
        direction = table.copy()
        if self._inverse is not None:
            direction[:, :width] = table[:, :width] @ self._inverse
        if self._counts is not None:
            ridge = objective.ridge + _PRIOR_ROWS / seen.rows
            solve_codes(layout, direction, self._counts / seen.rows, ridge, 1.0)
        return direction.ravel()

    def step(
        self, objective: Objective, theta: np.ndarray, batch: Batch, seen: Measured
    ) -> np.ndarray:
        scores, loss, layout = batch.scores(theta), objective.loss, objective.layout
        if self._counts is None and layout.cardinalities and not layout.is_coupled:
            self._counts = np.zeros(layout.width - layout.dense, theta.dtype)
        gradient = objective.gradient(batch, theta, scores, self._counts)
        direction = self._direction(gradient, objective, seen)
        moves = batch.scores(direction)
        bend = objective.curvature_along(batch, scores, direction, moves)
        if bend > 0:
            length = float(gradient @ direction) / bend
            if not loss.is_quadratic:
                length = min(length, _LONGEST_MOVE / (float(np.abs(moves).max()) + 1e-300))
            # Falling as 1/t makes θ a running average, as accurate as one pass can be.
            rate = self.rate or min(1.0, 1.5 * batch.rows / (self.rows_before + seen.rows))
            direction *= rate * length
            theta -= direction
        return scores


Optimizer = Plain | Preconditioned


class Descended(NamedTuple):
    theta: np.ndarray
    mean_theta: np.ndarray  # over the steps, if they are plain
    rows: int
    steps: int
    curve: np.ndarray  # the summed loss, and the rows, in each stretch of the share
    origin: Measured


def descend(
    objective: Objective,
    optimizer: Optimizer,
    start: np.ndarray,
    batches: Iterable[Batch],
    most_rows: int,
    with_origin: bool,
) -> Descended:
    """`with_origin` also sums J and its gradient at θ = 0, and x xᵀ."""
    theta, summed, curve = start.copy(), np.zeros_like(start), np.zeros((2, CURVE_POINTS))
    origin, rows, steps, loss = Meter(), 0, 0, objective.loss
    is_plain = isinstance(optimizer, Plain)
    for batch in batches:
        if with_origin:
            origin.add_origin(loss, batch)
        scores = optimizer.step(objective, theta, batch, origin.dense)
        found = measure_costs(loss, batch, [scores])
        if math.isfinite(cost := found.costs[0] + found.constant):
            curve[:, rows * CURVE_POINTS // most_rows] += cost, batch.rows
        if is_plain:
            summed += batch.rows * theta
        rows, steps = rows + batch.rows, steps + 1
    mean_theta = summed / rows if rows and is_plain else theta
    return Descended(theta, mean_theta, rows, steps, curve, origin.total())
