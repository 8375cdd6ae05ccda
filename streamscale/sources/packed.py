"""Files that were compressed whole, which must be unpacked before they can be read."""

import io
import shutil

import pyarrow as pa

from streamscale.core.cancellation import stop_if_cancelled
from streamscale.core.errors import InputError
from streamscale.core.limits import MB
from streamscale.sources.listing import starts_as_parquet
from streamscale.storage import Entry, Location

_CODECS = {"gz": "gzip", "zst": "zstd"}


def named_codec(entry: Entry) -> str | None:
    return _CODECS.get(entry.location.name.lower().rpartition(".")[2])


def codec_of(entry: Entry) -> str | None:
    """The codec of a file compressed whole. Most named .parquet.gz are plain Parquet."""
    codec = named_codec(entry)
    return None if codec is None or starts_as_parquet(entry) else codec


def unpack(task: tuple[Entry, Location]) -> Entry:
    entry, target = task
    return plain_copy(entry, target, str(entry.location), codec_of(entry))


def plain_copy(
    entry: Entry, target: Location, label: str, codec: str | None, encoding: str | None = None
) -> Entry:
    """Writes the file decompressed and, if it has an encoding, as UTF-8."""
    with entry.location.reader() as stream, target.writer() as out:
        try:
            plain = pa.CompressedInputStream(stream, codec) if codec else stream
            if encoding is None:
                while content := plain.read(MB):
                    stop_if_cancelled()
                    out.write(content)
            else:
                utf8 = io.TextIOWrapper(out, "utf-8", newline="")
                shutil.copyfileobj(io.TextIOWrapper(plain, encoding, newline=""), utf8)
                utf8.detach()
        except UnicodeError:
            raise InputError(f"{label} is not {encoding} text. Check --encoding.") from None
        except OSError as error:
            if error.errno:
                raise
            raise InputError(f"{label} is damaged or cut short ({error}).") from None
    return target.entry()
