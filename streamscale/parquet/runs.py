"""Takes index pages apart into their runs, which NumPy can then count or unpack all at once.

An index page is a series of runs, each one repeated index or groups of eight bit-packed ones.
"""

from collections.abc import Iterator

import numpy as np

from streamscale.core.arrays import BLOCK, allocate
from streamscale.parquet.bitpacked import IndexPages
from streamscale.parquet.damage import Damaged
from streamscale.parquet.packing import narrowest, unpaired
from streamscale.parquet.pages import Bytes, joined

MOST_BITS = 16  # four fit a word, and a table with a count for each number fits the cache
# pyarrow is quicker through runs that are shorter on average. A few short ones prove nothing.
_RUN_VALUES, _SPARE_RUNS = 1024, 16


class Runs:
    """Those of neighbouring pages whose indices have one width."""

    def __init__(self, width: int) -> None:
        self.width, self.groups = width, 0
        self.packed: list[Bytes] = []  # whole groups, in which padding is zero
        # After so many packed indices, this index comes so many times. Padding counts as negative.
        self.repeated: list[tuple[int, int, int]] = []

    def add(self, content: Bytes, count: int, most: int) -> int:
        """Add a page. Gives how many of `most` steps are left: below zero, it has added nothing."""
        # A run's header may be read before it is seen to lie past the end.
        page, width, groups = bytearray().join((content, bytes(6))), self.width, self.groups
        packed, repeated, at = [], [], 1
        while count:
            if (most := most - 1) < 0:
                return most
            start, header, shift = at, page[at] & 0x7F, 7
            while page[at] > 0x7F and shift < 35:
                at += 1
                header, shift = header | (page[at] & 0x7F) << shift, shift + 7
            at += 1
            length = header >> 1
            if not header & 1:
                size, length = (width + 7) // 8, min(length, count)
                index = int.from_bytes(page[at : at + size], "little")
                repeated.append((8 * groups, index, length))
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
                groups += runs * length
            else:
                length = min(8 * length, count)
                size, padding = (length * width + 7) // 8, -length % 8
                packed.append(stretch := page[at : at + size])
                at, count, groups = at + size, count - length, groups + (length + 7) // 8
                if padding and len(stretch) == size:
                    stretch[-1] &= 0xFF >> -length * width % 8
                    stretch += bytes(padding * width // 8)
                    repeated.append((8 * groups, 0, -padding))
            if at > len(content):
                raise Damaged("a page holds fewer values than it says")
        self.packed += packed
        self.repeated += repeated
        self.groups = groups
        return most

    def words(self, bits: int) -> np.ndarray:
        """The packed bytes as numbers of `bits` bits, in two rows of words that hold four each.

        If `bits` is odd, those of the second row start at their word's fifth bit.
        """
        size = self.groups * self.width
        stream = joined([*self.packed, bytes(-size % bits + 8)])
        return np.ndarray((2, -(-size // bits)), "<u8", stream, strides=(bits // 2, bits))

    def _unpacked(self) -> np.ndarray:
        width, kind = self.width, narrowest(self.width)
        if width == 8 * kind.itemsize:
            return np.frombuffer(joined(self.packed), kind)
        stored, unpacked = self.words(width), allocate(8 * self.groups, kind)
        for start in range(0, self.groups, BLOCK // 8):
            block = stored[:, start : start + BLOCK // 8]
            words, bits = unpacked[8 * start : 8 * start + BLOCK].view("<u8"), 8 * width
            if width < 8:
                words[:] = block[0]
            else:
                # NumPy is slow from unaligned strides to other strides.
                (first, second), bits = block.copy(), 4 * width
                second >>= width % 2 * 4
                words[::2], words[1::2] = first, second
            words &= (1 << bits) - 1
            while bits > width:
                words = unpaired(words, bits := bits // 2)
        return unpacked

    def in_order(self) -> Iterator[np.ndarray]:
        """The indices, in parts that are not empty."""
        unpacked, start = self._unpacked(), 0
        for stop, index, times in (*self.repeated, (8 * self.groups, 0, 0)):
            if start < (end := stop + min(times, 0)):
                yield unpacked[start:end]
            if index >> self.width:
                raise Damaged("an index lies beyond its dictionary")
            for done in range(0, times, BLOCK):
                yield np.full(min(BLOCK, times - done), index, unpacked.dtype)
            start = stop


def long_runs(pages: IndexPages) -> tuple[list[Runs], IndexPages]:
    """The runs of the first pages, and the pages from where pyarrow would be quicker."""
    found: list[Runs] = []
    steps = _SPARE_RUNS
    for number, (content, count) in enumerate(pages):
        if not (len(content) and 0 < (width := content[0]) <= MOST_BITS):
            return found, pages[number:]
        if not found or found[-1].width != width:
            found.append(Runs(width))
        if (steps := found[-1].add(content, count, steps + 2 + count // _RUN_VALUES)) < 0:
            return found, pages[number:]
    return found, []
