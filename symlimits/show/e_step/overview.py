"""The sentences that open a derivation: which q it is, and what that choice rests on."""

from collections.abc import Iterator, Mapping
from typing import Any

import sympy as sp

from ...derive.posterior.blocks import LatentBlock
from ...derive.posterior.free_form import FreeFormBlock
from ...derive.posterior.plan import PosteriorPlan
from ...derive.posterior.unknowns import PlanSizes
from ...graph import Graph
from ...printing import Paragraph, phrase, prose
from .glossary import listing, q_of, whole_q

_MOST_LISTED = 8
_KINDS = {
    "mean_field": "$q$ is an approximation, with independent bits, and $F$ uses a lower bound.",
    "truncated": "$q$ is an approximation: the posterior, on each data point's best states alone.",
}


def summary(plan: PosteriorPlan) -> Paragraph:
    if not plan.unknowns.nodes:
        return prose("No node is latent, so $F$ is the log joint.")
    if plan.needs_one_sweep:
        return prose("$q$ is the exact posterior.")
    if plan.posterior in _KINDS:
        return prose(_KINDS[plan.posterior])
    factors = [_factor(block) for block in plan.blocks]
    product = phrase(r"\, ".join(f"#{n + 1}" for n in range(len(factors))), *factors)
    bound = ", and $F$ uses a lower bound" if plan.unknowns.bounded_factors else ""
    if len(factors) > _MOST_LISTED:
        return prose(f"$q$ is an approximation with {len(factors)} factors{bound}.")
    return prose(f"$q = #1$ is an approximation{bound}.", product)


def _factor(block: LatentBlock) -> sp.Expr:
    if not (isinstance(block, FreeFormBlock) and block.unit):
        return whole_q(block.nodes)
    places = ", ".join(f"#{n + 2}" for n in range(len(block.unit)))
    return phrase(rf"\prod_{{{places}}} #1", q_of(block.nodes, block.unit), *block.unit)


def about_sizes(graph: Graph, dims: Mapping[str, Any]) -> Iterator[Paragraph]:
    entries = {size for node in graph.latents for size in node.shape}
    states = {node.states for node in graph.latents} - entries
    free = [dim for name, dim in graph.dims.items() if name not in dims]
    large, few = ([dim for dim in free if dim in sizes] for sizes in (entries, states))
    if large:
        yield prose(" This is the plan for large #1", listing(large))
    if few:
        start = ", and" if large else " This is the plan"
        yield prose(f"{start} for a moderate number of states #1", listing(few))
    if large or few:
        yield Paragraph("; other sizes may call for another.")


def about_quadrature(plan: PosteriorPlan, dims: Mapping[str, Any]) -> Iterator[Paragraph]:
    """For a plan that "auto" chose without knowing how much data there is."""
    blocks, sizes = (b for b in plan.blocks if isinstance(b, FreeFormBlock)), PlanSizes.of(dims)
    counts = ([sizes.entries(node, len(block.unit)) for node in block.numeric] for block in blocks)
    if max(map(sum, counts), default=0) > 1:
        yield Paragraph(
            ' On much data, a fit keeps this quadrature only if it is asked to be "exact".'
        )
