"""Runs the trainer within a job."""

from dataclasses import asdict, replace

from streamscale.core.errors import InputError, warn
from streamscale.options import (
    TrainOptions,
)
from streamscale.pipeline import demand
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import as_trained_on
from streamscale.sources.snapshot import Snapshot
from streamscale.training.features import Features
from streamscale.training.losses import Huber
from streamscale.training.model import Model
from streamscale.training.passes import Passes
from streamscale.training.problem import Problem
from streamscale.training.record import Record
from streamscale.training.target import with_weights
from streamscale.training.trainer import State, Trainer
from streamscale.transforms.scaler import Scaler


def train_model(
    job: Job,
    snapshot: Snapshot,
    scaler: Scaler,
    target: str,
    training: TrainOptions,
    validation: Snapshot | None = None,
) -> Model:
    used, scaled = as_trained_on(snapshot, scaler, training)
    problem = Problem.of(
        snapshot, used, scaled, target, training, training.optimizer == "plain", job.executor
    )
    layout = problem.objective.layout
    job.require(demand.of_training(layout.size if layout.is_coupled else layout.dense, layout.size))
    trainer = Trainer(Passes(problem, snapshot, job.executor, job.scratch), training)
    if validation is not None:
        if not validation.rows:
            raise InputError(f"{validation.name} has no rows to validate on.")
        coding = problem.target
        if coding.weight is not None:
            own = replace(coding, mean_weight=1.0)
            coding, _ = with_weights(validation, own, coding.weight, job.executor)
        features = Features.of(validation, *as_trained_on(validation, scaler, training), coding)
        trainer.validation = Passes(
            problem.held_out(features), validation, job.executor, job.scratch
        )
    if job.workspace is not None:
        trainer.checkpoint = job.workspace.folder / "checkpoint.npz"
    state = trainer.train()
    trainer.passes.discard_tiles()
    record = _record(state, problem, training)
    for concern in record.concerns().values():
        warn(concern)
    theta = problem.in_scaled_units(state.model).tobytes()
    return Model(used, target, training.loss, problem.target.labels, record, theta)


def _record(state: State, problem: Problem, training: TrainOptions) -> Record:
    unit, loss = problem.cost_unit, state.loss
    return Record(
        history=tuple(cost * unit for cost in state.history),
        start_cost=state.start_cost * unit,
        cost=state.cost * unit,
        kept_epoch=state.validation.kept_epoch or len(state.history),
        curve=tuple((at, cost * unit) for at, cost in state.curve),
        validation=tuple(cost * unit for cost in state.validation.costs),
        stop=state.stop or "epochs",
        remaining=state.remaining,
        separated=state.is_separated,
        steps=state.steps,
        rows=problem.rows,
        measured_rows=problem.rows,
        skipped=state.counts.get("skipped", 0),
        filled=state.counts.get("filled", 0),
        huber_threshold=loss.threshold * problem.target.spread if isinstance(loss, Huber) else None,
        options=asdict(replace(training, positive=None, batch_size=problem.batch_size)),
    )
