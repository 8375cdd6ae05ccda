"""How many tasks may run at once, given the cores and the memory that a job may use."""

import math
import os
import sys
from dataclasses import dataclass
from itertools import accumulate

from streamscale.core.errors import UsageError
from streamscale.core.limits import MB

BASE_BYTES = 100 * MB  # the interpreter, the libraries and the plan
TASK_BYTES = 100 * MB
TRAINING_TASK_BYTES = 150 * MB
INTERPRETER_BYTES = 60 * MB  # of a worker that is not forked, and so shares only the libraries
_CGROUPS = "/sys/fs/cgroup"
_MEMBERSHIP = "/proc/self/cgroup"


def _text(path: str) -> str:
    with open(path) as file:
        return file.read()


def _cgroup_numbers(*names: str) -> list[list[int]]:
    """The numbers in these control files, for this process's group and each one above it."""
    try:
        lines = _text(_MEMBERSHIP).splitlines()
    except OSError:
        return []
    found = []
    for _, controllers, path in (line.split(":", 2) for line in lines):
        if controllers and names[0].partition(".")[0] not in controllers.split(","):
            continue
        for folder in accumulate(path.rstrip("/").split("/"), "{}/{}".format):
            try:
                texts = [_text(f"{_CGROUPS}/{controllers}{folder}/{name}") for name in names]
                found.append([int(word) for word in " ".join(texts).split()])
            except (OSError, ValueError):  # not this controller, or "max"
                continue
    return found


def available_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = _cgroup_numbers("cpu.max") + _cgroup_numbers("cpu.cfs_quota_us", "cpu.cfs_period_us")
    return min([cores or 1, *(math.ceil(quota / period) for quota, period in quotas if quota > 0)])


def _installed_memory() -> int:
    if sys.platform == "linux" and hasattr(os, "sysconf"):  # spares the import of psutil
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    import psutil  # type: ignore[import-untyped]

    return psutil.virtual_memory().total


def available_memory() -> int:
    caps = _cgroup_numbers("memory.max") + _cgroup_numbers("memory.limit_in_bytes")
    return min([_installed_memory(), *(cap for [cap] in caps)])


@dataclass
class Demand:
    """Bytes that a job holds once, and that each of its running tasks holds."""

    job: int = 0
    task: int = 0

    def __add__(self, other: "Demand") -> "Demand":
        return Demand(self.job + other.job, self.task + other.task)


def refuse_budget(budget: int | None, demand: Demand) -> None:
    """Refuse a budget that one task does not fit."""
    if budget is not None and budget < (least := BASE_BYTES + demand.job + demand.task):
        raise UsageError(
            "--memory is too small for one task of this job. "
            f"Give at least {math.ceil(least / 1e7) * 10}MB."
        )


def fitting_slots(wanted: int, budget: int | None, demand: Demand) -> int:
    spare = (budget or available_memory()) - BASE_BYTES - demand.job
    return max(1, min(wanted, spare // demand.task))


def affordable_slots(wanted: int, budget: int | None, task_bytes: int) -> int:
    refuse_budget(budget, demand := Demand(task=task_bytes))
    return fitting_slots(wanted, budget, demand)
