"""Whatever a user passes as data: first listed, then opened as a snapshot."""

import copy
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from streamscale.core.errors import InputError, UsageError
from streamscale.core.limits import MB
from streamscale.executors.base import Executor
from streamscale.options import CsvOptions, TableOptions
from streamscale.parquet.encode import write_batches
from streamscale.sources import frames
from streamscale.sources.copies import are_equal_frames, copied_file
from streamscale.sources.listing import InputFile, Listing, find_files, natural_key
from streamscale.sources.mark import unmarked
from streamscale.sources.needs import Needs
from streamscale.sources.packed import codec_of, unpack
from streamscale.sources.parquet_files import ParquetFile, parquet_snapshot
from streamscale.sources.schemas import check_names
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.table_formats import is_delta_folder, is_iceberg_metadata
from streamscale.storage import Location
from streamscale.storage.documents import Address

if TYPE_CHECKING:
    from streamscale.sources.lakehouse.table import Table

Data = Any  # paths, globs and URLs; a Delta or Iceberg table; Arrow, pandas, Polars, NumPy or Dask
_STANDARD_INPUT = "standard input"


class Source:
    def __init__(self, data: Data) -> None:
        self.data = data
        addresses = list(data) if isinstance(data, list | tuple) else [data]
        if not addresses:
            raise UsageError("No data was given.")
        are_paths = all(isinstance(address, Address) for address in addresses)
        self.is_standard_input = are_paths and "-" in addresses
        if self.is_standard_input and len(addresses) > 1:
            raise UsageError("Standard input (-) cannot be combined with other data.")
        self._listing: Listing | None = None
        self.piped: InputFile | None = None  # standard input, once it is read
        is_one = len(addresses) == 1 and not self.is_standard_input
        self._resolve = _table_resolver(addresses[0]) if is_one else None
        self._table: Table | None = None
        if are_paths and not self.is_standard_input and not self._resolve:
            self._listing = find_files(addresses)

    def choose_version(self, version: int | None) -> None:
        """Fix which version of a table is read. None is the newest."""
        if self._resolve is None:
            raise UsageError("--table-version applies only to a Delta or Iceberg table.")
        self._table = table = self._resolve(version)
        files = sorted(table.files, key=lambda file: (file.folders, natural_key(file.entry)))
        self._listing = Listing([table.location], files, {table.location}, is_table=True)

    @property
    def listing(self) -> Listing | None:
        if self._resolve and self._listing is None:
            self.choose_version(None)
        return self._listing

    @property
    def table(self) -> "Table | None":
        return self._table if self.listing else None

    def only(self, files: list[InputFile]) -> "Source":
        """The same source, with these in place of its listed files."""
        assert self.listing is not None
        part = copy.copy(self)
        part._listing = self.listing._replace(files=files)
        return part

    def identify(self, file: InputFile) -> tuple[object, ...]:
        """All that decides which rows a listed file gives."""
        location, size, modified_ns, _ = file.entry
        changes = self.table.changes.get(location) if self.table else None
        return location.site, location.path, size, modified_ns, file.folders, changes

    @property
    def identity(self) -> object:
        """A value that changes whenever the listed data does."""
        columns = self.table and self.table.columns.description
        return columns, list(map(self.identify, self.files))

    @property
    def files(self) -> list[InputFile]:
        return self.listing.files if self.listing else []

    @property
    def has_csv(self) -> bool:
        return self.is_standard_input or any(file.is_csv for file in self.files)

    def open(
        self, reading: CsvOptions, needs: Needs, executor: Executor, scratch: Callable[[], Location]
    ) -> Snapshot:
        """Take a snapshot. `scratch` makes a folder for what is parsed or readable once."""
        if self.table:
            from streamscale.sources.lakehouse.pieces import table_snapshot

            return table_snapshot(self.table, self.files, executor)
        if self.listing:
            named = [(file, str(file.entry.location)) for file in self.files]
            name = self.listing.name
        elif self.is_standard_input:
            self.piped = _spool_standard_input(scratch())
            name, named = _STANDARD_INPUT, [(self.piped, _STANDARD_INPUT)]
        else:
            return self._open_object(needs, executor, scratch)
        packed = [file.entry for file, _ in named if not file.is_csv and codec_of(file.entry)]
        tasks = [(entry, scratch() / "unpacked") for entry in packed]
        unpacked = executor.map(unpack, tasks, "unpack") if tasks else ()
        plain = dict(zip(packed, unpacked, strict=True))
        files = [ParquetFile(plain.get(f.entry, f.entry), f.folders, label) for f, label in named]
        formats = {parquet: file.format for parquet, (file, _) in zip(files, named, strict=True)}
        converted, units = _converted(formats, reading, needs, executor, scratch)
        files = [part for file in files for part in converted.get(file, [file])]
        if not files:
            raise InputError(f"{name} is empty.")
        snapshot = parquet_snapshot(name, files, executor, not converted, frozenset(needs.numbers))
        return replace(snapshot, has_inferred_types="csv" in formats.values(), units=units)

    def _open_object(
        self, needs: Needs, executor: Executor, scratch: Callable[[], Location]
    ) -> Snapshot:
        data = self.data
        if frames.is_frame(data):
            return frames.frame_snapshot(data, needs.names_for_array)
        if frames.library_of(data) == "dask":
            from streamscale.sources.collections import collection_snapshot

            if not needs.only_statistics:
                raise UsageError(
                    "Only `fit`, `describe`, `drift` and `Scaler.transform` take a Dask "
                    "collection. Write it with `to_parquet`, and give the folder."
                )
            return collection_snapshot(data)
        stream, spool = frames.as_stream(data), scratch() / "stream"
        check_names(stream.schema.names, frames.FRAME)
        with spool.writer() as file:
            write_batches(file, unmarked(stream.schema), stream, needs.compression)
        files, mark = [ParquetFile(spool.entry(), "", frames.FRAME)], frames.mark_in(stream.schema)
        return replace(parquet_snapshot(frames.FRAME, files, executor, False), mark=mark)


def _converted(
    formats: dict[ParquetFile, str],
    reading: CsvOptions,
    needs: Needs,
    executor: Executor,
    scratch: Callable[[], Location],
) -> tuple[dict[ParquetFile, list[ParquetFile]], dict[str, str]]:
    """The scratch Parquet files that stand for each file of another format, and CSV's units."""
    converted: dict[ParquetFile, list[ParquetFile]] = {}
    units: dict[str, str] = {}
    if files := [file for file, kind in formats.items() if kind == "csv"]:
        from streamscale.sources.csv.convert import convert_files

        converted, units = convert_files(files, reading, needs, executor, scratch())
    if files := [file for file, kind in formats.items() if kind == "json"]:
        from streamscale.sources import json_lines

        converted |= json_lines.convert_files(files, needs, executor, scratch())
    if files := [file for file, kind in formats.items() if kind in ("arrow", "orc")]:
        from streamscale.sources.arrow_files import convert

        folder = scratch()
        tasks = [(file, formats[file], folder / str(number)) for number, file in enumerate(files)]
        made = executor.map(partial(convert, needs.compression), tasks, "convert")
        converted |= {file: [parquet] for file, parquet in zip(files, made, strict=True)}
    return converted, units


def _table_resolver(data: Data) -> "Callable[[int | None], Table] | None":
    """What resolves a version of `data`, if that is a Delta or Iceberg table."""
    if isinstance(data, Address):
        location = Location.of(data)
        if is_iceberg_metadata(location) and location.stat():
            from streamscale.sources.lakehouse.iceberg import from_metadata

            return partial(from_metadata, location)
        if is_delta_folder(location):
            from streamscale.sources.lakehouse.delta import from_folder

            return partial(from_folder, location)
    elif isinstance(data, getattr(sys.modules.get("deltalake"), "DeltaTable", ())):
        from streamscale.sources.lakehouse import delta

        return partial(delta.from_object, data)
    elif isinstance(data, getattr(sys.modules.get("pyiceberg.table"), "Table", ())):
        from streamscale.sources.lakehouse import iceberg

        return partial(iceberg.from_object, data)
    return None


def apply_table_version(sources: Sequence[Source], reading: CsvOptions) -> None:
    """--table-version is for a job's first source. Any others are held out."""
    if isinstance(reading, TableOptions) and reading.table_version is not None:
        sources[0].choose_version(reading.table_version)
        for held_out in sources[1:]:
            refuse_leak(sources[0], held_out, "held-out")


def _spool_standard_input(scratch: Location) -> InputFile:
    if os.isatty(0) and sys.stdin is sys.__stdin__:
        raise UsageError("`-` reads standard input, but nothing is piped in.")
    spool = scratch / "input"
    with spool.writer() as file:
        shutil.copyfileobj(sys.stdin.buffer, file, MB)
    return find_files([spool]).files[0]


def refuse_leak(first: Source, second: Source, side: str, first_side: str = "training") -> None:
    """No file or table may be on two sides, under any name or as a copy."""
    both = f"both {first_side} and {side} data. Keep them apart."
    if first.is_standard_input and second.is_standard_input:
        raise UsageError("Standard input (-) can be read only once.")
    if first.listing is None and (
        first.data is second.data or are_equal_frames(first.data, second.data)
    ):
        raise InputError(f"The same table is {both}")
    identities = {file.identity() for file in first.files}
    for file in second.files:
        if file.identity() in identities:
            raise InputError(f"{file.entry.location} is {both}")
    if pair := copied_file(first.files, second.files):
        original, twin = (entry.location for entry in pair)
        raise InputError(f"{twin} is a copy of {original}, so its rows are {both}")


def refuse_piped_copy(piped: InputFile, sources: Sequence[Source]) -> None:
    if pair := copied_file([piped], [file for source in sources for file in source.files]):
        raise InputError(
            f"Standard input is a copy of {pair[1].location}, so its rows are on two sides. Keep "
            "training, test and validation data apart."
        )
