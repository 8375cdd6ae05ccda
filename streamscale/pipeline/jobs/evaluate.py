"""Measures a model's errors on data that holds the target."""

from streamscale.options import Settings
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import evidence
from streamscale.sources.needs import model_needs
from streamscale.sources.source import Data, Source
from streamscale.storage.documents import Address
from streamscale.training.metrics import Metrics, measure_model
from streamscale.training.model import Model, as_model
from streamscale.transforms.scaled_check import Claim, is_scaled


def evaluate(
    data: Data,
    model: Model | Address,
    weight: str | None,
    already_scaled: bool,
    raw: bool,
    settings: Settings,
) -> Metrics:
    """Measure a model's errors."""
    claim, loaded, source = Claim(already_scaled, raw), as_model(model), Source(data)
    with Job([source], settings.reading, settings.running, documents=[model], trains=True) as job:
        scaler = loaded.scaler
        is_text = any(isinstance(label, str) for label in loaded.labels or ())
        needs = model_needs(
            scaler.numeric_inputs, loaded.target, loaded.loss, scaler.input_types, is_text
        )
        snapshot = job.open(source, needs)
        scaled = is_scaled(scaler, evidence(job, snapshot, scaler), claim)
        metrics = measure_model(loaded, snapshot, scaled, job.executor, weight)
        job.finish()
    return metrics
