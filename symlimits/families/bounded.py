"""Families on an interval, a simplex or the circle: uniform, beta, Dirichlet and von Mises."""

from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import elementwise, shape_of
from ..expressions.special import digamma, logbeta, loggamma
from .base import Distribution, Size, built_in, total

# A draw that rounds to an end of the support would have no finite log density.
_LEAST, _MOST = np.finfo(float).tiny, 1 - np.finfo(float).epsneg


def _log_width(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    if (high - low).is_nonpositive:
        raise SymlimitsError(f"Uniform needs low < high, but has low = {low} and high = {high}.")
    return sp.log(high - low)


UNIFORM = built_in(
    "Uniform",
    "real",
    {"low": "real", "high": "real"},
    lambda x, low, high: -_log_width(low, high),
    _log_width,
    lambda rng, size, low, high: rng.uniform(low, high, size),
    ends=lambda low, high: (low, high),
    mean=lambda low, high: (low + high) / 2,
    variance=lambda low, high: (high - low) ** 2 / 12,
)


def Uniform(low: Any, high: Any) -> Distribution:
    """scipy's `uniform(low, high - low)`."""
    return Distribution(UNIFORM, low, high)


BETA = built_in(
    "Beta",
    "unit",
    {"a": "positive", "b": "positive"},
    lambda x, a, b: (a - 1) * sp.log(x) + (b - 1) * sp.log(1 - x) - logbeta(a, b),
    lambda a, b: (
        logbeta(a, b) - (a - 1) * digamma(a) - (b - 1) * digamma(b) + (a + b - 2) * digamma(a + b)
    ),
    lambda rng, size, a, b: np.clip(rng.beta(a, b, size), _LEAST, _MOST),
    mean=lambda a, b: a / (a + b),
    variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
)


def Beta(a: Any, b: Any) -> Distribution:
    """scipy's `beta`."""
    return Distribution(BETA, a, b)


def _log_beta(a: sp.Expr) -> sp.Expr:
    """The logarithm of the multivariate beta function, which normalises a Dirichlet."""
    return total(loggamma, a) - loggamma(total(sp.S, a))


def _dirichlet_entropy(a: sp.Expr) -> sp.Expr:
    whole, own = total(sp.S, a), total(lambda a: (a - 1) * digamma(a), a)
    return _log_beta(a) + (whole - shape_of(a)[-1]) * digamma(whole) - own


def _sample_dirichlet(rng: np.random.Generator, size: Size, a: np.ndarray) -> np.ndarray:
    """In logs: at small concentrations every gamma draw of a row can underflow."""
    shape = (*size, a.shape[-1])
    logs = np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return np.maximum(weights / weights.sum(-1, keepdims=True), _LEAST)


def _dirichlet_variance(a: sp.Expr, whole: sp.Expr) -> sp.Expr:
    return a * (whole - a) / (whole**2 * (whole + 1))


DIRICHLET = built_in(
    "Dirichlet",
    "simplex",
    {"concentration": "positive"},
    lambda x, a: total(lambda x, a: (a - 1) * sp.log(x), x, a) - _log_beta(a),
    _dirichlet_entropy,
    _sample_dirichlet,
    ranks={"concentration": 1},
    tempering=lambda a: {"concentration": a - 1},
    mean=lambda a: a / total(sp.S, a),
    variance=lambda a: elementwise(_dirichlet_variance, a, total(sp.S, a)),
)


def Dirichlet(concentration: Any) -> Distribution:
    """One vector that sums to 1: scipy's `dirichlet`."""
    return Distribution(DIRICHLET, concentration)


def _log_normaliser(kappa: sp.Expr) -> sp.Expr:
    return sp.log(2 * sp.pi * sp.besseli(0, kappa))


VON_MISES = built_in(
    "VonMises",
    "circle",
    {"loc": "real", "kappa": "positive"},
    lambda x, loc, kappa: kappa * sp.cos(x - loc) - _log_normaliser(kappa),
    lambda loc, kappa: _log_normaliser(kappa) - kappa * sp.besseli(1, kappa) / sp.besseli(0, kappa),
    lambda rng, size, loc, kappa: rng.vonmises(loc, kappa, size),
    location="loc",
)


def VonMises(loc: Any, kappa: Any) -> Distribution:
    """An angle in radians: scipy's `vonmises`."""
    return Distribution(VON_MISES, loc, kappa)
