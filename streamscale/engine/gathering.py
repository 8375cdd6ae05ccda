"""Opens pieces of tiny row groups, many at a time, for the routes that take them as one."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import repeat

import pyarrow as pa

from streamscale.core.limits import MB
from streamscale.core.tuning import Tuning
from streamscale.engine.sides import DividedPiece
from streamscale.parquet.gather import TinyGroup
from streamscale.parquet.groups import OpenGroup, checked_group
from streamscale.parquet.pages import Read, read_at, slicer
from streamscale.sources.snapshot import Piece

_COPIED_BYTES = 2 * MB  # a file up to this size is read whole, and need not stay open


def gathered_groups(pieces: Sequence[Piece], tuning: Tuning) -> Iterator[list[TinyGroup]]:
    """The row groups in order, in runs that are each worth one. A run is open until the next."""
    run: list[TinyGroup] = []
    rows = size = 0
    for piece in pieces:
        stored = piece.row_groups
        assert stored is not None
        most_rows = min(2 * tuning.block_rows, tuning.piece_values // stored.leaf_count)
        with stored.open() as (source, footer):
            read: Read = partial(read_at, source)
            if is_copied := footer.data_end <= _COPIED_BYTES:
                content = read(0, footer.data_end)
                source, read = pa.BufferReader(content), slicer(content)
            masks = piece.group_masks(footer) if isinstance(piece, DividedPiece) else repeat(None)
            for index, mask in zip(stored.groups, masks, strict=False):
                if run and (rows >= most_rows or size >= tuning.held_bytes):
                    yield run
                    run, rows, size = [], 0, 0
                group = checked_group(footer, index, range(stored.leaf_count))
                at = OpenGroup(source, footer, index, group)
                is_test = mask.window(0, mask.rows).is_test if mask else None
                run.append(TinyGroup(at, read, stored.file.label, is_test))
                rows, size = rows + group.rows, size + footer.group_bytes[index]
            if not is_copied:
                yield run
                run, rows, size = [], 0, 0
    if run:
        yield run
