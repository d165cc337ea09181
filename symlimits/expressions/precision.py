"""Arbitrary precision that leaves mpmath's global context, which is the user's, alone."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

import mpmath

# Compute with it, and with its numbers, only under `working_digits`.
mp = mpmath.MPContext()
# mpmath holds the GIL throughout, so threads lose nothing by taking turns. Its tables of
# constants are not safe to fill from two threads either.
_TURN = threading.RLock()


@contextmanager
def working_digits(digits: int) -> Iterator[None]:
    """Have `mp` to this thread, at so many decimal digits."""
    with _TURN, mp.workdps(digits):
        yield
