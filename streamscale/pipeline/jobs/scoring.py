"""The jobs that apply a model: `predict` and `evaluate`."""

import hashlib
from collections.abc import Sequence

from streamscale.options import Settings, as_names, matches
from streamscale.pipeline.job import Job
from streamscale.pipeline.predict import write_predictions
from streamscale.pipeline.scaled import evidence
from streamscale.pipeline.written import Written
from streamscale.publish.target import Target
from streamscale.sources.needs import Needs, model_needs
from streamscale.sources.source import Data, Source
from streamscale.storage import documents
from streamscale.storage.documents import Address
from streamscale.training.metrics import Metrics, measure_model
from streamscale.training.model import Model, as_model
from streamscale.transforms.scaled_check import Claim, is_scaled


def predict(
    data: Data,
    model: Model | Address,
    out: Address,
    keep: str | Sequence[str],
    already_scaled: bool,
    raw: bool,
    settings: Settings,
) -> Written:
    """Write the columns in `keep`, and the predictions."""
    loaded, source, target = as_model(model), Source(data), Target.table(out)
    claim, patterns, writing = Claim(already_scaled, raw), as_names(keep), settings.writing
    identity = [
        hashlib.sha256(loaded.theta.tobytes()).hexdigest(),
        loaded.labels,
        loaded.scaler.fingerprint,
    ]
    recipe = ("predict", documents.digest(identity), patterns, claim, writing)
    reading, running, publishing = settings.reading, settings.running, settings.publishing
    with Job([source], reading, running, target, publishing, recipe, [model], trains=True) as job:
        types = {n: kind for n, kind in loaded.scaler.left_types.items() if matches(n, patterns)}
        types |= loaded.scaler.input_types
        snapshot = job.open(source, Needs(loaded.scaler.numeric_inputs, types=types))
        filled = write_predictions(job, snapshot, loaded, patterns, claim, writing.compression)
        job.finish()
    return Written(str(target), snapshot.rows, filled=filled)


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
        needs = model_needs(scaler.numeric_inputs, loaded.target, loaded.loss, scaler.input_types)
        snapshot = job.open(source, needs)
        scaled = is_scaled(scaler, evidence(job, snapshot, scaler), claim)
        metrics = measure_model(loaded, snapshot, scaled, job.executor, weight)
        job.finish()
    return metrics
