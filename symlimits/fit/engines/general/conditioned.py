"""Exact inference across two levels: q(a point's latents) times q(its rows' latents | those).

Each data point is written out once for each state of its outer latents, which the copy then takes
as data. The general engine infers the inner latents of all copies at once. A copy's F is the log
joint of its state and the point's data, and that weighs the states.
"""

from dataclasses import replace
from typing import Any

import numpy as np

from ....derive.posterior.free_form import own
from ....derive.posterior.plan import PosteriorPlan
from ....expressions import Scope
from ...data.dataset import Chunk
from ...data.sequences import points_of
from ...expectations.posterior import Posterior, ScopePosterior
from ..base import Context, Setting
from ..states import normalise
from .engine import GeneralEngine, SweepState
from .frame import Arrays, Frame
from .free_form import NO_WEIGHT
from .states import BlockStates

_STRIDE_ABOVE_A_GRID = 5


class Conditioned(GeneralEngine[None]):
    """Its runners are those of the inner blocks, and `_outer` lays out the outer states."""

    def __init__(self, setting: Setting, plan: PosteriorPlan, alone: bool = False) -> None:
        super().__init__(setting, plan, alone)
        assert plan.outer is not None
        rows = max(1, round(setting.constants[self.graph.lengths[0].name]))
        width = rows * max(1, self.entries_of_a_row)
        self._outer = BlockStates(plan.unknowns, plan.outer, setting.constants, width)
        self.chunk_size = max(1, self.chunk_size // self._outer.least)
        self.entries_of_a_row *= self._outer.least
        self._outer.stride = _STRIDE_ABOVE_A_GRID if self.integration_error else 1
        self.add_tolerance_of(self._outer)

    def economise(self, rows: int) -> None:
        super().economise(rows * self._outer.least)
        self._outer.economise(rows)

    def _inferred(self, frame: Frame, context: Context[None]) -> Posterior:
        copies, log_weights = self._weighed(frame, context)
        weights, by_point = normalise(log_weights)
        # Far out, a state may have infinite terms. It has no weight, so the best stands in for it.
        unfit = weights < NO_WEIGHT
        needed = ~unfit.all(1)
        states = np.where(unfit, weights.argmax(0), np.arange(len(unfit))[:, None])[needed]
        q = {
            scope: self._by_state(q, scope, frame, states, weights[needed])
            for scope, q in self._q_by_scope(copies, context).items()
        }
        state = SweepState(None, copies.memory, frame.turn)
        error = frame.error + copies.error / len(weights)
        return Posterior(q, float(by_point.sum()), state, 0.0, by_point, error)

    def infer(self, chunk: Chunk, context: Context[None], state: SweepState | None) -> Posterior:
        return self._inferred(self._next_frame(chunk, context, state), context)

    def recall(self, chunk: Chunk, context: Context[None], state: SweepState | None) -> Posterior:
        return self._inferred(self._frame(chunk, context, state), context)

    def _weighed(self, frame: Frame, context: Context[None]) -> tuple[Frame, np.ndarray]:
        """The frame of the chunk's copies, and their log weights (states, points)."""
        copies, count, name = frame, frame.chunk.count, self._outer.block.states

        def log_joint(chunk: Chunk, scans: bool = False) -> np.ndarray:
            nonlocal copies
            copies = self._frame(chunk, context, SweepState(None, copies.memory))
            copies.scans, copies.is_hasty = scans, frame.is_hasty
            self._sweep(copies)
            found = self._free_energy(copies).reshape(-1, count)
            return np.where(found < np.inf, found, -np.inf)

        found = self._outer.weigh(
            frame, lambda states: log_joint(self._copies(frame.chunk, states))
        )
        log_weights, log_widths = (array.reshape(-1, count) for array in found[:2])
        if frame.scans and copies.error:  # the inner integrals look for their modes on these alone
            again = log_joint(copies.chunk, True) + log_widths
            log_weights = np.where(log_weights > -np.inf, again, -np.inf)
        frame.error = float(np.sum(found.error))
        copies.memory[name] = frame.memory.get(name)
        return copies, log_weights

    def _copies(self, chunk: Chunk, states: Arrays) -> Chunk:
        """All points in the first state, then all in the second, and so on."""
        count = max(map(len, states.values()))
        copies = points_of(self.graph, chunk, np.tile(np.arange(chunk.count), count))
        for node in self._outer.block.nodes:
            array = states[own(node).key]
            array = np.broadcast_to(array, (count, chunk.count, *array.shape[2:]))
            copies.values[node.key] = array.reshape(-1, *array.shape[2:])
        return copies

    def _by_state(
        self, q: ScopePosterior, scope: Scope, frame: Frame, states: np.ndarray, weights: np.ndarray
    ) -> ScopePosterior:
        """The q of the copies in these `states` (states, points), as that of the chunk."""
        rows, lengths = frame.count(scope), scope.occurrences(frame.chunk.lengths)
        places = np.repeat(states, lengths, 1) * rows + np.arange(rows)

        def chosen(array: Any) -> Any:
            return array[0][places] if np.ndim(array) > 1 and array.shape[1] > 1 else array

        data = frame.data.get(scope, {})
        values = {key: data[key] if key in data else chosen(a) for key, a in q.values.items()}
        weights, unseen = np.repeat(weights, lengths, 1), chosen(q.unseen_entropy)
        return replace(q, weights=weights, values=values, count=rows, unseen_entropy=unseen)

    def most_likely(
        self, chunk: Chunk, context: Context[None], state: SweepState | None
    ) -> dict[str, np.ndarray]:
        """The outer latents' mode, and then that of the inner ones in the best state with it."""
        copies, log_weights = self._weighed(self._frame(chunk, context, state), context)
        weights, nodes = normalise(log_weights)[0], self._outer.block.nodes
        states = {n: copies.given(n).reshape(*weights.shape, -1) for n in nodes}
        discrete = [*self._outer.block.finite, *self._outer.counts]
        totals = np.ones(weights.shape)
        for state_number in range(len(weights) if discrete else 0):
            alike = np.all([(states[n] == states[n][state_number]).all(-1) for n in discrete], 0)
            totals[state_number] = np.sum(weights * alike, 0)
        best = np.where(totals == totals.max(0), weights, -1).argmax(0)
        at = best * chunk.count + np.arange(chunk.count)
        given = {own(node).key: copies.given(node)[:, at] for node in nodes}
        inner = super().most_likely(self._copies(chunk, given), context, None)
        return {node.name: given[own(node).key][0] for node in discrete} | inner
