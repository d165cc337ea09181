"""Laplace, Cauchy, and Student-t for numbers and for vectors."""

from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import shape_of
from ..expressions.functions import diag
from ..expressions.special import digamma, logbeta, loggamma, reciprocal_or_infinity
from .base import Distribution, Family, built_in
from .matrices import gaussian_noise, log_det, mahalanobis
from .tails import symmetric_tails
from .templates import where


def _laplace_below(z: sp.Expr) -> sp.Expr:
    return where(z, sp.log(1 - sp.exp(-sp.Abs(z)) / 2), z - sp.log(2))


def _cauchy_below(z: sp.Expr) -> sp.Expr:
    return sp.log(sp.atan2(1, -z) / sp.pi)


LAPLACE = built_in(
    Family(
        "Laplace",
        "real",
        {"loc": "real", "scale": "positive"},
        lambda x, loc, scale: -sp.log(2 * scale) - sp.Abs(x - loc) / scale,
        lambda loc, scale: sp.log(2 * sp.E * scale),
        lambda rng, size, loc, scale: rng.laplace(loc, scale, size),
        location="loc",
        spread=("scale", 1),
        mean=lambda loc, scale: loc,
        variance=lambda loc, scale: 2 * scale**2,
        log_tails=partial(symmetric_tails, _laplace_below),
    )
)


def Laplace(loc: Any, scale: Any) -> Distribution:
    """scipy's `laplace`."""
    return Distribution(LAPLACE, loc, scale)


CAUCHY = built_in(
    Family(
        "Cauchy",
        "real",
        {"loc": "real", "scale": "positive"},
        lambda x, loc, scale: -sp.log(sp.pi * scale) - sp.log(1 + (x - loc) ** 2 / scale**2),
        lambda loc, scale: sp.log(4 * sp.pi * scale),
        lambda rng, size, loc, scale: loc + scale * rng.standard_cauchy(size),
        log_tails=partial(symmetric_tails, _cauchy_below),
        location="loc",
        spread=("scale", 1),
    )
)


def Cauchy(loc: Any, scale: Any) -> Distribution:
    """scipy's `cauchy`."""
    return Distribution(CAUCHY, loc, scale)


def _log_normaliser(df: sp.Expr, scale: sp.Expr) -> sp.Expr:
    return sp.log(sp.sqrt(df) * scale) + logbeta(df / 2, sp.S.Half)


STUDENT_T = built_in(
    Family(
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


def _sample_vector(rng: np.random.Generator, size: Any, df: Any, loc: Any, scale: Any) -> Any:
    precision = np.maximum(rng.chisquare(df, size) / df, np.finfo(float).tiny)
    return loc + gaussian_noise(rng, size, scale) / np.sqrt(precision)[..., None]


MULTIVARIATE_STUDENT_T = built_in(
    Family(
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
)


def MultivariateStudentT(df: Any, loc: Any, scale: Any) -> Distribution:
    """One vector, with covariance `scale` df / (df - 2): scipy's `multivariate_t`."""
    return Distribution(MULTIVARIATE_STUDENT_T, df, loc, scale)
