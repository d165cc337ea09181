"""Gaussian nodes whose means are linear in unknowns, as one Gaussian vector."""

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from .....derive.expectations.rules import in_canonical_order
from .....expressions import Variable, gradient, variables
from .....graph import Factor
from .....graph.gaussian_form import gaussian_form
from .....lowering import Compiled, Values
from .....lowering.contraction import contract
from ...stack import Stack, flattened


class LinearGaussianLaw(NamedTuple):
    """The vector is N(matrix · source + offset, cov). `noise` has each node's own covariance."""

    matrix: np.ndarray
    offset: np.ndarray
    cov: np.ndarray
    noise: np.ndarray


class LinearGaussianNodes:
    """The nodes of these factors, given a vector `source`.

    `unknowns` are the variables with no values: nodes of the block, and those of the source.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        source: Stack,
        unknowns: frozenset[Variable],
        sizes: Values,
        aliases: Mapping[Variable, Variable] | None = None,
    ) -> None:
        """`aliases` maps variables to the nodes of the source that they stand for."""
        self.stack, self._source = Stack([factor.node for factor in factors], sizes), source
        self._conditionals = [_conditional(factor, unknowns) for factor in factors]
        self._aliases = {v: v for v in source.places} if aliases is None else aliases
        self.given = frozenset().union(*(c.given for c in self._conditionals))
        # Whether the given variables reach the matrices, and not just the offset.
        self.varies = any(c.varies for c in self._conditionals)
        shapes = {**self.stack.shapes, **{v: source.shapes[n] for v, n in self._aliases.items()}}
        self._zeros = {v.key: np.zeros(shape) for v, shape in shapes.items() if v in unknowns}

    def at(self, values: Values) -> LinearGaussianLaw:
        """Each array has the leading axes of the given variables that it depends on, if any."""
        values, size = {**values, **self._zeros}, self.stack.size
        offsets, noises = [], []
        links: list[tuple[Any, np.ndarray]] = []
        jacobians: list[tuple[Any, np.ndarray]] = []
        for node, conditional in zip(self.stack.places, self._conditionals, strict=True):
            offset, spread, *gradients = conditional.arrays(values)
            place, shape = self.stack.places[node], self.stack.shapes[node]
            offsets.append(((place,), flattened(offset, shape)))
            if conditional.is_diagonal:
                spread = flattened(spread, shape)[..., None] * np.eye(math.prod(shape))
            else:
                spread = flattened(spread, shape, shape)
            noises.append(((place, place), spread))
            for parent, jacobian in zip(conditional.parents, gradients, strict=True):
                outside = parent in self._aliases
                stack, own = (self._source if outside else self.stack), self._aliases.get(parent)
                own = parent if own is None else own
                block = (place, stack.places[own]), flattened(jacobian, shape, stack.shapes[own])
                (jacobians if outside else links).append(block)
        matrix = _assembled(jacobians, (size, self._source.size))
        offset, noise = _assembled(offsets, (size,)), _assembled(noises, (size, size))
        if not links:
            return LinearGaussianLaw(matrix, offset, noise, noise)
        effect = np.linalg.inv(np.eye(size) - _assembled(links, (size, size)))
        return LinearGaussianLaw(
            effect @ matrix, times(effect, offset), effect @ noise @ effect.mT, noise
        )


class _Conditional:
    """`arrays` gives the mean, the spread, and the mean's Jacobian in each of `parents`."""

    def __init__(self, factor: Factor, unknowns: frozenset[Variable]) -> None:
        form = gaussian_form(factor)
        assert form is not None, "the kind of plan has checked that"
        mean, spread, self.is_diagonal = form
        self.parents = in_canonical_order(*variables(mean) & unknowns)
        jacobians = [gradient(mean, parent) for parent in self.parents]
        self.arrays = Compiled([mean, spread, *jacobians])
        self.given = frozenset(v for v in factor.variables - unknowns if v.random)
        self.varies = any(v.random for array in (spread, *jacobians) for v in variables(array))


_conditional = lru_cache(maxsize=256)(_Conditional)


def times(matrices: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    return contract("...ij,...j->...i", matrices, vectors)


def _assembled(blocks: list[tuple[Any, np.ndarray]], shape: tuple[int, ...]) -> np.ndarray:
    if len(blocks) == 1 and blocks[0][1].shape[-len(shape) :] == shape:
        return blocks[0][1]
    leading = np.broadcast_shapes(*(block.shape[: -len(shape)] for _, block in blocks))
    whole = np.zeros(leading + shape)
    for place, block in blocks:
        whole[..., *place] = block
    return whole
