"""In a fit, the entropies of counts come from tables: a series for each data point is too slow."""

from collections.abc import Callable
from functools import cache

import numpy as np
from numpy.typing import NDArray

from . import count_entropy as exact

_ORDER = 14  # of the polynomials. On cells of width 1 their error is below 1e-12.
_FEW_POINTS = 200  # so few are summed faster than a cell is filled
_FEW_TRIALS = 64  # below this, an entropy is not smooth between whole numbers of trials
_NODES = np.polynomial.chebyshev.chebpts1(_ORDER)
_POWERS = np.vander(_NODES)


class _Interpolated:
    """A series in two arguments, as a polynomial on each unit square of other coordinates (x, y).

    `to_grid` maps the arguments to those, and `from_grid` back. A square is filled on first use.
    """

    def __init__(self, series: Callable, to_grid: Callable, from_grid: Callable) -> None:
        self._series, self._to_grid, self._from_grid = series, to_grid, from_grid

    @cache  # noqa: B019 - there are four instances, which last as long as the module
    def _coefficients(self, x: float, y: float) -> NDArray:
        """Those of the falling powers of x and of y, both scaled to [-1, 1] in this square."""
        values = self._series(*self._from_grid(x + (_NODES[:, None] + 1) / 2, y + (_NODES + 1) / 2))
        values = np.broadcast_to(values, (_ORDER, _ORDER))
        return np.linalg.solve(_POWERS, np.linalg.solve(_POWERS, values.T).T)

    def __call__(self, *arguments: NDArray) -> NDArray:
        moderate = all(np.min(array) > 1e-300 and np.max(array) < 1e100 for array in arguments)
        if (whole := np.broadcast(*arguments)).size <= _FEW_POINTS or not moderate:
            return self._series(*arguments)
        x, y = self._to_grid(*arguments)
        x, y_varies = np.broadcast_to(x, whole.shape).ravel(), np.size(y) > 1
        y = np.ravel(np.broadcast_to(y, whole.shape) if y_varies else y)
        left, low = np.floor(x), np.floor(y)
        keys = (left - left.min()) * (np.ptp(low) + 1) + (low - low.min())
        keys = keys.astype(np.min_scalar_type(int(keys.max())))
        order, result = np.argsort(keys, kind="stable"), np.empty(len(x))
        for cell in np.split(order, 1 + np.flatnonzero(np.diff(keys.take(order)) != 0)):
            corner = left[cell[0]], low[cell[0] * y_varies]
            u, v = x.take(cell), y.take(cell) if y_varies else y
            u, v = 2 * (u - corner[0]) - 1, 2 * (v - corner[1]) - 1
            values = np.zeros(len(cell))
            for coefficient in self._coefficients(*corner).dot(np.vander(v, _ORDER).T):
                values *= u  # Horner's rule, in place
                values += coefficient
            result[cell] = values
        return result.reshape(whole.shape)


def _from_trials(n: NDArray, p: NDArray) -> tuple[NDArray, NDArray]:
    """The coordinates are the logit of p, and n itself or, for many trials, its logarithm."""
    y = np.where(n < _FEW_TRIALS, n, _FEW_TRIALS + np.log(n / _FEW_TRIALS))
    return np.log(p) - np.log1p(-p), y


def _to_trials(logit: NDArray, y: NDArray) -> tuple[NDArray, NDArray]:
    n = np.floor(y[:1]) if y[0] < _FEW_TRIALS else _FEW_TRIALS * np.exp(y - _FEW_TRIALS)
    return n, np.minimum(1 / (1 + np.exp(-logit)), 1 - 2.0**-53)


_IN_LOGS = (lambda *values: map(np.log, values)), (lambda *logs: map(np.exp, logs))
_poisson = _Interpolated(lambda rate, _: exact.poisson_entropy(rate), *_IN_LOGS)
_negative_binomial = _Interpolated(exact.negative_binomial_series, *_IN_LOGS)
_binomial = _Interpolated(exact.binomial_series, _from_trials, _to_trials)
_multinomial = _Interpolated(exact.multinomial_series, _from_trials, _to_trials)


def poisson_entropy(rate: NDArray) -> NDArray:
    return exact.of_mean(_poisson, rate, 1.0)


def negative_binomial_entropy(mean: NDArray, size: NDArray) -> NDArray:
    return exact.of_mean(_negative_binomial, mean, size)


def binomial_entropy(n: NDArray, p: NDArray) -> NDArray:
    return exact.of_trials(_binomial, n, np.minimum(p, 1 - p))


def multinomial_share(n: NDArray, p: NDArray) -> NDArray:
    return exact.of_trials(_multinomial, n, p)
