"""What the transforms of --encode share: a column's values become codes, each with a count."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import Distinct, is_flat, value_type
from streamscale.core.errors import InputError, SchemaError
from streamscale.core.rewrites import Computed, Recoded, Rewrite
from streamscale.options import FitOptions
from streamscale.sources import sampling
from streamscale.sources.identity import spelled
from streamscale.sources.needs import TYPED_LEVELS
from streamscale.sources.respelling import as_inferred
from streamscale.statistics.description import LevelSummary
from streamscale.statistics.levels import LevelTally
from streamscale.statistics.summary import Summary
from streamscale.storage.documents import known_keys
from streamscale.transforms.base import Feature, FitData, Transform

MISSING, OTHER = 0, 1  # the codes that stand for no kept level
_TYPED = ("int", "uint", "float", "double", "decimal", "bool", "date", "timestamp")
Namer = Callable[[str], str]  # gives a name like this one that no other column has


class Column(NamedTuple):
    """A training column."""

    name: str
    raw_type: str
    is_key: bool

    @classmethod
    def of(cls, field: pa.Field, is_key: bool) -> "Column":
        kind = value_type(field.type)
        return cls(field.name, "string" if arrays.is_text(kind) else str(kind), is_key)


@dataclass(frozen=True, eq=False, repr=False)
class Encoder(Transform):
    """Its `counts` are the training rows of each code, and its `names` those of its outputs."""

    raw_type: str
    is_key: bool  # a partition key names folders, so it stays beside the outputs
    names: tuple[str, ...]
    counts: np.ndarray

    merges = True
    counted: ClassVar[tuple[tuple[str, int], ...]] = (("missing", MISSING),)
    suffix: ClassVar[str] = "code"  # of the output, where the input stays

    @classmethod
    def fit(cls, name: str, method: str, data: FitData) -> Self:
        raise NotImplementedError("an encoder is fitted by `from_counts`")

    @classmethod
    def keys(cls, column: Column, options: FitOptions, values: pa.Array) -> pa.Array:
        """What to count for each of these values. Null is missing."""
        return spelled(values)

    @classmethod
    @abstractmethod
    def from_counts(
        cls, column: Column, options: FitOptions, rows: int, tallies: Iterator[LevelTally]
    ) -> Self:
        """The encoder, as yet without `names`, from the counts of `keys`."""

    def named(self, unique: Namer) -> Self:
        name = unique(f"{self.name}_{self.suffix}") if self.is_key else self.name
        return replace(self, names=(name,))

    @property
    def column(self) -> Column:
        return Column(self.name, self.raw_type, self.is_key)

    @property
    def keeps_input(self) -> bool:  # type: ignore[override]
        return self.is_key

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.names

    @property
    def features(self) -> tuple[str, ...]:
        return (self.name,)

    @property
    def csv_type(self) -> str | None:
        """Only text is forced, so that a word among numbers is an unseen level and no error."""
        return "string" if self.raw_type == "string" else TYPED_LEVELS if self._was_typed else None

    @property
    def _was_typed(self) -> bool:
        return self.raw_type.startswith(_TYPED)

    def level_counts(self, feature: str) -> np.ndarray:
        return self.counts

    def describe_features(self) -> Sequence[Feature]:
        return [Feature(cardinality=len(self.level_counts(name))) for name in self.features]

    def read_type(self, name: str, kind: pa.DataType, where: str) -> pa.DataType:
        check_flat(name, kind, where)
        return kind

    def output_types(self, kind: pa.DataType, dtype: str | None) -> Sequence[pa.DataType]:
        return [pa.int32()] * len(self.names)

    def spelled(self, values: pa.Array) -> pa.Array:
        """The levels that values stand for. In CSV, one word makes text of a column's numbers."""
        if self.raw_type == "float" and values.type == pa.float64():  # as 0.1 comes in a record
            values = values.cast(pa.float32())
        levels = spelled(values)
        return as_inferred(levels) if self._was_typed and arrays.is_text(values.type) else levels

    @abstractmethod
    def entry_codes(self, entries: pa.Array) -> np.ndarray:
        """The int32 code of each value, which is not dictionary-encoded."""

    def _with_null(self, entries: pa.Array) -> np.ndarray:
        return np.append(self.entry_codes(entries), np.int32(MISSING))

    def codes(self, column: pa.Array, counts: Counter[str]) -> np.ndarray:
        """Each row's code, with each distinct value worked out once."""
        entries, indices = Distinct.of(column)
        codes = self._with_null(entries).take(indices)
        self.count(codes, counts)
        return codes

    def count(
        self, codes: np.ndarray, counts: Counter[str], rows: np.ndarray | None = None
    ) -> None:
        """Add the missing and unseen among these codes to `counts`. `rows` weighs each code."""
        for word, code in self.counted:
            found = np.count_nonzero(codes == code) if rows is None else rows[codes == code].sum()
            counts[f"{word} {self.name}"] += int(found)

    @property
    def table(self) -> np.ndarray | None:
        """The one output's value for each code, if not the code itself."""
        return None

    def rewrite(self, kind: pa.DataType, dtype: str | None) -> Rewrite:
        if len(self.names) > 1:
            return super().rewrite(kind, dtype)
        fields, size = [pa.field(*self.names, *self.output_types(kind, dtype))], len(self.counts)
        return Recoded(
            self.inputs, fields, self.keeps_input, size, self._with_null, self.table, self.count
        )

    def apply(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        return [arrays.from_numpy(self.codes(columns[0], counts))]

    def feature_values(
        self, columns: Sequence[pa.Array], is_scaled: bool, counts: Counter[str]
    ) -> Sequence[np.ndarray]:
        if not is_scaled:
            return [self.codes(columns[0], counts)]
        return [self.stored_codes(self.names[0], columns[0], 0, len(self.counts) - 1)]

    def for_outputs(self) -> Self:
        """Just enough to make features of what it wrote, which is far less to send to a worker."""
        return replace(self, counts=np.zeros(len(self.counts), bool))

    def as_written(self, dtype: str | None) -> list[Rewrite]:
        if self.names != self.inputs:
            return []

        fields = [pa.field(self.name, *self.output_types(pa.null(), dtype))]
        return [Computed(self.names, fields, False, self._checked)]

    def _checked(self, columns: Sequence[pa.Array], counts: Counter[str]) -> Sequence[pa.Array]:
        [values] = self.feature_values(columns, True, counts)
        if self.table is None:
            self.count(values, counts)
        return [arrays.from_numpy(values)]

    def stored_codes(self, name: str, column: pa.Array, low: int, high: int) -> np.ndarray:
        """An output column as int32, if it holds what this encoder writes."""
        kind = arrays.plain_type((column := as_numbers(column)).type)
        if not len(column):
            return np.zeros(0, np.int32)
        if (arrays.is_numeric(kind) or kind == pa.bool_()) and not column.null_count:
            values = arrays.slots(column)
            if low <= values.min() and values.max() <= high:
                codes = values.astype(np.int32, copy=False)
                if values.dtype.kind != "f" or np.array_equal(codes, values):
                    return codes
        raise InputError(
            f"Column {name!r} was taken as encoded, but does not hold whole numbers from {low} to "
            f"{high:,}. Give data that this scaler wrote or, if it is raw, add --raw."
        )

    def sql(self, for_model: bool) -> Sequence[str]:
        return [self.sql_by_code(self.name, list(map(str, range(len(self.counts)))))]

    def is_trained(self, codes: np.ndarray) -> np.ndarray:
        """Whether each code stands for values that training saw."""
        return self.counts[codes] > 0

    def looks_scaled(self, sample: pa.Array) -> bool:
        """Whether the values are mostly outputs of training, and nearly all unseen if raw."""
        if not len(values := sampling.as_numbers(as_numbers(sample))):
            return False
        trained = np.flatnonzero(self.is_trained(np.arange(len(self.counts))))
        outputs = trained if self.table is None else self.table[trained]
        as_outputs = np.isin(values.astype(np.float32), outputs.astype(np.float32)).mean()
        luck = self._luck(sample)
        if as_outputs <= (1 + luck) / 2 or np.isnan(values).any() or values.min() == values.max():
            return False
        is_possible = values.min() >= 0 and values.max() < len(self.counts)
        return bool(is_possible and self._known_share(sample) < 0.1 + 0.9 * luck)

    def _luck(self, sample: pa.Array) -> float:
        """The share of such values that would seem known by chance."""
        return 0.0

    def _known_share(self, sample: pa.Array) -> float:
        return float(self.is_trained(self.codes(sample, Counter())).mean())

    def level_summary(self) -> LevelSummary:
        return LevelSummary(int(self.counts[MISSING]), codes=len(self.counts))

    def merged_column(self, others: Sequence[Self]) -> Column:
        if any(other.is_key != self.is_key for other in others):
            raise self.refusal("it is a partition key in only some fits. Fit all the data at once")
        kinds = {one.raw_type for one in (self, *others)} - {"null"} or {"null"}
        if len(kinds) > 1 and all(kind.startswith(("int", "uint", "double")) for kind in kinds):
            kinds = {"double" if "double" in kinds else "int64"}
        return Column(self.name, kinds.pop() if len(kinds) == 1 else "string", self.is_key)

    def merged(self, others: Sequence[Self], data: FitData) -> Self:
        counts = np.sum([one.counts for one in (self, *others)], axis=0)
        # The rest are rows of fits in which the column had no value.
        starts = np.cumsum([0, *(len(self.level_counts(name)) for name in self.features)])
        counts[starts[:-1] + MISSING] += data.rows - counts[: starts[1]].sum()
        return replace(self, raw_type=self.merged_column(others).raw_type, counts=counts)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"names": list(self.names), "counts": self.counts.tolist()}

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any], summaries: Mapping[str, Summary]) -> Self:
        counts, names = np.array(stored["counts"]), tuple(map(str, stored["names"]))
        if counts.ndim != 1 or counts.dtype.kind != "i" or len(counts) < 2 or counts.min() < 0:
            raise ValueError(f"the counts of {stored['name']!r} are no numbers of rows")
        fields: dict[str, Any] = dict(known_keys(stored, cls.__match_args__))
        fields |= {"raw_type": str(stored["raw_type"]), "names": names, "counts": counts}
        encoder = cls(**fields)
        if not encoder.is_consistent():
            raise ValueError(f"the levels, counts and names of {stored['name']!r} disagree")
        return encoder

    def is_consistent(self) -> bool:
        return len(self.names) == 1

    def identity(self) -> object:
        return [self.method, self.name, len(self.counts)]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Encoder) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash((self.name, self.method))

    def __repr__(self) -> str:
        return f"<{self.method} encoder of {self.name!r}>"

    def __getstate__(self) -> dict[str, Any]:
        """Without the lookup tables, which each worker makes as it needs them."""
        return {name: getattr(self, name) for name in self.__match_args__}


def counts_by_code(size: int, rows: int, tallies: Iterable[LevelTally]) -> np.ndarray:
    """The rows of each code, from tallies whose keys are codes. All other rows are missing."""
    counts = np.zeros(size, np.int64)
    for codes, found in tallies:
        np.add.at(counts, arrays.slots(codes), found)
    counts[MISSING] += rows - counts.sum()
    return counts


def as_numbers(output: pa.Array) -> pa.Array:
    """Encoded CSV is read before it is known to be encoded, so its numbers may come as text."""
    with suppress(pa.ArrowInvalid):
        return output.cast(pa.float64()) if arrays.is_text(output.type) else output
    return output


def check_flat(name: str, kind: pa.DataType, where: str, is_annotated: bool = False) -> None:
    # A period's level would be the integer that stores it, which no other spelling matches.
    if (is_annotated or "extension<" in str(kind)) and pa.types.is_integer(value_type(kind)):
        raise SchemaError(
            f"{where}: column {name!r} holds periods or the like, stored as bare integers. To "
            "encode it, convert it to text or to dates."
        )
    if not is_flat(kind):
        raise SchemaError(
            f"{where}: column {name!r} holds {kind}, which cannot be encoded. Give it single "
            "values of one type, or leave it out."
        )
