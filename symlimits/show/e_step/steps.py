"""The steps that derive q: which q it is, and then each block's terms, families and statements."""

from collections.abc import Iterator, Mapping
from contextlib import suppress

import sympy as sp

from ... import printing as pr
from ...derive.expectations.rules import NoClosedMean
from ...derive.posterior.blocks import LatentBlock
from ...derive.posterior.exponential_form import X
from ...derive.posterior.free_form import FreeFormBlock, own
from ...derive.posterior.gaussian import GaussianBlock
from ...derive.posterior.plan import PosteriorPlan
from ...derive.posterior.unknowns import NoPlan
from ...derive.program import update_of
from ...expressions import Entry, Scope, Variable, variables
from ...graph import Node
from ...listing import Define, Listing, Part
from ...listing.free_form import FreeFormPart
from ...listing.listing import BeliefNetPart
from ...listing.outer import OuterPart
from ...printing import Block, Draw, Equation, Paragraph, Timeless, density, joined, phrase, prose
from ..statements import blocks_for, legend
from .arguments import bracketed, in_nodes
from .views import Words

_MOST_LISTED = 8
_CONSTANT = pr.Notation(r"\mathrm{const}", "const")
_KINDS = {
    "mean_field": "independent bits, on the lower bound of Saul, Jaakkola & Jordan (1996)",
    "truncated": "the posterior, on each data point's best states alone",
    "gaussian": "a Gaussian",
}
_AFFORDS = ", if the data are few enough for a quadrature"
_PRODUCT = (
    "With the other factors of $q$ held, $F$ is largest where the logarithm of one factor is the "
    "mean of the log joint under the others, up to a constant."
)
_BOUND = (
    "The log density of #1 has no closed mean, so $F$ takes a lower bound, and $q$ its tangent."
)
_OUTER = (
    "It is the posterior of #1 times that of #2 given #1. The arrays of the second are found for "
    "each value of #1, over which they have a further index. The free energy of #2 is then the log "
    "joint of that value and the data, and weighs it."
)
_SLOPES = (
    "Under $q$, #1 is a Gaussian part of its own plus slopes times #3#2. Its mean and covariance "
    "below are those of its own part."
)
_ONE_BY_ONE = "One entry is updated at a time, from the latest values of the others."


def q_of(block: LatentBlock) -> sp.Expr:
    """With all the steps of a chain, or else for one unit."""
    unit, is_chain = getattr(block, "unit", ()), _spans_steps(block)
    draws = [pr.AllSteps(n, *unit) if is_chain else Draw(n, *unit) for n in block.nodes]
    given = block.given if isinstance(block, GaussianBlock) else ()
    return density("q", draws, [*map(Draw, given)])


def _spans_steps(block: LatentBlock) -> bool:
    return block.is_chain or len({node.per_step for node in block.nodes}) > 1


def derivation(
    plan: PosteriorPlan | NoPlan,
    listing: Listing,
    dims: Mapping[str, int],
    only: Node | None = None,
) -> list[Block]:
    """Its first block says which q it is. With `only`, the other nodes' blocks are left out."""
    if isinstance(plan, NoPlan):
        return [Paragraph(listing.lack), *Words(listing.graph).bayes_rule()]
    steps: list[Block] = [_summary(plan, dims)]
    if listing.lack:
        steps += Words(listing.graph).bayes_rule() if plan.is_exact else [Paragraph(listing.lack)]
        return steps
    if listing.is_iterative and (listing.parts[1:] or listing.parts[0].coupled_axes):
        steps.append(prose(_PRODUCT))
    steps += [prose(_BOUND, Timeless(factor.node)) for factor in listing.unknowns.bounded_factors]
    terms = (line.array for line in listing.free_energy if isinstance(line, Define))
    if any(term.has(*listing.normal_rule.outputs) for term in terms):
        steps += blocks_for(listing, [listing.normal_rule])
    parts = [part for part in listing.parts if only in part.block.together] or listing.parts
    known = set[Variable]()
    for part in parts:
        steps += [pr.Heading(prose("The update of #1", q_of(part.block)), 3)] if parts[1:] else []
        lines = list(blocks_for(listing, [*part.tables, *part.statements]))
        start = _ONE_BY_ONE if part.coupled_axes else "The update is as follows."
        steps += [*_opening(listing, part), prose(start), *lines, *legend(lines, known)]
    return steps


def _summary(plan: PosteriorPlan, dims: Mapping[str, int]) -> Paragraph:
    """Which q it is, and the sizes that this choice takes for granted."""
    if not plan.unknowns.nodes:
        return prose("No node is latent, so $F$ is the log joint.")
    if plan.needs_one_sweep or plan.is_exact:
        grids = (b for b in plan.blocks if isinstance(b, FreeFormBlock) and b.numeric)
        is_wide = any(b.numeric[1:] or b.numeric[0].shape[len(b.unit) :] for b in grids)
        is_open = is_wide and plan.unknowns.graph.points_name not in dims
        return prose(f"$q$ is the exact posterior{_AFFORDS if is_open else ''}.")
    entries = {size for node in plan.unknowns.nodes for size in node.shape}
    large = [d for name, d in plan.unknowns.graph.dims.items() if name not in dims and d in entries]
    factors = joined(map(q_of, plan.blocks)) if len(plan.blocks) <= _MOST_LISTED else "below"
    kind = _KINDS.get(plan.posterior, "a product of the factors #1")
    sizes = " It is chosen for large #2, and its formulas hold at any size." if large else ""
    return prose(f"$q$ is an approximation: {kind}.{sizes}", factors, joined(large))


def _opening(listing: Listing, part: Part) -> Iterator[Block]:
    block, nodes = part.block, joined(map(Timeless, part.nodes))
    if isinstance(part, OuterPart):
        yield prose(_OUTER, nodes, joined(Timeless(n) for own in part.inner for n in own.nodes))
        return
    if isinstance(block, GaussianBlock) and block.given:
        whose = "" if block.is_quadratic else "the own part of "
        yield prose(_SLOPES, nodes, joined(map(Timeless, block.given)), whose)
    if isinstance(block, GaussianBlock) and (block.joint or not block.is_optimal):
        kind = "Gaussian with independent entries" if block.is_diagonal else "Gaussian"
        free = " over unconstrained coordinates" if block.transformed else ""
        yield prose(f"For #1, we seek the {kind}{free} that maximises $F$.", nodes)
        return
    if isinstance(part, BeliefNetPart):
        return
    owners = {v: other for other in listing.parts for v in other.block.variables}
    level, terms = Scope.POINT if _spans_steps(block) else part.level, []
    for (scope, _), expr in update_of(listing.unknowns, block).log_densities.items():
        mean = bracketed(listing.renamed(expr), owners, lambda product, _: pr.UnderQ(product))
        terms.append((scope, in_nodes(mean, block)))
    yield prose("The terms of the log joint that hold #1 give", nodes)
    left = phrase(r"\log #1", q_of(block))
    total = pr.InOrder(listing.summed(terms, level), _CONSTANT)
    yield Equation(left, total, at_first=level is not Scope.STEP)
    gaussian = prose("They are quadratic, so $q$ is Gaussian.")
    yield from _families(part) if isinstance(part, FreeFormPart) else [gaussian]


def moments(listing: Listing, only: Node | None = None) -> Iterator[Block]:
    """The means of each closed node's sufficient statistics, in the arrays of its update."""
    for block in (part.block for part in listing.parts if isinstance(part, FreeFormPart)):
        for node, conditional in zip(block.closed, block.conditionals, strict=True):
            for statistic in conditional.form.natural if only in (None, node) else ():
                if len(statistic) == 1 and not conditional.form.rank:
                    term = statistic[0].xreplace({X: Entry(node, *conditional.place)})
                    with suppress(NoClosedMean):
                        yield Equation(pr.UnderQ(term), listing.mean_of(term))


def _families(part: FreeFormPart) -> Iterator[Block]:
    """Each closed node given those that are integrated out after it, and given the state."""
    block, state, start = part.block, part.fresh_state(), "The"
    for node, conditional in zip(block.closed, block.conditionals, strict=True):
        arguments = [part.in_state(array, state) for array in conditional.arguments.values()]
        held, family = variables(sp.Tuple(*arguments)), conditional.form.family
        given = [Draw(other, *block.unit) for other in block.closed if own(other) in held]
        for size, index in state.items():
            if any(size in getattr(variable, "stacks", ()) for variable in held):
                is_value = part.is_single and size in part.states
                label = Draw(block.finite[0], *block.unit) if is_value else pr.word("state")
                given.append(phrase("#1 = #2", label, index))
        yield prose(f"{start} terms in #1 are those of the #2 family:", Timeless(node), family.name)
        shown = pr.law(family, *(in_nodes(argument, block) for argument in arguments))
        yield Equation(density("q", [Draw(node, *conditional.place)], given), shown)
        start = "With that integrated out, the"
