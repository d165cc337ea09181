"""The steps of a chunk's sequences, as each scope sees them."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from ...expressions import Previous, Scope, Variable
from ...graph import Graph
from ...graph.intervals import interval_slots
from .dataset import Chunk, repeats, steps_of


def by_scope(
    graph: Graph, values: Mapping[str, np.ndarray], chunk: Chunk, scopes: Iterable[Scope] = Scope
) -> dict[Scope, tuple[dict[str, Any], int]]:
    """Gives each scope what its factors use, with leading axes (1, occurrences), and their count.

    `values` has one row for each point, or for each step. Variables that it lacks are left out.
    """
    scoped: dict[Scope, tuple[dict[str, Any], int]] = {}
    rows: dict[Scope, tuple[Any, Any, int]] = {}
    for factor in (factor for factor in graph.factors if factor.scope in scopes):
        if factor.scope not in rows:
            rows[factor.scope] = _rows(factor.scope, chunk)
        steps, shares, count = rows[factor.scope]
        own, node = scoped.setdefault(factor.scope, ({}, count))[0], factor.node
        used: list[tuple[Variable | None, Variable]] = [(v, v) for v in (node, *factor.variables)]
        used += [(slot, node) for slot in (factor.seen, *interval_slots(node))]
        for variable, timing in used:
            if variable is None or not variable.random or variable.key in own:
                continue
            if isinstance(variable, Previous) and node.key in values:
                own[variable.key] = values[node.key].take(steps - 1, axis=0)[None]
            elif (array := values.get(variable.key)) is not None:
                if timing.shared:
                    pass  # its one row broadcasts
                elif not repeats(timing):
                    array = array if shares is None else np.repeat(array, shares, axis=0)
                elif steps is not None:
                    array = array.take(steps, axis=0)
                own[variable.key] = array[None]
    return scoped


def _rows(scope: Scope, chunk: Chunk) -> tuple[np.ndarray | None, np.ndarray | None, int]:
    """Finds a scope's steps, how many of them each sequence has, and their total.

    The first is None for all steps, and the second for one in each sequence.
    """
    if scope in (Scope.POINT, Scope.SHARED) or (lengths := chunk.lengths) is None:
        return None, None, chunk.count
    if scope is Scope.STEP:
        return None, lengths, int(lengths.sum())
    rows = scope.rows(lengths)
    return rows, None if scope is Scope.FIRST else scope.occurrences(lengths), len(rows)


def points_of(graph: Graph, chunk: Chunk, points: np.ndarray) -> Chunk:
    """These points of the chunk, each as often as it is listed, and without their weights."""
    rows, lengths = dict.fromkeys(chunk.values, points), None
    if chunk.lengths is not None:
        lengths = chunk.lengths[points]
        steps = steps_of(chunk.lengths, points, lengths)
        for given in filter(repeats, (*graph.observed, *graph.inputs.values())):
            masks = [f.seen for f in graph.factors if f.node == given and f.seen is not None]
            rows |= {slot.key: steps for slot in (given, *interval_slots(given), *masks)}
    values = {key: array.take(rows[key], 0) for key, array in chunk.values.items()}
    return Chunk(values, len(points), lengths, chunk.start)
