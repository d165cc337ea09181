"""What a proof about stationary points may assume of q, and of the objective that a fit ascends."""

from typing import NamedTuple, Self

from ..expressions import variables
from ..expressions.special import softplus
from ..graph import Factor, Graph, Node

MOTIONS = ("scale", "shift")


class Approximation(NamedTuple):
    """How a fit departs from exact EM.

    `motions` has a pair (latent's name, motion) if the family of q is closed under that motion of
    the whole node: z -> c z for "scale", and z -> z + c for "shift". A converged q is then
    stationary along it. The prover checks by itself that the motion keeps the node's support.

    `bounded` has the factors that F replaces by a bound. A fit does not ascend their part of Q, so
    neither the gradients in their parameters nor the motions of their latents need vanish.
    """

    motions: frozenset[tuple[str, str]] = frozenset()
    bounded: frozenset[Factor] = frozenset()

    @classmethod
    def exact(cls, graph: Graph) -> Self:
        return cls(frozenset((node.name, motion) for node in graph.latents for motion in MOTIONS))

    @classmethod
    def named(cls, graph: Graph, posterior: "str | Approximation") -> "Approximation":
        if isinstance(posterior, Approximation):
            return posterior
        if posterior in ("exact", "gaussian"):
            return cls.exact(graph)
        if posterior == "mean_field":
            return cls(bounded=frozenset(filter(is_bounded, graph.factors)))
        return cls()


def is_bounded(factor: Factor) -> bool:
    """Whether a mean-field fit replaces the factor by a bound: it has a softplus of latents."""
    inside = (v for part in factor.log_density.atoms(softplus) for v in variables(part))
    return any(isinstance(variable, Node) and not variable.observed for variable in inside)
