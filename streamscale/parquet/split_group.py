"""Splits a row group into two by a row mask, a chunk at a time, with some columns mapped."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.arrays import ValueMap
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.bounds import Bounds, describe, keep_legacy_bounds
from streamscale.parquet.chunks import Mapper, rows_mapped_to_nan
from streamscale.parquet.decode import decode
from streamscale.parquet.groups import OpenGroup, number_formats, numeric_chunk
from streamscale.parquet.leaves import Splicer, batch_rows, decode_leaf
from streamscale.parquet.numeric import NumberFormat, NumericChunk
from streamscale.parquet.outline import Outline
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import Unsupported, codecs, read_at
from streamscale.parquet.row_mask import RowMask, by_side
from streamscale.parquet.side_values import side_values
from streamscale.parquet.split_chunk import SideWriter, split_chunk
from streamscale.parquet.stored import StoredBounds, StoredFormat


@lru_cache(maxsize=4)
def _flat_columns(outline: Outline) -> dict[int, tuple[StoredFormat, bool]]:
    """By the place of its chunk, each flat column's format and whether it is a categorical."""
    return {
        column.leaves.start: (
            StoredFormat(column.element, arrays.plain_type(field.type)),
            pa.types.is_dictionary(field.type) or field.name in outline.categories,
        )
        for column, field in zip(outline.columns, outline.schema, strict=True)
        if not column.element.children and column.element.repetition in (s.REQUIRED, s.OPTIONAL)
    }


class GroupSplitter:
    """Both sides of `mask` must have rows. Without one, there is one output."""

    def __init__(
        self, outs: Sequence[Assembler], at: OpenGroup, mask: RowMask | None, tuning: Tuning
    ) -> None:
        self._outs, self._at, self._mask, self._tuning = outs, at, mask, tuning
        self._footer, self._group = at.footer, at.group
        self._counts: Sequence[int] = mask.counts if mask else [at.group.rows]

    def split(self, leaf: int, mapping: ValueMap | None, codec: int) -> list[Any]:
        """Write one column's two chunks, and give their metadata."""
        stored = self._group.chunks[leaf].meta
        # All else that is said of the chunk is said of rows of both sides.
        metas = [s.make(s.ChunkMeta, type=stored.type, path=stored.path) for _ in self._outs]
        starts = [out.position for out in self._outs]
        try:
            if mapping is None:
                self._stored_pages(leaf, metas, codec)
            else:
                self._mapped_pages(leaf, metas, codec, mapping)
        except Unsupported:
            for out, start in zip(self._outs, starts, strict=True):
                out.rewind(start)
            if mapping is None:
                self._stored_decoded(leaf, metas, codec)
            else:
                self.map_decoded(leaf, metas, codec, mapping)
        return [s.make(s.Chunk, meta=meta) for meta in metas]

    def _chunk(self, leaf: int, form: NumberFormat | None = None) -> NumericChunk:
        return numeric_chunk(
            partial(read_at, self._at.source), self._footer, self._group, leaf, form
        )

    def _write_pages(
        self, sides: Sequence[SideWriter], leaf: int, chunk: NumericChunk, is_categorical: bool
    ) -> None:
        split_chunk(sides, chunk, self._mask, self._tuning, is_categorical)

    def _decoded(self, at: OpenGroup, leaf: int, is_mapped: bool) -> Iterator[pa.RecordBatch]:
        if not is_mapped:
            return decode_leaf(at, leaf, self._tuning)
        name, step = (
            number_formats(at.footer.outline)[leaf][0],
            batch_rows(at.group, leaf, self._tuning),
        )
        return decode(at.source, at.footer, [at.number], [name], step)

    def _writers(self, encoders: Iterable[Any], codec: int, optional: bool) -> list[SideWriter]:
        return [
            SideWriter(PageWriter(out, codecs.numbered(codec)), encode, optional)
            for out, encode in zip(self._outs, encoders, strict=True)
        ]

    def _mapped_pages(self, leaf: int, metas: list[Any], codec: int, mapping: ValueMap) -> None:
        chunk = self._chunk(leaf)
        if mapping.fills and chunk.meta.statistics and chunk.meta.statistics.null_count:
            raise Unsupported  # filling changes the levels
        mappers = [Mapper(mapping) for _ in metas]
        sides = self._writers(mappers, codec, chunk.form.optional)
        self._write_pages(sides, leaf, chunk, False)
        if mapping.fills and any(side.nulls for side in sides):
            raise Unsupported
        nans = self._nans(chunk, mapping) if any(m.bounds.nans for m in mappers) else [0, 0]
        for side, meta, mapper, count in zip(sides, metas, mappers, nans, strict=False):
            side.close(meta)
            describe(meta, mapping.type, mapper.bounds, side.nulls, count)

    def _nans(self, chunk: NumericChunk, mapping: Callable[[np.ndarray], np.ndarray]) -> list[int]:
        """Each side's NaNs. Reads the chunk again, since a dictionary shows each only once."""
        totals = [0, 0]
        assert self._mask is not None
        for pair in side_values(chunk, self._mask, self._tuning):
            for side, part in enumerate(pair):
                totals[side] += rows_mapped_to_nan(part, mapping)
        return totals

    def _stored_pages(self, leaf: int, metas: list[Any], codec: int) -> None:
        outline = self._footer.outline
        if leaf not in _flat_columns(outline):
            raise Unsupported
        form, is_categorical = _flat_columns(outline)[leaf]
        chunk = self._chunk(leaf, form)
        bounds = [StoredBounds(form) for _ in metas]
        sides = self._writers((found.encode for found in bounds), codec, form.optional)
        self._write_pages(sides, leaf, chunk, is_categorical)
        nans = self._nans(chunk, np.asarray) if any(found.nans for found in bounds) else [0, 0]
        for side, meta, found, count in zip(sides, metas, bounds, nans, strict=False):
            side.close(meta)
            self._describe_stored(leaf, meta, found, side.nulls, count)

    def _describe_stored(
        self, leaf: int, meta: Any, bounds: StoredBounds, nulls: int, nans: int
    ) -> None:
        bounds.describe(meta, nulls, nans)
        orders = self._footer.outline.tail.column_orders or ()
        if leaf >= len(orders) or orders[leaf].by_type is None:
            keep_legacy_bounds(meta)

    def _spliced(
        self, batches: Iterable[pa.RecordBatch], metas: list[Any], codec: int
    ) -> Iterator[tuple[int, pa.Array]]:
        """Write both chunks, and give each part that is written with the number of its side."""
        splicers = [Splicer(out, codec, n) for out, n in zip(self._outs, self._counts, strict=True)]
        for parts in by_side(batches, self._mask):
            for side, part in enumerate(parts):
                splicers[side].write(part)
                yield side, part.column(0)
        for splicer, meta in zip(splicers, metas, strict=True):
            splicer.close(meta)

    def map_decoded(self, leaf: int, metas: list[Any], codec: int, mapping: ValueMap) -> None:
        form = number_formats(self._footer.outline)[leaf][1]
        schema = pa.schema([pa.field("v", mapping.type, form.optional)])
        batches = (
            pa.RecordBatch.from_arrays([arrays.map_array(batch.column(0), mapping)], schema=schema)
            for batch in self._decoded(self._at, leaf, True)
        )
        bounds, nulls = [Bounds(), Bounds()], [0, 0]
        for side, column in self._spliced(batches, metas, codec):
            bounds[side].add(arrays.present(column))
            nulls[side] += column.null_count
        for meta, found, count in zip(metas, bounds, nulls, strict=False):
            describe(meta, mapping.type, found, count, found.nans)

    def _stored_decoded(self, leaf: int, metas: list[Any], codec: int) -> None:
        batches = self._decoded(self._at, leaf, False)
        form, _ = _flat_columns(self._footer.outline).get(leaf, (None, False))
        bounds, nulls = [StoredBounds(form) for _ in metas if form], [0, 0]
        for side, column in self._spliced(batches, metas, codec):
            if form:
                bounds[side].add(_stored_values(column, form))
                nulls[side] += column.null_count
        for meta, found, count in zip(metas, bounds, nulls, strict=False):
            self._describe_stored(leaf, meta, found, count, found.nans)


def _stored_values(column: pa.Array, form: StoredFormat) -> Any:
    column = column.drop_null() if column.null_count else column
    if form.is_text or not len(column):
        return column
    if column.type == pa.bool_():
        return arrays.slots(column)
    offset = column.offset * form.dtype.itemsize
    return np.frombuffer(column.buffers()[1], form.dtype, len(column), offset)
