"""The single categorical variables that an expression reads, and its value in their states."""

from typing import NamedTuple

import sympy as sp

from .indices import Delta, Entry, canonical_order, free_indices
from .rewrite import entries_of, replace_entries
from .symbols import Variable, variables


class Choice(NamedTuple):
    """A categorical variable, or the entry `at` of an array of them."""

    variable: Variable
    at: tuple[sp.Expr, ...]

    def indicator(self, state: sp.Expr) -> sp.Expr:
        """1 where it is in this state, else 0."""
        return Entry(self.variable, *self.at, state)

    def in_state(self, expr: sp.Expr, state: sp.Expr) -> sp.Expr:
        """`expr`, wherever the indicator is 1. The array's other entries stay as they are."""

        def value(*at: sp.Expr) -> sp.Expr:
            return Delta(at[-1], state) if at[:-1] == self.at else Entry(self.variable, *at)

        return replace_entries(expr, self.variable, value)


def choices(*exprs: sp.Expr) -> list[Choice]:
    """What these expressions can be split on. An entry z_m inside a sum over m is not listed."""
    found = {
        Choice(variable, use.indices[:-1])
        for expr in exprs
        for variable in variables(expr)
        if variable.states is not None
        for use in entries_of(expr, variable)
        if all(index.is_fresh for at in use.indices[:-1] for index in free_indices(at))
    }
    return sorted(found, key=lambda choice: tuple(map(canonical_order, choice.indicator(0).args)))
