"""The report: one HTML page that loads nothing from outside and runs no script."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from html import escape
from importlib.resources import files
from typing import Any

import numpy as np

from streamscale.core.display import Table, gaps, printable
from streamscale.core.errors import listing
from streamscale.core.version import __version__
from streamscale.reporting import plots
from streamscale.reporting.attention import Concern, concerns
from streamscale.reporting.experiments import sample_contours, sample_sweep
from streamscale.reporting.sample import Sample
from streamscale.training.arithmetic import arithmetic
from streamscale.training.metrics import Metrics
from streamscale.training.model import Model
from streamscale.transforms.drift import Drift
from streamscale.transforms.scaler import Scaler

_PICTURED_COLUMNS = 24
_LISTED_LEVELS = 200
_OPEN_ROWS = 30  # a longer table shows its start, and folds the rest away
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


@dataclass(frozen=True)
class Findings:
    folder: str
    scaler: Scaler
    model: Model | None
    metrics: Metrics | None
    drift: Drift | None
    samples: list[Sample]  # of the scaled training data, and of the test data if there is any


def _text(text: str) -> str:
    return escape(printable(text))


def _note(text: str) -> str:
    return f'<p class="note">{_text(text)}</p>'


def _picture(draw: Callable[..., None], *subject: Any) -> str:
    svg = plots.drawn("svg", draw, *subject).decode()
    return svg[svg.index("<svg") :]


def _table(table: Table) -> str:
    if len(table.rows) <= _OPEN_ROWS:
        return table.html()
    start, rest = Table(table.heads, table.rows[:20]), Table(table.heads, table.rows[20:])
    summary = f"<summary>The other {len(rest.rows):,}</summary>"
    return f"{start.html()}<details>{summary}{rest.html()}</details>"


def _attention(found: list[Concern]) -> Iterator[str]:
    if not found:
        yield '<p class="fine">Nothing needs attention.</p>'
    for title, advice, columns in found:
        names = f": {_text(listing(columns, 12))}" if columns else ""
        yield f'<p class="concern"><b>{title}</b>{names}<br>{_text(advice)}</p>'


def _columns(findings: Findings) -> Iterator[str]:
    scaler = findings.scaler
    methods = ", ".join(sorted({transform.method for transform in scaler.writers}))
    yield _note(f"Of all {scaler.rows:,} training rows, in raw units. Scaled by: {methods}.")
    yield _table(scaler.table())
    for reason in dict.fromkeys(scaler.left.values()):
        names = [name for name, why in scaler.left.items() if why == reason]
        yield _note(f"Left alone ({reason}): {listing(names, 12)}.")
    if drift := findings.drift:
        yield "<h3>Test against training</h3>"
        yield _note(f"Of all {drift.rows:,} test rows, the largest shift of the mean first.")
        yield _table(drift.table())


def _sizes(model: Model) -> np.ndarray:
    """Each scaled weight's absolute value, the largest over the labels, in table order."""
    return np.delete(np.abs(model.predictor.table).max(axis=0), len(model.scaler.columns))


def _categories(findings: Findings) -> Iterator[str]:
    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.2%}"

    scaler, rows = findings.scaler, []
    described, tests = scaler.description, [findings.drift] if findings.drift else []
    for encoder in scaler.encoders:
        name, found = encoder.name, described.categories[encoder.name]
        rare = percent(found.rare and found.rare / scaler.rows)
        unseen = (percent(test.columns[encoder.features[0]].unseen) for test in tests)
        top = described.top_levels(name, 10, 40)
        rows.append([name, encoder.method, found.levels, rare, *unseen, top])
    about_test = " Unseen is the share of test rows without a kept level, less the rare share."
    yield _note(f"Shares of all {scaler.rows:,} training rows.{about_test * len(tests)}")
    heads = ["column", "encoding", "levels", "rare", *["unseen in test"] * len(tests)]
    yield _table(Table([*heads, "commonest levels"], rows))


def _distributions(findings: Findings, found: list[Concern]) -> Iterator[str]:
    scaler, samples, model = findings.scaler, findings.samples, findings.model
    names, which = list(scaler.scaled_numbers), ""
    if len(names) > _PICTURED_COLUMNS:
        weights = dict(zip(scaler.columns, _sizes(model), strict=False)) if model else {}
        flagged = {name for concern in found for name in concern.columns[:4]}
        names.sort(key=lambda name: (name not in flagged, -weights.get(name, 0)))
        del names[_PICTURED_COLUMNS:]
        then = "those with the largest weights" if weights else "the first ones"
        which = f" Shown are {len(names)} columns: any that need attention, then {then}."
    test = f" Test (orange line): {samples[1]}." if samples[1:] else ""
    fitting = scaler.fitting
    is_changed = bool(fitting.clip or fitting.clip_quantiles) or fitting.fill is not None
    changed = " Both show the values after --clip and --fill." * is_changed
    yield _note(f"Training (blue): {samples[0]}.{test}{which}{changed}")
    yield '<div class="grid">'
    for name in names:
        scaled = [sample.values(name) for sample in samples]
        raw = [scaler.value_maps[name].to_raw(values) for values in scaled]
        picture = _picture(plots.distribution, raw, scaled)
        yield f"<figure><figcaption>{_text(name)}</figcaption>{picture}</figure>"
    yield "</div>"


def _training(model: Model) -> Iterator[str]:
    record = model.record
    trained = f"Trained with {model.loss} loss on {record.rows:,} rows."
    notes = [trained, record.outcome(), record.fall(), *gaps(record.skipped, record.filled)]
    yield _note(" ".join(notes))
    yield _picture(plots.training_curve, model)


def _rates(findings: Findings, model: Model) -> Iterator[str]:
    sweep = sample_sweep(findings.scaler, model, findings.samples[0])
    if sweep is None:
        yield _note("The sample has too few rows with a target to compare rates on.")
        return
    yield _note(
        "Plain gradient descent at fixed rates, on the scaled training data "
        f"({findings.samples[0]}). The default optimizer needs no rate."
    )
    yield _picture(plots.sweep_curves, sweep)


def _contours(findings: Findings, model: Model) -> Iterator[str]:
    found = sample_contours(findings.scaler, model, findings.samples[0])
    if found is None:
        yield _note("This picture needs two features and a target that vary.")
        return
    names, raw, scaled, rows = found
    yield _note(
        f"J of a model with just the features {listing(names)}, centred, on a sample of {rows:,} "
        "training rows. Each path is full-batch descent at its best fixed rate, until J has made "
        "99% of its possible fall. The higher the condition number, the thinner the valley and the "
        "slower the descent."
    )
    yield _picture(plots.contours, names, raw, scaled)


def _model(findings: Findings, model: Model) -> Iterator[str]:
    if findings.metrics:
        yield "<h3>On the test data</h3>" + findings.metrics.table().html()
    table = model.table()
    *rows, intercept = table.rows
    order = np.argsort(-_sizes(model), kind="stable")
    is_level = order >= len(model.scaler.columns)
    order = order[~is_level | (np.cumsum(is_level) <= _LISTED_LEVELS)]
    target, labels = model.target, model.labels
    predicted = f"the log-odds that {target!r} is {labels[1]!r}" if labels else repr(target)
    if labels and len(labels) > 2:
        predicted = f"the softmax score of each label of {target!r}"
    levels = " A level's coefficient is added where its column has that level."
    if len(order) < len(rows):
        levels += f" Of {is_level.sum():,} levels, the {_LISTED_LEVELS} heaviest are listed."
    yield "<h3>Coefficients</h3>"
    yield _note(
        f"The change in {predicted} for one raw unit of each feature, or one scaled unit where "
        "it says so. The largest scaled weight comes first." + levels * bool(is_level.any())
    )
    yield _table(Table(table.heads, [intercept, *(rows[index] for index in order)]))


def render(findings: Findings) -> str:
    scaler, model = findings.scaler, findings.model
    with arithmetic():
        found = concerns(scaler, model, findings.drift, findings.samples[0])
        sections = {
            "attention": ("Needs attention", _attention(found)),
            "columns": ("Columns", _columns(findings)),
        }
        if scaler.encoders:
            sections["categories"] = "Categories", _categories(findings)
        if scaler.scaled_numbers or not scaler.encoders:
            sections["distributions"] = "Before and after scaling", _distributions(findings, found)
        if model:
            sections |= {
                "training": ("Training", _training(model)),
                "rates": ("Learning rates", _rates(findings, model)),
                "contours": ("What scaling buys", _contours(findings, model)),
                "model": ("Model", _model(findings, model)),
            }
        body = "\n".join(
            f'<section id="{key}"><h2>{title}</h2>\n' + "\n".join(parts) + "</section>"
            for key, (title, parts) in sections.items()
        )
    links = " ".join(f'<a href="#{key}">{title}</a>' for key, (title, _) in sections.items())
    facts = [f"{scaler.rows:,} training rows", f"{len(scaler.scaled):,} columns scaled"]
    facts[1:1] = [f"{findings.drift.rows:,} test rows"] if findings.drift else []
    facts += [f"target {model.target!r}"] if model else []
    folder = _text(findings.folder)
    style = files("streamscale.reporting").joinpath("report.css").read_text("utf-8")
    return (
        f'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        '<link rel="icon" href="data:,">'
        f"<title>streamscale report: {folder}</title><style>{style}</style></head><body>"
        f"<header><h1>Report of {folder}</h1><p>{_text(' · '.join(facts))}</p><nav>{links}</nav>"
        f"</header>\n{body}\n<footer>streamscale {__version__}</footer></body></html>\n"
    )
