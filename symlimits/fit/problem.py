"""A network with its data: what engines are chosen for, and the E-step over all chunks."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial, reduce
from typing import Any, NamedTuple

import numpy as np

from ..derive import energy
from ..expressions import Scope
from ..graph import Node
from ..lowering import Statistic, Values, compiled
from ..lowering.runtime.for_fit import inverse
from .data.counted import CountedDataset
from .data.dataset import Chunk, Dataset, Merge
from .diagnostics import Breakdown
from .engines.base import ChunkState, Context, Engine, Setting, StepHints
from .engines.complete_rows import split_by_gaps
from .engines.registry import choose
from .expectations.moments import Moments, SufficientStatistics
from .expectations.posterior import SHARED_Q, Marginal, Posterior, ScopePosteriors, SharedQ
from .kernels.linalg import diagonals
from .parallel.threads import in_order

_EMPTY = 1e-100  # a probability below this is what clipping leaves of 0
_KEPT_ENTRIES = 2**24  # more than this is inferred again, rather than kept, for an M-step
_MOST_SWEEPS = 500

Question = Callable[[Engine, Context, Chunk, ChunkState], Any]


class Pass(NamedTuple):
    """What chunks add up to."""

    measured: SufficientStatistics
    free_energy: float
    unseen_entropy: float
    unsettled: float
    error: float
    q_by_scope: list[ScopePosteriors] | None
    entries: int


class Problem:
    """The engine for a setting, and the data in the form that it works on."""

    def __init__(self, setting: Setting, posterior: Any, engine: Engine | None = None) -> None:
        self.setting, self.plan = setting, setting.plan
        self.engine = engine or choose(setting, posterior)
        self.dataset: Dataset = self.engine.condense(setting.summary.dataset)
        self._log_priors = compiled(*map(energy, self.plan.graph.priors))
        # Posteriors are worth keeping only if an M-step will ask for more than the statistics.
        self._keep = any(statistic.is_open for statistic in self.plan.moments.statistics)
        self._keep |= self.engine.has_open_terms
        deferred, every = self.engine.deferred, self.plan.moments
        self.moments = Moments(set(every.statistics) - deferred) if deferred else every
        self._split = split = split_by_gaps(setting, self.engine)
        self._complete = Problem(split.setting, posterior, split.engine) if split else None

    def e_step(
        self,
        params: Values,
        states: Any = None,
        hints: StepHints | None = None,
        shared: SharedQ | None = None,
    ) -> "Estimate":
        """q and all figures at these parameters. A variational engine goes on from `states`.

        A network with shared latents needs their q, or its start, in `shared`.
        """
        values = {**self.setting.constants, **params}
        engine, moved = self.engine, 0.0
        try:
            if shared is not None and engine.shared_latents is not None:
                update = engine.shared_latents.update_shared
                values[SHARED_Q], states, moved = update(values, self.dataset, shared, states)
            context = engine.context(values, hints)
            total, states = self._pass(values, context, states)
        except np.linalg.LinAlgError:
            raise Breakdown(self._blame("a covariance is singular")) from None
        total = total._replace(unsettled=max(total.unsettled, moved))
        for statistic in self.moments.statistics:
            if not statistic.features:
                mass = total.measured.values[statistic.key]
                total.measured.values[statistic.key] = np.where(mass < _EMPTY, 0.0, mass)
        if not abs(total.free_energy) < 1e150:
            raise Breakdown(self._blame("the likelihood is not finite"))
        log_priors = self._log_priors(values)
        for prior, log_prior in zip(self.plan.graph.priors, log_priors, strict=True):
            if not abs(log_prior) < 1e150:
                name = prior.node.name
                raise Breakdown(f"The prior of {name} has no finite density at its value.")
        values = {**values, **total.measured.values}
        return Estimate(self, dict(params), values, total, context, states, float(sum(log_priors)))

    def _pass(self, values: Any, context: Context, states: Any) -> tuple[Pass, Any]:
        """Over all chunks. Where entries are missing, the complete points may go their own way."""
        moments, engine, split = self.moments, self.engine, self._split
        dataset, merge = split.gappy if split else self.dataset, partial(_merge, moments)
        measure = partial(_measure, moments, values, self._keep and dataset.is_local)
        task = partial(_infer, engine, context, measure)
        total, states = dataset.fold(task, merge, context.chunk_size, states)
        if split and self._complete:
            others, _ = self._complete._pass(values, split.engine.context(values), None)
            measured = split.with_masks(others.measured, values)
            total = merge(total, others._replace(measured=measured))
        return total, states

    def settled(
        self, params: Values, tol: float, states: Any = None, shared: SharedQ | None = None
    ) -> "Estimate":
        """The E-step, repeated until q no longer moves."""
        for _ in range(_MOST_SWEEPS):
            estimate = self.e_step(params, states, StepHints(accuracy=tol), shared)
            if estimate.unsettled <= tol:
                break
            states, shared = estimate.states, estimate.shared
        return estimate

    def _blame(self, what: str) -> str:
        graph = self.plan.graph
        nodes = ", ".join(repr(node.name) for node in graph.observed)
        return (
            f"For node {nodes}, {what} at these values of {', '.join(graph.params)}. Look for "
            "a variance or probability of 0, or an input outside the domain of its argument."
        )


def _infer(
    engine: Engine, context: Context, measure: Callable[[Posterior], Pass], chunk: Chunk, state: Any
) -> tuple[Pass, Any]:
    q = engine.infer(chunk, context, state).weighted(chunk)
    return measure(q), q.state


def _measure(moments: Moments, values: Any, keep: bool, q: Posterior) -> Pass:
    measured = moments.measure(q.q_by_scope, values)
    measured.counts.update({scope: scope_q.count for scope, scope_q in q.q_by_scope.items()})
    arrays = [a for b in q.q_by_scope.values() for a in (b.weights, *b.values.values())] * keep
    kept: list[ScopePosteriors] | None = [q.q_by_scope] if keep else None
    figures = q.free_energy, q.unseen_entropy, q.unsettled, q.error
    return Pass(measured, *figures, kept, sum(map(np.size, arrays)))


def _merge(moments: Moments, first: Pass, second: Pass) -> Pass:
    entries, kept = first.entries + second.entries, None
    if first.q_by_scope is not None and second.q_by_scope is not None and entries <= _KEPT_ENTRIES:
        kept = first.q_by_scope + second.q_by_scope
    return Pass(
        moments.merge(first.measured, second.measured),
        first.free_energy + second.free_energy,
        first.unseen_entropy + second.unseen_entropy,
        max(first.unsettled, second.unsettled),
        first.error + second.error,
        kept,
        entries,
    )


@dataclass(frozen=True)
class Estimate:
    """Parameters, and the E-step at them. `values` adds the sizes and the statistics."""

    problem: Problem
    params: dict[str, Any]
    values: dict[str, Any]
    total: Pass
    context: Context
    states: Any
    log_prior: float  # of the parameters, over the number of points

    @property
    def evidence(self) -> float:
        """The mean log-likelihood, or the bound on it that q gives."""
        return float(self.total.free_energy / self.problem.dataset.total_weight)

    @property
    def free_energy(self) -> float:
        """What EM raises."""
        return self.evidence + self.log_prior

    @property
    def unseen_entropy(self) -> float:
        return self.total.unseen_entropy / self.problem.dataset.total_weight

    @property
    def unsettled(self) -> float:
        return self.total.unsettled

    @property
    def shared(self) -> SharedQ | None:
        return self.values.get(SHARED_Q)

    def shared_marginals(self) -> dict[str, Marginal]:
        latents = self.problem.engine.shared_latents
        return {} if latents is None else latents.shared_marginals(self.values)

    @property
    def error(self) -> float:
        """Of F, from integrals that were taken numerically."""
        return self.total.error / self.problem.dataset.count

    @property
    def assured(self) -> float:
        """F without what an approximate q may have gained by fitting the error of its integrals."""
        return self.free_energy - (0.0 if self.is_exact else self.error)

    @cached_property
    def rounding(self) -> float:
        """The error of F from covariances that are nearly singular."""
        names = (p.name for p in self.problem.plan.learned if p.domain == "spd")
        matrices = (self.params[name] for name in names)
        inflations = (diagonals(matrix) * diagonals(inverse(matrix)) for matrix in matrices)
        of_params = 1e-15 * sum(float(np.abs(own).max()) for own in inflations)
        return of_params + self.problem.engine.rounding(self.context)

    @property
    def counts(self) -> Mapping[Scope, float]:
        return self.total.measured.counts

    @cached_property
    def in_full(self) -> dict[str, Any]:
        """The values, with the statistics that the engine defers."""
        return self.with_statistics(self.problem.engine.deferred, self.values)

    def with_statistics(self, wanted: Iterable[Statistic], known: Values) -> dict[str, Any]:
        """Those that are not known take one more pass, since a fast form holds only the plan's."""
        if lacking := [statistic for statistic in wanted if statistic.key not in known]:
            more = Moments(lacking)
            question = partial(_on_q, partial(more.measure, values=known))
            return {**self.ask(question, more.merge, more.statistics).values, **known}
        return dict(known)

    @cached_property
    def figures(self) -> dict[str, float]:
        Q, Q_bar = (float(x + self.unseen_entropy) for x in self.problem.plan.figures(self.in_full))
        return {"Q": Q, "Q_bar": Q_bar, "free_energy": self.free_energy}

    @property
    def is_exact(self) -> bool:
        """If not, q was found by iteration, and another E-step would go on from it."""
        return self.problem.engine.posterior == "exact"

    def moved(self, params: Values, hints: StepHints | None = None) -> "Estimate":
        """The E-step at other parameters, which goes on from this one."""
        return self.problem.e_step(params, self.states, hints, self.shared)

    @property
    def is_cheap(self) -> bool:
        return self.problem.engine.is_cheap

    def surrogate(self, factors: list[Any]) -> Any:
        return self.problem.engine.surrogate(factors)

    def follows(self, node: Node) -> bool:
        return node in self.problem.engine.movable

    def fold(self, task: Callable[[ScopePosteriors], Any], merge: Merge) -> Any:
        """Run a task on this same q, chunk by chunk."""
        if self.total.q_by_scope is not None:
            return reduce(merge, in_order(task, self.total.q_by_scope))
        return self._answers(partial(_on_q, task), merge, self.problem.dataset, self.context)

    def ask(self, question: Question, merge: Merge, statistics: Sequence[Statistic] = ()) -> Any:
        """The answers for the chunks of the user's own data, with a posterior about each point.

        That posterior need only serve the `statistics`, if any are named.
        """
        context = self.problem.engine.context(self.values, detailed=True)
        dataset = self.problem.setting.summary.dataset
        if statistics and isinstance(self.problem.dataset, CountedDataset):  # no row is needed
            dataset = self.problem.dataset
        return self._answers(question, merge, dataset, replace(context, statistics=statistics))

    def _answers(self, question: Question, merge: Merge, dataset: Dataset, context: Context) -> Any:
        task = partial(_answer, partial(question, self.problem.engine, context))
        return dataset.fold(task, merge, context.chunk_size, self.states)[0]


def _on_q(task: Callable, engine: Engine, context: Context, chunk: Chunk, state: ChunkState) -> Any:
    return task(engine.recall(chunk, context, state).weighted(chunk).q_by_scope)


def _answer(question: Callable, chunk: Chunk, state: ChunkState) -> tuple[Any, None]:
    """As a task of a fold, which leaves the chunk no new state."""
    return question(chunk, state), None
