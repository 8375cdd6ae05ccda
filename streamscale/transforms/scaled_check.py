"""Decides whether data is raw or scaled. docs/scaled-once.md explains how."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from streamscale.core.errors import InputError
from streamscale.options import require
from streamscale.sources.mark import Mark
from streamscale.sources.sampling import Sample
from streamscale.transforms.base import Transform
from streamscale.transforms.fitted import Fitted
from streamscale.transforms.indicators import INDICATORS, LEAST_ROWS, SURE, indicators_of

# Samples, the cheapest first, of columns that each say whether they are of use only as numbers.
Sampler = Callable[[Mapping[str, bool]], Iterable[Sample]]


@dataclass(frozen=True)
class Claim:
    """What the user says of the data. False means that nothing was said."""

    already_scaled: bool = False
    raw: bool = False

    def __post_init__(self) -> None:
        require(not (self.already_scaled and self.raw), "Give --already-scaled or --raw, not both.")

    def __bool__(self) -> bool:
        return self.already_scaled or self.raw


class Evidence(NamedTuple):
    """What the data says of itself."""

    name: str
    mark: Mark
    sampler: Sampler | None  # None where the values are known to tell nothing


def is_scaled(scaler: Fitted, data: Evidence, claim: Claim) -> bool:
    """Whether `scaler` has been applied: as the user says, else as the mark says, else not.

    Without the user's word, values that contradict the answer are refused.
    """
    if claim.raw:
        return False
    marked = is_marked(scaler, data)
    if claim.already_scaled:
        return True
    if contradicts(scaler, data.sampler, scaled=marked):
        problem = (
            "is marked as scaled, but its values are those of raw data"
            if marked
            else "looks already scaled: its values fit the scaled training data, and not the raw"
        )
        raise InputError(
            f"{data.name} {problem}. If this scaler did scale it, add --already-scaled; if it is "
            "raw, add --raw."
        )
    return marked


def needs_scaling(scaler: Fitted, data: Evidence, claim: Claim) -> bool:
    """Whether to scale the data. Scaled data is refused, unless the user says that it is."""
    if not claim and is_marked(scaler, data):
        raise InputError(
            f"{data.name} is already scaled. Give the raw data, get it back with `transform "
            "--inverse`, or take it as it is with --already-scaled. If its mark is wrong, add "
            "--raw."
        )
    return not is_scaled(scaler, data, claim)


def require_scaled(scaler: Fitted, data: Evidence, claim: Claim, needs_mark: bool) -> None:
    """Refuse to invert raw data. Data that cannot carry a mark is taken to be scaled."""
    require(not claim.raw, "--inverse takes scaled data, so --raw cannot apply.")
    marked = is_marked(scaler, data)
    if claim.already_scaled:
        return
    if needs_mark and not marked:
        problem = "is not marked as scaled"
    elif contradicts(scaler, data.sampler, scaled=True):
        problem = "has the values of raw data"
    else:
        return
    raise InputError(
        f"{data.name} {problem}, so the inverse would spoil it. If this scaler did scale it, add "
        "--already-scaled."
    )


def is_marked(scaler: Fitted, data: Evidence) -> bool:
    """Whether the mark names this scaler. Another scaler's, on the same columns, is refused."""
    mark = data.mark
    if mark.scaler is None:
        return False
    if mark.scaler == scaler.fingerprint:
        return True
    if mark.raw_types and mark.raw_types.keys().isdisjoint(scaler.outputs):
        return False
    raise InputError(
        f"{data.name} was already scaled by another scaler. Give that scaler, or the raw data. "
        "If it is what this scaler was fitted to take, add --raw."
    )


def contradicts(scaler: Fitted, sampler: Sampler | None, scaled: bool) -> bool:
    """Whether the values fit the other form, and cannot be in the one that `scaled` expects."""
    if sampler is None:
        return False
    indicators, verdict = indicators_of(scaler), False
    # Codes that are out of range are refused as they are read, so only raw data needs this.
    encoders = [] if scaled else _in_place_encoders(scaler)
    wanted = {t.name: True for t in encoders}
    wanted |= {name: one.is_plain for one in indicators for name in one.source.inputs}
    for sample in sampler(wanted) if wanted else ():
        votes = []
        for indicator in indicators:
            if (vote := indicator.vote(sample, scaled)) is not None:
                if vote < 0:
                    return False
                votes.append(vote)
        for encoder in encoders:
            with suppress(KeyError):  # an absent column is reported when it is read
                values = sample(encoder.name)
                votes += [SURE] * (len(values) >= LEAST_ROWS and encoder.looks_scaled(values))
        verdict = sum(votes) >= SURE and 2 * votes.count(0) <= len(votes)
    return verdict


def _in_place_encoders(scaler: Fitted) -> list[Transform]:
    """Encoders that add columns need no check: their outputs' names show the form."""
    return [t for t in scaler.encoders if t.outputs == t.inputs][:INDICATORS]
