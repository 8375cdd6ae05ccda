"""`transform --update`: writes only the partitions, or files, that are new or changed."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace

import pyarrow as pa

from streamscale.core import arrays
from streamscale.core.errors import InputError, OutputError, listing, warn
from streamscale.options import CsvOptions, PublishOptions, Settings, require
from streamscale.pipeline.job import Job
from streamscale.pipeline.one_schema import check_schema, in_schema_of, with_absent_keys
from streamscale.pipeline.written import Written
from streamscale.publish.target import Target, check_replaceable, existing_files
from streamscale.publish.units import REBUILD, Input, Output, Plan, Unit, input_units, plan_update
from streamscale.publish.update import publish_update, recover
from streamscale.sources.listing import STAGED, SUCCESS
from streamscale.sources.mark import opened_footer
from streamscale.sources.needs import Needs
from streamscale.sources.schemas import key_fields
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.source import Source, apply_table_version
from streamscale.storage import Entry, Location, for_each
from streamscale.transforms.scaler import Scaler

_FILE_KEY = "streamscale-file"  # a stand-in partition key, which keeps each file's parts apart


def update(
    source: Source,
    scaler: Scaler,
    target: Target,
    needs: Needs,
    write: Callable[[Job, Snapshot], None],
    recipe: object,
    documents: list[object],
    settings: Settings,
) -> Written:
    """`write` stages a snapshot's parts, and `recipe` is all but the data that decides them."""
    out, rebuilds = target.location, settings.publishing.overwrite
    require(target.kind == "folder", f"--update writes a folder, so {target} cannot be its output.")
    require(not settings.publishing.resume, "--update needs no --resume: just run it again.")
    apply_table_version([source], settings.reading)
    require(source.listing, "--update needs files as input, so that it can tell what changed.")
    assert out is not None
    has_leftovers, files = recover(out), existing_files(out)
    is_file = bool(files) and files[0].location == out
    check_replaceable(target, files if rebuilds or is_file else [], overwrite=True)
    inputs, output = input_units(source, recipe), Output(out, files)
    keys = key_fields({f.folders: str(f.entry.location) for f in source.files} or {"": ""})
    if rebuilds:
        plan = Plan(list(inputs), [], [])
    else:
        _check_scaler(output, scaler, output.parts[:1])
        plan = plan_update(inputs, output, source.table is not None)
        _check_scaler(output, scaler, _from_other_jobs(output, plan))
    if plan.departed:
        warn(f"No longer in the input, but kept in {out}: {listing(plan.departed)}.")
    stale = {part.location for part in output.parts} - {part.location for part in plan.keep}
    replaced = {file.parent for file in stale} - {out}
    stale |= {out / name / SUCCESS for name in output.markers if out / name in replaced}
    names = [str(unit) for unit in plan.write]
    done = Written(str(target), 0, [], {}, None, names, len(inputs) - len(names), plan.departed)
    if not (plan.write or stale or has_leftovers) and "" in output.markers:
        return done
    folders = {unit: unit.folders or f"{_FILE_KEY}={unit.stem}" for unit in plan.write}
    chosen = [f._replace(folders=folders[unit]) for unit in plan.write for f in inputs[unit].files]
    changed, reading = source.only(chosen), CsvOptions.of(vars(settings.reading))
    reading = reading if changed.has_csv or not source.has_csv else CsvOptions()
    to, model = target._replace(is_updated=True), _schema_of(plan.keep[0]) if plan.keep else None
    recipe = ("update", recipe)
    with Job([changed], reading, settings.running, to, PublishOptions(), recipe, documents) as job:
        assert job.workspace and changed.listing
        if chosen:
            snapshot = job.open(changed, _with_text_of(model, needs, scaler))
            if source.table is None:
                snapshot = snapshot.with_keys(keys, snapshot.folder_keys)
            if model and all(file.format == "json" for file in chosen):
                snapshot = with_absent_keys(model, snapshot, scaler)
            if snapshot.rows and model:
                with in_schema_of(model, out, snapshot, scaler) as conformed:
                    write(job, conformed)
            elif snapshot.rows:
                write(job, snapshot)
            left = [name for name in snapshot.fields if name not in scaler.scaled]
            reasons = {name: scaler.left.get(name, "not in the scaler") for name in left}
            done = replace(done, rows=snapshot.rows, scaled=list(scaler.scaled), left=reasons)
        new = _named_parts(job, folders, inputs)
        if not new and not plan.keep:
            raise InputError(f"{changed.listing.name} has no rows.")
        if model and new and (part := next(iter(new.values())).stat()):
            check_schema(model, _schema_of(part), out, scaler)
        changed.listing.verify_unchanged()
        publish_update(job.workspace, output, new, stale)
    return done


def _from_other_jobs(output: Output, plan: Plan) -> list[Entry]:
    """A part of each partition that a job wrote as its whole output, and each that will go."""
    kept = set(plan.keep)
    return [
        part
        for folders, parts in output.numbered.items()
        for part in (parts if parts[0] not in kept else parts[: folders in output.markers])
    ]


def _check_scaler(output: Output, scaler: Scaler, parts: list[Entry]) -> None:
    entries = {part.location: part for part in parts}
    marks = for_each(lambda location: output.mark(entries[location]), list(entries))
    for location, mark in zip(entries, marks, strict=True):
        if mark.scaler != scaler.fingerprint:
            raise OutputError(
                f"{location.parent} was not scaled by this scaler, and one table takes one. Give "
                f"the scaler that wrote it. {REBUILD}"
            )


def _schema_of(part: Entry) -> pa.Schema:
    with opened_footer(part) as footer:
        return footer.outline.schema


def _with_text_of(model: pa.Schema | None, needs: Needs, scaler: Scaler) -> Needs:
    """CSV that was text on earlier nights stays text, even if tonight's looks like numbers."""
    texts = (f.name for f in model or () if arrays.is_text(f.type) and f.name not in scaler.scaled)
    return replace(needs, types={**needs.types, **dict.fromkeys(texts, "string")})


def _named_parts(
    job: Job, folders: dict[Unit, str], inputs: dict[Unit, Input]
) -> dict[str, Location]:
    """Each staged part, by its path in the output."""
    assert job.workspace is not None
    staged = defaultdict(list)
    for file in sorted(job.workspace.ledger.below(job.staged), key=lambda file: file.path):
        if file.name.startswith(STAGED):
            staged[file.parent.below(job.staged)].append(file)
    named = {}
    for unit, folder in folders.items():
        parts = staged.pop(folder, [])
        for index, file in enumerate(parts):
            name = unit.part_name(inputs[unit].state, index, len(parts))
            named[f"{unit.folders}/{name}".lstrip("/")] = file
    assert not staged, "every part lies in the folder of one unit"
    return named
