"""A plate of categorical data with a state for each row, as the words and topics of LDA.

Where the state's prior sees only the data point, and the data only the state and shared latents,
q(state) is a product a[point, state] · b[symbol, state], normalised. It is then never stored: all
that the other blocks and the statistics need are its sums by point and by symbol, which are two
sparse matrix products.
"""

from collections.abc import Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from .....derive.expectations.rules import ExpectationRule
from .....derive.posterior.free_form import FreeFormBlock
from .....derive.posterior.plan import PosteriorPlan
from .....derive.program import EMProgram
from .....expressions import Entry, RandomSlot, Scope, Tensor, Total, at_state, fresh, variables
from .....graph import Node, sized
from .....lowering import Compiled, compiled
from ....data.counted import CountedDataset, cells_of
from ....data.dataset import Chunk, Dataset
from ....expectations.posterior import SHARED_Q, Posterior
from ....kernels import admixture as kernel
from ...base import ChunkState, Context, Setting, Unsuited
from ...general.by_point import ByPoint
from ...general.engine import SweepState
from ...general.frame import ENTROPY, Arrays, Frame, with_axes
from ...general.shared import WithShared

_CHUNK_ENTRIES = 2**22  # of an array over cells and states
_MOST_COUNTED = 2**22  # rows. More are counted in each pass, since a table would double the data
_ROUGH_SWEEPS = 8


@dataclass(frozen=True)
class _ShareRule(ExpectationRule):
    """The mean over a data point's rows, from the share that each state has in them.

    A term that holds the symbol gets its mean over the whole chunk instead. That comes to the same
    sum, since such a term holds no latent of the point.
    """

    state: Node
    symbol: Node

    @property
    def by_point(self) -> RandomSlot:
        return RandomSlot(f"shares of {self.state.name}", self.state.axes, "nonnegative")

    @property
    def by_symbol(self) -> RandomSlot:
        axes = self.state.axes + self.symbol.axes
        return RandomSlot(f"shares of {self.state.name} by symbol", axes, "nonnegative")

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*map(self._of_term, sp.Add.make_args(expr)))

    def _of_term(self, term: sp.Expr) -> sp.Expr:
        k, v = fresh(self.state.states), fresh(self.symbol.states)
        if self.symbol in variables(term):
            term = at_state(at_state(term, self.state, k), self.symbol, v)
            return Total(Entry(self.by_symbol, k, v) * term, k, v)
        if self.state in variables(term):
            return Total(Entry(self.by_point, k) * at_state(term, self.state, k), k)
        return term


@lru_cache(maxsize=64)
def _logits(program: EMProgram, rule: _ShareRule) -> list[Compiled]:
    """log a for one point, and log b."""
    state, symbol, unknowns = rule.state, rule.symbol, program.unknowns
    k, v = fresh(state.states), fresh(symbol.states)
    prior, likelihood = (
        at_state(unknowns.log_density(unknowns.graph.factors_of(node)[0]).bound, state, k)
        for node in (state, symbol)
    )
    arrays = Tensor(prior, k), Tensor(at_state(likelihood, symbol, v), v, k)
    return [compiled(program.mean(array)) for array in arrays]


class _Shares:
    """The runner of the plate's states."""

    level = Scope.STEP

    def __init__(self, program: EMProgram, rule: _ShareRule) -> None:
        self._rule, (self._log_a, self._log_b) = rule, _logits(program, rule)

    def placeholder(self, frame: Frame) -> Arrays:
        slots = (self._rule.by_point, self._rule.by_symbol)
        q = {slot.key: np.zeros((1, 1, *frame.shape(slot.axes))) for slot in slots}
        return {**q, ENTROPY: np.zeros((1, 1))}

    def jittered(self, q: Arrays) -> Arrays:
        return q

    def slots(self, frame: Frame, q: Arrays, scope: Scope, extras: Container[str]) -> Arrays:
        return q

    def update(self, frame: Any, evidence: float, rough: bool = False) -> None:
        cells = cells_of(frame.chunk, self._rule.symbol)
        log_a, log_b = self._of_points(frame), evidence * self._of_symbols(frame)
        (a, peak_a), (b, peak_b) = kernel.factor(log_a), kernel.factor(log_b)
        (ratios, logs), lengths = cells.ratios(a, b), np.maximum(frame.chunk.lengths, 1)
        by_point = a * (ratios @ b) / lengths[:, None]
        weights = frame.row_weights / lengths / max(frame.row_weights.sum(), 1e-300)
        by_symbol = b * (ratios.T @ (a * weights[:, None]))

        # The entropy is what the energy, as the rule gives it, lacks of the log normaliser.
        log_normaliser = (logs + cells.table @ peak_b) / lengths + peak_a
        energy = np.vecdot(by_point, log_a) + np.vdot(by_symbol, log_b)
        q = {
            self._rule.by_point.key: by_point[None],
            self._rule.by_symbol.key: by_symbol.T[None, None],
        }
        frame.set(self, {**q, ENTROPY: (log_normaliser - energy)[None]})
        if evidence == 1:  # F then needs no evaluation of its own for the rows
            frame.energies[Scope.STEP] = energy[None]

    def rough_updates(self, frame: Any) -> Iterator[None]:
        """Each one sets only the shares by point, and in single precision."""
        b = kernel.factor(self._of_symbols(frame), np.float32)[0]
        sums = cells_of(frame.chunk, self._rule.symbol).sums_by_point(b)
        while True:
            a = kernel.factor(self._of_points(frame), np.float32)[0]
            by_point = sums(a) / np.maximum(frame.chunk.lengths, 1)[:, None]
            yield frame.set(self, {**frame.q[self], self._rule.by_point.key: by_point[None]})

    def _of_points(self, frame: Frame) -> np.ndarray:
        logits = np.maximum(with_axes(self._log_a(frame.seen_by(Scope.STEP))[0], 1)[0], -1e200)
        return np.broadcast_to(logits, (frame.chunk.count, logits.shape[1]))

    def _of_symbols(self, frame: Frame) -> np.ndarray:
        logits = with_axes(self._log_b(frame.seen_by(Scope.STEP))[0], 2)[0, 0]
        return np.maximum(logits, -1e200, order="C")


class _OnShares(ByPoint):
    """The general sweeps, with the plate's q held as its sums."""

    def __init__(self, setting: Setting, plan: PosteriorPlan, alone: bool = False) -> None:
        steps = (factor for factor in setting.graph.factors if factor.scope is Scope.STEP)
        self.over_rows = self._rule = _ShareRule(*(factor.node for factor in steps))
        super().__init__(setting, plan, alone)
        self.runners[-1] = _Shares(self.program, self._rule)
        self.chunk_size = _CHUNK_ENTRIES // sized([self._rule.state.states], self.sizes)[0]

    def _from_prior(self, frame: Frame, accuracy: float) -> tuple[np.ndarray, float]:
        """From the prior. Rough sweeps cost a fifth of the others, so they go most of the way."""
        *others, shares = self.runners
        updates = shares.rough_updates(frame)
        for _ in range(_ROUGH_SWEEPS):
            for runner in others:
                runner.update(frame, 1.0, rough=True)
            next(updates)
        return self._settle(frame, accuracy)

    def _or_restarted(
        self, frame: Frame, context: Context[None], kept: np.ndarray, unsettled: float
    ) -> tuple[np.ndarray, float]:
        """The sums by symbol are over all points, so they are taken again after the choice."""
        frame.set(shares := self.runners[-1], {})
        _, unsettled = super()._or_restarted(frame, context, kept, unsettled)
        shares.update(frame, 1.0)
        return self._free_energy(frame), unsettled


class Admixture(WithShared[None], _OnShares):
    """Posteriors about each row come from the general step, which goes on from this q."""

    beginner_type = _OnShares

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        _require_admixture(setting, plan)
        super().__init__(setting, plan)
        # Only predictions need other draws, and data with entries to predict does not come here.
        self._setting, self.everything = setting, self._extras

    @cached_property
    def _by_row(self) -> WithShared[None]:
        engine: WithShared[None] = WithShared(self._setting, self.plan)
        engine.everything = engine._extras
        return engine

    def condense(self, dataset: Dataset) -> Dataset:
        """An iteration then costs the nonzero cells of the table, however large the counts are."""
        rows = dataset.arrays[self._rule.symbol]
        if not dataset.is_local or (isinstance(rows, np.ndarray) and len(rows) > _MOST_COUNTED):
            return dataset
        counted = CountedDataset.of(dataset, self._rule.symbol)
        self.chunk_size *= max(1, int(counted.table.sum() / max(counted.table.nnz, 1)))
        return counted

    def infer(self, chunk: Chunk, context: Context[None], state: SweepState | None) -> Posterior:
        if context.detailed:
            return self._by_row.infer(chunk, context, self._in_rows(chunk, context, state))
        if not context.values[SHARED_Q].held:  # a second sweep gains less than a new shared q would
            context = replace(context, hints=replace(context.hints, accuracy=np.inf))
        return super().infer(chunk, context, state)

    def most_likely(
        self, chunk: Chunk, context: Context[None], state: ChunkState
    ) -> dict[str, np.ndarray]:
        return self._by_row.most_likely(chunk, context, self._in_rows(chunk, context, state))

    def _in_rows(
        self, chunk: Chunk, context: Context[None], state: SweepState | None
    ) -> SweepState:
        engine, state = self._by_row, state or self.first_state(chunk, context)
        frame = engine._frame(chunk, context, None)
        for runner, q in zip(engine.runners[:-1], state.q or (), strict=False):
            frame.set(runner, q)
        engine.runners[-1].update(frame, 1.0)
        return SweepState([frame.q[runner] for runner in engine.runners], {}, -2)  # no fresh turn


def _require_admixture(setting: Setting, plan: PosteriorPlan) -> None:
    graph, summary = setting.graph, setting.summary
    steps = [factor for factor in graph.factors if factor.scope is Scope.STEP]
    if plan.is_exact or plan.unknowns.bounded_factors or not graph.shared:
        raise Unsuited("q is no product of closed forms, some of them shared")
    if graph.chains or summary.unseen or summary.censored or len(steps) != 2:
        raise Unsuited("a row is not one latent and one node that is always seen")
    prior, likelihood = steps
    plain = all(f.node.states is not None and not f.node.shape for f in steps)
    if not plain or prior.node.observed or not likelihood.node.observed:
        raise Unsuited("a row is not one state and one symbol")
    if any(v.random and v not in graph.latents for v in prior.variables):
        raise Unsuited("the state depends on data")
    if any(v.random and v not in (prior.node, *graph.shared) for v in likelihood.variables):
        raise Unsuited("the symbol depends on its data point")
    *others, last = [block for block in plan.blocks if block.level is not Scope.SHARED]
    others += [block for block in plan.blocks if block.level is Scope.SHARED]
    if last.nodes != (prior.node,) or not all(
        isinstance(b, FreeFormBlock) and not b.states for b in others
    ):
        raise Unsuited("the other blocks have no closed forms")
