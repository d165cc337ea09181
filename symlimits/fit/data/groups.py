"""Long data: a label on each row says which data point it belongs to."""

from collections.abc import Iterator

import numpy as np

from ...errors import SymlimitsError
from ...graph import Data, Graph
from ...graph.categories import Label, factorised, with_tuples_as_labels
from ...graph.labels import Labels, Relation, axis_labels, mismatch, positions, relation

_ROWS_AT_ONCE = 2**18


def _runs(given: Data, numbers: dict[Label, int]) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """The group and the length of each run of one label. `numbers` learns each label's group.

    The labels are read a part at a time, so that rows which are together take no memory.
    """
    shape = (len(given),) if isinstance(given, list | tuple) else getattr(given, "shape", ())
    count, by_position = shape[0] if shape else 0, given.iloc if hasattr(given, "iloc") else given
    for start in range(0, count or 1, _ROWS_AT_ONCE):
        rows = slice(start, start + _ROWS_AT_ONCE)
        part = by_position[rows] if count > _ROWS_AT_ONCE else given
        codes, labels = factorised(with_tuples_as_labels(part), "groups")
        if codes.ndim == 0 or codes.shape[1:] not in ((), (1,)):
            shape = (count, *codes.shape[1:]) if count else codes.shape
            raise SymlimitsError(f"groups has shape {shape}. Give one label for each row.")
        if (codes := codes.ravel()).min(initial=0) < 0:
            row = start + codes.argmin()
            raise SymlimitsError(f"groups has no label for row {row}. Drop that row.")
        groups = np.array([numbers.setdefault(label, len(numbers)) for label in labels], int)
        firsts = np.flatnonzero(np.diff(codes, prepend=-1))
        yield groups[codes[firsts]], np.diff(firsts, append=len(codes))


class Groups:
    """The groups in order of first appearance. `order` lists the rows group by group."""

    def __init__(self, given: Data, graph: Graph) -> None:
        if not graph.lengths:
            raise SymlimitsError(
                "groups joins rows into data points, but no node here repeats within a data point. "
                "Declare a chain or a repeated node, or leave groups out."
            )
        if isinstance(given, str):
            raise SymlimitsError(
                f"groups takes a label for each row, not a name. Give groups=frame[{given!r}]."
            )
        numbers: dict[Label, int] = {}
        codes, runs = map(np.concatenate, zip(*_runs(given, numbers), strict=True))
        self.labels = list(numbers)
        self.row_labels = next(iter(axis_labels(given, "groups")), None)
        self.rows, self.lengths = int(runs.sum()), np.bincount(codes, runs).astype(int)
        # Rows that are together already are not copied, so that they can stay on disk.
        together = (np.diff(codes) >= 0).all()
        self.order = None if together else np.argsort(np.repeat(codes, runs), kind="stable")

    def gathered(self, rows: Data, what: str) -> Data:
        """Puts the rows group by group. They keep their order within a group."""
        if len(rows) != self.rows:
            raise SymlimitsError(
                f"{what} has {len(rows)} rows, but groups has {self.rows} labels. "
                "Give one label for each row."
            )
        return rows if self.order is None else rows[self.order]

    def collapsed(self, rows: Data, what: str) -> np.ndarray:
        """Keeps one row for each group, of long data that must be constant within each."""
        rows = np.asarray(self.gathered(rows, what))
        firsts = rows[np.cumsum(self.lengths) - self.lengths]
        spread = np.repeat(firsts, self.lengths, axis=0)
        if (varying := np.argwhere((rows != spread) & ~(np.isnan(rows) & np.isnan(spread)))).size:
            group = np.searchsorted(np.cumsum(self.lengths), varying[0, 0], side="right")
            raise SymlimitsError(
                f"{what} varies within the group {self.labels[group]!r}, but it is declared with "
                "one value for each data point. Declare it as repeated, or correct the data."
            )
        return firsts

    def matched(self, rows: Data, labels: Labels, what: str) -> Data:
        """Puts data that has one row for each group in the order of the groups, by its labels."""
        if len(rows) != len(self.labels):
            raise SymlimitsError(
                f"{what} has {len(rows)} rows, but groups has {self.rows} labels, of "
                f"{len(self.labels)} groups. Give one row for each group."
            )
        kind = Relation.SAME if labels is None else relation(self.labels, labels)
        if kind is Relation.DIFFERENT:
            raise mismatch("the groups", self.labels, what, labels, "row labels")
        return rows[positions(labels, self.labels, what)] if kind is Relation.REORDERED else rows
