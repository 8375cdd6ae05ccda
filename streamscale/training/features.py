"""Turns runs of rows into the matrices that models work on."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, count
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.spans import Span
from streamscale.sources.snapshot import Snapshot
from streamscale.training.batch import Layout
from streamscale.training.target import TargetCoding
from streamscale.transforms.base import Feature, Transform, read_fields
from streamscale.transforms.maps import Linear
from streamscale.transforms.number import NumberTransform
from streamscale.transforms.scaler import Scaler

_FLOAT64 = np.dtype(np.float64)


class _Shortcut(NamedTuple):
    """Scaling and conditioning in one step, the same to rounding."""

    centre: float
    factor: float

    @classmethod
    def of(
        cls, column: NumberTransform, further: Linear | None, is_scaled: bool
    ) -> "_Shortcut | None":
        line, factor = column.map.affine, 1 / further.divisor if further else 1.0
        if is_scaled:
            centre = further.centre if further else 0.0
        elif line and column.clip is None:
            centre = column.mean if further else line.centre
            factor *= line.stretch / line.divisor
        else:
            return None
        # Deviations are stored before the factor applies, perhaps as float32.
        return cls(centre, factor) if 1e-20 < factor < 1e20 else None

    def fill(self, row: np.ndarray, parts: list[np.ndarray]) -> bool:
        """Write a feature. False if a value is missing or overflows, which this cannot handle."""
        # Near 0, rounding before centring loses little, and NumPy does it in half the time.
        rounds_first = row.dtype == np.float32 and abs(self.centre) * self.factor < 16
        start = 0
        for part in parts:
            place, start = row[start : start + len(part)], start + len(part)
            if rounds_first:
                place[:] = part
            else:
                np.subtract(part, self.centre, out=place, dtype=np.float64)
        if rounds_first and self.centre:
            row -= self.centre
        if self.factor != 1:
            row *= self.factor
        return math.isfinite(row @ row)


@dataclass(frozen=True)
class Features:
    """Makes matrices whose rows are as `Layout` says, with the target if there is one.

    Columns of the table lie along its rows, since that is how Parquet gives them.
    """

    transforms: tuple[Transform, ...]
    value_maps: tuple[NumberTransform | None, ...]  # of each transform, if it offers one
    reads: pa.Schema
    is_scaled: bool  # the data was scaled already
    target: TargetCoding | None = None
    is_conditioned: bool = False  # each feature is made a z-score, which float32 can hold

    @classmethod
    def of(
        cls, snapshot: Snapshot, scaler: Scaler, is_scaled: bool, target: TargetCoding | None = None
    ) -> "Features":
        fields = read_fields(scaler.transforms, snapshot, is_scaled).values()
        reads = pa.schema([*fields, *(target.fields(snapshot) if target else [])])
        maps = tuple(
            m.for_tasks() if (m := scaler.value_maps.get(t.name)) is t else None
            for t in scaler.transforms
        )
        transforms = tuple(m or t for m, t in zip(maps, scaler.transforms, strict=True))
        features = cls(transforms, maps, reads, is_scaled, target)
        return features.without_levels() if is_scaled else features

    def without_levels(self) -> "Features":
        """For rows that are encoded already. Each task is sent the features."""
        return replace(self, transforms=tuple(t.for_outputs() for t in self.transforms))

    @cached_property
    def columns(self) -> list[Feature]:
        return [feature for t in self.transforms for feature in t.describe_features()]

    @cached_property
    def layout(self) -> Layout:
        cardinalities = tuple(f.cardinality for f in self.columns if f.cardinality)
        dense, target = len(self.columns) - len(cardinalities) + 1, self.target
        outputs, is_weighted = (target.outputs, bool(target.weight)) if target else (1, False)
        return Layout(dense, cardinalities, outputs, is_weighted)

    @cached_property
    def conditioning(self) -> list[Linear | None]:
        """What is applied to each dense feature after scaling."""
        dense = (feature for feature in self.columns if not feature.cardinality)
        return [feature.conditioning if self.is_conditioned else None for feature in dense]

    @cached_property
    def _starts(self) -> list[int]:
        """Where each transform's features start in `columns`."""
        return [0, *accumulate(len(t.features) for t in self.transforms)]

    @cached_property
    def _places(self) -> list[int]:
        """The matrix row of each of `columns`."""
        dense, coded = count(), count(self.layout.dense)
        return [next(coded if feature.cardinality else dense) for feature in self.columns]

    @property
    def height(self) -> int:
        return len(self.columns) + 1 + (len(self.target.names) if self.target else 0)

    def in_bands(self, width: int) -> Iterator[tuple["Features", list[int]]]:
        """The transforms `width` at a time with the target, and where each band's rows belong."""
        shared = [self.layout.dense - 1, *range(len(self.columns) + 1, self.height)]
        for start in range(0, len(self.transforms), width):
            part = slice(start, stop := min(start + width, len(self.transforms)))
            names = self._sources(self.transforms[part]) + (
                self.target.names if self.target else []
            )
            reads = pa.schema(map(self.reads.field, names))
            band = replace(
                self,
                transforms=self.transforms[part],
                value_maps=self.value_maps[part],
                reads=reads,
            )
            yield band, sorted(self._places[self._starts[start] : self._starts[stop]] + shared)

    def _sources(self, transforms: Iterable[Transform]) -> list[str]:
        return list(dict.fromkeys(n for t in transforms for n in t.feature_sources(self.is_scaled)))

    @cached_property
    def _shortcuts(self) -> list[_Shortcut | None]:
        """One for each transform, if conditioned: other features must have `transform`'s bits."""
        pairs = zip(self.value_maps, self._starts, strict=False)
        return [
            _Shortcut.of(t, self.columns[at].conditioning, self.is_scaled)
            if t and self.is_conditioned
            else None
            for t, at in pairs
        ]

    @cached_property
    def _as_arrow(self) -> list[str]:
        """The columns that transforms without a value map read. A span gives each only once."""
        pairs = zip(self.transforms, self.value_maps, strict=True)
        return self._sources(t for t, mapped in pairs if not mapped)

    def _numbers(
        self, span: Span, read: dict[str, pa.Array], t: NumberTransform
    ) -> list[np.ndarray]:
        """A value map's input in parts, less its origin and with NaN for null."""
        origin = 0 if self.is_scaled else t.origin
        if not origin and t.name not in read:
            return span.numbers(t.name)
        column = read[t.name] if t.name in read else span.array(t.name)
        return [arrays.with_nans(arrays.array_less(column, origin) if origin else column)]

    def matrix(self, span: Span, dtype: type, counts: Counter[str]) -> np.ndarray:
        matrix = arrays.allocate(self.height * span.rows, np.dtype(dtype)).reshape(self.height, -1)
        return matrix[:, : self.fill(matrix, span, counts)]

    def fill(self, matrix: np.ndarray, span: Span, counts: Counter[str]) -> int:
        """Write the rows that have a target at the start of `matrix`, and say how many they are.

        `counts` is told of the others, and of filled values.
        """
        matrix, kept = matrix[:, : span.rows], None
        spare = None if matrix.dtype == np.float64 else arrays.allocate(span.rows, _FLOAT64)
        with np.errstate(all="ignore"):
            if self.target is not None:
                kept = self.target.fill(matrix, span, counts)
            for index, values in self._scaled(span, matrix, spare, counts):
                if (missing := self._write(index, values, matrix, spare)) is not None:
                    counted = missing if kept is None else missing & kept
                    counts["filled"] += int(np.count_nonzero(counted))
        matrix[self.layout.dense - 1] = 1
        if kept is None:
            return span.rows
        rows = np.flatnonzero(kept)
        for row in matrix:
            row[: len(rows)] = row.take(rows)
        return len(rows)

    def _scaled(
        self, span: Span, matrix: np.ndarray, spare: np.ndarray | None, counts: Counter[str]
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Each feature's index and scaled values, unless a shortcut has written it to `matrix`."""
        read = {name: span.array(name) for name in self._as_arrow}
        steps = zip(self.transforms, self.value_maps, self._shortcuts, self._starts, strict=False)
        for t, mapped, shortcut, start in steps:
            if not mapped:
                sources = [read[name] for name in t.feature_sources(self.is_scaled)]
                yield from enumerate(t.feature_values(sources, self.is_scaled, counts), start)
                continue
            parts, row = self._numbers(span, read, mapped), matrix[self._places[start]]
            if not (shortcut and shortcut.fill(row, parts)):
                out = row if spare is None else spare
                values = parts[0] if len(parts) == 1 else np.concatenate(parts, out=out)
                yield start, values if self.is_scaled else mapped.scale(values, out)

    def _write(
        self, index: int, values: np.ndarray, matrix: np.ndarray, spare: np.ndarray | None
    ) -> np.ndarray | None:
        """Fill and condition a feature in float64. Gives where values were missing, if any were."""
        feature, row = self.columns[index], matrix[self._places[index]]
        if feature.cardinality:
            row[:] = values
            return None
        scaled, missing = row if spare is None else spare, None
        scaled[:] = values  # NumPy copies nothing if they are there already
        if not (is_finite := np.isfinite(scaled)).all():
            missing = ~is_finite
            scaled[missing] = feature.stand_in
        if self.is_conditioned and feature.conditioning:
            feature.conditioning.apply(scaled, scaled)
        if scaled is not row:
            row[:] = scaled
        return missing
