"""Formats rows as CSV, with numbers that read back to the same bits."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale.core import arrays
from streamscale.core.footprint import value_bytes
from streamscale.core.limits import MB
from streamscale.parquet.encode import repeats

_JOINED_CELLS = 1 << 16
_TEXT_BYTES = 2 * MB  # formatted at a time, since each step copies it
_EMPTY, _QUOTE, _QUOTES, _NEWLINE = arrays.from_strings(["", '"', '""', "\n"])


def _cells(column: pa.Array) -> pa.Array:
    column = getattr(column, "storage", column)
    if pa.types.is_dictionary(column.type):
        return _cells(column.dictionary).take(column.indices)
    if arrays.is_text(column.type):  # quoted, which tells empty text from null
        doubled = pc.replace_substring(column.cast(pa.string()), '"', '""')
        return pc.binary_join_element_wise(_QUOTE, doubled, _QUOTE, _EMPTY)
    if column.type in (pa.float32(), pa.float64()) and repeats(column):
        # Formatting a float takes ten times as long as looking it up.
        encoded = column.dictionary_encode()
        return encoded.dictionary.cast(pa.string()).take(encoded.indices)
    return column.cast(pa.string())


def csv_lines(columns: Sequence[pa.Array], delimiter: str) -> Iterator[memoryview]:
    lengths = [found for found in map(value_bytes, columns) if found is not None]
    if sum(int(found.sum()) for found in lengths) <= _TEXT_BYTES:
        yield from _lines(columns, delimiter)
        return
    blocks = np.sum(lengths, axis=0).cumsum() // _TEXT_BYTES
    for start, stop in pairwise([0, *np.flatnonzero(np.diff(blocks)) + 1, len(blocks)]):
        yield from _lines([column[start:stop] for column in columns], delimiter)


def _lines(columns: Sequence[pa.Array], delimiter: str) -> Iterator[memoryview]:
    cells, [between] = list(map(_cells, columns)), arrays.from_strings([delimiter])
    # pandas and pyarrow would skip a blank line. In text, "" is taken already.
    if len(cells) == 1 and not arrays.is_text(columns[0].type):
        cells[0] = cells[0].fill_null(_QUOTES)
    cells[-1] = pc.binary_join_element_wise(cells[-1], _NEWLINE, _EMPTY, null_handling="replace")
    # In small blocks: of a large one, Arrow's pool would keep several times the size.
    step = max(_JOINED_CELLS // len(cells), 256)
    for start in range(0, len(cells[0]), step):
        block = (column[start : start + step] for column in cells)
        lines = pc.binary_join_element_wise(*block, between, null_handling="replace")
        starts, content = arrays.string_bytes(lines)
        yield content[starts[0] : starts[-1]].data


def header_line(names: Sequence[str], delimiter: str) -> memoryview:
    return next(csv_lines([arrays.from_strings([name]) for name in names], delimiter))
