"""The features of the data as a table, with a row for each entry and a column for each point.

Points run along memory, which suits every step that follows.
"""

import math
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import sympy as sp

from .....expressions import Entry, RandomSlot, Tensor, open_array, variables
from .....graph import sized
from .....lowering import Compiled, Values
from .....lowering.statistics import spelling
from ....kernels.long_rows import block_length

_upper_triangle = lru_cache(maxsize=16)(np.triu_indices)


def feature_slot(array: sp.Expr) -> RandomSlot:
    return RandomSlot(f"feature {spelling(array)}", getattr(array, "shape", ()))


class _FeatureRows(NamedTuple):
    """Where a feature lies in the table. Of a vector's outer product, it holds one triangle."""

    key: str
    shape: tuple[int, ...]
    rows: slice
    vector: str | None  # the key of that vector
    power: tuple[str, int] | None  # the key of a vector, if the feature is that or its square


class FeatureTable:
    """The first feature is the constant 1. `centres` has, by key, what all data is taken about."""

    def __init__(self, features: Sequence[sp.Expr], centres: Values, constants: Values) -> None:
        self._centres, self._constants = centres, constants
        self._layout, self.width = [], 0
        for array in features:
            slot, vector = feature_slot(array), _outer_product_of(array)
            shape = sized(slot.axes, constants)
            size = math.prod(shape) if vector is None else shape[0] * (shape[0] + 1) // 2
            rows, self.width = slice(self.width, self.width + size), self.width + size
            self._layout.append(_FeatureRows(slot.key, shape, rows, vector, _power_of(array)))
        self._others = Compiled([f for f in features if not (_outer_product_of(f) or _power_of(f))])

    def count(self, data: Values) -> int:
        return len(data[next(iter(self._centres))])

    def blocks(self, data: Values, most: int) -> Iterator[tuple[slice, np.ndarray]]:
        """At most about so many points, and their table. Each table overwrites the last."""
        count = self.count(data)
        length = block_length(count, most)
        room = np.empty(self.width * length)
        for start in range(0, count, length):
            points = slice(start, min(start + length, count))
            table = room[: self.width * (points.stop - start)].reshape(self.width, -1)
            self._fill(table, {key: data[key][points] for key in self._centres})
            yield points, table

    def _fill(self, table: np.ndarray, data: Values) -> None:
        """The data and its products go straight into the table, which spares copying them."""
        values = dict(self._constants)
        rooms = {own.power: table[own.rows].T for own in self._layout}
        for key, centre in self._centres.items():
            values[key] = np.subtract(data[key], centre, out=rooms.get((key, 1)), order="F")
            if (key, 2) in rooms:
                np.square(values[key], out=rooms[key, 2])
        others = iter(self._others(values))
        for _, _, rows, vector, power in self._layout:
            if vector:
                columns, start = values[vector].T, rows.start
                for first, column in enumerate(columns):
                    products = table[start : (start := start + len(columns) - first)]
                    np.multiply(columns[first:], column, out=products)
            elif not power:
                table[rows] = np.reshape(next(others), (-1, rows.stop - rows.start)).T

    def packed(self, coefficients: Sequence[np.ndarray], states: int) -> np.ndarray:
        """(states, rows of the table), from the coefficient of each feature."""
        table = np.empty((states, self.width), order="F")  # faster in a product
        for (_, shape, rows, vector, _), array in zip(self._layout, coefficients, strict=True):
            array = np.array(array, copy=None, ndmin=2 + len(shape))[:, 0]
            if vector is not None:
                upper = _upper_triangle(shape[0])
                array = (array + np.triu(array.mT, 1))[:, upper[0], upper[1]]
            table[:, rows] = array.reshape(len(array), -1)
        return table

    def unpacked(self, sums: np.ndarray) -> dict[str, np.ndarray]:
        """Each feature's slot, from each state's sums of the table's rows."""
        values = {}
        for key, shape, rows, vector, _ in self._layout:
            array = sums[:, rows]
            if vector is not None:
                upper, packed = _upper_triangle(shape[0]), array
                array = np.empty((len(sums), *shape))
                array[:, upper[0], upper[1]] = array[:, upper[1], upper[0]] = packed
            values[key] = array.reshape(len(sums), 1, *shape)
        return values


def _power_of(array: sp.Expr) -> tuple[str, int] | None:
    indices, entry = open_array(array)
    base, power = entry.as_base_exp()
    whole = isinstance(base, Entry) and base.indices == indices and len(indices) == 1
    return (base.base.key, int(power)) if whole and power in (1, 2) else None


def _outer_product_of(array: sp.Expr) -> str | None:
    """The key of the vector x, if the feature is xx'."""
    if isinstance(array, Tensor) and len(array.bound) == 2:
        for vector in variables(array):
            if len(vector.axes) == 1 and array.shape == vector.axes * 2:
                row, column = (Entry(vector, index) for index in array.bound)
                if array.body == row * column:
                    return vector.key
    return None
