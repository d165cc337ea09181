"""Weighted medians, and the regression that minimises Σ w |t - Xθ|."""

import numpy as np

_GAP = 1e-13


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
            step = _by_simplex(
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
    return _by_simplex(design, residuals)


def _by_simplex(design: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The step is the multipliers of the dual program: max t·a, with Xᵀa = 0 and |a| ≤ 1."""
    from scipy.optimize import linprog

    norms = np.linalg.norm(design, axis=0)
    norms[norms == 0] = 1
    basis, singular, directions = np.linalg.svd(design / norms, full_matrices=False)
    rank, scale = int(np.sum(singular > 1e-11 * singular[0])), np.abs(target).mean()
    balance = {"A_eq": basis[:, :rank].T, "b_eq": np.zeros(rank)}
    found = linprog(-target / scale, **balance, bounds=(-1, 1), options={"presolve": False})
    return -scale * found.eqlin.marginals / singular[:rank] @ directions[:rank] / norms
