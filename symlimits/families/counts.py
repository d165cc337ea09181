"""Poisson, binomial and geometric."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

import mpmath
import numpy as np
import sympy as sp

from ..expressions.special import loggamma
from ..lowering import Lowerer, Value
from .base import Distribution, Family, built_in
from .entropy_node import EntropySource
from .finite import weighted_log


def _spare_digits(*values: Any) -> int:
    return 10 + sum(abs(mpmath.mag(value)) // 3 for value in values if value)


def _series(log_p: Callable[[Any], Any], mean: Any, variance: Any, last: Any, digits: int) -> Any:
    """-Σ p log p, outwards from the mean. For a wide distribution a sparse grid has that sum."""
    wide = variance > 4 * digits
    stride = max(1, int(mpmath.sqrt(variance / digits) * 2)) if wide else 1
    total, centre = mpmath.mpf(0), int(mean)
    for counts in (count(centre, stride), count(centre - stride, -stride)):
        for k in counts:
            if not 0 <= k <= last:
                break
            term = -mpmath.exp(log := log_p(k)) * log
            total += term
            if term < total * mpmath.mpf(10) ** (-digits - 5):
                break
    return total * stride


@dataclass(frozen=True)
class _PoissonEntropy(EntropySource):
    name = "Poisson"
    domains = ("positive",)
    written_out = True

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        (rate,), k = args, sp.Symbol(variable, integer=True, nonnegative=True)
        series = sp.Sum(rate**k * sp.log(sp.factorial(k)) / sp.factorial(k), (k, 0, sp.oo))
        return rate * (1 - sp.log(rate)) + sp.exp(-rate) * series

    def is_certain(self, *args: sp.Expr) -> bool:
        return bool(args[0].is_zero)

    def number(self, values: tuple[Any, ...], digits: int) -> Any:
        (rate,) = values
        if rate <= 0:
            return mpmath.nan if rate else rate

        def log_p(k: int) -> Any:
            return k * mpmath.log(rate) - rate - mpmath.loggamma(k + 1)

        with mpmath.workdps(digits + _spare_digits(rate)):
            return _series(log_p, rate, rate, mpmath.inf, digits)

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        return lowerer.apply(lowerer.helper("poisson_entropy"), *args)


POISSON = built_in(
    Family(
        "Poisson",
        "count",
        {"rate": "nonnegative"},
        lambda x, rate: weighted_log(x, rate) - rate - loggamma(x + 1),
        _PoissonEntropy(),
        lambda rng, size, rate: 1.0 * rng.poisson(rate, size),
    )
)


def Poisson(rate: Any) -> Distribution:
    """scipy's `poisson`. Its entropy is an exact series."""
    return Distribution(POISSON, rate)


@dataclass(frozen=True)
class _BinomialEntropy(EntropySource):
    name = "Binomial"
    domains = ("positive", "unit")
    written_out = True

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        (n, p), k = args, sp.Symbol(variable, integer=True, nonnegative=True)
        ways = sp.binomial(n, k)
        series = sp.Sum(ways * p**k * (1 - p) ** (n - k) * sp.log(ways), (k, 0, n))
        return -n * (p * sp.log(p) + (1 - p) * sp.log(1 - p)) - series

    def is_certain(self, *args: sp.Expr) -> bool:
        n, p = args
        return bool(n.is_zero or p.is_zero or (1 - p).is_zero)

    def number(self, values: tuple[Any, ...], digits: int) -> Any:
        n, p = values[0], min(values[1], mpmath.fsub(1, values[1], exact=True))
        if n < 0 or p < 0 or not mpmath.isint(n):
            return mpmath.nan
        if not (n and p):
            return mpmath.mpf(0)

        def log_p(k: int) -> Any:
            ways = mpmath.loggamma(n + 1) - mpmath.loggamma(k + 1) - mpmath.loggamma(n - k + 1)
            return ways + k * mpmath.log(p) + (n - k) * mpmath.log1p(-p)

        with mpmath.workdps(digits + _spare_digits(n, p)):
            return _series(log_p, n * p, n * p * (1 - p), n, digits)

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        return lowerer.apply(lowerer.helper("binomial_entropy"), *args)


def _binomial(x: sp.Expr, n: sp.Expr, p: sp.Expr) -> sp.Expr:
    ways = loggamma(n + 1) - loggamma(x + 1) - loggamma(n - x + 1)
    return ways + weighted_log(x, p) + weighted_log(n - x, 1 - p)


BINOMIAL = built_in(
    Family(
        "Binomial",
        "count",
        {"n": "count", "p": "unit"},
        _binomial,
        _BinomialEntropy(),
        lambda rng, size, n, p: 1.0 * rng.binomial(np.asarray(n).astype(np.int64), p, size),
        ends=lambda n, p: (sp.S.Zero, n),
    )
)


def Binomial(n: Any, p: Any) -> Distribution:
    """The successes in `n` trials: scipy's `binom`. Its entropy is an exact series."""
    return Distribution(BINOMIAL, n, p)


GEOMETRIC = built_in(
    Family(
        "Geometric",
        "count",
        {"p": "unit"},
        lambda x, p: weighted_log(x - 1, 1 - p) + sp.log(p),
        lambda p: -weighted_log((1 - p) / p, 1 - p) - sp.log(p),
        lambda rng, size, p: 1.0 * rng.geometric(p, size),
        ends=lambda p: (sp.S.One, sp.oo),
    )
)


def Geometric(p: Any) -> Distribution:
    """The trials up to and including the first success, from 1: scipy's `geom`."""
    return Distribution(GEOMETRIC, p)
