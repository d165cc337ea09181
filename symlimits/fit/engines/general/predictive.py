"""The log predictive density of each data point: the shared latents are averaged inside the log.

F has the mean of the logarithm, which is lower, and by far where a point is new to the fit. Three
ways close that gap.

| way | what it gives |
|---|---|
| an integral over the one affine form of a Gaussian q that a row reads | the density |
| Bayes' rule on that point alone, with q as the prior | a bound; if q is exact, the density |
| draws of the shared latents from q | an estimate, which is poor where few draws carry it |
"""

import operator
from dataclasses import replace
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from ....derive.posterior.choice import choose_plan
from ....derive.posterior.free_form import DRAWS, FreeFormBlock, draws_of, own
from ....derive.posterior.plan import PosteriorPlan
from ....derive.program import EMProgram, SumOver
from ....expressions import Entry, Scope, Total, replace_entries, variables
from ....lowering import Values, evaluate
from ....lowering.gathering import by_levels
from ...data.dataset import Chunk, Dataset
from ...data.sequences import points_of
from ..base import ChunkState, Context, Engine, Setting, StepHints
from ..states import normalise
from .conditioned import Conditioned
from .engine import GeneralEngine
from .frame import Arrays, CompiledSum, Frame
from .free_form import FreeFormRunner
from .gaussian import GaussianRunner
from .shared import NO_DATA, WithShared

_ONE_BY_ONE = 2000  # points, for Bayes' rule on each
_DRAWN_ENTRIES, _FEWEST_DRAWS, _MOST_DRAWS = 2**24, 16, 512  # of the data, over all draws
_RELIABLE = 0.1  # the effective share of the draws
_SETTLED, _MOST_STEPS, _ROUNDS = 1e-3, 20, 8


class _WithoutPriors(Frame):
    """A frame in which the terms of the shared nodes' own factors do not occur."""

    def sums(self, terms: CompiledSum, level: Scope, states: Arrays, evidence: float) -> dict:
        return {} if terms.scope is Scope.SHARED else super().sums(terms, level, states, evidence)


class Predictive(WithShared[None]):
    """`values` have the parameters and the shared q, which is held."""

    frame_type = _WithoutPriors

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        self._setting, self._dataset = setting, setting.summary.dataset

    def scores(self, values: Values) -> np.ndarray:
        context = self.context(values, StepHints(accuracy=_SETTLED), detailed=True)
        if (density := self._mean_density()) is not None:
            task = partial(self._by_integral, density, context)
            if np.isfinite(found := _joined(self._dataset, task, self.chunk_size)[0]).all():
                return found
        found, doubtful = np.full(self._dataset.count, -np.inf), np.ones(self._dataset.count, bool)
        is_exact = self.plan.is_exact and self._dataset.count <= _ONE_BY_ONE
        if not is_exact:
            shares, found = self._by_draws(context)
            doubtful = 1 / np.sum(shares**2, 0) < _RELIABLE * len(shares)
            doubtful |= len(shares) < _MOST_DRAWS and len(found) <= _ONE_BY_ONE
        if doubtful.any():
            task = partial(self._by_bayes, doubtful, context)
            found = np.fmax(found, _joined(self._dataset, task, self.chunk_size)[0])
        return found

    def _mean_density(self) -> sp.Expr | None:
        """A point's density averaged over q, where all latents are shared and Gaussian."""
        is_gaussian = all(isinstance(runner, GaussianRunner) for runner in self.shared)
        if self.runners or self.graph.lengths or not is_gaussian:
            return None
        factors = (factor for factor in self.graph.factors if factor.scope is Scope.POINT)
        density = sp.exp(sp.Add(*(factor.log_density for factor in factors)))
        mean = self.program.mean(by_levels(density))
        return None if DRAWS in variables(mean) or self.plan.unknowns.censored else mean

    def _by_integral(
        self, density: sp.Expr, context: Context[None], chunk: Chunk, state: None
    ) -> tuple[list[np.ndarray], None]:
        values = self._frame(chunk, context, None).seen_by(Scope.POINT)
        return [np.log(evaluate(density, values) + np.zeros((1, chunk.count)))[0]], None

    def _by_draws(self, context: Context[None]) -> tuple[np.ndarray, np.ndarray]:
        """Each draw's share (draws, points) of each point's density, and that density's log."""
        graph, dataset, sizes = self.graph, self._dataset, self._setting.constants
        given = replace(self.plan.unknowns, given=frozenset(graph.shared), bounded=frozenset())
        plan = choose_plan(given, {**sizes, graph.points_name: dataset.count}, "auto", named=False)
        kind: type[GeneralEngine] = Conditioned if plan.outer else GeneralEngine
        engine = kind(self._setting, plan, alone=True)
        entries = max(map(len, dataset.arrays.values())) * engine.entries_of_a_row
        affordable = _DRAWN_ENTRIES // entries if plan.is_exact else _FEWEST_DRAWS
        count = 2 ** int(np.log2(np.clip(affordable, _FEWEST_DRAWS, _MOST_DRAWS)))
        many = replace(context, values={**context.values, DRAWS.key: count})
        draws = self._frame(NO_DATA, many, None, local=False).arrays(Scope.SHARED, self.everything)
        logs, states = [], None
        for n in range(count):
            known = {node.key: draws[draws_of(node).key][:, :, n] for node in graph.shared}
            at_draw = engine.context({**context.values, **known}, context.hints)
            task = partial(_settled, engine, at_draw)
            found, states = _joined(dataset, task, engine.chunk_size, states)
            logs.append(found)
        shares, total = normalise(np.nan_to_num(logs, nan=-1e200, neginf=-1e200))
        return shares, total - np.log(count)

    def _by_bayes(
        self, wanted: np.ndarray, context: Context[None], chunk: Chunk, state: None
    ) -> tuple[list[np.ndarray], None]:
        found = np.full(chunk.count, -np.inf)
        for n in np.flatnonzero(wanted[chunk.start : chunk.start + chunk.count]):
            point = points_of(self.graph, chunk, np.array([n]))
            (free_energy,), kept = _settled(self, context, point, None)
            frames = (self._recalled(point, context, kept) for _ in self.shared)
            gains = [0.0, *map(self._gain, self.shared, frames)]
            found[n] = free_energy[0] + (sum if self.plan.is_exact else max)(gains)
        return [found], None

    def _gain(self, runner: FreeFormRunner | GaussianRunner, frame: Frame) -> float:
        """How far F rises where the block may follow the frame's one point."""
        if not runner.block.is_optimal or self.plan.unknowns.bounded:
            return 0.0
        if isinstance(runner, GaussianRunner):
            return _gain_of_gaussian(runner, frame)
        q, before = frame.q[runner], self._free_energy(frame)
        for _ in range(0 if self.plan.is_exact or not self.runners else _ROUNDS):
            frame.set(runner, runner.tilted(frame, q)[0])
            self._sweep(frame)
        terms = _terms_of(self.program, runner.block)
        mean = sum(np.sum(frame.sums(own, Scope.SHARED, {}, 1.0).get((), 0.0)) for own in terms)
        return float((self._free_energy(frame) - before)[0]) - mean + runner.tilted(frame, q)[1]


@lru_cache(maxsize=64)
def _terms_of(program: EMProgram, block: FreeFormBlock) -> list[CompiledSum]:
    """The means of the terms that hold the block's nodes."""
    found = []
    for source, terms in block.log_densities.items():
        for node in block.nodes:
            terms = replace_entries(terms, own(node), partial(Entry, node))
        mean = program.mean(Total(terms, *block.unit))
        found.append(CompiledSum(SumOver(*source, {}), {(): mean}, contracted=True))
    return found


def _gain_of_gaussian(runner: GaussianRunner, frame: Frame) -> float:
    """log E[exp t] - E[t], for the quadratic terms t that the point gives the block."""
    target, q = runner.target(frame), frame.q[runner]
    (_, linear, precision), old = target.at(q), target.packed(q)
    pulled = runner.arrow.times(precision, old.mean) if runner.arrow else old.mean @ precision[0]
    shift, _, log_det = target.solve(old.precision + precision, linear - pulled)
    narrowing = log_det - old.log_det + target.trace(precision, old.cov)
    return float(np.vdot(linear - pulled, shift) + narrowing[0]) / 2


def _settled(
    engine: Engine, context: Context[None], chunk: Chunk, state: ChunkState
) -> tuple[list[np.ndarray], ChunkState]:
    """F of each point."""
    for _ in range(_MOST_STEPS):
        q = engine.infer(chunk, context, state)
        if (state := q.state) is None or q.unsettled <= _SETTLED:
            break
    assert q.per_point is not None
    return [q.per_point], state


def _joined(dataset: Dataset, task: partial, size: int, states: object = None) -> tuple:
    parts, states = dataset.fold(task, operator.iadd, size, states)
    return np.concatenate(parts), states
