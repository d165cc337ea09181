"""Gaps and the changes of Q, as linear forms in the scores ∂log p/∂argument of the factors."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Delta,
    Entry,
    NotDifferentiable,
    Param,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    algebra,
    canonical_order,
    derivative,
    differential,
    entry_at,
    free_indices,
    fresh_indices,
    is_random,
    multiply_out,
    open_array,
    shape_of,
    substitute,
    variables,
)
from ...expressions.budget import spend, tree_size, within_steps
from ...expressions.powers import merge_exponentials
from ...graph import Case, Factor
from ..analogy import by_analogy
from .identities import in_scores

Key = tuple[Factor, sp.Expr]  # a term that holds one of this factor's scores
Form = dict[Key, sp.Expr]  # the coefficient of each term
_Terms = dict[sp.Expr, sp.Expr]  # a form within one factor

_MOST_STEPS = 2_000  # for one direction
_LARGEST_FACTORED = 100


class Share(NamedTuple):
    """⟨Σ coefficient · score⟩, in one case of a factor."""

    factor: Factor
    case: Case
    combination: Mapping[str, sp.Expr]


def _shares(factors: Sequence[Factor], what: str) -> list[Share] | None:
    shares = []
    for factor in factors:
        for case in factor.cases:
            if (combination := in_scores(factor.family, what, case.arguments)) is None:
                return None
            shares.append(Share(factor, case, combination))
    return shares


def form_of(shares: Iterable[Share]) -> Form:
    total: Form = {}
    for share in shares:
        accumulate(total, _keyed(share.factor, _terms([share])), sp.S.One)
    return total


def own_form(factors: Iterable[Factor], what: str) -> Form | None:
    """The "gap", "scale" or "shift" of these factors, if it is a combination of their scores."""
    total: Form = {}
    for factor in factors:
        if (terms := by_analogy(_own_terms, [factor], what)) is None:
            return None
        total.update(_keyed(factor, terms))
    return total


def induced_form(factors: Iterable[Factor], variable: Variable, change: sp.Expr) -> Form:
    """The change of Q through the arguments, when `variable` moves by the array `change`."""
    total: Form = {}
    for factor in factors:
        total.update(_keyed(factor, by_analogy(_induced_terms, [factor], variable, change)))
    return total


def _keyed(factor: Factor, terms: _Terms) -> Form:
    return {(factor, term): coefficient for term, coefficient in terms.items()}


def _own_terms(factors: Sequence[Factor], what: str) -> _Terms | None:
    shares = _shares(factors, what)
    return None if shares is None else _terms(shares)


def _induced_terms(factors: Sequence[Factor], variable: Variable, change: sp.Expr) -> _Terms:
    (factor,), moved, shares = factors, entries_at(change), []
    for case in factor.cases:
        changes = {}
        for name, argument in zip(factor.arguments, case.arguments, strict=True):
            at, body = open_array(argument)
            changes[name] = Tensor(differential(body, variable, moved, through_calls=True), *at)
        shares.append(Share(factor, case, changes))
    return _terms(shares)


def _terms(shares: Iterable[Share]) -> _Terms:
    """Σ coefficient · score, over the entries of the arguments of one factor."""
    found: _Terms = {}
    for factor, case, combination in shares:
        for name, coefficient in combination.items():
            own, entry = open_array(coefficient) if factor.family.ranks else ((), coefficient)
            at = case.indices[: len(factor.whole.indices)] + own  # each copy has its own score
            domain = "spd" if factor.family.domains[name] == "spd" else "real"
            score = Entry(RandomSlot(f"score {name}", tuple(i.size for i in at), domain), *at)
            terms = Total(multiply_out(case.weight * entry * score), *case.indices, *own)
            for term in sp.Add.make_args(multiply_out(terms)):
                parts = sp.Mul.make_args(term)
                key = sp.Mul(*filter(is_random, parts))
                accumulate(found, {key: sp.Mul(*(p for p in parts if not is_random(p)))}, sp.S.One)
    return found


def entries_at(array: sp.Expr) -> Callable[[sp.Expr], sp.Expr]:
    """From an entry of a variable to the same entry of this array."""
    own, entry = open_array(array)
    return lambda use: substitute(entry, dict(zip(own, use.args[1:], strict=False)))


def accumulate(total: dict, terms: Mapping, scale: sp.Expr) -> None:
    for key, coefficient in terms.items():
        value = total.pop(key, 0) + scale * coefficient
        spend(tree_size(value))
        if value.has(sp.Add):
            value = multiply_out(value)
            if any(power.exp.is_negative and power.base.is_Add for power in value.atoms(sp.Pow)):
                value = algebra.cancel(value)
        if value != 0:
            total[key] = value


Moves = tuple[tuple[Param, sp.Expr], ...]


def moves_for(shares: Iterable[Share]) -> Moves:
    """The moves of parameters that move an argument as these shares do."""
    moves = []
    for factor, case, combination in shares:
        arguments = dict(zip(factor.arguments, case.arguments, strict=True))
        for name, coefficient in combination.items():
            present = (v for v in variables(arguments[name]) if isinstance(v, Param))
            for parameter in sorted(present, key=canonical_order):
                search = partial(_direction, parameter, arguments[name], coefficient)
                if (direction := within_steps(search, _MOST_STEPS)) is not None:
                    moves.append((parameter, direction))
    return tuple(moves)


def moves_for_gap(factor: Factor) -> Moves:
    return by_analogy(_moves_for_gap, [factor])


def _moves_for_gap(factors: Sequence[Factor]) -> Moves:
    return moves_for(_shares(factors, "gap") or ())


def _direction(parameter: Param, argument: sp.Expr, wanted: sp.Expr) -> sp.Expr | None:
    """The move of the parameter that moves an argument as wanted, if one entry drives each."""
    own, entry = open_array(argument)
    target = entry_at(wanted, own)
    at = fresh_indices(parameter.axes)
    try:
        factors = sp.Mul.make_args(derivative(entry, parameter, at))
    except NotDifferentiable:
        return None
    links = [
        part
        for part in factors
        if isinstance(part, Delta) and not free_indices(part).isdisjoint(at)
    ]
    rest = sp.Mul(*(part for part in factors if part not in links))
    if len(links) != len(at) or rest == 0:
        return None
    linked = set().union(*map(free_indices, links)) - set(at)
    direction = Total(merge_exponentials(sp.Mul(*links) * target / rest), *linked)
    if is_random(direction) or not free_indices(direction) <= set(at) or not is_finite(direction):
        return None
    if parameter.domain == "simplex" and multiply_out(Total(multiply_out(direction), at[-1])) != 0:
        return None
    return Tensor(direction, *at)


def is_finite(expr: sp.Expr) -> bool:
    """Whether no denominator can vanish. Var = 1 + s² is stationary at s = 0, with any gap."""
    for power in expr.atoms(sp.Pow):
        if not power.exp.is_nonnegative:
            base = power.base
            units = [
                e for e in base.atoms(Entry, Variable) if not shape_of(e) and _domain(e) == "unit"
            ]
            odds = {entry: 1 / (1 + algebra.Unknown(positive=True)) for entry in units}
            if odds and tree_size(base) <= _LARGEST_FACTORED:
                base = algebra.factor(base.xreplace(odds))
            if not (base.is_positive or base.is_negative):
                return False
    return not expr.has(sp.nan, sp.zoo)


def _domain(entry: sp.Expr) -> str:
    return (entry.base if isinstance(entry, Entry) else entry).domain
