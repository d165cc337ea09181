"""A gradient that is linear in the parameter, and the algebra that all solvers share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Delta,
    Entry,
    Index,
    Inverse,
    Tensor,
    Total,
    Variable,
    deltas,
    entry_indices,
    free_indices,
    fresh_indices,
    holds,
    multiply_out,
    relabel,
    separate,
    substitute,
)
from ..energy import normal_form
from .roots import LeastNorm

MOST_UNKNOWNS = 600  # of a linear system that is solved as one dense matrix


class Solution(NamedTuple):
    """The maximiser's entry, at the indices that the gradient was taken at."""

    kind: str  # the rule that found it
    value: sp.Expr
    coupled: bool = False  # whether one entry's equation holds other entries
    curvature: sp.Expr | None = None  # -∂²Q/∂θ² for a linear block, entry by entry

    @property
    def may_crawl(self) -> bool:
        """Whether turns with a neighbour's update can be slow, as for a gamma's shape and rate."""
        return self.kind in ("least norm", "quadratic", "clipped", "threshold", "root")


def common_factor(sums: Sequence[sp.Expr]) -> sp.Expr:
    """The product of the powers that all terms of these sums share. Numbers are left out."""
    terms = (term for total in sums for term in sp.Add.make_args(total) if term != 0)
    powers = [set(term.as_powers_dict().items()) for term in terms]
    shared = set.intersection(*powers) if powers else ()
    return sp.Mul(*(base**power for base, power in shared if not base.is_number))


def divided(total: sp.Expr, divisor: sp.Expr) -> sp.Expr:
    return sp.Add(*(term / divisor for term in sp.Add.make_args(total)))


def simplest(expr: sp.Expr) -> sp.Expr:
    """The shortest of the expression as it is, multiplied out, and in normal form."""
    options = [multiply_out(expr), expr]
    if options[0].is_Add:
        options.append(multiply_out(normal_form(options[0])))
    return min(options, key=lambda option: sum(1 for _ in sp.preorder_traversal(option)))


def ratio(above: sp.Expr, below: sp.Expr) -> sp.Expr:
    """above / below, without shared factors, fractions or a leading minus below."""
    above, below = simplest(above), simplest(below)
    shared = common_factor([above, below])
    numbers = [term.as_coeff_Mul()[0] for part in (above, below) for term in sp.Add.make_args(part)]
    shared *= sp.gcd_list([abs(number) for number in numbers if number] or [1])
    if all(term.as_coeff_Mul()[0] < 0 for term in sp.Add.make_args(below)):
        shared = -shared
    return sp.Mul(divided(above, shared), 1 / divided(below, shared))


def solve_linear(
    gradient: sp.Expr, parameter: Variable, at: Sequence[Index], least_norm: bool = False
) -> Solution | None:
    """Solve b_I - Σ_J A_IJ θ_J = 0, where A is a Kronecker product over the parameter's axes.

    With `least_norm`, A may be any matrix, a singular one too.
    """
    other = fresh_indices(parameter.axes)
    constant, coefficients = [], []
    for term in separate(gradient, holds(parameter)):
        if term.inner == 1:
            constant.append(term.total())
        elif (indices := entry_indices(term.inner, parameter)) is not None:
            coefficients.append(-Total(term.outer * deltas(indices, other), *term.indices))
        else:
            return None
    matrix, right = multiply_out(sp.Add(*coefficients)), sp.Add(*constant)
    if matrix == 0:
        return None
    curvature = substitute(matrix, dict(zip(other, at, strict=True)))
    pairs = []
    for row, column in zip(at, other, strict=True):
        if all(Delta(row, column) in sp.Mul.make_args(term) for term in sp.Add.make_args(matrix)):
            matrix = substitute(matrix, {column: row})
        else:
            pairs.append((row, column))
    if not pairs:
        return Solution("linear", ratio(right, matrix), False, curvature)
    rows, columns = zip(*pairs, strict=True)
    if least_norm and math.prod(i.size for i in rows if i.size.is_Integer) <= MOST_UNKNOWNS:
        system = LeastNorm(Tensor(matrix, *rows, *columns), Tensor(right, *rows))
        return Solution("least norm", Entry(system, *rows), True)
    value = _apply_inverse(matrix, right, pairs)
    return None if value is None else Solution("linear", value, True, curvature)


def _apply_inverse(
    matrix: sp.Expr, right: sp.Expr, pairs: list[tuple[Index, Index]]
) -> sp.Expr | None:
    shared = common_factor([matrix])
    number, rest = divided(matrix, shared).as_content_primitive()
    blocks, scale = dict.fromkeys(pairs, sp.S.One), number
    for factor in (*sp.Mul.make_args(shared), *sp.Mul.make_args(rest)):
        touched = [pair for pair in pairs if pair[1] in free_indices(factor)]
        rows = [pair for pair in pairs if pair[0] in free_indices(factor)]
        if len(touched) > 1 or rows != touched:
            return None
        if touched:
            blocks[touched[0]] *= factor
        else:
            scale *= factor
    if sp.S.One in blocks.values():
        return None
    value = divided(right, scale)
    # Undo a precision first: it cancels against the one in the right-hand side.
    for (row, column), block in sorted(blocks.items(), key=lambda b: not isinstance(b[1], Inverse)):
        inverse = Inverse(block, row, column, row, column)
        moved = relabel(value, {row: column})
        if isinstance(block, Inverse):
            value = sp.Add(*(Total(inverse * term, column) for term in sp.Add.make_args(moved)))
        else:
            value = Total(inverse * moved, column)
    return value
