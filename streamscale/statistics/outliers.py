"""Finds the columns in which a handful of values make nearly all of the variance."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.arrays import BLOCK, Tally, Values
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary, finite_part, reblocked, summarize
from streamscale.statistics.survey import reduce_columns
from streamscale.storage.documents import finite, known_keys

FAR = 3  # standard deviations from the mean
# Of the variance, without the outliers. A common value must lie farther out to pass for a code.
MOST_KEPT, MOST_KEPT_BY_CODES = 0.1, 0.02
_HANDFUL, _RARE = 10, 0.001  # in rows, and as a fraction of them; a repeated value counts once
_SAMPLE_ROWS, _SAMPLE_VALUES = 4096, 1 << 18

_Parts = tuple[Moments, ...]  # of the values far below the mean, near it, and far above


class Outliers(NamedTuple):
    value: float  # the farthest
    rows: int
    share: float  # of the variance

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Outliers":
        known_keys(stored, cls._fields)
        return cls(finite(stored["value"]), int(stored["rows"]), finite(stored["share"]))

    def __str__(self) -> str:
        rows = f"{self.rows:,} values, as far out as {self.value:,.10g}, make"
        subject = rows if self.rows > 1 else f"One value, {self.value:,.10g}, makes"
        return f"{subject} {min(self.share, 0.999):.1%} of the variance"


class _Splitter(NamedTuple):
    moments: Mapping[str, Moments]

    def chunk(self, name: str, values: Iterator[Values], /) -> _Parts:
        whole, parts = self.moments[name], [Moments()] * 3
        reach = FAR * (whole.std(0) or 0.0)
        for block in reblocked(values, np.empty(BLOCK)):
            found, counts = finite_part(block)
            below, above = found < whole.mean - reach, found > whole.mean + reach
            for index, rows in enumerate((below, ~(below | above), above)):
                if len(part := found[rows]):
                    summary = summarize([part if counts is None else Tally(part, counts[rows])])
                    parts[index] = parts[index].merge(summary.moments)
        return tuple(parts)

    def combine(self, name: str, first: _Parts, second: _Parts, /) -> _Parts:
        return tuple(map(Moments.merge, first, second))


def _judged(whole: Moments, parts: _Parts) -> Outliers | None:
    below, rest, above = parts
    if not rest.count or rest.min == rest.max:  # the rare values are all that the column says
        return None
    kept = ((rest.std(0) or 0.0) / (whole.std(0) or 1.0)) ** 2
    odd = sum(1 if end.min == end.max else end.count for end in (below, above))
    few = max(_HANDFUL, _RARE * rest.count)
    most_kept = MOST_KEPT if below.count + above.count <= few else MOST_KEPT_BY_CODES
    if kept > most_kept or odd > few:
        return None
    farthest = max(whole.min, whole.max, key=lambda end: abs(end - whole.mean))
    return Outliers(farthest, below.count + above.count, 1 - kept * rest.count / whole.count)


def _is_suspect(moments: Moments, nearest: float) -> bool:
    """Whether a column's moments suggest outliers.

    Outliers at one end inflate the spread, which puts the other end near the mean.
    At both ends, they lie beyond a normal tail, or so far out that a handful would suffice.
    """
    if not (std := moments.std(0)):
        return False
    near, far = sorted([(moments.mean - moments.min) / std, (moments.max - moments.mean) / std])
    suffices = far * far * _HANDFUL > (1 - MOST_KEPT) * moments.count
    return far > FAR and (near < nearest or near > 2 * FAR or suffices)


def _narrow_at_first(suspects: Mapping[str, Moments], schema: pa.Schema, piece: Piece) -> list[str]:
    """The columns whose first rows vary, but far less than the whole column does."""
    rows = max(min(_SAMPLE_ROWS, _SAMPLE_VALUES // len(schema)), 64)
    batch, narrow = next(piece.batches(schema, schema.names, rows)), []
    for (name, whole), column in zip(suspects.items(), batch.columns, strict=True):
        scores = np.subtract(arrays.present(column), whole.mean, dtype=np.float64) / whole.std(0)
        near = scores[np.abs(scores) <= FAR]
        if not len(near) or (near.var() < 1.5 * MOST_KEPT and near.min() < near.max()):
            narrow.append(name)
    return narrow


def find_outliers(
    snapshot: Snapshot, summaries: Mapping[str, Summary], executor: Executor
) -> dict[str, Outliers]:
    """A column is read again only if its moments and its first rows both suggest outliers."""
    first = next((piece for piece in snapshot.pieces if piece.rows), None)
    plain = {name: summary.moments for name, summary in summaries.items() if not summary.origin}
    suspects = {n: m for n, m in plain.items() if _is_suspect(m, 1.5 if first else 0.5)}
    if suspects and first:
        read = partial(_narrow_at_first, suspects, snapshot.numbers(suspects))
        suspects = {name: suspects[name] for name in executor.call(read, first, "sample")}
    if not suspects:
        return {}
    parts = reduce_columns(snapshot, suspects, _Splitter(suspects), executor, "outliers").columns
    return {n: found for n, moments in suspects.items() if (found := _judged(moments, parts[n]))}
