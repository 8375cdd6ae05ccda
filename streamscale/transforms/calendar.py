"""--encode calendar: the month, weekday and hour of a date or time, on its zone's clock."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.options import FitOptions
from streamscale.sources.csv.spelling import MISSING as MISSING_TEXTS
from streamscale.sources.objects import MIXED_ZONES
from streamscale.statistics.description import LevelSummary
from streamscale.statistics.levels import LevelTally
from streamscale.transforms.base import FitData
from streamscale.transforms.encoder import MISSING, Column, Encoder, Namer, counts_by_code

_LEVELS = {
    "month": "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(),  # noqa: SIM905
    "weekday": "Mon Tue Wed Thu Fri Sat Sun".split(),  # noqa: SIM905
    "hour": [f"{hour:02}:00" for hour in range(24)],
}
_SHAPE = tuple(len(levels) + 1 for levels in _LEVELS.values())  # the three codes, packed as one
_PARTS = np.array(np.unravel_index(np.arange(np.prod(_SHAPE)), _SHAPE), np.int32)
_FIRST_VALUES = (1, 1, 0)  # in the outputs: January, Monday and midnight
_CLOCK = r"(?:[01]\d|2[0-3]):[0-5]\d(?::(?:[0-5]\d|60)(?:[.,]\d+)?)?"
_OFFSET = r"(?:Z|UTC|[+-]\d\d(?::?\d\d)?)"
_ISO = rf"^(?:\d{{4}}-\d\d-\d\d(?:[T ]{_CLOCK} ?{_OFFSET}?)?|{_CLOCK})?$"


class NotADate(InputError):
    """A value that has no month, weekday or hour."""


def _not_a_date(name: str, what: object) -> NotADate:
    return NotADate(
        f"Column {name!r} uses the calendar method, which needs dates or times such as 2024-01-31 "
        f"or 2024-01-31T09:30:00, but has {what}. Convert it, or encode it in another way."
    )


def _codes(numbers: pa.Array, first: int = 1) -> np.ndarray:
    return np.where(arrays.validity(numbers), arrays.slots(numbers) + (1 - first), MISSING)


def _packed(dates: pa.Array | None, hours: np.ndarray) -> np.ndarray:
    if dates is None:
        return hours.astype(np.int32)
    parts = _codes(pc.month(dates)), _codes(pc.day_of_week(dates), 0), hours
    return np.ravel_multi_index([part.astype(np.intp) for part in parts], _SHAPE).astype(np.int32)


def _only(texts: pa.Array, pattern: str) -> pa.Array:
    """What the pattern's group matches, and null where it does not."""
    return pc.extract_regex(texts, pattern).flatten()[0]


def _of_text(name: str, texts: pa.Array, zone: str | None) -> np.ndarray:
    """Text is taken as it is written, unless it has an offset and training had a zone."""
    texts = pc.ascii_trim_whitespace(texts.cast(pa.string()))
    is_gap = pc.is_in(pc.ascii_lower(texts), arrays.from_strings([*MISSING_TEXTS, "nan", "nat"]))
    texts = pc.if_else(is_gap, pa.nulls(len(texts), pa.string()), texts)
    if len(odd := texts.filter(pc.invert(pc.match_substring_regex(texts, _ISO)))):
        raise _not_a_date(
            name, repr(odd.view(pa.binary())[0].as_py()[:80].decode(errors="replace"))
        )
    dates = _only(texts, r"^(?P<date>\d{4}-\d\d-\d\d)").cast(pa.date32())
    hours = _codes(_only(texts, r"^(?:.{10}[T ])?(?P<hour>\d\d):").cast(pa.int32()), 0)
    codes = _packed(dates, np.maximum(hours, arrays.validity(dates)))
    if zone:
        instants = _only(texts, rf"^(?P<all>.{{10}}[T ]{_CLOCK} ?{_OFFSET})$")
        instants = pc.replace_substring_regex(instants, r"^(.{16})[:.,\d]* ?", r"\1")
        instants = pc.replace_substring(instants, "UTC", "Z").cast(pa.timestamp("s", zone))
        codes = np.where(arrays.validity(instants), _of_times(instants, zone), codes)
    return codes.astype(np.int32)


def _of_times(times: pa.Array, zone: str | None) -> np.ndarray:
    if pa.types.is_date(times.type):
        return _packed(times, arrays.validity(times))
    if getattr(times.type, "tz", None):
        times = pc.local_timestamp(times.cast(pa.timestamp(times.type.unit, zone or times.type.tz)))
    return _packed(None if pa.types.is_time(times.type) else times, _codes(pc.hour(times), 0))


def is_time(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind) or pa.types.is_time(kind))


def in_its_zone(field: pa.Field, zoned: pa.DataType) -> pa.Field:
    """A column under the type that pandas' metadata gives it."""
    if MIXED_ZONES in (field.metadata or ()):
        raise InputError(
            f"Column {field.name!r} mixes time zones or offsets. For the calendar method, convert "
            "it to one zone, or give it as ISO text to take each time as it is written."
        )
    zone = getattr(zoned, "tz", None)
    if zone not in (None, "UTC") and arrays.plain_type(field.type).tz is None:
        raise InputError(
            f"Column {field.name!r} is in the zone {zone}, but is stored without one, as INT96 "
            "is. For the calendar method, write it as an ordinary timestamp."
        )
    return field.with_type(zoned) if zone not in (None, "UTC") else field


def _calendar_codes(column: Column, values: pa.Array) -> np.ndarray:
    zone = column.raw_type.partition(", tz=")[2].removesuffix("]") or None
    try:
        if is_time(values.type):
            return _of_times(values, zone)
        if arrays.is_text(values.type):
            return _of_text(column.name, values, zone)
    except pa.ArrowInvalid as error:
        raise _not_a_date(column.name, f"another value ({str(error)[:200]})") from None
    if arrays.is_numeric(values.type) and np.isnan(arrays.present(values)).all():
        return np.zeros(len(values), np.int32)  # how frames and records hold missing values
    raise _not_a_date(column.name, f"the type {values.type}")


def keys_if_dates(keys: Callable[[pa.Array], pa.Array], values: pa.Array) -> pa.Array:
    """For a column that may prove to be other text, which then has the key -1."""
    try:
        return keys(values)
    except NotADate:
        return arrays.from_numpy(np.full(len(values), -1, np.int32))


def unless_other_text(
    finish: Callable[..., Encoder], rows: int, tallies: Iterator[LevelTally]
) -> Encoder | str:
    held = list(tallies)
    is_other = any(arrays.slots(tally.keys).min() < 0 for tally in held)
    return "not a date" if is_other or not held else finish(rows, iter(held))


class Calendar(Encoder):
    """Its `counts` are those of the month's codes, then the weekday's, then the hour's."""

    keeps_input = True

    @classmethod
    def keys(cls, column: Column, options: FitOptions, values: pa.Array) -> pa.Array:
        codes = _calendar_codes(column, values)
        return arrays.from_numpy(codes, codes != MISSING)

    @classmethod
    def from_counts(
        cls, column: Column, options: FitOptions, rows: int, tallies: Iterator[LevelTally]
    ) -> Self:
        cube = counts_by_code(_PARTS.shape[1], rows, tallies).reshape(_SHAPE)
        by_part = np.concatenate([cube.sum((1, 2)), cube.sum((0, 2)), cube.sum((0, 1))])
        return cls(column.name, "calendar", *column[1:], (), by_part)

    def named(self, unique: Namer) -> Self:
        return replace(self, names=tuple(unique(f"{self.name}_{part}") for part in _LEVELS))

    @property
    def features(self) -> tuple[str, ...]:
        return self.names

    @property
    def csv_type(self) -> str:
        return "string"

    def level_counts(self, feature: str) -> np.ndarray:
        return np.split(self.counts, np.cumsum(_SHAPE))[self.names.index(feature)]

    def level_names(self, feature: str, codes: np.ndarray) -> Sequence[str]:
        names = ["(missing)", *list(_LEVELS.values())[self.names.index(feature)]]
        return [names[code] for code in codes]

    def entry_codes(self, entries: pa.Array) -> np.ndarray:
        return _calendar_codes(self.column, entries)

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        parts = zip(self.feature_values(columns, False, counts), _FIRST_VALUES, strict=True)
        return [arrays.from_numpy(codes + (first - 1), codes != MISSING) for codes, first in parts]

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        if not is_scaled:
            return list(_PARTS.take(self.codes(columns[0], counts), axis=1))
        found = np.zeros((len(_SHAPE), len(columns[0])), np.int32)
        for index, (column, first) in enumerate(zip(columns, _FIRST_VALUES, strict=True)):
            is_present = arrays.slots(column.is_valid()).astype(bool)
            if pa.types.is_floating(column.type):  # as pandas holds integers with gaps
                is_present &= ~np.isnan(arrays.slots(column))
            present, last = column.filter(arrays.from_numpy(is_present)), first + _SHAPE[index] - 2
            values = self.stored_codes(self.names[index], present, first, last)
            found[index, is_present] = values + (1 - first)
        return list(found)

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        if len({one.identity()[-1] for one in (self, *others)}) > 1:
            raise self.refusal("the fits had it in different time zones. Give it one zone")
        return replace(super().merged(others, data), raw_type=self.raw_type)

    def level_summary(self) -> LevelSummary:
        return LevelSummary(int(self.level_counts(self.names[-1])[MISSING]))

    def is_consistent(self) -> bool:
        return len(self.names) == len(_SHAPE) and len(self.counts) == sum(_SHAPE)

    def identity(self) -> list[str]:
        return [self.method, self.name, self.raw_type.partition(", tz=")[2]]
