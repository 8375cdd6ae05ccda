"""Reads a mapping, which holds either one record or a column for each name."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from streamscale.core.errors import SchemaError
from streamscale.sources import frames
from streamscale.sources.frames import FRAME
from streamscale.sources.lists import as_column, is_one_list
from streamscale.sources.objects import named_bin
from streamscale.sources.sampling import Column
from streamscale.transforms.fitted import Fitted


def is_one_value(value: object) -> bool:
    return isinstance(value, (float, int, str)) or not np.iterable(value)


def _is_na(value: object) -> bool:
    return type(value).__name__ in ("NAType", "NaTType")


def is_one_record(scaler: Fitted, mapping: Mapping[str, Any]) -> bool:
    """Whether a mapping has a value for each name, and not a column."""
    used = [name for name in (*scaler.inputs, *scaler.outputs) if name in mapping]
    if plain := [name for name in used if name not in scaler.list_columns]:
        return any(is_one_value(mapping[name]) for name in plain)
    return any(is_one_list(mapping[name]) for name in used)


def mapping_column(scaler: Fitted, name: str, values: Any, is_record: bool) -> Column:
    """What a mapping holds for a name. None, pandas' NA and masked values are missing."""
    if name in scaler.list_columns:
        return as_column(values, is_record)
    if name not in scaler.value_maps:
        if isinstance(values, np.ndarray | np.datetime64) and not values.ndim:
            return frames.converted(np.reshape(values, 1), True)
        return frames.converted([named_bin(values)] if is_record else values, True)
    try:
        numbers = np.asarray(frames.unmasked(values)).reshape(-1)
        if numbers.dtype == object:
            numbers = np.array([None if _is_na(one) else one for one in numbers], object)
        # Integers stay so, since they may have more digits than float64.
        return numbers if numbers.dtype.kind in "iu" else numbers.astype(float, copy=False)
    except (TypeError, ValueError):
        raise SchemaError(f"{FRAME}: column {name!r} does not hold numbers.") from None
