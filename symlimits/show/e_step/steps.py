"""The steps that derive q: which q it is, and then each block's terms, families and statements."""

from collections.abc import Iterator, Mapping, Sequence

import sympy as sp

from ...derive.posterior.blocks import LatentBlock
from ...derive.posterior.free_form import own
from ...derive.posterior.plan import PosteriorPlan
from ...expressions import Scope, Variable, variables
from ...graph import Graph, Node
from ...listing import Listing, Part
from ...listing.free_form import FreeFormPart
from ...printing import (
    AllSteps,
    Block,
    Draw,
    Equation,
    InOrder,
    Notation,
    Paragraph,
    Timeless,
    UnderQ,
    density,
    joined,
    law,
    phrase,
    prose,
)
from ..statements import blocks_for, legend
from .arguments import bracketed, in_nodes

_MOST_LISTED = 8
_CONSTANT = Notation(r"\mathrm{const}", "const")
_KINDS = {
    "mean_field": "$q$ is an approximation, with independent bits, and $F$ uses a lower bound.",
    "truncated": "$q$ is an approximation: the posterior, on each data point's best states alone.",
}


def q_of(block: LatentBlock) -> sp.Expr:
    """With all the steps of a chain, or else for one unit."""
    unit, is_chain = getattr(block, "unit", ()), _spans_steps(block)
    return density("q", [AllSteps(n, *unit) if is_chain else Draw(n, *unit) for n in block.nodes])


def _spans_steps(block: LatentBlock) -> bool:
    return block.is_chain or len({node.per_step for node in block.nodes}) > 1


def summary(plan: PosteriorPlan, dims: Mapping[str, int]) -> Paragraph:
    """Which q it is, and the sizes that this choice takes for granted."""
    if not plan.unknowns.nodes:
        return prose("No node is latent, so $F$ is the log joint.")
    bound = ", and $F$ uses a lower bound" if plan.unknowns.bounded_factors else ""
    if plan.needs_one_sweep or plan.is_exact:
        return prose("$q$ is the exact posterior.")
    if plan.posterior in _KINDS:
        start = prose(_KINDS[plan.posterior])
    else:
        factors = joined(map(q_of, plan.blocks)) if len(plan.blocks) <= _MOST_LISTED else "below"
        start = prose(f"$q$ is an approximation: a product of the factors #1{bound}.", factors)
    return Paragraph(start, *_about_sizes(plan.unknowns.graph, dims))


def _about_sizes(graph: Graph, dims: Mapping[str, int]) -> Iterator[Paragraph]:
    entries = {size for node in graph.latents for size in node.shape}
    if large := [dim for name, dim in graph.dims.items() if name not in dims and dim in entries]:
        yield prose(" We take #1 to be large.", joined(large))


def about_product(listing: Listing) -> Iterator[Block]:
    if len(listing.parts) > 1 or any(part.coupled_axes for part in listing.parts):
        if not listing.plan.needs_one_sweep:
            yield prose(
                "With the other factors of $q$ held, $F$ is largest where the logarithm of one "
                "factor is the mean of the log joint under the others, up to a constant."
            )
    for factor in listing.unknowns.bounded_factors:
        yield prose(
            "The log density of #1 has no closed mean, so $F$ takes a lower bound in its place. "
            "The updates use the tangent to that bound at the last $q$.",
            Timeless(factor.node),
        )
    if uses_rule(listing):
        yield from blocks_for(listing, [listing.normal_rule])


def uses_rule(listing: Listing) -> bool:
    energies = map(listing.energy, listing.graph.factors)
    return any(listing.normal_rule.outputs[0] in variables(energy) for energy in energies)


def steps_of(listing: Listing, part: Part, known: set[Variable]) -> list[Block]:
    """`known` are the arrays whose meaning the reader has been told."""
    opening = list(_opening(listing, part))
    statements = list(blocks_for(listing, [*part.tables, *part.statements]))
    if isinstance(statements[0], Equation):
        entries = ", for one entry at a time and from the latest values of the others"
        opening.append(prose(f"The update is{entries if part.coupled_axes else ''}"))
    elif part.coupled_axes:
        opening.append(
            prose("One entry is updated at a time, from the latest values of the others.")
        )
    return [*opening, *statements, *legend(statements, known)]


def _opening(listing: Listing, part: Part) -> Iterator[Block]:
    block, nodes = part.block, joined(map(Timeless, part.nodes))
    if listing.bounds:
        yield prose("The bound is that of Saul, Jaakkola & Jordan (1996).")
        return
    if not isinstance(part, FreeFormPart) and not block.is_optimal:
        kind = (
            " with independent entries" if block.is_diagonal else " chain" if block.is_chain else ""
        )
        free = " A node with a bounded range enters by an unconstrained coordinate."
        yield prose(
            f"For #1, $q$ is the Gaussian{kind} that maximises $F$.{free if block.transformed else ''}",
            nodes,
        )
        return
    owners = {v: other for other in listing.parts for v in other.block.variables}
    level, terms = Scope.POINT if _spans_steps(block) else part.level, []
    for (scope, _), expr in listing.program.update(block).log_densities.items():
        mean = bracketed(listing.renamed(expr), owners, lambda product, _: UnderQ(product))
        terms.append(listing.summed(in_nodes(mean, block), scope, level))
    yield prose("The terms of the log joint that hold #1 give", nodes)
    left = phrase(r"\log #1", q_of(block))
    yield Equation(left, InOrder(sp.Add(*terms), _CONSTANT), at_first=level is not Scope.STEP)
    if isinstance(part, FreeFormPart):
        yield from _families(part)
    else:
        yield prose(
            f"They are quadratic, so $q$ is a Gaussian{' chain' if block.is_chain else ''}."
        )


def _families(part: FreeFormPart) -> Iterator[Block]:
    """Each closed node given those that are integrated out after it, and given the state."""
    block, state = part.block, part.fresh_state()
    for number, (node, conditional) in enumerate(
        zip(block.closed, block.conditionals, strict=True)
    ):
        arguments = [part.in_state(array, state) for array in conditional.arguments.values()]
        held = frozenset().union(*map(variables, arguments))
        given = [Draw(other, *block.unit) for other in block.closed if own(other) in held]
        stacks = {size for variable in held for size in getattr(variable, "stacks", ())}
        given += [
            _state(part, block.numeric if size in part.grid else block.finite, index)
            for size, index in state.items()
            if size in stacks
        ]
        start = "With that integrated out, the" if number else "The"
        family = conditional.form.family
        yield prose(f"{start} terms in #1 are those of the #2 family:", Timeless(node), family.name)
        shown = (in_nodes(argument, block) for argument in arguments)
        yield Equation(density("q", [Draw(node, *conditional.place)], given), law(family, *shown))


def _state(part: FreeFormPart, nodes: Sequence[Node], index: sp.Expr) -> sp.Expr:
    is_value = part.is_single and nodes[0] in part.block.finite and nodes[0].domain != "count"
    return phrase("#1 = #2", Draw(nodes[0], *part.block.unit), index) if is_value else index
