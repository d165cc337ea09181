"""From logits to weights. `exp` can be the dearest step of a mixture's E-step."""

from functools import cache

import numpy as np

from . import processor

_LEAST_LOGIT = -300  # below it, exp and the products after it slow down on subnormal numbers
_LOG_ROUNDING = -37.0  # a term this far below another leaves their sum as it is
_MOST_KEPT = 0.3  # of the logits: with more, picking them out costs more than it saves
_POINTS_SEEN = 64
_TICKS = 256  # of the table of exp, in each unit
_ROUNDER = 1.5 * 2**52 / _TICKS  # a sum with it ends at a tick, and its last bits count the ticks
_FIRST_TICK = np.float64(_ROUNDER + _LEAST_LOGIT).view(np.int64)
_FEWEST_FOR_TABLE, _PIECE = 2**13, 2**17


def skipping_pays(logits: np.ndarray) -> bool:
    """By a look at some points. With AVX-512, `exp` is faster than picking out its arguments."""
    if processor.has_avx512():
        return False
    some = logits[:, :: -(-logits.shape[1] // _POINTS_SEEN)]
    return bool(np.count_nonzero(some > some.max(0) + _LOG_ROUNDING) < _MOST_KEPT * some.size)


def weigh(logits: np.ndarray, skip: bool) -> np.ndarray | None:
    """Turn contiguous logits (states, points) into exp(logits - shift), in place.

    With `skip`, a weight becomes 0 if rounding would lose it both in its point's total and in its
    state's. Gives each point's shift, if there is one.
    """
    if not skip and logits.min() > _LEAST_LOGIT and logits.max() < -_LEAST_LOGIT:
        _exp(logits.ravel())
        return None
    shift, flat = logits.max(0) + 1, logits.ravel()  # exp takes a slow branch at exactly 0
    logits -= shift
    if skip:
        least = np.maximum(logits.max(1, keepdims=True) + _LOG_ROUNDING, _LEAST_LOGIT)
        places = np.flatnonzero(logits > least)
        _exp(weights := flat.take(places))
        flat.fill(0)
        flat[places] = weights
    else:
        _exp(np.maximum(flat, _LEAST_LOGIT, out=flat))
    return shift


def _exp(logits: np.ndarray) -> None:
    """In place, for a vector within the table's range, to a relative error below 1e-15.

    Without AVX-512 numpy takes `exp` of one number at a time, but its arithmetic is vectorised.
    So exp(tick + r) is a value of a table times Taylor's polynomial of degree 4, which is
    ((u² + 3)² + 8u) / 24 in u = 1 + r.
    """
    if logits.size < _FEWEST_FOR_TABLE or processor.has_avx512():
        np.exp(logits, out=logits)
        return
    room = np.empty((2, min(logits.size, _PIECE)))
    for start in range(0, logits.size, _PIECE):
        u = logits[start : start + _PIECE]
        work, at_tick = room[:, : len(u)]
        ticks = np.add(u, _ROUNDER, out=work).view(np.int64)
        u -= np.subtract(work, _ROUNDER + 1, out=at_tick)
        ticks -= _FIRST_TICK
        _table().take(ticks, out=at_tick, mode="clip")
        np.square(u, out=work)
        work += 3
        u *= 8
        u += np.square(work, out=work)
        u *= at_tick


@cache
def _table() -> np.ndarray:
    return np.exp(np.arange(_LEAST_LOGIT * _TICKS, 1 - _LEAST_LOGIT * _TICKS) / _TICKS) / 24
