"""Values to begin the first M-step from: small for their inputs, and with a finite likelihood."""

import itertools
from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from ...expressions import Param
from ...families.domains import into_domain
from ...graph import Factor, Graph, sized
from ...lowering import Values, evaluate
from ..data.dataset import Chunk
from ..expectations.posterior import ScopePosteriors
from .forms import is_curved
from .spans import small_for_its_inputs

Arrays = dict[str, np.ndarray]


def plain_values(graph: Graph, sizes: Values, sample: Chunk, rng: np.random.Generator) -> Arrays:
    """For each parameter of the network."""
    params = {}
    for name, parameter in graph.params.items():
        value = plain(parameter, sized(parameter.shape, sizes), rng)
        if any(is_curved(graph, factor) for factor in graph.using(parameter)) and value.ndim:
            # Factors of a product that start with equal columns would keep them equal.
            value = scattered(parameter.domain, value, rng.standard_normal(value.shape) / 2)
        params[name] = small_for_its_inputs(graph, parameter, value, sizes, sample)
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


def _candidates(free: list[Param], params: Values) -> Iterator[Arrays]:
    """First no change. Then smaller real values, against overflow, with other positive ones."""
    for factors in itertools.product((1, 1e-3, 1e-12), (1, 10, 0.1, 1e3, 1e-3, 1e6, 1e-6)):
        by_domain = dict(zip(("real", "positive"), factors, strict=True))
        yield {p.name: params[p.name] * by_domain.get(p.domain, 1) for p in free}


def _is_finite(factor: Factor, values: Values) -> bool:
    try:
        return bool(np.all(np.abs(evaluate(factor.log_density, values)) < 1e100))
    except np.linalg.LinAlgError:
        return False
