"""What a report leads with: the things in a job that someone should look at."""

from typing import NamedTuple

import numpy as np

from streamscale.reporting.sample import Sample
from streamscale.training.model import Model
from streamscale.transforms.drift import FAR_OFF, Drift
from streamscale.transforms.number import OUTLIER_ADVICE
from streamscale.transforms.scaler import NO_VALUE, Scaler

_ADVICE = {
    "Test data far from the training data": "Its mean, spread, range or fraction of missing values "
    "differs widely, so test metrics may not carry over.",
    "Outliers crush the range": "98% of the values fill under a tenth of it. Try the robust or "
    "quantile method.",
    "Constant columns": "They tell a model nothing. Consider --exclude.",
    "Empty columns": "They have no usable value, and were left alone.",
    "Mostly missing": "A model takes the training mean for more than half of their values.",
    "Infinite values": "They are left out of the statistics, and kept in the output.",
}


class Concern(NamedTuple):
    title: str
    advice: str
    columns: list[str]


def _is_crushed(scaler: Scaler, sample: Sample, name: str) -> bool:
    """Whether 98% of the values fill under a tenth of the range."""
    column, moments = scaler.value_maps[name], scaler.summaries[name].moments
    values = sample.values(name)
    values = values[np.isfinite(values)]
    if not column.set_by_extremes or not len(values):
        return False
    low, high = column.to_scaled(moments.min, moments.max)
    return bool(np.ptp(np.quantile(values, [0.01, 0.99])) < 0.1 * (high - low))


def concerns(
    scaler: Scaler, model: Model | None, drift: Drift | None, sample: Sample
) -> list[Concern]:
    statistics, numbers = scaler.statistics, scaler.value_maps
    columns = {
        "Test data far from the training data": drift.beyond(FAR_OFF) if drift else [],
        "Outliers crush the range": [n for n in numbers if _is_crushed(scaler, sample, n)],
        "Constant columns": scaler.constant_columns(),
        "Empty columns": [name for name, why in scaler.left.items() if why == NO_VALUE],
        "Mostly missing": [name for name in numbers if 2 * statistics[name].count < scaler.rows],
        "Infinite values": [name for name in statistics if statistics[name].infs],
    }
    found = [Concern(title, _ADVICE[title], names) for title, names in columns.items() if names]
    for t in scaler.transforms:
        notes = (note for note in t.warnings() if note.endswith(OUTLIER_ADVICE))
        found += [Concern("A few values set the scale", f"{note}.", [t.name]) for note in notes]
    about_model = model.record.concerns() if model else {}
    return [*(Concern(title, advice, []) for title, advice in about_model.items()), *found]
