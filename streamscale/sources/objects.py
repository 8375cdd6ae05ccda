"""Python and pandas values whose meaning Arrow's conversion would lose."""

from datetime import datetime
from typing import Any

import pyarrow as pa

MIXED_ZONES = b"streamscale.mixed_zones"  # on a field whose zone is only that of its first value


def named_bin(value: object) -> object:
    """A bin of `pandas.cut` as the text that pandas shows and writes to CSV, such as (0, 18]."""
    return str(value) if type(value).__name__ == "Interval" else value


def _has_bins(dtype: object) -> bool:
    return type(getattr(dtype, "categories", None)).__name__ == "IntervalIndex"


def named_bins(values: Any) -> Any:
    if not _has_bins(getattr(values, "dtype", None)):
        return values
    return getattr(values, "cat", values).rename_categories(named_bin)


def with_named_bins(frame: Any) -> Any:
    if binned := [name for name, dtype in frame.dtypes.items() if _has_bins(dtype)]:
        frame = frame.copy(deep=False)
        for name in binned:
            frame[name] = named_bins(frame[name])
    return frame


def noting_zones(table: pa.Table, columns: Any) -> pa.Table:
    """Arrow gives a column of datetimes one zone. This notes where `columns` had several."""
    for index, field in enumerate(table.schema):
        if getattr(field.type, "tz", None) and field.name in columns:
            values = columns[field.name]
            if isinstance(values, list | tuple) or getattr(values, "dtype", None) == "object":
                zones = {
                    str(one.tzinfo) for one in values if isinstance(one, datetime) and one == one
                }
                if len(zones) > 1:
                    table = table.set_column(
                        index, field.with_metadata({MIXED_ZONES: b""}), table[index]
                    )
    return table
