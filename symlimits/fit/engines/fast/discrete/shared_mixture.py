"""A mixture whose components are shared latents, as in a variational Gaussian mixture.

The mean of the log joint under the shared q has the natural form of a plain mixture, with other
coefficients. So one pass gives each state's sums of the features, and the shared update, F and the
statistics all follow from those. No q is kept for single points.
"""

import operator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import sympy as sp

from .....derive.expectations.products import ProductRule
from .....derive.expectations.rules import resolved
from .....derive.posterior.free_form import FreeFormBlock
from .....derive.posterior.plan import PosteriorPlan
from .....derive.program import program_for
from .....expressions import Expect, Scope, Tensor, open_array
from .....lowering import Compiled, Values
from ....data.dataset import Chunk, Dataset
from ....expectations.posterior import SHARED_Q, Posterior, ScopePosterior
from ...base import ChunkState, Context, Setting, Unsuited
from ...general.frame import ENTROPY, Arrays, CompiledSum, with_axes
from ...general.shared import NO_DATA, WithShared
from ...states import normalise, state_table
from .natural_form import NaturalForm

_CHUNK_ENTRIES = 2**20


class _SharedMeans(NamedTuple):
    """What all points need of the shared q in one E-step."""

    slots: Arrays  # of the shared q, as a data point sees them, and of the point's states
    coefficients: np.ndarray | None
    shared: Arrays  # of the shared q, as the shared scope sees them
    share: float  # of the shared latents' terms of F, for each point


class SharedMixture(WithShared[_SharedMeans]):
    """A chunk's state is its sums. Posteriors about each point come from the general step."""

    beginner_type = None
    sums_any_terms = False

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        graph, sizes, summary = setting.graph, setting.constants, setting.summary
        if graph.lengths or not graph.shared or summary.filled or summary.censored:
            raise Unsuited("the data is not complete points under shared latents")
        closed = [b for b in plan.blocks if isinstance(b, FreeFormBlock) and not b.states]
        shared = [block for block in closed if block.level is Scope.SHARED]
        local = [block for block in plan.blocks if block not in shared]
        if len(local) != 1 or plan.is_exact or plan.unknowns.bounded_factors:
            raise Unsuited("q is not one block for each point, and closed forms for the rest")
        (own,) = local
        is_finite = isinstance(own, FreeFormBlock) and not own.unit and own.finite == own.nodes
        if own.level is Scope.SHARED or not is_finite:
            raise Unsuited("the latents of a point are not enumerated together")
        self._count, self._states = state_table(plan.unknowns, own.nodes, sizes)
        program, rule = program_for(plan.unknowns, plan.blocks), ProductRule(tuple(shared))
        factors = [factor for factor in graph.factors if factor.scope is Scope.POINT]
        log_joint = sp.Add(*(plan.unknowns.log_density(factor).bound for factor in factors))
        sums = (statement for block in shared for statement in program.update(block).sums)
        updates = [list(map(_mean, s.arrays.values())) for s in sums if s.scope is Scope.POINT]
        wanted = [*setting.plan.moments.definitions(Scope.POINT), *sum(updates, [])]
        self._form = form = NaturalForm(setting, log_joint, wanted, self._count, rule)
        # At the start the shared latents are single values.
        at_start = sp.Add(*(factor.log_density for factor in factors))
        self._start_form = NaturalForm(setting, at_start, (), self._count)
        super().__init__(setting, plan)
        terms = [t for runner in self.shared for t in runner.sums if t.scope is Scope.POINT]
        self._updates = {
            term: Compiled([resolved(array, form.rule) for array in arrays])
            for term, arrays in zip(terms, updates, strict=True)
        }
        self._general_size = self.chunk_size
        self.chunk_size = max(form.block, _CHUNK_ENTRIES // summary.dataset.width)

    def first_state(self, chunk: Chunk, context: Context[_SharedMeans]) -> ChunkState:
        if context.prepared:
            return self.infer(chunk, context, None).state
        form, values = self._start_form, {**context.values, **self._states}
        return self._sums(form.logits(values, form.coefficients(values), chunk.values), chunk)[0]

    def summed(
        self, values: Values, terms: CompiledSum, own: Arrays, dataset: Dataset, states: ChunkState
    ) -> list[np.ndarray]:
        sums = dataset.fold(_kept, operator.add, self.chunk_size, states)[0]
        frame = self._frame(NO_DATA, self._plain_context(values), None, local=False)
        scope_q = self._form.scope_q(sums, self._states, 1.0)
        arrays = self._updates[terms](scope_q.within(frame.seen_by(Scope.POINT)))
        return [with_axes(a, rank) for a, rank in zip(arrays, terms.ranks, strict=True)]

    def prepare(self, context: Context[_SharedMeans]) -> Context[_SharedMeans]:
        context, values = super().prepare(context), context.values
        if context.detailed or values[SHARED_Q].arrays is None:
            return replace(context, chunk_size=self._general_size)
        frame = self._frame(NO_DATA, context, None, local=False)
        parts = [q[ENTROPY] for q in frame.q.values()]
        parts += self._energies[Scope.SHARED](frame.seen_by(Scope.SHARED))
        share = sum(map(np.sum, parts)) / values[self.plan.unknowns.graph.points_name]
        slots = {**self.sizes, **frame.arrays(Scope.POINT, self._extras), **self._states}
        shared = {**self.sizes, **frame.arrays(Scope.SHARED, self._extras)}
        coefficients = self._form.coefficients({**values, **slots})
        share = 0.0 if values[SHARED_Q].held else share
        return replace(context, prepared=_SharedMeans(slots, coefficients, shared, share))

    def infer(self, chunk: Chunk, context: Context[_SharedMeans], state: ChunkState) -> Posterior:
        if context.prepared is None:
            return super().infer(chunk, context, None)
        (slots, coefficients, shared, share), count = context.prepared, chunk.total_weight
        if coefficients is None:
            logits = self._form.logits({**context.values, **slots}, None, chunk.values)
            sums, evidence = self._sums(logits, chunk)
        else:
            sums, evidence, _ = self._form.independent_sums(coefficients, chunk)
        q_by_scope = {
            Scope.POINT: self._form.scope_q(sums, slots, count),
            Scope.SHARED: ScopePosterior(
                np.full((1, 1), count), shared, count, self.program.rule, True
            ),
        }
        evidence += share
        return Posterior(q_by_scope, evidence.sum(), sums, per_point=evidence)

    def recall(self, chunk: Chunk, context: Context[_SharedMeans], state: ChunkState) -> Posterior:
        return self.infer(chunk, context, None)

    def most_likely(
        self, chunk: Chunk, context: Context[_SharedMeans], state: ChunkState
    ) -> dict[str, np.ndarray]:
        return super().most_likely(chunk, context, self.infer(chunk, context, None).state)

    def _sums(self, logits: np.ndarray, chunk: Chunk) -> tuple[np.ndarray, np.ndarray]:
        """Also gives each point's log evidence."""
        probs, evidence = normalise(logits)
        probs *= 1.0 if chunk.weights is None else chunk.weights
        return self._form.sums(probs, chunk.values), evidence


def _kept(chunk: Chunk, sums: np.ndarray) -> tuple[np.ndarray, None]:
    return sums, None


def _mean(array: sp.Expr) -> sp.Expr:
    indices, entry = array.open() if isinstance(array, Tensor) else open_array(array)
    return Tensor(Expect(entry), *indices)
