"""Runs the EM program's E-step: once if it is exact, and else by sweeps over its blocks."""

import math
from collections.abc import Container
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ....derive.expectations.rules import resolved
from ....derive.posterior.blocks import LatentBlock
from ....derive.posterior.description import describe
from ....derive.posterior.free_form import DRAWS, FreeFormBlock
from ....derive.posterior.gaussian import GaussianBlock
from ....derive.posterior.plan import PosteriorPlan
from ....derive.program import EMProgram, program_for
from ....expressions import Expect, Scope, variables
from ....graph import Factor
from ....lowering import Compiled, compiled
from ...data.dataset import Chunk
from ...expectations.posterior import SHARED_Q, Posterior, ScopePosterior
from ...kernels.quadrature import TOLERANCES
from ..base import ChunkState, Context, Engine, Prepared, Setting
from ..stack import widest
from .frame import ENTROPY, Arrays, Frame, with_axes
from .free_form import FreeFormRunner
from .gaussian import SHIFT, GaussianRunner
from .modes import modes

_CHUNK_ENTRIES = 2**20  # of one array over states or draws, rows and columns
_STATES_IN_ALL, _STATES_OF_A_ROW = 2**18, 2500
_LEAST_DRAWS, _DRAWS_FOR_FIGURES = 64, 16
_LINE_SEARCH_ERROR = 1e-8  # a smaller change in F is judged by the slopes at both ends of a step
_ANNEALING = (0.03, 0.1, 0.3)  # the powers of the evidence in the first sweeps of a fresh q
_FIRST_ACCURACY, _MOST_SWEEPS = 0.1, 12
# A q that was fitted to the first, poor parameters is a trap, so these E-steps try a fresh one too.
_FRESH_TURNS = (1, 3, 7, 15, 31)


class SweepState(NamedTuple):
    """An exact plan keeps only its `memory`, since its q follows from the parameters."""

    q: list[Arrays] | None
    memory: dict[Any, Any]
    turn: int = 0


class _Everything(Container):
    def __contains__(self, key: object) -> bool:
        return True


class GeneralEngine(Engine[Prepared]):
    """`runners` update the blocks of each data point, and `shared` has those of the others.

    If it runs `alone`, the shared latents are given as values, and only `first_state` is called.
    """

    everything: Container[str] = _Everything()
    frame_type: type[Frame] = Frame
    most_axes_of_cov: float = 1

    def __init__(self, setting: Setting, plan: PosteriorPlan, alone: bool = False) -> None:
        super().__init__(setting, plan)
        blocks = tuple(b for b in plan.blocks if not (alone and b.level is Scope.SHARED))
        self.plan, self.program, sizes = plan, self._program(plan, blocks), setting.constants
        self.description, program = describe(plan), self.program
        self.movable = frozenset(n for n in self.graph.latents if plan.is_exact and not n.shared)
        width, columns = widest(self.graph, sizes), 0
        self.runners: list[Any] = []
        for block in blocks:
            if isinstance(block, FreeFormBlock):
                self.runners.append(FreeFormRunner(program, block, sizes, width))
            else:
                assert isinstance(block, GaussianBlock)
                self.runners.append(GaussianRunner(program, block, sizes, columns))
                columns = self.runners[-1].columns.stop
        free = [runner.states for runner in self.runners if isinstance(runner, FreeFormRunner)]
        for runner in self.runners:
            runner.total = columns
        self.shared = [runner for runner in self.runners if runner.level is Scope.SHARED]
        self.runners = [runner for runner in self.runners if runner.level is not Scope.SHARED]
        least = _LEAST_DRAWS if columns else _DRAWS_FOR_FIGURES
        self.sizes = {**sizes, DRAWS.key: max(least, 2 ** math.ceil(math.log2(4 * columns + 1)))}
        scopes = [factor.scope for factor in self.graph.factors] + [r.level for r in self.runners]
        self._scopes = [s for s in dict.fromkeys(scopes) if not (alone and s is Scope.SHARED)]
        wanted = (recipe.definition for _, recipe in setting.plan.moments.recipes if not alone)
        self._extras = {v.key for array in wanted for v in variables(resolved(array, program.rule))}
        states = max((own.least for own in free), default=1)
        draws = self.sizes[DRAWS.key] if DRAWS.key in self._extras else 1
        self.chunk_size = max(1, _CHUNK_ENTRIES // (max(states, draws) * width + columns**2))
        dimension = max((own.dimension for own in free), default=0)
        smooth = all(own.is_smooth for own in free)
        self.integration_error = 100 * TOLERANCES[dimension] if smooth else 1e-3
        if any(isinstance(block, GaussianBlock) and not block.is_quadratic for block in blocks):
            self.integration_error += _LINE_SEARCH_ERROR
        self.tol = max(self.tol, self.integration_error / 10) if plan.is_exact else 1e-5

    def _program(self, plan: PosteriorPlan, blocks: tuple[LatentBlock, ...]) -> EMProgram:
        return program_for(plan.unknowns, blocks)

    @cached_property
    def _energies(self) -> dict[Scope, Compiled]:
        """The terms of F that one occurrence of each scope has."""
        factors = {s: [f for f in self.graph.factors if f.scope is s] for s in self._scopes}
        return {scope: compiled(self.program.energy(own)) for scope, own in factors.items()}

    def economise(self, rows: int) -> None:
        """In several dimensions, a finer grid costs many times the last."""
        for runner in self.runners:
            if isinstance(runner, FreeFormRunner):
                runner.states.most = max(_STATES_IN_ALL / rows, _STATES_OF_A_ROW)

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        return _mean_bound(self.program, tuple(factors))

    def prepare(self, context: Context[Prepared]) -> Context[Prepared]:
        return replace(context, values={**context.values, DRAWS.key: self.sizes[DRAWS.key]})

    def infer(self, chunk: Chunk, context: Context[Prepared], state: ChunkState) -> Posterior:
        frame, turn = self._frame(chunk, context, state), state.turn + 1 if state else 0
        if self.plan.is_exact or not self.runners:
            self._sweep(frame)
            by_point, unsettled = self._free_energy(frame), 0.0
        elif state is None:
            by_point, unsettled = self._from_prior(frame, context.hints.accuracy)
        else:
            by_point, unsettled = self._settle(
                frame, context.hints.accuracy, self._free_energy(frame)
            )
            if turn in _FRESH_TURNS:
                by_point, unsettled = self._or_restarted(frame, context, by_point, unsettled)
        return self._posterior(frame, context, by_point, unsettled, turn)

    def _posterior(
        self,
        frame: Frame,
        context: Context[Prepared],
        by_point: np.ndarray,
        unsettled: float,
        turn: int,
    ) -> Posterior:
        q = None if self.plan.is_exact else [frame.q[runner] for runner in self.runners]
        return Posterior(
            self._q_by_scope(frame, context),
            float(by_point.sum()),
            SweepState(q, frame.memory, turn)
            if q or any(g for _, g in frame.memory.values())
            else None,
            unsettled,
            by_point,
            frame.error + self._error_of_draws(frame, by_point),
        )

    def first_state(self, chunk: Chunk, context: Context[Prepared]) -> SweepState:
        frame = self._frame(chunk, context, None)
        self._from_prior(frame, np.inf)
        return SweepState([frame.q[runner] for runner in self.runners], frame.memory)

    def recall(self, chunk: Chunk, context: Context[Prepared], state: ChunkState) -> Posterior:
        return Posterior(self._q_by_scope(self._recalled(chunk, context, state), context), np.nan)

    def _recalled(
        self, chunk: Chunk, context: Context[Prepared], state: SweepState | None
    ) -> Frame:
        frame = self._frame(chunk, context, state)
        if self.plan.is_exact:
            self._sweep(frame)
        return frame

    def _frame(
        self, chunk: Chunk, context: Context[Prepared], state: SweepState | None, local: bool = True
    ) -> Frame:
        frame = self.frame_type(
            self.plan.unknowns, chunk, context.values, state.memory if state else {}
        )
        for position, runner in enumerate(self.shared):
            frame.set(runner, context.values[SHARED_Q].arrays[position])
        for position, runner in enumerate(self.runners if local else ()):
            frame.set(runner, state.q[position] if state and state.q else runner.placeholder(frame))
        return frame

    def _sweep(self, frame: Frame, evidence: float = 1.0) -> None:
        frame.error = 0.0
        for runner in self.runners:
            if frame.count(runner.level):
                runner.update(frame, evidence)

    def _free_energy(self, frame: Frame) -> np.ndarray:
        parts = [(q[ENTROPY], runner.level) for runner, q in frame.q.items()]
        for scope, energy in self._energies.items():
            if frame.count(scope):
                if scope not in frame.energies:
                    frame.energies[scope] = with_axes(energy(frame.seen_by(scope))[0], 0)
                parts.append((frame.energies[scope], scope))
        if self.shared and frame.values[SHARED_Q].held:
            parts = [part for part in parts if part[1] is not Scope.SHARED]
        return sum((frame.by_point(*part) for part in parts), np.zeros(frame.chunk.count))

    def _settle(
        self, frame: Frame, accuracy: float, before: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Sweep until q hardly moves. A gain of d²/2 in F is a move of d standard deviations."""
        for _ in range(_MOST_SWEEPS):
            self._sweep(frame)
            after = self._free_energy(frame)
            gains = np.maximum(after - before - 1e-13 * np.abs(after), 0)
            before, distance = after, math.sqrt(2 * np.nan_to_num(gains, posinf=1e100).mean())
            if distance <= accuracy:
                break
        return before, distance

    def _from_prior(self, frame: Frame, accuracy: float) -> tuple[np.ndarray, float]:
        """From the prior, and then with more and more of the evidence."""
        for runner in self.runners:
            if frame.count(runner.level):
                runner.update(frame, 0.0)
                frame.set(runner, runner.jittered(frame.q[runner]))
        for evidence in _ANNEALING:
            self._sweep(frame, evidence)
        start = np.full(frame.chunk.count, -np.inf)
        return self._settle(frame, min(accuracy, _FIRST_ACCURACY), start)

    def _or_restarted(
        self, frame: Frame, context: Context[Prepared], kept: np.ndarray, unsettled: float
    ) -> tuple[np.ndarray, float]:
        """Each data point keeps the better of its q and a fresh one."""
        other = self._frame(frame.chunk, context, SweepState(None, frame.memory))
        fresh, distance = self._from_prior(other, np.inf)
        better = fresh > kept + 1e-9 * np.abs(kept)
        alike = all(len(q[k]) == len(other.q[r][k]) for r, q in frame.q.items() for k in q)
        if not (better.any() and alike):
            return kept, unsettled
        for runner in self.runners:
            q = frame.q[runner]
            rows = frame.gather(better[None], Scope.POINT, runner.level)
            chosen = {k: rows.reshape(rows.shape + (1,) * (a.ndim - 2)) for k, a in q.items()}
            frame.set(runner, {k: np.where(chosen[k], other.q[runner][k], a) for k, a in q.items()})
        return np.where(better, fresh, kept), max(unsettled, distance)

    def _error_of_draws(self, frame: Frame, by_point: np.ndarray) -> float:
        """How far F lies above its value on other draws, which q was not fitted to."""
        if not self.program.uses_draws:
            return 0.0
        other = Frame(self.plan.unknowns, frame.chunk, {**frame.values, SHIFT: 1}, {})
        for runner, q in frame.q.items():
            if isinstance(runner, GaussianRunner) and runner.block.transformed:
                q = {**q, ENTROPY: runner.entropy(other, q)}
            other.set(runner, q)
        return abs(float(np.sum(by_point - self._free_energy(other))))

    def _q_by_scope(self, frame: Frame, context: Context[Prepared]) -> dict[Scope, ScopePosterior]:
        extras, found = self.everything if context.detailed else self._extras, {}
        for scope in self._scopes:
            count = frame.count(Scope.POINT if scope is Scope.SHARED else scope)
            own = (runner for runner in self.runners if runner.level is scope)
            unseen = sum(r.unseen_entropy(frame) for r in own if isinstance(r, FreeFormRunner))
            arrays = {**frame.arrays(scope, extras), DRAWS.key: self.sizes[DRAWS.key]}
            found[scope] = ScopePosterior(
                np.ones((1, count)), arrays, count, self.program.rule, unseen_entropy=unseen
            )
        return found

    def most_likely(
        self, chunk: Chunk, context: Context[Prepared], state: ChunkState
    ) -> dict[str, np.ndarray]:
        frame = self._recalled(chunk, context, state)
        found = {}
        for runner in self.runners:
            if isinstance(runner, FreeFormRunner):
                found.update(modes(frame, runner))
        return {node.name: found[node] for node in found if not node.observed}


@lru_cache(maxsize=256)
def _mean_bound(program: EMProgram, factors: tuple[Factor, ...]) -> sp.Expr | None:
    if set(factors).isdisjoint(program.unknowns.bounded_factors):
        return None
    return sp.Add(
        *(factor.count * Expect(program.energy([factor]), factor.scope) for factor in factors)
    )
