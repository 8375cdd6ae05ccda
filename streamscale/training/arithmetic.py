"""The conditions under which training computes: BLAS on one thread, and no floating-point traps.

Our tasks fill the cores already, and BLAS rounds differently on different numbers of threads.
"""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)  # slow to look for


def _one_thread() -> Any:
    """Spares those that are limited already: after a fork, any setting starts threads that spin."""
    found = _libraries().select(user_api="blas").info()
    files = [library["filepath"] for library in found if library["num_threads"] != 1]
    return _libraries().select(filepath=files).limit(limits=1)


def _on_own_thread(work: Callable[[], Any]) -> Any:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


class _SharedLimit:
    """OpenBLAS has one setting for the process, which belongs to the thread that set it.

    Tasks come and go in any order, so it is set by a thread that ends at once. Workers that are
    forked meanwhile inherit the limit.
    """

    def __init__(self) -> None:
        self._lock, self._users = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._users:
                self._limit = _on_own_thread(_one_thread)
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if not self._users:
                _on_own_thread(self._limit.restore_original_limits)


blas_limit = _SharedLimit()


@contextmanager
def arithmetic() -> Iterator[None]:
    # Other BLAS builds keep the setting for each thread. Divergence is noticed in J.
    with blas_limit, _one_thread(), np.errstate(all="ignore"):
        yield
