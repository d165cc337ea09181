"""The prior of Gaussian latents that repeat along a sequence, as one linear-Gaussian chain."""

from typing import NamedTuple

import numpy as np

from .....expressions import Scope, Variable
from .....graph import Graph
from .....lowering import Values
from ....data.dataset import Chunk, repeats
from ....kernels.gaussian_chain.chain import GaussianPosterior
from ...stack import Stack
from ..gaussian.linear_nodes import LinearGaussianNodes


class Dynamics(NamedTuple):
    """The first five fields of a `GaussianChain`."""

    first_mean: np.ndarray
    first_cov: np.ndarray
    transition: np.ndarray
    drift: np.ndarray
    step_cov: np.ndarray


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
            LinearGaussianNodes([f[n] for f in own], stack, self.unknowns, sizes, earlier)
            for n in (0, -1)
        )
        self.given = self._first.given | self._later.given
        self.varies = self._first.varies or self._later.varies

    def dynamics(self, values: Values, chunk: Chunk) -> Dynamics:
        """`values` has the sizes and parameters. The chunk gives any inputs."""
        if not self.given:
            return Dynamics(*self._first.at(values)[1:3], *self._later.at(values)[:3])
        assert chunk.lengths is not None
        first, later = Scope.FIRST.rows(chunk.lengths), Scope.NEXT.rows(chunk.lengths)
        owners = np.repeat(np.arange(chunk.count), chunk.lengths)

        def at(steps: np.ndarray) -> Values:
            rows = {v.key: steps if repeats(v) else owners[steps] for v in self.given}
            return {**values, **{key: chunk.values[key][own] for key, own in rows.items()}}

        # No move leads into a first step, and its inputs may be outside their domain.
        steps = np.arange(len(owners))
        steps[first] = later[0] if len(later) else first
        onward = self._later if len(later) else self._first
        return Dynamics(*self._first.at(at(first))[1:3], *onward.at(at(steps))[:3])

    def covariance(self, scope: Scope, lengths: np.ndarray, q: GaussianPosterior) -> np.ndarray:
        """Of the scope's stack, for each of its rows, or one mean for all if q has only sums."""
        if q.steps is None:
            first, last, total, cross = q.sums[:, None] / max(scope.occurrences(lengths).sum(), 1)
            now = {Scope.FIRST: first, Scope.NEXT: total - first, Scope.STEP: total}[scope]
            before = total - last
        elif scope is Scope.STEP:
            return q.steps[0]
        else:
            rows = scope.rows(lengths)
            (now, cross), before = q.steps[:, rows], q.steps[0, rows - 1]
        if scope is not Scope.NEXT:
            return now
        cross, before = cross[..., self.carried], before[:, self.carried[:, None], self.carried]
        return np.hstack([np.dstack([now, cross]), np.dstack([cross.mT, before])])
