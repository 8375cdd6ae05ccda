"""The stream of mini-batches: mixed across pieces, shuffled in a buffer, and read ahead."""

from collections import Counter, deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from streamscale.core import arrays, cancellation
from streamscale.core.spans import Span
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.sources.snapshot import Piece
from streamscale.training.batch import Batch, Layout
from streamscale.training.features import Features
from streamscale.training.tiles import Tile, Tiles

Rows = Piece | Tiles
Item = TypeVar("Item")

_BUFFER_VALUES = 1 << 21
_OPEN_COLUMNS = 48  # over all the pieces that are read at once


def default_buffer_rows(features: Features) -> int:
    """Many features or codes get more, since each batch costs a pass over their sums."""
    height, layout = features.height, features.layout
    for_codes = min(4 * (layout.width - layout.dense) // height, 1 << 17)
    for_sums = min(max(4096, for_codes), 2 * _BUFFER_VALUES // height)
    return max(_BUFFER_VALUES // height, for_sums, 256)


@dataclass(frozen=True)
class Stream:
    features: Features
    dtype: type[np.floating]
    buffer_rows: int
    read_ahead: bool = False

    @property
    def height(self) -> int:
        return self.features.height

    def _allocate(self, rows: int) -> np.ndarray:
        return arrays.allocate(self.height * rows, np.dtype(self.dtype)).reshape(self.height, rows)

    @property
    def span_rows(self) -> int:
        """A column costs some microseconds in each span, and looking up its levels costs more."""
        features = self.features
        weights = features.layout.dense if features.is_scaled else features.layout.width
        least = min(default_buffer_rows(features), max(4096, weights // 4))
        return max(DEFAULT_TUNING.batch_rows(self.features.height), least)

    def _spans(self, pieces: Iterable[Rows], span_rows: int) -> Iterator[Span | Tile]:
        for piece in pieces:
            yield from (
                piece if isinstance(piece, Tiles) else piece.spans(self.features.reads, span_rows)
            )

    def _fill(self, matrix: np.ndarray, span: Span | Tile, counts: Counter[str]) -> int:
        if not isinstance(span, Tile):
            return self.features.fill(matrix, span, counts)
        np.stack(span.read(), out=matrix[:, : span.rows], casting="unsafe")
        return span.rows

    def batches(
        self, layout: Layout, pieces: Iterable[Rows], counts: Counter[str] | None = None
    ) -> Iterator[Batch]:
        """In order, one for each tile or span."""
        counts, spans = Counter() if counts is None else counts, self._spans(pieces, self.span_rows)
        matrices = (
            span.read()
            if isinstance(span, Tile)
            else self.features.matrix(span, self.dtype, counts)
            for span in spans
        )
        return self.ahead(Batch.of(layout, matrix) for matrix in matrices)

    def _mixed(self, pieces: Sequence[Rows], at_once: int, span_rows: int) -> Iterator[Span | Tile]:
        """A little from each of several pieces in turn, so that a buffer spans them."""
        waiting = iter(pieces)
        readers = deque(self._spans(waiting, span_rows) for _ in range(at_once))
        while readers:
            reader = readers.popleft()
            if (span := next(reader, None)) is not None:
                yield span
                readers.append(reader)

    def _buffers(
        self,
        spans: Iterable[Span | Tile],
        room: int,
        batch_size: int,
        rng: np.random.Generator | None,
        counts: Counter[str],
    ) -> Iterator[np.ndarray]:
        """Matrices of at most `room` rows. All but the last hold whole batches."""
        # Drawn once: each buffer holds other rows, and drawing costs a third as much as moving.
        order = None if rng is None else rng.permutation(room)
        buffer, filled = self._allocate(room), 0
        for span in spans:
            if filled + span.rows > room:
                full, whole = _shuffled(buffer[:, :filled], order), filled - filled % batch_size
                yield full[:, :whole]
                if self.read_ahead:
                    buffer = self._allocate(room)
                filled -= whole
                buffer[:, :filled] = full[:, whole:]
            filled += self._fill(buffer[:, filled:], span, counts)
        yield _shuffled(buffer[:, :filled], order)

    def mini_batches(
        self,
        pieces: Sequence[Rows],
        batch_size: int,
        rng: np.random.Generator | None,
        counts: Counter[str],
    ) -> Iterator[np.ndarray]:
        """Matrices of `batch_size` rows, the last perhaps fewer. Without `rng`, in file order.

        Unless the stream reads ahead, a later one may overwrite an earlier one.
        """
        height, size = self.features.height, max(self.buffer_rows, batch_size)
        at_once = 1 if rng is None else max(min(_OPEN_COLUMNS // height, 8, len(pieces)), 1)
        span_rows = min(2 * self.span_rows, max(size // at_once, 64), size, 1 << 16)
        if rng is None and batch_size == self.buffer_rows:  # so that no rows are left over to move
            span_rows = min(size, 1 << 17)
        # A buffer also holds the part of a batch that the one before left over.
        room = min(size + batch_size - 1, sum(piece.rows for piece in pieces))
        spans = self._mixed(pieces, at_once, span_rows)
        for buffer in self.ahead(self._buffers(spans, room, batch_size, rng, counts)):
            for start in range(0, buffer.shape[1], batch_size):
                yield buffer[:, start : start + batch_size]

    def ahead(self, matrices: Iterator[Item]) -> Iterator[Item]:
        """The same matrices, each made on another thread while the one before is in use."""
        if not self.read_ahead:
            yield from matrices
            return
        with ThreadPoolExecutor(1, "streamscale-read") as pool:
            coming = pool.submit(next, matrices, None)
            while (matrix := coming.result()) is not None:
                cancellation.stop_if_cancelled()
                coming = pool.submit(next, matrices, None)
                yield matrix


def _shuffled(matrix: np.ndarray, order: np.ndarray | None) -> np.ndarray:
    """In place. `order` is a permutation that is long enough."""
    if order is not None:
        rows = matrix.shape[1]
        order, source = order[order < rows], arrays.allocate(rows, matrix.dtype)
        for row in matrix:
            source[:] = row  # read in order into the cache, where picking at random is quick
            source.take(order, out=row, mode="wrap")  # the default mode copies twice
    return matrix


def shuffled_pieces(pieces: Sequence[Item], seed: int, epoch: int) -> list[Item]:
    return [
        pieces[index] for index in np.random.default_rng([seed, epoch]).permutation(len(pieces))
    ]
