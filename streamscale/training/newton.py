"""Damped Newton steps, each judged on all rows. They finish what the mini-batches began."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from streamscale.training import candidates
from streamscale.training.inverse import Inverse
from streamscale.training.losses import HUBER_SIGMAS, MEDIAN_SIGMAS, Huber, LogLoss, Loss
from streamscale.training.objective import Measured, Objective, Probe
from streamscale.training.stopping import Evidence

_RETUNINGS = 20
_NEARLY_SEPARATED = 1000  # times the J of an exact fit
_SINGLE = 1e-10  # rounding above this is float32's


@dataclass
class Newton:
    """The search for the least J: `probe` says what to measure, and `learn` takes the answer.

    A pass measures J at several candidates, but its derivatives only at the lead. If another wins,
    the search stays where it is, and that one leads the next pass.
    """

    loss: Loss
    inverse: Inverse
    evidence: Evidence
    theta: np.ndarray  # where the search stands, which may be above `best`
    cost: float  # J there, less `constant`
    gradient: np.ndarray
    best: np.ndarray
    best_cost: float
    constant: float
    is_fresh: bool  # the derivatives are whole, and those of this loss
    rounding: float  # of the last pass
    first_rounding: float
    retunings: int  # how often Huber's threshold may still move
    step: np.ndarray = field(default_factory=lambda: np.empty(0))
    length: float = 1.0  # the multiple of the step that leads
    winner: np.ndarray | None = None  # a move that leads instead
    sensitivity: float = math.inf
    has_strayed: bool = False  # the last lead did not win
    was_rough: bool = False  # nor did the one before the last move
    needs_roots: bool = False

    @classmethod
    def at_origin(
        cls, objective: Objective, origin: Measured, epsilon: float, retunes: bool
    ) -> "Newton":
        """`origin` is the mean of `Meter.add_origin`. `retunes` lets Huber's threshold move."""
        assert origin.curvature is not None
        loss, zero, cost = objective.loss, np.zeros(objective.layout.size), float(origin.costs[0])
        known = origin.gradient.reshape(objective.layout.outputs, -1)
        gradient = np.pad(known, [(0, 0), (0, objective.layout.width - known.shape[1])])
        exact_fit = loss.exact_fit(cost + origin.constant, origin.rows) * objective.has_free_weights
        search = cls(
            loss,
            Inverse.at_origin(objective, origin.curvature, origin.rounding),
            Evidence(max(epsilon, 1e-13), cost + origin.constant, exact_fit),
            theta=zero,
            cost=cost,
            gradient=gradient.ravel(),
            best=zero,
            best_cost=cost,
            constant=origin.constant,
            is_fresh=origin.gradient.size == zero.size and not isinstance(loss, Huber),
            rounding=origin.rounding,
            first_rounding=origin.rounding,
            retunings=_RETUNINGS * retunes,
        )
        search._aim()
        return search

    @property
    def least_cost(self) -> float:
        return max(self.best_cost + self.constant, 0.0)

    @property
    def _scale(self) -> float:
        return self.loss.scale(max(self.cost + self.constant, self.evidence.exact_fit)) + 1e-300

    @property
    def _decrement(self) -> float:
        """How far the step would lower J, were J a parabola."""
        return abs(float(self.gradient @ self.step)) / 2

    @property
    def remaining(self) -> float:
        """How much further J is expected to fall, as a fraction of it."""
        expected = self._decrement if self.is_fresh else math.inf
        return min(expected, self.evidence.gap(self.least_cost)) / self._scale

    @property
    def _may_separate(self) -> bool:
        return isinstance(self.loss, LogLoss) and self.inverse.objective.has_free_weights

    @property
    def is_separated(self) -> bool:
        """Whether some weights could grow for ever, each time lowering J a little."""
        is_exact_fit = self.least_cost <= self.evidence.exact_fit
        return self._may_separate and (is_exact_fit or self.inverse.has_free_direction)

    @property
    def suits_float32(self) -> bool:
        has_digits = self._has_digits(self.theta, self.rounding, self._scale)
        return has_digits and self.rounding > _SINGLE and not self.needs_roots

    def _has_digits(self, theta: np.ndarray, rounding: float, scale: float) -> bool:
        """Whether J at θ survives the rounding of sums of products."""
        units = self.inverse.units
        size = self.evidence.start_cost + float(np.square(theta[: len(units)] * units).sum()) / 2
        return rounding * size <= min(self.evidence.epsilon, 1e-4) * scale

    @property
    def _gap(self) -> float:
        """The most that J is above its least, if the step causes no strain, or else infinity."""
        if not self.is_fresh or (self.rounding > _SINGLE and not self.suits_float32):
            return math.inf
        return self.inverse.doubt * (self._decrement + 1e-300)

    @property
    def _most_strain(self) -> float:
        if self.loss.is_quadratic:
            return 0.0
        return min(self.sensitivity * float(np.linalg.norm(self.step)), 1e30)

    def verdict(self, is_last: bool) -> str | None:
        """Why to stop, or None to go on."""
        # A step that is still due comes first, unless it is tiny or no epoch is left for it.
        is_due = not is_last and self._decrement > self.evidence.epsilon * self._scale / 1e4
        if self._most_strain <= 1 and not (is_due and self.inverse.is_exact):
            self.evidence.bound(self.cost + self.constant - self._gap)
        return self.evidence.verdict(self.least_cost, self._scale)

    def from_products(self, probe: Probe) -> Measured | None:
        """Squared loss is known at any θ from the first pass's sums, if they have the digits."""
        if not self.loss.is_quadratic or self.needs_roots or not self.inverse.is_exact:
            return None
        moves = probe.mix @ probe.bases - self.theta
        changes = moves @ self.inverse.gram + moves * self.inverse.objective.penalty
        costs = self.cost + np.vecdot(moves, self.gradient + changes / 2)
        if not self._has_digits(probe.theta(costs.argmin()), self.first_rounding, costs.min()):
            return None
        return Measured(1, costs, 0.0, self.first_rounding, self.gradient + changes[0])

    def probe(self, proposed: np.ndarray | None = None) -> Probe:
        """`proposed`, where mini-batch steps ended, takes the lead if it is given."""
        loss, inverse = self.loss, self.inverse
        if proposed is not None and not (loss.is_quadratic and inverse.is_exact):
            self.winner = proposed - self.theta
        # The bound on strain is too loose to go by where there are many weights.
        is_careful = self.winner is None and (inverse.is_exact or self.length > 1 or self.was_rough)
        strain = self._most_strain if is_careful else 0.0
        others = [] if self.winner is None else [self.winner]
        if strain > candidates.ROUGH:
            others = inverse.damped(self.gradient, candidates.DAMPINGS * loss.most_curvature)
        lengths = candidates.lengths(
            strain, not inverse.is_exact and (self.is_fresh or proposed is None)
        )
        lead = (1, self.length) if self.winner is None else (2, 1.0)
        if isinstance(loss, LogLoss) and self._may_separate:
            # Rows near this edge make less than a tenth of ε of J.
            slack = (
                0.1
                * min(self.evidence.epsilon, 1e-4)
                * self._scale
                / inverse.objective.layout.outputs
            )
            loss = replace(loss, edge=math.ceil(1 - math.log(slack)))
            if self.cost < _NEARLY_SEPARATED * self.evidence.exact_fit and not inverse.is_exact:
                others.append(self.theta)  # once every row is on its side, doubling θ does the rest
        return Probe(
            loss,
            np.array([self.theta, self.step, *others]),
            candidates.mix(lead, lengths, len(others)),
            is_step=True,
            with_curvature=not (loss.is_quadratic and self.is_fresh) or math.isinf(inverse.doubt),
            # Once J is nearly there, they hardly change.
            with_diagonals=not self.is_fresh or self._decrement > 0.001 * self._scale,
            as_root=self.needs_roots,
        )

    def learn(self, probe: Probe, found: Measured) -> None:
        """Move to the lead if it is nearly the best candidate."""
        costs, here = found.costs, float(found.costs[1])
        tolerance, gap = self.evidence.epsilon * self._scale, self._gap
        # Of several that fit exactly, the first has the smallest weights.
        best = int(np.maximum(costs, self.evidence.exact_fit - found.constant).argmin())
        gain = here - float(costs[best])
        if not self.inverse.is_exact:
            # An estimate serves for one pass. J may fall through it, which proves nothing.
            self.evidence.floor, gap = 0.0, gap + gain
        if probe.is_step and found.strain <= 1 and gain < self._gap + tolerance:
            self.evidence.bound(here + found.constant - max(gap, gain))
        is_comparable = (found.rounding, found.constant) == (self.rounding, self.constant)
        if costs[best] <= self.best_cost + 1e-3 * tolerance or not is_comparable:
            self.best, self.best_cost = probe.theta(best), float(costs[best])
        if not probe.is_step:  # only J was measured, so the search ends here
            self.theta, self.cost, self.is_fresh = self.best, self.best_cost, False
            return
        self.evidence.note(gain / tolerance, max(gain, self._decrement), self.inverse.is_exact)
        self.constant, self.rounding = found.constant, found.rounding
        slack = 0.3 if self.inverse.is_exact else 0.5
        is_good = costs[0] - costs[best] <= max(slack * gain, 0.1 * tolerance)
        was_plain = self.winner is None and self.length == 1
        is_usable = found.curvature is None or np.isfinite(found.curvature.block).all()
        if is_usable and (is_good or (self.has_strayed and costs[0] < here + tolerance)):
            self._move(probe, found)
            is_running = max(gap, self._gap) < tolerance and found.strain > 1 and was_plain
            self.length = candidates.SATURATING if is_running and self._may_separate else 1.0
            self.winner, self.was_rough, self.has_strayed = None, self.has_strayed, False
            return
        is_blocked = found.wall < 1 and gain < self._decrement * found.wall + tolerance
        if costs[0] > here + 100 * self._decrement:
            self.inverse.pairs = []  # the curvature is no longer what they saw
        elif found.gradient.size and self.is_fresh:
            self.inverse.remember(probe.theta(0) - self.theta, found.gradient - self.gradient)
        if is_blocked and was_plain and self.inverse.is_exact:
            self.winner = found.wall * self.step
        else:
            self.winner = probe.theta(best) - self.theta
        self.length, self.has_strayed = 1.0, True

    def _move(self, probe: Probe, found: Measured) -> None:
        theta = probe.theta(0)
        if self.is_fresh:
            self.inverse.remember(theta - self.theta, found.gradient - self.gradient)
        self.theta, self.cost, self.gradient = theta, float(found.costs[0]), found.gradient
        self.sensitivity, self.is_fresh = found.sensitivity, True
        if found.curvature is not None:
            self.inverse.take(found.curvature, found.rounding)
        self._aim()
        self._retune(found)

    def _retune(self, found: Measured) -> None:
        """Huber's threshold follows the spread of the residuals down."""
        loss, residuals = self.loss, found.residuals
        if not isinstance(loss, Huber) or residuals is None or not residuals.rows:
            return
        spread = float(residuals.quantiles(np.array([0.5]))[0]) / MEDIAN_SIGMAS
        threshold = max(HUBER_SIGMAS * spread, 1e-9)
        if threshold < 0.9 * loss.threshold and self.retunings:
            self.loss, self.retunings = Huber(threshold), self.retunings - 1
            self.is_fresh, self.inverse.pairs = False, []
            self.inverse.objective = self.inverse.objective.under(self.loss)
            self.evidence.forget()
        else:
            self.loss = replace(loss, tail=max(loss.tail / 4, 0.01))

    def _aim(self) -> None:
        self.theta = self.inverse.smallest(self.theta, self.gradient, self._scale)
        self.step = self.inverse.step(self.gradient)
        self.needs_roots |= self.inverse.is_ill_conditioned

    def finish(self, measure: Callable[[Probe], Measured], passes: int = 100) -> bool:
        """Search on. Gives whether the least J was reached."""
        while not (verdict := self.verdict(is_last=True)) and passes:
            probe, passes = self.probe(), passes - 1
            self.learn(probe, self.from_products(probe) or measure(probe))
        return verdict == "converged"
