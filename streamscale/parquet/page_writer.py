"""Writes the pages of one column chunk, and records where they lie."""

from collections.abc import Sequence
from typing import Any, Protocol

from streamscale.parquet import structs as s
from streamscale.parquet.pages import CODECS, Bytes, Codec, Page, joined, snappy_literal, unpack

# After a page of this size that Snappy could hardly shrink, so many are stored without a try.
_TELLING_BYTES, _UNCOMPRESSED_PAGES = 16 << 10, 7
_LEAST_SAVING = 1 / 8  # less is not worth doubling the time that every reader takes


class Sink(Protocol):
    position: int

    def write(self, content: Bytes) -> None: ...


class PageWriter:
    """Writes one chunk's pages. A changed page loses its statistics and its checksum."""

    def __init__(self, out: Sink, codec: Codec) -> None:
        self._out, self._codec = out, codec
        self._start = self._data_start = out.position
        self._saved = 0  # by compression
        self._made: dict[tuple[int, int], int] = {}  # new pages, by their type and encoding
        self._values = self._uncompressed_turns = 0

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

    def pack_dictionary(self, content: Bytes, entries: int) -> None:
        described = s.make(s.DictionaryHeader, values=entries, encoding=s.PLAIN)
        self.pack(s.make(s.PageHeader, type=s.DICTIONARY_PAGE, dictionary=described), b"", content)
        self._made[s.DICTIONARY_PAGE, s.PLAIN] = 1

    def pack_data(self, parts: Sequence[Bytes], count: int, encoding: int) -> None:
        """Write levels and values as a V1 page, which all readers take under any writer's name."""
        data = s.make(s.DataHeader, values=count, encoding=encoding)
        data.level_encoding = data.repetition_encoding = s.RLE
        header, size = s.make(s.PageHeader, type=s.DATA_PAGE, v1=data), sum(map(len, parts))
        if self._uncompressed_turns and size:
            self._uncompressed_turns -= 1
            frame = snappy_literal(size)
            header.plain_size, header.size = size, size + len(frame)
            self._saved -= len(frame)
            for part in (s.encode(header) + frame, *parts):
                self._out.write(part)
        else:
            self.pack(header, b"", joined(parts))
            is_futile = size >= _TELLING_BYTES and size - header.size < _LEAST_SAVING * size
            if is_futile and self._codec.number == CODECS["snappy"]:
                self._uncompressed_turns = _UNCOMPRESSED_PAGES
        self._made[s.DATA_PAGE, encoding] = self._made.get((s.DATA_PAGE, encoding), 0) + 1
        self._values += count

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
        if self._values:  # all its pages are new
            meta.values = self._values
            meta.encodings = sorted({s.RLE, *(encoding for _, encoding in self._made)})
            meta.encoding_counts = [
                s.make(s.EncodingCount, page_type=kind, encoding=encoding, count=count)
                for (kind, encoding), count in self._made.items()
            ]


def place_chunk(meta: Any, start: int, data_start: int) -> None:
    meta.dictionary_offset = start if data_start > start else None
    meta.data_offset = data_start
