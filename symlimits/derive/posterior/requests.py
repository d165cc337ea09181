"""What `posterior=` may be, and what a proof may assume of the q that it stands for."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

from ...errors import SymlimitsError
from ...graph import Graph, look_up
from ..approximation import Approximation
from ..explicit.bounds import why_no_bounds
from .choice import KINDS, Blocks, Request, choose_plan
from .plan import Plan
from .unknowns import NoPlan, Sizes, Unknowns


def read_request(graph: Graph, posterior: Any, others: Sequence[str] = ("truncated",)) -> Request:
    """A kind of q, one of the names in `others`, or blocks. Unlike a list, it can be a key."""
    if isinstance(posterior, list | tuple):
        return _as_blocks(graph, posterior)
    names = dict.fromkeys([*KINDS, *others])
    if not isinstance(posterior, str) or posterior not in names:
        raise SymlimitsError(
            f"posterior={posterior!r} is unknown: choose from {', '.join(names)}, or list the "
            "blocks of q."
        )
    return posterior


def _as_blocks(graph: Graph, blocks: Sequence[Any]) -> Blocks:
    latents = {node.name: node for node in graph.latents}
    example = f"as in posterior={[[name] for name in latents]}"
    if not all(isinstance(block, list | tuple) and block for block in blocks):
        raise SymlimitsError(f"Each block of the posterior is a list of latents, {example}.")
    names = tuple(
        tuple(look_up(latents, name, "posterior", "latent").name for name in block)
        for block in blocks
    )
    listed = list(chain(*names))
    for name in latents:
        if listed.count(name) != 1:
            raise SymlimitsError(
                f"The latent {name!r} is in {listed.count(name)} blocks of the posterior. "
                f"Put each in exactly one, {example}."
            )
    return names


def sizes_of(graph: Graph, dims: Mapping[str, Any]) -> Sizes:
    """No plan depends on how many steps or data points there are."""
    counts = {*graph.lengths, graph.n_points}
    return Sizes.of(
        {n: dims[n] for n, dim in graph.dims.items() if n in dims and dim not in counts}
    )


def plan_for(graph: Graph, request: Request, dims: Mapping[str, Any]) -> Plan:
    """The plan for complete data. Raises `NoPlan`."""
    return choose_plan(Unknowns(graph), sizes_of(graph, dims), request)


def approximation_for(graph: Graph, request: Request, dims: Mapping[str, Any]) -> Approximation:
    if request in ("exact", "elimination", "quadrature"):
        return Approximation.exact(graph)
    if request == "truncated" or (request == "mean_field" and why_no_bounds(graph) is None):
        return Approximation.named(graph, str(request))
    try:
        return plan_for(graph, request, dims).approximation
    except NoPlan as reason:
        if isinstance(request, str) and request in ("gaussian", "mean_field"):
            return Approximation.named(graph, request)
        raise SymlimitsError(f"No q of the kind {request!r} serves: {reason}.") from None
