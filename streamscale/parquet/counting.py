"""Counts how often index pages name each dictionary entry, without expanding them into values.

A count needs no order, so narrow indices are counted several at a time, as one wider number.
"""

import math

import numpy as np

from streamscale.core.arrays import allocate
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.parquet.bitpacked import IndexPages
from streamscale.parquet.damage import Damaged
from streamscale.parquet.packing import index_page, narrowest
from streamscale.parquet.runs import MOST_BITS, Runs, long_runs
from streamscale.parquet.unpacking import decode_indices

_STEP_GROUPS = 1 << 14  # np.add.at holds the GIL, which threads should seldom have to pass on


def _count_packed(runs: Runs) -> np.ndarray:
    """How often each index occurs in the packed groups."""
    bits = width = runs.width
    while 2 * bits <= min(MOST_BITS, runs.groups.bit_length() - 1):
        bits *= 2
    words = runs.words(bits).view(np.int64)
    shifts = (np.arange(4)[:, None] * bits + [0, bits % 2 * 4])[..., None]
    table, spare = allocate(1 << bits, words.dtype), allocate(10 * _STEP_GROUPS, words.dtype)
    table[:] = 0
    for start in range(0, words.shape[1], _STEP_GROUPS):
        block = words[:, start : start + _STEP_GROUPS]
        work = spare[: 5 * block.size].reshape(5, *block.shape)
        work[0] = block
        numbers = np.right_shift(work[0], shifts, out=work[1:]).ravel()
        numbers &= len(table) - 1
        np.add.at(table, numbers, 1)
    table = unpaired_counts(table, width)
    table[0] -= 8 * (words.shape[1] * bits // width - runs.groups)
    return table


def unpaired_counts(table: np.ndarray, bits: int) -> np.ndarray:
    """The counts of numbers of `bits` bits, from those of pairs of them, or of pairs of pairs."""
    while len(table) > 1 << bits:
        pairs = table.reshape(math.isqrt(len(table)), -1)
        table = pairs.sum(axis=0) + pairs.sum(axis=1)
    return table


def pays_to_count(
    pages: IndexPages, entries: int, least: int = DEFAULT_TUNING.counted_values
) -> bool:
    values = sum(count for _, count in pages)
    return entries <= 1 << MOST_BITS and values >= least + 4 * entries


def count_indices(pages: IndexPages, entries: int) -> np.ndarray:
    """How often each entry is named."""
    found, rest = long_runs(pages)
    if rest:
        found.append(repacked := Runs(8 * narrowest((entries - 1).bit_length()).itemsize))
        for indices in decode_indices(rest, entries):
            repacked.add(index_page(indices), len(indices), 1)
    counts = np.zeros(entries, np.int64)
    for runs in found:
        if runs.groups:
            table = _count_packed(runs)[:entries]
            counts[: len(table)] += table
        if runs.repeated:
            _, indices, times = np.array(runs.repeated).T
            if indices.max() >= entries:
                raise Damaged("an index lies beyond its dictionary")
            np.add.at(counts, indices, times)
    if counts.sum() != sum(count for _, count in pages):
        raise Damaged("an index lies beyond its dictionary")
    return counts
