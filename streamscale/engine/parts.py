"""Writes the parts of a write plan. This is what runs on the workers in pass two."""

import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, lru_cache, partial
from itertools import chain, groupby, zip_longest
from typing import Any, BinaryIO

import pyarrow as pa

from streamscale.core.limits import MB
from streamscale.core.rewrites import Keyed
from streamscale.engine.labels import labelled_batches
from streamscale.engine.plan import Part, WritePlan
from streamscale.engine.recipe import Recipe
from streamscale.engine.recoding import take_recoded
from streamscale.engine.sides import DividedPiece, divided
from streamscale.engine.spool import Spool
from streamscale.parquet import int96
from streamscale.parquet.encode import BatchWriter
from streamscale.parquet.footer import Footer
from streamscale.parquet.groups import OpenGroup, checked_group
from streamscale.parquet.metadata import Labels
from streamscale.parquet.pages import read_at
from streamscale.parquet.rewrite import Band, InputGroup, Rewriter
from streamscale.parquet.row_mask import by_side
from streamscale.parquet.structs import blaming
from streamscale.sources.snapshot import Piece, RowGroups, runs
from streamscale.storage import Location

Counts = Counter[str]


@lru_cache(maxsize=1)
def _release_once(job: str | None) -> None:
    """Arrow's pool would keep what pass one freed for a second, beside what this pass takes."""
    pa.default_memory_pool().release_unused()


class PartWriter:
    def __init__(self, plan: WritePlan, drafts: Location | None) -> None:
        self.plan, self.drafts = plan._replace(parts=[]), drafts  # the parts come as tasks

    def __call__(self, parts: list[Part]) -> tuple[Counts, list[list[Footer | None]]]:
        """Gives what the rewrites counted, and each part's footers if it went into drafts."""
        if self.plan.recipe.others:
            _release_once(self.plan.recipe.mark.job)
        counts: Counts = Counter()
        as_csv = self.plan.target.kind == "csv"
        most_held = (4 if as_csv else 64) * MB  # formatting text needs the memory
        with ExitStack() as stack:
            spools = {
                place: stack.enter_context(closing(Spool(place.draft.parent, most_held)))
                for part in parts
                for place in part.places
            }
            for part in parts:
                with ExitStack() as opened:
                    files = [opened.enter_context(file.writer(self.drafts)) for file in part.files]
                    self._write(part, files or [spools[place] for place in part.places], counts)
            # Turns are taken only now, so that waiting for one holds up no work.
            return counts, [[at.fill(spools[at], as_csv) for at in part.places] for part in parts]

    def _write(self, part: Part, files: Sequence[Any], counts: Counts) -> None:
        writer = self._for_folder(part, counts) if self.plan.recipe.by_folder else self
        routes = {"gather": writer._gathered, "encode": writer._encoded, "text": writer._as_csv}
        routes.get(part.choice.route, writer._by_pages)(part, files, counts)

    def _for_folder(self, part: Part, counts: Counts) -> "PartWriter":
        """With the maps that the part's keys choose. A map counts nothing, so that is done here."""
        if not part.pieces:
            return self
        recipe, counting = self.plan.recipe.within(part.pieces[0].folders)
        if counting and not (part.leaves and part.leaves.start):
            names = [one.inputs[0] for one in counting]
            schema = pa.schema([*map(recipe.reads.field, names), *recipe.folder_keys])
            for batch in (b for piece in part.pieces for b in piece.batches(schema, names)):
                columns = dict(zip(schema.names, batch.columns, strict=True))
                for one in counting:
                    one.apply([columns[name] for name in one.inputs], counts)
        return PartWriter(self.plan._replace(recipe=recipe), self.drafts)

    @cached_property
    def _rewriter(self) -> tuple[Rewriter, Recipe]:
        """And the recipe of the columns that it must be given."""
        (recipe, recoded), tuning = take_recoded(self.plan.recipe), self.plan.tuning
        made = (*recipe.made, *(one.outputs[0] for one in recoded))
        layout = (tuple(recipe.names), made) if self.plan.recipe.others else None
        metadata = recipe.mark.metadata()
        return Rewriter(recipe.maps, recipe.compression, metadata, tuning, layout, recoded), recipe

    def _by_pages(self, part: Part, files: Sequence[BinaryIO], counts: Counts) -> None:
        (rewriter, recipe), tuning = self._rewriter, self.plan.tuning
        first = part.pieces[0].row_groups
        assert first
        leaves = part.leaves or range(first.leaf_count)

        def batches(group: RowGroups, band: Recipe) -> Iterator[pa.RecordBatch]:
            read = group.exact_batches(band.inputs, band.inputs.names)
            for batch in band.in_steps(read, tuning.splice_bytes):
                yield pa.RecordBatch.from_arrays(band.make(batch, counts), schema=band.made)

        def made(group: RowGroups) -> Iterator[Band]:
            """All but one of the columns that are made together wait in memory, so few are."""
            columns = 1 + tuning.splice_bytes // 4 // (8 * group.rows)
            rewrites = recipe.others
            if any(isinstance(one, Keyed) for one in rewrites):
                from streamscale.engine.keys import looked_up

                rewrites = looked_up(rewrites, group, recipe.reads, tuning)
            for others in runs(rewrites, lambda one: len(one.outputs), columns):
                if (band := replace(recipe, others=others)).made:
                    yield band.made, batches(group, band)

        def groups() -> Iterator[InputGroup]:
            for _, [*pieces] in groupby(part.pieces, lambda piece: piece.file):
                first, last = pieces[0].row_groups, pieces[-1].row_groups
                assert first and last
                indices = range(first.groups.start, last.groups.stop)
                whole = first.with_groups(indices, sum(piece.rows for piece in pieces))
                source, footer = opened.enter_context(whole.open(leaves=part.leaves))
                masks = (mask for piece in divided(pieces) for mask in piece.group_masks(footer))
                for index, mask in zip_longest(indices, masks):
                    at = OpenGroup(source, footer, index, checked_group(footer, index, leaves))
                    one = recipe.others and whole.with_groups(
                        range(index, index + 1), at.group.rows
                    )
                    yield InputGroup(at, mask, made(one) if one else ())
                opened.close()

        # The open file is named if the rewriter finds damage.
        with ExitStack() as opened:
            head = next(rest := groups())
            outline = head.at.footer.outline
            restated = self.plan.restated(part, outline)
            counts.update(rewriter.rewrite(outline, chain([head], rest), files, leaves, restated))

    def _gathered(self, part: Part, files: Sequence[BinaryIO], counts: Counts) -> None:
        from streamscale.engine.gathering import gathered_groups
        from streamscale.parquet.gather import Gatherer

        recipe, tuning = self.plan.recipe, self.plan.tuning
        gatherer = Gatherer(files, recipe.maps, recipe.compression, tuning)
        first = None
        for groups in gathered_groups(part.pieces, tuning):
            first = first or groups[0]
            gatherer.write(groups)
        assert first
        with blaming(first.file):
            restated = self.plan.restated(part, first.at.footer.outline)
            gatherer.finish(restated | recipe.mark.metadata())

    def _read(
        self, piece: Piece, schema: pa.Schema, labels: Labels | None
    ) -> Iterator[pa.RecordBatch]:
        recipe, column = self.plan.recipe, self.plan.recipe.label_column
        if column is None or labels is None:
            read = piece.exact_batches(schema, recipe.approximate)
        else:
            read = labelled_batches(piece, schema, recipe.approximate, column, labels.values)
        return recipe.in_steps(read, self.plan.tuning.batch_bytes)

    def _encoded(self, part: Part, files: Sequence[BinaryIO], counts: Counts) -> None:
        recipe, carriage = self.plan.recipe, part.carriage
        assert carriage is not None
        reads, schema = carriage.typed(recipe.reads), carriage.typed(recipe.writes)

        def batches(piece: Piece, labels: Labels | None) -> Iterator[pa.RecordBatch]:
            for batch in self._read(piece, reads, labels):
                if recipe.maps or recipe.others:
                    batch = pa.RecordBatch.from_arrays(recipe.apply(batch, counts), schema=schema)
                yield batch

        with ExitStack() as stack:
            writers = [stack.enter_context(self._encoder(part, file, schema)) for file in files]
            for piece, labels in zip(part.pieces, part.piece_labels, strict=True):
                mask = piece.mask() if isinstance(piece, DividedPiece) else None
                for sides in by_side(batches(piece, labels), mask):
                    for writer, batch in zip(writers, sides, strict=True):
                        writer.write(batch)

    @contextmanager
    def _encoder(self, part: Part, file: Any, schema: pa.Schema) -> Iterator[BatchWriter]:
        """A writer for one output. fastparquet's categories go through a temporary file."""
        assert part.carriage is not None
        plan, original, most = self.plan, part.carriage.original, self.plan.tuning.group_bytes
        found = {}
        if original.plain and part.pieces and (first := part.pieces[0].row_groups):
            from streamscale.parquet.categories import copy_with_dictionaries, dictionaries_of

            with first.open(sorted(original.plain)) as (source, footer):
                read = partial(read_at, source)
                found = dictionaries_of(read, footer, first.groups.start, original.plain)
        with tempfile.TemporaryFile() if found else nullcontext(file) as sink:
            with BatchWriter(sink, schema, plan.compression, original, most) as writer:
                yield writer
            if found:
                copy_with_dictionaries(found, file, sink)

    def _as_csv(self, part: Part, files: Sequence[BinaryIO], counts: Counts) -> None:
        from streamscale.engine.csv_text import csv_lines, header_line

        recipe, target, [file] = self.plan.recipe, self.plan.target, files

        codec = pa.Codec(target.codec, 3) if target.codec else None

        def write(text: memoryview) -> None:
            # Compressed blocks follow one another as members of one stream.
            file.write(codec.compress(text, asbytes=True) if codec else text)

        if part.first_row == 0:
            write(header_line(recipe.names, target.delimiter))
        for piece, labels in zip(part.pieces, part.piece_labels, strict=True):
            for batch in self._read(piece, piece.lossless(recipe.reads), labels):
                typed = zip(recipe.apply(batch, counts), recipe.writes.types, strict=True)
                columns = [int96.as_text(c, t.unit) if c.type == int96.RAW else c for c, t in typed]
                for text in csv_lines(columns, target.delimiter):
                    write(text)
