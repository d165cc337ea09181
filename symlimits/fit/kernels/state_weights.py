"""From logits to weights. `exp` can be the dearest step of a mixture's E-step."""

from functools import cache

import numpy as np
from numpy.lib.introspect import opt_func_info

_LEAST_LOGIT = -300  # below it, exp and the products after it slow down on subnormal numbers
_LOG_ROUNDING = -37.0  # a term this far below another leaves their sum as it is
_MOST_KEPT = 0.5  # of the logits: with more, picking them out costs more than it saves


@cache
def exp_is_dear() -> bool:
    """With AVX-512, numpy takes `exp` faster than it could pick out the logits that need it."""
    kernels = opt_func_info("^exp$", "float64").get("exp", {}).values()
    return not any(kernel["current"].startswith(("AVX512", "X86_V4")) for kernel in kernels)


def weigh(logits: np.ndarray, skip: bool) -> tuple[np.ndarray | None, bool]:
    """Turn contiguous logits (states, points) into exp(logits - shift), in place.

    With `skip`, a weight may become 0 if rounding would lose it both in its point's total and in
    its state's. Gives each point's shift, if there is one, and whether skipping paid.
    """
    if not skip and logits.min() > _LEAST_LOGIT and logits.max() < -_LEAST_LOGIT:
        np.exp(logits, out=logits)
        return None, False
    shift = logits.max(0) + 1  # exp takes a slow branch at exactly 0
    logits -= shift
    if skip:
        least = np.maximum(logits.max(1, keepdims=True) + _LOG_ROUNDING, _LEAST_LOGIT)
        kept = logits > least
        if np.count_nonzero(kept) < _MOST_KEPT * kept.size:
            flat, places = logits.ravel(), np.flatnonzero(kept)
            weights = np.exp(flat.take(places))
            flat.fill(0)
            flat[places] = weights
            return shift, True
    np.exp(np.maximum(logits, _LEAST_LOGIT, out=logits), out=logits)
    return shift, False
