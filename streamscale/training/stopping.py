"""When training ends, and what may then be said of the model."""

from dataclasses import dataclass, field

import numpy as np

NEAR = 0.004  # a model that was not meant to reach the least J counts as converged this near it


_PATIENCE = 20  # passes without a gain, after which a search has stalled
_STALLED_NEAR = 0.001  # a search that can go no further has converged if it is this near


@dataclass
class Evidence:
    """The ε test: J has converged when it is shown to be within ε · J of its least value."""

    epsilon: float
    start_cost: float
    exact_fit: float  # the J below which every row is fitted
    floor: float = 0.0  # J cannot fall below this
    idle: float = 0.0  # passes since the last gain
    crept: float = 0.0  # what they gained together
    hope: float = 0.0  # the most that any of them promised

    def bound(self, floor: float) -> None:
        self.floor = max(self.floor, floor)

    def note(self, gain: float, hope: float, is_exact: bool) -> None:
        """`gain` is in units of ε · J. `hope` is what a pass gained, or was expected to.

        Approximate steps get more passes, and their small gains add up: they creep along a flat
        direction before they find its length.
        """
        self.crept = gain + (0.0 if is_exact else self.crept)
        if has_gained := self.crept > 1:
            self.crept = 0.0
        self.idle = 0.0 if has_gained else self.idle + (1 if is_exact else 0.5)
        self.hope = 0.0 if has_gained else max(self.hope, hope)

    def forget(self) -> None:
        """J itself has changed."""
        self.floor = self.idle = 0.0

    def gap(self, cost: float) -> float:
        return 0.0 if cost <= self.exact_fit else max(cost - self.floor, 0.0)

    def verdict(self, cost: float, scale: float) -> str | None:
        gap = self.gap(cost)
        if gap <= self.epsilon * scale:
            return "converged"
        is_near = gap <= _STALLED_NEAR * scale or cost <= 1e-14 * self.start_cost
        if is_near and self.idle >= _PATIENCE / (4 if self.epsilon > 1e-6 else 1):
            return "converged"
        if self.idle >= _PATIENCE:  # rows that creep toward separation can prevent any proof
            return "converged" if self.hope <= _STALLED_NEAR / 4 * scale else "stalled"
        return None


@dataclass
class Validation:
    """Keeps the model that does best on held-out data."""

    costs: list[float] = field(default_factory=list)
    kept: np.ndarray | None = None
    kept_epoch: int = 0
    idle: int = 0  # epochs in a row that fitted the training data better, but not this

    def note(
        self, theta: np.ndarray, cost: float, gain: float, tolerance: float, has_moved: bool
    ) -> None:
        """`gain` is over the kept model. An epoch that has not moved J says nothing of overfit."""
        self.costs.append(cost)
        is_first = self.kept is None
        if is_first or gain >= 0:
            self.kept, self.kept_epoch = theta, len(self.costs)
        self.idle = 0 if is_first or gain >= tolerance else self.idle + has_moved

    @property
    def is_over(self) -> bool:
        return self.idle >= 2


def excess(cost: float, least: float, scale: float) -> float:
    """How much further J could fall, as a fraction of it."""
    return min(max(cost - least, 0.0) / (scale + 1e-300), 1.0)
