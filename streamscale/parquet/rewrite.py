"""Rewrites row groups chunk by chunk: columns are copied, mapped, split, dropped or spliced in."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from functools import lru_cache, partial
from itertools import takewhile
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa

from streamscale.core.arrays import ValueMap
from streamscale.core.rewrites import Recoded
from streamscale.core.tuning import DEFAULT_TUNING, Tuning
from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.bounds import keep_legacy_bounds
from streamscale.parquet.chunks import copy_chunk, map_chunk
from streamscale.parquet.groups import OpenGroup, numeric_chunk
from streamscale.parquet.outline import Outline
from streamscale.parquet.pages import CODEC_NAMES, CODECS, Unsupported, codec_name, read_at
from streamscale.parquet.retype import Layout, rearranged_outline, retyped_outline
from streamscale.parquet.row_mask import RowMask

Band = tuple[pa.Schema, Iterator[pa.RecordBatch]]  # new columns that are made together


class InputGroup(NamedTuple):
    at: OpenGroup
    mask: RowMask | None = None
    made: Iterable[Band] = ()  # the layout's new columns, in order


class Rewriter:
    """Writes row groups anew.

    `compression` None keeps each chunk's codec. `metadata` is added to the footer's.
    Without a `layout`, the output has the input's columns. The last of its new columns are
    those of `recoded`, which are made here from their inputs' dictionaries.
    """

    def __init__(
        self,
        maps: Mapping[str, ValueMap],
        compression: str | None,
        metadata: Mapping[bytes, bytes],
        tuning: Tuning = DEFAULT_TUNING,
        layout: Layout | None = None,
        recoded: Sequence[Recoded] = (),
    ) -> None:
        self._recoded = recoded
        self._maps, self._tuning, self._layout = maps, tuning, layout
        self._codec = None if compression is None else CODECS[compression]
        self._types = tuple((name, mapping.type) for name, mapping in maps.items())
        self._metadata = tuple(metadata.items())
        self._by_leaf = lru_cache(maxsize=4)(self._maps_by_leaf)

    def _maps_by_leaf(self, outline: Outline) -> dict[int, ValueMap]:
        """Every map by its chunk's number, since a sort key may lie in another fragment."""
        return {outline.by_name[name].leaves.start: m for name, m in self._maps.items()}

    def _codec_for(self, meta: Any) -> int:
        return CODECS[codec_name(meta.codec)] if self._codec is None else self._codec

    def _write_whole(
        self, out: Assembler, at: OpenGroup, leaf: int, mapping: ValueMap | None
    ) -> Any:
        source, footer, _, group = at
        read, start = partial(read_at, source), out.position
        # A copy gets the output's offsets, since a later column may be made from this chunk.
        meta = s.make(s.ChunkMeta, **vars(group.chunks[leaf].meta))
        written = s.make(s.Chunk, meta=meta)
        if mapping is None:
            # A codec that we cannot undo stays as it is.
            codec = self._codec_for(meta) if meta.codec in CODEC_NAMES else meta.codec
            copy_chunk(out, read, footer.span(meta), meta, codec)
            return written
        codec = self._codec_for(meta)
        try:
            map_chunk(out, numeric_chunk(read, footer, group, leaf), meta, mapping, codec)
        except Unsupported:
            from streamscale.parquet.split_group import GroupSplitter

            out.rewind(start)
            GroupSplitter([out], at, None, self._tuning).map_decoded(leaf, [meta], codec, mapping)
        return written

    def _write_group(
        self,
        outs: Sequence[Assembler],
        at: OpenGroup,
        order: Sequence[int],
        mask: RowMask | None,
        made: Iterable[Band],
        counts: Counter[str],
    ) -> Iterator[Sequence[Any]]:
        """Write a row group's chunks to the one or two outputs that get rows of it."""
        maps, mask = self._by_leaf(at.footer.outline), mask if len(outs) > 1 else None
        new_codec, splitter = self._codec_for(at.group.chunks[0].meta) if self._layout else 0, None
        if mask:
            from streamscale.parquet.split_group import GroupSplitter

            splitter = GroupSplitter(outs, at, mask, self._tuning)
        with ExitStack() as stack:
            writes = []  # for each made chunk
            for band in made:
                from streamscale.parquet.made import MadeColumns

                new = MadeColumns(outs, *band, mask, new_codec, self._tuning.splice_bytes)
                stack.enter_context(new)
                writes += [partial(new.write, leaf) for leaf in range(len(new.column_of))]
            for leaf in order:
                if ~leaf >= len(writes):
                    from streamscale.parquet.recode import recode_chunk

                    recoded = self._recoded[~leaf - len(writes)]
                    chunks = recode_chunk(outs, at, recoded, mask, new_codec, self._tuning, counts)
                elif leaf < 0:
                    chunks = writes[~leaf]()
                elif splitter:
                    codec = self._codec_for(at.group.chunks[leaf].meta)
                    chunks = splitter.split(leaf, maps.get(leaf), codec)
                else:
                    chunks = [self._write_whole(outs[0], at, leaf, maps.get(leaf))]
                is_new = splitter or leaf < 0 or leaf in maps
                if is_new and not at.footer.outline.tail.column_orders:
                    for chunk in chunks:
                        keep_legacy_bounds(chunk.meta)
                yield chunks

    def rewrite(
        self,
        outline: Outline,
        groups: Iterable[InputGroup],
        files: Sequence[BinaryIO],
        leaves: range,
        restated: Mapping[bytes, bytes] | None = None,
    ) -> Counter[str]:
        """Write these row groups as a file or, with only some `leaves`, as a fragment to join.

        Their files must all store the columns as `outline` says. With masks, a second file gets
        the test rows. `restated` replaces metadata of `outline`. Gives what recoding counted.
        """
        counts: Counter[str] = Counter()
        outs, maps = list(map(Assembler, files)), self._by_leaf(outline)
        # Only the first fragment's outline is used, and a wide one is slow to make.
        written = outline.bare
        if leaves.start == 0:
            metadata = (*(restated or {}).items(), *self._metadata)
            written = retyped_outline(outline, self._types, metadata)
        order: Sequence[int] = leaves
        places: Sequence[int] = range(outline.leaf_count)
        if self._layout:
            written, places = rearranged_outline(written, self._layout)
            order = places
        for at, mask, made in groups:
            group = at.group
            rows = {side: n for side, n in enumerate(mask.counts if mask else [group.rows]) if n}
            filled = [outs[side] for side in rows]
            columns = list(self._write_group(filled, at, order, mask, made, counts))
            keys = group.sort_keys or ()
            keys = list(takewhile(lambda k: k.column in places and k.column not in maps, keys))
            for key in keys:
                key.column = places.index(key.column)
            group.sort_keys = keys or None
            for out, count, *chunks in zip(filled, rows.values(), *columns, strict=True):
                group.chunks, group.rows = chunks, count
                out.add_group(group)
        for out in outs:
            out.finish(written)
        return counts
