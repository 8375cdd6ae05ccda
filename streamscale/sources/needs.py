"""What a job needs of its data, which settles what the data itself leaves open."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from streamscale.options import ColumnSelection, matches
from streamscale.sources.selection import is_identifier, is_index_name

# required: must be numbers. expected: numbers unless it is plainly text. free: text if in doubt.
Role = Literal["required", "expected", "free"]
# In `Needs.types`: levels that were numbers, booleans or times, and may now have a word among them
TYPED_LEVELS = "typed levels"


@dataclass(frozen=True)
class Needs:
    """What a job needs of its input's columns."""

    numbers: tuple[str, ...] = ()  # columns that must hold numbers
    wanted_columns: ColumnSelection | None = None  # given if the job chooses columns by their type
    labels: tuple[str, ...] = ()  # keys, which may hold anything and keep True or $5 as text
    compression: str | None = None  # of scratch files, where they become the job's output
    only_statistics: bool = False
    # CSV columns whose type is settled already, by names for `pa.type_for_alias`
    types: Mapping[str, str] = field(default_factory=dict, hash=False)
    target: str | None = None  # a column that may hold numbers or class labels
    classes: str | None = None  # the same, where it is known to hold labels
    encoded: tuple[str, ...] = ()  # the patterns of --encode, whose columns may hold anything
    kept: tuple[str, ...] = ()  # the patterns of --keep
    columns: frozenset[str] = frozenset()  # of the file, where they are known

    def among(self, columns: Iterable[str]) -> "Needs":
        return replace(self, columns=frozenset(columns))

    def takes(self, name: str, patterns: Iterable[str]) -> bool:
        """Whether a column is named, or is taken by a glob that is no column's name."""
        return matches(name, (p for p in patterns if p == name or p not in self.columns))

    def role(self, name: str) -> Role:
        chosen = self.wanted_columns or ColumnSelection()
        excluded = self.takes(name, chosen.exclude)
        if name not in self.numbers and self.takes(name, self.encoded):
            return "free"
        if name in self.numbers or (name in chosen.columns and not excluded):
            return "required"
        if self.wanted_columns is None or excluded or name in (*self.labels, self.target):
            return "free"
        if chosen.columns:
            return "expected" if self.takes(name, chosen.columns) else "free"
        return "free" if is_identifier(name) or is_index_name(name) else "expected"

    def may_be_amount(self, name: str) -> bool:
        """Whether $5 is 5 in a free column. One that is only passed through keeps its signs."""
        if name in self.labels:
            return False
        chooses_later = self.wanted_columns is None and not self.numbers
        return chooses_later or name == self.target

    def names_for_array(self, width: int) -> tuple[str, ...] | None:
        """Names for an array's columns: a scaler's, in its order, if it is as wide."""
        named_already = set(self.numbers) <= {f"x{index}" for index in range(width)}
        return self.numbers if len(self.numbers) == width and not named_already else None


def model_needs(
    numbers: Iterable[str], target: str, loss: str, types: Mapping[str, str], is_text: bool = False
) -> Needs:
    """What a model needs of its data, given its scaler's `numeric_inputs` and `input_types`.

    `is_text` says that the labels were text in training.
    """
    if loss == "logistic":
        types = {**types, target: "string"} if is_text else types
        return Needs(tuple(numbers), types=types, classes=target)
    return Needs((*numbers, target), types=types)


def fitting_needs(
    wanted_columns: ColumnSelection, target: str | None, loss: str, *labels: str
) -> Needs:
    if target is None or loss == "logistic":
        keys = tuple(name for name in labels if name != target)
        return Needs((), wanted_columns, keys, target=target, classes=target)
    return Needs((target,), wanted_columns, labels, target=target)
