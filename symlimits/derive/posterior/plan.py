"""Which q serves a network: the kind of plan, and the blocks whose product q is."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial

from ...expressions import Scope
from ..approximation import Approximation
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

    With an `outer` block, q is that block's times the others' given its nodes.
    """

    unknowns: Unknowns
    name: str
    posterior: str
    request: Request
    find_blocks: Callable[[], tuple[LatentBlock, ...]]
    outer: FreeFormBlock | None = None

    @classmethod
    def of_blocks(
        cls,
        unknowns: Unknowns,
        blocks: Sequence[LatentBlock],
        request: Request,
        outer: FreeFormBlock | None = None,
    ) -> "PosteriorPlan":
        """The plan with these blocks. They tell whether it is exact."""
        free = (block for block in (*blocks, outer) if isinstance(block, FreeFormBlock))
        name = posterior = "structured"
        if is_exact := _are_exact(unknowns, blocks):
            numeric = unknowns.integrated or any(block.numeric for block in free)
            name, posterior = "quadrature" if numeric else "elimination", "exact"
        if request == "auto":
            # The other requests give closed formulas for several shared nodes, or cut the levels.
            joins = (b for b in blocks if isinstance(b, GaussianBlock) and len(b.together) > 1)
            is_joint = any(b.joint and not is_exact or b.level is Scope.SHARED for b in joins)
            request = "joint" if is_joint else posterior
        return cls(unknowns, name, posterior, request, partial(tuple, blocks), outer)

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
        """A q of free form follows any motion. So does a Gaussian, in its own coordinates."""
        if self.posterior != "structured":
            return Approximation.named(self.unknowns.graph, self.posterior)
        joint = (b.nodes for b in self.blocks if isinstance(b, FreeFormBlock) and not b.unit)
        found = Approximation.of_blocks(self.unknowns.graph, joint)
        # A simplex has a spare coordinate, which a diagonal Gaussian cannot hold while it scales.
        diagonal = (b.nodes for b in self.blocks if isinstance(b, GaussianBlock) and b.is_diagonal)
        stiff = {(n.name, "power") for nodes in diagonal for n in nodes if n.domain == "simplex"}
        return Approximation(found.motions - stiff, frozenset(self.unknowns.bounded_factors))


def _are_exact(unknowns: Unknowns, blocks: Sequence[LatentBlock]) -> bool:
    """Each block must be optimal, and meet no unknown of another block in a factor."""
    alone = (b.is_optimal and unknowns.neighbours(b.together) == set(b.together) for b in blocks)
    return not unknowns.bounded and all(alone)
