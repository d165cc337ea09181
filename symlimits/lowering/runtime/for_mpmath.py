"""Arbitrary precision: numpy object arrays of mpmath numbers. `xp` stands in for numpy."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import mpmath
import numpy as np

from ...expressions import special

Array = Any


def _each(function: Callable[..., Any], arguments: int = 1) -> Callable[..., Array]:
    return np.frompyfunc(function, arguments, 1)


def _each_matrix(function: Callable[[Any], Any], signature: str) -> Callable[..., Array]:
    def of_array(entries: Array) -> Any:
        return function(mpmath.matrix(entries.tolist()))

    return np.vectorize(of_array, otypes=[object], signature=signature)


def asarray(x: Array) -> Array:
    return np.asarray(_each(mpmath.mpmathify)(np.asarray(x, dtype=object)), dtype=object)


def eye(size: int) -> Array:
    return asarray(np.eye(size))


def logsumexp(x: Array) -> Array:
    return xp.log(np.sum(xp.exp(x), -1))


def winner(x: Array) -> Array:
    best = asarray(x == np.amax(x, -1, keepdims=True))
    return best / np.sum(best, -1, keepdims=True)


def solve(matrix: Array, columns: Array) -> Array:
    return inverse(matrix) @ columns


def _logdet(matrix: Array) -> Any:
    """By elimination, which skips zeros. A covariance needs no pivoting."""
    rest, total = matrix.copy(), mpmath.mpf(0)
    for n in range(len(rest)):
        total += mpmath.log(rest[n, n])
        for row in n + 1 + np.flatnonzero(rest[n + 1 :, n]):
            rest[row, n:] -= rest[n, n:] * (rest[row, n] / rest[n, n])
    return total


_SAME_NAME = ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "sign")
_INVERSES = ("asin", "acos", "asinh", "acosh", "atanh")
xp = SimpleNamespace(
    **{name: _each(getattr(mpmath, name)) for name in (*_SAME_NAME, *_INVERSES)},
    abs=_each(abs),
    atan2=_each(mpmath.atan2, 2),
    sum=np.sum,
    prod=np.prod,
    amax=np.amax,
    arange=np.arange,
    zeros=lambda shape: asarray(np.zeros(shape)),
    where=np.where,
)
math = mpmath
einsum = np.einsum
maximum = _each(max, 2)
loggamma = _each(lambda x: mpmath.loggamma(x) if x else mpmath.inf)
polygamma = _each(mpmath.psi, 2)
erf = _each(mpmath.erf)
erfc = _each(mpmath.erfc)
bessel_shortfall = _each(lambda x: 1 - mpmath.besseli(1, x) / mpmath.besseli(0, x))
bessel_scaled = _each(lambda order, x: mpmath.besseli(order, x) * mpmath.exp(-x), 2)
xlogy = _each(lambda x, y: x * mpmath.log(y) if x else mpmath.mpf(0), 2)
softplus = _each(lambda x: mpmath.log1p(mpmath.exp(x)))
sigmoid = _each(mpmath.sigmoid)
normal_cdf = _each(special.normal_cdf.number)
log_normal_cdf = _each(special.log_normal_cdf.number)
inverse_mills = _each(special.inverse_mills.number)
reciprocal_or_infinity = _each(special.reciprocal_or_infinity.number)
heaviside = _each(lambda x: (1 + mpmath.sign(x)) / 2)
logdet = np.vectorize(_logdet, otypes=[object], signature="(n,n)->()")
inverse = _each_matrix(lambda m: np.array(mpmath.inverse(m).tolist(), object), "(n,n)->(n,n)")


def call_on_stack(function: Array, rank: int, *arguments: tuple[Array, int]) -> Array:
    """The user's function works in floats, whatever the precision around it."""
    from .shared import call_on_stack

    return asarray(call_on_stack(function, rank, *arguments))
