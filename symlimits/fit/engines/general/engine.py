"""Runs the EM program's E-step: once if it is exact, and else by sweeps over its blocks."""

import math
from collections.abc import Container, Iterable
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ....derive.expectations.gaussian_integrals import GaussianIntegral
from ....derive.expectations.rules import resolved
from ....derive.posterior.blocks import LatentBlock
from ....derive.posterior.description import describe
from ....derive.posterior.free_form import DRAWS, FreeFormBlock
from ....derive.posterior.gaussian import GaussianBlock
from ....derive.posterior.plan import PosteriorPlan
from ....derive.program import EMProgram, program_for
from ....expressions import Expect, Scope, degree, variables
from ....graph import Factor
from ....lowering import Compiled, Statistic, compiled
from ....quadrature.grids import TOLERANCES
from ...data.dataset import Chunk
from ...expectations.moments import recipe as recipe_of
from ...expectations.posterior import SHARED_Q, Posterior, ScopePosterior
from ...m_step.plan import Plan
from ..base import ChunkState, Context, Engine, Prepared, Setting
from ..stack import widest
from .frame import ENTROPY, Arrays, CompiledSum, Frame, energy_sum, with_axes
from .free_form import FreeFormRunner
from .gaussian import SHIFT, GaussianRunner
from .modes import modes
from .states import BlockStates

_CHUNK_ENTRIES = 2**20  # of one array over states or draws, rows and columns
_LEAST_DRAWS, _DRAWS_FOR_FIGURES = 64, 16
_LINE_SEARCH_ERROR = 1e-8  # a smaller change in F is judged by the slopes at both ends of a step
# The powers of the evidence in the first sweeps of a fresh q.
_ANNEALING: tuple[float, ...] = (0.03, 0.1, 0.3)
_UNFIT, _MOST_FIRST_ROUNDS = 0.5, 8  # an M-step on a q that still moves so far would undo the start
_FIRST_ACCURACY, _FIRST_SWEEPS, _MOST_SWEEPS = 0.1, 4, 8
# A q that was fitted to the first, poor parameters is a trap, so these E-steps try a fresh one too.
_FRESH_TURNS: tuple[int, ...] = (1, 3, 7, 15, 31)
_SCANNING_TURNS = 16  # a quadrature looks for modes that it has missed once in so many E-steps


class SweepState(NamedTuple):
    """An exact plan keeps only its `memory`, since its q follows from the parameters."""

    q: list[Arrays] | None
    memory: dict[Any, Any]
    turn: int = 0
    sweeps: int = _FIRST_SWEEPS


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
        blocks = tuple(_by_unit(program_for(plan.unknowns, blocks), block) for block in blocks)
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
        drawn = columns if any(getattr(r, "with_draws", False) for r in self.runners) else 0
        self.shared = [runner for runner in self.runners if runner.level is Scope.SHARED]
        self.runners = [runner for runner in self.runners if runner.level is not Scope.SHARED]
        least = _LEAST_DRAWS if columns else _DRAWS_FOR_FIGURES
        self.sizes = {**sizes, DRAWS.key: max(least, 2 ** math.ceil(math.log2(4 * drawn + 1)))}
        scopes = [factor.scope for factor in self.graph.factors] + [r.level for r in self.runners]
        self._scopes = [s for s in dict.fromkeys(scopes) if not (alone and s is Scope.SHARED)]
        self.has_open_terms = bool(plan.unknowns.integrated or plan.unknowns.bounded)
        self._is_all_shared = not (
            alone or self.runners or self.graph.lengths or program.uses_draws
        )
        self._extras = set() if alone else self._defer(setting.plan)
        states = max((own.least for own in free), default=1)
        draws = self.sizes[DRAWS.key] if DRAWS.key in self._extras else 1
        self.entries_of_a_row = max(states, draws) * width + sum(r.entries for r in self.runners)
        self.chunk_size = max(1, _CHUNK_ENTRIES // self.entries_of_a_row)
        # A sweep with an ascent costs more than the M-step that it would spare.
        self._ascends = any(isinstance(b, GaussianBlock) and not b.is_quadratic for b in blocks)
        self._most_sweeps = 2 if self._ascends else _MOST_SWEEPS
        self._annealing = _ANNEALING[1::2] if self._ascends else _ANNEALING
        self._fresh_turns = _FRESH_TURNS[2::2] if self._ascends else _FRESH_TURNS
        self.integration_error = _LINE_SEARCH_ERROR if self._ascends else 0.0
        self.tol = self.tol if plan.is_exact else 1e-5
        for own in free:
            self.add_tolerance_of(own)

    def add_tolerance_of(self, states: BlockStates) -> None:
        error = 100 * TOLERANCES[states.dimension] if states.is_smooth else 1e-3
        self.integration_error = max(self.integration_error, error)
        self.tol = max(self.tol, error / 10 if self.plan.is_exact else 0.0)

    def _defer(self, derived: Plan) -> set[str]:
        """Sets aside the statistics that take numeric integrals, and that no M-step needs.

        Gives the keys of the arrays that the others are measured on.
        """
        needed, keys = set(derived.for_steps.statistics), set[str]()
        blocks = (*self.program.blocks, self.plan.outer)
        has_grid = any(isinstance(block, FreeFormBlock) and block.numeric for block in blocks)
        for statistic, recipe in derived.moments.recipes:
            is_costly = not self.plan.unknowns.integrated.keys().isdisjoint(
                variables(recipe.definition)
            )
            if not is_costly and statistic not in needed:
                mean = resolved(recipe.definition, self.program.rule)
                is_costly = mean.has(GaussianIntegral) or (has_grid and statistic.is_open)
                is_costly |= not self._keys_of([statistic]).isdisjoint(self._on_demand)
            self.deferred |= {statistic} if is_costly else set()
            keys |= set() if is_costly else self._keys_of([statistic])
        return keys

    def _keys_of(self, statistics: Iterable[Statistic]) -> set[str]:
        means = (resolved(recipe_of(s).definition, self.program.rule) for s in statistics)
        return {variable.key for mean in means for variable in variables(mean)}

    @cached_property
    def _on_demand(self) -> set[str]:
        """The keys of the draws and the nodes that a closed q is given for means that are not."""
        blocks = (block for block in self.program.blocks if isinstance(block, FreeFormBlock))
        nodes = (b.slots[c.quadrature[0]] for b in blocks for c in b.conditionals if c.numeric)
        return {DRAWS.key, *(slot.key for slot in nodes)}

    def _program(self, plan: PosteriorPlan, blocks: tuple[LatentBlock, ...]) -> EMProgram:
        return program_for(plan.unknowns, blocks)

    @cached_property
    def _energies(self) -> dict[Scope, Compiled]:
        """The terms of F that one occurrence of each scope has."""
        factors = {s: [f for f in self.graph.factors if f.scope is s] for s in self._scopes}
        return {scope: compiled(self.program.energy(own)) for scope, own in factors.items()}

    def economise(self, rows: int) -> None:
        for runner in self.runners:
            if isinstance(runner, FreeFormRunner):
                runner.states.economise(rows)

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        return _mean_bound(self.program, tuple(factors))

    def prepare(self, context: Context[Prepared]) -> Context[Prepared]:
        return replace(context, values={**context.values, DRAWS.key: self.sizes[DRAWS.key]})

    def infer(self, chunk: Chunk, context: Context[Prepared], state: ChunkState) -> Posterior:
        frame = self._next_frame(chunk, context, state)
        if self._is_all_shared and not context.detailed and chunk.weights is None:
            return Posterior(self._q_by_scope(frame, context), self._total(frame))
        if self.plan.is_exact or not self.runners:
            self._sweep(frame)
            by_point, unsettled = self._free_energy(frame), 0.0
        elif state is None:
            by_point, unsettled = self._from_prior(frame, context.hints.accuracy)
        else:
            by_point, unsettled = self._settle(frame, context.hints.accuracy)
            if frame.turn in self._fresh_turns:
                by_point, unsettled = self._or_restarted(frame, context, by_point, unsettled)
        return self._posterior(frame, context, by_point, unsettled)

    def _posterior(
        self,
        frame: Frame,
        context: Context[Prepared],
        by_point: np.ndarray,
        unsettled: float,
    ) -> Posterior:
        q = None if self.plan.is_exact else [frame.q[runner] for runner in self.runners]
        return Posterior(
            self._q_by_scope(frame, context),
            float(by_point.sum()),
            SweepState(q, frame.memory, frame.turn, frame.sweeps) if q or frame.memory else None,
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
        frame.scans = self.plan.is_exact and state is None
        frame.sweeps = min(state.sweeps if state else _FIRST_SWEEPS, self._most_sweeps)
        for position, runner in enumerate(self.shared):
            frame.set(runner, context.values[SHARED_Q].arrays[position])
        for position, runner in enumerate(self.runners if local else ()):
            frame.set(runner, state.q[position] if state and state.q else runner.placeholder(frame))
        return frame

    def _next_frame(
        self, chunk: Chunk, context: Context[Prepared], state: SweepState | None
    ) -> Frame:
        frame = self._frame(chunk, context, state)
        frame.turn = state.turn + 1 if state else 0
        frame.scans = self.plan.is_exact and not frame.turn % _SCANNING_TURNS
        return frame

    def _sweep(self, frame: Frame, evidence: float = 1.0, rough: bool = False) -> None:
        frame.error = 0.0
        for runner in self.runners:
            if frame.count(runner.level):
                runner.update(frame, evidence, rough)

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

    def _total(self, frame: Frame) -> float:
        """F where no point has a latent. A sum over all rows at once spares most gathers."""
        (energy,) = self._energy_of_points.total(
            frame.seen_by(Scope.POINT), np.ones(frame.chunk.count)
        )
        frame.energies[Scope.POINT] = np.zeros((1, 1))
        return float(energy.sum() + self._free_energy(frame).sum())

    @cached_property
    def _energy_of_points(self) -> CompiledSum:
        return energy_sum(self.program, self.graph.factors, Scope.POINT)

    def _settle(self, frame: Frame, accuracy: float) -> tuple[np.ndarray, float]:
        """F after some sweeps, and how far the last one moved q.

        A gain of d²/2 in F is a move of d standard deviations. F costs more than a sweep, so it is
        taken around the last one alone, and the next E-step adapts their number.
        """
        for _ in range(frame.sweeps - 1 if accuracy < np.inf else 0):
            self._sweep(frame, rough=_ < frame.sweeps - 2)
        before = self._free_energy(frame)
        self._sweep(frame)
        after = self._free_energy(frame)
        gains = np.maximum(after - before - 1e-13 * np.abs(after), 0)
        distance = math.sqrt(2 * np.nan_to_num(gains, posinf=1e100).mean())
        sweeps = frame.sweeps + 2 if distance > accuracy else frame.sweeps - 1
        frame.sweeps = min(max(sweeps, 1), self._most_sweeps)
        return after, distance

    def _from_prior(self, frame: Frame, accuracy: float) -> tuple[np.ndarray, float]:
        """From the prior, and then with more and more of the evidence."""
        for runner in self.runners:
            if frame.count(runner.level):
                runner.update(frame, 0.0)
                frame.set(runner, runner.jittered(frame.q[runner]))
        for evidence in self._annealing:
            self._sweep(frame, evidence, rough=True)
        for _ in range(_MOST_FIRST_ROUNDS if self._ascends and not frame.turn else 1):
            by_point, distance = self._settle(frame, min(accuracy, _FIRST_ACCURACY))
            if distance < _UNFIT:
                break
        return by_point, distance

    def _or_restarted(
        self, frame: Frame, context: Context[Prepared], kept: np.ndarray, unsettled: float
    ) -> tuple[np.ndarray, float]:
        """Each data point keeps the better of its q and a fresh one."""
        other = self._frame(frame.chunk, context, SweepState(None, frame.memory))
        other.turn = frame.turn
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
        extras = self._keys_of(context.statistics) if context.statistics else extras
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
        return modes(self._recalled(chunk, context, state))


def _by_unit(program: EMProgram, block: LatentBlock) -> LatentBlock:
    """A shared Gaussian is stored by units, unless F needs its draws or other levels' slopes."""
    if not (isinstance(block, GaussianBlock) and block.level is Scope.SHARED):
        return block
    priors = (f for node in block.nodes for f in program.unknowns.graph.factors_of(node))
    plain = all(degree(factor.log_density, block.variables) <= 2 for factor in priors)
    plain &= not (block.joint or block.transformed or block.is_diagonal)
    return replace(block, by_unit=True) if plain and not program.uses_draws else block


@lru_cache(maxsize=256)
def _mean_bound(program: EMProgram, factors: tuple[Factor, ...]) -> sp.Expr | None:
    unknowns = program.unknowns
    if set(factors).isdisjoint([*unknowns.bounded_factors, *unknowns.integrated.values()]):
        return None
    return sp.Add(
        *(factor.count * Expect(program.energy([factor]), factor.scope) for factor in factors)
    )
