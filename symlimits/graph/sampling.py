"""Ancestral sampling."""

import math
from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from ..errors import SymlimitsError
from ..expressions import Input, Scope, shape_of
from ..families.domains import inside
from ..lowering import Values, compiled
from ..lowering.one_hot import OneHot, states_of
from .factors import Factor, copies
from .labels import Data, warn
from .nodes import Node
from .probes import sized
from .structure import Graph
from .support import on_the_edge
from .values import (
    Sizes,
    at_full_shape,
    by_symbol,
    one_hot,
    read_covariates,
    read_functions,
    read_params,
    require_params,
)

_BLOCK_ENTRIES = 2**20


def sample(
    graph: Graph, n: int, params: Data, dims: Data, inputs: Data, functions: Data, rng: Any
) -> dict[str, np.ndarray]:
    """Draws every node n times, and a shared node once, from values as a user gives them."""
    if not isinstance(n, Integral) or n < 1:
        raise SymlimitsError(f"n is {n!r}. Ask for a positive whole number of samples.")
    sizes = Sizes(graph, dims)
    if graph.n_points is not None:
        sizes[graph.n_points.name] = int(n)
    given = read_params(graph, params, "params", sizes)
    require_params(graph, given)
    covariates = _read_inputs(graph, inputs, n, sizes)
    sizes.require(graph)
    if any(sizes[d.name] % 1 for d in graph.lengths if not d.is_Integer):
        raise SymlimitsError(f"dims gives a length that is no whole number: {dict(sizes)}.")
    values = {**sizes, **at_full_shape(graph, given, sizes)}
    values.update({v.key: _as_stored(v, array, sizes) for v, array in covariates.items()})
    values.update(read_functions(graph, functions, sizes))
    generator = as_generator(rng)
    draw(graph, n, values, generator, partial(_draw_compactly, graph, values, generator))
    for node in graph.nodes.values():
        _warn_of_edges(graph, node, values)
    return {name: _as_users_hold_it(node, values[name]) for name, node in graph.nodes.items()}


def as_generator(rng: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise SymlimitsError(f"rng is {rng!r}. Give a seed (0 or more) or a Generator.") from None


def _read_inputs(graph: Graph, inputs: object, n: int, sizes: Sizes) -> dict[Input, np.ndarray]:
    """Reads each input as (n, steps, ...), with one step if it does not repeat."""
    given = by_symbol(graph.inputs, inputs, "inputs", "input")
    arrays, values = read_covariates(given, sizes), {}
    for name, variable in graph.inputs.items():
        if variable not in given:
            raise SymlimitsError(f"The input {name!r} needs values: inputs={{{name!r}: array}}.")
        array = arrays[variable]
        axes = (graph.length_of(variable), *variable.shape) if variable.per_step else variable.shape
        if variable.per_step and array.ndim == len(axes):  # the same for every sequence
            array = np.broadcast_to(array, (n, *array.shape))
        if array.shape[:1] != (n,) or not np.isfinite(array).all():
            raise SymlimitsError(f"Input {name!r} needs finite values for each of {n} samples.")
        sizes.match(axes, array.shape[1:], f"Each sample of input {name!r}")
        values[variable] = array if variable.per_step else array[:, None]
    return values


def _as_stored(variable: Input, array: np.ndarray, sizes: Sizes) -> np.ndarray | OneHot:
    """Checks a categorical input's values, and holds them as one-hot states."""
    if variable.states is None:
        return array
    (count,) = sized([variable.states], sizes)
    if (outside := ~inside(array, "categorical") | (array >= count)).any():
        raise SymlimitsError(
            f"Input {variable.name!r} holds {array[outside][0]:g}, but its {count} categories are "
            "numbered from 0."
        )
    return OneHot.of(array, count)


def _draw_compactly(
    graph: Graph, values: Values, rng: np.random.Generator, node: Node, batch: tuple[int, ...]
) -> np.ndarray | OneHot | None:
    """Draws a shared node once, and a categorical leaf with no array of all rows by all states."""
    factor = graph.factors_of(node)[0]
    if node.shared:
        return _draw_factor(factor, values, (1, 1), rng)
    if node.states is None or node.previous is not None or graph.using(node):
        return None
    axes, count, parts = sized(node.axes, values), math.prod(batch), []
    parents = {v.key: values[v.key] for v in factor.variables if v.random and not v.shared}
    for start in range(0, count, size := 1 + _BLOCK_ENTRIES // math.prod(axes)):
        points, steps = np.divmod(np.arange(start, min(start + size, count)), batch[1])
        own = {key: rows[points, steps % rows.shape[1]][:, None] for key, rows in parents.items()}
        parts.append(_draw_factor(factor, {**values, **own}, (len(points), 1), rng).argmax(-1))
    return OneHot.of(np.concatenate(parts).reshape(batch + axes[:-1]), axes[-1])


def _warn_of_edges(graph: Graph, node: Node, values: Values) -> None:
    """Warns of draws that floats cannot tell from an end of their support."""
    flags = [on_the_edge(f, as_seen_by(f, values)) for f in graph.factors_of(node)]
    if count := sum(map(np.count_nonzero, flags)):
        warn(
            f"{count} of the {sum(map(np.size, flags))} draws of node {node.name!r} are at the "
            "edge of its support, because floats cannot hold their true values. A fit to them "
            "is biased. Use less extreme parameters."
        )


def _as_users_hold_it(node: Node, values: Any) -> np.ndarray:
    """Turns one-hot states into ints, and drops the leading axes that the node does not have."""
    if node.states is not None:
        values = states_of(values)
    return values if node.per_step else values[0, 0, ...] if node.shared else values[:, 0]


def draw(
    graph: Graph,
    n: int,
    values: dict[str, Any],
    rng: np.random.Generator,
    instead: Callable[[Node, tuple[int, ...]], Any],
    longest: int | None = None,
) -> None:
    """Add each node to `values`, with leading axes (n, steps); 1 step if it does not repeat.

    `instead` may supply a node's values in the place of its distribution. Each of the n draws has
    its own value of a shared node, unless `instead` supplies one.
    """
    for node in graph.nodes.values():
        (steps,) = sized([graph.length_of(node)], values) if node.per_step else (1,)
        steps = min(steps, longest or steps)
        drawn = instead(node, (n, steps))
        first, *later = graph.factors_of(node)
        if drawn is None and node.previous is not None:
            path = [_draw_factor(first, _at_steps(first, values, slice(1)), (n, 1), rng)]
            for step in range(1, steps):
                now = _at_steps(later[0], values, slice(step, step + 1))
                path.append(
                    _draw_factor(later[0], now | {node.previous.key: path[-1]}, (n, 1), rng)
                )
            drawn = np.concatenate(path, axis=1)
        values[node.key] = _draw_factor(first, values, (n, steps), rng) if drawn is None else drawn


def _at_steps(factor: Factor, values: Values, steps: slice) -> dict[str, Any]:
    """Cuts what the factor uses, and its node once that is drawn, to some steps."""
    varying = (v.key for v in (factor.node, *factor.variables) if getattr(v, "per_step", False))
    return {**values, **{key: values[key][:, steps] for key in varying if key in values}}


def as_seen_by(factor: Factor, values: Values) -> Any:
    """Cuts the draws of all steps to those at which the factor occurs."""
    node = factor.node
    if node.previous is None:
        return values
    steps = slice(1) if factor.scope == Scope.FIRST else slice(1, None)
    return _at_steps(factor, values, steps) | {node.previous.key: values[node.key][:, :-1]}


def _draw_factor(
    factor: Factor, values: Values, batch: tuple[int, ...], rng: np.random.Generator
) -> np.ndarray:
    """Draws a factor's node once for each entry of `batch`: (*batch, *the node's axes)."""
    family, node = factor.family, factor.node
    axes, arguments = sized(copies(node, family), values), []
    found = compiled(*factor.arguments.values())(values)
    for (name, array), value in zip(factor.arguments.items(), found, strict=True):
        # An argument's own axes go last, after the batch and any axes of copies that it lacks.
        own = len(shape_of(array))
        leading, lacking = np.ndim(value) - own, len(axes) + family.ranks.get(name, 0) - own
        spare = tuple(range(leading, leading + lacking))
        arguments.append(np.expand_dims(np.asarray(value, dtype=float), spare))
    try:
        drawn = np.asarray(family.sample(rng, batch + axes, *arguments), dtype=float)
    except ValueError as error:
        raise SymlimitsError(f"Node {node.name!r} cannot be sampled here: {error}") from None
    return one_hot(node, drawn, values)
