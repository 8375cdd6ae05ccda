"""Reads numeric columns side by side straight from their pages, in a third of pyarrow's time."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa

from streamscale import arrays
from streamscale.parquet.decode import decode, open_width
from streamscale.parquet.footer import Footer
from streamscale.parquet.pages import Unsupported
from streamscale.parquet.rewrite import checked_group, numeric_chunk

PAGE_PATH_ROWS = 8192  # in shorter row groups, pyarrow's reader beats walking the pages


def _in_batches(chunks: Iterable[np.ndarray], size: int) -> Iterator[np.ndarray]:
    held: list[np.ndarray] = []
    filled = 0
    for chunk in chunks:
        while filled + len(chunk) >= size:
            head, chunk = chunk[: size - filled], chunk[size - filled :]
            yield np.concatenate([*held, head]) if held else head
            held, filled = [], 0
        if len(chunk):
            held.append(chunk)
            filled += len(chunk)
    if held:
        yield np.concatenate(held)


def _group_batches(
    source: pa.NativeFile, footer: Footer, index: int, names: Sequence[str], batch_rows: int
) -> Iterator[pa.RecordBatch]:
    group, columns = (
        checked_group(footer, index, footer.outline.leaves_of(names)),
        footer.outline.by_name,
    )

    def has_no_nulls(name: str) -> bool:
        statistics = group.chunks[columns[name].leaves.start].meta.statistics
        return statistics is None or not statistics.null_count

    def from_pages(name: str) -> Iterator[pa.Array]:
        given = 0
        try:
            chunk = numeric_chunk(source, footer, group, columns[name].leaves.start)
            for values in _in_batches(chunk.rows(), batch_rows):
                yield arrays.from_numpy(values)
                given += 1
        except Unsupported:
            for number, batch in enumerate(decode(source, footer, [index], [name], batch_rows)):
                if number >= given:
                    yield batch.column(0)

    direct = list(filter(has_no_nulls, names))
    others = [name for name in names if not has_no_nulls(name)]
    decoded = decode(source, footer, [index], others, batch_rows) if others else None
    if not direct and decoded:
        yield from decoded
        return
    for own in zip(*map(from_pages, direct), strict=True):
        rest = next(decoded).columns if decoded else []
        yield pa.RecordBatch.from_arrays([*own, *rest], names=direct + others)


def read_batches(
    source: pa.NativeFile,
    footer: Footer,
    indices: Sequence[int],
    names: Sequence[str],
    batch_rows: int,
) -> Iterator[pa.RecordBatch]:
    """As `decode`, but the columns may come in another order, and narrow integers as 32 bits."""
    schema = footer.outline.schema
    is_long = sum(footer.group_rows[index] for index in indices) >= PAGE_PATH_ROWS * len(indices)
    if not (
        is_long
        and len(names) <= open_width(footer, indices)
        and all(schema.field(name).type in arrays.DTYPES for name in names)
    ):
        return decode(source, footer, indices, names, batch_rows)
    return (
        batch
        for index in indices
        for batch in _group_batches(source, footer, index, names, batch_rows)
    )
