"""Has pyarrow encode a row group's new columns, and splices their chunks into the output."""

import math
import tempfile
from contextlib import ExitStack
from typing import Any

import pyarrow as pa

from streamscale.parquet import structs as s
from streamscale.parquet.assemble import Assembler
from streamscale.parquet.encode import BatchWriter
from streamscale.parquet.footer import read_footer
from streamscale.parquet.page_writer import PageWriter
from streamscale.parquet.pages import CODEC_NAMES, codecs, read_pages, reader_of
from streamscale.parquet.restore import Original


class Encoder(ExitStack):
    """A temporary Parquet file, all of whose row groups make one of the output's.

    A chunk has one dictionary at most, so past `most_bytes` it gets none.
    """

    def __init__(self, codec: int, most_bytes: int) -> None:
        super().__init__()
        self._codec, self._most_bytes = codec, most_bytes
        self._file = self.enter_context(tempfile.SpooledTemporaryFile(most_bytes))  # noqa: SIM115
        self._writing = self.enter_context(ExitStack())
        self._writer: BatchWriter | None = None
        self._held: list[pa.RecordBatch] = []
        self._size = 0

    def write(self, batch: pa.RecordBatch) -> None:
        self._held.append(batch)
        self._size += batch.nbytes
        if self._size > self._most_bytes:
            self._encode()

    def _encode(self) -> None:
        while self._held:
            batch = self._held.pop(0)
            if self._writer is None:
                is_whole = self._size <= self._most_bytes
                original = Original(plain=frozenset(() if is_whole else batch.schema.names))
                layout = original, math.inf if is_whole else self._most_bytes
                writer = BatchWriter(self._file, batch.schema, CODEC_NAMES[self._codec], *layout)
                self._writer = self._writing.enter_context(writer)
            self._writer.write(batch)

    def finish(self) -> None:
        self._encode()
        self._writing.close()
        self._footer = read_footer(reader_of(self._file), self._file.tell(), "A new chunk")
        self._groups = list(map(self._footer.group, range(len(self._footer.groups))))

    def splice(self, out: Assembler, leaf: int) -> Any:
        """Write one column chunk of the finished file, and give its footer entry."""
        chunk, *later = (group.chunks[leaf] for group in self._groups)
        meta, metas = chunk.meta, [one.meta for one in (chunk, *later)]
        writer = PageWriter(out, codecs.numbered(meta.codec))
        for one in metas:
            for page in read_pages(reader_of(self._file), *self._footer.span(one)):
                writer.keep(page)
        writer.close(meta)
        if later:
            nulls = [one.statistics and one.statistics.null_count for one in metas]
            meta.statistics = None if None in nulls else s.make(s.Statistics, null_count=sum(nulls))
            nans = [one.statistics and one.statistics.nan_count for one in metas]
            if meta.statistics and None not in nans:
                meta.statistics.nan_count = sum(nans)
            meta.encodings = sorted({encoding for one in metas for encoding in one.encodings})
            meta.values, meta.encoding_counts = sum(one.values for one in metas), None
        return chunk
