"""The passes over the data that training makes, as tasks on an executor."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice

import numpy as np
import pyarrow as pa

from streamscale.executors.base import Executor
from streamscale.sources.snapshot import Piece, Snapshot, runs
from streamscale.storage import Location
from streamscale.training import tiles
from streamscale.training.arithmetic import arithmetic
from streamscale.training.batch import Batch, Layout, Weights
from streamscale.training.descent import Descended, Optimizer, descend
from streamscale.training.objective import Measured, Probe, measure, total
from streamscale.training.problem import Problem
from streamscale.training.stream import Rows, Stream, default_buffer_rows

_TILED_VALUES = 1 << 24  # in a run of tiles, which is worth sending a curvature back for


@dataclass(frozen=True)
class Share:
    pieces: list[Rows]
    seed: tuple[int, ...]


def rows_in(pieces: Sequence[Rows]) -> int:
    return sum(piece.rows for piece in pieces)


def measure_pieces(
    stream: Stream, layout: Layout, probe: Probe, weights: Weights, pieces: Sequence[Rows]
) -> Measured:
    with arithmetic():
        return measure(probe, stream.batches(layout, pieces), weights)


def _descend_share(
    problem: Problem, optimizer: Optimizer, start: np.ndarray, with_origin: bool, share: Share
) -> tuple[Descended, Counter[str]]:
    counts: Counter[str] = Counter()
    rng, rows = np.random.default_rng(share.seed), rows_in(share.pieces)
    stream, layout, first = problem.stream, problem.objective.layout, share.pieces[0]
    if layout.cardinalities:  # many weights need the room that decoding took
        pa.default_memory_pool().release_unused()
    # The order of rows within a batch changes nothing.
    shuffler = rng if problem.batch_size < stream.buffer_rows else None
    if not shuffler and isinstance(first, tiles.Tiles) and first.tile_rows == problem.batch_size:
        batches = stream.batches(layout, share.pieces)
    else:
        matrices = stream.mini_batches(share.pieces, problem.batch_size, shuffler, counts)
        batches = (Batch.of(layout, matrix) for matrix in matrices)
    with arithmetic():
        # A copy, since an optimizer remembers its share.
        found = descend(problem.objective, replace(optimizer), start, batches, rows, with_origin)
    return found, counts


def _write_band(
    tile_rows: int, task: tuple[Stream, list[Piece], tiles.Band]
) -> tuple[int, Counter[str]]:
    stream, pieces, band = task
    counts: Counter[str] = Counter()
    with arithmetic():
        matrices = stream.mini_batches(pieces, stream.buffer_rows, None, counts)
        return tiles.write_band(band, matrices, tile_rows), counts


@dataclass
class Passes:
    """`scratch` makes a folder that every worker sees."""

    problem: Problem
    snapshot: Snapshot
    executor: Executor
    scratch: Callable[[], Location]
    tiled_counts: Counter[str] = field(default_factory=Counter)
    _tiled: dict[type, list[tiles.Tiles]] = field(default_factory=dict)

    def _stream(self, dtype: type[np.floating], tasks: int) -> Stream:
        stream = self.problem.stream
        features = stream.features.without_levels() if dtype in self._tiled else stream.features
        return Stream(features, dtype, stream.buffer_rows, tasks < self.executor.slots)

    def pieces(self, dtype: type[np.floating]) -> Sequence[Rows]:
        objective, height = self.problem.objective, self.problem.stream.features.height
        is_one_pass = objective.loss.is_quadratic and objective.layout.is_coupled
        rereads_codes = bool(objective.layout.cardinalities) and not is_one_pass
        if not tiles.are_worthwhile(self.snapshot.pieces, height, rereads_codes):
            return self.snapshot.pieces
        if dtype not in self._tiled:
            self._tiled[dtype] = list(self._make_tiles(dtype))
        return self._tiled[dtype]

    def _make_tiles(self, dtype: type[np.floating]) -> Iterator[tiles.Tiles]:
        stream, folder = self.problem.stream, self.scratch()
        parts, places = zip(*stream.features.in_bands(tiles.BAND_COLUMNS), strict=True)
        step = min(stream.buffer_rows, default_buffer_rows(stream.features))
        run = step * max(1, _TILED_VALUES // (step * stream.features.height))
        groups = runs(self.snapshot.pieces, lambda piece: piece.rows, run)  # so that tiles are full
        readers = [Stream(part, dtype, step * max(1, (1 << 15) // step)) for part in parts]
        shelves = tiles.shelves(stream.features.layout, places, np.dtype(dtype))
        bands = [
            tuple(tiles.Band(folder / f"{n}.{i}", held) for i, held in enumerate(shelves))
            for n in range(len(groups))
        ]
        tasks = [
            (reader, group, band)
            for group, of_group in zip(groups, bands, strict=True)
            for reader, band in zip(readers, of_group, strict=True)
        ]
        amounts = [rows_in(group) / len(parts) for _, group, _ in tasks]
        results = self.executor.map(partial(_write_band, step), tasks, "decode", amounts)
        self.tiled_counts = Counter()
        for of_group in bands:
            found = list(islice(results, len(parts)))
            rows, skipped = found[0][0], found[0][1]["skipped"]
            self.tiled_counts.update(filled=sum(c["filled"] for _, c in found), skipped=skipped)
            for start in range(0, rows, run):
                yield tiles.Tiles(of_group, start, min(run, rows - start), step)
        next(results, None)

    def discard_tiles(self) -> None:
        """On the workers, side by side: freeing a file takes a tenth as long as making it."""
        tiled = (one for some in self._tiled.values() for one in some)
        files = {band.file for one in tiled for band in one.bands}
        self._tiled.clear()
        list(self.executor.map(Location.delete, list(files), "clean up"))

    def descend(
        self,
        shares: list[Share],
        optimizer: Optimizer,
        start: np.ndarray,
        with_origin: bool,
        stage: str,
    ) -> Iterator[tuple[Descended, Counter[str]]]:
        """Each share descends from `start`."""
        problem = replace(self.problem, stream=self._stream(self.problem.stream.dtype, len(shares)))
        start = start.astype(problem.stream.dtype)
        work = partial(_descend_share, problem, optimizer, start, with_origin)
        return self.executor.map(work, shares, stage, [rows_in(share.pieces) for share in shares])

    def measure(self, probe: Probe, stage: str, dtype: type[np.floating] = np.float64) -> Measured:
        pieces = self.pieces(dtype)
        layout, height = self.problem.objective.layout, self.problem.stream.features.height
        is_tiled = pieces is not self.snapshot.pieces
        shares: Sequence[Sequence[Rows]] = (
            [[piece] for piece in pieces] if is_tiled else self.snapshot.partitions()
        )
        # Each task is sent θ, and sends as much back, so it must read far more than that.
        grouped = runs(shares, lambda share: rows_in(share) * height, 64 * layout.size)
        tasks = [[piece for share in group for piece in share] for group in grouped]
        sent = probe._replace(bases=np.empty(0)), layout.arranged(probe.bases, np.dtype(dtype))
        work = partial(measure_pieces, self._stream(dtype, len(tasks)), layout, *sent)
        sums = total(self.executor.map(work, tasks, stage, list(map(rows_in, tasks))))
        return self.problem.objective.mean(sums, probe)
