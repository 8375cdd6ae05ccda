"""Which columns are scaled, and why the others are left alone."""

import re
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import pyarrow as pa

from streamscale import arrays
from streamscale.errors import InputError, UsageError, listing, missing_column, warn
from streamscale.executors.base import Executor
from streamscale.limits import MB
from streamscale.options import Selecting, matches
from streamscale.sources.dataset import Dataset, Piece
from streamscale.sources.frames import pandas_extras

_IDENTIFIER = re.compile(r"(^|[^A-Za-z])(?i:id)$|[a-z0-9](Id|ID)$")
UNNAMED = "Unnamed: "  # pandas' name for a CSV column without one, which is nearly always an index
_LOOKS_NUMERIC = re.compile(
    r"\s*[-+(]?[$€£¥]?\s?-?\d[\d ,']*(\.\d+(,\d+)?)?([eE][-+]?\d+)?\s?[%$€£)]?\s*"
)


def is_identifier(name: str) -> bool:
    return _IDENTIFIER.search(name.strip()) is not None


class Selection(NamedTuple):
    chosen: list[str]
    left: dict[str, str]  # with the reason


def select_columns(dataset: Dataset, selecting: Selecting, reserved: dict[str, str]) -> Selection:
    """`reserved` gives the target and the split key, each with what it is."""
    fields = dataset.fields
    dataset.select(reserved)
    for pattern in (*selecting.columns, *selecting.exclude):
        if pattern not in fields and not any(matches(name, [pattern]) for name in fields):
            raise missing_column(dataset.name, pattern, fields)
    named, extras = set(selecting.columns), pandas_extras(dataset.schema)

    def reason_to_leave(name: str, kind: pa.DataType) -> str | None:
        if matches(name, selecting.exclude):
            return "excluded"
        if name in named:
            if name in dataset.keys:
                raise UsageError(
                    f"{name!r} is a partition key, which names folders and cannot be scaled."
                )
            return None
        if name in reserved:
            return reserved[name]
        if name in dataset.keys:
            return "partition key"
        if not arrays.is_numeric(kind):
            return "no usable value" if kind == pa.null() else "not numeric"
        if named:
            return None if matches(name, named) else "not selected"
        if name in extras or name.startswith(UNNAMED):
            return "pandas index or category"
        return "identifier" if pa.types.is_integer(kind) and is_identifier(name) else None

    reasons = {name: reason_to_leave(name, field.type) for name, field in fields.items()}
    return Selection(
        [name for name, reason in reasons.items() if reason is None],
        {name: reason for name, reason in reasons.items() if reason is not None},
    )


def nothing_to_scale(dataset: Dataset, left: dict[str, str]) -> InputError:
    if dataset.collection is None and not dataset.rows:
        return InputError(f"{dataset.name} has no rows.")
    reasons = "; ".join(f"{name!r}: {reason}" for name, reason in list(left.items())[:6])
    return InputError(
        f"{dataset.name} has no numeric column to scale ({reasons}). Name one with --columns."
    )


def _holding_numbers(schema: pa.Schema, piece: Piece) -> list[str]:
    batch = next(piece.batches(schema, batch_rows=200))
    found = []
    for name, column in zip(schema.names, batch.columns, strict=True):
        try:
            texts = [text for text in column.to_pylist() if text]
        except UnicodeDecodeError:  # bytes labelled as text come through unread
            continue
        numbers = sum(bool(_LOOKS_NUMERIC.fullmatch(text[:80])) for text in texts)
        if numbers and 2 * numbers >= len(texts):
            found.append(name)
    return found


def point_out_numeric_text(dataset: Dataset, left: Collection[str], executor: Executor) -> None:
    texts = [
        name
        for name in left
        if arrays.is_text(dataset.fields[name].type) and not is_identifier(name)
    ]
    if not texts:
        return
    pieces = dataset.pieces
    sampled = [pieces[index] for index in sorted({0, len(pieces) // 2, len(pieces) - 1}) if pieces]
    # Fetching a giant row group from a store is too much to pay for a hint.
    sampled = [piece for piece in sampled if not piece.is_remote or piece.size < 256 * MB]
    looked = executor.map(partial(_holding_numbers, dataset.select(texts)), sampled, "text")
    if names := list(dict.fromkeys(name for found in looked for name in found)):
        warn(
            f"Left unscaled as text, though it holds numbers: {listing(names)}. If these are "
            "quantities, store them as plain numbers or, for CSV, name them in --columns."
        )
