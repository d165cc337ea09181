"""Student-t for numbers and for vectors."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions import shape_of
from ..expressions.functions import diag
from ..expressions.special import digamma, logbeta, loggamma, reciprocal_or_infinity
from .base import Distribution, Size, built_in
from .matrices import gaussian_noise, log_det, mahalanobis


def _log_normaliser(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return sp.log(sp.sqrt(df) * scale) + logbeta(df / 2, sp.S.Half)


STUDENT_T = built_in(
    "StudentT",
    "real",
    {"df": "positive", "loc": "real", "scale": "positive"},
    lambda x, df, loc, scale: (
        -_log_normaliser(df, scale)
        - sp.Mul(df + 1, sp.log(1 + (x - loc) ** 2 / (df * scale**2))) / 2
    ),
    lambda df, loc, scale: (
        sp.Mul(df + 1, digamma((df + 1) / 2) - digamma(df / 2)) / 2 + _log_normaliser(df, scale)
    ),
    lambda rng, size, df, loc, scale: loc + scale * rng.standard_t(df, size),
    location="loc",
    spread=("scale", 1),
    mean=lambda df, loc, scale: loc,  # for df ≤ 1 only a centre, with an infinite variance
    variance=lambda df, loc, scale: scale**2 * df * reciprocal_or_infinity(df - 2),
    written=lambda *arguments: (r"\mathrm{St}", *arguments),
)


def StudentT(df: Any, loc: Any = 0, scale: Any = 1) -> Distribution:
    """scipy's `t`."""
    return Distribution(STUDENT_T, df, loc, scale)


def _vector_log_normaliser(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    size = shape_of(scale)[-1]
    gammas = loggamma(df / 2) - loggamma((df + size) / 2)
    return gammas + size * sp.log(sp.pi * df) / 2 + log_det(scale) / 2


def _vector_log_density(x: sp.Expr, df: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
    tail = sp.log(1 + mahalanobis(x, loc, scale) / df)
    return -_vector_log_normaliser(df, scale) - sp.Mul(df + shape_of(scale)[-1], tail) / 2


def _vector_entropy(df: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> sp.Expr:
    total = df + shape_of(scale)[-1]
    mean_tail = digamma(total / 2) - digamma(df / 2)
    return _vector_log_normaliser(df, scale) + sp.Mul(total, mean_tail) / 2


def _tempered(df: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> dict[str, sp.Expr]:
    total = df + shape_of(scale)[-1]
    return {"df": total, "scale": scale * (-total / df)}


def _sample_vector(rng: np.random.Generator, size: Size, df: Any, loc: Any, scale: Any) -> Any:
    precision = np.maximum(rng.chisquare(df, size) / df, np.finfo(float).tiny)
    return loc + gaussian_noise(rng, size, scale) / np.sqrt(precision)[..., None]


MULTIVARIATE_STUDENT_T = built_in(
    "MultivariateStudentT",
    "real",
    {"df": "positive", "loc": "real", "scale": "spd"},
    _vector_log_density,
    _vector_entropy,
    _sample_vector,
    location="loc",
    spread=("scale", 2),
    ranks={"scale": 2, "loc": 1, "df": 0},
    tempering=_tempered,
    mean=lambda df, loc, scale: loc,
    variance=lambda df, loc, scale: diag(scale) * (df * reciprocal_or_infinity(df - 2)),
    written=lambda *arguments: (r"\mathrm{St}", *arguments),
)


def MultivariateStudentT(df: Any, loc: Any, scale: Any) -> Distribution:
    """One vector, with covariance `scale` df / (df - 2): scipy's `multivariate_t`."""
    return Distribution(MULTIVARIATE_STUDENT_T, df, loc, scale)
