"""The thresholds by which data is cut into tasks and given its routes."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from streamscale.core.limits import MB


class Tuning(NamedTuple):
    """A snapshot takes the current one when it is opened, and its pieces and plans carry it on."""

    piece_values: int = 1 << 22  # rows times columns, in a piece and in a scan's task
    piece_bytes: int = 64 * MB  # before compression
    batch_values: int = 1 << 19
    batch_bytes: int = 8 * MB
    open_bytes: int = 64 * MB  # for the columns of a row group that are read side by side
    page_rows: int = 1 << 15  # in shorter row groups, pyarrow's reader beats walking the pages
    tiny_rows: int = 1 << 11  # row groups shorter than this are gathered into larger ones,
    gathered_groups: int = 64  # where a partition has this many in a row
    joined_rows: int = 768  # if they are shorter still, pyarrow gathers them more quickly
    counted_values: int = 1 << 14  # fewer dictionary indices are expanded rather than counted
    band_values: int = 1 << 20  # the least that is worth scanning as a separate band of columns
    part_bytes: tuple[int, int] = (8 * MB, 256 * MB)  # between these, a 32nd of the input
    fragment_bytes: int = 16 * MB  # of each band of columns of a row group that tasks share
    group_bytes: int = 8 * MB  # of a row group that is encoded anew, before encoding
    block_rows: int = 1 << 17  # at a time, of a chunk that is split
    held_bytes: int = (
        16 * MB
    )  # of a chunk that is split; one with more and a dictionary is read twice
    reencode_rows: int = 1 << 20  # at a time, of a chunk whose pages we cannot read
    splice_bytes: int = 32 * MB  # of a row group's new columns; more get no dictionary or bounds

    def batch_rows(self, columns: int) -> int:
        return min(max(self.batch_values // max(columns, 1), 1024), 1 << 16)


DEFAULT_TUNING = Tuning()
_current = ContextVar("tuning", default=DEFAULT_TUNING)
current_tuning = _current.get


@contextmanager
def tuned(**thresholds: Any) -> Iterator[None]:
    """Change thresholds for the data that is opened inside, as tests do to reach every route."""
    token = _current.set(_current.get()._replace(**thresholds))
    try:
        yield
    finally:
        _current.reset(token)
