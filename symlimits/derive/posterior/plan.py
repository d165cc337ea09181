"""Which q serves a network: the kind of plan, and the blocks whose product q is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

import sympy as sp

from ..approximation import MOTIONS, Approximation
from .blocks import LatentBlock
from .free_form import FreeFormBlock
from .gaussian import GaussianBlock
from .unknowns import Unknowns

Request = str | tuple[tuple[str, ...], ...]  # a value of `posterior=`: a name, or blocks of names


@dataclass(frozen=True, eq=False)
class PosteriorPlan:
    """The choice of q for a network at given sizes.

    `name` is its kind, which a fit reports as its engine. `posterior` is "exact", "gaussian",
    "mean_field", "truncated" or "structured", and `request` is a `posterior=` that gives this q
    again. The blocks are derived when they are first asked for, since a fast form needs none.
    """

    unknowns: Unknowns
    name: str
    posterior: str
    request: Request
    find_blocks: Callable[[], tuple[LatentBlock, ...]]

    @classmethod
    def of_blocks(
        cls, unknowns: Unknowns, blocks: Sequence[LatentBlock], request: Request
    ) -> "PosteriorPlan":
        """The plan with these blocks. They tell whether it is exact."""
        numeric = any(isinstance(block, FreeFormBlock) and block.numeric for block in blocks)
        name = posterior = "structured"
        if _are_exact(unknowns, blocks):
            name, posterior = "quadrature" if numeric else "elimination", "exact"
        request = posterior if request == "auto" else request
        return cls(unknowns, name, posterior, request, partial(tuple, blocks))

    @cached_property
    def blocks(self) -> tuple[LatentBlock, ...]:
        """In the order of their updates. Empty if an exact q has no formulas but Bayes' rule."""
        return self.find_blocks()

    @property
    def is_exact(self) -> bool:
        return self.posterior == "exact"

    @cached_property
    def needs_one_sweep(self) -> bool:
        """Whether one update of each block gives the posterior, as it may for a "gaussian" q."""
        return _are_exact(self.unknowns, self.blocks)

    @cached_property
    def approximation(self) -> Approximation:
        """A q of free form follows any motion. A Gaussian q does so in z itself, or in log z."""
        if self.posterior != "structured":
            return Approximation.named(self.unknowns.graph, self.posterior)
        gaussians = (block for block in self.blocks if isinstance(block, GaussianBlock))
        transformed = {node for block in gaussians for node in block.transformed}
        motions = frozenset(
            (node.name, motion)
            for node in self.unknowns.graph.latents
            for motion in MOTIONS
            if node not in transformed
            or (motion == "scale" and self.unknowns.ends(node) == (0, sp.oo))
        )
        return Approximation(motions, frozenset(self.unknowns.bounded_factors))


def _are_exact(unknowns: Unknowns, blocks: Sequence[LatentBlock]) -> bool:
    return not unknowns.bounded and all(b.is_optimal and is_alone(unknowns, b) for b in blocks)


def is_alone(unknowns: Unknowns, block: LatentBlock) -> bool:
    """Whether no unknown of another block meets this one's in a factor."""
    return unknowns.neighbours(block.nodes) == set(block.nodes)
