"""The update for q, as a fit runs it: the maximiser of the free energy, with θ held."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from ...derive.posterior.choice import choose_plan
from ...derive.posterior.plan import PosteriorPlan, Request
from ...derive.posterior.requests import read_dims, read_request
from ...derive.posterior.unknowns import DISCRETE, NoPlan, Unknowns
from ...derive.program import EMProgram, program_for
from ...errors import SymlimitsError
from ...expressions.budget import within_steps
from ...graph import Graph, Node, look_up
from ...lowering import Output, Program
from ...printing import Displayed, Equation, Heading, Paragraph, Steps, Summed, prose
from .derivation import STEPS, PrintedBlock, about_product, parts
from .divergence import ElboGap
from .glossary import listing, whole_q
from .overview import about_quadrature, about_sizes, summary
from .views import WholeStep, log_joint_steps, whole_step


@dataclass(frozen=True, repr=False, eq=False)
class NodePosterior(Displayed):
    """The q of one latent, given any nodes that its `arguments` hold outside a mean ⟨·⟩.

    `family` is None where q has no closed form. A chain has the family of one step, and no
    `arguments`: they come from the recursions in its `steps`.
    """

    family: str | None
    arguments: dict[str, sp.Expr]
    steps: Steps

    def _blocks(self) -> list[Any]:
        return list(self.steps)

    def _program(self) -> Program:
        if not self.arguments:
            raise SymlimitsError("This q has no arguments in closed form. See its .steps.")
        outputs = [Output(name, array, f"The {name}.") for name, array in self.arguments.items()]
        return Program("posterior", f"The arguments of a {self.family} q.", outputs)


class EStep(Displayed):
    """The update for q. `step[node]` has a latent's family, arguments and steps.

    `meaning` says what `expr` is: the "responsibilities" of a mixture, the "mean" of a Gaussian
    posterior, the "fixed point" of a mean-field q, or else the "log joint". A Gaussian latent has
    `mean` and `precision`.
    """

    def __init__(
        self, graph: Graph, request: Request, dims: Mapping[str, Any], named: bool = True
    ) -> None:
        """The last three arguments are those of `choose_plan`."""
        self._graph, self._request, self._dims, self._named = graph, request, dims, named

    def __reduce__(self) -> tuple[Any, ...]:
        return EStep, (self._graph, self._request, self._dims, self._named)

    def __getitem__(self, name: Any) -> NodePosterior:
        node = look_up({n.name: n for n in self._graph.latents}, name, "The key", "latent")
        part = next(part for part in self._parts if node in part.nodes)
        family, arguments = within_steps(lambda: part.update.result(node), STEPS) or (None, {})
        opening = log_joint_steps(self._graph) if part.opening is None else part.opening
        about = about_product(self._em)
        steps = Steps([*self._head, *about, *opening, *part.update.steps])
        return NodePosterior(family, arguments, steps)

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self._graph.latents)

    def __contains__(self, name: Any) -> bool:
        return getattr(name, "name", name) in list(self)

    @cached_property
    def steps(self) -> Steps:
        steps = [*self._head, *log_joint_steps(self._graph), *about_product(self._em)]
        for part in self._parts:
            if len(self._parts) > 1:
                steps.append(Heading(("The update of ", whole_q(part.nodes)), 3))
            steps += [*(part.opening or ()), *part.update.steps]
        return Steps(steps)

    @property
    def expr(self) -> sp.Expr:
        return self._whole.expr

    @property
    def meaning(self) -> str:
        return self._whole.meaning

    @property
    def gap(self) -> ElboGap:
        return self._whole.gap

    @property
    def mean(self) -> sp.Expr | None:
        return self._whole.mean

    @property
    def precision(self) -> sp.Expr | None:
        return self._whole.precision

    @cached_property
    def _whole(self) -> WholeStep:
        return whole_step(self._graph, self._request)

    @cached_property
    def _plan(self) -> PosteriorPlan | NoPlan:
        """The fit's own choice of q with its blocks derived, or why there is none."""

        def with_blocks() -> PosteriorPlan:
            plan = choose_plan(Unknowns(self._graph), self._dims, self._request, self._named)
            _ = plan.blocks
            return plan

        try:
            return within_steps(with_blocks, STEPS) or NoPlan("the search for one was too long")
        except NoPlan as refusal:
            return refusal

    @property
    def _em(self) -> EMProgram | None:
        plan = self._plan
        return None if isinstance(plan, NoPlan) else program_for(plan.unknowns, plan.blocks)

    @cached_property
    def _parts(self) -> list[PrintedBlock]:
        return parts(self._graph, self._em) if self._graph.latents else []

    @property
    def _resolved(self) -> Request:
        """The `posterior=` that asks for this q. Where none serves, that is the posterior."""
        return "exact" if isinstance(self._plan, NoPlan) else self._plan.request

    @cached_property
    def _head(self) -> list[Paragraph]:
        graph, plan, sizes = self._graph, self._plan, about_sizes(self._graph, self._dims)
        if isinstance(plan, NoPlan):
            return [
                Paragraph(f"No E-step of this kind serves the network: {plan.args[0]}.", *sizes)
            ]
        undecided = self._request == "auto" and graph.points_name not in self._dims
        quadrature = about_quadrature(plan, self._dims) if undecided else ()
        return [Paragraph(summary(plan), *sizes, *quadrature)]

    def _formula(self) -> Equation | None:
        if self.meaning == "log joint" and all(part.opening is not None for part in self._parts):
            return None  # all its equations
        return self._whole.equation

    def _blocks(self) -> list[Any]:
        return [*self.gap._argument, *self.steps]

    def _program(self) -> Program:
        if self.expr.has(Summed):
            raise SymlimitsError(
                "The E-step of a chain, a plate or a shared node runs over many rows, and does not "
                "export as a whole. Export the .arguments of e_step()[node]."
            )
        return Program.of_array(self.expr, f"The E-step for one data point: the {self.meaning}.")


def e_step(graph: Graph, posterior: Any = "auto", dims: Any = None) -> EStep:
    request = read_request(graph, posterior)
    for node in graph.latents:
        if request == "gaussian" and node.domain in DISCRETE:
            raise SymlimitsError(f"A Gaussian q cannot serve {node.name!r}: it is not real-valued.")
        if request == "truncated" and node.domain == "real":
            raise SymlimitsError(f"A truncated q cannot serve {node.name!r}: it is real.")
    return EStep(graph, request, read_dims(graph, dims))
