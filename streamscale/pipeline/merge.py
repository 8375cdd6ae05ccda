"""Combines scalers that were fitted on different data."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from streamscale.core.errors import InputError, listing
from streamscale.engine.scan import merge_in_tree
from streamscale.options import flag
from streamscale.pipeline.encoding import with_names
from streamscale.sources.groups import two_spellings
from streamscale.sources.needs import TYPED_LEVELS
from streamscale.statistics.quantiles import MERGE_ERROR, Sketch
from streamscale.statistics.summary import Summary
from streamscale.statistics.survey import Summarizer
from streamscale.transforms.base import FitData, Transform
from streamscale.transforms.grouped import Grouped
from streamscale.transforms.scaler import NO_VALUE, Scaler


def refuse_repeats(scalers: Sequence[Scaler], names: Sequence[str]) -> None:
    seen: dict[str, int] = {}
    for index, scaler in enumerate(scalers):
        for source in scaler.sources:
            if (other := seen.setdefault(source, index)) != index:
                raise InputError(
                    f"{names[other]} and {names[index]} were fitted on some of the same data, "
                    "which would count twice. Leave one out or, if both are meant to count, fit "
                    "all the data at once."
                )


def _covers(scaler: Scaler, name: str) -> bool:
    return name in scaler.summaries or name in scaler.inputs or scaler.left.get(name) == NO_VALUE


def _only_features(scaler: Scaler) -> set[str]:
    """The columns that it gives to models, but writes nothing for."""
    return {t.name for t in scaler.transforms} - {t.name for t in scaler.writers}


def _check_alike(first: Scaler, other: Scaler, both: str) -> None:
    names = {n for s in (first, other) for n in {*s.summaries, *s.inputs} - _only_features(s)}
    if odd := sorted(name for name in names if not (_covers(first, name) and _covers(other, name))):
        raise InputError(
            f"{both} scale different columns ({listing(odd)}). Fit them with the same --columns."
        )
    ours, theirs = first.fitting, other.fitting
    differing = [o for o, value in vars(ours).items() if o != "method" and value != vars(theirs)[o]]
    if any(ours.method_of(name) != theirs.method_of(name) for name in names):
        differing.append("method")
    if differing:
        raise InputError(f"{both} were fitted with different {flag(differing[0])}. Fit them alike.")


def _check_encoded_alike(scalers: Sequence[Scaler], names: Sequence[str]) -> None:
    encoded = {t.name for scaler in scalers for t in scaler.encoders}
    for scaler, name in zip(scalers, names, strict=True):
        others = encoded - {t.name for t in scaler.encoders}
        if odd := sorted(column for column in others if scaler.left.get(column) != NO_VALUE):
            raise InputError(
                f"{name} does not encode {listing(odd)}, as another does. Fit them with the same "
                "--encode COLUMN=METHOD."
            )


def _check_keys_alike(scalers: Sequence[Scaler]) -> None:
    """Groups merge by their spelling, which a reader that gave a key a type has changed."""
    fits = [(s, t.groups) for s in scalers for t in s.transforms if isinstance(t, Grouped)]
    for place, key in enumerate(fits[0][1].keys if fits else ()):
        texts = dict.fromkeys(groups for s, groups in fits if s.input_types.get(key) == "string")
        typed = dict.fromkeys(groups for s, groups in fits if s.input_types.get(key) != "string")
        if texts and typed and (both := two_spellings(place, [*texts], [*typed])):
            first, second = (text.decode(errors="replace") for text in both)
            raise InputError(
                f"One fit has the text {first!r} in {key!r}, and another the value {second}, which "
                "may be the same group. Fit all the data at once."
            )


def combine(scalers: Sequence[Scaler], names: Sequence[str]) -> Scaler:
    """The scaler that one fit on all their data would give. `names` are for messages."""
    first, rows = scalers[0], sum(scaler.rows for scaler in scalers)
    for other, name in zip(scalers[1:], names[1:], strict=True):
        _check_alike(first, other, f"{names[0]} and {name}")
    _check_encoded_alike(scalers, names)
    _check_keys_alike(scalers)
    units: dict[str, str] = {}
    for scaler, name in zip(scalers, names, strict=True):
        scaler.check_units(units, "another scaler", name)
        units |= scaler.units
    # A column that is only a feature stays one only if every fit counted it.
    optional = set().union(*map(_only_features, scalers))
    lost = {name for name in optional if not all(_covers(scaler, name) for scaler in scalers)}
    left = {name: why for scaler in reversed(scalers) for name, why in scaler.left.items()}
    left |= dict.fromkeys(lost, "not in every scaler")
    columns = dict.fromkeys(n for scaler in scalers for n in scaler.summaries if n not in lost)
    parts: dict[str, dict[str, list[Transform]]] = {name: {} for name in columns}
    for t in (t for scaler in scalers for t in scaler.transforms if t.name not in lost):
        if not (t.outputs and t.name in optional):
            parts.setdefault(t.name, {}).setdefault(t.method, []).append(t)
    groups = [group for by_method in parts.values() for group in by_method.values()]
    if refused := [t for t, *_ in groups if not t.merges]:
        method = refused[0].method
        listed = listing([t.name for t in refused if t.method == method])
        raise InputError(
            f"The {method} method ({listed}) does not merge. Fit all the data at once."
        )
    summarizer, summaries, raw_types = Summarizer(rows), {}, {}
    for name in columns:
        each = [scaler.summaries.get(name, Summary(sketch=Sketch.empty())) for scaler in scalers]
        merged = merge_in_tree(each, partial(summarizer.combine, name))
        summaries[name] = merged.thinned(MERGE_ERROR)
        kinds = [s.value_maps[name].raw_type for s in scalers if name in s.value_maps]
        raw_types[name] = np.result_type(*kinds or ["float64"]).name
    data = FitData(rows, summaries, raw_types, first.fitting)
    sources = tuple(source for scaler in scalers for source in scaler.sources)
    transforms = [t.merged(others, data) for t, *others in groups]
    added = (name for t in transforms if not t.level_summary() for name in t.outputs)
    transforms = with_names(
        transforms, {*added, *(n for s in scalers for n in (*s.left, *s.inputs))}
    )
    combined = Scaler.of(transforms, data, left, _widest_types(scalers), sources)
    tables = tuple(table for scaler in scalers for table in scaler.tables)
    labels = {
        name: tuple(sorted({label for scaler in scalers for label in scaler.labels[name]}))
        for name in first.labels
        if all(name in scaler.labels for scaler in scalers)
    }
    return replace(combined, tables=tables, units=units, labels=labels)


def _widest_types(scalers: Sequence[Scaler]) -> dict[str, str]:
    """For each CSV column that is left alone, a type that holds what every fit saw."""
    widest: dict[str, str] = {}
    for scaler in scalers:
        for name, kind in scaler.left_types.items():
            if kind != TYPED_LEVELS and widest.setdefault(name, kind) != kind:
                widest[name] = "double" if {widest[name], kind} == {"int64", "double"} else "string"
    return widest
