"""Independent bits for networks of sigmoid units, fitted on the lower bound of `derive.bounds`."""

from functools import lru_cache

import numpy as np
import sympy as sp

from .....derive.explicit import bounds
from .....derive.explicit.bounds import variational
from .....derive.posterior.blocks import BeliefNetBlock
from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Expect, Scope, Tensor
from .....graph import Factor
from .....lowering import Values, compiled
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior
from ....kernels.bits import mean_field as kernel
from ....m_step.groups import regressors
from ...base import ChunkState, Context, Engine, Setting
from ...stack import Stack, latent_names
from .bound_tangent import WithTangent, slots_of_tangent, tangent
from .independent_bits import AffineInBits, IndependentBitsRule, logistic_slots

# Of one array over bits, units and points. The derived bound holds more of them.
_CHUNK_ENTRIES, _DERIVED_ENTRIES = 3 * 2**19, 2**19
_SWEEPS, _MOST_SWEEPS, _FIRST_ACCURACY = 4, 60, 1e-2

State = tuple[np.ndarray, np.ndarray]  # φ (bits, points) and ξ (units, points)


class MeanField(Engine[None]):
    """F is the bound. Q and Q̄ are the true means under q, so F ≤ Q + H(q)."""

    tol = 1e-5
    is_cheap = True

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes = self.graph, setting.constants
        (block,) = plan.blocks
        assert isinstance(block, BeliefNetBlock)
        self.xi = block.xi  # if None, it is optimised for each point and unit
        self.bits = Stack(graph.latents, sizes)
        self.bounded = [f for f in graph.factors if bounds.has_latent_parents(f)]
        self.units = Stack([factor.node for factor in self.bounded], sizes)
        self.logits = [
            AffineInBits(Tensor(f.whole.arguments[0], *f.whole.indices), self.bits, sizes)
            for f in self.bounded
        ]
        roots = [factor.log_density for factor in graph.factors if factor not in self.bounded]
        self.prior = AffineInBits(sp.Add(*roots), self.bits, sizes)
        self._of_roots = compiled(bounds.at_means(sp.Add(*roots)))
        self._same_logits = not any(regressors(graph, factor) for factor in self.bounded)
        # The M-step raises the bound, so only Q and Q̄ need the means of softplus and σ.
        self.deferred = frozenset(s for s in setting.plan.moments.statistics if s.is_open)
        xi = "a free ξ for each unit" if self.xi is None else f"ξ = {self.xi}"
        self.description = (
            f"q is a product over the bits of {latent_names(graph)}, and F a lower bound with {xi}."
        )
        entries = _CHUNK_ENTRIES if self._same_logits else _DERIVED_ENTRIES
        self.chunk_size = max(16, entries // (self.bits.size * self.units.size))

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        if not (bounded := [factor for factor in factors if factor in self.bounded]):
            return None
        if not self._same_logits:
            return _mean_bound(tuple(factors), self.xi)
        roots = tuple(factor for factor in factors if factor not in bounded)
        return sp.Add(_mean_bound(roots, self.xi), *map(tangent, bounded))

    def infer(self, chunk: Chunk, context: Context[None], state: State | None) -> Posterior:
        values, accuracy = context.values, context.hints.accuracy
        units, fields = self.numbers(chunk, values)
        phi, xi = map(np.copy, state or self._start(units, fields))
        points, (moves, bound) = np.arange(chunk.count), np.zeros((2, chunk.count))
        enough = self.tol / 10 if accuracy <= self.tol else None if state else _FIRST_ACCURACY
        for _ in range(_MOST_SWEEPS if enough else _SWEEPS if accuracy < np.inf else 1):
            odds, old_phi, old_xi = (array.take(points, 1) for array in (fields, phi, xi))
            found = kernel.sweep(units.at(points), odds, old_phi, old_xi, self.xi is None)
            phi[:, points], xi[:, points], bound[points] = found
            moves[points] = np.abs(found[0] - old_phi).max(0)
            enough = enough or moves.max() / 10 + self.tol / 10
            if not len(points := points[moves[points] > enough]):
                break
        q_by_scope = self.recall(chunk, context, (phi, xi)).q_by_scope
        (of_roots,) = self._of_roots({**values, **q_by_scope[Scope.POINT].values})
        bound += kernel.binary_entropy(phi).sum(0) + np.ravel(of_roots)
        return Posterior(q_by_scope, bound.sum(), (phi, xi), moves.max(), bound)

    def recall(self, chunk: Chunk, context: Context[None], state: State) -> Posterior:
        (phi, xi), arrays = state, {key: array[None] for key, array in chunk.values.items()}
        arrays |= slots("phi", self.bits, phi.T[None]) | slots("xi", self.units, xi.T[None])
        values = {**context.values, **arrays}
        arrays |= logistic_slots(context.statistics, self.bits, values, phi.T)

        def tangent_at(values: Values, shares: np.ndarray) -> Values:
            units = self.numbers(chunk, values)[0]
            return slots_of_tangent(units, phi, xi, shares, self.units, self.bits)

        weights, rule = np.ones((1, chunk.count)), IndependentBitsRule()
        scope_q = WithTangent(weights, arrays, chunk.count, rule, lay=tangent_at)
        return Posterior({Scope.POINT: scope_q}, np.nan, state)

    def most_likely(
        self, chunk: Chunk, context: Context[None], state: ChunkState
    ) -> dict[str, np.ndarray]:
        marginals = self.marginals(self.infer(chunk, context, state))
        return {name: 1.0 * (marginal.probs > 0.5) for name, marginal in marginals.items()}

    def numbers(self, chunk: Chunk, values: Values) -> tuple[kernel.Units, np.ndarray]:
        """The units, and the log odds of the bits that have no latent parents."""
        values, shape = {**values, **chunk.values}, (self.units.size, chunk.count)
        pairs = [logits(values) for logits in self.logits]
        slopes = np.empty((self.bits.size, self.units.size, max(s.shape[1] for _, s in pairs)))
        offsets, weights, observed = np.empty(shape), np.ones(shape), np.zeros(shape)
        bit = np.full(self.units.size, -1)
        for factor, pair in zip(self.bounded, pairs, strict=True):
            node, place = factor.node, self.units.places[factor.node]
            offsets[place], slopes[:, place] = (array.mT for array in pair)
            if factor.seen is not None:
                weights[place] = values[factor.seen.key].reshape(chunk.count, -1).T
            if node.observed:
                observed[place] = values[node.key].reshape(chunk.count, -1).T
            else:
                bit[place] = np.arange(self.bits.size)[self.bits.places[node]]
        fields = np.clip(self.prior(values)[1][..., 0], -1e200, 1e200)
        fields = np.broadcast_to(fields, (self.bits.size, chunk.count))
        return kernel.Units(offsets, slopes, weights, observed, bit), fields

    def _start(self, units: kernel.Units, fields: np.ndarray) -> State:
        phi = kernel.sigmoid(fields)
        if self.xi is None:
            return phi, kernel.sigmoid(units.offsets + kernel.mean_shift(units.slopes, phi))
        return phi, np.full(units.offsets.shape, float(self.xi))


def slots(letter: str, stack: Stack, vector: np.ndarray) -> dict[str, np.ndarray]:
    arrays = stack.split(vector)
    return {variational(letter, node).key: arrays[node.key] for node in stack.places}


@lru_cache(maxsize=128)
def _mean_bound(factors: tuple[Factor, ...], xi: sp.Expr | None) -> sp.Expr:
    return Expect(bounds.energy_bound(factors, xi))
