"""Weighted medians, and the regression that minimises Σ w |t - Xθ|."""

import numpy as np

_ITERATIONS, _GAP, _TO_BOUNDARY = 60, 1e-13, 0.9995


def weighted_median(values: np.ndarray, weights: np.ndarray, near: float) -> float:
    """Of all the medians, the one that is nearest to `near`."""
    order = np.argsort(values)
    sums = np.cumsum(weights[order])
    low, high = np.searchsorted(sums, sums[-1] / 2 * np.array([1 - 1e-13, 1 + 1e-13]))
    return float(np.clip(near, values[order[low]], values[order[high]]))


def least_deviations(
    design: np.ndarray, residuals: np.ndarray, weights: np.ndarray, rounding: float = 0.0
) -> np.ndarray:
    """The step that minimises Σ w |residual - design · step|.

    It is 0 where none gains more than `rounding`, the error that the residuals put in that sum.
    """
    used, step = design != 0, np.zeros(design.shape[1])
    if used.sum(1).max(initial=0) <= 1:  # each coefficient has rows of its own
        for column in np.flatnonzero(used.any(0)):
            x, r, w = (a[used[:, column]] for a in (design[:, column], residuals, weights))
            step[column] = weighted_median(r / x, w * np.abs(x), 0.0)
        return step
    design, residuals = design * weights[:, None], residuals * weights
    loss = np.abs(residuals).sum()
    if not 0 < loss < np.inf:
        return step
    found = _by_working_set(design, residuals, np.abs(residuals) / weights)
    gain = loss - np.abs(residuals - design @ found).sum()
    return found if gain > 1e-13 * loss + rounding else step


def _by_working_set(design: np.ndarray, residuals: np.ndarray, distances: np.ndarray) -> np.ndarray:
    """Rows that keep their sign act as two rows in all (Portnoy & Koenker 1997)."""
    size, above = 30 * design.shape[1] + 300, residuals > 0
    chosen = np.zeros(len(design), dtype=bool)
    urgency = distances / (np.abs(design).sum(1) + 1e-300)  # heavy rows near the fit come first
    while 2 * size < len(design):
        chosen[np.argpartition(urgency, size)[:size]] = True
        for _ in range(3):
            pools = np.stack([above & ~chosen, ~above & ~chosen]).astype(float)
            step = _interior_point(
                np.vstack([design[chosen], pools @ design]),
                np.concatenate([residuals[chosen], pools @ residuals]),
            )
            moved = residuals - design @ step
            crossed = ~chosen & ((moved > 0) != above)
            if np.abs(moved[crossed]).sum() <= _GAP * np.abs(moved).sum():
                return step
            if crossed.sum() > 2 * size:
                break
            chosen |= crossed
        size *= 4
    return _interior_point(design, residuals)


def _interior_point(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Mehrotra's method on the dual: max t·a, with X'a = X'1/2 and a in [0, 1]."""
    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    basis, singular, directions = np.linalg.svd(design / norms, full_matrices=False)
    rank = int(np.sum(singular > 1e-11 * singular[0]))
    basis, scale = np.ascontiguousarray(basis[:, :rank].T), np.abs(target).mean()
    step, ridge = np.zeros(rank), 1 + 1e-14 * np.eye(rank)
    # Rows: a and 1 - a; and their multipliers, the negative and positive parts of the residuals.
    primal, signs = np.full((2, len(target)), 0.5), np.array([[1.0], [-1.0]])
    dual = np.maximum(-signs * target, 0) + scale
    for _ in range(_ITERATIONS):
        gap = np.vdot(primal, dual)
        if gap <= _GAP * scale * len(target):
            break
        ratios = dual / primal
        ease = 1 / (ratios[0] + ratios[1])
        normal, pull = (basis * ease) @ basis.T * ridge, -dual
        for corrected in (False, True):
            force = pull[0] - pull[1]
            move = np.linalg.solve(normal, basis @ (ease * force))
            along = signs * (ease * (force - move @ basis))
            against = pull - ratios * along
            first, second = _reach(primal, along), _reach(dual, against)
            if not corrected:
                shrink = np.vdot(primal + first * along, dual + second * against) / gap
                pull = (shrink**3 * gap / primal.size - along * against) / primal - dual
        if not np.isfinite(move).all():
            break
        primal, dual, step = primal + first * along, dual + second * against, step + second * move
    return step / singular[:rank] @ directions[:rank] / norms


def _reach(point: np.ndarray, direction: np.ndarray) -> float:
    return _TO_BOUNDARY / max(-(direction / point).min(), _TO_BOUNDARY)
