"""A file or folder by its address, and what can be done with it."""

import io
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, BinaryIO, NamedTuple, TypeVar

from streamscale.core.errors import StorageError, UsageError
from streamscale.storage.disk import open_for_writing
from streamscale.storage.files import REQUEST_BYTES, Stamp
from streamscale.storage.local_files import LocalFile
from streamscale.storage.temporary import temporary_file

if TYPE_CHECKING:
    from streamscale.storage.objects import RemoteFile
    from streamscale.storage.stores import Store

_URL = re.compile(r"[a-zA-Z][\w+.-]+://")
_MANGLED_URL = re.compile(r"\W*[a-zA-Z][\w+.:-]+:/.*(@|\?\w+=)")
_DRAFT = re.compile(r"\.[0-9a-f]{16}\.draft")

Result = TypeVar("Result")


class Entry(NamedTuple):
    """A file or folder as it was when listed."""

    location: "Location"
    size: int
    modified_ns: int
    is_folder: bool = False


@dataclass(frozen=True)
class Location:
    """An absolute address, which means the same to every worker.

    Names are joined by / on every system, so a path on Windows is like C:/data or //host/share/a.
    """

    path: str
    store: "Store | None" = None

    @classmethod
    def of(cls, address: "str | os.PathLike[str] | Location") -> "Location":
        if isinstance(address, Location):
            return address
        text = os.fspath(address)
        if text.startswith("file://"):
            from urllib.parse import unquote

            text = unquote("/" + text.removeprefix("file://").partition("/")[2])
            text = text[1:] if os.path.splitdrive(text[1:])[0] else text  # file:///C:/data
        elif _URL.match(text):
            from streamscale.storage.stores import split_url

            store, path = split_url(text)
            return cls(path, store)
        elif _MANGLED_URL.match(text):  # as a local path, its credentials would be printed
            raise UsageError(
                "An address looks like a URL, but does not start with scheme://. Give a URL as "
                "text, not as a Path, and start a local path with ./ or /."
            )
        return cls(_with_slashes(os.path.abspath(os.path.expanduser(text))))

    def __str__(self) -> str:
        if self.store:
            return self.store.url(self.path)
        path = self.path.removeprefix(_with_slashes(os.path.join(os.getcwd(), "")))
        # Bytes that are not UTF-8 are escaped, so that any stream can print them.
        return path if path.isascii() else os.fsencode(path).decode(errors="backslashreplace")

    def __fspath__(self) -> str:
        assert self.store is None, "only a local file has a path of the operating system"
        return self.path

    def __truediv__(self, name: str) -> "Location":
        return Location(f"{self.path.rstrip('/')}/{name}", self.store) if name else self

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> "Location":
        """The folder above. The root of a drive or store gives itself."""
        above = self.path.rpartition("/")[0]
        root = "/" if self.store or os.path.sep == "/" else os.path.splitdrive(self.path)[0] + "/"
        return Location(above if len(above) > len(root) else root, self.store)

    @property
    def site(self) -> tuple[str, str] | None:
        """The store, whatever the login and options by which it is reached."""
        return (self.store.scheme, self.store.host) if self.store else None

    def resolved(self) -> "Location":
        """The same place with links followed."""
        return self if self.store else Location(_with_slashes(os.path.realpath(self.path)))

    def holds(self, other: "Location") -> bool:
        """Whether `other` is this place, or lies below it."""
        is_below = f"{other.path}/".startswith(f"{self.path.rstrip('/')}/")
        return is_below and (self.store is other.store or self.site == other.site)

    def below(self, root: "Location") -> str:
        return self.path[len(root.path) :].lstrip("/")

    @property
    def _remote(self) -> "RemoteFile":
        from streamscale.storage.objects import RemoteFile

        assert self.store is not None
        return RemoteFile(self.store, self.path)

    @property
    def _file(self) -> "LocalFile | RemoteFile":
        return self._remote if self.store else LocalFile(self.path)

    def stat(self) -> Entry | None:
        with _Access(self, "read"):
            status = self._file.stat()
        return Entry(self, *status) if status else None

    def entry(self) -> Entry:
        """The entry of a file that this job has just written."""
        if (entry := self.stat()) is None:
            raise StorageError(f"{self} was removed while the job ran. Run the job again.")
        return entry

    def stamp(self) -> Stamp | None:
        """The file's stamp, or None if there is no such file."""
        with _Access(self, "read"), suppress(FileNotFoundError):
            return self._file.stamp()
        return None

    def names(self) -> list[str]:
        """What lies directly in this folder; nothing, if it is no folder."""
        with _Access(self, "list"), suppress(FileNotFoundError, NotADirectoryError):
            return self._file.names()
        return []

    def walk(self) -> list[Entry]:
        """Every file below this folder. A broken link is listed too, with size -1."""
        with _Access(self, "list"):
            return [Entry(self / name, *status) for name, status in self._file.walk()]

    def read(self, start: int, length: int) -> bytes:
        with _Access(self, "read"):
            return self._file.read(start, length)

    def read_all(self) -> bytes:
        with self.reader() as stream:
            return stream.read()

    @contextmanager
    def reader(self) -> Iterator[BinaryIO]:
        with _Access(self, "read"):
            stream = self._file.open()
        with stream:
            yield (
                io.BufferedReader(_Download(self, stream), REQUEST_BYTES) if self.store else stream
            )

    @contextmanager
    def local_copy(self, size: int, spans: Iterable[tuple[int, int]]) -> Iterator[str | bytes]:
        """A local path at which pyarrow can read these (start, stop) spans of the file.

        An object is fetched in few large requests into a sparse file. That keeps memory flat,
        and lets one reader with small reads serve disks and stores alike.
        """
        if self.store is None:
            yield _for_pyarrow(self.path)
            return
        with temporary_file() as path:
            with open(path, "r+b") as copy:
                copy.truncate(size)
                with _Access(self, "read"):
                    self._remote.fetch(copy, size, spans)
            yield _for_pyarrow(path)

    @contextmanager
    def writer(self, drafts: "Location | None" = None) -> Iterator[BinaryIO]:
        """A seekable file that appears here whole when the block ends, or not at all.

        If it fails, what was here stays. A local draft is kept in the folder `drafts`, by default
        beside the file. Only a job's staged files have `drafts`, and those need no such care.
        """
        if self.store is None:
            folder = drafts if drafts and not drafts.store else self.parent
            with _Access(self, "write"), LocalFile(self.path).writer(folder.path) as file:
                yield file
            return
        with temporary_file() as draft:
            with _Access(Location.of(draft), "write"), open_for_writing(draft) as file:
                yield file
            with _Access(self, "write"):
                if drafts is None and os.path.getsize(draft) and self._remote.stat():
                    self._remote.replace_with(draft)
                else:
                    self._remote.upload(draft)

    def write(self, content: bytes) -> None:
        with self.writer() as file:
            file.write(content)

    def copy_to(self, target: "Location", size: int) -> None:
        """Copy an object of `size` bytes within its store, without fetching it."""
        with _Access(target, "write"):
            self._remote.copy_to(target.path, size)

    def abort_uploads(self) -> None:
        """End the uploads to here, or to below here, that a killed process left open."""
        if self.store:
            with _Access(self, "clear"):
                self._remote.abort_uploads()

    def make_folder(self) -> None:
        with _Access(self, "create"):
            self._file.make_folder()

    def delete(self) -> None:
        """Remove a file or a whole folder, if it is there."""
        with _Access(self, "delete"):
            self._file.delete()


class _Access:
    """Turns a failure into a StorageError that names the file, and no credential."""

    def __init__(self, location: Location, verb: str) -> None:
        self._location, self._verb = location, verb

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None or isinstance(error, StorageError):
            return
        place, store = self._location, self._location.store
        if not isinstance(error, Exception if store else OSError):
            return
        code = getattr(error, "errno", None)
        reason = os.strerror(code) if code else str(error) or type(error).__name__
        if store:
            reason = _DRAFT.sub(lambda _: place.name, store.scrub(reason))
        elif self._verb == "list" and (below := getattr(error, "filename", None)):
            place = Location(_with_slashes(below))
        failure = StorageError(f"Cannot {self._verb} {place}: {reason.rstrip('.')}.")
        try:
            raise failure from None
        finally:
            failure.__context__ = None  # `from None` only hides it, and it may quote the URL


def _for_pyarrow(path: str) -> str | bytes:
    """pyarrow takes a path that is not UTF-8 only as bytes."""
    return path if path.isascii() or os.name == "nt" else os.fsencode(path)


def _with_slashes(path: str) -> str:
    return path.replace(os.path.sep, "/")


class _Download(io.RawIOBase):
    """A store's stream that raises StorageError, with no credential in it."""

    def __init__(self, location: Location, stream: Any) -> None:
        self._location, self._stream = location, stream

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        with _Access(self._location, "read"):
            return self._stream.readinto(buffer)

    def readall(self) -> bytes:
        return b"".join(iter(lambda: self.read(REQUEST_BYTES), b""))


def for_each(ask: Callable[[Location], Result], locations: Sequence[Location]) -> list[Result]:
    """Requests to a store wait on the network, so they are sent side by side."""
    if not any(location.store for location in locations):
        return list(map(ask, locations))
    from concurrent.futures import ThreadPoolExecutor

    with ThreadPoolExecutor(16) as pool:
        return list(pool.map(ask, locations))
