"""Chunks on threads, in the place of BLAS's own."""

import ctypes
import itertools
import os
import platform
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, TypeVar

import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUFFER_ENTRIES = 512

_pool: ContextVar[tuple[ThreadPoolExecutor, int] | None] = ContextVar("pool", default=None)


class _Blas:
    """BLAS's thread limit is one setting for the process, so concurrent fits share a hold."""

    def __init__(self) -> None:
        from threadpoolctl import ThreadpoolController

        self._libraries = ThreadpoolController().select(user_api="blas")
        self._lock, self._holders, self._threads = threading.Lock(), 0, 1
        self._limit: Any = None

    @contextmanager
    def held(self) -> Iterator[int]:
        with self._lock:
            if not self._holders:
                counts = [library["num_threads"] for library in self._libraries.info()]
                self._threads = min(counts, default=os.cpu_count() or 1)
                self._limit = self._libraries.limit(limits=1)
            self._holders += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._holders -= 1
                if not self._holders:
                    self._limit.restore_original_limits()


_blas = cache(_Blas)


@cache
def _keep_freed_memory() -> None:
    """glibc hands freed arrays back to the system, and every chunk would fault them in again.

    It keeps twice the largest block that it has seen freed. This one is never touched.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_void_p
        libc.free(ctypes.c_void_p(libc.malloc(30 * 2**20)))


@contextmanager
def numpy_settings() -> Iterator[None]:
    """For this thread, until the block ends. Overflow is checked, and not warned of."""
    with np.errstate(all="ignore"):
        # numpy copies rows that are shorter than its buffer, which doubles the cost of a pass.
        np.setbufsize(_BUFFER_ENTRIES)
        yield


@contextmanager
def computing() -> Iterator[None]:
    """Use as many threads as BLAS may, and BLAS only one."""
    _keep_freed_memory()
    with _blas().held() as threads, ThreadPoolExecutor(threads) as pool, numpy_settings():
        token = _pool.set((pool, threads) if threads > 1 else None)
        try:
            yield
        finally:
            _pool.reset(token)


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a few items under way at a time. The order makes sums the same on any threads."""
    items = iter(items)
    head = list(itertools.islice(items, 2))
    if (current := _pool.get()) is None or len(head) < 2:
        yield from map(work, itertools.chain(head, items))
        return
    pool, threads = current
    running: deque[Future[Result]] = deque()
    for item in itertools.chain(head, items):
        running.append(pool.submit(numpy_settings()(work), item))
        if len(running) > 2 * threads:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
