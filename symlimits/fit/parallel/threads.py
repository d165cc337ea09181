"""Runs the chunks of a fit on threads, and holds BLAS to one thread meanwhile."""

import importlib
import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache
from typing import TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController

Item = TypeVar("Item")
Result = TypeVar("Result")


class _ChunkThreads(ThreadPoolExecutor):
    interrupted = False  # whether a map was given up while chunks were under way


_pool: ContextVar[_ChunkThreads | None] = ContextVar("pool", default=None)
# BLAS's limit belongs to the whole process, so fits that run at the same time share one hold.
_lock, _blas_limit = threading.Lock(), ExitStack()
_threads_of_running_fits: list[int] = []


@cache
def _blas() -> ThreadpoolController:
    """The BLAS libraries of numpy and scipy. Listing them takes milliseconds."""
    importlib.import_module("scipy.linalg.lapack")
    return ThreadpoolController().select(user_api="blas")


def _allowed_threads() -> int:
    """BLAS's own limit, or a stand-in where threadpoolctl does not know the BLAS."""
    stated = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    default = (int(stated) if stated.isdecimal() else 0) or os.cpu_count()
    return min((library["num_threads"] for library in _blas().info()), default=default) or 1


@contextmanager
def _blas_on_one_thread() -> Iterator[int]:
    """Gives the number of threads that BLAS had. The last fit to end gives them back."""
    running = _threads_of_running_fits
    with _lock:
        running.append(threads := running[0] if running else _allowed_threads())
        if len(running) == 1:
            _blas_limit.enter_context(_blas().limit(limits=1))
    try:
        yield threads
    finally:
        with _lock:
            running.pop()
            if not running:
                _blas_limit.close()


@cache
def _warm_the_allocator() -> None:
    """Makes and frees one large array, as any numpy program may. It is never written to.

    glibc keeps freed memory up to twice the largest block that it has seen freed. Before that it
    hands each chunk's arrays back to the system, and the next chunk faults them in again.
    """
    np.empty(30 * 2**20, np.uint8)


@contextmanager
def numpy_settings() -> Iterator[None]:
    """Sets numpy up for a fit, in this thread only. A fit checks for overflow by itself."""
    with np.errstate(all="ignore"):
        # numpy copies rows that are shorter than its buffer, which doubles the cost of a pass.
        # The size belongs to the context of errstate, so no other thread sees it.
        np.setbufsize(512)
        yield


@contextmanager
def computing() -> Iterator[None]:
    """Inside this block, `in_order` uses as many threads as BLAS had, and BLAS uses one."""
    _warm_the_allocator()
    with _blas_on_one_thread() as threads, numpy_settings():
        token = _pool.set(pool := _ChunkThreads(threads))
        try:
            yield
        finally:
            _pool.reset(token)
            # A chunk cannot be stopped, but nobody needs to wait for one that was given up.
            pool.shutdown(wait=not pool.interrupted, cancel_futures=True)


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """Is `map`, with a few items under way at a time. The order makes sums reproducible."""
    items, pool = iter(items), _pool.get()
    head = list(itertools.islice(items, 2))
    if pool is None or (threads := _threads_of_running_fits[0]) == 1 or len(head) < 2:
        yield from map(work, itertools.chain(head, items))
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(head, items):
            running.append(pool.submit(numpy_settings()(work), item))
            if len(running) > 2 * threads:
                yield _result(running.popleft())
        while running:
            yield _result(running.popleft())
    except (KeyboardInterrupt, GeneratorExit):
        pool.interrupted = True
        raise
    finally:
        for future in running:
            future.cancel()


def _result(future: Future[Result]) -> Result:
    """Waits in short spells: an endless wait can miss Ctrl-C, if it comes as the wait starts."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()
