"""Many columns' or groups' linear and logarithmic transforms, applied as one."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from streamscale.transforms.log import LogMap
from streamscale.transforms.maps import from_signed_logs, signed_logs
from streamscale.transforms.number import NumberTransform


class VectorMap(NamedTuple):
    """The steps of `NumberTransform.scale`, with an array for each parameter.

    `codes` gives each value's place in those, or one for all. Without it, their last axis does.
    """

    centre: np.ndarray
    divisor: np.ndarray
    low: np.ndarray | None = None
    high: np.ndarray | None = None
    fill: np.ndarray | None = None
    stretch: float = 1.0
    floor: float = 0.0
    takes_logs: bool = False

    @classmethod
    def of(cls, parts: Sequence[NumberTransform]) -> "VectorMap | None":
        """Of transforms that were fitted alike, if their maps allow it. Origins are left out."""
        found = [t.map.line if isinstance(t.map, LogMap) else t.map.affine for t in parts]
        if len(lines := [line for line in found if line]) < len(parts):
            return None
        first = parts[0]
        centre, divisor = np.array([(line.centre, line.divisor) for line in lines]).T.copy()
        low, high = np.array([t.clip for t in parts]).T.copy() if first.clip else (None, None)
        fill = None if first.fill is None else np.array([t.fill for t in parts])
        shared = lines[0].stretch, lines[0].floor, isinstance(first.map, LogMap)
        return cls(centre, divisor, low, high, fill, *shared)

    def tiled(self, rows: int) -> "VectorMap":
        """For a matrix of just so many rows, which NumPy then takes as one long row."""
        parameters: Any = (np.tile(p, (rows, 1)) if isinstance(p, np.ndarray) else p for p in self)
        return VectorMap(*parameters)

    def apply(self, values: np.ndarray, codes: np.ndarray | int | None = None) -> np.ndarray:
        if self.low is not None and self.high is not None:
            values = np.clip(values, _at(self.low, codes), _at(self.high, codes))
        if self.fill is not None and values.dtype.kind == "f":
            values = np.where(np.isnan(values), _at(self.fill, codes), values)
        if self.takes_logs:
            values = signed_logs(values)
        scaled = np.subtract(values, _at(self.centre, codes), dtype=np.float64)
        scaled /= _at(self.divisor, codes)
        if self.stretch != 1 or self.floor:
            scaled *= self.stretch
            scaled += self.floor
        return scaled

    def invert(self, scaled: np.ndarray, codes: np.ndarray | int | None = None) -> np.ndarray:
        values = np.subtract(scaled, self.floor, dtype=np.float64)
        values /= self.stretch
        values *= _at(self.divisor, codes)
        values += _at(self.centre, codes)
        return from_signed_logs(values) if self.takes_logs else values


def _at(parameter: np.ndarray, codes: np.ndarray | int | None) -> np.ndarray:
    return parameter if codes is None else parameter.take(codes, mode="wrap")
