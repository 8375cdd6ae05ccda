"""The target column as numbers: standardized, or the number of each label. Also row weights."""

import math
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.distinct import Distinct
from streamscale.core.errors import TrainingError, UsageError, listing
from streamscale.core.spans import Span
from streamscale.executors.base import Executor
from streamscale.options import DescentOptions
from streamscale.sources.csv.spelling import MISSING
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.statistics.quantiles import Sketch
from streamscale.statistics.survey import survey
from streamscale.training.losses import MEDIAN_SIGMAS
from streamscale.training.weighed import without_weightless

Label = bool | int | float | str
MOST_LABELS = 1000


def _is_missing(label: object) -> bool:
    return label is None or (isinstance(label, float) and not math.isfinite(label))


def _value(label: object) -> object:
    """What a label stands for, though a CSV or a command line spelled it as text, or padded."""
    if isinstance(label, float) and label % 1 and float(single := np.float32(label)) == label:
        return float(str(single))  # as CSV spells a float32
    if not isinstance(label, str):
        return label
    for read in (int, float):
        with suppress(ValueError):
            return _value(read(label))
    return {"true": 1, "false": 0}.get(label.strip().lower(), label.strip())


def _places(label: object, labels: Sequence[Label]) -> list[int]:
    """Of the labels that it may be: one that is spelled as it is, or else all of its value."""
    spelled = [place for place, known in enumerate(labels) if str(known) == str(label)]
    return spelled or [p for p, known in enumerate(labels) if _value(known) == _value(label)]


def _distinct(column: pa.Array) -> tuple[list[Any], np.ndarray]:
    """A column's labels, and then None; and each row's place among them."""
    if column.type in arrays.DTYPES and len(column) and not column.null_count:
        values = arrays.slots(column)  # two labels are found far sooner than by hashing
        low, high = values.min(), values.max()
        if ((is_high := values == high) | (values == low)).all():
            return [low.item(), high.item(), None], is_high.astype(np.intp)
    entries, indices = Distinct.of(column)
    return [*entries.to_pylist(), None], indices


@dataclass(frozen=True)
class TargetCoding:
    name: str
    labels: tuple[Label, ...] | None = None  # of two, the negative and then the positive
    centre: float = 0.0
    spread: float = 1.0
    extent: float = 1.0  # the range, in spreads
    weight: str | None = None  # the column that weighs the rows
    mean_weight: float = 1.0
    skips_unknown: bool = False  # rows with another label, which are otherwise an error

    @property
    def names(self) -> list[str]:
        return [self.name] if self.weight is None else [self.weight, self.name]

    @property
    def outputs(self) -> int:
        """The scores that a model gives each row."""
        return len(self.labels) if self.labels and len(self.labels) > 2 else 1

    def fields(self, snapshot: Snapshot) -> list[pa.Field]:
        if self.labels is None:
            return list(snapshot.numbers(self.names))
        field = snapshot.select([self.name])[0]
        return [*snapshot.numbers(self.names[:-1]), field.with_type(arrays.plain_type(field.type))]

    def fill(self, matrix: np.ndarray, span: Span, counts: Counter[str]) -> np.ndarray | None:
        """Write the last rows of `matrix`. Gives which records count, unless all do."""
        has_weight = None
        if self.weight is not None:
            weights = arrays.with_nans(span.array(self.weight)).astype(np.float64)
            if len(bad := weights[~(weights >= 0) | np.isinf(weights)]):
                raise TrainingError(
                    f"The weight column {self.weight!r} holds "
                    f"{'a missing value' if np.isnan(bad[0]) else bad[0]}. A weight must be finite "
                    "and not negative."
                )
            matrix[-2], has_weight = weights / self.mean_weight, weights > 0
        matrix[-1] = target = self.numbers(span.array(self.name), counts, has_weight)
        is_kept = np.isfinite(target)
        counts["skipped"] += len(target) - int(np.count_nonzero(is_kept))
        if has_weight is not None:
            is_kept &= has_weight
        return None if is_kept.all() else is_kept

    @cached_property
    def _numbered(self) -> dict[Label, int]:
        return {label: number for number, label in enumerate(self.labels or ())}

    def numbers(
        self, column: pa.Array, counts: Counter[str], has_weight: np.ndarray | None = None
    ) -> np.ndarray:
        """Not finite where the target is missing. A row without weight may have any label."""
        if self.labels is None:
            return (
                np.subtract(arrays.with_nans(column), self.centre, dtype=np.float64) / self.spread
            )
        found, indices = _distinct(column)
        codes = np.full(len(found), np.nan)
        counted = indices if has_weight is None else indices[has_weight]
        for index, label in enumerate(found):
            if _is_missing(label):
                continue
            known = self._numbered.get(label)
            places = _places(label, self.labels) if known is None else [known]
            if len(places) == 1:
                codes[index] = places[0]
            elif str(label).strip().lower() in MISSING:  # in CSV that is read as text
                continue
            elif index not in counted:  # also an entry of a dictionary that no row uses
                codes[index] = 0
            elif self.skips_unknown:
                counts["unknown labels"] += int(np.count_nonzero(counted == index))
            else:
                raise TrainingError(
                    f"Column {self.name!r} holds the label {label!r}, which training never saw. "
                    f"The labels are {listing(self.labels)}."
                )
        return codes.take(indices, mode="wrap")


def _count_labels(schema: pa.Schema, pieces: list[Piece]) -> dict[Any, int]:
    counts: dict[Any, int] = {}
    for batch in (batch for piece in pieces for batch in piece.batches(schema)):
        found, indices = _distinct(batch.column(0))
        for label, count in zip(found, np.bincount(indices).tolist(), strict=False):
            if count and not _is_missing(label):
                counts[label] = counts.get(label, 0) + count
            if len(counts) > MOST_LABELS:
                return counts
    return counts


def _robust_scale(sketch: Sketch) -> tuple[float, float]:
    """The median, and the standard deviation that the quartiles imply, which wild values spare.

    Where most values are equal, the nearest quantiles that differ take the quartiles' place.
    """
    tails = np.array([0.25, 0.1, 0.03, 0.01, 0.001, 0])
    ranges = sketch.quantiles(1 - tails) - sketch.quantiles(tails)
    spread = next((float(width) / (2 * MEDIAN_SIGMAS) for width in ranges if width > 0), 1.0)
    return float(sketch.quantiles(np.array([0.5]))[0]), spread


def code_target(
    snapshot: Snapshot, name: str, options: DescentOptions, executor: Executor
) -> tuple[TargetCoding, int]:
    """Reads the target and any weights alone. Also gives the number of rows that have a target."""
    where = ""
    if options.weight is not None and options.weight != name:
        snapshot, where = without_weightless(snapshot, options.weight), " and a weight above 0"
    kind = arrays.plain_type(snapshot.select([name])[0].type)
    if options.loss != "logistic":
        if arrays.is_text(kind):
            raise TrainingError(f"The target {name!r} holds text. For labels, add --loss logistic.")
        sketched = [name] * (options.loss == "huber")
        summary = survey(snapshot, [name], executor, sketched).columns[name]
        moments = summary.moments
        if not moments.count:
            raise TrainingError(
                f"{snapshot.name} has no row with a value for the target {name!r}{where}."
            )
        centre, spread = moments.mean, moments.std(0) or 1.0
        if summary.sketch is not None:
            centre, spread = _robust_scale(summary.sketch)
        extent = (moments.max - moments.min) / spread
        return TargetCoding(name, None, centre, spread, extent), moments.count
    if not (arrays.is_text(kind) or kind in arrays.DTYPES or kind == pa.bool_()):
        raise TrainingError(
            f"The target {name!r} holds {kind}; labels are numbers, booleans or text."
        )
    counts = label_counts(snapshot, name, executor)
    return label_coding(name, sorted(counts), options), sum(counts.values())


def label_counts(snapshot: Snapshot, name: str, executor: Executor) -> dict[Any, int]:
    """The rows of each label. It stops once there are too many labels."""
    counts: dict[Any, int] = {}
    kind = arrays.plain_type(snapshot.fields[name].type)
    count = partial(_count_labels, pa.schema([(name, kind)]))
    for found in executor.map(count, snapshot.partitions(), "labels"):
        counts |= {label: counts.get(label, 0) + rows for label, rows in found.items()}
        if len(counts) > MOST_LABELS:
            break
    return counts


def label_coding(name: str, labels: list[Any], options: DescentOptions) -> TargetCoding:
    """Number these labels, which are sorted."""
    if not 2 <= len(labels) <= MOST_LABELS:
        raise TrainingError(
            f"Logistic loss needs from 2 to {MOST_LABELS:,} labels, but {name!r} holds "
            f"{'more' if len(labels) > MOST_LABELS else listing(labels) or 'none'}."
        )
    if options.positive is not None:
        if len(labels) > 2 or len(places := _places(options.positive, labels)) != 1:
            raise TrainingError(
                f"--positive {options.positive!r} must be one of two labels, but {name!r} holds "
                f"{listing(labels)}."
            )
        labels.append(labels.pop(places[0]))
    return TargetCoding(name, tuple(labels))


def usable(coding: TargetCoding, reads: pa.Schema, pieces: Sequence[Piece]) -> np.ndarray:
    """How many rows have a target and a weight above 0, and the sum of their weights."""
    sums = np.zeros(2)
    for span in (span for piece in pieces for span in piece.spans(reads)):
        matrix = np.ones((2, span.rows))
        is_kept = coding.fill(matrix, span, Counter())
        weights = matrix[0] if is_kept is None else matrix[0][is_kept]
        sums += len(weights), weights.sum()
    return sums


def with_weights(
    snapshot: Snapshot, coding: TargetCoding, weight: str, executor: Executor
) -> tuple[TargetCoding, int]:
    """The coding with row weights whose mean is 1, and how many rows then count."""
    if weight == coding.name:
        raise UsageError("--weight cannot name the target.")
    coding = replace(coding, weight=weight)
    work = partial(usable, coding, pa.schema(coding.fields(snapshot)))
    rows, total = sum(executor.map(work, snapshot.partitions(), "weights"), np.zeros(2))
    if not rows or not math.isfinite(total):
        raise TrainingError(f"{snapshot.name}: the weights in {weight!r} add up to {total:g}.")
    return replace(coding, mean_weight=float(total / rows)), int(rows)
