"""A trained linear model, with its scaler and the record of how it was trained."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property, partial
from itertools import chain
from types import MappingProxyType
from typing import Any

import numpy as np

from streamscale.core.display import Table, Tabular, counted
from streamscale.core.errors import UsageError, missing_column
from streamscale.options import LOSSES, TrainOptions
from streamscale.options.typecheck import checked
from streamscale.sources import frames
from streamscale.storage import documents
from streamscale.storage.documents import Address, known_keys
from streamscale.training.batch import Layout
from streamscale.training.features import Features
from streamscale.training.predictor import Predictor, likeliest, probabilities
from streamscale.training.record import Record
from streamscale.training.target import Label, TargetCoding
from streamscale.transforms.in_memory import (
    evidence_in,
    named_columns,
    table_evidence,
)
from streamscale.transforms.mappings import is_one_record, mapping_column
from streamscale.transforms.scaled_check import Claim, is_scaled
from streamscale.transforms.scaler import Scaler
from streamscale.transforms.unseen import point_out_mostly_unseen

_KEYS = ("scaler", "target", "loss", "weights", "bias", "labels", "level_weights")
_RESTATED = ("coefficients", "intercept", "scaled_units", "converged")  # stored only to be read


@dataclass(frozen=True, repr=False)
class Model(Tabular):
    """Made by `streamscale.train` or `Model.load`. It never changes.

    With three labels or more, `weights`, `bias` and each of `level_weights` have an entry for each
    label, and `coefficients` and `intercept` are mappings by label.
    """

    scaler: Scaler
    target: str
    loss: str
    labels: tuple[Label, ...] | None  # of two, the negative and then the positive
    record: Record
    _content: bytes  # of θ, as float64

    @cached_property
    def predictor(self) -> Predictor:
        outputs = TargetCoding(self.target, self.labels).outputs
        return Predictor(np.frombuffer(self._content).reshape(outputs, -1), self.labels)

    @property
    def theta(self) -> np.ndarray:
        """The weights of the scaled features, the bias, and then the weights of the codes."""
        table = self.predictor.table
        return table[0] if len(table) == 1 else table

    @cached_property
    def weights(self) -> tuple[Any, ...]:
        """Of the scaled features."""
        weights = self.theta[..., : len(self.scaler.columns)].tolist()
        return tuple(weights if self.theta.ndim == 1 else map(tuple, weights))

    @cached_property
    def bias(self) -> Any:
        bias = self.theta[..., len(self.scaler.columns)].tolist()
        return bias if self.theta.ndim == 1 else tuple(bias)

    @property
    def level_weights(self) -> Mapping[str, np.ndarray]:
        """For each encoded feature, the weight of each code."""
        sizes = self.scaler.cardinalities
        slices = Layout(len(self.scaler.columns) + 1, tuple(sizes.values())).code_slices
        return {name: self.theta[..., part] for name, part in zip(sizes, slices, strict=True)}

    @property
    def history(self) -> tuple[float, ...]:
        return self.record.history

    @property
    def converged(self) -> bool:
        return self.record.converged

    @property
    def scaled_units(self) -> list[str]:
        """The features under a non-linear method, whose coefficients are in scaled units."""
        pairs = zip(self.scaler.columns, self.scaler.features, strict=True)
        return [name for name, feature in pairs if feature.affine is None]

    def _level_names(self, places: np.ndarray) -> Iterator[str]:
        """Of these rising places among the codes of all features."""
        start = 0
        for name, t in self.scaler.categories.items():
            stop = start + self.scaler.cardinalities[name]
            codes = places[slice(*places.searchsorted([start, stop]))] - start
            yield from (f"{name}={level}" for level in t.level_names(name, codes))
            start = stop

    @cached_property
    def _names(self) -> list[str]:
        """Of the dense features, and then of every code."""
        codes = np.arange(sum(self.scaler.cardinalities.values()))
        return [*self.scaler.columns, *self._level_names(codes)]

    @cached_property
    def _original_units(self) -> np.ndarray:
        """θ's table for raw features, with the intercepts moved to the end."""
        dense, table = len(self.scaler.columns), self.predictor.table
        table = np.column_stack([table[:, :dense], table[:, dense + 1 :], table[:, dense]])
        for index, line in enumerate(feature.affine for feature in self.scaler.features):
            if line:
                weight = table[:, index].copy()
                table[:, index] = weight * line.stretch / line.divisor
                table[:, -1] += weight * line.floor - table[:, index] * line.centre
        return table

    def _by_label(self, values: list[Any]) -> Any:
        return values[0] if len(values) == 1 else dict(zip(self.labels or (), values, strict=True))

    def _coefficients(self, names: Sequence[str]) -> Any:
        rows = self._original_units[:, : len(names)].tolist()
        return self._by_label([dict(zip(names, row, strict=True)) for row in rows])

    @cached_property
    def _all_coefficients(self) -> dict[Any, Any]:
        return self._coefficients(self._names)

    @property
    def coefficients(self) -> Mapping[Any, Any]:
        """In original units, but for those in `scaled_units`. A level's name is COLUMN=LEVEL."""
        return MappingProxyType(self._all_coefficients)

    @property
    def intercept(self) -> Any:
        return self._by_label(self._original_units[:, -1].tolist())

    def _scores(self, data: Any, claim: Claim) -> np.ndarray:
        names, scaled = self.scaler.array_columns[claim.already_scaled], None
        if isinstance(data, np.ndarray) and not data.dtype.names:
            matrix, labels = named_columns(names, data)
            evidence = evidence_in(len(matrix), lambda name: matrix[:, labels.index(name)])
            scaled = is_scaled(self.scaler, evidence, claim)
            whole = self.scaler.matrix_map if labels == names and not scaled else None
            if whole is not None and matrix.size <= 1 << 16 and np.isfinite(matrix).all():
                return (whole.apply(matrix) @ self.theta[..., :-1].T + self.theta[..., -1]).T
            table = frames.to_table(matrix, labels)
        elif isinstance(data, Mapping):
            columns = {str(name): value for name, value in data.items()}
            for name in names:
                if name not in columns:
                    raise missing_column(frames.FRAME, name, columns)
            read = partial(
                mapping_column, self.scaler, is_record=is_one_record(self.scaler, columns)
            )
            table = frames.to_table({name: read(name, columns[name]) for name in names})
        elif frames.is_frame(data):
            table = frames.to_table(data)
        else:
            raise UsageError(
                "Predict on files and streams with streamscale.predict(data, model, out=...)."
            )
        snapshot = frames.table_snapshot(table)
        if scaled is None:
            snapshot.numbers(self.scaler.value_maps)  # report a missing column first
            scaled = is_scaled(self.scaler, table_evidence(table), claim)
        features = Features.of(snapshot, self.scaler, scaled)
        spans = (span for piece in snapshot.pieces for span in piece.spans(features.reads))
        empty, counts = np.empty((features.height, 0)), Counter[str]()
        matrices = chain([empty], (features.matrix(s, np.float64, counts) for s in spans))
        scores = np.hstack([self.predictor.scores(features.layout, matrix) for matrix in matrices])
        point_out_mostly_unseen(self.scaler, counts, len(table))
        return scores

    @checked
    def predict(self, data: Any, *, already_scaled: bool = False, raw: bool = False) -> np.ndarray:
        """For each row of a frame, table or array: the predicted value, or the label."""
        scores = self._scores(data, Claim(already_scaled, raw))
        return np.array(self.labels)[likeliest(scores)] if self.labels else scores

    @checked
    def predict_probability(
        self, data: Any, *, already_scaled: bool = False, raw: bool = False
    ) -> np.ndarray:
        """For each row, the probability of the positive label; or, of three or more, of each."""
        if self.labels is None:
            raise UsageError("Only a model with logistic loss gives probabilities.")
        return probabilities(self._scores(data, Claim(already_scaled, raw))).T

    def to_dict(self) -> dict[str, Any]:
        """What `describe --json` prints."""
        return self._described(self._names)

    def _described(self, names: Sequence[str]) -> dict[str, Any]:
        def keyed(values: Any) -> Any:
            return values if self.theta.ndim == 1 else {str(k): v for k, v in values.items()}

        return {
            "target": self.target,
            "loss": self.loss,
            "labels": self.labels,
            "coefficients": keyed(self._coefficients(names)),
            "intercept": keyed(self.intercept),
            "scaled_units": self.scaled_units,
            "converged": self.converged,
        } | asdict(self.record)

    def stored(self) -> dict[str, Any]:
        """The file's content. Coefficients and intercept are there to read; the weights rule."""
        names = list(self.scaler.columns)
        return self._described(names) | {
            "weights": dict(zip(names, self.theta.T.tolist(), strict=False)),
            "bias": self.bias,
            "level_weights": self.level_weights,
            "scaler": self.scaler.to_dict(),
        }

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> "Model":
        """The reader of model files, of every format version."""
        known_keys(stored, (*_KEYS, *_RESTATED, *Record.__dataclass_fields__))
        known_keys(stored["options"], TrainOptions.__dataclass_fields__)
        scaler, loss, labels = Scaler.from_dict(stored["scaler"]), stored["loss"], stored["labels"]
        if loss not in LOSSES or (loss == "logistic") != (labels is not None):
            raise ValueError(f"its loss {loss!r} is unknown, or does not go with its labels")
        dense = known_keys(stored["weights"], scaler.columns)
        coded = known_keys(stored.get("level_weights", {}), scaler.cardinalities)
        labels = labels and tuple(labels)
        outputs = TargetCoding("", labels).outputs
        parts = [*((dense[name], 1) for name in scaler.columns), (stored["bias"], 1)]
        parts += [(coded[name], size) for name, size in scaler.cardinalities.items()]
        table = np.hstack([np.reshape(part, (outputs, size)) for part, size in parts])
        if not np.isfinite(table).all():
            raise ValueError("a weight is not a finite number")
        content = table.astype(np.float64).tobytes()
        return cls(scaler, str(stored["target"]), loss, labels, Record.from_dict(stored), content)

    def save(self, path: Address) -> None:
        documents.save(path, "model", self.stored())

    @classmethod
    def load(cls, path: Address) -> "Model":
        return documents.load(path, {"model": cls.from_dict})

    def __hash__(self) -> int:
        return hash(self._content)

    def __repr__(self) -> str:
        features = len(self.scaler.columns) + len(self.scaler.cardinalities)
        return f"<Model of {self.target!r} from {features:,} features, {self.loss} loss>"

    def _commonest_codes(self, most: int) -> np.ndarray:
        """Their places among the codes of all features, rising."""
        coded = self.scaler.categories.items()
        counts = np.concatenate([np.zeros(0, int), *(t.level_counts(name) for name, t in coded)])
        if len(counts) <= most:
            return np.arange(len(counts))
        chosen = np.argsort(-counts, kind="stable")[:most]
        return np.sort(chosen[counts[chosen] > 0])

    def table(self, most_rows: int | None = None) -> Table:
        """To keep within `most_rows`, it leaves out the rarest levels."""
        in_scaled, dense = set(self.scaled_units), len(self.scaler.columns)
        codes = sum(self.scaler.cardinalities.values())
        is_whole = most_rows is None or dense + codes < most_rows
        chosen = self._commonest_codes(codes if is_whole else max((most_rows or 0) - dense - 2, 0))
        names = [name + " (scaled)" * (name in in_scaled) for name in self.scaler.columns]
        names += [*self._level_names(chosen), "(intercept)"]
        places = np.r_[:dense, dense + chosen, -1]
        heads, columns = list(map(str, self.labels or ())), self._original_units[:, places].tolist()
        if self.theta.ndim == 1:
            scaled = self.theta[np.r_[:dense, dense + 1 + chosen, dense]].tolist()
            heads, columns = ["coefficient", "scaled weight"], [*columns, scaled]
        rows = list(map(list, zip(names, *columns, strict=True)))
        if left_out := codes - len(chosen):
            rows.insert(-1, [f"… {counted(left_out, 'rarer level')}", *[""] * len(heads)])
        return Table(["feature", *heads], rows)


def as_model(model: Model | Address) -> Model:
    return model if isinstance(model, Model) else Model.load(model)
