"""Which Gaussian factors of q become one Gaussian, and whether that is affordable.

A product of Gaussians loses what they explain in common: a variance is then too low, often by a
wide margin, and a shared mean far too sure.
"""

import itertools
import math
from collections.abc import Sequence

import sympy as sp

from ...expressions import Variable, degree
from ...graph import Node
from .blocks import LatentBlock
from .free_form import FreeFormBlock
from .gaussian import GaussianBlock
from .unknowns import PlanSizes, Unknowns, with_previous

MANY_LEVELS = 64  # entries of several shared nodes, from which on their units are eliminated first
_MOST_DENSE = 2**24  # entries of a shared Gaussian's precision that do not lie within a unit
_FEW_SLOPES, _MOST_SLOPES, _MOST_WORK = 32, 2**23, 2**31


def joined(
    unknowns: Unknowns, sizes: PlanSizes, blocks: Sequence[LatentBlock]
) -> list[LatentBlock]:
    """The blocks, with one Gaussian in the place of any that add up in some factor."""
    groups = [[block] for block in blocks if _is_gaussian(unknowns, block)]
    others = [block for block in blocks if [block] not in groups]

    def nodes_of(group: list[LatentBlock]) -> list[Node]:
        return [node for node in unknowns.nodes if any(node in block.nodes for block in group)]

    def can_join(pair: tuple[list[LatentBlock], ...]) -> bool:
        first, second = map(nodes_of, pair)
        common = set(unknowns.factors_holding(first)) & set(unknowns.factors_holding(second))
        both = frozenset(with_previous(first + second))
        adds = all(_is_additive(array, both) for f in common for array in f.whole.arguments)
        was_quadratic = all(GaussianBlock.of(unknowns, n).is_quadratic for n in (first, second))
        keeps_form = not was_quadratic or GaussianBlock.of(unknowns, first + second).is_quadratic
        return bool(common) and adds and keeps_form and fits_in_memory(sizes, first + second)

    while pair := next(filter(can_join, itertools.combinations(groups, 2)), None):
        groups = [pair[0] + pair[1], *(group for group in groups if group not in pair)]
    for group in groups:
        nodes = nodes_of(group)
        whole = len(group) > 1 or has_more_levels(sizes, nodes, MANY_LEVELS)
        others += GaussianBlock.of(unknowns, nodes).by_level() if whole else group
    return others


def _is_gaussian(unknowns: Unknowns, block: LatentBlock) -> bool:
    if not all(unknowns.is_unconstrained(node) and not node.observed for node in block.nodes):
        return False
    if isinstance(block, FreeFormBlock):
        plain = block.states is None and not block.is_coupled
        return plain and all(conditional.form.is_gaussian for conditional in block.conditionals)
    return True


def _is_additive(expr: sp.Basic, nodes: frozenset[Variable]) -> bool:
    """Whether no two of the nodes' entries multiply each other directly."""
    if not isinstance(expr, sp.Expr) or (power := degree(expr, nodes)) <= 1:
        return True
    return power == math.inf and all(_is_additive(part, nodes) for part in expr.args)


def has_more_levels(sizes: PlanSizes, nodes: Sequence[Node], most: float) -> bool:
    """Whether these are several shared nodes, whose known sizes add up to more entries."""
    known = (math.prod(sizes.number(size, 1) for size in node.shape) for node in nodes)
    return len(nodes) > 1 and all(node.shared for node in nodes) and sum(known) > most


def fits_in_memory(sizes: PlanSizes, nodes: Sequence[Node]) -> bool:
    """Whether one Gaussian can hold these nodes, once the units of the largest are eliminated."""
    # No Gaussian holds a positive definite matrix, so a Normal-Wishart block stays whole.
    entries = [0.0, *(sizes.entries(n) for n in nodes if n.shared and n.domain != "spd")]
    return sum(entries) * (sum(entries) - max(entries)) <= _MOST_DENSE


def is_affordable(blocks: Sequence[LatentBlock], sizes: PlanSizes, rows: float) -> bool:
    """Whether so many rows can have slopes in all the entries of the outer levels."""

    def affords(block: GaussianBlock) -> bool:
        width = sum(map(sizes.entries, block.given))
        by_row = block.is_chain or not all(node.shared for node in block.given)
        entries = rows * width * (width if by_row else 1)
        return width <= _FEW_SLOPES or (entries <= _MOST_SLOPES and rows * width**2 <= _MOST_WORK)

    return all(affords(block) for block in blocks if isinstance(block, GaussianBlock))
