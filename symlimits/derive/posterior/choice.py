"""The one choice of q. A fit, the printed steps and an exported algorithm all ask it."""

import math
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache, partial
from typing import Any

import sympy as sp

from .blocks import BeliefNetBlock, LatentBlock, TruncatedBlock
from .free_form import FreeFormBlock, derive_block
from .gaussian import GaussianBlock
from .kinds import KINDS, why_no_named_kind
from .kinks import kinks
from .plan import PosteriorPlan, Request
from .search import EXACT_REQUESTS, BlockSearch, Budget, Effort, search_plan
from .unknowns import DISCRETE, NoPlan, PlanSizes, Unknowns

SEARCHED = ("auto", *EXACT_REQUESTS, "joint", "structured", "mean_field", "gaussian")
USUAL_NODES = {2: 1500, 3: 15_000}  # of a quadrature once it is refined, by its dimension
_AFFORDABLE = 2**22  # those nodes times the entries of the data
_SKEWED = 4  # times as many nodes are needed in the logarithm or logit of a latent


def choose_plan(
    unknowns: Unknowns, dims: Mapping[str, Any], request: Request, named: bool = True
) -> PosteriorPlan:
    """The plan for the sizes in `dims`, which may hold the number of points. Raises `NoPlan`.

    The kinds in `KINDS` come first, unless `named` is false, and then the search for blocks.
    """
    graph = unknowns.graph
    counts = {*graph.lengths, graph.n_points}  # these matter to a quadrature alone
    shapes = {
        name: dims[name] for name, d in graph.dims.items() if name in dims and d not in counts
    }
    budget = _budget(unknowns, dims) if request == "auto" else Budget()
    return _choose(unknowns, PlanSizes.of(shapes), request, budget, named)


def _budget(unknowns: Unknowns, dims: Mapping[str, Any]) -> Budget:
    """For so much data. A quadrature in one dimension is always affordable."""
    graph, sizes = unknowns.graph, PlanSizes.of(dims)
    if graph.points_name not in dims:
        return Budget()
    steps = math.prod(map(sizes.number, graph.lengths[:1]))
    given = (*graph.observed, *graph.inputs.values())
    entries = dims[graph.points_name] * sum(sizes.entries(v) * steps**v.per_step for v in given)
    if any(node.domain not in ("real", *DISCRETE) for node in unknowns.nodes):
        entries *= _SKEWED
    affordable = (d for d, nodes in USUAL_NODES.items() if nodes * entries <= _AFFORDABLE)
    rows = dims[graph.points_name] * max(steps, 1)
    # The rows are rounded, as a budget is the key of a cache.
    return Budget(max(affordable, default=1), 2 ** round(math.log2(rows)))


@lru_cache(maxsize=256)
def _choose(
    unknowns: Unknowns, sizes: PlanSizes, request: Request, budget: Budget, named: bool
) -> PosteriorPlan:
    reasons: list[str] = []
    if named and (name := _first_kind(unknowns, sizes, request, reasons)):
        posterior = KINDS[name].posterior
        if (request, posterior) == ("auto", "gaussian") and (block := _one_number(unknowns, sizes)):
            return PosteriorPlan.of_blocks(unknowns, [block], request)
        # The kinds with one `posterior` give the same q, but for the bounds of a belief net.
        again = name if posterior == "mean_field" else posterior
        blocks = partial(_blocks_of_kind, unknowns, sizes, name)
        return PosteriorPlan(unknowns, name, posterior, again, blocks)
    if isinstance(request, str) and request not in SEARCHED:
        raise NoPlan(*reasons)
    try:
        _require_inferable(unknowns)
        return search_plan(unknowns, sizes, request, budget)
    except NoPlan as reason:  # why each kind fails helps only a user who asked for its sort of q
        raise NoPlan(*reason.args, *(reasons if request != "auto" else ())) from None


def _first_kind(
    unknowns: Unknowns, sizes: PlanSizes, request: Request, reasons: list[str]
) -> str | None:
    """The name of the first kind that serves at a fair cost. `reasons` gains why others do not."""
    if (reason := why_no_named_kind(unknowns)) is not None:
        reasons += [] if request in SEARCHED else [reason]
        return None
    costly, bits = None, sizes.bits(unknowns, unknowns.graph.latents)
    for name, kind in KINDS.items():
        if request not in ("auto", kind.posterior, name):
            continue
        try:
            kind.require(unknowns, sizes)
        except NoPlan as why:
            reasons.append(f"{name}: {why}")
            continue
        if request != "auto" or bits <= kind.cheap_bits + 1e-9:
            return name
        costly = costly or name
    return costly


def _one_number(unknowns: Unknowns, sizes: PlanSizes) -> LatentBlock | None:
    """The exact block of one smooth dimension. It costs about what a Gaussian q does."""
    if sum(map(sizes.entries, unknowns.nodes)) != 1:
        return None
    block = BlockSearch(unknowns, sizes).exact(unknowns.nodes, Effort(0, 1))
    return block if isinstance(block, FreeFormBlock) and not kinks(block) else None


def _require_inferable(unknowns: Unknowns) -> None:
    for node in filter(unknowns.missing.__contains__, unknowns.nodes):
        is_tied = unknowns.graph.factors_of(node)[0].family.rank > 0
        if is_tied and node.domain not in ("real", "categorical"):
            raise NoPlan(
                f"{node.name!r} has missing entries, but its family ties the entries of a draw "
                "together. Drop the points that have gaps"
            )
    if unknowns.graph.functions and unknowns.nodes:
        raise NoPlan("it cannot follow an unspecified function")


def _blocks_of_kind(unknowns: Unknowns, sizes: PlanSizes, name: str) -> tuple[LatentBlock, ...]:
    latents = unknowns.graph.latents
    match KINDS[name].posterior:
        case "gaussian":
            return (GaussianBlock.of(unknowns, latents),)
        case "truncated":
            return (TruncatedBlock(tuple(latents)),)
        case "mean_field":
            return (BeliefNetBlock(tuple(latents), None if name == "mean_field" else sp.S.Zero),)
    with suppress(NoPlan):
        plan = search_plan(unknowns, sizes, "exact", Budget())
        if plan.name == "elimination" and not plan.outer:
            return plan.blocks
    # The search keeps to one level and a few closed nodes. These kinds have no such limits.
    block = derive_block(unknowns, tuple(sorted(unknowns.nodes, key=lambda n: not n.per_step)))
    return () if block is None else (block,)
