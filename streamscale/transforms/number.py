"""The transforms that offer a value map: one number in, one number out."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import DTYPES, less, map_array
from streamscale.core.errors import InputError
from streamscale.core.rewrites import Mapped, Rewrite
from streamscale.options import FitOptions
from streamscale.statistics.outliers import Outliers
from streamscale.statistics.stored import summary_from_dict, summary_to_dict
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import Unknown, finite, known_keys
from streamscale.transforms.base import Feature, FitData, Transform, scaled_type
from streamscale.transforms.maps import Linear, Map
from streamscale.transforms.registry import transform_class
from streamscale.transforms.sql_text import sql_column, sql_number
from streamscale.transforms.value_maps import Forward, Inverse

if TYPE_CHECKING:
    from streamscale.statistics.moment_table import MomentTable

OUTLIER_ADVICE = (
    "If that is a code for missing, make it null, as --missing does in CSV; if not, try "
    "--clip-quantiles, at 0.01 and 0.99, or --method log"
)
_EPSILON = {"float32": 2.0**-24, "float64": 2.0**-53}  # the relative error of one rounding
_MOST_NOISE = 2.0**-10  # around a large offset, wider steps are data, though they are the last bits


Quantiles = Mapping[float, np.ndarray]  # by fraction, each group's
Lines = tuple[np.ndarray, np.ndarray]  # each group's centre and divisor


def rounding_noise(size: Any, raw_type: str) -> Any:
    """How far a few roundings can move a number of this absolute value."""
    return 8 * _EPSILON.get(raw_type, 0.0) * size


def is_noise(low: Any, high: Any, raw_type: str) -> Any:
    """Whether two values differ by no more than rounding does, as 0.3 and 0.1 + 0.2 do.

    It takes arrays too.
    """
    gap = high - low
    is_small = (gap <= rounding_noise(-low, raw_type)) | (gap <= rounding_noise(high, raw_type))
    return is_small & (gap <= _MOST_NOISE)


def is_constant(summary: Summary, raw_type: str) -> bool:
    moments = summary.exact.moments
    return is_noise(moments.min, moments.max, raw_type)


@cache
def raw_type_name(kind: pa.DataType) -> str:
    """The type that the inverse gives back. Decimals come back as float64."""
    return "float32" if kind == pa.float16() else DTYPES.get(kind, np.dtype(np.float64)).name


@dataclass(frozen=True)
class NumberTransform(Transform):
    """Clips, fills, and then applies a `Map`. A method of this kind need only write `fit_map`."""

    map: Map
    raw_type: str
    summary: Summary = field(compare=False, repr=False)  # of the training column
    clip: tuple[float, float] | None = None  # in raw units less the origin, as is `fill`
    fill: float | None = None
    held: Summary | None = field(default=None, compare=False, repr=False)  # see `basis`
    outliers: Outliers | None = field(default=None, compare=False, repr=False)

    merges = True
    map_type: ClassVar[type[Map]] = Linear  # what `fit_map` gives, if not a `Linear`
    takes_origin: ClassVar[bool] = True  # subtracting a number first changes no result
    gives_z_scores: ClassVar[bool] = False
    keeps_units: ClassVar[bool] = False
    set_by_extremes: ClassVar[bool] = False  # so that one outlier crushes the other values
    resists_outliers: ClassVar[bool] = False
    group_fractions: ClassVar[tuple[float, ...]] = ()  # the quantiles that `fit_lines` needs
    saturates: ClassVar[bool] = False  # values beyond the training range come back as its ends

    @classmethod
    @abstractmethod
    def fit_map(cls, summary: Summary, options: FitOptions, raw_type: str) -> Map:
        """The map for a column with these statistics."""

    def fit_lines(self, table: "MomentTable", quantiles: Quantiles, options: FitOptions) -> Lines:
        """As `fit_map`, for every group at once. The caller mends a divisor of 0."""
        raise NotImplementedError

    @classmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        summary, options, raw_type = data.summaries[name], data.options, data.raw_types[name]
        origin, fill = summary.origin if cls.takes_origin else 0, options.fill_of(name)
        mapping = cls.fit_map(summary.exact if origin else summary, options, raw_type)
        moved = summary.less(origin)
        if isinstance(fill, str):
            fill = moved.moments.mean if fill == "mean" else moved.quantiles(0.5)[0]
        elif fill is not None:
            fill -= origin
        clips = options.clip or options.clip_quantiles
        clip = (moved.moments.min, moved.moments.max) if clips else None
        mapping = replace(mapping, origin=origin) if origin else mapping
        return cls(name, method, mapping, raw_type, summary, clip, fill)

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        if self.held:
            raise InputError(
                f"--clip-quantiles ({self.name!r}) does not merge, since each fit held its values "
                "within other bounds. Fit all the data at once."
            )
        return super().merged(others, data)

    @property
    def basis(self) -> Summary:
        """The summary that it was fitted to: of the training column, after --clip-quantiles."""
        return self.held or self.summary

    @property
    def origin(self) -> int:
        """What is subtracted from the values before they become float64. Nearly always 0."""
        return self.map.origin

    @cached_property
    def mean(self) -> float:
        """The training mean, less the origin."""
        return self.basis.less(self.origin).moments.mean

    @cached_property
    def stand_in(self) -> float:
        """What a model takes for a value that is still missing or infinite: the mean, scaled."""
        return float(self.map.apply(np.array([self.mean]))[0])

    @property
    def is_constant(self) -> bool:
        """Whether it scales a column whose training values were all the same."""
        return not self.keeps_input and is_constant(self.basis, self.raw_type)

    @property
    def suffers_outliers(self) -> bool:
        """Whether a few far values would spoil its scaling."""
        return not (self.resists_outliers or self.held or self.keeps_input)

    @property
    def affine(self) -> Linear | None:
        """The whole transform as a straight line, if it is one and has no origin."""
        return self.map.affine if not (self.clip or self.origin) and self.fill is None else None

    def scale(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Clip, fill and map values from which the origin was subtracted. Null is NaN here."""
        if self.clip is not None:
            values = np.clip(values.astype(np.float64, copy=False), *self.clip)
        if self.fill is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), np.float64(self.fill), values)
        return self.map.apply(values, out)

    def to_scaled(self, *values: float) -> np.ndarray:
        """A few raw values in scaled units, as the data's would be."""
        return self.scale(less(np.array(values), self.origin))

    def to_raw(self, scaled: np.ndarray) -> np.ndarray:
        """Scaled values in raw units, as float64."""
        values = self.map.invert(scaled)
        return less(values, -self.origin) if self.origin else values

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return [map_array(columns[0], Forward(self, pa.float64(), self.origin))]

    def for_tasks(self) -> Self:
        """Without the sketches, which only a fit needs and which dwarf the rest."""
        if self.summary.sketch is None:
            return self
        held = self.held and self.held.without_sketch()
        return replace(self, summary=self.summary.without_sketch(), held=held)

    def rewrite(self, kind: pa.DataType, dtype: str | None) -> Rewrite:
        return Mapped(self.name, Forward(self.for_tasks(), scaled_type(kind, dtype), self.origin))

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        return [Mapped(self.name, self.inverse_map(marked_type, dtype))]

    def inverse_map(
        self, marked_type: str | None, dtype: str | None, fractional: bool = False
    ) -> Inverse:
        """The inverse. `fractional` says that a fill or a clip put fractions among integers."""
        kind = pa.type_for_alias(dtype or marked_type or self.raw_type)
        fractional |= any(value % 1 for value in (self.fill or 0, *(self.clip or ())))
        fractional |= self.saturates and self.raw_type.startswith("float")
        # With an origin, float64 would lose far more than a fill's fraction.
        if fractional and not self.origin and pa.types.is_integer(kind):
            kind = pa.float64()
        return Inverse(self.for_tasks(), kind, fractional or marked_type is not None)

    def unscaled(self) -> "NumberTransform":
        """The transform that clips and fills as this one does, but keeps raw units."""
        if self.keeps_input:
            return self
        same, kind = Linear(float(-self.origin), origin=self.origin), _number_class("none")
        kept = self.raw_type, self.summary, self.clip, self.fill, self.held
        return kind(self.name, "none", same, *kept)

    def describe_features(self) -> Sequence[Feature]:
        line, conditioning = self.map.affine, None
        if line and not self.gives_z_scores:
            std = 0.0 if self.is_constant else self.basis.moments.std(0) or 0.0
            conditioning = Linear(self.stand_in, std * line.stretch / line.divisor or 1.0)
        if line and self.origin:  # only for reading, so the sum may round
            line = replace(line, centre=line.centre + self.origin, origin=0)
        return [Feature(self.stand_in, conditioning, line)]

    def sql_input(self) -> str:
        """The column less its origin, which is a decimal so that no integer type overflows."""
        digits = max(len(str(abs(self.origin))), 20)
        origin = f" - CAST('{self.origin}' AS DECIMAL({digits}, 0))" if self.origin else ""
        return sql_column(self.name) + origin

    def sql(self, for_model: bool) -> Sequence[str]:
        value = raw = usual = f"CAST({self.sql_input()} AS DOUBLE PRECISION)"
        if self.clip or self.fill is not None or for_model:
            infinite = sql_number(self.mean) if for_model else raw
            missing = infinite if self.fill is None else sql_number(self.fill)
            if self.clip:
                low, high = map(sql_number, self.clip)
                bounded = f"WHEN {raw} < {low} THEN {low} WHEN {raw} > {high} THEN {high}"
                usual = infinite = f"CASE {bounded} ELSE {raw} END"
            # Engines disagree on how to test for NaN; x - x = 0 and 1 / x = 0 mean the same in all.
            when_infinite = f" WHEN 1 / {raw} = 0 THEN {infinite}" * (infinite != missing)
            value = f"CASE WHEN {raw} - {raw} = 0 THEN {usual}{when_infinite} ELSE {missing} END"
        return [scaled] if (scaled := self.map.sql(value)) else super().sql(for_model)

    def warnings(self) -> list[str]:
        if self.is_constant and not is_constant(self.summary, self.raw_type):
            return ["Made constant by --clip-quantiles, so give wider ones or --exclude"]
        if self.outliers:
            return [f"{self.outliers}. {OUTLIER_ADVICE}"]
        return ["Constant, so divided by 1"] * self.is_constant

    def to_dict(self) -> dict[str, Any]:
        head = {"name": self.name, "method": self.method, "raw_type": self.raw_type}
        stored = head | {"map": self.map.to_dict(), "clip": self.clip, "fill": self.fill}
        if self.held:
            moments = Summary(self.held.exact.moments).plus(self.held.origin)
            stored["held"] = summary_to_dict(moments)
        return stored | {"outliers": self.outliers._asdict()} if self.outliers else stored

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        known_keys(
            stored, ("name", "method", "raw_type", "map", "clip", "fill", "held", "outliers")
        )
        name, kind = stored["name"], stored["map"]["kind"]
        if kind not in (Linear.kind, cls.map_type.kind):
            raise Unknown(f"the map {kind!r}")
        mapping = (Linear if kind == Linear.kind else cls.map_type).from_dict(stored["map"])
        raw_type = DTYPES[pa.type_for_alias(stored["raw_type"])].name
        clip = stored["clip"] and (finite(stored["clip"][0]), finite(stored["clip"][1]))
        fill = None if stored["fill"] is None else finite(stored["fill"])
        held = summary_from_dict(stored["held"]) if "held" in stored else None
        outliers = Outliers.from_dict(stored["outliers"]) if "outliers" in stored else None
        found = summaries[name], clip, fill, held, outliers
        return cls(name, stored["method"], mapping, raw_type, *found)

    def identity(self) -> object:
        return [self.map.to_dict(), self.clip, self.fill]


def _number_class(method: str) -> type[NumberTransform]:
    if not issubclass(kind := transform_class(method), NumberTransform):
        raise ValueError(f"the method {method!r} does not scale numbers")
    return kind


def number_from_dict(
    stored: Mapping[str, Any], summaries: Mapping[str, Summary]
) -> NumberTransform:
    """A transform that is stored within another."""
    return _number_class(stored["method"]).from_dict(stored, summaries)
