"""Counts the entries of a piece's columns, from the dictionary pages where there are any."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import Distinct
from streamscale.core.tuning import Tuning
from streamscale.engine.sides import stored_side
from streamscale.parquet.groups import OpenGroup, checked_group
from streamscale.parquet.pages import Unsupported
from streamscale.parquet.row_mask import RowMask
from streamscale.parquet.text import counted_dictionary, entry_counts, text_batches
from streamscale.sources.snapshot import Piece

Counted = tuple[str, pa.Array, np.ndarray]  # a column, some entries, and their `Distinct.counts`


def _of_chunk(
    at: OpenGroup, name: str, mask: RowMask | None, side: int, tuning: Tuning
) -> Iterator[Counted]:
    if mask is None:
        with suppress(Unsupported):
            yield name, *counted_dictionary(at, name)[1:]
            return
    for entries, sides in text_batches(at, name, mask, tuning):
        yield name, entries, entry_counts(sides[side], len(entries))


def counted_entries(piece: Piece, schema: pa.Schema, tuning: Tuning) -> Iterator[Counted]:
    """Yield each column's entries with their counts, a part at a time. Entries may repeat."""
    (stored, mask, side), others = stored_side(piece), {field.name: field for field in schema}
    texts = [name for name, field in others.items() if arrays.is_text(field.type)]
    if texts and stored and stored.has_long_groups:
        with stored.open(texts) as (source, footer):
            texts = [name for name in texts if name in footer.outline.by_name]
            lengths = [footer.group_rows[index] for index in stored.groups]
            masks = mask.cut(lengths) if mask else [None] * len(lengths)
            for index, group_mask in zip(stored.groups, masks, strict=True):
                group = checked_group(footer, index, footer.outline.leaves_of(texts))
                at = OpenGroup(source, footer, index, group)
                for name in texts:
                    yield from _of_chunk(at, name, group_mask, side, tuning)
        others = {name: field for name, field in others.items() if name not in texts}
    for batch in piece.batches(pa.schema(others.values())) if others else ():
        for name, column in zip(others, batch.columns, strict=True):
            distinct = Distinct.of(column)
            yield name, distinct.entries, distinct.counts()
