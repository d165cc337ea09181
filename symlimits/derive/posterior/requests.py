"""What `posterior=` may be, and what a proof may assume of the q that it stands for."""

import math
from collections.abc import Mapping, Sequence
from itertools import chain
from numbers import Real
from typing import Any

from ...errors import SymlimitsError
from ...graph import Graph, look_up
from ...graph.values import Sizes, as_mapping
from ..approximation import Approximation
from .choice import SEARCHED, choose_plan
from .kinds import KINDS
from .plan import PosteriorPlan, Request
from .search import EXACT_REQUESTS
from .unknowns import NoPlan, Unknowns


def read_request(graph: Graph, posterior: Any) -> Request:
    """A kind of q, the name of a kind of plan, or blocks. Unlike a list, it can be a key."""
    if isinstance(posterior, list | tuple):
        return _as_blocks(graph, posterior)
    names = dict.fromkeys([*SEARCHED, *KINDS])
    if not isinstance(posterior, str) or posterior not in names:
        raise SymlimitsError(
            f"posterior={posterior!r} is unknown: choose from {', '.join(names)}, or list the "
            "blocks of q."
        )
    return posterior


def _as_blocks(graph: Graph, blocks: Sequence[Any]) -> Request:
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


def read_dims(graph: Graph, dims: Any) -> dict[str, Any]:
    """The user's sizes, checked. Any network takes the number of points among them."""
    given, name = dict(as_mapping(dims, "dims")), graph.points_name
    if name not in given:
        return dict(Sizes(graph, given))
    count = given.pop(name)
    if not (isinstance(count, Real) and 0 < float(count) < math.inf):
        raise SymlimitsError(f"dims gives {name} = {count!r}. The number of points is positive.")
    return {**Sizes(graph, given), name: count}


def plan_for(graph: Graph, request: Request, dims: Mapping[str, Any]) -> PosteriorPlan:
    """The plan for complete data. Raises `NoPlan`."""
    return choose_plan(Unknowns(graph), dims, request)


def approximation_for(graph: Graph, request: Request, dims: Mapping[str, Any]) -> Approximation:
    """What a proof may assume of that q. A q that is asked for by its sort need not be found."""
    if request in EXACT_REQUESTS:
        return Approximation.named(graph, "exact")
    try:
        return plan_for(graph, request, dims).approximation
    except NoPlan as reason:
        if request in ("gaussian", "mean_field", "truncated"):
            return Approximation.named(graph, str(request))
        raise SymlimitsError(f"No q of the kind {request!r} serves: {reason.args[0]}.") from None
