"""The record of how a model was trained."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from streamscale.core.display import cell_text, counted
from streamscale.storage.documents import finite


@dataclass(frozen=True)
class Record:
    """Costs are in the target's units."""

    history: tuple[float, ...]  # J after each epoch
    start_cost: float
    cost: float  # J of the saved model
    kept_epoch: int  # whose model was saved: the last, unless validation chose another
    curve: tuple[tuple[float, float], ...]  # (epochs done, mean loss of the mini-batches there)
    validation: tuple[float, ...]
    stop: str  # "converged", "validation", "stalled" or "epochs"
    remaining: float  # an estimate of the fraction by which J could still fall; 1 if none was made
    separated: bool  # the features tell the labels of some rows exactly
    steps: int
    rows: int
    measured_rows: int  # on which J was measured: all, except in some models of format version 1
    skipped: int  # rows without a target
    filled: int  # feature values that took the training mean
    huber_threshold: float | None = None
    options: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.__dict__.update(
            history=tuple(map(finite, self.history)),
            validation=tuple(map(finite, self.validation)),
            curve=tuple((finite(at), finite(cost)) for at, cost in self.curve),
        )

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Record":
        if "kept_epoch" not in stored:  # format version 1
            history, checks = stored["history"], list(stored["validation"])
            epoch = checks.index(min(checks)) + 1 if checks else len(history)
            stored = {**stored, "kept_epoch": epoch, "cost": history[epoch - 1], "separated": False}
        return cls(**{name: stored[name] for name in cls.__dataclass_fields__})

    @property
    def converged(self) -> bool:
        return self.stop == "converged"

    def fall(self) -> str:
        some = f" (measured on {self.measured_rows:,} of the rows)" * (
            self.measured_rows < self.rows
        )
        return f"J went from {cell_text(self.start_cost)} to {cell_text(self.cost)}{some}."

    def outcome(self) -> str:
        epochs = counted(len(self.history), "epoch")
        if self.stop == "epochs":
            return f"Did not converge: the limit of {epochs} ran out first. Raise --epochs."
        if self.stop == "stalled":
            return f"Did not converge: J stalled after {epochs}{self._after_stall()}."
        kept = f"Kept the model of epoch {self.kept_epoch}, which did best on the validation data."
        if self.stop == "validation":
            return f"Stopped after {epochs}, before the optimum. {kept}"
        return f"Converged after {epochs}." + f" {kept}" * (self.kept_epoch < len(self.history))

    def _after_stall(self) -> str:
        gap = f", and its least value may be {self.remaining:.1%} lower" * (self.remaining > 0.001)
        if self.options.get("optimizer") == "plain":
            return f"{gap}. Use the default optimizer, or find a better rate with `sweep`"
        return f"{gap}. Add --l2, or tame wild values with --method quantile"

    def concerns(self) -> dict[str, str]:
        """What a user must hear before trusting the model, by title."""
        found = {"No convergence": self.outcome()} if self.stop in ("stalled", "epochs") else {}
        if self.separated:
            found["Separation"] = (
                "The features separate the classes, on all rows or on some, so J has no minimum "
                "and the size of those weights means nothing. Look for a feature that gives the "
                "label away, or add --l2."
            )
        return found
