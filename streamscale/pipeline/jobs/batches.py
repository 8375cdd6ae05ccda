"""The trainer's stream of mini-batches, for other libraries' models."""

from collections.abc import Container, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.errors import InputError, warn
from streamscale.options import DescentOptions, Settings, require
from streamscale.pipeline.job import Job
from streamscale.pipeline.scaled import evidence
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import Piece, Snapshot
from streamscale.sources.source import Data, Source
from streamscale.storage.documents import Address
from streamscale.training.features import Features
from streamscale.training.minibatches import KeptColumns, MiniBatches
from streamscale.training.problem import refuse_as_features
from streamscale.training.stream import shuffled_pieces
from streamscale.training.target import TargetCoding, code_target, label_coding, usable
from streamscale.transforms.scaled_check import Claim, is_scaled
from streamscale.transforms.scaler import Scaler, as_scaler


@dataclass(frozen=True)
class _Stripe(Piece):
    """Every `count`th row of a piece."""

    piece: Piece
    first: int
    count: int
    rows: int
    size: int = 0

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        seen = 0
        for batch in self.piece.batches(schema, approximate, batch_rows):
            rows = np.arange((self.first - seen) % self.count, len(batch), self.count)
            yield kernels.take_rows(batch, rows)
            seen += len(batch)


class Order(NamedTuple):
    """Which rows a stream yields, and in which order."""

    shuffle: bool
    epoch: int
    shard: int
    shards: int
    even: bool  # every shard yields as many batches


def _shard(pieces: list[Piece], index: int, count: int) -> list[Piece]:
    """Deal out whole pieces in turn; those that do not go round are shared row by row."""
    whole = len(pieces) // count * count
    shared = [_Stripe(p, index, count, len(range(index, p.rows, count))) for p in pieces[whole:]]
    return [*pieces[index:whole:count], *shared]


def _even_count(
    job: Job, features: Features, shards: list[list[Piece]], size: int
) -> tuple[int, list[int]]:
    """How many batches every shard is to yield, and each shard's rows that count."""
    rows = [sum(piece.rows for piece in pieces) for pieces in shards]
    if coding := features.target:
        count = partial(usable, coding, pa.schema(map(features.reads.field, coding.names)))
        rows = [int(found[0]) for found in job.executor.map(count, shards, "rows")]
    if not min(rows):
        raise InputError("A shard has no rows, so the shards cannot be even. Use fewer.")
    return min(-(-max(rows) // size), min(rows)), rows


def _halving(matrices: Iterator[np.ndarray], count: int) -> Iterator[np.ndarray]:
    """The same rows, with the first `count` matrices cut in two."""
    for number, matrix in enumerate(matrices):
        yield from np.array_split(matrix, 2, axis=1) if number < count else [matrix]


def _coding(
    job: Job, snapshot: Snapshot, scaler: Scaler, target: str, descent: DescentOptions
) -> TargetCoding:
    """Numbers come as they are. Labels have the numbers that the training data gave them."""
    kind = snapshot.select([target])[0].type
    if descent.positive is None and not arrays.is_text(kind):
        return TargetCoding(target)
    if arrays.is_text(kind) and len(known := scaler.labels.get(target, ())) > 1:
        return label_coding(target, list(known), descent)
    coding, _ = code_target(snapshot, target, descent, job.executor)
    if coding.outputs > 1:
        warn(
            f"The labels of {target!r} are numbered by those that occur in this data, so data that "
            f"lacks one would get other numbers. Fit the scaler with target={target!r}."
        )
    return coding


def batches(
    data: Data,
    scaler: Scaler | Address,
    target: str | None,
    keep: Sequence[str],
    order: Order,
    claim: Claim,
    descent: DescentOptions,
    settings: Settings,
) -> Iterator[Any]:
    """Check the arguments now, and read the data when the first batch is asked for."""
    (shuffle, epoch, shard, shards, even), seed = order, descent.seed
    loaded, source = as_scaler(scaler).for_target(target), Source(data)
    refuse_as_features(loaded, target, descent.weight)
    require(target is not None or descent.weight is None, "--weight applies only with --target.")
    require(target is None or descent.weight != target, "--weight cannot name the target.")
    types = loaded.types_with(keep)

    def stream() -> Iterator[Any]:
        with Job([source], settings.reading, settings.running, may_fork=False) as job:
            snapshot = job.open(source, Needs(loaded.numeric_inputs, types=types, kept=tuple(keep)))
            coding = None if target is None else _coding(job, snapshot, loaded, target, descent)
            coding = coding and replace(coding, weight=descent.weight)
            scaled = is_scaled(loaded, evidence(job, snapshot, loaded), claim)
            features = Features.of(snapshot, loaded, scaled, coding)
            pieces = shuffled_pieces(snapshot.pieces, seed, epoch) if shuffle else snapshot.pieces
            size, halved = cast(int, descent.batch_size), 0
            if even:
                every = [_shard(pieces, index, shards) for index in range(shards)]
                count, rows = _even_count(job, features, every, size)
                size = -(-rows[shard] // count)
                halved = count - -(-rows[shard] // size)
            kept = KeptColumns.of(snapshot, keep)
            reader = MiniBatches(
                features, np.dtype(settings.writing.dtype), descent.buffer_rows, kept
            )
            rng = np.random.default_rng([seed, epoch, shard]) if shuffle else None
            matrices = reader.matrices(_shard(pieces, shard, shards), size, rng)
            yield from map(reader.packed, _halving(matrices, halved))
            job.finish()

    return stream()
