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
    variables = [
        *(node for node in graph.nodes.values() if not node.shared),
        *graph.inputs.values(),
    ]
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
        self.places = dict(
            zip(nodes, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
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
        return {
            covariance(u, v).key: matrix[..., self.places[u], self.places[v]].reshape(
                matrix.shape[:-2] + self.shapes[u] + self.shapes[v]
            )
            for u, v in (self.pairs if pairs is None else pairs)
        }

    def vector(self, nodes: Sequence[Variable], arrays: Sequence[Any]) -> np.ndarray:
        """The sum of these nodes' arrays, each in its place, with leading axes (states, points)."""
        arrays = [_flat(a, [self.shapes[node]]) for node, a in zip(nodes, arrays, strict=True)]
        if len(arrays) == 1 and arrays[0].shape[-1] == self.size:
            return arrays[0]
        total = np.zeros((*_batch(arrays), self.size))
        for node, array in zip(nodes, arrays, strict=True):
            total[..., self.places[node]] += array
        return total

    def matrix(self, pairs: Sequence[Sequence[Variable]], arrays: Sequence[Any]) -> np.ndarray:
        """The symmetric matrix with these blocks, with leading axes (states, points)."""
        arrays = [
            _flat(a, [self.shapes[n] for n in pair]) for pair, a in zip(pairs, arrays, strict=True)
        ]
        if len(arrays) == 1 and arrays[0].shape[-2:] == (self.size, self.size):
            return arrays[0]
        total = np.zeros((*_batch(arrays), self.size, self.size))
        for (u, v), array in zip(pairs, arrays, strict=True):
            total[..., self.places[u], self.places[v]] += array
            if u != v:
                total[..., self.places[v], self.places[u]] += array.mT
        return total


def flattened(array: Any, *shapes: tuple[int, ...]) -> np.ndarray:
    """With one axis for each shape, after any leading ones."""
    array = np.asarray(array)
    leading = array.shape[: array.ndim - sum(map(len, shapes))]
    return array.reshape(*leading, *map(math.prod, shapes))


def _flat(array: Any, shapes: list[tuple[int, ...]]) -> np.ndarray:
    """The same, with leading axes (1, 1) if it has none."""
    flat = flattened(array, *shapes)
    return flat if flat.ndim > len(shapes) else flat[None, None]


def _batch(arrays: Sequence[np.ndarray]) -> tuple[int, ...]:
    shapes = {array.shape[:2] for array in arrays}
    return shapes.pop() if len(shapes) == 1 else np.broadcast_shapes((1, 1), *shapes)
