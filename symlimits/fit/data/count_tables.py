"""A table of counts, written out as the rows of a repeated categorical node."""

from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...families.domains import inside
from ...graph.labels import are_positions, axis_labels, lowered
from ...graph.values import MAX_ENTRIES, as_numbers
from .dataset import repeats
from .layouts import Reader, Rows
from .tables import as_table


def read_counts(table: Any, reader: Reader) -> Rows:
    """Each point has its states in the order of the columns, each as often as it was counted."""
    _require_exchangeable(reader)
    what, variable = f"The table of counts for {reader.variable.name!r}", reader.variable
    (count, width), points, columns, counts = _nonzero(table, what)
    if (bad := np.flatnonzero(~inside(counts, "count"))).size:
        raise SymlimitsError(
            f"{what} holds {counts[bad[0]]:g} in row {points[bad[0]]}, column {columns[bad[0]]}. "
            "A count is a whole number, 0 or more."
        )
    if counts.sum() > MAX_ENTRIES:
        raise SymlimitsError(
            f"{what} sums to {counts.sum():g}, and the limit is {MAX_ENTRIES:,}. "
            "Use a Multinomial node, which takes counts as they are."
        )
    lengths = np.bincount(points, counts, minlength=count).astype(int)
    point_labels, names = axis_labels(table, what) or (None, None)
    if names is None or are_positions(names):
        reader.sizes.match((variable.axes[-1],), (width,), f"Each row of {lowered(what)}")
    else:
        assert reader.coder is not None
        used, columns = np.unique(columns, return_inverse=True)
        columns = reader.coder.coded([names[n] for n in used.tolist()], names)[columns]
    states = np.repeat(columns.astype(np.int32), counts.astype(int))
    return Rows(states, {None: point_labels}, lengths, "list")


def _require_exchangeable(reader: Reader) -> None:
    graph, variable = reader.graph, reader.variable
    others = [v for v in (*graph.observed, *graph.inputs.values()) if v != variable and repeats(v)]
    if variable.states is None or variable.shape or not repeats(variable):
        why = "they need a repeated categorical node with one value in each row"
    elif graph.chains:
        why = (
            f"they lack the order that the chain {graph.chains[0].name!r} needs. Give the sequences"
        )
    elif others:
        why = f"they do not say which row goes with which of {others[0].name!r}. Give the rows"
    elif reader.groups is not None:
        why = "each of their rows is a data point already. Leave groups out"
    else:
        return
    raise SymlimitsError(f"{reader.what} is counts, but {why}.")


def _nonzero(table: Any, what: str) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    """The shape, and the row, column and value of each entry that is not 0, row by row."""
    sparse = hasattr(type(table), "tocsr")
    table = table if sparse else np.asarray(as_table(table, what))
    if len(table.shape) != 2 or 0 in table.shape:
        raise SymlimitsError(f"{what} has shape {table.shape}, but needs (N, states).")
    if not sparse:
        points, columns = np.nonzero(table)
        return table.shape, points, columns, table[points, columns].astype(float)
    table = table.tocsr(copy=True)
    table.sum_duplicates()
    table.eliminate_zeros()
    entries = table.tocoo()
    return table.shape, entries.row, entries.col, as_numbers(entries.data, what)
