"""Special functions for a fit, which remember their last few large arguments.

An iteration evaluates several expressions on the same arrays of q: its updates, its entropy, F and
the statistics. Comparing two arrays costs a fiftieth of their digamma function.
"""

import math
import sys
import threading
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from . import for_numpy, shared

Array = Any
_KEPT, _KEPT_ENTRIES, _FEWEST_ENTRIES, _MOST_ENTRIES = 12, 2**20, 2000, 2**18
_STIRLING = 20  # from here on, a function less its leading terms needs their series

_local = threading.local()


def forget() -> None:
    """Free what this thread remembers. That of any other thread ends with it."""
    vars(_local).clear()


def _remembered(function: Callable[[Array], Array]) -> Callable[[Array], Array]:
    name = repr(function)

    def call(x: Array) -> Array:
        if not _FEWEST_ENTRIES <= np.size(x) <= _MOST_ENTRIES:
            return function(x)
        x = np.asarray(x)
        recent = vars(_local).setdefault(name, deque(maxlen=_KEPT))
        for old, result in recent:
            if old.shape == x.shape and old.flat[0] == x.flat[0] and np.array_equal(old, x):
                return result
        result = function(x)
        result.flags.writeable = False  # every caller gets this same array
        recent.appendleft((x.copy(), result))
        while sum(old.size for old, _ in recent) > _KEPT_ENTRIES:
            recent.pop()
        return result

    return call


@_remembered
def loggamma(x: Array) -> Array:
    """A derivation checks a few numbers only, and would wait longer for scipy than it runs."""
    unhurried = "scipy.linalg.lapack" in sys.modules or np.size(x) > _MOST_ENTRIES // 8
    if unhurried or not np.all((x > 0) & (x < 1e300)):
        return for_numpy.loggamma(x)
    return np.vectorize(math.lgamma, otypes=[float])(x)


log1p = _remembered(np.log1p)
_digamma = _remembered(partial(for_numpy.polygamma, 0))


def polygamma(order: int, x: Array) -> Array:
    return for_numpy.polygamma(order, x) if order else _digamma(x)


def _tail(x: Array, difference: Array, series: Callable[[Array], Array]) -> Array:
    difference, large = np.asarray(difference), np.flatnonzero(x > _STIRLING)
    if len(large):
        difference.put(large, series(np.take(x, large)))
    return difference


@_remembered
def loggamma_tail(x: Array) -> Array:
    stirling = (x - 0.5) * np.log(x) - x + np.log(2 * np.pi) / 2
    return _tail(x, loggamma(x) - stirling, shared.loggamma_series)


@_remembered
def digamma_tail(x: Array) -> Array:
    return _tail(x, _digamma(x) - np.log(x), shared.digamma_series)
