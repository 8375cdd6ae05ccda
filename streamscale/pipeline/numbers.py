"""Fits the transforms of numeric columns, given their summaries."""

from collections.abc import Mapping
from dataclasses import replace

from streamscale.executors.base import Executor
from streamscale.options import FitOptions
from streamscale.sources.selection import BOOLEAN
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.outliers import find_outliers
from streamscale.transforms.base import FitData, Transform
from streamscale.transforms.number import NumberTransform
from streamscale.transforms.registry import transform_class


def needs_quantiles(name: str, method: str, options: FitOptions) -> bool:
    if method == BOOLEAN:
        return False
    wanted = options.quantiles or options.clip_quantiles or options.fill_of(name) == "median"
    return bool(wanted or transform_class(method).needs_quantiles)


def fit_numbers(
    methods: Mapping[str, str], data: FitData, snapshot: Snapshot, executor: Executor
) -> dict[str, Transform]:
    """Each column's transform by its method, in the same order."""
    raw, fitted = data.summaries, dict[str, Transform]()
    if fractions := data.options.clip_quantiles:
        from streamscale.statistics.remeasure import held_summaries

        clipped = {name: raw[name] for name, method in methods.items() if method != BOOLEAN}
        held = held_summaries(snapshot, clipped, fractions, executor)
        data = data._replace(summaries={**raw, **held})
    for method in dict.fromkeys(methods.values()):
        names = [name for name, wanted in methods.items() if wanted == method]
        for t in transform_class(method).fit_columns(names, method, data, snapshot, executor):
            is_held = data.summaries[t.name] is not raw[t.name]
            if is_held and isinstance(t, NumberTransform):
                t = replace(t, summary=raw[t.name], held=t.summary)
            fitted[t.name] = t
    return {name: fitted[name] for name in methods}


def with_outliers(
    fitted: Mapping[str, Transform], snapshot: Snapshot, executor: Executor
) -> dict[str, Transform]:
    """Note the outliers of the columns whose scaling they would spoil."""
    exposed = {
        name: t
        for name, t in fitted.items()
        if isinstance(t, NumberTransform) and t.suffers_outliers
    }
    found = find_outliers(snapshot, {name: t.summary for name, t in exposed.items()}, executor)
    return {**fitted, **{name: replace(exposed[name], outliers=one) for name, one in found.items()}}
