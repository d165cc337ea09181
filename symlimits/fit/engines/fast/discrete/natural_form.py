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

from .....derive.expectations.rules import ExpectationRule
from .....expressions import (
    Dim,
    Entry,
    Expect,
    Slot,
    Tensor,
    Total,
    Variable,
    gradient,
    holds,
    replace_entries,
    replace_parts,
    separate,
    variables,
)
from .....lowering import Compiled, Values
from .....lowering.runtime.for_fit import IMPOSSIBLE
from .....lowering.statistics import indices_in
from ....data.encoding import has_many_states
from ....data.summary import DataSummary
from ....expectations.posterior import ScopePosterior
from ....kernels.long_rows import LongRows, block_length, padded
from ....kernels.state_weights import skipping_pays, weigh
from .feature_table import FeatureTable, feature_slot

# Expanded squares lose a digit for each factor of 10 in the terms that cancel.
_LARGEST_TERM = 1e5
_MOST_COEFFICIENTS = 2**24
# Of logits and features at once. Smaller blocks suit the cache, but make threads wait for Python.
_BLOCK_ENTRIES, _BLOCK_POINTS = 3 * 2**17, 11_000


def _centre(variable: Variable) -> Slot:
    return Slot(f"centre {variable.key}", variable.axes)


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
            yield array, Total(term.outer * Entry(feature_slot(array), *indices), *term.indices)

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*(term for _, term in self.split(expr)))


class _FeatureSplit(NamedTuple):
    features: list[sp.Expr]
    coefficients: Compiled


@lru_cache(maxsize=128)
def _split(
    log_density: sp.Expr, wanted: tuple[sp.Expr, ...], rule: FeatureSumRule
) -> _FeatureSplit | None:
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
    return _FeatureSplit(
        list(features), Compiled([gradient(pooled, feature_slot(f)) for f in features])
    )


class NaturalForm:
    """Built by `of`, which gives None for a density that does not split."""

    def __init__(
        self,
        split: _FeatureSplit,
        rule: FeatureSumRule,
        states: int,
        summary: DataSummary,
        constants: Values,
    ) -> None:
        self.rule, self._coefficients = rule, split.coefficients
        real = [variable for variable in rule.data if variable.domain == "real"]
        self._constants = {**constants, **{_centre(v).key: summary.means[v.key] for v in real}}
        self._is_real = len(real) == len(rule.data)
        centres = {v.key: summary.means[v.key] if v in real else 0.0 for v in rule.data}
        self._table = FeatureTable(split.features, centres, self._constants)
        self.width = self._table.width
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
        stride = math.ceil(natural_form._table.count(sample) / 200)
        some = {variable.key: sample[variable.key][::stride] for variable in data}
        squares = [table**2 for _, table in natural_form._table.blocks(some, natural_form.block)]
        natural_form._typical = np.sqrt(np.hstack(squares).mean(1))
        # Nothing cancels in the constant, but what the others put there.
        natural_form._typical[0] = 0
        return natural_form

    def coefficients(self, values: Values, states: int | None = None) -> np.ndarray | None:
        """(states, features), or None where the expanded form would lose accuracy."""
        arrays = self._coefficients({**self._constants, **values})
        table = self._table.packed(arrays, states or self._states)
        table[:, 0] = np.maximum(table[:, 0], IMPOSSIBLE)
        accurate = (np.abs(table) @ self._typical).max() < _LARGEST_TERM
        return table if accurate and np.abs(table[:, 1:]).max(initial=0) < 1e100 else None

    def logits(self, coefficients: np.ndarray, data: Values) -> np.ndarray:
        """The log density, as (states, points)."""
        logits = np.empty((self._states, self._table.count(data)))
        for rows, features in self._table.blocks(data, self.block):
            np.matmul(coefficients, features, out=logits[:, rows])
        return logits

    def sums(self, probs: np.ndarray, data: Values) -> Any:
        """Each state's sums of the features. They are faster made again than kept."""
        sums = np.zeros((len(probs), self.width))
        for rows, features in self._table.blocks(data, self.block):
            LongRows(probs[:, rows], features).add_products(sums)
        return sums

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
        count, ones = self._table.count(data), np.ones(len(coefficients))
        factors = padded(coefficients)
        sums, totals, shifts = np.zeros(factors.shape), np.empty(count), np.zeros(count)
        means = np.empty((0 if probes is None else len(probes), count))
        # A sum of counts or of masks can consist of tiny weights alone, so there all must stay.
        skip = self._is_real and frequencies is None
        room, pair = np.empty(len(factors) * block_length(count, self.block)), None
        for rows, features in self._table.blocks(data, self.block):
            if pair is None or pair.right is not features:
                logits = room[: len(factors) * features.shape[1]].reshape(len(factors), -1)
                pair, weights = LongRows(logits, features), logits[: len(ones)]
            pair.combine(factors)
            if skip and not rows.start:
                skip = skipping_pays(weights)
            if (shift := weigh(weights, skip)) is not None:
                shifts[rows] = shift
            total = np.matmul(ones, weights, out=totals[rows])
            if probes is not None:
                means[:, rows] = probes @ weights / total
            smaller = weights if len(weights) < len(features) else features
            smaller *= (1 if frequencies is None else frequencies[rows]) / total
            pair.add_products(sums)
        return sums[: len(ones)], np.add(np.log(totals, out=totals), shifts, out=totals), means

    def scope_q(self, sums: np.ndarray, states: Values, count: float) -> ScopePosterior:
        """From each state's weighted sums of the features."""
        values = {**self._constants, **states, **self._table.unpacked(sums)}
        return ScopePosterior(np.ones((len(sums), 1)), values, count, self.rule, summed=True)
