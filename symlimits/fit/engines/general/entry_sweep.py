"""A sweep over the units of a block that depend on each other, in which each costs only itself.

A unit's sums are polynomials in the moments of the other units. Their coefficients, such as WᵀW
and Wᵀy, hold no unit's q and are computed before the sweep. A unit's turn then reads its own slice
of them, and renews its own slice of the moments.
"""

import math
from collections.abc import Callable

import numpy as np
import sympy as sp

from ....derive.expectations.products import Entries, Place
from ....derive.expectations.rules import NoClosedMean, stand_in
from ....derive.posterior.free_form import FreeFormBlock, in_own_values, own
from ....derive.posterior.monomials import by_monomial
from ....derive.program import EMProgram
from ....expressions import (
    Dim,
    Entry,
    RandomSlot,
    Tensor,
    Total,
    Variable,
    entry_at,
    open_array,
    shape_of,
    variables,
)
from ....graph import sized
from ....lowering import Values, compiled
from ....lowering.statistics import indices_in
from .frame import Arrays, CompiledSum, Frame, with_axes

# From the sums of some units to their q, under the keys that the block's rule for means reads.
Solver = Callable[[Arrays], Values]


class EntrySweep:
    """Raises `NoClosedMean` if a unit meets the others through more than their own moments.

    `entries` is the size of the coefficients that each row has for itself.
    """

    def __init__(self, program: EMProgram, block: FreeFormBlock, sizes: Values) -> None:
        self._block, self._moments = block, dict[sp.Expr, Variable]()
        self._coefficients, sums, self.entries = list[CompiledSum](), dict[Variable, sp.Expr](), 0
        self._entries = Entries(block.variables, len(block.unit))
        for statement in program.update(block).sums:
            arrays: dict[str, sp.Expr] = {}
            for slot, array in statement.arrays.items():
                at = (*block.unit, *open_array(slot)[0][len(block.unit) :])
                in_moments = self._entries.mean(entry_at(array, at), self._moment)
                slots = [s for m in self._moments.values() for s in (m, stand_in("here", m))]
                total = entry_at(sums[slot], at) if slot in sums else sp.S.Zero
                for indices, value, coefficient in by_monomial(in_moments, slots).values():
                    axes = (*at, *indices)
                    name = f"coefficient {len(self._coefficients)} {len(arrays)}"
                    named = RandomSlot(name, tuple(index.size for index in axes))
                    arrays[named.key] = program.mean(Tensor(coefficient, *axes))
                    total += Total(Entry(named, *axes) * value, *indices)
                    others = variables(coefficient) - {*map(own, block.nodes)}
                    by_row = any(variable.random for variable in others)
                    self.entries += math.prod(sized(named.axes, sizes)) if by_row else 0
                sums[slot] = Tensor(total, *at)
            self._coefficients.append(CompiledSum(statement, arrays))
        self._slots, self._sums = list(sums), compiled(*sums.values())
        opened = map(open_array, self._moments)
        rank = len(block.unit)
        self._means = compiled(*(Tensor(block.mean_of_own(e, at[:rank]), *at) for at, e in opened))

    def _moment(self, part: sp.Expr, place: Place) -> sp.Expr:
        """The entry of the slot for a mean at one unit. That of the unit in turn is "here"."""
        block = self._block
        if any(not isinstance(v, Dim) for v in variables(part) - block.variables):
            raise NoClosedMean("has a function of an entry and of other arrays")
        spare = [index for index in indices_in(part) if index not in place]
        unit, _ = open_array(block.weights)
        value = in_own_values(self._entries.moved(part, unit), block.variables, block.padded)
        array = Tensor(value, *unit, *spare)
        name = f"moment {len(self._moments)}"
        slot = self._moments.setdefault(array, RandomSlot(name, shape_of(array)))
        return Entry(stand_in("here", slot) if place == block.unit else slot, *place, *spare)

    def __call__(
        self, frame: Frame, q: Values, states: Arrays, evidence: float, solve: Solver
    ) -> Arrays:
        """Each unit's sums as they were at its turn, in a sweep that begins with `q`."""
        block, rank, rows = self._block, len(self._block.unit), frame.count(self._block.level)
        coefficients: Arrays = {}
        for terms in self._coefficients:
            found = frame.sums(terms, block.level, states, evidence)
            for key, own_rank in zip(terms.keys, terms.ranks, strict=True):
                coefficients[key] = _by_unit(found.get(key, with_axes(0.0, own_rank)), rank)
        moments, means = {}, self._means({**frame.values, **q})
        for slot, mean in zip(self._moments.values(), means, strict=True):
            moments[slot] = _by_unit(
                np.broadcast_to(mean, (1, rows, *frame.shape(slot.axes))), rank
            )
        values = {**frame.values, **{slot.key: array for slot, array in moments.items()}}
        here = {stand_in("here", slot).key: array for slot, array in moments.items()}
        sums, unit = Arrays(), frame.shape(block.weights.axes)

        def of_unit(array: np.ndarray, at: tuple[slice, ...]) -> np.ndarray:
            return array[at] if array.shape[2 : 2 + rank] == unit else array

        for place in np.ndindex(unit):
            at = (slice(None), slice(None), *(slice(n, n + 1) for n in place))
            sliced = {key: of_unit(a, at) for key, a in (coefficients | here).items()}
            found = {}
            for slot, array in zip(self._slots, self._sums(values | sliced), strict=True):
                # A sum that is the same for all units comes at their full size.
                found[slot.key] = array = of_unit(with_axes(array, len(slot.axes)), at)
                if slot.key not in sums:
                    shape = (*array.shape[:2], *unit, *array.shape[2 + rank :])
                    sums[slot.key] = _by_unit(np.empty(shape), rank)
                sums[slot.key][at] = array
            given = {key: array[at] for key, array in states.items()}
            means = self._means({**frame.values, **solve(given | found)})
            for array, mean in zip(moments.values(), means, strict=True):
                array[at] = mean
        return sums


def _by_unit(array: np.ndarray, rank: int) -> np.ndarray:
    """A copy in which each unit's slice lies together in memory."""
    units, front = range(2, 2 + rank), range(rank)
    return np.moveaxis(np.moveaxis(array, units, front).copy(), front, units)
