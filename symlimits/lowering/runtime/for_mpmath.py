"""Arbitrary precision: numpy object arrays of mpmath numbers. `xp` stands in for numpy."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from ...expressions import special
from ...expressions.precision import mp
from .. import stable
from . import for_numpy, shared

Array = Any


def _each(function: Callable[..., Any], arguments: int = 1) -> Callable[..., Array]:
    return np.frompyfunc(function, arguments, 1)


def _each_matrix(function: Callable[[Any], Any], signature: str) -> Callable[..., Array]:
    def of_array(entries: Array) -> Any:
        return function(mp.matrix(entries.tolist()))

    return np.vectorize(of_array, otypes=[object], signature=signature)


def asarray(x: Array, *like: Array) -> Array:
    return np.asarray(_each(mp.mpmathify)(np.asarray(x, dtype=object)), dtype=object)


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
    rest, total = matrix.copy(), mp.mpf(0)
    for n in range(len(rest)):
        if rest[n, n] <= 0:
            raise np.linalg.LinAlgError("Matrix is not positive definite")
        total += mp.log(rest[n, n])
        for row in n + 1 + np.flatnonzero(rest[n + 1 :, n]):
            rest[row, n:] -= rest[n, n:] * (rest[row, n] / rest[n, n])
    return total


_SAME_NAME = ("exp", "log", "sqrt", "sin", "cos", "tan", "sinh", "cosh", "tanh", "atan", "sign")
_INVERSES = ("asin", "acos", "asinh", "acosh", "atanh")
xp = SimpleNamespace(
    **{name: _each(getattr(mp, name)) for name in (*_SAME_NAME, *_INVERSES)},
    abs=_each(abs),
    atan2=_each(mp.atan2, 2),
    sum=np.sum,
    prod=np.prod,
    amax=np.amax,
    arange=np.arange,
    zeros=lambda shape: asarray(np.zeros(shape)),
    where=np.where,
)
math = mp
argument = shared.argument
if_states = for_numpy.if_states
einsum = np.einsum
maximum = _each(max, 2)
loggamma = _each(lambda x: mp.loggamma(x) if x else mp.inf)
polygamma = _each(mp.psi, 2)
erf = _each(mp.erf)
erfc = _each(mp.erfc)
bessel_shortfall = _each(lambda x: 1 - mp.besseli(1, x) / mp.besseli(0, x))
bessel_scaled = _each(lambda order, x: mp.besseli(order, x) * mp.exp(-x), 2)
xlogy = _each(lambda x, y: x * mp.log(y) if x else mp.mpf(0), 2)
softplus = _each(lambda x: mp.log1p(mp.exp(x)))
sigmoid = _each(mp.sigmoid)
normal_cdf = _each(special.normal_cdf.number)
log_normal_cdf = _each(special.log_normal_cdf.number)
inverse_mills = _each(special.inverse_mills.number)
reciprocal_or_infinity = _each(special.reciprocal_or_infinity.number)
xexpx = _each(lambda x: x * mp.exp(x) if x != -mp.inf else mp.mpf(0))
logit_entropy = _each(lambda x: stable.logit_entropy.number(x) if not mp.isinf(x) else mp.mpf(0))
heaviside = _each(lambda x: (1 + mp.sign(x)) / 2)
logdet = np.vectorize(_logdet, otypes=[object], signature="(n,n)->()")
cholesky = _each_matrix(lambda m: np.array(mp.cholesky(m).tolist(), object), "(n,n)->(n,n)")
inverse = _each_matrix(lambda m: np.array(mp.inverse(m).tolist(), object), "(n,n)->(n,n)")
pseudo_inverse = inverse


def call_on_stack(function: Array, rank: int, *arguments: tuple[Array, int]) -> Array:
    """The user's function works in floats, whatever the precision around it."""
    return asarray(shared.call_on_stack(function, rank, *arguments))


def least_norm(matrix: Array, right: Array, rank: int) -> Array:
    """In floats, since the statistics leave a direction free only up to their rounding."""
    return asarray(shared.least_norm(matrix.astype(float), right.astype(float), rank))


def falling_root(function: Array, *arguments: Array) -> Array:
    return shared.falling_root(function, *arguments, steps=mp.prec // 2)
