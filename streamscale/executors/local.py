"""Runs tasks on this machine. Each slot is a thread, which may hand its tasks to a process.

Threads share only `SimpleQueue`s. Those are written in C, so Ctrl-C cannot leave one locked, as it
can the conditions inside `concurrent.futures`.
"""

import threading
import time
import weakref
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any

from streamscale.core import cancellation
from streamscale.executors.base import Executor
from streamscale.executors.processes import (
    ForkedWorker,
    SpawnedWorker,
    Worker,
    can_fork,
    cannot_start,
    reuse_freed_memory,
    spawn,
)

_STOP_SECONDS = 10  # for a task on a thread to notice that it is cancelled
_POLL_SECONDS = 0.2  # on Windows, only a wait that ends lets Ctrl-C through


class _Future:
    def __init__(self, work: Callable[[Any], Any], task: Any) -> None:
        self.work, self.task, self.is_cancelled = work, task, False
        self._outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run(self, worker: Worker | None) -> None:
        cancellation.watch.is_cancelled = lambda: self.is_cancelled
        try:
            cancellation.stop_if_cancelled()
            result = worker.call(self.work, self.task) if worker else self.work(self.task)
            self._outcome.put((result, None))
        except BaseException as error:
            self._outcome.put((None, error))
        finally:
            cancellation.watch.is_cancelled = None

    def cancel(self) -> None:
        self.is_cancelled = True

    def result(self) -> Any:
        while True:
            try:
                result, error = self._outcome.get(timeout=_POLL_SECONDS)
            except Empty:
                continue
            if error is not None:
                raise error
            return result


def _run_slot(waiting: SimpleQueue[_Future | None], worker: Worker | None) -> None:
    if isinstance(worker, SpawnedWorker):
        try:
            worker.call(bool, None)
        except Exception:  # as where Python is embedded, and sys.executable is another program
            worker = None
    if worker is None:
        reuse_freed_memory()
    while future := waiting.get():
        future.run(worker)
        del future
    waiting.put(None)  # for the next slot


class LocalExecutor(Executor):
    """With `processes`, workers are forked if `may_fork` and that is safe, or else spawned.

    A spawned worker takes no task until it has started. The first slot then runs its tasks in this
    process, so that the job does not wait for that.
    """

    def __init__(self, slots: int, processes: bool, may_fork: bool = True) -> None:
        self.slots, self.shares_objects = slots, not processes
        self._waiting: SimpleQueue[_Future | None] = SimpleQueue()
        self._futures: weakref.WeakSet[_Future] = weakref.WeakSet()
        self._end_threads = weakref.finalize(self, self._waiting.put, None)
        self._threads: list[threading.Thread] = []
        self.workers: list[Worker] = []
        try:
            if processes and may_fork and can_fork():
                for _ in range(slots):  # now, before the job holds a lock or starts a thread
                    self.workers.append(ForkedWorker(self.workers))
            elif processes:
                for _ in range(slots - 1):
                    self.workers.append(spawn())
            self._start_threads()
        except BaseException as error:
            self.close()
            if isinstance(error, OSError | RuntimeError):
                raise cannot_start(slots, error) from None
            raise

    def _start_threads(self) -> None:
        for worker in [None] * (self.slots - len(self.workers)) + self.workers:
            arguments = (self._waiting, worker)
            thread = threading.Thread(None, _run_slot, "streamscale", arguments, daemon=True)
            thread.start()
            self._threads.append(thread)

    def limit(self, slots: int) -> None:
        """Spare workers end, since idle ones keep their memory. A single slot needs none."""
        if slots >= self.slots:
            return
        self._waiting.put(None)
        for thread in self._threads:
            thread.join()
        self._waiting.get()
        kept = 0 if slots == 1 else max(0, len(self.workers) - (self.slots - slots))
        while len(self.workers) > kept:
            self.workers[-1].end()
            self.workers.pop()
        self.slots, self._threads = slots, []
        self._start_threads()

    def _submit(self, work: Callable[[Any], Any], task: Any, name: str) -> _Future:
        future = _Future(work, task)
        self._futures.add(future)
        self._waiting.put(future)
        return future

    def close(self) -> None:
        workers, self.workers = self.workers, []
        for worker in workers:
            worker.kill()
        self._cancel(list(self._futures))
        self._end_threads()
        deadline = time.monotonic() + _STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))
        for worker in workers:
            worker.wait()
            worker.close_pipes()
