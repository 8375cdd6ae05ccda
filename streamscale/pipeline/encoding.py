"""Chooses the columns that --encode takes, and fits their encoders."""

from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from typing import TYPE_CHECKING, Any, NamedTuple

import pyarrow as pa

from streamscale.core import arrays, limits
from streamscale.core.distinct import is_flat
from streamscale.core.errors import UsageError, listing, suggestion, warn
from streamscale.executors.base import Executor
from streamscale.options import ColumnSelection, FitOptions, matches
from streamscale.sources.annotations import EXTENSION
from streamscale.sources.selection import indexes_and_categories, is_index_name
from streamscale.sources.snapshot import Snapshot
from streamscale.transforms.base import Transform
from streamscale.transforms.registry import transform_class

if TYPE_CHECKING:
    from streamscale.statistics.level_survey import LevelReducer
    from streamscale.statistics.levels import LevelTally

NEVER_REPEATS = "values nearly never repeat"
# With this many values, of which this fraction are distinct, a column is names or notes.
_LEAST_VALUES, _MOST_DISTINCT = 50, 0.9


class Encoded(NamedTuple):
    transforms: list[Transform]
    left: dict[str, str]  # columns that were passed over, each with the reason


def import_encoders(options: FitOptions) -> None:
    """Import the encoders before a job forks, or each worker would import them again."""
    if methods := {method for _, method in options.encode_rules} - {"none"}:
        import streamscale.parquet.recode
        import streamscale.statistics.level_survey  # noqa: F401

        for method in methods:
            transform_class(method)


def categorical_columns(snapshot: Snapshot) -> list[str]:
    """Text, dictionaries, pandas categories and partition keys, but no index."""
    extras, pandas = indexes_and_categories(snapshot), snapshot.schema.pandas_metadata or {}
    index = pandas.get("index_columns", ())

    def is_categorical(field: pa.Field) -> bool:
        if field.name in index or is_index_name(field.name):
            return False
        if EXTENSION in (field.metadata or ()) or not is_flat(field.type):
            return False
        is_declared = field.name in extras or field.name in snapshot.keys
        return is_declared or arrays.is_text(field.type) or pa.types.is_dictionary(field.type)

    return [field.name for field in snapshot.schema if is_categorical(field)]


def unencoded_columns(snapshot: Snapshot, left: Mapping[str, str]) -> tuple[str, ...]:
    """Those that --encode would consider, of the columns that a fit left for these reasons."""
    reasons = ("not numeric", "partition key", "pandas index or category")
    if not any(reason in reasons for reason in left.values()):
        return ()
    return tuple(name for name in categorical_columns(snapshot) if left.get(name) in reasons)


def _named_methods(
    snapshot: Snapshot, excluded: set[str], options: FitOptions, reserved: dict[str, str]
) -> dict[str, str]:
    """The columns that COL=METHOD takes. A glob passes over the target and the split key."""
    patterns = {pattern: method for pattern, method in options.encode_rules if pattern}
    for name in patterns.keys() & reserved.keys():
        if reserved[name] != "split key" and patterns[name] != "none":
            raise UsageError(f"--encode cannot take {name!r}, which is the {reserved[name]}.")
    free = [
        n for n in snapshot.fields if n not in excluded and (n not in reserved or n in patterns)
    ]
    for pattern, method in patterns.items():
        if not any(matches(name, [pattern]) for name in free):
            raise UsageError(
                f"--encode {pattern}={method} matches no column that can be encoded. "
                f"{suggestion(pattern, free)}"
            )
    return {name: rule for name in free if (rule := options.named_encoding(name))}


def _default_columns(snapshot: Snapshot, method: str, wanted_columns: ColumnSelection) -> list[str]:
    """What --encode METHOD may take. Numbers that --columns names are to be scaled."""
    numbers = {f.name for f in snapshot.schema if arrays.is_numeric(arrays.plain_type(f.type))}
    scaled = numbers.intersection(wanted_columns.columns)
    found = [name for name in categorical_columns(snapshot) if name not in scaled]
    if method != "calendar":
        return found
    from streamscale.transforms.calendar import is_time

    texts = [name for name in found if arrays.is_text(snapshot.fields[name].type)]
    times = [field.name for field in snapshot.schema if is_time(arrays.plain_type(field.type))]
    return [*times, *texts]


def _unless_unique(finish: Any, rows: int, tallies: Iterator["LevelTally"]) -> Transform | str:
    distinct = values = 0

    def counted() -> Iterator["LevelTally"]:
        nonlocal distinct, values
        for tally in tallies:
            distinct, values = distinct + len(tally.keys), values + int(tally.counts.sum())
            yield tally

    encoder = finish(rows, counted())
    is_unique = values >= _LEAST_VALUES and distinct > _MOST_DISTINCT * values
    return NEVER_REPEATS if is_unique else encoder


def _reducer(
    snapshot: Snapshot, name: str, method: str, is_named: bool, options: FitOptions
) -> "LevelReducer":
    from streamscale.sources.identity import spelled
    from streamscale.statistics.level_survey import LevelReducer
    from streamscale.transforms.encoder import Column, Encoder, check_flat

    kind, field = transform_class(method), snapshot.fields[name]
    assert issubclass(kind, Encoder)
    check_flat(name, field.type, snapshot.name, name in snapshot.annotated)
    if method == "calendar":
        from streamscale.transforms.calendar import in_its_zone

        field = in_its_zone(field, snapshot.zoned_type(name))
    column = Column.of(field, name in snapshot.keys)
    keys, finish = partial(kind.keys, column, options), partial(kind.from_counts, column, options)
    if is_named:
        return LevelReducer(keys, finish)
    if method == "calendar":
        from streamscale.transforms.calendar import keys_if_dates, unless_other_text

        return LevelReducer(partial(keys_if_dates, keys), partial(unless_other_text, finish))
    return LevelReducer(spelled, partial(_unless_unique, finish))


def with_names(transforms: Iterable[Transform], columns: Iterable[str]) -> list[Transform]:
    """Give encoders' outputs names that no column has in any case, since Spark and SQL fold it."""
    taken, tried = {name.casefold() for name in columns}, dict[str, Iterator[int]]()

    def unique(wanted: str) -> str:
        name = wanted
        while name.casefold() in taken:
            name = f"{wanted}_{next(tried.setdefault(wanted.casefold(), count(2)))}"
        taken.add(name.casefold())
        return name

    named = [transform.named(unique) for transform in transforms]
    limits.check(len(taken), limits.COLUMNS, "With this --max-categories, the number of columns")
    return named


def fit_encoders(
    snapshot: Snapshot,
    wanted_columns: ColumnSelection,
    options: FitOptions,
    reserved: dict[str, str],
    executor: Executor,
) -> Encoded:
    """Fit the encoders of --encode. A column that gets one, or a reason, is not scaled."""
    if not options.encode or snapshot.is_empty:
        return Encoded([], {})
    from streamscale.statistics.level_survey import survey_levels

    excluded = set(snapshot.matching(*wanted_columns.exclude))
    named = _named_methods(snapshot, excluded, options, reserved)
    methods = {}
    for default in {method for pattern, method in options.encode_rules if not pattern} - {"none"}:
        taken = _default_columns(snapshot, default, wanted_columns)
        methods = {name: default for name in taken if name not in excluded and name not in reserved}
    methods |= named
    reducers = {
        name: _reducer(snapshot, name, methods[name], name in named, options)
        for name in snapshot.fields
        if methods.get(name, "none") != "none"
    }
    found = survey_levels(snapshot, reducers, executor) if reducers else {}
    pa.default_memory_pool().release_unused()  # what the counts took
    left = {name: "not encoded" for name, method in named.items() if method == "none"}
    left |= {name: reason for name, reason in found.items() if isinstance(reason, str)}
    if unique := [name for name in snapshot.fields if left.get(name) == NEVER_REPEATS]:
        warn(
            f"Not encoded, since their values nearly never repeat: {listing(unique)}. To encode "
            "one all the same, name it: --encode COLUMN=METHOD."
        )
    encoders = (found[name] for name in reducers if name not in left)
    flags = [f"{name}_missing" for name in snapshot.fields if matches(name, options.flag_missing)]
    return Encoded(with_names(encoders, [*snapshot.fields, *flags]), left)
