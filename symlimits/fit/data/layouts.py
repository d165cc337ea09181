"""The data of one variable as rows: one for each data point, or for each step of its sequences."""

from dataclasses import dataclass, field, replace

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Variable
from ...graph import Data, Graph
from ...graph.categories import Coder, with_tuples_as_labels
from ...graph.labels import Labels, axis_labels, is_frame, lowered, positions, texts
from ...graph.values import Sizes
from .dataset import repeats
from .forms import Columns
from .groups import Groups
from .tables import as_table


@dataclass(frozen=True)
class DataRows:
    """One variable's `values`, (rows, ...), with the `lengths` of its sequences if it repeats.

    `labels` has the row labels of the points under None, and of each sequence under its number.
    """

    values: Data
    labels: dict[int | None, Labels] = field(default_factory=dict)
    lengths: np.ndarray | None = None
    layout: str = "array"

    @property
    def count(self) -> int:
        return len(self.values if self.lengths is None else self.lengths)


@dataclass
class RowReader:
    """Reads one variable's data. It matches labelled columns to `columns`, or records them there.

    Unless it is `strict`, columns that share no name with those before them are read by position.
    """

    graph: Graph
    variable: Variable
    what: str
    sizes: Sizes
    columns: Columns
    groups: Groups | None = None
    coder: Coder | None = None
    strict: bool = True

    def __post_init__(self) -> None:
        self._fitted = set(self.columns)
        self.disputed: set[str] = set()  # keys of `columns` for which it met different names

    def __call__(self, given: Data) -> DataRows:
        if self.groups is None and repeats(self.variable):
            rows = self._sequences(given)
        else:
            table, labels = self._table(given)
            rows = DataRows(self._by_row(table), {None: labels[0]})
        if not rows.count or (rows.layout == "single" and not len(rows.values)):
            raise SymlimitsError(f"{self.what} is empty.")
        each = f"Each point of the data for {self.variable.name!r}"
        self.sizes.match(self.variable.shape, rows.values.shape[1:], each)
        return rows if self.groups is None else self._grouped(rows, self.groups)

    def note_columns(self) -> None:
        """Tells `sizes` the labels of the variable's own axes, for parameters to be matched to."""
        for position in range(rank := len(self.variable.shape)):
            if names := self.columns.get(self._key(position - rank)):
                self.sizes.labels.note(self.variable, position, names, self.what)

    def _key(self, axis: int) -> str:
        return self.variable.name if axis == -1 else f"{self.variable.name}:{axis}"

    def _table(self, given: Data) -> tuple[Data, list[Labels]]:
        """Gives an array with its columns in the expected order, and the labels of its axes."""
        if type(given) is np.ndarray and given.dtype.kind == "f" and self.coder is None:
            return given, [None, None]  # a short cut, for lists of many sequences
        if self.coder is not None and not self.variable.shape:
            given = with_tuples_as_labels(given)
        table = as_table(given, self.what, self.coder)
        labels = axis_labels(given, self.what)
        if is_frame(given) and len(labels[1]) != table.shape[1]:
            labels[1] = None  # a column of arrays has become several
        labels += [None] * (max(table.ndim, 1) - len(labels))
        for axis in range(-min(max(len(self.variable.shape), is_frame(given)), table.ndim - 1), 0):
            if labels[axis] is not None and (order := self._order(axis, texts(labels[axis]))):
                table = np.take(table, order, axis)
                labels[axis] = [labels[axis][place] for place in order]
        return table, labels

    def _order(self, axis: int, names: list[str]) -> list[int] | None:
        """Where the expected columns are among these, or None if they stay as they are."""
        key = self._key(axis)
        expected = self.columns.setdefault(key, names)
        if sorted(names) == sorted(expected):
            return None if names == expected else positions(names, expected, self.what)
        if self.strict or key in self._fitted or not set(expected).isdisjoint(names):
            first = "its first sequence" if self.strict else "the other end"
            raise SymlimitsError(
                f"The columns of {lowered(self.what)} differ from those of "
                f"{'the fit' if key in self._fitted else first}: it lacks "
                f"{[n for n in expected if n not in names]} and adds "
                f"{[n for n in names if n not in expected]}. Rename them, or pass .to_numpy()."
            )
        self.disputed.add(key)
        return None

    def _by_row(self, array: Data) -> Data:
        """Checks for one leading axis of rows. A flat vector and a single column are the same."""
        rank = len(self.variable.shape)
        if array.ndim == rank == 1:
            return array[:, None]
        if rank == 0 and array.shape[1:] == (1,):
            return array[:, 0]
        if array.ndim != rank + 1:
            raise self._misshapen(array, "N")
        return array

    def _misshapen(self, array: Data, *leading: str) -> Exception:
        wanted = ", ".join(map(str, (*leading, *self.variable.shape)))
        return SymlimitsError(f"{self.what} has shape {array.shape}, but needs ({wanted}).")

    def _sequences(self, given: Data) -> DataRows:
        """Reads a list of sequences, an array (N, T, ...) of them, or a single one."""
        rank = len(self.variable.shape)
        if self._is_list_of_sequences(given):
            tables = {n: self._table(sequence) for n, sequence in enumerate(given) if len(sequence)}
            parts = [self._by_row(table) for table, _ in tables.values()] or [self._no_rows(given)]
            if len(shapes := sorted({part.shape[1:] for part in parts})) > 1:
                raise SymlimitsError(f"{self.what} has unlike sequences, of rows {shapes[:4]}.")
            steps: dict[int | None, Labels] = {n: own[0] for n, (_, own) in tables.items()}
            return DataRows(np.concatenate(parts), steps, np.array(list(map(len, given))), "list")
        array, labels = self._table(given)
        if array.ndim > rank + 2:
            raise self._misshapen(array, "N", "T")
        if array.ndim == rank + 2 and (rank or array.shape[1] > 1 or self._stated_length() == 1):
            count, length, *shape = array.shape
            rows = array.reshape(count * length, *shape)
            return DataRows(rows, {None: labels[0], 0: labels[1]}, np.full(count, length))
        rows = self._by_row(array)
        return DataRows(rows, {0: labels[0]}, np.array([len(rows)]), "single")

    def _no_rows(self, sequences: Data) -> np.ndarray:
        """The rows of sequences that are all empty, which need not show the shape of a row."""
        shape = [self.sizes.known(axis) for axis in self.variable.shape]
        if None not in shape:
            return np.empty((0, *shape))
        return self._by_row(np.empty(np.shape(sequences[0])))

    def _stated_length(self) -> float | None:
        return self.sizes.known(self.graph.lengths[0])

    def _is_list_of_sequences(self, given: Data) -> bool:
        """A list that could hold either sequences or the steps of one sequence is refused."""
        if not (isinstance(given, list | tuple) and given and all(map(_has_length, given))):
            return False
        shape, first = self.variable.shape, given[0]
        lengths, stated = set(map(len, given)), self._stated_length()
        if not shape and lengths == {1} and len(given) > 1 and stated != 1:
            if stated is not None:
                return False
            raise SymlimitsError(
                f"{self.what} is a list of {len(given)} lists of one value, which can be read in "
                "two ways. If it is one sequence, give a flat list. If it is sequences of one "
                f"step, give a flat list with groups=range({len(given)})."
            )
        if len(lengths) > 1 or lengths == {0} or _depth(first) > len(shape):
            return True
        if len(shape) != 1 or len(first) < 2:
            return False
        if (size := self.sizes.known(shape[0])) is not None:
            return size == 1
        count, length, dim = len(given), len(first), shape[0].name
        raise SymlimitsError(
            f"{self.what} is a list of {count} flat arrays of length {length}, which can be read "
            f"in two ways. If it is {count} sequences of {length} steps, give dims={{{dim!r}: 1}} "
            f"or an array of shape ({count}, {length}, 1). If it is one sequence, give "
            f"dims={{{dim!r}: {length}}} or an array of shape ({count}, {length})."
        )

    def _grouped(self, rows: DataRows, groups: Groups) -> DataRows:
        """Puts long data in the order of the groups, or reduces it to one row for each."""
        if repeats(self.variable):
            values = groups.gathered(rows.values, self.what)
            return replace(rows, values=values, lengths=groups.lengths)
        if len(rows.values) == groups.rows:
            return replace(rows, values=groups.collapsed(rows.values, self.what))
        return DataRows(groups.matched(rows.values, rows.labels[None], self.what))


def _has_length(item: Data) -> bool:
    sized = hasattr(item, "__len__") and getattr(item, "ndim", 1) > 0
    return sized and not isinstance(item, str | bytes)


def _depth(item: Data) -> int:
    """The number of axes, without reading more than the first entry of a nested list."""
    if isinstance(item, list | tuple):
        return 1 + _depth(item[0]) if item else 1
    return np.ndim(item)
