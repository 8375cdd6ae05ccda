"""Writes Arrow batches as Parquet through pyarrow, in row groups of bounded size."""

from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.footprint import dictionaries, held_bytes
from streamscale.core.nested import without_views
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.parquet.footer import footer_of
from streamscale.parquet.nans import nan_counts
from streamscale.parquet.pages import LEVELS
from streamscale.parquet.restore import FooterTrap, Original, restored_footer
from streamscale.parquet.structs import MAGIC

SAMPLE = 4096


def repeats(column: pa.Array) -> bool:
    """Whether a dictionary is worth trying. On distinct numbers it triples the time for nothing."""
    if column.type not in arrays.DTYPES:
        return True
    sample = np.sort(arrays.present(column[:SAMPLE]))
    return bool(np.count_nonzero(sample[1:] == sample[:-1]) >= 0.02 * len(sample))


def _nans(table: pa.Table) -> dict[int, int]:
    """How many NaNs each chunk of a row group holds, by its number, for those that hold any."""
    found = [map(sum, zip(*map(nan_counts, c.chunks), strict=True)) for c in table.columns]
    return {leaf: count for leaf, count in enumerate(chain.from_iterable(found)) if count}


class BatchWriter:
    """Writes batches as Parquet. `compression` None makes a quick but large scratch file.

    With `original`, the sink is an open file, and the footer gets the input's schema back.
    """

    def __init__(
        self,
        sink: Any,
        schema: pa.Schema,
        compression: str | None,
        original: Original | None = None,
        group_bytes: float = DEFAULT_TUNING.group_bytes,
    ) -> None:
        # pyarrow cannot write views in a struct or a dictionary, which is how Polars holds text.
        self._casts = {
            place: without_views(kind)
            for place, kind in enumerate(schema.types)
            if (kind.num_fields or pa.types.is_dictionary(kind)) and without_views(kind) != kind
        }
        for place, kind in self._casts.items():
            schema = schema.set(place, schema[place].with_type(kind))
        self._sink, self._schema, self._compression = sink, schema, compression
        self._original, self._trap, self._group_bytes = original, FooterTrap(sink), group_bytes
        self._writer: Any = None
        self._waiting: list[pa.RecordBatch] = []
        self._waiting_bytes = 0
        self._nans: list[dict[int, int]] = []  # for each row group
        self.rows = 0
        self._coded = [at for at, kind in enumerate(schema.types) if "dictionary<" in str(kind)]
        # Asking a wide batch for its size takes half as long as encoding it.
        is_numbers = arrays.DTYPES.keys() >= set(schema.types)
        self._row_bytes = sum(kind.byte_width for kind in schema.types) if is_numbers else 0

    def write(self, batch: pa.RecordBatch) -> None:
        if batch.num_rows:
            for place, kind in self._casts.items():
                batch = batch.set_column(place, self._schema[place], batch[place].cast(kind))
            if self._waiting and self._may_outgrow_indices(batch):
                self._flush()
            self.rows += batch.num_rows
            self._waiting.append(batch)
            self._waiting_bytes += self._row_bytes * batch.num_rows or held_bytes(batch)
        if self._waiting_bytes >= self._group_bytes:
            self._flush()

    def _may_outgrow_indices(self, batch: pa.RecordBatch) -> bool:
        """A row group has one dictionary, and is unreadable if that outgrows the index type."""

        def coded(one: pa.RecordBatch) -> list[pa.DictionaryArray]:
            found = dictionaries(map(one.column, self._coded))
            return [column for column in found if column.type.index_type.bit_width < 32]

        for place, (new, last) in enumerate(
            zip(coded(batch), coded(self._waiting[-1]), strict=True)
        ):
            if not new.dictionary.equals(last.dictionary):
                entries = [coded(one)[place].dictionary for one in (*self._waiting, batch)]
                if len(pa.concat_arrays(entries).unique()) >= 2 ** (new.type.bit_width - 1):
                    return True
        return False

    def _open(self) -> Any:
        import pyarrow.parquet as pq

        first = self._waiting[0].columns if self._waiting and self._compression else []
        names = zip(self._schema.names, first, strict=False)
        original = self._original or Original()
        return pq.ParquetWriter(
            self._trap if self._original else self._sink,
            self._schema,
            compression=self._compression or "none",
            compression_level=LEVELS.get(self._compression or ""),
            use_dictionary=[
                name for name, column in names if name not in original.plain and repeats(column)
            ],
            write_statistics=self._compression is not None,
            data_page_version="1.0",  # fastparquet fails on some V2 pages with nulls
            store_schema=self._original is None,
            store_decimal_as_integer=any(
                column.has_integer_decimals for column in original.columns.values()
            ),
        )

    def _flush(self) -> None:
        self._writer = self._writer or self._open()
        if self._waiting:
            table = pa.Table.from_batches(self._waiting, self._schema)
            self._writer.write_table(table, row_group_size=table.num_rows)
            if self._original:
                self._nans.append(_nans(table) if self._compression else {})
        self._waiting, self._waiting_bytes = [], 0

    def __enter__(self) -> "BatchWriter":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        try:
            if failure is None:
                self._flush()
        finally:
            held = self._trap.held = bytearray()
            if self._writer is not None:
                self._writer.close()
        if failure is None and self._original:
            footer = footer_of(MAGIC + held)
            last_pages = held[: footer.data_end - len(MAGIC)]
            self._sink.write(last_pages + restored_footer(footer, self._original, self._nans))


def write_batches(
    sink: Any, schema: pa.Schema, batches: Iterable[pa.RecordBatch], compression: str | None
) -> None:
    with BatchWriter(sink, schema, compression) as writer:
        for batch in batches:
            writer.write(batch)
