"""Whether a small EM step means a maximum.

Where EM contracts at the rate ρ, its fixed point is 1 / (1 - ρ) steps away. Near a variance or a
probability of 0 that rate is all but 1, and near a saddle it is above 1, so there a step can be
tiny far from any maximum. Two successive steps show the rate, and F itself has the last word.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..problem import Estimate
from .walks import GEOMETRIC, Surroundings

_SLOW = 1e-3  # of 1 - ρ. At a faster rate the maximum is within a thousand steps
_LAST_BITS = 4 * np.finfo(float).eps


def leap(around: Surroundings) -> Estimate | None:
    """After a step below `tol`: a clearly better point further along, or None at a maximum."""
    if around.step.length <= _LAST_BITS or around.step.moves_nothing:
        return None
    # Together they follow a ridge. Alone, none is held back by the noise in another.
    alone = list(_crawling(around))
    directions = [np.sum(alone, 0), *alone] if len(alone) > 1 else alone
    return next(filter(None, (around.walk(d, GEOMETRIC).better for d in directions)), None)


def _crawling(around: Surroundings) -> Iterator[np.ndarray]:
    """For each parameter, the steps of those entries whose next step is no shorter."""
    step, coordinates = around.step, around.coordinates
    second = replace(step, current=step.e_step(step.plain.params))
    points = step.current.params, step.plain.params, second.plain.params
    x = np.array([coordinates.encode(point) for point in points])
    before, after = (coordinates.scales(point, step.curvatures) for point in points[:2])
    first, then = np.diff(x, axis=0)
    noise = _LAST_BITS * np.maximum(np.abs(x[0]), 1 / around.units)
    # A probability on its way to 0 takes equal steps in its logarithm, yet it has arrived.
    clear = (np.abs(first) > 2 * noise) & (after >= (1 - _SLOW) * before)
    steady = np.abs(then - first) <= _SLOW * np.abs(first) + noise
    for name in coordinates.bijectors:
        own = clear & coordinates.joined(name == other for other in coordinates.bijectors)
        growing = (own * before**2 * first) @ (then - first) > 0
        if (chosen := own & (steady | growing)).any():
            yield chosen * then
