"""Rows that are slow to read, decoded once for all passes: very wide ones, and those with codes.

Tasks decode bands of columns into scratch files, already scaled and cut into tiles of rows. Any
worker can then read any run of rows, so one such row group keeps every core busy.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from streamscale.core import arrays
from streamscale.core.errors import StorageError
from streamscale.core.limits import MB
from streamscale.sources.snapshot import Piece
from streamscale.storage import Location
from streamscale.training.batch import Layout

BAND_COLUMNS = 12  # each open column holds a dictionary and a page
LEAST_BYTES = 32 * MB  # of a piece's columns, decoded; smaller ones are open at once
MOST_BYTES = 8 << 30  # beyond this, there are row groups for every core, and perhaps no disk


def are_worthwhile(pieces: Sequence[Piece], height: int, rereads_codes: bool) -> bool:
    sizes = [4 * height * piece.rows for piece in pieces]
    is_wide = height > 4 * BAND_COLUMNS and max(sizes) > LEAST_BYTES
    is_coded = rereads_codes and sum(sizes) > LEAST_BYTES
    return (is_wide or is_coded) and sum(sizes) <= MOST_BYTES


class Shelf(NamedTuple):
    """Rows of a matrix that are stored in one type."""

    dtype: np.dtype
    sources: list[int]  # in the matrix of their band
    places: list[int]  # in the whole matrix


class Band(NamedTuple):
    file: Location
    shelves: list[Shelf]


def shelves(layout: Layout, bands: Sequence[list[int]], dtype: np.dtype) -> list[list[Shelf]]:
    """For each band, given its rows' places. Codes are narrowed, and no row is stored twice."""
    narrow = dict(enumerate(map(np.min_scalar_type, layout.cardinalities), layout.dense))
    narrow[layout.dense - 1] = np.dtype(np.uint8)
    found, stored = [], set[int]()
    for places in bands:
        by_type: dict[np.dtype, Shelf] = {}
        for source, place in enumerate(places):
            if place not in stored:
                kind = narrow.get(place, dtype)
                shelf = by_type.setdefault(kind, Shelf(kind, [], []))
                shelf.sources.append(source)
                shelf.places.append(place)
        stored.update(places)
        found.append(list(by_type.values()))
    return found


class Tile(NamedTuple):
    """Some rows that have a target, of every band."""

    bands: tuple[Band, ...]
    first_row: int
    rows: int

    def read(self) -> list[np.ndarray]:
        """The rows of its matrix, each in the type in which it is stored."""
        found: dict[int, np.ndarray] = {}
        for file, held in self.bands:
            size = sum(len(shelf.places) * shelf.dtype.itemsize for shelf in held)
            content, start = file.read(self.first_row * size, self.rows * size), 0
            if len(content) != self.rows * size:
                raise StorageError(f"The scratch file {file} was cut short. Run the job again.")
            for dtype, _, places in held:
                values = np.frombuffer(content, dtype, len(places) * self.rows, start)
                found.update(zip(places, values.reshape(len(places), -1), strict=True))
                start += values.nbytes
        return [found[place] for place in range(len(found))]


@dataclass(frozen=True)
class Tiles:
    """Stands in for a piece."""

    bands: tuple[Band, ...]
    first_row: int
    rows: int
    tile_rows: int

    def __iter__(self) -> Iterator[Tile]:
        for start in range(0, self.rows, self.tile_rows):
            yield Tile(self.bands, self.first_row + start, min(self.tile_rows, self.rows - start))


def write_band(band: Band, matrices: Iterator[np.ndarray], tile_rows: int) -> int:
    """All matrices but the last hold whole tiles. Gives the number of rows."""
    rows = 0
    with band.file.writer() as file:
        for matrix in matrices:
            for tile in np.split(matrix, range(tile_rows, matrix.shape[1], tile_rows), 1):
                for dtype, sources, _ in band.shelves:
                    values = arrays.allocate(len(sources) * tile.shape[1], dtype)
                    np.concatenate([tile[n] for n in sources], out=values, casting="unsafe")
                    file.write(values.data.cast("B"))
            rows += matrix.shape[1]
    return rows
