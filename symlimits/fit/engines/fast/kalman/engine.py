"""The exact posterior of Gaussian chains whose observations are Gaussian sites."""

from dataclasses import replace

import numpy as np
import sympy as sp

from .....derive.expectations.rules import GaussianRule
from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope
from .....graph import Node
from .....lowering import Values, compiled
from ....data.dataset import Chunk
from ....data.sequences import by_scope
from ....expectations.posterior import Posterior, ScopePosterior, chunk_sums
from ....kernels.gaussian_chain.chain import GaussianChain
from ....kernels.gaussian_chain.kalman import smooth
from ...base import ChunkState, Context, Engine, Setting
from ...stack import widest
from ..gaussian.partly_seen import GivenSeen, PartlySeen
from ..quadratic import quadratic
from .chain_prior import ChainPrior
from .two_moments import TwoMoments

_CHUNK_ENTRIES = 2**20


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
        self.per_step = bool(self.partly or self.prior.varies or self.sites.varying)
        self.two_moments = None if self.per_step else TwoMoments.of(setting, self.prior)
        self.state_size, self.smoother = self.prior.stack.size, self
        width = self.state_size + widest(graph, sizes)
        has_covs = self.per_step or setting.summary.dataset.weights is not None
        self.chunk_size = max(1, _CHUNK_ENTRIES // width ** (2 if has_covs else 1))

    def _chain(self, chunk: Chunk, values: Values) -> tuple[GaussianChain, GivenSeen | None]:
        """The chunk as the smoother takes it, and the law of any missing entries."""
        assert chunk.lengths is not None
        stack, steps, conditioned = self.prior.stack, int(chunk.lengths.sum()), None
        data, _ = by_scope(self.graph, chunk.values, chunk, [Scope.STEP]).get(Scope.STEP, ({}, 0))
        at_zero = {**values, **data, **stack.split(np.zeros((1, 1, stack.size)))}
        precision, shift = self.sites.precision(stack, at_zero), self.sites.gradient(stack, at_zero)
        if self.partly:
            conditioned = self.partly.given(at_zero, steps)
            more_precision, more_shift = conditioned.site()
            precision, shift = precision + more_precision, shift + more_shift
        shift = np.broadcast_to(shift[0], (steps, stack.size))
        return self.prior.chain(values, chunk, precision, shift), conditioned

    def initial_state(
        self, chunk: Chunk, values: Values, node: Node
    ) -> tuple[np.ndarray, np.ndarray]:
        chain, place = self._chain(chunk, values)[0], self.prior.stack.places[node]
        q = smooth(chain, per_step=self.per_step or np.ptp(chain.lengths) > 0)
        covs = self.prior.covariance(Scope.FIRST, chain.lengths, q)
        return (q.means[chain.starts] - chain.first_mean)[:, place], covs[:, place, place]

    def step_noise(self, chunk: Chunk, values: Values, node: Node) -> np.ndarray:
        place = self.prior.stack.places[node]
        noise = self._chain(chunk, values)[0].step_cov[..., place, place]
        return noise.reshape(-1, *noise.shape[-2:]).mean(0)

    def infer(self, chunk: Chunk, context: Context[None], state: ChunkState) -> Posterior:
        values, per_step = context.values, context.detailed or self.per_step
        if self.two_moments and not per_step:
            return self.two_moments.infer(chunk, values, state)
        chain, conditioned = self._chain(chunk, values)
        # Weights would change the mean covariance of sequences that differ in length.
        per_step = per_step or (chunk.weights is not None and np.ptp(chain.lengths) > 0)
        q, q_by_scope = smooth(chain, per_step), {}
        scoped = by_scope(self.graph, chunk.values | self.prior.stack.split(q.means), chunk)
        for scope, (arrays, count) in scoped.items():
            if stack := self.prior.stacks.get(scope):
                arrays |= stack.blocks(self.prior.covariance(scope, chain.lengths, q)[None])
            q_by_scope[scope] = ScopePosterior(np.ones((1, count)), arrays, count, self.rule)
        terms = [
            (log_density({**values, **q_by_scope[scope].values})[0], scope)
            for scope, log_density in self.log_densities.items()
        ]
        if self.partly and conditioned:
            assert q.steps is not None
            steps = q_by_scope[Scope.STEP]
            steps.values.update(self.partly.slots(conditioned, q.means[None], q.steps[:1]))
            q_by_scope[Scope.STEP] = replace(steps, unseen_entropy=conditioned.unseen_entropy)
            terms.append((conditioned.log_density(q.means[None]), Scope.STEP))
        evidence = q.log_ratios + sum(chunk_sums(*term, chain.lengths) for term in terms)
        return Posterior(q_by_scope, evidence.sum(), per_point=evidence)
