"""Which q serves a network: its blocks, and the one rule for means under their product."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import sympy as sp

from ...expressions import Tensor, Variable, open_array, variables
from ...graph import Factor, Node
from ..approximation import MOTIONS, Approximation
from ..expectations.products import ProductRule
from .blocks import DRAWS, Block
from .exponential_form import put_in
from .gaussians import GaussianBlock, GaussiansRule
from .unknowns import Unknowns

AnyBlock = Block | GaussianBlock


@dataclass(frozen=True, eq=False)
class Plan:
    """q is the product of the blocks, which are updated in this order."""

    unknowns: Unknowns
    blocks: tuple[AnyBlock, ...]

    @cached_property
    def rule(self) -> ProductRule:
        free = tuple(block for block in self.blocks if isinstance(block, Block))
        gaussians = tuple(block for block in self.blocks if isinstance(block, GaussianBlock))
        if not gaussians:
            return ProductRule(free)
        closed = ProductRule((*free, GaussiansRule(gaussians, all_closed=True)))
        bounds = (self.unknowns.log_density(f).bound for f in self.unknowns.graph.factors)
        if not any(DRAWS in variables(closed.mean_of(bound)) for bound in bounds):
            return closed
        return ProductRule((*free, GaussiansRule(gaussians, all_closed=False)))

    @cached_property
    def held_means(self) -> dict[Variable, sp.Expr]:
        """The slots of the local bounds, each with the array whose mean it stands for."""
        log_densities = map(self.unknowns.log_density, self.unknowns.graph.factors)
        return {slot: array for found in log_densities for slot, array in found.means}

    @lru_cache(maxsize=4096)  # noqa: B019 - plans are cached themselves
    def mean(self, array: sp.Expr) -> sp.Expr:
        """The mean under q of an array for one occurrence, in the slots of the blocks."""
        at, body = array.open() if isinstance(array, Tensor) else open_array(array)
        mean = self.rule.mean_of(body)
        held = {s: self.mean(a) for s, a in self.held_means.items() if s in variables(mean)}
        return Tensor(put_in(mean, held), *at)

    def energy(self, factors: Sequence[Factor]) -> sp.Expr:
        """What these factors give to F, for one occurrence."""
        return sp.Add(*(self.mean(self.unknowns.log_density(f).bound) for f in factors))

    @cached_property
    def bounded(self) -> list[Factor]:
        return [f for f in self.unknowns.graph.factors if self.unknowns.log_density(f).means]

    @cached_property
    def uses_draws(self) -> bool:
        """Whether F itself is a mean over draws, in part."""
        gaussians = any(isinstance(block, GaussianBlock) for block in self.blocks)
        return gaussians and DRAWS in variables(self.energy(self.unknowns.graph.factors))

    def is_exact_for(self, block: AnyBlock) -> bool:
        """Whether the block's q is the posterior of its nodes."""
        if self.unknowns.neighbours(block.nodes) != set(block.nodes):
            return False
        if not self.unknowns.bounded.isdisjoint(block.nodes):
            return False
        if isinstance(block, Block):
            return not block.is_coupled
        return block.is_quadratic and not block.is_diagonal

    @cached_property
    def is_exact(self) -> bool:
        return all(map(self.is_exact_for, self.blocks))

    def block_of(self, node: Node) -> AnyBlock:
        return next(block for block in self.blocks if node in block.nodes)

    @cached_property
    def approximation(self) -> Approximation:
        """A q of free form follows any motion. A Gaussian q does so in z itself, or in log z."""
        motions: set[tuple[str, str]] = set()
        for node in (n for b in self.blocks for n in b.nodes if not n.observed):
            block = self.block_of(node)
            transformed = isinstance(block, GaussianBlock) and node in block.transformed
            in_logs = self.unknowns.ends(node) == (0, sp.oo)
            own = MOTIONS if not transformed else ("scale",) * in_logs
            motions.update((node.name, motion) for motion in own)
        return Approximation(frozenset(motions), frozenset(self.bounded))
