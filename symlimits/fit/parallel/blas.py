"""Holding BLAS to one thread while chunks run on threads of their own."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any


class Blas:
    """BLAS's thread limit is one setting for the process, so concurrent fits share a hold.

    The last one to end gives each library the limit that it had.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._libraries: list[Any] = []
        self._modules = 0  # how many were imported when the libraries were last listed
        self._holders = 0
        self._before: dict[str, tuple[Any, int]] = {}  # by path: the library and its own limit

    @contextmanager
    def held(self) -> Iterator[int]:
        """Gives the number of threads that BLAS was allowed."""
        with self._lock:
            self._holders += 1
        try:
            self.extend()
            yield min((limit for _, limit in [*self._before.values()]), default=default_threads())
        finally:
            with self._lock:
                self._holders -= 1
                while self._before and not self._holders:
                    library, limit = self._before.popitem()[1]
                    library.set_num_threads(limit)

    def extend(self) -> None:
        """Hold any library that has loaded since, as scipy's does on its first use."""
        with self._lock:
            if not self._holders:
                return
            if len(sys.modules) != self._modules:  # listing them takes milliseconds
                self._modules, self._libraries = len(sys.modules), loaded_libraries()
            for library in self._libraries:
                if library.filepath not in self._before and (limit := library.num_threads):
                    self._before[library.filepath] = library, limit
                    library.set_num_threads(1)


def loaded_libraries() -> list[Any]:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas").lib_controllers


def default_threads() -> int:
    """For a BLAS that threadpoolctl does not know, such as Apple's."""
    outermost = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if outermost.isdecimal() and int(outermost):
        return int(outermost)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
