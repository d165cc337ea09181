"""The steps of a chunk's sequences, as each scope sees them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..expressions import Variable
from ..graph import Graph
from .dataset import Chunk, repeats


def step_rows(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the first steps, and of all later ones."""
    first = np.cumsum(lengths) - lengths
    return first, np.delete(np.arange(lengths.sum()), first)


def by_scope(
    graph: Graph, values: Mapping[str, np.ndarray], chunk: Chunk
) -> dict[str, tuple[dict[str, Any], int]]:
    """For each scope: what its factors use, with leading axes (1, occurrences), and their count.

    `values` has one row for each point, or for each step. Variables that it lacks are left out.
    """
    rows: dict[str, tuple[Any, Any, int]] = {"point": (None, slice(None), chunk.count)}
    if (lengths := chunk.lengths) is not None:
        first, later = step_rows(lengths)
        owners = np.repeat(np.arange(chunk.count), lengths)
        rows["first"] = first, slice(None), chunk.count
        rows["next"] = later, owners[later], len(later)
        rows["step"] = slice(None), owners, len(owners)
    scoped: dict[str, tuple[dict[str, Any], int]] = {}
    for factor in graph.factors:
        steps, points, count = rows[factor.scope]
        own, node = scoped.setdefault(factor.scope, ({}, count))[0], factor.node
        used: list[tuple[Variable | None, Variable]] = [(v, v) for v in (node, *factor.variables)]
        for variable, timing in [*used, (factor.seen, node)]:
            if variable is None or not variable.random or variable.key in own:
                continue
            if variable == node.previous and node.key in values:
                own[variable.key] = values[node.key][None, steps - 1]
            elif variable.key in values:
                own[variable.key] = values[variable.key][None, steps if repeats(timing) else points]
    return scoped
