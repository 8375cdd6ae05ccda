"""A number transform and its inverse as value maps, whose results must fit a column's type."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa

from streamscale.core.arrays import DTYPES, allocate, less
from streamscale.core.errors import InputError
from streamscale.transforms.maps import Map


class Scaling(Protocol):
    """What a value map needs of a `NumberTransform`."""

    @property
    def name(self) -> str: ...

    @property
    def map(self) -> Map: ...

    @property
    def fill(self) -> float | None: ...

    @property
    def origin(self) -> int: ...

    def scale(self, values: np.ndarray, out: np.ndarray | None = None) -> np.ndarray: ...


class NotWhole(InputError):
    """Scaled values that do not go back to integers."""


def _overflow(name: str, kind: pa.DataType) -> InputError:
    way_out = "Check its values" if kind == pa.float64() else "Use --dtype float64"
    return InputError(f"A result in column {name!r} overflows {kind}. {way_out}.")


@contextmanager
def refusing_overflow(name: str, kind: pa.DataType) -> Iterator[None]:
    try:
        with np.errstate(all="ignore", over="raise"):
            yield
    except FloatingPointError:
        raise _overflow(name, kind) from None


class Forward(NamedTuple):
    """A transform as a `ValueMap`."""

    transform: Scaling
    type: pa.DataType
    origin: int = 0  # that is still to be subtracted

    @property
    def fills(self) -> bool:
        return self.transform.fill is not None

    @property
    def from_origin(self) -> "tuple[int, Forward] | None":
        return (self.origin, Forward(self.transform, self.type)) if self.origin else None

    def __call__(self, values: np.ndarray, out: np.ndarray | None = None, /) -> np.ndarray:
        dtype, wide = DTYPES[self.type], None
        if len(values) > 8192:
            out = allocate(len(values), dtype) if out is None else out
            wide = out if dtype == np.float64 else allocate(len(values), np.dtype(np.float64))
        try:
            with np.errstate(all="ignore", over="raise"):
                values = less(values, self.origin) if self.origin else values
                scaled = self.transform.scale(values, wide)
                if out is None or scaled.dtype == dtype:
                    return scaled.astype(dtype, copy=False)
                out[:] = scaled
                return out
        except FloatingPointError:
            raise _overflow(self.transform.name, self.type) from None


class Inverse(NamedTuple):
    """A transform's inverse as a `ValueMap`."""

    transform: Scaling
    type: pa.DataType
    rounds: bool  # to the nearest integer, without checking that it is near
    fills: bool = False
    from_origin: None = None

    def __call__(self, scaled: np.ndarray, out: np.ndarray | None = None, /) -> np.ndarray:
        with refusing_overflow(self.transform.name, self.type):
            return self.typed(self.transform.map.invert(scaled), scaled.dtype)

    def typed(self, values: np.ndarray, scaled_dtype: np.dtype) -> np.ndarray:
        """Add the origin back to raw values, and give them in the column's raw type."""
        dtype, name, origin = DTYPES[self.type], self.transform.name, self.transform.origin
        if dtype.kind == "f" or not len(values):
            return (less(values, -origin) if origin else values).astype(dtype, copy=False)
        whole, limits = np.rint(values), np.iinfo(dtype)
        low, high = float(whole.min()), float(whole.max())
        digits = 1e-6 if scaled_dtype == np.float32 else 1e-13
        tolerance = 0.5 if self.rounds else 1e-4 + digits * max(-low, high)
        if not np.isfinite([low, high]).all() or np.abs(values - whole).max() > tolerance:
            raise NotWhole(
                f"Column {name!r} held integers, but these values do not go back to whole "
                "numbers. Use --dtype float64."
            )
        if int(low) + origin < limits.min or int(high) + origin > limits.max:
            raise _overflow(name, self.type)
        if origin:  # modulo 2⁶⁴, which is exact since the sums are in range
            steps = (np.abs(whole) % 2.0**64).astype(np.uint64)
            return (np.where(whole < 0, -steps, steps) + np.uint64(origin % 2**64)).astype(dtype)
        return whole.astype(dtype)
