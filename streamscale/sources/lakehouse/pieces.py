"""A table's live files as a snapshot. Those that hold just the table's rows are plain Parquet."""

import zlib
from collections.abc import Container, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple, cast

import numpy as np
import pyarrow as pa

from streamscale.core import kernels
from streamscale.core.errors import SchemaError
from streamscale.executors.base import Executor
from streamscale.sources.lakehouse.columns import Columns, bare, has_ids
from streamscale.sources.lakehouse.table import Changes, Table
from streamscale.sources.listing import InputFile
from streamscale.sources.mark import Mark
from streamscale.sources.parquet_files import ParquetFile, ParquetPiece, common_mark, read_footers
from streamscale.sources.schemas import conform, unify
from streamscale.sources.snapshot import Piece, Shape, Snapshot
from streamscale.storage import Location


def _packed(mask: np.ndarray) -> bytes:
    return zlib.compress(np.packbits(mask).tobytes(), 1) if mask.any() else b""


def _unpacked(content: bytes, rows: int | None = None) -> np.ndarray:
    """A mask, cut or padded to `rows`."""
    bits = np.frombuffer(zlib.decompress(content) if content else b"\0", np.uint8)
    return np.unpackbits(bits, count=rows).view(bool)


class Layout(NamedTuple):
    """Where files that are alike hold the table's columns."""

    columns: Columns
    sources: dict[str, tuple[pa.Field | None, pa.Field | None]]  # as stored, and as decoded


class ProjectedPiece(Piece):
    """Row groups without their deleted rows, in the table's present columns."""

    def __init__(self, stored: ParquetPiece, layout: Layout, deleted: bytes, rows: int) -> None:
        self.stored, self.layout, self.deleted = stored, layout, deleted
        self.rows, self.size, self.file = rows, stored.size, stored.file

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        sources, label = self.layout.sources, self.stored.file.label
        names = [name for name in schema.names if name in sources]  # the others are keys
        reads = pa.schema([decoded for n in names if (decoded := sources[n][1]) is not None])
        deleted, start = _unpacked(self.deleted, self.stored.rows), 0
        batch_rows = batch_rows or (None if len(reads) == len(schema) else self._most(schema))
        for batch in (
            self.stored.batches(reads, (), batch_rows) if reads else self._blank(batch_rows)
        ):
            gone, start = deleted[start : start + len(batch)], start + len(batch)
            if names:
                batch = pa.RecordBatch.from_arrays([self._column(n, batch) for n in names], names)
            batch = conform(batch, schema, self.folders, approximate, label)
            if not gone.all():
                yield kernels.take_rows(batch, np.flatnonzero(~gone)) if gone.any() else batch

    def _most(self, schema: pa.Schema) -> int:
        tuning = self.stored.tuning
        row_bytes = self.stored.size // self.stored.rows + 1
        return min(tuning.batch_rows(len(schema)), tuning.batch_bytes // row_bytes + 1)

    def _blank(self, batch_rows: int | None) -> Iterator[pa.RecordBatch]:
        """Batches of the right lengths, where no wanted column is stored."""
        rows, step = self.stored.rows, batch_rows or self.stored.rows
        for start in range(0, rows, step):
            yield pa.RecordBatch.from_arrays([pa.nulls(min(step, rows - start))], [""])

    def _column(self, name: str, batch: pa.RecordBatch) -> pa.Array:
        columns, (stored, _) = self.layout.columns, self.layout.sources[name]
        wanted = columns.schema.field(name)
        if stored is None:
            return columns.absent(wanted, len(batch))
        try:
            return columns.converted(batch.column(stored.name), stored.type, wanted.type)
        except (pa.ArrowException, ValueError):
            raise SchemaError(
                f"{self.stored.file.label}: column {name!r} is stored as {stored.type}, which "
                f"does not fit the table's {wanted.type}."
            ) from None


def _layout(table: Table, shape: Shape) -> tuple[Layout, bool]:
    """Where a file holds each column, and whether it holds them all just as the table has them."""
    columns, outline, stored = table.columns, shape.outline, list(shape.schema)
    if columns.by_id and not columns.names and not has_ids(stored):
        raise SchemaError(f"{shape.example} has no field ids, and its table has no name mapping.")
    pairs = list(zip(columns.schema, columns.sources(columns.schema, stored), strict=True))
    is_plain = outline.for_decoding is outline and all(
        wanted.name not in outline.by_name
        if wanted.name in table.keys and not table.stores_keys
        else columns.is_as_stored(wanted, source)
        for wanted, source in pairs
    )
    decoded = outline.for_decoding.schema
    sources = {
        wanted.name: (source, None if source is None else decoded.field(source.name))
        for wanted, source in pairs
        if wanted.name not in table.keys
    }
    return Layout(columns, sources), is_plain


def _deleted(table: Table, files: Sequence[InputFile]) -> dict[Location, bytes]:
    """Each file's deleted rows, held compressed."""
    places = (file.entry.location for file in files)
    wanted = [place for place in places if table.changes.get(place, Changes()).deletes]
    found: dict[Location, bytes] = {}
    for place, mask in table.deleted_rows(wanted) if wanted else ():
        found[place] = _packed(mask | _unpacked(found.get(place, b""), len(mask)))
    return found


def _projected(
    pieces: list[ParquetPiece], layout: Layout, deleted: bytes, changes: Changes
) -> Iterator[Piece]:
    if changes.constants:
        defaults = {**layout.columns.defaults, **dict(changes.constants)}
        layout = layout._replace(columns=replace(layout.columns, defaults=defaults))
    mask = _unpacked(deleted, sum(piece.rows for piece in pieces) if deleted else 0)
    for piece in pieces:
        gone, mask = mask[: piece.rows], mask[piece.rows :]
        if rows := piece.rows - int(np.count_nonzero(gone)):
            yield ProjectedPiece(piece, layout, _packed(gone), rows)


def _schema(table: Table, plain: list[Shape], is_all_plain: bool) -> pa.Schema:
    """The table's columns, as its plain files spell them so that their pages can be copied."""
    fields = {f.name: pa.field(f.name, bare(f.type), f.nullable) for f in table.columns.schema}
    keys = [fields.pop(key).with_nullable(True) for key in table.keys]
    if not plain:
        return pa.schema([*fields.values(), *keys])
    spellings = {name: {s.schema.field(name).type for s in plain} for name in fields}

    def spelled(shape: Shape) -> tuple[str, pa.Schema]:
        """Where files differ, as deltalake's rewritten ones do with views, the table decides."""
        found = map(shape.schema.field, fields)
        alike = [f if len(spellings[f.name]) == 1 else f.with_type(bare(f.type)) for f in found]
        return shape.example, pa.schema(alike, shape.schema.metadata)

    stored = unify(list(map(spelled, plain)))
    columns = [
        f if is_all_plain else f.with_nullable(f.nullable or fields[f.name].nullable)
        for f in stored
    ]
    names = ([*dict.fromkeys([*one.schema.names, *table.keys])] for one in plain)
    describes_all = is_all_plain and all(each == [*fields, *table.keys] for each in names)
    return pa.schema([*columns, *keys], plain[0].schema.metadata if describes_all else None)


def table_snapshot(table: Table, live: Sequence[InputFile], executor: Executor) -> Snapshot:
    """A snapshot of these files of a table."""
    files = [ParquetFile(f.entry, f.folders, str(f.entry.location)) for f in live]
    deleted, found = _deleted(table, live), read_footers(str(table.location), files, executor)
    layouts = {key: _layout(table, shape) for key, shape in found.shapes.items()}
    plain = {key: shape for key, shape in found.shapes.items() if layouts[key][1]}
    pieces: list[Piece] = []
    for file, [*stored] in groupby(cast(list[ParquetPiece], found.pieces), lambda p: p.file):
        (layout, is_plain), place = layouts[stored[0].shape], file.entry.location
        gone, changes = deleted.get(place, b""), table.changes.get(place, Changes())
        pieces += stored if is_plain and not gone else _projected(stored, layout, gone, changes)
    return replace(
        found,
        schema=_schema(table, list(plain.values()), len(plain) == len(layouts)),
        pieces=pieces,
        keys=table.keys,
        folder_keys=table.keys,
        mark=common_mark(list(found.shapes.values())) if layouts else Mark(),
        shapes=plain,
        tables=(table.record,),
    )
