"""The updates of all blocks of q, the terms of F, and the one rule for means that both use."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import sympy as sp

from ...expressions import Tensor, Variable, opened, put_in, variables
from ...graph import Factor
from ..expectations.intervals import IntervalRule
from ..expectations.products import ProductRule
from ..expectations.rules import ExpectationRule
from ..posterior.blocks import LatentBlock
from ..posterior.free_form import DRAWS, FreeFormBlock
from ..posterior.gaussian import GaussianBlock, GaussiansRule, SlopesRule
from ..posterior.unknowns import Unknowns
from .statements import BlockUpdate
from .updates import update_of


@dataclass(frozen=True, eq=False)
class EMProgram:
    """q is the product of the blocks. Each part of the program is derived when it is first read.

    A block of free form is its own rule for means. A reader that holds such blocks in other arrays
    gives `rules` for all of them instead.
    """

    unknowns: Unknowns
    blocks: tuple[LatentBlock, ...]
    rules: tuple[ExpectationRule, ...] | None = None

    def update(self, block: LatentBlock) -> BlockUpdate:
        return update_of(self.unknowns, block)

    @cached_property
    def rule(self) -> ProductRule:
        """Writes a mean under q in the arrays that hold q."""
        free = self.rules or tuple(b for b in self.blocks if isinstance(b, FreeFormBlock))
        gaussians = tuple(block for block in self.blocks if isinstance(block, GaussianBlock))
        slopes = [SlopesRule(gaussians)] if any(block.given for block in gaussians) else []
        free = (*map(IntervalRule, self.unknowns.integrated.values()), *slopes, *free)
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

    @lru_cache(maxsize=4096)  # noqa: B019 - programs are cached themselves
    def mean(self, array: sp.Expr) -> sp.Expr:
        """The mean under q of an array for one occurrence, in the slots of the blocks."""
        at, body = opened(array)
        mean = self.rule.mean_of(body)
        held = {s: self.mean(a) for s, a in self.held_means.items() if s in variables(mean)}
        return Tensor(put_in(mean, held), *at)

    def energy(self, factors: Sequence[Factor]) -> sp.Expr:
        """What these factors give to F, for one occurrence."""
        return sp.Add(*(self.mean(self.unknowns.log_density(f).bound) for f in factors))

    @cached_property
    def uses_draws(self) -> bool:
        """Whether F itself is a mean over draws, in part."""
        gaussians = any(isinstance(block, GaussianBlock) for block in self.blocks)
        return gaussians and DRAWS in variables(self.energy(self.unknowns.graph.factors))


program_for = lru_cache(maxsize=256)(EMProgram)
