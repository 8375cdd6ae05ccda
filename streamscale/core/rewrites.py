"""What the engine and frames know of a transform: some columns in, some columns out."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.arrays import ValueMap
from streamscale.core.distinct import Distinct
from streamscale.core.errors import SchemaError

Item = TypeVar("Item")
Change = tuple[str, bool, dict[str, Item]]  # the first input, whether it is kept, and the outputs


class Rewrite(Protocol):
    """Each row of the outputs depends on that row of the inputs alone, which are always raw.

    The outputs stand where the first input stands: in its place or, if it is kept, after it. The
    other inputs are only read, and may be partition keys. With no outputs, it drops its input.
    """

    @property
    def inputs(self) -> tuple[str, ...]: ...

    @property
    def outputs(self) -> Sequence[pa.Field]: ...

    @property
    def keeps_input(self) -> bool: ...

    @property
    def value_map(self) -> ValueMap | None:
        """The same rewrite, if it maps one number to one, so that pages need not be decoded."""

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> Sequence[pa.Array]:
        """The reference, which every faster route must equal. It may count things for the user."""


class Mapped(NamedTuple):
    """A column of numbers, replaced by their images."""

    name: str
    value_map: ValueMap

    @property
    def inputs(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def outputs(self) -> Sequence[pa.Field]:
        return [pa.field(self.name, self.value_map.type)]

    @property
    def keeps_input(self) -> bool:
        return False

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> Sequence[pa.Array]:
        return [arrays.map_array(columns[0], self.value_map)]


class Computed(NamedTuple):
    """Any function of whole columns. Its results are cast to the outputs' types."""

    inputs: tuple[str, ...]
    outputs: Sequence[pa.Field]
    keeps_input: bool
    function: Callable[[Sequence[pa.Array], Counter[str]], Sequence[pa.Array]]
    value_map: None = None

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> Sequence[pa.Array]:
        made = zip(self.function(columns, counts), self.outputs, strict=True)
        return [one if one.type == field.type else one.cast(field.type) for one, field in made]


class Keyed(NamedTuple):
    """A column of numbers, replaced by their images under the map that its row's keys choose."""

    inputs: tuple[str, ...]  # the column, and then the keys
    outputs: Sequence[pa.Field]  # one
    codes: Callable[[Sequence[pa.Array]], np.ndarray]  # each row's group, from its keys
    function: Callable[[pa.Array, np.ndarray, Counter[str]], pa.Array]  # of the column and those
    # The map for one row of keys, and whether `apply` counts anything of such rows.
    choose: Callable[[Sequence[pa.Array]], tuple[ValueMap, bool]]
    keeps_input: bool = False
    value_map: None = None

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> Sequence[pa.Array]:
        return [self.function(columns[0], self.codes(columns[1:]), counts)]


class Recoded(NamedTuple):
    """A column replaced by a number for each distinct value, so that a dictionary can be."""

    inputs: tuple[str, ...]
    outputs: Sequence[pa.Field]  # one, which has no nulls
    keeps_input: bool
    cardinality: int
    codes: Callable[[pa.Array], np.ndarray]  # of each entry, and then of null
    table: np.ndarray | None  # the output for each code, if not the code itself
    tally: Callable[[np.ndarray, Counter[str], np.ndarray | None], None]  # codes, and their rows
    value_map: None = None

    def values(self, codes: np.ndarray) -> np.ndarray:
        values = codes if self.table is None else self.table.take(codes)
        return values.astype(arrays.DTYPES[self.outputs[0].type], copy=False)

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str], /) -> Sequence[pa.Array]:
        entries, indices = Distinct.of(columns[0])
        self.tally(codes := self.codes(entries).take(indices), counts, None)
        return [arrays.from_numpy(self.values(codes))]


def _nothing(columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
    return ()


def dropped(name: str) -> Rewrite:
    """A rewrite that removes a column."""
    return Computed((name,), (), False, _nothing)


def arrange(columns: Mapping[str, Item], changes: Iterable[Change[Item]]) -> dict[str, Item]:
    """A table's columns after some rewrites, in the order that `Rewrite` describes."""
    groups = {name: [(name, column)] for name, column in columns.items()}
    for name, keeps_input, outputs in changes:
        group = groups[name]
        groups[name] = [*group, *outputs.items()] if keeps_input else [*outputs.items(), *group[1:]]
    arranged: dict[str, Item] = {}
    for name, column in (pair for group in groups.values() for pair in group):
        if name in arranged:
            raise SchemaError(f"The scaler adds a column {name!r}, which the data has. Rename it.")
        arranged[name] = column
    return arranged
