"""A snapshot divided into training and test rows, by one stored bit for each row.

The rule is asked once, so every later pass sees the same sides, and none reads the key again.
"""

from collections.abc import Container, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.tuning import Tuning
from streamscale.engine.folding import fold_both_sides
from streamscale.executors.base import Executor
from streamscale.parquet.footer import Footer
from streamscale.parquet.row_mask import RowMask, of_side
from streamscale.publish.ledger import spoiled
from streamscale.sources.snapshot import Fold, Folded, Piece, RowGroups, Snapshot, runs
from streamscale.storage import Location

if TYPE_CHECKING:  # the module imports pyarrow.compute, which is slow
    from streamscale.sources.sides import Rule

SIDES = ["train", "test"]
_DRAWN_ROWS = 1 << 15  # at a time, so that their hashes stay in the cache


class _View(Piece):
    """Some of a piece's rows, or all of them."""

    def __init__(self, whole: Piece, rows: int) -> None:
        self.whole, self.rows, self.size, self.shape = whole, rows, whole.size, whole.shape
        self.file = whole.file

    def lossless(self, schema: pa.Schema) -> pa.Schema:
        return self.whole.lossless(schema)


class DividedPiece(_View):
    """All of a piece's rows, and where their mask is stored."""

    def __init__(self, whole: Piece, test_rows: int, masks: Location, offset: int) -> None:
        super().__init__(whole, whole.rows)
        self.counts = whole.rows - test_rows, test_rows
        self._masks, self._offset = masks, offset

    @property
    def row_groups(self) -> RowGroups | None:
        return self.whole.row_groups

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        return self.whole.batches(schema, approximate, batch_rows)

    def exact_batches(
        self, schema: pa.Schema, approximate: Container[str]
    ) -> Iterator[pa.RecordBatch]:
        return self.whole.exact_batches(schema, approximate)

    def mask(self) -> RowMask:
        size = -(-self.rows // 8)
        if not all(self.counts):
            return RowMask(np.full(size, 0xFF * bool(self.counts[1]), np.uint8), self.rows)
        mask = RowMask(np.frombuffer(self._masks.read(self._offset, size), np.uint8), self.rows)
        if len(mask.bits) != size or mask.counts != self.counts:
            raise spoiled(self._masks)
        return mask

    def group_masks(self, footer: Footer) -> Iterator[RowMask]:
        assert self.row_groups is not None
        return self.mask().cut(footer.group_rows[index] for index in self.row_groups.groups)

    def side(self, is_test: bool, tuning: Tuning) -> Piece:
        return _SidePiece(self, is_test, tuning) if self.counts[not is_test] else self.whole


class _SidePiece(_View):
    """The rows of one side."""

    def __init__(self, divided: DividedPiece, is_test: bool, tuning: Tuning) -> None:
        super().__init__(divided.whole, divided.counts[is_test])
        self._divided, self._side, self._tuning = divided, int(is_test), tuning

    def batches(
        self, schema: pa.Schema, approximate: Container[str] = (), batch_rows: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        batches = self.whole.batches(schema, approximate, batch_rows)
        return of_side(batches, self._divided.mask(), self._side)

    def fold(self, schema: pa.Schema, fold: Fold[Folded]) -> list[Folded]:
        def fold_side(name: str, pairs: Iterator[Sequence[arrays.Values]]) -> Folded:
            return fold(name, (pair[self._side] for pair in pairs))

        return fold_both_sides(self.whole, self._divided.mask(), schema, fold_side, self._tuning)


class TrainingPieces(list[Piece]):
    """A training side. A scan of `whole` in its place sees the test side too, in the same read."""

    def __init__(self, pieces: Iterable[Piece], whole: Iterable[Piece]) -> None:
        super().__init__(pieces)
        self.whole = list(whole)
        self.test_statistics: dict[str, Any] = {}  # what such scans have found, by column


class Division(NamedTuple):
    whole: Snapshot  # its pieces are divided ones
    train: Snapshot
    test: Snapshot


def divided(pieces: Iterable[Piece]) -> list[DividedPiece]:
    """These pieces if they are of a division's whole, or else none."""
    return [piece for piece in pieces if isinstance(piece, DividedPiece)]


def stored_side(piece: Piece) -> tuple[RowGroups | None, RowMask | None, int]:
    """The row groups that hold a piece's rows and, if it has only some, the mask and its side."""
    if isinstance(piece, _SidePiece):
        return piece.whole.row_groups, piece._divided.mask(), piece._side
    return piece.row_groups, None, 0


def _is_test(rule: "Rule", piece: Piece, first_row: int) -> Iterator[np.ndarray]:
    if rule.column is not None:
        batches = piece.exact_batches(piece.lossless(pa.schema({rule.column: rule.kind})), ())
        return (rule.is_test(batch.column(0)) for batch in batches)
    first = first_row if piece.first_number is None else piece.first_number
    starts = range(0, piece.rows, _DRAWN_ROWS)
    return (rule.is_test(first + at, min(_DRAWN_ROWS, piece.rows - at)) for at in starts)


def _store_masks(rule: "Rule", task: tuple[list[Piece], int, Location]) -> list[int]:
    """Gives each piece's number of test rows."""
    pieces, first_row, location = task
    starts = accumulate((piece.rows for piece in pieces), initial=first_row)
    masks = [RowMask.of(_is_test(rule, *pair)) for pair in zip(pieces, starts, strict=False)]
    if any(all(mask.counts) for mask in masks):
        location.write(b"".join(mask.bits.data for mask in masks))
    return [mask.counts[1] for mask in masks]


def divide(snapshot: Snapshot, rule: "Rule", scratch: Location, executor: Executor) -> Division:
    """Reads no column but the rule's key."""
    partitions = runs(snapshot.pieces, lambda piece: max(piece.rows, 1 << 14), 1 << 21)
    rows = [sum(piece.rows for piece in run) for run in partitions]
    files = (scratch / str(number) for number in range(len(partitions)))
    tasks = list(zip(partitions, accumulate(rows, initial=0), files, strict=False))
    found = executor.map(partial(_store_masks, rule), tasks, "sides", rows)
    pieces = []
    for (run, _, file), counts in zip(tasks, found, strict=True):
        offsets = accumulate((-(-piece.rows // 8) for piece in run), initial=0)
        for piece, test_rows, offset in zip(run, counts, offsets, strict=False):
            pieces.append(DividedPiece(piece, test_rows, file, offset))
    train, test = (
        [piece.side(is_test, snapshot.tuning) for piece in pieces if piece.counts[is_test]]
        for is_test in (False, True)
    )
    sides: tuple[list[Piece], ...] = (list(pieces), TrainingPieces(train, pieces), test)
    return Division(*(replace(snapshot, pieces=side) for side in sides))
