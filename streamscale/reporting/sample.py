"""The bounded sample of rows from which a report's pictures are drawn."""

from dataclasses import dataclass
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Piece, Snapshot

_ROWS, _VALUES = 20_000, 2_000_000  # the most that is kept
_PIECES, _READ_VALUES = 16, 64_000_000  # the most that is read


@dataclass(frozen=True)
class Sample:
    table: pa.Table
    total_rows: int
    is_uniform: bool  # every row had the same chance

    def values(self, name: str) -> np.ndarray:
        return arrays.with_nans(arrays.whole(self.table[name])).astype(np.float64)

    def __str__(self) -> str:
        if len(self.table) == self.total_rows:
            return f"all {self.total_rows:,} rows"
        how = "drawn at random" if self.is_uniform else "drawn from stretches spread over the files"
        return f"a sample of {len(self.table):,} of the {self.total_rows:,} rows, {how}"


def _draw(
    schema: pa.Schema, most_read: int, chance: float, task: tuple[int, Piece]
) -> list[pa.RecordBatch]:
    rng, drawn = np.random.default_rng(task[0]), []
    for batch in task[1].batches(schema):
        batch = batch.slice(0, most_read)
        drawn.append(kernels.take_rows(batch, np.flatnonzero(rng.random(len(batch)) < chance)))
        if (most_read := most_read - len(batch)) <= 0:
            break
    return drawn


def draw_sample(snapshot: Snapshot, names: list[str], executor: Executor) -> Sample:
    schema = pa.schema(f.with_type(arrays.plain_type(f.type)) for f in snapshot.select(names))
    pieces, most_read = snapshot.pieces, snapshot.rows
    is_uniform = snapshot.rows * len(names) <= _READ_VALUES
    if not is_uniform:
        pieces = pieces[:: -(-len(pieces) // _PIECES)]
        most_read = _READ_VALUES // len(names) // len(pieces) + 1
    chance = min(_ROWS, _VALUES // len(names)) / sum(min(piece.rows, most_read) for piece in pieces)
    draw = partial(_draw, schema, most_read, chance)
    drawn = chain.from_iterable(executor.map(draw, list(enumerate(pieces)), "sample"))
    return Sample(pa.Table.from_batches(drawn, schema), snapshot.rows, is_uniform)
