"""The entropies of the families of counts, which are series."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from typing import Any, ClassVar

import sympy as sp
from mpmath import mpf

from ..expressions.precision import mp, working_digits
from ..lowering import Lowerer, Value
from .entropy_node import EntropySource

Library = Any  # sympy or mpmath, in both of which one formula is evaluated
Number = sp.Expr | mpf


@dataclass(frozen=True)
class CountSeries(EntropySource):
    """The mean of `summand` over a count. Each backend sums it in the function named `helper`."""

    helper: ClassVar[str]
    log_mass: ClassVar[Callable]  # log p(k), given a library, k and the arguments
    moments: ClassVar[Callable]  # the mean, the variance and the last count, given the arguments

    def summand(self, library: Library, log_p: Number, k: Number, *args: Number) -> Number:
        return -log_p

    def definition(self, variable: str, *args: sp.Expr) -> sp.Expr:
        k = sp.Symbol(variable, integer=True, nonnegative=True)
        log_p, (_, _, last) = self.log_mass(sp, k, *args), self.moments(*args)
        return sp.Sum(sp.exp(log_p) * self.summand(sp, log_p, k, *args), (k, 0, last))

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
                    if not 0 <= k <= last or (log_p := self.log_mass(mp, k, *values)) < negligible:
                        break
                    total += mp.exp(log_p) * self.summand(mp, log_p, k, *values)
            return total * stride


def _spare_digits(values: tuple) -> int:
    """The digits that cancel where an argument is large, or is close to 0 or to 1."""
    return 10 + sum(max(abs(mp.mag(x or 1)) for x in (v, 1 - v)) // 3 for v in values)


class PoissonEntropy(CountSeries):
    name = "Poisson"
    domains = ("positive",)
    helper = "poisson_entropy"

    @staticmethod
    def log_mass(library: Library, k: Number, rate: Number) -> Number:
        return k * library.log(rate) - rate - library.loggamma(k + 1)

    def moments(self, rate: Number) -> tuple[Number, Number, Number]:
        return rate, rate, mp.inf


class BinomialEntropy(CountSeries):
    name = "Binomial"
    domains = ("positive", "unit")
    helper = "binomial_entropy"

    def log_mass(self, library: Library, k: Number, n: Number, p: Number) -> Number:
        ways = library.loggamma(n + 1) - library.loggamma(k + 1) - library.loggamma(n - k + 1)
        return ways + k * library.log(p) + (n - k) * library.log(1 - p)

    def moments(self, n: Number, p: Number) -> tuple[Number, Number, Number]:
        return n * p, n * p * (1 - p), n


class MultinomialShare(BinomialEntropy):
    """What an outcome of probability p adds to the entropy of a multinomial with n trials."""

    name = "Multinomial"
    helper = "multinomial_share"

    def summand(self, library: Library, log_p: Number, k: Number, *args: Number) -> Number:
        """A multinomial is a product of Poisson distributions, given their sum."""
        (n, p), log_poisson = args, PoissonEntropy.log_mass
        return p * log_poisson(library, n, n) - log_poisson(library, k, n * p)


class NegativeBinomialEntropy(CountSeries):
    name = "NegativeBinomial"
    domains = ("positive", "positive")
    helper = "negative_binomial_entropy"

    def log_mass(self, library: Library, k: Number, mean: Number, size: Number) -> Number:
        ways = library.loggamma(k + size) - library.loggamma(size) - library.loggamma(k + 1)
        return ways - k * library.log(1 + size / mean) - size * library.log(1 + mean / size)

    def moments(self, mean: Number, size: Number) -> tuple[Number, Number, Number]:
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
