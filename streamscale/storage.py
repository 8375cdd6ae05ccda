"""Addresses of files, on this machine or in an object store, and all access to them."""

import os
import posixpath
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, BinaryIO, NamedTuple
from urllib.parse import parse_qsl, quote, unquote, urlencode

import pyarrow as pa
import pyarrow.fs as pafs

from streamscale.cancellation import stop_if_cancelled
from streamscale.disk import open_for_writing
from streamscale.errors import StorageError
from streamscale.limits import MB

_URL = re.compile(
    r"(?P<scheme>[a-zA-Z][\w+.-]+)://(?P<login>[^/@]*:[^@]*@)?(?P<host>[^/?]*)"
    r"(?P<path>.*?)(?:\?(?P<query>[\w.-]+=.*))?",
    re.DOTALL,
)
_PYARROW_SCHEMES = ("s3", "gs", "gcs", "hdfs", "viewfs", "abfs", "abfss")
_LOCAL = pafs.LocalFileSystem()
REQUEST_BYTES = 32 * MB  # the most that one ranged request fetches
_GAP_BYTES = 4 * MB  # reading past a gap this small is cheaper than another request


@dataclass(frozen=True)
class Store:
    """An object store. The login and query may hold credentials, so nothing prints them."""

    scheme: str
    host: str
    login: str = field(repr=False, compare=False)
    query: str = field(repr=False)

    def scrub(self, text: str) -> str:
        values = [value for _, value in parse_qsl(self.query) if len(value) > 11]
        for secret in (self.query, *self.login.rstrip("@").split(":"), *values):
            for spelling in (secret, quote(secret, safe=""), unquote(secret)) if secret else ():
                text = text.replace(spelling, "***")
        return text


@lru_cache(maxsize=32)
def _connect(store: Store, login: str) -> tuple[Any, str]:
    """A store's file system, and the prefix of its paths."""
    root = f"{store.scheme}://{quote(login, safe=':@%')}{store.host}"
    if store.scheme in _PYARROW_SCHEMES:
        filesystem, prefix = pafs.FileSystem.from_uri(f"{root}/?{store.query}".rstrip("?"))
    else:
        import fsspec

        handler, prefix = fsspec.core.url_to_fs(root)
        filesystem = pafs.PyFileSystem(pafs.FSSpecHandler(handler))
    return filesystem, prefix.rstrip("/")


def _s3_query(query: str) -> str:
    """Carry the caller's region and endpoint in the address, so that workers use them too."""
    setting = os.environ.get
    settings = {"region": setting("AWS_REGION") or setting("AWS_DEFAULT_REGION")}
    if endpoint := setting("AWS_ENDPOINT_URL_S3") or setting("AWS_ENDPOINT_URL"):
        scheme, _, host = endpoint.rpartition("://")
        settings |= {"endpoint_override": host.rstrip("/"), "scheme": scheme}
    given = dict(parse_qsl(query))
    return urlencode({name: value for name, value in (settings | given).items() if value})


class Entry(NamedTuple):
    """A file or folder as it was when listed."""

    location: "Location"
    size: int
    modified_ns: int
    is_folder: bool = False


@dataclass(frozen=True)
class Location:
    """An absolute address, which means the same to every worker."""

    path: str
    store: Store | None = None

    @classmethod
    def of(cls, address: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(address, Location):
            return address
        text = os.fspath(address)
        url = _URL.fullmatch(text)
        if url is None or url["scheme"] == "file":
            return cls(os.path.abspath(os.path.expanduser(unquote(url["path"]) if url else text)))
        scheme, query = url["scheme"].lower(), url["query"] or ""
        if scheme in ("s3", "s3a"):
            scheme, query = "s3", _s3_query(query)
        path = posixpath.normpath(url["path"] or "/")
        return cls(path, Store(scheme, url["host"], url["login"] or "", query))

    def __str__(self) -> str:
        if self.store:
            return f"{self.store.scheme}://{self.store.host}{self.path}"
        return self.path.removeprefix(os.path.join(os.getcwd(), ""))

    def __fspath__(self) -> str:
        assert self.store is None, "only a local file has a path of the operating system"
        return self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(posixpath.join(self.path, name), self.store) if name else self

    @property
    def name(self) -> str:
        return posixpath.basename(self.path)

    @property
    def parent(self) -> "Location":
        return Location(posixpath.dirname(self.path), self.store)

    def resolved(self) -> "Location":
        """The same place with links followed."""
        return self if self.store else Location(os.path.realpath(self.path))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place, or lies below it."""
        same_store = str(replace(self, path="/")) == str(replace(other, path="/"))
        return same_store and posixpath.commonpath([self.path, other.path]) == self.path

    def below(self, root: "Location") -> str:
        return self.path[len(root.path) :].lstrip("/")

    @contextmanager
    def _access(self, verb: str) -> Iterator[tuple[Any, str]]:
        """The file system and the path in it. Failures name the file, and no credential."""
        try:
            if self.store is None:
                yield _LOCAL, self.path
            else:
                filesystem, prefix = _connect(self.store, self.store.login)
                signed = self.store.query and self.store.scheme.startswith("http")
                yield filesystem, prefix + self.path + (f"?{self.store.query}" if signed else "")
        except Exception as error:
            if self.store is None and not isinstance(error, OSError):
                raise
            code = getattr(error, "errno", None)
            reason = os.strerror(code) if code else str(error) or type(error).__name__
            reason = self.store.scrub(reason) if self.store else reason
            raise StorageError(f"Cannot {verb} {self}: {reason.rstrip('.')}.") from None

    def stat(self) -> Entry | None:
        with self._access("read") as (filesystem, path):
            info = filesystem.get_file_info(path)
        return None if info.type == pafs.FileType.NotFound else _entry(self, info)

    def walk(self) -> list[Entry]:
        """Every file below this folder. A broken link is listed too, with size -1."""
        with self._access("list") as (filesystem, path):
            if self.store is None:  # pyarrow's listing passes over broken links
                return list(_local_files(path)) if os.path.isdir(path) else []
            selector = pafs.FileSelector(path, recursive=True, allow_not_found=True)
            found = filesystem.get_file_info(selector)
        start = len(path.strip("/"))
        entries = (_entry(self / info.path.lstrip("/")[start:].lstrip("/"), info) for info in found)
        return [entry for entry in entries if not entry.is_folder]

    def read(self, start: int, length: int) -> bytes:
        with self._access("read") as (filesystem, path):
            if self.store is None:
                with open(path, "rb", buffering=0) as local:
                    return os.pread(local.fileno(), length, start)
            with filesystem.open_input_file(path) as file:
                return file.read_at(length, start)

    def read_all(self) -> bytes:
        with self.reader() as stream:
            return stream.read()

    @contextmanager
    def reader(self) -> Iterator[BinaryIO]:
        with self._access("read") as (filesystem, path):
            size = REQUEST_BYTES if self.store else None
            stream = filesystem.open_input_stream(path, compression=None, buffer_size=size)
        with stream:
            yield stream

    @contextmanager
    def local_copy(self, size: int, spans: Iterable[tuple[int, int]]) -> Iterator[str]:
        """A local path at which these (start, stop) spans of the file can be read.

        An object is fetched in few large requests into a sparse file. That keeps memory flat,
        and lets one reader with small reads serve disks and stores alike.
        """
        if self.store is None:
            yield self.path
            return
        with tempfile.NamedTemporaryFile(prefix="streamscale-") as copy:
            copy.truncate(size)
            with (
                self._access("read") as (filesystem, path),
                filesystem.open_input_file(path) as file,
            ):
                for start, stop in _coalesced(spans):
                    copy.seek(start)
                    for offset in range(start, min(stop, size), REQUEST_BYTES):
                        stop_if_cancelled()
                        copy.write(file.read_at(min(REQUEST_BYTES, stop - offset), offset))
            copy.flush()
            yield copy.name

    @contextmanager
    def writer(self, drafts: "Location | None" = None) -> Iterator[BinaryIO]:
        """A seekable file that appears here whole when the block ends, or not at all.

        A local draft is kept in the folder `drafts`, by default beside the file.
        """
        folder = Location(tempfile.gettempdir()) if self.store else self.parent
        folder = drafts if drafts and not drafts.store else folder
        draft = folder / f".{os.urandom(8).hex()}.draft"
        try:
            with (
                (draft if self.store else self)._access("write"),
                open_for_writing(draft) as file,
            ):
                yield file
            with self._access("write") as (filesystem, path):
                if self.store is None:
                    os.replace(draft, path)
                    return
                with open(draft, "rb") as source:
                    _upload(source, filesystem, path)
        finally:
            with suppress(OSError):
                os.unlink(draft)

    def write(self, content: bytes) -> None:
        with self.writer() as file:
            file.write(content)

    def copy_to(self, target: "Location") -> None:
        """Within one store, which copies without sending the data here."""
        with target._access("write") as (_, to), self._access("copy") as (filesystem, path):
            filesystem.copy_file(path, to)

    def make_folder(self) -> None:
        # Object stores have no folders to make; other remote file systems do.
        if self.store is None or self.store.scheme not in ("s3", "gs", "gcs"):
            with self._access("create") as (filesystem, path):
                filesystem.create_dir(path)

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""
        if entry := self.stat():
            with self._access("delete") as (filesystem, path):
                (filesystem.delete_dir if entry.is_folder else filesystem.delete_file)(path)


def _upload(source: BinaryIO, filesystem: Any, path: str) -> None:
    try:
        with filesystem.open_output_stream(path, compression=None) as stream:
            shutil.copyfileobj(source, stream, 10 * MB)
    except BaseException:
        # Closing the stream completes the upload, however little of it was written.
        with suppress(OSError, pa.ArrowException):
            filesystem.delete_file(path)
        raise


def _local_files(folder: str) -> Iterator[Entry]:
    for item in list(os.scandir(folder)):
        if item.is_dir():
            yield from _local_files(item.path)
        elif item.is_file():
            yield Entry(Location(item.path), item.stat().st_size, item.stat().st_mtime_ns)
        else:
            yield Entry(Location(item.path), -1, 0)


def _entry(location: Location, info: Any) -> Entry:
    size = -1 if info.size is None else info.size
    return Entry(location, size, info.mtime_ns or 0, info.type == pafs.FileType.Directory)


def _coalesced(spans: Iterable[tuple[int, int]]) -> list[list[int]]:
    merged: list[list[int]] = []
    for start, stop in sorted(spans):
        if merged and start <= merged[-1][1] + _GAP_BYTES:
            merged[-1][1] = max(merged[-1][1], stop)
        else:
            merged.append([start, stop])
    return merged
