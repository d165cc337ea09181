"""An expression as Σ coefficient · monomial, where only the monomials hold certain nodes."""

from collections.abc import Callable, Collection, Sequence

import sympy as sp

from ...expressions import (
    Entry,
    Index,
    Tensor,
    Term,
    Total,
    Variable,
    free_indices,
    holds,
    map_children,
    multiply_out,
    relabel,
    replace_parts,
    separate,
    split_logs,
)
from ...expressions.algebra import factor_terms, is_positive
from ...lowering.statistics import indices_in


def by_monomial(expr: sp.Expr, nodes: Collection[Variable]) -> dict[sp.Expr, Term]:
    """Each term has a monomial as its `inner` part, and all its coefficients as the `outer` one.

    The key is the monomial as an array. That of the terms without a node is 1.
    """
    found: dict[sp.Expr, Term] = {}
    for term in separate(expr, holds(*nodes)):
        own = tuple(index for index in indices_in(term.inner) if index in term.indices)
        coefficient = Total(term.outer, *(index for index in term.indices if index not in own))
        key = Tensor(term.inner, *own)
        if (known := found.get(key)) is None:
            found[key] = Term(own, term.inner, coefficient)
        else:
            moved = relabel(coefficient, dict(zip(own, known.indices, strict=True)))
            found[key] = known._replace(outer=known.outer + moved)
    return {key: term for key, term in found.items() if term.outer != 0}


def apart_from_constant(expr: sp.Expr, nodes: Collection[Variable]) -> tuple[sp.Expr, list[Term]]:
    """The terms without a node, and the other terms `by_monomial`."""
    terms = by_monomial(expr, nodes)
    return terms.pop(sp.S.One).outer if sp.S.One in terms else sp.S.Zero, list(terms.values())


def with_named_coefficients(
    expr: sp.Expr,
    nodes: Collection[Variable],
    kept: Sequence[Index],
    name: Callable[[sp.Expr], Variable],
) -> sp.Expr:
    """`expr` with `name(array)` in the place of each coefficient that is no number.

    The array has the indices `kept`, and of the others only those that the coefficient varies in.
    """
    terms = []
    for indices, value, coefficient in by_monomial(expr, nodes).values():
        if not coefficient.is_number:
            at = [*kept, *sorted(free_indices(coefficient) - {*kept}, key=lambda i: i.label)]
            coefficient = Entry(name(Tensor(coefficient, *at)), *at)
        terms.append(Total(coefficient * value, *indices))
    return sp.Add(*terms)


def tidy(expr: sp.Expr) -> sp.Expr:
    """With sums of fractions in logarithms on one line, and all logarithms split.

    So like statistics meet: log(1 + p / (1 - p)) is -log(1 - p).
    """

    def on_one_line(log: sp.Expr) -> sp.Expr:
        above, below = log.args[0].as_numer_denom() if log.args[0].is_Add else (1, sp.S.One)
        if below.is_number or not is_positive(below):
            return log
        above = factor_terms(multiply_out(above))
        return log if above.is_Add and not below.has(sp.Add) else sp.log(above) - sp.log(below)

    return split_logs(replace_parts(_by_pythagoras(expr), sp.log, on_one_line))


def _by_pythagoras(expr: sp.Expr) -> sp.Expr:
    """r sin² φ + r cos² φ is r."""
    if not expr.has(sp.sin):
        return expr
    expr = map_children(expr, _by_pythagoras)
    if not (expr.is_Add and len(expr.args) == 2):
        return expr
    squares = {sine**2: 1 - sp.cos(*sine.args) ** 2 for sine in expr.atoms(sp.sin)}
    return expr if (short := multiply_out(expr.xreplace(squares))).is_Add else short
