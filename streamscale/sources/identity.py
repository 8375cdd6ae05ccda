"""When two values are the same value, whatever types their files give them.

Stored splits rely on these spellings never changing.
"""

from decimal import Decimal

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels

_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}


def spelled(values: pa.Array) -> pa.Array:
    """Flat values as bytes that are equal where the values are. Null and NaN give null.

    7, 7.0, a decimal 7.00 and the text "7" are one value; so are a date, its midnight (in UTC,
    where the time has a zone) and the text "2024-01-31". Text stays as it was typed.
    """
    kind = values.type
    if isinstance(kind, pa.BaseExtensionType):
        return spelled(values.storage)
    if pa.types.is_dictionary(kind):
        return spelled(values.dictionary).take(values.indices)
    if pa.types.is_floating(kind):
        values = _of_floats(arrays.with_nans(values).astype(np.float64))
    elif pa.types.is_decimal(kind):
        values = _of_fractions(values.cast(pa.string()))
    elif pa.types.is_duration(kind):
        ticks = values.view(pa.int64()).cast(pa.decimal128(38, 0))
        return spelled(ticks.view(pa.decimal128(38, _SECOND_DIGITS[kind.unit])))
    elif pa.types.is_timestamp(kind):
        return spelled_times(values.cast(pa.timestamp(kind.unit)).cast(pa.string()))
    elif pa.types.is_time(kind):
        return spelled_times(values.cast(pa.string()))
    elif arrays.is_numeric(kind) or pa.types.is_temporal(kind) or kind in (pa.bool_(), pa.null()):
        values = values.cast(pa.string())
    return values.view(pa.binary()) if values.type == pa.string() else values.cast(pa.binary())


def spelled_times(texts: pa.Array) -> pa.Array:
    """Canonical bytes for times that Arrow has cast to text: no trailing zeros or midnight."""
    return kernels.replace_regex(_trimmed(texts), " 00:00:00$", "").cast(pa.binary())


def _trimmed(texts: pa.Array) -> pa.Array:
    return kernels.replace_regex(texts, r"\.0*$|(\.\d*[1-9])0+$", r"\1")


def _of_floats(numbers: np.ndarray) -> pa.Array:
    whole = (np.abs(numbers) < 2**63) & (numbers == np.floor(numbers))
    integers = arrays.from_numpy(np.where(whole, numbers, 0).astype(np.int64)).cast(pa.string())
    others = arrays.from_numpy(numbers, ~whole & ~np.isnan(numbers)).cast(pa.string())
    return kernels.call("if_else", arrays.from_numpy(whole), integers, _of_fractions(others))


def _of_fractions(texts: pa.Array) -> pa.Array:
    """Write decimal numbers without exponents or trailing zeros."""
    import pyarrow.compute as pc

    found = pc.match_substring(texts, "e", ignore_case=True)
    has_exponent = arrays.from_numpy(arrays.slots(found).astype(bool) & arrays.validity(found))
    if has_exponent.true_count:
        plain = [f"{Decimal(text):f}" for text in texts.filter(has_exponent).to_pylist()]
        texts = pc.replace_with_mask(texts, has_exponent, arrays.from_strings(plain))
    return _trimmed(texts)
