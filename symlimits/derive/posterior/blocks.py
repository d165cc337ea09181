"""What all kinds of block share, and the kinds that only a kernel of their own can update."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import sympy as sp

from ...expressions import Scope, Variable
from ...graph import Node
from .unknowns import level_of, with_previous


class TermSource(NamedTuple):
    """Where terms of a block's log density come from. `is_prior` for the nodes' own factors."""

    scope: Scope
    is_prior: bool


@dataclass(frozen=True)
class LatentBlock:
    """Unknowns that share one factor of q."""

    nodes: tuple[Node, ...]

    @property
    def level(self) -> Scope:
        """The scope that has one occurrence for each row of this block's arrays."""
        return level_of(self.nodes[0])

    @property
    def together(self) -> tuple[Node, ...]:
        """The nodes of its factor of q. That of a Gaussian across levels has several blocks."""
        return self.nodes

    @property
    def is_chain(self) -> bool:
        return any(node.previous is not None for node in self.nodes)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        return frozenset(with_previous(self.nodes))

    @property
    def is_optimal(self) -> bool:
        """Whether one update gives the best of all distributions, given the other blocks."""
        return False


@dataclass(frozen=True)
class TruncatedBlock(LatentBlock):
    """Bits whose q is the posterior, restricted to the best states of each data point."""


@dataclass(frozen=True)
class BeliefNetBlock(LatentBlock):
    """Independent bits, fitted on the bound of `explicit.bounds`. Without `xi`, it is optimised."""

    xi: sp.Expr | None = None
