"""Families with a location and a scale: Laplace, Cauchy, logistic, Gumbel, generalised normal.

Their distribution functions are written in logarithms, which stay accurate far out in both tails.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import powers
from ..expressions.special import log_normal_cdf, loggamma, softplus
from .base import Distribution, Size, built_in
from .templates import where

Tails = tuple[sp.Expr, sp.Expr]  # log P(X < x) and log P(X > x)

_DOMAINS = {"loc": "real", "scale": "positive"}
_location_scale = partial(
    built_in, support="real", domains=_DOMAINS, location="loc", spread=("scale", 1)
)


def log_complement(log_p: sp.Expr) -> sp.Expr:
    """log(1 - p). It uses 1 - p = (1 + p) tanh(-log(p) / 2), in which nothing cancels."""
    return softplus(log_p) + sp.log(sp.tanh(-log_p / 2))


def _symmetric_tails(log_cdf: Callable, x: sp.Expr, loc: sp.Expr, scale: sp.Expr) -> Tails:
    """`log_cdf` is that of the family's member with the location 0 and the scale 1."""
    return log_cdf((x - loc) / scale), log_cdf((loc - x) / scale)


def normal_tails(x: sp.Expr, mean: sp.Expr, var: sp.Expr) -> Tails:
    return _symmetric_tails(log_normal_cdf, x, mean, sp.sqrt(var))


def by_hazard(cumulative_hazard: sp.Expr) -> Tails:
    return log_complement(-cumulative_hazard), -cumulative_hazard


def _laplace_below(z: sp.Expr) -> sp.Expr:
    return where(z, sp.log(1 - sp.exp(-sp.Abs(z)) / 2), z - sp.log(2))


LAPLACE = _location_scale(
    "Laplace",
    log_density=lambda x, loc, scale: -sp.log(2 * scale) - sp.Abs(x - loc) / scale,
    entropy=lambda loc, scale: sp.log(2 * sp.E * scale),
    sample=lambda rng, size, loc, scale: rng.laplace(loc, scale, size),
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: 2 * scale**2,
    log_tails=partial(_symmetric_tails, _laplace_below),
)


def Laplace(loc: Any, scale: Any) -> Distribution:
    """scipy's `laplace`."""
    return Distribution(LAPLACE, loc, scale)


CAUCHY = _location_scale(
    "Cauchy",
    log_density=lambda x, loc, scale: (
        -sp.log(sp.pi * scale) - sp.log(1 + (x - loc) ** 2 / scale**2)
    ),
    entropy=lambda loc, scale: sp.log(4 * sp.pi * scale),
    sample=lambda rng, size, loc, scale: loc + scale * rng.standard_cauchy(size),
    log_tails=partial(_symmetric_tails, lambda z: sp.log(sp.atan2(1, -z) / sp.pi)),
)


def Cauchy(loc: Any, scale: Any) -> Distribution:
    """scipy's `cauchy`."""
    return Distribution(CAUCHY, loc, scale)


LOGISTIC = _location_scale(
    "Logistic",
    log_density=lambda x, loc, scale: (
        (x - loc) / scale - 2 * softplus((x - loc) / scale) - sp.log(scale)
    ),
    entropy=lambda loc, scale: sp.log(scale) + 2,
    sample=lambda rng, size, loc, scale: rng.logistic(loc, scale, size),
    mean=lambda loc, scale: loc,
    variance=lambda loc, scale: (sp.pi * scale) ** 2 / 3,
    log_tails=partial(_symmetric_tails, lambda z: -softplus(-z)),
)


def Logistic(loc: Any, scale: Any) -> Distribution:
    """scipy's `logistic`."""
    return Distribution(LOGISTIC, loc, scale)


GUMBEL = _location_scale(
    "Gumbel",
    log_density=lambda x, loc, scale: (loc - x) / scale - sp.exp((loc - x) / scale) - sp.log(scale),
    entropy=lambda loc, scale: sp.log(scale) + sp.EulerGamma + 1,
    sample=lambda rng, size, loc, scale: rng.gumbel(loc, scale, size),
    mean=lambda loc, scale: loc + sp.EulerGamma * scale,
    variance=lambda loc, scale: (sp.pi * scale) ** 2 / 6,
    log_tails=lambda x, loc, scale: by_hazard(sp.exp((loc - x) / scale))[::-1],
)


def Gumbel(loc: Any, scale: Any) -> Distribution:
    """The distribution of maxima: scipy's `gumbel_r`."""
    return Distribution(GUMBEL, loc, scale)


def _log_normaliser(scale: sp.Expr, power: sp.Expr) -> sp.Expr:
    return sp.log(2 * scale) + loggamma(1 + 1 / power)


def _sample(rng: np.random.Generator, size: Size, loc: Any, scale: Any, power: Any) -> np.ndarray:
    """As a scale mixture of uniforms: a gamma draw of shape 1/power would underflow."""
    width = rng.standard_gamma(1 + 1 / power, size) ** (1 / power)
    return loc + scale * width * rng.uniform(-1, 1, size)


GENERALIZED_NORMAL = _location_scale(
    "GeneralizedNormal",
    domains={**_DOMAINS, "power": "positive"},
    log_density=lambda x, loc, scale, power: (
        -powers.power(sp.Abs(x - loc) / scale, power) - _log_normaliser(scale, power)
    ),
    entropy=lambda loc, scale, power: 1 / power + _log_normaliser(scale, power),
    sample=_sample,
    mean=lambda loc, scale, power: loc,
    variance=lambda loc, scale, power: scale**2 * sp.exp(loggamma(3 / power) - loggamma(1 / power)),
)


def GeneralizedNormal(loc: Any, scale: Any, power: Any) -> Distribution:
    """Proportional to exp(-(|x - loc| / scale)^power): scipy's `gennorm`."""
    return Distribution(GENERALIZED_NORMAL, loc, scale, power)
