"""The Hessian of Q times a stack of directions, derived from the gradient in forward mode.

Each sum that holds a parameter gets a name, and so does its change along the directions. That
keeps the derivative as short as the gradient however deep the nesting. It also keeps x·u together,
where the plain Hessian would form the products of the inputs first and lose half of the digits.
"""

import math
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import (
    Dim,
    Entry,
    Expect,
    Formula,
    NotDifferentiable,
    Param,
    RandomSlot,
    Slot,
    Tensor,
    Total,
    Variable,
    canonical_order,
    differential,
    fresh,
    gradient,
    holds,
    is_random,
    map_children,
    opened,
    shape_of,
    variables,
)
from ...expressions.budget import within_steps
from ...lowering import Compiled, Values
from ...lowering.gathering import gathered
from ...lowering.statistics import indices_in
from ..expectations.posterior import ScopePosterior

DIRECTIONS = Dim("<directions>")
_MOST_STEPS = 60_000  # of deriving a Hessian: about a second
_MOST_ENTRIES = 2**22  # of an array over states, points, units and directions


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


@lru_cache(maxsize=1024)
def gradients_of(expr: sp.Expr, params: tuple[Param, ...]) -> list[sp.Expr]:
    """They are taken after q is applied: under a Gaussian, |x| has no kink left."""
    return [gradient(with_whole_residuals(expr, params), parameter) for parameter in params]


def hessian_products(
    directions: list[np.ndarray],
    units: int,
    expr: sp.Expr,
    params: tuple[Param, ...],
    values: Values,
    q: ScopePosterior | None,
) -> list[np.ndarray]:
    """The gradient in each parameter, and then each one's changes along the directions.

    A parameter's `directions` are (count, *its shape). A few go at a time, so memory stays flat.
    `units` is about the number of terms that one state and point has.
    """
    if (code := _second_order(expr, params)) is None:
        raise NotDifferentiable("The second derivative is too long.")
    entries = max(math.prod(array.shape[1:]) for array in directions)
    if q is not None:
        slots = (values[v.key] for v in variables(expr) if isinstance(v, RandomSlot))
        entries = max(entries, q.weights.size * units, *(np.size(a) * 4 for a in slots))
    batch, batches = max(1, _MOST_ENTRIES // entries), []
    for start in range(0, len(directions[0]), batch):
        some = [array[start : start + batch] for array in directions]
        given = {direction(p).key: array for p, array in zip(params, some, strict=True)}
        results = code({**values, **given, DIRECTIONS.key: len(some[0])})
        batches.append(results[-len(params) :])
    gradients = results[-2 * len(params) : -len(params)]
    return [*gradients, *map(np.concatenate, zip(*batches, strict=True))]


@lru_cache(maxsize=1024)
def _second_order(expr: sp.Expr, params: tuple[Param, ...]) -> Compiled | None:
    return within_steps(partial(_with_changes, gradients_of(expr, params), params), _MOST_STEPS)


def _with_changes(gradients: Sequence[sp.Expr], params: Sequence[Param]) -> Compiled:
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

    # A scalar is not opened, since that would hold it to the size limit of a declaration.
    bodies = (opened(own) if shape_of(own) else ((), own) for own in map(gathered, gradients))
    entries = [(at, shortened(body)) for at, body in bodies]
    results = [Tensor(body, *at) for at, body in entries]
    results += [Tensor(change(body), along, *at) for at, body in entries]
    lines.update({Slot(f"result {n}"): array for n, array in enumerate(results)})
    return Compiled(list(lines.values()), list(lines))
