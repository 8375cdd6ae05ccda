"""An ordered collection of fitted transforms, and what follows from them together."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numpy as np

from streamscale.core.rewrites import arrange
from streamscale.storage.documents import digest
from streamscale.transforms.base import Feature, Transform
from streamscale.transforms.maps import Linear
from streamscale.transforms.number import NumberTransform


@dataclass(frozen=True, eq=False, repr=False)
class Fitted:
    """The part of a `Scaler` that applies to data."""

    transforms: tuple[Transform, ...]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle the fields alone, since the cached read-only mappings do not pickle."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def inputs(self) -> tuple[str, ...]:
        """The raw columns that it reads."""
        return tuple(dict.fromkeys(name for t in self.transforms for name in t.inputs))

    @cached_property
    def list_columns(self) -> frozenset[str]:
        """Those of `inputs` that hold lists."""
        return frozenset(t.name for t in self.transforms if t.takes_lists)

    @cached_property
    def outputs(self) -> tuple[str, ...]:
        """The columns that it writes."""
        return tuple(name for t in self.writers for name in t.outputs)

    @cached_property
    def _described(self) -> list[tuple[str, Transform, Feature]]:
        return [
            (name, t, feature)
            for t in self.transforms
            for name, feature in zip(t.features, t.describe_features(), strict=True)
        ]

    @cached_property
    def columns(self) -> Mapping[str, Transform]:
        """A model's dense features in order, each with its transform. Booleans count."""
        return MappingProxyType({n: t for n, t, f in self._described if f.cardinality is None})

    @cached_property
    def categories(self) -> Mapping[str, Transform]:
        """A model's coded features in order, each with its transform."""
        return MappingProxyType({name: t for name, t, f in self._described if f.cardinality})

    @cached_property
    def cardinalities(self) -> Mapping[str, int]:
        """The number of codes of each coded feature, in order."""
        return MappingProxyType({n: f.cardinality for n, _, f in self._described if f.cardinality})

    @cached_property
    def encoders(self) -> tuple[Transform, ...]:
        """The transforms of --encode."""
        return tuple(t for t in self.transforms if t.level_summary())

    @cached_property
    def scaled(self) -> Mapping[str, Transform]:
        """The columns that it changes, each with its transform. Booleans stay as they are."""
        return MappingProxyType({t.name: t for t in self.transforms if not t.keeps_input})

    @cached_property
    def writers(self) -> tuple[Transform, ...]:
        """The transforms that have outputs."""
        return tuple(t for t in self.transforms if t.outputs)

    @cached_property
    def value_maps(self) -> Mapping[str, NumberTransform]:
        """The transforms that offer a map from one number to one, by column."""
        offered = {t.name: t for t in self.transforms if isinstance(t, NumberTransform)}
        return MappingProxyType(offered)

    @cached_property
    def scaled_numbers(self) -> Mapping[str, NumberTransform]:
        """Those of `value_maps` that change their column, which thus is there raw or scaled."""
        return MappingProxyType({n: t for n, t in self.value_maps.items() if not t.keeps_input})

    @cached_property
    def features(self) -> tuple[Feature, ...]:
        """What a model needs to know of each of `columns`."""
        return tuple(feature for _, _, feature in self._described if feature.cardinality is None)

    @property
    def is_one_to_one(self) -> bool:
        """Whether every transform offers a value map, so that a table keeps its columns."""
        return len(self.value_maps) == len(self.transforms)

    def names_after(self, names: Iterable[str]) -> list[str]:
        """The columns that a table with these has once it is scaled."""
        changes = ((t.name, t.keeps_input, dict.fromkeys(t.outputs)) for t in self.writers)
        return list(arrange(dict.fromkeys(names), changes))

    @cached_property
    def array_columns(self) -> dict[bool, list[str]]:
        """What the columns of an array are taken to be, by whether it is scaled."""
        return {False: list(self.inputs), True: self.names_after(self.inputs)}

    def check_inverse(self) -> None:
        """An inverse needs a transform's other inputs raw, so no transform may scale them."""
        for t in self.scaled.values():
            for name in self.scaled.keys() & t.inputs[1:]:
                raise t.refusal(f"its inverse needs {name!r} raw. Fit with --exclude {name}")

    @cached_property
    def fingerprint(self) -> str:
        """A short text that is equal for scalers that scale alike."""
        return digest({"\0".join(t.outputs): t.identity() for t in self.writers})

    def constant_columns(self) -> list[str]:
        return [name for name, t in self.value_maps.items() if t.is_constant]

    @cached_property
    def matrix_map(self) -> Linear | None:
        """All transforms as one operation on a matrix, if each is a straight line."""
        lines = [line for t in self.value_maps.values() if (line := t.affine)]
        parameters = np.array([(m.centre, m.divisor, m.stretch, m.floor) for m in lines])
        return Linear(*parameters.T.copy()) if len(lines) == len(self.transforms) else None
