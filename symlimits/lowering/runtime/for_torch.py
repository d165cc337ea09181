"""What is particular to PyTorch."""

import functools
from typing import Any

import torch

Array = Any


def asarray(x: Array, *like: Array) -> Array:
    """With the widest dtype of the tensors among these, else float64, and on their device."""
    tensors = [each for each in (x, *like) if torch.is_tensor(each)]
    dtypes = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    devices = [tensor.device for tensor in tensors]
    return torch.as_tensor(
        x,
        dtype=functools.reduce(torch.promote_types, dtypes or [torch.float64]),
        device=max(devices, key=lambda device: device.type != "cpu", default=None),
    )


def eye(size: int) -> Array:
    """Whole numbers, so that `asarray` can give it any dtype."""
    return torch.eye(size, dtype=torch.int8)


def einsum(subscripts: str, *operands: Array) -> Array:
    return torch.einsum(subscripts, *operands)


def maximum(x: Array, y: Array) -> Array:
    return torch.maximum(asarray(x, y), asarray(y, x))


def loggamma(x: Array) -> Array:
    return torch.lgamma(x)


def polygamma(order: int, x: Array) -> Array:
    return torch.polygamma(order, x) if order else torch.digamma(x)


def erf(x: Array) -> Array:
    return torch.erf(x)


def erfc(x: Array) -> Array:
    return torch.erfc(x)


def bessel_near(order: int, x: Array) -> Array:
    return torch.special.i1e(x) if order else torch.special.i0e(x)
