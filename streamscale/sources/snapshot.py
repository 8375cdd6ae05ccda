"""What every source produces: a schema and a list of pieces, which depends on the data alone."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self, TypeVar

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError, missing_column
from streamscale.core.spans import Span
from streamscale.core.tuning import Tuning, current_tuning
from streamscale.options import matches
from streamscale.parquet.damage import METADATA_ERRORS
from streamscale.parquet.footer import Footer
from streamscale.parquet.metadata import Labels, pandas_entries
from streamscale.parquet.outline import Outline
from streamscale.sources.annotations import annotated_columns
from streamscale.sources.mark import Mark
from streamscale.storage import Entry

DEFAULT_COMPRESSION = "snappy"  # for input that is not Parquet

Item = TypeVar("Item")
Folded = TypeVar("Folded")
Fold = Callable[[str, Iterator[arrays.Values]], Folded]  # takes a column's name and non-null values


class Shape(NamedTuple):
    """What Parquet files that are alike have in common."""

    example: str  # a file that has this shape
    schema: pa.Schema
    mark: Mark
    outline: Outline


class ParquetFile(NamedTuple):
    entry: Entry
    folders: str
    label: str  # what the user calls it: a scratch file goes by its CSV's name


class Piece(ABC):
    """The small, picklable address of a run of rows."""

    rows: int
    size: int  # in bytes, as stored
    file: ParquetFile | None = None  # that holds its rows
    shape: str = ""  # its file's key in the snapshot's shapes, if it has `row_groups`
    first_number: int | None = None  # of its rows, in a split of files without a key

    @property
    def folders(self) -> str:
        """The key=value folders that it lies under."""
        return self.file.folders if self.file else ""

    @property
    def is_remote(self) -> bool:
        return bool(self.file and self.file.entry.location.store)

    @property
    def in_memory(self) -> pa.Table | None:
        """The rows, if they need not be read."""
        return None

    @property
    def row_groups(self) -> "RowGroups | None":
        """The same rows as Parquet chunks, if those hold just what `batches` gives."""
        return None

    @abstractmethod
    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """The rows, in order, as the columns of `schema`."""

    def exact_batches(
        self, schema: pa.Schema, approximate: Container[str]
    ) -> Iterator[pa.RecordBatch]:
        """Batches for output, in which an INT96 time that its type cannot hold is an error."""
        return self.batches(schema, approximate)

    def lossless(self, schema: pa.Schema) -> pa.Schema:
        """`schema`, with flat INT96 columns as their twelve bytes."""
        return schema

    def spans(self, schema: pa.Schema, span_rows: int | None = None) -> Iterator[Span]:
        """The rows, in order, for use as float64: numbers may come in any type."""
        return map(Span.of, self.batches(schema, frozenset(schema.names), span_rows))

    def fold(self, schema: pa.Schema, fold: Fold[Folded]) -> list[Folded]:
        """Fold each column of `schema` in turn, reading one at a time."""
        columns = ((f.name, self.batches(pa.schema([f]), [f.name])) for f in schema)
        return [fold(n, (arrays.present(b.column(0)) for b in batches)) for n, batches in columns]


class RowGroups(Piece):
    """Consecutive row groups of a Parquet file, which can also be read page by page."""

    file: ParquetFile
    groups: range
    leaf_count: int
    has_long_groups: bool  # long enough that walking their pages beats pyarrow's reader
    footer_bytes: int
    large_pages: Mapping[str, int]  # by column, the memory that an unusually large page takes
    labels: Labels | None  # the pandas range that the file states, if not the default one

    @abstractmethod
    def open(
        self, names: Sequence[str] | None = None, leaves: Sequence[int] | None = None
    ) -> AbstractContextManager[tuple[pa.NativeFile, Footer]]:
        """A local file from which these columns or chunks can be read, and its footer."""

    @abstractmethod
    def with_groups(self, groups: range, rows: int) -> Self:
        """Other row groups of the same file."""

    @property
    def row_groups(self) -> Self:
        return self


def runs(items: Iterable[Item], weight: Callable[[Item], float], most: float) -> list[list[Item]]:
    """Consecutive items in runs that weigh at most `most`, unless one item alone does."""
    packed: list[list[Item]] = []
    load = 0.0
    for item in items:
        added = weight(item)
        if not packed or load + added > most:
            packed.append([])
            load = 0
        packed[-1].append(item)
        load += added
    return packed


def number_type(name: str, kind: pa.DataType, where: str) -> pa.DataType:
    """The type in which a column is read as numbers."""
    kind = arrays.plain_type(kind)
    if kind == pa.null():
        return pa.float64()
    if not arrays.is_numeric(kind) and kind != pa.bool_():
        raise SchemaError(
            f"{where}: column {name!r} holds {kind}, not numbers. Convert it, or leave it out."
        )
    return kind


@dataclass(frozen=True)
class Snapshot:
    """The files, schema, partition values and identity of an input at one moment."""

    name: str
    schema: pa.Schema  # the stored columns, then the partition keys that no file stores
    pieces: list[Piece]
    keys: tuple[str, ...] = ()  # every partition key, stored or not
    folder_keys: tuple[str, ...] = ()  # the keys that only folders give
    mark: Mark = field(default_factory=Mark)
    compression: str = DEFAULT_COMPRESSION
    digests: tuple[str, ...] = ()  # one for each file's content, or for a collection
    has_inferred_types: bool = False  # the input is text, which states none
    units: Mapping[str, str] = field(default_factory=dict)  # that stood beside numbers in CSV
    is_parquet: bool = False  # only Parquet can say whether it was scaled
    # Where a scheduler hands out the pieces: takes work for a list of them, a merge and a client.
    reduce_lazily: Callable[..., Any] | None = None
    shapes: Mapping[str, Shape] = field(default_factory=dict)  # of the files that have rows
    disputed: frozenset[bytes] = frozenset()  # metadata keys that hold for only some of the files
    tuning: Tuning = field(default_factory=current_tuning)
    # The format, location and version of the Delta or Iceberg table that it is of, if any
    tables: tuple[Mapping[str, str | int], ...] = ()

    @cached_property
    def rows(self) -> int:
        return sum(piece.rows for piece in self.pieces)

    @property
    def is_empty(self) -> bool:
        """Whether it is known to have no rows."""
        return self.reduce_lazily is None and not self.rows

    @cached_property
    def fields(self) -> dict[str, pa.Field]:
        return {field.name: field for field in self.schema}

    @cached_property
    def annotated(self) -> set[str]:
        """The columns that their writer gave another meaning than their type has."""
        return annotated_columns(self.schema)

    def select(self, names: Iterable[str]) -> pa.Schema:
        try:
            return pa.schema([self.fields[name] for name in names])
        except KeyError as error:
            raise missing_column(self.name, error.args[0], self.fields) from None

    def numbers(self, names: Iterable[str]) -> pa.Schema:
        """These columns, which must hold numbers or booleans."""
        selected = self.select(names)
        if arrays.DTYPES.keys() >= set(selected.types):
            return selected
        return pa.schema([f.with_type(number_type(f.name, f.type, self.name)) for f in selected])

    def zoned_type(self, name: str) -> pa.DataType:
        """A column's type, with the zone that fastparquet and INT96 leave to pandas' metadata."""
        kind = arrays.plain_type(self.select([name])[0].type)
        if pa.types.is_timestamp(kind) and kind.tz in (None, "UTC"):
            with suppress(*METADATA_ERRORS):
                entry = pandas_entries(self.schema.metadata or {})[name]
                return pa.timestamp(kind.unit, entry["metadata"]["timezone"])
        return kind

    def with_keys(self, keys: Sequence[pa.Field], in_folders: Container[str]) -> Self:
        """With these partition keys, of which only folders give those `in_folders`."""
        stored = [field for field in self.schema if field.name not in in_folders]
        added = {key.name: key for key in keys if key.name in in_folders}
        schema = pa.schema([*stored, *added.values()], self.schema.metadata)
        return replace(self, schema=schema, keys=tuple(k.name for k in keys), folder_keys=(*added,))

    def matching(self, *patterns: str) -> list[str]:
        """For each, the column of that name, or else those that the glob takes, one at least."""
        found: list[str] = []
        for pattern in patterns:
            if pattern in self.fields:
                found.append(pattern)
            elif taken := [name for name in self.fields if matches(name, [pattern])]:
                found += taken
            else:
                raise missing_column(self.name, pattern, self.fields)
        return list(dict.fromkeys(found))

    def partitions(self) -> list[list[Piece]]:
        """The pieces in runs that are each worth a task."""
        width, most = len(self.schema), self.tuning.piece_values

        def weight(piece: Piece) -> int:
            """A list or a long text is far more work than one number."""
            by_size = piece.size * most // self.tuning.piece_bytes
            return max(piece.rows * width, by_size, most // 64)

        return runs(self.pieces, weight, most)
