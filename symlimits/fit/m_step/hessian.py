"""The Hessian of Q times a stack of directions, derived from the gradient in forward mode.

Each sum that holds a parameter gets a name, and so does its change along the directions. That
keeps the derivative as short as the gradient however deep the nesting. It also keeps x·u together,
where the plain Hessian would form the products of the inputs first and lose half of the digits.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import sympy as sp

from ...expressions import (
    Dim,
    Entry,
    Expect,
    Formula,
    Param,
    RandomSlot,
    Slot,
    Tensor,
    Total,
    Variable,
    canonical_order,
    differential,
    fresh,
    holds,
    is_random,
    map_children,
    open_array,
    variables,
)
from ...lowering import Compiled
from ...lowering.gathering import gathered
from ...lowering.statistics import indices_in

DIRECTIONS = Dim("<directions>")


def direction(variable: Variable) -> Slot:
    """The slot for the variable's change along each direction."""
    kind = RandomSlot if variable.random else Slot
    return kind(f"direction {variable.key}", (DIRECTIONS, *variable.axes))


class Whole(Formula):
    """Its argument, which no rewrite takes apart."""

    def fdiff(self, argindex: int = 1) -> sp.Expr:
        return sp.S.One

    def _lower(self, lowerer: Any) -> Any:
        return lowerer.lower(self.args[0])


@lru_cache(maxsize=4096)
def with_whole_residuals(expr: sp.Expr, params: tuple[Param, ...]) -> sp.Expr:
    """`expr`, such that all of its derivatives round a residual y - x·w - b in the same way.

    Otherwise that by b becomes ⟨y⟩ - ⟨x⟩·w - b. With x far from 0, the gradient along the ridge is
    the small difference of those by w and b, and it would be lost.
    """
    if not holds(*params)(expr):
        return expr
    expr = map_children(expr, lambda part: with_whole_residuals(part, params))

    def whole(part: sp.Expr) -> sp.Expr:
        if not part.is_Add or not holds(*params)(part) or part.has(Expect):
            return part
        return Whole(part) if sum(not term.is_number for term in part.args) > 1 else part

    if expr.is_Pow and expr.exp.is_Integer and expr.exp > 0:
        return whole(expr.base) ** expr.exp
    return sp.Mul(*map(whole, expr.args)) if expr.is_Mul else expr


def with_hessian_products(gradients: Sequence[sp.Expr], params: Sequence[Param]) -> Compiled:
    """Code whose last results are the gradients, and then their changes along the directions."""
    along, moving = fresh(DIRECTIONS), set[Variable](params)
    names: dict[sp.Expr, Slot] = {}
    lines: dict[Variable, sp.Expr] = {}

    def change(expr: sp.Expr) -> sp.Expr:
        def by(variable: Variable) -> sp.Expr:
            slot = direction(variable)
            return differential(expr, variable, lambda use: Entry(slot, along, *use.args[1:]))

        return sp.Add(*map(by, sorted(variables(expr) & moving, key=canonical_order)))

    def shortened(expr: sp.Expr) -> sp.Expr:
        if moving.isdisjoint(variables(expr)):
            return expr
        if not (expr.is_Add or isinstance(expr, Total)) or expr.has(Expect):
            return map_children(expr, shortened)
        indices = indices_in(expr)
        if (array := Tensor(expr, *indices)) not in names:
            body = map_children(expr, shortened)
            kind = RandomSlot if is_random(expr) else Slot
            slot = names[array] = kind(f"sum {len(names)}", tuple(i.size for i in indices))
            lines[slot] = Tensor(body, *indices)
            lines[direction(slot)] = Tensor(change(body), along, *indices)
            moving.add(slot)
        return Entry(names[array], *indices)

    opened = [(at, shortened(body)) for at, body in map(open_array, map(gathered, gradients))]
    results = [Tensor(body, *at) for at, body in opened]
    results += [Tensor(change(body), along, *at) for at, body in opened]
    lines.update({Slot(f"result {n}"): array for n, array in enumerate(results)})
    return Compiled(list(lines.values()), list(lines))
