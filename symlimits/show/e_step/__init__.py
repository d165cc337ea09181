"""The update for q, as a fit runs it: the maximiser of the free energy, with θ held."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import sympy as sp

from ...derive.expectations.rules import NoClosedMean
from ...derive.posterior.choice import choose_plan
from ...derive.posterior.plan import PosteriorPlan, Request
from ...derive.posterior.requests import read_dims, read_request
from ...derive.posterior.unknowns import DISCRETE, NoPlan, Unknowns
from ...derive.program import program_for
from ...derive.results import listed
from ...errors import SymlimitsError
from ...expressions import NotDifferentiable, Variable
from ...expressions.budget import within_steps
from ...graph import Graph, look_up
from ...listing import Listing
from ...lowering import Output, Program
from ...printing import Block, Displayed, Equation, Heading, Paragraph, RowSum, Steps
from ..statements import notation
from .arguments import family_of
from .steps import derivation, moments
from .views import WholeStep, log_joint_steps, whole_step

STEPS = 400_000  # for one search or derivation: some tens of seconds


@dataclass(frozen=True, repr=False, eq=False)
class NodePosterior(Displayed):
    """The q of one latent, given any nodes that its `arguments` hold outside a mean ⟨·⟩.

    `family` is None where q has no closed form. A chain has the family of one step, and no
    `arguments`: they come from the recursions in its `steps`.
    """

    family: str | None
    arguments: dict[str, sp.Expr]
    steps: Steps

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
        plan, found = self._plan, None
        if not isinstance(plan, NoPlan) and plan.outer is None:
            for block in (block for block in plan.blocks if node in block.nodes):
                program = program_for(plan.unknowns, plan.blocks)
                found = within_steps(partial(family_of, program, block, node), STEPS)
        steps = [*derivation(plan, self._listing, self._dims, node), *moments(self._listing, node)]
        return NodePosterior(*(found or (None, {})), Steps([*steps, *notation(steps)]))

    def __iter__(self) -> Iterator[str]:
        return (node.name for node in self._graph.latents)

    def __contains__(self, name: Any) -> bool:
        return getattr(name, "name", name) in list(self)

    @cached_property
    def steps(self) -> Steps:
        head, *rest = *derivation(self._plan, self._listing, self._dims), *moments(self._listing)
        return Steps([head, *log_joint_steps(self._graph), *rest, *notation(rest)])

    expr = property(lambda self: self._whole.expr)
    meaning = property(lambda self: self._whole.meaning)
    gap = property(lambda self: self._whole.gap)
    mean = property(lambda self: self._whole.mean)
    precision = property(lambda self: self._whole.precision)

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

    @cached_property
    def _listing(self) -> Listing:
        """With the statements of each block derived, or else with the reason why it has none."""
        unknowns, names = Unknowns(self._graph), listed(map(repr, self)) if list(self) else ""
        if isinstance(plan := self._plan, NoPlan):
            lack = f"No E-step of this kind serves the network: {plan.args[0]}."
            return Listing(unknowns, None, lack)

        def derived() -> Listing:
            listing = Listing(replace(plan.unknowns, given=frozenset()), plan)
            _ = [part.statements for part in listing.parts], listing.free_energy
            return listing

        try:
            listing, why = within_steps(derived, 4 * STEPS), "it is too long."
        except (NoClosedMean, NotDifferentiable) as error:
            listing, why = None, str(error)
        return listing or Listing(unknowns, None, f"The q of {names} is not written out: {why}")

    @property
    def _resolved(self) -> Request:
        """The `posterior=` that asks for this q. Where none serves, that is the posterior."""
        return "exact" if isinstance(self._plan, NoPlan) else self._plan.request

    def _formula(self) -> Equation | None:
        return self._whole.equation

    def _blocks(self) -> list[Any]:
        return [*self.gap._argument, *self.steps]

    def _program(self) -> Program:
        if self.expr.has(RowSum):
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
