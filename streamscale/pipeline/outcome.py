"""The results of the jobs that write tables, and the files in the folder of a `run`."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

from streamscale.publish.target import RUN_RECORD
from streamscale.storage import Location, documents
from streamscale.transforms.drift import Drift
from streamscale.transforms.scaler import Scaler

if TYPE_CHECKING:
    from streamscale.training.metrics import Metrics
    from streamscale.training.model import Model

SCALER, MODEL, REPORT = "scaler.json", "model.json", "report.html"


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


@dataclass(frozen=True)
class Outcome:
    """The result of `run`."""

    out: str
    scaler: Scaler
    model: "Model | None" = None
    metrics: "Metrics | None" = None  # on the test data
    drift: Drift | None = None  # of the test data

    @property
    def rows(self) -> int:
        """The number of rows in the training and the test data together."""
        return self.scaler.rows + (self.drift.rows if self.drift else 0)

    def record(self) -> dict[str, Any]:
        """What the folder's other files do not hold."""
        return {
            "metrics": self.metrics and self.metrics.to_dict(),
            "drift": self.drift and self.drift.to_dict(),
        }

    def to_dict(self) -> dict[str, Any]:
        summary = {"out": self.out, "rows": self.rows, "scaled": list(self.scaler.scaled)}
        summary["scaler"] = self.scaler.description.to_dict()
        return summary | {"model": self.model and self.model.to_dict()} | self.record()

    @classmethod
    def load(cls, folder: Location) -> "Outcome":
        from streamscale.training.metrics import Metrics
        from streamscale.training.model import Model

        def parse(stored: Mapping[str, Any]) -> tuple[Metrics | None, Drift | None]:
            documents.known_keys(stored, ("job", "metrics", "drift"))
            metrics, drift = stored["metrics"], stored["drift"]
            return metrics and Metrics.from_dict(metrics), drift and Drift.from_dict(drift)

        metrics, drift = documents.load(folder / RUN_RECORD, {"run": parse})
        model = Model.load(folder / MODEL) if (folder / MODEL).stat() else None
        return cls(str(folder), Scaler.load(folder / SCALER), model, metrics, drift)
