"""A log density as coefficient(θ, state) · feature(data), where it splits so.

Then one matrix product gives all logits, and one more gives each state's sums of the features,
from which every expectation follows.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import sympy as sp

from .....derive.expectations.rules import ExpectationRule
from .....expressions import (
    Dim,
    Entry,
    Expect,
    Scope,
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
from .....lowering import Compiled, Values, compiled
from .....lowering.runtime.for_fit import IMPOSSIBLE
from .....lowering.statistics import indices_in
from ....data.dataset import Chunk
from ....data.encoding import has_many_states
from ....data.sequences import by_scope
from ....expectations.posterior import ScopePosterior
from ....kernels.long_rows import block_length, combine, padded, products
from ....kernels.state_weights import skipping_pays, weigh
from ...base import Setting, Unsuited
from ...stack import widest
from .feature_table import FeatureTable, feature_slot

# Expanded squares lose a digit for each factor of 10 in the terms that cancel.
_LARGEST_TERM = 1e5
_MOST_COEFFICIENTS = 2**24
PLAIN_ENTRIES = 2**19  # of one array over states, rows and columns, in a density as it is written
# Of logits and features at once. Smaller blocks suit the cache, but make threads wait for Python.
_BLOCK_ENTRIES, _BLOCK_POINTS = 3 * 2**17, 5500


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


@lru_cache(maxsize=128)
def _split(
    log_density: sp.Expr, wanted: tuple[sp.Expr, ...], rule: FeatureSumRule
) -> tuple[list[sp.Expr], Compiled, sp.Expr] | None:
    """The features that the density and the `wanted` means need, the density's coefficients, and
    the density itself, as a mean over the rule's other latents."""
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
    coefficients = Compiled([gradient(pooled, feature_slot(f)) for f in features])
    return list(features), coefficients, rule.others.mean_of(log_density)


def _sample_rows(setting: Setting) -> dict[str, np.ndarray]:
    """A sample of the data, with a row for each step, or for each point if there are none."""
    scope, sample = Scope.STEP if setting.graph.lengths else Scope.POINT, setting.summary.sample
    arrays, _ = by_scope(setting.graph, sample.values, sample, [scope])[scope]
    return {key: array[0] for key, array in arrays.items()}


def plain_logits(
    log_density: Compiled, values: Values, data: Values, shape: tuple[int, int], width: int
) -> np.ndarray:
    """The log density (states, rows) as it is written, where a row has arrays of this `width`.

    It serves where there is no natural form, or where that would lose accuracy.
    """
    logits, size = np.empty(shape), max(1, PLAIN_ENTRIES // (shape[0] * width))
    for rows in (slice(start, start + size) for start in range(0, shape[1], size)):
        (logits[:, rows],) = log_density({**values, **{k: a[None, rows] for k, a in data.items()}})
    return logits


class NaturalForm:
    """Raises `Unsuited` for a density that does not split.

    `wanted` holds the expectations to serve, and `others` is as in `FeatureSumRule`.
    """

    def __init__(
        self,
        setting: Setting,
        log_density: sp.Expr,
        wanted: Iterable[sp.Expr],
        states: int,
        others: ExpectationRule | None = None,
    ) -> None:
        self._states, self._sample, means = states, _sample_rows(setting), setting.summary.means
        data = frozenset(v for v in variables(log_density) if v.random and v.key in self._sample)
        if not data or any(has_many_states(variable, setting.constants) for variable in data):
            raise Unsuited("the density has no data, or data with many states")
        self.rule = FeatureSumRule(data, others or ExpectationRule())
        if (split := _split(log_density, tuple(wanted), self.rule)) is None:
            raise Unsuited("a feature of the data holds a parameter or a latent")
        features, self._coefficients, self._as_written = split
        real = [variable for variable in data if variable.domain == "real"]
        self._constants = setting.constants | {_centre(v).key: means[v.key] for v in real}
        self._is_real = len(real) == len(data)
        centres = {v.key: means[v.key] if v in real else 0.0 for v in data}
        self._table = FeatureTable(features, centres, self._constants)
        if self._table.width * max(states, 256) > _MOST_COEFFICIENTS:
            raise Unsuited("the data has too many features")
        self.block = min(max(8, _BLOCK_ENTRIES // (states + self._table.width)), _BLOCK_POINTS)
        self._widest = widest(setting.graph, setting.constants)

    @cached_property
    def _typical(self) -> np.ndarray:
        """The size of each feature. Nothing cancels in the constant, so that counts as 0."""
        some = {key: array[:: math.ceil(len(array) / 200)] for key, array in self._sample.items()}
        squares = [table[1:] ** 2 for _, table in self._table.blocks(some, self.block)]
        return np.append(0, np.sqrt(np.hstack(squares).mean(1)))

    def coefficients(self, values: Values, states: int | None = None) -> np.ndarray | None:
        """(states, features), or None where the expanded form would lose accuracy."""
        arrays = self._coefficients({**self._constants, **values})
        table = self._table.packed(arrays, states or self._states)
        table[:, 0] = np.maximum(table[:, 0], IMPOSSIBLE)
        accurate = (np.abs(table) @ self._typical).max() < _LARGEST_TERM
        return table if accurate and np.abs(table[:, 1:]).max(initial=0) < 1e100 else None

    def logits(self, values: Values, coefficients: np.ndarray | None, data: Values) -> np.ndarray:
        """The log density (states, points), from its `coefficients` at the values, if any."""
        shape = self._states, self._table.count(data)
        if coefficients is None:
            return plain_logits(compiled(self._as_written), values, data, shape, self._widest)
        logits = np.empty(shape)
        for rows, features in self._table.blocks(data, self.block):
            np.matmul(coefficients, features, out=logits[:, rows])
        return logits

    def sums(self, probs: np.ndarray, data: Values) -> np.ndarray:
        """Each state's sums of the features, under `probs` (states, points).

        The features are faster made again than kept.
        """
        blocks = self._table.blocks(data, self.block)
        return np.sum([products(probs[:, rows], features) for rows, features in blocks], axis=0)

    def independent_sums(
        self, coefficients: np.ndarray, chunk: Chunk, probes: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`logits`, Bayes' rule and `sums` in one pass.

        Also gives each point's log evidence, and its posterior means of the rows of `probes`.
        """
        factors, ones = padded(coefficients), np.ones(len(coefficients))
        sums, evidence = np.zeros(factors.shape), np.empty(chunk.count)
        means = np.empty((0 if probes is None else len(probes), chunk.count))
        # A sum of counts or of masks can consist of tiny weights alone, so there all must stay.
        skip = self._is_real and chunk.weights is None
        room = np.empty(len(factors) * block_length(chunk.count, self.block))
        for rows, features in self._table.blocks(chunk.values, self.block):
            logits = room[: len(factors) * features.shape[1]].reshape(len(factors), -1)
            combine(factors, features, out=logits)
            weights = logits[: len(ones)]
            if skip and not rows.start:
                skip = skipping_pays(weights)
            shift, total = weigh(weights, skip), ones @ weights
            evidence[rows] = np.log(total) if shift is None else np.log(total) + shift
            if probes is not None:
                means[:, rows] = probes @ weights / total
            smaller = weights if len(weights) < len(features) else features
            smaller *= (1 if chunk.weights is None else chunk.weights[rows]) / total
            sums += products(logits, features)
        return sums[: len(ones)], evidence, means

    def scope_q(self, sums: np.ndarray, states: Values, count: float) -> ScopePosterior:
        """From each state's weighted sums of the features."""
        values = {**self._constants, **states, **self._table.unpacked(sums)}
        return ScopePosterior(np.ones((len(sums), 1)), values, count, self.rule, summed=True)
