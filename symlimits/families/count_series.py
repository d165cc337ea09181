"""The entropies of the families of counts, which are series."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import count
from typing import ClassVar

import sympy as sp
from mpmath import mpf

from ..expressions.precision import mp, working_digits
from ..lowering import Lowerer, Value
from .entropy_node import EntropySource


def _spare_digits(*values: mpf) -> int:
    return 10 + sum(abs(mp.mag(value)) // 3 for value in values if value)


def _log_poisson(rate: mpf, k: mpf) -> mpf:
    return k * mp.log(rate) - rate - mp.loggamma(k + 1)


def _log_binomial(n: mpf, p: mpf, k: mpf) -> mpf:
    ways = mp.loggamma(n + 1) - mp.loggamma(k + 1) - mp.loggamma(n - k + 1)
    return ways + k * mp.log(p) + (n - k) * mp.log1p(-p)


def _series(
    log_p: Callable, mean: mpf, variance: mpf, last: mpf, digits: int, of: Callable | None = None
) -> mpf:
    """The mean of the positive function `of`, or else of -log p, summed outwards from the mean.

    For a wide distribution a sparse grid has that sum.
    """
    wide = variance > 4 * digits
    stride = max(1, int(mp.sqrt(variance / digits) * 2)) if wide else 1
    total, centre = mp.mpf(0), int(mean)
    for counts in (count(centre, stride), count(centre - stride, -stride)):
        for k in counts:
            if not 0 <= k <= last:
                break
            term = mp.exp(log := log_p(k)) * (of(k) if of else -log)
            total += term
            if term < total * mp.mpf(10) ** (-digits - 5):
                break
    return total * stride


@dataclass(frozen=True)
class CountSeries(EntropySource):
    """Each backend sums the series in the function named `helper`. A mean of 0 is certain."""

    helper: ClassVar[str]
    formula: ClassVar[Callable]  # the series in the count k, given k and the arguments

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        return self.formula(sp.Symbol(variable, integer=True, nonnegative=True), *args)

    def is_certain(self, *args: sp.Expr) -> bool:
        return bool(args[0].is_zero)

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        return lowerer.apply(lowerer.helper(self.helper), *args)


class PoissonEntropy(CountSeries):
    name = "Poisson"
    domains = ("positive",)
    helper = "poisson_entropy"

    def formula(self, k: sp.Symbol, rate: sp.Expr) -> sp.Expr:
        series = sp.Sum(rate**k * sp.log(sp.factorial(k)) / sp.factorial(k), (k, 0, sp.oo))
        return rate * (1 - sp.log(rate)) + sp.exp(-rate) * series

    def number(self, values: tuple, digits: int) -> mpf:
        (rate,) = values
        if rate <= 0:
            return mp.nan if rate else rate
        with working_digits(digits + _spare_digits(rate)):
            return _series(partial(_log_poisson, rate), rate, rate, mp.inf, digits)


class BinomialEntropy(CountSeries):
    name = "Binomial"
    domains = ("positive", "unit")
    helper = "binomial_entropy"

    def formula(self, k: sp.Symbol, n: sp.Expr, p: sp.Expr) -> sp.Expr:
        ways = sp.binomial(n, k)
        series = sp.Sum(ways * p**k * (1 - p) ** (n - k) * sp.log(ways), (k, 0, n))
        return -n * (p * sp.log(p) + (1 - p) * sp.log(1 - p)) - series

    def is_certain(self, *args: sp.Expr) -> bool:
        n, p = args
        return bool(n.is_zero or p.is_zero or (1 - p).is_zero)

    def number(self, values: tuple, digits: int) -> mpf:
        n, p = values[0], min(values[1], mp.fsub(1, values[1], exact=True))
        if n < 0 or p < 0 or not mp.isint(n):
            return mp.nan
        if not (n and p):
            return mp.mpf(0)
        with working_digits(digits + _spare_digits(n, p)):
            return _series(partial(_log_binomial, n, p), n * p, n * p * (1 - p), n, digits)


class MultinomialShare(BinomialEntropy):
    """E[log x!] - p log n! - n p log p for a binomial x. Summed over p, a multinomial's entropy."""

    name = "Multinomial"
    helper = "multinomial_share"

    def formula(self, k: sp.Symbol, n: sp.Expr, p: sp.Expr) -> sp.Expr:
        mass = sp.binomial(n, k) * p**k * (1 - p) ** (n - k)
        series = sp.Sum(mass * sp.log(sp.factorial(k)), (k, 0, n))
        return series - p * sp.log(sp.factorial(n)) - n * p * sp.log(p)

    def number(self, values: tuple, digits: int) -> mpf:
        n, p = values
        if n < 0 or not 0 <= p <= 1 or not mp.isint(n):
            return mp.nan
        if not n or p in (0, 1):
            return mp.mpf(0)
        with working_digits(digits + _spare_digits(n, p, 1 - p)):
            log_p, mean = partial(_log_binomial, n, p), n * p
            total = _series(
                log_p, mean, mean * (1 - p), n, digits, lambda k: -_log_poisson(mean, k)
            )
            return total + p * _log_poisson(n, n)


class NegativeBinomialEntropy(CountSeries):
    name = "NegativeBinomial"
    domains = ("positive", "positive")
    helper = "negative_binomial_entropy"

    def formula(self, k: sp.Symbol, mean: sp.Expr, size: sp.Expr) -> sp.Expr:
        ways, total = sp.binomial(k + size - 1, k), mean + size
        mass = ways * (size / total) ** size * (mean / total) ** k
        series = sp.Sum(mass * sp.log(ways), (k, 0, sp.oo))
        return mean * sp.log(total / mean) + size * sp.log(total / size) - series

    def number(self, values: tuple, digits: int) -> mpf:
        """The tail may be too long to add up. log Γ is an integral of exponentials, whose means
        the generating function gives, and the trapezoid rule in log t converges geometrically."""
        mean, size = values
        if mean <= 0 or size <= 0:
            return mp.mpf(0) if mean == 0 and size > 0 else mp.nan
        with working_digits(digits + _spare_digits(mean, size)):

            def integrand(t: mpf) -> mpf:
                step = -mp.expm1(-t)
                missing = -mp.expm1(-size * mp.log1p(mean / size * step))
                return mp.exp(-t) * mp.expm1((1 - size) * t) * missing / step

            nats = 2.31 * (digits + 3) + float(mp.log1p(mean))
            low, high = -nats - mp.log1p(size), mp.log(nats / min(size, 1))
            spacing = mp.mpf(8) / nats
            logs = (low + j * spacing for j in range(int((high - low) / spacing) + 2))
            ways = spacing * mp.fsum(integrand(mp.exp(u)) for u in logs)
            return mean * mp.log1p(size / mean) + size * mp.log1p(mean / size) + ways
