"""The note that streamscale leaves in the footer of each Parquet file that it writes."""

import json
from dataclasses import dataclass, field

import pyarrow as pa

from streamscale.documents import FORMAT_VERSION, check_version
from streamscale.parquet.footer import read_footer
from streamscale.parquet.outline import Outline
from streamscale.parquet.structs import blaming
from streamscale.storage import Entry

KEY = b"streamscale"


@dataclass(frozen=True)
class Mark:
    scaler: str | None = None  # the fingerprint of the scaler that scaled the file, if one did
    raw_types: dict[str, str] = field(default_factory=dict)  # of the scaled columns, before
    job: str | None = None  # tells --resume that the output is this job's

    def metadata(self) -> dict[bytes, bytes]:
        return {KEY: json.dumps({"version": FORMAT_VERSION} | vars(self)).encode()}


def mark_of(outline: Outline, file: object) -> Mark | None:
    if KEY not in outline.key_values:
        return None
    stored = json.loads(outline.key_values[KEY])
    check_version(stored["version"], file)
    return Mark(stored["scaler"], stored["raw_types"], stored["job"])


def mark_of_file(entry: Entry) -> Mark | None:
    with blaming(entry.location):
        footer = read_footer(entry.location.read, entry.size, entry.location)
        return mark_of(footer.outline, entry.location)


def unmarked(schema: pa.Schema) -> pa.Schema:
    return schema.with_metadata({k: v for k, v in (schema.metadata or {}).items() if k != KEY})
