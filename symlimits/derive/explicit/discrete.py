"""The mean of an expression over a binary or categorical node whose entries are independent."""

from contextlib import suppress
from functools import partial

import sympy as sp

from ...expressions import (
    Delta,
    Entry,
    Total,
    Variable,
    canonical_order,
    degree,
    deltas,
    derivative,
    entries_of,
    entry_of,
    free_indices,
    fresh,
    fresh_indices,
    put_in,
)
from ...expressions.special import log_mgf
from ..expectations.products import Entries, by_linearity
from ..expectations.rules import NoClosedMean

_MOST_ENUMERATED = 4


def cumulant(exponent: sp.Expr, bits: Variable, probs: sp.Expr) -> sp.Expr:
    """log E[exp(exponent)] for an exponent that is affine in the bits, without its offset."""
    at = fresh_indices(bits.axes)
    return Total(log_mgf(entry_of(probs, at), derivative(exponent, bits, at)), *at)


def over_discrete(expr: sp.Expr, node: Variable, probs: sp.Expr) -> sp.Expr:
    """E[expr], where each entry of the stored `node` is 1 with the probability in `probs`."""
    return by_linearity(expr, frozenset([node]), partial(_over_product, node, probs))


def _over_product(node: Variable, probs: sp.Expr, product: sp.Expr) -> sp.Expr:
    places = _places(product, node)
    if places is not None and len(places) <= _MOST_ENUMERATED:
        return _by_states(product, node, probs, places[0])
    factors = sp.Mul.make_args(product)
    if all(isinstance(factor, sp.exp) for factor in factors):
        exponent = sp.Add(*(factor.args[0] for factor in factors))
        if node.states is None and degree(exponent, frozenset([node])) == 1:
            return sp.exp(put_in(exponent, {node: sp.S.Zero}) + cumulant(exponent, node, probs))
    with suppress(NoClosedMean):
        entries = Entries(frozenset([node]), len(node.shape))
        return entries.mean(product, lambda part, place: over_discrete(part, node, probs))
    raise NoClosedMean(f"needs a sum over all the joint states of {node.name!r}")


def _places(expr: sp.Expr, node: Variable) -> list[tuple[sp.Expr, ...]] | None:
    """Which of the node's single variables `expr` reads, or None if it runs over them."""
    uses = sorted(set(entries_of(expr, node)), key=canonical_order)
    places = [use.args[1 : 1 + len(node.shape)] for use in uses]
    summed = any(not i.is_fresh for place in places for at in place for i in free_indices(at))
    return None if summed or (node.axes and node in uses) else list(dict.fromkeys(places))


def _by_states(expr: sp.Expr, node: Variable, probs: sp.Expr, place: tuple) -> sp.Expr:
    """Sum over the states of one variable. Another place may turn out to be the same one."""

    def given(state: sp.Expr) -> sp.Expr:
        def value(*at: sp.Expr) -> sp.Expr:
            same = deltas(at[: len(place)], place)
            own = state if node.states is None else Delta(at[-1], state)
            return same * own + (1 - same) * Entry(node, *at)

        return over_discrete(put_in(expr, {node: value}), node, probs)

    if node.states is None:
        p = entry_of(probs, place)
        return p * given(sp.S.One) + (1 - p) * given(sp.S.Zero)
    state = fresh(node.states)
    return Total(entry_of(probs, (*place, state)) * given(state), state)
