"""What a proof about stationary points may assume of q, and of the objective that a fit ascends."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple, Self

from ..expressions import variables
from ..expressions.special import softplus
from ..graph import Factor, Graph, Node

MOTIONS = ("scale", "shift", "power")


class Approximation(NamedTuple):
    """How a fit departs from exact EM.

    `motions` has a pair (latent's name, motion) if the family of q is closed under that motion of
    each entry: z -> c z for "scale", z -> z + c for "shift", and z -> z^c for "power". A converged
    q is then stationary along it. With the pair (its name, "given c"), the motion may also differ
    between the states of the latent c. The prover checks that it keeps the node's support.

    `bounded` has the factors that F replaces by a bound. A fit does not ascend their part of Q, so
    neither the gradients in their parameters nor the motions of their latents need vanish.
    """

    motions: frozenset[tuple[str, str]] = frozenset()
    bounded: frozenset[Factor] = frozenset()

    @classmethod
    def of_blocks(cls, graph: Graph, joint: Iterable[Sequence[Node]]) -> Self:
        """For a q that follows every motion, and is joint over each of these groups of nodes."""
        motions = {(node.name, motion) for node in graph.latents for motion in MOTIONS}
        for nodes in map(set, joint):
            motions.update((n.name, f"given {p.key}") for n in nodes for p in nodes & {*n.parents})
        return cls(frozenset(motions))

    @classmethod
    def named(cls, graph: Graph, posterior: str) -> Self:
        if posterior in ("exact", "gaussian"):
            return cls.of_blocks(graph, [graph.latents])
        if posterior == "mean_field":
            return cls(bounded=frozenset(filter(_is_bounded, graph.factors)))
        return cls()


def _is_bounded(factor: Factor) -> bool:
    """Whether a mean-field fit replaces the factor by a bound: it has a softplus of latents."""
    inside = (v for part in factor.log_density.atoms(softplus) for v in variables(part))
    return any(isinstance(variable, Node) and not variable.observed for variable in inside)
