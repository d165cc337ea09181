"""What the solvers of ∂Q/∂θ = 0 return, and the algebra that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ...expressions import multiply_out
from ..energy import normal_form


class Solution(NamedTuple):
    """The maximiser's entry, at the indices that the gradient was taken at."""

    kind: str  # linear, scalar, simplex, covariance or precision
    value: sp.Expr
    coupled: bool = False  # whether one entry's equation holds other entries
    curvature: sp.Expr | None = None  # -∂²Q/∂θ² for a linear block, entry by entry


def common_factor(sums: Sequence[sp.Expr]) -> sp.Expr:
    """The product of the powers that all terms of these sums share. Numbers are left out."""
    terms = [
        term.as_powers_dict() for total in sums for term in sp.Add.make_args(total) if term != 0
    ]
    shared = []
    for base, power in terms[0].items() if terms else ():
        if not base.is_number and all(term.get(base) == power for term in terms):
            shared.append(base**power)
    return sp.Mul(*shared)


def divided(total: sp.Expr, divisor: sp.Expr) -> sp.Expr:
    return sp.Add(*(term / divisor for term in sp.Add.make_args(total)))


def simplest(expr: sp.Expr) -> sp.Expr:
    """The shortest of the expression as it is, multiplied out, and in normal form."""
    options = [multiply_out(expr), expr]
    if options[0].is_Add:
        options.append(multiply_out(normal_form(options[0])))
    return min(options, key=lambda option: sum(1 for _ in sp.preorder_traversal(option)))


def cancelled(above: sp.Expr, below: sp.Expr) -> tuple[sp.Expr, sp.Expr]:
    """The same ratio, without shared factors, fractions or a leading minus below."""
    above, below = simplest(above), simplest(below)
    shared = common_factor([above, below])
    numbers = [term.as_coeff_Mul()[0] for part in (above, below) for term in sp.Add.make_args(part)]
    shared *= sp.gcd_list([abs(number) for number in numbers if number] or [1])
    if all(term.as_coeff_Mul()[0] < 0 for term in sp.Add.make_args(below)):
        shared = -shared
    return divided(above, shared), divided(below, shared)


def ratio(above: sp.Expr, below: sp.Expr) -> sp.Expr:
    above, below = cancelled(above, below)
    return sp.Mul(above, 1 / below) if below != 1 else above
