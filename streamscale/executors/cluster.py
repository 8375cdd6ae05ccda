"""Runs tasks on a `dask.distributed` cluster."""

import asyncio
import logging
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import distributed

from streamscale.core import cancellation
from streamscale.core.errors import StreamscaleError, WorkerError, warn
from streamscale.core.version import __version__
from streamscale.executors.base import Executor
from streamscale.executors.processes import SpawnedWorker, cannot_start
from streamscale.executors.resources import affordable_slots, available_cores
from streamscale.options import RunOptions
from streamscale.storage import Location
from streamscale.storage.temporary import temporary_name

_CONNECT_SECONDS = 5
_WORKER_SECONDS = 60
_POLL_SECONDS = 1
# An expression, so that it also runs where streamscale cannot be imported.
_VERSION_PROBE = (
    "__import__('importlib.util').util.find_spec('streamscale')"
    " and __import__('streamscale').__version__"
)


class _Call:
    """Keeps Dask from searching a task for futures, and from printing it."""

    def __init__(self, work: Callable[[Any], Any], task: Any) -> None:
        self.work, self.task = work, task


def _run(call: _Call) -> Any:
    from distributed.worker import thread_state

    tasks, key = distributed.get_worker().state.tasks, thread_state.key
    cancellation.watch.is_cancelled = lambda: getattr(tasks.get(key), "state", "") == "cancelled"
    try:
        return call.work(call.task)
    except StreamscaleError as error:
        return error  # the user's to read, not the worker's to log
    except cancellation.Cancelled:
        raise distributed.Reschedule from None
    finally:
        cancellation.watch.is_cancelled = None


def _unseen(locations: Sequence[Location]) -> list[str]:
    unseen = []
    for location in locations:
        try:
            if location.stat() is None:
                unseen.append(location.path if location.store is None else str(location))
        except StreamscaleError as error:
            unseen.append(f"{location} ({error})")
    return unseen


def _be_dask_worker(addresses: tuple[str, str]) -> None:
    scheduler, folder = addresses
    logging.disable()

    async def serve() -> None:
        async with distributed.Worker(
            scheduler,
            nthreads=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            local_directory=folder,
            memory_limit=0,
        ) as worker:
            await worker.finished()

    try:
        asyncio.run(serve())
    finally:
        os._exit(1)


@contextmanager
def _without_dask_logs() -> Iterator[None]:
    """Dask logs a traceback for each broken connection. The job's error says it in a line."""
    names = ("distributed", "distributed.client", "tornado.application")
    loggers = [logging.getLogger(name) for name in names]
    levels = [logger.level for logger in loggers]
    try:
        for logger in loggers:
            logger.setLevel(logging.CRITICAL + 1)
        yield
    finally:
        for logger, level in zip(loggers, levels, strict=True):
            logger.setLevel(level)


class ClusterExecutor(Executor):
    is_local = False
    largest_group = 128  # Dask costs the client a millisecond or two for each

    def __init__(self, running: RunOptions, task_bytes: int) -> None:
        self._cleanup = ExitStack()
        self._processes: list[SpawnedWorker] = []  # of --scheduler local
        self._job = os.urandom(4).hex()
        self._submitted = 0
        budget = running.budget
        try:
            self.client = running.client or self._connect(running, budget, task_bytes)
            with self._reaching_scheduler():
                threads = self._check_workers()
        except BaseException:
            self.close()
            raise
        self.slots = running.workers or threads
        self._capped = running.scheduler != "local" and bool(running.workers or budget)
        if budget is not None:
            self.slots = affordable_slots(min(self.slots, threads), budget, task_bytes)

    def _connect(self, running: RunOptions, budget: int | None, task_bytes: int) -> Any:
        self._cleanup.enter_context(_without_dask_logs())
        address = str(running.scheduler)
        shown = re.sub(r"(^|(?<=//))(?!\w+://).*@|\?.*", "", address)
        if address == "local":
            # Each of these workers is a whole interpreter.
            workers = affordable_slots(running.workers or available_cores(), budget, 2 * task_bytes)
            where = {"address": self._start_cluster(workers)}
        elif os.path.isfile(address):
            where = {"scheduler_file": address}
        elif re.search(r"://|:\d+$", address):
            where = {"address": address}
        else:
            raise WorkerError(f"--scheduler {shown} is no address, scheduler file or 'local'.")
        try:
            client = distributed.Client(timeout=_CONNECT_SECONDS, set_as_default=False, **where)
        except (OSError, ValueError, KeyError):
            client = None  # the error quotes the address, so it must not be the context of ours
        if client is None:
            raise WorkerError(
                f"No Dask scheduler answered at {shown} within {_CONNECT_SECONDS} s. Check the "
                "address, and that `dask scheduler` is running."
            )
        self._cleanup.callback(client.close)
        return client

    def _start_cluster(self, workers: int) -> str:
        """Start a local cluster, and give its scheduler's address.

        The workers are started here, since Dask's would run the caller's script again, print
        tracebacks at Ctrl-C, and outlive a job that is killed.
        """
        folder = Location.of(tempfile.gettempdir()) / temporary_name()
        self._cleanup.callback(folder.delete)
        try:
            for _ in range(workers):
                process = SpawnedWorker()
                self._processes.append(process)
                self._cleanup.callback(process.end)
            cluster = distributed.LocalCluster(
                n_workers=0,
                host="127.0.0.1",
                dashboard_address=None,
                scheduler_kwargs={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
                silence_logs=False,
            )
        except (OSError, RuntimeError) as error:
            raise cannot_start(workers, error) from None
        self._cleanup.enter_context(cluster)
        for process in self._processes:
            process.start(_be_dask_worker, (cluster.scheduler_address, folder.path))
        return cluster.scheduler_address

    @contextmanager
    def _reaching_scheduler(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            is_cut_off = isinstance(error, CancelledError | distributed.comm.CommClosedError)
            if not is_cut_off and self.client.status == "running":
                raise
            raise WorkerError("The Dask scheduler went away. Restart it, then --resume.") from None

    def _threads(self) -> list[int]:
        """How many threads each worker has."""
        try:
            return list(self.client.nthreads().values())
        except OSError:
            raise distributed.comm.CommClosedError from None

    def _wait_for_workers(self) -> bool:
        """Wait for one worker, or for all that were started here. False if none comes."""
        deadline = time.monotonic() + _WORKER_SECONDS
        while True:
            living = sum(worker.process.poll() is None for worker in self._processes)
            if self._processes and not living:
                raise WorkerError(
                    "Every worker process was killed. If memory ran out, set --memory and --resume."
                )
            joined = len(self._threads())
            if joined >= max(1, living) or time.monotonic() > deadline:
                return joined > 0
            time.sleep(_POLL_SECONDS / 20)

    def _check_workers(self) -> int:
        if not self._wait_for_workers():
            raise WorkerError(f"No worker joined the cluster in {_WORKER_SECONDS} s.")
        for worker, version in self._ask_workers(eval, _VERSION_PROBE).items():
            if version != __version__:
                has = f"streamscale {version}" if version else "no streamscale"
                raise WorkerError(
                    f"Worker {worker} has {has}. Install {__version__} on every worker."
                )
        return max(1, sum(self._threads()))

    def _ask_workers(self, question: Callable[[Any], Any], argument: object) -> dict[str, Any]:
        with self._reaching_scheduler():
            return self.client.run(question, argument, on_error="ignore")  # one may be dying

    def check_visible(self, paths: Sequence[Any]) -> None:
        for worker, unseen in self._ask_workers(_unseen, list(paths)).items():
            if unseen:
                raise WorkerError(
                    f"Worker {worker} cannot see {unseen[0]}. Input, output and --scratch must be "
                    "on storage that every worker reaches at the same address."
                )

    @property
    def window(self) -> int:
        # A cluster runs all that it is sent, so a cap must hold back the submissions.
        return self.slots if self._capped else 4 * self.slots

    def limit(self, slots: int) -> None:
        self._capped |= slots < self.slots
        super().limit(slots)

    def _submit(self, work: Callable[[Any], Any], task: Any, name: str) -> Any:
        self._submitted += 1
        key = (f"streamscale-{name.split()[0]}-{self._job}", self._submitted)
        with self._reaching_scheduler():
            return self.client.submit(_run, _Call(work, task), key=key)

    def _wait(self, future: Any) -> None:
        """Wait for a task. Dask's own wait never ends on a cluster that has lost its workers."""
        while True:
            with suppress(TimeoutError):
                future.exception(timeout=_POLL_SECONDS)
                return
            if self._threads():
                continue
            if not self._processes:
                warn(f"The cluster has no workers left. Waiting {_WORKER_SECONDS} s for one.")
            if not self._wait_for_workers():
                raise WorkerError(
                    f"The cluster has had no workers for {_WORKER_SECONDS} s. Start some, then "
                    "--resume."
                )

    def _result(self, future: Any) -> Any:
        try:
            with self._reaching_scheduler():
                if not future.done():
                    self._wait(future)
                result = future.result()
        except distributed.KilledWorker:
            raise WorkerError(
                "A task killed several workers in turn. Give them more memory."
            ) from None
        if isinstance(result, StreamscaleError):
            raise result
        return result

    def _cancel(self, futures: Sequence[Any]) -> None:
        if futures and self.client.status == "running":
            with suppress(OSError, CancelledError):  # the scheduler may have just gone
                self.client.cancel(list(futures))

    def close(self) -> None:
        self._cleanup.close()
