"""Finds the groups or positions in which a few values set the scale, from their moments alone."""

import numpy as np

from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.outliers import FAR, MOST_KEPT, MOST_KEPT_BY_CODES

_LEAST_VALUES = 30  # among fewer, chance too often puts one far out
_ROUNDING = 1e-10


def outlying(table: MomentTable) -> tuple[np.ndarray, np.ndarray]:
    """The places of the groups whose moments prove it, the worst first, and their farthest values.

    That covers one far value, and one that repeats, as a code for missing does.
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
    places = np.flatnonzero(is_judged & (kept <= most_kept))
    places = places[np.argsort(kept[places], kind="stable")]
    return places, np.where(is_high, high, low)[places]
