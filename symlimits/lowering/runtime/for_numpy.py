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


def if_states(value: Array, name: str, codes: Array, count: int) -> Array:
    """The value, once all codes are known to be ints from 0 to count - 1."""
    if not np.all((codes >= 0) & (codes < count) & (codes % 1 == 0)):
        raise ValueError(f"{name} must hold ints from 0 to {count - 1}.")
    return value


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
