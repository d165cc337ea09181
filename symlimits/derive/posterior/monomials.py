"""An expression as Σ coefficient · monomial, where only the monomials hold certain nodes."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Entry,
    Index,
    Inverse,
    LogDet,
    Tensor,
    Total,
    Variable,
    free_indices,
    holds,
    relabel,
    replace_parts,
    separate,
    split_logs,
)
from ...lowering.statistics import indices_in


class Monomial(NamedTuple):
    """Σ over `indices` of `coefficient` times `value`."""

    indices: tuple[Index, ...]
    value: sp.Expr
    coefficient: sp.Expr


def by_monomial(expr: sp.Expr, nodes: Collection[Variable]) -> dict[sp.Expr, Monomial]:
    """The key is the monomial as an array. That of the terms without a node is 1."""
    found: dict[sp.Expr, Monomial] = {}
    for term in separate(expr, holds(*nodes)):
        own = tuple(index for index in indices_in(term.inner) if index in term.indices)
        coefficient = Total(term.outer, *(index for index in term.indices if index not in own))
        key = Tensor(term.inner, *own)
        if (known := found.get(key)) is None:
            found[key] = Monomial(own, term.inner, coefficient)
        else:
            moved = relabel(coefficient, dict(zip(own, known.indices, strict=True)))
            found[key] = known._replace(coefficient=known.coefficient + moved)
    return {key: monomial for key, monomial in found.items() if monomial.coefficient != 0}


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
    """With logarithms split, and log |M⁻¹| as -log |M|, so that like statistics meet."""

    def of_inverse(log_det: sp.Expr) -> sp.Expr:
        bound, body = log_det.open()
        if isinstance(body, Inverse) and set(body.outer) == set(bound):
            return -split_logs(LogDet(body.at(*bound), *bound))
        return log_det

    return replace_parts(split_logs(expr), LogDet, of_inverse)
