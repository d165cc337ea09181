"""Matching a user's data to the observed nodes and inputs of a network."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Variable
from ...graph import Graph, look_up
from ...graph.values import Sizes
from .dataset import Dataset, repeats
from .tables import as_table, column_names, is_dask, is_frame

Columns = dict[str, list[str]]


def read_data(graph: Graph, data: Any, sizes: Sizes, columns: Columns | None = None) -> Dataset:
    """The data by variable, which teaches `sizes`. Only its shapes are checked here."""
    arrays, found_columns, counts, lengths, layout = {}, {}, {}, {}, "array"
    for variable, given in _by_variable(graph, data).items():
        what = f"The data for {variable.name!r}"
        expected = (columns or {}).get(variable.name)
        first = given[0] if isinstance(given, list | tuple) and given else given
        if names := expected or column_names(first):
            found_columns[variable.name] = names
        if repeats(variable):
            array, lengths[variable], layout = _sequences(variable, given, what, names, layout)
            counts[variable] = len(lengths[variable])
        else:
            array = _points(variable, as_table(given, what, expected), what)
            counts[variable] = len(array)
        if not len(array):
            raise SymlimitsError(f"{what} is empty.")
        sizes.match(
            variable.shape, array.shape[1:], f"Each point of the data for {variable.name!r}"
        )
        arrays[variable] = array
    if len(set(counts.values())) > 1:
        shown = ", ".join(f"{count} for {variable.name!r}" for variable, count in counts.items())
        raise SymlimitsError(f"The data differs in its number of points: {shown}.")
    kind = Dataset
    if any(map(is_dask, arrays.values())):
        from .cluster import ClusterDataset

        kind = ClusterDataset
    return kind(arrays, _common_lengths(graph, lengths, sizes), layout, found_columns)


def _by_variable(graph: Graph, data: Any) -> dict[Variable, Any]:
    wanted = [*graph.observed, *graph.inputs.values()]
    names = [variable.name for variable in wanted]
    if not graph.observed:
        raise SymlimitsError("The network has no observed node. Declare one with sl.observed.")
    if len(wanted) > 1 and is_frame(data) and set(names) <= set(data.columns):
        data = {name: data[name] for name in names}
    if not isinstance(data, Mapping):
        if len(wanted) > 1:
            raise SymlimitsError(f"Give the data as a dict with the keys {names}.")
        return {wanted[0]: data}
    known = {**graph.nodes, **graph.inputs}  # latents may be there, as `sample` gives them
    given = {look_up(known, name, "The data", "node"): value for name, value in data.items()}
    if missing := [variable.name for variable in wanted if variable not in given]:
        raise SymlimitsError(f"The data has nothing for {missing}. It needs the keys {names}.")
    return {variable: given[variable] for variable in wanted}


def _points(variable: Variable, array: np.ndarray, what: str) -> np.ndarray:
    """A flat vector and a single column are the same thing."""
    rank = len(variable.shape)
    if array.ndim == rank == 1:
        return array[:, None]
    if rank == 0 and array.shape[1:] == (1,):
        return array[:, 0]
    if array.ndim != rank + 1:
        wanted = ", ".join(map(str, ("N", *variable.shape)))
        raise SymlimitsError(f"{what} has shape {array.shape}, but needs ({wanted}).")
    return array


def _sequences(
    variable: Variable, given: Any, what: str, columns: Any, layout: str
) -> tuple[np.ndarray, np.ndarray, str]:
    """All steps in one array, the length of each sequence, and how the user laid them out."""
    rank = len(variable.shape)
    if isinstance(given, list | tuple) and given and all(hasattr(s, "__len__") for s in given):
        ragged = len({len(sequence) for sequence in given}) > 1
        if ragged or np.ndim(given[0]) > rank:
            parts = [_points(variable, as_table(s, what, columns), what) for s in given]
            if len({part.shape[1:] for part in parts}) > 1 or not all(map(len, parts)):
                shapes = sorted({part.shape for part in parts})[:4]
                raise SymlimitsError(f"{what} has empty or unlike sequences, of shapes {shapes}.")
            return np.concatenate(parts), np.array([len(part) for part in parts]), "list"
    array = as_table(given, what, columns)
    if array.ndim == rank + 2 and not (rank == 0 and array.shape[1] == 1):
        count, length, *shape = array.shape
        return array.reshape(count * length, *shape), np.full(count, length), layout
    if array.ndim > rank + 2:
        wanted = ", ".join(map(str, ("N", "T", *variable.shape)))
        raise SymlimitsError(f"{what} has shape {array.shape}, but needs ({wanted}).")
    array = _points(variable, array, what)
    return array, np.array([len(array)]), "single"


def _common_lengths(graph: Graph, lengths: dict[Variable, Any], sizes: Sizes) -> np.ndarray | None:
    if not graph.lengths:
        return None
    if not lengths or len(graph.lengths) > 1:
        raise SymlimitsError("To be fitted, all chains need one length, and data for each step.")
    (first, common), *others = lengths.items()
    for variable, own in others:
        if not np.array_equal(own, common):
            raise SymlimitsError(
                f"The sequences of {variable.name!r} and {first.name!r} differ in length."
            )
    (length,), mean = graph.lengths, float(common.mean())
    stated = float(length if length.is_Integer else sizes.get(length.name, mean))
    if not np.allclose(common if length.is_Integer else mean, stated):
        raise SymlimitsError(
            f"The sequences of {first.name!r} have length {mean:g}, not {stated:g}."
        )
    if not length.is_Integer:
        sizes[length.name] = int(mean) if mean.is_integer() else mean
    return common
