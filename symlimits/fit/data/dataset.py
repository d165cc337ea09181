"""Data in chunks, and the one mechanism that maps work over them."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from ...expressions import Variable
from ...graph import Data
from ..parallel.threads import in_order
from .forms import Columns, StateLabels

Result = TypeVar("Result")
ChunkArrays = dict[str, np.ndarray]
Encode = Callable[[ChunkArrays], ChunkArrays]
# Rows with groups, a table of counts, a list of sequences, a single one, or one array of them.
LAYOUTS = ("long", "table", "list", "single", "array")
_SAMPLE_ENTRIES = 100_000
_SAMPLE_POINTS = 1000  # at least, however wide a point is
_WHOLE_ENTRIES = 600_000  # data up to this size is its own sample
_COPIES = 10  # of each point on average, where the weights are no whole numbers


def repeats(variable: Variable) -> bool:
    """Whether it has a row for each step of a chain or a plate."""
    return getattr(variable, "per_step", False)


def steps_of(
    lengths: np.ndarray, points: Data, taken: np.ndarray, skipped: Data = 0, strides: Data = 1
) -> np.ndarray:
    """The rows of some of the sequences: of each, `taken` steps after the first `skipped`."""
    firsts = (np.cumsum(lengths) - lengths)[points] + skipped
    ranks = np.arange(taken.sum()) - np.repeat(np.cumsum(taken) - taken, taken)
    return np.repeat(firsts, taken) + (ranks * strides).astype(int)


def slices(cuts: np.ndarray) -> Iterator[slice]:
    """Gives the slices from each cut to the next."""
    return itertools.starmap(slice, itertools.pairwise(cuts.tolist()))


def part_of(array: np.ndarray | None, points: Data) -> np.ndarray | None:
    """Takes some points of the lengths or the weights, which a dataset need not have."""
    return None if array is None else array[points]


def add_each(first: Sequence, second: Sequence) -> list:
    """Adds two lists entry by entry. It is the merge for tasks that give a list of sums."""
    return [a + b for a, b in zip(first, second, strict=True)]


@dataclass(frozen=True)
class Chunk:
    """The data points that are processed at once.

    `values` has float64 arrays by key: (points, ...), or (steps, ...) for a variable that repeats.
    Sequences lie end to end, and `lengths` is (points,).
    """

    values: dict[str, np.ndarray]
    count: int
    lengths: np.ndarray | None = None
    start: int = 0  # the number of its first point in all the data, however that is split
    weights: np.ndarray | None = None  # the frequency of each point, 0 or more; None for all 1

    @property
    def total_weight(self) -> float:
        """How many points the chunk stands for."""
        return self.count if self.weights is None else float(self.weights.sum())


ChunkTask = Callable[[Chunk, Any], tuple[Result, Any]]  # (chunk, its state) -> (result, new state)
Merge = Callable[[Result, Result], Result]


@dataclass(frozen=True)
class Dataset:
    """The user's arrays, which are read one chunk at a time and never written.

    `encode` turns the arrays of a chunk into what engines see: masks, one-hot states and so on.
    """

    arrays: Mapping[Variable, Data]  # (points, ...), or (steps, ...) for a variable that repeats
    lengths: np.ndarray | None = None
    weights: np.ndarray | None = None  # as in a chunk
    layout: str = "array"  # how the sequences came: one of LAYOUTS
    order: np.ndarray | None = None  # of long data: the user's row for each step, if it moved
    padded: np.ndarray | None = None  # marks the empty sequences that were given one blank step
    columns: Columns = field(default_factory=dict)
    labels: StateLabels = field(default_factory=dict)
    encode: Encode = dict
    start: int = 0  # the number of its first point, if it is one block of a larger dataset

    is_local = True  # whether chunks are worked on in this process

    @property
    def count(self) -> int:
        """The number of data points. A sequence is one."""
        return len(next(iter(self.arrays.values())) if self.lengths is None else self.lengths)

    @cached_property
    def total_weight(self) -> float:
        """How many points the data stands for: the divisor of every figure per point."""
        return self.count if self.weights is None else float(self.weights.sum())

    @property
    def has_empty_points(self) -> bool:
        """Whether the plate of some data point has no rows. A chain always has a step."""
        return self.lengths is not None and not self.lengths.all()

    @property
    def width(self) -> int:
        """The number of entries in one row of all arrays."""
        return sum(math.prod(array.shape[1:]) for array in self.arrays.values())

    def fold(
        self, task: ChunkTask[Result], merge: Merge[Result], size: int, states: Any = None
    ) -> tuple[Result, Any]:
        """Run the task on chunks of about `size` points or steps, and merge the results in order.

        Also gives the chunks' new states, in a form that only the next `fold` needs to know.
        """
        total: Any = None
        new_states = {}

        def run(span: tuple[slice, slice]) -> tuple[int, Result, Any]:
            start = span[0].start
            return start, *task(self._chunk(*span), states.get(start) if states else None)

        for start, result, state in in_order(run, self._spans(size)):
            total = result if total is None else merge(total, result)
            if state is not None:
                new_states[start] = state
        return total, new_states

    def _spans(self, size: int) -> Iterator[tuple[slice, slice]]:
        """Gives the points and the steps of each chunk."""
        if self.lengths is None:
            chunks = math.ceil(self.count / size)
            size = math.ceil(self.count / (chunks + chunks % 2 * (chunks > 1)))  # even, for threads
            return ((slice(n, n + size), slice(0)) for n in range(0, self.count, size))
        if (steps := int(self.lengths.sum())) <= size:
            return iter([(slice(0, self.count), slice(steps))])
        ends = np.zeros(self.count + 1, int)  # freed before the chunks' work begins
        np.cumsum(self.lengths, out=ends[1:])
        cuts = np.searchsorted(ends, np.arange(0, ends[-1], size))
        cuts = np.unique([*cuts[ends[cuts] < ends[-1]], self.count])  # each chunk has a row
        return zip(slices(cuts), slices(ends[cuts]), strict=True)

    def _chunk(self, points: slice, steps: slice) -> Chunk:
        lengths, weights = part_of(self.lengths, points), part_of(self.weights, points)
        count = len(range(self.count)[points])
        return Chunk(
            self._values(points, steps), count, lengths, self.start + points.start, weights
        )

    def _rows(self, points: Data, steps: Data) -> dict[Variable, Data]:
        return {v: array[steps if repeats(v) else points] for v, array in self.arrays.items()}

    def _values(self, points: Data, steps: Data) -> ChunkArrays:
        rows = self._rows(points, steps).items()
        return self.encode({v.key: np.ascontiguousarray(array, dtype=float) for v, array in rows})

    def sample(self, most: int | None = None) -> Chunk:
        """A fixed part of the data that is small enough to hold: all of it, where it is small.

        It has no weights. It is drawn as if each point were written out as often as it occurs.
        Points without rows are left out, unless there are no others.
        """
        copies, plain = self._copies(), self.weights is None and self.lengths is None
        lengths = np.broadcast_to(1, self.count) if self.lengths is None else self.lengths
        spans = lengths if copies is None else lengths * copies
        rows = self.count if plain else int(spans.sum())
        wanted = most or max(_SAMPLE_POINTS, _SAMPLE_ENTRIES // self.width)
        if (rows * self.width <= _WHOLE_ENTRIES and not most) or rows <= wanted:
            if copies is None and (plain or lengths.all() or not rows):
                return self._chunk(slice(0, self.count), slice(rows))
            times = 1 if copies is None else copies
            points = np.repeat(np.arange(self.count), times * ((lengths > 0) | (not rows)))
            return self._stretches(points, 0, lengths[points])
        size = wanted if self.lengths is None else wanted // 50
        starts = np.unique(np.random.default_rng(0).integers(rows, size=size))
        if plain:
            return Chunk(self._values(starts, None), len(starts))
        # Short stretches from all over the sequences, each standing in for a sequence.
        ends = np.cumsum(spans)
        points = np.searchsorted(ends, starts, side="right")
        skipped = (starts - ends[points]) % lengths[points]
        return self._stretches(points, skipped, np.minimum(100, lengths[points] - skipped))

    def _copies(self) -> np.ndarray | None:
        """The weights as whole numbers, in the same proportions up to rounding."""
        if (weights := self.weights) is None:
            return None
        if self.total_weight > 2**32 or (weights % 1).any():
            marks = np.round(np.cumsum(weights) * (_COPIES * self.count / self.total_weight))
            weights = np.diff(marks, prepend=0)
        return weights.astype(np.int64)

    def _stretches(self, points: np.ndarray, skipped: Data, lengths: np.ndarray) -> Chunk:
        """Takes these points without their weights, and of each `lengths` steps after `skipped`."""
        if self.lengths is None:
            return Chunk(self._values(points, None), len(points))
        strides: Data = 1
        if self.layout == "table":  # its rows are sorted, so a stretch would show only a few states
            skipped, strides = 0, np.repeat(self.lengths[points] / np.maximum(lengths, 1), lengths)
        steps = steps_of(self.lengths, points, lengths, skipped, strides)
        return Chunk(self._values(points, steps), len(points), lengths)

    def without_zero_weights(self) -> "Dataset":
        """Drops the points that never occur. They must not count, even if they are impossible."""
        if self.weights is None or self.weights.all():
            return self
        kept = self.weights > 0
        steps = kept if self.lengths is None else np.repeat(kept, self.lengths)
        arrays = self._rows(np.flatnonzero(kept), np.flatnonzero(steps))
        lengths, weights = part_of(self.lengths, kept), self.weights[kept]
        return replace(
            self, arrays=arrays, lengths=lengths, weights=weights, order=None, padded=None
        )

    def laid_out(self, rows: np.ndarray, per_step: bool) -> np.ndarray | list[np.ndarray]:
        """Results with one row for each point or step, laid out as the user's data was."""
        if self.order is not None and per_step:
            return rows[np.argsort(self.order)]
        if not per_step or self.layout in ("single", "long"):
            return rows
        assert self.lengths is not None
        lengths = self.lengths
        if self.padded is not None:
            rows, lengths = rows[np.repeat(~self.padded, lengths)], lengths - self.padded
        if self.layout != "array":
            return np.split(rows, np.cumsum(lengths)[:-1])
        return rows.reshape(self.count, lengths[0], *rows.shape[1:])

    def encoded(self, encode: Encode) -> "Dataset":
        """The same data, with another function to encode its chunks."""
        return replace(self, encode=encode)
