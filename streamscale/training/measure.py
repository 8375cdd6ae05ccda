"""The pass that measures J and its gradient exactly, at several θ, and samples the curvature."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from streamscale import arrays
from streamscale.executors.base import Executor
from streamscale.sources.dataset import Piece
from streamscale.statistics.quantiles import Sketch
from streamscale.training.arithmetic import arithmetic
from streamscale.training.curvature import curvature_sum
from streamscale.training.losses import Huber
from streamscale.training.problem import Problem

_SKETCH_ERROR = 0.002


class Measured(NamedTuple):
    """Sums over rows. `costs` and `gradients` are for each θ; the rest is at the first."""

    rows: int
    costs: np.ndarray
    gradients: np.ndarray
    curvature: np.ndarray | float
    residuals: Sketch  # their sizes, for Huber's threshold

    def merge(self, other: "Measured") -> "Measured":
        return Measured(
            self.rows + other.rows,
            self.costs + other.costs,
            self.gradients + other.gradients,
            self.curvature + other.curvature,
            self.residuals.merge(other.residuals).thinned(_SKETCH_ERROR),
        )


class Sampling(NamedTuple):
    share: float  # of the rows
    probes: np.ndarray  # random directions, one in each row, along which rows are sized


def _scores(directions: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """One direction at a time: a product of matrices this thin spends its time packing them."""
    scores = arrays.allocate(len(directions) * rows.shape[1], rows.dtype).reshape(
        len(directions), -1
    )
    for direction, own in zip(directions, scores, strict=True):
        np.matmul(direction, rows, out=own)
    return scores


def _sampled_curvature(
    rows: np.ndarray, weights: np.ndarray | None, sampling: Sampling, rng: np.random.Generator
) -> np.ndarray:
    """Rows are drawn by how much they add, so that outliers and rare categories are not missed."""
    if sampling.share >= 1:
        return curvature_sum(rows, weights)
    sizes = _scores(sampling.probes, rows)
    sizes *= sizes
    if weights is not None:
        sizes *= weights
    shares = sampling.share / (len(sizes) + 1)  # a part of the sample for each probe, one for all
    chances = shares / (sizes.mean(axis=1) + 1e-300) @ sizes
    chances += shares
    drawn = np.flatnonzero(rng.random(len(chances)) < chances)
    stands_for = 1 / np.minimum(1, chances[drawn])
    return curvature_sum(
        rows.take(drawn, axis=1), stands_for if weights is None else stands_for * weights[drawn]
    )


def _measure(
    problem: Problem,
    thetas: np.ndarray,
    sampling: Sampling | None,
    task: tuple[list[Piece], float, tuple[int, ...]],
) -> Measured:
    pieces, enough_rows, seed = task
    loss, rng = problem.loss, np.random.default_rng(seed)
    stream = replace(problem.stream, dtype=np.float64)
    total = Measured(0, np.zeros(len(thetas)), np.zeros_like(thetas), 0.0, Sketch.empty())
    with arithmetic():
        for matrix in stream.ahead(stream.in_order(pieces, Counter())):
            rows, target = matrix[:-1], matrix[-1]
            if not len(target):
                continue
            scores = _scores(thetas, rows)
            curvature: np.ndarray | float = 0.0
            residuals = Sketch.empty()
            if sampling:
                curvature = _sampled_curvature(
                    rows, loss.curvature(scores[0], target), sampling, rng
                )
            if isinstance(loss, Huber):
                sizes = np.abs(scores[0] - target)
                residuals = Sketch.of(np.sort(sizes[np.isfinite(sizes)]), _SKETCH_ERROR / 4)
            costs = np.array([loss.total(own, target) for own in scores])
            gradients = np.array([rows @ loss.slope(own, target) for own in scores])
            total = total.merge(Measured(len(target), costs, gradients, curvature, residuals))
            if total.rows > enough_rows:
                break
    return total


def measure(
    problem: Problem,
    partitions: Sequence[list[Piece]],
    thetas: np.ndarray,
    executor: Executor,
    epoch: int,
    stage: str,
    probes: np.ndarray | None = None,
    head: float = 1.0,
) -> Measured:
    """The sums turned into means, and the penalty added.

    `probes` asks for the curvature. `head` is the share of each partition that must be read.
    """
    problem = problem.with_spare_core(len(partitions) < executor.slots)
    rows = [head * sum(piece.rows for piece in pieces) for pieces in partitions]
    tasks = [(pieces, rows[n], (problem.seed, epoch, n, 1)) for n, pieces in enumerate(partitions)]
    share = problem.sample_rows / min(problem.rows, max(sum(rows), 1))
    sampling = None if probes is None else Sampling(share, probes)
    results = executor.map(partial(_measure, problem, thetas, sampling), tasks, stage, rows)
    total = reduce(Measured.merge, results)
    count = max(total.rows, 1)
    return total._replace(
        costs=total.costs / count + thetas**2 @ problem.penalty / 2,
        gradients=total.gradients / count + thetas * problem.penalty,
        curvature=total.curvature / count,
    )


def _head_curvature(problem: Problem, wanted: int, piece: Piece) -> tuple[np.ndarray, int]:
    stream = replace(problem.stream, dtype=np.float64)
    total, seen = np.zeros(1), 0
    with arithmetic():
        for matrix in stream.in_order([piece], Counter(), min(wanted, stream.span_rows)):
            rows, target = matrix[:-1, : wanted - seen], matrix[-1, : wanted - seen]
            weights = problem.loss.curvature(np.zeros(len(target)), target)
            total = total + curvature_sum(rows, weights)
            if (seen := seen + len(target)) == wanted:
                break
    return total, seen


def first_curvature(problem: Problem, pieces: Sequence[Piece], executor: Executor) -> np.ndarray:
    """From the first rows of a few pieces: quick, and good enough for the first epoch."""
    chosen = pieces[:: -(-len(pieces) // 4)]
    wanted = min(problem.sample_rows, 4 * problem.stream.buffer_rows) // len(chosen) + 1
    found = list(executor.map(partial(_head_curvature, problem, wanted), chosen, "sample"))
    return sum((curvature for curvature, _ in found), np.zeros(1)) / max(
        1, sum(rows for _, rows in found)
    )
