"""Exact counts of a column's levels, in bounded memory: those that do not fit go through disk."""

import os
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from streamscale.core import arrays, kernels
from streamscale.core.cancellation import stop_if_cancelled
from streamscale.core.text_index import fingerprints

_MANY = 1 << 18
_BITS = 8  # of a key's hash, which choose its section of a spilled file
_SECTIONS = 1 << _BITS
_DEPTHS = 1 + 32 // _BITS


def checksums(keys: pa.Array) -> np.ndarray:
    """The CRC-32 of each binary value, none of which is null."""
    blocks = (keys[start : start + (1 << 16)] for start in range(0, len(keys), 1 << 16))
    values = (value for block in blocks for value in block.to_pylist())
    return np.fromiter(map(zlib.crc32, values), np.uint32, len(keys))


def _sections(keys: pa.Array, depth: int) -> np.ndarray:
    """Each key's section of a spilled file: by a quick hash at depth 0, and then by CRC-32."""
    if keys.type != pa.binary():
        return (arrays.slots(keys).astype(np.int64) >> _BITS * depth).astype(np.uint8)
    if not depth:
        return (fingerprints(keys) >> 64 - _BITS).astype(np.uint8)
    return (checksums(keys) >> _BITS * (depth - 1)).astype(np.uint8)


class LevelTally(NamedTuple):
    """Keys, as bytes or integers and never null, each with its number of rows."""

    keys: pa.Array
    counts: np.ndarray

    @property
    def nbytes(self) -> int:
        """The memory that it takes, with room for each key's slot in a hash table."""
        return 1024 + self.keys.nbytes + 48 * len(self.keys)

    def at(self, places: np.ndarray) -> "LevelTally":
        return LevelTally(kernels.take(self.keys, places), self.counts[places])


def joined(tallies: Sequence[LevelTally]) -> LevelTally:
    keys, counts = zip(*tallies, strict=True)
    return LevelTally(pa.concat_arrays(keys), np.concatenate(counts))


def summed(tallies: Sequence[LevelTally]) -> LevelTally:
    """One tally, with each key once."""
    keys, counts = joined(tallies)
    if len(keys) > _MANY:  # the pool would keep the last hash table's pages beside this one's
        pa.default_memory_pool().release_unused()
    encoded = kernels.call("dictionary_encode", keys)
    totals = np.zeros(len(encoded.dictionary), np.int64)
    np.add.at(totals, arrays.slots(encoded.indices).astype(np.intp), counts)
    return LevelTally(encoded.dictionary, totals)


class LevelCounts:
    """The counts of one column so far. Without a `folder`, they all stay in memory."""

    def __init__(self, folder: str | None, depth: int = 0) -> None:
        self._folder, self._depth = folder, depth
        self._held: list[LevelTally] = []
        self._files: list[str] = []
        self._is_summed = True
        self.nbytes = self.rows = self._spilled_bytes = 0

    def add(self, tally: LevelTally) -> None:
        if len(tally.keys):
            self._held.append(tally)
            self.nbytes += tally.nbytes
            self._is_summed = False

    def absorb(self, other: "LevelCounts") -> None:
        self.rows += other.rows
        self._files += other._files
        self._spilled_bytes += other._spilled_bytes
        for tally in other._held:
            self.add(tally)

    def sum(self) -> None:
        if not self._is_summed:
            self._held, self._is_summed = [summed(self._held)], True
            self.nbytes = self._held[0].nbytes

    def spill(self) -> None:
        """Move what is held to a file, in which a key's section is always the same."""
        self.sum()
        if self._folder is None or not self._held or self._depth == _DEPTHS:
            return
        [tally] = self._held
        sections = _sections(tally.keys, self._depth)
        keys, counts = tally.at(np.argsort(sections, kind="stable"))
        batch = pa.RecordBatch.from_arrays([keys, arrays.from_numpy(counts)], ["keys", "counts"])
        sizes = np.bincount(sections, minlength=_SECTIONS)
        path = os.path.join(self._folder, os.urandom(12).hex())
        with pa.OSFile(path, "wb") as file, pa.ipc.new_file(file, batch.schema) as writer:
            for size, stop in zip(sizes.tolist(), np.cumsum(sizes).tolist(), strict=True):
                writer.write_batch(batch[stop - size : stop])
        self._files.append(path)
        self._spilled_bytes += tally.nbytes
        self._held, self.nbytes = [], 0

    def totals(self, most_bytes: int) -> Iterator[LevelTally]:
        """The final counts, in tallies that share no key."""
        if not self._files:
            self.sum()
            yield from self._held
            return
        self.spill()
        # Opening a file is slow, so small sections are read several at a time.
        step = max(_SECTIONS * most_bytes // (8 * self._spilled_bytes), 1)
        for first in range(0, _SECTIONS, step):
            stop_if_cancelled()
            counts = LevelCounts(self._folder, self._depth + 1)
            for path in self._files:
                with pa.OSFile(path) as file:
                    reader = pa.ipc.open_file(file)
                    for section in range(_SECTIONS)[first : first + step]:
                        keys, rows = reader.get_batch(section).columns
                        counts.add(LevelTally(keys, arrays.slots(rows)))
                hold_within([counts], most_bytes)
            yield from counts.totals(most_bytes)
            for path in counts._files:
                os.unlink(path)


def hold_within(columns: Iterable[LevelCounts], most_bytes: int) -> None:
    """Past the limit, free half of it: by summing if that is enough, and else by spilling."""
    columns = list(columns)
    if sum(column.nbytes for column in columns) <= most_bytes:
        return
    for shrink in (LevelCounts.sum, LevelCounts.spill):
        held = sum(column.nbytes for column in columns)
        for column in sorted(columns, key=lambda column: -column.nbytes):
            if held <= most_bytes // 2:
                return
            held -= column.nbytes
            shrink(column)
            held += column.nbytes
