"""Measuring statistics on a chunk, and joining chunks with no loss of accuracy."""

from collections.abc import Iterable, Mapping
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...derive.expectations.rules import ExpectationRule, resolved
from ...expressions import (
    Expect,
    Input,
    Scope,
    Seen,
    Tensor,
    entry_at,
    free_indices,
    fresh_indices,
    split_product,
    variable_of,
    variables,
)
from ...lowering import Compiled, Statistic, Values, evaluate, in_statistics, moment, statistics_in
from ...lowering.gathering import by_levels
from ..parallel.sent_once import SentOnce
from .posterior import ScopePosterior

_TINY = sp.Rational(1, 10**300)


class SufficientStatistics(NamedTuple):
    """Statistics by key, and how many occurrences of each scope they are means over."""

    counts: dict[Scope, float]
    values: dict[str, Any]


class View(NamedTuple):
    """Another statistic, laid along the axes of this one."""

    key: str
    order: tuple[int, ...]
    expansion: tuple[Any, ...]

    def __call__(self, values: Mapping[str, Any]) -> np.ndarray:
        return np.transpose(values[self.key], self.order)[self.expansion]


class Recipe(NamedTuple):
    definition: sp.Expr
    mass: View | None
    means: tuple[View, ...]
    needs: tuple[Statistic, ...]


@lru_cache(maxsize=8192)
def recipe(statistic: Statistic) -> Recipe:
    """A covariance is taken about the means, and both under the probability of their weight."""
    at, scope = fresh_indices(statistic.axes), statistic.scope
    weight, *features = (entry_at(array, at) for array in (statistic.weight, *statistic.features))
    if not features:
        return Recipe(Tensor(Expect(by_levels(weight), scope), *at), None, (), ())
    mass = moment(weight, [], scope)
    means = [moment(weight, [feature], scope) for feature in features] * (len(features) - 1)
    centres = [_centre(weight, f, mean, scope) for f, mean in zip(features, means, strict=False)]
    centred = [_deviation(weight, *pair, scope) for pair in zip(features, centres, strict=False)]
    products = (sp.Mul(weight, *terms) for terms in product(*centred or [features]))
    divisor = 1 if mass == 1 else mass + _TINY
    definition = sp.Add(*(Expect(by_levels(term), scope) for term in products)) / divisor
    if means:
        definition -= (means[0] - centres[0]) * (means[1] - centres[1]) * mass / divisor

    def view(entry: sp.Expr) -> View:
        own = entry.args[1:]
        order = tuple(own.index(index) for index in at if index in own)
        expansion = tuple(slice(None) if index in own else None for index in at)
        return View(variable_of(entry).key, order, expansion)  # type: ignore[union-attr]

    needs = tuple(statistics_in(mass, *means, definition))
    mass_view = None if mass == 1 else view(mass)
    return Recipe(Tensor(definition, *at), mass_view, tuple(map(view, means)), needs)


def _centre(weight: sp.Expr, feature: sp.Expr, mean: sp.Expr, scope: Scope) -> sp.Expr:
    """What a feature is taken about: its mean, but for a latent under a mask.

    There each column has a mean of its own, and arrays over rows, columns and pairs of latents
    would cost many times the E-step. The mean over all rows is near enough to lose no digits.
    """
    masks = [w for w in sp.Mul.make_args(weight) if isinstance(variable_of(w), Seen)]
    is_data = any(isinstance(v, Input) or getattr(v, "observed", False) for v in variables(feature))
    if is_data or all(free_indices(mask) <= free_indices(feature) for mask in masks):
        return mean
    return moment(weight / sp.Mul(*masks), [feature], scope)


def _deviation(weight: sp.Expr, feature: sp.Expr, centre: sp.Expr, scope: Scope) -> list[sp.Expr]:
    """Terms whose sum is the feature less its centre.

    With a shared W, W z - c is W (z - ⟨z⟩) + (W ⟨z⟩ - c). Neither term needs an array over the
    rows and all of W's axes.
    """
    shared, own = split_product(feature, lambda f: getattr(variable_of(f), "shared", False))
    if own == 1 or free_indices(shared) <= free_indices(own):
        return [feature - centre]
    middle = _centre(weight, own, moment(weight, [own], scope), scope)
    return [shared * (own - middle), shared * middle - centre]


@lru_cache(maxsize=1024)
def _measuring(statistics: tuple[Statistic, ...], rule: ExpectationRule) -> Compiled:
    return Compiled([resolved(recipe(s).definition, rule) for s in statistics], statistics)


def implied(wanted: Iterable[Statistic], known: Values) -> dict[str, Any]:
    """The unknown means that follow from known statistics, as ⟨u y²⟩ from those weighed by u."""
    means = (s for s in wanted if s.key not in known and len(s.features) == 1)
    arrays = {s.key: in_statistics(recipe(s).definition) for s in means if recipe(s).mass is None}
    served = (key for key, a in arrays.items() if all(s.key in known for s in statistics_in(a)))
    return {key: evaluate(arrays[key], known) for key in served}


class Moments(SentOnce):
    """The statistics that are wanted, and those that they are built on."""

    def __init__(self, wanted: Iterable[Statistic]) -> None:
        closure, pending = {}, list(wanted)
        for statistic in pending:
            if statistic.key not in closure:
                closure[statistic.key] = statistic
                pending += recipe(statistic).needs
        self.statistics = sorted(closure.values(), key=lambda s: (len(s.features), s.key))
        self.recipes = [(statistic, recipe(statistic)) for statistic in self.statistics]
        scopes = dict.fromkeys(statistic.scope for statistic in self.statistics)
        self._by_scope = {c: tuple(s for s in self.statistics if s.scope == c) for c in scopes}

    def definitions(self, scope: Scope) -> list[sp.Expr]:
        return [found.definition for statistic, found in self.recipes if statistic.scope == scope]

    def measure(
        self, q_by_scope: Mapping[Scope, ScopePosterior], values: Values
    ) -> SufficientStatistics:
        measured = SufficientStatistics({}, {})
        for scope, statistics in self._by_scope.items():
            if (scope_q := q_by_scope.get(scope)) is None:
                continue
            results = _measuring(statistics, scope_q.rule)(scope_q.within(values))
            measured.counts[scope] = scope_q.count
            measured.values.update(zip((s.key for s in statistics), results, strict=True))
        return measured

    def merge(
        self, first: SufficientStatistics, second: SufficientStatistics
    ) -> SufficientStatistics:
        """The pairwise update of Chan, Golub & LeVeque (1983), with weights."""
        a, b, merged = first.values, second.values, {}
        for statistic, (_, mass, means, _) in self.recipes:
            key = statistic.key
            left, right = first.counts[statistic.scope], second.counts[statistic.scope]
            if mass is not None:
                left, right = left * mass(a), right * mass(b)
            total = left + right + 1e-300
            left, right = left / total, right / total
            merged[key] = left * a[key] + right * b[key]
            if means:
                shift, other_shift = (mean(a) - mean(b) for mean in means)
                merged[key] += left * right * shift * other_shift
        counts = {scope: count + second.counts[scope] for scope, count in first.counts.items()}
        return SufficientStatistics(counts, merged)
