"""Encodes dictionary indices and definition levels as Parquet's run-length and bit-packed runs."""

import numpy as np

from streamscale.parquet.bitpacked import all_present
from streamscale.parquet.pages import Bytes
from streamscale.parquet.structs import varint

_LONGEST_RUN = 1 << 19  # so that its header has at most three bytes


def narrowest(bits: int) -> np.dtype:
    return np.dtype("<u1" if bits <= 8 else "<u2" if bits <= 16 else "<u4")


def paired(numbers: np.ndarray, bits: int) -> np.ndarray:
    """Each two neighbours of `bits` bits as one number, with the first in its low bits."""
    size = numbers.itemsize
    both = numbers.view(f"<u{2 * size}")
    if bits == 8 * size:
        return both
    excess = both >> 8 * size
    excess *= (1 << 8 * size) - (1 << bits)
    return np.subtract(both, excess, out=excess)


def unpaired(both: np.ndarray, bits: int) -> np.ndarray:
    """Undo `paired`, in place."""
    size = both.itemsize // 2
    excess = both >> bits
    excess *= (1 << 8 * size) - (1 << bits)
    both += excess
    return both.view(f"<u{size}")


def _words(content: np.ndarray, count: int, stride: int, offset: int = 0) -> np.ndarray:
    """Overlapping 64-bit words: when they are stored in order, each overwrites the last's tail."""
    return np.ndarray(count, "<u8", content, offset, (stride,))


def _bit_packed(numbers: np.ndarray, width: int) -> list[Bytes]:
    groups = -(-len(numbers) // 8)
    header = varint(groups << 1 | 1)
    if width == 1:
        return [header, np.packbits(numbers, bitorder="little").data]
    words, bits = np.empty(8 * groups, narrowest(width)), width
    words[: len(numbers)], words[len(numbers) :] = numbers, 0
    if width == 8 * words.itemsize:
        return [header, words.view(np.uint8).data]
    while words.itemsize < 8:
        words, bits = paired(words, bits), 2 * bits
    content = np.empty(groups * width + 16, np.uint8)
    if bits % 8:  # two words end on a whole byte
        low, high = words[::2], words[1::2]
        _words(content, groups, width, 8)[:] = high >> 64 - bits
        _words(content, groups, width)[:] = low | high << bits
    else:
        _words(content, len(words), bits // 8)[:] = words
    return [header, content[: groups * width].data]


def _run_lengths(numbers: np.ndarray, changes: np.ndarray, width: int) -> Bytes:
    changes[_LONGEST_RUN::_LONGEST_RUN] = True
    ends = np.append(np.flatnonzero(changes), len(changes))
    headers, values = np.diff(ends, prepend=-1) << 1, numbers.take(ends).astype(np.int64)
    size = (width + 7) // 8 + 1
    if headers.max() < 0x80:
        content = np.empty(size * len(ends) + 8, np.uint8)
        _words(content, len(ends), size)[:] = headers | values << 8
        return content[:-8].data
    second, third = headers >> 7, headers >> 14
    extra = np.sign(second) + np.sign(third)
    runs = headers & 0x7F | np.sign(second) << 7 | (second & 0x7F) << 8
    runs |= np.sign(third) << 15 | third << 16 | values << 8 * (extra + 1)
    stops = np.cumsum(extra + size)
    content = np.empty(stops[-1] + 8, np.uint8)
    _words(content, stops[-1], 1)[stops - extra - size] = runs
    return content[:-8].data


def _runs(numbers: np.ndarray, width: int) -> list[Bytes]:
    if not len(numbers):
        return []
    changes = numbers[1:] != numbers[:-1]
    # Short runs are slow to write and to read, so they must halve the size.
    if 16 * (np.count_nonzero(changes) + 1) * ((width + 7) // 8 + 1) < len(numbers) * width:
        return [_run_lengths(numbers, changes, width)]
    return _bit_packed(numbers, width)


def packed_indices(indices: np.ndarray, entries: int) -> list[Bytes]:
    """The parts of a page's values section, for a dictionary of this many entries."""
    width = max(1, (entries - 1).bit_length())
    if width > 16:  # so that two fill whole bytes
        width += -width % 4
    return [bytes([width]), *_runs(indices, width)]


def packed_levels(valid: np.ndarray | None, rows: int) -> list[Bytes]:
    """The parts of a V1 page's definition levels, for an optional flat column."""
    parts = [all_present(rows)] if valid is None else _runs(valid, 1)
    return [sum(map(len, parts)).to_bytes(4, "little"), *parts]


def index_page(indices: np.ndarray) -> bytes:
    """Encode indices of whole bytes, which are bit-packed already, as one run."""
    groups, width = -(-len(indices) // 8), indices.itemsize
    run = varint(groups << 1 | 1) + indices.tobytes().ljust(8 * groups * width, b"\0")
    return bytes([8 * width]) + run * bool(groups)
