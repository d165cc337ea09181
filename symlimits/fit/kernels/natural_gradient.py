"""Natural-gradient ascent of F over Gaussians, with a step size of its own for each.

F is stationary where the mean gradient of log p is zero and q's precision is minus the mean
Hessian (Opper & Archambeau 2009). A step of size t moves the precision that part of the way there,
and the mean by t Newton steps.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

from .linalg import inverse_cholesky, log_det_of_square

_MOST_TRIALS = 60
_SHORTEST, _LONGEST = 1e-12, 2.0
_ROUNDING, _SHORT_GAIN = 1e-11, 1e-8
_START_VARIANCES = 10.0 ** np.arange(-12, 9, 2)


class Gaussians(NamedTuple):
    """Independent Gaussians along the first axis. `log_det` is that of the covariance."""

    mean: np.ndarray
    cov: np.ndarray
    precision: np.ndarray
    log_det: np.ndarray
    step: np.ndarray


class Energy(NamedTuple):
    """The means under q of log p, of its gradient, and of minus its Hessian."""

    value: np.ndarray
    gradient: np.ndarray
    precision: np.ndarray


class Target(Protocol):
    """log p for one chunk, and the form in which its Gaussians are stored."""

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy: ...

    def solve(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[Any, Any, Any]:
        """The covariance times the gradient, the covariance, and its log-determinant or NaN."""

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Of the product of two symmetric matrices."""


class DenseMatrices:
    """The `solve` and the `trace` of a target whose matrices are (Gaussians, H, H)."""

    def solve(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[Any, Any, Any]:
        root = inverse_cholesky(precision, strict=False)
        cov = root.mT @ root
        columns = gradient.reshape(*gradient.shape[:2], -1)
        return (cov @ columns).reshape(gradient.shape), cov, log_det_of_square(root)

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return _dot(first, second)


def start(target: Target, zero: np.ndarray, identity: np.ndarray) -> Gaussians:
    """The best round Gaussian at the origin: the latents may be in any unit."""
    size = zero[0].size
    values = [
        target.energy(zero, variance * identity, slice(None)).value + size * np.log(variance) / 2
        for variance in _START_VARIANCES
    ]
    best = _START_VARIANCES[np.argmax(np.nan_to_num(values, nan=-np.inf), 0)]
    scale = _along(best, identity)
    return Gaussians(zero, identity * scale, identity / scale, size * np.log(best), best * 0 + 1)


def ascend(
    target: Target, q: Gaussians, accuracy: float, trials: int = _MOST_TRIALS
) -> tuple[Gaussians, np.ndarray, np.ndarray]:
    """Step each Gaussian at least once, and on until its natural gradient is within `accuracy`.

    Also gives the mean of log p, and the gradient's length in standard deviations.
    """
    rows: Any = slice(None)
    energy = target.energy(q.mean, q.cov, rows)
    distance = np.full(len(q.mean), np.inf)
    result: list[np.ndarray] = []
    for _ in range(trials):
        q, energy, length, moved = _step(target, q, energy, rows)
        distance = np.where(np.isfinite(length), length, distance)
        if not result:
            result, rows = [*q, energy.value, distance], np.arange(len(distance))
        else:
            for whole, part in zip(result, (*q, energy.value, distance), strict=True):
                whole[rows] = part
        going = ~(moved & (distance <= accuracy)) & (q.step > _SHORTEST) & (energy.value > -np.inf)
        if not going.any():
            break
        if not going.all():
            rows, distance = rows[going], distance[going]
            q, energy = Gaussians(*(a[going] for a in q)), Energy(*(a[going] for a in energy))
    *arrays, value, distance = result
    found = Gaussians(*arrays)
    return found._replace(step=np.maximum(found.step, 1e-3)), value, distance


def _step(
    target: Target, q: Gaussians, energy: Energy, rows: Any
) -> tuple[Gaussians, Energy, np.ndarray, np.ndarray]:
    """One trial, which is undone wherever F would fall."""
    change = energy.precision - q.precision
    change *= _along(q.step, change)
    precision = q.precision + change
    shift, cov, log_det = target.solve(precision, energy.gradient * _along(q.step, q.mean))
    mean, widening = q.mean + shift, cov - q.cov
    new = target.energy(mean, cov, rows)
    new = new._replace(value=np.array(new.value))

    # The slopes of F along the step, at its two ends. They still tell where rounding hides a gain.
    before = _dot(energy.gradient, shift) - target.trace(change, widening) / (2 * q.step)
    after = _dot(new.gradient, shift) - target.trace(new.precision - precision, widening) / 2
    gain = new.value - energy.value + (log_det - q.log_det) / 2
    noise = _ROUNDING * (1 + np.abs(energy.value))
    short = np.abs(before) < _SHORT_GAIN  # F is then a parabola along the step
    rising = (before + after >= 0) | (np.abs(before) < _ROUNDING**2)
    moved = ((gain > noise) | (rising & (short | (gain >= -noise)))) & np.isfinite(gain + after)

    # The secant's zero is the best size for this step, and a good one for the next.
    best = np.divide(before, before - after, out=np.full_like(before, 4.0), where=before > after)
    best = np.clip(best, 0.2, 4.0)
    step = np.minimum(q.step * np.where(moved, best, np.minimum(best, 0.3)), _LONGEST)
    trial = Gaussians(mean, cov, precision, log_det, step)
    if not moved.all():
        for tried, old in zip((*trial[:-1], *new), (*q[:-1], *energy), strict=True):
            tried[~moved] = old[~moved]
    return trial, new, np.sqrt(np.abs(before) / q.step), moved


def _along(numbers: np.ndarray, arrays: np.ndarray) -> np.ndarray:
    return numbers.reshape(-1, *[1] * (arrays.ndim - 1))


def _dot(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.vecdot(first.reshape(len(first), -1), second.reshape(len(second), -1))
