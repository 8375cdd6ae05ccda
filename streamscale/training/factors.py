"""Ways to invert one block of curvature: by its spectrum, by Cholesky, or from its pivot rows."""

from dataclasses import dataclass

import numpy as np

from streamscale.training.curvature import pivots, root_of_products

_FLOAT64 = float(np.finfo(np.float64).eps)
_MARGIN = 1000  # an eigenvalue is believed if it is this many times its rounding error
# Square roots of curvature, over the largest:
_FLAT = 1e-12  # rounding error of float64
_FAINT = 1e-6  # rounding error of float32, as in a column that is the sum of others
_ILL = 1e-4  # below this, sums of products soon run out of digits
_FAINT_GAIN = 0.002  # the fraction of J that faint directions must gain to be used
_STILL = 1e-5  # a variance of the data below this is none
_RIDGE = 1e-8


def _in_units(products: np.ndarray, penalty: np.ndarray, units: np.ndarray) -> np.ndarray:
    matrix = np.diag(penalty)
    matrix += products
    matrix /= units
    matrix /= units[:, None]
    return matrix


@dataclass
class Spectrum:
    """Axes, and the square root of the curvature along each. `gram` is the mean of x xᵀ."""

    units: np.ndarray
    axes: np.ndarray  # orthonormal columns, for θ · units
    roots: np.ndarray
    is_resolved: bool  # no axis drowns in rounding
    is_used: np.ndarray
    is_held: np.ndarray | bool = False  # by the penalty, which has no rounding, more than by data

    @classmethod
    def of_products(
        cls, products: np.ndarray, penalty: np.ndarray, units: np.ndarray, rounding: float
    ) -> "Spectrum":
        values, axes = np.linalg.eigh(_in_units(products, penalty, units))
        least = _MARGIN * rounding * max(values[-1], 1e-200)
        roots = np.sqrt(np.maximum(values, least))
        is_held = penalty / units**2 @ axes**2 > values / 2
        return cls(units, axes, roots, bool(values[0] > least), roots > 0, is_held)

    @classmethod
    def of_root(cls, root: np.ndarray, penalty: np.ndarray, units: np.ndarray) -> "Spectrum":
        _, roots, axes = np.linalg.svd(root_of_products(root, np.diag(np.sqrt(penalty))) / units)
        return cls(units, axes.T, np.maximum(roots, 1e-100), True, roots > _FLAT * roots[0])

    @property
    def is_ill_conditioned(self) -> bool:
        is_faint = self.roots < _ILL * self.roots.max()
        return not self.is_resolved or bool((is_faint & np.logical_not(self.is_held)).any())

    def _directions(self, which: np.ndarray) -> np.ndarray:
        return self.axes[:, which] / self.units[:, None]

    def _flat_by_cause(self, gram: np.ndarray) -> tuple[np.ndarray, int]:
        """The flat directions in which the data does not vary, and how many others there are."""
        flat = self._directions(self.roots <= _FLAT * self.roots.max())
        spreads, turns = np.linalg.eigh(flat.T @ gram @ flat)
        return flat @ turns[:, spreads < _STILL], int(np.count_nonzero(spreads >= _STILL))

    def has_free_direction(self, gram: np.ndarray) -> bool:
        """Whether some direction moves scores, but only of rows that have no curvature."""
        return self._flat_by_cause(gram)[1] > 0

    def idle_directions(
        self, theta: np.ndarray, gradient: np.ndarray, gram: np.ndarray, scale: float
    ) -> np.ndarray:
        """The directions that do nothing for J, which `solve` then leaves out."""
        self.is_used = self.roots > _FLAT * self.roots.max()
        faint = np.flatnonzero(self.is_used & (self.roots < _FAINT * self.roots.max()))
        directions = self._directions(faint).T
        faint = faint[np.vecdot(directions, directions @ gram) < _STILL]
        axes, curvatures = self.axes[:, faint], self.roots[faint] ** 2
        optimum = theta * self.units @ axes - gradient / self.units @ axes / curvatures
        faint = faint if curvatures @ optimum**2 / 2 < _FAINT_GAIN * scale else faint[:0]
        self.is_used[faint] = False
        return np.hstack([self._flat_by_cause(gram)[0], self._directions(faint)])

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        amounts = gradient / self.units @ self.axes / self.roots**2 * self.is_used
        return amounts @ self.axes.T / self.units

    def damped(self, gradient: np.ndarray, gram: np.ndarray, dampings: np.ndarray) -> np.ndarray:
        """Levenberg-Marquardt steps: as if every row had that much more curvature."""
        directions = self._directions(self.is_used).T
        spreads = np.vecdot(directions, directions @ gram).clip(_STILL)
        curvatures = self.roots[self.is_used] ** 2 + np.outer(dampings, spreads)
        return -(directions @ gradient / curvatures) @ directions


@dataclass(frozen=True)
class Definite:
    """A curvature with no flat direction, shown in a tenth of the time that a Spectrum takes."""

    units: np.ndarray
    matrix: np.ndarray

    @classmethod
    def of(
        cls, products: np.ndarray, penalty: np.ndarray, units: np.ndarray, rounding: float
    ) -> "Definite | None":
        matrix = _in_units(products, penalty, units)
        steepest = np.abs(matrix).sum(axis=1).max()  # at most
        least = max(_MARGIN * rounding, _ILL**2) * steepest
        try:
            np.linalg.cholesky(matrix - np.diag(np.full(len(units), least)))
        except np.linalg.LinAlgError:
            return None
        return cls(units, matrix)

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        return np.linalg.solve(self.matrix, (gradient / self.units).T).T / self.units


@dataclass(frozen=True)
class LowRank:
    """Nyström's approximation from the pivot rows, and the diagonal of what it leaves.

    It is nearly exact where nearly all rows are pivots, so width brings no cliff.
    """

    rest: np.ndarray
    factor: np.ndarray  # of Woodbury's identity

    @classmethod
    def of(cls, products: np.ndarray, penalty: np.ndarray, units: np.ndarray) -> "LowRank":
        kept, rows = pivots(len(units)), products[:-1] / units
        rows /= units[kept][:, None]
        values, vectors = np.linalg.eigh(rows[:, kept])
        usable = values > _MARGIN * _FLOAT64 * values[-1]
        rows = (vectors[:, usable] / np.sqrt(values[usable])).T @ rows
        squares = products[-1] / units**2
        rest = (squares - np.vecdot(rows.T, rows.T)).clip(0) + penalty / units**2
        rest += _RIDGE * squares.mean() + 1e-200
        rows /= np.sqrt(rest)
        inner = np.linalg.cholesky(rows @ rows.T + np.eye(len(rows)))
        return cls(rest * units**2, np.linalg.solve(inner, rows))

    def solve(self, gradient: np.ndarray) -> np.ndarray:
        scaled = gradient / np.sqrt(self.rest)
        return (scaled - scaled @ self.factor.T @ self.factor) / np.sqrt(self.rest)
