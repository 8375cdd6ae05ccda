"""Tells the user of rows whose level or group training did not see."""

from collections import Counter

from streamscale.core.errors import listing, warn
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.indicators import LEAST_ROWS


def point_out_mostly_unseen(scaler: Fitted, counts: Counter[str], rows: int) -> None:
    """For scoring, and for data in memory. A few unseen values are usual; most are a mix-up."""
    if rows < LEAST_ROWS or not counts:
        return
    had_rare = {t.name for t in scaler.encoders if getattr(t.level_summary(), "rare", 0)}
    unknown = {n: counts[f"unseen {n}"] + counts[f"ungrouped {n}"] for n in scaler.inputs}
    if names := [n for n, count in unknown.items() if 2 * count > rows and n not in had_rare]:
        warn(f"Most rows have a level or a group that training did not see: {listing(names)}.")
