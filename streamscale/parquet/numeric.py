"""Reads the numbers of a flat column chunk straight from its dictionary and plain pages."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import Tally, Values
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.parquet import structs as s
from streamscale.parquet.bitpacked import IndexPages, all_present, look_up
from streamscale.parquet.counting import count_indices, pays_to_count
from streamscale.parquet.damage import Damaged
from streamscale.parquet.hadoop_lz4 import decompressor
from streamscale.parquet.pages import Bytes, Page, Read, Unsupported, levels_end, read_pages, unpack
from streamscale.parquet.unpacking import count_present

INDEX_ENCODINGS = (s.PLAIN_DICTIONARY, s.RLE_DICTIONARY)
_KNOWN_ENCODINGS = {s.PLAIN, s.RLE, s.BIT_PACKED, *INDEX_ENCODINGS}
NUMBER_TYPES = {s.INT32: "<i4", s.INT64: "<i8", s.FLOAT: "<f4", s.DOUBLE: "<f8"}
# Of index pages that are taken together: for one column, and for each of many side by side.
_COLUMN_BYTES, _ROWS_BYTES = 2 << 20, 300 << 10

Expanded = TypeVar("Expanded")


class DataPage(NamedTuple):
    rows: int
    levels: bytes | None  # None if they plainly show no nulls
    content: Bytes
    stored_levels: Bytes


class NumberFormat:
    """How a column's stored bytes stand for numbers."""

    def __init__(self, element: Any, kind: pa.DataType) -> None:
        stored = NUMBER_TYPES.get(element.type)
        self.divisor = 10.0**kind.scale if pa.types.is_decimal(kind) else None
        # Beyond 15 digits a division would round twice.
        self.readable = stored is not None and (self.divisor is None or kind.precision <= 15)
        stored = stored or "u1"
        unsigned = pa.types.is_unsigned_integer(kind)
        self.dtype = np.dtype(stored.replace("i", "u") if unsigned else stored)
        self.optional = element.repetition == s.OPTIONAL

    def numbers(self, content: Bytes, count: int) -> np.ndarray:
        # fastparquet pads each page with eight bytes.
        if count < 0 or len(content) - count * self.dtype.itemsize not in (0, 8):
            raise Unsupported
        values = np.frombuffer(content, self.dtype, count)
        return values if self.divisor is None else values / self.divisor


def _counted(least: int, dictionary: np.ndarray, pages: IndexPages) -> Iterable[Values]:
    if dictionary.dtype.kind != "f":  # cheaper than widening each row
        dictionary = dictionary.astype(np.float64)
    if not pays_to_count(pages, len(dictionary), least):
        return look_up(dictionary, pages)
    counts = count_indices(pages, len(dictionary))
    return [Tally(dictionary[counts > 0].astype(np.float64), counts[counts > 0])]


class NumericChunk:
    """Raises `Unsupported`, at any point, for what only pyarrow can decode or judge."""

    def __init__(self, read: Read, span: tuple[int, int], meta: Any, form: NumberFormat) -> None:
        if not form.readable or not _KNOWN_ENCODINGS.issuperset(meta.encodings):
            raise Unsupported
        self._read, self._span, self.meta, self.form = read, span, meta, form
        self.codec = decompressor(meta.codec)

    def pages(self) -> Iterator[tuple[Page, Any]]:
        """Each page, with its data header; that is None for the dictionary."""
        rows = 0
        allowed: tuple[int, ...] = (s.PLAIN,)
        for page in read_pages(self._read, *self._span):
            header = page.header
            if header.type == s.DICTIONARY_PAGE and not rows and len(allowed) == 1:
                allowed += INDEX_ENCODINGS
                yield page, None
                continue
            if header.type not in (s.DATA_PAGE, s.DATA_PAGE_V2):
                raise Unsupported
            data = header.v2 or header.v1
            if data.encoding not in allowed:
                raise Unsupported
            rows += data.values
            if data.values < 0 or rows > self.meta.values:
                raise Damaged("a page's row count is impossible")
            yield page, data
        if rows != self.meta.values:
            raise Damaged("a column holds fewer rows than the footer says")

    def dictionary(self, page: Page) -> np.ndarray:
        return self.form.numbers(unpack(page, self.codec)[1], page.header.dictionary.values)

    def opened(self, page: Page, data: Any) -> DataPage:
        stored, content = unpack(page, self.codec)
        if not self.form.optional:
            return DataPage(data.values, None, content, stored)
        if page.header.v2 is not None:
            levels = stored[data.repetition_size :]
        elif data.level_encoding == s.RLE:
            end = levels_end(content)
            stored, levels, content = content[:end], content[4:end], content[end:]
        else:
            raise Unsupported
        is_full = levels == all_present(data.values)
        return DataPage(data.values, None if is_full else bytes(levels), content, stored)

    def contents(self, page: Page, data: Any) -> tuple[Bytes, Bytes, int]:
        """A data page's levels as stored, its encoded values, and how many of those there are."""
        rows, levels, content, stored = self.opened(page, data)
        # Old parquet-cpp wrote 0 nulls when statistics were off, so that is not believed.
        if levels is not None and page.header.v2 and 0 < data.nulls <= rows:
            return stored, content, rows - data.nulls
        return stored, content, rows if levels is None else count_present(levels, rows)

    def values(self, least_counted: int = DEFAULT_TUNING.counted_values) -> Iterator[Values]:
        """The values that are not null. Those that repeat come counted."""
        return self._decoded(partial(_counted, least_counted), for_rows=False)

    def rows(self) -> Iterator[np.ndarray]:
        """One value for each row, in order."""
        return self._decoded(look_up, for_rows=True)

    def _decoded(
        self, expand: Callable[[np.ndarray, IndexPages], Iterable[Expanded]], for_rows: bool
    ) -> Iterator[np.ndarray | Expanded]:
        dictionary = np.empty(0)
        waiting: IndexPages = []
        waiting_bytes = total = 0
        most_waiting = _ROWS_BYTES if for_rows else _COLUMN_BYTES
        for page, data in self.pages():
            if data is None:
                dictionary = self.dictionary(page)
                continue
            _, content, count = self.contents(page, data)
            is_plain = data.encoding == s.PLAIN
            if (count < data.values and for_rows) or (
                count and not is_plain and not len(dictionary)
            ):
                raise Unsupported
            total += count
            if waiting and (is_plain or waiting_bytes > most_waiting):
                found = expand(dictionary, waiting)
                waiting, waiting_bytes = [], 0
                if is_plain:  # the dictionary overflowed, and is done with
                    dictionary = np.empty(0)
                yield from found
            if count and is_plain:
                yield self.form.numbers(content, count)
            elif count:
                waiting.append((content, count))
                waiting_bytes += len(content)
        if waiting:
            yield from expand(dictionary, waiting)
        statistics = self.meta.statistics
        if statistics and statistics.null_count not in (None, self.meta.values - total):
            raise Unsupported  # pages and footer disagree: the levels decide
