"""When two values are the same value, whatever types their files give them.

Stored splits rely on these spellings never changing.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from functools import cached_property
from itertools import compress

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.text_index import TextIndex

_SECOND_DIGITS = {"s": 0, "ms": 3, "us": 6, "ns": 9}
# Text that may be a number, boolean or time in another spelling than ours, and how it changes.
_INFERABLE = r"^(?:\+|-?0\d|(?i:true|false)$|\d{4}-\d\d-\d\d[T ]|-?\d+\.(?:\d*0)?$)"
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


def _respelled(texts: pa.Array) -> dict[bytes, bytes]:
    """Those that `as_inferred` changes, each with what it becomes."""
    odd = kernels.take(texts, kernels.matching_rows(texts, _INFERABLE))
    pairs = zip(odd.to_pylist(), as_inferred(odd).to_pylist(), strict=True)
    return {text: plain for text, plain in pairs if text != plain}


def _replaced(texts: pa.Array, changes: Mapping[bytes, bytes]) -> pa.Array:
    if not changes:
        return texts
    return pa.array([changes.get(one, one) for one in texts.to_pylist()], pa.binary())


class Respelling:
    """Matches values to levels across readers, of which one types the folder 01 and one does not.

    A level's exact spelling wins, and a value that could be either of two others is neither.
    """

    def __init__(self, levels: Callable[[], pa.Array]) -> None:
        self._levels = levels

    @cached_property
    def _index(self) -> TextIndex:
        return TextIndex(kernels.call("unique", self._levels()))

    def _are_levels(self, texts: Iterable[bytes]) -> np.ndarray:
        return self._index.find(pa.array(list(texts), pa.binary()))[1]

    @cached_property
    def _texts(self) -> dict[bytes, bytes]:
        if not (odd := _respelled(self._levels())):
            return {}
        rivals, pairs = (
            Counter(odd.values()),
            compress(odd.items(), ~self._are_levels(odd.values())),
        )
        return {plain: text for text, plain in pairs if rivals[plain] == 1}

    def of_typed(self, spellings: pa.Array) -> pa.Array:
        """The levels for what `spelled` gave of numbers, booleans or times."""
        return _replaced(spellings, self._texts)

    def of_text(self, texts: pa.Array) -> pa.Array:
        """The levels for text, where they may have come from values with a type."""
        if odd := _respelled(texts):
            is_needed = ~self._are_levels(odd.keys()) & self._are_levels(odd.values())
            odd = dict(compress(odd.items(), is_needed))
        return _replaced(texts, odd)

    def __call__(self, values: pa.Array) -> pa.Array:
        return (self.of_text if arrays.is_text(values.type) else self.of_typed)(spelled(values))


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
