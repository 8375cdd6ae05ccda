"""The groups of --by: which one each row is in.

A group's label is its keys as `spelled`, so 7, 7.0 and "7" are one. As in PostgreSQL's text format,
tabs part the keys, a backslash escapes, and \\N is a missing key.
"""

import hashlib
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, Generic, TypeVar

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.distinct import Distinct
from streamscale.core.text_index import TextIndex
from streamscale.sources.identity import spelled
from streamscale.sources.respelling import Respelling

Answer = TypeVar("Answer")
Spell = Callable[[pa.Array], pa.Array]

MOST_GROUPS = 2_000_000
_MISSING, _TAB = arrays.from_strings(["\\N", "\t"]).view(pa.binary())
_shared: "weakref.WeakValueDictionary[str, Groups]" = weakref.WeakValueDictionary()


def _escaped(spell: Spell, entries: pa.Array) -> pa.Array:
    """The label of each entry, and then that of null."""
    labels = pa.concat_arrays([spell(entries), pa.nulls(1, pa.binary())])
    starts, content = arrays.string_bytes(labels)
    if b"\\" in (text := content[: starts[-1]].tobytes()) or b"\t" in text:
        labels = kernels.replace_regex(labels, r"\\", r"\\\\")
        labels = kernels.replace_regex(labels, r"\t", r"\\t")
    return kernels.call("coalesce", labels, _MISSING)


def _is_uniform(column: pa.Array) -> bool:
    """Whether one value fills it, as a partition key's does."""
    is_plain = len(column) > 1 and not pa.types.is_dictionary(column.type)
    return is_plain and column[:1].equals(column[-1:]) and column[1:].equals(column[:-1])


class Remembering(threading.local, Generic[Answer]):
    """A function of an array that keeps its last answer: a chunk's batches share a dictionary."""

    def __init__(self, function: Callable[[pa.Array], Answer]) -> None:
        self._function = function
        self._last: tuple[pa.Array, Answer] | None = None

    def __call__(self, array: pa.Array) -> Answer:
        if self._last is None or not (self._last[0] is array or self._last[0].equals(array)):
            self._last = array, self._function(array)
        return self._last[1]


class Labeller:
    """Gives labels, which may repeat or go unused, and each row's place among them."""

    def __init__(self, keys: int, spell: Callable[[int], Spell] = lambda _: spelled) -> None:
        self._escaped = [Remembering(partial(_escaped, spell(key))) for key in range(keys)]

    def __call__(self, keys: Sequence[pa.Array]) -> tuple[pa.Array, np.ndarray]:
        if _is_uniform(last := keys[-1]):
            distinct = Distinct.of(last[:1])
            places = np.full(len(last), distinct.indices[0], np.intp)
        else:
            places = (distinct := Distinct.of(last)).indices
        labels = self._escaped[len(keys) - 1](distinct.entries)
        if len(keys) == 1:
            return labels, places
        before, before_places = self(keys[:-1])
        pairs = arrays.from_numpy(before_places * len(labels) + places).dictionary_encode()
        first, second = np.divmod(arrays.slots(pairs.dictionary), len(labels))
        both = kernels.take(before, first), kernels.take(labels, second)
        joined = kernels.call("binary_join_element_wise", *both, _TAB)
        return joined, arrays.slots(pairs.indices).astype(np.intp)


def united(labels: Sequence[pa.Array]) -> tuple[pa.Array, list[np.ndarray]]:
    """Each label once, and the places there of each array's."""
    encoded = kernels.call("dictionary_encode", pa.concat_arrays(labels))
    places = arrays.slots(encoded.indices).astype(np.intp)
    return encoded.dictionary, np.split(places, np.cumsum([len(part) for part in labels[:-1]]))


def extended(labels: pa.Array, more: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """Distinct labels, followed by those of `more` that are new; and the places of all `more`."""
    if labels.equals(more):
        return labels, np.arange(len(labels))
    places = _find(TextIndex(labels), -1, more)
    new = np.flatnonzero(places < 0)
    places[new] = np.arange(len(new)) + len(labels)
    return pa.concat_arrays([labels, kernels.take(more, new)]), places


def ascending(labels: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """The labels in order, and where each of those was."""
    order = arrays.slots(kernels.call("array_sort_indices", labels))
    return kernels.take(labels, order), order


def _key_of(labels: pa.Array, key: int) -> pa.Array:
    """Of each label, the part that one key gives."""
    return kernels.replace_regex(labels, rf"^(?:[^\t]*\t){{{key}}}([^\t]*)(?s:.*)", r"\1")


def two_spellings(key: int, texts: Sequence["Groups"], typed: Sequence["Groups"]) -> list[bytes]:
    """A value of a key that some fits had as text, such as True, and how the others spell it."""

    def values(fits: Sequence[Groups]) -> pa.Array:
        labels = kernels.call("unique", pa.concat_arrays([groups.labels for groups in fits]))
        return _key_of(labels, key)

    meant = Respelling(partial(values, texts)).of_typed(given := values(typed))
    rows = np.flatnonzero(arrays.slots(kernels.call("not_equal", meant, given)))
    return [side[row].as_py() for row in rows[:1] for side in (meant, given)]


def _find(index: TextIndex, others: int, labels: pa.Array) -> np.ndarray:
    places, is_known = index.find(labels)
    return np.where(is_known, places, others).astype(np.intp)


class Groups:
    """The training data's groups. Each has a code, and all the others share the next one."""

    def __init__(self, keys: tuple[str, ...], labels: pa.Array) -> None:
        self.keys, self.labels = keys, labels  # binary, ascending
        self._last = threading.local()
        self._labeller = Labeller(len(keys), lambda key: Respelling(partial(_key_of, labels, key)))
        self.find = Remembering(partial(_find, TextIndex(labels), len(labels)))  # labels to codes

    @classmethod
    def shared(cls, keys: tuple[str, ...], labels: pa.Array) -> "Groups":
        """One object for all of a scaler's columns, so that a row's group is looked up once."""
        made = cls(keys, labels)
        return _shared.setdefault(made.digest, made)

    def __reduce__(self) -> tuple[Any, ...]:
        return Groups, (self.keys, self.labels)

    def __len__(self) -> int:
        return len(self.labels)

    @cached_property
    def digest(self) -> str:
        starts, content = arrays.string_bytes(self.labels)
        parts = (
            ascii(self.keys).encode(),
            np.diff(starts).astype("<i4"),
            content[starts[0] : starts[-1]],
        )
        return hashlib.sha256(b"".join(map(bytes, parts))).hexdigest()[:16]

    def codes(self, keys: Sequence[pa.Array]) -> np.ndarray:
        """The code of each row. Asked again of the very same arrays, it remembers."""
        known, codes = getattr(self._last, "answer", ((), None))
        if codes is None or any(ref() is not key for ref, key in zip(known, keys, strict=True)):
            labels, places = self._labeller(keys)
            codes = self.find(labels).take(places, mode="wrap")
            self._last.answer = list(map(weakref.ref, keys)), codes
        return codes
