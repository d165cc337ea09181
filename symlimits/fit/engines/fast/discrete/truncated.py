"""The posterior on each point's best states alone (Lücke & Eggert 2010).

F is the log of the joint summed over the states kept. A state gives way only to a better one, so
F never falls.
"""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from .....derive.posterior.plan import PosteriorPlan
from .....expressions import LogSumExp, Maximum, Product, Scope, free_indices
from .....graph import sized
from .....lowering import Values, compiled
from .....lowering.fit_lowerer import switched
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior, ScopePosterior
from ....kernels.bits.kept_states import (
    Flips,
    Neighbours,
    coupled_neighbours,
    first_states,
    search,
    unpacked,
)
from ...base import Context, Engine, Setting
from ...stack import Stack, latent_names, widest
from ...states import normalise
from .coupled_bits import CoupledBits

KEPT_STATES = 32
_CHUNK_ENTRIES, _BLOCK_ENTRIES = 2**20, 2**17  # of one array over states, points and columns
# A point is searched when its best state changes, and else once in so many E-steps. Now and then
# it starts afresh, since states that were chosen under old parameters can be a trap.
_SEARCH_EVERY, _RESTART_EVERY = 4, 32

State = tuple[np.ndarray, int]  # the states kept, and the number of E-steps so far


class Truncated(Engine[np.ndarray]):
    """Runs a `TruncatedBlock`: it searches for better states by flipping bits."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes = self.graph, setting.constants
        self.bits = Stack(graph.latents, sizes)
        self.count = min(KEPT_STATES, 2**self.bits.size)
        self.description = (
            f"q keeps the best {self.count} states of {latent_names(graph)} for each point."
        )
        log_joint = sp.Add(*(factor.log_density for factor in graph.factors))
        self.log_joint = compiled(log_joint)
        self.form = CoupledBits.of(setting)
        self.width = max(self.bits.size, widest(graph, sizes), _widest_reduction(log_joint, sizes))
        room = _CHUNK_ENTRIES * (1 if self.form is None else 4)  # coupled bits stay packed
        self.chunk_size = max(1, room // (self.count * self.width))

    def prepare(self, context: Context[np.ndarray]) -> Context[np.ndarray]:
        """Prepares the coupling of the bits, where the log joint is quadratic in them."""
        return replace(context, prepared=self.form.coupling(context.values) if self.form else None)

    def infer(self, chunk: Chunk, context: Context[np.ndarray], state: State | None) -> Posterior:
        size = self.bits.size
        thorough = context.hints.accuracy <= self.tol  # then every point is searched
        kept, turn = state or (first_states(chunk.count, self.count, size), 0)
        before, neighbours = self._scores(chunk, context, kept)
        scores = before
        if self.count < 2**size:
            due = (np.arange(chunk.count) + chunk.start + turn) % (_RESTART_EVERY if turn else 1)
            points = np.flatnonzero((due % _SEARCH_EVERY == 0) | (before.argmax(1) > 0) | thorough)
            afresh = due[points] == 0
            for otherwise in (turn // _RESTART_EVERY % 2 == 0,) if turn else (False, True):
                kept, scores = search(kept, scores, size, neighbours, points, afresh, otherwise)
        q_by_scope, evidence = self._q_by_scope(chunk, context, kept, scores)
        # The share of q that has just come in. Scores reached by two routes differ by rounding.
        gain = evidence - normalise(before.T)[1] - 1e-12 * np.abs(evidence)
        unsettled = float(-np.expm1(-max(gain.max(), 0)))
        return Posterior(q_by_scope, evidence.sum(), (kept, turn + 1), unsettled, evidence)

    def recall(self, chunk: Chunk, context: Context[np.ndarray], state: State) -> Posterior:
        scores, _ = self._scores(chunk, context, state[0])
        q_by_scope, evidence = self._q_by_scope(chunk, context, state[0], scores)
        return Posterior(q_by_scope, evidence.sum(), state, per_point=evidence)

    def _scores(
        self, chunk: Chunk, context: Context[np.ndarray], kept: np.ndarray
    ) -> tuple[np.ndarray, Neighbours]:
        """The log joint (points, states), and the function that gives it after single flips."""
        values, coupling, points = context.values, context.prepared, np.arange(chunk.count)
        if coupling is None or self.form is None:
            states = unpacked(kept.swapaxes(0, 1), self.bits.size)
            scores = self._log_joint(chunk, values, points, states).T
            return scores, partial(self._neighbours, chunk, values)
        flips, fields = Flips(kept, self.bits.size), self.form.fields(chunk, values)
        (first,) = self._log_joint(chunk, values, points, flips.first[None])
        at_zero = first - np.vecdot(flips.first, fields + flips.first @ coupling / 2)
        neighbours = partial(coupled_neighbours, at_zero, fields, coupling)
        return first[:, None] + flips.gains(fields, coupling), neighbours

    def _log_joint(
        self, chunk: Chunk, values: Values, points: np.ndarray, states: np.ndarray
    ) -> np.ndarray:
        """(states, points), in blocks that stay in the cache."""
        scores = np.empty(states.shape[:2])
        step = max(1, _BLOCK_ENTRIES // (len(states) * self.width))
        for start in range(0, len(points), step):
            block = slice(start, start + step)
            data = {key: array[None, points[block]] for key, array in chunk.values.items()}
            bits = self.bits.split(states[:, block].astype(float, order="C"))
            (scores[:, block],) = self.log_joint({**values, **data, **bits})
        return np.maximum(scores, -1e300)

    def _neighbours(
        self, chunk: Chunk, values: Values, points: np.ndarray, parents: np.ndarray
    ) -> np.ndarray:
        flips = np.eye(self.bits.size, dtype=np.uint8)[:, None]
        return np.stack([self._log_joint(chunk, values, points, p ^ flips).T for p in parents])

    def _q_by_scope(
        self, chunk: Chunk, context: Context[np.ndarray], kept: np.ndarray, scores: np.ndarray
    ) -> tuple[dict[Scope, ScopePosterior], np.ndarray]:
        weights, evidence = normalise(scores.T)
        if context.prepared is not None and self.form is not None and not context.detailed:
            moments = Flips(kept, self.bits.size).moments(weights.T.copy(), chunk.weights)
            return {Scope.POINT: self.form.scope_q(chunk, *moments)}, evidence
        arrays = {key: array[None] for key, array in chunk.values.items()}
        arrays.update(self.bits.split(unpacked(kept.swapaxes(0, 1), self.bits.size).astype(float)))
        return {Scope.POINT: ScopePosterior(weights, arrays, chunk.count)}, evidence


def _widest_reduction(expr: sp.Expr, sizes: Values) -> int:
    """The entries of the largest array that a maximum or product is taken over."""
    reductions = expr.atoms(Maximum, Product, LogSumExp)
    whole = [each for each in reductions if not (isinstance(each, Maximum) and switched(each))]
    shapes = ([index.size for index in free_indices(reduction.body)] for reduction in whole)
    return max((math.prod(sized(shape, sizes)) for shape in shapes), default=1)
