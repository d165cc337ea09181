"""A table of counts, written out as the rows of a repeated categorical node."""

import numpy as np

from ...errors import SymlimitsError
from ...families.domains import inside
from ...graph import Data
from ...graph.labels import are_positions, axis_labels, lowered
from ...graph.values import MAX_ENTRIES, as_numbers
from .dataset import repeats
from .layouts import DataRows, RowReader
from .tables import as_table


def read_counts(table: Data, reader: RowReader) -> DataRows:
    """Writes counts out as rows. A point has its states in the order of the columns."""
    from scipy import sparse  # most fits never need it, and it is slow to load

    _require_exchangeable(reader)
    what, variable = f"The table of counts for {reader.variable.name!r}", reader.variable
    cells = table if sparse.issparse(table) else np.asarray(as_table(table, what))
    if len(cells.shape) != 2 or 0 in cells.shape:
        raise SymlimitsError(f"{what} has shape {cells.shape}, but needs (N, states).")
    cells = cells.astype(np.promote_types(cells.dtype, np.float32), copy=False)
    (count, width), (points, columns, counts) = cells.shape, sparse.find(cells)  # row by row
    counts = as_numbers(counts, what)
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
    return DataRows(states, {None: point_labels}, lengths, "list")


def _require_exchangeable(reader: RowReader) -> None:
    """Refuses counts where the order of the rows matters, or the node is not categorical."""
    graph, variable = reader.graph, reader.variable
    others = [v for v in (*graph.observed, *graph.inputs.values()) if v != variable and repeats(v)]
    if variable.states is None or variable.shape or not repeats(variable):
        why = "they need a repeated categorical node with one value in each row"
    elif graph.chains:
        why = f"they lack the order that the chain {graph.chains[0].name!r} needs. Give sequences"
    elif others:
        why = f"they do not say which row goes with which of {others[0].name!r}. Give the rows"
    elif reader.groups is not None:
        why = "each of their rows is a data point already. Leave groups out"
    else:
        return
    raise SymlimitsError(f"{reader.what} is counts, but {why}.")
