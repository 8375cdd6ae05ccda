"""What an output address means, and whether a job may write there."""

import json
import os
import re
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from streamscale.core.errors import InputError, OutputError, UsageError
from streamscale.publish.ledger import Ledger
from streamscale.sources.listing import OTHER_DATA, PART_NAME, SUCCESS, Listing
from streamscale.sources.mark import mark_of_file
from streamscale.storage import Entry, Location, for_each
from streamscale.storage.documents import Address

RUN_RECORD = "run.json"
_RUN_FILES = (RUN_RECORD, "scaler.json", "model.json", "report.html")
_CSV = re.compile(r"\.(csv|tsv)(\.gz|\.zst)?$", re.IGNORECASE)
_UNWRITTEN = re.compile(r"\.(txt|dat|psv|tab|pq|parq|gz|zst)$", re.IGNORECASE)

Kind = Literal["folder", "parquet", "csv", "document"]


class Target(NamedTuple):
    """Where a job's output goes, and in which format."""

    location: Location | None  # None is standard output
    kind: Kind
    delimiter: str = ","
    codec: str | None = None  # of a CSV file
    is_updated: bool = False  # a folder in which only some parts are replaced

    @classmethod
    def table(cls, address: Address) -> "Target":
        if address == "-":
            return cls(None, "csv")
        location = Location.of(address)
        name = location.name
        if csv := _CSV.search(name):
            codec = {".gz": "gzip", ".zst": "zstd"}.get((csv[2] or "").lower())
            return cls(location.resolved(), "csv", "\t" if csv[1].lower() == "tsv" else ",", codec)
        if name.lower().endswith(".parquet"):
            return cls(location.resolved(), "parquet")
        if OTHER_DATA.search(name) or _UNWRITTEN.search(name):
            raise UsageError(
                f"Cannot write {name}. Name a folder, or a .parquet, .csv or .tsv file (the last "
                "two also with .gz or .zst)."
            )
        return cls(location.resolved(), "folder")

    @classmethod
    def folder(cls, address: Address) -> "Target":
        target = cls.table(address)
        if target.kind != "folder":
            raise UsageError(f"This job writes a folder, so {target} cannot be its output.")
        return target

    @classmethod
    def document(cls, address: Address) -> "Target":
        location = Location.of(address)
        if address == "-" or _CSV.search(location.name) or location.name.endswith(".parquet"):
            raise UsageError(
                f"This output is no table, so {location.name} is the wrong name for it."
            )
        return cls(location.resolved(), "document")

    def __str__(self) -> str:
        return str(self.location or "standard output")


class Destination(NamedTuple):
    target: Target
    staged: Location | None  # where the table is built; None for standard output
    drafts: Location | None
    scratch: Callable[[], Location]
    ledger: Ledger | None = None


def refuse_overlap(
    out: Location, listings: Iterable[Listing], documents: Iterable[Location]
) -> None:
    """Output must not be, hold or lie inside what the job reads, by any link."""
    exists, files = out.stat() is not None, list(documents)
    for listing in listings:
        for folder in listing.folders:
            if _holds(folder.resolved(), out):
                raise OutputError(f"{out} is or lies inside the input {folder}. Write elsewhere.")
        files += [file.entry.location for file in listing.files if exists]
    for place in files:
        if _holds(out, place) or _holds(out, place.resolved()):
            raise OutputError(f"{out} is or holds the input {place}. Write elsewhere.")


def _holds(folder: Location, place: Location) -> bool:
    """`Location.holds`, also on a disk that ignores case, as those of macOS and Windows do."""
    if folder.holds(place):
        return True
    names = folder.path.split("/")
    start = "/".join(place.path.split("/")[: len(names)])
    if folder.store or place.store or start.casefold() != folder.path.casefold():
        return False
    return os.path.exists(start) and os.path.exists(folder) and os.path.samefile(start, folder)


def existing_files(out: Location) -> list[Entry]:
    """The files that are at the output now. An empty folder has none."""
    entry = out.stat()
    if entry is None:
        return []
    return out.walk() if entry.is_folder else [entry]


def check_replaceable(target: Target, files: list[Entry], overwrite: bool) -> None:
    out = target.location
    assert out is not None
    is_folder = files[0].location != out if files else None
    if out.store is None and os.path.lexists(out):
        is_folder = os.path.isdir(out)
        if os.path.ismount(out) or not (is_folder or os.path.isfile(out)):
            raise OutputError(f"{out} is a mount point or a device. Name a place inside a folder.")
    if is_folder is not None and is_folder != (target.kind == "folder"):
        is_now = "folder" if is_folder else "file"
        raise OutputError(f"{out} exists and is a {is_now}. Remove it, or write elsewhere.")
    if files and not overwrite:
        raise OutputError(f"{out} exists. Add --overwrite to replace it, or write elsewhere.")
    if files and target.kind == "folder":
        refuse_foreign(out, files)


def refuse_foreign(out: Location, files: list[Entry], is_whole: bool = True) -> None:
    """Refuse to delete files that are not one streamscale output, or part of one if not whole."""
    if foreign := _foreign_file(out, files, is_whole):
        raise OutputError(
            f"{out} is not one output of streamscale (it holds {foreign}), so --overwrite will "
            "not replace it. Remove it yourself, or write elsewhere."
        )


def _parts(files: list[Entry]) -> list[Entry]:
    return [entry for entry in files if PART_NAME.fullmatch(entry.location.name)]


def _foreign_file(out: Location, files: list[Entry], is_whole: bool) -> str | None:
    parts = {entry.location: entry for entry in _parts(files)}
    names = [entry.location.below(out) for entry in files]
    ours = {
        SUCCESS,
        f"train/{SUCCESS}",
        f"test/{SUCCESS}",
        *(_RUN_FILES if RUN_RECORD in names or not is_whole else ()),
    }
    for entry, name in zip(files, names, strict=True):
        if name not in ours and entry.location.name != ".DS_Store" and entry.location not in parts:
            return name
    # Only a store can be caught half published.
    if is_whole and (not parts or (out.store is None and SUCCESS not in names)):
        return names[0]

    def is_marked(part: Location) -> bool:
        try:
            return mark_of_file(parts[part]) is not None
        except InputError:
            return False

    marked = zip(parts, for_each(is_marked, list(parts)), strict=True)
    return next((part.below(out) for part, is_ours in marked if not is_ours), None)


def job_that_wrote(target: Target, files: list[Entry]) -> str | None:
    """The fingerprint of the job whose complete output this is, where the output records one."""
    out = target.location
    assert out is not None
    names = {entry.location.below(out) for entry in files}
    try:
        if target.kind == "folder" and SUCCESS in names and RUN_RECORD in names:
            return json.loads((out / RUN_RECORD).read_all())["job"]
        parts = files if target.kind == "parquet" else _parts(files) if SUCCESS in names else []
        mark = mark_of_file(parts[0]) if parts else None
    except (InputError, ValueError, LookupError):
        return None
    return mark.job.partition(" ")[0] if mark and mark.job else None
