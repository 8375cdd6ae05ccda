"""The main job: fit, write train and test scaled, train, and evaluate."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from streamscale.core.errors import InputError, warn
from streamscale.engine.sides import SIDES
from streamscale.options import (
    Settings,
    TrainOptions,
    refuse_unused,
    require,
)
from streamscale.pipeline.encoding import import_encoders
from streamscale.pipeline.fit import fit_snapshot, taken_as_raw
from streamscale.pipeline.job import Job
from streamscale.pipeline.outcome import MODEL, REPORT, SCALER, Outcome
from streamscale.pipeline.transform import write_scaled
from streamscale.publish.target import RUN_RECORD, Target
from streamscale.sources.listing import SUCCESS
from streamscale.sources.needs import Needs, fitting_needs, model_needs
from streamscale.sources.snapshot import DEFAULT_COMPRESSION, Snapshot
from streamscale.sources.source import Data, Source, refuse_leak
from streamscale.storage import documents
from streamscale.storage.documents import Address
from streamscale.transforms.scaler import Scaler


def run(
    data: Data,
    out: Address,
    test: Data,
    target: str | None,
    validation: Data,
    report: bool,
    raw: bool,
    training: TrainOptions,
    settings: Settings,
) -> Outcome:
    """Do the steps that apply, in one job, and publish their files together."""
    selection, writing, splitting = settings.selection, settings.writing, settings.splitting
    require(test is None or not splitting.wanted, "Give --test or a split of the data, not both.")
    if target is None:
        refuse_unused(settings.given, "applies only with --target", TrainOptions)
        require(validation is None, "--validation applies only with --target.")
    source, to = Source(data), Target.folder(out)
    given = {"test": test, "validation": validation}
    held_out = {side: Source(rows) for side, rows in given.items() if rows is not None}
    for side, other in held_out.items():
        refuse_leak(source, other, side)
    groups = (selection, settings.fitting, writing, splitting, training)
    recipe = ("run", list(held_out), target, report, raw, *groups)
    sources, trains = [source, *held_out.values()], target is not None
    reading, running, publishing = settings.reading, settings.running, settings.publishing
    import_encoders(settings.fitting)
    with Job(sources, reading, running, to, publishing, recipe, trains=trains) as job:
        if job.is_finished and to.location:
            return Outcome.load(to.location)
        roles = {splitting.key: "split key", training.weight: "weight", target: "target"}
        reserved = {name: role for name, role in roles.items() if name is not None}
        compression = writing.compression or DEFAULT_COMPRESSION
        labels = [name for name, role in reserved.items() if role != "weight"]
        needs = fitting_needs(selection, target, training.loss, *labels)
        needs = replace(needs, compression=compression, encoded=settings.fitting.level_patterns)
        snapshots = [taken_as_raw(job.open(source, needs), raw)]
        snapshots[0].select(reserved)
        if splitting.wanted:
            from streamscale.pipeline.split import split_snapshot

            whole, *snapshots = split_snapshot(snapshots[0], splitting, job)
        scaler = _fitted(job, snapshots[0], settings, reserved)
        if "test" in held_out:
            types = dict(scaler.left_types)
            needs = Needs(scaler.numeric_inputs, compression=compression, types=types)
            snapshots.append(taken_as_raw(job.open(held_out["test"], needs), raw))
        drift = None
        if snapshots[1:]:
            from streamscale.pipeline.held_out import drift_of_test

            drift = drift_of_test(job, snapshots, scaler, is_raw=raw or splitting.wanted)
        outcome = Outcome(str(to), scaler, drift=drift)
        if splitting.wanted:  # one read gives both subfolders
            write_scaled([whole], scaler, writing, job, [""])
        else:
            write_scaled(snapshots, scaler, writing, job, SIDES[: len(snapshots)])
        if target is not None:
            needs = model_needs(scaler.numeric_inputs, target, training.loss, scaler.input_types)
            checks = None
            if "validation" in held_out:
                from streamscale.pipeline.held_out import checked_validation

                checks = job.open(held_out["validation"], needs)
                checks = checked_validation(job, checks, scaler, raw)
            outcome = _train_and_evaluate(
                job, outcome, snapshots, checks, target, training, splitting.wanted
            )
        if report:
            from streamscale.pipeline.jobs.report import report_page

            job.save(report_page(job, job.staged, outcome), REPORT)
        job.save(documents.encode("run", {"job": job.fingerprint} | outcome.record()), RUN_RECORD)
        job.save(b"", SUCCESS)
        job.finish()
    return outcome


def _fitted(job: Job, snapshot: Snapshot, settings: Settings, reserved: dict[str, str]) -> Scaler:
    if (job.staged / SCALER).stat():  # from the try that is being resumed
        with suppress(InputError):
            return Scaler.load(job.staged / SCALER)
    scaler = fit_snapshot(snapshot, settings.selection, settings.fitting, reserved, job.executor)
    job.save(documents.encode("scaler", scaler.to_dict()), SCALER)
    return scaler


def _train_and_evaluate(
    job: Job,
    outcome: Outcome,
    raw: list[Snapshot],
    validation: Snapshot | None,
    target: str,
    training: TrainOptions,
    is_split: bool,
) -> Outcome:
    from streamscale.pipeline.descent import train_model
    from streamscale.training.metrics import measure_model

    def as_trained_on(side: int) -> Snapshot:
        if training.unscaled:
            return raw[side]
        return replace(job.open(Source(job.staged / SIDES[side]), Needs()), name=raw[side].name)

    model = train_model(job, as_trained_on(0), outcome.scaler, target, training, validation)
    job.save(documents.encode("model", model.stored()), MODEL)
    if len(raw) == 1:
        return replace(outcome, model=model)
    if target not in raw[1].fields or raw[1].fields[target].type == pa.null():
        warn(f"{raw[1].name} has no values of {target!r}, so the model is not evaluated.")
        return replace(outcome, model=model)
    test, is_scaled = as_trained_on(1), not training.unscaled
    metrics = measure_model(model, test, is_scaled, job.executor, is_split_off=is_split)
    return replace(outcome, model=model, metrics=metrics)
