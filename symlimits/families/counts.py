"""Poisson, binomial, negative binomial, geometric and multinomial."""

from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..expressions import elementwise
from ..expressions.special import loggamma, sigmoid, softplus
from .base import Condition, Distribution, Size, built_in, total
from .count_series import BinomialEntropy, MultinomialShare, NegativeBinomialEntropy, PoissonEntropy
from .finite import by_p_or_logits, weighted_log

POISSON = built_in(
    "Poisson",
    "count",
    {"rate": "nonnegative"},
    lambda x, rate: weighted_log(x, rate) - rate - loggamma(x + 1),
    PoissonEntropy(),
    lambda rng, size, rate: 1.0 * rng.poisson(rate, size),
    mean=lambda rate: rate,
    variance=lambda rate: rate,
)


def Poisson(rate: Any) -> Distribution:
    """scipy's `poisson`. Its entropy is an exact series."""
    return Distribution(POISSON, rate)


def _log_ways(x: sp.Expr, n: sp.Expr) -> sp.Expr:
    return loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1)


def _sample_binomial(rng: np.random.Generator, size: Size, n: Any, p: Any) -> np.ndarray:
    return 1.0 * rng.binomial(np.asarray(n).astype(np.int64), p, size)


BINOMIAL = built_in(
    "Binomial",
    "count",
    {"n": "count", "p": "unit"},
    lambda x, n, p: _log_ways(x, n) + weighted_log(x, p) + weighted_log(n - x, 1 - p),
    BinomialEntropy(),
    _sample_binomial,
    ends=lambda n, p: (sp.S.Zero, n),
    mean=lambda n, p: n * p,
    variance=lambda n, p: n * p * (1 - p),
)
BINOMIAL_LOGITS = built_in(
    "Binomial",
    "count",
    {"n": "count", "logits": "real"},
    lambda x, n, logits: _log_ways(x, n) + x * logits - n * softplus(logits),
    lambda n, logits: BinomialEntropy()(n, sigmoid(logits)),
    lambda rng, size, n, logits: _sample_binomial(rng, size, n, np.exp(-np.logaddexp(0, -logits))),
    ends=lambda n, logits: (sp.S.Zero, n),
    mean=lambda n, logits: n * sigmoid(logits),
    variance=lambda n, logits: n * sigmoid(logits) * sigmoid(-logits),
    written=lambda n, logits: (r"\mathrm{Binomial}", n, elementwise(sigmoid, logits)),
)


def Binomial(n: Any, p: Any = None, *, logits: Any = None) -> Distribution:
    """The successes in `n` trials: scipy's `binom`. Its entropy is an exact series."""
    return by_p_or_logits("Binomial(n, {})", BINOMIAL, BINOMIAL_LOGITS, n, p=p, logits=logits)


def _negative_binomial(x: sp.Expr, mean: sp.Expr, size: sp.Expr) -> sp.Expr:
    ways = loggamma(x + size) - loggamma(size) - loggamma(x + 1)
    return ways + weighted_log(x, mean) + size * sp.log(size) - (x + size) * sp.log(mean + size)


NEGATIVE_BINOMIAL = built_in(
    "NegativeBinomial",
    "count",
    {"mean": "nonnegative", "size": "positive"},
    _negative_binomial,
    NegativeBinomialEntropy(),
    lambda rng, shape, mean, size: (
        1.0 * rng.poisson(rng.standard_gamma(size, shape) * mean / size, shape)
    ),
    mean=lambda mean, size: mean,
    variance=lambda mean, size: mean + mean**2 / size,
)


def NegativeBinomial(*unnamed: Any, mean: Any = None, size: Any = None) -> Distribution:
    """Counts with variance mean + mean² / size: scipy's `nbinom(size, size / (size + mean))`."""
    if unnamed or mean is None or size is None:
        raise SymlimitsError("Give both arguments by name: NegativeBinomial(mean=..., size=...).")
    return Distribution(NEGATIVE_BINOMIAL, mean, size)


GEOMETRIC = built_in(
    "Geometric",
    "count",
    {"p": "unit"},
    lambda x, p: weighted_log(x - 1, 1 - p) + sp.log(p),
    lambda p: -weighted_log((1 - p) / p, 1 - p) - sp.log(p),
    lambda rng, size, p: 1.0 * rng.geometric(p, size),
    ends=lambda p: (sp.S.One, sp.oo),
    mean=lambda p: 1 / p,
    variance=lambda p: (1 - p) / p**2,
)


def Geometric(p: Any) -> Distribution:
    """The trials up to and including the first success, from 1: scipy's `geom`."""
    return Distribution(GEOMETRIC, p)


def _multinomial(x: sp.Expr, n: sp.Expr, p: sp.Expr) -> sp.Expr:
    return loggamma(n + 1) - total(lambda x: loggamma(x + 1), x) + total(weighted_log, x, p)


def _sums_to_n(x: sp.Expr, n: sp.Expr, p: sp.Expr) -> Condition:
    return Condition(sp.S.Half - abs(total(sp.S, x) - n), f"counts that sum to {n}")


def _sample_multinomial(rng: np.random.Generator, size: Size, n: Any, p: np.ndarray) -> np.ndarray:
    return 1.0 * rng.multinomial(np.asarray(n).astype(np.int64), p / p.sum(-1, keepdims=True), size)


MULTINOMIAL = built_in(
    "Multinomial",
    "count",
    {"n": "count", "p": "simplex"},
    _multinomial,
    lambda n, p: total(MultinomialShare(), n, p),
    _sample_multinomial,
    ranks={"p": 1, "n": 0},
    mean=lambda n, p: n * p,
    variance=lambda n, p: n * p * (1 - p),
    constraint=_sums_to_n,
)


def Multinomial(n: Any, p: Any) -> Distribution:
    """How often each of K outcomes occurs in `n` trials: scipy's `multinomial`."""
    return Distribution(MULTINOMIAL, n, p)
