"""In a fit, the entropies of counts come from tables: a series for each data point is too slow."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.polynomial import chebyshev

from . import count_entropy as exact

Array = Any

_ORDER = 14  # of the polynomials. On cells of width 1 their error is below 1e-12.
_FEW_POINTS = 200  # so few are summed faster than a cell is filled
_FEW_TRIALS = 64  # below this, an entropy is not smooth between whole numbers of trials
_NODES = chebyshev.chebpts1(_ORDER)
_TO_COEFFICIENTS = np.linalg.inv(chebyshev.chebvander(_NODES, _ORDER - 1))
_TO_POWERS = np.array(
    [np.pad(chebyshev.cheb2poly([0] * n + [1]), (0, _ORDER - 1 - n)) for n in range(_ORDER)]
).T


class Table:
    """f(x, y) by Chebyshev interpolation on unit squares, each filled when it is first needed."""

    def __init__(self, function: Callable[[Array, Array], Array]) -> None:
        self._function = function
        self._cells: dict[tuple[float, float], Array] = {}

    def _coefficients(self, x: float, y: float) -> Array:
        """Of the powers of x and of y, both scaled to [-1, 1]."""
        if (x, y) not in self._cells:
            values = self._function(x + (_NODES[:, None] + 1) / 2, y + (_NODES + 1) / 2)
            values = np.broadcast_to(values, (_ORDER, _ORDER))
            in_chebyshev = _TO_COEFFICIENTS @ values @ _TO_COEFFICIENTS.T
            self._cells[x, y] = _TO_POWERS @ in_chebyshev @ _TO_POWERS.T
        return self._cells[x, y]

    def __call__(self, x: Array, y: Array) -> Array:
        shape, y_varies = np.broadcast_shapes(np.shape(x), np.shape(y)), np.size(y) > 1
        x = np.broadcast_to(x, shape).ravel()
        y = np.ravel(np.broadcast_to(y, shape) if y_varies else y)
        left, low = np.floor(x), np.floor(y)
        keys = (left - left.min()) * (np.ptp(low) + 1) + (low - low.min())
        keys = keys.astype(np.min_scalar_type(int(keys.max())))
        order, result = np.argsort(keys, kind="stable"), np.empty(len(x))
        for cell in np.split(order, 1 + np.flatnonzero(np.diff(keys.take(order)) != 0)):
            corner = left[cell[0]], low[cell[0] * y_varies]
            u, v = x.take(cell), y.take(cell) if y_varies else y
            u, v = 2 * (u - corner[0]) - 1, 2 * (v - corner[1]) - 1
            powers = self._coefficients(*corner).dot(np.vander(v, _ORDER, increasing=True).T)
            values = np.zeros(len(cell))
            for coefficient in powers[::-1]:  # Horner's rule, in place
                values *= u
                values += coefficient
            result[cell] = values
        return result.reshape(shape)


def _is_worth_a_table(*arrays: Array) -> bool:
    moderate = all(np.min(array) > 1e-300 and np.max(array) < 1e100 for array in arrays)
    return np.broadcast(*arrays).size > _FEW_POINTS and moderate


def _by_trials(series: Callable[[Array, Array], Array]) -> Callable[[Array, Array], Array]:
    """A function of (n, p), tabulated in the logit of p, and in n or its logarithm."""

    def at(logit: Array, y: Array) -> Array:
        few = y[0] < _FEW_TRIALS
        n = np.floor(y[:1]) if few else _FEW_TRIALS * np.exp(y - _FEW_TRIALS)
        return series(n, np.minimum(1 / (1 + np.exp(-logit)), 1 - 2.0**-53))

    table = Table(at)

    def function(n: Array, p: Array) -> Array:
        if not _is_worth_a_table(n, p):
            return series(n, p)
        y = np.where(n < _FEW_TRIALS, n, _FEW_TRIALS + np.log(n / _FEW_TRIALS))
        return table(np.log(p) - np.log1p(-p), y)

    return function


_poisson = Table(lambda x, y: exact.poisson_entropy(np.exp(x)))
_binomial = _by_trials(exact.binomial_series)
_multinomial = _by_trials(exact.multinomial_series)
_negative_binomial = Table(lambda x, y: exact.negative_binomial_series(np.exp(x), np.exp(y)))


def poisson_entropy(rate: Array) -> Array:
    def function(rate: Array, _: Array) -> Array:
        return _poisson(np.log(rate), 0) if _is_worth_a_table(rate) else exact.poisson_entropy(rate)

    return exact.of_mean(function, rate, 1.0)


def binomial_entropy(n: Array, p: Array) -> Array:
    return exact.of_trials(_binomial, n, np.minimum(p, 1 - p))


def multinomial_share(n: Array, p: Array) -> Array:
    return exact.of_trials(_multinomial, n, p)


def negative_binomial_entropy(mean: Array, size: Array) -> Array:
    def function(mean: Array, size: Array) -> Array:
        if _is_worth_a_table(mean, size):
            return _negative_binomial(np.log(mean), np.log(size))
        return exact.negative_binomial_series(mean, size)

    return exact.of_mean(function, mean, size)
