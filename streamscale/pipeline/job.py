"""What every job sets up around its passes: guards, workers, scratch space and a workspace."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from types import TracebackType

from streamscale.core.errors import StorageError, UsageError
from streamscale.core.limits import MB
from streamscale.core.version import __version__
from streamscale.executors import resources
from streamscale.executors.base import Executor
from streamscale.executors.local import LocalExecutor
from streamscale.executors.processes import can_fork
from streamscale.executors.resources import Demand
from streamscale.options import CsvOptions, PublishOptions, RunOptions, refuse_unused
from streamscale.pipeline import demand
from streamscale.publish.target import Destination, Target, refuse_overlap
from streamscale.publish.workspace import Workspace
from streamscale.sources.needs import Needs
from streamscale.sources.snapshot import Snapshot
from streamscale.sources.source import Source, apply_table_version, refuse_leak, refuse_piped_copy
from streamscale.storage import Location
from streamscale.storage.documents import Address, digest
from streamscale.storage.temporary import is_abandoned, is_temporary, temporary_name

# With less input than this, in bytes and in files, processes cost more than sharing the GIL.
_FORKED_INPUT = (8 * MB, 64)
_SPAWNED_INPUT = (64 * MB, 256)


@dataclass
class Job:
    """The inputs, output, workers and scratch files of one call."""

    sources: Sequence[Source]  # of three, the last two are the test and the validation data
    reading: CsvOptions
    running: RunOptions
    target: Target | None = None
    publishing: PublishOptions = field(default_factory=PublishOptions)
    recipe: object = None  # all else that decides the output; its options also size the memory
    documents: Sequence[object] = ()  # scalers and models that it reads, perhaps as paths
    trains: bool = False
    may_fork: bool = True  # False keeps all tasks in this process

    def __enter__(self) -> "Job":
        self._scratch: Location | None = None
        self._scratch_count, self._scratch_name = 0, temporary_name()
        self.workspace: Workspace | None = None
        apply_table_version(self.sources, self.reading)
        self.fingerprint = self._fingerprint()
        self._check()
        with ExitStack() as stack:
            self._cleanup = stack.enter_context(ExitStack())
            self._cleanup.callback(self._clear_abandoned)
            self.executor = self._start_executor()
            stack.callback(self.executor.close)  # tasks stop before their files are removed
            self.executor.show_progress = self.running.progress
            seen = [
                file.entry.location
                for source in self.sources
                for file in source.files[:1] + source.files[-1:]
            ]
            if self.target and self.target.location:
                self.workspace = Workspace(
                    self.target, self.fingerprint, self.publishing, self._scratch_name
                )
                self._cleanup.enter_context(self.workspace)
                if earlier := self.workspace.earlier_scratch:
                    self._clear_abandoned(earlier)
                seen.append(self.workspace.root)
            self.executor.check_visible(seen)
            self._stack = stack.pop_all()
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        failure: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        self._stack.__exit__(kind, failure, traceback)
        if (
            isinstance(failure, OSError)
            and failure.errno
            and not isinstance(failure, BrokenPipeError)
        ):
            where = f" ({failure.filename})" if failure.filename else ""
            raise StorageError(
                f"A read or write failed: {os.strerror(failure.errno)}{where}."
            ) from failure

    def _fingerprint(self) -> str | None:
        if not all(source.listing for source in self.sources):
            return None
        inputs = [source.identity for source in self.sources]
        return digest([__version__, inputs, self.reading, self.recipe])

    @property
    def _document_paths(self) -> list[Location]:
        return [Location.of(path) for path in self.documents if isinstance(path, Address)]

    def _check(self) -> None:
        if len(self.sources) == 3:
            refuse_leak(self.sources[1], self.sources[2], "validation", first_side="test")
        if not any(source.has_csv for source in self.sources):
            given = [name for name, value in vars(self.reading).items() if value not in (None, ())]
            refuse_unused(dict.fromkeys(given, True), "applies only to CSV input", CsvOptions)
        out = self.target and self.target.location
        if not out:
            refuse_unused(
                vars(self.publishing),
                "applies only where a file or folder is written",
                PublishOptions,
            )
            return
        if self.publishing.resume and self.fingerprint is None:
            raise UsageError(
                "--resume needs files as input, so that it can tell whether they changed."
            )
        listings = [source.listing for source in self.sources if source.listing]
        refuse_overlap(out, listings, self._document_paths)

    def _start_executor(self) -> Executor:
        running = self.running
        task_bytes = resources.TRAINING_TASK_BYTES if self.trains else resources.TASK_BYTES
        sizes = [entry.size for path in self._document_paths if (entry := path.stat())]
        self._usual = Demand(task=task_bytes) + demand.of_documents(sum(sizes))
        self._worker = Demand()  # what a task costs more when there are several
        if running.client is not None or running.scheduler is not None:
            from streamscale.executors.cluster import ClusterExecutor

            if running.scheduler == "local":
                self._usual += Demand(task=task_bytes)
            return ClusterExecutor(running, task_bytes)
        # Footers are quick to read, and tell the whole amount. Other input takes long to open.
        if not self.sources or any(s.has_csv or not s.listing for s in self.sources):
            resources.refuse_budget(running.budget, self._usual)
        entries = [file.entry for source in self.sources for file in source.files]
        places = [*(entry.location for entry in entries), self.target and self.target.location]
        stores = {place.store for place in (*places, self._scratch_root) if place and place.store}
        forks = not stores and can_fork()  # a store's client cannot be forked
        least_bytes, least_files = _FORKED_INPUT if forks else _SPAWNED_INPUT
        is_large = sum(entry.size for entry in entries) >= least_bytes or len(entries) > least_files
        # Other processes can see neither a frame nor what fsspec was told in this one.
        is_visible = all(store.is_native for store in stores) and all(
            source.listing or source.is_standard_input for source in self.sources
        )
        is_piped = bool(self.sources) and not entries  # and so of unknown size
        pays = self.may_fork and is_visible and (is_large or (is_piped and forks))
        if pays and not forks:
            self._worker = Demand(task=resources.INTERPRETER_BYTES)
        wanted = running.workers or resources.available_cores()
        slots = resources.fitting_slots(wanted, running.budget, self._usual + self._worker)
        return LocalExecutor(slots, pays and slots > 1, forks)

    def require(self, extra: Demand) -> None:
        """Make room for more than the usual: run fewer tasks at once, or refuse the budget."""
        resources.refuse_budget(self.running.budget, self._usual + extra)
        if (
            self.running.budget or self.executor.is_local
        ):  # a cluster's memory is not this machine's
            total, slots = self._usual + self._worker + extra, self.executor.slots
            self.executor.limit(resources.fitting_slots(slots, self.running.budget, total))

    @property
    def _scratch_root(self) -> Location:
        scratch = self.running.scratch
        return Location.of(tempfile.gettempdir() if scratch is None else scratch)

    def _clear_abandoned(self, earlier_scratch: str = "") -> None:
        """Delete the temporary files of processes that were killed, this job's workers included."""
        for folder in {Location.of(tempfile.gettempdir()), self._scratch_root}:
            with suppress(StorageError):
                for name in filter(is_temporary, folder.names()):
                    if name == earlier_scratch or is_abandoned(name):
                        with suppress(StorageError):  # it may be another user's
                            (folder / name).delete()

    @property
    def is_finished(self) -> bool:
        """Whether --resume found this job's output complete."""
        return self.workspace is not None and self.workspace.is_finished

    def scratch(self) -> Location:
        """A new folder that every worker sees, removed when the job ends."""
        if self._scratch is None:
            workspace = self.workspace
            if (
                self.running.scratch is None
                and workspace
                and not (workspace.root.store and self.executor.is_local)
            ):
                self._scratch = workspace.drafts / self._scratch_name
            else:
                self._scratch = self._scratch_root / self._scratch_name
            self._cleanup.callback(self._scratch.delete)
            if self.running.scratch is None and self._scratch.parent == self._scratch_root:
                os.mkdir(self._scratch, 0o700)  # all users share the system's folder
            self._scratch.make_folder()
            (self._scratch / "seen").write(b"")
            self.executor.check_visible([self._scratch / "seen"])
        self._scratch_count += 1
        folder = self._scratch / str(self._scratch_count)
        folder.make_folder()
        return folder

    def open(self, source: Source, needs: Needs) -> Snapshot:
        if self.workspace and source.listing:  # a job that reads what it wrote must find it all
            self.workspace.ledger.verify(source.listing.addresses[0])
        snapshot = source.open(self.reading, needs, self.executor, self.scratch)
        if source.piped:
            refuse_piped_copy(source.piped, self.sources)
        if any(source is given for given in self.sources):
            options = self.recipe if isinstance(self.recipe, tuple) else ()
            self.require(demand.of_input(snapshot, needs, self.target, options, self.trains))
        return snapshot

    @property
    def staged(self) -> Location:
        assert self.workspace is not None
        return self.workspace.staged

    def destination(self, subfolder: str = "") -> Destination:
        assert self.target is not None
        if self.workspace is None:
            return Destination(self.target, None, None, self.scratch)
        drafts, ledger = self.workspace.drafts, self.workspace.ledger
        return Destination(self.target, self.staged / subfolder, drafts, self.scratch, ledger)

    def save(self, content: bytes, name: str = "") -> None:
        """Stage the job's output file, or a file in its output folder."""
        assert self.workspace is not None
        location = self.staged / name
        location.parent.make_folder()
        self.workspace.ledger.write(location, content, self.workspace.drafts)

    def finish(self) -> None:
        """Make sure that the input stayed the same throughout, and publish the output."""
        for source in self.sources:
            if source.listing:
                source.listing.verify_unchanged()
        if self.workspace and not self.workspace.is_finished:
            self.workspace.publish()
