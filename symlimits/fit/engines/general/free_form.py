"""Runs the update of a block of free form: its sums, its definitions, and then its states."""

from collections.abc import Container
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import sympy as sp

from ....derive.expectations.rules import NoClosedMean, stand_in
from ....derive.posterior.free_form import FreeFormBlock, own
from ....derive.program import EMProgram, SumOver, WeighStates
from ....expressions import Scope, Tensor, Variable, variables
from ....lowering import Values, compiled, evaluate
from ...kernels.discrete_chain.forward_backward import forward_backward
from ..states import normalise
from .entry_sweep import EntrySweep
from .extras import draws, quadrature_nodes
from .frame import ENTROPY, Arrays, CompiledSum, Frame, energy_sum, with_axes
from .states import BlockStates

PAIRS = "pairs"  # the key of a chain's q(previous state, state), at the row of the later step
NO_WEIGHT = 1e-30  # the weight of a state or a quadrature node that no mean can feel
_JITTER, _ROUNDING = 0.3, 16 * np.finfo(float).eps


class FreeFormRunner:
    """Its q has the block's slots, and the entropy of each unit."""

    entries = 0  # of its q in one row, beyond those of its states

    def __init__(self, program: EMProgram, block: FreeFormBlock, sizes: Values, width: int) -> None:
        self.block, self.level, update = block, block.level, program.update(block)
        self.states = BlockStates(program.unknowns, block, sizes, width)

        states = [own(node) for node in (*block.finite, *block.numeric)]

        def code(statement: SumOver) -> CompiledSum:
            means = {slot.key: program.mean(array) for slot, array in statement.arrays.items()}
            over_points = self.level is Scope.SHARED is not statement.scope
            return CompiledSum(statement, means, over_points, states if over_points else ())

        self.sums, self._entry_by_entry = list(map(code, update.sums)), update.entry_by_entry
        self._summed = {block.constant, *(slot for own in update.sums for slot in own.arrays)}
        self._lets = [(slot, compiled(array)) for slot, array in update.lets]
        kernel = update.kernel or WeighStates(block.log_weight)
        assert isinstance(kernel, WeighStates)
        self._log_weight = Tensor(kernel.log_weight, *block.unit)
        self._moves = list(map(code, kernel.moves or ()))
        childless = [own(node) for node in block.padded if not program.unknowns.graph.using(node)]
        entropies = {q.variable: q.entropy for q in block.conditionals}
        self._entropy, self._unseen = (
            compiled(Tensor(block.mean_of_own(sp.Add(*parts), block.unit), *block.unit))
            for parts in (entropies.values(), map(entropies.get, childless))
        )
        on_demand = {slot for c in block.conditionals for slot in c.quadrature}
        self._held = [slot for slot in block.slots if slot not in on_demand]
        self._sweep: EntrySweep | None = None
        if update.entry_by_entry and self.level is Scope.SHARED:
            factors = program.unknowns.factors_holding(block.nodes)
            scopes = dict.fromkeys(factor.scope for factor in factors)
            self._energies = [energy_sum(program, factors, scope) for scope in scopes]
        elif update.entry_by_entry and not (block.is_chain or block.numeric):
            with suppress(NoClosedMean):
                self._sweep = EntrySweep(program, block, sizes)
                self.entries = self._sweep.entries

    def like(self, program: EMProgram, sizes: Values) -> "FreeFormRunner":
        return FreeFormRunner(program, self.block, sizes, self.states.width)

    def placeholder(self, frame: Frame) -> Arrays:
        q = {ENTROPY: np.zeros((1, 1, *self.states.unit))}
        for slot in self._held:
            shape = frame.shape(slot.axes)
            value = np.eye(shape[-1]) if slot.domain == "spd" else 0.5
            q[slot.key] = np.broadcast_to(value, (1, 1, *shape))
        q.update({key: table[:1] for key, table in self.states.table.items()})
        q.update(
            {own(n).key: frame.values[n.key] for n in self.block.finite if n.key in frame.values}
        )
        q[self.block.weights.key] = np.ones((1, 1, *self.states.unit))
        return {**q, PAIRS: q[self.block.weights.key]} if self.block.is_chain else q

    def jittered(self, q: Arrays) -> Arrays:
        rng, q = np.random.default_rng(0), dict(q)
        for conditional in self.block.conditionals:
            mean = next(iter(conditional.arguments.values()))
            for slot in self.block.definitions if conditional.form.is_gaussian else ():
                if slot in variables(mean):
                    q[slot.key] = q[slot.key] + _JITTER * rng.standard_normal(q[slot.key].shape[2:])
        return q

    def update(self, frame: Frame, evidence: float, rough: bool = False) -> None:
        places, sums = list(np.ndindex(self.states.unit)) if self.block.is_chain else [], None
        if self._sweep is not None and not any(node.observed for node in self.block.finite):
            states = self._seen_entries(frame) | self.states.table
            old, solve = self._lifted(frame.q[self]), partial(self._of_sums, frame)
            sums = self._sweep(frame, old, states, evidence, solve)
        elif self._entry_by_entry and self.level is Scope.SHARED:
            return self._several_at_once(frame, evidence)
        elif self._entry_by_entry:
            return self._in_turn(frame, evidence)
        if self.block.states is not None:
            return frame.set(self, self._solved(frame, evidence, places, sums, rough))
        q = self._closed(frame, evidence, self._seen_entries(frame), sums)
        del q[self.block.constant.key]
        q[self.block.weights.key] = np.ones((1, 1, *self.states.unit))
        entropy = frame.q[self][ENTROPY] if rough else self._entropy_of_conditionals(frame, q)
        return frame.set(self, {**q, ENTROPY: entropy})

    def _of_sums(self, frame: Frame, given: Arrays) -> Values:
        """The q of some units with finitely many states, from their states and their sums."""
        q, weights = self.defined(frame, given), np.ones((1, 1))
        if self.block.states is not None:
            found = evaluate(self._log_weight, {**frame.values, **q})
            weights = normalise(np.where(found < np.inf, found, -np.inf))[0]
        return self._lifted({**q, self.block.weights.key: weights})

    def _in_turn(self, frame: Frame, evidence: float) -> None:
        """One unit at a time, so that F cannot fall. Each evaluates the formulas of all."""
        q: Arrays = {}
        for place in np.ndindex(self.states.unit):
            new, at = self._solved(frame, evidence, [place]), (slice(None), slice(None), *place)
            q = self._to_hold(q or frame.q[self], new, copy=not q)
            for key, array in new.items():
                q[key][at] = array[at]
            frame.set(self, q)

    def _several_at_once(self, frame: Frame, evidence: float) -> None:
        """For shared units, whose turns are passes over the data. All move at once if F rises.

        Otherwise the half that would move most does, and so on. One alone cannot lower F.
        """

        def free_energy() -> float:
            terms = (frame.sums(terms, self.level, {}, 1.0)[()] for terms in self._energies)
            return float(sum(map(np.sum, (frame.q[self][ENTROPY], *terms))))

        before, new = free_energy() if evidence else -np.inf, self._solved(frame, evidence, [])
        old, unit = self._to_hold(frame.q[self], new, copy=False), self.states.unit
        moves = [
            np.abs(a - old[key]).sum((0, 1)).reshape(*unit, -1).sum(-1) for key, a in new.items()
        ]
        ranks = np.argsort(np.argsort(-np.sum(moves, 0), None)).reshape(unit)
        for halvings in range(ranks.size.bit_length()):
            moving = ranks < ranks.size >> halvings
            masks = {
                key: moving.reshape(unit + (1,) * (a.ndim - 2 - len(unit)))
                for key, a in new.items()
            }
            frame.set(self, {key: np.where(masks[key], a, old[key]) for key, a in new.items()})
            if not free_energy() < before - _ROUNDING * abs(before):
                break

    def _to_hold(self, old: Arrays, new: Arrays, copy: bool) -> Arrays:
        """The old arrays with room for the new ones."""
        room = {}
        for key, array in new.items():
            kept = self.with_states(old, key, len(array))
            shape = np.broadcast_shapes(kept.shape, array.shape)
            room[key] = np.broadcast_to(kept, shape).copy() if copy or shape != kept.shape else kept
        return room

    def with_states(self, q: Arrays, key: str, count: int) -> np.ndarray:
        """An array of q with at least so many states. Those that are added have no weight."""
        array, is_weight = q[key], key in (self.block.weights.key, PAIRS)
        added = np.repeat(array[:1] * (not is_weight), max(count - len(array), 0), 0)
        return np.concatenate([array, added]) if len(added) else array

    def _solved(
        self,
        frame: Frame,
        evidence: float,
        places: list[Any],
        sums: Arrays | None = None,
        rough: bool = False,
    ) -> Arrays:
        """The best q of each unit, given all else. That of a chain is right at `places`."""
        block, q, seen = self.block, {}, self._seen_entries(frame)

        def log_weight(states: Arrays) -> np.ndarray:
            q.update(self._closed(frame, evidence, seen | states, sums))
            found = with_axes(evaluate(self._log_weight, {**frame.values, **q}), len(block.unit))
            if block.conditionals and block.numeric:  # far out, what cancels must not gain weight
                found = found - _ROUNDING * np.abs(q[block.constant.key])
            size = max(map(len, states.values()), default=1)
            return np.broadcast_to(
                np.where(found < np.inf, found, -np.inf), (size, *found.shape[1:])
            )

        log_weights, log_widths, error = self.states.weigh(frame, log_weight)
        frame.error += float(np.sum(error))
        within, log_sums = normalise(log_weights, 1)
        if block.is_chain:
            probs, q[PAIRS], entropy = self._smoothed(frame, log_sums, evidence, places)
        else:
            probs = normalise(log_sums)[0]
            entropy = _entropy(probs)
        weights = probs[:, None] * within
        if block.numeric:
            entropy = entropy + np.sum(probs * _entropy(within, 1), 0)
            entropy = entropy + np.sum(weights * np.where(weights > 0, log_widths, 0.0), (0, 1))
        weights = weights.reshape(-1, *weights.shape[2:])
        impossible = np.isinf(log_weights).reshape(-1, *log_weights.shape[2:])
        unfit = impossible | (weights < NO_WEIGHT * bool(block.numeric))
        del q[block.constant.key]
        mass = weights
        common = all(array.shape[1] == 1 for key, array in q.items() if key != PAIRS)
        if common and (impossible == impossible[:, :1]).all():  # so all rows keep the same states
            unfit, mass = unfit.all(1, keepdims=True), weights.sum(1, keepdims=True)
        if unfit.any():
            q.update(_without(q, unfit, mass.argmax(0)))
        q[block.weights.key] = weights
        if block.conditionals and not rough:
            entropy = entropy + self._entropy_of_conditionals(frame, q)[0]
        return {**q, ENTROPY: entropy[None]}

    def _closed(self, frame: Frame, evidence: float, given: Arrays, sums: Arrays | None) -> Arrays:
        """The arrays of the conditionals, for each of the states that are given."""
        return self.defined(frame, given | (sums or self.potentials(frame, given, evidence)))

    def defined(self, frame: Frame, q: Arrays) -> Arrays:
        """Add to the states and the natural parameters in `q` all that follows from them."""
        for slot, definition in self._lets:
            q[slot.key] = with_axes(definition({**frame.values, **q})[0], len(slot.axes))
        return q

    def _entropy_of_conditionals(self, frame: Frame, q: Arrays) -> np.ndarray:
        found = self._entropy({**frame.values, **self._lifted(q)})[0]
        return with_axes(found, len(self.block.unit))

    def tilted(self, frame: Frame, q: Arrays) -> tuple[Arrays, float]:
        """q times exp t for the frame's terms t, and log E[exp t]: a ratio of their normalisers."""
        block = self.block
        states = {own(node).key: q[own(node).key] for node in (*block.finite, *block.numeric)}
        sums = self.potentials(frame, states, 1.0)
        # q keeps no constant term, so what was defined from its own must be defined again.
        old = self.defined(frame, {**q, block.constant.key: np.zeros((1, 1, *self.states.unit))})
        new = self.defined(frame, old | {key: old[key] + array for key, array in sums.items()})
        after, before = (evaluate(self._log_weight, {**frame.values, **own}) for own in (new, old))
        weights, log_means = normalise(np.log(q[block.weights.key]) + after - before)
        return {**new, block.weights.key: weights}, float(log_means.sum())

    def _seen_entries(self, frame: Frame) -> Arrays:
        found = {}
        for node in self.block.padded:
            data = frame.given(node)
            found[stand_in("seen", node).key] = 1.0 - np.isnan(data)
            found[stand_in("known", node).key] = np.nan_to_num(data)
        return found

    def potentials(self, frame: Frame, states: Arrays, evidence: float) -> Arrays:
        """Each slot's sum over the scopes, but for the moves of the block's own chains."""
        sums = {slot.key: np.zeros((1, 1, *frame.shape(slot.axes))) for slot in self._summed}
        for terms in self.sums:
            for key, array in frame.sums(terms, self.level, states, evidence).items():
                sums[key] = sums[key] + array
        return sums

    def _log_moves(self, frame: Frame, evidence: float) -> np.ndarray:
        """The log potential of a move, with the axes (previous state, state, moves, *unit)."""
        size, table = self.states.size, self.states.table
        earlier = {own(p).key: table[own(n).key][:, None] for n, p in self._chains()}
        total = np.zeros((size, size, 1, *self.states.unit))
        for terms in self._moves if frame.count(Scope.NEXT) else ():
            if power := 1.0 if terms.is_prior else evidence:
                total = (
                    total + power * terms.code({**frame.seen_by(Scope.NEXT), **table, **earlier})[0]
                )
        return np.where(total < np.inf, total, -np.inf)

    def _chains(self) -> list[tuple[Variable, Variable]]:
        return [(node, node.previous) for node in self.block.nodes if node.previous is not None]

    def _smoothed(
        self,
        frame: Frame,
        log_emissions: np.ndarray,
        evidence: float,
        places: list[Any],
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Forward-backward for each unit: the probabilities, those of pairs, and the entropy."""
        size, steps, later = self.states.size, frame.count(Scope.STEP), frame.rows(Scope.NEXT)
        moves, lengths = self._log_moves(frame, evidence), frame.chunk.lengths
        probs = np.zeros((size, steps, *self.states.unit))
        pairs = np.zeros((size, size, steps, *self.states.unit))
        assert lengths is not None
        for place in places:
            log_step = np.zeros((steps, size, size))
            log_step[later] = moves[:, :, :, *place].transpose(2, 0, 1)
            emissions = np.broadcast_to(log_emissions[:, :, *place], (size, steps))
            found = forward_backward(np.zeros(size), log_step, emissions, lengths)
            probs[:, :, *place] = found.probs
            pairs[:, :, :, *place] = found.pairs.transpose(1, 2, 0)
        pairs, entropy = pairs.reshape(size**2, *probs.shape[1:]), _entropy(probs)
        entropy[later] = _entropy(pairs[:, later]) - entropy[later - 1]
        return probs, pairs, entropy

    def _lifted(self, arrays: Arrays) -> dict[str, Any]:
        """Under the keys that the block's rule reads, with the states on an index of their own."""
        block, size = self.block, len(arrays[self.block.weights.key])
        held = {each.key: arrays[s.key] for s, each in block.slots.items() if s.key in arrays}
        if block.states is None:
            return held
        lifted = {
            k: np.broadcast_to(a, (size, *a.shape[1:])).swapaxes(0, 1)[None]
            for k, a in held.items()
        }
        return {**lifted, block.states.key: size}

    def slots(self, frame: Frame, q: Arrays, scope: Scope, extras: Container[str]) -> Arrays:
        block = self.block
        if block.is_chain and scope is Scope.NEXT:
            size = round(len(q[PAIRS]) ** 0.5)
            table = {key: array[:size] for key, array in self.states.table.items()}
            arrays = {key: np.concatenate([array] * size) for key, array in table.items()}
            arrays.update(
                {own(p).key: np.repeat(table[own(n).key], size, 0) for n, p in self._chains()}
            )
            arrays[block.weights.key] = frame.gather(q[PAIRS], self.level, scope)
            conditionals: tuple = ()
        else:
            arrays = {key: frame.gather(array, self.level, scope) for key, array in q.items()}
            conditionals = block.conditionals
        if not extras:
            return self._lifted(arrays)
        for conditional in conditionals:
            if conditional.numeric and block.slots[conditional.quadrature[0]].key in extras:
                arrays.update(quadrature_nodes(conditional, {**frame.values, **arrays}))
        drawn = draws(block, conditionals, arrays, frame, scope, extras)
        return {**self._lifted(arrays), **drawn}

    def unseen_entropy(self, frame: Frame) -> Any:
        """Of the missing entries that nothing depends on, for each row. Q and Q̄ leave it out."""
        found = with_axes(self._unseen(frame.seen_by(self.level))[0], len(self.block.unit))
        return found.sum(tuple(range(2, found.ndim)))


def _entropy(probs: np.ndarray, axis: int = 0) -> np.ndarray:
    return -np.sum(probs * np.log(np.maximum(probs, 1e-300)), axis)


def _without(q: Arrays, unfit: np.ndarray, best: np.ndarray) -> Arrays:
    """A state without weight may have infinite terms, so it takes the best state's values."""
    replaced = {}
    for key, array in q.items():
        if key != PAIRS and len(array) > 1:
            spare = (1,) * (array.ndim - unfit.ndim)
            array = np.broadcast_to(array, unfit.shape + array.shape[unfit.ndim :])
            chosen = np.take_along_axis(array, best.reshape(1, *best.shape, *spare), 0)
            replaced[key] = np.where(unfit.reshape(unfit.shape + spare), chosen, array)
    return replaced
