"""A mixture whose components are shared latents, as in a variational Gaussian mixture.

The mean of the log joint under the shared q has the natural form of a plain mixture, with other
coefficients. So one pass gives each state's sums of the features, and the shared update, F and the
statistics all follow from those. No q is kept for single points.
"""

import operator
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .....derive.expectations.products import ProductRule
from .....derive.expectations.rules import resolved
from .....derive.posterior.blocks import Block
from .....derive.posterior.plan import Plan
from .....expressions import Expect, Scope, Tensor, open_array
from .....lowering import Compiled, Values, compiled
from ....data.dataset import Chunk, Dataset
from ....expectations.posterior import SHARED_Q, Posterior, ReaderOfSums, ScopePosterior, SharedQ
from ...base import Setting, StepHints, Unsuited, require_all_seen, require_independent_points
from ...general.frame import ENTROPY, Arrays, Terms, with_axes
from ...general.shared import NO_DATA, WithShared
from ...stack import widest
from .natural_form import NaturalForm
from .states import MANY_STATES, count_states, normalise, state_table

_CHUNK_ENTRIES, _PLAIN_ENTRIES = 2**20, 2**19


class _Context(NamedTuple):
    values: Values
    slots: Arrays  # of the shared q, as a data point sees them
    coefficients: np.ndarray | None
    shared: ScopePosterior
    share: float  # of the shared latents' terms of F, for each point


class SharedMixture(WithShared):
    """A chunk's state is its sums. Posteriors about each point come from the derived step."""

    def __init__(self, setting: Setting, plan: Plan, request: Any) -> None:
        graph, sizes, summary = setting.graph, setting.constants, setting.summary
        require_independent_points(graph)
        require_all_seen(setting)
        local = [block for block in plan.blocks if block.level is not Scope.SHARED]
        shared = [
            b for b in plan.blocks if b not in local and isinstance(b, Block) and not b.states
        ]
        if (
            len(local) != 1
            or plan.is_exact
            or len(shared) + 1 < len(plan.blocks)
            or plan.bounded
            or summary.censored
        ):
            raise Unsuited("q is not one block for each point, and closed forms for the rest")
        if not isinstance(local[0], Block) or local[0].unit or local[0].finite != local[0].nodes:
            raise Unsuited("the latents of a point are not enumerated together")
        self._count = count_states(graph, local[0].nodes, sizes)
        if self._count > MANY_STATES:
            raise Unsuited("a point has too many states")
        self._states, rule = state_table(graph, local[0].nodes, sizes), ProductRule(tuple(shared))
        factors = [factor for factor in graph.factors if factor.scope is Scope.POINT]
        log_joint = sp.Add(*(plan.unknowns.log_density(factor).bound for factor in factors))
        updates = [
            [_mean(array) for array in arrays.values()]
            for block in shared
            for source, arrays in block.terms.items()
            if source.scope is Scope.POINT
        ]
        wanted = [*setting.plan.moments.definitions(Scope.POINT), *sum(updates, [])]
        sample = summary.sample.values
        form = NaturalForm.of(log_joint, wanted, self._count, summary, sample, sizes, rule)
        if form is None:
            raise Unsuited("the log joint has no natural form")
        super().__init__(setting, plan, request)
        self._form, self._log_joint = form, compiled(rule.mean_of(log_joint))
        # At the start the shared latents are single values.
        at_start = sp.Add(*(factor.log_density for factor in factors))
        self._start_form = NaturalForm.of(at_start, (), self._count, summary, sample, sizes)
        self._at_start = compiled(at_start)
        terms = [t for runner in self.shared for t in runner.terms_of(Scope.POINT)]
        self._updates = {
            own: Compiled([resolved(array, form.rule) for array in arrays])
            for own, arrays in zip(terms, updates, strict=True)
        }
        self._plain_size = max(1, _PLAIN_ENTRIES // (self._count * widest(graph, sizes)))
        self._derived_size = self.chunk_size
        self.chunk_size = max(form.block, _CHUNK_ENTRIES // summary.dataset.width)

    def first_states(self, values: Values, dataset: Dataset, shared: SharedQ) -> Any:
        if shared.arrays is None:
            points = {key: array[None] for key, array in shared.start.items()}
            task = partial(self._begin, {**values, **points})
        else:
            task = partial(self._go_on, self.prepare({**values, SHARED_Q: shared}))
        return dataset.fold(task, max, self.chunk_size)[1]

    def _begin(self, values: Values, chunk: Chunk, state: None) -> tuple[int, np.ndarray]:
        form = self._start_form
        coefficients = form.coefficients({**values, **self._states}) if form else None
        if form is None or coefficients is None:
            return 0, self._sums(self._logits(self._at_start, values, chunk), chunk)[0]
        return 0, self._sums(form.logits(coefficients, chunk.values), chunk)[0]

    def _go_on(self, context: _Context, chunk: Chunk, state: None) -> tuple[int, np.ndarray]:
        return 0, self.infer(chunk, context, None).state

    def summed(
        self, values: Values, terms: Terms, scope: Scope, own: Arrays, dataset: Dataset, states: Any
    ) -> list[np.ndarray]:
        sums = dataset.fold(_kept, operator.add, self.chunk_size, states)[0]
        frame = self._frame(NO_DATA, super().prepare(values), None, local=False)
        scope_q = self._form.scope_q(sums, self._states, 1.0)
        arrays = self._updates[terms](scope_q.within(frame.seen_by(scope)))
        return [with_axes(a, rank) for a, rank in zip(arrays, terms.ranks, strict=True)]

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        context = super().prepare(values, detailed)
        if detailed or SHARED_Q not in values:
            return context
        frame = self._frame(NO_DATA, context, None, local=False)
        parts = [*(q[ENTROPY] for q in frame.q.values())]
        parts += self._energies[Scope.SHARED](frame.seen_by(Scope.SHARED))
        share = sum(map(np.sum, parts)) / values[self.plan.unknowns.n_points]
        slots, own = (
            {**self.sizes, **frame.arrays(scope, self._extras)}
            for scope in (Scope.POINT, Scope.SHARED)
        )
        return _Context(
            context.values,
            slots,
            self._form.coefficients({**context.values, **slots, **self._states}),
            ScopePosterior(np.ones((1, 1)), own, 1, self.plan.rule, summed=True),
            0.0 if values[SHARED_Q].held else share,
        )

    def with_hints(self, context: Any, hints: StepHints) -> Any:
        return context if isinstance(context, _Context) else super().with_hints(context, hints)

    def points_at_once(self, context: Any) -> int:
        return self.chunk_size if isinstance(context, _Context) else self._derived_size

    def reader_of_sums(self, context: Any) -> ReaderOfSums | None:
        return partial(self._from_sums, context) if isinstance(context, _Context) else None

    def _from_sums(
        self, context: _Context, sums: np.ndarray, count: float
    ) -> dict[Scope, ScopePosterior]:
        return {
            Scope.POINT: self._form.scope_q(sums, {**context.slots, **self._states}, count),
            Scope.SHARED: replace(context.shared, weights=np.full((1, 1), count), count=count),
        }

    def infer(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        if not isinstance(context, _Context):
            return super().infer(chunk, context, None)
        values, slots, coefficients, _, share = context
        if coefficients is None:
            logits = self._logits(self._log_joint, {**values, **slots}, chunk)
            sums, evidence = self._sums(logits, chunk)
        else:
            sums, evidence, _ = self._form.independent_sums(
                coefficients, chunk.values, chunk.weights
            )
        q_by_scope = self._from_sums(context, sums, chunk.total_weight)
        evidence += share
        return Posterior(q_by_scope, evidence.sum(), sums, per_point=evidence, sums=sums)

    def recall(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        return self.infer(chunk, context, None)

    def most_likely(self, chunk: Chunk, context: Any, state: Any) -> dict[str, np.ndarray]:
        return super().most_likely(chunk, context, self.infer(chunk, context, None).state)

    def _logits(self, log_joint: Compiled, values: Values, chunk: Chunk) -> np.ndarray:
        """From the log joint as it is written, where its expanded form would lose accuracy."""
        logits = np.empty((self._count, chunk.count))
        for start in range(0, chunk.count, self._plain_size):
            rows = slice(start, start + self._plain_size)
            data = {key: array[None, rows] for key, array in chunk.values.items()}
            (logits[:, rows],) = log_joint({**values, **self._states, **data})
        return logits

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
