"""The report of a run: gathered as the run ends, or later by `report`."""

from streamscale.core.errors import InputError
from streamscale.options import CsvOptions, RunOptions, Settings
from streamscale.pipeline.job import Job
from streamscale.pipeline.outcome import MODEL, REPORT, SCALER, Outcome
from streamscale.publish.target import RUN_RECORD, Target
from streamscale.reporting.page import Findings, render
from streamscale.reporting.sample import draw_sample
from streamscale.sources.needs import Needs
from streamscale.sources.source import Source
from streamscale.storage import Location
from streamscale.storage.documents import Address


def report_page(job: Job, folder: Location, outcome: Outcome) -> bytes:
    """`folder` holds the scaled train and test data."""
    model, samples = outcome.model, []
    for side in ("train", "test") if outcome.drift else ("train",):
        snapshot = job.open(Source(folder / side), Needs())
        target = [model.target] if model and side == "train" else []
        sources = (name for t in outcome.scaler.transforms for name in t.feature_sources(True))
        samples.append(draw_sample(snapshot, [*sources, *target], job.executor))
    return render(
        Findings(outcome.out, outcome.scaler, model, outcome.metrics, outcome.drift, samples)
    ).encode()


def write_report(folder: Address, out: Address | None, settings: Settings) -> str:
    """Write the report of a run that has finished."""
    location = Location.of(folder)
    if (location / RUN_RECORD).stat() is None:
        raise InputError(f"{location} is not the output folder of `streamscale run`.")
    outcome, sources = Outcome.load(location), [Source(location / "train")]
    to = Target.document(location / REPORT if out is None else out)
    stored = [location / name for name in (RUN_RECORD, SCALER, MODEL)]
    with Job(sources, CsvOptions(), RunOptions(), to, settings.publishing, None, stored) as job:
        job.save(report_page(job, location, outcome))
        job.finish()
    return str(to)
