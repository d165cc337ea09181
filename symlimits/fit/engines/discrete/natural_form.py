"""A log density as coefficient(θ, state) · feature(data), where it splits so.

Then one matrix product gives all logits, and one more gives each state's sums of the features,
from which every expectation follows.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ....derive.expectations.rules import ExpectationRule
from ....expressions import (
    Dim,
    Entry,
    Expect,
    RandomSlot,
    Slot,
    Tensor,
    Total,
    Variable,
    gradient,
    holds,
    open_array,
    replace_entries,
    replace_parts,
    separate,
    variables,
)
from ....graph import sized
from ....lowering import Compiled, Values
from ....lowering.runtime.for_fit import IMPOSSIBLE
from ....lowering.statistics import indices_in, spelling
from ...data.encoding import has_many_states
from ...data.summary import DataSummary
from ...expectations.posterior import ScopePosterior
from ...kernels.linalg import combine_rows, row_products
from ...kernels.state_weights import exp_is_dear, weigh

# Expanded squares lose a digit for each factor of 10 in the terms that cancel.
_LARGEST_TERM = 1e5
_MOST_COEFFICIENTS = 2**24
# Of logits and features at once. Smaller blocks suit the cache, but make threads wait for Python.
_BLOCK_ENTRIES, _BLOCK_POINTS = 3 * 2**17, 11_000
_TILE_ENTRIES = 2**16  # a transpose reads its source once per column, so that must stay in cache


def _centre(variable: Variable) -> Slot:
    return Slot(f"centre {variable.key}", variable.axes)


def _feature(array: sp.Expr) -> RandomSlot:
    return RandomSlot(f"feature {spelling(array)}", getattr(array, "shape", ()))


@dataclass(frozen=True)
class FeatureSumRule(ExpectationRule):
    """The posterior has one row for each state, with its sums of the data's features.

    `others` first takes the mean over latents that are neither states nor data.
    """

    data: frozenset[Variable]
    others: ExpectationRule = ExpectationRule()

    def split(self, expr: sp.Expr) -> Iterator[tuple[sp.Expr, sp.Expr]]:
        """Each feature, and its term of `expr`. Real data is taken about its mean."""
        expr = self.others.mean_of(expr)
        for variable in self.data & variables(expr):
            if variable.domain == "real":
                expr = replace_entries(
                    expr, variable, lambda *at, v=variable: Entry(v, *at) + Entry(_centre(v), *at)
                )
        for term in separate(expr, holds(*self.data)):
            indices = indices_in(term.inner)
            array = Tensor(term.inner, *indices)
            yield array, Total(term.outer * Entry(_feature(array), *indices), *term.indices)

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*(term for _, term in self.split(expr)))


class _Split(NamedTuple):
    features: list[sp.Expr]
    coefficients: Compiled


@lru_cache(maxsize=128)
def _split(
    log_density: sp.Expr, wanted: tuple[sp.Expr, ...], rule: FeatureSumRule
) -> _Split | None:
    features = {sp.S.One: None}

    def note(expr: sp.Expr) -> sp.Expr:
        body = expr.body if isinstance(expr, Expect) else expr
        features.update((array, None) for array, _ in rule.split(body))
        return expr

    note(log_density)
    for definition in wanted:
        replace_parts(definition, Expect, note)
    allowed = rule.data | {_centre(variable) for variable in rule.data}
    if not all(v in allowed or isinstance(v, Dim) for f in features for v in variables(f)):
        return None
    pooled = rule.mean_of(log_density)
    return _Split(list(features), Compiled([gradient(pooled, _feature(f)) for f in features]))


class _Rows(NamedTuple):
    """Where a feature lies in the table. Of a vector's outer product, it holds one triangle."""

    key: str
    shape: tuple[int, ...]
    rows: slice
    vector: str | None  # the key of that vector


class NaturalForm:
    """Built by `of`, which gives None for a density that does not split."""

    def __init__(
        self,
        split: _Split,
        rule: FeatureSumRule,
        states: int,
        summary: DataSummary,
        constants: Values,
    ) -> None:
        self.rule, self._coefficients = rule, split.coefficients
        real = [variable for variable in rule.data if variable.domain == "real"]
        self._means = {variable.key: summary.means[variable.key] for variable in real}
        self._constants = {**constants, **{_centre(v).key: summary.means[v.key] for v in real}}
        self._keys = [variable.key for variable in rule.data]
        self._is_real = len(real) == len(rule.data)
        self._layout, self.width, computed = [], 0, []
        # The rows of the data and of its squares, which are written in place.
        self._powers: dict[tuple[str, int], slice] = {}
        for array in split.features:
            slot, vector = _feature(array), _outer_product_of(array)
            shape = sized(slot.axes, constants)
            size = math.prod(shape) if vector is None else shape[0] * (shape[0] + 1) // 2
            self._layout.append(
                _Rows(slot.key, shape, slice(self.width, self.width + size), vector)
            )
            self.width += size
            power = _power_of_data(array)
            if power is not None:
                self._powers[power] = self._layout[-1].rows
            computed.append(array if vector is None and power is None else sp.S.Zero)
        self._features = Compiled(computed)
        self._typical, self._states = np.ones(self.width), states
        self.block = min(max(8, _BLOCK_ENTRIES // (states + self.width)), _BLOCK_POINTS)

    @classmethod
    def of(
        cls,
        log_density: sp.Expr,
        wanted: Iterable[sp.Expr],
        states: int,
        summary: DataSummary,
        sample: Values,
        constants: Values,
        others: ExpectationRule | None = None,
    ) -> "NaturalForm | None":
        """`wanted` holds the expectations to serve, and `sample` some data with points first."""
        data = frozenset(v for v in variables(log_density) if v.random and v.key in sample)
        if any(has_many_states(variable, constants) for variable in data):
            return None
        rule = FeatureSumRule(data, others or ExpectationRule())
        split = _split(log_density, tuple(wanted), rule) if data else None
        if split is None:
            return None
        natural_form = cls(split, rule, states, summary, constants)
        if natural_form.width * max(states, 256) > _MOST_COEFFICIENTS:
            return None
        count = len(sample[natural_form._keys[0]])
        some = {key: sample[key][:: -(-count // 200)] for key in natural_form._keys}
        squares = [features**2 for _, features in natural_form._blocks(some)]
        natural_form._typical = np.sqrt(np.hstack(squares).mean(1))
        # Nothing cancels in the constant, but what the others put there.
        natural_form._typical[0] = 0
        return natural_form

    def coefficients(self, values: Values, states: int | None = None) -> np.ndarray | None:
        """(states, features), or None where the expanded form would lose accuracy."""
        states = states or self._states
        table = np.empty((states, self.width), order="F")  # faster in a product
        arrays = self._coefficients({**self._constants, **values})
        for (_, shape, rows, vector), array in zip(self._layout, arrays, strict=True):
            array = np.array(array, copy=None, ndmin=2 + len(shape))[:, 0]
            if vector is not None:
                upper = _upper_triangle(shape[0])
                array = (array + np.triu(array.mT, 1))[:, upper[0], upper[1]]
            table[:, rows] = array.reshape(len(array), -1)
        table[:, 0] = np.maximum(table[:, 0], IMPOSSIBLE)
        accurate = (np.abs(table) @ self._typical).max() < _LARGEST_TERM
        return table if accurate and np.abs(table[:, 1:]).max(initial=0) < 1e100 else None

    def logits(self, coefficients: np.ndarray, data: Values) -> np.ndarray:
        """The log density, as (states, points)."""
        logits = np.empty((self._states, len(data[self._keys[0]])))
        for rows, features in self._blocks(data):
            np.matmul(coefficients, features, out=logits[:, rows])
        return logits

    def sums(self, probs: np.ndarray, data: Values) -> Any:
        """Each state's sums of the features. They are faster made again than kept."""
        return sum(row_products(probs[:, rows], features) for rows, features in self._blocks(data))

    def independent_sums(
        self,
        coefficients: np.ndarray,
        data: Values,
        frequencies: np.ndarray | None,
        probes: np.ndarray | None = None,
    ) -> tuple[Any, np.ndarray, np.ndarray]:
        """`logits`, Bayes' rule and `sums` in one pass.

        Also gives each point's log evidence, and its posterior means of the rows of `probes`.
        """
        count, ones = len(data[self._keys[0]]), np.ones(len(coefficients))
        sums, evidence = np.zeros(coefficients.shape), np.empty(count)
        means = np.empty((0 if probes is None else len(probes), count))
        # A sum of counts or of masks can consist of tiny weights alone, so there all must stay.
        skip = self._is_real and frequencies is None and exp_is_dear()
        for rows, features in self._blocks(data):
            weights = combine_rows(coefficients, features)
            shift, skip = weigh(weights, skip)
            total = ones @ weights
            if probes is not None:
                means[:, rows] = probes @ weights / total
            smaller = weights if len(weights) < len(features) else features
            smaller *= (1 if frequencies is None else frequencies[rows]) / total
            sums += row_products(weights, features)
            np.add(shift, np.log(total), out=evidence[rows])
        return sums, evidence, means

    def _blocks(self, data: Values) -> Iterator[tuple[slice, np.ndarray]]:
        """Some points, and their table (features, points). Each table overwrites the last."""
        count = len(data[self._keys[0]])
        # Rows a power of two apart would all fall on the same lines of the cache.
        size = math.ceil(count / math.ceil(count / self.block)) | 8
        room = np.empty(self.width * size)
        for start in range(0, count, size):
            rows = slice(start, min(start + size, count))
            table = room[: self.width * (rows.stop - start)].reshape(self.width, -1)
            yield rows, self._fill(table, data, rows)

    def _fill(self, table: np.ndarray, data: Values, rows: slice) -> np.ndarray:
        """Points run along memory, which suits every step that follows."""
        values = dict(self._constants)
        for key in self._keys:
            given = data[key][rows]
            in_place = (key, 1) in self._powers
            room = table[self._powers[key, 1]].T if in_place else np.empty(given.shape, order="F")
            tile = max(64, _TILE_ENTRIES // given[0].size)
            for start in range(0, len(given), tile):
                some = slice(start, start + tile)
                np.subtract(given[some], self._means.get(key, 0.0), out=room[some], order="F")
            values[key] = room
            if (key, 2) in self._powers:
                np.square(room.T, out=table[self._powers[key, 2]])
        arrays = self._features(values)
        for (_, shape, place, vector), array in zip(self._layout, arrays, strict=True):
            if vector is None:
                if place not in self._powers.values():
                    table[place] = np.reshape(array, (-1, math.prod(shape))).T
                continue
            columns, start = values[vector].T, place.start
            for first in range(shape[0]):
                np.multiply(
                    columns[first:], columns[first], out=table[start : start + shape[0] - first]
                )
                start += shape[0] - first
        return table

    def scope_q(self, sums: np.ndarray, states: Values, count: float) -> ScopePosterior:
        """From each state's weighted sums of the features."""
        values: dict[str, Any] = {**self._constants, **states}
        for key, shape, rows, vector in self._layout:
            array = sums[:, rows]
            if vector is not None:
                upper, packed = _upper_triangle(shape[0]), array
                array = np.empty((len(sums), *shape))
                array[:, upper[0], upper[1]] = array[:, upper[1], upper[0]] = packed
            values[key] = array.reshape(len(sums), 1, *shape)
        return ScopePosterior(np.ones((len(sums), 1)), values, count, self.rule, summed=True)


_upper_triangle = lru_cache(maxsize=16)(np.triu_indices)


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
