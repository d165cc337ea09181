"""The sentences that open a derivation: which q it is, and what that choice rests on."""

from collections.abc import Iterator, Mapping
from typing import Any

import sympy as sp

from ...derive.posterior.blocks import Block
from ...derive.posterior.plan import AnyBlock
from ...derive.posterior.requests import sizes_of
from ...graph import Graph
from ...printing import Paragraph, phrase, prose
from .glossary import listing, q_of, whole_q
from .selection import Selection

_MOST_LISTED = 8
_KINDS = {
    "exact": "$q$ is the exact posterior: a Gaussian in each state of the discrete latents.",
    "mean_field": "$q$ is an approximation, with independent bits, and $F$ uses a lower bound.",
    "truncated": "$q$ is an approximation: the posterior, on each data point's best states alone.",
}


def summary(graph: Graph, selection: Selection) -> Paragraph:
    if not graph.latents:
        return prose("No node is latent, so $F$ is the log joint.")
    if (plan := selection.plan) is not None:
        if plan.is_exact:
            return prose("$q$ is the exact posterior.")
        factors = [_factor(block) for block in plan.blocks]
        product = phrase(r"\, ".join(f"#{n + 1}" for n in range(len(factors))), *factors)
        bound = ", and $F$ uses a lower bound" * bool(plan.bounded)
        if len(factors) > _MOST_LISTED:
            return prose(f"$q$ is an approximation with {len(factors)} factors{bound}.")
        return prose(f"$q = #1$ is an approximation{bound}.", product)
    if selection.reason is not None:
        return Paragraph(f"No E-step of this kind serves the network: {selection.reason}.")
    return prose(_KINDS[selection.kind])


def _factor(block: AnyBlock) -> sp.Expr:
    if not (isinstance(block, Block) and block.unit):
        return whole_q(block.nodes)
    places = ", ".join(f"#{n + 2}" for n in range(len(block.unit)))
    return phrase(rf"\prod_{{{places}}} #1", q_of(block.nodes, block.unit), *block.unit)


def about_sizes(graph: Graph, selection: Selection, dims: Mapping[str, Any]) -> Iterator[Paragraph]:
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
    if selection.plan is None or selection.request != "auto":
        return
    blocks = (block for block in selection.plan.blocks if isinstance(block, Block))
    sizes = sizes_of(graph, dims)
    counts = ([sizes.entries(node, len(block.unit)) for node in block.numeric] for block in blocks)
    if max(map(sum, counts), default=0) > 1:
        yield Paragraph(
            ' On much data, a fit keeps this quadrature only if it is asked to be "exact".'
        )
