"""The entropies of the families of counts, which are series."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

import sympy as sp
from mpmath import mpf

from ..expressions.precision import mp, working_digits
from ..lowering import Lowerer, Value
from .entropy_node import EntropySource


@dataclass(frozen=True)
class CountSeries(EntropySource):
    """The mean of `summand` over a count. Each backend sums it in the function named `helper`."""

    helper: ClassVar[str]
    formula: ClassVar[Callable]  # the series as textbooks write it, given k and the arguments
    log_mass: ClassVar[Callable]  # log p(k) in mpmath, given k and the arguments
    moments: ClassVar[Callable]  # the mean, the variance and the last count, in sympy or mpmath

    def summand(self, log_p: mpf, k: int, *values: mpf) -> mpf:
        return -log_p

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        return self.formula(sp.Symbol(variable, integer=True, nonnegative=True), *args)

    def is_certain(self, *args: sp.Expr) -> bool:
        _, variance, _ = self.moments(*args)
        return bool(variance.is_zero)

    def lower(self, lowerer: Lowerer, args: tuple[sp.Expr, ...]) -> Value:
        return lowerer.apply(lowerer.helper(self.helper), *args)

    def number(self, values: tuple, digits: int) -> mpf:
        """Sums outwards from the mean. For a wide distribution a sparse grid has the same sum."""
        with working_digits(digits + _spare_digits(values)):
            mean, variance, last = self.moments(*values)
            if min(*values, variance) < 0 or mp.floor(last) != last:
                return mp.nan
            if not variance:
                return variance
            stride = int(2 * mp.sqrt(variance / digits)) if variance > 4 * digits else 1
            negligible = mp.log(min(variance, 1) / stride) - (digits + 5) * mp.ln10
            total, centre = mp.mpf(0), int(mean)
            for counts in (count(centre, stride), count(centre - stride, -stride)):
                for k in counts:
                    if not 0 <= k <= last or (log_p := self.log_mass(k, *values)) < negligible:
                        break
                    total += mp.exp(log_p) * self.summand(log_p, k, *values)
            return total * stride


def _spare_digits(values: tuple) -> int:
    """The digits that cancel where an argument is large, or is close to 0 or to 1."""
    return 10 + sum(max(abs(mp.mag(x or 1)) for x in (v, 1 - v)) // 3 for v in values)


def _log_poisson(k: mpf, rate: mpf) -> mpf:
    return k * mp.log(rate) - rate - mp.loggamma(k + 1)


class PoissonEntropy(CountSeries):
    name = "Poisson"
    domains = ("positive",)
    helper = "poisson_entropy"
    log_mass = staticmethod(_log_poisson)

    def formula(self, k: sp.Symbol, rate: sp.Expr) -> sp.Expr:
        series = sp.Sum(rate**k * sp.log(sp.factorial(k)) / sp.factorial(k), (k, 0, sp.oo))
        return rate * (1 - sp.log(rate)) + sp.exp(-rate) * series

    def moments(self, rate: mpf) -> tuple[mpf, mpf, mpf]:
        return rate, rate, mp.inf


class BinomialEntropy(CountSeries):
    name = "Binomial"
    domains = ("positive", "unit")
    helper = "binomial_entropy"

    def formula(self, k: sp.Symbol, n: sp.Expr, p: sp.Expr) -> sp.Expr:
        ways = sp.binomial(n, k)
        series = sp.Sum(ways * p**k * (1 - p) ** (n - k) * sp.log(ways), (k, 0, n))
        return -n * (p * sp.log(p) + (1 - p) * sp.log(1 - p)) - series

    def log_mass(self, k: int, n: mpf, p: mpf) -> mpf:
        return _log_poisson(k, n * p) + _log_poisson(n - k, n * (1 - p)) - _log_poisson(n, n)

    def moments(self, n: mpf, p: mpf) -> tuple[mpf, mpf, mpf]:
        return n * p, n * p * (1 - p), n


class MultinomialShare(BinomialEntropy):
    """What an outcome of probability p adds to the entropy of a multinomial with n trials."""

    name = "Multinomial"
    helper = "multinomial_share"

    def formula(self, k: sp.Symbol, n: sp.Expr, p: sp.Expr) -> sp.Expr:
        mass = sp.binomial(n, k) * p**k * (1 - p) ** (n - k)
        series = sp.Sum(mass * sp.log(sp.factorial(k)), (k, 0, n))
        return series - p * sp.log(sp.factorial(n)) - n * p * sp.log(p)

    def summand(self, log_p: mpf, k: int, *values: mpf) -> mpf:
        """A multinomial is a product of Poisson distributions, given their sum."""
        n, p = values
        return p * _log_poisson(n, n) - _log_poisson(k, n * p)


class NegativeBinomialEntropy(CountSeries):
    name = "NegativeBinomial"
    domains = ("positive", "positive")
    helper = "negative_binomial_entropy"

    def formula(self, k: sp.Symbol, mean: sp.Expr, size: sp.Expr) -> sp.Expr:
        ways, total = sp.binomial(k + size - 1, k), mean + size
        mass = ways * (size / total) ** size * (mean / total) ** k
        series = sp.Sum(mass * sp.log(ways), (k, 0, sp.oo))
        return mean * sp.log(total / mean) + size * sp.log(total / size) - series

    def moments(self, mean: mpf, size: mpf) -> tuple[mpf, mpf, mpf]:
        return mean, mean * (1 + mean / size), mp.inf

    def number(self, values: tuple, digits: int) -> mpf:
        """The tail may be too long to add up. log Γ is an integral of exponentials, whose means
        the generating function gives, and the trapezoid rule in log t converges geometrically."""
        mean, size = values
        if mean <= 0 or size <= 0:
            return mp.mpf(0) if mean == 0 and size > 0 else mp.nan
        with working_digits(digits + _spare_digits(values)):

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
