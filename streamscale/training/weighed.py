"""A view of the data without the rows that weigh 0, whose target may be any filler."""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

import pyarrow as pa

from streamscale.core import arrays
from streamscale.sources.snapshot import Piece, Snapshot


@dataclass(frozen=True)
class _Weighed(Piece):
    whole: Piece
    weight: pa.Field
    rows: int  # at most
    size: int

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        rounded = {self.weight.name, *(name for name in schema.names if name in approximate)}
        for batch in self.whole.batches(schema.append(self.weight), rounded, batch_rows):
            counts, batch = arrays.with_nans(batch[-1]) != 0, batch.select(schema.names)
            if counts.any():
                yield batch if counts.all() else batch.filter(arrays.from_numpy(counts))


def without_weightless(snapshot: Snapshot, weight: str) -> Snapshot:
    [field] = snapshot.numbers([weight])
    return replace(snapshot, pieces=[_Weighed(p, field, p.rows, p.size) for p in snapshot.pieces])
