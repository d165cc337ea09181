"""What an E-step infers: the latents, and the observed nodes that the data shows only in part."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import sympy as sp

from ...expressions import Dim, Entry, Scope, Total, Variable, variables
from ...families.domains import natural_ends
from ...families.finite import LOG_ZERO
from ...families.templates import where
from ...graph import Factor, Graph, Node
from ...graph.intervals import interval_slots
from ..expectations.intervals import log_mass
from .local_bounds import Bounded, bounded
from .monomials import tidy

LARGE, FEW_STATES = 1000, 4  # the sizes that a plan assumes for dims that are not given
LEVELS = (Scope.SHARED, Scope.POINT, Scope.STEP)  # from the outside in
DISCRETE = ("binary", "categorical", "count")


class NoPlan(Exception):
    """Why no q of the kind that was asked for serves the network. Each argument is a reason."""


def level_of(node: Variable) -> Scope:
    """The scope that has one occurrence for each value of a node or an input."""
    return Scope.SHARED if node.shared else Scope.STEP if node.per_step else Scope.POINT


def with_previous(nodes: Iterable[Node]) -> list[Variable]:
    return [v for node in nodes for v in (node, node.previous) if v is not None]


@dataclass(frozen=True)
class Unknowns:
    """The nodes in `missing` have missing entries to infer, and those in `censored` intervals.

    In the factors of the nodes in `bounded`, local bounds replace the terms without a closed mean.
    The latents in `given` count as known, so that q is that of the others given their values.
    """

    graph: Graph
    missing: frozenset[Node] = frozenset()
    censored: frozenset[Node] = frozenset()
    bounded: frozenset[Node] = frozenset()
    given: frozenset[Node] = frozenset()

    @cached_property
    def integrated(self) -> dict[Node, Factor]:
        """The censored nodes that are integrated out at once, and so are in no block of q."""
        graph = self.graph
        own = {node: graph.factors_of(node)[0] for node in graph.observed if node in self.censored}
        return {node: f for node, f in own.items() if not graph.using(node) and not f.bounding}

    @cached_property
    def nodes(self) -> list[Node]:
        hidden = (n for n in self.graph.nodes.values() if not n.observed or self.is_partly_seen(n))
        return [node for node in hidden if node not in self.given and node not in self.integrated]

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(with_previous(self.nodes))

    def is_partly_seen(self, node: Node) -> bool:
        return node in self.missing or node in self.censored

    def factors_holding(self, nodes: Iterable[Node]) -> list[Factor]:
        own = [f for node in nodes for f in (*self.graph.factors_of(node), *self.graph.using(node))]
        return list(dict.fromkeys(own))

    def neighbours(self, nodes: Iterable[Node]) -> set[Node]:
        """The unknowns that meet these in a factor, and they themselves."""
        met = {v for f in self.factors_holding(nodes) for v in (f.node, *f.variables)}
        return {node for node in met & self.variables if isinstance(node, Node)}

    def log_density(self, factor: Factor) -> Bounded:
        return _log_density(factor, self.variables, self.bounded, factor.node in self.integrated)

    @cached_property
    def bounded_factors(self) -> list[Factor]:
        """The factors in whose place F has a lower bound."""
        return [factor for factor in self.graph.factors if self.log_density(factor).means]

    def ends(self, node: Node) -> tuple[sp.Expr, sp.Expr]:
        """Of the support of one entry, at the indices `whole.indices` of the node's last factor."""
        factor = self.graph.factors_of(node)[-1]
        if factor.family.ends is not None and not factor.family.ranks:
            low, high = map(sp.S, factor.family.ends(*factor.whole.arguments))
            if node.previous is None and self.variables.isdisjoint(variables(sp.Tuple(low, high))):
                return low, high
        return natural_ends(node.domain)

    def is_unconstrained(self, node: Node) -> bool:
        ends = any(factor.family.ends is not None for factor in self.graph.factors_of(node))
        return node.domain == "real" and not ends and node not in self.censored

    def levels(self, node: Node) -> tuple[int, sp.Expr] | None:
        """The first value of an entry and the number of its values, if they are finitely many."""
        if node.states is not None or node.domain == "binary":
            return 0, node.states or sp.Integer(2)
        own = self.graph.factors_of(node)
        ends = {f.family.ends and f.family.ends(*f.whole.arguments) for f in own}
        if node.domain != "count" or len(ends) > 1 or None in ends:
            return None
        low, high = map(sp.S, ends.pop())  # type: ignore[arg-type]
        return (int(low), high - low + 1) if low.is_Integer and high.is_Integer else None


@dataclass(frozen=True)
class PlanSizes:
    """The sizes that decide what is affordable. Any that is not given is taken to be large."""

    given: tuple[tuple[str, Any], ...] = ()

    @classmethod
    def of(cls, dims: Mapping[str, Any]) -> "PlanSizes":
        return cls(tuple(sorted(dims.items())))

    def number(self, size: sp.Expr, otherwise: int = LARGE) -> float:
        return float(dict(self.given).get(size.name, otherwise) if isinstance(size, Dim) else size)

    def entries(self, node: Variable, rank: int = 0) -> float:
        """The number of the node's entries at one value of its first `rank` indices."""
        return math.prod(map(self.number, node.shape[rank:]))

    def bits(self, unknowns: Unknowns, nodes: Iterable[Node], rank: int = 0) -> float:
        """log₂ of the number of joint states of those nodes that have finitely many."""
        counted = ((node, unknowns.levels(node)) for node in nodes)
        return sum(
            self.entries(node, rank) * math.log2(self.number(levels[1], FEW_STATES))
            for node, levels in counted
            if levels is not None
        )


@lru_cache(maxsize=8192)
def _log_density(
    factor: Factor, hidden: frozenset[Variable], stuck: frozenset[Node], integrated: bool
) -> Bounded:
    """By cases, in which a state's own arguments meet the other nodes, and log 0 is finite."""
    terms = [log_mass(factor)] if integrated else []
    for indices, weight, x, arguments in factor.cases:
        if integrated:
            slots, at = interval_slots(factor.node), factor.whole.indices
            x, weight = Entry(slots.value, *at), weight * Entry(slots.is_exact, *at)
        log_p = tidy(sp.S(factor.family.log_density(x, *arguments)))
        if factor.family.ends is not None and not hidden.isdisjoint(factor.bounding):
            low, high = map(sp.S, factor.family.ends(*arguments))
            beyond = (excess for excess in (low - x, x - high) if excess.is_finite)
            log_p += sum(LOG_ZERO * where(excess, 1, 0) for excess in beyond)
        terms += [Total(weight * term, *indices) for term in sp.Add.make_args(log_p)]
    return bounded(sp.Add(*terms), hidden, stuck)
