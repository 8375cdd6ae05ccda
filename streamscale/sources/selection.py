"""Which columns are scaled, and why the others are left alone."""

import re
from typing import NamedTuple

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import is_flat
from streamscale.core.errors import InputError, SchemaError, UsageError
from streamscale.options import ColumnSelection, FitOptions
from streamscale.sources.annotations import EXTENSION
from streamscale.sources.frames import pandas_extras
from streamscale.sources.lists import list_kind
from streamscale.sources.snapshot import Snapshot

_IDENTIFIER = re.compile(r"(^|[^A-Za-z])(?i:id)$|[a-z0-9](Id|ID)$")
UNNAMED = "Unnamed: "  # pandas' name for a CSV column without one, which is nearly always an index


def is_index_name(name: str) -> bool:
    """Whether it is how a pandas index without a name is left by other writers, or in CSV."""
    return name.startswith((UNNAMED, "__index_level_", "__null_dask_index__")) or not name


def indexes_and_categories(snapshot: Snapshot) -> set[str]:
    """The columns that pandas' metadata calls so, in any of the files."""
    schemas = (snapshot.schema, *(shape.schema for shape in snapshot.shapes.values()))
    return set().union(*map(pandas_extras, schemas))


def is_identifier(name: str) -> bool:
    name = name.strip()
    return name.endswith(("d", "D")) and _IDENTIFIER.search(name) is not None


BOOLEAN = "boolean"  # why a column is left as it is, and the method that makes it a 0/1 feature


class Selection(NamedTuple):
    chosen: list[str]
    left: dict[str, str]  # with the reason; booleans are both chosen and left
    doubtful: list[str]  # chosen, but identifiers if their values prove to be whole


def _is_whole(kind: pa.DataType) -> bool:
    return bool(pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale <= 0))


def select_columns(
    snapshot: Snapshot, wanted_columns: ColumnSelection, reserved: dict[str, str]
) -> Selection:
    """Choose the columns to scale. `reserved` names those with another role, such as target."""
    fields = snapshot.fields
    snapshot.select(reserved)
    selected = set(snapshot.matching(*wanted_columns.columns))
    excluded = set(snapshot.matching(*wanted_columns.exclude))
    named, extras = set(wanted_columns.columns), indexes_and_categories(snapshot)

    def reason_to_leave(name: str, kind: pa.DataType) -> str | None:
        if name in excluded:
            return "excluded"
        if name in named:
            if name in snapshot.keys:
                raise UsageError(
                    f"{name!r} is a partition key, which names folders and cannot be scaled."
                )
            if extension := (fields[name].metadata or {}).get(EXTENSION):
                raise SchemaError(
                    f"{snapshot.name}: column {name!r} holds {extension.decode(errors='replace')}, "
                    "not numbers. Convert it, or leave it out."
                )
            return None
        if name in reserved:
            return reserved[name]
        if name in snapshot.keys:
            return "partition key"
        if not arrays.is_numeric(kind) and kind != pa.bool_():
            return "no usable value" if kind == pa.null() else "not numeric"
        if name in snapshot.annotated:
            return "not numeric"
        if named:
            if name not in selected:
                return "not selected"
        elif name in extras or is_index_name(name):
            return "pandas index or category"
        elif _is_whole(kind) and is_identifier(name):
            return "identifier"
        return BOOLEAN if kind == pa.bool_() else None

    reasons = {name: reason_to_leave(name, field.type) for name, field in fields.items()}
    return Selection(
        [name for name, reason in reasons.items() if reason in (None, BOOLEAN)],
        {name: reason for name, reason in reasons.items() if reason is not None},
        [] if named else [n for n, why in reasons.items() if why is None and is_identifier(n)],
    )


def list_columns(
    snapshot: Snapshot, wanted_columns: ColumnSelection, selection: Selection
) -> list[str]:
    """The lists of numbers that --columns takes: by name, or by a glob that finds nothing else."""
    if not wanted_columns.columns:
        return []
    chosen, named = set(selection.chosen), set(selection.chosen)
    for found in filter(chosen.isdisjoint, map(snapshot.matching, wanted_columns.columns)):
        named.update(name for name in found if selection.left.get(name) == "not numeric")
    return [
        name for name, field in snapshot.fields.items() if name in named and list_kind(field.type)
    ]


def check_key(name: str, kind: pa.DataType, where: str) -> None:
    if not is_flat(kind):
        raise SchemaError(f"{where}: --by {name} is a nested column. Use a flat one.")


def group_keys(
    snapshot: Snapshot,
    wanted_columns: ColumnSelection,
    options: FitOptions,
    reserved: dict[str, str],
) -> tuple[str, ...]:
    keys = snapshot.matching(*options.by)
    for name in keys:
        check_key(name, snapshot.fields[name].type, snapshot.name)
        if reserved.get(name, "split key") != "split key":
            raise UsageError(f"--by cannot take {name!r}, which is the {reserved[name]}.")
        if name in wanted_columns.columns:
            raise UsageError(f"{name!r} cannot be scaled by --columns and also be a key of --by.")
    return tuple(keys)


def nothing_to_scale(snapshot: Snapshot, left: dict[str, str]) -> InputError:
    if snapshot.is_empty:
        return InputError(f"{snapshot.name} has no rows.")
    reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left.items())[:6])
    return InputError(
        f"{snapshot.name} has no numeric column to scale ({reasons}). Name one with --columns."
    )
