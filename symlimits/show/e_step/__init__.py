"""The update for q, as a fit runs it: the maximiser of the free energy, with θ held."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import sympy as sp

from ...derive.approximation import Approximation
from ...derive.posterior.blocks import Block
from ...derive.posterior.choice import Request
from ...derive.posterior.requests import approximation_for, read_request, sizes_of
from ...derive.posterior.unknowns import DISCRETE
from ...errors import SymlimitsError
from ...expressions.budget import within_steps
from ...graph import Graph, Node, look_up
from ...graph.values import Sizes as GivenSizes
from ...lowering import Output, Program
from ...printing import Displayed, Equation, Heading, Paragraph, Steps, Summed, prose
from .derivation import Part, about_product, parts
from .divergence import ElboGap
from .exports import Exports, exports, log_joint_steps
from .glossary import listing, whole_q
from .overview import about_sizes, summary
from .selection import STEPS, Selection, select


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

    def __init__(self, graph: Graph, request: Request, dims: Mapping[str, Any]) -> None:
        self._graph, self._request, self._dims = graph, request, dims

    def __reduce__(self) -> tuple[Any, ...]:
        return EStep, (self._graph, self._request, self._dims)

    def __getitem__(self, name: Any) -> NodePosterior:
        node = look_up({n.name: n for n in self._graph.latents}, name, "The key", "latent")
        part = next(part for part in self._parts if node in part.nodes)
        family, arguments = within_steps(lambda: part.update.result(node), STEPS) or (None, {})
        opening = part.opening or log_joint_steps(self._graph) * (self._selection.plan is None)
        about = about_product(self._selection.plan)
        steps = Steps([*self._head, *about, *opening, *part.update.steps])
        return NodePosterior(family, arguments, steps)

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self._graph.latents)

    def __contains__(self, name: Any) -> bool:
        return getattr(name, "name", name) in list(self)

    @cached_property
    def steps(self) -> Steps:
        steps = [*self._head, *log_joint_steps(self._graph), *about_product(self._selection.plan)]
        for part in self._parts:
            if len(self._parts) > 1:
                steps.append(Heading(("The update of ", whole_q(part.nodes)), 3))
            steps += [*part.opening, *part.update.steps]
        return Steps(steps)

    @property
    def expr(self) -> sp.Expr:
        return self._exports.expr

    @property
    def meaning(self) -> str:
        return self._exports.meaning

    @property
    def gap(self) -> ElboGap:
        return self._exports.gap

    @property
    def mean(self) -> sp.Expr | None:
        return self._exports.mean

    @property
    def precision(self) -> sp.Expr | None:
        return self._exports.precision

    @cached_property
    def _exports(self) -> Exports:
        return exports(self._graph, self._request)

    @cached_property
    def _selection(self) -> Selection:
        return select(self._graph, self._request, self._dims)

    @cached_property
    def _parts(self) -> list[Part]:
        return parts(self._graph, self._selection) if self._graph.latents else []

    @property
    def _exact(self) -> bool:
        """Whether q is the posterior. So it is where no E-step runs: the steps give Bayes' rule."""
        return self._selection.kind in ("exact", "none")

    @property
    def _resolved(self) -> Request:
        """The `posterior=` that asks for this q by name."""
        return "exact" if self._selection.kind == "none" else self._selection.request

    @cached_property
    def _approximation(self) -> Approximation:
        return approximation_for(self._graph, self._resolved, self._dims)

    @property
    def _summary(self) -> Paragraph:
        return summary(self._graph, self._selection)

    @cached_property
    def _head(self) -> list[Paragraph]:
        return [Paragraph(self._summary, *about_sizes(self._graph, self._selection, self._dims))]

    def _formula(self) -> Equation | None:
        if self.meaning == "log joint" and self._selection.plan is not None:
            return None  # all its equations
        return self._exports.equation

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
    return EStep(graph, request, dict(GivenSizes(graph, dims)))
