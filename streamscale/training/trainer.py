"""Training as epochs over the executor.

An epoch of mini-batch steps goes in rounds. In a round, each share of the data descends from the
same θ, and the results are averaged. J is then measured on all rows.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from streamscale.core.errors import TrainingError
from streamscale.options import TrainOptions
from streamscale.storage import Location
from streamscale.training import checkpoint, stopping
from streamscale.training.arithmetic import arithmetic
from streamscale.training.descent import CURVE_POINTS, Optimizer, Plain, Preconditioned
from streamscale.training.losses import Loss
from streamscale.training.newton import Newton
from streamscale.training.objective import NOTHING, Measured, Probe
from streamscale.training.passes import Passes, Share, rows_in
from streamscale.training.stream import shuffled_pieces

DEFAULT_EPOCHS = 100
SHARE_ROWS = (1 << 18, 1 << 24)  # enough to descend on; few enough to checkpoint often
_SHARE_VALUES = 1 << 24  # as much work as a share needs, however few rows that is
_LANES = 64  # shares in a round, unless the cluster runs more at once
_NOISE = 0.1  # a rise of J that mini-batches at a fixed rate can cause without diverging
_FLOAT32_EPOCHS = 5  # a problem that takes more is hard enough to need the digits


@dataclass
class State:
    """All that training carries from one round to the next."""

    loss: Loss  # under which `history` ends
    theta: np.ndarray  # where the next round starts
    mean_theta: np.ndarray  # over the last round's steps
    model: np.ndarray
    lanes: int
    origin: Measured = NOTHING
    newton: Newton | None = None
    validation: stopping.Validation = field(default_factory=stopping.Validation)
    rounds_done: int = 0  # in this epoch
    steps: int = 0
    start_cost: float = 0.0
    cost: float = 0.0  # of `model`
    remaining: float = 0.0  # how much further J could fall, as a fraction of it
    is_separated: bool = False
    history: list[float] = field(default_factory=list)
    curve: list[tuple[float, float]] = field(default_factory=list)
    counts: dict[str, int] = field(default_factory=dict)
    stop: str | None = None


@dataclass
class Trainer:
    passes: Passes
    options: TrainOptions
    validation: Passes | None = None
    checkpoint: Location | None = None

    @property
    def _is_plain(self) -> bool:
        return self.options.optimizer == "plain"

    def train(self) -> State:
        with arithmetic():
            state = (self.checkpoint and checkpoint.load(self.checkpoint)) or self._start()
            while state.stop is None:
                rounds = self._rounds(state) if self._is_plain or not state.history else []
                if state.rounds_done < len(rounds):
                    self._descend(state, rounds)
                else:
                    self._end_epoch(state)
                if self.checkpoint:
                    checkpoint.save(self.checkpoint, state)
        return state

    def _start(self) -> State:
        objective = self.passes.problem.objective
        zero = np.zeros(objective.layout.size)
        lanes = 1 if self._is_plain else max(_LANES, self.passes.executor.slots)
        return State(objective.loss, zero, zero, zero, lanes)

    def _rounds(self, state: State) -> list[list[Share]]:
        """The pieces in a new order for each epoch, dealt into shares."""
        epoch, problem = len(state.history), self.passes.problem
        pieces = shuffled_pieces(self.passes.pieces(problem.stream.dtype), problem.seed, epoch)
        rows, height = rows_in(pieces), problem.stream.features.height
        least = max(min(SHARE_ROWS[0], _SHARE_VALUES // height), 64 * len(state.theta) // height)
        count = max(min(rows // least, state.lanes), -(-rows // SHARE_ROWS[1]), 1)
        count = min(count, len(pieces) // 2 if len(pieces) >= 8 else len(pieces))
        shares = [Share(pieces[n::count], (problem.seed, epoch, n)) for n in range(count)]
        rounds = -(-count // state.lanes)
        return [shares[number::rounds] for number in range(rounds)]

    def _optimizer(self, state: State, rounds: list[list[Share]]) -> Optimizer:
        rate, problem = self.options.learning_rate, self.passes.problem
        if self._is_plain:
            return Plain(rate or 0.0, min(problem.batch_size, problem.rows))
        return Preconditioned(rate, state.rounds_done * problem.rows / sum(map(len, rounds)))

    def _descend(self, state: State, rounds: list[list[Share]]) -> None:
        shares, epoch = rounds[state.rounds_done], len(state.history)
        optimizer, stage = self._optimizer(state, rounds), f"epoch {epoch + 1}"
        sums, curve, rows = np.zeros((2, len(state.theta))), np.zeros((2, CURVE_POINTS)), 0
        for found, counts in self.passes.descend(shares, optimizer, state.theta, not epoch, stage):
            for summed, theta in zip(sums, (found.theta, found.mean_theta), strict=True):
                summed += np.float64(found.rows) * theta
            curve, rows = curve + found.curve, rows + found.rows
            state.origin, state.steps = state.origin.merge(found.origin), state.steps + found.steps
            if not epoch:
                state.counts = dict(Counter(state.counts) + counts)
        if rows:
            state.theta, state.mean_theta = sums / rows
        for stretch in np.flatnonzero(curve[1] > curve[1].max() / 4).tolist():  # not a stub
            position = epoch + (state.rounds_done + stretch / CURVE_POINTS) / len(rounds)
            state.curve.append((position, float(curve[0, stretch] / curve[1, stretch])))
        state.rounds_done += 1
        if self.options.learning_rate and not np.isfinite(state.theta).all():
            raise self._diverged(state, "stopped being finite")

    def _search(self, state: State) -> Newton:
        """Made from the first epoch's sums."""
        if state.newton is None:
            objective = self.passes.problem.objective
            origin = objective.mean(state.origin)
            assert origin.curvature is not None
            sums = origin.costs + origin.constant, origin.gradient, origin.curvature.block
            if not all(np.isfinite(part).all() for part in sums):
                raise TrainingError("J is not finite: some values are too large. Check the scaler.")
            state.newton = Newton.at_origin(
                objective, origin, self.options.epsilon, not self._is_plain
            )
            state.start_cost = state.cost = state.newton.evidence.start_cost
            state.counts = dict(Counter(state.counts) + self.passes.tiled_counts)
            state.origin = NOTHING
        return state.newton

    def _measure(self, state: State, probe: Probe) -> Measured:
        newton, epoch = self._search(state), len(state.history)
        is_easy = newton.suits_float32 and (epoch < _FLOAT32_EPOCHS or not newton.inverse.is_exact)
        dtype = (
            np.float32
            if is_easy and not (probe.loss.is_quadratic and newton.inverse.is_exact)
            else np.float64
        )
        return newton.from_products(probe) or self.passes.measure(
            probe, f"measure {epoch + 1}", dtype
        )

    def _end_epoch(self, state: State) -> None:
        newton = self._search(state)
        before, is_last = (
            state.cost,
            len(state.history) + 1 >= (self.options.epochs or DEFAULT_EPOCHS),
        )
        if self._is_plain:
            self._take_plain(state)
        else:
            self._take_newton(state, newton, is_last)
        state.history.append(state.cost)
        state.rounds_done = 0
        is_slow = before - state.cost < self.options.epsilon * state.loss.scale(state.cost)
        if self.validation is not None:
            self._validate(state, self.validation, has_moved=not is_slow)
        if self._is_plain:
            if is_slow or state.cost <= state.loss.exact_fit(
                state.start_cost, self.passes.problem.rows
            ):
                state.stop = "stalled"  # until it is shown to be near the least J
        elif self.options.epsilon:
            state.stop = newton.verdict(is_last)
        state.stop = state.stop or ("validation" if state.validation.is_over else None)
        state.stop = state.stop or ("epochs" if is_last else None)
        if state.stop:
            self._conclude(state, newton)

    def _take_newton(self, state: State, newton: Newton, is_last: bool) -> None:
        is_first = not state.history
        usable = is_first and np.isfinite(state.theta).all()
        probe = newton.probe(state.theta if usable else None)
        if is_first and is_last and not newton.inverse.is_exact:
            probe = probe._replace(is_step=False)  # no step follows, and one pass proves nothing
        found = self._measure(state, probe)
        if is_first and self.options.learning_rate:
            at_end = self._measure(state, Probe.at(probe.loss, state.theta))
            self._refuse_rise(state, float(at_end.costs[0]) + at_end.constant, False)
        newton.learn(probe, found)
        state.loss, state.model, state.steps = probe.loss, newton.best, state.steps + 1
        is_rounding = math.isclose(newton.least_cost, state.cost, rel_tol=1e-6)  # no rise
        state.cost = min(newton.least_cost, state.cost) if is_rounding else newton.least_cost

    def _take_plain(self, state: State) -> None:
        thetas = np.array([state.theta, state.mean_theta])  # the mean is free of most noise
        found = self._measure(state, Probe.at(state.loss, *thetas))
        costs, problem = found.costs + found.constant, self.passes.problem
        noise = _NOISE if problem.batch_size < problem.rows else 1e-9
        allowed = noise * (state.loss.scale(state.cost) + 1e-12 * state.start_cost)
        self._refuse_rise(state, float(costs[0]), costs.min() > state.cost + allowed)
        if costs.min() < state.cost:
            state.model, state.cost = thetas[costs.argmin()], float(costs.min())

    def _refuse_rise(self, state: State, cost: float, has_risen: bool) -> None:
        if has_risen or cost > 10 * state.start_cost + 1e-300:
            unit = self.passes.problem.cost_unit
            raise self._diverged(state, f"rose from {state.cost * unit:.4g} to {cost * unit:.4g}")

    def _diverged(self, state: State, what: str) -> TrainingError:
        rate = self.options.learning_rate or 0.0
        return TrainingError(
            f"J {what} in epoch {len(state.history) + 1}, so no model was saved. --learning-rate "
            f"{rate:g} is too large: try {min(rate / 10, 0.1):g}, or find one with `sweep`."
        )

    def _validate(self, state: State, passes: Passes, has_moved: bool) -> None:
        # The kept θ is measured again, since Huber's threshold may have moved.
        kept = state.model if state.validation.kept is None else state.validation.kept
        found = passes.measure(Probe.at(state.loss, state.model, kept), "validate")
        if not found.rows:
            raise TrainingError(f"{passes.snapshot.name} has no row with a target to validate on.")
        cost, gain = float(found.costs[0]) + found.constant, float(found.costs[1] - found.costs[0])
        tolerance = self.options.epsilon * state.loss.scale(cost)
        state.validation.note(state.model, cost, gain, tolerance, has_moved)

    def _conclude(self, state: State, newton: Newton) -> None:
        """Settle which model is saved, and say truly how near the least J it is."""
        has_arrived, least = state.stop == "converged", state.cost
        state.remaining = min(newton.remaining, 1.0)
        if self._is_plain:
            has_arrived = newton.finish(partial(self.passes.measure, stage="least J"))
            least = newton.least_cost
        kept = state.validation.kept
        is_earlier = kept is not None and not np.array_equal(kept, state.model)
        if kept is not None and is_earlier:
            found = self.passes.measure(Probe.at(state.loss, kept), "measure")
            state.model, state.cost = kept, float(found.costs[0]) + found.constant
        if self._is_plain or is_earlier:
            scale = state.loss.scale(state.cost) + 1e-12 * state.start_cost
            state.remaining = stopping.excess(state.cost, least, scale)
            is_near = has_arrived and state.remaining < max(stopping.NEAR, self.options.epsilon)
            is_done = state.stop != "epochs" or state.remaining < self.options.epsilon
            if is_near and is_done:
                state.stop = "converged"
            elif is_earlier:
                state.stop = "validation"
        state.is_separated, state.newton = newton.is_separated, None
