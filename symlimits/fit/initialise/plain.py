"""Values to begin the first M-step from: small for their inputs, and with a finite likelihood."""

import itertools
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import (
    Index,
    Param,
    Tensor,
    entries_of,
    holds,
    map_children,
    open_array,
    variables,
)
from ...graph import Factor, Graph, sized
from ...lowering import evaluate
from ...lowering.statistics import indices_in
from ..expectations.posterior import ScopePosteriors
from ..m_step.coefficients import coefficient
from ..m_step.groups import regressors


def plain_values(
    graph: Graph,
    easy: Graph,
    known: Mapping[str, Any],
    numeric: Collection[Param],
    q_by_scope: ScopePosteriors,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """For the parameters of a network and of its `easy` stand-in.

    `known` has the sizes and the held parameters. No closed form sets the `numeric` ones.
    """
    every = {**graph.params, **easy.params}
    params = {name: plain(p, sized(p.shape, known), rng) for name, p in every.items()}
    params.update({name: known[name] for name in every if name in known})
    for parameter in (p for p in easy.params.values() if p.name not in known):
        if (size := _size_of_inputs(easy, parameter, known, q_by_scope)) is not None:
            params[parameter.name] = _divided(easy, parameter, params[parameter.name], size)
    for factor in easy.using(*numeric):
        scope_q = q_by_scope[factor.scope]
        free = [v for v in factor.variables if isinstance(v, Param) and v.name not in known]
        for candidate in _candidates(free, params):
            if _is_finite(factor, {**known, **params, **candidate, **scope_q.values}):
                params.update(candidate)
                break
    return params


def plain(parameter: Param, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if parameter.domain == "real":
        return np.asarray(0.1 * rng.standard_normal(shape))
    if parameter.domain == "spd":
        return np.broadcast_to(np.eye(shape[-1]), shape).copy()
    return np.full(shape, {"positive": 3.0, "unit": 0.3}.get(parameter.domain) or 1 / shape[-1])


def _size_of_inputs(
    graph: Graph, parameter: Param, known: Mapping[str, Any], q_by_scope: ScopePosteriors
) -> np.ndarray | None:
    """The largest value of the data that each entry multiplies."""
    if parameter.domain in ("simplex", "spd"):
        return None
    for factor in graph.using(parameter):
        data = {v for v in regressors(graph, factor) if v.states is None}
        for array in factor.arguments.values() if data else ():
            for use, column in _products(open_array(array)[1], parameter, data):
                at, free = use.args[1:], indices_in(column)
                own = [index for index in dict.fromkeys(at) if index in free]
                table = Tensor(column, *own, *(index for index in free if index not in own))
                values = evaluate(table, {**known, **q_by_scope[factor.scope].values})
                rows = (0, 1, *range(2 + len(own), values.ndim))
                place = tuple(
                    slice(None) if index in own and index not in at[:n] else None
                    for n, index in enumerate(at)
                )
                return np.asarray(np.abs(values).max(rows, initial=0))[place]
    return None


def _products(expr: sp.Expr, parameter: Param, data: set[Any]) -> list[tuple[sp.Expr, sp.Expr]]:
    """Each entry that multiplies a function of the data alone, with that function."""
    found: list[tuple[sp.Expr, sp.Expr]] = []

    def visit(part: sp.Expr) -> sp.Expr:
        if not holds(parameter)(part) or not holds(*data)(part):
            return part
        factors = sp.Mul.make_args(part)
        known = (f for f in factors if not any(_is_unknown(v, data) for v in variables(f)))
        column = sp.Mul(*filter(holds(*data), known))
        uses = (use for f in factors if not holds(*data)(f) for use in entries_of(f, parameter))
        if column != 1:
            found.extend((use, column) for use in uses if all(map(_is_open_index, use.args[1:])))
        return map_children(part, visit)

    visit(expr)
    return found


def _is_unknown(variable: Any, data: set[Any]) -> bool:
    return isinstance(variable, Param) or (variable.random and variable not in data)


def _is_open_index(index: sp.Expr) -> bool:
    return not isinstance(index, Index) or index.is_fresh


def _divided(graph: Graph, parameter: Param, value: np.ndarray, size: np.ndarray) -> np.ndarray:
    """The value at which its term is small, through whatever function wraps the parameter."""
    size = np.maximum(size / 3, 1)
    wrapped = coefficient(graph, parameter)
    if wrapped is None or not wrapped.layers:
        return value / size * (1 if parameter.domain == "real" else 0.1)
    smaller = wrapped.parameter(0.3 * wrapped.of(value) / size)
    return np.where(np.isfinite(smaller), smaller, value)


def _candidates(free: list[Param], params: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """First no change. Then smaller real values, against overflow, with other positive ones."""
    yield {}
    for factors in itertools.product((1, 1e-3, 1e-12), (1, 10, 0.1, 1e3, 1e-3, 1e6, 1e-6)):
        by_domain = dict(zip(("real", "positive"), factors, strict=True))
        yield {p.name: params[p.name] * by_domain.get(p.domain, 1) for p in free}


def _is_finite(factor: Factor, values: Mapping[str, Any]) -> bool:
    try:
        return bool(np.all(np.abs(evaluate(factor.log_density, values)) < 1e100))
    except np.linalg.LinAlgError:
        return False
