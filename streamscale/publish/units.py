"""Which input each part of an output folder was made from, so that --update can tell what is new.

A unit is a partition or, without partition keys, an input file. --update says in a part's name
what it was made from: a listing then tells the whole state, and no record can disagree with the
files. Other jobs number their parts, and `transform` leaves a summary of its units in their marks.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from streamscale.core.errors import InputError, OutputError
from streamscale.sources.listing import PART_NAME, SUCCESS, UNIT_PART_NAME, InputFile, is_hidden
from streamscale.sources.mark import Mark, mark_of_file
from streamscale.sources.source import Source
from streamscale.storage import Entry, Location
from streamscale.storage.documents import digest

_SUMMARIZED = 128  # units or groups of units, since every part's footer holds the summary
REBUILD = "To write it all anew, add --overwrite."


class Unit(NamedTuple):
    folders: str
    stem: str  # of a file's parts: its name and a digest of its address. Empty for a partition

    def __str__(self) -> str:
        return self.folders or self.stem.rpartition("-")[0]

    def part_name(self, state: str, index: int, count: int) -> str:
        stem = self.stem and f"{self.stem}-"
        return f"part-{stem}{index:05}-of-{count:05}-{state}.parquet"


class Input(NamedTuple):
    files: list[InputFile]
    state: str  # changes with the files, and with all else that decides their output


def input_units(source: Source, recipe: object) -> dict[Unit, Input]:
    files: defaultdict[Unit, list[InputFile]] = defaultdict(list)
    for file in source.files:
        files[Unit(file.folders, "" if file.folders else _stem(file.entry.location))].append(file)
    shared = digest([recipe, source.table and source.table.columns.description])
    return {
        unit: Input(listed, digest([shared, *map(source.identify, listed)]))
        for unit, listed in files.items()
    }


def _stem(file: Location) -> str:
    name = re.sub(r"[^A-Za-z0-9_.-]", "_", file.name)[:80]
    return f"{name}-{digest([file.site, file.path])}"


def _grouped(units: Iterable[Unit], is_exact: bool) -> list[list[Unit]]:
    groups = defaultdict(list)
    for unit in sorted(units):
        groups[unit if is_exact else int(digest(unit), 16) % _SUMMARIZED].append(unit)
    return list(groups.values())


def _short(content: object) -> str:
    return digest(content)[:12]


def with_summary(job: str, source: Source, recipe: object) -> str:
    """A job's fingerprint, then a digest of each unit or, if they are many, of each group."""
    are_files = not any(file.folders for file in source.files)
    if are_files and len(source.files) > _SUMMARIZED:  # a new one would pass for a changed group
        return job
    inputs = input_units(source, recipe)
    is_exact = len(inputs) <= _SUMMARIZED
    groups = _grouped(inputs, is_exact)
    digests = [_short([inputs[unit].state for unit in group]) for group in groups]
    names = [_short(unit) for unit in inputs] if are_files else []
    return " ".join([job, "units" if is_exact else "groups", *digests, *names])


@dataclass
class Output:
    """An output folder as it was listed."""

    location: Location
    files: list[Entry]
    named: dict[Unit, dict[tuple[str, int], list[Entry]]] = field(default_factory=dict)
    numbered: dict[str, list[Entry]] = field(default_factory=dict)  # by their folders
    markers: set[str] = field(default_factory=set)  # the folders that have a _SUCCESS

    def __post_init__(self) -> None:
        for entry in self.files:
            folders, _, name = entry.location.below(self.location).rpartition("/")
            is_in_table = all("=" in folder for folder in folders.split("/") if folder)
            if is_in_table and (found := UNIT_PART_NAME.fullmatch(name)):
                versions = self.named.setdefault(Unit(folders, found["stem"] or ""), {})
                versions.setdefault((found["state"], int(found["count"])), []).append(entry)
            elif is_in_table and PART_NAME.fullmatch(name):
                self.numbered.setdefault(folders, []).append(entry)
            elif name == SUCCESS:
                self.markers.add(folders)
            elif not is_hidden(entry.location, self.location):
                raise self._foreign(entry)

    def _foreign(self, file: Entry) -> OutputError:
        return OutputError(
            f"{self.location} is no output of `transform` (it holds "
            f"{file.location.below(self.location)}), so it cannot be updated. Move that away, or "
            "write elsewhere."
        )

    @property
    def parts(self) -> list[Entry]:
        named = (parts for versions in self.named.values() for parts in versions.values())
        return [entry for parts in (*self.numbered.values(), *named) for entry in parts]

    @property
    def was_finished(self) -> bool:
        """Whether the numbered parts were all there. An update in a store lifts the marker."""
        return "" in self.markers or bool(self.named)

    def whole_version(self, unit: Unit) -> tuple[str | None, list[Entry]]:
        """The state and parts of a unit. Only a kill in a store leaves others beside them."""
        versions = self.named.get(unit, {}).items()
        whole = [(state, parts) for (state, count), parts in versions if len(parts) == count]
        return max(whole, key=lambda one: max(e.modified_ns for e in one[1]), default=(None, []))

    def mark(self, part: Entry) -> Mark:
        try:
            if mark := mark_of_file(part):
                return mark
        except InputError as error:
            raise OutputError(f"{error} Remove that file's folder, and update again.") from None
        raise self._foreign(part)


class Plan(NamedTuple):
    """What an update does."""

    write: list[Unit]
    keep: list[Entry]  # every other part is removed
    departed: list[str]  # the units that stay, though they have left the input


def plan_update(inputs: Mapping[Unit, Input], output: Output, is_table: bool) -> Plan:
    _check_keys(inputs, output)
    keep, current, departed = [], set(), []
    for unit in output.named:
        state, parts = output.whole_version(unit)
        if unit in inputs and state == inputs[unit].state:
            keep += parts
            current.add(unit)
        # A table drops a file when it moves the rows to another, or deletes them.
        elif unit not in inputs and parts and not (is_table and unit.stem):
            keep += parts
            departed.append(str(unit))
    if "" in output.numbered:
        covered, gone = _covered_files(inputs, output, is_table)
        if covered is not None:
            keep += output.numbered[""]
            current |= covered
            departed += [f"{gone:,} of the files that it was first written from"] * bool(gone)
    else:
        older = {Unit(folders, "") for folders in output.numbered}
        older = {unit for unit in older if not output.whole_version(unit)[1]}
        unchanged, left = _unchanged_partitions(older, inputs, output), older - inputs.keys()
        keep += [part for unit in unchanged | left for part in output.numbered[unit.folders]]
        current |= unchanged
        departed += map(str, left)
    return Plan([unit for unit in inputs if unit not in current], keep, sorted(departed))


def _check_keys(inputs: Iterable[Unit], output: Output) -> None:
    def keys(folders: str) -> str:
        return ", ".join(name.partition("=")[0] for name in folders.split("/")) or "nothing"

    there = {*output.numbered, *(unit.folders for unit in output.named)}
    ours, theirs = {keys(unit.folders) for unit in inputs}, set(map(keys, there))
    if len(ours) == 1 and theirs - ours:
        raise OutputError(
            f"{output.location} is partitioned by {min(theirs - ours)}, but the input by "
            f"{min(ours)}. Give the folder above the input's key=value folders. {REBUILD}"
        )


def _summary(output: Output, part: Entry) -> tuple[bool, list[str]]:
    """Whether a numbered part's summary has each unit apart, and its digests."""
    _, *words = (output.mark(part).job or "-").split()
    return words[:1] == ["units"], words[1:]


def _unchanged_partitions(
    older: set[Unit], inputs: Mapping[Unit, Input], output: Output
) -> set[Unit]:
    units = {unit for unit in older if unit.folders not in output.markers}  # not another job's
    if not units or not output.was_finished:
        return set()
    is_exact, digests = _summary(output, output.numbered[min(units).folders][0])
    groups = (group for group in _grouped(units, is_exact) if inputs.keys() >= set(group))
    same = (g for g in groups if _short([inputs[unit].state for unit in g]) in digests)
    return {unit for group in same for unit in group}


def _covered_files(
    inputs: Mapping[Unit, Input], output: Output, is_table: bool
) -> tuple[set[Unit] | None, int]:
    """The files in the numbered parts, and how many have left; or None if those parts must go.

    Such a part may hold several files, so they all stay or all go.
    """
    _, digests = _summary(output, output.numbered[""][0])
    states, names = digests[: len(digests) // 2], digests[len(digests) // 2 :]
    covered = {unit for unit in inputs if _short(unit) in names}
    gone = len(names) - len(covered)
    is_same = all(_short([inputs[unit].state]) in states for unit in covered)
    if names and is_same and output.was_finished and not (gone and is_table):
        return covered, gone
    if is_table or (names and not gone):
        return None, 0
    raise OutputError(
        f"{output.location} was written without --update, so its parts cannot be matched with "
        f"the input's files. {REBUILD}"
    )
