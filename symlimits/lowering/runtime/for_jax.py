"""What is particular to JAX."""

from typing import Any

import jax.numpy as jnp
from jax.scipy import special

Array = Any


def asarray(x: Array, *like: Array) -> Array:
    """In double precision if JAX's option jax_enable_x64 is set."""
    return jnp.asarray(x, dtype=float)


def eye(size: int) -> Array:
    return jnp.eye(size)


def einsum(subscripts: str, *operands: Array) -> Array:
    return jnp.einsum(subscripts, *operands)


def maximum(x: Array, y: Array) -> Array:
    return jnp.maximum(x, y)


def loggamma(x: Array) -> Array:
    return special.gammaln(x)


def polygamma(order: int, x: Array) -> Array:
    return special.polygamma(order, x) if order else special.digamma(x)


def erf(x: Array) -> Array:
    return special.erf(x)


def erfc(x: Array) -> Array:
    return special.erfc(x)


def bessel_near(order: int, x: Array) -> Array:
    return special.i1e(x) if order else special.i0e(x)
