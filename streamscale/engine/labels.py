"""Keeps the labels of a pandas RangeIndex, which only metadata records, with their rows.

They stay a range where each output file holds one run of them. Otherwise named ones become a
column, and unnamed ones, which are mere row numbers, are dropped.
"""

from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, count, groupby

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError
from streamscale.engine.sides import divided
from streamscale.parquet.metadata import Labels, stated_labels, with_index
from streamscale.publish.target import Target
from streamscale.sources.schemas import ROW_NUMBERS
from streamscale.sources.snapshot import Piece, Snapshot


def piece_labels(snapshot: Snapshot) -> list[Labels | None]:
    """Each piece's labels. None where its file stores them, or if all files have default ones."""
    whole, pieces = stated_labels(snapshot.schema.metadata or {}), snapshot.pieces
    stated = {p.file: stored.labels if (stored := p.row_groups) else whole for p in pieces}
    if snapshot.tables or not any(stated.values()):
        return [None] * len(pieces)
    # A frame that was written as several files has its whole range in each.
    is_one = whole and len(whole.values) == snapshot.rows and {*stated.values()} == {whole}
    found: list[Labels | None] = []
    has_own = False
    for _, [*run] in groupby(pieces, lambda piece: piece.folders if is_one else piece.file):
        labels, starts = stated[run[0].file], [0, *accumulate(piece.rows for piece in run)]
        if labels and len(labels.values) == starts[-1]:  # pandas too ignores any other
            has_own = True
        else:
            labels = None if _stores_labels(snapshot, run[0]) else Labels(None, range(starts[-1]))
        found += map(labels.part, starts, starts[1:]) if labels else [None] * len(run)
    return found if has_own else [None] * len(pieces)


def _stores_labels(snapshot: Snapshot, piece: Piece) -> bool:
    shape = snapshot.shapes.get(piece.shape)
    is_dropped = ROW_NUMBERS not in snapshot.fields  # as other files lack it
    return bool(is_dropped and shape and ROW_NUMBERS in shape.outline.by_name)


def joined(labels: Sequence[Labels | None]) -> Labels | None:
    """These labels as one range, if each goes on from the one before."""
    if not labels or not labels[0]:
        return None
    name, first = labels[0]
    starts = [0, *accumulate(len(one.values) for one in labels if one)]
    whole = Labels(name, range(first.start, first.start + first.step * starts[-1], first.step))
    return whole if list(labels) == list(map(whole.part, starts, starts[1:])) else None


def part_labels(
    snapshot: Snapshot, pieces: Sequence[Piece], labels: Sequence[Labels | None]
) -> Labels | None:
    """The range that a folder's part states, given its pieces' labels.

    A part of one file states all that the file did, since pandas reads a folder by its first file.
    """
    if len({piece.file for piece in pieces}) != 1:
        return joined(labels)
    stored = pieces[0].row_groups
    return stored.labels if stored else stated_labels(snapshot.schema.metadata or {})


def with_label_column(snapshot: Snapshot, target: Target) -> tuple[Snapshot, str | None]:
    """The snapshot with a column for its labels, and that column, if ranges cannot hold them."""
    is_in_order = target.kind != "csv" and not divided(snapshot.pieces[:1])
    labels = [] if is_in_order and target.kind == "folder" else piece_labels(snapshot)
    is_named = any(one and one.name is not None for one in labels)
    if not is_named or (is_in_order and joined(labels)):
        return snapshot, None
    pairs = zip(labels, snapshot.pieces, strict=True)
    files = {
        one and one.name: piece.file and piece.file.label
        for one, piece in pairs
        if not one or one.name is not None  # an unnamed range goes under the others' name
    }
    name, *others = files
    if others:
        raise SchemaError(
            f"The pandas index is named {name!r} in {files[name]} but {others[0]!r} in "
            f"{files[others[0]]}. Give it one name, or save every file with `index=False`."
        )
    column = str(name)
    if column in snapshot.fields:
        spare = (f"__index_level_{level}__" for level in count())  # as pandas names them
        column = next(one for one in spare if one not in snapshot.fields)
    place = len(snapshot.schema) - len(snapshot.folder_keys)
    schema = snapshot.schema.insert(place, pa.field(column, pa.int64()))
    schema = schema.with_metadata(with_index(schema.metadata or {}, column, name))
    return replace(snapshot, schema=schema), column


def labelled_batches(
    piece: Piece, schema: pa.Schema, approximate: Container[str], column: str, labels: range
) -> Iterator[pa.RecordBatch]:
    """A piece's batches for output, with `column` made of its labels."""
    place = schema.get_field_index(column)
    for batch in piece.exact_batches(schema.remove(place), approximate):
        values = labels.start + labels.step * np.arange(len(batch), dtype=np.int64)
        labels = labels[len(batch) :]
        yield batch.add_column(place, schema.field(place), arrays.from_numpy(values))
