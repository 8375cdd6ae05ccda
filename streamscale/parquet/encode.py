"""Writes Arrow batches as Parquet through pyarrow, in row groups of bounded size."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from streamscale import arrays
from streamscale.limits import MB
from streamscale.parquet.pages import LEVELS

_GROUP_BYTES = 8 * MB
_SAMPLE = 4096


def repeats(column: pa.Array) -> bool:
    """Whether a dictionary is worth trying. On distinct numbers it triples the time for nothing."""
    if column.type not in arrays.DTYPES:
        return True
    sample = np.sort(arrays.present(column[:_SAMPLE]))
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) >= 0.02 * len(sample))


class BatchWriter:
    """`compression` None writes a scratch file: as quick as can be, whatever its size."""

    def __init__(self, sink: Any, schema: pa.Schema, compression: str | None) -> None:
        self._sink, self._schema, self._compression = sink, schema, compression
        self._writer: Any = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self.rows = 0
        # Asking a wide batch for its size takes half as long as encoding it.
        is_numbers = arrays.DTYPES.keys() >= set(schema.types)
        self._row_bytes = sum(kind.byte_width for kind in schema.types) if is_numbers else 0

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            self.rows += batch.num_rows
            self._waiting.append(batch)
            self._waiting_bytes += self._row_bytes * batch.num_rows or batch.nbytes
        if self._waiting_bytes >= _GROUP_BYTES:
            self._flush()

    def _flush(self) -> None:
        if self._writer is None:
            first = self._waiting[0].columns if self._waiting and self._compression else []
            names = zip(self._schema.names, first, strict=False)
            self._writer = pq.ParquetWriter(
                self._sink,
                self._schema,
                compression=self._compression or "none",
                compression_level=LEVELS.get(self._compression or ""),
                use_dictionary=[name for name, column in names if repeats(column)],
                write_statistics=self._compression is not None,
            )
        if self._waiting:
            table = pa.Table.from_batches(self._waiting, self._schema)
            self._writer.write_table(table, row_group_size=table.num_rows)
        self._waiting, self._waiting_bytes = [], 0

    def __enter__(self) -> "BatchWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._flush()
        finally:
            if self._writer is not None:
                self._writer.close()


def write_batches(
    sink: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], compression: str | None
) -> None:
    with BatchWriter(sink, schema, compression) as writer:
        for batch in batches:
            writer.write(batch)
