"""Walks the pages of a column chunk in bounded reads, and takes them apart."""

import threading
import zlib
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from operator import attrgetter
from typing import IO, Any, NamedTuple

import pyarrow as pa

from streamscale.core import limits
from streamscale.core.cancellation import stop_if_cancelled
from streamscale.parquet.damage import ARROW_ERRORS, Damaged
from streamscale.parquet.structs import (
    DATA_PAGE,
    DATA_PAGE_V2,
    DICTIONARY_PAGE,
    Cursor,
    PageHeader,
    varint,
)

Bytes = bytes | bytearray | memoryview
Read = Callable[[int, int], Bytes]  # takes a start and a length

CODECS = {"none": 0, "snappy": 1, "gzip": 2, "brotli": 4, "zstd": 6, "lz4": 7}
# Hadoop's LZ4 (5) is read through pyarrow and written as plain LZ4.
CODEC_NAMES = {number: name for name, number in CODECS.items()} | {5: "lz4"}
LEVELS = {"gzip": 3, "brotli": 4}  # pyarrow's defaults take several times as long to gain little
_WINDOW, _HEADER_BYTES = 256 << 10, 256
_required_of_v2 = attrgetter("values", "nulls", "level_size", "repetition_size")


def codec_name(number: int) -> str:
    if number not in CODEC_NAMES:
        raise Damaged(f"compression codec {number} is not supported")
    return CODEC_NAMES[number]


class Unsupported(Exception):
    """A chunk that pyarrow must decode."""


class Page(NamedTuple):
    header: Any
    stored: memoryview  # header and body, as in the file
    body: memoryview


def read_at(file: pa.NativeFile, start: int, length: int) -> Bytes:
    """Read a range. A large one goes into Arrow's pool, since malloc would fault it in anew."""
    if length < 1 << 16:
        return file.read_at(length, start)
    return memoryview(file.get_stream(start, length).read_buffer(length)).cast("B")


def reader_of(file: IO[bytes]) -> Read:
    """Read from an open temporary file, which only one thread uses. This moves its position."""

    def read(start: int, length: int) -> bytes:
        file.seek(start)
        return file.read(length)

    return read


def slicer(content: Bytes | pa.Buffer) -> Read:
    """Read from a file in memory."""
    view = memoryview(content).cast("B")
    return lambda start, length: view[start : start + length]


def joined(parts: Sequence[Bytes]) -> memoryview:
    """Concatenate bytes into memory from Arrow's pool."""
    content, start = memoryview(pa.allocate_buffer(sum(map(len, parts)))).cast("B"), 0
    for part in parts:
        content[start : (start := start + len(part))] = part
    return content


def read_blocks(read: Read, start: int, stop: int) -> Iterator[Bytes]:
    for offset in range(start, stop, limits.MB):
        stop_if_cancelled()
        length = min(limits.MB, stop - offset)
        content = read(offset, length)
        if len(content) != length:
            raise Damaged("it ends early")
        yield content


def _is_complete(header: Any) -> bool:
    kind, data = header.type, header.v2
    if header.size is None or header.plain_size is None:
        return False
    if kind == DATA_PAGE_V2:
        return data is not None and None not in _required_of_v2(data)
    if data is not None:
        return False
    data = header.v1 if kind == DATA_PAGE else header.dictionary
    return kind not in (DATA_PAGE, DICTIONARY_PAGE) or (data and data.values) is not None


def read_pages(read: Read, start: int, stop: int) -> Iterator[Page]:
    """The pages between two offsets, their checksums verified."""
    ahead, header_bytes = memoryview(b""), _HEADER_BYTES  # what has been read from `start` on
    cursor = Cursor(b"")

    def load(length: int, lead: int = 0) -> memoryview:
        stop_if_cancelled()
        content = read(start - lead, length := lead + min(length, stop - start))
        if len(content) < length:
            raise Damaged("it ends early")
        return memoryview(content)[lead:]

    while start < stop:
        if len(ahead) < header_bytes and len(ahead) < stop - start:
            ahead = load(max(_WINDOW, header_bytes))
        try:
            header, head = cursor.read_from(ahead[:header_bytes], PageHeader)
        except Damaged:
            if header_bytes >= min(stop - start, limits.PAGE_HEADER_BYTES):
                raise Damaged("a page header has no end") from None
            header_bytes *= 8
            continue
        if not _is_complete(header):
            raise Damaged("a page header lacks a required field")
        size = header.size
        if not (0 <= size <= limits.PAGE_BYTES and 0 <= header.plain_size <= limits.PAGE_BYTES):
            raise Damaged(f"a page's size is past the limit of {limits.PAGE_BYTES:,} bytes")
        length = head + size
        if length > len(ahead):
            if start + length > stop:
                raise Damaged("a page runs past its column chunk")
            # A large page is read with just the next header, so that no byte is read twice.
            # Its end is aligned, and so its values are, which NumPy then need not copy.
            wanted = length + header_bytes if size > _WINDOW // 4 else max(_WINDOW, length)
            ahead = load(wanted, lead=min(-length % 64, start))
        body = ahead[head:length]
        if header.crc is not None and zlib.crc32(body) != header.crc & 0xFFFFFFFF:
            raise Damaged("a page's checksum is wrong")
        yield Page(header, ahead[:length], body)
        start, ahead = start + length, ahead[length:]


class Codec:
    """A compression codec, which threads must not share."""

    def __init__(self, number: int) -> None:
        if number not in CODECS.values():
            raise Unsupported
        self.number = number
        name = CODEC_NAMES[number]
        self._codec = None
        if number:
            self._codec = pa.Codec("lz4_raw" if name == "lz4" else name, LEVELS.get(name))

    def compress(self, content: Bytes) -> Bytes:
        # Without the cast, the view would have the length from before compression.
        return memoryview(self._codec.compress(content)).cast("B") if self._codec else content

    def decompress(self, content: memoryview, size: int) -> memoryview:
        if self._codec is None or size == 0:
            return content[:size]
        try:
            return memoryview(self._codec.decompress(content, size)).cast("B")
        except ARROW_ERRORS as error:
            raise Damaged(error) from error


def snappy_literal(size: int) -> bytes:
    """The start of a Snappy stream in which `size` bytes follow as they are."""
    return varint(size) + b"\xfc" + (size - 1).to_bytes(4, "little")


class _Codecs(threading.local):
    def __init__(self) -> None:
        self.numbered = cache(Codec)


codecs = _Codecs()


def levels_end(content: Bytes) -> int:
    """Where the run-length levels that start a V1 page end. Their length takes four bytes."""
    return 4 + int.from_bytes(content[:4], "little")


def is_stored_plain(header: Any) -> bool:
    """Whether a V2 page's values skip the codec. Old parquet-cpp set the flag on all pages."""
    return header.v2.is_compressed is False and header.size == header.plain_size


def unpack(page: Page, codec: Codec) -> tuple[Bytes, memoryview]:
    """What a page stores outside its compressed section (V2's levels), and that section."""
    header, _, body = page
    if header.v2 is None:
        return b"", codec.decompress(body, header.plain_size)
    levels = header.v2.level_size + header.v2.repetition_size
    if not 0 <= levels <= min(header.size, header.plain_size):
        raise Damaged("a page's levels are longer than the page")
    if is_stored_plain(header):
        return body[:levels], body[levels:]
    return body[:levels], codec.decompress(body[levels:], header.plain_size - levels)
