"""Checks a job's snapshots, so that no data is scaled twice."""

from dataclasses import replace
from functools import partial

from streamscale.core.errors import InputError
from streamscale.options import DescentOptions, require
from streamscale.pipeline.job import Job
from streamscale.sources.mark import Mark
from streamscale.sources.sampling import snapshot_samples
from streamscale.sources.snapshot import Snapshot
from streamscale.transforms.drift import Drift
from streamscale.transforms.scaled_check import Claim, Evidence, contradicts, is_scaled
from streamscale.transforms.scaler import Scaler

# Scaled data that could be told from raw data has drifted at least this far, taken as raw.
_SUSPECT_DRIFT = {"shift": 0.5, "spread": 2.0, "outside": 0.1}


def evidence(job: Job, snapshot: Snapshot, scaler: Scaler, drift: Drift | None = None) -> Evidence:
    """What a snapshot says of whether it is scaled.

    `drift`, where it is known and small, saves reading a sample.
    """
    snapshot.numbers(scaler.scaled_numbers)  # a missing column is the first thing to report
    scaler.check_units(snapshot.units, snapshot.name)
    is_measured = not any(t.telltales for t in scaler.transforms)
    if is_measured and drift is not None and not drift.beyond(_SUSPECT_DRIFT):
        return Evidence(snapshot.name, snapshot.mark, None)
    return Evidence(snapshot.name, snapshot.mark, partial(snapshot_samples, snapshot, job.executor))


def settled(job: Job, snapshot: Snapshot, scaler: Scaler, claim: Claim) -> Snapshot:
    """The snapshot with a mark that says truly whether `scaler` has been applied to it."""
    scaled = is_scaled(scaler, evidence(job, snapshot, scaler), claim)
    return replace(snapshot, mark=Mark(scaler.fingerprint if scaled else None))


def refuse_mixed(job: Job, snapshots: list[Snapshot], scaler: Scaler, claim: Claim) -> None:
    """A claim covers all of a job's snapshots, so it cannot hold where they plainly differ."""
    if not claim or len(snapshots) < 2:
        return
    forms = {}
    for snapshot in snapshots:
        sampler, marked = evidence(job, snapshot, scaler).sampler, snapshot.mark.scaler is not None
        if contradicts(scaler, sampler, scaled=True):
            forms["raw"] = snapshot.name
        elif marked or contradicts(scaler, sampler, scaled=False):
            forms["scaled"] = snapshot.name
    if len(forms) > 1:
        raise InputError(
            f"{'--raw' if claim.raw else '--already-scaled'} applies to all the data, but "
            f"{forms['scaled']} looks scaled and {forms['raw']} raw. Give both in one form, with "
            "`transform`."
        )


def as_trained_on(
    snapshot: Snapshot, scaler: Scaler, descent: DescentOptions
) -> tuple[Scaler, bool]:
    """The scaler that descent works with, and whether it has been applied to settled data."""
    scaled = snapshot.mark.scaler is not None
    require(
        not (scaled and descent.unscaled),
        f"--unscaled needs raw data, but {snapshot.name} is scaled.",
    )
    return scaler.unscaled() if descent.unscaled else scaler, scaled
