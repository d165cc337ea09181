"""The prior of Gaussian latents that repeat along a sequence, as one linear-Gaussian chain."""

from itertools import product

import numpy as np

from .....expressions import Scope, Variable
from .....graph import Graph
from .....lowering import Values
from ....data.dataset import Chunk, repeats
from ....kernels.gaussian_chain.chain import GaussianChain, GaussianPosterior
from ...stack import Stack
from ..gaussian.linear_nodes import LinearGaussianNodes


class ChainPrior:
    """All latents of a step lie in one vector, `stack`.

    `stacks` has the latents that each scope sees. A move also sees the `carried` entries of the
    step before it.
    """

    def __init__(self, graph: Graph, sizes: Values) -> None:
        self.stack = stack = Stack(graph.latents, sizes)
        earlier: dict[Variable, Variable] = {n.previous: n for n in graph.latents if n.previous}
        self.unknowns = frozenset([*graph.latents, *earlier])
        of_move = Stack([*graph.latents, *earlier], sizes)
        self.stacks = {Scope.FIRST: stack, Scope.NEXT: of_move, Scope.STEP: stack}
        self.carried = np.r_[:0, *(stack.places[node] for node in earlier.values())]
        own = [graph.factors_of(node) for node in graph.latents]
        self._first, self._later = (
            LinearGaussianNodes([f[n] for f in own], list(earlier), self.unknowns, sizes)
            for n in (0, -1)
        )
        self.given = self._first.given | self._later.given
        self.varies = self._first.varies or self._later.varies

    def chain(
        self, values: Values, chunk: Chunk, site: np.ndarray, shift: np.ndarray
    ) -> GaussianChain:
        """With sites of precision (1, steps or 1, H, H) and shift (steps, H).

        `values` has the sizes and the parameters, and the chunk any inputs.
        """
        assert chunk.lengths is not None
        at_first, at_later, onward = dict(values), dict(values), self._later
        if self.given:
            first, later = Scope.FIRST.rows(chunk.lengths), Scope.NEXT.rows(chunk.lengths)
            owners, steps = np.repeat(np.arange(chunk.count), chunk.lengths), np.arange(len(shift))
            # No move leads into a first step, and its inputs may be outside their domain.
            steps[first], onward = (later[0], onward) if len(later) else (first, self._first)
            for v, (known, rows) in product(self.given, [(at_first, first), (at_later, steps)]):
                known[v.key] = chunk.values[v.key][rows if repeats(v) else owners[rows]][None]
        start, move = self._first.at(at_first), onward.at(at_later)
        transition = np.zeros((*move.matrix.shape[:-1], self.stack.size))
        transition[..., self.carried] = move.matrix
        arrays = start.offset, start.cov, transition, move.offset, move.cov, site
        constant_or_by_row = (a[0, 0] if a.shape[1] == 1 else a[0] for a in arrays)
        return GaussianChain._make([*constant_or_by_row, shift, chunk.lengths])

    def covariance(self, scope: Scope, lengths: np.ndarray, q: GaussianPosterior) -> np.ndarray:
        """Of the scope's stack, for each of its rows, or one mean for all if q has only sums."""
        if q.steps is None:
            return self.of_sums(scope, q.sums)[None] / max(scope.occurrences(lengths).sum(), 1)
        (covs, cross), rows = q.steps, slice(None) if scope is Scope.STEP else scope.rows(lengths)
        if scope is not Scope.NEXT:
            return covs[rows]
        return self.of_move(covs[rows], cross[rows], covs[scope.rows(lengths) - 1])

    def of_sums(self, scope: Scope, sums: np.ndarray) -> np.ndarray:
        """The covariance of the scope's stack, summed over its rows."""
        first, last, total, cross = sums
        if scope is Scope.NEXT:
            return self.of_move(total - first, cross, total - last)
        return first if scope is Scope.FIRST else total

    def of_move(self, now: np.ndarray, cross: np.ndarray, before: np.ndarray) -> np.ndarray:
        """The matrix over a move's stack, from its blocks (..., H, H) over two whole steps."""
        cross = cross.take(self.carried, -1)
        before = before.take(self.carried, -1).take(self.carried, -2)
        rows = np.concatenate([now, cross], -1), np.concatenate([cross.mT, before], -1)
        return np.concatenate(rows, -2)
