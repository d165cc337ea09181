"""Explicit sums over the data, and means under q alone: what an appendix has in the place of ⟨·⟩.

A document that holds one of these shows each variable with the index n of its data point.
"""

from functools import lru_cache

import sympy as sp

from ..expressions import Expect, Formula, Index, Previous, Scope, Variable

LEVELS = Scope.SHARED, Scope.POINT, Scope.STEP  # by depth


class UnderQ(Formula):
    """⟨body⟩: the mean under q, and over nothing else."""


class RowSum(Formula):
    """For one row of `level`, the sum of `body` over the occurrences of `scope` that see it.

    So steps add into their point, and points into a total. A step gets the body itself if the
    scope occurs there, and else 0. `how` is "sum", "max", "min", or "after" for the value at the
    next step. The args are (body, scope, level, length, how).
    """

    body = property(lambda self: self.args[0])
    scope = property(lambda self: Scope(self.args[1].name))
    level = property(lambda self: Scope(self.args[2].name))
    length = property(lambda self: self.args[3])
    how = property(lambda self: self.args[4].name)


def depth_of_scope(scope: Scope) -> int:
    return LEVELS.index(scope) if scope in LEVELS else 2


@lru_cache(maxsize=100_000)
def depth(expr: sp.Basic) -> int:
    """0 if it has one value for all the data, 1 if one for each point, and 2 for each step."""
    if isinstance(expr, RowSum):
        return depth_of_scope(expr.level)
    if isinstance(expr, Variable) and expr.random and not expr.shared:
        return 2 if is_lagged(expr) or getattr(expr, "per_step", False) else 1
    return 0 if isinstance(expr, Expect | Index) else max(map(depth, expr.args), default=0)


def is_lagged(variable: sp.Basic) -> bool:
    """Whether it is a chain, or an array of q, one step earlier."""
    return isinstance(variable, Previous) or getattr(variable, "now", variable) != variable


def around(mean: sp.Expr, body: sp.Expr) -> sp.Expr:
    """The same mean or sum around another body, with nothing taken out of it."""
    return sp.Expr.__new__(type(mean), body, *mean.args[1:])


MEANS = Expect, UnderQ, RowSum
