"""Takes columns that have few codes as one, their cross, so that one look-up serves them all."""

from collections.abc import Sequence
from functools import lru_cache, reduce

import numpy as np

_MOST_CELLS = 1 << 15  # a table of this many still lies in the cache, and its places fit 16 bits
_ROWS_PER_CELL = 3  # with fewer, making the table costs more than it saves


@lru_cache(maxsize=16)
def groups(cardinalities: tuple[int, ...], rows: int) -> list[list[int]]:
    """The numbers of the columns, grouped for a batch of this many rows."""
    found, cells, most = list[list[int]](), 1, min(rows // _ROWS_PER_CELL, _MOST_CELLS)
    for column in sorted(range(len(cardinalities)), key=cardinalities.__getitem__):
        if (cells := cells * cardinalities[column]) > most or not found:
            found.append([])
            cells = cardinalities[column]
        found[-1].append(column)
    return found


def places(columns: Sequence[tuple[np.ndarray, int]]) -> np.ndarray:
    """Each record's place in a group's table, from each column's codes and cardinality."""
    (first, _), *others = columns
    found = first.astype(np.uint16) if others else first
    for codes, cardinality in others:
        found *= cardinality
        np.add(found, codes, out=found, dtype=np.uint16, casting="unsafe")
    return found


def table(weights: Sequence[np.ndarray]) -> np.ndarray:
    """The summed weights of each place, from each column's, which have a row for each code."""
    return reduce(lambda cross, more: (cross[:, None] + more).reshape(-1, more.shape[1]), weights)


def add_at(sums: Sequence[np.ndarray], places: np.ndarray, values: np.ndarray) -> None:
    """Add each record's value to the sum of its code, in each column of a group."""
    if len(sums) == 1:
        np.add.at(sums[0], places, values)
        return
    cross = np.zeros(list(map(len, sums)), values.dtype)
    np.add.at(cross.ravel(), places, values)
    for column in sums:
        column += cross.reshape(len(cross), -1).sum(axis=1)
        cross = cross.sum(axis=0)
