"""The categories of an input that may grow after a fit: the levels of a random effect."""

from functools import lru_cache

import sympy as sp

from ..expressions import Binder, Entry, Index, Input, Tensor, Total, Variable
from .factors import copies
from .structure import Graph


@lru_cache(maxsize=64)
def open_sizes(graph: Graph) -> frozenset[sp.Expr]:
    """The numbers of categories for which the network also says what a further one is like."""
    sizes = {variable.states for variable in graph.inputs.values()} - {None}
    return frozenset(size for size in sizes if _counts_levels(graph, size))


def _counts_levels(graph: Graph, size: sp.Expr) -> bool:
    """Whether this size only counts independent draws of shared nodes, which inputs pick from."""
    effects: list[Variable] = [node for node in graph.shared if size in node.axes]
    for node in graph.nodes.values():
        draws = copies(node, node.conditionals[0].family) if node.shared else ()
        if node.axes.count(size) > (size in draws):
            return False
    if not effects or size in graph.lengths or any(size in v.shape for v in graph.inputs.values()):
        return False

    def is_unchanged(expr: sp.Basic) -> bool:
        """Whether one more level leaves the expression's value as it is for the other levels."""
        if isinstance(expr, Entry):
            along = [i for i, n in zip(expr.indices, expr.base.axes, strict=True) if n == size]
            may_grow = expr.base in effects or isinstance(expr.base, Input)
            return not along or (may_grow and all(isinstance(i, Index) for i in along))
        if isinstance(expr, Binder):
            indices, body = expr.open()
            reduced = () if isinstance(expr, Tensor) else [i for i in indices if i.size == size]
            picked = all(isinstance(expr, Total) and _is_picked(body, i) for i in reduced)
            return picked and is_unchanged(body)
        if expr.is_Atom or isinstance(expr, Index):
            if size in getattr(expr, "axes", ()):
                return expr in effects
            return not (expr == size and size.is_Symbol)
        return all(map(is_unchanged, expr.args))

    factors = (*graph.factors, *graph.priors)
    return all(is_unchanged(array) for factor in factors for array in factor.arguments.values())


def _is_picked(body: sp.Expr, index: Index) -> bool:
    """Whether a sum over the index has terms only at the categories that inputs name."""
    choices = [e for e in body.atoms(Entry) if isinstance(e.base, Input) and e.args[-1] == index]
    return body.xreplace(dict.fromkeys(choices, sp.S.Zero)) == 0
