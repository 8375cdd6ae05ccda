"""The classes that the public functions give. Each is imported on first use, as it needs NumPy."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

HOMES = {
    "Outcome": "pipeline.outcome",
    "Split": "pipeline.written",
    "Written": "pipeline.written",
    "Description": "statistics.description",
    "Drift": "transforms.drift",
    "Metrics": "training.metrics",
    "Model": "training.model",
    "Scaler": "transforms.scaler",
    "Sweep": "training.rates",
}

if TYPE_CHECKING:
    from streamscale.pipeline.outcome import Outcome as Outcome
    from streamscale.pipeline.written import Split as Split
    from streamscale.pipeline.written import Written as Written
    from streamscale.statistics.description import Description as Description
    from streamscale.training.metrics import Metrics as Metrics
    from streamscale.training.model import Model as Model
    from streamscale.training.rates import Sweep as Sweep
    from streamscale.transforms.drift import Drift as Drift
    from streamscale.transforms.scaler import Scaler as Scaler
else:

    def __getattr__(name: str) -> Any:
        if name not in HOMES:
            raise AttributeError(f"module 'streamscale' has no attribute {name!r}")
        return getattr(import_module(f"streamscale.{HOMES[name]}"), name)
