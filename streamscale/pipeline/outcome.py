"""The result of `run`, and the files in its folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from streamscale.publish.target import RUN_RECORD
from streamscale.storage import Location, documents
from streamscale.transforms.scaler import Scaler

if TYPE_CHECKING:
    from streamscale.training.metrics import Metrics
    from streamscale.training.model import Model
    from streamscale.transforms.drift import Drift

SCALER, MODEL, REPORT = "scaler.json", "model.json", "report.html"


@dataclass(frozen=True)
class Outcome:
    """The result of `run`."""

    out: str
    scaler: Scaler
    model: "Model | None" = None
    metrics: "Metrics | None" = None  # on the test data
    drift: "Drift | None" = None  # of the test data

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
        from streamscale.transforms.drift import Drift

        def parse(stored: Mapping[str, Any]) -> tuple[Metrics | None, Drift | None]:
            documents.known_keys(stored, ("job", "metrics", "drift"))
            metrics, drift = stored["metrics"], stored["drift"]
            return metrics and Metrics.from_dict(metrics), drift and Drift.from_dict(drift)

        metrics, drift = documents.load(folder / RUN_RECORD, {"run": parse})
        model = Model.load(folder / MODEL) if (folder / MODEL).stat() else None
        return cls(str(folder), Scaler.load(folder / SCALER), model, metrics, drift)
