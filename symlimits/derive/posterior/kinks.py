"""Where the log density of a block's numeric nodes is not smooth. A quadrature is split there."""

from functools import lru_cache

import sympy as sp

from ...expressions import (
    Maximum,
    Tensor,
    Variable,
    degree,
    differential,
    free_indices,
    holds,
    replace_entries,
    replace_parts,
    variables,
)
from ...families.templates import where
from ..expectations.gaussian_integrals import KINKS
from .free_form import FreeFormBlock, own


@lru_cache(maxsize=1024)
def kinks(block: FreeFormBlock) -> list[sp.Expr] | None:
    """Arrays of the values at which the node has a kink, with the block's unit as first axes.

    None if there are kinks at places that are not known.
    """
    continuous = [own(node) for node in block.numeric if node.domain != "count"]
    moving, arrays = holds(*continuous), []

    def note(kink: sp.Expr) -> sp.Expr:
        if moving(kink):
            two = isinstance(kink, sp.Max | sp.Min) and len(kink.args) == 2
            plain = not isinstance(kink, sp.Max | sp.Min | Maximum)
            test = kink.args[0] - kink.args[1] if two else kink.args[0] if plain else kink
            arrays.append(_root(test, block, continuous) if level else None)
            for inner in () if isinstance(kink, Maximum) else kink.args:
                replace_parts_of_kinds(inner)
        return kink

    def replace_parts_of_kinds(expr: sp.Expr) -> None:
        for kind in (*KINKS, where, Maximum):
            replace_parts(expr, kind, note)

    for source, log_density in block.log_densities.items():
        level = source.scope is block.level
        replace_parts_of_kinds(log_density)
    return None if None in arrays else list(dict.fromkeys(arrays))


def _root(test: sp.Expr, block: FreeFormBlock, continuous: list[Variable]) -> sp.Expr | None:
    """In one dimension, a test that is linear in the node is 0 at a known value."""
    node = continuous[0]
    others = {own(other) for other in block.nodes if other not in block.finite} - {node}
    random = {v for v in variables(test) if getattr(v, "observed", True) is False}
    if len(block.numeric) > 1 or random or not others.isdisjoint(variables(test)):
        return None
    if degree(test, frozenset([node])) != 1:
        return None
    slope = differential(test, node, lambda entry: sp.S.One)
    root = -replace_entries(test, node, lambda *at: sp.S.Zero) / slope
    spare = sorted(free_indices(root) - set(block.unit), key=lambda index: index.label)
    return Tensor(root, *block.unit, *spare)


def is_smooth(block: FreeFormBlock, dimension: int) -> bool:
    """Whether its quadrature converges quickly: it has no kink, or can be split at each."""
    found = kinks(block) if block.numeric else []
    return found is not None and (dimension == 1 or not found)
