"""Some rows as a model sees them, and the order of a model's weights."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from streamscale.core import arrays
from streamscale.training import crossing

_SCORES = 1 << 19  # held at once for one θ


@dataclass(frozen=True)
class Layout:
    """θ holds, for each output in turn: the dense weights, the intercept, and a weight a code.

    A matrix has a row for each dense feature, a row of ones, a row for each coded column, perhaps
    one of row weights, and the target.
    """

    dense: int  # features, and the intercept
    cardinalities: tuple[int, ...] = ()
    outputs: int = 1  # a softmax has one for each label
    is_weighted: bool = False
    is_coupled: bool = True  # the curvature is kept across codes and outputs too

    @cached_property
    def code_slices(self) -> list[slice]:
        edges = accumulate(self.cardinalities, initial=self.dense)
        return [slice(start, stop) for start, stop in pairwise(edges)]

    @property
    def width(self) -> int:
        return self.dense + sum(self.cardinalities)

    @property
    def size(self) -> int:
        return self.width * self.outputs

    @property
    def fits_float32(self) -> bool:
        return max(self.cardinalities, default=0) <= 1 << 24

    def arranged(self, theta: np.ndarray, dtype: np.dtype) -> "Weights":
        """θ, which may have a row for each of several models, laid out for scoring."""
        table = theta.reshape(-1, self.width)
        coded, by_code = [0] if self.cardinalities else [], table.T
        if table.shape[0] > 1 or table.dtype != dtype:
            coded = [n for n, row in enumerate(table) if row[self.dense :].any()]
            # NumPy has quick loops for picking 4, 8, 16 or 32 bytes at a time.
            room = 1 << (len(coded) - 1).bit_length() if 0 < len(coded) < 8 else len(coded)
            by_code = np.zeros((self.width, room), dtype)
            for number, column in zip(coded, by_code.T, strict=False):
                column[:] = table[number]
        shape = *theta.shape[:-1], *[self.outputs] * (self.outputs > 1), -1
        return Weights(table[:, : self.dense].astype(dtype), coded, by_code, shape)


class Weights(NamedTuple):
    dense: np.ndarray
    coded: list[int]  # the rows of `dense` whose codes have any weight
    by_code: np.ndarray  # a code's weights lie side by side, so one look-up gets them all
    shape: tuple[int, ...]  # of the scores


class Batch(NamedTuple):
    """Each array has a column for each record."""

    layout: Layout
    dense: np.ndarray
    codes: Sequence[np.ndarray]  # of each coded column, in any type
    target: np.ndarray
    weight: np.ndarray | None  # whose mean over the data is 1

    @classmethod
    def of(cls, layout: Layout, matrix: np.ndarray | list[np.ndarray]) -> "Batch":
        """Of a matrix, or of its rows, whose codes then stay as narrow as they are."""
        dense, target = matrix[: layout.dense], matrix[-1]
        if isinstance(dense, list):
            room = arrays.allocate(layout.dense * len(target), target.dtype)
            dense = np.concatenate(dense, out=room).reshape(layout.dense, -1)
        codes = list(matrix[layout.dense : layout.dense + len(layout.cardinalities)])
        return cls(layout, dense, codes, target, matrix[-2] if layout.is_weighted else None)

    def part(self, cut: slice) -> "Batch":
        codes, weight = [row[cut] for row in self.codes], self.weight
        weight = None if weight is None else weight[cut]
        return Batch(self.layout, self.dense[:, cut], codes, self.target[cut], weight)

    def parts(self) -> Iterator["Batch"]:
        """Whose scores take little memory, however many labels there are."""
        step = max(_SCORES // self.layout.outputs, 1)
        return (self.part(slice(start, start + step)) for start in range(0, self.rows, step))

    @property
    def rows(self) -> int:
        return len(self.target)

    def coded(self) -> Iterator[tuple[slice, np.ndarray]]:
        """Each coded column's part of θ, and its codes, in one array that stays in the cache."""
        indices = np.empty(self.rows, np.intp)
        for part, codes in zip(self.layout.code_slices, self.codes, strict=False):
            indices[:] = codes
            yield part, indices

    def crossed(self) -> Iterator[tuple[list[slice], np.ndarray]]:
        """As `coded`, but columns with few codes come together, as places in their cross table."""
        indices, sizes = np.empty(self.rows, np.intp), self.layout.cardinalities[: len(self.codes)]
        for columns in crossing.groups(sizes, self.rows):
            indices[:] = crossing.places([(self.codes[n], sizes[n]) for n in columns])
            yield [self.layout.code_slices[n] for n in columns], indices

    def weighted(self, values: np.ndarray) -> np.ndarray:
        return values if self.weight is None else values * self.weight

    def total(self, values: np.ndarray) -> float:
        return float(self.weighted(values).sum())

    def scores(self, theta: np.ndarray | Weights) -> np.ndarray:
        """θ · x for each record; under a softmax, for each label. θ may have a row a model."""
        dtype = self.dense.dtype
        weights = theta if isinstance(theta, Weights) else self.layout.arranged(theta, dtype)
        table, coded, by_code, shape = weights
        scores = arrays.allocate(len(table) * self.rows, dtype).reshape(len(table), -1)
        if len(table) > 4:
            np.matmul(table, self.dense, out=scores)
        else:  # a product of matrices this thin spends its time packing them
            for row, out in zip(table, scores, strict=True):
                np.matmul(row, self.dense, out=out)
        if coded:
            sums, found = np.zeros((2, self.rows, by_code.shape[1]), dtype)
            for parts, places in self.crossed():
                cross = crossing.table([by_code[part] for part in parts])
                sums += cross.take(places, axis=0, out=found, mode="wrap")
            for number, column in zip(coded, sums.T, strict=False):
                scores[number] += column
        return scores.reshape(shape)

    def dense_sums(self, rows: np.ndarray) -> np.ndarray:
        """For each row of `rows`, which has a value a record: Σ value · x, of the dense x."""
        return (self.dense @ rows[0])[None] if len(rows) == 1 else rows @ self.dense.T

    def sums(self, slopes: np.ndarray, counts: np.ndarray | None = None) -> np.ndarray:
        """Σ weight · slope · x over the records, shaped like the θ that gave such scores.

        The records of each code are added to `counts` on the way.
        """
        rows = self.weighted(slopes).reshape(-1, self.rows)
        sums = self.dense_sums(rows)
        if self.layout.cardinalities:
            ones = [] if counts is None else [self.weighted(np.ones_like(self.target))]
            sums = (by_code := CodeSums(rows.dtype).add(self, [*rows, *ones])).beside(sums)
            if counts is not None:
                counts += by_code.rows[-1]
        return sums.reshape(*slopes.shape[: -1 - (self.layout.outputs > 1)], -1)

    def lengths(self) -> np.ndarray:
        """Each record's Euclidean length, which bounds how far a step can move its score."""
        return np.sqrt(np.einsum("ij,ij->j", self.dense, self.dense) + len(self.codes))


def _as_one(columns: np.ndarray) -> np.ndarray:
    """A view of one column, or of two as complex numbers."""
    return (columns.view(f"c{2 * columns.itemsize}") if columns.shape[1] == 2 else columns)[:, 0]


class CodeSums:
    """Sums over the records that have each code. They grow in place, as codes are many."""

    def __init__(self, dtype: DTypeLike = np.float64) -> None:
        self._sums: list[np.ndarray] = []
        self._dtype = dtype
        self.rows: list[np.ndarray] = []  # each has a sum for each code

    def add(self, batch: Batch, rows: Sequence[np.ndarray] | np.ndarray) -> "CodeSums":
        """Each of `rows` has a value a record. Two go as one complex row, in little more time."""
        layout, pairs = batch.layout, [rows[at : at + 2] for at in range(0, len(rows), 2)]
        if not self._sums:
            tables = [np.zeros((layout.width, len(pair)), self._dtype) for pair in pairs]
            self._sums = list(map(_as_one, tables))
            self.rows = [row for table in tables for row in table[layout.dense :].T]
        values = [_as_one(np.stack(list(pair), axis=1, dtype=self._dtype)) for pair in pairs]
        for parts, places in batch.crossed():
            for sums, added in zip(self._sums, values, strict=True):
                crossing.add_at([sums[part] for part in parts], places, added)
        return self

    def beside(self, first: np.ndarray, start: int = 0) -> np.ndarray:
        """Each row of `first`, continued by a row of sums from `start` on, in its own type."""
        rows = self.rows[start : start + len(first)]
        table = np.empty((len(first), first.shape[1] + len(rows[0])), first.dtype)
        for out, *parts in zip(table, first, rows, strict=True):
            np.concatenate(parts, out=out)
        return table
