"""The gradient and the negative Hessian of a log density, block by block."""

from functools import lru_cache

import sympy as sp

from ...expressions import Variable, gradient, variables

# The gradient in u is under (u,), and the negative Hessian in u and v under (u, v). Each array has
# the axes of its variables, one after the other.
Derivatives = dict[tuple[Variable, ...], sp.Expr]


@lru_cache(maxsize=4096)
def derivatives(expr: sp.Expr, unknowns: tuple[Variable, ...]) -> Derivatives:
    """Differentiates in those unknowns that `expr` holds. Each pair occurs once, in their order."""
    held = [unknown for unknown in unknowns if unknown in variables(expr)]
    found: Derivatives = {}
    for position, u in enumerate(held):
        found[u,] = gradient(expr, u)
        found.update({(u, v): -gradient(found[u,], v) for v in held[position:]})
    return found
