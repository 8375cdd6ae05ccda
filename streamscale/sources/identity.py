"""When two values are the same value, whatever types their files give them.

Stored splits rely on these spellings never changing.
"""

from collections import Counter
from collections.abc import Callable
from decimal import Decimal
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels

_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
_INFERRED = (
    (r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
    (r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?Z?$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?Z?$", r"\1 \2\3"),
    ("^(?i)true$", "true"),
    ("^(?i)false$", "false"),
)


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


def as_inferred(texts: pa.Array) -> pa.Array:
    """Levels as they are spelled once a reader has inferred their type: 01 is 1, and True true."""
    for pattern, replacement in _INFERRED:
        texts = kernels.replace_regex(texts, pattern, replacement)
    return texts


class Respelling:
    """Finds the text levels that values with a type stand for, as the month 1 does for "01".

    A reader of folders or of CSV infers types anew each time. A level's exact spelling wins, and a
    value that could be either of two others is neither.
    """

    def __init__(self, levels: Callable[[], pa.Array]) -> None:
        self._levels = levels

    @cached_property
    def _typed(self) -> dict[bytes, bytes]:
        inferred = as_inferred(levels := self._levels())
        if inferred.equals(levels):
            return {}
        pairs = set(zip(inferred.to_pylist(), levels.to_pylist(), strict=True))
        rivals = Counter(plain for plain, _ in pairs)
        return {plain: level for plain, level in pairs if plain != level and rivals[plain] == 1}

    def __call__(self, values: pa.Array) -> pa.Array:
        """As `spelled`."""
        return spelled(values) if arrays.is_text(values.type) else self.as_text(spelled(values))

    def as_text(self, levels: pa.Array) -> pa.Array:
        """Of levels that values with a type gave."""
        if not self._typed:
            return levels
        return pa.array([self._typed.get(one, one) for one in levels.to_pylist()], pa.binary())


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
