"""One chunk during an E-step: its data and the q of each block, as each scope sees them."""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np
import sympy as sp

from ....derive.posterior.blocks import LatentBlock
from ....derive.posterior.unknowns import Unknowns, level_of
from ....derive.program import EMProgram, SumOver
from ....expressions import (
    Dim,
    Entry,
    Expect,
    Scope,
    Slot,
    Tensor,
    Variable,
    fresh,
    open_array,
    replace_entries,
    shape_of,
)
from ....graph import Factor, Node, sized
from ....graph.intervals import interval_slots
from ....lowering import COUNT, WEIGHTS, Values, compiled, evaluate
from ....quadrature.coordinates import IntervalMap, SimplexMap
from ...data.dataset import Chunk
from ...data.sequences import by_scope
from ...expectations.posterior import row_weights

# Every array has two leading axes, of states and of rows. Either may be 1, and broadcast.
Arrays = dict[str, np.ndarray]
ENTROPY = "entropy"  # the key of each block's own, with the axes (1, rows, *unit)
_STATES = Dim("states of a shared block")
_DEPTHS = {Scope.SHARED: 0, Scope.POINT: 1}  # a scope sees the nodes of its own depth, or less


class Runner(Protocol):
    """The numeric side of one block. Its q is a dict of arrays, which are never written to."""

    level: Scope

    @property
    def block(self) -> LatentBlock: ...

    def like(self, program: EMProgram, sizes: Values) -> "Runner":
        """The runner of the same block in another program, or at other sizes."""

    def placeholder(self, frame: "Frame") -> Arrays:
        """Any valid q, for the blocks that are updated before this one."""

    def update(self, frame: "Frame", evidence: float, rough: bool = False) -> None:
        """Raise F, with the factors of other nodes raised to the power `evidence`.

        A `rough` update may leave the entropy as it was.
        """

    def jittered(self, q: Arrays) -> Arrays:
        """q off any symmetry, such as a mean of 0 in a product of latents."""

    def slots(self, frame: "Frame", q: Arrays, scope: Scope, extras: Container[str]) -> Arrays:
        """What the rule for means reads. Draws and quadrature nodes come if `extras` has them."""


def _sees(scope: Scope, level: Scope) -> bool:
    return _DEPTHS.get(scope, 2) >= _DEPTHS.get(level, 2)


def with_axes(array: Any, rank: int) -> np.ndarray:
    """The result of compiled code, with the two leading axes that it may lack."""
    return np.array(array, dtype=float, copy=None, ndmin=rank + 2)


class CompiledSum:
    """The code of a `SumOver`: for each of its `keys`, an array of one occurrence of its scope.

    If the sum is `contracted`, the code itself adds up the rows under weights, which spares memory.
    It then takes the values of the `states` for all states at once, on an axis of their own.
    """

    def __init__(
        self,
        statement: SumOver,
        means: Mapping[Any, sp.Expr],
        contracted: bool = False,
        states: Sequence[Variable] = (),
    ) -> None:
        """`means` has the statement's arrays, or their derivatives, in the slots of q."""
        self.scope, self.is_prior, self.contracted = statement.scope, statement.is_prior, contracted
        self.keys, arrays = list(means), list(means.values())
        self.ranks = [len(shape_of(array)) for array in arrays]
        self._states = {v: Slot(f"all {v.key}", (_STATES, *v.axes), v.domain) for v in states}
        self.code = compiled(*(map(self._over_rows, arrays) if contracted else arrays))

    def _over_rows(self, array: sp.Expr) -> sp.Expr:
        (indices, entry), state = open_array(array), fresh(_STATES)
        for variable, slot in self._states.items():
            entry = replace_entries(entry, variable, partial(Entry, slot, state))
        return Tensor(Expect(entry), state, *indices)

    def total(self, values: Values, weights: np.ndarray) -> list[np.ndarray]:
        """Of a contracted sum, with the axes (states, 1, ...)."""
        states = {slot.key: values[variable.key][:, 0] for variable, slot in self._states.items()}
        total = max(weights.sum(), 1e-300)
        sizes = {_STATES.key: max(map(len, states.values()), default=1), COUNT.key: total}
        arrays = self.code({**values, **states, **sizes, WEIGHTS.key: weights[None]})
        return [total * array[:, None] for array in arrays]

    def __call__(self, values: Values) -> list[np.ndarray]:
        return [with_axes(a, rank) for a, rank in zip(self.code(values), self.ranks, strict=True)]


def energy_sum(program: EMProgram, factors: Sequence[Factor], scope: Scope) -> CompiledSum:
    """The terms of F from those of the factors that are in this scope, as a shared block sums."""
    energy = program.energy([factor for factor in factors if factor.scope is scope])
    return CompiledSum(SumOver(scope, True, {}), {(): energy}, scope is not Scope.SHARED)


class Frame:
    """`memory` is for what a block wants to know again in the next E-step, such as its grids."""

    def __init__(self, unknowns: Unknowns, chunk: Chunk, values: Values, memory: Mapping) -> None:
        self.unknowns, self.chunk, self.values = unknowns, chunk, values
        self.memory = dict(memory)
        scoped = by_scope(unknowns.graph, chunk.values, chunk) if chunk.values else {}
        self.data = {scope: arrays for scope, (arrays, _) in scoped.items()}
        self.q: dict[Runner, Arrays] = {}
        self.turn, self.scans = 0, False  # the E-step's number, and whether it looks for modes
        self.is_hasty = False  # while it does, the integrals within need only be rough
        self.sweeps = 1  # how many this E-step makes, and then how many the next one should
        self.error = 0.0  # of quadratures, summed over the rows
        self.energies: dict[Scope, np.ndarray] = {}  # each is kept until its q changes
        self._slots: dict[Runner, dict[Scope, Arrays]] = {}
        self.marginals: dict[tuple[Runner, Scope], Any] = {}  # what a runner made of its last q

    def set(self, runner: Runner, q: Arrays) -> None:
        self.q[runner], self._slots[runner] = q, {}
        self.energies = {s: e for s, e in self.energies.items() if not _sees(s, runner.level)}

    def seen_by(self, scope: Scope, extras: Container[str] | None = None) -> dict[str, Any]:
        """The sizes, the parameters, the data and the slots of q."""
        return {**self.values, **self.arrays(scope, extras)}

    def arrays(self, scope: Scope, extras: Container[str] | None = None) -> Arrays:
        found = dict(self.data.get(scope, {}))
        for runner, q in self.q.items():
            if not _sees(scope, runner.level):
                continue
            if extras is not None:
                found.update(runner.slots(self, q, scope, extras))
                continue
            if scope not in self._slots[runner]:
                self._slots[runner][scope] = runner.slots(self, q, scope, ())
            found.update(self._slots[runner][scope])
        return found

    # Between the rows of a block's level and those of a scope

    def sums(
        self, terms: CompiledSum, level: Scope, states: Arrays, evidence: float
    ) -> dict[Any, np.ndarray]:
        """`summed` by key, times `evidence` unless the terms are a prior's. Empty if that is 0."""
        power = 1.0 if terms.is_prior else evidence
        if not (power and self.count(terms.scope)):
            return {}
        arrays = zip(terms.keys, self.summed(terms, level, states), strict=True)
        return {key: array if power == 1 else power * array for key, array in arrays}

    def summed(self, terms: CompiledSum, level: Scope, states: Arrays) -> list[np.ndarray]:
        """For each row of the level, the sum of the terms that see it, in these states."""
        scope = terms.scope
        own = {key: self.gather(array, level, scope) for key, array in states.items()}
        values = {**self.seen_by(scope), **own}
        if level is not Scope.SHARED or scope is level:
            return [self.scatter(array, scope, level) for array in terms(values)]
        weights = row_weights(scope, self.chunk)
        weights = np.ones(self.count(scope)) if weights is None else weights
        return terms.total(values, weights)

    def count(self, scope: Scope) -> int:
        if scope is Scope.SHARED:
            return 1
        if scope is Scope.POINT or self.chunk.lengths is None:
            return self.chunk.count
        return int(scope.occurrences(self.chunk.lengths).sum())

    def rows(self, scope: Scope) -> np.ndarray:
        assert self.chunk.lengths is not None
        return scope.rows(self.chunk.lengths)

    def gather(self, array: np.ndarray, level: Scope, scope: Scope, back: int = 0) -> np.ndarray:
        """The row that each occurrence of the scope sees, or the one `back` steps before it."""
        if array.shape[1] == 1 or scope is level:
            return array
        if level is Scope.STEP:
            return array.take(self.rows(scope) - back, axis=1)
        return np.repeat(array, scope.occurrences(self.chunk.lengths), axis=1)

    def scatter(self, array: np.ndarray, scope: Scope, level: Scope, back: int = 0) -> np.ndarray:
        """For each row of the level, the sum over the occurrences that see it."""
        if scope is level:
            return array
        total = np.zeros((len(array), self.count(level), *array.shape[2:]))
        if level is Scope.STEP:
            total[:, self.rows(scope) - back] = array
            return total
        counts = scope.occurrences(self.chunk.lengths)
        array = np.broadcast_to(array, (len(array), counts.sum(), *array.shape[2:]))
        total[:, counts > 0] = np.add.reduceat(array, (np.cumsum(counts) - counts)[counts > 0], 1)
        return total

    def by_point(self, array: np.ndarray, scope: Scope) -> np.ndarray:
        """Each data point's sum over its rows, and over all later axes."""
        rows = array.sum(tuple(range(2, array.ndim)))
        if scope is Scope.SHARED:
            return np.full(
                self.chunk.count, rows[0, 0] / self.values[self.unknowns.graph.points_name]
            )
        return np.broadcast_to(self.scatter(rows, scope, Scope.POINT)[0], self.chunk.count)

    # What the data says of a node

    def shape(self, axes: Sequence[sp.Expr]) -> tuple[int, ...]:
        return sized(axes, self.values)

    def given(self, variable: Variable) -> np.ndarray:
        return np.asarray(self.chunk.values[variable.key])[None]

    def ends(self, node: Node) -> tuple[np.ndarray, np.ndarray]:
        """Between which each entry lies, by its support and by the data."""
        indices = self.unknowns.graph.factors_of(node)[-1].whole.indices
        ends = []
        for end in self.unknowns.ends(node):
            if not end.is_number:
                known = {**self.values, **self.data.get(level_of(node), {})}
                ends.append(with_axes(evaluate(Tensor(end, *indices), known), len(node.shape)))
            else:
                ends.append(with_axes(float(end), len(node.shape)))
        low, high = ends
        if node in self.unknowns.censored:
            start, stop = map(self.given, interval_slots(node)[:2])
            as_given = (start == stop) | ((node.domain == "circle") & np.isfinite(stop - start))
            low = np.where(as_given, start, np.maximum(low, start))
            high = np.where(as_given, stop, np.minimum(high, stop))
        elif node in self.unknowns.missing:
            data = self.given(node)
            low, high = (np.where(np.isnan(data), end, data) for end in ends)
        return low, high

    def coordinates(self, node: Node) -> IntervalMap | SimplexMap:
        return SimplexMap() if node.domain == "simplex" else IntervalMap(*self.ends(node))
