"""Writes a chunk of text as numbers, working each dictionary entry out once."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from streamscale.core.arrays import sorted_once
from streamscale.core.rewrites import Recoded
from streamscale.core.tuning import Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.blocks import Share
from streamscale.parquet.bounds import Bounds, describe
from streamscale.parquet.groups import OpenGroup
from streamscale.parquet.packing import narrowest, packed_indices, packed_levels
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import Unsupported, codecs
from streamscale.parquet.row_mask import RowMask, taken
from streamscale.parquet.text import counted_dictionary, entry_counts, text_batches


class _CodeWriter:
    """Writes one output's chunk, which is optional and has no nulls."""

    def __init__(
        self, out: Assembler, rows: int, recoded: Recoded, codec: int, counts: Counter[str]
    ) -> None:
        self._pages, self._rows = PageWriter(out, codecs.numbered(codec)), rows
        self._recoded, self._counts, self._bounds = recoded, counts, Bounds()
        self._listed: np.ndarray | None = None  # the codes in the dictionary, in order
        self._encodings: list[int] = []  # of index pages that are kept

    def _used(self, codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
        self._recoded.tally(codes, self._counts, rows)
        used = codes[rows > 0]
        self._bounds.add(self._recoded.values(used))
        return used

    def _write_dictionary(self, codes: np.ndarray) -> None:
        self._pages.pack_dictionary(self._recoded.values(codes).view(np.uint8).data, len(codes))

    def keep_indices(self, at: OpenGroup) -> None:
        """Replace the dictionary and keep the index pages, or raise `Unsupported` at once."""
        name = self._recoded.inputs[0]
        column = at.footer.outline.by_name[name]
        statistics = at.group.chunks[column.leaves.start].meta.statistics
        # A required column's pages lack the levels, and a null's code has no index.
        if column.element.repetition != s.OPTIONAL or (statistics and statistics.null_count):
            raise Unsupported
        chunk, entries, rows = counted_dictionary(at, name)
        if rows[-1]:
            raise Unsupported
        self._used(codes := self._recoded.codes(entries), rows)
        self._write_dictionary(codes[:-1])
        for page, data in chunk.pages():
            if data is not None:
                self._pages.carry(page, chunk.codec)
        self._encodings = sorted({*chunk.meta.encodings, s.PLAIN})

    def write(self, blocks: Sequence[Share], codes: np.ndarray) -> None:
        if not (blocks := [block for block in blocks if block.rows]):
            return
        used = self._used(codes, entry_counts(blocks, len(codes) - 1))
        if self._listed is None:
            # The dictionary comes first, so unless these are all the rows it lists every code.
            is_whole, size = sum(b.rows for b in blocks) == self._rows, self._recoded.cardinality
            self._listed = sorted_once(used) if is_whole else np.arange(size * (size < self._rows))
            if len(self._listed):
                self._write_dictionary(self._listed)
        table = self._recoded.values(codes)
        if entries := len(self._listed):
            places = np.zeros(self._recoded.cardinality, narrowest(entries.bit_length()))
            places[self._listed] = np.arange(entries)
            table = places[codes]
        for rows, valid, indices, _ in blocks:
            values = present = taken(table, indices)
            if valid is not None:
                values = np.full(rows, table[-1])
                values[valid] = present
            parts = packed_indices(values, entries) if entries else [values.view(np.uint8).data]
            encoding = s.RLE_DICTIONARY if entries else s.PLAIN
            self._pages.pack_data([*packed_levels(None, rows), *parts], rows, encoding)

    def close(self) -> Any:
        [field] = self._recoded.outputs
        path = [field.name.encode()]
        meta = s.make(s.ChunkMeta, path=path, values=self._rows, encodings=self._encodings)
        self._pages.close(meta)
        describe(meta, field.type, self._bounds, 0)
        return s.make(s.Chunk, offset=0, meta=meta)


def recode_chunk(
    outs: Sequence[Assembler],
    at: OpenGroup,
    recoded: Recoded,
    mask: RowMask | None,
    codec: int,
    tuning: Tuning,
    counts: Counter[str],
) -> list[Any]:
    """Write the chunk for one output or, by a mask, for two. Gives their footer entries."""
    sizes = zip(outs, mask.counts if mask else [at.group.rows], strict=True)
    writers = [_CodeWriter(out, rows, recoded, codec, counts) for out, rows in sizes]
    if mask is None:
        with suppress(Unsupported):
            writers[0].keep_indices(at)
            return [writers[0].close()]
    for entries, sides in text_batches(at, recoded.inputs[0], mask, tuning):
        codes = recoded.codes(entries)
        for writer, blocks in zip(writers, sides, strict=True):
            writer.write(blocks, codes)
    return [writer.close() for writer in writers]
