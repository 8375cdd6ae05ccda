"""The jobs that rewrite a table: `transform` and `split`."""

from dataclasses import replace

from streamscale.engine.sides import SIDES
from streamscale.options import CsvOptions, Settings, require
from streamscale.pipeline.job import Job
from streamscale.pipeline.rewrite import write_rewritten
from streamscale.pipeline.scaled import evidence
from streamscale.pipeline.transform import write_inverse, write_marked, write_scaled
from streamscale.pipeline.written import Split, Written
from streamscale.publish.target import Target
from streamscale.publish.units import with_summary
from streamscale.sources.listing import SUCCESS
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import DEFAULT_COMPRESSION, Snapshot
from streamscale.sources.source import Data, Source
from streamscale.storage.documents import Address
from streamscale.transforms.scaled_check import Claim, needs_scaling, require_scaled
from streamscale.transforms.scaler import Scaler, as_scaler


def transform(
    data: Data,
    scaler: Scaler | Address,
    out: Address,
    inverse: bool,
    updates: bool,
    already_scaled: bool,
    raw: bool,
    settings: Settings,
) -> Written:
    """Write data scaled or, with `inverse`, raw again."""
    writing, publishing = settings.writing, settings.publishing
    claim = Claim(already_scaled, raw)
    loaded, source, target = as_scaler(scaler), Source(data), Target.table(out)
    if inverse:
        loaded.check_inverse()
    recipe = ("transform", loaded.fingerprint, inverse, claim, writing)
    reading, running = settings.reading, settings.running
    compression = None if target.kind == "csv" else writing.compression or DEFAULT_COMPRESSION
    numbers = tuple(name for name in loaded.numeric_inputs if name in loaded.scaled)
    needs = Needs(numbers, compression=compression, types=dict(loaded.left_types))
    unit_recipe = (recipe, CsvOptions.of(vars(reading)))

    def write(job: Job, snapshot: Snapshot) -> None:
        found = evidence(job, snapshot, loaded)
        if inverse:
            require_scaled(loaded, found, claim, needs_mark=snapshot.is_parquet)
        scales = not inverse and needs_scaling(loaded, found, claim)
        if job.is_finished:
            pass
        elif inverse:
            write_inverse(snapshot, loaded, writing, job)
        elif scales:
            write_scaled([snapshot], loaded, writing, job, [""])
        else:
            write_marked(snapshot, loaded, writing, job)

    if updates:
        from streamscale.pipeline.jobs.update import update

        require(not inverse, "Give --update or --inverse, not both.")
        return update(source, loaded, target, needs, write, unit_recipe, [scaler], settings)
    with Job([source], reading, running, target, publishing, recipe, [scaler]) as job:
        if job.fingerprint and target.kind == "folder" and not inverse:  # for a later --update
            job.fingerprint = with_summary(job.fingerprint, source, unit_recipe)
        snapshot = job.open(source, needs)
        write(job, snapshot)
        job.finish()
    others = [name for name in snapshot.fields if name not in loaded.scaled]
    left = {name: loaded.left.get(name, "not in the scaler") for name in others}
    return Written(str(target), snapshot.rows, list(loaded.scaled), left)


def split(data: Data, out: Address, settings: Settings) -> Split:
    """Write `out/train` and `out/test`."""
    from streamscale.pipeline.split import split_snapshot

    splitting, compression = settings.splitting, settings.writing.compression
    require(splitting.wanted, "Give --test-fraction or --test-from.")
    source, to, recipe = Source(data), Target.folder(out), ("split", splitting, settings.writing)
    with Job([source], settings.reading, settings.running, to, settings.publishing, recipe) as job:
        if job.is_finished and to.location:
            sides = [job.open(Source(to.location / side), Needs()) for side in SIDES]
        else:
            labels = tuple(filter(None, [splitting.key]))
            needs = Needs(labels=labels, compression=compression or DEFAULT_COMPRESSION)
            whole, *sides = split_snapshot(job.open(source, needs), splitting, job)
            mark = replace(whole.mark, job=job.fingerprint)
            write_rewritten(whole, (), mark, settings.writing, job)
            job.save(b"", SUCCESS)
        job.finish()
    return Split(str(to), sides[0].rows, sides[1].rows)
