"""Blocks whose q is Gaussian, in coordinates that range over the whole real line."""

import itertools
from dataclasses import dataclass
from functools import cached_property, partial

import sympy as sp

from ...expressions import Entry, Scope, Variable, degree, replace_entries, variables
from ...graph import Node
from ..expectations.integral_rule import GaussianIntegralRule
from ..expectations.products import by_linearity
from ..expectations.rules import ExpectationRule, NoClosedMean, covariance, in_canonical_order
from .blocks import over_draws
from .unknowns import Unknowns, level_of, stand_in, with_previous

mean_slot = partial(stand_in, "mean")


@dataclass(frozen=True)
class GaussianBlock:
    """One Gaussian over all entries of the nodes, and over all steps if one of them is a chain.

    The nodes in `transformed` are functions of its coordinates, such as exp for a positive one.
    If the log joint `is_quadratic` in the nodes, no other q would be better.
    """

    nodes: tuple[Node, ...]
    transformed: tuple[Node, ...]
    is_quadratic: bool
    is_diagonal: bool = False

    @classmethod
    def of(cls, unknowns: Unknowns, nodes: list[Node], diagonal: bool = False) -> "GaussianBlock":
        plain = [n for n in nodes if unknowns.is_unconstrained(n) and not n.observed]
        own = frozenset(with_previous(nodes))
        terms = (unknowns.log_density(f).tangent for f in unknowns.factors_holding(nodes))
        quadratic = plain == nodes and all(degree(term, own) <= 2 for term in terms)
        # Chains first, so that the part of a step that the next one sees is its head.
        nodes = sorted(nodes, key=lambda node: node.previous is None)
        transformed = tuple(node for node in nodes if node not in plain)
        return cls(tuple(nodes), transformed, quadratic, diagonal and nodes[0].previous is None)

    @property
    def level(self) -> Scope:
        return level_of(self.nodes[0])

    @property
    def is_chain(self) -> bool:
        return self.nodes[0].previous is not None

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(with_previous(self.nodes))


@dataclass(frozen=True)
class GaussiansRule(ExpectationRule):
    """Means under independent Gaussian blocks: in closed form, or else over fixed draws.

    F, the updates of q and the M-step split a term in different ways, and must still agree on its
    mean. So unless the whole log joint has a closed mean, only those terms get one that no split
    changes: squares, for which the draws are exact too, and the kink |x|.
    """

    blocks: tuple[GaussianBlock, ...]
    all_closed: bool

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(block.variables for block in self.blocks))

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return by_linearity(expr, self.variables, self._of_product)

    def _of_product(self, product: sp.Expr) -> sp.Expr:
        if self.all_closed or isinstance(product, sp.Abs) or degree(product, self.variables) <= 2:
            try:
                return self._closed(product)
            except NoClosedMean:
                pass
        return over_draws(product, self.variables)

    def _closed(self, expr: sp.Expr) -> sp.Expr:
        used = {block: block.variables & variables(expr) for block in self.blocks}
        if any(own.intersection(with_previous(b.transformed)) for b, own in used.items()):
            raise NoClosedMean("holds a node that is not Gaussian itself")
        for node in self.variables & variables(expr):
            expr = replace_entries(expr, node, partial(Entry, mean_slot(node)))
        means = [[mean_slot(node) for node in own] for own in used.values()]
        expr = GaussianIntegralRule(frozenset(itertools.chain(*means))).mean_of(expr)
        for left, right in itertools.combinations(means, 2):
            for pair in itertools.product(left, right):
                between = covariance(*in_canonical_order(*pair))
                expr = replace_entries(expr, between, lambda *at: sp.S.Zero)
        return expr
