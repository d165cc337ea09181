"""Blocks whose q is Gaussian, in coordinates that range over the whole real line."""

import itertools
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache

import sympy as sp

from ...expressions import Variable, degree, variables
from ...graph import Node
from ..expectations.integral_rule import over_gaussians
from ..expectations.products import by_linearity
from ..expectations.rules import ExpectationRule, NoClosedMean
from .blocks import LatentBlock
from .free_form import over_draws
from .unknowns import Unknowns, with_previous


@dataclass(frozen=True)
class GaussianBlock(LatentBlock):
    """One Gaussian over all entries of the nodes, and over all steps if one of them is a chain.

    The nodes in `transformed` are functions of its coordinates, such as exp for a positive one.
    If the log joint `is_quadratic` in the nodes, no other q would be better.
    """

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
    def is_optimal(self) -> bool:
        return self.is_quadratic and not self.is_diagonal

    @property
    def stacked(self) -> tuple[Variable, ...]:
        """The nodes in the order of the vector, and then each chain at the step before."""
        return (*self.nodes, *(node.previous for node in self.nodes if node.previous is not None))


@dataclass(frozen=True)
class GaussiansRule(ExpectationRule):
    """Means under independent Gaussian blocks: in closed form, or else over fixed draws.

    F, the updates of q and the M-step split a term in different ways, and must still agree on its
    mean. So unless the log joint's means are `all_closed`, a closed form is used only where no
    split can change the result: for squares, which the draws also get exactly, and for |x|.
    """

    blocks: tuple[GaussianBlock, ...]
    all_closed: bool

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset().union(*(block.variables for block in self.blocks))

    @lru_cache(maxsize=8192)  # noqa: B019 - a rule is a small value
    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return by_linearity(expr, self.variables, self._of_product)

    def _of_product(self, product: sp.Expr) -> sp.Expr:
        transformed = (with_previous(block.transformed) for block in self.blocks)
        is_gaussian = variables(product).isdisjoint(itertools.chain(*transformed))
        is_stable = isinstance(product, sp.Abs) or degree(product, self.variables) <= 2
        if is_gaussian and (self.all_closed or is_stable):
            with suppress(NoClosedMean):
                return over_gaussians(product, (block.variables for block in self.blocks))
        return over_draws(product, self.variables)
