"""The jobs that make a scaler: `fit` from data, and `merge` from other scalers."""

from collections.abc import Sequence

from streamscale.options import Settings, require
from streamscale.pipeline.fit import fit_snapshot, point_out, taken_as_raw
from streamscale.pipeline.job import Job
from streamscale.pipeline.merge import combine, refuse_repeats
from streamscale.publish.target import Target
from streamscale.sources.needs import Needs
from streamscale.sources.source import Data, Source
from streamscale.storage import Location, documents
from streamscale.storage.documents import Address
from streamscale.transforms.scaler import Scaler, as_scaler


def fit(
    data: Data, target: str | None, out: Address | None, raw: bool, settings: Settings
) -> Scaler:
    """Fit a scaler in one pass, and save it to `out` if that is given."""
    source, reserved = Source(data), {} if target is None else {target: "target"}
    to = None if out is None else Target.document(out)
    selection, fitting = settings.selection, settings.fitting
    recipe = ("fit", target, selection, fitting)
    with Job([source], settings.reading, settings.running, to, settings.publishing, recipe) as job:
        encoded = fitting.level_patterns
        needs = Needs((), selection, only_statistics=True, target=target, encoded=encoded)
        snapshot = taken_as_raw(job.open(source, needs), raw)
        scaler = fit_snapshot(snapshot, selection, fitting, reserved, job.executor)
        if to:
            job.save(documents.encode("scaler", scaler.to_dict()))
        job.finish()
    return scaler


def merge(given: Sequence[Scaler | Address], out: Address | None, settings: Settings) -> Scaler:
    """Combine scalers, and save the result to `out` if that is given."""
    require(given, "merge needs at least one scaler.")
    to = None if out is None else Target.document(out)
    # The lock is taken before reading, so that two merges into one total cannot lose a day.
    with Job([], settings.reading, settings.running, to, settings.publishing) as job:
        loaded = [as_scaler(scaler) for scaler in given]
        names = [
            str(Location.of(s)) if isinstance(s, Address) else f"scaler {i + 1}"
            for i, s in enumerate(given)
        ]
        refuse_repeats(loaded, names)
        merged = combine(loaded, names)
        point_out(merged)
        if to:
            job.save(documents.encode("scaler", merged.to_dict()))
        job.finish()
    return merged
