"""Keys that key=value folders give, and that thus are the same in all rows of a piece."""

from collections.abc import Iterable

import pyarrow as pa

from streamscale.sources.schemas import conform
from streamscale.sources.snapshot import Snapshot


def constant_keys(snapshot: Snapshot) -> set[str]:
    """Without those that files hold too, as Iceberg's do, since the files then decide."""
    shapes = snapshot.shapes.values()
    return {k for k in snapshot.folder_keys if not any(k in s.outline.by_name for s in shapes)}


def key_rows(keys: pa.Schema, folders: Iterable[str]) -> pa.RecordBatch:
    """A row of keys for each of these folders."""
    blank = pa.RecordBatch.from_arrays([pa.nulls(1)], ["/".join(["", *keys.names])])
    return pa.concat_batches([conform(blank, keys, one, (), one) for one in folders])
