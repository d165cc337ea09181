"""Nodes whose data is intervals: their ends, and a value to stand for each."""

from dataclasses import replace

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Variable
from ...expressions.symbols import DISCRETE_DOMAINS
from ...graph import Data, Graph
from ...graph.intervals import interval_ends, interval_slots
from ...graph.labels import require_one_order_of_dims
from ...graph.support import Refuse, in_rows_of, support_ends
from ...graph.values import as_numbers
from ...lowering import Values
from .dataset import ChunkArrays
from .forms import Interval
from .layouts import DataRows, RowReader


def as_interval(given: Data) -> Interval | None:
    """The data as one interval, if it is one, or is a list of rows or sequences that holds some."""
    if not (isinstance(given, list | tuple) and Interval in set(map(type, given))):
        return given if isinstance(given, Interval) else None
    lows, highs = [], []
    for item in given:
        low, high = (item.low, item.high) if isinstance(item, Interval) else (item, item)
        lows.append(np.full(np.shape(high), low) if _is_number(low) else low)
        highs.append(np.full(np.shape(low), high) if _is_number(high) else high)
    return Interval(lows, highs)


def _is_number(end: Data) -> bool:
    return not isinstance(end, list | tuple) and getattr(end, "shape", ()) == ()


def read_ends(interval: Interval, reader: RowReader) -> dict[str, DataRows]:
    """The rows of the low and of the high ends, by the words for each."""
    _require_continuous_scalar(reader.graph, reader.variable)
    given = {f"{reader.what} ({side} ends)": end for side, end in vars(interval).items()}
    require_one_order_of_dims(given)
    lenient, read = replace(reader, strict=False), {}
    for what, end in given.items():
        if end is None:
            raise SymlimitsError(f"{what} is None. Write an open end as -np.inf or np.inf.")
        if not _is_number(end):
            lenient.what = what
            read[what] = lenient(end)
    if not read:
        raise SymlimitsError(
            f"{reader.what} is an interval of two numbers, which does not show how many points "
            "there are. Give an array for at least one end."
        )
    for key in lenient.disputed:  # such as "low" and "high", which are not the node's own names
        del reader.columns[key]
    first = next(iter(read.values()))
    for what in given.keys() - read.keys():
        values = np.broadcast_to(as_numbers(given[what], what), first.values.shape)
        read[what] = replace(first, values=values, labels={})
    return {what: read[what] for what in given}


def _require_continuous_scalar(graph: Graph, variable: Variable) -> None:
    what = f"The data for {variable.name!r} is an interval"
    if variable not in graph.observed:
        raise SymlimitsError(f"{what}, but an input has no density. Give its values.")
    family = graph.factors_of(variable)[0].family
    if family.ranks or family.support in DISCRETE_DOMAINS:
        kind = "discrete" if family.support in DISCRETE_DOMAINS else "multivariate"
        raise SymlimitsError(
            f"{what}, but {family.name} is {kind}. Intervals need a continuous scalar family, "
            "such as Normal, in a node of any shape."
        )


def exact_values(nodes: tuple[Variable, ...], values: ChunkArrays) -> ChunkArrays:
    """Gives each node the entries that have equal ends, and NaN for the others."""
    ends = {node: [values[end.key] for end in interval_ends(node)] for node in nodes}
    return {node.key: np.where(low == high, low, np.nan) for node, (low, high) in ends.items()}


def check_intervals(graph: Graph, node: Variable, known: Values, refuse: Refuse) -> bool:
    """Refuse intervals that have no probability, and say whether any has ends that differ."""
    low, high = (known[end.key] for end in interval_ends(node))
    refuse(
        np.isnan(low) != np.isnan(high),
        "only one end is missing. Write an open end as -inf or inf, and a missing entry as NaN "
        "in both ends",
    )
    refuse(low > high, "its low end is above its high end")
    for end in (low, high):
        refuse(np.isfinite(end) & (np.abs(end) > 1e150), "write an open end as -inf or inf")
    wide, factor = low < high, graph.factors_of(node)[0]
    lowest, highest = support_ends(factor, in_rows_of(factor, known))
    outside = wide & ((high <= lowest) | (low >= highest))
    refuse(outside, f"that is outside the support of this {factor.family.name} node")
    if factor.family.support == "circle":
        bounded = np.isfinite(low) | np.isfinite(high)
        refuse(bounded & (high - low > 2 * np.pi + 1e-9), "an arc cannot be longer than 2 pi")
    return bool(wide.any())


def location_and_scale(node: Variable, sample: ChunkArrays) -> tuple[np.ndarray, np.ndarray]:
    """The mean and the spread of the finite ends in each column. The spread is never 0."""
    ends = np.ma.masked_invalid(np.concatenate([sample[end.key] for end in interval_ends(node)]))
    location, scale = np.ma.filled(ends.mean(0), 0.0), np.ma.filled(ends.std(0), 0.0)
    fallback = np.where(location == 0, 1.0, np.abs(location))
    return location, np.where(scale > 1e-12 * np.abs(location), scale, fallback)


def represent(graph: Graph, typical: dict, known: Values, values: ChunkArrays) -> ChunkArrays:
    """Give each censored entry a finite value inside both its interval and the support.

    Starting values and the summary of the data rest on these. The likelihood does not.
    `typical` has the location and the scale of each censored node.
    """
    known = {**known, **values, **exact_values(tuple(typical), values)}
    for node, (location, scale) in typical.items():
        low_slot, high_slot, is_exact, value = interval_slots(node)
        low = values[low_slot.key] = np.fmax(values[low_slot.key], -np.inf)
        high = values[high_slot.key] = np.fmin(values[high_slot.key], np.inf)
        factor = graph.factors_of(node)[0]
        lowest, highest = support_ends(factor, in_rows_of(factor, known))
        start, stop = np.fmax(low, lowest), np.fmin(high, highest)
        with np.errstate(invalid="ignore"):  # inf - inf, where the middle is not taken
            middle = (start + stop) / 2
        beyond = np.clip(location, start + scale, stop - scale)
        values[node.key] = np.where(low == high, low, np.where(np.isfinite(middle), middle, beyond))
        values[is_exact.key], values[value.key] = 1.0 * (low == high), values[node.key]
    return values
