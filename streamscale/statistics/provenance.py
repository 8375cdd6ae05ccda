"""Fingerprints of a fit's data, by which `merge` refuses to count it twice.

Two fits share one only if they surely share data: equal statistics alone are no proof.
"""

import math
from collections.abc import Mapping
from decimal import Decimal
from functools import partial
from itertools import accumulate

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.executors.base import Executor
from streamscale.sources.frames import unusable_content
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import digest

_SAMPLE_VALUES, _SAMPLE_COLUMNS = 1 << 12, 64
_BEYOND_CHANCE = 48  # bits


def fingerprints(
    snapshot: Snapshot, rows: int, summaries: Mapping[str, Summary], executor: Executor
) -> tuple[str, ...]:
    """One for each file, frame or collection, and perhaps one for the rows in any order or form."""
    statistics = digest([rows, sorted(map(_rounded, summaries, summaries.values()))])
    if snapshot.reduce_lazily:
        return (digest([statistics, *snapshot.digests]),)
    found = list(snapshot.digests)
    others = [name for name in snapshot.fields if name not in summaries][:_SAMPLE_COLUMNS]
    if (table := (first := snapshot.pieces[0]).in_memory) is not None:
        sampled = table.select([*others, *summaries][:_SAMPLE_COLUMNS])
        found.append(digest([statistics, _spaced_rows(sampled)]))
    bits = (_unlikeliness(summary.exact.moments) for summary in summaries.values())
    if any(total > _BEYOND_CHANCE for total in accumulate(bits)):
        others = [name for name in others if not unusable_content(snapshot.fields[name].type)]
        read = partial(_labels, snapshot.select(others), rows)
        labels = executor.call(read, first, "sample") if others else {}
        found.append(digest([statistics, labels]))
    return tuple(found)


def _rounded(name: str, summary: Summary) -> str:
    """A column's statistics without the last digits, which depend on the order of the rows."""
    moments = summary.exact.moments
    ends = f"{summary.moments.min.hex()} {summary.moments.max.hex()}"
    return f"{name} {moments.count} {ends} {_place_of_mean(moments):.8f} {moments.squares:.8e}"


def _place_of_mean(moments: Moments) -> float:
    return (moments.mean - moments.min) / (moments.max - moments.min or 1)


def _unlikeliness(moments: Moments) -> float:
    """In bits, about how unlikely other data from the same source is to have these moments."""
    std = moments.std(0)
    # A mean midway between the extremes suggests a grid or a counter, which is the same each day.
    if moments.count < 16 or not std or abs(_place_of_mean(moments) - 0.5) < 1e-9:
        return 0.0
    ends = (Decimal(repr(end)).normalize() for end in (moments.min, moments.max))
    decimals = max(0, *(-int(end.as_tuple().exponent) for end in ends))
    # In steps of the last digit, the sum varies by σ√n, and the sum of squares by about σ²√n.
    return max(0.0, math.log2(moments.count) + 3 * (math.log2(std) + decimals * math.log2(10)))


def _texts(column: pa.Array) -> list[str]:
    """Each value as text. Times go by their numbers: converting them can import pandas, or fail."""
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    kind = column.type
    if pa.types.is_dictionary(kind):
        entries = np.array([*_texts(column.dictionary[:_SAMPLE_VALUES]), ""], object)
        return entries.take(arrays.present(column.indices), mode="clip").tolist()
    if pa.types.is_temporal(kind) and kind.bit_width <= 64:
        column = column.view(pa.int32() if kind.bit_width == 32 else pa.int64())
    elif pa.types.is_nested(kind) or pa.types.is_temporal(kind):
        return [column.to_string(window=_SAMPLE_VALUES, container_window=8)]
    elif arrays.is_text(kind):  # which may not be UTF-8; a cast would import pyarrow.compute
        as_bytes = {pa.string(): pa.binary(), pa.large_string(): pa.large_binary()}
        column = column.view(as_bytes.get(kind, pa.binary_view()))
    return list(map(str, column.to_pylist()))


def _spaced_rows(table: pa.Table) -> list[str]:
    """Runs of rows from the start, the middle and the end."""
    length = _SAMPLE_VALUES // 4 // table.num_columns
    starts = sorted({max(table.num_rows - length, 0) * half // 2 for half in range(3)})
    runs = (table.slice(start, length) for start in starts)
    return [digest(_texts(arrays.whole(column))) for run in runs for column in run.columns]


def _labels(schema: pa.Schema, rows: int, piece: Piece) -> dict[str, list[str]]:
    """What the other columns say in any order: all their values if few, else those that never vary.

    A day's date, or its folder, thus sets it apart from another day with the same numbers.
    """
    batch = next(piece.batches(schema, (), _SAMPLE_VALUES // len(schema)))
    values = {name: sorted(set(_texts(batch.column(name)))) for name in schema.names}
    return {n: texts for n, texts in values.items() if batch.num_rows == rows or len(texts) == 1}
