"""The small descents that a report runs on its sample: a sweep of rates, and two contour plots."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import TrainingError
from streamscale.executors.local import LocalExecutor
from streamscale.options import DescentOptions
from streamscale.reporting.contours import Contours, contours
from streamscale.reporting.sample import Sample
from streamscale.sources.frames import table_snapshot
from streamscale.training.losses import loss_named
from streamscale.training.model import Model
from streamscale.training.problem import Problem
from streamscale.training.rates import LEAST_STEPS, Sweep, default_rates, try_rates
from streamscale.training.target import TargetCoding
from streamscale.transforms.scaler import Scaler

_CONTOUR_ROWS = 2000


def sample_sweep(scaler: Scaler, model: Model, sample: Sample) -> Sweep | None:
    """Compare rates on the sample. None if it cannot be trained on, as without a rare label."""
    snapshot, executor = table_snapshot(sample.table), LocalExecutor(1, processes=False)
    sampled = set(sample.table.column_names)
    present = (t for t in scaler.transforms if sampled.issuperset(t.feature_sources(True)))
    scaler = replace(scaler, transforms=tuple(present))
    positive = model.labels[1] if model.labels and len(model.labels) == 2 else None
    l2 = model.record.options.get("l2", 0.0)
    options, target = DescentOptions(model.loss, positive, l2), model.target
    try:
        problem = Problem.of(snapshot, scaler, True, target, options, True, executor, LEAST_STEPS)
    except TrainingError:
        return None
    finally:
        executor.close()
    epochs = -(-LEAST_STEPS // -(-problem.rows // problem.batch_size))
    return try_rates(problem, default_rates(scaler), epochs, snapshot.pieces)


def sample_contours(
    scaler: Scaler, model: Model, sample: Sample
) -> tuple[list[str], Contours, Contours, int] | None:
    """J raw and scaled, over the most telling heavy feature and one unlike it in units."""
    column: pa.Array = arrays.whole(sample.table[model.target])
    coding = TargetCoding(model.target, model.labels, skips_unknown=True)  # of rows that weigh 0
    target = coding.numbers(column, Counter())
    rows = np.flatnonzero(np.isfinite(target))
    rows = rows[:: len(rows) // _CONTOUR_ROWS + 1]
    target, scaled, raw = target[rows], {}, {}
    if len(rows) < 3 or not np.ptp(target) or model.theta.ndim > 1:
        return None
    weights = dict(zip(model.scaler.columns, model.weights, strict=True))

    def importance(name: str) -> float:
        keeps_units = model.scaler.value_maps[name].keeps_units
        return abs(weights[name]) * (scaler.statistics[name].std or 0 if keeps_units else 1)

    for name in sorted(scaler.value_maps, key=importance, reverse=True)[:6]:
        values, transform = sample.values(name)[rows], scaler.value_maps[name]
        values = np.where(np.isfinite(values), values, transform.stand_in)
        if np.ptp(values):
            scaled[name], raw[name] = values, transform.to_raw(values)
    if len(scaled) < 2:
        return None
    first, *others = sorted(scaled, key=lambda name: -abs(np.corrcoef(scaled[name], target)[0, 1]))
    # A near copy of the first makes a valley that no scaling mends.
    distinct = [n for n in others if abs(np.corrcoef(scaled[first], scaled[n])[0, 1]) < 0.7]
    second = max(distinct or others, key=lambda n: abs(np.log(raw[n].std() / raw[first].std())))
    mean = float(target.mean())
    intercept = mean if model.labels is None else float(np.log(mean / (1 - mean)))
    loss = loss_named(model.loss, model.record.huber_threshold or 1.0)
    pairs = (np.array([form[first], form[second]]) for form in (raw, scaled))
    before, after = (contours(pair, target, loss, intercept) for pair in pairs)
    return [first, second], before, after, len(rows)
