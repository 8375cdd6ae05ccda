"""Matches levels across readers, of which one takes the folder 01 as text and one as a number."""

from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.text_index import TextIndex
from streamscale.sources.identity import spelled

_TYPED = r"^(?:[-+]?\d|(?i:true|false)$)"
# Text that may be a number, boolean or time, and whose `_meaning` is spelled in another way.
_ODD = r"^(?:\+|-?0\d|(?i:true|false)$|\d{4}-\d\d-\d\d[T ]|\d\d:|-?\d+\.(?:\d*0|\d{8,})?$)"
_INFERRED = (
    (r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
    (r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?Z?$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?Z?$", r"\1 \2\3"),
    (r"^(\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)$", r"\1\2"),
    ("^(?i)true$", "true"),
    ("^(?i)false$", "false"),
)
_WITH_OFFSET = r"^\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:\.\d{1,6}0*)?[-+]\d\d(?::?\d\d)?$"


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return kernels.take(texts, kernels.matching_rows(texts, pattern))


def _replaced(texts: pa.Array, old: pa.Array, new: pa.Array) -> pa.Array:
    if not len(old):
        return texts
    places = kernels.call("index_in_meta_binary", texts, old)
    return kernels.call("coalesce", kernels.call("take", new, places), texts)


def _in_utc(text: bytes) -> str:
    try:
        return datetime.fromisoformat(text.decode()).astimezone(UTC).isoformat()[: -len("+00:00")]
    except (ValueError, OverflowError):  # it only has the shape of a time
        return text.decode()


def as_inferred(texts: pa.Array) -> pa.Array:
    """Levels as they are spelled once a reader has inferred their type: 01 is 1, and True true."""
    if len(zoned := _matching(texts, _WITH_OFFSET)):
        in_utc = arrays.from_strings(list(map(_in_utc, zoned.to_pylist())))
        texts = _replaced(texts, zoned, in_utc.view(pa.binary()))
    for pattern, replacement in _INFERRED:
        texts = kernels.replace_regex(texts, pattern, replacement)
    return texts


def _meaning(texts: pa.Array) -> pa.Array:
    """One spelling across types too: true is 1 in an array, and a float32 is written short."""
    texts = as_inferred(texts)
    if len(long := _matching(texts, r"^-?\d{1,8}\.\d{8,}$")):
        numbers = arrays.slots(long.view(pa.string()).cast(pa.float64()))
        rows = np.flatnonzero(numbers.astype(np.float32) == numbers)
        short = arrays.from_numpy(numbers[rows].astype(np.float32)).cast(pa.string())
        texts = _replaced(texts, kernels.take(long, rows), spelled(short.cast(pa.float64())))
    return kernels.replace_regex(kernels.replace_regex(texts, "^true$", "1"), "^false$", "0")


class Respelling:
    """A level's exact spelling wins, and a value that could be either of two others is neither."""

    def __init__(self, levels: Callable[[], pa.Array]) -> None:
        self._levels = levels

    @cached_property
    def _index(self) -> TextIndex:
        return TextIndex(kernels.call("unique", self._levels()))

    def _are_levels(self, texts: pa.Array) -> np.ndarray:
        return self._index.find(texts)[1] if len(texts) else np.zeros(0, bool)

    @cached_property
    def _aliases(self) -> tuple[pa.Array, pa.Array]:
        """Spellings that are no level, and the one level that each stands for."""
        odd = kernels.call("unique", _matching(self._levels(), _ODD))
        plain = _meaning(odd)
        places = arrays.slots(kernels.call("dictionary_encode", plain).indices)
        kept = np.flatnonzero((np.bincount(places)[places] == 1) & ~self._are_levels(plain))
        return kernels.take(plain, kept), kernels.take(odd, kept)

    def __call__(self, values: pa.Array) -> pa.Array:
        """The values as `spelled`, but with the level for each that means one."""
        if not len(typed := _matching(texts := spelled(values), _TYPED)):
            return texts
        odd = _matching(typed, _ODD)
        if len(odd := kernels.take(odd, np.flatnonzero(~self._are_levels(odd)))):
            meant = _replaced(_meaning(odd), *self._aliases)
            kept = np.flatnonzero(self._are_levels(meant))
            texts = _replaced(texts, kernels.take(odd, kept), kernels.take(meant, kept))
        return _replaced(texts, *self._aliases)
