"""Keeps two jobs that are aimed at one output apart."""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress

from streamscale.core.errors import OutputError, StorageError
from streamscale.storage import Location
from streamscale.storage.temporary import has_ended, process_tag

LOCK = "lock"
_LEASE_SECONDS = 60


def _busy(out: Location, is_leased: bool = False) -> OutputError:
    wait = f" If it was killed, try again in {_LEASE_SECONDS} s." if is_leased else ""
    return OutputError(f"Another job is writing {out}. Wait for it, or write elsewhere.{wait}")


def _lost(out: Location) -> OutputError:
    return OutputError(
        f"The lock on {out} was removed, or taken by another job, while this one ran. Run it again."
    )


@contextmanager
def exclusive(work: Location, out: Location) -> Iterator[Callable[[], None]]:
    """Hold a file lock or, where there are none, a lease.

    Gives a function that raises if the lock was lost, and so may be another job's by now.
    """
    with ExitStack() as held:
        verify = None if work.store else _file_lock(work, out, held)
        yield verify or held.enter_context(lease(work, out))


def _file_lock(work: Location, out: Location, held: ExitStack) -> Callable[[], None] | None:
    """Take a `flock`, which the system releases however its job dies. None if there are none."""
    if sys.platform == "win32":
        return None
    try:
        import fcntl

        work.make_folder()
        file = held.enter_context(open(work / LOCK, "a"))  # noqa: SIM115
    except (ImportError, IsADirectoryError):  # a folder holds leases
        return None

    def verify(refusal: Callable[[Location], OutputError] = _lost) -> None:
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(file.fileno()), os.stat(work / LOCK)):
                return
        raise refusal(out)

    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise _busy(out) from None
    except OSError:  # ENOLCK on NFS without its lock service, ENOSYS on Lustre
        file.close()
        with suppress(OSError):
            os.unlink(work / LOCK)
        return None
    verify(_busy)  # the job before us may have removed the file between our opening and locking it
    return verify


@contextmanager
def lease(work: Location, out: Location) -> Iterator[Callable[[], None]]:
    """Write a claim, then list the claims. Of two jobs, at least one sees the other.

    Gives a function that raises if the lease was lost, as it is by a job that stalls.
    """
    claims = work / LOCK
    claim = claims / process_tag()
    ended = threading.Event()

    def verify() -> None:
        if claim.stat() is None:
            raise _lost(out)

    def write_claim() -> None:
        with claim.writer(drafts=work):  # a draft among the claims would count as one
            pass

    def renew() -> None:
        while not ended.wait(_LEASE_SECONDS / 6):
            with suppress(StorageError):
                if claim.stat() is None:
                    return
                write_claim()

    claims.make_folder()
    renewer = threading.Thread(target=renew, daemon=True)
    try:
        write_claim()
        renewer.start()
        found = claims.walk()
        now = max(entry.modified_ns for entry in found)  # by the store's clock
        for location, _, modified_ns, _ in found:
            if location != claim:
                if now - modified_ns < _LEASE_SECONDS * 1e9 and not has_ended(location.name):
                    raise _busy(out, is_leased=True)
                location.delete()
        yield verify
    finally:
        ended.set()
        if renewer.is_alive():
            renewer.join()
        with suppress(StorageError):
            claim.delete()
