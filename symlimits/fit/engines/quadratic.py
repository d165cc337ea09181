"""The gradient and Hessian of a log density that is quadratic in some nodes, as matrices."""

import itertools
import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import Variable, degree, gradient, variables
from ...graph import Factor, sized
from ...lowering import Compiled, Values
from ..expectations.rules import covariance, in_canonical_order
from .base import Unsuited


class Stack:
    """Nodes laid end to end in one vector."""

    def __init__(self, nodes: Sequence[Variable], sizes: Values) -> None:
        self.shapes = {node: sized(node.axes, sizes) for node in nodes}
        ends = list(itertools.accumulate(map(math.prod, self.shapes.values()), initial=0))
        self.places = dict(
            zip(nodes, itertools.starmap(slice, itertools.pairwise(ends)), strict=True)
        )
        self.size = ends[-1]

    def split(self, vector: np.ndarray) -> dict[str, np.ndarray]:
        return {
            node.key: vector[..., place].reshape(vector.shape[:-1] + self.shapes[node])
            for node, place in self.places.items()
        }

    def blocks(
        self, matrix: np.ndarray, pairs: Sequence[Sequence[Variable]]
    ) -> dict[str, np.ndarray]:
        """The covariance slots of these pairs, from the joint covariance."""
        return {
            covariance(u, v).key: matrix[..., self.places[u], self.places[v]].reshape(
                matrix.shape[:-2] + self.shapes[u] + self.shapes[v]
            )
            for u, v in pairs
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


class Quadratic:
    """For the sum of these factors' log densities. `pairs` lists the nodes that meet in one."""

    def __init__(self, factors: tuple[Factor, ...], unknowns: frozenset[Variable]) -> None:
        slopes: dict[Variable, sp.Expr] = {}
        bends: dict[tuple[Variable, ...], sp.Expr] = {}
        for factor in factors:
            own = in_canonical_order(*variables(factor.log_density) & unknowns)
            if factor.node in unknowns and factor.family.ends is not None:
                raise Unsuited(f"node {factor.node.name!r} does not range over the real line")
            if degree(factor.log_density, unknowns) > 2:
                names = ", ".join(repr(node.name) for node in own)
                raise Unsuited(
                    f"the log density of {factor.node.name!r} is not quadratic in {names}"
                )
            for position, u in enumerate(own):
                slope = gradient(factor.log_density, u)
                slopes[u] = slopes[u] + slope if u in slopes else slope
                for v in own[position:]:
                    bend = -gradient(slope, v)
                    bends[u, v] = bends[u, v] + bend if (u, v) in bends else bend
        self.nodes, self.pairs = list(slopes), list(bends)
        self.slopes, self.precisions = (
            Compiled(list(slopes.values())),
            Compiled(list(bends.values())),
        )
        # The other random variables that the precision holds: with any, it is not one matrix.
        self.varying = {v for bend in bends.values() for v in variables(bend) if v.random}

    def slope(self, stack: Stack, values: Values) -> np.ndarray:
        """The gradient of the log density, at the values of the unknowns."""
        return stack.vector(self.nodes, self.slopes(values))

    def precision(self, stack: Stack, values: Values) -> np.ndarray:
        return stack.matrix(self.pairs, self.precisions(values))


quadratic = lru_cache(maxsize=128)(Quadratic)


def invert(precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A root R of the covariance RᵀR, and the covariance's log-determinant."""
    lower = np.linalg.cholesky(precision)
    return np.linalg.inv(lower), -2 * np.log(np.diagonal(lower, axis1=-2, axis2=-1)).sum(-1)
