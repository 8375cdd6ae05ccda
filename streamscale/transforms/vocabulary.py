"""The encoders that keep a list of levels: codes 2, 3, … by falling count, ties in byte order."""

import hashlib
import math
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.rewrites import Computed, Rewrite, dropped
from streamscale.core.text_index import TextIndex, are_distinct
from streamscale.options import FitOptions
from streamscale.sources.respelling import Respelling
from streamscale.statistics.description import LevelSummary
from streamscale.statistics.levels import LevelTally, joined, summed
from streamscale.statistics.summary import Summary
from streamscale.transforms.base import FitData
from streamscale.transforms.encoder import MISSING, OTHER, Column, Encoder
from streamscale.transforms.sql_text import sql_column, sql_number, sql_string

FIRST_LEVEL = 2
_RESERVED = ("(missing)", "(other)")
_TOP_LEVELS, _SQL_LEVELS = 10, 10_000
_NOT_SQL = re.compile("[\0\ud800-\udfff]")


def as_texts(levels: pa.Array) -> list[str]:
    """Bytes that are not UTF-8 become lone surrogates, which JSON holds as escapes."""
    with suppress(UnicodeDecodeError):
        return levels.view(pa.string()).to_pylist()
    return [level.decode(errors="surrogateescape") for level in levels.to_pylist()]


def from_texts(texts: Sequence[str]) -> pa.Array:
    content = "".join(texts).encode(errors="surrogateescape")
    sized = (
        texts if content.isascii() else (text.encode(errors="surrogateescape") for text in texts)
    )
    offsets = np.zeros(len(texts) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, sized), np.int32, len(texts)), out=offsets[1:])
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(content)]
    return pa.Array.from_buffers(pa.binary(), len(texts), buffers)


def shown(level: str) -> str:
    """A level as it is or, where that could be mistaken or unseen, quoted with escapes."""
    is_plain = level.isprintable() and level.strip() == level and level[:1] not in "'\""
    return level if is_plain and level not in _RESERVED else repr(level)


def _commonest(tally: LevelTally, most: int) -> LevelTally:
    """The `most` levels that get the first codes, unsorted, but with the lowest-ranked last."""
    least = np.partition(tally.counts, -most)[-most]
    above, tied = np.flatnonzero(tally.counts > least), np.flatnonzero(tally.counts == least)
    room = most - len(above)
    first = kernels.partition(tally.at(tied).keys, room - 1)[:room]
    return tally.at(np.concatenate([above, tied[arrays.slots(first)]]))


def _in_order(tally: LevelTally) -> LevelTally:
    by_key = arrays.slots(kernels.call("sort_indices", tally.keys))
    return tally.at(by_key[np.argsort(-tally.counts[by_key], kind="stable")])


def _kept(tallies: Iterable[LevelTally], least: int, most: int) -> tuple[LevelTally, int]:
    """The levels to keep, and the rows of all levels."""
    held, present = [LevelTally(from_texts([]), np.zeros(0, np.int64))], 0
    last = None
    for tally in tallies:
        present += int(tally.counts.sum())
        may_stay = tally.counts >= least
        if last is not None:  # to tie with the last of a full list, a level must sort before it
            may_stay &= (tally.counts > least) | arrays.slots(
                kernels.call("less", tally.keys, last)
            )
        held.append(tally if may_stay.all() else tally.at(np.flatnonzero(may_stay)))
        if len(held) > 2 and sum(len(one.keys) for one in held) > most + most // 2:
            held = [top := _commonest(joined(held), most)]
            least, last = int(top.counts[-1]), top.keys[-1]
    kept = joined(held)
    return _in_order(_commonest(kept, most) if len(kept.keys) > most else kept), present


def _arrow_type(name: str) -> pa.DataType | None:
    """The type that a level's text can be cast back to, if there is one."""
    if found := re.fullmatch(r"decimal(\d+)\((\d+), (\d+)\)", name):
        return (pa.decimal256 if found[1] == "256" else pa.decimal128)(
            *map(int, found.groups()[1:])
        )
    if found := re.fullmatch(r"timestamp\[(s|ms|us|ns)(?:, tz=(.+))?\]", name):
        return pa.timestamp(*found.groups())
    if found := re.fullmatch(r"fixed_size_binary\[(\d+)\]", name):
        return pa.binary(int(found[1]))
    try:
        return None if name.startswith(("time", "duration")) else pa.type_for_alias(name)
    except ValueError:
        return None


@dataclass(frozen=True, eq=False, repr=False)
class Vocabulary(Encoder):
    levels: pa.Array  # binary, in the order of their codes

    most_levels: ClassVar[int] = 100_000
    counted = (("missing", MISSING), ("unseen", OTHER))

    @classmethod
    def from_counts(
        cls, column: Column, options: FitOptions, rows: int, tallies: Iterator[LevelTally]
    ) -> Self:
        most = options.max_categories or cls.most_levels
        kept, present = _kept(tallies, options.min_count or 1, most)
        counts = np.concatenate([[rows - present, present - kept.counts.sum()], kept.counts])
        return cls(column.name, cls.__name__.lower(), *column[1:], (), counts, kept.keys)

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        if any(one.counts[OTHER] for one in (self, *others)):
            raise self.refusal(
                "a fit dropped its rare levels, whose counts a merge needs. Fit all the data at "
                "once, or keep every level with --max-categories and without --min-count"
            )
        texts = [t.levels for t in (self, *others) if t.raw_type == "string"]
        respelled = Respelling(lambda: pa.concat_arrays([from_texts([]), *texts])).of_typed

        def tally_of(t: Self) -> LevelTally:
            levels = t.levels if t.raw_type == "string" else respelled(t.levels)
            return LevelTally(levels, t.counts[FIRST_LEVEL:])

        tally = summed(list(map(tally_of, (self, *others))))
        return self.from_counts(self.merged_column(others), data.options, data.rows, iter([tally]))

    @cached_property
    def _index(self) -> TextIndex:
        return TextIndex(self.levels)

    @cached_property
    def _respelled(self) -> Respelling:
        return Respelling(lambda: self.levels)

    def spelled(self, values: pa.Array) -> pa.Array:
        if self.raw_type != "string":
            return super().spelled(values)
        if arrays.is_text(values.type):
            return self._respelled.of_bins(super().spelled(values))
        return self._respelled(values)

    def entry_codes(self, entries: pa.Array) -> np.ndarray:
        if not len(entries):
            return np.zeros(0, np.int32)
        places, is_kept = self._index.find(levels := self.spelled(entries))
        others = np.where(arrays.validity(levels), OTHER, MISSING) if levels.null_count else OTHER
        return np.where(is_kept, places + FIRST_LEVEL, others).astype(np.int32)

    def for_outputs(self) -> Self:
        return replace(super().for_outputs(), levels=from_texts([]))

    def level_names(self, feature: str, codes: np.ndarray) -> Sequence[str]:
        levels = kernels.take(self.levels, codes[codes >= FIRST_LEVEL] - FIRST_LEVEL)
        return [*(_RESERVED[c] for c in codes[codes < FIRST_LEVEL]), *map(shown, as_texts(levels))]

    def is_trained(self, codes: np.ndarray) -> np.ndarray:
        return super().is_trained(codes) & (codes != OTHER)

    def level_summary(self) -> LevelSummary:
        missing, rare, *counts = self.counts[: FIRST_LEVEL + _TOP_LEVELS].tolist()
        top = dict(zip(map(shown, as_texts(self.levels[:_TOP_LEVELS])), counts, strict=True))
        return LevelSummary(missing, len(self.counts), len(self.levels), rare, top)

    @cached_property
    def _literals(self) -> list[str]:
        """Each level as SQL, in a type that equals the column's values where the level does."""
        texts, kind = as_texts(self.levels), self.raw_type
        if len(texts) > _SQL_LEVELS:
            raise self.refusal(f"SQL takes {_SQL_LEVELS:,} levels at most. Lower --max-categories")
        if kind in ("string", "date32[day]", "null") and not any(map(_NOT_SQL.search, texts)):
            return list(map(sql_string, texts))
        if kind.startswith(("int", "uint", "decimal", "bool")):
            if all(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?|true|false", text) for text in texts):
                return [text.upper() for text in texts]
        elif kind in ("float", "double") and all(math.isfinite(float(text)) for text in texts):
            return [sql_number(float(text)) for text in texts]
        raise self.refusal(f"SQL cannot spell all its {kind} levels")

    def sql_case(self, missing: str, other: str, levels: Mapping[int, str]) -> str:
        """`levels` has values by their place among the levels. All the rest give `other`."""
        column = sql_column(self.name)
        is_missing = f"{column} IS NULL"
        if self.raw_type in ("float", "double"):  # engines disagree on how to test for NaN
            is_missing += f" OR CASE WHEN {column} - {column} = 0 THEN 0 WHEN 1 / {column} = 0"
            is_missing += " THEN 0 ELSE 1 END = 1"
            column = f"CAST({column} AS DOUBLE PRECISION)"
        cases = "".join(f" WHEN {self._literals[at]} THEN {value}" for at, value in levels.items())
        present = f"CASE {column}{cases} ELSE {other} END" if cases else other
        return f"CASE WHEN {is_missing} THEN {missing} ELSE {present} END"

    def sql_by_code(self, feature: str, values: Sequence[str]) -> str:
        return self.sql_case(values[MISSING], values[OTHER], dict(enumerate(values[FIRST_LEVEL:])))

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        if self.keeps_input:
            return super().inverse(marked_type, dtype)
        if (kind := _arrow_type(self.raw_type)) is None:
            raise self.refusal(f"its {self.raw_type} values have no inverse")
        restored = Computed(self.names, [pa.field(self.name, kind)], False, self.invert)
        return [restored, *map(dropped, self.names[1:])]

    @cached_property
    def _raw_levels(self) -> pa.Array:
        kind = _arrow_type(self.raw_type)
        if not len(self.levels):
            return pa.nulls(0, kind)
        if self.raw_type.endswith(("binary", "binary_view")) or "fixed" in self.raw_type:
            return self.levels.cast(kind if "fixed" in self.raw_type else pa.binary())
        texts = self.levels.view(pa.string())
        if kind is not None and pa.types.is_temporal(kind):  # levels are spelled in UTC
            texts = texts.cast(pa.timestamp(getattr(kind, "unit", "ms")))
        return texts.cast(pa.float64()).cast(kind) if kind == pa.float16() else texts.cast(kind)

    def invert(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        [codes] = self.feature_values(columns, True, Counter())
        if (codes == OTHER).any():
            raise self.refusal("some of its rows were unseen or rare, and their values are lost")
        places = arrays.from_numpy(np.maximum(codes - FIRST_LEVEL, 0), codes != MISSING)
        return [self._raw_levels.take(places)]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"levels": as_texts(self.levels)}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        texts = stored["levels"]
        if not (isinstance(texts, list) and are_distinct(levels := from_texts(texts))):
            raise ValueError(f"the levels of {stored['name']!r} are no list of distinct texts")
        return super().from_dict({**stored, "levels": levels}, summaries)

    def is_consistent(self) -> bool:
        has_names = len(self.names) == len(self.named(str).names)
        return has_names and len(self.counts) == len(self.levels) + FIRST_LEVEL

    def identity(self) -> object:
        starts, content = arrays.string_bytes(self.levels)
        hashed = hashlib.sha256(np.diff(starts).astype("<i4").tobytes())
        hashed.update(content[starts[0] : starts[-1]].data)
        return [self.method, self.name, hashed.hexdigest()]
