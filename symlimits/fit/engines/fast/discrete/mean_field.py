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
from ....kernels.bits.logistic_means import mean_logits
from ....m_step.groups import regressors
from ...base import ChunkState, Context, Engine, Setting
from ...stack import Stack, latent_names
from .bound_tangent import WithTangent, slots_of_tangent, tangent
from .independent_bits import AffineInBits, IndependentBitsRule, logistic_slots

_CHUNK_ENTRIES, _FEWEST_POINTS = 2**16, 128  # of one array over points and units
_DERIVED_ENTRIES = 2**19  # of one over bits too, where the derived bound serves the M-step
_SWEEPS, _MOST_SWEEPS, _FIRST_ACCURACY = 4, 60, 1e-2

State = tuple[np.ndarray, np.ndarray]  # φ and ξ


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
        bits, units = self.bits.size, self.units.size
        if self._same_logits:
            self.chunk_size = max(_FEWEST_POINTS, _CHUNK_ENTRIES // max(bits, units))
        else:
            self.chunk_size = max(16, _DERIVED_ENTRIES // (bits * units))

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
            before = phi[points]
            phi[points], xi[points], bound[points] = kernel.sweep(
                units.at(points), fields[points], before, xi[points], self.xi is None
            )
            moves[points] = np.abs(phi[points] - before).max(1)
            enough = enough or moves.max() / 10 + self.tol / 10
            if not len(points := points[moves[points] > enough]):
                break
        q_by_scope = self.recall(chunk, context, (phi, xi)).q_by_scope
        (of_roots,) = self._of_roots({**values, **q_by_scope[Scope.POINT].values})
        bound += kernel.binary_entropy(phi).sum(1) + np.ravel(of_roots)
        return Posterior(q_by_scope, bound.sum(), (phi, xi), moves.max(), bound)

    def recall(self, chunk: Chunk, context: Context[None], state: State) -> Posterior:
        (phi, xi), arrays = state, {key: array[None] for key, array in chunk.values.items()}
        arrays |= slots("phi", self.bits, phi[None]) | slots("xi", self.units, xi[None])
        values = {**context.values, **arrays}
        arrays |= logistic_slots(context.statistics, self.bits, values, phi)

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
        values, shape = {**values, **chunk.values}, (chunk.count, self.units.size)
        pairs = [logits(values) for logits in self.logits]
        slopes = np.empty((self.bits.size, max(s.shape[1] for _, s in pairs), self.units.size))
        offsets, weights, observed = np.empty(shape), np.ones(shape), np.zeros(shape)
        bit = np.full(self.units.size, -1)
        for factor, pair in zip(self.bounded, pairs, strict=True):
            node, place = factor.node, self.units.places[factor.node]
            offsets[:, place], slopes[:, :, place] = pair
            if factor.seen is not None:
                weights[:, place] = values[factor.seen.key].reshape(chunk.count, -1)
            if node.observed:
                observed[:, place] = values[node.key].reshape(chunk.count, -1)
            else:
                bit[place] = np.arange(self.bits.size)[self.bits.places[node]]
        fields = np.clip(self.prior(values)[1][..., 0].T, -1e200, 1e200)
        fields = np.broadcast_to(fields, (chunk.count, self.bits.size))
        return kernel.Units(offsets, slopes, weights, observed, bit), fields

    def _start(self, units: kernel.Units, fields: np.ndarray) -> State:
        phi = kernel.sigmoid(fields)
        if self.xi is None:
            return phi, kernel.sigmoid(mean_logits(units.offsets, units.slopes, phi))
        return phi, np.full(units.offsets.shape, float(self.xi))


def slots(letter: str, stack: Stack, vector: np.ndarray) -> dict[str, np.ndarray]:
    arrays = stack.split(vector)
    return {variational(letter, node).key: arrays[node.key] for node in stack.places}


@lru_cache(maxsize=128)
def _mean_bound(factors: tuple[Factor, ...], xi: sp.Expr | None) -> sp.Expr:
    return Expect(bounds.energy_bound(factors, xi))
