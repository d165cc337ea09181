"""The prior of Gaussian latents that repeat along a sequence, as one linear-Gaussian chain."""

from typing import Any, NamedTuple

import numpy as np

from .....derive.expectations.rules import GaussianRule, covariance, in_canonical_order
from .....expressions import Scope, Variable
from .....graph import Graph
from .....lowering import Values
from ....data.dataset import Chunk, repeats
from ....data.sequences import by_scope
from ....expectations.posterior import ScopePosterior
from ....kernels.gaussian_chain.types import GaussianPosterior
from ...stack import Stack
from ..gaussian.linear_nodes import LinearGaussianNodes


class Dynamics(NamedTuple):
    """The first five arguments of `kalman.smooth`."""

    first_mean: np.ndarray
    first_cov: np.ndarray
    transition: np.ndarray
    drift: np.ndarray
    step_cov: np.ndarray


class ChainPrior:
    """All latents of a step lie in one vector, `stack`."""

    def __init__(self, graph: Graph, sizes: Values) -> None:
        self.graph, self.stack = graph, Stack(graph.latents, sizes)
        self.earlier: dict[Variable, Variable] = {
            node.previous: node for node in graph.latents if node.previous is not None
        }
        self.unknowns = frozenset([*graph.latents, *self.earlier])
        own = [graph.factors_of(node) for node in graph.latents]
        self._first, self._later = (
            LinearGaussianNodes([f[n] for f in own], self.stack, self.unknowns, sizes, self.earlier)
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

        def at(steps: np.ndarray) -> dict[str, Any]:
            rows = {v.key: steps if repeats(v) else owners[steps] for v in self.given}
            return {**values, **{key: chunk.values[key][own] for key, own in rows.items()}}

        # A first step's row is never read, and its inputs may be outside their domain.
        steps = np.arange(len(owners))
        steps[first] = later[0] if len(later) else first
        onward = self._later if len(later) else self._first
        return Dynamics(*self._first.at(at(first))[1:3], *onward.at(at(steps))[:3])

    def q_by_scope(
        self, chunk: Chunk, q: GaussianPosterior, rule: GaussianRule
    ) -> dict[Scope, ScopePosterior]:
        """By scope. Without `q.covs`, each scope gets its mean covariance for all its steps."""
        scoped = by_scope(self.graph, {**chunk.values, **self.stack.split(q.means)}, chunk)
        return {
            scope: ScopePosterior(
                np.ones((1, count)),
                {**values, **self.covariances(scope, count, chunk, q)},
                count,
                rule,
            )
            for scope, (values, count) in scoped.items()
        }

    def covariances(
        self, scope: Scope, count: int, chunk: Chunk, q: GaussianPosterior
    ) -> dict[str, np.ndarray]:
        """The covariance slots of one scope, which occurs `count` times."""
        if scope == Scope.POINT:
            return {}
        if q.covs is None or q.cross is None:
            sums = {Scope.FIRST: q.first_cov_sum, Scope.NEXT: q.cov_sum - q.first_cov_sum}
            parts = sums.get(scope, q.cov_sum), q.cross_sum, q.cov_sum - q.last_cov_sum
            now, cross, before = (part[None, None] / max(count, 1) for part in parts)
        elif scope == Scope.STEP:
            now = cross = before = q.covs[None]
        else:
            assert chunk.lengths is not None
            rows = scope.rows(chunk.lengths)
            now, cross, before = q.covs[None, rows], q.cross[None, rows], q.covs[None, rows - 1]
        matrices = [[now, cross], [cross.mT, before]]
        present = in_canonical_order(*self.unknowns if scope == Scope.NEXT else self.stack.places)
        slots = {}
        for position, u in enumerate(present):
            for v in present[position:]:
                row, column = (self.earlier.get(w, w) for w in (u, v))
                block = matrices[u in self.earlier][v in self.earlier]
                block = block[..., self.stack.places[row], self.stack.places[column]]
                shape = block.shape[:2] + self.stack.shapes[row] + self.stack.shapes[column]
                slots[covariance(u, v).key] = block.reshape(shape)
        return slots
