"""A scalar log density, with its support and its parameters' domains."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sympy as sp

DOMAINS = ("real", "positive", "unit")


class Support(NamedTuple):
    """The reals between two ends, or the integers between them, ends included."""

    low: sp.Expr
    high: sp.Expr
    discrete: bool = False
    periodic: bool = False


NAMED_SUPPORTS = {
    "real": Support(-sp.oo, sp.oo),
    "positive": Support(sp.S.Zero, sp.oo),
    "unit": Support(sp.S.Zero, sp.S.One),
    "circle": Support(-sp.pi, sp.pi, periodic=True),
    "binary": Support(sp.S.Zero, sp.S.One, discrete=True),
    "count": Support(sp.S.Zero, sp.oo, discrete=True),
    "positive_count": Support(sp.S.One, sp.oo, discrete=True),
}


def variable(name: str, support: Support) -> sp.Symbol:
    """The symbol for x. It is no integer to sympy: the tail of a sum is taken as an integral."""
    if support.low.is_positive or (support.low.is_nonnegative and not support.discrete):
        return sp.Symbol(name, positive=True)
    return sp.Symbol(name, nonnegative=True) if support.discrete else sp.Symbol(name, real=True)


@dataclass(frozen=True)
class Density:
    """log p(x) in plain sympy symbols. `domains` has the domain of each of `params`."""

    log_p: sp.Expr
    x: sp.Symbol
    support: Support
    params: tuple[sp.Symbol, ...]
    domains: tuple[str, ...]

    def place(self, point: Iterable[float], others: Mapping[sp.Symbol, sp.Expr]) -> str:
        """Names values of the parameters, and of other symbols, for an error: " at s = 2"."""
        values = {**others, **dict(zip(self.params, point, strict=True))}
        listed = ", ".join(f"{symbol.name} = {float(x):.6g}" for symbol, x in values.items())
        return f" at {listed}" if listed else ""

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

    def split_logs(self, expr: sp.Expr) -> sp.Expr:
        """Writes the logarithm of a product as a sum, where that is valid inside the support.

        The sum exposes the statistics, and does not overflow where the product would.
        """
        return expr.replace(sp.log, self._log)

    def _log(self, arg: sp.Expr) -> sp.Expr:
        if isinstance(arg, sp.exp):
            return arg.args[0]
        if isinstance(arg, sp.Piecewise):
            return sp.Piecewise(*((self._log(value), test) for value, test in arg.args))
        if arg.is_Pow and self._is_never_negative(arg.base):
            return arg.exp * self._log(arg.base)
        if arg.is_Mul and (sure := list(filter(self._is_never_negative, arg.args))):
            rest = sp.Mul(*(factor for factor in arg.args if factor not in sure))
            return sp.Add(*map(self._log, sure)) + self._log(rest)
        return sp.log(arg)

    def _is_never_negative(self, factor: sp.Expr) -> bool:
        positive = self.is_positive
        if isinstance(factor, sp.Abs | sp.exp):
            return True
        if factor.is_Add and (power := 1 - factor).is_Pow:
            return all(map(positive, (power.base, 1 - power.base, power.exp))) or positive(factor)
        if isinstance(factor, sp.besseli):
            return bool(factor.args[1].is_nonnegative) or positive(factor.args[1])
        return (factor.is_Pow and self._is_never_negative(factor.base)) or positive(factor)
