"""`array[key]`, by numpy's rules, where a key may be a node."""

from numbers import Integral
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from .arrays import Tensor, broadcast, describe, entry_of_value, open_array, shape_of
from .indices import Entry, Index, fresh, substitute
from .reductions import Total
from .symbols import Constant


def take(array: sp.Expr, key: Any) -> sp.Expr:
    """`array[key]`, for ints, slices, None, an ellipsis, and categorical or binary nodes."""
    indices, body = open_array(array)
    keys = list(key) if isinstance(key, tuple) else [key]
    picking = [n for n, k in enumerate(keys) if isinstance(k, Integral | sp.Expr)]
    spare = len(indices) - sum(k is not None and k is not Ellipsis for k in keys)
    if spare < 0:
        raise SymlimitsError(f"Too many indices for {describe(array)}.")
    gap = next((n for n, k in enumerate(keys) if k is Ellipsis), len(keys))
    keys[gap : gap + 1] = [slice(None)] * spare
    kept: list[Index] = []
    selectors, remaining, place = {}, iter(indices), 0
    for k in keys:
        index = fresh(sp.S.One) if k is None else next(remaining)
        if k is None or (isinstance(k, slice) and k == slice(None)):
            kept.append(index)
        elif isinstance(k, slice) and index.size.is_Integer:
            rows = np.eye(int(index.size))[k]
            kept.append(fresh(sp.Integer(len(rows))))
            body = Total(entry_of_value(rows, (kept[-1], index)) * body, index)
        elif (states := indicators(k)) is not None:
            selectors[index], place = _selector(array, index, states), len(kept)
        else:
            body = _pick(array, body, index, k)
    # Arrays of nodes broadcast with each other. As in numpy, their axes stand where they do, or
    # come first if a slice lies between two keys that pick.
    if picking and picking[-1] - picking[0] >= len(picking):
        place = 0
    common, weights = broadcast(list(selectors.values()))
    for index, weight in zip(selectors, weights, strict=True):
        body = Total(weight * body, index)
    return Tensor(body, *kept[:place], *common, *kept[place:])


def indicators(value: Any) -> sp.Expr | None:
    """The one-hot array of a categorical variable, or of entries of one. Otherwise None.

    As a number, such a variable is Σ_k k [z = k], and entries of it are picked inside that sum.
    """
    if not isinstance(value, sp.Expr):
        return None
    indices, entry = open_array(value)
    if not isinstance(entry, Total):
        return None
    bound, body = entry.open()
    bare, others = sp.sift(sp.Mul.make_args(body), lambda factor: factor in bound, binary=True)
    if len(bare) != 1 or not all(map(_is_one_hot, others)):
        return None
    last = [factor.indices[-1] for factor in others]
    if len(last) != len(bound) or set(last) != set(bound):
        return None
    summed = [index for index in bound if index != bare[0]]
    return Tensor(Total(sp.Mul(*others), *summed), *indices, bare[0])


def _is_one_hot(factor: sp.Expr) -> bool:
    """Whether it is an entry of an array that has a single 1, and else 0, along its last axis."""
    if not isinstance(factor, Entry):
        return False
    if isinstance(factor.base, Constant):  # the rows that a slice takes
        rows = factor.base.value
        return bool(np.isin(rows, (0, 1)).all() and (rows.sum(-1) == 1).all())
    return factor.base.states is not None


def _selector(array: sp.Expr, index: Index, states: sp.Expr) -> sp.Expr:
    """An array of the key's shape, which is 1 where the key equals `index`."""
    (*own, state), entry = open_array(states)
    if state.size != index.size:
        name = next(e.base.name for e in entry.atoms(Entry) if e.indices[-1] == state)
        raise SymlimitsError(
            f"{name!r} has {state.size} states, "
            f"but it indexes an axis of size {index.size} of {describe(array)}."
        )
    return Tensor(substitute(entry, {state: index}), *own)


def _pick(array: sp.Expr, body: sp.Expr, index: Index, key: Any) -> sp.Expr:
    if isinstance(key, Integral):
        position = int(key)
        if index.size.is_Integer and not -index.size <= position < index.size:
            raise SymlimitsError(f"Index {key} is out of range for {describe(array)}.")
        return substitute(body, {index: index.size + key if position < 0 else sp.Integer(key)})
    if type(key) is sp.Symbol:  # any one entry, as in a derivative by it
        return substitute(body, {index: key})
    node = key.base if isinstance(key, Entry) else key
    if getattr(node, "domain", "") == "binary" and not shape_of(key) and index.size == 2:
        off, on = (substitute(body, {index: sp.Integer(state)}) for state in (0, 1))
        return (1 - key) * off + key * on
    raise SymlimitsError(
        f"Cannot index {describe(array)} by {key}. Use an int, a categorical node or input, "
        "a scalar binary node on an axis of size 2, or a slice on an axis of known size."
    )
