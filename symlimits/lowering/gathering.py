"""Σ_j c_j f(x, a_j) = f(x, Σ_j c_j a_j) for one-hot data c: f is then taken once for each row."""

import sympy as sp

from ..expressions import (
    Entry,
    Index,
    Input,
    Total,
    Variable,
    free_indices,
    fresh,
    is_random,
    map_children,
    substitute,
    variables,
)


def is_categorical_data(variable: Variable) -> bool:
    given = isinstance(variable, Input) or getattr(variable, "observed", False)
    return given and variable.states is not None


def gathered(expr: sp.Expr) -> sp.Expr:
    """`expr`, in which no function of a row is taken at every state of categorical data."""
    if not any(map(is_categorical_data, variables(expr))):
        return expr
    expr = map_children(expr, gathered)
    for state in expr.args if expr.is_Mul else ():
        if _is_state(state):
            parts = sp.Mul.make_args(expr)
            expr = sp.Mul(
                *(_at(part, state) if _is_costly(part, state) else part for part in parts)
            )
    return expr


def _is_state(expr: sp.Expr) -> bool:
    entry = isinstance(expr, Entry) and isinstance(expr.base, Variable)
    return entry and is_categorical_data(expr.base) and isinstance(expr.indices[-1], Index)


def _is_costly(factor: sp.Expr, state: Entry) -> bool:
    """Products and sums need no help. Nor does the log of a probability, which may be 0."""
    if isinstance(factor, Entry | Total) or state.indices[-1] not in free_indices(factor):
        return False
    probability = any(variable.domain == "simplex" for variable in variables(factor))
    return is_random(factor) and not (probability and isinstance(factor, sp.log))


def _at(expr: sp.Expr, state: Entry) -> sp.Expr:
    *others, index = state.indices
    if index not in free_indices(expr):
        return expr
    if is_random(expr) and not isinstance(expr, Entry | Total):
        return map_children(expr, lambda part: _at(part, state))
    own = fresh(index.size)
    return gathered(Total(Entry(state.base, *others, own) * substitute(expr, {index: own}), own))
