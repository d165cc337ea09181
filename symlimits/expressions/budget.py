"""Caps on the work of a search, so that it gives up instead of hanging.

Our own rewrites count their steps, which is exact and the same on every machine. Code that is not
ours cannot count, so it is interrupted by the clock. Neither cap uses a signal or a trace hook, and
each binds one thread only. Neither can stop one long operation on integers: `powers.py` and
`algebra.py` see to it that none is started.
"""

import ctypes
import math
import threading
import time
from collections.abc import Callable
from contextvars import ContextVar
from functools import lru_cache
from typing import TypeVar

import sympy as sp

T = TypeVar("T")

_CALLS_PER_SECOND = 500_000  # a fifth of sympy's usual pace, so that a slow machine ends alike
_POLL_SECONDS = 0.05
_OWN_SHARE = 0.9  # of its budget, which a search must have used itself before it is given up
NODES_PER_STEP = 4  # to walk or compare a node is cheaper than to build one


class _Spent(BaseException):
    """Not an Exception, so that sympy's own handlers let it through."""


class Allowance:
    """Steps that searches draw on, one after another."""

    def __init__(self, steps: float) -> None:
        self.left = steps

    def run(self, search: Callable[[], T], steps: float) -> T | None:
        """Run `search`, or give None once it has spent that many steps. Outer caps count too."""
        outer = _running.get()
        granted = min(steps, math.inf if outer is None else outer.left)
        token = _running.set(own := Allowance(granted))
        try:
            result: T | None = search()
        except (_Spent, RecursionError):
            result = None
        finally:
            _running.reset(token)
        self.left -= granted - own.left
        spend(granted - own.left)
        return result


_running: ContextVar[Allowance | None] = ContextVar("allowance", default=None)


def spend(steps: float = 1) -> None:
    """Count work against the search that is running, if any. A step builds about one node."""
    if (allowance := _running.get()) is not None:
        allowance.left -= steps
        if allowance.left < 0:
            raise _Spent


def within_steps(search: Callable[[], T], steps: float) -> T | None:
    return Allowance(steps).run(search, steps)


@lru_cache(maxsize=200_000)
def tree_size(expr: sp.Basic) -> int:
    """The nodes that a walk visits, which meets a shared part once for each use."""
    return 1 + sum(map(tree_size, expr.args))


def within_budget(search: Callable[[], T], calls: int = 400_000) -> T | None:
    """Run code that counts no steps, or give None after the CPU time of that many calls.

    Only a thread itself can read its own time on every system, so the watchdog goes by that of the
    process. Where other threads used it up, the search starts again with twice as much.
    """
    seconds = allowed = calls / _CALLS_PER_SECOND
    while True:
        watchdog, start = _Watchdog(allowed), time.thread_time()
        try:
            try:
                watchdog.start()
                return search()
            finally:
                watchdog.armed = False  # first, since an interrupt may land in any call below
                watchdog.stop()
        except RecursionError:
            return None
        except watchdog.interrupt:
            if time.thread_time() - start > _OWN_SHARE * seconds:
                return None
        allowed *= 2


class _Watchdog:
    """Raises `interrupt` in the thread that made it, once the process has used this CPU time."""

    def __init__(self, seconds: float) -> None:
        # A class of its own, so that it passes through the searches inside this one.
        self.interrupt: type[BaseException] = type("Interrupt", (BaseException,), {})
        self.armed, self._target = True, threading.get_ident()
        self._deadline = time.process_time() + seconds
        self._running, self._firing = threading.Lock(), threading.Lock()
        self._running.acquire()

    def start(self) -> None:
        threading.Thread(target=self._watch, name="symlimits budget", daemon=True).start()

    def stop(self) -> None:
        self._running.release()
        with self._firing:
            _deliver_pending()

    def _watch(self) -> None:
        # It fires again and again: a generator that is being closed swallows exceptions.
        while self.armed and not self._running.acquire(timeout=_POLL_SECONDS):
            with self._firing:
                if self.armed and time.process_time() > self._deadline:
                    ctypes.pythonapi.PyThreadState_SetAsyncExc(
                        ctypes.c_ulong(self._target), ctypes.py_object(self.interrupt)
                    )


def _deliver_pending() -> None:
    """Python raises an exception from another thread when it next enters a function."""
