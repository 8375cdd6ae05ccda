"""--encode hash: 1 + CRC-32(level) mod the number of buckets. Stored scalers rely on this hash."""

from collections.abc import Iterator, Sequence
from typing import Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.options import FitOptions
from streamscale.sources.identity import spelled
from streamscale.statistics.levels import LevelTally, checksums
from streamscale.transforms.encoder import MISSING, Column, Encoder, counts_by_code

BUCKETS = 1 << 16


def _hashed(levels: pa.Array, buckets: int) -> np.ndarray:
    codes = np.zeros(len(levels), np.int32)
    codes[arrays.validity(levels)] = 1 + checksums(levels.drop_null()) % buckets
    return codes


class Hashed(Encoder):
    @classmethod
    def keys(cls, column: Column, options: FitOptions, values: pa.Array) -> pa.Array:
        codes = _hashed(spelled(values), options.buckets or BUCKETS)
        return arrays.from_numpy(codes, codes != MISSING)

    @classmethod
    def from_counts(
        cls, column: Column, options: FitOptions, rows: int, tallies: Iterator[LevelTally]
    ) -> Self:
        """The tallies hold codes or, where it mattered how many they are, the levels."""
        coded = (
            t._replace(keys=cls.keys(column, options, t.keys)) if t.keys.type == pa.binary() else t
            for t in tallies
        )
        counts = counts_by_code((options.buckets or BUCKETS) + 1, rows, coded)
        return cls(column.name, "hash", *column[1:], (), counts)

    def entry_codes(self, entries: pa.Array) -> np.ndarray:
        return _hashed(self.spelled(entries), len(self.counts) - 1)

    def _may_be_raw(self, sample: pa.Array) -> bool:
        """Any value finds a bucket, but numbers are not the text that training had."""
        return self.raw_type != "string" or arrays.is_text(sample.type)

    def _luck(self, sample: pa.Array) -> float:
        return float(np.mean(self.counts[1:] > 0)) * self._may_be_raw(sample)

    def _known_share(self, sample: pa.Array) -> float:
        return super()._known_share(sample) if self._may_be_raw(sample) else 0.0

    def level_names(self, feature: str, codes: np.ndarray) -> Sequence[str]:
        return ["(missing)" if code == MISSING else f"bucket {code}" for code in codes.tolist()]
