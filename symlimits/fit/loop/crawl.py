"""Whether a small EM step means a maximum.

Where EM contracts at the rate ρ, its fixed point is 1 / (1 - ρ) steps away. Near a variance or a
probability of 0 that rate is all but 1, and near a saddle it is above 1, so there a step can be
tiny far from any maximum. Two successive steps show the rate, and F itself has the last word.
"""

from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from ..accelerators.base import Step
from ..diagnostics import Breakdown
from ..optimise.bijectors import Coordinates
from ..problem import Estimate
from .rounding import error_of_free_energy, negligible

_SLOW = 1e-3  # of 1 - ρ. At a faster rate the maximum is within a thousand steps
_LAST_BITS = 4 * np.finfo(float).eps
_LENGTHS = 4.0 ** np.arange(-3, 20)  # in natural units. A shorter leap could gain nothing

Direction = Mapping[str, np.ndarray]  # in the coordinates of each parameter


def leap(step: Step, tol: float) -> Estimate | None:
    """After a step below `tol`: a clearly better point further along, or None at a maximum."""
    if step.length <= _LAST_BITS or step.moves_nothing:
        return None
    try:
        crawling = dict(_crawling(step))
    except (Breakdown, np.linalg.LinAlgError):
        return None
    # Together they follow a ridge. Alone, none is held back by the noise in another.
    alone = [{name: own} for name, own in crawling.items()]
    directions = [crawling, *alone] if len(alone) > 1 else alone
    return next(filter(None, (_line_search(step, d, tol) for d in directions)), None)


def _crawling(step: Step) -> Iterator[tuple[str, np.ndarray]]:
    """The steps of those entries whose next step is no shorter, by parameter."""
    second = replace(step, current=step.e_step(step.plain.params))
    points = step.current.params, step.plain.params, second.plain.params
    for name in step.maximise.bijectors:
        own = Coordinates(step.maximise.bijectors, [name])
        x = np.array([own.encode(point) for point in points])
        before, after = (own.scales(point, step.curvatures) for point in points[:2])
        first, then = np.diff(x, axis=0)
        noise = _LAST_BITS * np.maximum(np.abs(x[0]), 1 / _units(step, name))
        # A probability on its way to 0 takes equal steps in its logarithm, yet it has arrived.
        clear = (np.abs(first) > 2 * noise) & (after >= (1 - _SLOW) * before)
        steady = np.abs(then - first) <= _SLOW * np.abs(first) + noise
        growing = (clear * before**2 * first) @ (then - first) > 0
        if (chosen := clear & (steady | growing)).any():
            yield name, chosen * then


def _units(step: Step, name: str) -> np.ndarray:
    """What a unit of each coordinate counts for. A logarithm counts fully, however small."""
    own = Coordinates(step.maximise.bijectors, [name])
    scales = own.scales(step.current.params, step.curvatures)
    probability = step.current.problem.plan.graph.params[name].domain in ("unit", "simplex")
    return np.ones_like(scales) if probability else scales


def _line_search(step: Step, direction: Direction, tol: float) -> Estimate | None:
    """Ever longer leaps, until F falls."""
    coordinates = Coordinates(step.maximise.bijectors, list(direction))
    longest = max(np.abs(own * _units(step, name)).max() for name, own in direction.items())
    unit = np.concatenate(list(direction.values())) / longest
    start, level = coordinates.encode(step.plain.params), step.current.free_energy
    best, highest, peaked = None, level, False
    noise = negligible(level) + step.plain.rounding + 2 * step.current.error * step.current.is_exact
    for length in _LENGTHS:
        trial = step.attempt(coordinates.decode(start + length * unit))
        if trial is None:
            break
        change = abs(trial.free_energy - highest)
        if noise < change < error_of_free_energy(trial):  # as where a variance has all but gone
            break
        if peaked := trial.free_energy < highest - noise:
            break
        if trial.free_energy > max(highest, level + noise):
            best, highest = trial, trial.free_energy
        elif best is not None:
            break
    # Without a peak, the maximum is at the edge of a domain, and F is within tol of it by now.
    rows = max(step.current.counts.values()) / step.current.problem.dataset.total_weight
    return best if peaked or highest - level > 10 * tol * rows else None
