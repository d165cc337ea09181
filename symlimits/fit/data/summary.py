"""One pass over the data: refuse what no density allows, and note what is missing."""

from dataclasses import dataclass, replace
from functools import lru_cache, partial

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Input, Variable
from ...graph import Graph, sized
from ...graph.intervals import interval_ends
from ...graph.support import check_support
from ...lowering import Values
from . import censoring
from .counted import in_rows
from .dataset import Chunk, Dataset
from .encoding import encode
from .forms import Columns

_CHUNK_ENTRIES = 2**20
_MEDIAN_ROWS = 500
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
    unseen: dict[str, np.ndarray]  # for each node with missing entries: the columns with no others
    medians: dict[str, np.ndarray]
    spreads: dict[str, np.ndarray]  # like the variances, but no outlier moves them
    censored: tuple[Variable, ...] = ()  # nodes of intervals, which are neither masked nor filled


# For each node with missing entries, the columns that have no others; and the censored nodes.
_Findings = tuple[dict, set[str]]


def summarise(graph: Graph, dataset: Dataset, known: Values) -> DataSummary:
    """Checks all the data. `known` holds the sizes, and the parameters that will not change."""
    given = [*graph.observed, *graph.inputs.values()]
    intervals = tuple(v for v in graph.observed if interval_ends(v)[0] in dataset.arrays)
    check = partial(_check_chunk, graph, intervals, dataset.columns, dict(known))
    (unseen, wide), _ = dataset.fold(check, _merge, max(1, _CHUNK_ENTRIES // dataset.width))
    dataset = in_rows(dataset)
    censored = tuple(node for node in intervals if node.name in wide)
    if exact := {end for node in intervals if node not in censored for end in interval_ends(node)}:
        arrays = {v: array for v, array in dataset.arrays.items() if v not in exact}
        dataset = replace(dataset, arrays=arrays)
    gappy = unseen.keys() - wide
    filled = tuple(v for v in given if v.name in gappy and _is_filled(graph, v))
    graph = _masked(graph, frozenset(gappy - {variable.name for variable in filled}))

    sample = dataset.sample()
    typical = {node: censoring.location_and_scale(node, sample.values) for node in censored}
    complete = partial(censoring.represent, graph, typical, dict(known) if censored else {})
    complete(sample.values)
    means, variances, medians, spreads, benign = {}, {}, {}, {}, {}
    for variable in given:
        key, values = variable.key, sample.values[variable.key]
        values = values if len(values) else np.zeros((1, *values.shape[1:]))  # all points are empty
        means[key], variances[key] = _mean_and_variance(values, variable.name in gappy)
        medians[key], spreads[key] = _median_and_spread(values, means[key], variances[key])
        if variable.name in graph.masked:
            lowest = np.fmin.reduce(values, axis=0)
            benign[key] = np.nan_to_num(lowest, nan=_INSIDE.get(variable.domain, 0.0))
    encoded = partial(encode, graph, benign, {name: known[name] for name in graph.dims})
    dataset = dataset.encoded(lambda values: encoded(complete(values)))
    sample = replace(sample, values=encoded(sample.values))
    return DataSummary(
        graph, dataset, sample, filled, means, variances, unseen, medians, spreads, censored
    )


def _mean_and_variance(values: np.ndarray, gappy: bool) -> tuple[np.ndarray, np.ndarray]:
    """Takes both over the seen entries of each column. Both are 0 where it has none."""
    if not gappy:  # with few columns, einsum takes a third of the time of `mean` and `var`
        mean = np.einsum("n...->...", values) / len(values)
        deviations = values - mean
        return mean, np.einsum("n...,n...->...", deviations, deviations) / len(values)
    count = np.maximum(np.sum(~np.isnan(values), 0), 1)
    mean = np.nansum(values, 0) / count
    return mean, np.nansum((values - mean) ** 2, 0) / count


def _median_and_spread(values: np.ndarray, mean: np.ndarray, variance: np.ndarray) -> tuple:
    """The spread is the variance of a Gaussian with the same median distance from the median.

    Entries at the median are left out, or a column that is mostly one value would have none.
    """
    some = values[:: len(values) // _MEDIAN_ROWS + 1]
    median = _median(some, mean)
    distances = np.where(some == median, np.nan, np.abs(some - median))
    return median, np.fmin(_median(distances, np.nan) ** 2 / 0.455, variance)


def _median(values: np.ndarray, otherwise: np.ndarray | float) -> np.ndarray:
    """The lower median of the seen entries of each column, or `otherwise` if it has none."""
    count = np.sum(~np.isnan(values), 0, keepdims=True)
    middle = np.take_along_axis(np.sort(values, 0), np.maximum(count - 1, 0) // 2, 0)
    return np.where(count > 0, middle, otherwise)[0]


@lru_cache(maxsize=64)
def _masked(graph: Graph, names: frozenset[str]) -> Graph:
    return Graph(list(graph.nodes.values()), names) if names else graph


def _is_filled(graph: Graph, node: Variable) -> bool:
    """A missing entry drops out if nothing depends on it, not even the node's other entries."""
    coupled = graph.factors_of(node)[0].family.ranks and node.states is None
    return bool(graph.using(node) or coupled)


def _check_chunk(
    graph: Graph, intervals: tuple, columns: Columns, known: Values, chunk: Chunk, state: None
) -> tuple[_Findings, None]:
    """Refuses the values of a chunk that have no density, and notes gaps and intervals."""
    unseen, censored = {}, set()
    known = {**known, **chunk.values, **censoring.exact_values(intervals, chunk.values)}
    for variable in (*graph.observed, *graph.inputs.values()):
        values = known[variable.key]
        ends = [known[end.key] for end in interval_ends(variable)] if variable in intervals else []
        refuse = partial(_refuse, variable.name, ends or [values], columns.get(variable.name))
        if ends and censoring.check_intervals(graph, variable, known, refuse):
            censored.add(variable.name)
        # One product is the quickest way to learn that all is finite, and its square too.
        if not np.isfinite(values.ravel().dot(values.ravel())):
            refuse(np.isinf(values), "infinite values have no density. Mark missing ones by NaN")
            refuse(np.abs(values) > 1e150, "its square would overflow. Rescale the data")
            if isinstance(variable, Input):
                refuse(np.isnan(values), "an input has no density, so it cannot be missing")
            if (missing := np.isnan(ends[0] if ends else values)).any():
                unseen[variable.name] = missing.all(0)
        if not isinstance(variable, Input):
            for factor in graph.factors_of(variable):
                check_support(factor, values, known, refuse)
        elif variable.states is not None:
            (count,) = sized([variable.states], known)
            outside = (values < 0) | (values >= count) | (values % 1 != 0)
            refuse(outside, f"the input has {count} categories, numbered from 0")
    return (unseen, censored), None


def _merge(first: _Findings, second: _Findings) -> _Findings:
    (a, some), (b, others) = first, second
    return {name: a.get(name, False) & b.get(name, False) for name in a | b}, some | others


def _refuse(name: str, arrays: list, columns: list[str] | None, bad: np.ndarray, why: str) -> None:
    """Names the first bad entry, if any. `arrays` has the values, or the two ends of intervals."""
    if bad.any():
        place = tuple(np.argwhere(bad)[0].tolist())
        held = ", ".join(f"{array[place]:g}" for array in arrays)
        held = f"the interval ({held})" if len(arrays) > 1 else held
        if len(place) > 1:
            column = [*place[1:-1], columns[place[-1]] if columns else place[-1]]
            held += f" in column {str(column)[1:-1]}"
        raise SymlimitsError(f"The data for {name!r} holds {held}: {why}.")
