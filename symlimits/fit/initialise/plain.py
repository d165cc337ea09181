"""Values to begin the first M-step from: small for their inputs, and with a finite likelihood."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import (
    Index,
    Param,
    Scope,
    Tensor,
    entries_of,
    holds,
    map_children,
    open_array,
    variables,
)
from ...families.domains import into_domain
from ...graph import Factor, Graph, sized
from ...lowering import evaluate
from ...lowering.statistics import indices_in
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..expectations.posterior import ScopePosteriors
from ..m_step.coefficients import coefficient
from ..m_step.groups import regressors
from .forms import is_curved


def plain_values(
    graph: Graph, sizes: Mapping[str, Any], sample: Chunk, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """For each parameter of the network."""
    params = {}
    scoped = by_scope(graph, sample.values, sample)
    for name, parameter in graph.params.items():
        value = plain(parameter, sized(parameter.shape, sizes), rng)
        if any(is_curved(graph, factor) for factor in graph.using(parameter)) and value.ndim:
            # Factors of a product that start with equal columns would keep them equal.
            value = scattered(parameter.domain, value, rng.standard_normal(value.shape) / 2)
        if (size := _size_of_inputs(graph, parameter, sizes, scoped)) is not None:
            value = _divided(graph, parameter, value, size)
        params[name] = value
    return params


def with_finite_density(
    factors: list[Factor],
    params: dict[str, Any],
    known: Mapping[str, Any],
    q_by_scope: ScopePosteriors,
) -> dict[str, Any]:
    """The parameters, with those of a factor rescaled where a numeric search could not begin."""
    for factor in factors:
        free = [v for v in factor.variables if isinstance(v, Param) and v.name not in known]
        values = {**known, **params, **q_by_scope[factor.scope].values}
        finite = (c for c in _candidates(free, params) if _is_finite(factor, {**values, **c}))
        params = {**params, **next(finite, {})}
    return params


def scattered(domain: str, value: np.ndarray, noise: np.ndarray, width: Any = 0.0) -> np.ndarray:
    """Values around `value`, in its domain. Real ones move by `width` times the normal `noise`."""
    match domain:
        case "real" | "circle":
            return value + width * noise
        case "positive" | "nonnegative":
            return value * np.exp(noise)
        case "unit":
            return value / (value + (1 - value) * np.exp(noise))
        case "simplex":
            weights = value * np.exp(noise)
            return weights / weights.sum(-1, keepdims=True)
        case "spd":
            root = np.linalg.cholesky(value)
            return root @ into_domain(noise, "spd") @ root.mT
    return into_domain(noise, domain)


def plain(parameter: Param, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
    if parameter.domain == "real":
        return np.asarray(0.1 * rng.standard_normal(shape))
    if parameter.domain == "spd":
        return np.broadcast_to(np.eye(shape[-1]), shape).copy()
    return np.full(shape, {"positive": 3.0, "unit": 0.3}.get(parameter.domain) or 1 / shape[-1])


def _size_of_inputs(
    graph: Graph, parameter: Param, known: Mapping[str, Any], scoped: Mapping[Scope, Any]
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
                values = evaluate(table, {**known, **scoped[factor.scope][0]})
                rows = (0, 1, *range(2 + len(own), values.ndim))
                place = tuple(
                    slice(None) if index in own and index not in at[:n] else None
                    for n, index in enumerate(at)
                )
                return np.asarray(np.fmax.reduce(np.abs(values), rows, initial=0))[place]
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
    size = np.where(size > 0, size / 3, 1)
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
