"""Pass two: from a snapshot and a scaler to scaled data, or back."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa

from streamscale.core.errors import listing, warn
from streamscale.core.rewrites import Rewrite
from streamscale.engine.sides import SIDES, divided
from streamscale.options import WriteOptions
from streamscale.pipeline.job import Job
from streamscale.pipeline.rewrite import write_rewritten
from streamscale.sources.mark import Mark
from streamscale.sources.snapshot import Snapshot
from streamscale.transforms.base import Transform, read_fields
from streamscale.transforms.maps import Linear
from streamscale.transforms.number import raw_type_name
from streamscale.transforms.scaler import Scaler


def write_scaled(
    snapshots: list[Snapshot],
    scaler: Scaler,
    writing: WriteOptions,
    job: Job,
    subfolders: list[str],
) -> None:
    """Write each snapshot scaled into its subfolder. All get the same output types."""
    inputs = [read_fields(scaler.writers, snapshot) for snapshot in snapshots]

    def widest(t: Transform) -> Rewrite:
        rewrites = [t.rewrite(fields[t.name].type, writing.dtype) for fields in inputs]
        if len(rewrites) > 1:
            rewrites.sort(key=lambda one: [f.type != pa.float64() for f in one.outputs])
        return rewrites[0]

    rewrites = list(map(widest, scaler.writers))
    for snapshot, fields, subfolder in zip(snapshots, inputs, subfolders, strict=True):
        kinds = {name: fields[t.name].type for t in scaler.writers for name in t.outputs}
        raw_types = {name: raw_type_name(kind) for name, kind in kinds.items()}
        mark = Mark(scaler.fingerprint, raw_types, job.fingerprint)
        counts = write_rewritten(snapshot, rewrites, mark, writing, job, subfolder)
        is_divided = bool(divided(snapshot.pieces))
        if counts and (is_divided or subfolder != SIDES[0]):
            rows = snapshot.rows - scaler.rows * is_divided
            counts -= _training_counts(scaler) if is_divided else Counter()
            where = "The test data" if is_divided or subfolder else "The data"
            point_out_unseen(counts, scaler, rows, where)
            point_out_ungrouped(counts, scaler, rows, where)


def _training_counts(scaler: Scaler) -> Counter[str]:
    """What encoding the training rows counts."""
    counts: Counter[str] = Counter()
    for name, levels in scaler.description.categories.items():
        counts.update({f"unseen {name}": levels.rare or 0, f"missing {name}": levels.missing})
    for t in scaler.transforms:
        counts.update(t.training_counts())
    return counts


def point_out_unseen(counts: Counter[str], scaler: Scaler, rows: int, where: str) -> None:
    """Say how many values of each encoded column had no level, if any had."""
    found = [(name, counts[f"unseen {name}"], counts[f"missing {name}"]) for name in scaler.inputs]
    parts = [
        f"{name!r} {unseen:,}" + f" (and {missing:,} missing)" * bool(missing)
        for name, unseen, missing in sorted(found, key=lambda column: -column[1])
        if unseen
    ]
    if parts:
        more = f", and {len(parts) - 8:,} more columns" * (len(parts) > 8)
        listed = ", ".join(parts[:8]) + more
        warn(f"{where} has unseen or rare values in its {rows:,} rows: {listed}.")


def point_out_ungrouped(counts: Counter[str], scaler: Scaler, rows: int, where: str) -> None:
    """Say how many values took the statistics of all rows under --by, if any did."""
    if found := {name: n for name in scaler.scaled if (n := counts[f"ungrouped {name}"])}:
        warn(
            f"{where} has up to {max(found.values()):,} values, in its {rows:,} rows, of unseen or "
            f"small groups, which take the statistics of all rows: {listing(list(found))}."
        )


def write_marked(snapshot: Snapshot, scaler: Scaler, writing: WriteOptions, job: Job) -> None:
    """Data that is already scaled keeps its values, and gets the mark and types of scaled data."""
    fields = read_fields(scaler.writers, snapshot, is_scaled=True)
    rewrites = [
        replace(t, map=Linear(), clip=None, fill=None).rewrite(fields[name].type, writing.dtype)
        for name, t in scaler.scaled_numbers.items()
    ]
    rewrites += [one for t in scaler.encoders for one in t.as_written(writing.dtype)]
    raw_types = snapshot.mark.raw_types if snapshot.mark.scaler == scaler.fingerprint else {}
    mark = Mark(scaler.fingerprint, raw_types, job.fingerprint)
    write_rewritten(snapshot, rewrites, mark, writing, job)


def write_inverse(snapshot: Snapshot, scaler: Scaler, writing: WriteOptions, job: Job) -> None:
    marked, dtype = snapshot.mark.raw_types, writing.dtype
    rewrites = [one for t in scaler.writers for one in t.inverse(marked.get(t.outputs[0]), dtype)]
    if counts := write_rewritten(snapshot, rewrites, Mark(job=job.fingerprint), writing, job):
        point_out_ungrouped(counts, scaler, snapshot.rows, "The data")
