"""Decides by a column which rows are test rows. Stored splits rely on its hash never changing."""

import math
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale.core import arrays
from streamscale.core.distinct import Distinct, is_flat
from streamscale.core.errors import InputError, SchemaError, UsageError
from streamscale.options import SplitOptions
from streamscale.parquet import int96
from streamscale.sources.draws import GOLDEN, ByRow, draws, is_below, mixed
from streamscale.sources.identity import spelled, spelled_times
from streamscale.sources.snapshot import Snapshot

_TIME = r"(\d:\d\d(?::\d\d(?:\.\d+)?)?) ?"
_OFFSET = r"(?:Z|UTC|[+-]\d\d(?::?\d\d)?)$"


def _with_days(texts: pa.Array) -> pa.Array:
    """A month such as 2024-02 stands for its first day."""
    return pc.replace_substring_regex(texts, r"^(\d{4}-\d\d)$", r"\1-01")


def _is_int96(values: pa.Array, kind: pa.DataType) -> bool:
    return values.type == int96.RAW and pa.types.is_timestamp(kind)


def _hashes(texts: pa.Array) -> np.ndarray:
    """The sum of a term for each byte. A term takes many times its byte, so they go in blocks."""
    starts, content = arrays.string_bytes(texts)
    hashes, end = np.zeros(len(texts), np.uint64), int(starts[-1])
    for low in range(starts[0], end, arrays.BLOCK):
        high = min(low + arrays.BLOCK, end)
        first, stop = starts.searchsorted(np.array([low + 1, high], starts.dtype)) - (1, 0)
        cuts = starts[first : stop + 1].clip(low, high)
        places = np.arange(low, high) - np.repeat(starts[first:stop], np.diff(cuts))
        terms = mixed((places << 8 | content[low:high]).astype(np.uint64) + np.uint64(GOLDEN))
        sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(terms)])
        hashes[first:stop] += np.diff(sums[cuts - low])
    return hashes


def distinct_hashes(keys: pa.Array, kind: pa.DataType) -> tuple[np.ndarray, np.ndarray]:
    """The hashes of the keys that occur, all missing ones alike, and each row's place among them.

    `kind` is the column's type in the snapshot.
    """
    keys = keys.dictionary_decode() if pa.types.is_dictionary(keys.type) else keys
    if _is_int96(keys, kind):
        keys = spelled_times(int96.as_text(keys, "ns"))
    entries, rows = Distinct.of(keys)
    distinct = spelled(entries)
    missing = np.uint64(1)
    hashes = np.where(arrays.validity(distinct), _hashes(distinct), missing)
    return np.append(hashes, missing) if keys.null_count else hashes, rows


@dataclass(frozen=True)
class ByKey:
    column: str
    kind: pa.DataType
    fraction: float
    seed: int
    turn: int = 0  # how many splits with this key and seed the rows have been through

    def is_test(self, values: pa.Array) -> np.ndarray:
        hashes, places = distinct_hashes(values, self.kind)
        return is_below(draws(hashes, self.seed, self.turn), self.fraction).take(places)


@dataclass(frozen=True)
class FromValue:
    column: str
    kind: pa.DataType
    start: Any  # a Decimal, or an Arrow scalar of a type that the column is cast to
    where: str

    def _refuse_missing(self, are_missing: object) -> None:
        if are_missing:
            raise InputError(
                f"{self.where}: column {self.column!r} has missing values, which lie on neither "
                "side of --test-from. Fill or remove those rows."
            )

    def is_test(self, values: pa.Array) -> np.ndarray:
        self._refuse_missing(values.null_count)
        if _is_int96(values, self.kind):
            micros, nanos = int96.micros_and_nanos(values)
            start = self.start.value * (1000 if self.start.type.unit == "us" else 1)
            return micros + (nanos >= start % 1000) > start // 1000
        try:
            if isinstance(self.start, Decimal):
                return self._from_number(values)
            values = self._comparable(values)
        except pa.ArrowException as error:
            raise InputError(
                f"{self.where}: --test-from needs numbers or dates like 2024-01-31 in column "
                f"{self.column!r}, since other spellings are ambiguous ({error})."
            ) from None
        return arrays.slots(pc.greater_equal(values, self.start))

    def _from_number(self, values: pa.Array) -> np.ndarray:
        """Floats are compared with the nearest of their type, and all else exactly."""
        if pa.types.is_integer(self.kind):
            return arrays.slots(values) >= math.ceil(min(max(self.start, -(2**64)), 2**64))
        is_float = pa.types.is_floating(self.kind)
        values = values if is_float else values.cast(pa.large_string())
        numbers = arrays.slots(values if is_float else values.cast(pa.float64()))
        self._refuse_missing(np.isnan(numbers).any())
        with np.errstate(over="ignore"):
            start = numbers.dtype.type(self.start)
        is_test = numbers >= start
        if not is_float:  # rounding keeps the order, so only ties are in doubt
            texts, rows = Distinct.of(values.filter(arrays.from_numpy(ties := numbers == start)))
            is_test[ties] = np.array([Decimal(t) >= self.start for t in texts.to_pylist()])[rows]
        return is_test

    def _comparable(self, values: pa.Array) -> pa.Array:
        kind = self.start.type
        try:
            return values.cast(kind)
        except pa.ArrowInvalid:
            if not (arrays.is_text(values.type) and pa.types.is_timestamp(kind)):
                raise
        texts = pc.replace_substring_regex(values.cast(pa.string()), r"(\.\d{6})\d+", r"\1")
        texts = _with_days(texts)
        if kind.tz is None:  # a start without an offset is in the column's zone
            texts = pc.replace_substring_regex(texts, _TIME + _OFFSET, r"\1")
        return texts.cast(kind)


Rule = ByRow | ByKey | FromValue


def _start(text: str, kind: pa.DataType) -> Any:
    """The value of --test-from, in the first type that suits both it and the column."""
    value = _with_days(arrays.from_strings([text.strip()]))
    if pa.types.is_timestamp(kind) and kind.tz:
        try:
            return value.cast(kind)[0]
        except pa.ArrowInvalid:  # a time without an offset is in the column's zone
            return pc.assume_timezone(value.cast(pa.timestamp(kind.unit)), kind.tz)[0]
    kinds = [kind, pa.timestamp("us")]
    if arrays.is_numeric(kind) or arrays.is_text(kind):
        kinds = [pa.timestamp("us"), pa.timestamp("us", "UTC")] if arrays.is_text(kind) else []
        with suppress(pa.ArrowInvalid):
            if not math.isnan(value.cast(pa.float64())[0].as_py()):
                return Decimal(text)
    for candidate in kinds:
        with suppress(pa.ArrowException):
            return value.cast(candidate)[0]
    raise ValueError(text)


def column_rule(snapshot: Snapshot, splitting: SplitOptions) -> ByKey | FromValue:
    """The rule of --key or --test-from, for rows that were never split before."""
    fraction, seed, key = splitting.test_fraction or 0.0, splitting.split_seed or 0, splitting.key
    if key is not None:
        kind = snapshot.select([key])[0].type
        if not is_flat(kind):
            raise SchemaError(f"--key {key} is a nested column. Use a flat one.")
        return ByKey(key, kind, fraction, seed)
    assert splitting.test_from is not None
    name, _, text = splitting.test_from.rpartition("=")
    kind = snapshot.zoned_type(name)
    try:
        return FromValue(name, kind, _start(text, kind), snapshot.name)
    except (pa.ArrowException, ValueError, ArithmeticError):
        raise UsageError(
            f"--test-from: {text!r} cannot be compared with {name!r} ({kind}). Give a number, or "
            "a date like 2024-01-31."
        ) from None
