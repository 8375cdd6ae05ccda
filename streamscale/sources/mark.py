"""The note that streamscale leaves in the footer of each Parquet file that it writes."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import pyarrow as pa

from streamscale.parquet.damage import METADATA_ERRORS, decoding
from streamscale.parquet.footer import Footer, read_footer
from streamscale.parquet.outline import Outline
from streamscale.parquet.structs import blaming
from streamscale.storage import Entry
from streamscale.storage.documents import VERSIONS, Unknown, check_version, known_keys

KEY = b"streamscale"


class PastSplit(NamedTuple):
    """A random split that rows have been through."""

    key: str | None
    seed: int
    turn: int  # how many such splits came before it


@dataclass(frozen=True)
class Mark:
    """How a file or table was scaled and split."""

    scaler: str | None = None  # the fingerprint of the scaler that scaled the file, if one did
    raw_types: dict[str, str] = field(default_factory=dict)  # of the scaled columns, before
    job: str | None = None  # tells --resume that the output is this job's
    splits: tuple[PastSplit, ...] | None = ()  # None where the file's writer did not record them

    @property
    def unkeyed_splits(self) -> int:
        return max((split.turn + 1 for split in self.splits or () if split.key is None), default=0)

    def after(self, splits: Iterable[PastSplit] | None) -> "Mark":
        """The mark of these rows once they have also been through `splits`."""
        if self.splits is None or splits is None:
            return replace(self, splits=self.splits or tuple(splits or ()) or None)
        return replace(self, splits=tuple(sorted({*self.splits, *splits}, key=repr)))

    def metadata(self) -> dict[bytes, bytes]:
        return {KEY: json.dumps({"version": VERSIONS["mark"]} | vars(self)).encode()}

    @classmethod
    def parse(cls, text: bytes, where: object) -> "Mark":
        """The reader of marks, in a Parquet footer or an Arrow schema."""
        stored = json.loads(text)
        check_version("mark", stored.pop("version"), where)
        try:
            listed = known_keys(stored, cls.__match_args__).get("splits")
        except Unknown as unknown:
            raise unknown.refusal(f"{where}: its streamscale mark") from None
        splits = None if listed is None else tuple(PastSplit(*split) for split in listed)
        return cls(stored["scaler"], dict(stored["raw_types"]), stored["job"], splits)


def mark_of(outline: Outline, file: object) -> Mark | None:
    with decoding(METADATA_ERRORS):
        return Mark.parse(outline.key_values[KEY], file) if KEY in outline.key_values else None


@contextmanager
def opened_footer(entry: Entry, label: str | None = None) -> Iterator[Footer]:
    """A file's footer. Damage that is found inside the block is reported as that file's."""
    with blaming(name := label or entry.location):
        yield read_footer(entry.location.read, entry.size, name)


def mark_of_file(entry: Entry) -> Mark | None:
    with opened_footer(entry) as footer:
        return mark_of(footer.outline, entry.location)


def unmarked(schema: pa.Schema) -> pa.Schema:
    return schema.with_metadata({k: v for k, v in (schema.metadata or {}).items() if k != KEY})
