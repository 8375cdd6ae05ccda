"""Fits a column of lists, as a table of its positions."""

from streamscale.core.errors import InputError, SchemaError, listing
from streamscale.core.lists import list_kind
from streamscale.executors.base import Executor
from streamscale.options import FitOptions
from streamscale.pipeline.numbers import fit_numbers, needs_quantiles
from streamscale.sources.snapshot import Snapshot
from streamscale.statistics.origins import better_origin
from streamscale.statistics.positions import by_position, position_moments
from streamscale.statistics.survey import survey
from streamscale.transforms.base import FitData
from streamscale.transforms.number import NumberTransform, raw_type_name
from streamscale.transforms.positional import Positional, position_options


def fit_list(snapshot: Snapshot, name: str, options: FitOptions, executor: Executor) -> Positional:
    if options.by:
        raise InputError(f"--by does not work with lists ({name!r}). Fit them without it.")
    method, table = options.method_of(name), by_position(snapshot, name, executor)
    names = table.schema.names
    if taken := [position for position in names if position in snapshot.fields]:
        raise SchemaError(f"{taken[0]!r} names both a column and a list's position. Rename it.")
    is_sketched, item = needs_quantiles(name, method, options), table.schema[0].type
    found = {} if is_sketched else position_moments(snapshot, name, len(names), executor)
    if unread := [n for n in names if n not in found or better_origin(found[n], item)]:
        found |= survey(table, unread, executor, names if is_sketched else ()).columns
    if empty := [position for position in names if not found[position].moments.count]:
        raise InputError(
            f"{snapshot.name} has no usable value in {listing(empty)}: all are missing or infinite."
        )
    raw_types = dict.fromkeys(names, raw_type_name(item))
    data = FitData(snapshot.rows, found, raw_types, position_options(options, name))
    fitted = fit_numbers(dict.fromkeys(names, method), data, table, executor).values()
    parts = [t for t in fitted if isinstance(t, NumberTransform)]
    return Positional.of(name, list_kind(snapshot.fields[name].type) or "list", parts)
