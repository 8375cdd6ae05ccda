"""--by: a column scaled by the statistics of each row's group."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from typing import Any, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.errors import InputError
from streamscale.core.rewrites import Keyed, Rewrite
from streamscale.options import FitOptions
from streamscale.options.methods import BY_GROUP
from streamscale.sources.groups import Groups, ascending, united
from streamscale.sources.selection import check_key
from streamscale.statistics.group_outliers import outlying
from streamscale.statistics.group_survey import check_size
from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import known_keys
from streamscale.transforms.base import Feature, FitData, Transform, scaled_type
from streamscale.transforms.maps import Linear
from streamscale.transforms.number import (
    OUTLIER_ADVICE,
    NumberTransform,
    is_noise,
    number_from_dict,
)
from streamscale.transforms.value_maps import Inverse, refusing_overflow
from streamscale.transforms.vector_map import VectorMap
from streamscale.transforms.vocabulary import as_texts, from_texts

_PARAMETERS = ("centre", "divisor", "low", "high", "fill")
_known_texts: WeakKeyDictionary[Groups, list[str]] = WeakKeyDictionary()


class GroupStatistics(NamedTuple):
    """Of one column in each group, after any clipping at quantiles, and less its origin."""

    moments: MomentTable
    logs: MomentTable | None = None  # for the log method
    quantiles: Mapping[float, np.ndarray] = {}


class _Scaling(NamedTuple):
    """The little that a worker needs to rewrite the column."""

    name: str
    groups: Groups
    map: VectorMap
    origin: int
    falls_back: np.ndarray  # by code: whether it takes the statistics of all rows
    type: pa.DataType
    inverse: Inverse | None = None

    def mapped(self, values: np.ndarray, codes: np.ndarray | int) -> np.ndarray:
        """Of values from which the origin was subtracted."""
        with refusing_overflow(self.name, self.type):
            if self.inverse:
                return self.inverse.typed(self.map.invert(values, codes), values.dtype)
            return self.map.apply(values, codes).astype(arrays.DTYPES[self.type], copy=False)

    def apply(self, column: pa.Array, codes: np.ndarray, counts: Counter[str]) -> pa.Array:
        valid = arrays.validity(column) if column.null_count else None
        if self.falls_back[:-1].any() or codes.max(initial=0) == len(self.groups):
            ungrouped = np.isfinite(arrays.with_nans(column)) & self.falls_back.take(codes)
            counts[f"ungrouped {self.name}"] += int(np.count_nonzero(ungrouped))
        if self.inverse:
            present = np.s_[:] if valid is None else valid
            made = np.zeros(len(column), arrays.DTYPES[self.type])
            made[present] = self.mapped(arrays.slots(column)[present], codes[present])
            return arrays.from_numpy(made, valid)
        column = arrays.array_less(column, self.origin) if self.origin else column
        if self.map.fill is not None:
            return arrays.from_numpy(self.mapped(arrays.with_nans(column), codes))
        try:
            made = self.mapped(arrays.slots(column), codes)
        except InputError:  # perhaps only what lay under a null was out of range
            made = self.mapped(arrays.with_nans(column), codes)
        return arrays.from_numpy(made, valid)

    def choose(self, keys: Sequence[pa.Array]) -> tuple[arrays.ValueMap, bool]:
        code, is_forward = int(self.groups.codes(keys)[0]), self.inverse is None
        return _GroupMap(self, code, self.origin * is_forward), bool(self.falls_back[code])

    def rewrite(self) -> Rewrite:
        inputs, field = (self.name, *self.groups.keys), pa.field(self.name, self.type)
        return Keyed(inputs, [field], self.groups.codes, self.apply, self.choose)


class _GroupMap(NamedTuple):
    """One group's scaling, as a `ValueMap`."""

    scaling: _Scaling
    code: int
    origin: int  # that is still to be subtracted

    @property
    def type(self) -> pa.DataType:
        return self.scaling.type

    @property
    def fills(self) -> bool:
        return self.scaling.map.fill is not None and not self.scaling.inverse

    @property
    def from_origin(self) -> "tuple[int, _GroupMap] | None":
        return (self.origin, self._replace(origin=0)) if self.origin else None

    def __call__(self, values: np.ndarray, out: np.ndarray | None = None, /) -> np.ndarray:
        values = arrays.less(values, self.origin) if self.origin else values
        return self.scaling.mapped(values, self.code)


@dataclass(frozen=True, eq=False, repr=False)
class Grouped(Transform):
    overall: NumberTransform  # of all rows: for unseen groups, and those with under two values
    groups: Groups
    statistics: GroupStatistics  # without quantiles, which do not merge
    map: VectorMap  # by code

    merges = True

    @classmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        raise NotImplementedError("it needs the groups' statistics; see `of`")

    @classmethod
    def of(
        cls, overall: NumberTransform, groups: Groups, found: GroupStatistics, options: FitOptions
    ) -> Self:
        moments, fallback, fill = (
            found.moments,
            VectorMap.of([overall]),
            options.fill_of(overall.name),
        )
        assert fallback is not None
        with np.errstate(all="ignore"):  # groups without values are replaced below
            centre, divisor = overall.fit_lines(found.logs or moments, found.quantiles, options)
            is_flat = is_noise(moments.min, moments.max, overall.raw_type) | ~(divisor > 0)
        fills = {"mean": moments.mean, "median": found.quantiles.get(0.5)}
        fill_values = fills[fill] if isinstance(fill, str) else overall.fill
        each = centre, np.where(is_flat, 1.0, divisor), moments.min, moments.max, fill_values
        parameters: dict[str, Any] = {
            name: np.append(np.where(moments.count < 2, general, values), general)
            for name, values in zip(_PARAMETERS, each, strict=True)
            if (general := getattr(fallback, name)) is not None
        }
        method, kept = overall.method + BY_GROUP, GroupStatistics(moments, found.logs)
        return cls(overall.name, method, overall, groups, kept, fallback._replace(**parameters))

    @cached_property
    def telltales(self) -> Sequence[Moments]:
        codes = np.flatnonzero(self.statistics.moments.count)
        moments = self.statistics.moments.at(codes)
        means, low, high = (self.map.apply(x, codes) for x in (moments.mean, *moments[4:]))
        spreads = moments.spread * self.map.stretch / self.map.divisor[codes]
        if self.map.takes_logs:
            means, spreads = 0 * means, np.sign(spreads)
        return [MomentTable(moments.count, means, 0 * means, spreads, low, high).total()]

    def unclipped(self) -> Self:
        return replace(self, map=self.map._replace(low=None, high=None))

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        parts, options = [self, *others], data.options
        if self.overall.group_fractions or options.fill_of(self.name) == "median":
            raise self.refusal("its groups' quantiles do not merge. Fit all the data at once")
        if any(t.groups.keys != self.groups.keys for t in others):
            raise self.refusal("the fits have different --by columns. Fit them alike")
        raw_type = np.result_type(*(t.overall.raw_type for t in parts)).name
        data = data._replace(raw_types={self.name: raw_type})
        overall = self.overall.merged([t.overall for t in others], data)
        labels, _ = united([t.groups.labels for t in parts])
        check_size(len(labels), len(data.summaries))
        groups = Groups.shared(self.groups.keys, ascending(labels)[0])
        moments, logs = [], []
        for t in parts:
            places, found = groups.find(t.groups.labels), t.statistics
            moved = found.moments.moved(t.overall.origin - overall.origin)
            moments.append(moved.placed(places, len(groups)))
            logs += [found.logs.placed(places, len(groups))] if found.logs else []
        merged = (reduce(MomentTable.merge, tables) for tables in (moments, logs) if tables)
        return self.of(overall, groups, GroupStatistics(*merged), options)  # type: ignore[arg-type]

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.name, *self.groups.keys)

    def read_type(self, name: str, kind: pa.DataType, where: str) -> pa.DataType:
        if name != self.name:
            check_key(name, kind, where)
        return super().read_type(name, kind, where)

    @cached_property
    def _falls_back(self) -> np.ndarray:
        return np.append(self.statistics.moments.count < 2, True)

    def _scaling(self, kind: pa.DataType) -> _Scaling:
        return _Scaling(
            self.name, self.groups, self.map, self.overall.origin, self._falls_back, kind
        )

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return self._scaling(pa.float64()).rewrite().apply(columns, counts)

    def rewrite(self, kind: pa.DataType, dtype: str | None) -> Rewrite:
        return self._scaling(scaled_type(kind, dtype)).rewrite()

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        put_in = (values for values in self.map[2:5] if isinstance(values, np.ndarray))
        inverse = self.overall.inverse_map(marked_type, dtype, any((v % 1).any() for v in put_in))
        return [self._scaling(inverse.type)._replace(inverse=inverse).rewrite()]

    def unscaled(self) -> Self:
        """In raw units, but still clipped and filled within groups."""
        overall = self.overall.unscaled()
        centre, ones = (
            np.full(len(self.groups) + 1, -float(overall.origin)),
            np.ones(len(self.groups) + 1),
        )
        mapping = VectorMap(centre, ones, self.map.low, self.map.high, self.map.fill)
        statistics = GroupStatistics(self.statistics.moments)
        return type(self)(
            self.name, overall.method + BY_GROUP, overall, self.groups, statistics, mapping
        )

    def describe_features(self) -> Sequence[Feature]:
        """A missing value stands at the mean of the scaled training column."""
        if self.overall.gives_z_scores:
            return [Feature()]
        [total] = self.telltales
        return [Feature(total.mean, Linear(total.mean, total.std(0) or 1.0))]

    def sql(self, for_model: bool) -> Sequence[str]:
        raise self.refusal("statistics for each group (--by) do not export to SQL")

    def training_counts(self) -> Mapping[str, int]:
        return {f"ungrouped {self.name}": int(np.count_nonzero(self.statistics.moments.count == 1))}

    def warnings(self) -> list[str]:
        moments = self.statistics.moments
        enough = moments.at(np.flatnonzero(moments.count > 1))
        notes = {
            "use the statistics of all rows, as they have under two values": moments.count < 2,
            "are constant, so divided by 1": is_noise(
                enough.min, enough.max, self.overall.raw_type
            ),
        }
        counts = {note: np.count_nonzero(holds) for note, holds in notes.items()}
        found = [f"{n:,} of {len(self.groups):,} groups {note}" for note, n in counts.items() if n]
        return [*found, *self._outlier_warnings()]

    def _outlier_warnings(self) -> Iterator[str]:
        places, values = outlying(self.statistics.moments)
        if len(places) and self.overall.suffers_outliers:
            [label] = as_texts(self.groups.labels[places[0] : places[0] + 1])
            yield (
                f"In {len(places):,} of {len(self.groups):,} groups, a few values make nearly all "
                f"of the variance, as {values[0] + self.overall.origin:,.10g} does in {label!r}. "
                f"{OUTLIER_ADVICE}"
            )

    def _parameters(self) -> dict[str, np.ndarray]:
        found = {name: getattr(self.map, name) for name in _PARAMETERS}
        return {name: values for name, values in found.items() if values is not None}

    def to_dict(self) -> dict[str, Any]:
        moments, logs, _ = self.statistics
        return {
            "name": self.name,
            "method": self.method,
            "by": list(self.groups.keys),
            "overall": self.overall.to_dict(),
            "groups": _texts(self.groups),
            "map": _packed(self._parameters()),
            "moments": _packed(moments._asdict()),
            "logs": logs and _packed(logs._asdict()),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        known_keys(stored, ("name", "method", "by", "overall", "groups", "map", "moments", "logs"))
        overall, labels = (
            number_from_dict(stored["overall"], summaries),
            from_texts(stored["groups"]),
        )
        fallback, size, keys = VectorMap.of([overall]), len(labels), tuple(map(str, stored["by"]))
        is_alike = (stored["name"], stored["method"]) == (overall.name, overall.method + BY_GROUP)
        if not (fallback and is_alike and keys and size):
            raise ValueError("its groups are malformed")
        if kernels.call("greater_equal", labels[:-1], labels[1:]).true_count:
            raise ValueError("its groups are not in order")
        names = [name for name in _PARAMETERS if getattr(fallback, name) is not None]
        parameters: dict[str, Any] = _unpacked(stored["map"], names, size + 1)
        if (
            not all(np.isfinite(p).all() for p in parameters.values())
            or parameters["divisor"].min() <= 0
        ):
            raise ValueError("its groups' maps are impossible")
        logs = _table(stored["logs"], size) if fallback.takes_logs else None
        statistics = GroupStatistics(_table(stored["moments"], size), logs)
        groups, mapping = Groups.shared(keys, labels), fallback._replace(**parameters)
        return cls(overall.name, stored["method"], overall, groups, statistics, mapping)

    def identity(self) -> object:
        content = b"".join(values.astype("<f8").tobytes() for values in self._parameters().values())
        return [self.overall.identity(), self.groups.digest, hashlib.sha256(content).hexdigest()]


def _texts(groups: Groups) -> list[str]:
    """The labels. Every column stores them, and all share the strings."""
    if groups not in _known_texts:
        _known_texts[groups] = as_texts(groups.labels)
    return list(_known_texts[groups])


def _packed(columns: Mapping[str, np.ndarray]) -> dict[str, str]:
    """As base64 of little-endian float64: writing so many as decimals would outlast the fit."""
    return {n: base64.b64encode(v.astype("<f8").tobytes()).decode() for n, v in columns.items()}


def _unpacked(stored: Mapping[str, str], names: Sequence[str], size: int) -> dict[str, np.ndarray]:
    known_keys(stored, names)
    contents = {name: base64.b64decode(stored[name], validate=True) for name in names}
    return {name: np.frombuffer(content, "<f8").reshape(size) for name, content in contents.items()}


def _table(stored: Mapping[str, str], size: int) -> MomentTable:
    table = MomentTable(**_unpacked(stored, MomentTable._fields, size))
    used = table.at(np.flatnonzero(table.count))
    is_finite = all(np.isfinite(array).all() for array in (*table[:4], *used[4:]))
    if (
        not is_finite
        or (table.count < 0).any()
        or (table.spread < 0).any()
        or (used.min > used.max).any()
    ):
        raise ValueError("its groups' statistics are impossible")
    return table
