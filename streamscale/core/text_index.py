"""Finds byte strings in a long list again and again. Arrow would hash the whole list each time."""

from functools import cached_property

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels

_LEAST_ENTRIES = 2048  # fewer are hashed in no time
_SPARE_BITS = 2  # with 4 slots or more for each entry, few entries share one
_LEADING_WORDS = 7
_MIXERS = np.uint64(0x9E3779B97F4A7C15) ** np.arange(1, _LEADING_WORDS + 2, dtype=np.uint64)
_MASKS = np.array([(1 << 8 * size) - 1 for size in range(9)], np.uint64)


def fingerprints(values: pa.Array) -> np.ndarray:
    """A quick hash of each binary value's length, first 56 bytes and last 8. Use its high bits."""
    edges, content = arrays.string_bytes(values)
    padded = np.concatenate([content[edges[0] : edges[-1]], np.zeros(64, np.uint8)])
    words = np.ndarray(len(padded) - 7, np.uint64, padded, strides=(1,))  # one at each byte
    starts, sizes = (edges[:-1] - edges[0]).astype(np.intp), np.diff(edges).astype(np.intp)
    mixed = sizes.astype(np.uint64)
    for number, mixer in enumerate(_MIXERS[: (sizes.max(initial=0) + 7) // 8]):
        offsets = 8 * number if number < _LEADING_WORDS else np.maximum(sizes - 8, 8 * number)
        word = (words[starts + offsets] & _MASKS.take(sizes - offsets, mode="clip")) * mixer
        mixed += word ^ word >> 32
    return mixed * _MIXERS[0]


def are_distinct(values: pa.Array) -> bool:
    """Fingerprints settle it in a third of the time that hashing takes, unless two are equal."""
    differ = np.diff(np.sort(fingerprints(values))).all()
    return bool(differ) or len(kernels.call("unique", values)) == len(values)


class TextIndex:
    """A table gives each value one candidate. Arrow settles the few that this leaves in doubt."""

    def __init__(self, entries: pa.Array) -> None:
        """`entries` are binary, distinct and not null. Earlier ones are found sooner."""
        self._entries = entries

    def _slots(self, values: pa.Array) -> np.ndarray:
        bits = len(self._entries).bit_length() + _SPARE_BITS
        return (fingerprints(values) >> 64 - bits).astype(np.intp)

    @cached_property
    def _table(self) -> tuple[np.ndarray, np.ndarray]:
        """The first entry in each slot, inverted if the slot has others; and all those others."""
        count, slots = len(self._entries), self._slots(self._entries)
        places = np.arange(count, dtype=np.int32)
        table = np.full(1 << count.bit_length() + _SPARE_BITS, count - 1, np.int32)
        np.minimum.at(table, slots, places)
        others = places[table[slots] != places]
        table[slots[others]] = ~table[slots[others]]
        return table, others

    def find(self, values: pa.Array) -> tuple[np.ndarray, np.ndarray]:
        """Where each value lies among the entries, and whether it is there."""
        if not 0 < len(values) < 2 * len(self._entries) or len(self._entries) < _LEAST_ENTRIES:
            return _hashed_places(values, self._entries)
        table, others = self._table
        marked = table.take(self._slots(values))
        places = np.maximum(marked, ~marked)
        is_equal = kernels.call("equal", kernels.take(self._entries, places), values)
        is_found = arrays.slots(is_equal).astype(bool) & arrays.validity(is_equal)
        if len(rows := np.flatnonzero((marked < 0) & ~is_found)):
            candidates = kernels.take(self._entries, others)
            at, is_found[rows] = _hashed_places(kernels.take(values, rows), candidates)
            places[rows] = others.take(at, mode="clip")
        return places, is_found


def _hashed_places(values: pa.Array, entries: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    found = kernels.call("index_in_meta_binary", values, entries)
    return arrays.slots(found), arrays.validity(found)
