"""Where a latent enters the mean of a child linearly, and so takes its units from that child."""

from collections.abc import Container, Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions import (
    Tensor,
    degree,
    gradient,
    open_array,
    replace_entries,
    shape_of,
    variables,
)
from ...graph import Factor, Graph, Node, sized
from ...lowering import evaluate
from .groups import regressors


class LinearTerm(NamedTuple):
    """The mean of the factor's node is `slope` times the latent, plus `rest`."""

    factor: Factor
    slope: sp.Expr
    rest: sp.Expr

    def design(self, values: Mapping[str, Any]) -> np.ndarray:
        """The slope, with the shape (rows or 1, entries of the child, entries of the latent)."""
        shape = sized(shape_of(self.slope), values)
        found = np.asarray(evaluate(self.slope, values))
        found = np.broadcast_to(found, found.shape[: max(found.ndim - len(shape), 0)] + shape)
        rank = len(self.factor.node.shape)
        return found.reshape(-1, np.prod(shape[:rank], dtype=int), np.prod(shape[rank:], dtype=int))


def known_terms(graph: Graph, node: Node, known: Container[str]) -> Iterator[LinearTerm]:
    """The terms whose slope holds only data, and variables whose keys are `known`."""
    for term in _linear_terms(graph, node):
        given = regressors(graph, term.factor)
        if all(v in given or v.key in known for v in variables(term.slope)):
            yield term


@lru_cache(maxsize=256)
def _linear_terms(graph: Graph, node: Node) -> list[LinearTerm]:
    terms = []
    for factor in graph.using(node):
        if factor.family.location is None:
            continue
        indices, mean = open_array(factor.arguments[factor.family.location])
        array = Tensor(mean, *indices)
        if degree(mean, frozenset([node])) != 1 or shape_of(array) != factor.node.shape:
            continue
        slope, rest = gradient(array, node), replace_entries(mean, node, lambda *_: sp.S.Zero)
        terms.append(LinearTerm(factor, slope, Tensor(rest, *indices)))
    return terms
