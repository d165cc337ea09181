"""From a formula in one data point and ⟨·⟩, to plain sums over the arrays of a batch."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import sympy as sp

from ...expressions import (
    Dim,
    Entry,
    Expect,
    Scope,
    Total,
    Variable,
    canonical_order,
    fresh,
    replace_entries,
    replace_parts,
    variables,
)
from ...families.templates import where
from ...graph import Graph


class Source(NamedTuple):
    """How the batch holds a variable: under `name`, laid out as the values of `owner` are."""

    name: str
    owner: Variable
    meaning: str
    lag: int = 0  # 1 for the step before
    drawn: bool = False  # whether it has a first axis of draws


class Batch:
    """Each array has the axes (draws, points, steps, ...), as far as it varies along them."""

    def __init__(self, graph: Graph, sources: Mapping[Variable, Source]) -> None:
        self._graph, self._sources = graph, sources
        self._points, self._draws = (Dim(graph.unused_name(name)) for name in "NS")
        self.meanings: dict[Variable, str] = {}
        self.defaults: dict[Variable, int] = {}
        self.states: dict[Variable, sp.Expr] = {}  # how many each array of ints may name

    def written_out(self, expr: sp.Expr) -> sp.Expr:
        expr = replace_parts(expr, Expect, self._mean)
        if (whole := self._graph.n_points) is None:
            return expr
        given = Variable(whole.name)
        self.meanings[given] = "the points in the whole data set, or 0 if the batch is all of it"
        self.defaults[given] = 0
        return expr.xreplace({whole: where(given, given, self._points)})

    def _mean(self, expect: Expect) -> sp.Expr:
        body = replace_parts(expect.body, Expect, self._mean)
        held = sorted(variables(body) & self._sources.keys(), key=canonical_order)
        owners = [self._sources[variable].owner for variable in held]
        draw, point, step = fresh(self._draws), fresh(self._points), sp.S.Zero
        indices = [draw] * any(self._sources[variable].drawn for variable in held) + [point]
        if expect.scope != Scope.FIRST and (stepping := [v for v in owners if v.per_step]):
            indices.append(fresh(expect.scope.occurrences(self._graph.length_of(stepping[0]))))
            step = indices[-1] + int(expect.scope == Scope.NEXT)
        for variable in held:
            source = self._sources[variable]
            lead = {self._draws: draw} if source.drawn else {}
            if not source.owner.shared:
                lead[self._points] = point
            if source.owner.per_step:
                lead[self._graph.length_of(source.owner)] = step - source.lag
            domain = variable.domain if variable.states is None else "real"
            array = Variable(source.name, (*lead, *variable.shape), domain)
            self.meanings[array] = source.meaning
            if variable.states is not None:
                self.states[array] = variable.states
            body = replace_entries(body, variable, partial(_entry, variable, array, *lead.values()))
        return Total(body, *indices) / sp.Mul(*(index.size for index in indices))


def _entry(variable: Variable, array: Variable, *at: sp.Expr) -> sp.Expr:
    """Reads an entry of the variable from its array, which holds ints for a categorical one."""
    if variable.states is None:
        return Entry(array, *at)
    return 1 - sp.sign(Entry(array, *at[:-1]) - at[-1]) ** 2
