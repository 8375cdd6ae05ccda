"""Arrow's compute functions, called by name.

Importing pyarrow.compute takes 20 ms, nearly all of it to write docstrings. An array's methods,
such as `take` and `cast`, import it too. Encoding text goes through here instead.
"""

from typing import Any

import numpy as np
import pyarrow as pa
from pyarrow import _compute

from streamscale.core import arrays


def call(function: str, *arguments: Any, options: Any = None) -> pa.Array:
    return _compute.call_function(function, arguments, options)


def take(values: pa.Array, places: np.ndarray) -> pa.Array:
    return call("take", values, arrays.from_numpy(places))


def replace_regex(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    options = _compute.ReplaceSubstringOptions(pattern, replacement)
    return call("replace_substring_regex", texts, options=options)


def partition(values: pa.Array, pivot: int) -> pa.Array:
    """Indices in which the value at `pivot` is in its sorted place, as by `np.argpartition`."""
    return call("partition_nth_indices", values, options=_compute.PartitionNthOptions(pivot))
