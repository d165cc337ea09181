"""Chunks on threads, in the place of BLAS's own."""

import importlib
import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import TypeVar

import numpy as np

from ...lowering.runtime import recent
from .blas import Blas

Item = TypeVar("Item")
Result = TypeVar("Result")

_BUFFER_ENTRIES = 512


@dataclass
class _Pool:
    executor: ThreadPoolExecutor
    threads: int
    interrupted: bool = False  # whether a map was given up with chunks under way


_pool: ContextVar[_Pool | None] = ContextVar("pool", default=None)
_blas = Blas()


@cache
def _warm_the_allocator() -> None:
    """Make and free one large array, as any numpy program may. It is never written to.

    glibc keeps freed memory up to twice the largest block that it has seen freed. Before that it
    hands each chunk's arrays back to the system, and the next chunk faults them in again.
    """
    np.empty(30 * 2**20, np.uint8)


@contextmanager
def numpy_settings() -> Iterator[None]:
    """For this thread, until the block ends. Overflow is checked, and not warned of."""
    with np.errstate(all="ignore"):
        # numpy copies rows that are shorter than its buffer, which doubles the cost of a pass.
        # The size belongs to the context of errstate, so no other thread sees it.
        np.setbufsize(_BUFFER_ENTRIES)
        yield


@contextmanager
def computing() -> Iterator[None]:
    """Use as many threads as BLAS may, and BLAS only one."""
    _warm_the_allocator()
    importlib.import_module("scipy.linalg.lapack")  # so that a fit rounds alike each time
    with _blas.held() as threads, numpy_settings():
        pool = _Pool(ThreadPoolExecutor(threads), threads)
        token = _pool.set(pool)
        try:
            yield
        finally:
            _pool.reset(token)
            recent.forget()
            # A chunk cannot be stopped, but nobody needs to wait for one that was given up.
            pool.executor.shutdown(wait=not pool.interrupted, cancel_futures=True)


def in_order(work: Callable[[Item], Result], items: Iterable[Item]) -> Iterator[Result]:
    """`map`, with a few items under way at a time. The order makes sums the same on any threads."""
    items, pool = iter(items), _pool.get()
    head = list(itertools.islice(items, 2))
    if pool is not None:
        _blas.extend()
    if pool is None or pool.threads == 1 or len(head) < 2:
        yield from map(work, itertools.chain(head, items))
        return
    running: deque[Future[Result]] = deque()
    try:
        for item in itertools.chain(head, items):
            running.append(pool.executor.submit(numpy_settings()(work), item))
            if len(running) > 2 * pool.threads:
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
    """It wakes now and then: an endless wait can miss Ctrl-C, if it comes as the wait starts."""
    while not future.done():
        with suppress(TimeoutError):
            future.exception(timeout=0.1)
    return future.result()
