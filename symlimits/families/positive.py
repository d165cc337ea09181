"""Families of positive numbers: exponential, gamma, inverse gamma, log-normal and Weibull."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions import powers
from ..expressions.special import digamma, loggamma, reciprocal_or_infinity
from .base import Distribution, Family, Size, Spelled, built_in, one_of
from .location_scale import by_hazard, normal_tails


def _representable(draws: np.ndarray) -> np.ndarray:
    """Rounding must not take a draw out of the support."""
    return np.clip(draws, np.finfo(float).tiny, np.finfo(float).max)


def _exponential(spelling: str, power: int) -> Family:
    """The argument is this power of the scale."""
    return built_in(
        "Exponential",
        "nonnegative",
        {spelling: "positive"},
        lambda x, spread: -power * sp.log(spread) - x / spread**power,
        lambda spread: 1 + power * sp.log(spread),
        lambda rng, size, spread: rng.standard_exponential(size) * np.float_power(spread, power),
        spread=(spelling, power),
        mean=lambda spread: spread**power,
        variance=lambda spread: spread ** (2 * power),
        log_tails=lambda x, spread: by_hazard(x / spread**power),
    )


EXPONENTIAL = {"rate": _exponential("rate", -1), "scale": _exponential("scale", 1)}


def Exponential(*unnamed: Any, rate: Any = None, scale: Any = None) -> Distribution:
    """With mean `scale`, or 1 / `rate`: scipy's `expon`."""
    spelling, value = one_of("Exponential({})", unnamed, rate=rate, scale=scale)
    return Distribution(EXPONENTIAL[spelling], value)


def _gamma(spelling: str, power: int) -> Family:
    """The second argument is this power of the scale."""
    return built_in(
        "Gamma",
        "positive",
        {"concentration": "positive", spelling: "positive"},
        lambda x, k, spread: (
            (k - 1) * sp.log(x) - x / spread**power - power * k * sp.log(spread) - loggamma(k)
        ),
        lambda k, spread: k + power * sp.log(spread) + loggamma(k) + (1 - k) * digamma(k),
        lambda rng, size, k, spread: _representable(
            rng.standard_gamma(k, size) * np.float_power(spread, power)
        ),
        spread=(spelling, power),
        mean=lambda k, spread: k * spread**power,
        variance=lambda k, spread: k * spread ** (2 * power),
    )


GAMMA = {"rate": _gamma("rate", -1), "scale": _gamma("scale", 1)}


def Gamma(concentration: Any, *unnamed: Any, rate: Any = None, scale: Any = None) -> Distribution:
    """With mean `concentration` times `scale`, or over `rate`: scipy's `gamma`."""
    spelling, value = one_of("Gamma(concentration, {})", unnamed, rate=rate, scale=scale)
    return Distribution(GAMMA[spelling], concentration, value)


def _sample_inverse_gamma(rng: np.random.Generator, size: Size, k: Any, scale: Any) -> np.ndarray:
    with np.errstate(divide="ignore", over="ignore"):
        return _representable(scale / rng.standard_gamma(k, size))


INVERSE_GAMMA = built_in(
    "InverseGamma",
    "positive",
    {"concentration": "positive", "scale": "positive"},
    lambda x, k, scale: k * sp.log(scale) - (k + 1) * sp.log(x) - scale / x - loggamma(k),
    lambda k, scale: k + sp.log(scale) + loggamma(k) - (1 + k) * digamma(k),
    _sample_inverse_gamma,
    spread=("scale", 1),
    mean=lambda k, scale: scale * reciprocal_or_infinity(k - 1),
    variance=lambda k, scale: (
        (scale * reciprocal_or_infinity(k - 1)) ** 2 * reciprocal_or_infinity(k - 2)
    ),
)


def InverseGamma(concentration: Any, scale: Any) -> Distribution:
    """`scale` over a standard gamma variable: scipy's `invgamma`."""
    return Distribution(INVERSE_GAMMA, concentration, scale)


LOG_NORMAL = built_in(
    "LogNormal",
    "positive",
    {"log_mean": "real", "log_var": "positive"},
    lambda x, mean, var: (
        -sp.log(2 * sp.pi * var) / 2 - sp.log(x) - (sp.log(x) - mean) ** 2 / var / 2
    ),
    lambda mean, var: mean + sp.log(2 * sp.pi * sp.E * var) / 2,
    lambda rng, size, mean, var: _representable(rng.lognormal(mean, np.sqrt(var), size)),
    mean=lambda mean, var: sp.exp(mean + var / 2),
    variance=lambda mean, var: 2 * sp.sinh(var / 2) * sp.exp(2 * mean + 3 * var / 2),
    log_tails=lambda x, mean, var: normal_tails(sp.log(x), mean, var),
)


def LogNormal(
    log_mean: Any, *unnamed: Any, log_var: Any = None, log_std: Any = None
) -> Distribution:
    """The arguments are the mean and the variance, or standard deviation, of log x."""
    spelling, value = one_of("LogNormal(log_mean, {})", unnamed, log_var=log_var, log_std=log_std)
    spread = value if spelling == "log_var" else Spelled("log_std", value, lambda std: std**2)
    return Distribution(LOG_NORMAL, log_mean, spread)


WEIBULL = built_in(
    "Weibull",
    "positive",
    {"concentration": "positive", "scale": "positive"},
    lambda x, k, scale: (
        sp.log(k) - k * sp.log(scale) + (k - 1) * sp.log(x) - powers.power(x / scale, k)
    ),
    lambda k, scale: sp.EulerGamma * (1 - 1 / k) + sp.log(scale / k) + 1,
    lambda rng, size, k, scale: _representable(scale * rng.weibull(k, size)),
    spread=("scale", 1),
    mean=lambda k, scale: scale * sp.exp(loggamma(1 + 1 / k)),
    variance=lambda k, scale: (
        scale**2 * (sp.exp(loggamma(1 + 2 / k)) - sp.exp(2 * loggamma(1 + 1 / k)))
    ),
    log_tails=lambda x, k, scale: by_hazard(powers.power(x / scale, k)),
)


def Weibull(concentration: Any, scale: Any) -> Distribution:
    """scipy's `weibull_min`."""
    return Distribution(WEIBULL, concentration, scale)
