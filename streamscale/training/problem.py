"""What is minimized, and over which stream. It is all that a training task needs besides θ."""

from dataclasses import dataclass, replace

import numpy as np

from streamscale.core.errors import TrainingError
from streamscale.executors.base import Executor
from streamscale.options import DescentOptions
from streamscale.sources.snapshot import Snapshot
from streamscale.training.curvature import pivots, with_coupling
from streamscale.training.features import Features
from streamscale.training.losses import loss_named
from streamscale.training.objective import Objective
from streamscale.training.stream import Stream, default_buffer_rows
from streamscale.training.target import TargetCoding, code_target, with_weights
from streamscale.transforms.scaler import Scaler

FLOAT32_VALUES = 1 << 24  # on less data, half the digits would save no time worth having


def refuse_as_features(scaler: Scaler, target: str | None, weight: str | None) -> None:
    for role, name, option in (("target", target, "--target"), ("weight", weight, "--exclude")):
        if name in scaler.inputs:
            raise TrainingError(
                f"The scaler includes the {role} {name!r}, which would then be a feature. Fit it "
                f"again with {option} {name}."
            )


@dataclass(frozen=True)
class Problem:
    """θ is as `Layout` says, for conditioned features and a standardized target."""

    stream: Stream
    target: TargetCoding
    objective: Objective
    rows: int  # that have a target
    batch_size: int
    seed: int

    @classmethod
    def of(
        cls,
        snapshot: Snapshot,
        scaler: Scaler,
        is_scaled: bool,
        target: str,
        options: DescentOptions,
        plain: bool,
        executor: Executor,
        least_steps: int = 32,
    ) -> "Problem":
        refuse_as_features(scaler, target, options.weight)
        snapshot.numbers(scaler.value_maps)
        coding, rows = code_target(snapshot, target, options, executor)
        if options.weight is not None:
            coding, rows = with_weights(snapshot, coding, options.weight, executor)
        if plain and options.loss == "squared":  # the textbook starts from θ = 0
            coding = replace(coding, centre=0.0)
        features = Features.of(snapshot, scaler, is_scaled, coding)
        features = replace(features, is_conditioned=not plain)
        objective = _objective(scaler, features, options, rows)
        buffer_rows = options.buffer_rows or default_buffer_rows(features)
        # A step touches every weight, so with many of them it must cover many rows.
        most = min(max(4096, objective.layout.width // 8), buffer_rows)
        batch_size = options.batch_size or min(max(rows // least_steps, 32), most)
        is_large = (
            rows * features.height > FLOAT32_VALUES and pivots(objective.layout.dense) is None
        )
        is_tame = not plain and coding.extent < 1e15 and features.layout.fits_float32
        # Only a ridge of 1/m tells a column's codes from the intercept, and float32 would lose it.
        is_tame &= not (objective.layout.is_coupled and objective.layout.cardinalities)
        stream = Stream(features, np.float32 if is_large and is_tame else np.float64, buffer_rows)
        return cls(stream, coding, objective, rows, batch_size, options.seed)

    @property
    def cost_unit(self) -> float:
        """Turns J into the target's own units."""
        return self.target.spread**2

    def held_out(self, features: Features) -> "Problem":
        """The same loss, without the penalty, on other data."""
        features = replace(features, is_conditioned=self.stream.features.is_conditioned)
        objective = replace(self.objective, penalty=0 * self.objective.penalty, ridge=0.0)
        return replace(self, stream=replace(self.stream, features=features), objective=objective)

    def with_spare_core(self, spare: bool) -> "Problem":
        return replace(self, stream=replace(self.stream, read_ahead=spare))

    def in_scaled_units(self, theta: np.ndarray) -> np.ndarray:
        """θ for the scaler's features and in the target's units, with a row for each output."""
        layout = self.objective.layout
        table = theta.reshape(layout.outputs, -1) * self.target.spread
        table[:, layout.dense - 1] += self.target.centre
        for index, line in enumerate(self.stream.features.conditioning):
            if line:
                table[:, index] /= line.divisor
                table[:, layout.dense - 1] -= table[:, index] * line.centre
        return table


def _objective(scaler: Scaler, features: Features, options: DescentOptions, rows: int) -> Objective:
    assert features.target is not None
    layout, constant = with_coupling(features.layout, rows), set(scaler.constant_columns())
    # Codes carry a ridge of 1/m, which settles the weight of a level that has few rows or none.
    ridge = (options.l2 + 1 / (rows * features.target.mean_weight)) * bool(layout.cardinalities)
    penalty = np.full(layout.width if layout.is_coupled else layout.dense, ridge)
    spreads = np.array([line.divisor if line else 1.0 for line in features.conditioning])
    penalty[: layout.dense] = [*options.l2 / spreads**2, 0]
    least_units = np.zeros_like(penalty)
    least_units[: layout.dense - 1] = [name in constant for name in scaler.columns]
    loss = loss_named(options.loss, outputs=layout.outputs)
    penalty = np.tile(penalty, layout.outputs) if layout.is_coupled else penalty
    return Objective(loss, layout, penalty, ridge, least_units, options.l2)
