"""--encode onehot: a 0/1 column for each kept level, then one for others and one for missing."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.transforms.encoder import MISSING, OTHER, Namer
from streamscale.transforms.vocabulary import FIRST_LEVEL, Vocabulary, as_texts

_LEVEL_CHARACTERS = 48


def _as_name(text: str) -> str:
    """Letters, digits and _ only, which Spark, XGBoost and LightGBM all accept."""
    return re.sub(r"\W", "_", text)


class OneHot(Vocabulary):
    most_levels = 256

    def named(self, unique: Namer) -> Self:
        prefix = _as_name(self.name)
        last = unique(f"{prefix}_other"), unique(f"{prefix}_missing")
        levels = (_as_name(level[:_LEVEL_CHARACTERS]) or "empty" for level in as_texts(self.levels))
        return replace(self, names=(*(unique(f"{prefix}_{level}") for level in levels), *last))

    @property
    def column_codes(self) -> list[int]:
        """The code that each output stands for."""
        return [*range(FIRST_LEVEL, len(self.counts)), OTHER, MISSING]

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        return [pa.int8()] * len(self.names)

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        codes = self.codes(columns[0], counts)
        return [arrays.from_numpy((codes == code).view(np.int8)) for code in self.column_codes]

    def sql(self, for_model: bool) -> Sequence[str]:
        places = range(len(self.levels))
        others = self.sql_case("0", "1", dict.fromkeys(places, "0"))
        kept = (self.sql_case("0", "0", {place: "1"}) for place in places)
        return [*kept, others, self.sql_case("1", "0", {})]

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        if not is_scaled:
            return super().feature_values(columns, is_scaled, counts)
        codes, ones = np.zeros((2, len(columns[0])), np.int32)
        for name, code, column in zip(self.names, self.column_codes, columns, strict=True):
            rows = np.flatnonzero(self.stored_codes(name, column, 0, 1) != 0)
            codes[rows] = code
            ones[rows] += 1
        if (ones != 1).any():
            raise InputError(
                f"The one-hot columns of {self.name!r} must have a single 1 in each row. Give "
                "them as this scaler wrote them."
            )
        return [codes]
