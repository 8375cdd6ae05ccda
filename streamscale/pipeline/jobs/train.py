"""The jobs that run gradient descent: `train` and `sweep`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from streamscale.core.arrays import is_text
from streamscale.options import (
    ColumnSelection,
    DescentOptions,
    FitOptions,
    Settings,
    TrainOptions,
    refuse_unused,
    require,
)
from streamscale.pipeline.descent import train_model
from streamscale.pipeline.encoding import import_encoders
from streamscale.pipeline.fit import fit_snapshot, taken_as_raw
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import as_trained_on, refuse_mixed, settled
from streamscale.publish.target import Target
from streamscale.reporting.plot_file import PlotFile
from streamscale.sources.needs import fitting_needs, model_needs
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.source import Data, Source, refuse_leak
from streamscale.storage import documents
from streamscale.storage.documents import Address
from streamscale.training.arithmetic import blas_limit
from streamscale.training.model import Model
from streamscale.training.problem import Problem
from streamscale.training.rates import LEAST_STEPS, Sweep, default_rates, try_rates
from streamscale.transforms.scaled_check import Claim
from streamscale.transforms.scaler import Scaler, as_scaler


class Inputs:
    """The training data, and the scaler that is given for it or is to be fitted on it."""

    def __init__(
        self,
        data: Data,
        target: str,
        scaler: Scaler | Address | None,
        already_scaled: bool,
        raw: bool,
        settings: Settings,
    ) -> None:
        self.target, self.settings, self.claim = target, settings, Claim(already_scaled, raw)
        if scaler is None:
            require(not already_scaled, "--already-scaled needs the --scaler that scaled the data.")
        else:
            reason = "cannot apply with --scaler, which is fitted already"
            refuse_unused(settings.given, reason, ColumnSelection, FitOptions)
        import_encoders(settings.fitting)
        self.scaler = None if scaler is None else as_scaler(scaler)
        self.source, self.documents = Source(data), [scaler]

    def open(self, job: Job, descent: DescentOptions) -> tuple[Snapshot, Scaler]:
        """The data, and its scaler, which is fitted here unless one is given."""
        target, selection, fitting = self.target, self.settings.selection, self.settings.fitting
        loss = descent.loss
        if self.scaler is not None:
            scaler = self.scaler.for_target(target)
            needs = model_needs(scaler.numeric_inputs, target, loss, scaler.input_types)
            return job.open(self.source, needs), scaler
        needs = fitting_needs(selection, target, loss)
        opened = job.open(self.source, replace(needs, encoded=fitting.level_patterns))
        opened = taken_as_raw(
            opened, self.claim.raw, "Give the scaler that scaled it, with --scaler"
        )
        roles = {descent.weight: "weight", target: "target"}
        reserved = {name: role for name, role in roles.items() if name is not None}
        return opened, fit_snapshot(opened, selection, fitting, reserved, job.executor)


def train(
    inputs: Inputs,
    validation: Data,
    out: Address | None,
    plot: Address | None,
    training: TrainOptions,
) -> Model:
    """Train a model, and save it to `out` if that is given."""
    target, given, claim, settings = inputs.target, inputs.scaler, inputs.claim, inputs.settings
    reading, running, publishing = settings.reading, settings.running, settings.publishing
    sources = [inputs.source]
    if validation is not None:
        sources.append(Source(validation))
        refuse_leak(sources[0], sources[1], "validation")
    to = None if out is None else Target.document(out)
    may_replace = publishing.overwrite or publishing.resume
    plot_file = None if plot is None else PlotFile.at(plot, may_replace)
    if plot_file and not to:
        publishing = replace(publishing, overwrite=False)
    identity = given and (given.fingerprint, [*given.columns, *given.cardinalities])
    recipe = ("train", target, identity, claim, settings.selection, settings.fitting, training)
    job = Job(sources, reading, running, to, publishing, recipe, inputs.documents, True)
    with blas_limit, job:
        snapshot, fitted = inputs.open(job, training)
        needs = model_needs(
            fitted.numeric_inputs,
            target,
            training.loss,
            fitted.input_types,
            is_text(snapshot.select([target])[0].type),
        )
        held_out = [job.open(source, needs) for source in sources[1:]]
        refuse_mixed(job, [snapshot, *held_out], fitted, claim)
        snapshot = settled(job, snapshot, given, claim) if given else snapshot
        held_out = [settled(job, checks, fitted, claim) for checks in held_out]
        model = train_model(job, snapshot, fitted, target, training, *held_out)
        if to:
            job.save(documents.encode("model", model.stored()))
        job.finish()
    if plot_file:
        plot_file.training(model)
    return model


def sweep(
    inputs: Inputs, rates: Sequence[float], plot: Address | None, descent: DescentOptions
) -> Sweep:
    """Try each of `rates` in one shared pass."""
    target, given, settings = inputs.target, inputs.scaler, inputs.settings
    require(all(0 < r < math.inf for r in rates), "A learning rate must be finite and above 0.")
    overwrite = settings.publishing.overwrite
    require(plot is not None or not overwrite, "--overwrite applies here only with --plot.")
    plot_file = None if plot is None else PlotFile.at(plot, overwrite)
    recipe, reading = ("sweep", settings.fitting, descent), settings.reading
    with Job(
        [inputs.source],
        reading,
        settings.running,
        recipe=recipe,
        documents=inputs.documents,
        trains=True,
    ) as job:
        snapshot, fitted = inputs.open(job, descent)
        snapshot = settled(job, snapshot, given, inputs.claim) if given else snapshot
        used, scaled = as_trained_on(snapshot, fitted, descent)
        executor = job.executor
        problem = Problem.of(snapshot, used, scaled, target, descent, True, executor, LEAST_STEPS)
        tried = sorted(set(rates)) or default_rates(used)
        problem = problem.with_spare_core(executor.slots > 1)
        work = partial(try_rates, problem, tried, descent.epochs or 1)
        result = executor.call(work, snapshot.pieces, "sweep")
        job.finish()
    if plot_file:
        plot_file.sweep(result)
    return result
