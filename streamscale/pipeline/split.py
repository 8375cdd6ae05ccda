"""Divides a table into its training and its test side."""

from dataclasses import replace
from typing import TYPE_CHECKING

from streamscale.core.errors import InputError
from streamscale.engine.sides import SIDES, Division, divide
from streamscale.options import SplitOptions
from streamscale.pipeline.job import Job
from streamscale.sources.draws import ByRow
from streamscale.sources.mark import PastSplit
from streamscale.sources.row_numbers import numbered
from streamscale.sources.snapshot import Snapshot
from streamscale.storage.documents import digest

if TYPE_CHECKING:  # the module imports pyarrow.compute, which is slow
    from streamscale.sources.sides import Rule


def _divided(snapshot: Snapshot, splitting: SplitOptions, job: Job) -> Division:
    def by(rule: "Rule", *splits: PastSplit) -> Division:
        marked = replace(snapshot, mark=snapshot.mark.after(splits)) if splits else snapshot
        return divide(marked, rule, job.scratch(), job.executor)

    if splitting.test_fraction and splitting.key is None:
        snapshot = numbered(snapshot, job.sources[0].files, job.executor)
        seed, turn = splitting.split_seed or 0, snapshot.mark.unkeyed_splits
        return by(ByRow(splitting.test_fraction, seed), PastSplit(None, seed, turn))
    from streamscale.sources.resplit import next_turn
    from streamscale.sources.sides import ByKey, column_rule

    if isinstance(rule := column_rule(snapshot, splitting), ByKey):
        turn = next_turn(snapshot, rule, job.executor)
        return by(replace(rule, turn=turn), PastSplit(rule.column, rule.seed, turn))
    return by(rule)


def split_snapshot(snapshot: Snapshot, splitting: SplitOptions, job: Job) -> Division:
    """Decide each row's side. No row is copied."""
    whole, *sides = _divided(snapshot, splitting, job)
    for name, side in zip(SIDES, sides, strict=True):
        if not side.rows:
            option = "--test-from" if splitting.test_from else "--test-fraction"
            raise InputError(
                f"The split leaves no {name} rows of {snapshot.name}. Change {option}."
            )
    # Only the same side of the same split is sure to hold the same rows.
    train, test = (
        replace(side, digests=(digest([whole.digests, splitting, name]),) if whole.digests else ())
        for name, side in zip(SIDES, sides, strict=True)
    )
    return Division(whole, train, test)
