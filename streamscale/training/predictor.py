"""From a matrix of features to scores, and from scores to what `predict` gives."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.training.batch import Batch, Layout
from streamscale.training.losses import sigmoid, softmax
from streamscale.training.target import Label


class Predictor(NamedTuple):
    table: np.ndarray  # θ, with a row for each output
    labels: tuple[Label, ...] | None

    def scores(self, layout: Layout, matrix: np.ndarray) -> np.ndarray:
        return self.scores_of(Batch.of(layout, matrix))

    def scores_of(self, batch: Batch) -> np.ndarray:
        """Without BLAS, whose rounding would depend on a record's place in its batch."""
        dense = batch.dense
        scores = np.array([np.einsum("i,ij->j", row[: len(dense)], dense) for row in self.table])
        for part, codes in batch.coded():
            scores += self.table[:, part].take(codes, axis=1, mode="wrap")
        return scores[0] if len(scores) == 1 else scores

    def columns(self, scores: np.ndarray) -> dict[str, pa.Array]:
        if self.labels is None:
            return {"prediction": arrays.from_numpy(scores)}
        texts = [label for label in self.labels if isinstance(label, str)]
        labels = arrays.from_strings(texts) if texts else arrays.from_numpy(np.array(self.labels))
        names = (
            [f"probability_{label}" for label in self.labels]
            if scores.ndim > 1
            else ["probability"]
        )
        chances = map(arrays.from_numpy, np.atleast_2d(probabilities(scores)))
        chosen = labels.take(arrays.from_numpy(likeliest(scores)))
        return {"prediction": chosen} | dict(zip(names, chances, strict=True))


def likeliest(scores: np.ndarray) -> np.ndarray:
    """The number of each record's most probable label."""
    return scores.argmax(axis=0) if scores.ndim > 1 else (scores > 0).astype(np.intp)


def probabilities(scores: np.ndarray) -> np.ndarray:
    return softmax(scores) if scores.ndim > 1 else sigmoid(scores)
