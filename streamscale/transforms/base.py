"""What every transform has, and what it may offer besides."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.core.rewrites import Computed, Rewrite, dropped
from streamscale.executors.base import Executor
from streamscale.options import FitOptions
from streamscale.sources.snapshot import Snapshot, number_type
from streamscale.statistics.moments import Moments
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import known_keys
from streamscale.transforms.maps import Linear

if TYPE_CHECKING:
    from streamscale.statistics.description import LevelSummary

_NARROW = (pa.float32().id, pa.float16().id)


class FitData(NamedTuple):
    """What pass one found of the numeric columns, and the options of the fit."""

    rows: int
    summaries: Mapping[str, Summary]
    raw_types: Mapping[str, str]
    options: FitOptions


class Feature(NamedTuple):
    """What a model needs to know of one feature."""

    stand_in: float = 0.0  # replaces a value that is missing or infinite
    conditioning: Linear | None = None  # gives it a z-score, unless it is near one already
    affine: Linear | None = None  # from raw units, in which a coefficient is then shown
    cardinality: int | None = None  # given if the values are codes 0, 1, … and no quantities


@dataclass(frozen=True)
class Transform(ABC):
    """A fitted step from input columns to output columns and model features.

    A method must write `fit` and `apply`. Its dataclass fields are its stored form.
    """

    name: str  # of the first input, where the outputs stand
    method: str

    needs_quantiles: ClassVar[bool] = False  # pass one is to sketch the column
    keeps_input: ClassVar[bool] = False  # the outputs are added, and replace nothing
    takes_lists: ClassVar[bool] = False  # one row's value of its first input is a list
    merges: ClassVar[bool] = False  # it offers `merged`
    inverse_type: ClassVar[pa.DataType | None] = None  # given if it offers `invert`

    @classmethod
    @abstractmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        """The transform of one column, from the statistics of pass one."""

    @classmethod
    def fit_columns(
        cls, names: list[str], method: str, data: FitData, snapshot: Snapshot, executor: Executor
    ) -> Sequence[Self]:
        """Fit all the method's columns. One that needs a further pass makes it here."""
        return [cls.fit(name, method, data) for name in names]

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        """What a fit on the data of all these would give. `data` has the merged statistics."""
        return self.fit(self.name, self.method, data)

    @property
    def inputs(self) -> tuple[str, ...]:
        """The raw columns that it reads. Only the first is ever replaced."""
        return (self.name,)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The columns that it writes."""
        return (self.name,)

    @property
    def features(self) -> tuple[str, ...]:
        """The names of what a model takes from it."""
        return self.outputs

    def named(self, unique: Callable[[str], str]) -> Self:
        """A copy whose outputs are named by `unique`, which turns a name into a free one."""
        return self

    @property
    def csv_type(self) -> str | None:
        """The Arrow type in which to read its input from CSV, if the cells must not decide."""
        return None

    def read_type(self, name: str, kind: pa.DataType, where: str) -> pa.DataType:
        """The type in which to read an input or output that is stored as `kind`, or a refusal."""
        return kind if name in self.inputs[1:] else number_type(name, kind, where)

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        """The outputs' types, for a first input of the type `kind` and the user's --dtype."""
        return [scaled_type(kind, dtype)] * len(self.outputs)

    @abstractmethod
    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        """The outputs for these inputs: the reference that every faster route must equal.

        An input may be empty or dictionary-encoded, and a missing number null or NaN.
        """

    def rewrite(self, kind: pa.DataType, dtype: str | None) -> Rewrite:
        """`apply` with its output types settled, as files and frames take it."""
        fields = list(map(pa.field, self.outputs, self.output_types(kind, dtype)))
        return Computed(self.inputs, fields, self.keeps_input, self.apply)

    def as_written(self, dtype: str | None) -> list[Rewrite]:
        """Rewrites that check and retype its output, for data that is already encoded."""
        return []

    def invert(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        """A list of just the first input, given the outputs and then the other inputs."""
        raise NotImplementedError

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        """What undoes `rewrite`. `marked_type` is the raw type that a scaled file's mark gives."""
        if self.keeps_input:
            return list(map(dropped, self.outputs))
        if (kind := self.inverse_type) is None:
            raise self.refusal("it has no inverse")
        field = pa.field(self.name, scaled_type(kind, dtype) if kind == pa.float64() else kind)
        restored = Computed((*self.outputs, *self.inputs[1:]), [field], False, self.invert)
        return [restored, *map(dropped, self.outputs[1:])]

    def unscaled(self) -> "Transform":
        """The same features, with numbers left in their raw units."""
        return self

    def unclipped(self) -> Self:
        """Where `telltales` are moments: a copy that leaves values outside the training range."""
        return self

    def for_outputs(self) -> Self:
        """A lighter copy for tasks that read only its outputs, and so need no lookup tables."""
        return self

    def describe_features(self) -> Sequence[Feature]:
        """What a model needs to know of each of `features`."""
        return [Feature()] * len(self.features)

    def level_names(self, feature: str, codes: np.ndarray) -> Sequence[str]:
        """For a feature with a cardinality: distinct names of these rising codes, safe to print."""
        raise NotImplementedError

    def level_counts(self, feature: str) -> np.ndarray:
        """For a feature with a cardinality: the training rows of each code."""
        raise NotImplementedError

    def feature_sources(self, is_scaled: bool) -> tuple[str, ...]:
        """The columns of raw or of scaled data that the features come from."""
        return (is_scaled and self.outputs) or self.inputs

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        """Each feature, with NaN for missing, given the columns that `feature_sources` names."""
        return list(map(arrays.with_nans, columns if is_scaled else self.apply(columns, counts)))

    def sql(self, for_model: bool) -> Sequence[str]:
        """An expression over the table `t` for each output or, for a model, each feature."""
        raise self.refusal("only linear ones export to SQL")

    def sql_by_code(self, feature: str, values: Sequence[str]) -> str:
        """For a feature with a cardinality: an expression that gives the value of its code."""
        raise self.refusal("it has no SQL that every engine computes alike")

    def looks_scaled(self, sample: pa.Array) -> bool:
        """Whether a sample of its input is plainly its output instead."""
        return False

    def level_summary(self) -> "LevelSummary | None":
        """What `describe` shows of a column that it encodes."""
        return None

    def training_counts(self) -> Mapping[str, int]:
        """What `apply` would count of the training rows, beyond an encoder's levels."""
        return {}

    @property
    def telltales(self) -> "Sequence[Transform | Moments]":
        """What tells raw from scaled data, for each feature: a value map that is just like it, or
        else the moments of its scaled training values."""
        return ()

    def warnings(self) -> list[str]:
        """What the user should hear of the fit. Columns with the same text share a line."""
        return []

    def refusal(self, reason: str) -> InputError:
        return InputError(f"Column {self.name!r} uses the {self.method} method; {reason}.")

    def to_dict(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.__match_args__}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        return cls(**known_keys(stored, cls.__match_args__))

    def identity(self) -> object:
        """JSON that is equal for transforms which give the same outputs."""
        return self.to_dict()


def scaled_type(raw: pa.DataType, dtype: str | None) -> pa.DataType:
    narrow = dtype == "float32" if dtype else raw.id in _NARROW
    return pa.float32() if narrow else pa.float64()


def read_fields(
    transforms: Iterable[Transform], snapshot: Snapshot, is_scaled: bool = False
) -> dict[str, pa.Field]:
    """The columns that these transforms' features come from, in the types to read them in."""
    readers = {name: t for t in transforms for name in t.feature_sources(is_scaled)}
    fields = dict(zip(readers, snapshot.select(readers), strict=True))
    for name, field in fields.items():
        if (kind := readers[name].read_type(name, field.type, snapshot.name)) != field.type:
            fields[name] = field.with_type(kind)
    return fields
