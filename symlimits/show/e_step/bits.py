"""The steps of the two kinds of block for many bits: a truncated q, and a bound on softplus."""

from collections.abc import Iterator
from typing import Any

import sympy as sp

from ...derive.explicit.bounds import energy_bound, variational
from ...derive.results import F
from ...expressions import Entry, Expect, Tensor, derivative, fresh_indices, replace_entries
from ...expressions.special import sigmoid
from ...graph import Graph, Node
from ...printing import Equation, InOrder, phrase, prose
from .divergence import Words


class TruncatedSteps:
    def __init__(self, words: Words) -> None:
        total = phrase(r"\log\sum_{\mathcal{K}} #1", words.joint)
        self.steps = [
            prose(r"Among all $q$ that are 0 outside a set $\mathcal{K}$ of states, the best is"),
            Equation(words.log(words.q), InOrder(words.log(words.joint), -total)),
            prose("There the free energy is"),
            Equation(F, total),
            prose(
                "So any swap of a state for a more probable one raises it. A fit searches for "
                "such states by flipping bits, and keeps the best of each data point."
            ),
        ]

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        return None, {}


class BeliefNetSteps:
    """Independent bits, on the lower bound of `derive.explicit.bounds`."""

    def __init__(self, graph: Graph, xi: sp.Expr | None) -> None:
        self._graph, self._xi, self._energy = graph, xi, energy_bound(graph.factors, xi)
        self.steps = list(self._steps())

    def _steps(self) -> Iterator[Any]:
        yield prose(
            r"Let each bit be 1 with its own probability $\phi$. The mean of a softplus has no "
            r"closed form, so $F$ takes for the mean log joint this lower bound, which holds for "
            r"any $\xi$ from 0 to 1 (Saul, Jaakkola & Jordan 1996):"
        )
        yield Equation(phrase("B"), self._energy)
        moved = (
            r"$\xi$ and $\phi$ by turns" if self._xi is None else rf"$\phi$, at $\xi = {self._xi}$"
        )
        yield prose(f"A fit raises $B$ plus the entropy of $q$ in {moved}, until")
        for node in self._graph.latents:
            yield Equation(variational("phi", node), self._fixed_point(node))

    def _fixed_point(self, node: Node) -> sp.Expr:
        at = fresh_indices(node.axes)
        return Tensor(sigmoid(derivative(self._energy, variational("phi", node), at)), *at)

    def result(self, node: Node) -> tuple[str | None, dict[str, sp.Expr]]:
        p = self._fixed_point(node)
        for bit in self._graph.latents:
            phi = variational("phi", bit)
            p = replace_entries(p, phi, lambda *at, bit=bit: Expect(Entry(bit, *at)))
        return "Bernoulli", {"p": p}
