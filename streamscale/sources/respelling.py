"""Matches levels across readers, of which one takes the folder 01 as text and one as a number."""

import re
from collections.abc import Callable
from datetime import UTC, datetime
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.text_index import TextIndex
from streamscale.sources.identity import spelled

# Text that may be a number, boolean or time in another spelling than ours, and how it changes.
_INFERABLE = r"^(?:\+|-?0\d|(?i:true|false)$|\d{4}-\d\d-\d\d[T ]|\d\d:|-?\d+\.(?:\d*0)?$)"
_INFERRED = (
    (r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
    (r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?Z?$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?Z?$", r"\1 \2\3"),
    (r"^(\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)$", r"\1\2"),
    ("^(?i)true$", "true"),
    ("^(?i)false$", "false"),
)
_BIN = r"^([(\[]-?\d+)(?:\.0)?(, -?\d+)(?:\.0)?([)\]])$"
_BIT = "^(?:true|false|0|1)$"
_BIN_FORMS = (r"\1\2\3", r"\1.0\2.0\3")
_BITS = {"true": "1", "false": "0", "1": "true", "0": "false"}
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


def _short_floats(levels: pa.Array) -> tuple[pa.Array, pa.Array]:
    """How CSV writes the levels that are float32, and those levels."""
    long = kernels.call("unique", _matching(levels, r"^-?\d{1,8}\.\d{8,}$"))
    numbers = arrays.slots(long.view(pa.string()).cast(pa.float64())) if len(long) else np.zeros(0)
    if not len(rows := np.flatnonzero(numbers.astype(np.float32) == numbers)):
        return long[:0], long[:0]
    short = arrays.from_numpy(numbers[rows].astype(np.float32)).cast(pa.string())
    return spelled(short.cast(pa.float64())), kernels.take(long, rows)


def _as_bits(spellings: pa.Array, levels: pa.Array) -> tuple[pa.Array, pa.Array]:
    """True is 1 in an array. Given each spelling's level: the further spellings, and theirs."""
    rows = kernels.matching_rows(spellings, _BIT)
    known = {spellings[row].as_py().decode(): levels[row].as_py().decode() for row in rows}
    found = {_BITS[one]: level for one, level in known.items() if _BITS[one] not in known}
    more, theirs = (arrays.from_strings([*part]) for part in (found, found.values()))
    return more.view(pa.binary()), theirs.view(pa.binary())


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
        levels = self._levels()
        odd = kernels.call("unique", _matching(levels, _INFERABLE))
        short, long = _short_floats(levels)
        plain, odd = pa.concat_arrays([as_inferred(odd), short]), pa.concat_arrays([odd, long])
        places = arrays.slots(kernels.call("dictionary_encode", plain).indices)
        kept = np.flatnonzero((np.bincount(places)[places] == 1) & ~self._are_levels(plain))
        plain, odd = kernels.take(plain, kept), kernels.take(odd, kept)
        bits = kernels.call("unique", _matching(levels, _BIT))
        more, theirs = _as_bits(pa.concat_arrays([plain, bits]), pa.concat_arrays([odd, bits]))
        return pa.concat_arrays([plain, more]), pa.concat_arrays([odd, theirs])

    @cached_property
    def _bin_aliases(self) -> tuple[pa.Array, pa.Array]:
        """Beside a NaN, pandas turns the bin (0, 18] into (0.0, 18.0]."""
        levels = self._levels()
        if not len(levels) or not re.match(_BIN.encode(), levels[0].as_py()):
            return levels[:0], levels[:0]
        bins = _matching(levels, _BIN)
        others = pa.concat_arrays([kernels.replace_regex(bins, _BIN, form) for form in _BIN_FORMS])
        kept = np.flatnonzero(~self._are_levels(others))
        return kernels.take(others, kept), kernels.take(pa.concat_arrays([bins, bins]), kept)

    def of_bins(self, texts: pa.Array) -> pa.Array:
        return _replaced(texts, *self._bin_aliases)

    def of_typed(self, spellings: pa.Array) -> pa.Array:
        """The levels for what `spelled` gave of numbers, booleans or times."""
        return _replaced(spellings, *self._aliases)

    def of_text(self, texts: pa.Array) -> pa.Array:
        """The levels for text, where they may have come from values with a type."""
        odd = _matching(texts, _INFERABLE)
        if not len(odd := kernels.take(odd, np.flatnonzero(~self._are_levels(odd)))):
            return texts
        kept = np.flatnonzero(self._are_levels(plain := as_inferred(odd)))
        return _replaced(texts, kernels.take(odd, kept), kernels.take(plain, kept))

    def __call__(self, values: pa.Array) -> pa.Array:
        return (self.of_text if arrays.is_text(values.type) else self.of_typed)(spelled(values))
