"""The search for blocks: the most exact that are affordable, or those that were asked for."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import sympy as sp
from sympy.utilities.iterables import connected_components

from ...expressions import holds, separate
from ...graph import Node
from ..expectations.products import Entries
from ..expectations.rules import NoClosedMean
from .blocks import LatentBlock
from .free_form import FreeFormBlock, derive_block, outer_block
from .gaussian import GaussianBlock
from .joining import MANY_LEVELS, fits_in_memory, has_more_levels, is_affordable, joined
from .kinks import is_smooth
from .plan import PosteriorPlan, Request
from .unknowns import DISCRETE, NoPlan, PlanSizes, Unknowns, level_of

EXACT_REQUESTS = ("exact", "elimination", "quadrature")
MOST_DIMENSIONS = 3  # of a quadrature
# log₂ of the most joint states: when asked to be exact, by default, of a chain, and of one block.
EXACT_BITS, AUTO_BITS, CHAIN_BITS, _BLOCK_BITS = 20, 14, 10, 6
_NODE_BITS = (0, 6, 9, 12)  # about the nodes of a quadrature, by its dimension
_TOO_MANY_LEVELS = 2000  # for closed formulas, which hold a dense covariance of all entries
_MOST_ELIMINATED = 4  # nodes in one block: each one multiplies the size of its formulas


class Effort(NamedTuple):
    """The limits on an exact q: log₂ of its joint states, and the dimensions of its quadrature.

    `rough` allows a quadrature across kinks, which converges slowly.
    """

    bits: float
    dimensions: int
    numeric_first: bool = False
    rough: bool = False


class Budget(NamedTuple):
    """What "auto" can afford: the dimensions of a quadrature, on data with about so many rows."""

    dimensions: int = MOST_DIMENSIONS
    rows: float = 0


def search_plan(
    unknowns: Unknowns, sizes: PlanSizes, request: Request, budget: Budget
) -> PosteriorPlan:
    """Raises `NoPlan`."""
    _require_fixed_supports(unknowns)
    many = MANY_LEVELS if request in ("auto", "joint") else _TOO_MANY_LEVELS
    search = BlockSearch(unknowns, sizes, many)
    if request in EXACT_REQUESTS:
        effort = Effort(EXACT_BITS, MOST_DIMENSIONS, request == "quadrature", rough=True)
        return _exact_plan(search, effort, request)
    if request == "auto":
        with suppress(NoPlan):
            plan = _exact_plan(search, Effort(AUTO_BITS, budget.dimensions), request)
            if is_affordable(plan.blocks, sizes, budget.rows):
                return plan
    wanted = search.parts()
    if isinstance(request, tuple):
        wanted = [[node for node in unknowns.nodes if node.name in names] for names in request]
        wanted += [[node] for node in unknowns.nodes if node.observed]
    if request == "gaussian":
        blocks = search.gaussian()
    else:
        search, blocks = _product(search, wanted, request == "mean_field")
    if request in ("auto", "joint", "gaussian"):
        together = joined(search.unknowns, sizes, blocks)
        blocks = together if is_affordable(together, sizes, budget.rows) else blocks
    order = {node: position for position, node in enumerate(unknowns.nodes)}
    blocks.sort(key=lambda block: min(map(order.__getitem__, block.together)))
    return PosteriorPlan.of_blocks(search.unknowns, blocks, request)


def _exact_plan(search: "BlockSearch", effort: Effort, request: Request) -> PosteriorPlan:
    """If need be, the inner latents are exact given some of a point's own. Raises `NoPlan`."""
    unknowns, parts = search.unknowns, search.parts()
    if not effort.rough and any(f.family.log_tails is None for f in unknowns.integrated.values()):
        effort = effort._replace(dimensions=max(effort.dimensions - 1, 1))  # an interval takes one
    found = [search.exact_levels(nodes, effort) for nodes in parts]
    if all(found):
        return PosteriorPlan.of_blocks(unknowns, sum(found, []), request)
    stuck = [node for nodes, own in zip(parts, found, strict=True) for node in nodes if not own]
    names = ", ".join(repr(node.name) for node in stuck)
    if any(node.shared for node in unknowns.nodes) and len(set(map(level_of, stuck))) > 1:
        raise NoPlan(f"{names} are not drawn equally often, and are not all linear and Gaussian")
    for outer, left in search.outer_blocks(stuck, effort):
        inner = replace(search, unknowns=replace(unknowns, given=frozenset(outer.nodes)))
        if all(found := [inner.exact_levels(nodes, left) for nodes in inner.parts()]):
            return PosteriorPlan.of_blocks(inner.unknowns, sum(found, []), request, outer)
    raise NoPlan(
        f"what has no closed form in the posterior of {names} has too many states, is a "
        f"continuous chain, or has more than {MOST_DIMENSIONS} dimensions"
    )


def _product(
    search: "BlockSearch", wanted: list[list[Node]], fully: bool
) -> tuple["BlockSearch", list[LatentBlock]]:
    """Each group stays whole where that takes one dimension of quadrature at most.

    Also gives the search for the unknowns with their local bounds.
    """
    wholes = [None if fully else search.exact(nodes, Effort(AUTO_BITS, 1)) for nodes in wanted]
    groups = [nodes for nodes, whole in zip(wanted, wholes, strict=True) if not whole]
    search = search.with_bounds([node for nodes in groups for node in nodes])
    # A bound changes the terms of its neighbours too.
    blocks = [search.again(whole) for whole in wholes if whole]
    return search, blocks + [b for nodes in groups for b in search.factorised(nodes, fully)]


def _require_fixed_supports(unknowns: Unknowns) -> None:
    for factor in unknowns.graph.factors:
        moving = [node for node in unknowns.nodes if node in factor.bounding]
        continuous = factor.node in unknowns.nodes and factor.node.domain not in DISCRETE
        if hidden := [node for node in moving if continuous or node.domain not in DISCRETE]:
            raise NoPlan(
                f"the support of node {factor.node.name!r} moves with the latent {hidden[0].name!r}"
            )
    for node in unknowns.nodes:
        own = unknowns.graph.factors_of(node)
        if any(factor.family.constraint is not None for factor in own):
            raise NoPlan(f"the entries of {node.name!r} are tied by a constraint")
        fenced = any(f.family.ends for f in own) and unknowns.levels(node) is None
        if node.previous is not None and fenced:
            raise NoPlan(f"the support of chain {node.name!r} has ends of its own")


@dataclass(frozen=True)
class BlockSearch:
    """Finds blocks for the unknowns, within the limits on their states and dimensions."""

    unknowns: Unknowns
    sizes: PlanSizes
    many_levels: float = MANY_LEVELS

    def parts(self) -> list[list[Node]]:
        """The groups of unknowns that are independent of each other, given the data."""
        nodes = self.unknowns.nodes
        links = [(node, other) for node in nodes for other in self.unknowns.neighbours([node])]
        part_of = {n: part[0] for part in connected_components((nodes, links)) for n in part}
        return list(sp.sift(nodes, part_of.get).values())

    # One block for all of some nodes

    def exact_levels(self, nodes: list[Node], effort: Effort) -> list[LatentBlock]:
        """One block, or those of one Gaussian across levels. Empty if neither is exact."""
        if len(set(map(level_of, nodes))) == 1:
            return list(filter(None, [self.exact(nodes, effort)]))
        gaussian = GaussianBlock.of(self.unknowns, nodes)
        is_exact = gaussian.is_quadratic and fits_in_memory(self.sizes, nodes)
        return [*gaussian.by_level()] if is_exact else []

    def outer_blocks(
        self, nodes: list[Node], effort: Effort
    ) -> Iterator[tuple[FreeFormBlock, Effort]]:
        """Sets of a point's own latents, the cheapest first, and what each leaves to the rows."""
        unknowns, sizes, options = self.unknowns, self.sizes, []
        if any(n.shared for n in unknowns.nodes) or not any(node.per_step for node in nodes):
            return
        own = [n for n in nodes if not (n.per_step or n.observed) and n.domain != "spd"]
        if not effort.rough and any(node.previous is not None for node in nodes):
            effort = effort._replace(dimensions=max(effort.dimensions - 1, 1))  # a chain is dear
        for count in range(1, _MOST_ELIMINATED + 1):
            for chosen in itertools.combinations(own, count):
                dimension = sum(sizes.entries(n) for n in chosen if unknowns.levels(n) is None)
                options.append(((int(dimension), sizes.bits(unknowns, chosen)), chosen))
        for (dimension, states), chosen in sorted(options, key=lambda option: option[0]):
            if dimension > effort.dimensions or states > CHAIN_BITS:
                continue
            block = outer_block(unknowns, chosen)
            bits = effort.bits - states - _NODE_BITS[dimension]
            # A grid within a grid has the nodes of one more dimension, as neither is cut to a ball.
            left = max(effort.dimensions - dimension - bool(dimension), 0)
            if bits >= 0 and (effort.rough or is_smooth(block, dimension)):
                yield block, Effort(bits, left, rough=effort.rough)

    def exact(self, nodes: list[Node], effort: Effort) -> LatentBlock | None:
        if len(set(map(level_of, nodes))) > 1 or not fits_in_memory(self.sizes, nodes):
            return None
        bits, dimensions, numeric_first, rough = effort
        chain = any(node.previous is not None for node in nodes)
        gaussian = GaussianBlock.of(self.unknowns, nodes)
        if gaussian.is_quadratic and has_more_levels(self.sizes, nodes, self.many_levels):
            return gaussian
        options = sorted(self._options(nodes, dimensions), key=lambda option: option[0])
        if numeric_first and not all(map(self.unknowns.levels, nodes)):
            options = [option for option in options[::-1] if option[0][0]]
        for (dimension, states), rank, numeric in options:
            if dimension and gaussian.is_quadratic and not numeric_first:
                break
            if states > (min(CHAIN_BITS, bits) if chain else bits) + 1e-9:
                continue
            if dimension and states + _NODE_BITS[dimension] > max(bits, AUTO_BITS) + 2:
                continue
            block = derive_block(self.unknowns, tuple(nodes), rank, numeric)
            if block and not block.is_coupled and (rough or is_smooth(block, dimension)):
                return block
        return gaussian if gaussian.is_quadratic and not numeric_first else None

    def _options(self, nodes: list[Node], dimensions: int) -> Iterator[tuple[Any, int, tuple]]:
        """Each rank and set of numeric nodes, after its dimension and the bits of its states."""
        unknowns, sizes = self.unknowns, self.sizes
        others = [node for node in nodes if unknowns.levels(node) is None]
        if len(others) > _MOST_ELIMINATED + dimensions:
            return
        for rank, count in itertools.product(_ranks(nodes), range(dimensions + 1)):
            for numeric in itertools.combinations(others, count):
                closed = [node for node in others if node not in numeric]
                dimension = sum(sizes.entries(node, rank) for node in numeric)
                possible = all(node.domain != "spd" for node in numeric) and not any(
                    node.domain == "count" or node in unknowns.censored for node in closed
                )
                if possible and dimension <= dimensions and len(closed) <= _MOST_ELIMINATED:
                    yield (int(dimension), sizes.bits(unknowns, nodes, rank)), rank, numeric

    def again(self, block: LatentBlock) -> LatentBlock:
        """The same block, for the terms that the unknowns have now."""
        if not isinstance(block, FreeFormBlock):
            return GaussianBlock.of(self.unknowns, list(block.nodes))
        return derive_block(self.unknowns, block.nodes, len(block.unit), block.numeric) or block

    # A product of blocks

    def gaussian(self) -> list[LatentBlock]:
        for node in self.unknowns.graph.latents:
            if node.domain in DISCRETE:
                raise NoPlan(f"latent {node.name!r} is discrete")
        blocks = self._gaussians(self.unknowns.graph.latents, False)
        return [*blocks, *self.factorised([n for n in self.unknowns.nodes if n.observed], False)]

    def _gaussians(self, nodes: list[Node], diagonal: bool) -> list[GaussianBlock]:
        for node in nodes:
            if node.domain in (*DISCRETE, "spd"):
                kind = "a matrix" if node.domain == "spd" else "discrete, with too many states"
                raise NoPlan(
                    f"{node.name!r} is {kind}, and the log joint holds it in a way that has "
                    "neither a closed form nor a bound"
                )
        groups: dict[Any, list[Node]] = {}
        for node in nodes:
            apart = diagonal or (node.shared and not fits_in_memory(self.sizes, nodes))
            groups.setdefault(node if apart else level_of(node), []).append(node)
        return [GaussianBlock.of(self.unknowns, own, diagonal) for own in groups.values()]

    def _closed(
        self, nodes: Sequence[Node], rank: int, bits: float = _BLOCK_BITS
    ) -> FreeFormBlock | None:
        """With no quadrature, but for counts and intervals, which have no other form."""
        unknowns, nodes = self.unknowns, [n for n in self.unknowns.nodes if n in nodes]
        others = [node for node in nodes if unknowns.levels(node) is None]
        numeric = tuple(n for n in others if n.domain == "count" or n in unknowns.censored)
        if len(others) > _MOST_ELIMINATED or not fits_in_memory(self.sizes, others):
            return None
        if sum(self.sizes.entries(node, rank) for node in numeric) > 1:
            return None
        if self.sizes.bits(unknowns, nodes, rank) > bits + 1e-9:
            return None
        return derive_block(unknowns, tuple(nodes), rank, numeric)

    def _single(self, node: Node, fully: bool) -> FreeFormBlock | None:
        ranks = list(_ranks([node]))
        options = [(rank, _BLOCK_BITS) for rank in (ranks[::-1] if fully else ranks)]
        options += [(rank, CHAIN_BITS) for rank in ranks[::-1]]
        found = (self._closed([node], rank, bits) for rank, bits in options)
        block = next(filter(None, found), None)
        if block is None and node.observed and node.domain not in DISCRETE:
            return derive_block(self.unknowns, (node,), ranks[-1], (node,))
        return block

    def with_bounds(self, nodes: list[Node]) -> "BlockSearch":
        """Bounds for the nodes that they give a closed form. A real one prefers a Gaussian q."""
        search = self
        for node in nodes:
            if node.domain != "real" and search._single(node, False) is None:
                bounded = replace(search.unknowns, bounded=search.unknowns.bounded | {node})
                if (trial := replace(search, unknowns=bounded))._single(node, False) is not None:
                    search = trial
        return search

    def factorised(self, nodes: list[Node], fully: bool) -> list[LatentBlock]:
        """The largest blocks that stay closed. If `fully`, entries are joined only across nodes."""
        singles = {node: self._single(node, fully) for node in nodes}
        open_nodes = [node for node, block in singles.items() if block is None]
        for node in () if fully else nodes:
            if singles[node] is not None and self._joins_gaussian(node, open_nodes):
                singles[node] = None
                open_nodes = [n for n in nodes if singles[n] is None]
        blocks = [block for block in singles.values() if block is not None]
        while merged := next(self._merges(blocks, fully), None):
            blocks = [merged, *(b for b in blocks if b.nodes[0] not in merged.nodes)]
        return [*blocks, *self._gaussians(open_nodes, fully)]

    def _joins_gaussian(self, node: Node, open_nodes: list[Node]) -> bool:
        """A Gaussian node joins a Gaussian q that it meets, unless that would cost it its form."""
        same = [other for other in open_nodes if level_of(other) == level_of(node)]
        plain = self.unknowns.is_unconstrained(node) and not node.observed
        if not plain or self.unknowns.neighbours([node]).isdisjoint(same):
            return False
        alone, joined = (GaussianBlock.of(self.unknowns, own) for own in (same, [*same, node]))
        return joined.is_quadratic or not alone.is_quadratic

    def _merges(self, blocks: list[FreeFormBlock], fully: bool) -> Iterator[FreeFormBlock]:
        for first, second in itertools.combinations(blocks, 2):
            nodes, rank = (*first.nodes, *second.nodes), max(len(first.unit), len(second.unit))
            if first.level != second.level or first.numeric or second.numeric:
                continue
            if self.unknowns.neighbours(first.nodes).isdisjoint(second.nodes):
                continue
            if rank not in _ranks(nodes) or (fully and not rank):
                continue
            if rank and not self._are_paired(first, second, rank):
                continue
            if (merged := self._closed(nodes, rank)) is not None:
                yield merged

    def _are_paired(self, first: FreeFormBlock, second: FreeFormBlock, rank: int) -> bool:
        """Whether some term multiplies an entry of one with the same entry of the other."""
        entries = Entries(first.variables | second.variables, rank)
        factors = self.unknowns.factors_holding(first.nodes)
        log_joint = sp.Add(*(self.unknowns.log_density(factor).tangent for factor in factors))
        monomials = (term.inner for term in separate(log_joint, holds(*entries.nodes)))
        try:
            groups = [g for m in monomials if m != 1 for g in entries.by_place(m).values()]
        except NoClosedMean:
            return False
        return any(holds(*first.variables)(g) and holds(*second.variables)(g) for g in groups)


def _ranks(nodes: Sequence[Node]) -> range:
    """The numbers of leading axes that the nodes share, and along which their values are free."""
    tied = {"simplex": 1, "spd": 2}
    shapes = [node.shape[: len(node.shape) - tied.get(node.domain, 0)] for node in nodes]
    shared = itertools.takewhile(lambda sizes: len(set(sizes)) == 1, zip(*shapes, strict=False))
    return range(len(list(shared)) + 1)
