"""J's curvature (its Hessian), summed over all rows.

Scaling leaves the correlation between features, which makes plain steps zigzag. Multiplying the
gradient by the inverse curvature turns that valley into a round bowl.
"""

from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations

import numpy as np

from streamscale.training.batch import Batch, CodeSums, Layout

KEPT_VALUES = 1536**2  # of a larger matrix, only as many rows are kept as make this many values
_ROOT_VALUES = 1 << 21  # that are factored at once


@lru_cache(maxsize=2)
def _spread_evenly(count: int, width: int) -> np.ndarray:
    return np.linspace(width - 1, 0, count).round().astype(np.intp)


def pivots(width: int) -> np.ndarray | None:
    """The rows of a block that are kept, the intercept's among them. None is all."""
    return None if width**2 <= KEPT_VALUES else _spread_evenly(KEPT_VALUES // width or 1, width)


def with_coupling(layout: Layout, rows: int) -> Layout:
    """Keep the curvature across codes and outputs where that saves more than it costs."""
    columns, pairs = len(layout.cardinalities), layout.outputs * (layout.outputs + 1) // 2
    nanoseconds = pairs * (layout.dense**2 / 30 + columns * (2 * layout.dense + columns) + 10)
    is_cheap = pivots(layout.size) is None and (nanoseconds < 1500 or nanoseconds * rows < 2e9)
    return replace(layout, is_coupled=is_cheap or layout.size == layout.dense)


def solve_codes(
    layout: Layout, table: np.ndarray, rows: np.ndarray, ridge: float, mass: np.ndarray | float
) -> None:
    """Turn the codes' gradient into their Newton direction, which is exact for independent columns.

    `table` has a row for each output, whose dense part is solved already. `rows` is the curvature's
    diagonal for the codes, and `mass` for the intercept.
    """
    codes, ridged = table[:, layout.dense :], rows + ridge
    codes /= ridged
    shares = np.divide(rows, ridged, out=ridged)
    for part in layout.code_slices:
        part = slice(part.start - layout.dense, part.stop - layout.dense)
        # The intercept, which has no penalty, takes whatever all of a column's codes share.
        common = codes[:, part].sum(axis=1) / (shares[..., part].sum(axis=-1) + 1e-300)
        codes[:, part] -= common[:, None] * shares[..., part]
    table[:, layout.dense - 1] -= np.vecdot(codes, rows) / mass


def root_of_products(*parts: np.ndarray) -> np.ndarray:
    """R, with RᵀR = Σ x xᵀ over the rows x of `parts`.

    Slower than the products, but squaring would lose half of the digits.
    """
    return np.asarray(np.linalg.qr(parts[0] if len(parts) == 1 else np.vstack(parts), "r"))


@dataclass(frozen=True)
class Curvature:
    """One block for all of θ; or one that the outputs share for the dense weights, and diagonals.

    A block too large to keep has its pivot rows, and then its diagonal.
    """

    block: np.ndarray
    # For each output, the intercept's row; or empty. For it and the codes, that is the diagonal.
    diagonals: np.ndarray
    is_root: bool = False  # the block is R, with RᵀR the curvature

    def merge(self, other: "Curvature") -> "Curvature":
        """Takes over `self.block`, which is too large to copy for each batch."""
        if self.is_root:
            block = root_of_products(self.block, other.block)
        else:
            block = self.block.astype(np.float64, copy=False)
            block += other.block
        return Curvature(block, self.diagonals + other.diagonals, self.is_root)

    def times(self, factor: float) -> "Curvature":
        scale = np.float64(factor**0.5 if self.is_root else factor)
        return Curvature(self.block * scale, self.diagonals * factor, self.is_root)

    def for_each_output(self, layout: Layout) -> "Curvature":
        """The same curvature for every output, given that of one."""
        if not layout.is_coupled:
            return replace(self, diagonals=np.tile(self.diagonals, (layout.outputs, 1)))
        is_alone = layout.outputs == 1
        return (
            self if is_alone else replace(self, block=np.kron(np.eye(layout.outputs), self.block))
        )

    @property
    def block_diagonal(self) -> np.ndarray:
        return np.diag(self.block) if pivots(self.block.shape[1]) is None else self.block[-1]


def measure_curvature(
    batch: Batch, weights: np.ndarray | None, as_root: bool
) -> tuple[Curvature, list[np.ndarray]]:
    """`weights` are what a loss's `curvature` gave. None gives Σ x xᵀ, for one output.

    The diagonals lack the codes. With it come the rows whose sums by code complete them.
    """
    is_softmax = weights is not None and weights.ndim == 2
    diagonals = each = np.empty(0)
    is_even = weights is None and batch.weight is None
    if weights is None and not (is_even and batch.layout.size == batch.layout.dense):
        weights = np.ones_like(batch.target)
    if weights is not None and batch.layout.is_coupled and is_softmax:
        block = _softmax_root(batch, weights) if as_root else _softmax_products(batch, weights)
        return Curvature(block, diagonals, as_root), []
    if weights is not None and not batch.layout.is_coupled:
        each = batch.weighted(weights * (1 - weights) if is_softmax else weights[None])
        diagonals = batch.dense_sums(each).astype(np.float64)
        weights, batch = None if is_even else each.mean(axis=0), batch._replace(codes=[])
    elif weights is not None:
        weights = batch.weighted(weights)
    block = (_root if as_root else _products)(batch, weights)
    return Curvature(block, diagonals, as_root), list(each)


def _products(batch: Batch, weights: np.ndarray | None) -> np.ndarray:
    """Σ weight · x xᵀ, where a code's x is 1 in its own place. No weight is negative."""
    rows = batch.dense if weights is None else batch.dense * np.sqrt(weights)
    if (kept := pivots(len(rows))) is not None:
        return np.vstack([rows[kept] @ rows.T, np.vecdot(rows, rows)])
    if weights is None or not len(batch.codes):
        return rows @ rows.T
    layout, weights = batch.layout, weights.astype(np.float64, copy=False)
    dense, block = layout.dense, np.zeros((layout.width, layout.width))
    block[:dense, dense:] = CodeSums().add(batch, batch.dense * weights).rows
    coded = [(part, codes.copy()) for part, codes in batch.coded()]
    for (one, codes), (other, others) in combinations(coded, 2):
        cells = block[one, other]
        cells[:] = np.bincount(codes * cells.shape[1] + others, weights, cells.size).reshape(
            cells.shape
        )
    block += block.T + np.diag(block[dense - 1])
    block[:dense, :dense] = rows @ rows.T
    return block


def _gauge(chances: np.ndarray) -> np.ndarray:
    """Adding one amount to every label's score changes nothing. This curvature pins that down."""
    return (chances * (1 - chances)).mean(axis=0) / len(chances)


def _softmax_products(batch: Batch, chances: np.ndarray) -> np.ndarray:
    labels, width = len(chances), batch.layout.width
    block = np.zeros((labels, width, labels, width))
    # diag(q) − q qᵀ as a sum over pairs of labels, in which nothing cancels.
    for one, other in combinations(range(labels), 2):
        pair = _products(batch, batch.weighted(chances[one] * chances[other]))
        block[one, :, other] = block[other, :, one] = -pair
        block[one, :, one] += pair
        block[other, :, other] += pair
    block += _products(batch, batch.weighted(_gauge(chances)))[:, None]
    return block.reshape(labels * width, -1)


def _softmax_root(batch: Batch, chances: np.ndarray) -> np.ndarray:
    """The sum of `_softmax_products`, from the small root of each pair of labels."""
    units = np.eye(len(chances))
    parts = [np.kron(units.sum(axis=0), _root(batch, batch.weighted(_gauge(chances))))]
    for one, other in combinations(range(len(chances)), 2):
        pair = _root(batch, batch.weighted(chances[one] * chances[other]))
        parts.append(np.kron(units[one] - units[other], pair))
        if len(parts) > 8 * len(chances):
            parts = [root_of_products(*parts)]
    return root_of_products(*parts)


def _root(batch: Batch, weights: np.ndarray | None) -> np.ndarray:
    """Of `_products`."""
    layout = batch.layout
    width = layout.width if len(batch.codes) else layout.dense
    step, root = max(_ROOT_VALUES // width, 4 * width), np.empty((0, width))
    for part in (slice(start, start + step) for start in range(0, batch.rows, step)):
        dense = batch.dense[:, part]
        rows = np.zeros((width, dense.shape[1]))
        rows[: len(dense)] = dense
        for place, codes in zip(layout.code_slices, batch.codes, strict=False):
            rows[place.start + codes[part].astype(np.intp), np.arange(dense.shape[1])] = 1
        if weights is not None:
            rows *= np.sqrt(weights[part])
        root = root_of_products(*[root] * bool(len(root)), rows.T)
    return root
