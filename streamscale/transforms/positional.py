"""A column of lists of one length, each position scaled by its statistics."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import SchemaError
from streamscale.core.lists import KINDS, as_lists, list_kind
from streamscale.core.rewrites import Computed, Rewrite
from streamscale.options import FitOptions
from streamscale.options.methods import BY_POSITION
from streamscale.sources.lists import Lists, list_type, position_names
from streamscale.statistics.group_outliers import outlying
from streamscale.statistics.moment_table import MomentTable
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import known_keys
from streamscale.transforms.base import Feature, FitData, Transform, scaled_type
from streamscale.transforms.number import OUTLIER_ADVICE, NumberTransform, number_from_dict
from streamscale.transforms.value_maps import Forward, Inverse, refusing_overflow
from streamscale.transforms.vector_map import VectorMap

_BLOCK_VALUES = 1 << 14


def position_options(options: FitOptions, name: str) -> FitOptions:
    """The options for a list's positions, which take the --fill of the list."""
    return replace(options, fill=options.fill_of(name))


@dataclass(frozen=True, repr=False)
class Positional(Transform):
    kind: str  # of list, which the inverse gives
    parts: tuple[NumberTransform, ...]

    merges = takes_lists = True

    @classmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        raise NotImplementedError("it needs each position's transform; see `of`")

    @classmethod
    def of(cls, name: str, kind: str, parts: Sequence[NumberTransform]) -> Self:
        return cls(name, parts[0].method + BY_POSITION, kind, tuple(parts))

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        if not self.parts[0].merges:
            raise self.refusal("it does not merge. Fit all the data at once")
        raw_type = np.result_type(*(t.parts[0].raw_type for t in (self, *others))).name
        options = position_options(data.options, self.name)
        data = data._replace(raw_types=dict.fromkeys(self.features, raw_type), options=options)
        each = zip(self.parts, *(other.parts for other in others), strict=True)
        return self.of(self.name, self.kind, [first.merged(rest, data) for first, *rest in each])

    @cached_property
    def features(self) -> tuple[str, ...]:
        return tuple(part.name for part in self.parts)

    @property
    def telltales(self) -> Sequence[Transform]:
        return self.parts

    def read_type(self, name: str, kind: pa.DataType, where: str) -> pa.DataType:
        if kind != pa.null() and not list_kind(kind):
            raise SchemaError(f"{where}: column {name!r} holds {kind}, not lists of numbers.")
        return kind

    @cached_property
    def _map(self) -> VectorMap | None:
        return None if any(t.origin for t in self.parts) else VectorMap.of(self.parts)

    def _scaled(self, lists: Lists, item: pa.DataType) -> np.ndarray:
        """A row for each list that is not null."""
        raw, dtype = lists.matrix(arrays.slots(lists.items)), arrays.DTYPES[item]
        scaled = lists.matrix(arrays.allocate(raw.size, dtype))
        if self._map is None:
            valid = lists.matrix(arrays.validity(lists.items))
            for position, t in enumerate(self.parts):
                column = arrays.from_numpy(raw[:, position], valid[:, position])
                made = arrays.map_array(column, Forward(t, item, t.origin))
                scaled[:, position] = arrays.with_nans(made)
            return scaled
        raw, step = lists.matrix(arrays.with_nans(lists.items)), _BLOCK_VALUES // lists.length + 1
        whole = len(raw) - len(raw) % step
        with refusing_overflow(self.name, item):
            tiled = self._map.tiled(step) if whole else self._map
            for start in range(0, whole, step):
                scaled[start : start + step] = tiled.apply(raw[start : start + step])
            scaled[whole:] = self._map.apply(raw[whole:])
        return scaled

    @cached_property
    def _for_null(self) -> np.ndarray:
        """What a null list becomes: NaN, unless it is filled."""
        return np.array([t.scale(np.array([np.nan]))[0] for t in self.parts])

    def _apply(
        self, kind: pa.DataType, columns: Sequence[pa.Array], counts: Counter[str]
    ) -> Sequence[pa.Array]:
        lists = Lists.of(columns[0], self.name, len(self.parts))
        scaled = self._scaled(lists, kind.value_type)
        if self.parts[0].fill is None:
            return [lists.rebuilt(kind, scaled)]
        with refusing_overflow(self.name, kind.value_type):
            filled = lists.padded(scaled, self._for_null)
        return [as_lists(kind, arrays.from_numpy(filled.ravel()), lists.length, None)]

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return self.rewrite(columns[0].type, "float64").apply(columns, counts)

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        item = scaled_type(getattr(kind, "value_type", kind), dtype)
        return [list_type(list_kind(kind) or self.kind, item, len(self.parts))]

    def rewrite(self, kind: pa.DataType, dtype: str | None) -> Rewrite:
        [made] = self.output_types(kind, dtype)
        return Computed(self.inputs, [pa.field(self.name, made)], False, partial(self._apply, made))

    def _invert(
        self,
        kind: pa.DataType,
        inverses: list[Inverse],
        columns: Sequence[pa.Array],
        counts: Counter[str],
    ) -> Sequence[pa.Array]:
        lists = Lists.of(columns[0], self.name, len(self.parts))
        scaled = lists.matrix(arrays.with_nans(lists.items))
        raw = np.zeros(scaled.shape, arrays.DTYPES[kind.value_type])
        if self._map and raw.dtype.kind == "f":
            with refusing_overflow(self.name, kind.value_type):
                raw[:] = self._map.invert(scaled)
        else:
            for position, rows in enumerate(lists.matrix(arrays.validity(lists.items)).T):
                raw[rows, position] = inverses[position](scaled[rows, position])
        return [lists.rebuilt(kind, raw)]

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        """The items get the training data's type, since a mark records none for lists."""
        inverses = [t.inverse_map(None, dtype) for t in self.parts]
        if len({inverse.type for inverse in inverses}) > 1:
            inverses = [t.inverse_map(None, "float64") for t in self.parts]
        kind = list_type(self.kind, inverses[0].type, len(self.parts))
        invert = partial(self._invert, kind, inverses)
        return [Computed(self.inputs, [pa.field(self.name, kind)], False, invert)]

    def unscaled(self) -> Self:
        return self.of(self.name, self.kind, [t.unscaled() for t in self.parts])

    def describe_features(self) -> Sequence[Feature]:
        return [feature for t in self.parts for feature in t.describe_features()]

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        lists = Lists.of(columns[0], self.name, len(self.parts))
        if is_scaled:
            values = lists.matrix(arrays.with_nans(lists.items)).astype(np.float64, copy=False)
            return list(lists.padded(values, np.nan).T)
        return list(lists.padded(self._scaled(lists, pa.float64()), self._for_null).T)

    def sql(self, for_model: bool) -> Sequence[str]:
        raise self.refusal("lists do not export to SQL, whose engines each treat them differently")

    def warnings(self) -> list[str]:
        notes = Counter(note for t in self.parts for note in t.warnings())
        found = [f"{note}, at {n:,} of {len(self.parts):,} positions" for note, n in notes.items()]
        return [*found, *self._outlier_warnings()]

    def _outlier_warnings(self) -> Iterator[str]:
        table = MomentTable.stacked([t.summary.exact.moments for t in self.parts])
        places, values = outlying(table)
        if len(places) and (worst := self.parts[places[0]]).suffers_outliers:
            yield (
                f"At {len(places):,} of {len(self.parts):,} positions, a few values make nearly "
                f"all of the variance, as {values[0] + worst.summary.origin:,.10g} does in "
                f"{worst.name}. {OUTLIER_ADVICE}"
            )

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"parts": [t.to_dict() for t in self.parts]}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        known_keys(stored, cls.__match_args__)
        parts = [number_from_dict(part, summaries) for part in stored["parts"]]
        made = cls.of(stored["name"], stored["kind"], parts)
        forms = {(t.method + BY_POSITION, t.clip is None, t.fill is None) for t in parts}
        is_alike = len(forms) == 1 and made.method == stored["method"] and made.kind in KINDS
        if not is_alike or list(made.features) != position_names(made.name, len(parts)):
            raise ValueError("a list's positions are malformed")
        return made

    def identity(self) -> object:
        return [t.identity() for t in self.parts]
