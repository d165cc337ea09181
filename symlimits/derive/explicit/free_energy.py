"""The mean free energy of a batch, as an explicit function of q."""

from collections.abc import Collection
from functools import partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

import sympy as sp

from ...errors import SymlimitsError
from ...expressions import (
    Expect,
    Param,
    Total,
    Updated,
    Variable,
    entry_of,
    multiply_out,
    put_in,
    split_logs,
    variables,
)
from ...expressions.budget import within_steps
from ...graph import Factor, Graph
from ...lowering import Output, Program
from ...printing import Displayed, Equation, Notation, new
from ..energy import counted, expected_entropy
from ..m_step.updates import update
from ..results import listed
from .batch import Batch
from .q import MOST_STEPS, ExplicitQ

_POSTERIORS = ("gaussian", "mean_field")


class FreeEnergy(Displayed):
    """F = Σ ⟨log p(node | parents)⟩ + ⟨H[q]⟩. In `expr`, ⟨·⟩ is the mean over the batch."""

    def __init__(self, graph: Graph, posterior: str, eliminate: Collection[str]) -> None:
        if posterior not in _POSTERIORS:
            raise SymlimitsError(f"posterior={posterior!r}: choose from {', '.join(_POSTERIORS)}.")
        self._graph, self._q = graph, ExplicitQ(graph, posterior)
        updates = _updates(graph, eliminate)
        self._updates = {
            p: self._q.resolved(value, f"the update of {p.name!r}") for p, value in updates.items()
        }
        self._energies = {
            node: sp.Add(*(self._energy(factor, updates) for factor in graph.factors_of(node)))
            for node in graph.nodes.values()
        }
        latent = (factor for factor in graph.factors if not factor.node.observed)
        entropies = (counted(f, Expect(self._q.entropies[f.node], f.scope)) for f in latent)
        self._entropy = sp.Add(*entropies)
        self._priors = sp.Add(*(self._energy(prior, updates) for prior in graph.priors))
        self.expr = sp.Add(*self._energies.values(), self._priors, self._entropy)

    def _energy(self, factor: Factor, updates: dict[Param, sp.Expr]) -> sp.Expr:
        """Unlike Q, it keeps the outcomes that cannot occur: this q may give them mass."""
        terms = (
            Total(Expect(case.weight * term, factor.scope), *case.indices)
            for case in factor.cases
            for term in sp.Add.make_args(factor.family.log_density(case.x, *case.arguments))
        )
        energy = counted(factor, sp.Add(*terms))
        if factor.variables & updates.keys():
            entropy = expected_entropy(factor)
            if _vanishes(energy + entropy, updates):
                energy = -entropy  # Velychko et al. (2024): F becomes a sum of entropies
        resolved = self._q.resolved(energy, f"the log density of {factor.node.name!r}")
        return put_in(resolved, {p: partial(_labelled, p, v) for p, v in self._updates.items()})

    def _formula(self) -> Any:
        return Equation(Notation(r"\mathcal{F}", "F"), self.expr)

    def _blocks(self) -> list[Any]:
        updates = [Equation(new(p), v) for p, v in self._updates.items()]
        return [self._formula(), *updates]

    def _program(self) -> Program:
        batch = Batch(self._graph, self._q.sources)
        total, weights = self._entropy + self._priors, {}
        for node, energy in self._energies.items():
            weight = Variable(f"{node.name}_weight")
            weights[weight] = f"a factor on the mean of log p({node.name} | parents)"
            total += weight * energy
        return Program(
            "free_energy",
            "The mean free energy (ELBO) of a batch, in nats for each data point.",
            [Output("value", batch.written_out(total))],
            single=True,
            defaults=dict.fromkeys(weights, 1) | batch.defaults,
            meanings=batch.meanings | weights,
            infers_dims=True,
            states=batch.states,
        )


def _updates(graph: Graph, names: Collection[str]) -> dict[Param, sp.Expr]:
    """The update of each parameter, before those of the parameters that it holds."""
    found = {graph.params[name]: update(graph, graph.params[name]).expr for name in names}
    if numeric := [parameter.name for parameter, value in found.items() if value is None]:
        raise SymlimitsError(
            f"The update of {numeric[0]!r} has no closed form, so it cannot be eliminated. "
            "Leave it out of eliminate."
        )
    needs = {p: [other for other in found if other in variables(v)] for p, v in found.items()}
    try:
        order = list(TopologicalSorter(needs).static_order())
    except CycleError as error:
        circle = listed(sorted({repr(parameter.name) for parameter in error.args[1]}))
        raise SymlimitsError(
            f"The updates of {circle} hold each other, so they cannot all be eliminated. "
            "Leave one of them out of eliminate."
        ) from None
    return {parameter: found[parameter] for parameter in reversed(order)}


def _vanishes(gap: sp.Expr, updates: dict[Param, sp.Expr]) -> bool:
    return within_steps(lambda: multiply_out(put_in(split_logs(gap), updates)), MOST_STEPS) == 0


def _labelled(parameter: Param, value: sp.Expr, *at: sp.Expr) -> sp.Expr:
    """An entry of the parameter's update, which prints as θ_new."""
    return Updated.of(parameter, entry_of(value, at))
