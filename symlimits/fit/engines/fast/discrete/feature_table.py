"""The features of the data as a table, with a row for each entry and a column for each point.

Points run along memory, which suits every step that follows.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from .....expressions import Entry, RandomSlot, Tensor, open_array, variables
from .....graph import sized
from .....lowering import Compiled, Values
from .....lowering.statistics import spelling
from ....kernels.long_rows import block_length

_TILE_ENTRIES = 2**15  # a transpose reads its source once per column, so that must stay in cache

_upper_triangle = lru_cache(maxsize=16)(np.triu_indices)


def feature_slot(array: sp.Expr) -> RandomSlot:
    return RandomSlot(f"feature {spelling(array)}", getattr(array, "shape", ()))


class _FeatureRows(NamedTuple):
    """Where a feature lies in the table. Of a vector's outer product, it holds one triangle."""

    key: str
    shape: tuple[int, ...]
    rows: slice
    vector: str | None  # the key of that vector


class FeatureTable:
    """The first feature is the constant 1. `centres` has, by key, what all data is taken about."""

    def __init__(self, features: Sequence[sp.Expr], centres: Values, constants: Values) -> None:
        self._centres, self._constants = centres, constants
        self._layout, self.width, computed = [], 0, {}
        # The rows of the data and of its squares, which are written in place.
        self._powers: dict[tuple[str, int], slice] = {}
        for array in features:
            slot, vector = feature_slot(array), _outer_product_of(array)
            shape = sized(slot.axes, constants)
            size = math.prod(shape) if vector is None else shape[0] * (shape[0] + 1) // 2
            rows, self.width = slice(self.width, self.width + size), self.width + size
            self._layout.append(_FeatureRows(slot.key, shape, rows, vector))
            if (power := _power_of_data(array)) is not None:
                self._powers[power] = rows
            elif vector is None and array != 1:
                computed[array] = rows
        self._features, self._computed = Compiled(list(computed)), list(computed.values())

    def count(self, data: Values) -> int:
        return len(data[next(iter(self._centres))])

    def blocks(self, data: Values, most: int) -> Iterator[tuple[slice, np.ndarray]]:
        """Some points, and their table. Blocks of one length overwrite the same array.

        After each call of numpy a thread may have to wait for Python, which only one can run. So
        the steps that fill a table are laid out once.
        """
        count = self.count(data)
        length, table = block_length(count, most), np.empty((0, 0))
        room = np.empty(self.width * length)
        for start in range(0, count, length):
            if table.shape[1] != (size := min(length, count - start)):
                table = room[: self.width * size].reshape(self.width, size)
                copies, steps = self._steps(table, data)
            for key, first, last, centred in copies:
                given = data[key][start + first : start + last]
                np.subtract(given, self._centres[key], out=centred, order="F")
            for step in steps:
                step()
            yield slice(start, start + size), table

    def _steps(self, table: np.ndarray, data: Values) -> tuple[list[Any], list[Callable[[], Any]]]:
        """Where the centred data goes, a few points at a time, and what then fills the table."""
        values, size, copies = dict(self._constants), table.shape[1], []
        steps: list[Callable[[], Any]] = [partial(table[0].fill, 1)]
        for key in self._centres:
            shape, own = data[key].shape[1:], self._powers.get((key, 1))
            values[key] = room = table[own].T if own else np.empty((size, *shape), order="F")
            tile = max(64, _TILE_ENTRIES // math.prod(shape))
            copies += [
                (key, n, min(n + tile, size), room[n : n + tile]) for n in range(0, size, tile)
            ]
            if (key, 2) in self._powers:
                steps.append(partial(np.square, room.T, out=table[self._powers[key, 2]]))
        for _, _, rows, vector in self._layout:
            columns, start = values[vector].T if vector else (), rows.start
            for first, column in enumerate(columns):
                products = table[start : (start := start + len(columns) - first)]
                steps.append(partial(np.multiply, columns[first:], column, out=products))
        return copies, steps + [partial(self._compute, table, values)] * bool(self._computed)

    def _compute(self, table: np.ndarray, values: Values) -> None:
        for rows, array in zip(self._computed, self._features(values), strict=True):
            table[rows] = np.reshape(array, (-1, rows.stop - rows.start)).T

    def packed(self, coefficients: Sequence[Any], states: int) -> np.ndarray:
        """(states, rows of the table), from the coefficient of each feature."""
        table = np.empty((states, self.width), order="F")  # faster in a product
        for (_, shape, rows, vector), array in zip(self._layout, coefficients, strict=True):
            array = np.array(array, copy=None, ndmin=2 + len(shape))[:, 0]
            if vector is not None:
                upper = _upper_triangle(shape[0])
                array = (array + np.triu(array.mT, 1))[:, upper[0], upper[1]]
            table[:, rows] = array.reshape(len(array), -1)
        return table

    def unpacked(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Each feature's slot, from each state's sums of the table's rows."""
        values = {}
        for key, shape, rows, vector in self._layout:
            array = sums[:, rows]
            if vector is not None:
                upper, packed = _upper_triangle(shape[0]), array
                array = np.empty((len(sums), *shape))
                array[:, upper[0], upper[1]] = array[:, upper[1], upper[0]] = packed
            values[key] = array.reshape(len(sums), 1, *shape)
        return values


def _power_of_data(array: sp.Expr) -> tuple[str, int] | None:
    """The key and the power, if the feature is a vector of data or its square."""
    indices, entry = open_array(array)
    base, power = entry.as_base_exp()
    whole = isinstance(base, Entry) and base.indices == indices and len(indices) == 1
    return (base.base.key, int(power)) if whole and power in (1, 2) else None


def _outer_product_of(array: sp.Expr) -> str | None:
    if isinstance(array, Tensor) and len(array.bound) == 2:
        for vector in variables(array):
            if len(vector.axes) == 1 and array.shape == vector.axes * 2:
                row, column = (Entry(vector, index) for index in array.bound)
                if array.body == row * column:
                    return vector.key
    return None
