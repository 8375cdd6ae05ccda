"""Writes one part of an output table. This is what runs on the workers in pass two."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, nullcontext
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale import arrays
from streamscale.arrays import ValueMap
from streamscale.limits import MB
from streamscale.output.fragments import Place
from streamscale.output.spool import Spool
from streamscale.output.target import Target
from streamscale.parquet.encode import BatchWriter, write_batches
from streamscale.parquet.footer import Footer, read_footer
from streamscale.parquet.pages import read_at
from streamscale.parquet.retype import retyped_schema
from streamscale.parquet.rewrite import Rewriter
from streamscale.sources.dataset import Piece
from streamscale.sources.mark import Mark
from streamscale.sources.parquet_files import ParquetPiece
from streamscale.storage import Location

Counts = Counter[str]
# Makes an output batch of an input batch. It may count things.
Recode = Callable[[pa.RecordBatch, Counts], pa.RecordBatch]


@dataclass(frozen=True)
class Recipe:
    """Either `maps` some columns and keeps the others, or makes new batches by `recode`."""

    reads: pa.Schema
    mark: Mark
    maps: Mapping[str, ValueMap] = field(default_factory=dict)
    recode: Recode | None = None
    recoded: pa.Schema | None = None
    approximate: frozenset[str] = frozenset()
    compression: str | None = None  # None keeps the input's
    # Given a batch and its first row's number, picks the rows that go to each part's twin instead.
    divert: Callable[[pa.RecordBatch, int], np.ndarray] | None = None

    @cached_property
    def writes(self) -> pa.Schema:
        types = {name: mapping.type for name, mapping in self.maps.items()}
        return retyped_schema(self.reads, types) if self.recoded is None else self.recoded

    @cached_property
    def marked(self) -> pa.Schema:
        return self.writes.with_metadata((self.writes.metadata or {}) | self.mark.metadata())


class Part(NamedTuple):
    pieces: list[Piece]
    first_row: int
    location: Location
    by_pages: bool
    leaves: range | None = None  # some of one row group's columns
    twin: Location | None = None
    place: Place | None = None  # in a shared draft, instead of at `location`

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


@dataclass(frozen=True)
class PartWriter:
    recipe: Recipe
    target: Target
    input_compression: str
    drafts: Location | None

    def __call__(self, parts: list[Part]) -> tuple[Counts, list[Footer | None]]:
        """Gives what the recipe counted, and the footer of each part that went into a draft."""
        counts: Counts = Counter()
        as_csv = self.target.kind == "csv"
        most_held = (4 if as_csv else 64) * MB  # text needs its room for spelling
        with ExitStack() as stack:
            spools = [
                part.place
                and stack.enter_context(closing(Spool(part.place.draft.parent, most_held)))
                for part in parts
            ]
            for part, spool in zip(parts, spools, strict=True):
                with nullcontext(spool) if spool else part.location.writer(self.drafts) as file:
                    self._write(part, file, counts)
            # Turns are taken only now, so that waiting for one holds up no work.
            footers = [
                p.place.fill(s, as_csv) if p.place and s else None
                for p, s in zip(parts, spools, strict=True)
            ]
        return counts, footers

    @cached_property
    def _rewriter(self) -> Rewriter:
        return Rewriter(self.recipe.maps, self.recipe.compression, self.recipe.mark.metadata())

    @property
    def _compression(self) -> str:
        return self.recipe.compression or self.input_compression

    def _write(self, part: Part, file: Any, counts: Counts) -> None:
        if self.target.kind == "csv":
            self._as_csv(part, file, counts)
        elif part.twin:
            self._divided(part, file)
        elif part.by_pages:
            self._by_pages(part, file)
        else:
            self._reencoded(part, file, counts)

    def _numbered(self, part: Part) -> Iterator[tuple[pa.RecordBatch, int]]:
        row = part.first_row
        for piece in part.pieces:
            for batch in piece.batches(self.recipe.reads, self.recipe.approximate):
                yield batch, row
                row += batch.num_rows

    def _batches(self, part: Part, counts: Counts) -> Iterator[pa.RecordBatch]:
        recode = self.recipe.recode
        return (recode(batch, counts) if recode else batch for batch, _ in self._numbered(part))

    def _divided(self, part: Part, file: BinaryIO) -> None:
        """The twin is finished first, so that a finished part stands for both."""
        schema, divert = self.recipe.marked, self.recipe.divert
        assert divert is not None and part.twin is not None
        with (
            BatchWriter(file, schema, self._compression) as kept,
            part.twin.writer(self.drafts) as twin_file,
            BatchWriter(twin_file, schema, self._compression) as diverted,
        ):
            for batch, row in self._numbered(part):
                picked, stored = divert(batch, row), batch.select(schema.names)
                for writer, rows in ((kept, ~picked), (diverted, picked)):
                    writer.write(arrays.take_rows(stored, np.flatnonzero(rows)))

    def _by_pages(self, part: Part, file: BinaryIO) -> None:
        first, last = part.pieces[0], part.pieces[-1]
        assert isinstance(first, ParquetPiece) and isinstance(last, ParquetPiece)
        whole = (
            first
            if first is last
            else replace(first, groups=range(first.groups.start, last.groups.stop))
        )
        with whole.open(leaves=part.leaves) as (source, footer):
            self._rewriter.rewrite(source, footer, whole.groups, file, part.leaves)

    def _reencoded(self, part: Part, file: BinaryIO, counts: Counts) -> None:
        recipe, batches = self.recipe, self._batches(part, counts)
        if not recipe.maps:
            write_batches(file, recipe.marked, batches, self._compression)
            return
        # Encoded raw and then rewritten, so that one piece of code writes all scaled columns.
        with tempfile.NamedTemporaryFile(prefix="streamscale-") as raw:
            write_batches(raw.name, recipe.reads, batches, self._compression)
            with pa.OSFile(raw.name) as source:
                footer = read_footer(partial(read_at, source), source.size(), raw.name)
                self._rewriter.rewrite(source, footer, range(len(footer.groups)), file)

    def _as_csv(self, part: Part, file: BinaryIO, counts: Counts) -> None:
        from streamscale.output.csv_text import csv_lines, header_line

        names, maps, target = self.recipe.writes.names, self.recipe.maps, self.target

        def write(text: memoryview) -> None:
            # Compressed blocks follow one another as members of one stream.
            file.write(
                pa.Codec(target.codec, 3).compress(text, asbytes=True) if target.codec else text
            )

        if part.first_row == 0:
            write(header_line(names, target.delimiter))
        for batch in self._batches(part, counts):
            columns = zip(names, batch.columns, strict=True)
            mapped = [arrays.map_array(c, maps[n]) if n in maps else c for n, c in columns]
            for text in csv_lines(mapped, target.delimiter):
                write(text)
