"""Gaussian nodes whose means are linear in unknowns, as one Gaussian vector."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .....derive.expectations.rules import in_canonical_order
from .....expressions import Tensor, Variable, deltas, entry_at, fresh_indices, gradient, variables
from .....graph import Factor
from .....graph.gaussian_form import gaussian_form
from .....lowering import Compiled, Values
from ....kernels.linalg import times
from ...stack import Stack


class LinearGaussianLaw(NamedTuple):
    """The vector is N(matrix · source + offset, cov). `noise` has each node's own covariance."""

    matrix: np.ndarray
    offset: np.ndarray
    cov: np.ndarray
    noise: np.ndarray


class LinearGaussianNodes:
    """The nodes of these factors as one vector, `stack`, given some `sources`.

    `unknowns` are the variables with no values: the sources, and nodes of the block. `joint` has
    the sources and then the nodes, whose parents must come before them.
    """

    def __init__(
        self,
        factors: Sequence[Factor],
        sources: Sequence[Variable],
        unknowns: frozenset[Variable],
        sizes: Values,
    ) -> None:
        self._nodes = [factor.node for factor in factors]
        self.stack, self.joint = Stack(self._nodes, sizes), Stack([*sources, *self._nodes], sizes)
        self._conditionals = [_conditional(factor, unknowns) for factor in factors]
        self._edges = [(f.node, v) for f in factors for v in _conditional(f, unknowns).parents]
        self.given = frozenset().union(*(c.given for c in self._conditionals))
        # Whether the given variables reach the matrices, and not just the offset.
        self.varies = any(c.varies for c in self._conditionals)
        self._zeros = {v.key: np.zeros(s) for v, s in self.joint.shapes.items() if v in unknowns}

    def at(self, values: Values) -> LinearGaussianLaw:
        """The given variables have the leading axes (states, rows), and so have the results."""
        values, size = {**values, **self._zeros}, self.stack.size
        arrays = [conditional.arrays(values) for conditional in self._conditionals]
        offset = self.stack.vector(self._nodes, [own[0] for own in arrays])
        spreads = [own[1] for own in arrays]
        noise = self.stack.matrix([(node, node) for node in self._nodes], spreads)
        jacobians = self.joint.matrix(self._edges, [array for own in arrays for array in own[2:]])
        matrix, links = jacobians[..., -size:, :-size], jacobians[..., -size:, -size:]
        if not links.any():
            return LinearGaussianLaw(matrix, offset, noise, noise)
        effect = np.linalg.inv(np.eye(size) - np.tril(links))
        cov = effect @ noise @ effect.mT
        return LinearGaussianLaw(effect @ matrix, times(effect, offset), cov, noise)


class _Conditional:
    """`arrays` gives the mean, the covariance, and the mean's Jacobian in each of `parents`."""

    def __init__(self, factor: Factor, unknowns: frozenset[Variable]) -> None:
        form = gaussian_form(factor)
        assert form is not None, "the kind of plan has checked that"
        mean, spread, is_diagonal = form
        if is_diagonal:
            i, j = (fresh_indices(factor.node.axes) for _ in range(2))
            spread = Tensor(entry_at(spread, i) * deltas(i, j), *i, *j)
        self.parents = in_canonical_order(*variables(mean) & unknowns)
        jacobians = [gradient(mean, parent) for parent in self.parents]
        self.arrays = Compiled([mean, spread, *jacobians])
        self.given = frozenset(v for v in factor.variables - unknowns if v.random)
        self.varies = any(v.random for array in (spread, *jacobians) for v in variables(array))


_conditional = lru_cache(maxsize=256)(_Conditional)
