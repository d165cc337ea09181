"""All that a fit derives before it sees a number. It is kept for the network's next fit."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from typing import Any

import sympy as sp

from ... import derive
from ...derive.energy import averaged, counted
from ...expressions import (
    Inverse,
    NotDifferentiable,
    Param,
    Tensor,
    Total,
    Winner,
    degree,
    derivative,
    fresh_indices,
    multiply_out,
    open_array,
    relabel,
    replace_parts,
    variables,
)
from ...expressions.budget import tree_size, within_steps
from ...graph import Case, Factor, Graph
from ...lowering import Compiled, Statistic, Values, in_statistics, statistics_in
from ..expectations.moments import Moments
from .expansion import expansions

_MOST_STEPS, _MOST_TERMS, _LONGEST_NEST = 10_000, 8, 150  # a longer curvature is left out


class Plan:
    """The expressions of one network's EM, in statistics."""

    def __init__(self, graph: Graph, fixed: frozenset[str], partly_fixed: frozenset[str]) -> None:
        self.graph = graph
        self.updates = derive.MStep(graph, fixed)
        self.learned = [graph.params[name] for name in self.updates]
        self.steps = [
            step._replace(value=None if step.value is None else in_statistics(step.value))
            for step in self.updates._sequence(partly_fixed)
        ]
        self.expansions = expansions(graph, [p for p in self.learned if p.name not in partly_fixed])
        energies = [in_statistics(derive.energy(factor)) for factor in graph.factors]
        entropies = [in_statistics(derive.expected_entropy(factor)) for factor in graph.factors]
        self.Q_bar = -sp.Add(*entropies)
        self.figures = Compiled([sp.Add(*energies), self.Q_bar])
        curvatures = {p.name: _curvature(graph, p) for p in self.learned if p.domain == "real"}
        self._curved, self._curvatures = list(curvatures), Compiled(list(curvatures.values()))
        values = [step.value for step in self.steps if step.value is not None]
        values += [array for expansion in self.expansions for array in expansion.arrays]
        self._for_steps = [*values, *curvatures.values()]
        # What the exported results need, so that `fit.statistics` serves them all.
        exported = [derive.update(graph, parameter).expr for parameter in graph.params.values()]
        exported += map(derive.factor_gap, graph.factors)
        exported = [expr for expr in exported if expr is not None]
        arrays = (*energies, *entropies, *self._for_steps, *map(in_statistics, exported))
        self.moments = Moments(statistics_in(*arrays))
        self._exported = [*map(derive.energy, graph.factors), *exported]

    @cached_property
    def for_exports(self) -> Sequence[Statistic]:
        """The statistics that a scale mixture's exports take. They are not the fit's own."""
        if all(node.domain != "positive" for node in self.graph.latents):
            return []
        return statistics_in(*(in_statistics(expr, by_scales=False) for expr in self._exported))

    @cached_property
    def for_steps(self) -> Moments:
        """What an M-step reads. It takes the open terms of Q from q itself."""
        energies = (in_statistics(derive.energy(f)) for f in self.graph.using(*self.learned))
        closed = (statistic for statistic in statistics_in(*energies) if not statistic.is_open)
        return Moments([*statistics_in(*self._for_steps), *closed])

    def curvatures_at(self, values: Values) -> dict[str, Any]:
        return dict(zip(self._curved, self._curvatures(values), strict=True))

    @cached_property
    def gaps(self) -> Compiled:
        """Each node's share of Q - Q̄, in the order of the nodes."""
        nodes = map(self.graph.factors_of, self.graph.nodes.values())
        return Compiled([in_statistics(sp.Add(*map(derive.factor_gap, own))) for own in nodes])


plan = lru_cache(maxsize=64)(Plan)


def _curvature(graph: Graph, parameter: Param) -> sp.Expr:
    """Roughly the Fisher information of each entry. It gives a real parameter its natural unit."""
    at, total = fresh_indices(parameter.axes), sp.S.Zero
    for factor in graph.using(parameter):
        for case in factor.cases:
            with suppress(NotDifferentiable):
                share = within_steps(partial(_share, factor, case, parameter, at), _MOST_STEPS)
                if share is not None and not any(s.is_open for s in statistics_in(share)):
                    total += share
    return Tensor(total, *at)


def _share(factor: Factor, case: Case, parameter: Param, at: tuple) -> sp.Expr:
    shares = [_information(factor, case, name, parameter, at) for name in factor.arguments]
    return in_statistics(counted(factor, averaged(factor, case, sp.Add(*shares))))


def _information(factor: Factor, case: Case, name: str, parameter: Param, at: tuple) -> sp.Expr:
    family, arguments = factor.family, dict(zip(factor.arguments, case.arguments, strict=True))
    own, entry = open_array(arguments[name])
    if tree_size(entry) > _LONGEST_NEST and degree(entry, frozenset([parameter])) > 1:
        return sp.S.Zero
    jacobian = replace_parts(derivative(entry, parameter, at), Winner, lambda winner: sp.S.One)
    terms = sp.Add.make_args(multiply_out(jacobian))
    cancelled = any(v.random for v in variables(jacobian) - variables(factor.log_density))
    if jacobian == 0 or cancelled or len(own) > 1 or len(terms) > _MOST_TERMS:
        return sp.S.Zero
    other, metric = own, 1 / entry**2 if family.domains[name] == "positive" else sp.S.One
    if name == family.location and family.spread is not None:
        bound, spread = open_array(arguments[family.spread[0]])
        other, metric = fresh_indices(i.size for i in own), spread ** (-2 / sp.S(family.spread[1]))
        if own:
            metric = Inverse(spread, *bound, *own, *other)
    moved = [relabel(term, dict(zip(own, other, strict=True))) for term in terms]
    return sp.Add(*(Total(a * b * metric, *{*own, *other}) for a in terms for b in moved))
