"""Writes a model's predictions, in row order."""

import hashlib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from streamscale.core.spans import Span
from streamscale.engine.recipe import Recipe, stored_columns
from streamscale.engine.tables import write_table
from streamscale.options import Settings, as_names, require
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import evidence
from streamscale.pipeline.written import Written
from streamscale.publish.target import Target
from streamscale.sources.mark import Mark
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.source import Data, Source
from streamscale.storage.documents import Address, digest
from streamscale.training.features import Features
from streamscale.training.model import Model, as_model
from streamscale.training.predictor import Predictor
from streamscale.transforms.scaled_check import Claim, is_scaled
from streamscale.transforms.unseen import point_out_mostly_unseen


@dataclass(frozen=True)
class _Predict:
    """The rewrite that makes predictions of the features."""

    features: Features
    predictor: Predictor
    inputs: tuple[str, ...]
    outputs: list[pa.Field]
    keeps_input: bool = True
    value_map: None = None

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> list[pa.Array]:
        span = Span.of(pa.RecordBatch.from_arrays(columns, names=self.inputs))
        matrix = self.features.matrix(span, np.float64, counts)
        scores = self.predictor.scores(self.features.layout, matrix)
        return list(self.predictor.columns(scores).values())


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
    recipe = ("predict", digest(identity), patterns, claim, writing)
    reading, running, publishing = settings.reading, settings.running, settings.publishing
    with Job([source], reading, running, target, publishing, recipe, [model], trains=True) as job:
        types = loaded.scaler.types_with(patterns)
        snapshot = job.open(
            source, Needs(loaded.scaler.numeric_inputs, types=types, kept=tuple(patterns))
        )
        filled = _write(job, snapshot, loaded, patterns, claim, writing.compression)
        job.finish()
    return Written(str(target), snapshot.rows, filled=filled)


def _write(
    job: Job,
    snapshot: Snapshot,
    model: Model,
    patterns: Sequence[str],
    claim: Claim,
    compression: str | None,
) -> int | None:
    """Write the table. Gives how many values were filled, or None if the job was resumed."""
    wanted, to = {*snapshot.matching(*patterns), *snapshot.keys}, job.destination()
    stored = stored_columns(snapshot, to.target)
    kept = [name for name in stored if name in wanted]
    made = model.predictor.columns(np.empty((*model.theta.shape[:-1], 0)))
    require(not made.keys() & set(kept), "--keep cannot keep a column named like the predictions.")
    scaled = is_scaled(model.scaler, evidence(job, snapshot, model.scaler), claim)
    features = Features.of(snapshot, model.scaler, scaled)
    if job.is_finished:
        return None
    outputs = [pa.field(name, column.type) for name, column in made.items()]
    predict = _Predict(features, model.predictor, tuple(features.reads.names), outputs)
    mark = Mark(job=job.fingerprint)
    recipe = Recipe.of(snapshot, to.target, [predict], mark, compression, only=kept)
    counts = write_table(snapshot, recipe, to, job.executor, "predict")
    if counts and not scaled:
        point_out_mostly_unseen(model.scaler, counts, snapshot.rows)
    return None if counts is None else counts["filled"]
