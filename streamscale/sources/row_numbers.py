"""Numbers rows for a split without a key: on from a hash of their file's content.

Stored splits rely on what is hashed here never changing.
"""

import hashlib
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from streamscale.core.limits import MB
from streamscale.executors.base import Executor
from streamscale.sources.listing import InputFile
from streamscale.sources.mark import mark_of, opened_footer
from streamscale.sources.packed import codec_of
from streamscale.sources.parquet_files import ParquetPiece
from streamscale.sources.snapshot import Piece, Snapshot, runs
from streamscale.storage import Entry

_BLOCK_BYTES = 8 << 20
_SAMPLE_BYTES, _SAMPLES = 256 << 10, 4


class _Block(NamedTuple):
    entry: Entry
    start: int | None  # None for a plain Parquet file, which is one block

    @property
    def size(self) -> int:
        return min(self.entry.size - (self.start or 0), _BLOCK_BYTES)


def _of_parquet(entry: Entry) -> bytes:
    """Hash a file by its row groups' metadata and samples of its pages.

    The mark's job is left out, since it depends on where and when the file was made. Its count of
    splits is not: a tiny file may come through one unchanged.
    """
    with opened_footer(entry) as footer:
        mark = mark_of(footer.outline, entry.location)
    hashed = hashlib.sha256(b"%d:" % (mark.unkeyed_splits if mark else 0) + b"".join(footer.groups))
    slack = footer.data_end - _SAMPLE_BYTES
    if footer.data_end <= _SAMPLES * _SAMPLE_BYTES:
        hashed.update(entry.location.read(0, footer.data_end))
    else:
        for sample in range(_SAMPLES):
            hashed.update(entry.location.read(slack * sample // (_SAMPLES - 1), _SAMPLE_BYTES))
    return hashed.digest()


def _hashes(blocks: list[_Block]) -> list[bytes]:
    return [
        _of_parquet(block.entry)
        if block.start is None
        else hashlib.sha256(block.entry.location.read(block.start, block.size)).digest()
        for block in blocks
    ]


def _starts(file: InputFile) -> Sequence[int | None]:
    is_parquet = file.is_parquet and not codec_of(file.entry)
    return [None] if is_parquet else range(0, file.entry.size, _BLOCK_BYTES)


def numbered(snapshot: Snapshot, files: Sequence[InputFile], executor: Executor) -> Snapshot:
    """The snapshot, with `first_number` on each piece that comes from one of `files`."""
    blocks = [_Block(file.entry, start) for file in files for start in _starts(file)]
    tasks = runs(blocks, lambda block: max(block.size, MB // 4), 32 * MB)
    found = (hashed for task in executor.map(_hashes, tasks, "identify") for hashed in task)
    contents: defaultdict[str, dict[int | None, bytes]] = defaultdict(dict)
    for block, hashed in zip(blocks, found, strict=True):
        contents[str(block.entry.location)][block.start] = hashed
    upcoming = {
        label: int.from_bytes(hashlib.sha256(b"".join(hashes.values())).digest()[:8], "little")
        for label, hashes in contents.items()
    }
    pieces: list[Piece] = []
    for piece in snapshot.pieces:
        if isinstance(piece, ParquetPiece) and piece.file.label in upcoming:
            label = piece.file.label
            piece = replace(piece, first_number=upcoming[label])
            upcoming[label] += piece.rows
        pieces.append(piece)
    return replace(snapshot, pieces=pieces)
