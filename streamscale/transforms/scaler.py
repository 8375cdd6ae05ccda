"""The scaler: training statistics, and the transforms that were fitted to them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from streamscale.core.display import Table, Tabular
from streamscale.core.errors import InputError, UsageError
from streamscale.options import FitOptions, WriteOptions, matches
from streamscale.options.typecheck import conformed
from streamscale.statistics.stored import summary_from_dict, summary_to_dict
from streamscale.statistics.summary import Summary
from streamscale.storage import documents
from streamscale.storage.documents import Address, known_keys
from streamscale.transforms.base import FitData, Transform
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.registry import transform_class

if TYPE_CHECKING:
    from streamscale.statistics.description import ColumnStatistics, Description

NO_VALUE = "no usable value"
_KEYS = (
    "rows",
    "settings",
    "transforms",
    "columns",
    "left",
    "left_types",
    "sources",
    "tables",
    "units",
    "labels",
)
_TABLE_KEYS = ("format", "location", "version")


@dataclass(frozen=True, eq=False, repr=False)
class Scaler(Fitted, Tabular):
    """Made by `streamscale.fit`, `streamscale.merge` or `Scaler.load`. It never changes."""

    rows: int
    fitting: FitOptions
    _summaries: Mapping[str, Summary]  # of columns without a usable value too, which may merge
    _left: Mapping[str, str]
    _left_types: Mapping[str, str]
    sources: tuple[str, ...]  # fingerprints of the data, so that none is merged twice
    # The format, location and version of each Delta or Iceberg table that it was fitted on
    tables: tuple[Mapping[str, str | int], ...] = field(default=(), kw_only=True)
    # The unit or currency sign that stood beside a column's numbers in CSV
    units: Mapping[str, str] = field(default_factory=dict, kw_only=True)
    # For a target of text, its labels in the order of their numbers
    labels: Mapping[str, tuple[str, ...]] = field(default_factory=dict, kw_only=True)
    # The columns that --encode could have taken. Only the fit knows them; a file does not.
    unencoded: tuple[str, ...] = field(default=(), kw_only=True)

    @classmethod
    def of(
        cls,
        transforms: Iterable[Transform],
        data: FitData,
        left: Mapping[str, str],
        left_types: Mapping[str, str],
        sources: tuple[str, ...],
    ) -> "Scaler":
        """`left` gives the reasons to leave columns alone, which a transform overrules."""
        transforms = tuple(transforms)
        left = {**left, **{n: NO_VALUE for n, s in data.summaries.items() if not s.moments.count}}
        left |= {t.name: t.method for t in transforms if not t.outputs}
        left |= {t.name: "kept beside its encoding" for t in transforms if t.level_summary()}
        changed = {t.name for t in transforms if not t.keeps_input}
        left = {name: reason for name, reason in left.items() if name not in changed}
        left_types = {name: kind for name, kind in left_types.items() if name not in changed}
        return cls(transforms, data.rows, data.options, data.summaries, left, left_types, sources)

    def unscaled(self) -> "Scaler":
        """The same features, with numbers left in their raw units."""
        options = replace(self.fitting, method=("none",), range=None)
        return replace(
            self, fitting=options, transforms=tuple(t.unscaled() for t in self.transforms)
        )

    def for_target(self, target: str | None) -> "Scaler":
        """The scaler without the target as a feature, where that changes nothing about scaling."""
        if target is None or target not in self.columns or self.columns[target].outputs:
            return self
        transforms = tuple(t for t in self.transforms if t is not self.columns[target])
        summaries = {name: summary for name, summary in self._summaries.items() if name != target}
        left = {**self._left, target: "target"}
        return replace(self, transforms=transforms, _summaries=summaries, _left=left)

    @property
    def numeric_inputs(self) -> tuple[str, ...]:
        """Those of `inputs` that must hold numbers."""
        return tuple(name for name in self.inputs if name in self._summaries)

    @property
    def left(self) -> Mapping[str, str]:
        """The training data's other columns, each with the reason."""
        return MappingProxyType(self._left)

    @property
    def left_types(self) -> Mapping[str, str]:
        """The Arrow types in which to read the CSV columns that it leaves alone or encodes."""
        return MappingProxyType({**self._left_types, **self.input_types})

    @cached_property
    def input_types(self) -> dict[str, str]:
        """The Arrow types in which CSV must give its encoded columns, text keys and text labels."""
        keys = {key for t in self.transforms for key in t.inputs[1:]}
        texts = {n: kind for n, kind in self._left_types.items() if n in keys and kind == "string"}
        texts |= dict.fromkeys(self.labels, "string")
        return texts | {t.name: kind for t in self.transforms if (kind := t.csv_type)}

    def types_with(self, kept: Sequence[str]) -> dict[str, str]:
        """`input_types`, and those of the other columns that match these names or globs."""
        return {
            n: kind for n, kind in self._left_types.items() if matches(n, kept)
        } | self.input_types

    @property
    def summaries(self) -> Mapping[str, Summary]:
        """Each numeric column's statistics, in the form that merges."""
        return MappingProxyType(self._summaries)

    @property
    def statistics(self) -> "Mapping[str, ColumnStatistics]":
        """Each numeric column's counts, mean, standard deviation, minimum and maximum."""
        return MappingProxyType(self.description.columns)

    @cached_property
    def description(self) -> "Description":
        from streamscale.statistics.description import Description

        methods = {t.name: t.method for t in reversed(self.transforms)}
        ddof = self.fitting.ddof
        levels = {t.name: found for t in self.transforms if (found := t.level_summary())}
        summaries, left = dict(self._summaries), dict(self._left)
        return Description(self.rows, summaries, ddof, left, methods, categories=levels)

    def check_units(self, units: Mapping[str, str], where: str, fitted: str = "the scaler") -> None:
        """Refuse numbers in other units than the training data's, since none is converted."""
        for name, unit in self.units.items():
            if units.get(name, unit) != unit:
                raise InputError(
                    f"Column {name!r} is in {units[name]} in {where}, but {fitted} was fitted on "
                    f"{unit}. Convert the column to {unit}."
                )

    def transform(
        self,
        data: Any,
        *,
        inverse: bool = False,
        dtype: str | None = None,
        already_scaled: bool = False,
        raw: bool = False,
    ) -> Any:
        """Scale a frame, table, array, stream or Dask collection, and give back the same kind.

        `already_scaled` and `raw` say which the data is, where its mark or values mislead.
        """
        from streamscale.transforms.in_memory import FrameScaler

        if isinstance(data, Address):
            raise UsageError("Scale files with streamscale.transform(path, scaler, out=...).")
        if dtype is not None:
            dtype = WriteOptions(conformed("dtype", dtype, str)).dtype
        return FrameScaler(self, inverse, dtype, raw, already_scaled)(data)

    def inverse_transform(
        self, data: Any, *, dtype: str | None = None, already_scaled: bool = False
    ) -> Any:
        """Turn scaled data back into raw data of the same kind."""
        return self.transform(data, inverse=True, dtype=dtype, already_scaled=already_scaled)

    def to_dict(self) -> dict[str, Any]:
        """The content of a scaler file. A column's value map stands among its statistics."""
        columns = {name: summary_to_dict(s) for name, s in self._summaries.items()}
        for name, transform in self.value_maps.items():
            columns[name] = {k: v for k, v in transform.to_dict().items() if k != "name"} | columns[
                name
            ]
        maps = self.value_maps
        optional = {"tables": list(map(dict, self.tables)), "units": dict(self.units)}
        optional["labels"] = {name: list(labels) for name, labels in self.labels.items()}
        return {
            "rows": self.rows,
            "settings": dict(vars(self.fitting)),
            "transforms": [
                t.name if maps.get(t.name) is t else t.to_dict() for t in self.transforms
            ],
            "columns": columns,
            "left": dict(self._left),
            "left_types": dict(self._left_types),
            "sources": self.sources,
        } | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Scaler":
        """The reader of scaler files, of every format version."""
        columns = {name: dict(column) for name, column in stored["columns"].items()}
        first_version = {
            "left_types": {},
            "transforms": [n for n, c in columns.items() if c["moments"]],
        }
        stored = known_keys(first_version | dict(stored), _KEYS)

        def value_map(name: str) -> dict[str, Any]:
            keys = columns[name].keys() - summary_to_dict(Summary()).keys()
            return {key: columns[name].pop(key) for key in keys - {"origin"}} | {"name": name}

        listed = [value_map(one) if isinstance(one, str) else one for one in stored["transforms"]]
        summaries = {name: summary_from_dict(column) for name, column in columns.items()}
        methods = ((transform_class(one["method"]), one) for one in listed)
        transforms = tuple(method.from_dict(one, summaries) for method, one in methods)
        if not transforms:
            raise ValueError("it has no columns")
        options = FitOptions(**known_keys(stored["settings"], vars(FitOptions())))
        types = {name: str(pa.type_for_alias(kind)) for name, kind in stored["left_types"].items()}
        left, sources = dict(stored["left"]), tuple(map(str, stored["sources"]))
        tables = tuple(dict(known_keys(table, _TABLE_KEYS)) for table in stored.get("tables", ()))
        rows, units = int(stored["rows"]), dict(stored.get("units", {}))
        labels = {name: tuple(map(str, found)) for name, found in stored.get("labels", {}).items()}
        scaler = cls(transforms, rows, options, summaries, left, types, sources)
        return replace(scaler, tables=tables, units=units, labels=labels)

    def save(self, path: Address) -> None:
        """Write the scaler as JSON, atomically."""
        documents.save(path, "scaler", self.to_dict())

    @classmethod
    def load(cls, path: Address) -> "Scaler":
        """Read a file that `save`, `fit` or `run` wrote."""
        return documents.load(path, {"scaler": cls.from_dict})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Scaler) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(self.fingerprint)

    def __repr__(self) -> str:
        return f"<Scaler of {len(self._described):,} columns, fitted on {self.rows:,} rows>"

    def table(self) -> Table:
        return self.description.table()


def as_scaler(scaler: Scaler | Address) -> Scaler:
    return scaler if isinstance(scaler, Scaler) else Scaler.load(scaler)
