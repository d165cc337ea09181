"""The moments of a block's closed nodes that the log joint holds, and so the other updates need."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from ...derive.expectations.rules import NoClosedMean
from ...derive.posterior.conditional import ConditionalQ, recognise
from ...derive.posterior.free_form import FreeFormBlock, over_conditionals
from ...derive.posterior.monomials import by_monomial, tidy
from ...expressions import (
    Dim,
    Entry,
    Index,
    Tensor,
    Total,
    Variable,
    free_indices,
    fresh_indices,
    multiply_out,
    substitute,
    variables,
)
from ...expressions.budget import tree_size
from ...lowering.statistics import indices_in, is_random_matrix, spelling


class NeededMoment(NamedTuple):
    """`at` are the indices along which it is a vector or a matrix of one draw."""

    monomial: sp.Expr
    mean: sp.Expr
    at: list[Index]


def moments(block: FreeFormBlock, named: Sequence[ConditionalQ]) -> Iterator[NeededMoment]:
    """`named` are the block's conditionals, with their arguments as they are shown."""
    conditionals = [c for c in map(_in_arguments, named) if c is not None]
    if not conditionals or len(conditionals) < len(named):
        return
    closed = [conditional.variable for conditional in conditionals]

    def mean_of(expr: sp.Expr) -> sp.Expr:
        return multiply_out(tidy(over_conditionals(expr, conditionals)))

    monomials = by_monomial(sp.Add(*block.log_densities.values()), closed)
    diagonals = {
        Tensor(substitute(value, {at[-1]: at[-2]}), *at[:-1])
        for at, value, _ in monomials.values()
        if len(at) > 1 and at[-1].size == at[-2].size
    }
    places = {conditional.variable: len(conditional.place) for conditional in conditionals}
    for key in sorted(monomials.keys() - {sp.S.One, *diagonals}, key=_simplest_first):
        value = monomials[key].value
        if not all(isinstance(v, Dim) or v in closed for v in variables(value)):
            continue
        # A trace with a random matrix can have a closed mean where its terms have none.
        matrices = (e for e in value.atoms(Entry) if is_random_matrix(e.base))
        traced = {i for entry in matrices for i in entry.indices[-2:]} & free_indices(value)
        for monomial in dict.fromkeys([value, Total(value, *traced)]):
            with suppress(NoClosedMean):
                yield NeededMoment(monomial, mean_of(monomial), _within_draws(monomial, places))
                break


def _within_draws(monomial: sp.Expr, places: dict[Variable, int]) -> list[Index]:
    entries = (entry for entry in monomial.atoms(Entry) if entry.base in places)
    own = {index for entry in entries for index in entry.indices[places[entry.base] :]}
    return [index for index in indices_in(monomial) if index in own]


def _simplest_first(monomial: sp.Expr) -> tuple[int, str]:
    return tree_size(monomial), spelling(monomial)


def _in_arguments(conditional: ConditionalQ) -> ConditionalQ | None:
    """With its natural parameters written in its arguments."""
    form, variable, place = conditional.form, conditional.variable, conditional.place
    if form.is_gaussian:
        return conditional
    at = fresh_indices(variable.axes[len(place) :])
    draw = Tensor(Entry(variable, *place, *at), *at)
    log_density = tidy(sp.S(form.family.log_density(draw, *conditional.arguments.values())))
    match = recognise(log_density, variable, place, [form.family])
    return None if match is None else replace(conditional, natural=match.natural())
