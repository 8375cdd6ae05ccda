"""Reads plain numbers and lists side by side from their pages, in a third of pyarrow's time."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa

from streamscale.core.arrays import DTYPES
from streamscale.core.lists import list_kind
from streamscale.core.spans import ColumnReader, Span
from streamscale.core.tuning import Tuning
from streamscale.parquet.damage import Damaged
from streamscale.parquet.decode import decode, open_width
from streamscale.parquet.footer import Footer
from streamscale.parquet.groups import OpenGroup, checked_group, numeric_chunk
from streamscale.parquet.outline import Outline
from streamscale.parquet.pages import Unsupported, read_at
from streamscale.parquet.sizes import safe_rows
from streamscale.parquet.structs import blaming

# A chunk with fewer bytes a value is mostly dictionary indices, which pyarrow expands sooner.
_INDEX_BYTES = 3.5


def walks_pages(footer: Footer, indices: Sequence[int], tuning: Tuning) -> bool:
    """Whether these row groups are long enough to read by pages. Very wide ones may be shorter."""
    rows = sum(footer.group_rows[index] for index in indices) / len(indices)
    is_wide = footer.outline.leaf_count > open_width(footer, indices, tuning)
    return rows >= (tuning.page_rows // 4 if is_wide else tuning.page_rows)


def column_reader(
    parts: Callable[[], Iterator[Any]], at: OpenGroup, name: str, file: str, tuning: Tuning
) -> ColumnReader:
    """Of a chunk's `parts`. pyarrow takes over at the row where those raise `Unsupported`."""

    def read() -> Iterator[Any]:
        given = 0
        with blaming(file):  # this runs when the caller asks for the column
            try:
                for part in parts():
                    yield part
                    given += len(part)
            except Unsupported:
                step = tuning.batch_rows(len(at.group.chunks))
                for batch in decode(at.source, at.footer, [at.number], [name], step, tuning):
                    if given < len(batch):
                        yield batch.column(0)[given:]
                    given = max(0, given - len(batch))

    return ColumnReader(read())


def _parts(at: OpenGroup, leaf: int, kind: pa.DataType | None) -> Iterator[Any]:
    """Of a column of numbers, or of lists of the type `kind`."""
    if kind is None:
        return numeric_chunk(partial(read_at, at.source), at.footer, at.group, leaf).rows()
    from streamscale.parquet.list_pages import list_parts

    return list_parts(at, leaf, kind)


@lru_cache(maxsize=16)
def _lists(outline: Outline) -> dict[str, pa.DataType]:
    """The columns of lists of plain numbers."""
    lists = (field for field in outline.schema if list_kind(field.type))
    return {field.name: field.type for field in lists if field.type.value_type in DTYPES}


def _steps(rows: int, most: int, readers: Collection[ColumnReader]) -> Iterator[tuple[int, None]]:
    """The lengths of spans. A lone column's end with its long pages, which need no joining."""
    while rows:
        step = min(rows, most)
        if len(readers) == 1 and (ready := next(iter(readers)).ready()) > most // 8:
            step = min(step, ready)
        rows -= step
        yield step, None


def spans_of(
    rows: int, most: int, decoded: Iterable[pa.RecordBatch] | None, readers: dict[str, ColumnReader]
) -> Iterator[Span]:
    """A row group's spans: one for each batch of its decoded columns, or else of `most` rows."""
    steps = _steps(rows, most, readers.values())
    for length, batch in ((len(one), one) for one in decoded) if decoded else steps:
        yield (span := Span(length, batch, dict(readers)))
        for skipped in span.unread.values():
            skipped.take(length)
    # Running each reader to its end also runs its last checks.
    if any(reader.ready() for reader in readers.values()):
        raise Damaged("a column's length is not what the footer says")


def read_spans(
    source: pa.NativeFile,
    footer: Footer,
    indices: Sequence[int],
    names: Sequence[str],
    span_rows: int,
    file: str,
    tuning: Tuning,
) -> Iterator[Span]:
    """These columns of the row groups at `indices`. Narrow integers may come as 32 bits."""
    outline = footer.outline
    decoded = partial(decode, source, footer, batch_rows=span_rows, tuning=tuning)
    lists = {name: kind for name, kind in _lists(outline).items() if name in names}
    paged = [name for name in names if name in outline.numeric_names or name in lists]
    # Beside two or more other columns, the pages save no time, and take more memory.
    is_mixed = len(names) - len(paged) > 1
    is_too_wide = len(names) > open_width(footer, indices, tuning)
    size = sum(footer.group_bytes[index] for index in indices) / len(indices)
    is_long = walks_pages(footer, indices, tuning) or (lists and size >= 8 * tuning.page_rows)
    if is_mixed or is_too_wide or not is_long:
        yield from map(Span.of, decoded(indices, names))
        return
    for index in indices:
        group, readers = checked_group(footer, index, outline.leaves_of(names)), {}
        at, step = OpenGroup(source, footer, index, group), span_rows
        for name in paged:
            meta = group.chunks[leaf := outline.by_name[name].leaves.start].meta
            has_nulls = meta.statistics is not None and meta.statistics.null_count
            if not has_nulls and (name in lists or meta.plain_size > _INDEX_BYTES * meta.values):
                parts = partial(_parts, at, leaf, lists.get(name))
                readers[name] = column_reader(parts, at, name, file, tuning)
        if lists:  # whose pages may be far smaller than their items
            read = partial(read_at, source)
            step = safe_rows(read, footer, [index], [*lists], step, tuning.batch_bytes)
        others = [name for name in names if name not in readers]
        batches = decoded([index], others, batch_rows=step) if others else None
        yield from spans_of(group.rows, step, batches, readers)
