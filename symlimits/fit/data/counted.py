"""Tables of counts, which stand for the rows of a plate of one categorical node.

A table is read and checked with one row for each nonzero cell, beside its `TALLY`. After that it
looks like the rows that it stands for, but only those of one chunk are ever written out. An engine
that works on cells needs none of them.
"""

import operator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from ...errors import SymlimitsError
from ...expressions import RandomSlot
from ...families.domains import inside
from ...graph import Data, Node
from ...graph.labels import are_positions, axis_labels, lowered
from ...graph.values import MAX_ENTRIES, as_numbers
from ...lowering.one_hot import states_of
from ..kernels.admixture import TableCells
from .dataset import Chunk, Dataset, repeats
from .layouts import DataRows, RowReader
from .tables import as_table

if TYPE_CHECKING:
    from scipy.sparse import csr_array

TALLY = RandomSlot("count of a cell", ())
TALLY.per_step = True
_CELLS = "<cells>"  # their key among a chunk's values
_ROWS_AT_ONCE = 2**18


def read_counts(table: Data, reader: RowReader) -> tuple[DataRows, np.ndarray]:
    """Gives the state of each nonzero cell, row by row, and the cell's count."""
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
    if (longest := np.bincount(points, counts, count).max()) > MAX_ENTRIES:
        raise SymlimitsError(
            f"{what} has a row that sums to {longest:g}, and the limit is {MAX_ENTRIES:,}. "
            "Use a Multinomial node, which takes counts as they are."
        )
    point_labels, names = axis_labels(table, what) or (None, None)
    if names is None or are_positions(names):
        reader.sizes.match((variable.axes[-1],), (width,), f"Each row of {lowered(what)}")
    else:
        assert reader.coder is not None
        used, columns = np.unique(columns, return_inverse=True)
        columns = reader.coder.coded([names[n] for n in used.tolist()], names)[columns]
    lengths = np.bincount(points, minlength=count)
    return DataRows(columns, {None: point_labels}, lengths, "table"), counts.astype(int)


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


def total_counts(counts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """Sums the counts of each point, which has `lengths` cells."""
    return np.diff(np.append(0, np.cumsum(counts))[np.cumsum(lengths)], prepend=0)


class _CountedRows:
    """An array with the state of each of these cells as often as it was counted."""

    def __init__(self, cells: Dataset, states: np.ndarray) -> None:
        self.cells, self._states, self._ends = cells, states, np.cumsum(cells.arrays[TALLY])
        self.shape = (int(cells.arrays[TALLY].sum()),)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        rows = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        return self._states[np.searchsorted(self._ends, rows, "right")]


def in_rows(cells: Dataset) -> Dataset:
    """Gives the data that a table's cells stand for. Other data stays as it is."""
    if TALLY not in cells.arrays:
        return cells
    arrays = dict(cells.arrays)
    lengths = total_counts(arrays.pop(TALLY), cast(np.ndarray, cells.lengths))
    (node,) = filter(repeats, arrays)
    arrays[node] = _CountedRows(cells, arrays[node])
    return replace(cells, arrays=arrays, lengths=lengths)


@dataclass(frozen=True, kw_only=True)
class CountedDataset(Dataset):
    """Its chunks have the points and `lengths` of the plain ones, and cells for their rows."""

    table: "csr_array"
    _cells: dict[tuple[int, int], TableCells] = field(default_factory=dict)  # by start and stop

    @classmethod
    def of(cls, dataset: Dataset, node: Node) -> "CountedDataset":
        from scipy.sparse import vstack

        rows = dataset.arrays[node]
        source = rows.cells.encoded(dataset.encode) if isinstance(rows, _CountedRows) else dataset
        tables, _ = source.fold(partial(_tables, node), operator.add, _ROWS_AT_ONCE)
        plain = {f.name: getattr(dataset, f.name) for f in fields(dataset)}
        return cls(**plain, table=vstack(tables))

    def _chunk(self, points: slice, steps: slice) -> Chunk:
        if (span := (points.start, points.stop)) not in self._cells:
            self._cells[span] = TableCells(self.table[points])
        chunk = super()._chunk(points, slice(0))
        return replace(chunk, values={**chunk.values, _CELLS: cast(np.ndarray, self._cells[span])})


def cells_of(chunk: Chunk, node: Node) -> TableCells:
    """Gives the cells of a chunk of a `CountedDataset`, or counts the rows of a plain one."""
    return cast(TableCells, chunk.values.get(_CELLS)) or TableCells(*_tables(node, chunk, None)[0])


def _tables(node: Node, chunk: Chunk, state: None) -> tuple[list["csr_array"], None]:
    from scipy.sparse import csr_array

    assert chunk.lengths is not None
    rows, points = chunk.values[node.key], np.repeat(np.arange(chunk.count), chunk.lengths)
    cells = chunk.values.get(TALLY.key, np.ones(len(rows))), (points, states_of(rows))
    return [csr_array(cells, (chunk.count, rows.shape[1]))], None
