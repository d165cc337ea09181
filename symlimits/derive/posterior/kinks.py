"""Where the log density of a block's numeric nodes is not smooth. A quadrature is split there."""

from functools import lru_cache

import sympy as sp

from ...expressions import Tensor, Variable, free_indices, variables
from ..expectations.breaks import breaks_in, zero_of
from .free_form import FreeFormBlock, own


@lru_cache(maxsize=1024)
def kinks(block: FreeFormBlock) -> list[sp.Expr] | None:
    """Arrays of the values at which the node has a kink, with the block's unit as first axes.

    None if there are kinks at places that are not known.
    """
    continuous = [own(node) for node in block.numeric if node.domain != "count"]
    arrays = [
        _root(line, block, continuous[0]) if source.scope is block.level else None
        for source, log_density in block.log_densities.items()
        for line in breaks_in(log_density, *continuous)
    ]
    return None if None in arrays else list(dict.fromkeys(arrays))


def _root(line: sp.Expr, block: FreeFormBlock, node: Variable) -> sp.Expr | None:
    """In one dimension, a line in the node is 0 at a known value, unless other unknowns move it."""
    others = {own(other) for other in block.nodes if other not in block.finite} - {node}
    hidden = (v in others or not getattr(v, "observed", True) for v in variables(line))
    if len(block.numeric) > 1 or any(hidden) or (root := zero_of(line, node)) is None:
        return None
    spare = sorted(free_indices(root) - set(block.unit), key=lambda index: index.label)
    return Tensor(root, *block.unit, *spare)


def is_smooth(block: FreeFormBlock, dimension: int) -> bool:
    """Whether its quadrature converges quickly: it has no kink, or can be split at each."""
    found = kinks(block) if block.numeric else []
    return found is not None and (dimension == 1 or not found)
