"""Dask DataFrames and Arrays, whose partitions are frames that Dask itself hands out."""

from collections.abc import Callable
from functools import partial
from typing import Any

import dask
import numpy as np
import pyarrow as pa
from dask.base import tokenize

from streamscale.core.lists import list_kind
from streamscale.sources.frames import FRAME, TablePiece, to_table
from streamscale.sources.snapshot import Folded, Piece, Snapshot

_FAN_IN, _EXAMPLE_ROWS = 8, 1000


def is_array(collection: Any) -> bool:
    return isinstance(collection._meta, np.ndarray)


def in_whole_rows(array: Any) -> Any:
    return array.rechunk({1: -1}) if array.ndim == 2 else array


def collection_snapshot(collection: Any) -> Snapshot:
    if is_array(collection):
        collection = in_whole_rows(collection)
        example = np.empty((0, *collection.shape[1:]), collection.dtype)
    else:
        example = collection._meta
    schema = to_table(example).schema
    if pa.null() in schema.types:  # objects, of which only a value can show that they are lists
        first = to_table(collection.partitions[0].compute().head(_EXAMPLE_ROWS)).schema
        for field in first:
            if list_kind(field.type):
                schema = schema.set(schema.get_field_index(field.name), field)
    reduce, token = partial(reduce_collection, collection), tokenize(collection)
    return Snapshot(FRAME, schema, [], digests=(token,), reduce_lazily=reduce)


def _on_partition(work: Callable[[list[Piece]], Folded], partition: Any) -> Folded:
    table = to_table(partition)
    return work([TablePiece(table, table.num_rows, 0)])


def reduce_collection(
    collection: Any,
    work: Callable[[list[Piece]], Folded],
    merge: Callable[[list[Folded]], Folded],
    client: Any,
) -> Folded:
    """Merge in a fixed tree. Without `client`, Dask's current scheduler computes it."""
    partitions = collection.to_delayed()
    summarize = dask.delayed(_on_partition, name="streamscale-statistics")
    level = [
        summarize(work, part) for part in (partitions.flat if is_array(collection) else partitions)
    ]
    while len(level) > 1:
        starts = range(0, len(level), _FAN_IN)
        level = [dask.delayed(merge)(level[start : start + _FAN_IN]) for start in starts]
    return level[0].compute(scheduler=client)
