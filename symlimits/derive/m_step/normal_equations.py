"""A gradient that is linear in the parameter: solve its normal equations."""

from collections.abc import Sequence

import sympy as sp

from ...expressions import (
    Delta,
    Index,
    Inverse,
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
from .solution import Solution, common_factor, divided, ratio


def solve_linear(gradient: sp.Expr, parameter: Variable, at: Sequence[Index]) -> Solution | None:
    """Solve b_I - Σ_J A_IJ θ_J = 0, where A is a Kronecker product over the parameter's axes."""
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
