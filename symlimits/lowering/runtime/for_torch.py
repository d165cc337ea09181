"""What is particular to PyTorch."""

from typing import Any

import torch

Array = Any


def asarray(x: Array) -> Array:
    return torch.as_tensor(x, dtype=torch.float64)


def eye(size: int) -> Array:
    return torch.eye(size, dtype=torch.float64)


def einsum(subscripts: str, *operands: Array) -> Array:
    return torch.einsum(subscripts, *operands)


def maximum(x: Array, y: Array) -> Array:
    return torch.maximum(asarray(x), asarray(y))


def loggamma(x: Array) -> Array:
    return torch.lgamma(x)


def polygamma(order: int, x: Array) -> Array:
    return torch.polygamma(order, x) if order else torch.digamma(x)


def erf(x: Array) -> Array:
    return torch.erf(x)


def erfc(x: Array) -> Array:
    return torch.erfc(x)


def bessel_scaled(order: int, x: Array) -> Array:
    """e⁻ˣ Iₙ(x)."""
    if order > 1:
        return bessel_scaled(order - 2, x) - 2 * (order - 1) / x * bessel_scaled(order - 1, x)
    return torch.special.i1e(x) if order else torch.special.i0e(x)
