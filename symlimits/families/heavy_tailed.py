"""The sparse priors: Laplace, Cauchy and Student-t."""

from typing import Any

import sympy as sp

from ..expressions.special import digamma, logbeta
from .base import Distribution, Family, built_in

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
    )
)


def StudentT(df: Any, loc: Any = 0, scale: Any = 1) -> Distribution:
    """scipy's `t`."""
    return Distribution(STUDENT_T, df, loc, scale)
