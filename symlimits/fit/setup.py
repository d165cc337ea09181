"""From a user's arguments to the setting of a fit or an audit."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import sympy as sp

from ..errors import SymlimitsError
from ..families.domains import DESCRIPTIONS, inside
from ..graph import Graph, Node, sized
from ..graph.values import (
    Sizes,
    as_mapping,
    as_numbers,
    at_full_shape,
    one_hot,
    read_functions,
    read_params,
    require_params,
)
from .data.dataset import Dataset
from .data.encoding import has_many_states
from .data.reading import read_data
from .data.summary import summarise
from .engines.base import Setting
from .m_step.plan import plan

Arrays = dict[str, np.ndarray]
_LEAST_COPIES = 4  # of its largest array, which any fit holds at once


def for_fit(
    graph: Graph, data: Any, dims: Any, init: Any, fixed: Any
) -> tuple[Setting, Arrays, Arrays]:
    """The setting, and the values in `init` and `fixed`. A masked entry of those is NaN."""
    sizes = Sizes(graph, dims)
    init = dict(as_mapping(init, "init"))
    nodes = {n: init.pop(key) for n in graph.shared for key in (n, n.name) if key in init}
    initial = read_params(graph, init, "init", sizes)
    latents = {node: _read_shared(node, value, sizes) for node, value in nodes.items()}
    constant = read_params(graph, fixed, "fixed", sizes, masks=True)
    dataset = read_data(graph, data, sizes).without_zero_weights()
    sizes.require(graph)
    start, held = (at_full_shape(graph, given, sizes) for given in (initial, constant))
    start |= {node.key: _as_stored(node, value, sizes) for node, value in latents.items()}
    held = {name: value for name, value in held.items() if not np.isnan(value).all()}
    whole = {name: value for name, value in held.items() if not np.isnan(value).any()}
    found = summarise(graph, dataset, {**sizes, **whole})
    derived = plan(found.graph, frozenset(whole), frozenset(held) - set(whole))
    return _with_room(Setting(derived, found, dict(sizes)), sizes), start, held


def _read_shared(node: Node, value: Any, sizes: Sizes) -> np.ndarray:
    """A start for a shared latent. A discrete one may come as probabilities."""
    label = f"{node.name} in init"
    array, domain = as_numbers(value, label), {"binary": "unit"}.get(node.domain, node.domain)
    if node.states is not None and array.ndim > len(node.shape):
        domain = "simplex"
    if array.ndim or domain in ("simplex", "spd"):
        sizes.match(node.axes if domain == "simplex" else node.shape, array.shape, label)
    if not inside(array, domain).all():
        raise SymlimitsError(f"{label} must be {DESCRIPTIONS[domain]}.")
    return array


def _as_stored(node: Node, array: np.ndarray, sizes: Sizes) -> np.ndarray:
    if node.states is not None and array.ndim <= len(node.shape):
        array = one_hot(node, array, sizes)
        if not array.any(-1).all():
            raise SymlimitsError(
                f"{node.name} in init must be states from 0 to {array.shape[-1] - 1}."
            )
    return np.array(np.broadcast_to(array, sized(node.axes, sizes)))


def at_params(
    graph: Graph,
    data: Any,
    params: Any,
    fixed: frozenset[str],
    dims: Mapping[str, Any] | None = None,
    functions: Any = None,
) -> tuple[Setting, Arrays]:
    """The setting in which to look at data under given parameters, and those as arrays."""
    sizes = Sizes(graph, dims)
    given = read_params(graph, params, "params", sizes)
    require_params(graph, given)
    dataset = read_data(graph, data, sizes)
    sizes.require(graph)
    values = at_full_shape(graph, given, sizes)
    constants = {**sizes, **read_functions(graph, functions, sizes)}
    found = summarise(graph, dataset, {**constants, **values})
    return _with_room(
        Setting(plan(found.graph, fixed, frozenset()), found, constants), sizes
    ), values


def on_a_sample(setting: Setting, rows: int) -> Setting | None:
    """The same for about so many rows of the data, or None if it has less than twice as many.

    Nor does a sample stand for data with an input of many levels, as each has its own few rows.
    """
    whole, graph = setting.summary.dataset, setting.graph
    has_levels = any(has_many_states(v, setting.constants) for v in graph.inputs.values())
    if has_levels or max(map(len, whole.arrays.values())) < 2 * rows:
        return None
    raw = whole.encoded(dict).sample(rows)
    arrays = {variable: raw.values[variable.key] for variable in whole.arrays}
    dataset = Dataset(arrays, raw.lengths, encode=whole.encode)
    sizes = {} if graph.n_points is None else {graph.n_points.name: raw.count}
    if raw.lengths is not None:
        sizes[graph.lengths[0].name] = raw.lengths.mean()
    summary = replace(setting.summary, dataset=dataset, sample=dataset.sample())
    return Setting(setting.plan, summary, {**setting.constants, **sizes})


def _with_room(setting: Setting, sizes: Sizes) -> Setting:
    """Refuses an array that no chunk divides, if it is past the limit on sizes or on memory."""
    graph, lengths = setting.graph, setting.summary.dataset.lengths
    discrete = (node for node in graph.latents if node.states is not None)
    arrays = {repr(v.name): v.axes for v in (*graph.params.values(), *graph.shared)}
    arrays |= {f"the table of the states of {n.name!r}": (n.states, n.states) for n in discrete}
    arrays |= {f"the statistic {s.name}": s.axes for s in setting.plan.moments.statistics}
    for what, axes in arrays.items():
        sizes.require_room(axes, what)
    for node in graph.chains:
        if lengths is not None and not node.observed:
            arrays[f"{node.name!r} in the longest sequence"] = (sp.S(lengths.max()), *node.axes)
    for what, axes in arrays.items():
        shape, memory = sized(axes, sizes), _memory()
        if (needed := _LEAST_COPIES * 8 * math.prod(shape)) > memory:
            raise SymlimitsError(
                f"The sizes are too large for the memory: {what} has shape {tuple(axes)} = "
                f"{shape}, and several such arrays are held at once. That takes at least "
                f"{needed / 2**30:.3g} GiB, and this process can have {memory / 2**30:.3g} GiB. "
                "Use smaller dims, or for a chain shorter sequences."
            )
    return setting


def _memory() -> float:
    """The bytes that the machine has, or fewer if this process has a limit. Only Unix tells."""
    if os.name != "posix":
        return math.inf
    import resource

    limits = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    installed = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min({installed, *limits} - {resource.RLIM_INFINITY})
