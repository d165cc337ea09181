"""The order of terms and factors, and the coefficients that an author would pull out."""

import math
from functools import lru_cache

import sympy as sp

from .. import expressions as ex
from ..expressions import Dim, Entry, Expect, Index, LogDet, Product, Total, Updated, variables
from ..expressions.special import logbeta, loggamma
from . import algebra as al
from .notation import Dot, InOrder, New, Notation, Partial
from .sums import RowSum, UnderQ

NUMBER, CONSTANT, SIZE, INDICATOR, NAME, SHORT_SUM = range(6)
FENCED, BRACKET, FUNCTION, ARRAY, BIG, DERIVATIVE = range(6, 12)


def place(factor: sp.Expr) -> int:
    """Where a factor stands in a product. What reaches to the right stands last."""
    if factor.is_Number:
        return NUMBER
    if factor.is_Pow:
        inner = place(factor.base)
        return FENCED if inner in (SHORT_SUM, BRACKET, BIG) else max(inner, CONSTANT)
    if factor.is_NumberSymbol:
        return CONSTANT
    if isinstance(factor, Dim):
        return SIZE
    if isinstance(factor, Partial | Dot):  # it would seem to act on what follows
        return DERIVATIVE
    if isinstance(factor, RowSum) and factor.body == 1:
        return SIZE
    if isinstance(factor, Total | Product | al.Over | RowSum):
        return BIG
    if al.is_array(factor):
        return ARRAY
    if isinstance(factor, al.Picked):
        return max(map(place, sp.Mul.make_args(factor.args[0])))
    if isinstance(factor, Entry):
        return NAME if factor.base.states is None else INDICATOR
    if factor.is_Atom or isinstance(factor, Index | Updated | New):
        return NAME
    if isinstance(factor, InOrder):
        return DERIVATIVE if factor.has(Partial) else BRACKET
    if factor.is_Add:
        return SHORT_SUM if _is_short(factor) else BRACKET
    if isinstance(factor, Expect | UnderQ | sp.Abs | al.Norm | al.Inner | ex.Maximum):
        return FENCED
    return FUNCTION


def _is_short(total: sp.Expr) -> bool:
    factors = [factor for term in total.args for factor in sp.Mul.make_args(term)]
    return len(total.args) <= 3 and all(place(f) <= NAME and not f.is_Pow for f in factors)


def factor_order(factor: sp.Expr) -> tuple[object, ...]:
    base = factor.base if factor.is_Pow else factor
    return place(factor), base is sp.E, ex.is_random(base), _spelling(base)


@lru_cache(maxsize=20_000)
def _spelling(expr: sp.Basic) -> tuple[str, ...]:
    """A key that does not depend on hashes or on the labels of indices."""
    if isinstance(expr, Index):
        return ()
    if isinstance(expr, sp.Symbol | Notation):
        return (getattr(expr, "name", None) or expr.text,)
    args = expr.args[:1] if isinstance(expr, ex.Binder) else expr.args
    parts = list(map(_spelling, args))
    return sum(sorted(parts) if expr.is_Add or expr.is_Mul else parts, ())


def pull_content(total: sp.Expr) -> tuple[sp.Rational, sp.Expr]:
    """1/2 - T/2 is -1/2 times T - 1."""
    numbers = [term.as_coeff_Mul(rational=True)[0] for term in total.args]
    content = sp.S.One
    if len({number.q for number in numbers}) == 1:
        content = sp.Rational(math.gcd(*(number.p for number in numbers)), numbers[0].q)
    sizes = [n for n, term in zip(numbers, total.args, strict=True) if not term.is_Number]
    if all(n < 0 for n in (sizes if _is_size(total) else numbers)):
        content = -content
    return content, total if content == 1 else sp.Add(*(term / content for term in total.args))


def _is_size(expr: sp.Expr) -> bool:
    if expr.is_Add or expr.is_Mul:
        return all(map(_is_size, expr.args))
    return expr.is_Rational or isinstance(expr, Dim)


def split_product(*parts: sp.Expr) -> tuple[sp.Expr, list[sp.Expr]]:
    """The number in front, and the other factors in order."""
    number, factors = sp.S.One, []
    waiting = list(parts)
    while waiting:
        factor = waiting.pop(0)
        if factor.is_Mul:
            waiting += factor.args
        elif factor.is_Rational or factor.is_Float:
            number *= factor
        elif factor.is_Add:
            content, rest = pull_content(factor)
            number *= content
            factors.append(rest)
        else:
            factors.append(factor)
    return number, sorted(factors, key=factor_order)


def ordered_terms(total: sp.Expr) -> list[sp.Expr]:
    """The terms of a sum, those that differ only in sizes taken together."""
    groups: dict[tuple[sp.Expr, ...], list[sp.Expr]] = {}
    for term in total.args:
        rest = tuple(f for f in sp.Mul.make_args(term) if not _is_size(f))
        key = rest if not rest or term.has(*_LOGS, Expect) else (term,)
        groups.setdefault(key, []).append(term)
    if () in groups and sp.expand(sp.Add(*groups[()])).is_Add:
        groups.update({(term,): [term] for term in groups.pop(())})
    terms = []
    for rest, group in groups.items():
        terms.append(group[0] if len(group) == 1 else _together(group, rest))
    if sum(term.has(*_LOGS) and bool(_sizes(term)) for term in terms) > 1:
        return sorted(terms, key=_order_of_entropies)
    simple = all(place(term.as_coeff_Mul()[1]) <= NAME and not term.is_Pow for term in terms)
    return sorted(terms, key=lambda term: _order_of_terms(term, simple))


def _together(group: list[sp.Expr], rest: tuple[sp.Expr, ...]) -> sp.Expr:
    """H + H (T - 1) is H T."""
    sizes = sp.Add(*(sp.Mul(*filter(_is_size, sp.Mul.make_args(term))) for term in group))
    expanded = sp.expand(sizes)
    first = [sizes] if expanded.is_Add else sp.Mul.make_args(expanded)
    return sp.Mul(*first, *rest, evaluate=False)


_LOGS = sp.log, LogDet, logbeta, loggamma


def _sizes(term: sp.Expr) -> list[str]:
    """The dims that count a term: those in front of it, or else those that it sums over."""
    front = [factor for factor in sp.Mul.make_args(term) if _is_size(factor)]
    for parts in (front, [term]):
        if found := {v.name for part in parts for v in variables(part) if isinstance(v, Dim)}:
            return [] if parts is not front and term.has(LogDet) else sorted(found)
    return []


def _order_of_entropies(term: sp.Expr) -> tuple[object, ...]:
    """The terms of one node have the same dims, so they end up side by side."""
    shifted = any(factor.is_Add and _is_size(factor) for factor in sp.Mul.make_args(term))
    measured = isinstance(term, ex.Slot)  # the entropy of q follows Q̄
    return measured, _sizes(term), not shifted, term.has(Expect), _spelling(term)


def _order_of_terms(term: sp.Expr, simple: bool) -> tuple[object, ...]:
    """y - Wz - μ, ν + 1 and 1 + x²."""
    number, factors = split_product(term)
    constant = 0 if factors else 1 if simple else -1
    random = any(isinstance(v, ex.Variable) and v.random for v in variables(term))
    named = any(isinstance(factor, Notation) for factor in factors)
    ridge = any(isinstance(factor, al.Identity | al.Diagonal | al.Ones) for factor in factors)
    return not named, bool(number < 0), constant, not random, ridge, _spelling(term)
