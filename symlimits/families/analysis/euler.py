"""Entropies of densities that a change of variable turns into one of Euler's integrals.

With s = r t^q, the density t^(c-1) k(s) makes s a gamma variable if k = exp(-s), a beta variable
if k = (1 - s)^d, and the odds of a beta variable if k = (1 + s)^d. The means of log s and log k
follow by differentiating the gamma and beta functions.
"""

from collections.abc import Iterator
from dataclasses import replace

import sympy as sp

from ...expressions.special import digamma
from .density import Density, Support


def entropy_by_euler(density: Density) -> sp.Expr | None:
    """Tries each change of variable, and gives None if none leads to one of Euler's integrals."""
    if density.support.discrete:
        return None
    t = sp.Dummy("t", positive=True)
    for place, end, extra_power in _charts(density, t):
        chart = replace(density, x=t, support=Support(sp.S.Zero, end))
        log_p = density.log_p.xreplace({density.x: place})
        log_p = log_p.rewrite(sp.cosh, sp.exp).replace(sp.log, lambda a: sp.log(_product(a, t)))
        mean = _mean(chart.split_logs(log_p), t, end, extra_power)
        if mean is not None:
            return -mean
    return None


def _product(arg: sp.Expr, t: sp.Symbol) -> sp.Expr:
    """Clear the denominators of a sum such as t + 1/t, which has no constant term."""
    return sp.together(arg) if arg.is_Add and all(term.has(t) for term in arg.args) else arg


def _charts(density: Density, t: sp.Symbol) -> Iterator[tuple[sp.Expr, sp.Expr, int]]:
    """Lists substitutions: x as a function of t, the end of t, and the power of t in dx/dt."""
    low, high, x = density.support.low, density.support.high, density.x
    even = low == -high and density.log_p.xreplace({x: t}) == density.log_p.xreplace({x: -t})
    if even:
        yield t, high, 0
    if low.is_infinite and high.is_infinite:
        yield sp.log(t), sp.oo, -1
    elif low.is_infinite:
        yield high - t, sp.oo, 0
    else:
        yield low + t, high - low, 0


def _mean(log_p: sp.Expr, t: sp.Symbol, end: sp.Expr, extra_power: int) -> sp.Expr | None:
    """E[log p], if log p is a constant plus multiples of log t and of one kernel's log."""
    terms: dict[sp.Expr, sp.Expr] = {}
    for term in _terms(log_p, t):
        coefficient, statistic = term.as_independent(t, as_Add=False)
        statistic = sp.powsimp(statistic)
        terms[statistic] = terms.get(statistic, 0) + coefficient
    constant, power = terms.pop(sp.S.One, 0), terms.pop(sp.log(t), 0)
    if len(terms) != 1:
        return None
    [(statistic, weight)] = terms.items()
    offset, monomial = sp.S.One, statistic
    if logarithmic := isinstance(statistic, sp.log):
        offset, monomial = sp.expand_mul(statistic.args[0]).as_independent(t, as_Add=True)
    r, q = monomial.as_coeff_exponent(t)
    if r.has(t) or q == 0 or offset == 0:
        return None
    a = sp.cancel((power + extra_power + 1) / q)
    r = r / offset
    if not logarithmic and end.is_infinite:
        r, log_s, log_kernel = -weight * r, digamma(a), -a
    elif logarithmic and end.is_infinite:
        total = sp.expand(-weight)
        b = sp.expand(total - a)
        log_s = digamma(a) - digamma(b)
        log_kernel = weight * (sp.log(offset) + digamma(total) - digamma(b))
    elif logarithmic and sp.expand(r * end**q + 1) == 0:
        b = sp.expand(weight + 1)
        r, log_s = -r, digamma(a) - digamma(a + b)
        log_kernel = weight * (sp.log(offset) + digamma(b) - digamma(a + b))
    else:
        return None
    return constant + power * (log_s - sp.log(r)) / q + log_kernel


def _terms(expr: sp.Expr, t: sp.Symbol) -> Iterator[sp.Expr]:
    """Distribute constant factors over sums, and leave the insides of functions alone."""
    for term in sp.Add.make_args(expr):
        coefficient, rest = term.as_independent(t, as_Add=False)
        if rest.is_Add:
            yield from (coefficient * part for part in _terms(rest, t))
        elif rest.is_Pow:
            yield coefficient * sp.expand_power_base(rest, deep=False)
        else:
            yield term
