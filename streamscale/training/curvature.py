"""The preconditioner: an inverse of J's curvature, as a sample of rows shows it.

Scaling leaves the correlation between features, which makes plain steps zigzag. Multiplying the
gradient by this matrix turns that valley into a round bowl, so one step size suits all data.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np

FULL_WIDTH = 1025  # with more parameters, the curvature is kept as a sketch of low rank
_RANK = 256
_FLOOR = 1e-10  # flatter directions than this are rounding noise

Preconditioner = Callable[[np.ndarray], np.ndarray]


@lru_cache(maxsize=1)
def _probes(width: int) -> np.ndarray:
    return np.linalg.qr(np.random.default_rng(0).standard_normal((width, min(_RANK, width // 2))))[
        0
    ]


def curvature_sum(rows: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    """Σ weight · x xᵀ over the columns x of `rows`; or, if that is too big, a sketch of it.

    The sketch is its product with fixed random directions, and then its diagonal.
    """
    rooted = rows if weights is None else rows * np.sqrt(weights)
    if len(rows) <= FULL_WIDTH:
        return rooted @ rooted.T
    return np.column_stack([rooted @ (rooted.T @ _probes(len(rows))), np.vecdot(rooted, rooted)])


@lru_cache(maxsize=1)
def _eigen(matrix: bytes, width: int) -> tuple[np.ndarray, np.ndarray]:
    """An epoch asks several times for the same, which takes long for many features."""
    return np.linalg.eigh(np.frombuffer(matrix).reshape(width, width))


def _full_inverse(curvature: np.ndarray, penalty: np.ndarray, damping: float) -> Preconditioner:
    curvature = curvature + np.diag(penalty)
    diagonal = np.diag(curvature)
    # A feature that the sample saw no change in is given the intercept's curvature.
    scale = 1 / np.sqrt(np.where(diagonal > 1e-30, diagonal, diagonal[-1] or 1.0))
    values, vectors = _eigen((curvature * scale * scale[:, None]).tobytes(), len(scale))
    vectors = vectors * scale[:, None]
    return partial(np.matmul, (vectors / np.maximum(values + damping, _FLOOR)) @ vectors.T)


def _low_rank(
    basis: np.ndarray, gains: np.ndarray, rest: float, gradient: np.ndarray
) -> np.ndarray:
    return basis @ (gradient.T @ basis * gains).T + gradient / rest


def _sketched_inverse(sketch: np.ndarray, penalty: np.ndarray, damping: float) -> Preconditioner:
    """Nyström's approximation for the steepest directions, and their mean for the rest."""
    product, diagonal = sketch[:, :-1], sketch[:, -1]
    values, vectors = np.linalg.eigh(_probes(len(sketch)).T @ product)
    usable = values > _FLOOR * values[-1]
    basis, roots, _ = np.linalg.svd(
        product @ (vectors[:, usable] / np.sqrt(values[usable])), full_matrices=False
    )
    rest = (diagonal.sum() - roots @ roots) / (len(sketch) - len(roots))
    rest = max(rest + damping * diagonal.mean(), 1e-6 * diagonal.mean(), 1e-30) + penalty.mean()
    return partial(_low_rank, basis, 1 / (roots**2 + rest) - 1 / rest, rest)


def _corrected(
    base: Preconditioner, pairs: Sequence[np.ndarray], gradient: np.ndarray
) -> np.ndarray:
    """L-BFGS's two loops, which make `base` agree with each (move, change of the gradient)."""
    shares = []
    for move, change in reversed(pairs):
        shares.append(move @ gradient / (move @ change))
        gradient = gradient - np.multiply.outer(change, shares[-1])
    direction = base(gradient)
    for (move, change), share in zip(pairs, reversed(shares), strict=True):
        direction = direction + np.multiply.outer(
            move, share - change @ direction / (move @ change)
        )
    return direction


def preconditioner(
    curvature: np.ndarray, penalty: np.ndarray, damping: float, pairs: Sequence[np.ndarray] = ()
) -> Preconditioner:
    """`pairs`, measured on all the data, correct what a small sample gets wrong."""
    width = len(curvature)
    if width > FULL_WIDTH:
        return partial(_corrected, _sketched_inverse(curvature, penalty, damping), list(pairs))
    return partial(
        np.matmul, _corrected(_full_inverse(curvature, penalty, damping), pairs, np.eye(width))
    )
