"""Directed rewrites. Each keeps the value of the expression."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import sympy as sp

from .algebra import is_positive
from .arrays import Tensor, open_array
from .budget import spend
from .expectation import Expect, is_random
from .indices import (
    Delta,
    Entry,
    Index,
    _with_args,
    canonical_order,
    entry_indices,
    free_indices,
    map_children,
    split_product,
    substitute,
    variable_of,
)
from .matrices import Inverse, LogDet
from .powers import merge_exponentials, power
from .reductions import Product, Total
from .special import logbeta
from .symbols import Variable, variables

_HIGHEST_EXPANDED_POWER = 4
# Brackets within brackets multiply out to exponentially many terms, and a quadratic form does not.
_MOST_TERMS, _MOST_QUADRATIC_TERMS = 128, 4096

Predicate = Callable[[sp.Expr], bool]


def holds(*wanted: Variable) -> Predicate:
    """A test for expressions that hold any of these variables."""
    chosen = frozenset(wanted)
    return lambda expr: not variables(expr).isdisjoint(chosen)


@lru_cache(maxsize=50_000)
def degree(expr: sp.Expr, unknowns: frozenset[Variable]) -> float:
    """The degree of a polynomial in the entries of these variables. Infinite if it is none."""
    if unknowns.isdisjoint(variables(expr)):
        return 0
    if variable_of(expr) is not None:
        return 1
    if expr.is_Add or expr.is_Mul:
        return (max if expr.is_Add else sum)(degree(arg, unknowns) for arg in expr.args)
    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return int(expr.exp) * degree(expr.base, unknowns)
    return degree(expr.body, unknowns) if isinstance(expr, Total) else math.inf


def replace_entries(expr: sp.Expr, variable: Variable, value: Callable[..., sp.Expr]) -> sp.Expr:
    """Put `value(*indices)` in the place of each entry of `variable`."""

    def rule(part: sp.Expr) -> sp.Expr:
        if variable not in variables(part):
            return part
        if part == variable and variable.axes:  # passed whole to a function
            indices, _ = open_array(variable)
            return Tensor(value(*indices), *indices)
        at = entry_indices(part, variable)
        return map_children(part, rule) if at is None else sp.S(value(*at))

    return rule(expr)


def put_in(expr: sp.Expr, values: Mapping[Variable, sp.Expr | Callable[..., sp.Expr]]) -> sp.Expr:
    """`expr`, with these values in the place of their variables, one after another.

    A value is an array, one number for all entries, or a function from indices to the entry there.
    """
    for variable, value in values.items():
        is_function = callable(value) and not isinstance(value, sp.Expr)
        entry = value if is_function else lambda *at, array=value: entry_of(array, at)
        expr = replace_entries(expr, variable, entry)
    return expr


def entry_of(array: sp.Expr, at: Sequence[sp.Expr]) -> sp.Expr:
    """Unlike `entry_at`, it takes numbers and repeated indices, and does not broadcast."""
    if not at or isinstance(array, sp.Number):
        return array
    if isinstance(array, Variable) and array.states is None:
        return Entry(array, *at)
    own, body = opened(array)
    return substitute(body, dict(zip(own, at, strict=True)))


def opened(array: sp.Expr) -> tuple[tuple[Index, ...], sp.Expr]:
    """As `open_array`, for a derived array, which may be larger than a declared one."""
    return array.open() if isinstance(array, Tensor) else open_array(array)


def renamer(names: Mapping[Any, Any]) -> Callable[[sp.Expr], sp.Expr]:
    """It puts in variables of the same kinds and order, so that nothing is re-evaluated.

    Parts that several expressions have in common are rebuilt once.
    """
    old = frozenset(names)

    @cache
    def visit(part: sp.Expr) -> sp.Expr:
        if variables(part).isdisjoint(old):
            return part
        return names[part] if part in old else _with_args(part, list(map(visit, part.args)))

    return visit


def replace_parts(expr: sp.Expr, kind: type, rule: Callable[[sp.Expr], sp.Expr]) -> sp.Expr:
    """Apply `rule` to each outermost part of this type. It sees only fresh free indices."""

    def visit(part: sp.Expr) -> sp.Expr:
        if isinstance(part, kind):
            return rule(part)
        return map_children(part, visit) if part.has(kind) else part

    return visit(expr)


def at_state(expr: sp.Expr, node: Variable, state: sp.Expr) -> sp.Expr:
    """`expr` where a categorical node is in this state."""
    return replace_entries(expr, node, lambda index: Delta(index, state))


def entries_of(expr: sp.Expr, variable: Variable) -> Iterator[sp.Expr]:
    """Each use of `variable` in `expr`, with whatever bound indices it has there."""
    if entry_indices(expr, variable) is not None:
        yield expr
    elif variable in variables(expr):
        for arg in expr.args:
            yield from entries_of(arg, variable)


class Choice(NamedTuple):
    """A categorical variable, or the entry `at` of an array of them."""

    variable: Variable
    at: tuple[sp.Expr, ...]

    def indicator(self, state: sp.Expr) -> sp.Expr:
        """1 where it is in this state, else 0."""
        return Entry(self.variable, *self.at, state)

    def in_state(self, expr: sp.Expr, state: sp.Expr) -> sp.Expr:
        """`expr`, wherever the indicator is 1. The array's other entries stay as they are."""

        def value(*at: sp.Expr) -> sp.Expr:
            return Delta(at[-1], state) if at[:-1] == self.at else Entry(self.variable, *at)

        return replace_entries(expr, self.variable, value)


def choices(*exprs: sp.Expr) -> list[Choice]:
    """What these expressions can be split on. An entry z_m inside a sum over m is not listed."""
    found = {
        Choice(variable, use.indices[:-1])
        for expr in exprs
        for variable in variables(expr)
        if variable.states is not None
        for use in entries_of(expr, variable)
        if all(index.is_fresh for at in use.indices[:-1] for index in free_indices(at))
    }
    return sorted(found, key=lambda choice: tuple(map(canonical_order, choice.indicator(0).args)))


def split_logs(expr: sp.Expr) -> sp.Expr:
    """Write the logarithm of a product or power of positive factors as a sum."""
    if not expr.has(sp.log, LogDet, logbeta):
        return expr
    expr = map_children(expr, split_logs)
    if isinstance(expr, logbeta):
        return expr.by_loggamma()
    if isinstance(expr, sp.log):
        return logarithm(expr.args[0])
    if isinstance(expr, LogDet):
        bound, body = expr.open()
        factors = sp.Mul.make_args(body)
        scale = sp.Mul(*(f for f in factors if free_indices(f).isdisjoint(bound) and f.is_positive))
        if scale != 1:
            return bound[0].size * logarithm(scale) + split_logs(LogDet(body / scale, *bound))
        if isinstance(body, Inverse) and set(body.outer) == set(bound):
            return -split_logs(LogDet(body.at(*bound), *bound))
    return expr


def logarithm(x: sp.Expr) -> sp.Expr:
    """log x, as a sum where x is a product or a power of positive factors."""
    if x.is_Mul:
        sure = [f for f in x.args if is_positive(f.base if f.is_Pow else f) or is_positive(f)]
        if sure:
            rest = sp.Mul(*(factor for factor in x.args if factor not in sure))
            return sp.Add(*map(logarithm, (*sure, rest)))
    if isinstance(x, sp.exp):
        return x.args[0]
    if x.is_Pow and is_positive(x.base):
        return x.exp * logarithm(x.base)
    if isinstance(x, Product) and x.is_positive:
        bound, body = x.open()
        return Total(logarithm(body), *bound)
    if x.is_Rational and x.is_positive and max(x.p, x.q) < 10**9:
        return sp.Add(*(n * sp.log(prime) for prime, n in sp.factorrat(x).items()))
    return sp.log(x)


class Term(NamedTuple):
    """Σ over `indices` of `inner` times `outer`."""

    indices: tuple[Index, ...]
    inner: sp.Expr
    outer: sp.Expr

    def total(self) -> sp.Expr:
        return Total(self.inner * self.outer, *self.indices)


def separate(expr: sp.Expr, chosen: Predicate) -> list[Term]:
    """Expand just enough to write `expr` as a sum of (chosen part) times (the rest).

    A factor that will not split, such as |y - Wz|, goes whole into the inner part. So do
    brackets that would multiply out to too many terms.
    """
    spend()
    if not chosen(expr):
        return [Term((), sp.S.One, expr)]
    if (expr.is_Mul or expr.is_Pow) and not _expansion(expr, chosen).is_affordable:
        return [Term((), *split_product(expr, chosen))]
    if expr.is_Add:
        parts = [part for term in expr.args for part in separate(term, chosen)]
        # The rest stays one bracket: its terms may be large and nearly cancel.
        rest = sp.Add(*(part.total() for part in parts if part.inner == 1))
        terms = [part for part in parts if part.inner != 1]
        return terms + ([Term((), sp.S.One, rest)] if rest != 0 else [])
    if expr.is_Mul:
        return _multiply(separate(factor, chosen) for factor in expr.args)
    if expr.is_Pow:
        base, exponent = expr.args
        if _is_expanded(expr):
            return _multiply(separate(base, chosen) for _ in range(exponent))
        if base.is_Mul and all(factor.is_nonnegative for factor in base.args):
            raised = [power(factor, exponent) for factor in base.args]
            return _multiply(separate(factor, chosen) for factor in raised)
    if isinstance(expr, Total):
        bound, body = expr.open()
        return [term._replace(indices=bound + term.indices) for term in separate(body, chosen)]
    if isinstance(expr, Expect):
        terms = separate(expr.body, chosen)
        if not any(is_random(term.inner) for term in terms):
            return [term._replace(outer=Expect(term.outer, expr.scope)) for term in terms]
    if isinstance(expr, sp.sin | sp.cos):
        angle = sp.Add(*filter(chosen, sp.Add.make_args(expr.args[0])))
        if (rest := expr.args[0] - angle) != 0:
            cos, sin = sp.cos(angle), sp.sin(angle)
            if isinstance(expr, sp.cos):
                return separate(cos * sp.cos(rest) - sin * sp.sin(rest), chosen)
            return separate(sin * sp.cos(rest) + cos * sp.sin(rest), chosen)
    return [Term((), expr, sp.S.One)]


def _is_expanded(expr: sp.Expr) -> bool:
    return bool(expr.is_Pow and expr.exp.is_Integer and 1 < expr.exp <= _HIGHEST_EXPANDED_POWER)


class _Expansion(NamedTuple):
    """How many terms an expression multiplies out to, and how many brackets meet in one."""

    terms: int = 1
    brackets: int = 0

    @classmethod
    def of_sum(cls, parts: list["_Expansion"]) -> "_Expansion":
        return cls(sum(part.terms for part in parts), max(1, *(part.brackets for part in parts)))

    @classmethod
    def of_product(cls, parts: list["_Expansion"]) -> "_Expansion":
        terms = min(math.prod(part.terms for part in parts), _MOST_QUADRATIC_TERMS + 1)
        return cls(terms, sum(part.brackets for part in parts))

    @property
    def is_affordable(self) -> bool:
        most = _MOST_QUADRATIC_TERMS if self.brackets == 2 else _MOST_TERMS
        return self.brackets < 2 or self.terms <= most


def _expansion(whole: sp.Expr, chosen: Predicate) -> _Expansion:
    """What `separate` would make of an expression."""

    @cache
    def size(expr: sp.Expr) -> _Expansion:
        if expr.is_Mul:
            return _Expansion.of_product([size(arg) for arg in expr.args if chosen(arg)])
        if expr.is_Add and (parts := [size(arg) for arg in expr.args if chosen(arg)]):
            return _Expansion.of_sum(parts + [_Expansion()] * (len(parts) < len(expr.args)))
        if _is_expanded(expr):
            return _Expansion.of_product([size(expr.base)] * int(expr.exp))
        if isinstance(expr, sp.sin | sp.cos) and not all(map(chosen, sp.Add.make_args(*expr.args))):
            return _Expansion(2, 1)
        return size(expr.body) if isinstance(expr, Total | Expect) else _Expansion()

    return size(whole)


@lru_cache(maxsize=200_000)
def _full_expansion(expr: sp.Expr) -> _Expansion:
    """What `multiply_out` would make of `expr`."""
    if expr.is_Add or expr.is_Mul:
        combine = _Expansion.of_sum if expr.is_Add else _Expansion.of_product
        return combine(list(map(_full_expansion, expr.args)))
    return _full_expansion(expr.body) if isinstance(expr, Total) else _Expansion()


def _multiply(factors: Iterable[list[Term]]) -> list[Term]:
    sums = list(factors)
    spend(math.prod(map(len, sums)) * len(sums))
    return [
        Term(
            sum((term.indices for term in choice), ()),
            sp.Mul(*(term.inner for term in choice)),
            sp.Mul(*(term.outer for term in choice)),
        )
        for choice in itertools.product(*sums)
    ]


def multiply_out(expr: sp.Expr) -> sp.Expr:
    """Distribute products over sums, through Σ, so that equal terms meet.

    Powers stay, and so do brackets that would multiply out to too many terms.
    """
    if expr.is_Add:
        return sp.Add(*map(multiply_out, expr.args))
    if not (size := _full_expansion(expr)).brackets or not size.is_affordable:
        return merge_exponentials(expr)
    if isinstance(expr, Total):
        bound, body = expr.open()
        return _distribute(Total(multiply_out(body), *bound))
    return _distribute(sp.Mul(*map(multiply_out, expr.args)))


def _distribute(expr: sp.Expr) -> sp.Expr:
    terms = []
    for term in sp.Add.make_args(expr):
        for choice in itertools.product(*map(sp.Add.make_args, sp.Mul.make_args(term))):
            spend(len(choice))
            terms.append(merge_exponentials(sp.Mul(*choice)))
    return sp.Add(*terms)
