"""Normal and multivariate normal."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions.functions import diag
from .base import Distribution, Spelled, built_in, one_of
from .location_scale import normal_tails
from .matrices import gaussian_noise, inverse, log_det, mahalanobis

NORMAL = built_in(
    "Normal",
    "real",
    {"mean": "real", "var": "positive"},
    lambda x, mean, var: -sp.log(2 * sp.pi * var) / 2 - (x - mean) ** 2 / var / 2,
    lambda mean, var: sp.log(2 * sp.pi * sp.E * var) / 2,
    lambda rng, size, mean, var: rng.normal(mean, np.sqrt(var), size),
    location="mean",
    spread=("var", 2),
    mean=lambda mean, var: mean,
    variance=lambda mean, var: var,
    log_tails=normal_tails,
    written=lambda mean, var: (r"\mathcal{N}", mean, var),
)


def Normal(
    mean: Any, *unnamed: Any, var: Any = None, std: Any = None, precision: Any = None
) -> Distribution:
    """Independent Gaussian entries: scipy's `norm`. The precision is 1 / var."""
    spelling, value = one_of("Normal(mean, {})", unnamed, var=var, std=std, precision=precision)
    if spelling != "var":
        power = 2 if spelling == "std" else -1
        value = Spelled(spelling, value, lambda given: given**power)
    return Distribution(NORMAL, mean, value)


MULTIVARIATE_NORMAL = built_in(
    "MultivariateNormal",
    "real",
    {"mean": "real", "cov": "spd"},
    lambda x, mean, cov: -log_det(cov, 2 * sp.pi) / 2 - mahalanobis(x, mean, cov) / 2,
    lambda mean, cov: log_det(cov, 2 * sp.pi * sp.E) / 2,
    lambda rng, size, mean, cov: mean + gaussian_noise(rng, size, cov),
    location="mean",
    spread=("cov", 2),
    ranks={"mean": 1, "cov": 2},
    tempering=lambda mean, cov: {"cov": -cov},
    mean=lambda mean, cov: mean,
    variance=lambda mean, cov: diag(cov),
    written=lambda mean, cov: (r"\mathcal{N}", mean, cov),
)


def MultivariateNormal(mean: Any, cov: Any = None, *, precision: Any = None) -> Distribution:
    """One Gaussian vector: scipy's `multivariate_normal`. The precision is the inverse of cov."""
    spelling, value = one_of("MultivariateNormal(mean, {})", (), cov=cov, precision=precision)
    return Distribution(
        MULTIVARIATE_NORMAL, mean, value if spelling == "cov" else Spelled(spelling, value, inverse)
    )
