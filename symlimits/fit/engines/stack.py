"""Several nodes as one vector, and the sizes by which engines choose their chunks."""

import itertools
import math
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from ...derive.expectations.rules import covariance, in_canonical_order
from ...expressions import Variable
from ...graph import Graph, Node, sized
from ...lowering import Values
from ..data.encoding import has_many_states


def latent_names(graph: Graph) -> str:
    return ", ".join(node.name for node in graph.latents)


def widest(graph: Graph, sizes: Values) -> int:
    """The number of entries of the largest node or input, in one row of a chunk."""
    local = (node for node in graph.nodes.values() if not node.shared)
    variables = [*local, *graph.inputs.values()]
    shapes = (v.shape if _needs_one_state(graph, v, sizes) else v.axes for v in variables)
    return max((math.prod(sized(shape, sizes)) for shape in shapes), default=1)


def _needs_one_state(graph: Graph, variable: Variable, sizes: Values) -> bool:
    """Data that is held as indices, unless each row has probabilities of its own for all states."""
    if not has_many_states(variable, sizes):
        return False
    own = graph.factors_of(variable) if isinstance(variable, Node) else []
    parents = (v for factor in own for v in factor.variables if v.random and v not in graph.shared)
    return all(v in graph.latents and v.states is not None for v in parents)


class Stack:
    """Nodes laid end to end in one vector."""

    def __init__(self, nodes: Sequence[Variable], sizes: Values) -> None:
        self.shapes = {node: sized(node.axes, sizes) for node in nodes}
        ends = list(itertools.accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.places = {node: slice(*ends[n : n + 2]) for n, node in enumerate(nodes)}
        self.size = ends[-1]

    @cached_property
    def pairs(self) -> list[tuple[Variable, Variable]]:
        return list(itertools.combinations_with_replacement(in_canonical_order(*self.places), 2))

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            node.key: vector[..., place].reshape(vector.shape[:-1] + self.shapes[node])
            for node, place in self.places.items()
        }

    def blocks(
        self, matrix: np.ndarray, pairs: Sequence[Sequence[Variable]] | None = None
    ) -> dict[str, np.ndarray]:
        """The covariance slots of these pairs, or of all, from the joint covariance."""
        found = {}
        for u, v in self.pairs if pairs is None else pairs:
            shape = matrix.shape[:-2] + self.shapes[u] + self.shapes[v]
            found[covariance(u, v).key] = matrix[..., self.places[u], self.places[v]].reshape(shape)
        return found

    def vector(self, nodes: Sequence[Variable], arrays: Sequence[Any]) -> np.ndarray:
        """The sum of these nodes' arrays, each in its place, with leading axes (states, points)."""
        return self._assembled([(node,) for node in nodes], arrays, (self.size,))

    def matrix(self, pairs: Sequence[Sequence[Variable]], arrays: Sequence[Any]) -> np.ndarray:
        """The symmetric matrix with these blocks, with leading axes (states, points)."""
        return self._assembled(pairs, arrays, (self.size, self.size))

    def _assembled(self, keys: Sequence, arrays: Sequence, shape: tuple[int, ...]) -> np.ndarray:
        """A key has a node for each axis of `shape`."""
        parts = [self._flattened(key, array) for key, array in zip(keys, arrays, strict=True)]
        if len(parts) == 1 and parts[0].shape[-len(shape) :] == shape:
            return parts[0]
        batch = np.broadcast_shapes((1, 1), *(part.shape[:2] for part in parts))
        total = np.zeros(batch + shape)
        for key, part in zip(keys, parts, strict=True):
            place: list[Any] = [self.places[node] for node in key]
            total[..., *place] += part
            if key[0] != key[-1]:
                total[..., *place[::-1]] += part.mT
        return total

    def _flattened(self, key: Sequence[Variable], array: Any) -> np.ndarray:
        """With the leading axes (states, points), and then one for each node."""
        array, shapes = np.asarray(array), [self.shapes[node] for node in key]
        leading = array.shape[: array.ndim - sum(map(len, shapes))]
        return array.reshape(*leading or (1, 1), *map(math.prod, shapes))
