"""The q of latents that all data points share. Its update is a pass over the data."""

from functools import cached_property, partial
from typing import Any

import numpy as np

from ....derive.posterior.plan import PosteriorPlan
from ....derive.program import program_for
from ....expressions import Scope
from ....lowering import Values
from ...data.dataset import Chunk, Dataset, add_each
from ...expectations.posterior import SHARED_Q, Marginal, ScopePosterior, SharedQ
from ..base import ChunkState, Context, Prepared, Setting, StepHints
from .engine import GeneralEngine, SweepState
from .frame import ENTROPY, Arrays, CompiledSum, Frame
from .gaussian import GaussianRunner
from .new_levels import at_new_sizes

NO_DATA = Chunk({}, 1)
_NOT_Q = (ENTROPY, "step")
_FIRST_SWEEPS = 3  # the shared blocks start from placeholders, and must find each other
_COUPLED_SWEEPS = 6  # so must entries that depend on each other, or an M-step would undo the start


class WithShared(GeneralEngine[Prepared]):
    """An E-step updates the shared blocks with the last q of each point, and then those."""

    # It finds each point's first q, from the shared latents' start. None if this engine can.
    beginner_type: type[GeneralEngine] | None = GeneralEngine
    sums_any_terms = True  # a fast form has code for those of its own blocks alone

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        self.tol, self.shared_latents = min(self.tol, 1e-7), self
        self._needs_start, kind = bool(self.runners) and not plan.is_exact, self.beginner_type
        self._beginner = kind(setting, plan, alone=True) if self._needs_start and kind else None

    def update_shared(
        self, values: Values, dataset: Dataset, shared: SharedQ, states: Any
    ) -> tuple[SharedQ, Any, float]:
        plain = self._plain_context(values).values
        if shared.sizes is not None:
            shared = at_new_sizes(self.program, self.shared, plain, shared)
        if shared.held:
            return shared, states, 0.0
        if states is None and self._needs_start:
            states = self._first_states(values, dataset, shared)
        values, old = plain, shared.arrays
        several = shared.arrays is None and len(self.shared) > 1
        if shared.arrays is None:
            shared = self._first_sweep(values, dataset, shared, states)
        frame = _AllData(self, self.shared, dataset, values, shared, states)
        coupled = old is None and any(getattr(r.block, "is_coupled", False) for r in self.shared)
        for _ in range(_COUPLED_SWEEPS if coupled else _FIRST_SWEEPS if several else 1):
            for runner in self.shared[len(self.shared) - 1 if several and not _ else 0 :]:
                runner.update(frame, 1.0)
        new = SharedQ(list(frame.q.values()))
        return new, states, 0.0 if self.plan.is_exact else _distance(old, new.arrays)

    def _first_sweep(
        self, values: Values, dataset: Dataset, shared: SharedQ, states: Any
    ) -> SharedQ:
        """Each block but the last is updated with the later ones known to be at their start."""
        values = {**values, **{key: array[None] for key, array in shared.start.items()}}
        frame = _AllData(self, self._first_runners, dataset, values, shared, states)
        for runner in self._first_runners[:-1]:
            runner.update(frame, 1.0)
        return SharedQ(list(frame.q.values()))

    @cached_property
    def _first_runners(self) -> list[Any]:
        runners = list(self.shared)
        for position, runner in enumerate(self.shared[:-1] if self.sums_any_terms else ()):
            blocks = tuple(r.block for r in (*self.shared[: position + 1], *self.runners))
            runners[position] = runner.like(program_for(self.plan.unknowns, blocks), self.sizes)
        return runners

    def _first_states(self, values: Values, dataset: Dataset, shared: SharedQ) -> Any:
        """The q of each point, given the shared latents' start or their q."""
        first = self._beginner if self._beginner and shared.arrays is None else self
        points = {key: array[None] for key, array in shared.start.items()}
        context = first.context({**values, **points, SHARED_Q: shared})
        return dataset.fold(partial(_begin, first, context), max, self.chunk_size)[1]

    def _plain_context(self, values: Values) -> Context[Prepared]:
        """A context without the work of any fast form."""
        return GeneralEngine.prepare(self, Context(values, self.chunk_size, StepHints(), False))

    def summed(
        self, values: Values, terms: CompiledSum, own: Arrays, dataset: Dataset, states: Any
    ) -> list[np.ndarray]:
        """The terms of a shared block in its `own` states, over all the data."""
        task = partial(self._part, self._plain_context(values), terms, own)
        return dataset.fold(task, add_each, self.chunk_size, states)[0]

    def _part(
        self, context: Context, terms: CompiledSum, own: Arrays, chunk: Chunk, state: ChunkState
    ) -> tuple[list[np.ndarray], None]:
        frame = self._frame(chunk, context, state)
        for runner in self.runners if self.plan.is_exact else ():
            if (
                isinstance(runner, GaussianRunner)
                and runner.block.given
                and frame.count(runner.level)
            ):
                runner.update(frame, 1.0)  # an exact plan keeps no q, and this one needs no other
        if not frame.count(terms.scope):
            return [np.zeros((1,) * (rank + 2)) for rank in terms.ranks], None
        return frame.summed(terms, Scope.SHARED, own), None

    def shared_marginals(self, values: Values) -> dict[str, Marginal]:
        frame = self._frame(NO_DATA, self._plain_context(values), None, local=False)
        arrays = {**self.sizes, **frame.arrays(Scope.SHARED, self.everything)}
        scope_q = ScopePosterior(np.ones((1, 1)), arrays, 1, self.program.rule)
        found = {node.name: self._marginal(node, scope_q) for node in self.graph.shared}
        return {
            name: Marginal(*(None if a is None else a[0] for a in vars(marginal).values()))
            for name, marginal in found.items()
        }


def _begin(
    engine: GeneralEngine, context: Context, chunk: Chunk, state: None
) -> tuple[int, SweepState]:
    return 0, engine.first_state(chunk, context)


def _distance(old: Any, new: Any) -> float:
    """The largest change in an array of q, relative to its largest entry."""
    if old is None:
        return np.inf
    pairs = (
        (a[key], b[key]) for a, b in zip(old, new, strict=True) for key in b if key not in _NOT_Q
    )
    changes = (
        np.abs(a - b).max() / (np.abs(b).max() + 1e-300) if len(a) == len(b) else np.inf
        for a, b in pairs
    )
    return float(max(changes))


class _AllData(Frame):
    """A frame of the shared blocks alone, whose sums run over all chunks."""

    def __init__(
        self,
        engine: WithShared,
        runners: list[Any],
        dataset: Dataset,
        values: Values,
        shared: SharedQ,
        states: Any,
    ) -> None:
        super().__init__(engine.plan.unknowns, NO_DATA, values, {})
        self.engine, self.dataset, self.states = engine, dataset, states
        self.scans = engine.plan.is_exact
        for position, runner in enumerate(runners):
            self.set(runner, shared.arrays[position] if shared.arrays else runner.placeholder(self))

    def count(self, scope: Scope) -> int:
        return 1

    def summed(self, terms: CompiledSum, level: Scope, states: Arrays) -> list[np.ndarray]:
        if terms.scope is Scope.SHARED:
            return super().summed(terms, level, states)
        values = {**self.values, SHARED_Q: SharedQ(list(self.q.values()))}
        return self.engine.summed(values, terms, states, self.dataset, self.states)
