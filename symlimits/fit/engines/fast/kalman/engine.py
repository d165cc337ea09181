"""The exact posterior of Gaussian chains whose observations are Gaussian sites."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .....derive.expectations.rules import GaussianRule
from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope
from .....graph import Node
from .....lowering import Values, compiled
from ....data.dataset import Chunk
from ....data.sequences import by_scope
from ....expectations.posterior import Posterior, chunk_sums
from ....kernels.gaussian_chain.kalman import smooth
from ....kernels.gaussian_chain.types import GaussianPosterior
from ...base import ChunkState, Context, Engine, Setting
from ...stack import widest
from ..gaussian.partly_seen import Conditioned, PartlySeen
from ..quadratic import quadratic
from .chain_prior import ChainPrior, Dynamics
from .two_moments import TwoMoments

_CHUNK_ENTRIES = 2**20


class SmoothedChunk(NamedTuple):
    q: GaussianPosterior
    dynamics: Dynamics
    conditioned: Conditioned | None


class Kalman(Engine[None]):
    """The latents of a step are one state. Each observed node adds a site on it."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes = self.graph, setting.constants
        self.prior = ChainPrior(graph, sizes)
        self.partly = PartlySeen(setting, [], graph.latents) if setting.summary.filled else None
        apart = self.partly.factors if self.partly else []
        observed = [f for f in graph.factors if f.node.observed and f not in apart]
        self.sites = quadratic(tuple(observed), frozenset(graph.latents))
        self.log_densities = {
            scope: compiled(sp.Add(*(f.log_density for f in observed if f.scope == scope)))
            for scope in dict.fromkeys(factor.scope for factor in observed)
        }
        self.rule = GaussianRule(self.prior.unknowns | frozenset(setting.summary.filled))
        weighted = setting.summary.dataset.weights is not None
        self.per_step = bool(weighted or self.partly or self.prior.varies or self.sites.varying)
        self.two_moments = None if self.per_step else TwoMoments.of(setting, self.prior)
        self.state_size, self.smoother = self.prior.stack.size, self
        width = self.state_size + widest(graph, sizes)
        self.chunk_size = max(1, _CHUNK_ENTRIES // width ** (2 if self.per_step else 1))

    def smoothed(self, chunk: Chunk, values: Values, per_step: bool) -> SmoothedChunk:
        """`per_step` asks for the covariance of each step."""
        assert chunk.lengths is not None
        stack, steps, conditioned = self.prior.stack, int(chunk.lengths.sum()), None
        data, _ = by_scope(self.graph, chunk.values, chunk, [Scope.STEP]).get(Scope.STEP, ({}, 0))
        at_zero = {**values, **data, **stack.split(np.zeros((1, 1, stack.size)))}
        precision, shift = self.sites.precision(stack, at_zero), self.sites.gradient(stack, at_zero)
        if self.partly:
            conditioned = self.partly.given(at_zero, steps)
            more_precision, more_shift = conditioned.site()
            precision, shift = precision + more_precision, shift + more_shift
        dynamics = self.prior.dynamics(values, chunk)
        q = smooth(
            *dynamics,
            precision[0, 0] if precision.shape[1] == 1 else precision[0],
            np.broadcast_to(shift[0], (steps, stack.size)),
            chunk.lengths,
            per_step=per_step,
        )
        return SmoothedChunk(q, dynamics, conditioned)

    def initial_state(self, chunk: Chunk, values: Values, node: Node) -> tuple[Any, Any]:
        assert chunk.lengths is not None
        alike = not self.per_step and np.ptp(chunk.lengths) == 0
        q, dynamics, _ = self.smoothed(chunk, values, not alike)
        first, place = Scope.FIRST.rows(chunk.lengths), self.prior.stack.places[node]
        covs = q.first_cov_sum[None] / chunk.count if q.covs is None else q.covs[first]
        return (q.means[first] - dynamics.first_mean)[:, place], covs[:, place, place]

    def step_noise(self, chunk: Chunk, values: Values, node: Node) -> np.ndarray:
        place = self.prior.stack.places[node]
        noise = self.prior.dynamics(values, chunk).step_cov[..., place, place]
        return noise.reshape(-1, *noise.shape[-2:]).mean(0)

    def infer(self, chunk: Chunk, context: Context[None], state: ChunkState) -> Posterior:
        assert chunk.lengths is not None
        values, per_step = context.values, context.detailed or self.per_step
        if self.two_moments and not per_step:
            return self.two_moments.infer(chunk, values, state)
        q, _, conditioned = self.smoothed(chunk, values, per_step)
        q_by_scope = self.prior.q_by_scope(chunk, q, self.rule)
        terms = [
            (log_density({**values, **q_by_scope[scope].values})[0], scope)
            for scope, log_density in self.log_densities.items()
        ]
        if self.partly and conditioned:
            assert q.covs is not None
            seen_density, means = conditioned.at(q.means[None])
            steps = q_by_scope[Scope.STEP]
            steps.values.update(self.partly.slots(means, conditioned.joint_cov(q.covs[None])))
            q_by_scope[Scope.STEP] = replace(steps, unseen_entropy=conditioned.unseen_entropy)
            terms.append((seen_density, Scope.STEP))
        if q.log_ratios is None:
            return Posterior(q_by_scope, q.log_ratio + sum(rows.sum() for rows, _ in terms))
        evidence = q.log_ratios + sum(chunk_sums(*term, chunk.lengths) for term in terms)
        return Posterior(q_by_scope, evidence.sum(), per_point=evidence)
