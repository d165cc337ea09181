"""Helpers that are the same in every floating-point backend. `xp` stands for its array module."""

import math

import numpy as xp

from .for_numpy import Array, asarray, bessel_scaled, erfc, loggamma, maximum, polygamma


def xlogy(x: Array, y: Array) -> Array:
    """x log y, with 0 log 0 = 0."""
    x, y = asarray(x), asarray(y)
    return x * xp.log(xp.where((x == 0) & (y == 0), 1.0, y))


def xlog1py(x: Array, y: Array) -> Array:
    """x log(1 + y), with 0 log 0 = 0."""
    x, y = asarray(x), asarray(y)
    return x * xp.log1p(xp.where((x == 0) & (y == -1), 0.0, y))


def softplus(x: Array) -> Array:
    return xp.logaddexp(asarray(0.0), x)


def sigmoid(x: Array) -> Array:
    return xp.exp(-softplus(-x))


def log_mgf(p: Array, x: Array) -> Array:
    """log(1 - p + p eˣ)."""
    return xp.logaddexp(xp.log1p(-asarray(p)), xp.log(asarray(p)) + x)


def logsumexp(x: Array) -> Array:
    """Over the last axis."""
    top = maximum(xp.amax(x, -1), -1e300)
    return top + xp.log(xp.sum(xp.exp(x - top[..., None]), -1))


def winner(x: Array) -> Array:
    """1 at the maximum of the last axis. Ties share it."""
    best = asarray(x == xp.amax(x, -1)[..., None])
    return best / xp.sum(best, -1)[..., None]


def heaviside(x: Array) -> Array:
    return (1 + xp.sign(x)) / 2


def logdet(matrix: Array) -> Array:
    return xp.linalg.slogdet(matrix)[1]


def inverse(matrix: Array) -> Array:
    return xp.linalg.inv(matrix)


def solve(matrix: Array, columns: Array) -> Array:
    return xp.linalg.solve(matrix, columns)


def loggamma_tail(x: Array) -> Array:
    """log Γ(x) less Stirling's formula, whose large terms cancel in an entropy."""
    large = x > 20
    r, small = 1 / xp.where(large, x, 20.0), xp.where(large, 1.0, x)
    series = r / 12 - r**3 / 360 + r**5 / 1260 - r**7 / 1680 + r**9 / 1188
    stirling = (small - 0.5) * xp.log(small) - small + math.log(2 * math.pi) / 2
    return xp.where(large, series, loggamma(small) - stirling)


def digamma_tail(x: Array) -> Array:
    """ψ(x) - log x."""
    large = x > 20
    r, small = 1 / xp.where(large, x, 20.0), xp.where(large, 1.0, x)
    series = -r / 2 - r**2 / 12 + r**4 / 120 - r**6 / 252 + r**8 / 240 - r**10 / 132
    return xp.where(large, series, polygamma(0, small) - xp.log(small))


def bessel_shortfall(x: Array) -> Array:
    """1 - I₁(x) / I₀(x)."""
    large = x > 1000
    r, small = 1 / xp.where(large, x, 1000.0), xp.where(large, 1.0, x)
    series = r / 2 + r**2 / 8 + r**3 / 8 + 25 * r**4 / 128 + 13 * r**5 / 32
    return xp.where(large, series, 1 - bessel_scaled(1, small) / bessel_scaled(0, small))


def normal_cdf(x: Array) -> Array:
    return erfc(-x / math.sqrt(2)) / 2


def mills_fraction(t: Array) -> Array:
    """phi(t) / Phi(-t) for t >= 5, by Laplace's continued fraction."""
    value = t
    for n in range(24, 0, -1):
        value = t + n / value
    return value


def log_normal_cdf(x: Array) -> Array:
    """Accurate in both tails, and so is its gradient."""
    far, upper = x < -5, x > 0
    t = xp.where(far, -x, 5.0)
    tail = normal_cdf(xp.where(far, 0.0, xp.where(upper, -x, x)))
    near = xp.where(upper, xp.log1p(-tail), xp.log(xp.where(upper, 1.0, tail)))
    return xp.where(far, -t * t / 2 - xp.log(math.sqrt(2 * math.pi) * mills_fraction(t)), near)


def inverse_mills(x: Array) -> Array:
    """phi(x) / Phi(x), for the standard normal density and distribution function."""
    far = x < -5
    near = xp.where(far, 0.0, x)
    ratio = xp.exp(-near * near / 2) / (math.sqrt(2 * math.pi) * normal_cdf(near))
    return xp.where(far, mills_fraction(xp.where(far, -x, 5.0)), ratio)


def reciprocal_or_infinity(x: Array) -> Array:
    x = asarray(x)
    return xp.where(x <= 0, math.inf, 1 / xp.where(x <= 0, 1.0, x))


def call_on_stack(function: Array, rank: int, *arguments: tuple[Array, int]) -> Array:
    """Call an unspecified function once, with all leading axes flattened into the first."""
    arrays = [(asarray(array), own) for array, own in arguments]
    leading = sum(xp.sum(0 * a.reshape(*a.shape[: a.ndim - n], -1), -1) for a, n in arrays)
    batch = tuple(asarray(leading).shape)
    shapes = [tuple(array.shape[array.ndim - own :]) for array, own in arrays]
    stacks = [xp.broadcast_to(a, batch + s) for (a, _), s in zip(arrays, shapes, strict=True)]
    result = asarray(function(*(a.reshape(-1, *s) for a, s in zip(stacks, shapes, strict=True))))
    return result.reshape(batch + tuple(result.shape[result.ndim - rank :]))
