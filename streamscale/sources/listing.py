"""Finds the files that paths, globs and URLs stand for, in natural order."""

import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from itertools import takewhile
from typing import NamedTuple

from streamscale.core.errors import InputError, listing, suggestion, warn
from streamscale.sources.mark import mark_of_file
from streamscale.sources.table_formats import (
    is_iceberg_metadata,
    refuse_tables,
    tables_among,
    tables_listed,
)
from streamscale.storage import Entry, Location
from streamscale.storage.documents import Address

SUCCESS = "_SUCCESS"
WORK = ".streamscale"  # ends the name of the folder in which a job builds its output
STAGED = "staged-"  # starts the name of a part, which has no .parquet until it is published
UNIT_PART_NAME = re.compile(  # as --update names a part
    r"part-((?P<stem>.+-[0-9a-f]{16})-)?\d{5,}-of-(?P<count>\d{5,})-(?P<state>[0-9a-f]{16})\.parquet"
)
PART_NAME = re.compile(rf"part-\d{{5,}}\.parquet|{UNIT_PART_NAME.pattern}")
_DIGITS = re.compile(r"([0-9]+)")
_PARQUET = re.compile(r"\.(parquet|parq|pq)(\.gz|\.zst)?$", re.IGNORECASE)
_CSV = re.compile(r"\.(csv|tsv|psv|tab)(\.gz|\.zst)?$", re.IGNORECASE)
_TEXT = re.compile(r"\.(txt|dat|data)(\.gz|\.zst)?$", re.IGNORECASE)
_ARROW = re.compile(r"\.(arrows?|feather|ipc)(\.gz|\.zst)?$", re.IGNORECASE)
_ORC = re.compile(r"\.orc(\.gz|\.zst)?$", re.IGNORECASE)
_JSON_LINES = re.compile(r"\.(jsonl|ndjson)(\.gz|\.zst)?$", re.IGNORECASE)
_JSON = re.compile(r"\.json(\.gz|\.zst)?$", re.IGNORECASE)
_NAMED = ((_CSV, "csv"), (_ARROW, "arrow"), (_ORC, "orc"), (_JSON_LINES, "json"), (_JSON, "json"))
ARROW_MAGIC = b"ARROW1\0\0"
_STARTS = {ARROW_MAGIC: "arrow", b"\xff\xff\xff\xff": "arrow", b'{"': "json"}
FORMAT_NAMES = {
    "parquet": "Parquet",
    "csv": "CSV",
    "arrow": "Arrow IPC",
    "orc": "ORC",
    "json": "JSON Lines",
}
OTHER_DATA = re.compile(
    r"\.(xlsx?|ods|jsonl?|ndjson|xml|orc|avro|feather|arrows?|ipc|h5|hdf5|np[yz]|pkl|pickle|db|sqlite"
    r"|zip|bz2|xz|tar)(\.gz|\.zst)?$",
    re.IGNORECASE,
)


class InputFile(NamedTuple):
    entry: Entry
    folders: str  # the key=value folders between the input path and the file, as written
    format: str  # a key of FORMAT_NAMES

    @property
    def is_csv(self) -> bool:
        return self.format == "csv"

    @property
    def is_parquet(self) -> bool:
        return self.format == "parquet"

    def identity(self) -> object:
        """A value that is equal for two names of one file."""
        if self.entry.location.store:
            return self.entry.location.site, self.entry.location.path
        status = os.stat(self.entry.location)
        return status.st_dev, status.st_ino


class Listing(NamedTuple):
    """The files that an input's addresses stand for."""

    addresses: list[Location]
    files: list[InputFile]
    folders: set[Location]  # whose every data file is read
    is_table: bool = False  # a table's log lists the files, and none of them ever changes

    @property
    def name(self) -> str:
        others = len(self.addresses) - 1
        return f"{self.addresses[0]} and {others} more" if others else str(self.addresses[0])

    def verify_unchanged(self) -> None:
        if self.is_table:
            return
        remote = [folder for folder in self.folders if folder.store]
        tops = [f for f in remote if not any(other != f and other.holds(f) for other in remote)]
        now = {entry.location: entry for folder in tops for entry in folder.walk()}
        for entry, _, _ in self.files:
            current = now.get(entry.location) or entry.location.stat()
            # A store gives times to the second or the millisecond, by how it is asked.
            tick = 10**9 if entry.location.store else 1
            before = entry.size, entry.modified_ns // tick
            if current is None or (current.size, current.modified_ns // tick) != before:
                raise changed(entry.location)


def changed(file: object) -> InputError:
    return InputError(f"{file} changed while the job was reading it. Run the job again.")


@lru_cache(maxsize=64)  # for the folders that files share
def _name_key(name: str) -> list[str | int]:
    return [int(part) if odd % 2 else part for odd, part in enumerate(_DIGITS.split(name))]


def natural_key(entry: Entry) -> list[list[str | int]]:
    return list(map(_name_key, entry.location.path.split("/")))


def find_files(addresses: Sequence[Address]) -> Listing:
    found = Listing([Location.of(address) for address in addresses], [], set())
    expanded = [_expand(location) for location in found.addresses]
    roots = [root for root, _ in expanded]
    matched = (entry for root, matches in expanded if not root.store for entry in matches)
    _refuse_tables_around({*roots, *(e.location.parent for e in matched)})
    inputs = zip(found.addresses, expanded, _differing_keys(roots), strict=True)
    for location, (root, matches), keys in inputs:
        entries = []
        for entry in matches:
            entries += (files := _in_folder(entry.location) if entry.is_folder else [entry])
            if entry.is_folder:
                found.folders.update([entry.location], (file.location.parent for file in files))
        if not entries:
            raise InputError(f"{location} holds no Parquet or CSV file, nor other data.")
        listed = [
            InputFile(e, "/".join(keys + _key_folders(e.location.parent.below(root))), _format(e))
            for e in entries
        ]
        found.files.extend(listed)
        if root.store and entries[0].location != location:
            _refuse_half_published(listed)
    seen: dict[object, InputFile] = {}
    for file in found.files:
        if (other := seen.setdefault(file.identity(), file)) is not file:
            again = "" if other == file else f" (also as {other.entry.location})"
            raise InputError(f"{file.entry.location} is given twice{again}. Give each file once.")
    return found


def _expand(location: Location) -> tuple[Location, list[Entry]]:
    """The folder below which key=value names count, and what an address matches."""
    if entry := location.stat():
        return location if entry.is_folder else location.parent, [entry]
    root = location
    while glob.has_magic(root.path):
        root = root.parent
    pattern = location.below(root)
    if not pattern:
        beside = os.listdir(root.parent) if not root.store and os.path.isdir(root.parent) else []
        hint = suggestion(root.name, beside)
        raise InputError(f"{location} does not exist. {hint if '?' in hint else ''}".strip())
    patterns = pattern.split("/")
    if root.store:
        below = root.walk()
        entries = [e for e in below if _glob_match(e.location.below(root).split("/"), patterns)]
    else:
        below, entries = [], _outermost(set(_local_matches(root, patterns)), root)
    entries = sorted((e for e in entries if not is_hidden(e.location, root)), key=natural_key)
    tables = tables_listed(entry.location for entry in below)
    refuse_tables({t: tables[t] for t in tables if any(t.holds(e.location) for e in entries)})
    return root, entries


def _outermost(entries: set[Entry], root: Location) -> list[Entry]:
    """A matched folder stands for all below it, which `**` may match too."""
    folders = {entry.location for entry in entries if entry.is_folder}

    def is_held(place: Location) -> bool:
        return place != root and (place.parent in folders or is_held(place.parent))

    return [entry for entry in entries if not (folders and is_held(entry.location))]


def _local_matches(folder: Location, patterns: list[str]) -> Iterator[Entry]:
    """Match a glob on disk. The glob module would silently skip an unreadable folder."""
    pattern, rest = patterns[0], patterns[1:]
    if pattern == "**" and rest:
        yield from _local_matches(folder, rest)
    is_plain = not glob.has_magic(pattern)
    for name in [pattern] if is_plain else fnmatch.filter(folder.names(), pattern):
        place = folder / name
        if is_hidden(place, folder):
            continue
        entry = place.stat()
        if entry is None:
            if os.path.islink(place) and (_may_be_folder(place) or not rest):
                yield Entry(place, -1, 0)
        elif entry.is_folder and (rest or pattern == "**"):
            yield from _local_matches(place, patterns if pattern == "**" else rest)
        elif not rest:
            yield entry


def _may_be_folder(link: Location) -> bool:
    return "=" in link.name or "." not in link.name


def _refuse_tables_around(folders: set[Location]) -> None:
    """Refuse a table at or above any of these, but for a job's reading of what it has staged."""
    around: set[Location] = set()
    for folder in folders | {folder.resolved() for folder in folders}:
        while folder not in around and f"{WORK}/" not in folder.path:
            around.add(folder)
            folder = folder.parent
    refuse_tables(tables_among(sorted(around, key=lambda folder: folder.path)))


def _differing_keys(roots: list[Location]) -> list[list[str]]:
    """The key=value folders that tell the inputs apart, as after a shell has expanded `k=*`."""
    keys = [_key_folders(root.path) for root in roots]
    shared = len(list(takewhile(lambda level: len(set(level)) == 1, zip(*keys, strict=False))))
    keys = [folders[shared:] for folders in keys]
    names = {tuple(folder.partition("=")[0] for folder in folders) for folders in keys}
    return keys if len(names) == 1 else [[] for _ in roots]


def _glob_match(names: list[str], patterns: list[str]) -> bool:
    """Whether a path's names match a glob, which also takes all below a matched folder."""
    if not patterns or not names:
        return not patterns
    if patterns[0] == "**":
        return _glob_match(names, patterns[1:]) or _glob_match(names[1:], patterns)
    return fnmatch.fnmatchcase(names[0], patterns[0]) and _glob_match(names[1:], patterns[1:])


def is_hidden(location: Location, root: Location) -> bool:
    """Whether a file is a marker, a checksum or unfinished work, by Hadoop's convention."""
    names = location.below(root).split("/")
    marked = any(name[:1] == "." or (name[:1] == "_" and "=" not in name) for name in names)
    return marked or names[-1].endswith((".crc", "_$folder$"))


def _key_folders(path: str) -> list[str]:
    return [name for name in path.split("/") if "=" in name[1:]]


def starts_as_parquet(entry: Entry) -> bool:
    return entry.size >= 4 and entry.location.read(0, 4) in (b"PAR1", b"PARE")


def _is_named_parquet(location: Location) -> bool:
    name = location.name
    return bool(_PARQUET.search(name)) or (name.startswith(STAGED) and f"{WORK}/" in location.path)


def _format(entry: Entry) -> str:
    if entry.size < 0:
        raise InputError(f"{entry.location} is a broken link or no regular file. Pipe data to `-`.")
    if _is_named_parquet(entry.location) or starts_as_parquet(entry):
        return "parquet"
    location = entry.location
    if named := next((kind for pattern, kind in _NAMED if pattern.search(location.name)), None):
        return named
    if OTHER_DATA.search(location.name):
        raise InputError(
            f"{location} is not Parquet or CSV, nor Arrow IPC, ORC or JSON Lines. Save it as one "
            "of those."
        )
    start = location.read(0, min(entry.size, len(ARROW_MAGIC))) if entry.size else b""
    return next((kind for magic, kind in _STARTS.items() if start.startswith(magic)), "csv")


def is_json_data(location: Location) -> bool:
    """Whether a .json file is JSON Lines or an Iceberg table, and so no scaler or model."""
    entry = location.stat()
    if entry is None or entry.is_folder or is_iceberg_metadata(location):
        return entry is not None
    start = location.read(0, min(entry.size, 1 << 16))
    return b'"streamscale.' not in start and re.match(rb"[^\n]*}\s*\n\s*{", start) is not None


def _in_folder(folder: Location) -> list[Entry]:
    below = folder.walk()
    entries = sorted((e for e in below if not is_hidden(e.location, folder)), key=natural_key)
    tables = tables_listed(entry.location for entry in below)
    refuse_tables({t: tables[t] for t in tables if not is_hidden(t, folder)})
    if not folder.store:  # a link may lead into a table
        parents = {entry.location.parent for entry in entries}
        _refuse_tables_around({parent for parent in parents if parent.resolved() != parent})
    for link, size, _, _ in entries:
        if size < 0 and not link.store and os.path.islink(link) and _may_be_folder(link):
            raise InputError(f"{link} is a broken link, so rows may be missing. Mend or remove it.")

    def named(pattern: re.Pattern[str]) -> Iterator[Entry]:
        return (entry for entry in entries if pattern.search(entry.location.name))

    csv, parquet = list(named(_CSV)), {e for e in entries if _is_named_parquet(e.location)}
    parquet |= {entry for entry in set(entries) - parquet - set(csv) if starts_as_parquet(entry)}
    if csv and parquet:
        raise InputError(
            f"{folder} holds both Parquet and CSV ({csv[0].location.name}), perhaps the same rows "
            "twice. Name the files that you mean with a glob."
        )
    data = parquet or set(csv)
    if not data:
        kinds = [found for kind in (_ARROW, _ORC, _JSON_LINES, _TEXT) if (found := [*named(kind)])]
        if len(kinds) > 1:
            raise InputError(
                f"{folder} holds both {kinds[0][0].location.name} and {kinds[1][0].location.name}, "
                "which differ in format. Name the files that you mean with a glob."
            )
        data = set(kinds[0] if kinds else named(_JSON))  # beside other data, .json is metadata
    if data and (others := [entry.location.name for entry in entries if entry not in data]):
        warn(f"Skipped in {folder}, as not in the format of its data: {listing(others)}.")
    return [entry for entry in entries if entry in data]


def table_root(location: Location) -> Location:
    """The folder above all the key=value folders that end an address."""
    while "=" in location.name[1:]:
        location = location.parent
    return location


def _refuse_half_published(files: list[InputFile]) -> None:
    parts = {e.location.parent: e for e, _, _ in files if PART_NAME.fullmatch(e.location.name)}
    finished: set[Location] = set()
    for folder, entry in parts.items():
        above = [folder]
        while above[-1] != table_root(folder):
            above.append(above[-1].parent)
        if finished.intersection(above):
            continue
        if marked := next((place for place in reversed(above) if (place / SUCCESS).stat()), None):
            finished.add(marked)
        elif mark_of_file(entry) is not None:
            raise InputError(
                f"{folder} is streamscale output without its {SUCCESS}, so parts may be missing. "
                "Wait for the job that writes it, or finish that job with --resume."
            )
