"""The inverse of J's curvature: exact, or a preconditioner that L-BFGS corrects."""

import math
from dataclasses import dataclass, field

import numpy as np

from streamscale.training.curvature import Curvature, pivots, solve_codes
from streamscale.training.factors import Definite, LowRank, Spectrum
from streamscale.training.objective import Objective

_PAIRS = (5, 30)  # that L-BFGS remembers, at least and at most
_PAIR_VALUES = 1 << 22  # where even the fewest pairs have more, they are kept in float32


@dataclass
class Inverse:
    objective: Objective
    gram: np.ndarray  # the mean of x xᵀ, shaped like the curvature's block
    units: np.ndarray  # of the block: each feature's root mean square
    block: Spectrum | Definite | LowRank
    diagonals: np.ndarray
    pairs: list[np.ndarray] = field(default_factory=list)  # each a move, and the gradient's change

    @classmethod
    def at_origin(cls, objective: Objective, gram: Curvature, rounding: float) -> "Inverse":
        layout = objective.layout
        gram = gram.for_each_output(layout)
        squares = gram.block_diagonal
        units = np.maximum(
            np.sqrt(np.where(squares > 0, squares, 1)),
            np.resize(objective.least_units, len(squares)),
        )
        first = gram.times(objective.loss.most_curvature / layout.outputs)
        block = _factored(objective, first, units, rounding)
        diagonals = np.zeros((layout.outputs, layout.width))
        diagonals[:, : first.diagonals.size // layout.outputs] = first.diagonals
        return cls(objective, gram.block, units, block, diagonals)

    def take(self, curvature: Curvature, rounding: float) -> None:
        self.block = _factored(self.objective, curvature, self.units, rounding)
        if curvature.diagonals.size:  # perhaps without the codes
            self.diagonals[:, : curvature.diagonals.shape[1]] = curvature.diagonals

    def remember(self, move: np.ndarray, change: np.ndarray) -> None:
        room = _PAIR_VALUES // (2 * len(move))
        pair = np.array([move, change], np.float32 if room < _PAIRS[0] else np.float64)
        if not self.is_exact and 0 < pair[0] @ pair[1] < math.inf:
            most = min(max(room, _PAIRS[0]), _PAIRS[1])
            self.pairs = [*self.pairs[1 - most :], pair]

    @property
    def is_exact(self) -> bool:
        return self.objective.layout.is_coupled and not isinstance(self.block, LowRank)

    @property
    def doubt(self) -> float:
        """How many times the expected fall of J the true one may be."""
        if isinstance(self.block, LowRank):
            return 1e4  # it may miss a flat direction
        if isinstance(self.block, Spectrum) and not self.block.is_resolved:
            return math.inf
        return 2 if self.is_exact else 1000

    @property
    def is_ill_conditioned(self) -> bool:
        return isinstance(self.block, Spectrum) and self.block.is_ill_conditioned

    @property
    def has_free_direction(self) -> bool:
        return isinstance(self.block, Spectrum) and self.block.has_free_direction(self.gram)

    def _blocks(self, vector: np.ndarray) -> np.ndarray:
        """A view of the parts of a vector that the block applies to, one in each row."""
        layout = self.objective.layout
        return vector.reshape(1 if layout.is_coupled else layout.outputs, -1)[:, : len(self.units)]

    def smallest(self, theta: np.ndarray, gradient: np.ndarray, scale: float) -> np.ndarray:
        """The θ with the smallest weights that fits as well."""
        if not isinstance(self.block, Spectrum):
            return theta
        theta, layout = theta.copy(), self.objective.layout
        parts = self._blocks(theta)
        idle = self.block.idle_directions(parts[0], self._blocks(gradient)[0], self.gram, scale)
        if idle.size:
            sizes = self.units.copy()
            sizes[layout.dense - 1 :: layout.width] = 0  # an intercept may be of any size
            parts -= (idle @ np.linalg.lstsq(idle * sizes[:, None], (parts * sizes).T, 1e-6)[0]).T
        return theta

    def _solve(self, gradient: np.ndarray) -> np.ndarray:
        layout = self.objective.layout
        if layout.is_coupled:
            return self.block.solve(gradient)
        table = gradient.reshape(layout.outputs, -1).copy()
        dense, (sums, codes) = table[:, : layout.dense], np.hsplit(self.diagonals, [layout.dense])
        masses = sums[:, -1] + 1e-300
        # Labels share the block, but each has its curvature around a centre of its own.
        shifts = sums / masses[:, None] - sums.sum(axis=0) / masses.sum()
        shifts[:, -1] = 0
        dense[:] = self.block.solve(dense - shifts * dense[:, -1:])
        dense /= np.maximum(masses / masses.mean(), 1e-6)[:, None]
        dense[:, -1] -= np.vecdot(shifts, dense)
        solve_codes(layout, table, codes, self.objective.ridge, masses)
        # Adding one amount to every label's score changes nothing but the penalty.
        return (table - table.mean(axis=0) if layout.outputs > 1 else table).ravel()

    def step(self, gradient: np.ndarray) -> np.ndarray:
        """Newton's step. L-BFGS's two loops make it agree with each remembered pair."""
        amounts = []
        for move, change in reversed(self.pairs):
            amounts.append(move @ gradient / (move @ change))
            gradient = gradient - amounts[-1] * change
        direction = self._solve(gradient)
        if self.pairs:
            move, change = self.pairs[-1]  # diagonals count what columns share several times
            direction *= min(move @ change / (change @ self._solve(change)), 1)
        for (move, change), amount in zip(self.pairs, reversed(amounts), strict=True):
            direction = direction + (amount - change @ direction / (move @ change)) * move
        return -direction

    def damped(self, gradient: np.ndarray, dampings: np.ndarray) -> list[np.ndarray]:
        if not isinstance(self.block, Spectrum) or not self.is_exact:
            return []
        return list(self.block.damped(gradient, self.gram, dampings))


def _factored(
    objective: Objective, curvature: Curvature, units: np.ndarray, rounding: float
) -> Spectrum | Definite | LowRank:
    sums = curvature.block, objective.penalty, units
    if pivots(len(units)) is not None:
        return LowRank.of(*sums)
    if curvature.is_root:
        return Spectrum.of_root(*sums)
    is_solved_once = objective.loss.is_quadratic and objective.layout.is_coupled
    definite = Definite.of(*sums, rounding) if is_solved_once else None
    return definite or Spectrum.of_products(*sums, rounding)
