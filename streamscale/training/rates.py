"""Tries many learning rates of plain descent in one shared pass, and judges each."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from streamscale.core.display import Table, Tabular, cell_text
from streamscale.sources.snapshot import Piece
from streamscale.training.arithmetic import arithmetic
from streamscale.training.batch import Batch
from streamscale.training.descent import Plain
from streamscale.training.newton import Newton
from streamscale.training.objective import NOTHING, Measured, Meter, Objective, Probe, measure
from streamscale.training.problem import Problem
from streamscale.training.stream import shuffled_pieces
from streamscale.transforms.scaler import Scaler

LEAST_STEPS = 200  # batches are made small enough for about this many steps
_POINTS = 100
_PATH_VALUES = 1 << 23  # of θ, kept until J can be measured
_SAMPLE_ROWS = 1 << 15
_ARRIVED = 0.05  # J has arrived within this fraction of its least value, and of its possible fall


@dataclass(frozen=True)
class Trial:
    rate: float
    verdict: str  # "fell fast", "crawled", "bounced" or "diverged"
    costs: tuple[float | None, ...]  # None where J was not finite
    arrived: int | None  # the step by which J had come within 5% of its least value


@dataclass(frozen=True, repr=False)
class Sweep(Tabular):
    trials: tuple[Trial, ...]
    steps: tuple[int, ...]  # at which J was taken
    least_cost: float
    sample_rows: int  # J is measured on this many rows, drawn from all the data
    batch_size: int

    @property
    def best(self) -> float | None:
        """The rate to use: of those that end near the lowest J, the quickest."""
        usable = [(t.costs[-1] or 0.0, t) for t in self.trials if t.verdict != "diverged"]
        lowest = min((cost for cost, _ in usable), default=0.0)
        near = [
            (t.arrived or math.inf, cost, t.rate) for cost, t in usable if cost <= 1.01 * lowest
        ]
        return min(near)[2] if near else None

    def advice(self) -> str:
        if self.best is None:
            return "Every rate diverged. Try smaller ones, or scale the features."
        options = f"--optimizer plain --learning-rate {self.best:g} --batch-size {self.batch_size}"
        if any(trial.arrived is not None for trial in self.trials):
            return f"Use {options}"
        return (
            f"No rate came near the least J, {cell_text(self.least_cost)}. The default optimizer "
            f"needs none. The best of these: {options}"
        )

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"best": self.best}

    def table(self) -> Table:
        rows = [[f"{t.rate:g}", t.verdict, t.costs[0], t.costs[-1], t.arrived] for t in self.trials]
        return Table(["rate", "verdict", "first J", "last J", "steps to arrive"], rows)


def default_rates(scaler: Scaler) -> list[float]:
    """By tens from 0.001 to 10, or from as far below as unscaled features need."""
    unscaled = [t.summary.moments for t in scaler.value_maps.values() if t.keeps_units]
    size = math.hypot(1, *(math.hypot(m.mean, m.std(0) or 0) for m in unscaled))
    lowest = max(min(-3, math.floor(-2 * math.log10(size)) - 2), -300)
    return [float(f"1e{power}") for power in range(lowest, min(lowest + 6, 2))]


def _optimum(objective: Objective, batches: Callable[[], Iterable[Batch]]) -> np.ndarray:
    origin = Meter()
    for batch in batches():
        origin.add_origin(objective.loss, batch)
    newton = Newton.at_origin(objective, objective.mean(origin.total()), 1e-4, retunes=False)
    newton.finish(lambda probe: objective.mean(measure(probe, batches()), probe))
    return newton.best


def _judge(
    rate: float, costs: np.ndarray, steps: Sequence[int], goal: float, constant: float, unit: float
) -> Trial:
    there = costs <= goal
    arrived = steps[int(there.argmax())] if there.any() else None
    if not costs[-1] <= costs[0] + 1e-9 * abs(costs[0]):
        verdict, arrived = "diverged", None
    elif there[-1]:
        verdict = "fell fast" if (arrived or 0) <= steps[-1] / 2 else "crawled"
    else:
        late = costs[len(costs) // 2 :]
        verdict = "bounced" if np.diff(late).clip(0).sum() > late[0] - late[-1] else "crawled"
    shown = [cost if math.isfinite(cost) else None for cost in ((costs + constant) * unit).tolist()]
    return Trial(rate, verdict, tuple(shown), arrived)


def try_rates(problem: Problem, rates: Sequence[float], epochs: int, pieces: list[Piece]) -> Sweep:
    """J is taken on one sample of all the rows, as the latest batches flatter large rates."""
    objective, layout, stream = problem.objective, problem.objective.layout, problem.stream
    thetas = np.zeros((len(rates), layout.size))
    optimizer = Plain(np.array(rates)[:, None], min(problem.batch_size, problem.rows))
    points = min(max(_PATH_VALUES // thetas.size, 4), _POINTS)
    every = max(1, epochs * problem.rows // problem.batch_size // points)
    stride = -(-problem.rows // min(_SAMPLE_ROWS, stream.buffer_rows))
    path, steps, kept, step, seen = [thetas.copy()], [0], [], 0, 0

    def on_sample(thetas: np.ndarray) -> Measured:
        probe = Probe.at(objective.loss, *thetas)
        return objective.mean(measure(probe, sample), probe)

    def all_rows() -> Iterable[Batch]:
        # The sample's own optimum will do, unless it has so few rows that it overfits.
        if stride == 1 or rows > 500 * thetas.shape[1]:
            return sample
        return (part for batch in stream.batches(layout, pieces) for part in batch.parts())

    with arithmetic():
        for epoch in range(epochs):
            rng = np.random.default_rng([problem.seed, epoch, 0])
            order = shuffled_pieces(pieces, problem.seed, epoch)
            for matrix in stream.mini_batches(order, problem.batch_size, rng, Counter()):
                optimizer.step(objective, thetas, Batch.of(layout, matrix), NOTHING)
                if epoch == 0:
                    kept.append(matrix[:, -seen % stride :: stride].copy())
                step, seen = step + 1, seen + matrix.shape[1]
                if step % every == 0 or step <= points // 10 or seen == epochs * problem.rows:
                    path.append(thetas.copy())
                    steps.append(step)
        sample = list(Batch.of(layout, np.concatenate(kept, axis=1)).parts())
        rows = sum(batch.rows for batch in sample)
        costs = np.array([on_sample(thetas).costs for thetas in path]).T
        optimum, start = on_sample(_optimum(objective, all_rows)[None]), costs[0, 0]
        least, constant = float(min(optimum.costs[0], costs.min())), optimum.constant
        above = min(start - least, objective.loss.scale(least + constant) + 1e-8 * (start - least))
        trials = [
            _judge(rate, path, steps, least + _ARRIVED * above, constant, problem.cost_unit)
            for rate, path in zip(rates, costs, strict=True)
        ]
    least = max(least + constant, 0) * problem.cost_unit
    return Sweep(tuple(trials), tuple(steps), least, rows, problem.batch_size)
