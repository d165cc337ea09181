"""What is particular to numpy."""

from typing import Any

import numpy as np

Array = Any


def asarray(x: Array, *like: Array) -> Array:
    return np.asarray(x, dtype=float)


def eye(size: int) -> Array:
    return np.eye(size)


def einsum(subscripts: str, *operands: Array) -> Array:
    return np.einsum(subscripts, *operands, optimize=("greedy", 2**40))


def maximum(x: Array, y: Array) -> Array:
    return np.maximum(x, y)


def loggamma(x: Array) -> Array:
    from scipy.special import gammaln

    return gammaln(x)


def polygamma(order: int, x: Array) -> Array:
    from scipy import special

    return special.polygamma(order, x) if order else special.digamma(x)


def erf(x: Array) -> Array:
    from scipy import special

    return special.erf(x)


def erfc(x: Array) -> Array:
    from scipy import special

    return special.erfc(x)


def bessel_scaled(order: int, x: Array) -> Array:
    """exp(-x) I_n(x)."""
    from scipy import special

    return special.ive(order, x) if order > 1 else (special.i0e, special.i1e)[order](x)


def bessel_near(order: int, x: Array) -> Array:
    return bessel_scaled(order, x)
