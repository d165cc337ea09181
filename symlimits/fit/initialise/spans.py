"""Starts in the units of the data that a parameter meets.

A parameter that multiplies data starts where that term is small. One inside a nonlinear function
starts where that function varies over the data: far from there a sigmoid or a kernel is flat, and
no gradient leads back. So each sum inside a function is centred by its offset, and each argument is
scaled to a spread of about 1.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...expressions import (
    Binder,
    Param,
    Tensor,
    Variable,
    canonical_order,
    degree,
    entries_of,
    free_indices,
    holds,
    map_children,
    open_array,
    variables,
)
from ...graph import Factor, Graph
from ...lowering import Values, evaluate
from ...lowering.statistics import indices_in
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..m_step.coefficients import coefficient
from ..m_step.groups import regressors
from .forms import is_curved

_ROWS = 300
_LOGARITHMS = np.log(10) * np.array(sorted(np.arange(-20, 20.5, 0.5), key=abs))


class Span(NamedTuple):
    """A starting value, and how far from it another start would be as sensible."""

    value: np.ndarray
    width: np.ndarray
    is_positive: bool

    def varied(self, noise: np.ndarray) -> np.ndarray:
        """Another such start for each entry of the standard normal `noise`."""
        move = self.width * noise / 2
        return self.value * np.exp(move / self.value) if self.is_positive else self.value + move

    def moved(self, rng: np.random.Generator) -> "Span":
        """The span of a later start."""
        return self._replace(value=self.varied(2 * rng.standard_normal(self.value.shape)))


class _Task(NamedTuple):
    """The variable is to centre `expr`, or else to give it a `spread` (std or rms) of 1."""

    variable: Variable
    expr: sp.Expr
    spread: str | None


def small_for_its_inputs(
    graph: Graph, parameter: Param, value: np.ndarray, sizes: Values, sample: Chunk
) -> np.ndarray:
    """Divides each entry by the largest data that it multiplies, through any function around it."""
    for factor in graph.using(parameter) if parameter.domain not in ("simplex", "spd") else ():
        data = {v for v in regressors(graph, factor) if v.states is None}
        for array in factor.arguments.values() if data else ():
            for use, column in _products(open_array(array)[1], parameter, data):
                scoped, _ = by_scope(graph, sample.values, sample, [factor.scope])[factor.scope]
                table = _over_the_data(column, use.args[1:], {**sizes, **scoped})
                return _divided(graph, parameter, value, np.fmax.reduce(abs(table), 0, initial=0))
    return value


def _products(
    expr: sp.Expr, parameter: Param, data: set[Variable]
) -> Iterator[tuple[sp.Expr, sp.Expr]]:
    """Each entry of the parameter that multiplies a function of the data alone, with that."""
    if holds(parameter)(expr) and holds(*data)(expr):
        factors, of_data = sp.Mul.make_args(expr), holds(*data)
        unknown = holds(*(v for v in variables(expr) - data if v.random or isinstance(v, Param)))
        if columns := [f for f in factors if of_data(f) and not unknown(f)]:
            for use in (use for f in factors if not of_data(f) for use in entries_of(f, parameter)):
                if all(index.is_fresh for index in free_indices(use)):
                    yield use, sp.Mul(*columns)
        for part in [expr.open()[1]] if isinstance(expr, Binder) else expr.args:
            yield from _products(part, parameter, data)


def _divided(graph: Graph, parameter: Param, value: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The value at which its term is small, through whatever function wraps the parameter."""
    size = np.where(size > 0, size / 3, 1)
    wrapped = coefficient(graph, parameter)
    if wrapped is None or not wrapped.layers:
        return value / size * (1 if parameter.domain == "real" else 0.1)
    smaller = wrapped.parameter(0.3 * wrapped.of(value) / size)
    return np.where(np.isfinite(smaller), smaller, value)


def _over_the_data(expr: sp.Expr, at: Sequence[sp.Expr], values: Values) -> np.ndarray:
    """An expression's values, with an axis for each index `at` which a variable is read.

    A first axis has the rows of the data, and all other indices.
    """
    free = indices_in(expr)
    own = [index for index in dict.fromkeys(at) if index in free]
    found = np.asarray(evaluate(Tensor(expr, *(i for i in free if i not in own), *own), values))
    found = found.reshape(-1, *found.shape[found.ndim - len(own) :])
    places = (slice(None) if i in own and i not in at[:n] else None for n, i in enumerate(at))
    return found[:, *places]


def spans(
    graph: Graph, sample: Chunk, known: Values, plain: Mapping[Variable, np.ndarray]
) -> dict[str, Span]:
    """By key, for those of the `plain` parameters and latents that meet data inside a function."""
    values, found = {variable.key: value for variable, value in plain.items()}, {}
    for factor in graph.factors:
        if not (tasks := _tasks(graph, factor, frozenset(plain))):
            continue
        scoped, rows = by_scope(graph, sample.values, sample, [factor.scope])[factor.scope]
        data = {key: array[:, :: rows // _ROWS + 1] for key, array in scoped.items()}
        for task in tasks:
            at, key = {**known, **data, **values}, task.variable.key
            if all(v.key in at for v in variables(task.expr)):
                value, width = (_scaled if task.spread else _centred)(task, at)
                values[key] = np.where(usable := np.isfinite(value + width), value, values[key])
                is_positive = task.variable.domain == "positive"
                found[key] = Span(values[key], np.where(usable, width, 0.0), is_positive)
    return found


@lru_cache(maxsize=1024)
def _tasks(graph: Graph, factor: Factor, free: frozenset[Variable]) -> list[_Task]:
    """From the inside out."""
    data, tasks = regressors(graph, factor), list[_Task]()
    numbers = holds(*(v for v in data if v.states is None))

    def offsets(total: sp.Expr) -> list[Variable]:
        terms = (term for term in sp.Add.make_args(total) if not numbers(term))
        own = ((v, term) for term in terms for v in _in_order(term, free))
        return [v for v, term in own if degree(term, frozenset([v])) == 1]

    def scalings(argument: sp.Expr) -> Iterator[_Task]:
        centred = {task.variable for task in tasks if not task.spread}
        for term in filter(numbers, sp.Add.make_args(argument)):
            for variable in [v for v in _in_order(term, free) if v not in centred][:1]:
                yield _Task(variable, term, "std" if offsets(argument) else "rms")

    def visit(part: sp.Expr, inside: bool) -> sp.Expr:
        if not numbers(part) or free.isdisjoint(variables(part)):
            return part
        bends = part.is_Function or part.is_Pow or isinstance(part, sp.Max | sp.Min)
        map_children(part, lambda child: visit(child, inside or bends))
        if part.is_Add and inside:
            tasks.extend(_Task(variable, part, None) for variable in offsets(part)[:1])
        # A power, a logarithm and a kink look the same at every scale.
        elif bends and not isinstance(part, sp.log | sp.Abs) and len(part.args) == 1 + part.is_Pow:
            argument = part.args[-1]
            tasks.extend(scalings(argument))
            tasks.extend(_Task(variable, argument, None) for variable in offsets(argument)[:1])
        return part

    if is_curved(graph, factor):
        for array in factor.arguments.values():
            visit(open_array(array)[1], False)
    return [task for task in tasks if numbers(task.expr)]


def _in_order(expr: sp.Expr, free: frozenset[Variable]) -> list[Variable]:
    return sorted(variables(expr) & free, key=canonical_order)


def _table(task: _Task, values: Values, value: np.ndarray) -> np.ndarray:
    at = next((use.args[1:] for use in entries_of(task.expr, task.variable)), ())
    return _over_the_data(task.expr, at, {**values, task.variable.key: value})


def _centred(task: _Task, values: Values) -> tuple[np.ndarray, np.ndarray]:
    old = values[task.variable.key]
    rest = _table(task, values, 0 * old)
    size = np.abs(rest).max() or 1.0  # a step of 1 could be lost in rounding
    slope = np.mean(_table(task, values, 0 * old + size) - rest, 0) / size
    value, width = -rest.mean(0) / slope + 0 * old, rest.std(0) / np.abs(slope) + 0 * old
    if task.variable.domain == "positive":  # if it cannot cancel the data, it is as large
        value = np.where(value == 0, width, np.abs(value))
    elif old.size > 1:  # units that start alike would stay alike
        value = value + width * (old - old.mean()) / (old.std() or 1.0) / 2
    return value, width


def _scaled(task: _Task, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """A real variable may be a factor, or the logarithm of one."""
    old = values[task.variable.key]
    tried = [old * np.exp(logarithm) for logarithm in _LOGARITHMS]
    tried += [old + logarithm for logarithm in _LOGARITHMS if task.variable.domain == "real"]
    misses = []
    for value in tried:
        table = _table(task, values, value)
        spread = table.std(0) if task.spread == "std" else np.sqrt(np.mean(table**2, 0))
        misses.append(np.nan_to_num(np.abs(np.log(spread)), nan=np.inf) + 0 * old)
    # Any miss within the step of the grid will do, and the first such value is the plainest.
    best = np.argmin(np.maximum(misses, 0.6), 0)
    value = np.take_along_axis(np.array(tried), best[None], 0)[0]
    return value, np.where(best < len(_LOGARITHMS), np.abs(value), 1.0)
