"""The ELBO gap: the distance from the free energy to the log-likelihood."""

from functools import partial
from typing import Any

import sympy as sp

from ... import printing as pr
from ...derive.results import F
from ...errors import SymlimitsError
from ...graph import Graph
from ...lowering import Program
from ...printing import Equation, InOrder, Notation, Steps, Timeless, density, phrase, prose

_ENTROPY = Notation(r"\mathcal{H}[q]", "H[q]")
_ELBO = "Angle brackets are means under $q$. For one data point, the free energy (ELBO) is"


class Words:
    """The densities of one network, as notation."""

    def __init__(self, graph: Graph) -> None:
        groups = graph.observed, graph.latents, graph.inputs.values()
        whole = Timeless if graph.shared else pr.AllSteps  # all the data, or one point of it
        y, z, x = (list(map(whole, group)) for group in groups)
        self.q, posterior = density("q", z), density("p", z, [*y, *x])
        self.log_joint, self.log_evidence = log(density("p", [*y, *z], x)), log(density("p", y, x))
        self.log_posterior = log(posterior)
        self.divergence = phrase(r"\mathrm{KL}(#1 \,\|\, #2)", self.q, posterior)

    def bayes_rule(self) -> list[Any]:
        posterior = InOrder(self.log_joint, -self.log_evidence)
        return [prose("Bayes' rule gives the posterior:"), Equation(log(self.q), posterior)]


log = partial(phrase, r"\log #1")
_mean = partial(phrase, r"\langle#1\rangle")


class ElboGap(pr.Displayed):
    """log p(y) - F for one data point. `expr` exports where the posterior has a closed form."""

    def __init__(self, graph: Graph, written_out: sp.Expr | None = None, about_q: Any = None):
        """`written_out` is the divergence for the q that the paragraph `about_q` introduces."""
        words = Words(graph)
        left = InOrder(words.log_evidence, -F)
        self._argument = [
            prose(_ELBO),
            Equation(F, InOrder(_mean(words.log_joint), _ENTROPY)),
            prose("The joint is the evidence times the posterior, and $q$ has mass 1, so"),
            Equation(left, InOrder(-_mean(words.log_posterior), -_ENTROPY)),
            Equation(left, words.divergence),
            prose("That is never negative, and is 0 only where $q$ is the posterior."),
        ]
        self.expr = words.divergence if written_out is None else written_out
        self._equation = Equation(left, self.expr)
        self.steps = Steps(self._argument + ([about_q, self._equation] if about_q else []))

    def _formula(self) -> Equation:
        return self._equation

    def _program(self) -> Program:
        if self.expr.has(Notation):
            raise SymlimitsError("This ELBO gap has no closed form to export.")
        return Program.of_array(self.expr, "The KL divergence from q to the posterior.")
