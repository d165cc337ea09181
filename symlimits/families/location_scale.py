"""Logistic, Gumbel and generalised normal."""

from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import powers
from ..expressions.special import loggamma, softplus
from .base import Distribution, Family, built_in
from .tails import by_hazard, symmetric_tails

LOGISTIC = built_in(
    Family(
        "Logistic",
        "real",
        {"loc": "real", "scale": "positive"},
        lambda x, loc, scale: (x - loc) / scale - 2 * softplus((x - loc) / scale) - sp.log(scale),
        lambda loc, scale: sp.log(scale) + 2,
        lambda rng, size, loc, scale: rng.logistic(loc, scale, size),
        location="loc",
        spread=("scale", 1),
        mean=lambda loc, scale: loc,
        variance=lambda loc, scale: (sp.pi * scale) ** 2 / 3,
        log_tails=partial(symmetric_tails, lambda z: -softplus(-z)),
    )
)


def Logistic(loc: Any, scale: Any) -> Distribution:
    """scipy's `logistic`."""
    return Distribution(LOGISTIC, loc, scale)


GUMBEL = built_in(
    Family(
        "Gumbel",
        "real",
        {"loc": "real", "scale": "positive"},
        lambda x, loc, scale: (loc - x) / scale - sp.exp((loc - x) / scale) - sp.log(scale),
        lambda loc, scale: sp.log(scale) + sp.EulerGamma + 1,
        lambda rng, size, loc, scale: rng.gumbel(loc, scale, size),
        location="loc",
        spread=("scale", 1),
        mean=lambda loc, scale: loc + sp.EulerGamma * scale,
        variance=lambda loc, scale: (sp.pi * scale) ** 2 / 6,
        log_tails=lambda x, loc, scale: by_hazard(sp.exp((loc - x) / scale))[::-1],
    )
)


def Gumbel(loc: Any, scale: Any) -> Distribution:
    """The distribution of maxima: scipy's `gumbel_r`."""
    return Distribution(GUMBEL, loc, scale)


def _log_normaliser(scale: sp.Expr, power: sp.Expr) -> sp.Expr:
    return sp.log(2 * scale) + loggamma(1 + 1 / power)


def _sample(rng: np.random.Generator, size: Any, loc: Any, scale: Any, power: Any) -> np.ndarray:
    """As a scale mixture of uniforms: a gamma draw of shape 1/power would underflow."""
    width = rng.standard_gamma(1 + 1 / power, size) ** (1 / power)
    return loc + scale * width * rng.uniform(-1, 1, size)


GENERALIZED_NORMAL = built_in(
    Family(
        "GeneralizedNormal",
        "real",
        {"loc": "real", "scale": "positive", "power": "positive"},
        lambda x, loc, scale, power: (
            -powers.power(sp.Abs(x - loc) / scale, power) - _log_normaliser(scale, power)
        ),
        lambda loc, scale, power: 1 / power + _log_normaliser(scale, power),
        _sample,
        location="loc",
        spread=("scale", 1),
        mean=lambda loc, scale, power: loc,
        variance=lambda loc, scale, power: (
            scale**2 * sp.exp(loggamma(3 / power) - loggamma(1 / power))
        ),
    )
)


def GeneralizedNormal(loc: Any, scale: Any, power: Any) -> Distribution:
    """Proportional to exp(-(|x - loc| / scale)^power): scipy's `gennorm`."""
    return Distribution(GENERALIZED_NORMAL, loc, scale, power)
