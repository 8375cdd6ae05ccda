"""Arrow's compute functions, called by name.

Importing pyarrow.compute takes 20 ms, nearly all of it to write docstrings. An array's methods,
such as `take` and `cast`, import it too. The common jobs go through here instead.
"""

from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.nested import without_views


def _compute() -> Any:
    from pyarrow import _compute  # which a plain job does not need either

    return _compute


def call(function: str, *arguments: Any, options: Any = None) -> Any:
    return _compute().call_function(function, arguments, options)


def take(values: Any, places: np.ndarray) -> Any:
    return call("take", values, arrays.from_numpy(places))


def take_rows(batch: pa.RecordBatch, rows: np.ndarray) -> pa.RecordBatch:
    def taken(column: pa.Array) -> pa.Array:
        try:
            return take(column.cast(without_views(column.type)), rows).cast(column.type)
        except pa.ArrowNotImplementedError:  # they are in an extension type
            return pa.concat_arrays([column[:0], *(column.slice(row, 1) for row in rows.tolist())])

    try:
        return take(batch, rows)
    except pa.ArrowNotImplementedError:  # from views, which is how Polars holds text
        return pa.RecordBatch.from_arrays(list(map(taken, batch.columns)), schema=batch.schema)


def without_start(strings: pa.Array, length: int) -> pa.Array:
    options = _compute().ReplaceSliceOptions(0, length, b"")
    return call("binary_replace_slice", strings, options=options)


def matching_rows(texts: pa.Array, pattern: str) -> np.ndarray:
    options = _compute().MatchSubstringOptions(pattern)
    found = call("match_substring_regex", texts, options=options)
    return np.flatnonzero(np.logical_and(arrays.slots(found), arrays.validity(found)))


def replace_regex(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    options = _compute().ReplaceSubstringOptions(pattern, replacement)
    return call("replace_substring_regex", texts, options=options)


def listed(numbers: np.ndarray) -> str:
    """Floats in their shortest digits, between commas. -0.0 keeps a form that reads as a float."""
    as_text = _compute().CastOptions(pa.string())
    texts = call("cast", arrays.from_numpy(numbers), options=as_text)
    ends = arrays.from_numpy(np.array([0, len(texts)], np.int32))
    one = call("binary_join", pa.ListArray.from_arrays(ends, texts), arrays.from_strings([", "]))
    return f"{one[0].as_py()},".replace("-0,", "-0.0,")[:-1]


def partition(values: pa.Array, pivot: int) -> pa.Array:
    """Indices in which the value at `pivot` is in its sorted place, as by `np.argpartition`."""
    return call("partition_nth_indices", values, options=_compute().PartitionNthOptions(pivot))
