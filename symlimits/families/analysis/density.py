"""A scalar log density, with its support and its parameters' domains."""

from dataclasses import dataclass

import sympy as sp

DOMAINS = ("real", "positive", "unit")


@dataclass(frozen=True)
class Interval:
    """The reals between two ends, or the integers between them, ends included."""

    low: sp.Expr
    high: sp.Expr
    discrete: bool = False
    periodic: bool = False


def named_intervals() -> dict[str, Interval]:
    zero, one = sp.S.Zero, sp.S.One
    return {
        "real": Interval(-sp.oo, sp.oo),
        "positive": Interval(zero, sp.oo),
        "unit": Interval(zero, one),
        "circle": Interval(-sp.pi, sp.pi, periodic=True),
        "binary": Interval(zero, one, discrete=True),
        "count": Interval(zero, sp.oo, discrete=True),
        "positive_count": Interval(one, sp.oo, discrete=True),
    }


def parameter(name: str, domain: str) -> sp.Symbol:
    return sp.Symbol(name, real=True) if domain == "real" else sp.Symbol(name, positive=True)


def variable(name: str, support: Interval) -> sp.Symbol:
    """Never an integer to sympy: the tail of a sum is taken as an integral."""
    if support.low.is_positive or (support.low.is_nonnegative and not support.discrete):
        return sp.Symbol(name, positive=True)
    return sp.Symbol(name, nonnegative=True) if support.discrete else sp.Symbol(name, real=True)


@dataclass(frozen=True)
class Density:
    log_p: sp.Expr
    x: sp.Symbol
    support: Interval
    params: tuple[sp.Symbol, ...]
    domains: tuple[str, ...]

    def is_positive(self, expr: sp.Expr) -> bool:
        """Whether `expr` is provably positive inside the support, for all parameters."""
        if expr.is_positive:
            return True
        low, high = self.support.low, self.support.high
        t = sp.Dummy(positive=True)
        if self.support.discrete:
            ends = [end for end in (low, high) if end.is_finite and expr.has(self.x)]
            if not all(self.is_positive(expr.xreplace({self.x: end})) for end in ends):
                return False
        if low.is_infinite:
            inside = self.x if high.is_infinite else high - t
        else:
            inside = low + t if high.is_infinite else low + (high - low) * t / (1 + t)
        expr = expr.xreplace({self.x: inside})
        # Only parameters that leave the support non-empty count.
        for end, other, sign in ((high, low, 1), (low, high, -1)):
            if end.is_Symbol and other.is_finite and not (high - low).is_positive:
                expr = expr.xreplace({end: other + sign * sp.Dummy(positive=True)})
                break
        for param, domain in zip(self.params, self.domains, strict=True):
            if domain == "unit":
                expr = expr.xreplace({param: 1 / (1 + sp.Dummy(positive=True))})
        return bool(expr.is_positive or sp.factor(expr, deep=True).is_positive)
