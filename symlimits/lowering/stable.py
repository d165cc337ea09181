"""Rewrites that keep a formula accurate in floating point at extreme parameters."""

from typing import Any

import mpmath
import sympy as sp

from ..expressions import Total, fresh, map_children, multiply_out, replace_parts, split_logs
from ..expressions.special import (
    Special,
    logbeta,
    loggamma,
    logmultigamma,
    multipolygamma,
    polygamma,
)


class loggamma_tail(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        (x,) = args
        return mpmath.loggamma(x) - (x - 0.5) * mpmath.log(x) + x - mpmath.log(2 * mpmath.pi) / 2


class digamma_tail(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return mpmath.digamma(*args) - mpmath.log(*args)


class bessel_scaled(Special):
    is_positive = True

    @staticmethod
    def number(*args: Any) -> Any:
        return mpmath.besseli(*args) * mpmath.exp(-args[1])


class bessel_shortfall(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return 1 - mpmath.besseli(1, *args) / mpmath.besseli(0, *args)


_GAMMAS = (loggamma, logbeta, polygamma, logmultigamma, multipolygamma)


def by_gammas(call: sp.Function, guarded: bool = False) -> sp.Expr:
    """log Γ_D(a), or a derivative of it, as a sum over log Γ(a - j/2).

    Beyond its pole log Γ is finite again. If `guarded`, the sum stays infinite there.
    """
    *order, a, size = call.args
    j = fresh(size)
    x = a - j / 2
    if order:
        return Total(polygamma(*order, x), j)
    terms = Total(loggamma(sp.Max(x, 0, evaluate=False) if guarded else x), j)
    return size * (size - 1) * sp.log(sp.pi) / 4 + terms


def stabilise(expr: sp.Expr) -> sp.Expr:
    """Take the large parts out of log Γ, ψ and Iₙ, so that they cancel exactly."""
    if expr.has(sp.besseli):
        expr = _cancel_in(expr, (sp.besseli,))
    if expr.has(polygamma, multipolygamma) and expr.has(loggamma, logbeta, logmultigamma):
        expr = _cancel_in(expr, _GAMMAS)
    return expr


def _cancel_in(expr: sp.Expr, kinds: tuple[type, ...]) -> sp.Expr:
    def split(part: sp.Expr) -> sp.Expr:
        if not part.has(*kinds):
            return part
        if isinstance(part, logbeta):
            return split(part.by_loggamma())
        if isinstance(part, logmultigamma | multipolygamma):
            return split(by_gammas(part))
        x = part.args[-1]
        if isinstance(part, loggamma):
            stirling = (x - sp.S.Half) * sp.log(x) - x + sp.log(2 * sp.pi) / 2
            return stirling + loggamma_tail(x)
        if isinstance(part, polygamma) and part.args[0] == 0:
            return sp.log(x) + digamma_tail(x)
        if isinstance(part, sp.besseli):
            if part.args[0] == 1 and any(log.has(sp.besseli) for log in expr.atoms(sp.log)):
                return split(sp.besseli(0, x)) * (1 - bessel_shortfall(x))
            return sp.exp(x) * bessel_scaled(abs(part.args[0]), x)
        return map_children(part, split)

    def rewritten(term: sp.Expr) -> sp.Expr:
        if not term.has(*kinds):
            return term
        return multiply_out(replace_parts(split(term), sp.log, split_logs))

    return sp.Add(*map(rewritten, sp.Add.make_args(expr)))
