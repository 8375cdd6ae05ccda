"""Writes the columns that are made for a row group. They come side by side, and go one by one."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from typing import Any

import pyarrow as pa

from streamscale.core import arrays
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.encode import repeats
from streamscale.parquet.footer import outline_for
from streamscale.parquet.page_writer import place_chunk
from streamscale.parquet.pages import Bytes, reader_of
from streamscale.parquet.plain import PlainWriter, can_write
from streamscale.parquet.row_mask import RowMask, by_side
from streamscale.parquet.splice import Encoder

# So short a sample repeats only among some thousands of distinct values. With more, hashing them
# takes several times as long as writing them.
_SAMPLE = 512


class _Store(ExitStack):
    """Keeps pages in memory while it has room, and then in one temporary file."""

    def __init__(self, room: int) -> None:
        super().__init__()
        self._room = room
        self._file: Any = None

    def put(self, content: Bytes) -> Bytes | tuple[int, int]:
        if len(content) <= self._room:
            self._room -= len(content)
            return bytes(content)  # a compressor's buffer keeps the size of its input
        self._file = self._file or self.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
        return self._file.tell(), self._file.write(content)

    def get(self, kept: Bytes | tuple[int, int]) -> Bytes:
        return reader_of(self._file)(*kept) if isinstance(kept, tuple) else kept


class _Waiting:
    """Takes a chunk's pages until its turn comes."""

    def __init__(self, store: _Store) -> None:
        self._store, self.position = store, 0
        self._kept: list[Bytes | tuple[int, int]] = []

    def write(self, content: Bytes) -> None:
        self._kept.append(self._store.put(content))
        self.position += len(content)

    def move_to(self, out: Assembler, meta: Any) -> None:
        place_chunk(meta, out.position, out.position)
        out.copy(map(self._store.get, self._kept))
        self._kept = []


@lru_cache(maxsize=1024)
def _columns_by_leaf(schema: pa.Schema) -> list[int]:
    return [at for at, column in enumerate(outline_for(schema).columns) for _ in column.leaves]


def _is_plain(field: pa.Field, first: pa.Array) -> bool:
    """Numbers that repeat go to pyarrow, which gives them a dictionary."""
    if not can_write(field) or field.type not in arrays.DTYPES:
        return can_write(field)
    step = len(first) // _SAMPLE + 1  # not neighbours, which are alike where rows are sorted
    return not repeats(arrays.from_numpy(arrays.present(first)[::step]))


class MadeColumns(ExitStack):
    """For one output or, by a mask, for two. `batches` are read when the first chunk is wanted."""

    def __init__(
        self,
        outs: Sequence[Assembler],
        schema: pa.Schema,
        batches: Iterator[pa.RecordBatch],
        mask: RowMask | None,
        codec: int,
        most_bytes: int,
    ) -> None:
        super().__init__()
        self._outs, self._batches, self._mask = outs, batches, mask
        self._codec, self._most_bytes = codec, most_bytes
        self.column_of = _columns_by_leaf(schema)
        self._plain: dict[int, list[tuple[PlainWriter, _Waiting | None]]] = {}  # by column
        self._encoders: list[Encoder] = []
        self._encoded: dict[int, int] = {}  # for their chunks, the place in the encoders' files

    def write(self, leaf: int) -> list[Any]:
        """Write a chunk to each output, and give their footer entries."""
        if not (self._plain or self._encoders):
            self._make(self.column_of[leaf])
        if leaf in self._encoded:
            pairs = zip(self._encoders, self._outs, strict=True)
            return [encoder.splice(out, self._encoded[leaf]) for encoder, out in pairs]
        chunks = []
        for (writer, waiting), out in zip(
            self._plain[self.column_of[leaf]], self._outs, strict=True
        ):
            chunks.append(writer.close())
            if waiting:
                waiting.move_to(out, chunks[-1].meta)
        return chunks

    def _make(self, first_column: int) -> None:
        others = None
        for sides in by_side(self._batches, self._mask):
            if others is None:
                others = self._start(max(sides, key=len), first_column)
            for side, batch in enumerate(sides):
                for column, writers in self._plain.items():
                    writers[side][0].write(batch.column(column))
                if others and len(batch):
                    self._encoders[side].write(batch.select(others))
        for encoder in self._encoders:
            encoder.finish()

    def _start(self, batch: pa.RecordBatch, first_column: int) -> list[int]:
        """Choose each column's writer. Gives the columns that pyarrow is to encode."""
        store = self.enter_context(_Store(self._most_bytes))
        for column, field in enumerate(batch.schema):
            if _is_plain(field, batch.column(column)):
                waiting = [None if column == first_column else _Waiting(store) for _ in self._outs]
                self._plain[column] = [
                    (PlainWriter(one or out, field, self._codec), one)
                    for one, out in zip(waiting, self._outs, strict=True)
                ]
        leaves = [leaf for leaf, column in enumerate(self.column_of) if column not in self._plain]
        self._encoded = {leaf: place for place, leaf in enumerate(leaves)}
        for _ in self._outs if leaves else ():
            self._encoders.append(self.enter_context(Encoder(self._codec, self._most_bytes)))
        return [column for column in range(batch.num_columns) if column not in self._plain]
