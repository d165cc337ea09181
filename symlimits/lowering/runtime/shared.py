"""Helpers that are the same in every floating-point backend. `xp` stands for its array module."""

import math

import numpy as xp

from .for_numpy import Array, asarray, bessel_near, erfc, loggamma, maximum, polygamma


def argument(name: str, value: Array, others: dict[str, Array]) -> Array:
    """An argument, which may also have been passed under this name."""
    if (value := others.get(name, value)) is None:
        raise TypeError(f"Missing argument: {name}.")
    return value


def xlogy(x: Array, y: Array) -> Array:
    """x log y, with 0 log 0 = 0."""
    x, y = asarray(x, y), asarray(y, x)
    return x * xp.log(xp.where((x == 0) & (y == 0), 1.0, y))


def xlog1py(x: Array, y: Array) -> Array:
    """x log(1 + y), with 0 log 0 = 0."""
    x, y = asarray(x, y), asarray(y, x)
    return x * xp.log1p(xp.where((x == 0) & (y == -1), 0.0, y))


def softplus(x: Array) -> Array:
    return xp.logaddexp(asarray(0.0, x), x)


def sigmoid(x: Array) -> Array:
    return xp.exp(-softplus(-x))


def xexpx(x: Array) -> Array:
    """x exp(x), which is 0 at -inf."""
    x = maximum(x, -1000.0)
    return x * xp.exp(x)


def logit_entropy(x: Array) -> Array:
    """The entropy of a bit with logit x, which may be infinite."""
    x = xp.clip(x, -1000.0, 1000.0)
    return sigmoid(x) * softplus(-x) + sigmoid(-x) * softplus(x)


def log_mgf(p: Array, x: Array) -> Array:
    """log(1 - p + p exp(x))."""
    return xp.logaddexp(xp.log1p(-asarray(p, x)), xp.log(asarray(p, x)) + x)


def logsumexp(x: Array) -> Array:
    """Over the last axis."""
    top = xp.amax(x, -1)
    top = xp.where(xp.isfinite(top), top, 0.0)
    return top + xp.log(xp.sum(xp.exp(x - top[..., None]), -1))


def winner(x: Array) -> Array:
    """1 at the maximum of the last axis. Ties share it."""
    best = asarray(x == xp.amax(x, -1)[..., None], x)
    return best / xp.sum(best, -1)[..., None]


def heaviside(x: Array) -> Array:
    return (1 + xp.sign(x)) / 2


def logdet(matrix: Array) -> Array:
    """It fails, or is NaN, unless the matrix is positive definite."""
    return 2 * xp.sum(xp.log(xp.diagonal(cholesky(matrix), 0, -2, -1)), -1)


def inverse(matrix: Array) -> Array:
    return xp.linalg.inv(matrix)


def cholesky(matrix: Array) -> Array:
    return xp.linalg.cholesky((matrix + matrix.mT) / 2)


def solve(matrix: Array, columns: Array) -> Array:
    return xp.linalg.solve(matrix, columns)


def pseudo_inverse(matrix: Array) -> Array:
    """Of normal equations. If they are singular, it gives the shortest solution in their units."""
    diagonal = xp.abs(xp.diagonal(matrix, 0, -2, -1))
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))[..., None]
    rounding = 64 * xp.finfo(matrix.dtype).eps
    return scale * xp.linalg.pinv(matrix * scale * scale.mT, rtol=rounding) * scale.mT


def least_norm(matrix: Array, right: Array, rank: int) -> Array:
    """The shortest solution of normal equations. The unknown has the last `rank` axes of right."""
    size = math.prod(right.shape[-rank:])
    matrix = matrix.reshape(*matrix.shape[: -2 * rank], size, size)
    diagonal = xp.diagonal(matrix, 0, -2, -1)
    scale = 1 / xp.sqrt(xp.where(diagonal > 0, diagonal, 1.0))[..., None]
    values, vectors = xp.linalg.eigh(matrix * scale * scale.mT)
    kept = values[..., None, :] > 64 * size * xp.finfo(matrix.dtype).eps
    vectors, column = scale * vectors, right.reshape(*right.shape[:-rank], size, 1)
    solution = (vectors * kept / xp.where(kept, values[..., None, :], 1.0)) @ (vectors.mT @ column)
    null = vectors * ~kept
    return (solution - null @ (xp.linalg.pinv(null) @ solution)).reshape(right.shape)


def falling_root(function: Array, zero: Array, *arguments: Array, steps: int = 30) -> Array:
    """Where function(x, *arguments) falls through 0, entry by entry. Past 256 it is infinite."""
    far = side = xp.where(function(zero, *arguments) > 0, zero + 1, zero - 1)
    near = 0 * side
    for _ in range(8):
        far = xp.where(side * function(far, *arguments) > 0, 2 * far, far)
    for _ in range(steps):
        middle = (near + far) / 2
        short = side * function(middle, *arguments) > 0
        near, far = xp.where(short, middle, near), xp.where(short, far, middle)
    # A secant step doubles the digits, and gives the root its derivative.
    a, b = function(near, *arguments), function(far, *arguments)
    root = near + (far - near) * a / xp.where(a == b, 1.0, a - b)
    return xp.where(side * b > 0, side * math.inf, xp.where(a == b, math.nan, root))


def if_states(value: Array, name: str, codes: Array, count: int) -> Array:
    """The value, or NaN unless all codes are ints from 0 to count - 1."""
    valid = xp.all((codes >= 0) & (codes < count) & (codes % 1 == 0))
    return value * xp.where(valid, asarray(1.0, value), math.nan)


def loggamma_tail(x: Array) -> Array:
    """loggamma(x) less Stirling's formula, whose large terms cancel in an entropy."""
    large = x > 20
    far, near = xp.where(large, x, 20.0), xp.where(large, 1.0, x)
    s = (1 / far) ** 2
    series = (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s * (1 / 1680 - s / 1188)))) / far
    stirling = (near - 0.5) * xp.log(near) - near + math.log(2 * math.pi) / 2
    return xp.where(large, series, loggamma(near) - stirling)


def digamma_tail(x: Array) -> Array:
    """digamma(x) - log x."""
    large = x > 20
    far, near = xp.where(large, x, 20.0), xp.where(large, 1.0, x)
    s = (1 / far) ** 2
    series = -0.5 / far - s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s * (1 / 240 - s / 132))))
    return xp.where(large, series, polygamma(0, near) - xp.log(near))


def hankel_series(order: int, x: Array) -> Array:
    """sqrt(2 pi x) exp(-x) I_n(x) - 1, for n = 0 or 1 and x >= 25."""
    total = 0.0
    for k in range(18, 0, -1):
        total = ((2 * k - 1) ** 2 - 4 * order**2) / (8 * k) / x * (1 + total)
    return total


def bessel_scaled(order: int, x: Array) -> Array:
    """exp(-x) I_n(x). At large x the library's own gradient is a difference that cancels."""
    if order > 1:
        return bessel_scaled(order - 2, x) - 2 * (order - 1) / x * bessel_scaled(order - 1, x)
    large = x > 25
    far, near = xp.where(large, x, 25.0), xp.where(large, 1.0, x)
    series = (1 + hankel_series(order, far)) / xp.sqrt(2 * math.pi * far)
    return xp.where(large, series, bessel_near(order, near))


def bessel_shortfall(x: Array) -> Array:
    """1 - I_1(x) / I_0(x)."""
    large = x > 25
    far, near = xp.where(large, x, 25.0), xp.where(large, 1.0, x)
    series = (hankel_series(0, far) - hankel_series(1, far)) / (1 + hankel_series(0, far))
    return xp.where(large, series, 1 - bessel_near(1, near) / bessel_near(0, near))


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
    result = function(*(a.reshape(-1, *s) for a, s in zip(stacks, shapes, strict=True)))
    result = asarray(result, leading)
    return result.reshape(batch + tuple(result.shape[result.ndim - rank :]))
