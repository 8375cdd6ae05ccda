"""A column without values has whatever type its writer fell back on, which then says nothing."""

from collections.abc import Collection, Iterable, Iterator

import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet.groups import checked_group
from streamscale.sources.schemas import wider
from streamscale.sources.snapshot import Piece, Snapshot


def _is_empty_in(piece: Piece, name: str) -> bool:
    if not (stored := piece.row_groups):
        return False
    with stored.open([name]) as (_, footer):
        column = footer.outline.by_name.get(name)
        if column is None or column.element.children:
            return False
        groups = (checked_group(footer, index, column.leaves) for index in stored.groups)
        metas = (group.chunks[column.leaves.start].meta for group in groups)
        return all(meta.statistics and meta.statistics.null_count == meta.values for meta in metas)


def is_empty(pieces: Iterable[Piece], name: str) -> bool:
    """Whether the footers say that every value is null."""
    return all(_is_empty_in(piece, name) for piece in pieces)


def telling_schemas(found: Snapshot, numbers: Collection[str]) -> Iterator[tuple[str, pa.Schema]]:
    """Each shape's file and schema, without the types of empty columns that would be refused.

    Those are the types that clash with another file's, and any but numbers among `numbers`.
    """
    kinds: dict[str, set[pa.DataType]] = {}
    for field in (field for shape in found.shapes.values() for field in shape.schema):
        kinds.setdefault(field.name, set()).add(field.type)

    def is_refused(field: pa.Field) -> bool:
        if field.name in numbers and arrays.is_text(field.type):
            return True
        return any(wider(field.type, other) is None for other in kinds[field.name])

    for key, (example, schema, *_) in found.shapes.items():
        for place, field in enumerate(schema):
            pieces = (piece for piece in found.pieces if piece.shape == key)
            if is_refused(field) and is_empty(pieces, field.name):
                schema = schema.set(place, field.with_type(pa.null()))
        yield example, schema
