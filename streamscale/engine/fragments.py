"""Makes one output file of the fragments that several tasks write.

On one machine, each task holds its fragment until the one before has said where it ends, and then
writes it in place. Elsewhere, fragments are files, which are copied together afterwards.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import BinaryIO, NamedTuple

import pyarrow as pa

from streamscale.core.cancellation import stop_if_cancelled
from streamscale.engine.spool import Spool
from streamscale.parquet.assemble import join
from streamscale.parquet.footer import Footer, read_footer
from streamscale.parquet.pages import Read, read_at, read_blocks
from streamscale.parquet.structs import MAGIC
from streamscale.publish.ledger import spoiled
from streamscale.storage import Location, Stamp
from streamscale.storage.disk import open_for_writing

Fragment = tuple[Location, Stamp | None]  # a file, and its stamp when it was written


class Place(NamedTuple):
    """A fragment's turn in a draft file. Tasks start in order, so an earlier turn always comes."""

    draft: Location
    turn: int

    def _claim(self, size: int, first_offset: int) -> int:
        """Where this fragment starts. Each turn's end is in a file that appears whole."""
        before, mine = (f"{self.draft.path}.{turn}" for turn in (self.turn - 1, self.turn))
        start = first_offset
        if self.turn:
            while not os.path.exists(before):
                stop_if_cancelled()
                time.sleep(0.0002)
            with open(before) as file:
                start = int(file.read())
        with open(f"{mine}.new", "w") as file:
            file.write(str(start + size))
        os.replace(file.name, mine)
        return start

    def fill(self, spool: Spool, as_csv: bool) -> Footer | None:
        """Write a fragment in its place. Gives a Parquet fragment's footer."""
        footer = None if as_csv else read_footer(spool.read, spool.size, "A fragment")
        start, stop = (len(MAGIC), footer.data_end) if footer else (0, spool.size)
        offset = self._claim(stop - start, start)
        with open_for_writing(self.draft, "r+") as file:
            file.seek(offset)
            file.writelines(spool.blocks(start, stop))
        return footer


def finish_draft(draft: Location, footers: list[Footer | None], location: Location) -> None:
    if parquet := [(None, footer) for footer in footers if footer]:
        with open(draft, "r+b") as file:
            join(file, parquet)
    os.replace(draft, location)


@contextmanager
def _opened(fragment: Fragment) -> Iterator[tuple[Read, int]]:
    location, written = fragment
    now = location.stamp()
    if now is None or written is None or now[:2] != written[:2]:
        raise spoiled(location)
    with location.local_copy(now.size, [(0, now.size)]) as path, pa.OSFile(path) as source:
        yield partial(read_at, source), now.size


def copy_together(file: BinaryIO, fragments: Iterable[Fragment], as_csv: bool) -> None:
    def contents() -> Iterator[tuple[Read, int]]:
        for fragment in fragments:
            with _opened(fragment) as content:
                yield content

    if as_csv:
        for read, size in contents():
            file.writelines(read_blocks(read, 0, size))
    else:
        footers = ((read, read_footer(read, size, "A fragment")) for read, size in contents())
        join(file, ((read_blocks(read, len(MAGIC), f.data_end), f) for read, f in footers))
