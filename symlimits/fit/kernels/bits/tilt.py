"""log(E exp(-ξη) + E exp((1 - ξ)η)) for η = c + Bz, where both means are products over the bits.

Arrays are laid out as (units, points), (bits, points) and, for B, (units, bits, points or 1).
A leading axis of 2 is for the two means.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ....lowering.runtime.for_fit import softplus

LARGEST_EXPONENT = 600.0
SIGNS = np.array([-1.0, 1.0])[:, None, None]  # they turn the odds into those of each mean
_BLOCK_ENTRIES = 2**17  # of an array over units, bits and points, which should stay in the cache

# Some units, the logs of their products, and q(bit = 1) under each tilt, which it may overwrite.
Reader = Callable[[slice, np.ndarray, np.ndarray], None]


class Tilt(NamedTuple):
    """The log odds of the second mean against the first, and the log of their sum times exp(ξc)."""

    odds: np.ndarray
    rest: np.ndarray


def tilt(
    offsets: np.ndarray,
    slopes: np.ndarray,
    on: np.ndarray,
    xi: np.ndarray,
    read: Reader | None = None,
) -> Tilt:
    """A few units at a time. No array over all units, bits and points is held."""
    size, largest = max(1, _BLOCK_ENTRIES // on.size), np.fmax(np.abs(slopes).max(), 0)
    room, logs = np.empty((2, 2, min(size, len(xi)), *on.shape)), np.empty((2, *xi.shape))
    off, downs, ups = 1 - on, -slopes, np.exp(np.minimum(slopes, LARGEST_EXPONENT))
    # As many factors at a time as stay in range.
    firsts = np.arange(0, len(on), most := max(1, int(LARGEST_EXPONENT / (largest + 1))))
    for some in (slice(start, start + size) for start in range(0, len(xi), size)):
        parts, means = room[:, :, : len(xi[some])]
        np.multiply(downs[some], xi[some, None], out=parts[0])
        if largest <= LARGEST_EXPONENT:
            np.multiply(np.exp(parts[0], out=parts[0]), on, out=parts[0])
            np.multiply(parts[0], ups[some], out=parts[1])
            np.add(parts, off, out=means)
            logs[:, some] = sum(np.log(means[:, :, j : j + most].prod(2)) for j in firsts)
            if read:
                read(some, logs[:, some], np.divide(parts, means, out=parts))
        else:
            parts[1] = parts[0] + slopes[some]
            parts += np.log(on)
            logs[:, some] = np.logaddexp(np.log1p(-on), parts, out=means).sum(2)
            if read:
                read(some, logs[:, some], np.exp(parts - means))
    odds = offsets + logs[1] - logs[0]
    return Tilt(odds, logs[0] + softplus(odds))
