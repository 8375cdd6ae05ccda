"""The scan routes that fold columns faster than a stream of batches would."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import partial
from itertools import chain

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.tuning import Tuning
from streamscale.parquet.decode import decode
from streamscale.parquet.groups import checked_group, numeric_chunk
from streamscale.parquet.pages import Unsupported, read_at
from streamscale.parquet.row_mask import RowMask, Window, windows
from streamscale.parquet.structs import blaming
from streamscale.sources.snapshot import Fold, Folded, Piece, RowGroups

SideFold = Callable[[str, Iterator[Sequence[arrays.Values]]], Folded]  # takes pairs of values


def _gathered(
    pieces: Sequence[Piece], schema: pa.Schema, tuning: Tuning
) -> Iterator[tuple[str, pa.Array]]:
    """Read small pieces whole, so that one call for each column serves them all."""
    rows = sum(piece.rows for piece in pieces)
    fields, width = list(schema), max(1, 2 * tuning.piece_values // max(rows, 1))
    for start in range(0, len(fields), width):
        band = pa.schema(fields[start : start + width])
        names = band.names
        batches = [batch for piece in pieces for batch in piece.batches(band, names, rows)]
        columns = pa.Table.from_batches(batches, band).columns
        yield from zip(names, map(arrays.whole, columns), strict=True)


def fold_gathered(
    pieces: Sequence[Piece], schema: pa.Schema, fold: Fold[Folded], tuning: Tuning
) -> list[Folded]:
    return [
        fold(name, iter([arrays.present(column)] if len(column) else []))
        for name, column in _gathered(pieces, schema, tuning)
    ]


def _divided(column: pa.Array, window: Window) -> list[np.ndarray]:
    valid = kernels.call("is_valid", column) if column.null_count else None
    return window.without_nulls(valid).divide(arrays.present(column))


def fold_gathered_sides(
    pieces: Sequence[Piece],
    masks: Iterable[RowMask],
    schema: pa.Schema,
    fold: SideFold[Folded],
    tuning: Tuning,
) -> list[Folded]:
    window = Window(np.concatenate([mask.window(0, mask.rows).is_test for mask in masks]))
    columns = _gathered(pieces, schema, tuning)
    return [fold(name, iter([_divided(column, window)])) for name, column in columns]


def _merged_tallies(parts: Iterable[arrays.Values]) -> Iterator[arrays.Values]:
    """Short tallies joined, since folding one costs the same at any length up to a thousand."""
    held: list[arrays.Tally] = []
    size = 0
    for part in chain(parts, [None]):
        if isinstance(part, np.ndarray):
            yield part
            continue
        if held and (part is None or size + len(part.values) > 1 << 16):
            yield arrays.Tally(*map(np.concatenate, zip(*held, strict=True)))
            held, size = [], 0
        if part is not None:
            held.append(part)
            size += len(part.values)


def fold_pages(
    pieces: Sequence[RowGroups],
    schema: pa.Schema,
    fold: Fold[Folded],
    streamed: Container[str],
    tuning: Tuning,
) -> list[Folded]:
    """Count dictionary indices and read plain pages. pyarrow takes over on any other page."""
    with ExitStack() as stack:
        opened = []
        for piece in pieces:
            source, footer = stack.enter_context(piece.open(schema.names))
            leaves = footer.outline.leaves_of(schema.names)
            groups = [checked_group(footer, index, leaves) for index in piece.groups]
            opened.append((piece, source, footer, groups))

        def from_pages(name: str) -> Iterator[arrays.Values]:
            for piece, source, footer, groups in opened:
                leaf, read = footer.outline.by_name[name].leaves.start, partial(read_at, source)
                with blaming(piece.file.label):
                    for group in groups:
                        yield from numeric_chunk(read, footer, group, leaf).values(
                            tuning.counted_values
                        )

        def decoded(field: pa.Field) -> Iterator[np.ndarray]:
            for piece, source, footer, _ in opened:
                batches = piece.batches(pa.schema([field]), [field.name])
                if field.name in footer.outline.by_name:  # and not a partition key
                    batches = decode(source, footer, piece.groups, [field.name], 1 << 16)
                with blaming(piece.file.label):
                    yield from (arrays.present(batch.column(0)) for batch in batches)

        def folded(field: pa.Field) -> Folded:
            if field.name not in streamed:
                with suppress(Unsupported):
                    return fold(field.name, _merged_tallies(from_pages(field.name)))
            return fold(field.name, decoded(field))

        return list(map(folded, schema))


def fold_both_sides(
    piece: Piece, mask: RowMask, schema: pa.Schema, fold: SideFold[Folded], tuning: Tuning
) -> list[Folded]:
    """Fold each column's training and test values in one read, from its pages where that pays."""

    def of_batches(name: str, batches: Iterator[pa.RecordBatch]) -> Folded:
        return fold(name, (_divided(b.column(0), window) for b, window in windows(batches, mask)))

    def streamed(field: pa.Field) -> Folded:
        return of_batches(field.name, piece.batches(pa.schema([field]), [field.name]))

    if not (stored := piece.row_groups) or not stored.has_long_groups:
        return list(map(streamed, schema))
    with stored.open(schema.names) as (source, footer):
        columns, leaves = footer.outline.by_name, footer.outline.leaves_of(schema.names)
        groups = [checked_group(footer, index, leaves) for index in stored.groups]
        masks, read = list(mask.cut(group.rows for group in groups)), partial(read_at, source)

        def from_pages(leaf: int) -> Iterator[Sequence[arrays.Values]]:
            from streamscale.parquet.side_values import side_values

            for group, group_mask in zip(groups, masks, strict=True):
                yield from side_values(numeric_chunk(read, footer, group, leaf), group_mask, tuning)

        def folded(field: pa.Field) -> Folded:
            if (name := field.name) not in columns:  # a partition key
                return streamed(field)
            with suppress(Unsupported):
                return fold(name, from_pages(columns[name].leaves.start))
            return of_batches(name, decode(source, footer, stored.groups, [name], 1 << 16))

        return list(map(folded, schema))
