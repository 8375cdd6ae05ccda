"""Pass two: has the parts of an output table written, and joins what needs joining."""

import sys
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice

import pyarrow as pa

from streamscale.errors import InputError, OutputError, UsageError
from streamscale.executors.base import Executor
from streamscale.output import plan
from streamscale.output.fragments import copy_together, finish_draft
from streamscale.output.parts import Counts, Part, PartWriter, Recipe
from streamscale.output.target import Destination, Target
from streamscale.parquet.footer import Footer
from streamscale.sources.dataset import Dataset
from streamscale.sources.listing import SUCCESS
from streamscale.sources.mark import mark_of_file
from streamscale.storage import Location

Files = dict[Location | None, list[Part]]  # each output file, and the parts that make it
_Joining = tuple[Location | None, Iterable[Location]]  # an output file, and its fragments


def stored_columns(dataset: Dataset, target: Target) -> list[str]:
    """A folder keeps its partition keys as folders; in one file they become columns."""
    in_folders = dataset.folder_keys if target.kind == "folder" else ()
    return [name for name in dataset.schema.names if name not in in_folders]


def _check_csv(recipe: Recipe) -> None:
    if recipe.compression is not None:
        raise UsageError("--compression applies to Parquet. For CSV, end the name in .gz or .zst.")
    for column in recipe.writes:
        kind = getattr(column.type, "storage_type", column.type)
        binary = (
            pa.types.is_binary,
            pa.types.is_large_binary,
            pa.types.is_fixed_size_binary,
            pa.types.is_binary_view,
        )
        if pa.types.is_nested(kind) or any(test(kind) for test in binary):
            raise OutputError(
                f"Column {column.name!r} holds {kind}, which CSV cannot. Write Parquet."
            )


def _finished(folder: Location) -> set[Location]:
    """The parts that an earlier try wrote. A power cut can leave a local one unreadable."""
    finished = set()
    for entry in folder.walk():
        with suppress(InputError):
            if folder.store or mark_of_file(entry):
                finished.add(entry.location)
    return finished


def _join(as_csv: bool, drafts: Location | None, task: _Joining) -> None:
    location, fragments = task
    if location is None:
        copy_together(sys.stdout.buffer, fragments, as_csv)
        sys.stdout.buffer.flush()
        return
    with location.writer(drafts) as file:
        copy_together(file, fragments, as_csv)


def write_table(
    dataset: Dataset, recipe: Recipe, to: Destination, executor: Executor, stage: str
) -> Counts:
    """Gives what `recipe.recode` counted, and under "kept" the files that were done already."""
    target, staged = to.target, to.staged
    if target.kind == "csv":
        _check_csv(recipe)
    files: Files
    if target.kind == "folder":
        assert staged is not None
        parts, finished = plan.parts_of(dataset, recipe, target, staged), _finished(staged)
        if to.twin:
            parts = [part._replace(twin=to.twin / part.location.below(staged)) for part in parts]
        for folder in {
            file.parent for part in parts for file in (part.location, part.twin) if file
        }:
            folder.make_folder()
        files = {part.location: [part] for part in parts if part.location not in finished}
        counts = Counter(kept=len(parts) - len(files))
    else:
        parts = plan.parts_of(dataset, recipe, target, to.scratch())
        files = {
            staged: [parts[0]._replace(location=staged)] if staged and len(parts) == 1 else parts
        }
        counts = Counter()
    fair_share = sum(part.size for part in parts) / executor.slots
    files = {
        file: [piece for part in own for piece in plan.by_columns(part, fair_share, to.scratch)]
        for file, own in files.items()
    }
    as_csv = target.kind == "csv"
    if executor.is_local:
        files = {file: plan.with_places(file, own, as_csv) for file, own in files.items()}
    writer = PartWriter(recipe, target, dataset.compression, to.drafts)
    written = _written(files, writer, executor, stage, counts)
    _put_together(files, written, partial(_join, as_csv, to.drafts), executor)
    if staged and target.kind == "folder":
        for folder in filter(None, (staged, to.twin)):
            with (folder / SUCCESS).writer(to.drafts):
                pass
    return counts


def _written(
    files: Files, writer: PartWriter, executor: Executor, stage: str, counts: Counts
) -> Iterator[Footer | None]:
    """Has the parts written. Gives an item as each is done: its footer, if it went in a draft."""
    tasks = plan.tasks_of([part for own in files.values() for part in own])
    shares = {
        id(part): 1 / len(own) if part.leaves else 1 for own in files.values() for part in own
    }
    rows = [
        sum(shares[id(part)] * piece.rows for part in task for piece in part.pieces)
        for task in tasks
    ]
    for found, footers in executor.map(writer, tasks, stage, rows):
        counts.update(found)
        yield from footers


def _used_once(parts: list[Part], written: Iterator[object]) -> Iterator[Location]:
    for part, _ in zip(parts, written, strict=False):
        yield part.location
        part.location.delete()


def _put_together(
    files: Files,
    written: Iterator[Footer | None],
    join: Callable[[_Joining], None],
    executor: Executor,
) -> None:
    on_workers: list[_Joining] = []
    for file, own in files.items():
        if own[0].location == file:
            next(written)
        elif own[0].place and file:
            finish_draft(own[0].place.draft, list(islice(written, len(own))), file)
        elif executor.is_local or file is None:
            join((file, _used_once(own, written)))  # while the next fragments are written
        else:
            on_workers.append((file, [part.location for part in own]))
            list(islice(written, len(own)))
    next(written, None)
    list(executor.map(join, on_workers, "join"))
