"""Gaps and the changes of Q, as linear forms in the scores ∂log p/∂argument of the factors."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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
    choices,
    derivative,
    differential,
    entry_at,
    entry_of,
    free_indices,
    fresh_indices,
    is_random,
    map_children,
    multiply_out,
    open_array,
    shape_of,
    split_logs,
    split_product,
    substitute,
    variables,
)
from ...expressions.budget import spend, tree_size, within_steps
from ...expressions.powers import merge_exponentials, replaced
from ...graph import Case, Factor
from ..analogy import by_analogy
from .identities import in_scores

Key = tuple[Factor, sp.Expr]  # a term that holds one of this factor's scores
Form = dict[Key, sp.Expr]  # the coefficient of each term

_MOST_STEPS = 2_000  # for one direction


class Share(NamedTuple):
    """Σ coefficient · score, plus a `rest` that is free of the node, in one case of a factor."""

    factor: Factor
    case: Case
    combination: Mapping[str, sp.Expr]
    rest: sp.Expr = sp.S.Zero


def own_shares(
    factors: Sequence[Factor], what: str, weight: sp.Expr = sp.S.One
) -> list[Share] | None:
    """The "gap" of these factors, or their response to a motion, if that is in their scores.

    `weight` is an array with a number for each draw of the node.
    """
    shares = []
    for factor in factors:
        for case in factor.cases:
            if (combination := in_scores(factor.family, what, case.arguments)) is None:
                return None
            size = in_case(entry_of(weight, case.indices[: len(shape_of(weight))]), case)
            shares.append(Share(factor, case, {n: c * size for n, c in combination.items()}))
    return shares


def in_case(expr: sp.Expr, case: Case) -> sp.Expr:
    """`expr`, where the discrete parents are in the states of this case."""
    for part in sp.Mul.make_args(case.weight):
        for choice in choices(part):
            expr = choice.in_state(expr, part.indices[-1])
        if is_random(part) and not choices(part):
            expr = replaced(expr, {1 - part: sp.S.Zero} if part.is_Add else {part: sp.S.One})
    return expr


def own_form(factors: Iterable[Factor], what: str, weight: sp.Expr = sp.S.One) -> Form | None:
    """The form of `own_shares`."""
    total: Form = {}
    for factor in factors:
        if (form := _own_form(factor, what, weight)) is None:
            return None
        total.update(form)
    return total


@by_analogy
def _own_form(factor: Factor, what: str, weight: sp.Expr) -> Form | None:
    shares = own_shares([factor], what, weight)
    return None if shares is None else form_of(shares)


@by_analogy
def induced_form(factor: Factor, variable: Variable, change: sp.Expr) -> Form:
    """The change of Q through the factor's arguments, when `variable` moves by `change`."""
    return form_of(induced(factor, case, variable, change) for case in factor.cases)


def induced(factor: Factor, case: Case, variable: Variable, change: sp.Expr) -> Share:
    """How the arguments move in one case, when `variable` moves by the array `change`."""
    changes, moved = {}, entries_at(change)
    for name, argument in zip(factor.arguments, case.arguments, strict=True):
        at, body = open_array(argument)
        found = differential(body, variable, lambda use: in_case(moved(use), case), True)
        changes[name] = Tensor(found, *at)
    return Share(factor, case, changes)


def _as_euler(expr: sp.Expr) -> sp.Expr:
    """A homogeneous function as a sum of u·∂f/∂u, which is the form that its changes have."""
    if isinstance(expr, sp.log):
        return split_logs(expr)
    if isinstance(expr, sp.Max) and len(expr.args) == 2:
        return sp.Add(*(u * expr.fdiff(n + 1) for n, u in enumerate(expr.args)))
    if isinstance(expr, sp.Abs):
        return expr.args[0] * sp.sign(expr.args[0])
    if expr.is_Pow and expr.exp == 2 and expr.base.is_Add:
        return expr._eval_expand_multinomial()
    return map_children(expr, _as_euler) if isinstance(expr, sp.Add | sp.Mul | Total) else expr


def form_of(shares: Iterable[Share]) -> Form:
    """Σ coefficient · score, over the entries of the arguments."""
    found: Form = {}
    for factor, case, combination, _ in shares:
        for name, coefficient in combination.items():
            own, entry = open_array(coefficient) if factor.family.ranks else ((), coefficient)
            at = case.indices[: len(factor.whole.indices)] + own  # each copy has its own score
            domain = "spd" if factor.family.domains[name] == "spd" else "real"
            score = Entry(RandomSlot(f"score {name}", tuple(i.size for i in at), domain), *at)
            terms = Total(multiply_out(case.weight * _as_euler(entry) * score), *case.indices, *own)
            for term in sp.Add.make_args(multiply_out(terms)):
                random, certain = split_product(term, is_random)
                accumulate(found, {(factor, random): certain})
    return found


def entries_at(array: sp.Expr) -> Callable[[sp.Expr], sp.Expr]:
    """From an entry of a variable to the same entry of this array."""
    own, entry = open_array(array)
    return lambda use: substitute(entry, dict(zip(own, use.args[1:], strict=False)))


def accumulate(total: dict, terms: Mapping, scale: sp.Expr = sp.S.One) -> None:
    for key, coefficient in terms.items():
        value = total.pop(key, 0) + scale * coefficient
        spend(tree_size(value))
        if (value := cancelled(value) if value.has(sp.Add) else value) != 0:
            total[key] = value


def cancelled(expr: sp.Expr) -> sp.Expr:
    """Multiplied out, and over one line if a sum stands below one."""
    expr = multiply_out(expr)
    fractions = any(power.exp.is_negative and power.base.is_Add for power in expr.atoms(sp.Pow))
    return algebra.cancel(expr) if fractions else expr


Moves = tuple[tuple[Param, sp.Expr], ...]


def moves_for(shares: Iterable[Share]) -> Moves:
    """The moves of parameters that move an argument as these shares do."""
    moves = []
    for factor, case, combination, _ in shares:
        arguments = dict(zip(factor.arguments, case.arguments, strict=True))
        for name, coefficient in combination.items():
            present = (v for v in variables(arguments[name]) if isinstance(v, Param))
            for parameter in sorted(present, key=canonical_order):
                search = partial(_direction, parameter, arguments[name], coefficient)
                if (direction := within_steps(search, _MOST_STEPS)) is not None:
                    moves.append((parameter, direction))
    return tuple(moves)


@by_analogy
def moves_for_gap(factor: Factor) -> Moves:
    return moves_for(own_shares([factor], "gap") or ())


def _direction(parameter: Param, argument: sp.Expr, wanted: sp.Expr) -> sp.Expr | None:
    """A move of the parameter that moves an argument as wanted, or does its own part of that.

    It is only a guess, from the entry that drives each entry of the argument. The algebra tells.
    """
    own, entry = open_array(argument)
    at = fresh_indices(parameter.axes)
    try:
        slope = derivative(entry, parameter, at)
    except NotDifferentiable:
        return None
    for term in (slope, *sp.Add.make_args(slope)):
        factors = sp.Mul.make_args(term)
        links = [f for f in factors if isinstance(f, Delta) and not free_indices(f).isdisjoint(at)]
        if len(links) == len(at) and term != 0:
            break
    else:
        return None
    linked = set().union(*map(free_indices, links)) - set(at)
    link, gain = split_product(term, lambda factor: factor in links)
    whole = Total(merge_exponentials(link * entry_at(wanted, own) / gain), *linked)

    def fits(move: sp.Expr) -> bool:
        return not is_random(move) and free_indices(move) <= set(at)

    parts = [whole] if fits(whole) else sp.Add.make_args(multiply_out(split_logs(whole)))
    if (direction := sp.Add(*filter(fits, parts))) == 0 or not is_finite(direction):
        return None
    if parameter.domain == "simplex" and multiply_out(Total(multiply_out(direction), at[-1])) != 0:
        return None
    return Tensor(direction, *at)


def weights_for(share: Share, motion: str) -> Iterator[sp.Expr]:
    """Arrays by which a motion of the node may be weighted, so that it gives the share.

    They go by the node's entry and its parents' states. A parameter may give a part of the share.
    """
    factor, case, wanted, _ = share
    copies = case.indices[: len(factor.whole.indices)]
    own = in_scores(factor.family, motion, case.arguments) or {}
    moved = (induced(factor, case, *move).combination for move in moves_for([share]))
    for given, name in itertools.product([{}, *moved], own):
        missing = multiply_out(wanted.get(name, sp.S.Zero) - given.get(name, 0))
        weight = algebra.cancel(missing / own[name])
        if weight != 0 and not is_random(weight) and is_finite(weight):
            yield Tensor(Total(case.weight * weight, *case.indices[len(copies) :]), *copies)


def is_finite(expr: sp.Expr) -> bool:
    """Whether no denominator can vanish. Var = 1 + s² is stationary at s = 0, with any gap."""
    bases = (power.base for power in expr.atoms(sp.Pow) if not power.exp.is_nonnegative)
    signed = all(algebra.is_positive(base) or algebra.is_positive(-base) for base in bases)
    return signed and not expr.has(sp.nan, sp.zoo)
