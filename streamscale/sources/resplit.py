"""Finds the draw for a split by key: the rows on one side of a split have used that draw up.

The mark says which splits a file has been through. Where it was lost, the keys themselves tell.
"""

import math
from functools import partial

import numpy as np
import pyarrow as pa

from streamscale.core.errors import InputError
from streamscale.executors.base import Executor
from streamscale.sources.draws import draws
from streamscale.sources.mark import Mark
from streamscale.sources.sides import ByKey, distinct_hashes
from streamscale.sources.snapshot import Piece, Snapshot

_SAMPLE_TASKS, _SAMPLE_KEYS = 16, 1 << 16
_IMPOSSIBLE = 1e-6  # keys that were never split look like this in one table of a million
_UNLIKELY = 1e-3
_WAY_OUT = "Give a --split-seed that no earlier split of these rows used."


def _smallest(hashes: list[np.ndarray]) -> np.ndarray:
    """Keep the smallest distinct hashes, which are a uniform sample of the distinct keys."""
    ordered = np.sort(np.concatenate([np.empty(0, np.uint64), *hashes]))
    return np.delete(ordered, np.flatnonzero(ordered[1:] == ordered[:-1]))[:_SAMPLE_KEYS]


def _sample(column: pa.Field, enough: int, pieces: list[Piece]) -> np.ndarray:
    sample = _smallest([])
    for piece in pieces:
        for batch in piece.batches(piece.lossless(pa.schema([column]))):
            sample = _smallest([sample, distinct_hashes(batch.column(0), column.type)[0]])
            if len(sample) >= enough:
                return sample
    return sample


def _turn_of(mark: Mark, rule: ByKey) -> int:
    same = [s.turn for s in mark.splits or () if (s.key, s.seed) == (rule.column, rule.seed)]
    return max(same, default=-1) + 1


def _chance_of_one_side(drawn: np.ndarray) -> float:
    """The probability that uniform draws leave as wide a gap at either end."""
    return 2 * min(1 - drawn.min(), drawn.max()) ** len(drawn)


def _chance_of_share(drawn: np.ndarray, fraction: float) -> float:
    """Chernoff's bound on the chance that so many or so few draws lie below `fraction`."""
    share = float(np.mean(drawn < fraction))
    pairs = ((share, fraction), (1 - share, 1 - fraction))
    return math.exp(-len(drawn) * sum(p * math.log(p / q) for p, q in pairs if p))


def next_turn(snapshot: Snapshot, rule: ByKey, executor: Executor) -> int:
    shapes = list(snapshot.shapes.values())
    turns = {_turn_of(shape.mark, rule): shape.example for shape in shapes}
    turn = max(turns, default=0)
    if len(turns) > 1:
        raise InputError(
            f"{turns[turn]} is one side of a split by {rule.column!r} that {turns[min(turns)]} "
            f"did not go through, so the same seed would treat their keys differently. {_WAY_OUT}"
        )
    tasks = snapshot.partitions()
    tasks = tasks[:: -(-len(tasks) // _SAMPLE_TASKS) or 1]
    sample = partial(_sample, snapshot.fields[rule.column], _SAMPLE_KEYS // max(len(tasks), 1))
    keys = _smallest(list(executor.map(sample, tasks, "keys")))
    if not len(keys):
        return turn
    while (
        chance := _chance_of_one_side(drawn := draws(keys, rule.seed, turn) / 2**64)
    ) < _IMPOSSIBLE:
        turn += 1
    # The first release marked the sides that it wrote, but not as sides.
    may_be_side = any(shape.mark.splits is None for shape in shapes)
    if (may_be_side and chance < _UNLIKELY) or _chance_of_share(drawn, rule.fraction) < _IMPOSSIBLE:
        raise InputError(
            f"{snapshot.name} seems to hold one side of an earlier split by {rule.column!r}: this "
            f"seed would hold out {np.mean(drawn < rule.fraction):.0%} of its keys. {_WAY_OUT}"
        )
    return turn
