"""Exact coordinate descent on Σ w |t - max_h z_h W_h|^p, for p = 1 or 2.

In one height the loss is piecewise linear or quadratic, so its global minimum is found by sorting.
"""

import numpy as np

from ....lowering.runtime.for_fit import switched_max


def sweep(
    heights: np.ndarray,
    free: np.ndarray,
    gates: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    power: int,
    least: float,
) -> np.ndarray:
    """New heights W (causes, units), from gates z (rows, causes), and t and w (rows, units).

    Only the heights that the mask `free` marks may move, and none goes below `least`.
    """
    heights = heights.copy()

    def move(causes: np.ndarray, units: np.ndarray) -> None:
        rows = np.flatnonzero(gates[:, causes].any(1))
        if len(rows) and len(units):
            others, at = heights[:, units], np.ix_(rows, units)
            others[causes] = -np.inf
            rivals = switched_max(gates[rows], others)
            heights[np.ix_(causes, units)] = _best(
                heights[causes[0], units], rivals.T, targets[at].T, weights[at].T, power, least
            )

    for cause in range(len(heights)):
        move(np.array([cause]), np.flatnonzero(free[cause]))
    # Equal heights hold each other up, and may gain only by moving together.
    for unit in range(heights.shape[1]):
        levels, counts = np.unique(heights[free[:, unit], unit], return_counts=True)
        for level in levels[(counts > 1) & (levels > 0)]:
            move(np.flatnonzero(free[:, unit] & (heights[:, unit] == level)), np.array([unit]))
    return heights


def deviation(
    heights: np.ndarray, gates: np.ndarray, targets: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Each unit's loss for p = 1."""
    return np.einsum("ru,ru->u", weights, np.abs(targets - switched_max(gates, heights)))


def _best(
    old: np.ndarray,
    rivals: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    power: int,
    least: float,
) -> np.ndarray:
    """For each unit (a row here), the x that minimises Σ w |t - max(x, rival)|^p."""
    lowest = np.minimum(targets.min(1), old)[:, None]
    rivals = np.where(rivals > -np.inf, rivals, lowest)
    rivals, targets, weights = map(np.ascontiguousarray, (rivals, targets, weights))
    places, losses = (_absolute if power == 1 else _squared)(rivals, targets, weights, old[:, None])
    new = np.maximum(places[np.arange(len(old)), losses.argmin(1)], least)
    before, after = (np.maximum(rivals, x[:, None]) for x in (old, new))
    if power == 1:
        change = np.abs(targets - after) - np.abs(targets - before)
    else:
        change = (after - before) * (after + before - 2 * targets)
    slack = 1e-13 * np.sum(weights * np.abs(after - before) ** power, 1)
    return np.where(np.sum(weights * change, 1) < -slack, new, old)


def _sorted(keys: np.ndarray, *others: np.ndarray) -> list[np.ndarray]:
    order = np.argsort(keys, axis=1) + keys.shape[1] * np.arange(len(keys))[:, None]
    return [array.take(order) for array in (keys, *others)]


def _squared(
    rivals: np.ndarray, targets: np.ndarray, weights: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The best x between each two rivals, where it wins the rows below; and the loss there."""
    rivals, targets, weights = _sorted(rivals, targets - origin, weights)
    mass, pull = np.cumsum(weights, 1), np.cumsum(weights * targets, 1)
    shifted = rivals - origin
    given_up = np.cumsum(weights * shifted * (shifted - 2 * targets), 1)
    following = np.hstack([rivals[:, 1:], np.full_like(origin, np.inf)])
    places = np.clip(origin + pull / np.maximum(mass, 1e-300), rivals, following)
    shifted = places - origin
    return places, shifted * (mass * shifted - 2 * pull) - given_up


def _absolute(
    rivals: np.ndarray, targets: np.ndarray, weights: np.ndarray, origin: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Every kink, and the loss there: the slope changes at a row's rival, and at its target."""
    reachable = targets > rivals
    places, bends = _sorted(
        np.hstack([rivals, np.maximum(targets, rivals)]),
        np.hstack([np.where(reachable, -weights, weights), 2 * weights * reachable]),
    )
    losses = np.zeros(places.shape)
    np.cumsum(np.cumsum(bends[:, :-1], 1) * np.diff(places, axis=1), 1, out=losses[:, 1:])
    return places, losses
