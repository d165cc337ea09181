"""A Gaussian over many levels, stored by its units: the levels of the largest random effect.

Each term of the log joint reads one unit, so the units are independent given all other entries.
The precision then has the shape of an arrow: a small block for each unit on the diagonal, a border
that joins them to the rest, and the rest. F needs the covariance at those places alone.
"""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from ....derive.expectations.rules import covariance, in_canonical_order
from ....derive.posterior.gaussian import within_units
from ....expressions import Variable
from ....lowering import Values
from ...kernels.linalg import inverse_cholesky, log_det_of_square
from ..stack import Stack

_SPARSE = 0.05  # of the border: with fewer entries that are not 0, sparse products are faster


class Arrow(Stack):
    """A symmetric matrix is one flat array: the units (K, h, h), the border (K h, W), the rest.

    `needed` has the variables that F reads. Where those lack the whole covariance of two nodes,
    F reads it within units alone, and so the pair's arrays have the axes (K, ...).
    """

    def __init__(
        self, nodes: Sequence[Variable], sizes: Values, needed: Collection[Variable]
    ) -> None:
        super().__init__(nodes, sizes)
        self._alike = {(u, v) for u, v in self.pairs if u.axes and u.axes[:1] == v.axes[:1]}
        self.by_unit = {pair for pair in self._alike if covariance(*pair) not in needed}
        entries = self.split(np.arange(self.size))
        self._entries = {node: entries[node.key] for node in nodes}
        groups = [np.zeros((0, 1), dtype=int), *map(self._units_with, nodes)]
        self.units = max(groups, key=np.size)  # (K, h): the entries of each
        self.rest = np.setdiff1d(np.arange(self.size), self.units)
        # For each entry: its row among the units' or the rest's, and whether it is of the rest.
        self._row, self._is_rest = np.zeros(self.size, dtype=int), np.ones(self.size, dtype=bool)
        self._row[self.rest], self._is_rest[self.units] = np.arange(len(self.rest)), False
        self._row[self.units.ravel()] = np.arange(self.units.size)
        parts = [self.units.size * self.units.shape[1], self.units.size * len(self.rest)]
        self._ends = np.cumsum([*parts, len(self.rest) ** 2])
        self._places: dict[tuple[Variable, Variable, bool], np.ndarray] = {}

    def _units_with(self, first: Variable) -> np.ndarray:
        members: list[Variable] = []
        for node in dict.fromkeys([first, *self.places]):
            pairs = (tuple(in_canonical_order(node, other)) for other in (first, node, *members))
            members += [node] if self.by_unit.issuperset(pairs) else []
        arrays = [self._entries[node].reshape(self.shapes[node][0], -1) for node in members]
        return np.hstack(arrays) if first in members else np.zeros((0, 1), dtype=int)

    def position(self, i: np.ndarray, j: np.ndarray) -> np.ndarray:
        """Where the entry (i, j) is stored. Two entries of units must be of the same one."""
        h, width, (a, b) = self.units.shape[1], len(self.rest), (self._row[i], self._row[j])
        border, rest, _ = self._ends
        from_rest = np.where(self._is_rest[j], rest + a * width + b, border + b * width + a)
        from_unit = np.where(self._is_rest[j], border + a * width + b, a * h + b % h)
        return np.where(self._is_rest[i], from_rest, from_unit)

    def _indices(self, u: Variable, v: Variable, by_unit: bool) -> tuple[np.ndarray, np.ndarray]:
        """The two entries in a pair's array, whose axes are the units' if any, u's, and v's."""
        left, right = self._entries[u], self._entries[v]
        of_u, of_v = range(by_unit, left.ndim), range(left.ndim, left.ndim + right.ndim - by_unit)
        return np.expand_dims(left, (*of_v,)), np.expand_dims(right, (*of_u,))

    def _place(self, u: Variable, v: Variable, by_unit: bool) -> np.ndarray:
        if (u, v, by_unit) not in self._places:
            self._places[u, v, by_unit] = self.position(*self._indices(u, v, by_unit))
        return self._places[u, v, by_unit]

    def arrays(self, matrix: np.ndarray) -> list[np.ndarray]:
        """For each of the `pairs`. `matrix` is the inverse of this."""
        return [matrix[..., self._place(*pair, pair in self.by_unit)] for pair in self.pairs]

    def blocks(
        self, matrix: np.ndarray, pairs: Sequence[Sequence[Variable]] | None = None
    ) -> dict[str, Any]:
        found = {}
        for u, v in pairs or self.pairs:
            if (u, v) in self._alike:
                found[within_units(u, v).key] = matrix[..., self._place(u, v, True)]
            if (u, v) not in self.by_unit:
                found[covariance(u, v).key] = matrix[..., self._place(u, v, False)]
        return found

    def matrix(self, pairs: Sequence[Sequence[Variable]], arrays: Sequence[Any]) -> np.ndarray:
        """An array that lacks one axis of its pair's is that within units."""
        total = np.zeros(self._ends[-1])
        for (u, v, *_), array in zip(pairs, arrays, strict=True):
            by_unit = np.ndim(array) - 2 < len(u.axes + v.axes)
            total[self._place(u, v, by_unit)] += array[0, 0]
            sides = self._is_rest[[self.places[u].start, self.places[v].start]]
            if u != v and sides[0] == sides[1]:  # the border is stored once, and all else twice
                total[self.position(*self._indices(u, v, by_unit)[::-1])] += array[0, 0]
        return total[None, None]

    def identity(self) -> np.ndarray:
        total = np.zeros(self._ends[-1])
        total[self.position(*[np.arange(self.size)] * 2)] = 1
        return total

    def from_dense(self, matrix: np.ndarray) -> np.ndarray:
        """The arrow of a matrix (1, 1, size, size)."""
        dense, units, rest = matrix[0, 0], self.units, self.rest
        parts = dense[units[:, :, None], units[:, None]], dense[np.r_[units.ravel(), rest]][:, rest]
        return np.concatenate(parts, axis=None)[None, None]

    def _parts(self, matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The units (K, h, h), the border (K, h, W) and the rest (W, W)."""
        (k, h), w = self.units.shape, len(self.rest)
        units, border, rest = np.split(matrix.ravel(), self._ends[:2])
        return units.reshape(k, h, h), border.reshape(k, h, w), rest.reshape(w, w)

    def _eliminated(self, precision: np.ndarray) -> tuple[np.ndarray, Any, np.ndarray, np.ndarray]:
        """The units' `inverse_cholesky`, the border, minus the slopes of the units' means in the
        rest (K h, W), and the `inverse_cholesky` of the rest's marginal precision."""
        from scipy.sparse import csr_array

        units, border, rest = self._parts(precision)
        roots, shape = inverse_cholesky(units, strict=False), (self.units.size, len(rest))
        pulls, flat = (roots.mT @ roots @ border).reshape(shape), border.reshape(shape)
        flat = csr_array(flat) if np.count_nonzero(flat) < _SPARSE * flat.size else flat
        schur = rest - flat.T @ pulls
        return roots, flat, pulls, inverse_cholesky(schur, strict=False) if len(rest) else schur

    def solve(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[Any, Any, Any]:
        roots, border, pulls, root = self._eliminated(precision)
        own, rest, shift = roots.mT @ roots, root.T @ root, np.zeros(self.size)
        of_units = gradient[0, self.units]
        shift[self.rest] = rest @ (gradient[0, self.rest] - of_units.ravel() @ pulls)
        moved = (pulls @ shift[self.rest]).reshape(self.units.shape)
        shift[self.units] = (own @ of_units[..., None])[..., 0] - moved
        cross = -own @ (border @ rest).reshape(*self.units.shape, len(rest))
        units = own - cross @ pulls.reshape(cross.shape).mT
        log_det = log_det_of_square(roots).sum() + log_det_of_square(root)
        cov = np.concatenate([units.ravel(), cross.ravel(), rest.ravel()])
        return shift[None], cov[None], np.array([log_det])

    def times(self, matrix: np.ndarray, vector: np.ndarray) -> np.ndarray:
        """The product with a vector (1, size)."""
        (units, border, rest), found = self._parts(matrix), np.empty(self.size)
        of_units, of_rest = vector[0, self.units], vector[0, self.rest]
        found[self.units] = (units @ of_units[..., None])[..., 0] + border @ of_rest
        found[self.rest] = np.tensordot(of_units, border) + rest @ of_rest
        return found[None]

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        border = slice(*self._ends[:2])
        return np.vecdot(first, second) + np.vecdot(first[:, border], second[:, border])

    def coloured(self, precision: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Draws (R, size) with the mean 0, from standard normal ones."""
        roots, _, pulls, root = self._eliminated(precision)
        draws = np.empty(noise.shape)
        draws[:, self.rest] = noise[:, self.rest] @ root
        own = np.einsum("kji,rkj->rki", roots, noise[:, self.units])
        draws[:, self.units] = own - (draws[:, self.rest] @ pulls.T).reshape(own.shape)
        return draws

    def whole(self, precision: np.ndarray, u: Variable, v: Variable) -> np.ndarray:
        """The covariance of two nodes, also between their units."""
        from scipy.sparse import csr_array

        roots, _, pulls, root = self._eliminated(precision)
        loadings = np.empty((self.size, len(root)))
        loadings[self.rest], loadings[self.units.ravel()] = root.T, -pulls @ root.T
        i, j = np.broadcast_arrays(self.units[:, :, None], self.units[:, None])
        own = csr_array(((roots.mT @ roots).ravel(), (i.ravel(), j.ravel())), (self.size,) * 2)
        left, right = self.places[u], self.places[v]
        found = loadings[left] @ loadings[right].T + own[left, right].toarray()
        return found.reshape(1, 1, *self.shapes[u], *self.shapes[v])
