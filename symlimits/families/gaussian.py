"""Normal and multivariate normal."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Inverse, LogDet, Total, entry_at, fresh_indices, open_array
from .base import Distribution, Family, Spelled, built_in, one_of

NORMAL = built_in(
    Family(
        "Normal",
        "real",
        {"mean": "real", "var": "positive"},
        lambda x, mean, var: -sp.log(2 * sp.pi * var) / 2 - (x - mean) ** 2 / var / 2,
        lambda mean, var: sp.log(2 * sp.pi * sp.E * var) / 2,
        lambda rng, size, mean, var: rng.normal(mean, np.sqrt(var), size),
        location="mean",
        spread=("var", 2),
    )
)


def Normal(mean: Any, *unnamed: Any, var: Any = None, std: Any = None) -> Distribution:
    """Independent Gaussian entries: scipy's `norm`."""
    spelling, value = one_of("Normal(mean, {})", unnamed, var=var, std=std)
    return Distribution(
        NORMAL, mean, value if spelling == "var" else Spelled("std", value, lambda std: std**2)
    )


def _log_det(scale: sp.Expr, cov: sp.Expr) -> sp.Expr:
    indices, entry = open_array(cov)
    return LogDet(scale * entry, *indices)


def _log_density(x: sp.Expr, mean: sp.Expr, cov: sp.Expr) -> sp.Expr:
    bound, entry = open_array(cov)
    i, j = fresh_indices(index.size for index in bound)
    left, right = (entry_at(x, [index]) - entry_at(mean, [index]) for index in (i, j))
    distance = Total(sp.Mul(left, Inverse(entry, *bound, i, j), right), i, j)
    return -_log_det(2 * sp.pi, cov) / 2 - distance / 2


def _sample(rng: np.random.Generator, size: Any, mean: Any, cov: Any) -> np.ndarray:
    variances, directions = np.linalg.eigh(cov)
    noise = rng.standard_normal((*size, cov.shape[-1])) * np.sqrt(np.maximum(variances, 0))
    return mean + (directions @ noise[..., None])[..., 0]


MULTIVARIATE_NORMAL = built_in(
    Family(
        "MultivariateNormal",
        "real",
        {"mean": "real", "cov": "spd"},
        _log_density,
        lambda mean, cov: _log_det(2 * sp.pi * sp.E, cov) / 2,
        _sample,
        location="mean",
        spread=("cov", 2),
        ranks={"mean": 1, "cov": 2},
        tempering=lambda mean, cov: {"cov": -cov},
    )
)


def MultivariateNormal(mean: Any, cov: Any) -> Distribution:
    """One Gaussian vector: scipy's `multivariate_normal`."""
    return Distribution(MULTIVARIATE_NORMAL, mean, cov)
