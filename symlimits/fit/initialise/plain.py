"""Values to begin the first M-step from: small for their inputs, and with a finite likelihood."""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import sympy as sp
from numpy.typing import ArrayLike

from ...expressions import (
    Binder,
    Param,
    Scope,
    Tensor,
    Variable,
    entries_of,
    free_indices,
    holds,
    open_array,
    variables,
)
from ...families.domains import into_domain
from ...graph import Factor, Graph, sized
from ...lowering import Values, evaluate
from ...lowering.statistics import indices_in
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..expectations.posterior import ScopePosteriors
from ..m_step.coefficients import coefficient
from ..m_step.groups import regressors
from .forms import is_curved

Arrays = dict[str, np.ndarray]


def plain_values(graph: Graph, sizes: Values, sample: Chunk, rng: np.random.Generator) -> Arrays:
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
    factors: list[Factor], params: Arrays, known: Values, q_by_scope: ScopePosteriors
) -> Arrays:
    """The parameters, with those of a factor rescaled where a numeric search could not begin."""
    for factor in factors:
        free = [v for v in factor.variables if isinstance(v, Param) and v.name not in known]
        values = {**known, **params, **q_by_scope[factor.scope].values}
        finite = (c for c in _candidates(free, params) if _is_finite(factor, {**values, **c}))
        params = {**params, **next(finite, {})}
    return params


def scattered(
    domain: str, value: np.ndarray, noise: np.ndarray, width: ArrayLike = 0.0
) -> np.ndarray:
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


def over_the_data(expr: sp.Expr, at: Sequence[sp.Expr], values: Values) -> np.ndarray:
    """An expression's values, with an axis for each index `at` which a variable is read.

    A first axis has the rows of the data, and all other indices.
    """
    free = indices_in(expr)
    own = [index for index in dict.fromkeys(at) if index in free]
    found = np.asarray(evaluate(Tensor(expr, *(i for i in free if i not in own), *own), values))
    found = found.reshape(-1, *found.shape[found.ndim - len(own) :])
    places = (slice(None) if i in own and i not in at[:n] else None for n, i in enumerate(at))
    return found[:, *places]


def _size_of_inputs(
    graph: Graph, parameter: Param, known: Values, scoped: Mapping[Scope, tuple[Values, int]]
) -> np.ndarray | None:
    """The largest value of the data that each entry multiplies."""
    for factor in graph.using(parameter) if parameter.domain not in ("simplex", "spd") else ():
        data = {v for v in regressors(graph, factor) if v.states is None}
        for array in factor.arguments.values() if data else ():
            for use, column in _products(open_array(array)[1], parameter, data):
                values = over_the_data(column, use.args[1:], {**known, **scoped[factor.scope][0]})
                return np.fmax.reduce(np.abs(values), 0, initial=0)
    return None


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


def _candidates(free: list[Param], params: Values) -> Iterator[Arrays]:
    """First no change. Then smaller real values, against overflow, with other positive ones."""
    yield {}
    for factors in itertools.product((1, 1e-3, 1e-12), (1, 10, 0.1, 1e3, 1e-3, 1e6, 1e-6)):
        by_domain = dict(zip(("real", "positive"), factors, strict=True))
        yield {p.name: params[p.name] * by_domain.get(p.domain, 1) for p in free}


def _is_finite(factor: Factor, values: Values) -> bool:
    try:
        return bool(np.all(np.abs(evaluate(factor.log_density, values)) < 1e100))
    except np.linalg.LinAlgError:
        return False
