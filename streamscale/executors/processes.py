"""Worker processes that each talk to the job over a private pair of pipes.

The usual pools share one queue and its lock among all workers, so a worker that is killed while
it writes blocks the others for ever. Here a death on either side is the end of a pipe.
"""

import gc
import os
import pickle
import signal
import sys
import threading
import warnings
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from importlib import import_module
from queue import SimpleQueue
from typing import IO, Any, NoReturn

from streamscale.core.errors import StreamscaleError, WorkerError
from streamscale.core.limits import MB

_LENGTH_BYTES = 8
# Unlike multiprocessing, this never runs the caller's script again, so that needs no guard.
_BOOTSTRAP = f"import sys; sys.path[:] = sys.argv[1:]; import {__name__} as m; m.serve_stdio()"
_TASK_MODULES = ("streamscale.engine.tables", "streamscale.transforms.scaler")  # and their imports
_early: ContextVar[list["SpawnedWorker"]] = ContextVar("early")


def can_fork() -> bool:
    """Whether a fork, which is far quicker than a new interpreter, is safe now."""
    return sys.platform == "linux" and hasattr(os, "fork") and threading.active_count() == 1


@cache  # a second block would come from the heap, and be cleared
def reuse_freed_memory() -> None:
    """Once glibc has freed a block this large, it reuses smaller ones without page faults."""
    bytes(24 * MB)


def _send(pipe: IO[bytes], message: bytes) -> None:
    pipe.write(len(message).to_bytes(_LENGTH_BYTES))
    pipe.write(message)
    pipe.flush()


def _receive(pipe: IO[bytes]) -> bytes:
    header = pipe.read(_LENGTH_BYTES)
    length = int.from_bytes(header)
    if len(header) < _LENGTH_BYTES or len(message := pipe.read(length)) < length:
        raise EOFError
    return message


def _answer(request: bytes, known: list[Any]) -> bytes:
    """Run a pickled task, and pickle (result, None) or (None, error). `known` has the last work."""
    try:
        work, task = pickle.loads(request)
        known[0] = work or known[0]
        return pickle.dumps((known[0](task), None), pickle.HIGHEST_PROTOCOL)
    except BaseException as error:
        import traceback

        trace = f"In a worker process:\n{traceback.format_exc()}"
        if not isinstance(error, StreamscaleError):
            error.add_note(trace)
        with suppress(Exception):
            pickle.loads(reply := pickle.dumps((None, error)))
            return reply
        return pickle.dumps((None, RuntimeError(trace)))


def _serve(requests: IO[bytes], replies: IO[bytes]) -> NoReturn:
    """A worker's main loop. It exits as soon as the job's process is gone, even within a task."""
    received: SimpleQueue[bytes] = SimpleQueue()
    known = [None]

    def listen() -> None:
        try:
            while True:
                received.put(_receive(requests))
        finally:
            os._exit(1)

    try:
        gc.freeze()  # a search for cycles would copy every page that a fork shares
        gc.enable()
        reuse_freed_memory()
        threading.Thread(target=listen, daemon=True).start()
        while True:
            _send(replies, _answer(received.get(), known))
    finally:
        os._exit(1)


def serve_stdio() -> NoReturn:
    """Serve on standard input and output, and keep what libraries print out of the replies."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    nowhere = os.open(os.devnull, os.O_RDWR)
    os.dup2(nowhere, 0)
    os.dup2(nowhere, 1)
    gc.disable()  # imports leave no garbage to look for
    for module in _TASK_MODULES:
        import_module(module)
    _serve(requests, replies)


class Worker(ABC):
    """The job's handle on one worker process. One thread at a time may call it."""

    requests: IO[bytes]
    replies: IO[bytes]
    _known: Callable[[], object] | None = None  # a weak reference to the work that it holds

    def start(self, work: Callable[[Any], Any] | None, task: Any) -> None:
        """Send a task without waiting for its result."""
        request = pickle.dumps((work, task), pickle.HIGHEST_PROTOCOL)
        try:
            _send(self.requests, request)
        except OSError:
            raise _died() from None

    def call(self, work: Callable[[Any], Any], task: Any) -> Any:
        """A pass's work, which may hold a large scaler, is sent only with the first task."""
        is_known, self._known = self._known and self._known() is work, None
        self.start(None if is_known else work, task)
        try:
            reply = _receive(self.replies)
        except (EOFError, OSError):
            raise _died() from None
        result, error = pickle.loads(reply)
        if error is not None:
            raise error
        self._known = weakref.ref(work)
        return result

    @abstractmethod
    def kill(self) -> None:
        """End the process at once. A task is safe to repeat, so it has nothing to save."""

    @abstractmethod
    def wait(self) -> None:
        """Wait for the process to end."""

    def end(self) -> None:
        self.kill()
        self.wait()
        self.close_pipes()

    def close_pipes(self) -> None:
        for pipe in (self.requests, self.replies):
            with suppress(OSError):
                pipe.close()


def _died() -> WorkerError:
    return WorkerError("A worker process was killed. If memory ran out, set --memory and --resume.")


class SpawnedWorker(Worker):
    """A new interpreter, outside the process group that Ctrl-C reaches."""

    def __init__(self) -> None:
        import subprocess

        self.process = subprocess.Popen(
            [sys.executable, "-c", _BOOTSTRAP, *map(str, sys.path)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={"OPENBLAS_NUM_THREADS": "1", **os.environ},  # the tasks fill the cores
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.replies = self.process.stdin, self.process.stdout

    def kill(self) -> None:
        self.process.kill()

    def wait(self) -> None:
        self.process.wait()


def spawn() -> SpawnedWorker:
    return early.pop() if (early := _early.get([])) else SpawnedWorker()


@contextmanager
def head_start() -> Iterator[None]:
    """Spawn a worker for the job inside, if this process too has yet to import what tasks need.

    The two then import at the same time. Whether the job is worth a worker is known only later.
    """
    token = _early.set(early := [])
    try:
        if _TASK_MODULES[-1] not in sys.modules and not can_fork():
            with suppress(OSError):
                early.append(SpawnedWorker())
        yield
    finally:
        _early.reset(token)
        for unused in early:
            unused.end()


class ForkedWorker(Worker):
    """A copy of this process. It closes the pipes of its `siblings`, so that theirs can end."""

    pid: int

    def __init__(self, siblings: Sequence[Worker]) -> None:
        if sys.platform == "win32":
            raise NotImplementedError("Windows has no fork")
        else:  # noqa: RET506 (for type checks on Windows)
            requests, self.requests = _pipe()
            self.replies, replies = _pipe()
            # Until the child has its handlers, a signal would unwind the parent's stack in it.
            stops = {signal.SIGINT, signal.SIGHUP, signal.SIGTERM}
            mask = signal.pthread_sigmask(signal.SIG_BLOCK, stops)
            try:
                with requests, replies, warnings.catch_warnings():
                    # Python counts the idle pools of NumPy and Arrow; both handle a fork.
                    warnings.simplefilter("ignore", DeprecationWarning)
                    self.pid = os.fork()
                    if self.pid == 0:
                        try:
                            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the job handles these
                            signal.signal(signal.SIGHUP, signal.SIG_IGN)
                            signal.signal(signal.SIGTERM, signal.SIG_DFL)
                            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
                            for worker in (*siblings, self):
                                worker.close_pipes()
                            _serve(requests, replies)
                        finally:
                            os._exit(1)
            finally:
                signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def kill(self) -> None:
        if sys.platform != "win32":
            with suppress(ProcessLookupError):
                os.kill(self.pid, signal.SIGKILL)

    def wait(self) -> None:
        with suppress(ChildProcessError):  # the program may ignore SIGCHLD
            os.waitpid(self.pid, 0)


def _pipe() -> tuple[IO[bytes], IO[bytes]]:
    reading, writing = os.pipe()
    return os.fdopen(reading, "rb"), os.fdopen(writing, "wb")


def cannot_start(count: int, error: Exception) -> WorkerError:
    reason = getattr(error, "strerror", None) or error
    return WorkerError(f"Cannot start {count} workers: {reason}. Give fewer --workers.")
