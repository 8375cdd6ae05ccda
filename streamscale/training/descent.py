"""Mini-batch steps over one share of the data. This runs on the workers."""

import math
from collections import Counter
from typing import NamedTuple

import numpy as np

from streamscale.sources.dataset import Piece
from streamscale.training.arithmetic import arithmetic
from streamscale.training.curvature import Preconditioner
from streamscale.training.problem import Problem

CURVE_POINTS = 32


def plain_step(
    problem: Problem, theta: np.ndarray, rate: float | np.ndarray, batch: np.ndarray
) -> np.ndarray:
    """θ ← θ − α∇J, in place; gives the batch's summed loss. θ may hold a row for each rate."""
    rows, target = batch[:-1], batch[-1]
    scores = theta @ rows
    gradient = problem.loss.slope(scores, target) @ rows.T / len(target) + problem.penalty * theta
    # A short last batch gets a step to match, or its few rows would undo the epoch.
    theta -= rate * min(1.0, len(target) / min(problem.batch_size, problem.rows)) * gradient
    return problem.loss.total(scores, target)


class Plain(NamedTuple):
    rate: float

    def step(
        self, problem: Problem, theta: np.ndarray, batch: np.ndarray, seen: int, share_rows: int
    ) -> float:
        return float(plain_step(problem, theta, self.rate, batch))


class Guided(NamedTuple):
    """Preconditioned steps. With an anchor they are variance-reduced (SVRG, Johnson and Zhang).

    A batch then supplies only the change in the gradient since the anchor, and the gradient of all
    the data supplies the rest. So ordered data cannot pull θ toward its latest rows.
    """

    precondition: Preconditioner
    rate: float | None  # the user's; None chooses each step
    anchor: np.ndarray | None = None
    anchor_gradient: np.ndarray | None = None
    travel: float = 1.0  # what the step sizes over a share add up to, with an anchor
    seen_before: float = 0.0  # rows, in earlier rounds of the first epoch

    def step(
        self, problem: Problem, theta: np.ndarray, batch: np.ndarray, seen: int, share_rows: int
    ) -> float:
        rows, target, loss, count = batch[:-1], batch[-1], problem.loss, batch.shape[1]
        scores = theta.astype(rows.dtype) @ rows
        slope = loss.slope(scores, target)
        if self.anchor is None:
            gradient = rows @ slope / count + problem.penalty * theta
            # Falling as 1/t makes θ a running average, as accurate as one pass can be.
            rate = min(1.0, 1.5 * count / (self.seen_before + seen + count))
        else:
            slope -= loss.slope(self.anchor.astype(rows.dtype) @ rows, target)
            gradient = (
                rows @ slope / count
                + problem.penalty * (theta - self.anchor)
                + self.anchor_gradient
            )
            rate = min(1.0, self.travel * count / share_rows)
        direction = self.precondition(gradient)
        if self.rate is None:
            # Never past this batch's own minimum, which an outlier brings very close.
            change, weights = direction.astype(rows.dtype) @ rows, loss.curvature(scores, target)
            bend = float(change @ (change if weights is None else change * weights)) / count
            descent = float(gradient @ direction)
            theta -= (descent / bend if rate * bend > descent > 0 else rate) * direction
        else:
            theta -= self.rate * min(1.0, count / min(problem.batch_size, share_rows)) * direction
        return float(loss.total(scores, target))


class Share(NamedTuple):
    pieces: list[Piece]
    seed: tuple[int, ...]


class Descended(NamedTuple):
    theta: np.ndarray
    mean_theta: np.ndarray  # over the steps
    rows: int
    steps: int
    curve: np.ndarray  # the summed loss, and the rows, in each stretch of the share
    counts: Counter[str]


def descend(problem: Problem, method: Plain | Guided, start: np.ndarray, share: Share) -> Descended:
    theta, summed, curve = start.copy(), np.zeros_like(start), np.zeros((2, CURVE_POINTS))
    share_rows, seen, steps = sum(piece.rows for piece in share.pieces), 0, 0
    rng = np.random.default_rng(share.seed)
    counts: Counter[str] = Counter()
    with arithmetic():
        for batch in problem.stream.mini_batches(share.pieces, problem.batch_size, rng, counts):
            count, stretch = batch.shape[1], seen * CURVE_POINTS // share_rows
            total = method.step(problem, theta, batch, seen, share_rows)
            curve[0, stretch] += total
            curve[1, stretch] += count
            summed += count * theta
            seen, steps = seen + count, steps + 1
            if not math.isfinite(total):
                theta[:] = summed[:] = np.nan
                break
    return Descended(theta, summed / seen if seen else theta, seen, steps, curve, counts)
