"""One pass over the data: refuse what no density allows, and note what is missing."""

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions import Input, Tensor, Variable, variables
from ...families.domains import DESCRIPTIONS, inside
from ...graph import Factor, Graph, sized
from ...lowering import evaluate
from .dataset import Chunk, Dataset, repeats
from .encoding import encode

_INSIDE = {"positive": 1.0, "unit": 0.5, "count": 1.0}


@dataclass(frozen=True)
class DataSummary:
    """What the data is like. `graph` masks the nodes whose missing entries just drop out."""

    graph: Graph
    dataset: Dataset
    sample: Chunk
    filled: tuple[Variable, ...]  # nodes whose missing entries stay NaN, to be inferred
    means: dict[str, np.ndarray]
    variances: dict[str, np.ndarray]  # by column, and from the sample if the data is large
    unseen: dict[str, Any]  # for each node with missing entries: the columns that have no others


def summarise(graph: Graph, dataset: Dataset, known: Mapping[str, Any]) -> DataSummary:
    """`known` holds the sizes, and the parameters that will not change."""
    check = partial(_check_chunk, graph, tuple(dataset.arrays), dataset.columns, dict(known))
    unseen, _ = dataset.fold(check, _unseen_in_both, max(1, 2**18 // dataset.width))
    gappy = set(unseen)
    filled = tuple(v for v in dataset.arrays if v.name in gappy and _is_filled(graph, v))
    graph = _masked(graph, frozenset(gappy - {variable.name for variable in filled}))
    sample = dataset.sample()
    means, variances, benign = {}, {}, {}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a column never seen
        for variable in dataset.arrays:
            values, some = sample.values[variable.key], variable.name in gappy
            means[variable.key] = np.nan_to_num((np.nanmean if some else np.mean)(values, 0))
            variances[variable.key] = np.nan_to_num((np.nanvar if some else np.var)(values, 0))
            if variable.name in graph.masked:
                lowest = np.nanmin(values, 0)
                benign[variable.key] = np.nan_to_num(lowest, nan=_INSIDE.get(variable.domain, 0.0))
    sizes = {name: known[name] for name in graph.dims}
    dataset = dataset.encoded(partial(encode, graph, benign, sizes))
    sample = replace(sample, values=dataset.encode(sample.values))
    return DataSummary(graph, dataset, sample, filled, means, variances, unseen)


@lru_cache(maxsize=64)
def _masked(graph: Graph, names: frozenset[str]) -> Graph:
    return Graph(list(graph.nodes.values()), names) if names else graph


def _is_filled(graph: Graph, node: Variable) -> bool:
    """A missing entry drops out if nothing depends on it, not even the node's other entries."""
    coupled = graph.factors_of(node)[0].family.ranks and node.states is None
    return bool(graph.using(node) or coupled)


def _check_chunk(
    graph: Graph,
    given: tuple[Variable, ...],
    columns: dict[str, list[str]],
    known: dict[str, Any],
    chunk: Chunk,
    state: None,
) -> tuple[dict[str, Any], None]:
    gappy = {}
    for variable in given:
        values = chunk.values[variable.key]
        refuse = partial(_refuse, variable, values, columns.get(variable.name))
        # One product is the quickest way to learn that all is finite, and its square too.
        if not np.isfinite(values.ravel().dot(values.ravel())):
            refuse(np.isinf(values), "infinite values have no density. Mark missing ones by NaN")
            refuse(np.abs(values) > 1e150, "its square would overflow. Rescale the data")
            if isinstance(variable, Input):
                refuse(np.isnan(values), "an input has no density, so it cannot be missing")
            if np.isnan(values).any():
                gappy[variable.name] = np.isnan(values).all(0)
        if not isinstance(variable, Input):
            for factor in graph.factors_of(variable):
                check_support(factor, values, {**known, **chunk.values}, refuse)
    return gappy, None


def _unseen_in_both(first: dict[str, Any], second: dict[str, Any]) -> dict[str, Any]:
    return {name: first.get(name, False) & second.get(name, False) for name in first | second}


def check_support(factor: Factor, values: np.ndarray, known: dict[str, Any], refuse: Any) -> None:
    family, node = factor.family, factor.node
    if family.support != "real":
        outside = ~inside(values, family.support)
        if family.support == "simplex":
            outside = outside[..., None] | (values <= 0)
        elif family.support == "unit":
            outside |= (values == 0) | (values == 1)
        strictly = "strictly " * (family.support == "unit")
        why = f"a {family.name} node must be {strictly}{DESCRIPTIONS[family.support]}"
        refuse(outside & ~np.isnan(values), why)
    if node.states is not None:
        (count,) = sized(node.axes, known)
        refuse(values >= count, f"the node has {count} states, numbered from 0")
    if family.ends is not None:
        ends = map(sp.S, family.ends(*factor.whole.arguments))
        for end, beyond in zip(ends, (np.less, np.greater), strict=True):
            needed = variables(end)
            aligned = all(repeats(v) == repeats(node) for v in needed if v.random)
            if end.is_finite and aligned and all(v.key in known for v in needed):
                bound = evaluate(Tensor(end, *factor.whole.indices), known)
                refuse(beyond(values, bound), f"that is past the end {end} of the support")


def _refuse(
    variable: Variable, values: np.ndarray, columns: list[str] | None, bad: np.ndarray, why: str
) -> None:
    if bad.any():
        place = tuple(np.argwhere(bad)[0].tolist())
        where = ""
        if len(place) > 1:
            where = (
                f" in column {repr(columns[place[1]]) if columns else str(list(place[1:]))[1:-1]}"
            )
        raise SymlimitsError(
            f"The data for {variable.name!r} holds {values[place]:g}{where}: {why}."
        )
