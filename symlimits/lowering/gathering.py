"""Σ_j c_j f(x, a_j) = f(x, Σ_j c_j a_j) for one-hot data c: f is then taken once for each row.

What is the same for all rows is still taken once for each level, unless that would make a table
over two axes, such as the levels of two inputs.
"""

from dataclasses import dataclass
from functools import lru_cache

import sympy as sp

from ..expressions import (
    Entry,
    Expect,
    Index,
    Input,
    Total,
    Variable,
    entries_of,
    free_indices,
    fresh,
    map_children,
    substitute,
    variables,
)
from ..expressions.rewrite import choices


def is_categorical_data(variable: Variable) -> bool:
    given = isinstance(variable, Input) or getattr(variable, "observed", False)
    return given and variable.states is not None


def is_state_of_data(expr: sp.Expr) -> bool:
    """Whether it is the indicator of one level of categorical data."""
    entry = isinstance(expr, Entry) and isinstance(expr.base, Variable)
    return entry and is_categorical_data(expr.base) and isinstance(expr.indices[-1], Index)


def by_levels(expr: sp.Expr) -> sp.Expr:
    """The reverse of `gathered`, for the inputs that `expr` sums over: Σ_j c_j f(a_j).

    A rule for means then sees that two factors read the same entry of a latent.
    """
    for choice in choices(expr):
        entries = entries_of(expr, choice.variable) if isinstance(choice.variable, Input) else ()
        if any(not index.is_fresh for entry in entries for index in free_indices(entry)):
            level = fresh(choice.variable.states)
            expr = Total(choice.indicator(level) * choice.in_state(expr, level), level)
    return expr


def gathered(expr: sp.Expr, common: frozenset[Variable] = frozenset()) -> sp.Expr:
    """`expr`, in which no function of a row is taken at every level of categorical data.

    The `common` variables are random, but the same for all rows.
    """
    return _Gatherer(common)(expr)


@dataclass(frozen=True)
class _Gatherer:
    common: frozenset[Variable]

    @lru_cache(maxsize=8192)  # noqa: B019 - it is a small value
    def __call__(self, expr: sp.Expr) -> sp.Expr:
        if not any(map(is_categorical_data, variables(expr))):
            return expr
        parts = sp.Mul.make_args(expr)
        for mean in (part for part in parts if isinstance(part, Expect)):
            states = list(filter(is_state_of_data, sp.Mul.make_args(mean.body)))
            if wide := {part: None for state in states for part in parts if _is_wide(part, state)}:
                rest = sp.Mul(*(part for part in parts if part not in (mean, *wide)))
                return self(rest) * Expect(self(sp.Mul(mean.body, *wide)), mean.scope)
        if isinstance(expr, Expect):  # term by term, the rows may only weigh pairs of levels
            own = (f for f in sp.Mul.make_args(expr.body) if not isinstance(f, Entry))
            picks = [f for f in own if any(map(is_categorical_data, variables(f)))]
            has_pairs = sum(map(is_categorical_data, variables(expr))) > 1
            if has_pairs and len(picks) == 1 and picks[0].is_Add:
                terms = (expr.body / picks[0] * term for term in picks[0].args)
                return sp.Add(*(self(Expect(term, expr.scope)) for term in terms))
        states = list(filter(is_state_of_data, parts))
        tables = [part for part in parts if any(_is_wide(part, state) for state in states)]
        if len(tables) == 1 and tables[0].is_Add and not self._is_by_row(tables[0]):
            return sp.Add(*(self(expr / tables[0] * term) for term in tables[0].args))
        expr = map_children(expr, self)
        for state in states:
            parts = sp.Mul.make_args(expr)
            expr = sp.Mul(*(self._at(p, state) if self._is_costly(p, state) else p for p in parts))
        return expr

    def _is_by_row(self, expr: sp.Expr) -> bool:
        return not expr.has(Expect) and any(v.random for v in variables(expr) - self.common)

    def _is_costly(self, factor: sp.Expr, state: Entry) -> bool:
        """Products and sums need no help. Nor does the log of a probability, which may be 0."""
        if isinstance(factor, Entry | Total) or state.indices[-1] not in free_indices(factor):
            return False
        probability = any(variable.domain == "simplex" for variable in variables(factor))
        varies = self._is_by_row(factor) or _is_wide(factor, state)
        return varies and not (probability and isinstance(factor, sp.log))

    def _at(self, expr: sp.Expr, state: Entry) -> sp.Expr:
        *others, index = state.indices
        if index not in free_indices(expr):
            return expr
        if (self._is_by_row(expr) and not isinstance(expr, Entry | Total)) or _is_wide(expr, state):
            return map_children(expr, lambda part: self._at(part, state))
        own = fresh(index.size)
        return self(Total(Entry(state.base, *others, own) * substitute(expr, {index: own}), own))


def _is_wide(expr: sp.Expr, state: Entry) -> bool:
    """Whether it is a table over the levels and over an axis that none of its arrays has too."""
    indices = free_indices(expr)
    if state.indices[-1] not in indices or isinstance(expr, Total) or expr.has(Expect):
        return False
    entries = expr.atoms(Entry)
    return bool(entries) and not any(indices <= free_indices(entry) for entry in entries)
