"""Quadrature over one Gaussian latent, on nodes that all data points have in common.

The nodes are then the states of a mixture (Bock & Aitkin 1981): where the log joint has a natural
form, an E-step is two matrix products, and the M-step sees only each node's sums of the data.
"""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from .....derive.posterior.free_form import FreeFormBlock
from .....derive.posterior.kinks import kinks
from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope, variables
from .....graph import sized
from .....graph.gaussian_form import gaussian_form
from .....lowering import Values, compiled
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior
from ...base import ChunkState, Context, Setting, Unsuited
from ...general.engine import GeneralEngine
from ..discrete.natural_form import NaturalForm

_SAMPLE_POINTS, _CHUNK_ENTRIES = 200, 2**20
# With more nodes than the first, a grid for each point is cheaper. The second ends a refinement.
_AFFORDABLE_NODES, _MOST_NODES = 600, 5000
# Every other node alone must give the same evidence this nearly. All of them then err by its square
# or less, since the trapezoid rule converges geometrically.
_AGREEMENT, _EDGE_MASS = 5e-5, 1e-10
_MARGIN = 0.2  # by which the sample must do better, so that the other points seldom fail


class _CommonGrid(NamedTuple):
    """Equally spaced, in standard deviations of the prior, and the parameters that they are for."""

    values: Values
    step: float = 0.3
    reach: float = 6.9

    @property
    def positions(self) -> np.ndarray:
        half = math.ceil(self.reach / self.step)
        return self.step * np.arange(-half, half + 1)


class _Integrals(NamedTuple):
    nodes: _CommonGrid
    states: Values
    sums: np.ndarray
    evidence: np.ndarray
    error: float  # 0 if the nodes passed their checks


class CommonNodes(GeneralEngine[_CommonGrid]):
    """The general quadrature takes over where posteriors are too narrow or too far out."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        graph, sizes, summary = setting.graph, setting.constants, setting.summary
        is_plain = not (graph.lengths or graph.shared or summary.filled or summary.censored)
        if plan.name != "quadrature" or not is_plain:
            raise Unsuited("q is no quadrature for each complete data point")
        self._latent, block = graph.latents[0], plan.blocks[0]
        self._shape = sized(self._latent.axes, sizes)
        prior = gaussian_form(graph.factors_of(self._latent)[0])
        if prior is None or len(graph.latents) > 1 or math.prod(self._shape) > 1:
            raise Unsuited("the latents are not one Gaussian number")
        if any(v.random for v in variables(prior.mean) | variables(prior.spread)):
            raise Unsuited("each point has a prior of its own")
        if not isinstance(block, FreeFormBlock) or kinks(block) != []:
            raise Unsuited("the log joint is not smooth")
        wanted, sample = setting.plan.moments.definitions(Scope.POINT), summary.sample
        log_joint = sp.Add(*(factor.log_density for factor in graph.factors))
        self._form = NaturalForm(setting, log_joint, wanted, _AFFORDABLE_NODES // 6)
        super().__init__(setting, plan)
        # On the nodes' sums every statistic is cheap, and a pass of its own would not be.
        self.deferred, self._extras = frozenset(), self._keys_of(setting.plan.moments.statistics)
        self._prior = compiled(prior.mean, prior.spread)
        stride = math.ceil(sample.count / _SAMPLE_POINTS)
        some = {key: array[::stride] for key, array in sample.values.items()}
        self._sample = Chunk(some, len(range(0, sample.count, stride)))
        self._fast_size = max(self._form.block, _CHUNK_ENTRIES // summary.dataset.width)

    def prepare(self, context: Context[_CommonGrid]) -> Context[_CommonGrid]:
        """Prepares the nodes, if a sample of the data shows that they suffice."""
        if not context.detailed:
            first = _CommonGrid(context.values)
            found = self._integrate(first, self._sample, _MARGIN, _AFFORDABLE_NODES)
            if found and not found.error:
                return replace(context, chunk_size=self._fast_size, prepared=found.nodes)
        return super().prepare(context)

    def infer(self, chunk: Chunk, context: Context[_CommonGrid], state: ChunkState) -> Posterior:
        if context.prepared is None:
            return super().infer(chunk, context, state)
        found = self._integrate(context.prepared, chunk, 1.0, _MOST_NODES)
        assert found is not None, "`prepare` has evaluated these nodes"
        scope_q = self._form.scope_q(found.sums, found.states, chunk.count)
        total = found.evidence.sum()
        return Posterior({Scope.POINT: scope_q}, total, per_point=found.evidence, error=found.error)

    def recall(self, chunk: Chunk, context: Context[_CommonGrid], state: ChunkState) -> Posterior:
        recall = super().recall if context.prepared is None else self.infer
        return recall(chunk, context, state)

    def _integrate(
        self, nodes: _CommonGrid, chunk: Chunk, margin: float, most: int
    ) -> _Integrals | None:
        """From these nodes on, with more until every point passes. The last try, if any."""
        mean, variance = (float(np.sum(array)) for array in self._prior(nodes.values))
        found, scale = None, math.sqrt(variance) if variance > 0 else math.nan
        while len(positions := nodes.positions) <= most:
            states = {self._latent.key: (mean + scale * positions).reshape(-1, 1, *self._shape)}
            coefficients = self._form.coefficients({**nodes.values, **states}, len(positions))
            if coefficients is None:
                break
            probes = np.zeros((2, len(positions)))
            probes[0], probes[1, [0, -1]] = (-1.0) ** np.arange(len(positions)), 1.0
            sums, evidence, means = self._form.independent_sums(coefficients, chunk, probes)
            disagreement, edge_mass = np.abs(means)
            coarse = not disagreement.max() < margin * _AGREEMENT
            short = not edge_mass.max() < margin * _EDGE_MASS
            error = float(np.sum(disagreement + edge_mass)) if coarse or short else 0.0
            found = _Integrals(nodes, states, sums, evidence + math.log(scale * nodes.step), error)
            if not (coarse or short):
                break
            nodes = _CommonGrid(nodes.values, nodes.step / 1.25**coarse, nodes.reach * 1.2**short)
        return found
