"""Matching a user's data to the observed nodes and inputs of a network."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions import Input, Variable
from ...families.domains import inside
from ...graph import Data, Graph, sized
from ...graph.categories import Coder, as_states
from ...graph.intervals import interval_ends
from ...graph.labels import axis_labels, common_labels, is_frame, lowered, require_one_order_of_dims
from ...graph.values import Sizes, as_numbers, by_symbol
from .censoring import as_interval, read_ends
from .counted import TALLY, read_counts, total_counts
from .dataset import LAYOUTS, Dataset, repeats
from .forms import Bundle, Counts
from .groups import Groups
from .layouts import DataRows, RowReader
from .tables import as_table, is_dask

ByVariable = dict[Variable, Data]
ByWords = dict[str, DataRows]  # by the words that name each in an error


def read_data(graph: Graph, data: Data, sizes: Sizes) -> Dataset:
    """Reads each variable's data, and learns sizes. Only shapes and labels are checked here.

    A table of counts has a row for each cell, until `summarise` has checked those.
    """
    bundle = data if isinstance(data, Bundle) else Bundle(data)
    given, columns = _by_variable(graph, bundle.data, bundle.optional), dict(bundle.columns or {})
    groups = None if bundle.groups is None else Groups(bundle.groups, graph)
    require_one_order_of_dims({_what(variable): value for variable, value in given.items()})
    read: ByWords = {}
    arrays: ByVariable = {}
    fitted = bundle.labels or {}
    coders = {v: Coder(_what(v), fitted.get(v.name)) for v in given if v.states is not None}
    # Lists come last, since the others may show the sizes that say how to read them.
    for variable in sorted(given, key=lambda v: isinstance(given[v], list | tuple)):
        what = _what(variable)
        reader = RowReader(graph, variable, what, sizes, columns, groups, coders.get(variable))
        if isinstance(value := given[variable], Counts):
            read[what], arrays[TALLY] = read_counts(value.table, reader)
            arrays[variable] = read[what].values
        elif (interval := as_interval(value)) is not None:
            read.update(ends := read_ends(interval, reader))
            low, high = (rows.values for rows in ends.values())
            arrays.update(zip((variable, *interval_ends(variable)), (low, low, high), strict=True))
        else:
            read[what] = reader(value)
            arrays[variable] = read[what].values
        reader.note_columns()
    labels = as_states(arrays, coders, sizes, bundle.labels, bundle.growing)
    _advise_on_states(arrays, sizes)
    count = _common_count(read)
    if bundle.weights is not None:
        read["weights"] = _weights(bundle.weights, count, groups)
    weights = read["weights"].values if "weights" in read else None
    if groups is not None:  # all other data must agree with their row labels and lengths
        read["groups"] = DataRows(None, {None: groups.row_labels}, groups.lengths, "long")
    _compare_row_labels(read)
    if graph.n_points is not None:
        sizes[graph.n_points.name] = count if weights is None else float(weights.sum())
    lengths = padded = None
    if graph.lengths:
        lengths = _common_lengths(graph, read, count, sizes)
        totals = total_counts(arrays[TALLY], lengths) if TALLY in arrays else lengths
        _learn_length(graph, totals, weights, sizes)
        if bundle.columns is None and not lengths.any():
            raise SymlimitsError(f"{next(iter(read))} is empty: no data point has a row.")
    for size in bundle.growing:
        _number_new_levels(arrays, size, lengths, sizes)
    for node in (node for node in graph.observed if node not in arrays):
        sizes.require(graph)
        rows = int(lengths.sum()) if lengths is not None and repeats(node) else count
        arrays[node] = np.broadcast_to(np.nan, (rows, *sized(node.shape, sizes)))
    if graph.chains and lengths is not None and not lengths.all():
        padded, arrays = lengths == 0, _with_blank_steps(arrays, lengths)
        lengths = np.maximum(lengths, 1)
    kind = Dataset
    if any(map(is_dask, arrays.values())):
        from .cluster import ClusterDataset

        kind = ClusterDataset
    # The declared order, so that the form of the data changes no sum.
    arrays = {v: arrays[v] for v in (*graph.observed, *graph.inputs.values(), *arrays)}
    layout = min((rows.layout for rows in read.values()), key=LAYOUTS.index)
    order = groups.order if groups else None
    return kind(arrays, lengths, weights, layout, order, padded, columns, labels)


class FixedSize(SymlimitsError):
    """There are new levels, and their number is declared as an int, which cannot grow."""


def _number_new_levels(arrays: ByVariable, size: sp.Expr, lengths: Data, sizes: Sizes) -> None:
    """Renumber the states from `size` on, in the inputs that have it, and let `sizes` count them.

    Under a fit's q the data points are independent. So each point numbers its new levels from the
    same start, and a million new labels add no more levels than one point holds.
    """
    inputs = [variable for variable in arrays if variable.states == size]
    known, tables = sizes.known(size), [np.asarray(arrays[variable]) for variable in inputs]
    places = [np.nonzero((table >= known) & inside(table, "count")) for table in tables]
    if not any(len(at[0]) for at in places):
        return
    if size.is_Integer:
        raise FixedSize(f"{_what(inputs[0])} has more than its {size} categories.")
    ends = np.cumsum([] if lengths is None else lengths)
    pairs = [
        np.column_stack([np.searchsorted(ends, at[0], "right") if repeats(v) else at[0], table[at]])
        for v, table, at in zip(inputs, tables, places, strict=True)
    ]
    distinct, which = np.unique(np.concatenate(pairs), axis=0, return_inverse=True)
    ranks = np.arange(len(distinct)) - np.searchsorted(distinct[:, 0], distinct[:, 0])
    each = np.split(known + ranks[which.ravel()], np.cumsum(list(map(len, pairs)))[:-1])
    for variable, table, at, states in zip(inputs, tables, places, each, strict=True):
        arrays[variable] = table.astype(float)
        arrays[variable][at] = states
    sizes[size.name] = known + int(ranks.max()) + 1


def _with_blank_steps(arrays: ByVariable, lengths: np.ndarray) -> ByVariable:
    """A chain has a first step, so an empty sequence gets one at which nothing is seen.

    Its likelihood is then 1 whatever the inputs are, and they only need values that are allowed.
    """
    places, padded = np.cumsum(lengths)[lengths == 0], dict(arrays)
    for variable in filter(repeats, arrays):
        array, blank = np.asarray(arrays[variable], float), np.nan
        if isinstance(variable, Input):
            blank = array[0] if len(array) else float(variable.states is None)
        padded[variable] = np.insert(array, places, blank, axis=0)
    return padded


def _what(variable: Variable) -> str:
    return f"The data for {variable.name!r}"


def _by_variable(graph: Graph, data: Data, optional: bool) -> ByVariable:
    """Splits the data by observed node and input, and refuses it if one is lacking."""
    wanted = [*graph.observed, *graph.inputs.values()]
    names = [variable.name for variable in wanted]
    if not graph.observed:
        raise SymlimitsError("The network has no observed node. Declare one with sl.observed.")
    # A frame holds either the columns of the only node, or one column for each variable.
    if is_frame(data) and (len(wanted) > 1 or (not wanted[0].shape and names[0] in data.columns)):
        data = {name: data[name] for name in names if name in data.columns}
    if not isinstance(data, Mapping):
        if len(wanted) == 1:
            return {wanted[0]: data}
        if hasattr(type(data), "collect"):
            as_table(data, "The data")  # it says how to convert a lazy frame
        raise SymlimitsError(f"Give the data as a dict with the keys {names}.")
    known = {**graph.nodes, **graph.inputs}  # latents may be there, as `sample` gives them
    given = by_symbol(known, data, "The data", "node")
    found = {variable: given[variable] for variable in wanted if variable in given}
    needed = graph.inputs.values() if optional and found else wanted
    if missing := [variable.name for variable in needed if variable not in found]:
        raise SymlimitsError(f"The data has nothing for {missing}. It needs the keys {names}.")
    return found


def _advise_on_states(arrays: ByVariable, sizes: Sizes) -> None:
    """Notes the highest state in the data, for the error that will ask for their number."""
    for variable, array in arrays.items():
        if variable.states is not None and sizes.known(variable.states) is None:
            highest = float(np.where(np.isfinite(array), array, 0).max()) if len(array) else 0
            name = variable.states.name
            sizes.at_least[name] = max(sizes.at_least.get(name, 1), int(highest) + 1)


def _common_count(read: ByWords) -> int:
    counts = {what.removeprefix("The data "): rows.count for what, rows in read.items()}
    if len(set(counts.values())) > 1:
        shown = ", ".join(f"{count} {what}" for what, count in counts.items())
        raise SymlimitsError(f"The data differs in its number of points: {shown}.")
    return next(iter(counts.values()))


def _weights(given: Data, count: int, groups: Groups | None) -> DataRows:
    """Reads the frequency of each data point: (N,)."""
    if isinstance(given, str):
        raise SymlimitsError(f"weights takes numbers, not a name. Give weights=frame[{given!r}].")
    weights = as_numbers(as_table(given, "weights"), "weights")
    if weights.shape not in ((count,), (count, 1)):
        raise SymlimitsError(
            f"weights has shape {weights.shape}, but needs ({count},): one frequency for each data "
            "point. A whole sequence or group is one data point."
        )
    weights = weights.ravel()
    if (bad := np.flatnonzero(~((weights >= 0) & (weights < 1e100)))).size:
        raise SymlimitsError(
            f"weights holds {weights[bad[0]]:g} at position {bad[0]}. A weight is a frequency: it "
            "cannot be negative, missing or above 1e100."
        )
    if not weights.any():
        raise SymlimitsError("weights is 0 everywhere, which leaves no data.")
    rows = DataRows(weights, {None: next(iter(axis_labels(given, "weights")), None)})
    if groups is None or groups.rows == count:
        return rows
    return replace(rows, values=groups.matched(weights, rows.labels[None], "weights"), labels={})


def _compare_row_labels(read: ByWords) -> None:
    """Refuses data, groups and weights whose indexes differ."""
    if len(read) == 1:
        return
    for key in dict.fromkeys(key for rows in read.values() for key in rows.labels):
        kind = "row labels" if key is None else f"row labels in sequence {key}"
        common_labels(((what, rows.labels.get(key)) for what, rows in read.items()), kind)


def _common_lengths(graph: Graph, read: ByWords, count: int, sizes: Sizes) -> np.ndarray:
    """The length of each sequence, on which all data must agree: (N,)."""
    lengths = {what: rows.lengths for what, rows in read.items() if rows.lengths is not None}
    if not lengths and isinstance(stated := sizes.known(graph.lengths[0]), int):
        lengths["The data"] = np.full(count, stated)  # no data repeats, so only dims can say
    if not lengths or len(graph.lengths) > 1:
        raise SymlimitsError(
            "To be fitted, all chains and plates need one length, and data for each step or row."
        )
    (first, common), *others = lengths.items()
    for what, own in others:
        if not np.array_equal(own, common):
            point = np.argmax(own != common)
            raise SymlimitsError(
                f"{what} and {lowered(first)} differ in length: data point {point} has "
                f"{own[point]} and {common[point]} rows."
            )
    return common


def _learn_length(graph: Graph, lengths: np.ndarray, weights: Data, sizes: Sizes) -> None:
    """Sets the size of the dim of the chain or plate, which is the mean length by weight."""
    dim, stated = graph.lengths[0], sizes.known(graph.lengths[0])
    users = graph.using(dim) or [factor for factor in graph.factors if dim in factor.node.axes]
    if users and np.ptp(lengths):
        raise SymlimitsError(
            f"Node {users[0].node.name!r} uses {dim} in its distribution, so {dim} must be "
            f"the same in every data point. Here it is from {lengths.min()} to {lengths.max()}."
        )
    steps = np.maximum(lengths, 1) if graph.chains else lengths  # as `_with_blank_steps` has them
    mean = float(steps[0] if np.ptp(steps) == 0 else np.average(steps, weights=weights))
    if stated is not None and not np.allclose(lengths if dim.is_Integer else mean, stated):
        raise SymlimitsError(
            f"The data has sequences or groups that have length {mean:g}, not {stated:g}."
        )
    if not dim.is_Integer:
        sizes[dim.name] = int(mean) if mean.is_integer() else mean
