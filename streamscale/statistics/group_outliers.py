"""Finds the groups or positions in which a few values set the scale, from their moments alone."""

import numpy as np

from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.outliers import FAR, MOST_KEPT, MOST_KEPT_BY_CODES

_LEAST_VALUES = 30  # among fewer, chance too often puts one far out
_ROUNDING = 1e-10
_NINES = np.array([float("9" * digits) for digits in range(2, 16)])
_CODES = np.concatenate([_NINES[1:], _NINES[1:] + 0.9, -_NINES, -(_NINES + 0.9)])
_NEAR_BESIDE_CODES = 0.5  # standard deviations from the mean to the other end


def outlying(table: MomentTable) -> tuple[np.ndarray, np.ndarray]:
    """The places of the groups whose moments prove it, the worst first, and their farthest values.

    That covers one far value, and one that repeats very far out. The usual codes for missing, such
    as −999, need only have drawn the other values close to the mean.
    """
    count, shift, offset, spread, low, high = table
    with np.errstate(all="ignore"):
        below, above = (shift - low + offset) / spread, (high - shift - offset) / spread
        near, far = np.minimum(below, above), np.maximum(below, above)
        # The mean of (high − x)(x − low), in variances, to which values at either end add nothing.
        # Those within FAR add at least (far − FAR) / (near + FAR) times their share.
        between = near * far - 1
        kept = np.minimum(1 - far * far / (count - 1), between * (near + FAR) / (far - FAR))
    is_high = above > below
    # Counts that are mostly 0 are far out by nature, so they must be farther.
    most_kept = np.where(np.where(is_high, low, high) == 0, MOST_KEPT_BY_CODES, MOST_KEPT)
    is_judged = (count >= _LEAST_VALUES) & (far > FAR) & (between > _ROUNDING)
    farthest = np.where(is_high, high, low)
    is_code = np.isin(farthest, _CODES) & (near < _NEAR_BESIDE_CODES)
    places = np.flatnonzero(is_judged & ((kept <= most_kept) | is_code))
    places = places[np.argsort(kept[places], kind="stable")]
    return places, farthest[places]
