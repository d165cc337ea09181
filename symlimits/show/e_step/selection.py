"""Which q a fit uses. This mirrors the order of the engines in `fit/engines/registry.py`."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from ...derive.expectations.integral_rule import GaussianIntegralRule
from ...derive.expectations.rules import NoClosedMean
from ...derive.explicit.bounds import has_latent_parents, why_no_bounds
from ...derive.posterior.blocks import Block, derive_block
from ...derive.posterior.choice import Request, choose_plan
from ...derive.posterior.plan import Plan
from ...derive.posterior.requests import sizes_of
from ...derive.posterior.unknowns import NoPlan, Sizes, Unknowns, with_previous
from ...expressions import NotDifferentiable, Scope, degree, gradient, variables
from ...expressions.budget import within_steps
from ...graph import Graph, Node

STEPS = 400_000  # for one search or derivation: some tens of seconds
# log₂ of the most joint states: of a chain, by default, of coupled bits, and where all else fails.
_CHAIN_BITS, _CHEAP_BITS, _COUPLED_BITS, _MOST_BITS = 10, 14, 16, 20


class Selection(NamedTuple):
    """`request` is what "auto" came to, and `kind` the word of `fit.posterior` for such a q.

    There is no `plan` for the kinds that only an engine has, nor if there is a `reason` for that.
    """

    request: Request
    kind: str
    plan: Plan | None = None
    reason: str | None = None


def select(graph: Graph, request: Request, dims: Mapping[str, Any]) -> Selection:
    selector = _Selector(Unknowns(graph), sizes_of(graph, dims))
    try:
        found = within_steps(lambda: selector.select(request), STEPS)
    except NoPlan as reason:
        return Selection(request, "none", reason=str(reason))
    return found or Selection(request, "none", reason="the search for one was too long")


class _Selector:
    def __init__(self, unknowns: Unknowns, sizes: Sizes) -> None:
        self.unknowns, self.sizes, self.graph = unknowns, sizes, unknowns.graph
        self.real = [node for node in unknowns.nodes if unknowns.is_unconstrained(node)]
        self.others = [node for node in unknowns.nodes if node not in self.real]
        finite = all(map(unknowns.levels, self.others))
        self.bits = sizes.bits(unknowns, self.others) - 1e-9 if finite else float("inf")

    def select(self, request: Request) -> Selection:
        moving = any(not self.unknowns.variables.isdisjoint(f.bounding) for f in self.graph.factors)
        if not (self.graph.shared or moving) and (found := self._by_engine(request)):
            return found
        if request == "truncated":
            raise NoPlan("a truncated q is for binary latents, with no chain, plate or shared node")
        plan = choose_plan(self.unknowns, self.sizes, request)
        if self.graph.functions and self.unknowns.nodes:
            raise NoPlan("it cannot follow an unspecified function")
        return Selection(request, "exact" if plan.is_exact else "structured", plan)

    def _by_engine(self, request: Request) -> Selection | None:
        graph, auto = self.graph, request == "auto"
        exact = (auto or request == "exact") and self._has_exact_engine()
        if exact and not (auto and self._is_costly()):
            return self._exact()
        if auto and not self.others and self._has_closed_gaussian_means():
            with suppress(NoPlan):
                plan = choose_plan(self.unknowns, self.sizes, "one_dimension")
                return Selection("exact", "exact", plan)
            return Selection("gaussian", "gaussian", self._plan("gaussian"))
        sigmoid_units = why_no_bounds(graph) is None and any(map(has_latent_parents, graph.factors))
        if sigmoid_units and (auto or request == "mean_field"):
            return Selection("mean_field", "mean_field")
        bits = {node.domain for node in graph.latents} == {"binary"} and not graph.lengths
        if bits and (auto or request == "truncated"):
            return Selection("truncated", "truncated")
        return self._exact() if exact else None

    def _plan(self, request: Request) -> Plan:
        return choose_plan(self.unknowns, self.sizes, request)

    def _is_quadratic(self, nodes: list[Node]) -> bool:
        own = frozenset(with_previous(nodes))
        return all(degree(factor.log_density, own) <= 2 for factor in self.graph.factors)

    def _has_exact_engine(self) -> bool:
        """Finitely many states, and given each a Gaussian."""
        if not self._is_quadratic(self.real):
            return False
        if not self.graph.lengths:
            return self.bits <= _MOST_BITS
        if not all(node.per_step for node in self.real):
            return False
        local = all(f.scope is Scope.STEP for f in self.unknowns.factors_holding(self.real))
        return not self.others or (local and self.bits <= _CHAIN_BITS)

    def _is_costly(self) -> bool:
        if not _CHEAP_BITS < self.bits <= _COUPLED_BITS:
            return self.bits > _CHEAP_BITS
        nodes = self.unknowns.nodes
        if any(node.domain != "binary" for node in nodes) or not self._is_quadratic(nodes):
            return True
        firsts = (gradient(f.log_density, node) for f in self.graph.factors for node in nodes)
        hessians = (gradient(first, node) for first in firsts for node in nodes)
        return any(v.random for hessian in hessians for v in variables(hessian))

    def _has_closed_gaussian_means(self) -> bool:
        if self.graph.lengths and not all(node.per_step for node in self.real):
            return False
        rule = GaussianIntegralRule(self.unknowns.variables)
        try:
            for factor in self.graph.factors:
                rule.mean_of(factor.log_density)
        except (NoClosedMean, NotDifferentiable):
            return False
        return not self.graph.functions

    def _exact(self) -> Selection:
        """An engine also serves some networks that no plan of the search does, as one block."""
        with suppress(NoPlan):
            plan = self._plan("exact")
            if not any(isinstance(block, Block) and block.numeric for block in plan.blocks):
                return Selection("exact", "exact", plan)
        nodes = sorted(self.unknowns.nodes, key=lambda node: not node.per_step)
        block = derive_block(self.unknowns, tuple(nodes))
        return Selection("exact", "exact", Plan(self.unknowns, (block,)) if block else None)
