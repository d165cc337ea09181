"""The ELBO gap: the distance from the free energy to the log-likelihood."""

from dataclasses import dataclass
from typing import Any

import sympy as sp

from ..errors import SymlimitsError
from ..graph import Graph
from ..lowering import Program
from ..printing import Displayed, Equation, InOrder, Notation, Paragraph, Steps, latex, text


class Words:
    """The densities of one network, as notation."""

    def __init__(self, graph: Graph) -> None:
        def spelled(show: Any, bar: str, all_steps: str) -> dict[str, str]:
            y, z, x = (
                ", ".join(all_steps % show(v) if v.per_step else show(v) for v in group)
                for group in (graph.observed, graph.latents, graph.inputs.values())
            )
            given = f"{bar}{x}" if x else ""
            seen = ", ".join(filter(None, (y, x)))
            return {
                "joint": f"p({', '.join(filter(None, (y, z)))}{given})",
                "evidence": f"p({y}{given})",
                "posterior": f"p({z}{bar}{seen})" if seen else f"p({z})",
                "q": f"q({z})",
            }

        self._latex = spelled(latex, r" \mid ", r"\{%s\}")
        self._text = spelled(text, " | ", "{%s}")

    def __call__(self, tex: str, plain: str) -> Notation:
        """Each template names densities as %(joint)s, %(evidence)s, %(posterior)s and %(q)s."""
        return Notation(tex % self._latex, plain % self._text)

    def log(self, density: str) -> Notation:
        return self(rf"\log %({density})s", f"log %({density})s")

    def mean_log(self, density: str) -> Notation:
        return self(rf"\mathrm{{E}}_q[\log %({density})s]", f"E_q[log %({density})s]")

    @property
    def divergence(self) -> Notation:
        return self(r"\mathrm{KL}(%(q)s \,\|\, %(posterior)s)", "KL(%(q)s ‖ %(posterior)s)")


F = Notation("F", "F")
Q_OWN_ENTROPY = Notation(r"\mathcal{H}[q]", "H[q]")


@dataclass(frozen=True, repr=False)
class ElboGap(Displayed):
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
        if isinstance(self.expr, Notation):
            raise SymlimitsError("This ELBO gap has no closed form to export.")
        return Program.of_array(self.expr, "The KL divergence from q to the posterior.")


def elbo_gap(words: Words, written_out: sp.Expr | None = None, about_q: Any = None) -> ElboGap:
    """`written_out` is the divergence for the q that the paragraph `about_q` introduces."""
    left = InOrder(words.log("evidence"), -F)
    steps = [
        Paragraph("For one data point and any q, the free energy (ELBO) is"),
        Equation(F, InOrder(words.mean_log("joint"), Q_OWN_ENTROPY)),
        Paragraph("The joint is the evidence times the posterior, and q has mass 1, so"),
        Equation(left, InOrder(-words.mean_log("posterior"), -Q_OWN_ENTROPY)),
        equation := Equation(left, words.divergence),
        Paragraph("That is never negative, and is 0 only where q is the posterior."),
    ]
    if written_out is None:
        return ElboGap(words.divergence, equation, tuple(steps))
    equation = Equation(left, written_out)
    return ElboGap(written_out, equation, tuple(steps), (about_q, equation))
