"""Pass one: from a snapshot to a scaler."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError, UsageError, listing, suggestion, warn
from streamscale.executors.base import Executor
from streamscale.options import ColumnSelection, FitOptions, matches
from streamscale.pipeline.encoding import fit_encoders, unencoded_columns
from streamscale.pipeline.numbers import fit_numbers, needs_quantiles, with_outliers
from streamscale.sources.mark import Mark
from streamscale.sources.numeric_text import point_out_numeric_text
from streamscale.sources.selection import group_keys, list_columns, nothing_to_scale, select_columns
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.identifiers import without_identifiers
from streamscale.statistics.provenance import fingerprints
from streamscale.statistics.survey import survey
from streamscale.transforms.base import FitData, Transform
from streamscale.transforms.number import raw_type_name
from streamscale.transforms.registry import transform_class
from streamscale.transforms.scaler import NO_VALUE, Scaler

_FLAG = "flag-missing"
_GIVE_RAW = "Give the raw data, or get it back with `transform --inverse`"


def taken_as_raw(snapshot: Snapshot, is_said: bool = False, way_out: str = _GIVE_RAW) -> Snapshot:
    """Refuse scaled data, unless --raw is said. With no scaler yet, only the mark can tell."""
    if is_said:
        return replace(snapshot, mark=Mark())
    if snapshot.mark.scaler is not None:
        raise InputError(
            f"{snapshot.name} is already scaled. {way_out}. To take it as raw all the same, add "
            "--raw."
        )
    return snapshot


def fit_snapshot(
    snapshot: Snapshot,
    wanted_columns: ColumnSelection,
    fitting: FitOptions,
    reserved: dict[str, str],
    executor: Executor,
) -> Scaler:
    snapshot, fitting = taken_as_raw(snapshot), fitting.among(snapshot.fields)
    keys = group_keys(snapshot, wanted_columns, fitting, reserved)
    roles = dict.fromkeys(keys, "group key") | reserved
    selection = select_columns(snapshot, wanted_columns, roles)
    lists = list_columns(snapshot, wanted_columns, selection)
    chosen, left, _ = without_identifiers(selection, snapshot, executor)
    encoders, passed_over = fit_encoders(snapshot, wanted_columns, fitting, reserved, executor)
    left |= passed_over | {t.name: t.method for t in encoders}
    taken = {*passed_over, *lists, *(t.name for t in encoders)}
    chosen = [name for name in chosen if name not in taken]
    left = {name: why for name, why in left.items() if name not in lists}
    texts = [name for name, why in left.items() if why == "not numeric"]
    point_out_numeric_text(snapshot, texts, executor)
    if snapshot.is_empty:
        raise InputError(f"{snapshot.name} has no rows.")
    if not (used := [*chosen, *lists, *(t.name for t in encoders)]):
        raise nothing_to_scale(snapshot, left)
    _check_rules([name for name in (*chosen, *lists) if name not in left], fitting)
    flagged = _flagged(snapshot, used, fitting, reserved)
    # For a column that is both chosen and left as it is, the reason names the method.
    methods = {name: left.get(name) or fitting.method_of(name) for name in chosen}
    data, transforms = _numbers(snapshot, methods, keys, fitting, executor)
    empty = [name for name, summary in data.summaries.items() if not summary.moments.count]
    if refused := empty if empty == used else [n for n in empty if n in wanted_columns.columns]:
        raise InputError(
            f"{snapshot.name} has no usable value in {listing(refused)}: all are missing or "
            "infinite."
        )
    sources = fingerprints(snapshot, data.rows, data.summaries, executor)
    summaries = dict(data.summaries)
    for name in lists:
        from streamscale.pipeline.lists import fit_list

        transforms.append(positional := fit_list(snapshot, name, fitting, executor))
        summaries |= {part.name: part.summary for part in positional.parts}
    kinds = {name: arrays.plain_type(snapshot.fields[name].type) for name in flagged}
    floats = {name: raw_type_name(k) for name, k in kinds.items() if pa.types.is_floating(k)}
    data = data._replace(summaries=summaries, raw_types={**data.raw_types, **floats})
    flags = (transform_class(_FLAG).fit(name, _FLAG, data) for name in flagged)
    encoded = {(t.name, output) for t in encoders for output in t.outputs}  # onehot has the flag
    transforms += [*encoders, *(t for t in flags if (t.name, *t.outputs) not in encoded)]
    places = {name: place for place, name in enumerate(dict.fromkeys([*used, *flagged]))}
    transforms.sort(key=lambda t: places[t.name])
    scaler = Scaler.of(transforms, data, left, _csv_types(snapshot, left, keys), sources)
    scaler.names_after(snapshot.fields)  # refuses an output whose name is taken
    point_out(scaler)
    unencoded = unencoded_columns(snapshot, scaler.left)
    units = {n: unit for n, unit in snapshot.units.items() if n in used or n in reserved}
    labels = _labels(snapshot, [n for n, role in reserved.items() if role == "target"], executor)
    return replace(scaler, tables=snapshot.tables, units=units, labels=labels, unencoded=unencoded)


def _labels(
    snapshot: Snapshot, targets: list[str], executor: Executor
) -> dict[str, tuple[str, ...]]:
    """A text target's labels, so that `batches` numbers them alike in any data."""
    found = {}
    for name in targets:
        if arrays.is_text(snapshot.select([name])[0].type):
            from streamscale.training.target import MOST_LABELS, label_counts

            with suppress(UnicodeDecodeError):  # such bytes can be no labels, but pass through
                if 0 < len(counts := label_counts(snapshot, name, executor)) <= MOST_LABELS:
                    found[name] = tuple(sorted(counts))
    return found


def _numbers(
    snapshot: Snapshot,
    methods: dict[str, str],
    keys: tuple[str, ...],
    options: FitOptions,
    executor: Executor,
) -> tuple[FitData, list[Transform]]:
    """The numeric columns' statistics, and the transforms of those with a usable value."""
    sketched = {name for name, method in methods.items() if needs_quantiles(name, method, options)}
    if keys and methods:
        from streamscale.pipeline.grouping import GroupFit

        groups = GroupFit(snapshot, keys, methods, executor)
        found = groups.survey(methods, sketched)
    else:
        groups, found = None, survey(snapshot, methods, executor, sketched)
    raw_types = {name: raw_type_name(snapshot.fields[name].type) for name in methods}
    data = FitData(found.rows, found.columns, raw_types, options)
    usable = {n: method for n, method in methods.items() if found.columns[n].moments.count}
    fitted = fit_numbers(usable, data, snapshot, executor)
    if groups:
        return data, list((fitted | groups.within_groups(fitted, options)).values())
    return data, list(with_outliers(fitted, snapshot, executor).values())


def _check_rules(scaled: list[str], options: FitOptions) -> None:
    for option, rules in {"--method": options.rules, "--fill": options.fill_rules}.items():
        for pattern, value in rules:
            if pattern and not any(matches(name, [pattern]) for name in scaled):
                raise UsageError(
                    f"{option} {pattern}={value} matches no scaled column. "
                    f"{suggestion(pattern, scaled)}"
                )


def _flagged(
    snapshot: Snapshot, used: list[str], options: FitOptions, reserved: dict[str, str]
) -> list[str]:
    """A name takes any column, and a glob those that are scaled or encoded."""
    flagged = []
    for pattern in options.flag_missing:
        if pattern in reserved:
            raise UsageError(f"--flag-missing cannot take {pattern!r}, the {reserved[pattern]}.")
        found = (
            [pattern] if pattern in snapshot.fields else [n for n in used if matches(n, [pattern])]
        )
        if not found:
            raise UsageError(
                f"--flag-missing {pattern} matches no scaled or encoded column. "
                f"{suggestion(pattern, list(snapshot.fields))}"
            )
        flagged += found
    return list(dict.fromkeys(flagged))


def _csv_types(snapshot: Snapshot, left: Iterable[str], keys: Iterable[str]) -> dict[str, str]:
    """CSV states no types, so later files are read as the fit read these columns.

    After a fit on any other input, that matters only for the `keys` that are text.
    """
    fields = snapshot.fields
    types = {name: str(fields[name].type) for name in left if snapshot.has_inferred_types}
    types |= {name: "string" for name in keys if arrays.is_text(fields[name].type)}
    known = ("int64", "double", "string", "bool")
    return {n: kind for n, kind in types.items() if kind in known and n not in snapshot.keys}


def point_out(scaler: Scaler) -> None:
    """Warn of columns that the usual formula does not serve."""
    infinite = [name for name, summary in scaler.summaries.items() if summary.infs]
    notes = {
        "Infinite values are left out of the statistics, and kept": infinite,
        "No usable value, so left alone": [n for n, why in scaler.left.items() if why == NO_VALUE],
    }
    for transform in scaler.transforms:
        for note in transform.warnings():
            notes.setdefault(note, []).append(transform.name)
    for note, names in notes.items():
        if names:
            warn(f"{note}: {listing(names)}.")
