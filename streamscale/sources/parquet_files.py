"""Parquet files as a snapshot: footers are read on the workers, and cut into pieces."""

import os
from collections.abc import Collection, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import lru_cache, partial, reduce
from typing import Any, Self

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError, SchemaError, listing
from streamscale.core.limits import MB
from streamscale.core.spans import Span
from streamscale.core.tuning import Tuning, current_tuning
from streamscale.executors.base import Executor
from streamscale.parquet import int96
from streamscale.parquet.columns import read_spans, walks_pages
from streamscale.parquet.damage import Damaged
from streamscale.parquet.footer import Footer, read_footer
from streamscale.parquet.groups import checked_group
from streamscale.parquet.metadata import GEO, Labels, disputed, pandas_entries
from streamscale.parquet.outline import Outline
from streamscale.parquet.pages import codec_name, read_at
from streamscale.parquet.sizes import large_pages
from streamscale.parquet.structs import INT96, blaming
from streamscale.sources.empty_columns import telling_schemas
from streamscale.sources.listing import changed
from streamscale.sources.mark import Mark, mark_of, opened_footer, unmarked
from streamscale.sources.schemas import check_names, conform, key_fields, keys_of, unify
from streamscale.sources.snapshot import DEFAULT_COMPRESSION, RowGroups, Shape, Snapshot, runs
from streamscale.sources.snapshot import ParquetFile as ParquetFile
from streamscale.storage import REQUEST_BYTES, Location
from streamscale.storage.documents import digest


@dataclass(frozen=True)
class ParquetPiece(RowGroups):
    """Some row groups of one file."""

    file: ParquetFile = field()
    digest: str
    shape: str = field()
    groups: range
    rows: int
    size: int
    leaf_count: int
    is_whole_file: bool
    has_long_groups: bool
    has_int96: bool
    tuning: Tuning
    footer_bytes: int
    large_pages: Mapping[str, int] = field(compare=False)
    labels: Labels | None
    first_number: int | None = None

    def with_groups(self, groups: range, rows: int) -> Self:
        if groups == self.groups:
            return self
        return replace(self, groups=groups, rows=rows, is_whole_file=False)

    @contextmanager
    def open(
        self, names: Sequence[str] | None = None, leaves: Sequence[int] | None = None
    ) -> Iterator[tuple[pa.NativeFile, Footer]]:
        location, size, modified_ns, _ = self.file.entry
        if not location.store and _size_and_time(location) != (size, modified_ns):
            raise changed(self.file.label)
        with blaming(self.file.label):
            footer, spans = None, [(0, size)]
            if not self.is_whole_file or size > (REQUEST_BYTES if location.store else MB):
                footer = _cached_footer(self.file, self.digest)
                spans = self._spans(footer, names, leaves) if location.store else spans
            with location.local_copy(size, spans) as path, pa.OSFile(path) as source:
                footer = footer or read_footer(partial(read_at, source), size, self.file.label)
                if location.store and footer.digest != self.digest:
                    raise changed(self.file.label)
                yield source, footer

    def _spans(
        self, footer: Footer, names: Sequence[str] | None, leaves: Sequence[int] | None
    ) -> list[tuple[int, int]]:
        columns = footer.outline.by_name
        stored = [name for name in names or columns if name in columns] or list(columns)[:1]
        leaves = leaves or footer.outline.leaves_of(stored)
        slack, groups = 100 * footer.outline.understates_sizes, map(footer.group, self.groups)
        spans = (footer.span(group.chunks[leaf].meta) for group in groups for leaf in leaves)
        return [(start, stop + slack) for start, stop in spans]

    def _read(self, schema: pa.Schema, span_rows: int | None) -> Iterator[Span]:
        """Those columns of `schema` that the file stores, as it stores them; or any one."""
        names = schema.names
        with self.open(names) as (source, footer):
            columns = footer.outline.by_name
            stored = [name for name in names if name in columns] or list(columns)[:1]
            if span_rows is None:
                span_rows = self.tuning.batch_rows(len(names))
                if not all(kind in arrays.DTYPES for kind in schema.types):
                    row_bytes = sum(footer.group_bytes[index] for index in self.groups) // self.rows
                    span_rows = min(span_rows, self.tuning.batch_bytes // (row_bytes + 1) + 1)
            yield from read_spans(
                source, footer, self.groups, stored, span_rows, self.file.label, self.tuning
            )

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        return self._batches(schema, approximate, batch_rows, is_exact=False)

    def exact_batches(
        self, schema: pa.Schema, approximate: Container[str]
    ) -> Iterator[pa.RecordBatch]:
        return self._batches(schema, approximate, None, is_exact=True)

    def _batches(
        self, schema: pa.Schema, approximate: Container[str], batch_rows: int | None, is_exact: bool
    ) -> Iterator[pa.RecordBatch]:
        for span in self._read(schema, batch_rows):
            with blaming(self.file.label):
                batch = span.batch()
            if self.has_int96:
                batch = self._with_times(batch, schema, is_exact)
            yield conform(batch, schema, self.folders, approximate, self.file.label)

    @property
    def _outline(self) -> Outline:
        with blaming(self.file.label):
            return _cached_footer(self.file, self.digest).outline

    def lossless(self, schema: pa.Schema) -> pa.Schema:
        for index, column in enumerate(schema):
            if self.has_int96 and pa.types.is_timestamp(column.type):
                stored = self._outline.by_name.get(column.name)
                if stored and stored.element.type == INT96:
                    schema = schema.set(index, column.with_type(int96.RAW))
        return schema

    def _with_times(
        self, batch: pa.RecordBatch, schema: pa.Schema, is_exact: bool
    ) -> pa.RecordBatch:
        """INT96 becomes timestamps, unless `schema` asks for it as it is."""
        for index, column in enumerate(batch.schema):
            place = schema.get_field_index(column.name)
            if place < 0 or schema[place].type == column.type:
                continue
            kind = self._outline.schema.field(column.name).type
            if kind != self._outline.for_decoding.schema.field(column.name).type:
                times, all_fit = int96.as_times(batch.column(index), kind)
                if is_exact and not all_fit:
                    raise SchemaError(
                        f"{self.file.label}: column {column.name!r} has INT96 times that {kind} "
                        "cannot hold, and other files store it in another way. Give it one type, "
                        "or give these files to a job of their own."
                    )
                batch = batch.set_column(index, column.with_type(kind), times)
        return batch

    def spans(self, schema: pa.Schema, span_rows: int | None = None) -> Iterator[Span]:
        if not keys_of(self.folders).keys().isdisjoint(schema.names):
            return super().spans(schema, span_rows)
        return self._read(schema, span_rows)


def _size_and_time(location: Location) -> tuple[int, int] | None:
    try:
        status = os.stat(location)
    except (FileNotFoundError, NotADirectoryError):
        return None
    return status.st_size, status.st_mtime_ns


@lru_cache(maxsize=4)
def _cached_footer(file: ParquetFile, content: str) -> Footer:
    """Read a footer. `content`, its digest, keeps a replaced file from finding the old one."""
    return read_footer(file.entry.location.read, file.entry.size, file.label)


def _arrow_schema(outline: Outline, label: str) -> pa.Schema:
    try:
        return outline.schema
    except Damaged as error:
        if "Integers with more than 64 bits" not in str(error):
            raise
        wide = [f.name for f in outline.bare.schema if str(pa.binary(16)) in str(f.type)]
        raise SchemaError(
            f"{label} has 128-bit integers, which Arrow cannot read, in column {listing(wide)}. "
            "Cast them to Int64, Decimal or String, or drop them."
        ) from None


def _shape(outline: Outline, label: str) -> tuple[str, Shape]:
    """A file's shape, and a key that is equal for equal shapes."""
    names, schema = list(outline.by_name), _arrow_schema(outline, label)
    check_names(schema.names, label)
    if names != schema.names:
        raise Damaged("its two copies of the schema disagree")
    mark, writer = mark_of(outline, label) or Mark(), outline.tail.created_by
    marks = mark.scaler, mark.raw_types, mark.splits
    columns = [(f.name, str(f.type), outline.storage[f.name]) for f in schema]  # in their order
    entries, geo = [*pandas_entries(outline.key_values).values()], outline.key_values.get(GEO)
    key = digest([columns, writer, marks, outline.categories, outline.notes, entries, geo])
    return key, Shape(label, unmarked(schema), mark, outline)


def _inspect(
    tuning: Tuning, files: list[ParquetFile]
) -> tuple[dict[str, Shape], list[ParquetPiece], str | None, set[bytes]]:
    """Of the files with rows: their shapes, pieces, first codec, and disputed metadata keys."""
    shape_of: dict[Outline, tuple[str, Shape]] = {}
    shapes: dict[str, Shape] = {}
    pieces: list[ParquetPiece] = []
    codec, keys = None, set[bytes]()
    for file in files:
        with opened_footer(file.entry, file.label) as footer:
            if footer.outline not in shape_of:
                shape_of[footer.outline] = _shape(footer.outline, file.label)
            if footer.groups:
                key, shape = shape_of[footer.outline]
                shapes.setdefault(key, shape._replace(example=file.label))
                codec = codec or codec_name(checked_group(footer, 0, [0]).chunks[0].meta.codec)
                pieces += _cut(file, footer, key, tuning)
                keys |= _disputed(shapes, shape)
    return shapes, pieces, codec, keys


def _disputed(shapes: dict[str, Shape], shape: Shape) -> set[bytes]:
    return disputed(next(iter(shapes.values())).outline.key_values, shape.outline.key_values)


def _cut(file: ParquetFile, footer: Footer, shape: str, tuning: Tuning) -> Iterator[ParquetPiece]:
    rows = sum(footer.group_rows)
    width, count = footer.outline.leaf_count, len(footer.groups)

    def weight(index: int) -> float:
        values, size = footer.group_rows[index] * width, footer.group_bytes[index]
        return max(values / tuning.piece_values, size / tuning.piece_bytes)

    content, has_int96 = footer.digest, footer.outline.for_decoding is not footer.outline
    # A writer cuts every row group's pages alike, so the largest stands for all.
    largest = footer.group_bytes.index(max(footer.group_bytes))
    pages = large_pages(file.entry.location.read, footer, largest)
    footer_bytes, labels = file.entry.size - footer.data_end, footer.outline.labels
    for run in runs(range(count), weight, 1):
        groups = range(run[0], run[-1] + 1)
        length = sum(footer.group_rows[groups.start : groups.stop])
        size, is_whole = file.entry.size * length // rows, len(run) == count
        is_long = walks_pages(footer, groups, tuning)
        place = file, content, shape, groups, length, size, width, is_whole
        yield ParquetPiece(*place, is_long, has_int96, tuning, footer_bytes, pages, labels)


def read_footers(name: str, files: list[ParquetFile], executor: Executor) -> Snapshot:
    """The files' pieces and shapes. The caller settles the schema, the mark and the keys."""
    step = min(256, -(-len(files) // (4 * executor.slots))) or 1
    tasks = [files[start : start + step] for start in range(0, len(files), step)]
    shapes: dict[str, Shape] = {}
    pieces: list[Any] = []
    codec, keys, inspect = None, set[bytes](), partial(_inspect, current_tuning())
    for found, more, named, among in executor.map(inspect, tasks, "footers"):
        pieces += more
        codec = codec or named
        shapes |= {key: shape for key, shape in found.items() if key not in shapes}
        keys.update(among, *(_disputed(shapes, shape) for shape in found.values()))
    return Snapshot(
        name,
        pa.schema([]),
        pieces,
        compression=codec or DEFAULT_COMPRESSION,
        digests=tuple(piece.digest for piece in pieces if piece.groups.start == 0),
        is_parquet=True,
        shapes=shapes,
        disputed=frozenset(keys),
    )


def common_mark(shapes: list[Shape]) -> Mark:
    """Refuses files that were not scaled alike."""
    first, *others = shapes
    for shape in others:
        if shape.mark.scaler != first.mark.scaler:
            raise InputError(
                f"{first.example} and {shape.example} cannot be read as one table: only one was "
                "scaled, or they were scaled by different scalers."
            )
    raw_types = {
        column: kind if all(o.mark.raw_types.get(column) == kind for o in others) else "float64"
        for column, kind in first.mark.raw_types.items()
    }
    return reduce(Mark.after, (s.mark.splits for s in shapes), Mark(first.mark.scaler, raw_types))


def parquet_snapshot(
    name: str,
    files: list[ParquetFile],
    executor: Executor,
    is_parquet: bool,
    numbers: Collection[str] = (),
) -> Snapshot:
    """`numbers` are the columns that the job needs as numbers or booleans."""
    found = read_footers(name, files, executor)
    if shapes := list(found.shapes.values()):
        schemas = list(telling_schemas(found, numbers))
    else:  # only then do empty files say the types
        with opened_footer(files[0].entry, files[0].label) as footer:
            shape = _shape(footer.outline, files[0].label)[1]
        shapes, schemas = [shape], [(shape.example, shape.schema)]
    mark, schema = common_mark(shapes), unify(schemas)
    codec = found.compression if is_parquet else DEFAULT_COMPRESSION
    found = replace(found, schema=schema, mark=mark, compression=codec, is_parquet=is_parquet)
    keys = key_fields({file.folders: file.label for file in files}, numbers)
    return found.with_keys(keys, {key.name for key in keys} - set(schema.names))
