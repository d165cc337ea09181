"""Both sides of an equation between arrays, at the same indices."""

from functools import lru_cache

import sympy as sp

from ..expressions import Tensor, Variable, as_array, entry_at, fresh_indices, shape_of
from .algebra import Ones
from .layout import Layout
from .notation import New, Partial
from .tree import Node


def readable(value: object) -> sp.Basic:
    """An expression in index form. `diff` by an array leaves bare Tensors in sums and products."""
    if not isinstance(value, sp.Basic):
        return as_array(value)
    return as_array(value) if not isinstance(value, Tensor) and _holds_tensor(value) else value


@lru_cache(maxsize=50_000)
def _holds_tensor(expr: sp.Basic) -> bool:
    arithmetic = expr.is_Add or expr.is_Mul or expr.is_Pow or isinstance(expr, sp.Function)
    return isinstance(expr, Tensor) or (arithmetic and any(map(_holds_tensor, expr.args)))


def _shape(side: sp.Basic) -> tuple[sp.Expr, ...]:
    return shape_of(side.args[-1] if isinstance(side, New | Partial) else side)


def _entry(side: sp.Basic, at: tuple[sp.Expr, ...]) -> sp.Expr:
    if isinstance(side, New | Partial):
        return side.func(*side.args[:-1], entry_at(side.args[-1], at))
    return entry_at(side, at) if isinstance(side, Tensor | Variable) and _shape(side) else side


def sides(layout: Layout, *given: sp.Basic) -> list[Node]:
    """In matrix notation, or slice by slice, or entry by entry: the first that suits all sides."""
    layout.name_free_indices(*given)
    shape = max(map(_shape, given), key=len)
    if len(given) == 1 or not shape or any(_shape(s) != shape and s != 0 for s in given):
        return [layout(side) for side in given]
    at = fresh_indices(shape)
    entries = [_entry(side, at) for side in given]
    for count in range(len(at)):
        if set(shape[:count]) & set(shape[count:]):  # a row could pass for a column
            continue
        arrays = [layout.matrices.array(entry, at[count:]) for entry in entries]
        if all(array is not None and not array.has(Ones) for array in arrays):
            with layout.binding(at[:count]):
                return [layout(array) for array in arrays]
    with layout.binding(at):
        return [layout(entry) for entry in entries]
