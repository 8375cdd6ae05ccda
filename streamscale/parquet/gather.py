"""Writes many tiny row groups as a few large ones, mapped and perhaps split, without decoding."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import ValueMap
from streamscale.core.footprint import gathered
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.bounds import keep_legacy_bounds
from streamscale.parquet.damage import Damaged
from streamscale.parquet.groups import OpenGroup, numeric_chunk
from streamscale.parquet.joining import joined_block, looked_up, with_one_dictionary
from streamscale.parquet.numeric import NumberFormat, NumericChunk
from streamscale.parquet.outline import Outline
from streamscale.parquet.pages import CODECS, Read, Unsupported, codec_name
from streamscale.parquet.retype import retyped_outline
from streamscale.parquet.row_mask import RowMask
from streamscale.parquet.split_chunk import SideWriter, write_blocks
from streamscale.parquet.split_group import GroupSplitter


class TinyGroup(NamedTuple):
    at: OpenGroup
    read: Read
    file: str  # to be named if it is damaged
    is_test: np.ndarray | None = None


def joined_column(groups: Sequence[TinyGroup], leaf: int, form: NumberFormat | None = None) -> Any:
    """As `joined_block`. Damage is left to pyarrow to find, in the one file that has it."""
    try:
        return joined_block(
            [numeric_chunk(g.read, g.at.footer, g.at.group, leaf, form) for g in groups]
        )
    except Damaged:
        raise Unsupported from None


class _GroupGatherer(GroupSplitter):
    def __init__(
        self,
        outs: Sequence[Assembler],
        groups: Sequence[TinyGroup],
        mask: RowMask | None,
        tuning: Tuning,
    ) -> None:
        super().__init__(outs, groups[0].at, mask, tuning)
        self._groups = groups
        self._counts = mask.counts if mask else (sum(group.at.group.rows for group in groups),)

    def _chunk(self, leaf: int, form: NumberFormat | None = None) -> NumericChunk:
        with s.blaming(self._groups[0].file):
            return super()._chunk(leaf, form)

    def _write_pages(
        self, sides: Sequence[SideWriter], leaf: int, chunk: NumericChunk, is_categorical: bool
    ) -> None:
        entries, block = joined_column(self._groups, leaf, chunk.form)
        is_text = isinstance(entries, pa.Array) and not is_categorical
        if is_text and self._footer.outline.is_from_fastparquet:
            dictionary, block = None, looked_up(entries, block)  # it would read another dtype
        else:
            dictionary, block = with_one_dictionary(entries, block, is_categorical)
        write_blocks(sides, dictionary, [block], self._mask, is_categorical)

    def _nans(self, chunk: NumericChunk, mapping: Any) -> list[int]:
        raise Unsupported  # decoding counts them

    def _decoded(self, at: OpenGroup, leaf: int, is_mapped: bool) -> Iterator[pa.RecordBatch]:
        decoded = super()._decoded

        def batches() -> Iterator[pa.RecordBatch]:
            for group in self._groups:
                with s.blaming(group.file):
                    yield from decoded(group.at, leaf, is_mapped)

        return gathered(batches(), sum(self._counts), self._tuning.batch_bytes)


class Gatherer:
    """Writes to one file or, for groups that say which are their test rows, to two.

    The groups' files must store their columns alike. The first one's metadata is kept.
    """

    def __init__(
        self,
        files: Sequence[BinaryIO],
        maps: Mapping[str, ValueMap],
        compression: str | None,
        tuning: Tuning,
    ) -> None:
        self._outs, self._maps = list(map(Assembler, files)), maps
        self._compression, self._tuning = compression, tuning
        self._outline: Outline | None = None

    def write(self, groups: Sequence[TinyGroup]) -> None:
        """Write these as one row group of each file that gets rows of them."""
        first, mask = groups[0].at, None
        outline = self._outline = self._outline or first.footer.outline
        counts: Sequence[int] = [sum(group.at.group.rows for group in groups)]
        if len(self._outs) > 1:
            mask = RowMask.of(g.is_test for g in groups if g.is_test is not None)
            counts = mask.counts
        filled = {out: rows for out, rows in zip(self._outs, counts, strict=True) if rows}
        gatherer = _GroupGatherer([*filled], groups, mask if all(counts) else None, self._tuning)
        maps = {outline.by_name[name].leaves.start: m for name, m in self._maps.items()}
        columns = []
        for leaf, chunk in enumerate(first.group.chunks):
            with s.blaming(groups[0].file):
                codec = CODECS[self._compression or codec_name(chunk.meta.codec)]
            columns.append(gatherer.split(leaf, maps.get(leaf), codec))
        for out, *chunks in zip(filled, *columns, strict=True):
            for chunk in () if outline.tail.column_orders else chunks:
                keep_legacy_bounds(chunk.meta)
            out.add_group(s.make(s.RowGroup, chunks=chunks, rows=filled[out]))

    def finish(self, metadata: Mapping[bytes, bytes]) -> None:
        assert self._outline is not None
        types = tuple((name, mapping.type) for name, mapping in self._maps.items())
        for out in self._outs:
            out.finish(retyped_outline(self._outline, types, tuple(metadata.items())))
