"""Exact M-steps across kinks. They need every likely pair of a state and a point, as a row."""

import math
import operator
from collections.abc import Callable, Sequence
from functools import lru_cache, partial

import numpy as np
import sympy as sp

from ...derive.expectations.rules import resolved
from ...derive.m_step.kinks import Deviations, Heights
from ...expressions import Expect, Index, Tensor, derivative, free_indices, fresh_indices, variables
from ...graph import sized
from ...lowering import Values, evaluate
from ..expectations.posterior import ScopePosteriors
from ..kernels.bits import maximal_causes
from ..kernels.least_deviations import least_deviations
from .objective import HeldPosterior

Arrays = dict[str, np.ndarray]  # by parameter

_NEGLIGIBLE = 1e-13  # a probability whose row could not move F beyond rounding
_LIKELY = 1e-5  # rows above it choose a maximum's heights under |·|, and all rows judge them
_MOST_SWEEPS = 100


class NoRows(Exception):
    """q is held in another form than weighted states."""


def maximise(
    block: Deviations | Heights, values: Values, posterior: HeldPosterior, free: Arrays, fully: bool
) -> Arrays:
    """Better values of the `free` entries. Only a maximum needs `fully` to reach the best."""
    lay_out = _design_rows if isinstance(block, Deviations) else _gated_rows
    parts = posterior.fold(partial(_rows, lay_out, block, values), operator.add)
    if not parts:
        return {}
    if isinstance(block, Deviations):
        return _regress(block, values, parts, free)
    (name,) = (parameter.name for parameter in block.params)
    return {name: _sweep(block, values[name], parts, free[name], _MOST_SWEEPS if fully else 1)}


def _sweep(block: Heights, old: np.ndarray, parts: list, free: np.ndarray, most: int) -> np.ndarray:
    rows = [np.concatenate(arrays) for arrays in zip(*parts, strict=True)]
    power = block.loss.power
    if power == 2:
        rows = guides = _pooled(*rows)
    else:
        likely = rows.pop()
        guides = [array[likely] for array in rows]
    start = np.transpose(old, block.axes)
    heights = start.reshape(len(start), -1)
    free = np.transpose(free, block.axes).reshape(heights.shape)
    least = 1e-12 * heights.max() if block.params[0].domain == "positive" else -np.inf
    for _ in range(most):
        before = heights
        heights = maximal_causes.sweep(heights, free, guides[0], guides[1], guides[2], power, least)
        if power == 1:
            loss, new_loss = (maximal_causes.deviation(h, *rows) for h in (before, heights))
            heights = np.where(new_loss < loss, heights, before)
        if np.allclose(heights, before, 1e-12, 0):
            break
    return np.transpose(heights.reshape(start.shape), np.argsort(block.axes))


def _rows(
    lay_out: Callable, block: Deviations | Heights, values: Values, q_by_scope: ScopePosteriors
) -> list[Sequence[np.ndarray]]:
    """A chunk's part, if it has rows. They lie on one leading axis of the values for `lay_out`."""
    factor = block.loss.factor
    scope_q = q_by_scope[factor.scope]
    if resolved(mean := _mean_loss(block), scope_q.rule) != mean:
        raise NoRows
    arrays = {
        v.key: np.array(scope_q.values[v.key], copy=None, ndmin=2 + len(v.axes))
        for v in variables(factor.log_density)
        if v.random
    }
    shape = np.broadcast_shapes(scope_q.weights.shape, *(a.shape[:2] for a in arrays.values()))
    weights = np.broadcast_to(scope_q.weights, shape)
    states, points = np.nonzero(weights > _NEGLIGIBLE)
    rows = {k: a[states * (len(a) > 1), points * (a.shape[1] > 1)] for k, a in arrays.items()}
    return [lay_out(block, weights[states, points], {**values, **rows})] if len(states) else []


@lru_cache(maxsize=256)
def _mean_loss(block: Deviations | Heights) -> sp.Expr:
    return Expect(block.loss.weight * sp.Abs(block.loss.residual), block.loss.factor.scope)


def _table(expr: sp.Expr, indices: Sequence[Index], values: Values) -> np.ndarray:
    """With the axes (rows, *indices), each of size 1 if the expression does not vary along it."""
    used = [index for index in indices if index in free_indices(expr)]
    sizes = sized([index.size if index in used else sp.S.One for index in indices], values)
    return np.reshape(evaluate(_array(expr, *used), values), (-1, *sizes))


_array = lru_cache(maxsize=1024)(Tensor)


def _gated_rows(block: Heights, probs: np.ndarray, values: Values) -> Sequence[np.ndarray]:
    units = block.loss.factor.whole.indices
    shape = (len(probs), *sized([index.size for index in units], values))
    targets, weights = (
        np.broadcast_to(_table(expr, units, values), shape).reshape(len(probs), -1)
        for expr in (block.target, block.loss.weight)
    )
    gates = _table(block.gate, [block.cause], values) != 0
    gates = np.broadcast_to(gates, (len(probs), *sized([block.cause.size], values)))
    rows = gates, targets, weights * probs[:, None]
    return _pooled(*rows) if block.loss.power == 2 else (*rows, probs > _LIKELY)


def _pooled(gates: np.ndarray, targets: np.ndarray, weights: np.ndarray) -> list[np.ndarray]:
    """Under squares, the rows with the same gates act as one at their mean."""
    octets = np.packbits(gates, axis=1)
    order = np.lexsort(octets.T)
    starts = np.flatnonzero(np.r_[True, np.diff(octets[order], axis=0).any(1)])
    mass = np.add.reduceat(weights[order], starts)
    sums = np.add.reduceat((weights * targets)[order], starts)
    return [gates[order[starts]], sums / np.maximum(mass, 1e-300), mass]


@lru_cache(maxsize=256)
def _columns(block: Deviations) -> list[tuple[sp.Expr, list[Index]]]:
    """For each parameter: the residual's slope in one unit's entries, and their other indices."""
    columns = []
    for parameter, axes in zip(block.params, block.axes, strict=True):
        at = list(fresh_indices(parameter.axes))
        own = [index for axis, index in enumerate(at) if axis not in axes]
        for axis, unit in zip(axes, block.units, strict=True):
            at[axis] = unit
        columns.append((-derivative(block.loss.residual, parameter, at), own))
    return columns


def _regress(block: Deviations, values: Values, parts: list, moving: Arrays) -> Arrays:
    residuals, weights, *designs = (np.concatenate(a, -2) for a in zip(*parts, strict=True))
    front = range(len(block.units))
    new = {p.name: np.array(values[p.key], dtype=float) for p in block.params}
    places = dict(zip(new, block.axes, strict=True))
    views = [np.moveaxis(new[name], axes, front) for name, axes in places.items()]
    masks = [np.moveaxis(moving[name], axes, front) for name, axes in places.items()]
    for unit in np.ndindex(residuals.shape[:-2]):
        counted = weights[unit][:, 0] > 0
        own = [d[tuple(np.minimum(unit, np.array(d.shape[:-2], int) - 1))] for d in designs]
        free = np.concatenate([np.ravel(mask[unit]) for mask in masks])
        step = np.zeros(len(free))
        design, own_weights = np.hstack(own)[counted], weights[unit][counted, 0]
        terms = np.abs(design) @ np.abs(np.concatenate([np.ravel(view[unit]) for view in views]))
        targets, rounding = residuals[unit][counted, 0], 1e-15 * own_weights @ terms
        step[free] = least_deviations(design[:, free], targets, own_weights, rounding)
        cuts = np.cumsum([design.shape[1] for design in own])[:-1]
        for view, part in zip(views, np.split(step, cuts), strict=True):
            view[unit] += part.reshape(view.shape[len(unit) :])
    return new


def _design_rows(block: Deviations, probs: np.ndarray, values: Values) -> Sequence[np.ndarray]:
    """Residuals, weights and each parameter's design, as (*units, rows, columns)."""
    shared = [index for index in block.loss.factor.whole.indices if index not in block.units]
    units, depth = sized([index.size for index in block.units], values), len(block.units)
    rows = (len(probs), *sized([index.size for index in shared], values))

    def laid_out(expr: sp.Expr, own: Sequence[Index] = (), whole: bool = False) -> np.ndarray:
        table = np.moveaxis(_table(expr, [*block.units, *shared, *own], values), 0, depth)
        front = units if whole else table.shape[:depth]
        columns = sized([index.size for index in own], values)
        return np.broadcast_to(table, front + rows + columns).reshape(*front, math.prod(rows), -1)

    residuals, weights = (laid_out(e, whole=True) for e in (block.loss.residual, block.loss.weight))
    weights = weights * np.repeat(probs, math.prod(rows[1:]))[:, None]
    return [residuals, weights, *(laid_out(*column) for column in _columns(block))]
