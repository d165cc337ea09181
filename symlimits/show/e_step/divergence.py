"""The ELBO gap: the distance from the free energy to the log-likelihood."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from ... import printing as pr
from ...derive.results import F
from ...errors import SymlimitsError
from ...graph import Graph
from ...lowering import Program
from ...printing import Equation, InOrder, Notation, Steps, Timeless, density, phrase, prose


class Words:
    """The densities of one network, as notation."""

    def __init__(self, graph: Graph) -> None:
        groups = graph.observed, graph.latents, graph.inputs.values()
        whole = Timeless if graph.shared else pr.AllSteps  # all the data, or one point of it
        y, z, x = (list(map(whole, group)) for group in groups)
        self.joint, self.evidence = density("p", [*y, *z], x), density("p", y, x)
        self.posterior, self.q = density("p", z, [*y, *x]), density("q", z)
        self.divergence = phrase(r"\mathrm{KL}(#1 \,\|\, #2)", self.q, self.posterior)

    def bayes_rule(self) -> list[Any]:
        posterior = InOrder(self.log(self.joint), -self.log(self.evidence))
        return [prose("Bayes' rule gives the posterior:"), Equation(self.log(self.q), posterior)]

    @staticmethod
    def log(notation: sp.Expr) -> sp.Expr:
        return phrase(r"\log #1", notation)

    @staticmethod
    def mean_log(notation: sp.Expr) -> sp.Expr:
        return phrase(r"\langle\log #1\rangle", notation)


Q_OWN_ENTROPY = Notation(r"\mathcal{H}[q]", "H[q]")


@dataclass(frozen=True, repr=False)
class ElboGap(pr.Displayed):
    """log p(y) - F for one data point. `expr` exports where the posterior has a closed form."""

    expr: sp.Expr
    _equation: Equation
    _argument: tuple[Any, ...]
    _for_this_network: tuple[Any, ...] = ()

    @property
    def steps(self) -> Steps:
        return Steps([*self._argument, *self._for_this_network])

    def _formula(self) -> Equation:
        return self._equation

    def _blocks(self) -> list[Any]:
        return list(self.steps)

    def _program(self) -> Program:
        if self.expr.has(Notation):
            raise SymlimitsError("This ELBO gap has no closed form to export.")
        return Program.of_array(self.expr, "The KL divergence from q to the posterior.")


def elbo_gap(words: Words, written_out: sp.Expr | None = None, about_q: Any = None) -> ElboGap:
    """`written_out` is the divergence for the q that the paragraph `about_q` introduces."""
    left = InOrder(words.log(words.evidence), -F)
    steps = [
        prose("Angle brackets are means under $q$. For one data point, the free energy (ELBO) is"),
        Equation(F, InOrder(words.mean_log(words.joint), Q_OWN_ENTROPY)),
        prose("The joint is the evidence times the posterior, and $q$ has mass 1, so"),
        Equation(left, InOrder(-words.mean_log(words.posterior), -Q_OWN_ENTROPY)),
        equation := Equation(left, words.divergence),
        prose("That is never negative, and is 0 only where $q$ is the posterior."),
    ]
    if written_out is None:
        return ElboGap(words.divergence, equation, tuple(steps))
    equation = Equation(left, written_out)
    return ElboGap(written_out, equation, tuple(steps), (about_q, equation))
