"""Checks the test and validation data of a `run` against its new scaler."""

from streamscale.core.errors import InputError, listing, warn
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import evidence, settled
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.survey import known_of_test
from streamscale.transforms.drift import FAR_OFF, Drift, measure_drift
from streamscale.transforms.scaled_check import Claim, contradicts
from streamscale.transforms.scaler import Scaler


def _refuse_scaled_values(
    job: Job, held_out: Snapshot, scaler: Scaler, drift: Drift | None
) -> None:
    """Refuse held-out data that looks scaled. The scaler is new, so it cannot have scaled it."""
    if contradicts(scaler, evidence(job, held_out, scaler, drift).sampler, scaled=False):
        raise InputError(
            f"{held_out.name} looks already scaled, and `run` takes raw data. Give that, or use "
            "`train` and `evaluate` with --already-scaled. If it is raw, add --raw."
        )


def checked_validation(job: Job, snapshot: Snapshot, scaler: Scaler, raw: bool) -> Snapshot:
    """The validation data, with a mark that says truly whether it is scaled."""
    if not raw and snapshot.mark.scaler is None:
        _refuse_scaled_values(job, snapshot, scaler, None)
        return snapshot
    return settled(job, snapshot, scaler, Claim(already_scaled=not raw, raw=raw))


def drift_of_test(job: Job, sides: list[Snapshot], scaler: Scaler, is_raw: bool) -> Drift:
    """How far the test side lies from the training side. Warns if that is far."""
    train, test = sides
    if not test.rows:
        raise InputError(f"{test.name} has no rows.")
    scaler.check_units(test.units, test.name)
    known = known_of_test(train, scaler.numeric_inputs, job.executor)
    drift = measure_drift(test, scaler, job.executor, known)
    if not is_raw:
        _refuse_scaled_values(job, test, scaler, drift)
    if far := drift.beyond(FAR_OFF):
        where = listing(far)
        warn(f"The test data is far from the training data in {where}. See `streamscale drift`.")
    return drift
