"""From a user's arguments to the setting of a fit or an audit."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from ..graph import Graph
from ..graph.values import Sizes, at_full_shape, read_functions, read_params, require_params
from .data.dataset import Dataset
from .data.layouts import Columns
from .data.reading import StateLabels, read_data
from .data.summary import DataSummary, summarise
from .engines.base import Setting
from .m_step.plan import Plan, plan

Arrays = dict[str, np.ndarray]


def for_fit(
    graph: Graph, data: Any, dims: Any, init: Any, fixed: Any
) -> tuple[Setting, Arrays, Arrays]:
    """The setting, and the values in `init` and `fixed`. A masked entry of those is NaN."""
    sizes = Sizes(graph, dims)
    initial = read_params(graph, init, "init", sizes)
    constant = read_params(graph, fixed, "fixed", sizes, masks=True)
    dataset = read_data(graph, data, sizes).without_zero_weights()
    sizes.require(graph)
    start, held = (at_full_shape(graph, given, sizes) for given in (initial, constant))
    held = {name: value for name, value in held.items() if not np.isnan(value).all()}
    whole = {name: value for name, value in held.items() if not np.isnan(value).any()}
    found = _summary(graph, dataset, sizes, {**sizes, **whole})
    derived = plan(found.graph, frozenset(whole), frozenset(held) - set(whole))
    return _setting(derived, found, sizes, dict(sizes)), start, held


def at_params(
    graph: Graph,
    data: Any,
    params: Any,
    fixed: frozenset[str],
    dims: Mapping[str, Any] | None = None,
    functions: Any = None,
    columns: Columns | None = None,
    labels: StateLabels | None = None,
    optional: bool = False,
    growing: Collection[Any] = (),
) -> tuple[Setting, Arrays]:
    """The setting in which to look at data under given parameters, and those as arrays.

    `columns`, `labels`, `optional` and `growing` are as for `read_data`.
    """
    sizes = Sizes(graph, dims)
    given = read_params(graph, params, "params", sizes)
    require_params(graph, given)
    dataset = read_data(graph, data, sizes, columns, labels, optional, growing)
    sizes.require(graph)
    values = at_full_shape(graph, given, sizes)
    constants = {**sizes, **read_functions(graph, functions, sizes)}
    found = _summary(graph, dataset, sizes, {**constants, **values})
    return _setting(plan(found.graph, fixed, frozenset()), found, sizes, constants), values


def _summary(graph: Graph, dataset: Dataset, sizes: Sizes, known: dict[str, Any]) -> DataSummary:
    for node in graph.latents:
        if node.states is not None:
            sizes.require_room((node.states,) * 2, f"the table of the states of {node.name!r}")
    return summarise(graph, dataset, known)


def _setting(derived: Plan, found: DataSummary, sizes: Sizes, constants: dict[str, Any]) -> Setting:
    for statistic in derived.moments.statistics:
        sizes.require_room(statistic.axes, f"the statistic {statistic.name}")
    return Setting(derived, found, constants)
