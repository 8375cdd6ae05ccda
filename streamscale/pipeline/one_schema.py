"""Gives the rows that an update adds to a folder the columns and types that the folder has."""

from collections import deque
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import OutputError, SchemaError
from streamscale.core.lists import KINDS, list_kind
from streamscale.core.nested import with_leaves, without_views
from streamscale.parquet.metadata import undescribed
from streamscale.publish.units import REBUILD
from streamscale.sources.empty_columns import is_empty
from streamscale.sources.schemas import ROW_NUMBERS, unify, wider
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.storage import Location
from streamscale.transforms.base import scaled_type
from streamscale.transforms.scaler import Scaler

# Within each, Arrow's cast keeps a value or fails.
_FAMILIES = (
    arrays.is_text,
    lambda kind: kind in (pa.binary(), pa.large_binary()),
    lambda kind: pa.types.is_timestamp(kind) and kind.tz is None,
    lambda kind: pa.types.is_timestamp(kind) and kind.tz is not None,
    pa.types.is_time,
    pa.types.is_duration,
    pa.types.is_decimal,
)


def _may_hold(old: pa.DataType, new: pa.DataType) -> bool:
    """Whether values mean the same in the old type. Reading refuses one that it cannot hold."""
    old, new = (arrays.plain_type(without_views(kind)) for kind in (old, new))
    if pa.types.is_struct(old) and pa.types.is_struct(new):
        return all(f.name in old.names and _may_hold(old[f.name].type, f.type) for f in new)
    are_lists = all(any(holds(kind) for holds in KINDS.values()) for kind in (old, new))
    if are_lists or (pa.types.is_map(old) and pa.types.is_map(new)):
        return _may_hold(old.field(0).type, new.field(0).type)
    return (
        any(holds(old) and holds(new) for holds in _FAMILIES)
        or (pa.types.is_integer(old) and arrays.is_numeric(new))
        or (pa.types.is_integer(new) and old in arrays.DTYPES)
        or wider(old, new) == old
    )


def _before_scaling(old: pa.DataType, new: pa.DataType) -> pa.DataType:
    """The type in which to read numbers, or lists of them, so that they are scaled to `old`."""
    item = new.value_type if list_kind(new) else new
    is_narrow = scaled_type(item, None) == pa.float32()
    if bool(list_kind(old)) != bool(list_kind(new)):
        return new
    return with_leaves(old, lambda leaf: leaf if is_narrow and leaf == pa.float64() else item)


class _Lacking(Piece):
    """Rows that are null in some columns, which their file lacks."""

    def __init__(self, piece: Piece, names: Container[str]) -> None:
        self.piece, self.rows, self.size, self.file = piece, piece.rows, piece.size, piece.file
        self._names = names

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        held = pa.schema([field for field in schema if field.name not in self._names])
        if len(held) == len(schema):
            yield from self.piece.batches(schema, approximate, batch_rows)
            return
        for batch in self.piece.exact_batches(held, approximate):
            for at, field in enumerate(schema):
                if field.name in self._names:
                    batch = batch.add_column(at, field, pa.nulls(len(batch), field.type))
            yield batch


def _with_nulls(snapshot: Snapshot, fields: list[pa.Field]) -> Snapshot:
    names = {field.name for field in fields}
    pieces: list[Piece] = [_Lacking(piece, names) for piece in snapshot.pieces]
    shapes = {k: s for k, s in snapshot.shapes.items() if names.isdisjoint(s.schema.names)}
    schema = pa.schema([*snapshot.schema, *fields], snapshot.schema.metadata)
    return replace(snapshot, schema=schema, pieces=pieces, shapes=shapes)


def with_absent_keys(model: pa.Schema, snapshot: Snapshot, scaler: Scaler) -> Snapshot:
    """In JSON Lines, a key that none of tonight's lines has is null, as one that some lack is."""
    known = {
        *snapshot.fields,
        *scaler.inputs,
        *(name for t in scaler.writers for name in t.outputs),
    }
    absent = [field for field in model if field.name not in known and field.nullable]
    return _with_nulls(snapshot, absent) if absent else snapshot


def _numbered_as(model: pa.Schema, snapshot: Snapshot) -> Snapshot:
    """With pandas' row numbers, which it stores only with gaps, just if the folder has them."""
    schema = snapshot.schema
    at, there = schema.get_field_index(ROW_NUMBERS), model.get_field_index(ROW_NUMBERS)
    if at >= 0 > there:
        with suppress(SchemaError):  # it is an index of another kind, which `check_schema` names
            schema = unify([(snapshot.name, schema), (snapshot.name, schema.remove(at))])
    elif there >= 0 > at and pa.types.is_integer(model[there].type):
        snapshot = _with_nulls(snapshot, [model[there]])
        frame = {key: value for key, value in model.metadata.items() if key == b"pandas"}
        schema = snapshot.schema.with_metadata((schema.metadata or {}) | frame)
    return replace(snapshot, schema=schema)


@contextmanager
def in_schema_of(
    model: pa.Schema, out: Location, snapshot: Snapshot, scaler: Scaler
) -> Iterator[Snapshot]:
    """The snapshot, read so that its output gets the order and types that the folder has."""
    snapshot, there = _numbered_as(model, snapshot), {column.name: column for column in model}

    def conformed(column: pa.Field) -> pa.Field:
        if (old := there.get(column.name)) is None:
            return column
        column = column.with_nullable(column.nullable or old.nullable)
        if column.name not in scaler.scaled:
            fits = _may_hold(old.type, column.type) or is_empty(snapshot.pieces, column.name)
            return column.with_type(old.type) if fits else column
        if column.name in scaler.scaled_numbers or scaler.scaled[column.name].takes_lists:
            return column.with_type(_before_scaling(old.type, column.type))
        return column

    columns, places = list(map(conformed, snapshot.schema)), {n: i for i, n in enumerate(there)}
    outputs = {t.name: t.outputs[0] for t in scaler.writers if not t.keeps_input}

    def place(column: pa.Field) -> int:
        return places.get(outputs.get(column.name, column.name), len(places))

    changed = {f.name: f.type for f in columns if f.type != snapshot.fields[f.name].type}
    metadata = undescribed(snapshot.schema.metadata or {}, changed)
    schema = pa.schema(sorted(columns, key=place), metadata)
    try:
        yield replace(snapshot, schema=schema)
    except SchemaError:  # reading takes the folder's type for that of the input's other files
        for name in changed:
            if not _can_read(snapshot, schema.field(name)):
                raise OutputError(
                    f"Column {name!r} is {there[name].type} in {out}, which cannot hold the new "
                    f"rows' values ({snapshot.fields[name].type}), and one table has one schema. "
                    f"{REBUILD}"
                ) from None
        raise


def _can_read(snapshot: Snapshot, column: pa.Field) -> bool:
    try:
        for piece in snapshot.pieces:
            deque(piece.exact_batches(pa.schema([column]), ()), maxlen=0)
    except SchemaError:
        return False
    return True


def check_schema(model: pa.Schema, new: pa.Schema, out: Location, scaler: Scaler) -> None:
    old_types, new_types = ({f.name: f.type for f in schema} for schema in (model, new))
    for name in old_types | new_types:
        old, kind = old_types.get(name, "absent"), new_types.get(name, "absent")
        if old_types.get(name) != new_types.get(name):
            is_scaled = any(name in t.outputs for t in scaler.scaled.values())
            advice = "Give the --dtype that the folder has." if is_scaled else "Mend the input."
            raise OutputError(
                f"Column {name!r} is {old} in {out}, but would be {kind} in the new parts, and "
                f"one table has one schema. {advice} {REBUILD}"
            )
