"""A boolean column that says where another was null or NaN."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import Distinct
from streamscale.statistics.summary import Summary
from streamscale.transforms.base import Feature, FitData, Transform
from streamscale.transforms.maps import Linear
from streamscale.transforms.sql_text import sql_column


def _is_missing(column: pa.Array) -> np.ndarray:
    if pa.types.is_dictionary(column.type):
        entries, indices = Distinct.of(column)
        return np.append(_is_missing(entries), True).take(indices)
    is_null = ~arrays.validity(column)
    if pa.types.is_floating(column.type):
        is_null |= np.isnan(arrays.slots(column))
    return is_null


@dataclass(frozen=True)
class MissingFlag(Transform):
    is_number: bool  # to the scaler, so that it must be one
    is_float: bool = False  # though not scaled, so that SQL must look for NaN in it too

    keeps_input = merges = True

    @classmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        is_float = data.raw_types.get(name, "").startswith("float")
        return cls(name, method, name in data.summaries, is_float and name not in data.summaries)

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        flags = (self, *others)
        is_number, is_float = any(f.is_number for f in flags), any(f.is_float for f in flags)
        return replace(self, is_number=is_number, is_float=is_float)

    @property
    def outputs(self) -> tuple[str, ...]:
        return (f"{self.name}_missing",)

    def read_type(self, name: str, kind: pa.DataType, where: str) -> pa.DataType:
        is_number = self.is_number or name != self.name
        return super().read_type(name, kind, where) if is_number else kind

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        return [pa.bool_()]

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return [arrays.from_numpy(_is_missing(columns[0]))]

    def describe_features(self) -> Sequence[Feature]:
        return [Feature(affine=Linear())]

    def sql(self, for_model: bool) -> Sequence[str]:
        yes, no = ("1", "0") if for_model else ("TRUE", "FALSE")
        if not (self.is_number or self.is_float):
            return [f"CASE WHEN {sql_column(self.name)} IS NULL THEN {yes} ELSE {no} END"]
        raw = f"CAST({sql_column(self.name)} AS DOUBLE PRECISION)"
        present = f"WHEN {raw} - {raw} = 0 THEN {no} WHEN 1 / {raw} = 0 THEN {no}"
        return [f"CASE {present} ELSE {yes} END"]

    def to_dict(self) -> dict[str, Any]:
        return {k: v for k, v in super().to_dict().items() if k != "is_float" or v}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        if not isinstance(stored["name"], str) or not isinstance(stored["is_number"], bool):
            raise ValueError("a flag is malformed")
        return super().from_dict(stored, summaries)

    def identity(self) -> object:
        return [self.name, self.method]
