"""The mean of an expression over a binary or categorical node whose entries are independent."""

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
    free_indices,
    fresh,
    fresh_indices,
    holds,
    replace_entries,
)
from ...expressions.special import log_mgf
from ..expectations.rules import GaussianRule, NoClosedMean, covariance

_MOST_ENUMERATED, _HIGHEST_DEGREE = 4, 4


def over_discrete(expr: sp.Expr, node: Variable, probs: Variable) -> sp.Expr:
    """E[expr], where each entry of the stored `node` is 1 with the probability in `probs`."""
    order = degree(expr, frozenset([node]))
    if order <= 1:
        return _renamed(expr, node, probs)
    if expr.is_Add:
        return sp.Add(*(over_discrete(term, node, probs) for term in expr.args))
    factors = list(filter(holds(node), sp.Mul.make_args(expr)))
    certain = sp.Mul(*(factor for factor in sp.Mul.make_args(expr) if factor not in factors))
    return certain * _over_product(factors, order, node, probs)


def _over_product(factors: list[sp.Expr], order: float, node: Variable, probs: Variable) -> sp.Expr:
    product = sp.Mul(*factors)
    if order == 2:
        return _by_covariance(product, node, probs)
    places = _places(product, node)
    if places is not None and len(places) <= _MOST_ENUMERATED:
        return _by_states(product, node, probs, places[0])
    if all(isinstance(factor, sp.exp) for factor in factors):
        exponent = sp.Add(*(factor.args[0] for factor in factors))
        if node.states is None and degree(exponent, frozenset([node])) == 1:
            at = fresh_indices(node.axes)
            cumulants = Total(log_mgf(Entry(probs, *at), derivative(exponent, node, at)), *at)
            return sp.exp(replace_entries(exponent, node, lambda *_: 0) + cumulants)
    for factor in factors:
        base, power = factor.as_base_exp()
        if (order <= _HIGHEST_DEGREE or power == 1) and _places(factor, node) is None:
            rest = sp.Mul(*(f for f in factors if f is not factor), base ** (power - 1))
            if isinstance(base, Total):
                indices, body = base.open()
                return Total(over_discrete(body * rest, node, probs), *indices)
            if base.is_Add:
                return sp.Add(*(over_discrete(term * rest, node, probs) for term in base.args))
    raise NoClosedMean(f"needs a sum over all the joint states of {node.name!r}")


def _renamed(expr: sp.Expr, old: Variable, new: Variable) -> sp.Expr:
    return replace_entries(expr, old, lambda *at: Entry(new, *at))


def _places(expr: sp.Expr, node: Variable) -> list[tuple[sp.Expr, ...]] | None:
    """Which of the node's single variables `expr` reads, or None if it runs over them."""
    uses = sorted(set(entries_of(expr, node)), key=canonical_order)
    places = [use.args[1 : 1 + len(node.shape)] for use in uses]
    summed = any(not i.is_fresh for place in places for at in place for i in free_indices(at))
    return None if summed or (node.axes and node in uses) else list(dict.fromkeys(places))


def _by_states(expr: sp.Expr, node: Variable, probs: Variable, place: tuple) -> sp.Expr:
    """Sum over the states of one variable. Another place may turn out to be the same one."""

    def given(state: sp.Expr) -> sp.Expr:
        def value(*at: sp.Expr) -> sp.Expr:
            same = deltas(at[: len(place)], place)
            own = state if node.states is None else Delta(at[-1], state)
            return same * own + (1 - same) * Entry(node, *at)

        return over_discrete(replace_entries(expr, node, value), node, probs)

    if node.states is None:
        p = Entry(probs, *place)
        return p * given(sp.S.One) + (1 - p) * given(sp.S.Zero)
    state = fresh(node.states)
    return Total(Entry(probs, *place, state) * given(state), state)


def _by_covariance(expr: sp.Expr, node: Variable, probs: Variable) -> sp.Expr:
    def entry(*at: sp.Expr) -> sp.Expr:
        left, right = at[: len(node.axes)], at[len(node.axes) :]
        same = deltas(left[: len(node.shape)], right[: len(node.shape)])
        own = 1 if node.states is None else Delta(left[-1], right[-1])
        return same * Entry(probs, *left) * (own - Entry(probs, *right))

    # Under a new name first: the square of an indicator simplifies, and that of its mean must not.
    mean = GaussianRule(frozenset([probs])).mean_of(_renamed(expr, node, probs))
    return replace_entries(mean, covariance(probs, probs), entry)
