"""From a user's arguments to the setting of a fit or an audit."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..graph import Graph
from ..graph.values import Sizes, at_full_shape, read_functions, read_params, require_params
from .data.reading import Columns, read_data
from .data.summary import summarise
from .engines.base import Setting
from .m_step.plan import plan

Arrays = dict[str, np.ndarray]


def for_fit(
    graph: Graph, data: Any, dims: Any, init: Any, fixed: Any
) -> tuple[Setting, Arrays, Arrays]:
    """The setting, and the values in `init` and `fixed`. A masked entry of those is NaN."""
    sizes = Sizes(graph, dims)
    dataset = read_data(graph, data, sizes)
    start = read_params(graph, init, "init", sizes)
    held = read_params(graph, fixed, "fixed", sizes, masks=True)
    sizes.require(graph)
    start, held = at_full_shape(graph, start, sizes), at_full_shape(graph, held, sizes)
    held = {name: value for name, value in held.items() if not np.isnan(value).all()}
    whole = {name: value for name, value in held.items() if not np.isnan(value).any()}
    found = summarise(graph, dataset, {**sizes, **whole})
    derived = plan(found.graph, frozenset(whole), frozenset(held) - set(whole))
    return Setting(derived, found, dict(sizes)), start, held


def at_params(
    graph: Graph,
    data: Any,
    params: Any,
    fixed: frozenset[str],
    dims: Mapping[str, Any] | None = None,
    functions: Any = None,
    columns: Columns | None = None,
) -> tuple[Setting, Arrays]:
    """The setting in which to look at data under given parameters, and those as arrays."""
    sizes = Sizes(graph, dims)
    given = read_params(graph, params, "params", sizes)
    require_params(graph, given)
    dataset = read_data(graph, data, sizes, columns)
    sizes.require(graph)
    given = at_full_shape(graph, given, sizes)
    constants = {**sizes, **read_functions(graph, functions, sizes)}
    found = summarise(graph, dataset, {**constants, **given})
    return Setting(plan(found.graph, fixed, frozenset()), found, constants), given
