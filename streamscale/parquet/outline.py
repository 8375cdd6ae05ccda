"""What a Parquet footer says apart from its row groups: the schema, the writer, the metadata."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import pyarrow as pa

# The class that pyarrow.parquet exports. That module also loads every object store's client, which
# is a tenth of a small job's time.
from pyarrow._parquet import ParquetReader as ParquetReader

from streamscale.core import limits
from streamscale.core.arrays import DTYPES
from streamscale.parquet import structs as s
from streamscale.parquet.damage import METADATA_ERRORS, Damaged, decoding
from streamscale.parquet.metadata import Labels, stated_labels


class Column(NamedTuple):
    """A top-level column: its place among the schema's elements, and its chunks' places."""

    position: int
    element: Any
    leaves: range


class Leaf(NamedTuple):
    element: Any
    level_streams: int  # before a page's values: none, definition levels, or repetition ones too


def _notes(field: pa.Field) -> Iterator[tuple[bytes, bytes]]:
    yield from sorted(n for n in (field.metadata or {}).items() if n[0] != b"PARQUET:field_id")
    for child in range(field.type.num_fields):
        yield from _notes(field.type.field(child))


@dataclass(frozen=True, eq=False)
class Outline:
    """A footer without its row groups. Equal ones share an instance, and so its caches."""

    version: int
    elements: tuple[bytes, ...]  # kept as bytes, so that logical types unknown to us survive
    tail_bytes: bytes

    def __reduce__(self) -> tuple[Any, ...]:
        return shared_outline, (self.version, self.elements, self.tail_bytes)

    def footer(self, groups: list[bytes], rows: int) -> bytes:
        """The end of a file that has this outline and these encoded row groups."""
        content = (
            self._head + s.varint(rows << 1) + b"\x19" + s.struct_list(groups) + self.tail_bytes
        )
        return content + len(content).to_bytes(4, "little") + s.MAGIC

    @cached_property
    def _head(self) -> bytes:
        return (
            b"\x15"
            + s.varint(self.version)
            + b"\x19"
            + s.struct_list(list(self.elements))
            + b"\x16"
        )

    def read_tail(self) -> Any:
        return s.Cursor(self.tail_bytes).read(s.FooterTail)

    @cached_property
    def tail(self) -> Any:
        return self.read_tail()

    @cached_property
    def key_values(self) -> dict[bytes, bytes]:
        return {pair.key or b"": pair.value or b"" for pair in self.tail.key_values or ()}

    def with_columns(
        self, elements: Iterable[bytes], tail: Any, metadata: Mapping[bytes, bytes]
    ) -> "Outline":
        """An outline of the same version, with these schema elements, tail and key-values."""
        tail.key_values = [s.make(s.KeyValue, key=k, value=v) for k, v in metadata.items()]
        return Outline(self.version, tuple(elements), s.encode(tail))

    @cached_property
    def columns(self) -> list[Column]:
        elements = [s.Cursor(element).read(s.Element) for element in self.elements]
        if not elements or any(element.name is None for element in elements):
            raise Damaged("the schema is empty, or a column has no name")
        with decoding():
            b"/".join(element.name for element in elements[1:]).decode()
        starts: list[tuple[int, int]] = []
        open_groups: list[int] = []  # for each, the children still to come
        leaves = 0
        for position, element in enumerate(elements[1:], start=1):
            if open_groups:
                open_groups[-1] -= 1
            else:
                starts.append((position, leaves))
            if element.children:
                open_groups.append(element.children)
                if len(open_groups) > limits.NESTING:
                    raise Damaged(f"columns are nested past the limit of {limits.NESTING}")
            elif element.type is not None:
                leaves += 1
            while open_groups and open_groups[-1] == 0:
                open_groups.pop()
        if open_groups or len(starts) != (elements[0].children or 0):
            raise Damaged("the schema is no tree")
        stops = [first for _, first in starts[1:]] + [leaves]
        return [
            Column(position, elements[position], range(first, stop))
            for (position, first), stop in zip(starts, stops, strict=False)
        ]

    @cached_property
    def by_name(self) -> dict[str, Column]:
        return {column.element.name.decode(): column for column in self.columns}

    def leaves_of(self, names: Iterable[str]) -> list[int]:
        """The places of these columns' chunks. A name that is not stored has none."""
        columns = self.by_name
        return [leaf for name in names if name in columns for leaf in columns[name].leaves]

    @cached_property
    def leaves(self) -> list[Leaf]:
        """What each chunk of a row group holds."""
        found, above = [], [0] * len(self.columns)  # the streams of each child still to come
        for element in (s.Cursor(content).read(s.Element) for content in self.elements[1:]):
            streams = max(above.pop(), element.repetition or 0)
            above += [streams] * (element.children or 0)
            if not element.children and element.type is not None:
                found.append(Leaf(element, streams))
        return found

    @cached_property
    def leaf_count(self) -> int:
        return self.columns[-1].leaves.stop if self.columns else 0

    @cached_property
    def schema(self) -> pa.Schema:
        reader = self.open(pa.BufferReader(s.MAGIC + self.footer([], 0)))
        with decoding():
            return reader.schema_arrow

    @cached_property
    def notes(self) -> dict[str, tuple[tuple[bytes, bytes], ...]]:
        """Arrow's metadata on the columns that have any, such as the list of a Polars Enum."""
        noted = (f for f in self.schema if f.metadata or f.type.num_fields)
        return {field.name: notes for field in noted if (notes := tuple(_notes(field)))}

    @cached_property
    def labels(self) -> Labels | None:
        return stated_labels(self.key_values)

    @cached_property
    def numeric_names(self) -> frozenset[str]:
        return frozenset(field.name for field in self.schema if field.type in DTYPES)

    @cached_property
    def has_nested_dictionaries(self) -> bool:
        return any(kind.num_fields and "dictionary<" in str(kind) for kind in self.schema.types)

    @cached_property
    def bare(self) -> "Outline":
        """This outline without its key-value metadata and column orders."""
        tail = s.make(s.FooterTail, created_by=self.tail.created_by)
        return Outline(self.version, self.elements, s.encode(tail))

    @cached_property
    def storage(self) -> dict[str, object]:
        """How each column is stored. Row groups can share a file only if they agree on this."""
        orders = [sorted(vars(order)) for order in self.tail.column_orders or ()]
        return {
            name: (self.elements_of[name], orders[column.leaves.start : column.leaves.stop])
            for name, column in self.by_name.items()
        }

    @cached_property
    def elements_of(self) -> dict[str, tuple[bytes, ...]]:
        stops = [column.position for column in self.columns[1:]] + [len(self.elements)]
        return {
            name: self.elements[column.position : stop]
            for (name, column), stop in zip(self.by_name.items(), stops, strict=False)
        }

    @cached_property
    def is_from_fastparquet(self) -> bool:
        """Whether fastparquet wrote it, going by pandas' metadata, which outlasts a rewrite."""
        return bool(re.search(rb'"library": ?"fastparquet"', self.key_values.get(b"pandas", b"")))

    @cached_property
    def categories(self) -> list[str]:
        """pandas categories that only their dictionary pages record, as fastparquet writes them."""
        stored = self.key_values
        if b"ARROW:schema" in stored or b"categorical" not in stored.get(b"pandas", b""):
            return []
        with decoding(METADATA_ERRORS):
            listed = json.loads(stored[b"pandas"])["columns"]
            names = {c.get("field_name") for c in listed if c["pandas_type"] == "categorical"}
        return [name for name in self.by_name if name in names]

    @cached_property
    def for_decoding(self) -> "Outline":
        """This outline with INT96 declared as twelve bytes, which have the same pages."""
        elements = list(self.elements)
        for position, content in enumerate(elements):
            if content.startswith(b"\x15\x06"):  # the type comes first
                element = s.Cursor(content).read(s.Element)
                element.type, element.length = s.FIXED_BYTES, 12
                element.logical = element.converted_type = None
                elements[position] = s.encode(element)
        if (changed := tuple(elements)) == self.elements:
            return self
        return Outline(self.version, changed, self.tail_bytes)

    @cached_property
    def decoded_schema(self) -> pa.Schema:
        """The types in which columns are decoded. Unlike those of `schema`, they lose nothing."""
        if self.for_decoding is self and not self.categories:
            return self.schema
        empty = pa.BufferReader(s.MAGIC + self.for_decoding.footer([], 0))
        return self.open(empty, dictionaries=self.categories).schema_arrow

    @cached_property
    def understates_sizes(self) -> bool:
        """Whether chunk sizes omit the dictionary's header, as in parquet-mr before 1.2.9."""
        writer = re.match(
            rb"parquet-mr(?: version (\d+)\.(\d+)\.(\d+)|$)", self.tail.created_by or b""
        )
        return writer is not None and tuple(int(n or 0) for n in writer.groups()) < (1, 2, 9)

    def open(
        self,
        source: Any,
        metadata: Any = None,
        buffer_size: int = 0,
        dictionaries: Sequence[str] = (),
    ) -> Any:
        """pyarrow's reader, set to keep nothing that it has read and to verify checksums."""
        # Spark's INT96 holds microseconds, and dates that overflow nanoseconds.
        from_spark = any(key.startswith(b"org.apache.spark") for key in self.key_values)
        reader = ParquetReader()
        with decoding():
            reader.open(
                source,
                metadata=metadata,
                buffer_size=buffer_size,
                read_dictionary=self.leaves_of(dictionaries) or None,
                pre_buffer=False,
                page_checksum_verification=True,
                arrow_extensions_enabled=True,
                coerce_int96_timestamp_unit="us" if from_spark else None,
                thrift_string_size_limit=limits.FOOTER_BYTES,
            )
        return reader


@lru_cache(maxsize=16)
def shared_outline(version: int, elements: tuple[bytes, ...], tail_bytes: bytes) -> Outline:
    return Outline(version, elements, tail_bytes)
