"""Writes the pages of one column chunk, and records where they lie."""

from collections.abc import Sequence
from typing import Any, Protocol

from streamscale.parquet import structs as s
from streamscale.parquet.pages import Bytes, Codec, Page, joined, unpack


class Sink(Protocol):
    position: int

    def write(self, content: Bytes) -> None: ...


class PageWriter:
    """Writes one chunk's pages. A changed page loses its statistics and its checksum."""

    def __init__(self, out: Sink, codec: Codec) -> None:
        self._out, self._codec = out, codec
        self._start = self._data_start = out.position
        self._saved = 0  # by compression

    def keep(self, page: Page) -> None:
        """Copy a page's body as it is stored."""
        header = page.header
        data = header.v2 or header.v1
        self._saved += header.plain_size - header.size
        if data is None or data.statistics is None:
            self._out.write(page.stored)
        else:
            data.statistics = None
            self._out.write(s.encode(header))
            self._out.write(page.body)
        if header.dictionary is not None:
            self._data_start = self._out.position

    def pack(self, header: Any, levels: Bytes, content: Bytes, compress: bool = True) -> None:
        """Write a page anew. V2 keeps `levels` outside the compressed section, V1 inside it."""
        header.plain_size = len(levels) + len(content)
        if header.v2 is not None:
            header.v2.statistics = None
            # An empty section is no valid Snappy.
            header.v2.is_compressed = compress = compress and len(content) > 0
        elif header.v1 is not None:
            header.v1.statistics = None
            if levels:
                levels, content = b"", b"".join((levels, content))
        if compress:
            content = self._codec.compress(content)
        header.size, header.crc = len(levels) + len(content), None
        self._saved += header.plain_size - header.size
        self._out.write(s.encode(header) + levels)
        self._out.write(content)
        if header.dictionary is not None:
            self._data_start = self._out.position

    def pack_data(self, parts: Sequence[Bytes], count: int, encoding: int) -> None:
        """Write levels and values as a V1 page, which all readers take under any writer's name."""
        data = s.make(s.DataHeader, values=count, encoding=encoding)
        data.level_encoding = data.repetition_encoding = s.RLE
        self.pack(s.make(s.PageHeader, type=s.DATA_PAGE, v1=data), b"", joined(parts))

    def carry(self, page: Page, codec: Codec) -> None:
        """Keep a page's contents, which `codec` compressed."""
        if codec.number == self._codec.number:
            self.keep(page)
        else:
            self.pack(page.header, *unpack(page, codec))

    def close(self, meta: Any) -> None:
        meta.codec = self._codec.number
        meta.size = self._out.position - self._start
        meta.plain_size = meta.size + self._saved
        place_chunk(meta, self._start, self._data_start)


def place_chunk(meta: Any, start: int, data_start: int) -> None:
    meta.dictionary_offset = start if data_start > start else None
    meta.data_offset = data_start
