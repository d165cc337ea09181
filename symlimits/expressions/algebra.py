"""sympy's polynomial routines, run only on what they can finish. Else the expression stays.

To them exp(u/10¹²) beside exp(u) is a polynomial of degree 10¹², and they multiply out every power.
So such numbers go behind symbols first, and the size of the expansion is reckoned before it starts.
"""

import math
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

import sympy as sp
from sympy.functions.elementary.hyperbolic import HyperbolicFunction
from sympy.functions.elementary.trigonometric import TrigonometricFunction

from .budget import spend, tree_size, within_budget
from .indices import Entry, Formula, canonical_order
from .powers import complexity, replaced
from .symbols import Variable

_HIGHEST_DEGREE, _LARGEST_FACTOR = 12, 100_000
_MOST_TERMS, _MOST_NODES, _LARGEST_SIGNED = 400, 2_000, 100
_MOST_SIMPLIFIED_NODES, _DEEPEST_SIMPLIFIED = 200, 3
_OF_A_MULTIPLE = (sp.exp, TrigonometricFunction, HyperbolicFunction)  # f(n x) has degree n


class Unknown(sp.Dummy):
    """A plain symbol to calculate with. To sign 1 - t¹⁰⁰⁰⁰⁰⁰, sympy would seek all its roots."""

    def _eval_is_polynomial(self, symbols: set[sp.Symbol]) -> bool | None:
        return None if self in symbols and self.is_nonnegative else True


def is_positive(expr: sp.Expr) -> bool:
    """Whether it is provably so. sympy alone does not know that a probability is below 1."""
    if expr.is_positive or tree_size(expr) > _LARGEST_SIGNED:
        return bool(expr.is_positive)
    units = (e for e in expr.atoms(Entry, Variable) if not getattr(e, "shape", ()))
    odds = {e: 1 / (1 + Unknown(positive=True)) for e in units if _domain(e) == "unit"}
    return bool(odds and factor(expr.xreplace(odds)).is_positive)


def _domain(entry: sp.Expr) -> str:
    return (entry.base if isinstance(entry, Entry) else entry).domain


def in_unknowns(expr: sp.Expr) -> tuple[sp.Expr, dict[sp.Expr, sp.Expr]]:
    """`expr` with a plain symbol for each of our own nodes, and the way back."""
    leaves = sorted(expr.atoms(Formula, Variable), key=canonical_order)
    plain = {leaf: Unknown(real=True, positive=leaf.is_positive) for leaf in leaves}
    return expr.xreplace(plain), {symbol: leaf for leaf, symbol in plain.items()}


def cancel(expr: sp.Expr) -> sp.Expr:
    return _or_unchanged(sp.cancel, expr)


def factor(expr: sp.Expr) -> sp.Expr:
    return _or_unchanged(sp.factor, expr)


def simplify(expr: sp.Expr) -> sp.Expr:
    """It simplifies each argument anew for each rule that it tries, so depth counts as well."""
    if tree_size(expr) > _MOST_SIMPLIFIED_NODES or _nesting(expr) > _DEEPEST_SIMPLIFIED:
        return expr
    numbers = sorted(expr.atoms(sp.Rational))
    hide = _Symbols()
    # Over a common denominator n, each log x becomes log xⁿ.
    common = math.lcm(*(number.q for number in numbers))
    wild = any(abs(number) * common > _LARGEST_FACTOR for number in [sp.S.One, *numbers])
    plain = expr.xreplace({number: hide(number) for number in numbers}) if wild else expr
    simple = _or_unchanged(lambda e: sp.expand_log(sp.simplify(e, doit=False)), plain)
    return replaced(simple, hide.units)


def factor_terms(expr: sp.Expr) -> sp.Expr:
    """It expands nothing, but it does take numbers out of powers, and sorts at every level."""
    if tree_size(expr) > _MOST_SIMPLIFIED_NODES:
        return expr
    plain, back = hide_degrees(expr)
    spend(tree_size(expr))
    return replaced(sp.factor_terms(plain), back)


def _or_unchanged(routine: Callable[[sp.Expr], sp.Expr], expr: sp.Expr) -> sp.Expr:
    found = on_polynomials(lambda plain: [routine(plain)], expr)
    return expr if found is None else found[0]


def on_polynomials(routine: Callable[..., Any], *exprs: sp.Expr) -> list[sp.Expr] | None:
    """The list that `routine(*exprs)` gives, or None if that would take long."""
    whole = sp.Tuple(*exprs)
    if tree_size(whole) > _MOST_NODES:
        return None
    plain, back = hide_degrees(whole)
    if (terms := max(max(_terms(expr)) for expr in plain)) > _MOST_TERMS:
        return None
    spend(10 * terms + 5 * tree_size(whole))
    found = within_budget(lambda: routine(*plain), 1_000_000)
    return None if found is None else [replaced(sp.S(expr), back) for expr in found]


class _Symbols:
    """Puts a symbol in the place of a term's coefficient, unless that is a simple number."""

    def __init__(self) -> None:
        self.units: dict[sp.Expr, sp.Expr] = {}

    def __call__(self, term: sp.Expr) -> sp.Expr:
        number, rest = term.as_coeff_Mul()
        if not number.is_Rational or complexity(number) <= _HIGHEST_DEGREE:
            return term
        for symbol, unit in self.units.items():  # exp(200 u) stays the square of exp(100 u)
            if complexity(number / unit) <= _HIGHEST_DEGREE:
                return number / unit * symbol * rest
        symbol = Unknown(positive=True, integer=number.is_integer or None)
        self.units[symbol] = abs(number)
        return sp.sign(number) * symbol * rest


def hide_degrees(expr: Any) -> tuple[Any, dict[sp.Expr, sp.Expr]]:
    """`expr` with a symbol for each number that would be a high degree, and the way back."""
    hidden = _Symbols()

    def in_terms(total: sp.Expr) -> sp.Expr:
        return sp.Add(*map(hidden, sp.Add.make_args(total)))

    @cache
    def visit(part: Any) -> Any:
        args = list(map(visit, part.args))
        if part.is_Pow:
            args[1] = in_terms(args[1])
        elif isinstance(part, _OF_A_MULTIPLE):
            args[0] = in_terms(args[0])
        elif part.is_Mul and any(isinstance(arg, sp.log) for arg in args):  # n log x is log xⁿ
            args[0] = hidden(args[0])
        return part if tuple(args) == part.args else part.func(*args)

    return visit(expr), hidden.units


@lru_cache(maxsize=50_000)
def _terms(expr: sp.Basic) -> tuple[float, float]:
    """Bounds on the terms above and below the line, when all is multiplied out over one line."""
    parts = list(map(_terms, expr.args))
    if any(max(part) > _MOST_TERMS for part in parts):
        return math.inf, math.inf
    if expr.is_Add:
        # Terms with the same denominator do not multiply each other.
        own = {_brackets_below(arg): part[1] for arg, part in zip(expr.args, parts, strict=True)}
        below = math.prod(own.values())
        return sum(top * below // bottom for top, bottom in parts), below
    if expr.is_Mul:
        return math.prod(top for top, _ in parts), math.prod(bottom for _, bottom in parts)
    if expr.is_Pow and (number := expr.exp.as_coeff_Add()[0]).is_Rational:
        n = int(abs(number))
        top, bottom = (math.comb(int(count) + n - 1, n) for count in parts[0])
        return (top, bottom) if number > 0 else (bottom, top)
    return 1, 1


def _brackets_below(term: sp.Expr) -> frozenset[sp.Expr]:
    return frozenset(part for part in sp.Mul.make_args(term) if _terms(part)[1] > 1)


@lru_cache(maxsize=50_000)
def _nesting(expr: sp.Basic) -> int:
    return isinstance(expr, sp.Function) + max(map(_nesting, expr.args), default=0)
