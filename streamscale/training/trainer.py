"""Training as rounds over the executor, and the test that ends it.

An epoch is one pass of mini-batch steps, in rounds, and then one pass that measures J exactly.
In a round, each share of the data descends from the same θ, and the results are averaged.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from streamscale.errors import TrainingError
from streamscale.executors.base import Executor
from streamscale.options import Training
from streamscale.sources.dataset import Dataset, Piece
from streamscale.storage import Location
from streamscale.training.arithmetic import arithmetic
from streamscale.training.curvature import Preconditioner, preconditioner
from streamscale.training.descent import CURVE_POINTS, Guided, Plain, Share, descend
from streamscale.training.features import Features
from streamscale.training.losses import HUBER_SIGMAS, MEDIAN_SIGMAS, Huber, Squared, loss_named
from streamscale.training.measure import Measured, first_curvature, measure
from streamscale.training.problem import Problem
from streamscale.training.state import State
from streamscale.training.stream import shuffled_pieces

DEFAULT_EPOCHS = 100
SHARE_ROWS = (1 << 18, 1 << 24)  # enough to descend on; few enough to checkpoint often
_LANES = 64  # shares in a round, unless the cluster runs more at once
_REACHES = (1.0, 0.5, 0.125, 2.0)  # J is measured at these multiples of an epoch's move
_ESTIMATED_ROWS = 1 << 22
_NOISE = 0.1  # a rise of J that mini-batches at a fixed rate can cause without diverging


@dataclass
class Trainer:
    problem: Problem
    dataset: Dataset
    options: Training
    executor: Executor
    validation: tuple[Dataset, Features] | None = None
    checkpoint: Location | None = None

    @property
    def _is_plain(self) -> bool:
        return self.options.optimizer == "plain"

    def train(self) -> State:
        with arithmetic():
            state = (self.checkpoint and State.load(self.checkpoint)) or self._start()
            while state.stop is None:
                self._use_threshold(state)
                rounds = self._rounds(state)
                if state.rounds_done < len(rounds):
                    self._descend(state, rounds)
                else:
                    self._end_epoch(state)
                if self.checkpoint:
                    state.save(self.checkpoint)
        return state

    def _use_threshold(self, state: State) -> None:
        self.problem = replace(self.problem, loss=loss_named(self.options.loss, state.threshold))

    def _start(self) -> State:
        zero = np.zeros(len(self.problem.penalty))
        curvature = (
            zero
            if self._is_plain
            else first_curvature(self.problem, self.dataset.pieces, self.executor)
        )
        lanes = 1 if self._is_plain else max(_LANES, self.executor.slots)
        return State(
            zero,
            zero,
            zero,
            zero,
            zero,
            curvature,
            np.zeros((0, 2, len(zero))),
            HUBER_SIGMAS,
            lanes,
        )

    def _rounds(self, state: State) -> list[list[Share]]:
        """The pieces in a new order for each epoch, dealt into shares."""
        epoch, seed, rows = len(state.history), self.problem.seed, self.dataset.rows
        pieces = shuffled_pieces(self.dataset.pieces, seed, epoch)
        count = max(min(rows // SHARE_ROWS[0], state.lanes), -(-rows // SHARE_ROWS[1]), 1)
        count = min(count, len(pieces) // 2 if len(pieces) >= 8 else len(pieces))
        shares = [Share(pieces[number::count], (seed, epoch, number)) for number in range(count)]
        rounds = -(-count // state.lanes)
        return [shares[number::rounds] for number in range(rounds)]

    def _preconditioner(self, state: State) -> Preconditioner:
        return preconditioner(
            state.curvature, self.problem.penalty, state.damping, list(state.pairs)
        )

    def _method(self, state: State, rounds: list[list[Share]]) -> Plain | Guided:
        rate = self.options.learning_rate
        if self._is_plain:
            return Plain(rate or 0.0)
        precondition = self._preconditioner(state)
        if state.history:
            return Guided(
                precondition, rate, state.best, state.gradient, state.travel / len(rounds)
            )
        return Guided(
            precondition,
            rate,
            seen_before=state.rounds_done * self.dataset.rows / sum(map(len, rounds)),
        )

    def _descend(self, state: State, rounds: list[list[Share]]) -> None:
        shares, epoch = rounds[state.rounds_done], len(state.history)
        problem = self.problem.with_spare_core(len(shares) < self.executor.slots)
        work = partial(descend, problem, self._method(state, rounds), state.theta)
        rows = [_rows(share.pieces) for share in shares]
        results = list(self.executor.map(work, shares, f"epoch {epoch + 1}", rows))
        if any(weights := [result.rows for result in results]):
            state.theta = np.average([result.theta for result in results], axis=0, weights=weights)
            state.mean_theta = np.average(
                [result.mean_theta for result in results], axis=0, weights=weights
            )
        if not epoch:
            state.counts = dict(sum((result.counts for result in results), Counter(state.counts)))
        state.steps += sum(result.steps for result in results)
        totals, counts = np.sum([result.curve for result in results], axis=0)
        for stretch in np.flatnonzero(counts > counts.max() / 4).tolist():  # not a stub of a batch
            position = epoch + (state.rounds_done + stretch / CURVE_POINTS) / len(rounds)
            state.curve.append((position, float(totals[stretch] / counts[stretch])))
        state.rounds_done += 1
        if not np.isfinite(state.theta).all():
            raise self._diverged(state, "stopped being finite")

    def _measure(self, state: State, thetas: list[np.ndarray]) -> Measured:
        epoch, problem = len(state.history), self.problem
        probes = np.random.default_rng([problem.seed, epoch, 2]).normal(size=(len(state.best), 4))
        if not self._is_plain:  # half of them lean toward what earlier samples found flat
            probes[:, 2:] = preconditioner(state.curvature, problem.penalty, 0.0)(probes[:, 2:])
        partitions, head, stage = self.dataset.partitions(), 1.0, f"measure {epoch + 1}"
        is_dense = 2 * problem.rows > self.dataset.rows  # so that any part has targets
        if self.options.epochs == 1 and problem.rows > _ESTIMATED_ROWS and is_dense:
            # No epoch follows to need the exact gradient, and one pass was asked for.
            # An eighth is read, from all along the data, since that may be sorted.
            step = max(1, min(8, len(partitions) // 8))
            partitions, head = partitions[::step], max(step / 8, 1 / len(partitions))
        return measure(
            problem, partitions, np.array(thetas), self.executor, epoch, stage, probes.T, head
        )

    def _end_epoch(self, state: State) -> None:
        epoch, is_first = len(state.history), not state.history
        if self._is_plain:  # the mean θ is free of most of the mini-batch noise
            thetas = [state.theta, state.mean_theta]
        elif is_first:
            thetas = [state.theta]
        else:
            thetas = [state.best + reach * (state.theta - state.best) for reach in _REACHES]
            if self.options.learning_rate is None:  # one step that no order of the rows can bend
                thetas.append(state.best - self._preconditioner(state)(state.gradient))
        found = self._measure(state, thetas + [state.best] * is_first)
        costs = np.nan_to_num(found.costs, nan=math.inf, posinf=math.inf)
        if is_first:
            state.start_cost, state.gradient = float(costs[-1]), found.gradients[-1]
            state.measured_rows = found.rows
            if not math.isfinite(state.start_cost):
                raise TrainingError("J is not finite: some values are too large. Check the scaler.")
        before = state.history[-1] if state.history else state.start_cost
        choice = int(costs[: len(thetas)].argmin())
        self._check_rise(state, before, float(costs[0]), float(costs[choice]))
        improved = costs[choice] < before
        if not self._is_plain:
            self._adapt(state, found, thetas, choice if improved else None, costs[0] < before)
        elif np.isfinite(found.curvature).all():
            state.curvature = np.asarray(found.curvature)
        if improved:
            state.best, state.gradient = thetas[choice], found.gradients[choice]
        if not self._is_plain:
            state.theta = state.best
        cost = min(before, float(costs[choice]))
        retuned = self._retune_threshold(state, found, epoch)
        state.history.append(cost if retuned is None else retuned)
        state.rounds_done = 0
        self._test_convergence(state, before - cost, improved, settled=retuned is None)

    def _scale(self, state: State, cost: float) -> float:
        """What changes of J are measured against, so that the target's units cancel."""
        return cost + self.problem.loss.negligible * state.start_cost + 1e-300

    def _check_rise(self, state: State, before: float, at_end: float, least: float) -> None:
        if self._is_plain:
            noise = _NOISE if self.problem.batch_size < self.problem.rows else 1e-9
            rose = (
                least > before + noise * self._scale(state, before)
                or at_end > 10 * state.start_cost + 1e-300
            )
        else:
            rose = (
                self.options.learning_rate is not None and at_end > 10 * state.start_cost + 1e-300
            )
        if rose:
            unit = self.problem.cost_unit
            raise self._diverged(state, f"rose from {before * unit:.4g} to {at_end * unit:.4g}")

    def _diverged(self, state: State, what: str) -> TrainingError:
        rate = self.options.learning_rate
        advice = "Some values are too large for float32; check that the scaler suits this data."
        if rate is not None:
            smaller = min(rate / 10, 0.1)
            advice = (
                f"--learning-rate {rate:g} is too large: try {smaller:g}, or find one with `sweep`."
            )
        return TrainingError(
            f"J {what} in epoch {len(state.history) + 1}, so no model was saved. {advice}"
        )

    def _adapt(
        self,
        state: State,
        found: Measured,
        thetas: list[np.ndarray],
        choice: int | None,
        trust_sample: bool,
    ) -> None:
        """Learn from what the epoch showed: the curvature, and how far to travel."""
        problem = self.problem
        is_whole = problem.sample_rows >= problem.rows
        is_ample = is_whole or problem.sample_rows > 50 * len(state.best)
        is_constant = isinstance(problem.loss, Squared)  # its curvature is the same at any θ
        if (trust_sample or is_constant) and np.isfinite(found.curvature).all():
            fresh = 1.0 if is_ample or not state.history else 0.5
            state.curvature = fresh * found.curvature + (1 - fresh) * state.curvature
            state.damping = 0.0 if is_whole else state.damping / 10
        move = thetas[choice or 0] - state.best
        change = found.gradients[choice or 0] - state.gradient
        pairs = list(state.pairs[-7:] if is_constant or not is_ample else [])
        if 1e-24 < move @ change < math.inf and (is_constant or state.history):
            pairs.append(np.array([move, change]))
        state.pairs = np.array(pairs).reshape(-1, 2, len(move))
        if state.history:
            along = np.nan_to_num(found.costs[: len(_REACHES)], nan=math.inf)
            reach = 0.25 if choice is None else _REACHES[along.argmin()]
            state.travel = min(max(state.travel * math.sqrt(reach), 0.05), 4.0)

    def _retune_threshold(self, state: State, found: Measured, epoch: int) -> float | None:
        """Huber's threshold follows the residuals' spread down. Gives J under a new threshold."""
        if not isinstance(self.problem.loss, Huber) or not found.residuals.rows:
            return None
        spread = float(found.residuals.quantiles(np.array([0.5]))[0]) / MEDIAN_SIGMAS
        threshold = max(HUBER_SIGMAS * spread, 1e-6)
        if threshold > 0.9 * state.threshold or epoch >= 12:
            return None
        state.threshold = threshold
        self._use_threshold(state)
        again = self._measure(state, [state.best])
        state.gradient, state.curvature, state.pairs = (
            again.gradients[0],
            np.asarray(again.curvature),
            state.pairs[:0],
        )
        return float(again.costs[0])

    def _test_convergence(self, state: State, fall: float, improved: bool, settled: bool) -> None:
        epsilon, scale = self.options.epsilon, self._scale(state, state.history[-1])
        newton = preconditioner(state.curvature, self.problem.penalty, 0.0, list(state.pairs))
        state.remaining = max(0.0, float(state.gradient @ newton(state.gradient)) / 2 / scale)
        is_slow = settled and fall < epsilon * scale
        state.stalls = state.stalls + 1 if is_slow else 0
        is_near = settled and state.remaining < epsilon
        if (
            self.options.learning_rate
            and not self._is_plain
            and state.stalls >= 5
            and not improved
            and not is_near
        ):
            raise self._diverged(state, "did not fall")
        # One slow epoch may be a poor one, so the gradient must agree that little is left.
        if is_slow and (self._is_plain or is_near or state.stalls >= 5):
            state.stop = "converged"
        if self.validation is not None:
            self._validate(state, *self.validation)
        if state.stop is None and len(state.history) >= (self.options.epochs or DEFAULT_EPOCHS):
            state.stop = "converged" if is_near else "epochs"

    def _validate(self, state: State, dataset: Dataset, features: Features) -> None:
        stream = replace(self.problem.stream, features=features)
        problem = replace(self.problem, stream=stream, penalty=0 * self.problem.penalty)
        # The kept θ is measured again, since Huber's threshold may have moved.
        thetas = np.array([state.best, state.kept])
        found = measure(
            problem,
            dataset.partitions(),
            thetas,
            self.executor,
            0,
            "validate",
        )
        if not found.rows:
            raise TrainingError(f"{dataset.name} has no row with a target to validate on.")
        cost, least = found.costs.tolist()
        is_first = not state.validation
        state.validation.append(cost)
        if is_first or cost < least:
            state.kept = state.best
        gained = is_first or least - cost >= self.options.epsilon * self._scale(state, cost)
        state.validation_stalls = 0 if gained else state.validation_stalls + 1
        if state.validation_stalls >= 2:
            state.stop = state.stop or "validation"


def _rows(pieces: list[Piece]) -> int:
    return sum(piece.rows for piece in pieces)
