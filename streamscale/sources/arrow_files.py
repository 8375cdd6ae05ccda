"""Arrow IPC and ORC files, each streamed into a scratch Parquet file."""

from collections.abc import Iterable, Iterator

import pyarrow as pa

from streamscale.core.cancellation import stop_if_cancelled
from streamscale.core.errors import InputError
from streamscale.core.tuning import DEFAULT_TUNING
from streamscale.parquet.encode import write_batches
from streamscale.sources import frames
from streamscale.sources.listing import ARROW_MAGIC, FORMAT_NAMES
from streamscale.sources.parquet_files import ParquetFile
from streamscale.sources.schemas import check_names
from streamscale.storage import Location

_Opened = tuple[pa.Schema, Iterable[pa.RecordBatch]]


def _open_arrow(file: pa.NativeFile) -> _Opened:
    start = file.read(len(ARROW_MAGIC))
    file.seek(0)
    if start.startswith(b"FEA1"):
        raise pa.ArrowInvalid("it is Feather version 1; save it as version 2")
    if start != ARROW_MAGIC:
        stream = pa.ipc.open_stream(file)
        return stream.schema, stream
    reader = pa.ipc.open_file(file)
    return reader.schema, map(reader.get_batch, range(reader.num_record_batches))


def _open_orc(file: pa.NativeFile) -> _Opened:
    from pyarrow.orc import ORCFile

    reader = ORCFile(file)
    return reader.schema, map(reader.read_stripe, range(reader.nstripes))


def _checked(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Slices that suit a row group. Arrow's reader trusts a file's offsets, so they are checked."""
    for batch in batches:
        batch.validate(full=True)
        step = int(len(batch) * DEFAULT_TUNING.group_bytes // (batch.nbytes + 1)) + 1
        for start in range(0, len(batch), step):
            stop_if_cancelled()
            yield batch.slice(start, step)


def convert(compression: str | None, task: tuple[ParquetFile, str, Location]) -> ParquetFile:
    file, kind, target = task
    location, size, _, _ = file.entry
    with (
        location.local_copy(size, [(0, size)]) as path,
        pa.OSFile(path) as source,
        target.writer() as sink,
    ):
        try:
            schema, batches = (_open_orc if kind == "orc" else _open_arrow)(source)
            check_names(schema.names, file.label)
            stream = frames.as_stream(pa.RecordBatchReader.from_batches(schema, []))
            stored = (frames.as_stream(batch).read_next_batch() for batch in _checked(batches))
            write_batches(sink, stream.schema, stored, compression)
        except (pa.ArrowException, OSError) as error:
            if getattr(error, "errno", None) or isinstance(error, MemoryError):
                raise
            reason = str(error).partition("\n")[0].rstrip(".")
            raise InputError(
                f"{file.label} cannot be read as {FORMAT_NAMES[kind]}: {reason}."
            ) from None
    return file._replace(entry=target.entry())
