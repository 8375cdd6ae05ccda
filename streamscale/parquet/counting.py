"""Counts how often index pages name each dictionary entry, without expanding them into values.

An index page is a series of runs, each one repeated index or groups of eight bit-packed ones. A
count needs no order, so the packed runs of many pages are joined, and narrow indices are counted
several at a time, as one wider number.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from streamscale.core.arrays import allocate
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.parquet.bitpacked import IndexPages, look_up
from streamscale.parquet.damage import Damaged
from streamscale.parquet.pages import Bytes, joined

_MOST_BITS = 16  # a table for wider numbers would not fit the cache
_RUN_VALUES = 128  # pyarrow is quicker through runs that are shorter on average
_TRIED_RUNS = 16  # if the first are far shorter, the rest will not make up for them
_STEP_GROUPS = 1 << 14  # np.add.at holds the GIL, which threads should seldom have to pass on


def _split_runs(content: Bytes, count: int) -> tuple[list[Bytes], list[tuple[int, int]]] | None:
    """A page's whole packed groups, and (index, times) for the rest. None if runs are short."""
    # A run's header may be read before it is seen to lie past the end.
    page, size_given = bytearray().join((content, bytes(6))), len(content)
    width, at = page[0], 1
    packed: list[Bytes] = []
    repeated: list[tuple[int, int]] = []
    if not 0 < width <= _MOST_BITS:
        return None
    total = count
    for taken in range(count // _RUN_VALUES + 4):
        if not count:
            return packed, repeated
        if taken == _TRIED_RUNS and total - count < taken * _RUN_VALUES // 4:
            return None
        start, header, shift = at, page[at] & 0x7F, 7
        while page[at] > 0x7F and shift < 35:
            at += 1
            header, shift = header | (page[at] & 0x7F) << shift, shift + 7
        at += 1
        length = header >> 1
        if not header & 1:
            size, length = (width + 7) // 8, min(length, count)
            repeated.append((int.from_bytes(page[at : at + size], "little"), length))
            at, count = at + size, count - length
        elif length >= 32 and at == start + 1 and count >= 16 * length:
            # Writers cut a long packed stretch into equal runs, whose headers go in one step.
            stride = length * width + 1
            headers = page[start : start + count // (8 * length) * stride : stride]
            runs = len(headers) - len(headers.lstrip(headers[:1]))
            at, count = start + runs * stride, count - runs * 8 * length
            stretch = page[start:at]
            del stretch[::stride]
            packed.append(stretch)
        else:
            groups = min(length, count // 8)
            packed.append(page[at : at + groups * width])
            at, count = at + groups * width, count - 8 * groups
            if groups < length:  # the last group is padded
                bits, mask = int.from_bytes(page[at : at + width], "little"), (1 << width) - 1
                repeated += [(bits >> place * width & mask, 1) for place in range(count)]
                at, count = at + (count * width + 7) // 8, 0
        if at > size_given:
            raise Damaged("a page holds fewer values than it says")
    return None


def _count_packed(parts: Sequence[Bytes], width: int) -> np.ndarray:
    """How often each number of `width` bits occurs in these whole groups."""
    size = sum(map(len, parts))
    bits = width
    while 2 * bits <= min(_MOST_BITS, (size // width).bit_length() - 1):
        bits *= 2
    # Eight numbers now fill `bits` bytes, and each four of them lie within one 64-bit word.
    groups, padding = -(-size // bits), -size % bits
    stream = joined([*parts, bytes(padding + 8)])
    words = np.ndarray((2, groups), "<i8", stream, strides=(bits // 2, bits))
    shifts = (np.arange(4)[:, None] * bits + [0, bits % 2 * 4])[..., None]
    table, spare = allocate(1 << bits, words.dtype), allocate(10 * _STEP_GROUPS, words.dtype)
    table[:] = 0
    for start in range(0, groups, _STEP_GROUPS):
        block = words[:, start : start + _STEP_GROUPS]
        work = spare[: 5 * block.size].reshape(5, *block.shape)
        work[0] = block
        numbers = np.right_shift(work[0], shifts, out=work[1:]).ravel()
        numbers &= len(table) - 1
        np.add.at(table, numbers, 1)
    while bits > width:
        bits //= 2
        pairs = table.reshape(1 << bits, -1)
        table = pairs.sum(axis=0) + pairs.sum(axis=1)
    table[0] -= padding * 8 // width
    return table


def pays_to_count(
    pages: IndexPages, entries: int, least: int = DEFAULT_TUNING.counted_values
) -> bool:
    values = sum(count for _, count in pages)
    return entries <= 1 << _MOST_BITS and values >= least + 4 * entries


def count_indices(pages: IndexPages, entries: int) -> np.ndarray:
    """How often each entry is named."""
    packed: defaultdict[int, list[Bytes]] = defaultdict(list)  # by width
    repeated: list[tuple[int, int]] = []
    for number, (content, count) in enumerate(pages):
        runs = _split_runs(content, count)
        if runs is None:  # and the pages after it will be no different
            size = 1 if entries <= 256 else 2
            for indices in look_up(np.arange(entries, dtype=np.int32), pages[number:]):
                packed[8 * size].append(indices.astype(f"<u{size}").data.cast("B"))
            break
        packed[content[0]] += runs[0]
        repeated += runs[1]
    counts = np.zeros(entries, np.int64)
    for width, parts in packed.items():
        table = _count_packed(parts, width)[:entries]
        counts[: len(table)] += table
    if repeated:
        if max(repeated)[0] >= entries:
            raise Damaged("an index lies beyond its dictionary")
        np.add.at(counts, *np.array(repeated).T)
    if counts.sum() != sum(count for _, count in pages):
        raise Damaged("an index lies beyond its dictionary")
    return counts
