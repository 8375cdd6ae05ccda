"""Reads a Parquet footer, leaving each row group undecoded until a task needs it."""

import hashlib
from collections.abc import Collection, Sequence
from functools import lru_cache
from operator import attrgetter
from typing import Any, NamedTuple

import pyarrow as pa

from streamscale.core import limits
from streamscale.core.errors import InputError
from streamscale.parquet import structs as s
from streamscale.parquet.damage import Damaged
from streamscale.parquet.outline import Outline, shared_outline
from streamscale.parquet.pages import Read, slicer

TAIL_BYTES = 16 << 10  # holds most footers, so that one read is enough
_required_of_chunk = attrgetter("encodings", "codec", "values", "size", "plain_size", "data_offset")


_last_elements: list[tuple[bytes, ...]] = [()]  # most files have the schema of the one before


class Footer(NamedTuple):
    outline: Outline
    groups: list[bytes]
    group_rows: list[int]
    group_bytes: list[int]  # before compression
    data_end: int
    tail: bytes  # the footer, and the data just before it

    def group(self, index: int, leaves: Collection[int] | None = None) -> Any:
        """A fresh copy of a row group's metadata. Chunks not among `leaves` may be None."""
        encoded = self.groups[index]
        if leaves is None or len(leaves) + 100 > self.outline.leaf_count:
            group = s.Cursor(encoded).read(s.RowGroup)
        else:
            offsets, cursor = _chunk_offsets(encoded), s.Cursor(encoded)
            group = s.Cursor(b"\x19" + s.struct_list([]) + encoded[offsets[-1] :]).read(s.RowGroup)
            group.chunks = [None] * (len(offsets) - 1)
            if len(group.chunks) != self.outline.leaf_count:
                raise Damaged("a row group does not have the schema's columns")
            for leaf in leaves:
                cursor.seek(offsets[leaf])
                group.chunks[leaf] = cursor.read(s.Chunk)
        if not group.chunks:
            raise Damaged("a row group has no columns")
        for chunk in filter(None, group.chunks):
            if chunk.other_file:
                raise Damaged("its columns point to other files; give those files instead")
            meta = chunk.meta
            if meta is None or None in _required_of_chunk(meta):
                raise Damaged("a column chunk lacks a required field")
        return group

    def span(self, meta: Any) -> tuple[int, int]:
        """Where a column chunk starts and stops. Old writers put 0 for an absent offset."""
        start, dictionary = meta.data_offset, meta.dictionary_offset
        if dictionary and (dictionary < start or start <= 0):
            start = dictionary
        if not 4 <= start <= start + meta.size <= self.data_end:
            raise Damaged("a column chunk lies outside the file")
        return start, start + meta.size

    def of_groups(self, indices: Sequence[int], outline: Outline) -> bytes:
        """A footer of these row groups alone, so that pyarrow need not parse all the others."""
        rows = sum(self.group_rows[index] for index in indices)
        return outline.footer([self.groups[index] for index in indices], rows)

    @property
    def digest(self) -> str:
        """Tells files apart by their content, wherever they lie."""
        return hashlib.sha256(self.tail).hexdigest()[:16]


@lru_cache(maxsize=2)
def _chunk_offsets(group: bytes) -> list[int]:
    """Where each chunk of an encoded row group starts, and where the last one ends."""
    cursor = s.Cursor(group)
    cursor.expect(0x19)
    count, offsets = cursor.list_length(), [cursor.tell()]
    for _ in range(count):
        cursor.read(s.Opaque)
        offsets.append(cursor.tell())
    return offsets


def read_footer(read: Read, size: int, file: object) -> Footer:
    tail = bytes(read(max(0, size - TAIL_BYTES), min(size, TAIL_BYTES)))
    if tail.endswith(b"PARE"):
        raise _encrypted(file)
    if size < 12 or not tail.endswith(s.MAGIC):
        raise Damaged("it has no footer, so it was cut short or is another format")
    length = int.from_bytes(tail[-8:-4], "little")
    if length > size - 12:
        raise Damaged("its footer is said to be longer than the file")
    limits.check(length, limits.FOOTER_BYTES, f"{file}: the footer's size in bytes")
    data_end = size - 8 - length
    if length + 8 > len(tail):
        start = max(0, data_end - TAIL_BYTES)
        tail = bytes(read(start, size - start))
    return _parse(tail[-8 - length : -8], data_end, tail, file)


def footer_of(content: bytes | pa.Buffer) -> Footer:
    """The footer of a file in memory."""
    return read_footer(slicer(content), len(content), "A new chunk")


def outline_for(schema: pa.Schema) -> Outline:
    """How pyarrow stores a schema."""
    from pyarrow._parquet import ParquetWriter  # without pyarrow.fs, as in outline.py

    sink = pa.BufferOutputStream()
    ParquetWriter(sink, schema, version="2.6", writer_engine_version="V2").close()
    return footer_of(sink.getvalue()).outline


def _parse(content: bytes, data_end: int, tail: bytes, file: object) -> Footer:
    cursor = s.Cursor(content)

    def next_struct(cls: Any) -> tuple[Any, bytes]:
        start = cursor.tell()
        return cursor.read(cls), content[start : cursor.tell()]

    cursor.expect(0x15)
    version = cursor.varint()
    cursor.expect(0x19)
    count = cursor.list_length()
    limits.check(count - 1, limits.COLUMNS, f"{file}: the number of columns, nested ones included,")
    elements = _last_elements[0]
    if len(elements) == count and content.startswith(known := b"".join(elements), cursor.tell()):
        cursor.seek(cursor.tell() + len(known))
    else:
        elements = _last_elements[0] = tuple([next_struct(s.Opaque)[1] for _ in range(count)])
    cursor.expect(0x16)
    cursor.varint()  # the file's row count, which some writers get wrong
    cursor.expect(0x19)
    groups, rows, sizes = [], [], []
    for _ in range(cursor.list_length()):
        brief, encoded = next_struct(s.RowGroupBrief)
        if brief.rows is None or brief.plain_size is None or brief.rows < 0:
            raise Damaged("a row group's length is absent or negative")
        if brief.rows:
            groups.append(encoded)
            rows.append(brief.rows)
            sizes.append(max(0, brief.plain_size))
    outline = shared_outline(version, elements, content[cursor.tell() :])
    if outline.tail.encryption is not None:
        raise _encrypted(file)
    return Footer(outline, groups, rows, sizes, data_end, tail)


def _encrypted(file: object) -> InputError:
    return InputError(
        f"{file} is encrypted Parquet, which streamscale cannot read. Decrypt it first."
    )
