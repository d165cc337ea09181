"""The matrix terms that the multivariate families share."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Inverse, LogDet, Tensor, Total, entry_at, free_indices, fresh, open_array
from .base import Size


def inverse(matrix: Any) -> Any:
    """Of an expression, or of a stack of numbers such as the arguments of an audited q."""
    if isinstance(matrix, np.ndarray):
        return np.linalg.inv(matrix)
    (*stack, row, column), entry = open_array(matrix)
    at = fresh(row.size), fresh(column.size)
    return Tensor(Inverse(entry, row, column, *at), *stack, *at)


def log_det(matrix: sp.Expr, factor: Any = 1) -> sp.Expr:
    """log |factor · matrix|. A matrix that was given by its inverse is written in that."""
    indices, entry = open_array(matrix)
    varying = [f for f in sp.Mul.make_args(entry) if not free_indices(f).isdisjoint(indices)]
    if len(varying) == 1 and isinstance(varying[0], Inverse) and {*varying[0].outer} == {*indices}:
        return -log_det(inverse(matrix), 1 / sp.S(factor))
    return LogDet(factor * entry, *indices)


def mahalanobis(x: sp.Expr, centre: sp.Expr, matrix: sp.Expr) -> sp.Expr:
    """(x - centre)ᵀ matrix⁻¹ (x - centre)."""
    (i, j), precision = open_array(inverse(matrix))
    left, right = (entry_at(x, [index]) - entry_at(centre, [index]) for index in (i, j))
    return Total(sp.Mul(left, precision, right), i, j)


def square_root(matrices: np.ndarray) -> np.ndarray:
    """R with R Rᵀ equal to each matrix. Unlike Cholesky's, it survives rounding to singular."""
    variances, directions = np.linalg.eigh(matrices)
    return directions * np.sqrt(np.maximum(variances, 0))[..., None, :]


def gaussian_noise(rng: np.random.Generator, size: Size, cov: np.ndarray) -> np.ndarray:
    return (square_root(cov) @ rng.standard_normal((*size, cov.shape[-1], 1)))[..., 0]
