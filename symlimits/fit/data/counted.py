"""A plate of one categorical node, held as a table of how often each point has each state."""

import operator
from dataclasses import dataclass, field, fields, replace
from functools import partial
from typing import TYPE_CHECKING, cast

import numpy as np

from ...graph import Data, Node
from ...lowering.one_hot import states_of
from ..kernels.admixture import TableCells
from .dataset import Chunk, Dataset

if TYPE_CHECKING:
    from scipy.sparse import csr_array

_CELLS = "<cells>"  # their key among a chunk's values
_ROWS_AT_ONCE = 2**20


@dataclass(frozen=True, kw_only=True)
class CountedDataset(Dataset):
    """Its chunks have the points and `lengths` of the plain ones, and cells for their rows."""

    table: "csr_array"
    _cells: dict[tuple[int, int], TableCells] = field(default_factory=dict)  # by start and count

    @classmethod
    def of(cls, dataset: Dataset, node: Node) -> "CountedDataset":
        from scipy.sparse import vstack

        tables, _ = dataset.fold(partial(_tables, node), operator.add, _ROWS_AT_ONCE)
        plain = {f.name: getattr(dataset, f.name) for f in fields(dataset)}
        return cls(**plain, table=vstack(tables))

    def _take(self, points: Data, steps: Data, count: int, lengths: Data, start: int = 0) -> Chunk:
        if (start, count) not in self._cells:
            self._cells[start, count] = TableCells(self.table[points])
        chunk = super()._take(points, slice(0), count, lengths, start)
        cells = cast(np.ndarray, self._cells[start, count])
        return replace(chunk, values={**chunk.values, _CELLS: cells})


def cells_of(chunk: Chunk, node: Node) -> TableCells:
    """For a chunk of either kind."""
    return cast(TableCells, chunk.values.get(_CELLS)) or TableCells(*_tables(node, chunk, None)[0])


def _tables(node: Node, chunk: Chunk, state: None) -> tuple[list["csr_array"], None]:
    from scipy.sparse import csr_array

    assert chunk.lengths is not None
    rows, points = chunk.values[node.key], np.repeat(np.arange(chunk.count), chunk.lengths)
    cells = np.ones(len(rows)), (points, states_of(rows))
    return [csr_array(cells, (chunk.count, rows.shape[1]))], None
