"""Rewrites that keep a formula accurate in floating point at extreme parameters."""

from functools import cache, lru_cache
from itertools import product
from typing import Any

import sympy as sp

from ..expressions import (
    LogSumExp,
    Total,
    fresh,
    map_children,
    multiply_out,
    replace_parts,
    split_logs,
    variables,
)
from ..expressions.precision import mp
from ..expressions.special import (
    Special,
    logbeta,
    loggamma,
    logmultigamma,
    multipolygamma,
    polygamma,
    sigmoid,
    softplus,
)


class loggamma_tail(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        (x,) = args
        return mp.loggamma(x) - (x - 0.5) * mp.log(x) + x - mp.log(2 * mp.pi) / 2


class digamma_tail(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return mp.digamma(*args) - mp.log(*args)


class bessel_scaled(Special):
    is_positive = True

    @staticmethod
    def number(*args: Any) -> Any:
        return mp.besseli(*args) * mp.exp(-args[1])


class bessel_shortfall(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return 1 - mp.besseli(1, *args) / mp.besseli(0, *args)


class xexpx(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return args[0] * mp.exp(args[0])


class logit_entropy(Special):
    @staticmethod
    def number(*args: Any) -> Any:
        return softplus.number(-abs(args[0])) + abs(args[0]) * sigmoid.number(-abs(args[0]))


_TINY = sp.Rational(1, 10**30)
_LOG_GAMMAS, _PSIS = (loggamma, logbeta, logmultigamma), (polygamma, multipolygamma)


def by_gammas(call: sp.Function, guarded: bool = False) -> sp.Expr:
    """log Γ_D(a), or a derivative of it, as a sum over log Γ(a - j/2).

    Beyond its pole log Γ is finite again. If `guarded`, the sum stays infinite there, and its
    derivative all but so, or an equation in it would have false roots.
    """
    *order, a, size = call.args
    j = fresh(size)
    x = a - j / 2
    if order:
        return Total(polygamma(*order, sp.Max(x, _TINY, evaluate=False) if guarded else x), j)
    terms = Total(loggamma(sp.Max(x, 0, evaluate=False) if guarded else x), j)
    return size * (size - 1) * sp.log(sp.pi) / 4 + terms


@lru_cache(maxsize=100_000)
def _kinds(expr: sp.Basic) -> frozenset[type]:
    return frozenset([type(expr)]).union(*map(_kinds, expr.args))


def has_kind(expr: sp.Basic, *kinds: type) -> bool:
    """`expr.has`, which would visit a shared part once for each of its uses."""
    return not _kinds(expr).isdisjoint(kinds)


def allow_infinite_logits(expr: sp.Expr) -> sp.Expr:
    """Write the entropies of logits with functions that have their limits at infinity."""

    @cache
    def visit(part: sp.Expr, function: Any) -> sp.Expr:
        if not has_kind(part, function):
            return part
        factors = list(sp.Mul.make_args(part))
        for call in [factor for factor in factors if isinstance(factor, function)]:
            if (x := call.args[0]) in factors and not x.is_number:
                whole = xexpx(x) if function is sp.exp else softplus(x) - logit_entropy(x)
                return sp.Mul(*(factor for factor in factors if factor not in (call, x)), whole)
        return map_children(part, lambda child: visit(child, function))

    if has_kind(expr, LogSumExp):
        expr = visit(expr, sp.exp)
    if has_kind(expr, softplus) and (changed := visit(expr, sigmoid)) != expr:
        terms = sp.Add.make_args(changed)
        return sp.Add(*(_opened(term) if has_kind(term, logit_entropy) else term for term in terms))
    return expr


def _opened(term: sp.Expr) -> sp.Expr:
    """A product with one level of brackets opened, so that equal terms meet."""
    choices = product(*map(sp.Add.make_args, sp.Mul.make_args(term)))
    return sp.Add(*(sp.Mul(*parts) for parts in choices))


def stabilise(expr: sp.Expr) -> sp.Expr:
    """Take the large parts out of log Γ, ψ and Iₙ, so that they cancel exactly."""
    if has_kind(expr, sp.besseli):
        expr = _cancel_in(expr, (sp.besseli,))
    if has_kind(expr, *_PSIS) and has_kind(expr, *_LOG_GAMMAS):
        expr = _cancel_in(expr, (*_PSIS, *_LOG_GAMMAS))
    return expr


def _cancel_in(expr: sp.Expr, kinds: tuple[type, ...]) -> sp.Expr:
    """A log Γ stays whole if no ψ has any of its variables, since nothing could cancel it."""
    in_psis = set().union(*map(variables, expr.atoms(*_PSIS)))

    @cache
    def split(part: sp.Expr) -> sp.Expr:
        if not has_kind(part, *kinds):
            return part
        if isinstance(part, logbeta):
            return split(part.by_loggamma())
        if isinstance(part, logmultigamma | multipolygamma):
            return split(by_gammas(part))
        x = part.args[-1]
        if isinstance(part, loggamma) and (variables(x) & in_psis or not variables(x)):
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
        if not has_kind(term, *kinds):
            return term
        return multiply_out(replace_parts(split(term), sp.log, split_logs))

    return sp.Add(*map(rewritten, sp.Add.make_args(expr)))
