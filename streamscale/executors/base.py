"""The interface through which a job runs its tasks, wherever they run."""

import pickle
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from functools import lru_cache, partial
from itertools import islice, repeat
from typing import Any, TypeVar

from streamscale.executors.grouping import (
    fitting_count,
    merge_in_tree,
    merged_results,
    pickled_results,
)
from streamscale.executors.progress import progress_bar

Task = TypeVar("Task")
Result = TypeVar("Result")

_GROUPS_PER_SLOT = 8  # at least, so that few slots idle at the end of a pass
_unpickled = lru_cache(maxsize=2)(pickle.loads)


class _PickledOnce:
    """A pass's function, pickled once and loaded once in each worker, as a wide scaler is slow."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self._work, self._content = work, pickle.dumps(work, pickle.HIGHEST_PROTOCOL)

    def __reduce__(self) -> tuple[Any, ...]:
        return partial, (_call_pickled, self._content)

    def __call__(self, task: Any) -> Any:
        return self._work(task)


def _call_pickled(content: bytes, task: Any) -> Any:
    return _unpickled(content)(task)


class Executor(ABC):
    """Tasks are small picklable addresses, results are small, and a task is safe to repeat."""

    slots: int  # tasks that run at once
    is_local = True  # tasks run on this machine, so the caller may handle their files
    shares_objects = False  # tasks run in this process
    largest_group = 1  # the most tasks to send as one
    show_progress = False

    @property
    def window(self) -> int:
        """The most tasks in flight."""
        return 2 * self.slots

    @abstractmethod
    def _submit(self, work: Callable[[Any], Any], task: Any, name: str) -> Any:
        """Start a task, and give its future."""

    def _result(self, future: Any) -> Any:
        return future.result()

    def _cancel(self, futures: Sequence[Any]) -> None:
        for future in reversed(futures):  # a task may wait for an earlier one
            future.cancel()

    @abstractmethod
    def close(self) -> None:
        """Stop every task of this job, and release the workers."""

    def limit(self, slots: int) -> None:
        """Run no more than this many tasks at once from now on."""
        self.slots = min(self.slots, slots)

    def check_visible(self, paths: Sequence[Any]) -> None:  # noqa: B027
        """Make sure that every worker sees these locations."""

    def _group_size(self, tasks: Sequence[Any]) -> int:
        """How many tasks may be sent as one: a power of two that leaves every slot several."""
        most = min(self.largest_group, len(tasks) // (_GROUPS_PER_SLOT * self.slots))
        return fitting_count(most, len(pickle.dumps(tasks[0]))) if most > 1 else 1

    def _in_order(
        self,
        work: Callable[[Any], Any],
        calls: Iterator[tuple[Any, int]],
        name: str,
        amounts: Sequence[float],
        in_rows: bool,
    ) -> Generator[Any, None, None]:
        """The results of calls, each given as its argument and the number of tasks in that."""
        in_flight: deque[tuple[Any, int]] = deque()
        work, done = work if self.shares_objects else _PickledOnce(work), 0
        try:
            with progress_bar(name, amounts, in_rows, self.show_progress) as advance:
                while done < len(amounts):
                    for argument, count in islice(calls, self.window - len(in_flight)):
                        in_flight.append((self._submit(work, argument, name), count))
                    result = self._result(in_flight[0][0])
                    count = in_flight.popleft()[1]
                    advance(sum(amounts[done : done + count]))
                    done += count
                    yield result
        finally:
            self._cancel([future for future, _ in in_flight])

    def map(
        self,
        work: Callable[[Task], Result],
        tasks: Sequence[Task],
        name: str,
        rows: Sequence[float] | None = None,
    ) -> Iterator[Result]:
        """Results in the order of `tasks`, with a bounded number in flight.

        `rows` gives the rows that each task covers, for the progress bar.
        """
        progress = name, rows or [1] * len(tasks), rows is not None
        if (most := self._group_size(tasks)) == 1:
            yield from self._in_order(work, zip(tasks, repeat(1)), *progress)
            return
        size = 1  # until the results are known to be small

        def groups() -> Iterator[tuple[list[Task], int]]:
            upcoming = iter(tasks)
            while group := list(islice(upcoming, size)):
                yield group, len(group)

        with closing(
            self._in_order(partial(pickled_results, work), groups(), *progress)
        ) as replies:
            for reply in replies:
                results, error = pickle.loads(reply)
                yield from results
                if error:
                    raise error
                size = fitting_count(most, len(reply) / len(results))

    def reduce(
        self,
        work: Callable[[Task], Result],
        merge: Callable[[Result, Result], Result],
        tasks: Sequence[Task],
        name: str,
        rows: Sequence[float] | None = None,
    ) -> Result:
        """`merge_in_tree` of `map`'s results, to the bit. Workers merge those of a group."""
        size = self._group_size(tasks)
        groups = (tasks[start : start + size] for start in range(0, len(tasks), size))
        calls = ((group, len(group)) for group in groups)
        progress = name, rows or [1] * len(tasks), rows is not None
        with closing(
            self._in_order(partial(merged_results, work, merge), calls, *progress)
        ) as found:
            return merge_in_tree(found, merge)

    def call(self, work: Callable[[Task], Result], task: Task, name: str) -> Result:
        [result] = self.map(work, [task], name)
        return result
