"""Matches levels across readers, of which one takes the folder 01 as text and one as a number."""

from collections.abc import Callable
from functools import cached_property

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.text_index import TextIndex
from streamscale.sources.identity import spelled

# Text that may be a number, boolean or time in another spelling than ours, and how it changes.
_INFERABLE = r"^(?:\+|-?0\d|(?i:true|false)$|\d{4}-\d\d-\d\d[T ]|-?\d+\.(?:\d*0)?$)"
_INFERRED = (
    (r"^(?:\+|(-))?0*(\d+)(?:\.0*|(\.\d*[1-9])0*)?$", r"\1\2\3"),
    (r"^(\d{4}-\d\d-\d\d)[T ]00:00:00(?:\.0+)?Z?$", r"\1"),
    (r"^(\d{4}-\d\d-\d\d)[T ](\d\d:\d\d:\d\d)(?:\.0+|(\.\d*[1-9])0*)?Z?$", r"\1 \2\3"),
    ("^(?i)true$", "true"),
    ("^(?i)false$", "false"),
)


def as_inferred(texts: pa.Array) -> pa.Array:
    """Levels as they are spelled once a reader has inferred their type: 01 is 1, and True true."""
    for pattern, replacement in _INFERRED:
        texts = kernels.replace_regex(texts, pattern, replacement)
    return texts


def _inferable(texts: pa.Array) -> pa.Array:
    return kernels.take(texts, kernels.matching_rows(texts, _INFERABLE))


def _replaced(texts: pa.Array, old: pa.Array, new: pa.Array) -> pa.Array:
    if not len(old):
        return texts
    places = kernels.call("index_in_meta_binary", texts, old)
    return kernels.call("coalesce", kernels.call("take", new, places), texts)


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
    def aliases(self) -> tuple[pa.Array, pa.Array]:
        """Spellings that are no level, and the one level that each stands for."""
        odd = kernels.call("unique", _inferable(self._levels()))
        plain = as_inferred(odd)
        places = arrays.slots(kernels.call("dictionary_encode", plain).indices)
        kept = np.flatnonzero((np.bincount(places)[places] == 1) & ~self._are_levels(plain))
        return kernels.take(plain, kept), kernels.take(odd, kept)

    def of_typed(self, spellings: pa.Array) -> pa.Array:
        """The levels for what `spelled` gave of numbers, booleans or times."""
        return _replaced(spellings, *self.aliases)

    def of_text(self, texts: pa.Array) -> pa.Array:
        """The levels for text, where they may have come from values with a type."""
        odd = _inferable(texts)
        if not len(odd := kernels.take(odd, np.flatnonzero(~self._are_levels(odd)))):
            return texts
        kept = np.flatnonzero(self._are_levels(plain := as_inferred(odd)))
        return _replaced(texts, kernels.take(odd, kept), kernels.take(plain, kept))

    def __call__(self, values: pa.Array) -> pa.Array:
        return (self.of_text if arrays.is_text(values.type) else self.of_typed)(spelled(values))
