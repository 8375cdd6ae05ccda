"""The results of the jobs that write tables."""

from dataclasses import asdict, dataclass, field
from typing import Any


@dataclass(frozen=True)
class Written:
    """The result of `transform` and `predict`."""

    out: str
    rows: int
    scaled: list[str] = field(default_factory=list)
    left: dict[str, str] = field(default_factory=dict)  # the other columns, each with the reason
    filled: int | None = None  # feature values that took the training mean, where that was counted
    # Of --update, where `rows` are this run's: partitions, or else files.
    updated: list[str] | None = None
    unchanged: int = 0
    departed: list[str] = field(default_factory=list)  # still in the output, but not in the input

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class Split:
    """The result of `split`."""

    out: str
    train_rows: int
    test_rows: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"rows": self.train_rows + self.test_rows}
