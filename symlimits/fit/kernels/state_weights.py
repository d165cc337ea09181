"""From logits to weights. `exp` can be the dearest step of a mixture's E-step."""

import numpy as np

_LEAST_LOGIT = -300  # below it, exp and the products after it slow down on subnormal numbers
_LOG_ROUNDING = -37.0  # a term this far below another leaves their sum as it is
_MOST_KEPT = 0.3  # of the logits: with more, picking them out costs more than it saves
_POINTS_SEEN = 64


def skipping_pays(logits: np.ndarray) -> bool:
    """Whether so few weights count that picking them out is faster, judged by some points."""
    some = logits[:, :: -(-logits.shape[1] // _POINTS_SEEN)]
    return bool(np.count_nonzero(some > some.max(0) + _LOG_ROUNDING) < _MOST_KEPT * some.size)


def weigh(logits: np.ndarray, skip: bool) -> np.ndarray | None:
    """Turn contiguous logits (states, points) into exp(logits - shift), in place.

    With `skip`, a weight becomes 0 if rounding would lose it both in its point's total and in its
    state's. Gives each point's shift, if there is one.
    """
    if not skip and logits.min() > _LEAST_LOGIT and logits.max() < -_LEAST_LOGIT:
        np.exp(logits, out=logits)
        return None
    shift, flat = logits.max(0) + 1, logits.ravel()  # exp takes a slow branch at exactly 0
    logits -= shift
    if skip:
        least = np.maximum(logits.max(1, keepdims=True) + _LOG_ROUNDING, _LEAST_LOGIT)
        places = np.flatnonzero(logits > least)
        weights = np.exp(flat.take(places))
        flat.fill(0)
        flat[places] = weights
    else:
        np.exp(np.maximum(flat, _LEAST_LOGIT, out=flat), out=flat)
    return shift
