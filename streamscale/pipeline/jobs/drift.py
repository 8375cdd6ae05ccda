"""Compares new data with a scaler's training statistics."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamscale.core.errors import InputError
from streamscale.options import Settings, require
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import evidence
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.source import Data, Source
from streamscale.statistics.moments import Moments
from streamscale.storage.documents import Address
from streamscale.transforms.drift import Drift, measure_drift
from streamscale.transforms.positional import Positional
from streamscale.transforms.scaled_check import Claim, needs_scaling
from streamscale.transforms.scaler import Scaler, as_scaler


def drift(
    data: Data, scaler: Scaler | Address, already_scaled: bool, raw: bool, settings: Settings
) -> Drift:
    """Measure each column's drift, in scaled units if the data is scaled."""
    loaded, source, claim = as_scaler(scaler), Source(data), Claim(already_scaled, raw)
    types = {} if already_scaled else loaded.input_types
    with Job([source], settings.reading, settings.running) as job:
        snapshot = job.open(source, Needs(loaded.numeric_inputs, only_statistics=True, types=types))
        trained = _in_scaled_units(loaded, snapshot) if already_scaled else loaded
        # The mark is enough to refuse at once. The values are sampled only if they have drifted.
        needs_scaling(loaded, evidence(job, snapshot, loaded, Drift(0, {})), claim)
        found = measure_drift(snapshot, trained, job.executor, is_scaled=already_scaled)
        needs_scaling(loaded, evidence(job, snapshot, loaded, found), claim)
        if not found.rows:
            raise InputError(f"{snapshot.name} has no rows.")
        job.finish()
    return found


def _in_scaled_units(scaler: Scaler, snapshot: Snapshot) -> Scaler:
    """The scaler with the statistics of its scaled training data, to compare scaled data with."""
    summaries = dict(scaler.summaries)
    numbers = {name: (name, scaler.value_maps.get(name)) for name in scaler.scaled}
    for t in scaler.transforms:
        if isinstance(t, Positional):
            numbers |= {part.name: (t.name, part) for part in t.parts}
    for name in filter(summaries.__contains__, numbers):
        column, number = numbers[name]
        mapping = number.affine if number else None
        require(
            mapping,
            f"Drift cannot be measured on scaled data, since the scaling of {column!r} is not "
            "linear, or clips or fills. Give the raw data.",
        )
        assert mapping is not None
        old = summaries[name].moments
        mean, low, high = mapping.apply(np.array([old.mean, old.min, old.max])).tolist()
        std = (old.std(0) or 0.0) * mapping.stretch / mapping.divisor
        slack = 1e-7 * max(abs(low), abs(high))  # the ends may have been rounded to float32
        moments = Moments(old.count, mean, 0.0, std * std * old.count, low - slack, high + slack)
        if sketch := summaries[name].sketch:  # rounded as the data was, so that ties stay ties
            [kind] = snapshot.select([column]).types
            is_narrow = getattr(kind, "value_type", kind) == pa.float32()
            values = mapping.apply(sketch.values.copy()).astype("f4" if is_narrow else "f8")
            sketch = sketch._replace(values=values.astype(np.float64))
        summaries[name] = summaries[name]._replace(moments=moments, sketch=sketch)
    return replace(scaler, _summaries=summaries)
