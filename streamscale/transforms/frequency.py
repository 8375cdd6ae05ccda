"""--encode frequency: a level's fraction of the training rows."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError
from streamscale.core.rewrites import Rewrite
from streamscale.storage.documents import digest
from streamscale.transforms.base import Feature, Transform, scaled_type
from streamscale.transforms.encoder import OTHER, as_numbers
from streamscale.transforms.maps import Linear
from streamscale.transforms.sql_text import sql_number
from streamscale.transforms.vocabulary import Vocabulary


class Frequency(Vocabulary):
    """Missing counts as a level. An unseen or rare level gives 0."""

    suffix = "frequency"

    @cached_property
    def table(self) -> np.ndarray:
        fractions = self.counts / max(self.counts.sum(), 1)
        fractions[OTHER] = 0
        return fractions

    @property
    def features(self) -> tuple[str, ...]:
        return self.names

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        return [scaled_type(pa.float64(), dtype)]

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return [arrays.from_numpy(self.table.take(self.codes(columns[0], counts)))]

    def describe_features(self) -> Sequence[Feature]:
        shares = self.counts / max(self.counts.sum(), 1)
        mean, seen = float((shares * self.table).sum()), self.table[self.counts > 0]
        std = float(np.sqrt((shares * (self.table - mean) ** 2).sum()))
        if len(seen) and seen.min() == seen.max():  # rounding must not pass for a spread
            mean, std = float(seen[0]), 0.0
        return [Feature(mean, Linear(mean, std or 1.0))]

    def for_outputs(self) -> Self:
        return replace(super().for_outputs(), counts=self.counts)  # which give the mean

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        columns = list(map(as_numbers, columns)) if is_scaled else columns
        if is_scaled and not arrays.is_numeric(arrays.plain_type(columns[0].type)):
            raise InputError(
                f"Column {self.names[0]!r} was taken as encoded, but holds no fractions. Give "
                "data that this scaler wrote or, if it is raw, add --raw."
            )
        return Transform.feature_values(self, columns, is_scaled, counts)

    def sql(self, for_model: bool) -> Sequence[str]:
        return [self.sql_by_code(self.name, list(map(sql_number, self.table.tolist())))]

    def inverse(self, marked_type: str | None, dtype: str | None) -> list[Rewrite]:
        return Transform.inverse(self, marked_type, dtype)

    def identity(self) -> object:
        return [super().identity(), digest(self.counts.tolist())]
