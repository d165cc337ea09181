"""Wishart and inverse Wishart: families of symmetric positive definite matrices."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Tensor, open_array, shape_of, substitute
from ..expressions.special import logmultigamma, multipolygamma, reciprocal_or_infinity
from .base import Condition, Distribution, Family, Size, built_in, total
from .matrices import inverse, log_det, square_root


def _size(scale: sp.Expr) -> sp.Expr:
    return shape_of(scale)[-1]


def _enough_degrees(df: sp.Expr, scale: sp.Expr) -> Condition:
    size = _size(scale)
    return Condition(df - size + 1, f"df > {size - 1} for matrices of size {size}, but df is {df}")


def _log_density(x: sp.Expr, df: sp.Expr, scale: sp.Expr, sign: int) -> sp.Expr:
    """`sign` is 1 for the Wishart, and -1 for the inverse Wishart."""
    size, (above, below) = _size(scale), (x, scale)[::sign]
    kernel = sign * sp.Mul(df - sign * (size + 1), log_det(x)) / 2
    kernel -= total(sp.Mul, inverse(below), above) / 2  # the trace of their product
    normaliser = df * size * sp.log(2) / 2 + logmultigamma(df / 2, size)
    return kernel - sign * df * log_det(scale) / 2 - normaliser


def _entropy(df: sp.Expr, scale: sp.Expr, sign: int) -> sp.Expr:
    """`sign` is 1 for the Wishart, and -1 for the inverse Wishart."""
    size = _size(scale)
    return (
        sp.Mul(size + 1, log_det(scale, sp.Integer(2) ** sign)) / 2
        + logmultigamma(df / 2, size)
        - sp.Mul(df - sign * (size + 1), multipolygamma(0, df / 2, size)) / 2
        + df * size / 2
    )


def _by_entry(scale: sp.Expr, formula: Any) -> sp.Expr:
    """The matrix of `formula`(S_ij, S_ii S_jj)."""
    (i, j), entry = open_array(scale)
    return Tensor(formula(entry, substitute(entry, {j: i}) * substitute(entry, {i: j})), i, j)


def _inverse_variance(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    excess = df - _size(scale)
    a, b, c = (reciprocal_or_infinity(excess - n) for n in (0, 1, 3))
    # In sums of positive terms, so that it is infinite, and not NaN, where it diverges.
    return _by_entry(scale, lambda s, d: (s**2 + d + 2 * s**2 / sp.Max(excess - 1, 1)) * a * b * c)


def _bartlett(rng: np.random.Generator, size: Size, df: Any, order: int) -> np.ndarray:
    """Lower triangular A for which A Aᵀ is Wishart, with the identity matrix as its scale."""
    if not np.all(np.asarray(df) > order - 1):
        raise ValueError(f"df must be above {order - 1} for matrices of size {order}.")
    factor = np.tril(rng.standard_normal((*size, order, order)), -1)
    squares = rng.chisquare(np.asarray(df)[..., None] - np.arange(order), (*size, order))
    np.einsum("...ii->...i", factor)[...] = np.sqrt(np.maximum(squares, 1e-150))
    return factor


def _sample(rng: np.random.Generator, size: Size, df: Any, scale: Any, sign: int) -> np.ndarray:
    factor = _bartlett(rng, size, df, scale.shape[-1])
    root = square_root(scale) @ (factor if sign == 1 else np.linalg.inv(factor.mT))
    return root @ root.mT


def _family(name: str, sign: int, mean: Callable, variance: Callable) -> Family:
    """`sign` is 1 for the Wishart, and -1 for the inverse Wishart, here and in the facts."""
    return built_in(
        name,
        "spd",
        {"df": "positive", "scale": "spd"},
        partial(_log_density, sign=sign),
        partial(_entropy, sign=sign),
        partial(_sample, sign=sign),
        ranks={"scale": 2, "df": 0},
        tempering=lambda df, scale: {"df": df - sign * (_size(scale) + 1), "scale": -sign * scale},
        mean=mean,
        variance=variance,
        requires=_enough_degrees,
    )


def _variance(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return _by_entry(scale, lambda s, d: df * (s**2 + d))


def _inverse_mean(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return scale * reciprocal_or_infinity(df - _size(scale) - 1)


WISHART = _family("Wishart", 1, lambda df, scale: scale * df, _variance)
INVERSE_WISHART = _family("InverseWishart", -1, _inverse_mean, _inverse_variance)


def Wishart(df: Any, scale: Any) -> Distribution:
    """One D x D matrix, with mean `df` times `scale` and df > D - 1: scipy's `wishart`."""
    return Distribution(WISHART, df, scale)


def InverseWishart(df: Any, scale: Any) -> Distribution:
    """The inverse of a Wishart matrix whose scale is the inverse of this: scipy's `invwishart`."""
    return Distribution(INVERSE_WISHART, df, scale)
