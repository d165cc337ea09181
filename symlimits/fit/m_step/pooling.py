"""Expected counts: where all points share their states or quadrature nodes, sum over them once.

In ⟨y f(z, θ)⟩ the points meet θ only through Σ_n q_n(z) y_n. With those sums at hand, a step of
the numeric M-step costs as much as a single data point.
"""

from dataclasses import replace
from functools import lru_cache, partial
from string import ascii_letters
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...derive.expectations.rules import resolved
from ...expressions import (
    Entry,
    Expect,
    Param,
    RandomSlot,
    Scope,
    Tensor,
    Variable,
    holds,
    replace_parts,
    variables,
)
from ...lowering import Compiled, Values
from ...lowering.contraction import contract
from ...lowering.statistics import indices_in
from ..expectations.posterior import ScopePosterior, ScopePosteriors
from .objective import HeldPosterior, KeptPosterior, Objective


class _Split(NamedTuple):
    expr: sp.Expr  # with a slot for each sum over the points
    shared: list[Variable]  # what must be the same for all points
    sums: dict[str, tuple[str, Compiled]]  # for each slot: subscripts, and the factors of the sum


class _Pool(NamedTuple):
    terms: tuple[tuple[Scope, sp.Expr], ...]
    chunk: dict[Scope, ScopePosterior]
    sums: set[str]  # the keys of the arrays that are sums over the points


def pooled(
    energy: Objective, values: Values, held: HeldPosterior
) -> tuple[Objective, KeptPosterior] | None:
    """The same function at a lower cost. None if a parameter meets a point's own values."""
    pool = held.fold(partial(_pool, energy, values), _merge)
    if pool is None:
        return None
    return replace(energy, open=pool.terms), KeptPosterior(pool.chunk)


@lru_cache(maxsize=256)
def _split(expr: sp.Expr, params: tuple[Param, ...]) -> _Split:
    shared, sums = set[Variable](), dict[str, tuple[str, Compiled]]()

    def rule(expect: sp.Expr) -> sp.Expr:
        moving = sp.Mul(*filter(holds(*params), sp.Mul.make_args(expect.body)))
        factors = [f for f in sp.Mul.make_args(expect.body) if not holds(*params)(f)]
        shared.update(v for v in variables(moving) if v.random)
        indices = indices_in(sp.Mul(*factors))
        letters = dict(zip(indices, ascii_letters[2:], strict=False))
        own = [indices_in(factor) for factor in factors]
        inputs = ",".join("ab" + "".join(map(letters.__getitem__, at)) for at in [[], *own])
        arrays = [Tensor(factor, *at) for factor, at in zip(factors, own, strict=True)]
        slot = RandomSlot(f"pooled {len(sums)}", tuple(index.size for index in indices))
        sums[slot.key] = f"{inputs}->a{''.join(letters.values())}", Compiled(arrays)
        return Expect(Entry(slot, *indices) * moving, expect.scope)

    return _Split(replace_parts(expr, Expect, rule), list(shared), sums)


def _pool(energy: Objective, values: Values, q_by_scope: ScopePosteriors) -> _Pool | None:
    terms, chunk, sums = [], {}, set[str]()
    for scope, expr in energy.open:
        scope_q = q_by_scope[scope]
        if scope_q.weights.ndim > 2:  # a chain's moves have two axes of states
            return None
        split, within = _split(resolved(expr, scope_q.rule), energy.params), scope_q.within(values)
        if any(v.key not in within for v in split.shared):  # made on demand, from the parameters
            return None
        arrays = {v.key: _padded(within[v.key], 2 + len(v.axes)) for v in split.shared}
        if any(array.shape[1] != 1 for array in arrays.values()):
            return None
        constant = (v.key for v in variables(split.expr) if not v.random)
        arrays.update({key: within[key] for key in constant if key in scope_q.values})
        for key, (subscripts, factors) in split.sums.items():
            ranks = map(len, subscripts.split("->")[0].split(","))
            operands = list(map(_padded, [scope_q.weights, *factors(within)], ranks))
            arrays[key] = contract(subscripts, *operands)[:, None]
        terms.append((scope, split.expr))
        sums.update(split.sums)
        chunk[scope] = ScopePosterior(np.ones((1, 1)), arrays, scope_q.count)
    return _Pool(tuple(terms), chunk, sums)


def _padded(array: np.ndarray, rank: int) -> np.ndarray:
    return np.array(array, copy=None, ndmin=rank)


def _merge(first: _Pool | None, second: _Pool | None) -> _Pool | None:
    """Chunks add up if their states are the same."""
    if first is None or second is None or first.terms != second.terms:
        return None
    chunk = {}
    for scope, mine in first.chunk.items():
        theirs, arrays = second.chunk[scope], dict(mine.values)
        for key, array in mine.values.items():
            if key in first.sums and array.shape == theirs.values[key].shape:
                arrays[key] = array + theirs.values[key]
            elif not np.array_equal(array, theirs.values[key]):
                return None
        chunk[scope] = replace(mine, values=arrays, count=mine.count + theirs.count)
    return first._replace(chunk=chunk)
