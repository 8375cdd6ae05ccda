"""Converts CSV files to scratch Parquet: unpack, find the layout, parse ranges in parallel."""

from dataclasses import replace
from functools import partial
from itertools import combinations

from streamscale.core import limits
from streamscale.core.errors import InputError, warn
from streamscale.executors.base import Executor
from streamscale.options import CsvOptions
from streamscale.sources.csv.columns import ColumnPlan, Kind, units_agree
from streamscale.sources.csv.layout import Layout, find_layout
from streamscale.sources.csv.parse import Parsed, Range, parse_range
from streamscale.sources.csv.spelling import Spelling
from streamscale.sources.needs import Needs
from streamscale.sources.packed import named_codec, plain_copy
from streamscale.sources.parquet_files import ParquetFile
from streamscale.storage import Entry, Location

RANGE_BYTES = (16 * limits.MB, 1024 * limits.MB)  # between these, a 32nd of the input


def _unpacked(file: ParquetFile, encoding: str | None, target: Location) -> Entry:
    """The file as plain UTF-8, in which ranges can be read side by side."""
    codec = named_codec(file.entry)
    if codec is None and encoding is None:
        return file.entry
    return plain_copy(file.entry, target, file.label, codec, encoding)


def _prepare(
    reading: CsvOptions, needs: Needs, task: tuple[ParquetFile, Location]
) -> Layout | None:
    file, target = task
    return find_layout(_unpacked(file, reading.encoding, target), file.label, reading, needs)


def _with_checked_quoting(reading: CsvOptions, needs: Needs, layout: Layout) -> Layout:
    checked = find_layout(layout.records.entry, layout.label, reading, needs, check_quoting=True)
    assert checked is not None
    return checked


def _ranges(layouts: dict[int, Layout], scratch: Location) -> dict[int, list[Range]]:
    total = sum(layout.records.stop for layout in layouts.values())
    most = min(max(total // 32, RANGE_BYTES[0]), RANGE_BYTES[1])
    ranges = {}
    for number, layout in layouts.items():
        first, length = layout.data_start, layout.records.stop - layout.data_start
        count = max(1, -(-length // most))
        cuts = [first + length * index // count for index in range(count + 1)]
        ranges[number] = [
            Range(layout, cuts[i], cuts[i + 1], scratch / f"{number}-{i}", i == 0)
            for i in range(count)
        ]
    return ranges


def _parse_all(
    ranges: dict[int, list[Range]], spelling: Spelling, needs: Needs, executor: Executor
) -> dict[int, list[Parsed]]:
    """Parse every range. A file's results stop at the first range with doubtful quoting."""
    parse = partial(parse_range, spelling, needs.compression)
    places = [(number, task) for number, tasks in ranges.items() for task in tasks]
    results = executor.map(parse, [task for _, task in places], "parse")
    parsed: dict[int, list[Parsed]] = {number: [] for number in ranges}
    for (number, task), result in zip(places, results, strict=True):
        done = parsed[number]
        if done and done[-1].doubts_quoting:
            continue
        if done and result.start != done[-1].stop:  # it began inside a quoted field
            again = replace(task, start=done[-1].stop, start_is_known=True)
            result = executor.call(parse, again, "parse")
        done.append(result)
    return parsed


def _reconciled(
    layouts: dict[int, Layout], plans: dict[int, list[ColumnPlan]]
) -> dict[int, Layout]:
    """The layouts, with a column that is text or boolean in one file made so in all."""
    seen: dict[str, list[tuple[str, ColumnPlan]]] = {}
    for number, found in plans.items():
        for plan in found:
            seen.setdefault(plan.name, []).append((layouts[number].label, plan))
    kinds = {name: kind for name, found in seen.items() if (kind := _common_kind(found))}
    return {
        number: replace(
            layout,
            columns=tuple(
                replace(p, kind=kinds[p.name]) if p.name in kinds else p for p in layout.columns
            ),
        )
        for number, layout in layouts.items()
    }


def _common_kind(found: list[tuple[str, ColumnPlan]]) -> Kind | None:
    """The kind that all parts of a column must take, or None if theirs are compatible."""
    first = found[0][1]
    labels = {plan.kind: label for label, plan in found}
    has_numbers = "integer" in labels or "float" in labels
    if "boolean" in labels and "text" not in labels and has_numbers and first.takes_bits:
        return "boolean"
    if "text" in labels or ("boolean" in labels and has_numbers):
        if has_numbers and first.role == "expected":
            warn(
                f"Column {first.name!r} is read as text: it holds numbers, but "
                f"{labels.get('text') or labels['boolean']} has codes or words in it."
            )
        return "text"
    units = {plan.unit: label for label, plan in found if plan.unit is not None}
    for one, other in combinations(units, 2):
        if not units_agree(one, other):
            if first.role == "free" and not first.is_fixed:
                return "text"
            raise InputError(
                f"Column {first.name!r} is in {one or 'plain numbers'} in {units[one]}, but in "
                f"{other or 'plain numbers'} in {units[other]}. {first.one_unit}."
            )
    return None


def _check_decimal_marks(label: str, plans: list[ColumnPlan]) -> None:
    points: dict[str, str] = {}
    for plan in plans:
        if (
            plan.kind != "text"
            and plan.point
            and points.setdefault(plan.name, plan.point) != plan.point
        ):
            raise InputError(
                f"{label}: column {plan.name!r} has both decimal points and decimal commas. Spell "
                "them alike or, if one mark separates thousands, name it with --thousands."
            )


def convert_files(
    files: list[ParquetFile],
    reading: CsvOptions,
    needs: Needs,
    executor: Executor,
    scratch: Location,
) -> tuple[dict[ParquetFile, list[ParquetFile]], dict[str, str]]:
    """The scratch files that stand for each CSV file, and the units that numbers have lost."""
    tasks = [(file, scratch / f"{number}-text") for number, file in enumerate(files)]
    found = executor.map(partial(_prepare, reading, needs), tasks, "layout")
    layouts = {number: layout for number, layout in enumerate(found) if layout is not None}
    plans = {number: list(layout.columns) for number, layout in layouts.items()}
    parsed: dict[int, list[Parsed]] = {}
    stale = layouts = _reconciled(layouts, plans)
    while stale:
        parsed |= _parse_all(_ranges(stale, scratch), Spelling(reading), needs, executor)
        doubted = [number for number in stale if parsed[number][-1].doubts_quoting]
        if doubted:
            check = partial(_with_checked_quoting, reading, needs)
            checked = executor.map(check, [layouts[number] for number in doubted], "layout")
            stale = dict(zip(doubted, checked, strict=True))
            layouts = layouts | stale
            continue
        plans = {
            n: [plan for part in parts for plan in part.columns] for n, parts in parsed.items()
        }
        # A code far down makes a column text after all, and then its numbers must stay as typed.
        layouts, before = _reconciled(layouts, plans), layouts
        stale = {number: layout for number, layout in layouts.items() if layout != before[number]}
    for number, layout in layouts.items():
        _check_decimal_marks(layout.label, plans[number])
    units = {
        p.name: p.unit for found in plans.values() for p in found if p.unit and p.kind != "text"
    }
    return {
        file: [file._replace(entry=part.entry) for part in parsed.get(number, []) if part.entry]
        for number, file in enumerate(files)
    }, units
