"""Decides how the columns that a job does not change are read and written when re-encoded."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError
from streamscale.engine.recipe import Recipe
from streamscale.parquet.geo import common_geo
from streamscale.parquet.metadata import (
    GEO,
    Labels,
    narrowed,
    pandas_entries,
    relabelled,
    with_entries,
)
from streamscale.parquet.outline import Outline
from streamscale.parquet.restore import DISPENSABLE, Original, Stored
from streamscale.parquet.retype import ARROW_SCHEMA, arrow_copy
from streamscale.parquet.structs import BYTES, WIDTHS, blaming
from streamscale.sources.snapshot import Shape

_EXTENSION = b"ARROW:extension:"


def _is_plain(outline: Outline, name: str) -> bool:
    """Whether pyarrow must not give a column a dictionary, since fastparquet goes by it."""
    physical_type = outline.by_name[name].element.type
    if name in outline.categories:
        return physical_type in WIDTHS
    return physical_type == BYTES and outline.is_from_fastparquet  # it would read as objects


def _extension(outline: Outline, name: str) -> tuple[tuple[bytes, bytes], ...]:
    return tuple(note for note in outline.notes.get(name, ()) if note[0].startswith(_EXTENSION))


def _without_notes(field: pa.Field) -> pa.Field:
    """A column with no Arrow metadata but its extension types, and with Enums as plain text."""
    kind = arrays.plain_type(field.type)
    children = [_without_notes(kind.field(child)) for child in range(kind.num_fields)]
    if pa.types.is_struct(kind):
        kind = pa.struct(children)
    elif pa.types.is_map(kind):
        kind = pa.map_(*children[0].type)
    elif pa.types.is_large_list(kind):
        kind = pa.large_list(*children)
    elif children:
        kind = pa.list_(*children, getattr(kind, "list_size", -1))
    notes = {k: v for k, v in (field.metadata or {}).items() if k.startswith(_EXTENSION)}
    return pa.field(field.name, kind, field.nullable, notes)


def geo_for(shapes: Iterable[Shape], recipe: Recipe) -> dict[bytes, bytes]:
    """The GeoParquet metadata of a file with rows of all these shapes."""
    stated = {shape.example: shape.outline.key_values.get(GEO) for shape in shapes}
    return {GEO: geo} if (geo := common_geo(stated, recipe.carried)) else {}


def pandas_for(shapes: Iterable[Shape], schema: pa.Schema, recipe: Recipe) -> dict[bytes, bytes]:
    """What to replace in a schema's pandas metadata, for a file with rows of all these shapes."""
    carried = {field.name: field.type for field in schema if field.name in recipe.carried}
    entries = defaultdict(list)
    for shape in shapes:
        stated = pandas_entries(shape.outline.key_values)
        for field in shape.schema if stated else ():
            if field.name in stated and carried.get(field.name) == field.type:
                entries[field.name].append(stated[field.name])
    return with_entries(schema.metadata or {}, entries)


class Carriage(NamedTuple):
    """How a part's unchanged columns go through pyarrow and keep their Parquet types."""

    types: dict[str, pa.DataType]  # in which to read and write columns, where not the snapshot's
    original: Original

    def typed(self, schema: pa.Schema) -> pa.Schema:
        fields = [f.with_type(self.types[f.name]) if f.name in self.types else f for f in schema]
        return pa.schema(fields, schema.metadata)


class Carrier:
    """Finds how a recipe's unchanged columns are stored in files of these shapes."""

    def __init__(self, shapes: Sequence[Shape], recipe: Recipe) -> None:
        self._shapes, self._recipe, self._written = shapes, recipe, recipe.writes

    def _forms(self, name: str) -> list[tuple[Shape, Stored]]:
        """How each file stores a column, ignoring those in which it has no type."""
        typed = [s for s in self._shapes if s.schema.field(name).type != pa.null()]
        return [(shape, Stored.of(shape.outline, name)) for shape in typed or self._shapes]

    @cached_property
    def _models(self) -> dict[str, tuple[Shape, Stored] | None]:
        """For each column, the file whose way of storing it suits all, if one does."""
        models = {}
        stored = self._shapes[0].outline.by_name if self._shapes else {}
        carried = self._recipe.carried - {self._recipe.label_column}
        for name in filter(carried.__contains__, stored):
            forms, kind = self._forms(name), self._written.field(name).type
            agree = all(
                shape.schema.field(name).type == kind
                and (form.lost, form.systems) == (forms[0][1].lost, forms[0][1].systems)
                for shape, form in forms
            )
            models[name] = forms[0] if agree else None
        return models

    def _model(self, name: str, shape: Shape | None) -> tuple[Shape, Stored] | None:
        if model := self._models[name]:
            return model
        if shape is not None:
            form = Stored.of(shape.outline, name)
            is_same = shape.schema.field(name).type == self._written.field(name).type
            return (shape, form) if is_same or not DISPENSABLE.issuperset(form.lost) else None
        for other, form in self._forms(name):
            for lost in sorted(set(form.lost) - DISPENSABLE):
                raise SchemaError(
                    f"Column {name!r} holds {lost} in {other.example}, and is stored differently "
                    "in another file. One file cannot hold both: write a folder."
                )
        return None

    @cached_property
    def _disputed(self) -> set[str]:
        """The columns on which the files' Arrow metadata differs."""
        noted = {name for shape in self._shapes for name in shape.outline.notes}
        return {
            name
            for name in noted & self._models.keys()
            if len({shape.outline.notes.get(name) for shape, _ in self._forms(name)}) > 1
        }

    def _undisputed(self, field: pa.Field, shape: Shape | None) -> pa.Field:
        """A disputed column as its own file has it or, beside other files' rows, as plain."""
        if shape and shape.schema.field(field.name).type == field.type:
            return self._as_in(shape, field)
        files = {_extension(s.outline, field.name): s.example for s, _ in self._forms(field.name)}
        if len(files) > 1:
            one, other, *_ = files.values()
            raise SchemaError(
                f"Column {field.name!r} has one extension type in {one} and another in {other}. "
                "Give it one type."
            )
        return _without_notes(field)

    def _as_in(self, source: Shape, field: pa.Field) -> pa.Field:
        stored = self._arrow_copies.get(id(source), {})
        return stored.get(field.name, source.schema.field(field.name)).with_nullable(field.nullable)

    def carriage(self, shape: Shape | None, labels: Labels | None) -> Carriage:
        """For a part that is a whole file and comes from `shape`; None is for a fragment."""
        models = {name: model for name in self._models if (model := self._model(name, shape))}
        decoded = {n: m.outline.decoded_schema.field(n).type for n, (m, _) in models.items()}
        types = {n: kind for n, kind in decoded.items() if kind != self._written.field(n).type}
        plain = {name for name, (model, _) in models.items() if _is_plain(model.outline, name)}
        columns = {name: form for name, (_, form) in models.items()}
        sources = {name: model for name, (model, _) in models.items()}
        metadata = self._metadata(sources, shape, labels)
        return Carriage(types, Original(columns, metadata, frozenset(plain)))

    @cached_property
    def _arrow_copies(self) -> dict[int, dict[str, pa.Field]]:
        copies = {}
        for shape in self._shapes:
            if encoded := shape.outline.key_values.get(ARROW_SCHEMA):
                with blaming(shape.example):
                    copies[id(shape)] = {field.name: field for field in arrow_copy(encoded)}
        return copies

    def _metadata(
        self, sources: Mapping[str, Shape], shape: Shape | None, labels: Labels | None
    ) -> dict[bytes, bytes]:
        """The output's metadata, with an Arrow schema unless the input does without one."""
        metadata = dict(self._written.metadata or {})
        recipe, shapes = self._recipe, [shape] if shape else self._shapes
        if len(self._shapes) > 1:
            metadata |= pandas_for(shapes, self._written, recipe)
        if recipe.is_new_table:
            metadata = narrowed(metadata, recipe.carried, self._written)
        if shape or (shapes and GEO in metadata):
            metadata.pop(GEO, None)
            geo = geo_for(shapes, recipe)
            with blaming(shapes[0].example):
                metadata |= narrowed(geo, recipe.carried, self._written) if recipe.made else geo
        metadata |= relabelled(metadata, labels) | recipe.mark.metadata()
        copies = self._arrow_copies
        # Parquet's own types do not tell large text from small, nor give a time its zone.
        is_retyped = any(name not in sources for name in self._models)
        if self._shapes and not copies and not is_retyped:
            return metadata
        fields = []
        for field in self._written:
            if field.name in self._disputed:
                field = self._undisputed(field, shape)
            elif source := sources.get(field.name):
                field = self._as_in(source, field)
            fields.append(field)
        return metadata | {ARROW_SCHEMA: base64.b64encode(pa.schema(fields, metadata).serialize())}
