"""Reads the keys of --by as dictionary indices, so that only the entries need looking up."""

from collections import Counter
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.rewrites import Computed, Keyed, Rewrite
from streamscale.core.spans import ColumnReader, joined
from streamscale.core.tuning import Tuning
from streamscale.engine.sides import stored_side
from streamscale.parquet.columns import column_reader, spans_of
from streamscale.parquet.groups import OpenGroup, checked_group
from streamscale.parquet.key_pages import key_parts
from streamscale.parquet.outline import Outline
from streamscale.parquet.row_mask import of_side
from streamscale.sources.snapshot import Piece, RowGroups


def _has_entries(field: pa.Field, outline: Outline) -> bool:
    """Whether a file stores a key as text or integers, which read the same in any width."""
    if field.name not in outline.by_name:
        return False
    kinds = field.type, outline.schema.field(field.name).type
    return all(map(arrays.is_text, kinds)) or all(map(pa.types.is_integer, kinds))


def keyed_batches(
    stored: RowGroups, schema: pa.Schema, keys: Collection[str], tuning: Tuning
) -> Iterator[pa.RecordBatch]:
    """As `exact_batches`, but in any order of columns, and `keys` may come with a dictionary."""
    if not stored.has_long_groups:
        yield from stored.exact_batches(schema, schema.names)
        return
    with stored.open(list(keys)) as (source, footer):
        keys = [key for key in keys if _has_entries(schema.field(key), footer.outline)]
        rest, label = pa.schema([f for f in schema if f.name not in keys]), stored.file.label
        step = tuning.batch_rows(len(rest))
        for index in stored.groups:
            group = checked_group(footer, index, footer.outline.leaves_of(keys))
            at, one = OpenGroup(source, footer, index, group), range(index, index + 1)
            readers = {
                key: column_reader(
                    partial(key_parts, at, key, step, tuning), at, key, label, tuning
                )
                for key in keys
            }
            batches = stored.with_groups(one, group.rows).exact_batches(rest, rest.names)
            for span in spans_of(group.rows, step, batches if rest else None, readers):
                yield span.batch()


def _coded(
    rewrite: Keyed, codes: ColumnReader, columns: Sequence[pa.Array], counts: Counter[str]
) -> Sequence[pa.Array]:
    return [rewrite.function(columns[0], joined(codes.take(len(columns[0]))), counts)]


def looked_up(
    rewrites: Sequence[Rewrite], group: RowGroups, reads: pa.Schema, tuning: Tuning
) -> list[Rewrite]:
    """The rewrites for one pass over a row group. Its keys are read once, if their codes fit."""
    if not group.has_long_groups:  # reading the keys apart would cost more than it saves
        return list(rewrites)
    known: dict[object, Iterable[np.ndarray]] = {}

    def codes(one: Keyed) -> Iterator[np.ndarray]:
        keys = one.inputs[1:]
        batches = keyed_batches(group, pa.schema(map(reads.field, keys)), keys, tuning)
        found = (one.codes([batch.column(key) for key in keys]) for batch in batches)
        if one.codes not in known and 8 * group.rows <= tuning.splice_bytes:
            known[one.codes] = list(found)
        yield from known.get(one.codes, found)

    def alone(one: Keyed) -> Rewrite:
        function = partial(_coded, one, ColumnReader(codes(one)))
        return Computed(one.inputs[:1], one.outputs, False, function)

    return [alone(one) if isinstance(one, Keyed) else one for one in rewrites]


class KeyedPiece(Piece):
    """A view for a scan, whose batches are `keyed_batches` where there are pages."""

    def __init__(self, piece: Piece, keys: Collection[str], tuning: Tuning) -> None:
        self.rows, self.size = piece.rows, piece.size
        self._piece, self._keys, self._tuning = piece, keys, tuning

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        stored, mask, side = stored_side(self._piece)
        if not stored:
            return self._piece.batches(schema, approximate, batch_rows)
        batches = keyed_batches(stored, schema, self._keys, self._tuning)
        return of_side(batches, mask, side) if mask else batches
