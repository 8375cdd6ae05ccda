"""Arrow's kinds of list, and lists of one length made from their items."""

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError

KINDS = {
    "list": pa.types.is_list,
    "large_list": pa.types.is_large_list,
    "fixed_size_list": pa.types.is_fixed_size_list,
}


def list_kind(kind: pa.DataType) -> str | None:
    """Its name in `KINDS`, if it is a list of numbers."""
    found = next((name for name, holds in KINDS.items() if holds(kind)), None)
    return (
        found
        if found and (arrays.is_numeric(kind.value_type) or kind.value_type == pa.null())
        else None
    )


def as_lists(kind: pa.DataType, items: pa.Array, length: int, valid: np.ndarray | None) -> pa.Array:
    rows = len(items) // length if valid is None else len(valid)
    buffers = [None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))]
    if not pa.types.is_fixed_size_list(kind):
        before = np.arange(rows + 1) if valid is None else np.append(0, valid.cumsum())
        is_large = pa.types.is_large_list(kind)
        if not is_large and len(items) >= 2**31:
            raise InputError("These lists hold over 2³¹ values. Scale fewer rows at a time.")
        buffers.append(pa.py_buffer((before * length).astype(np.int64 if is_large else np.int32)))
    return pa.Array.from_buffers(kind, rows, buffers, children=[items])
