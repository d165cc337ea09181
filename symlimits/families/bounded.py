"""Families on an interval, a simplex or the circle: uniform, beta, Dirichlet and von Mises."""

from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import Tensor, Total, entry_at, open_array
from ..expressions.special import digamma, logbeta, loggamma
from .base import Distribution, Family, built_in

# A draw that rounds to an end of the support would have no finite log density.
_LEAST, _MOST = np.finfo(float).tiny, 1 - np.finfo(float).epsneg


def _log_width(low: sp.Expr, high: sp.Expr) -> sp.Expr:
    if (high - low).is_nonpositive:
        raise SymlimitsError(f"Uniform needs low < high, but has low = {low} and high = {high}.")
    return sp.log(high - low)


UNIFORM = built_in(
    Family(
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
)


def Uniform(low: Any, high: Any) -> Distribution:
    """scipy's `uniform(low, high - low)`."""
    return Distribution(UNIFORM, low, high)


BETA = built_in(
    Family(
        "Beta",
        "unit",
        {"a": "positive", "b": "positive"},
        lambda x, a, b: (a - 1) * sp.log(x) + (b - 1) * sp.log(1 - x) - logbeta(a, b),
        lambda a, b: (
            logbeta(a, b)
            - (a - 1) * digamma(a)
            - (b - 1) * digamma(b)
            + (a + b - 2) * digamma(a + b)
        ),
        lambda rng, size, a, b: np.clip(rng.beta(a, b, size), _LEAST, _MOST),
        mean=lambda a, b: a / (a + b),
        variance=lambda a, b: a * b / ((a + b) ** 2 * (a + b + 1)),
    )
)


def Beta(a: Any, b: Any) -> Distribution:
    """scipy's `beta`."""
    return Distribution(BETA, a, b)


def _dirichlet(x: sp.Expr, concentration: sp.Expr) -> sp.Expr:
    (k,), a = open_array(concentration)
    weighted = Total((a - 1) * sp.log(entry_at(x, [k])), k)
    return weighted + loggamma(Total(a, k)) - Total(loggamma(a), k)


def _dirichlet_entropy(concentration: sp.Expr) -> sp.Expr:
    (k,), a = open_array(concentration)
    total = Total(a, k)
    normaliser = Total(loggamma(a), k) - loggamma(total)
    return normaliser + (total - k.size) * digamma(total) - Total((a - 1) * digamma(a), k)


def _sample_dirichlet(rng: np.random.Generator, size: Any, a: np.ndarray) -> np.ndarray:
    """In logs: at small concentrations every gamma draw of a row can underflow."""
    shape = (*size, a.shape[-1])
    logs = np.log(rng.standard_gamma(a + 1, shape)) - rng.standard_exponential(shape) / a
    weights = np.exp(logs - logs.max(-1, keepdims=True))
    return np.maximum(weights / weights.sum(-1, keepdims=True), _LEAST)


def _tempered(concentration: sp.Expr) -> dict[str, sp.Expr]:
    (k,), a = open_array(concentration)
    return {"concentration": Tensor(a - 1, k)}


def _proportions(concentration: sp.Expr) -> sp.Expr:
    (k,), a = open_array(concentration)
    return Tensor(a / Total(a, k), k)


def _dirichlet_variance(concentration: sp.Expr) -> sp.Expr:
    (k,), a = open_array(concentration)
    total = Total(a, k)
    return Tensor(a * (total - a) / (total**2 * (total + 1)), k)


DIRICHLET = built_in(
    Family(
        "Dirichlet",
        "simplex",
        {"concentration": "positive"},
        _dirichlet,
        _dirichlet_entropy,
        _sample_dirichlet,
        ranks={"concentration": 1},
        tempering=_tempered,
        mean=_proportions,
        variance=_dirichlet_variance,
    )
)


def Dirichlet(concentration: Any) -> Distribution:
    """One vector that sums to 1: scipy's `dirichlet`."""
    return Distribution(DIRICHLET, concentration)


def _log_normaliser(kappa: sp.Expr) -> sp.Expr:
    return sp.log(2 * sp.pi * sp.besseli(0, kappa))


VON_MISES = built_in(
    Family(
        "VonMises",
        "circle",
        {"loc": "real", "kappa": "positive"},
        lambda x, loc, kappa: kappa * sp.cos(x - loc) - _log_normaliser(kappa),
        lambda loc, kappa: (
            _log_normaliser(kappa) - kappa * sp.besseli(1, kappa) / sp.besseli(0, kappa)
        ),
        lambda rng, size, loc, kappa: rng.vonmises(loc, kappa, size),
        location="loc",
    )
)


def VonMises(loc: Any, kappa: Any) -> Distribution:
    """An angle in radians: scipy's `vonmises`."""
    return Distribution(VON_MISES, loc, kappa)
