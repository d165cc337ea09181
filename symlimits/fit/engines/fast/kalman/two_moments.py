"""A time-invariant Gaussian chain's statistics from a few matrix products: the fast form.

Where every density and statistic is quadratic in the latents and the data together, all steps
can be replaced by one Gaussian point with their mean and covariance.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import sympy as sp

from .....derive.expectations.rules import (
    ExpectationRule,
    GaussianRule,
    covariance,
    in_canonical_order,
)
from .....expressions import Scope, Slot, Variable, variables
from .....lowering import Values, compiled
from ....data.dataset import Chunk, repeats
from ....expectations.posterior import Posterior, ScopePosterior
from ....kernels.gaussian_chain.kalman import smooth
from ....kernels.gaussian_chain.types import GaussianPosterior
from ...base import Setting, needs_two_moments
from ...stack import Stack
from ..quadratic import quadratic
from .chain_prior import ChainPrior

_FARTHEST = 1e3  # of a column's mean from 0, in standard deviations: the data is not centred
_LARGEST_TERM = 1e3  # of those that cancel in one step's log density
_LEAST_LEFT = 0.25  # of a sum of squares that another is taken from


class StepMoments(NamedTuple):
    """Over a chunk's steps. Those of its data never change, so they are kept as its state."""

    mean: np.ndarray
    cov: np.ndarray


class TwoMoments:
    """Built by `of`, which gives None for a network or data that it does not serve."""

    def __init__(self, setting: Setting, prior: ChainPrior) -> None:
        graph, self._prior = setting.graph, prior
        self._scopes: dict[Scope, _Stacked] = {}
        for scope in (Scope.FIRST, Scope.NEXT, Scope.STEP):
            factors = [factor for factor in graph.factors if factor.scope == scope]
            used = {v for f in factors for v in (f.node, *f.variables) if v.random}
            earlier = list(prior.earlier) * (scope == Scope.NEXT)
            data = in_canonical_order(*used - prior.unknowns)
            self._scopes[scope] = _Stacked([*graph.latents, *earlier], data, setting.constants)
        observed = tuple(f for f in graph.factors if f.node.observed and f.scope == Scope.STEP)
        self._step, entries = self._scopes[Scope.STEP], np.arange(prior.stack.size)
        # The entries of a step that the next one sees, and where a move's lie in a pair of steps.
        self._chains = np.hstack([entries[prior.stack.places[n]] for n in prior.earlier.values()])
        self._move = np.hstack([entries, len(entries) + self._chains])
        self._log_density = compiled(sp.Add(*(factor.log_density for factor in observed)))
        self._quadratic = quadratic(observed, self._step.rule.uncertain)

    @classmethod
    def of(cls, setting: Setting, prior: ChainPrior) -> "TwoMoments | None":
        graph, summary = setting.graph, setting.summary
        random = frozenset([*prior.unknowns, *graph.observed, *graph.inputs.values()])
        serves = (
            {factor.scope for factor in graph.factors} == {Scope.FIRST, Scope.NEXT, Scope.STEP}
            and not (graph.masked or summary.filled)
            and needs_two_moments(setting, random)
            and all(
                np.all(mean**2 <= _FARTHEST**2 * summary.variances[key])
                for key, mean in summary.means.items()
            )
        )
        return cls(setting, prior) if serves else None

    def infer(self, chunk: Chunk, values: Values, known: StepMoments | None) -> Posterior:
        assert chunk.lengths is not None
        stack, size, columns = self._step.stack, self._prior.stack.size, self._step.columns(chunk)
        data = columns[0] if len(columns) == 1 else np.hstack(columns)
        steps, first = len(data), Scope.FIRST.rows(chunk.lengths)
        known = known or StepMoments(*_centred_moments(data.T.copy(), steps))

        # The observed factors, expanded about a state of 0 and the mean of the data.
        point = np.concatenate([np.zeros(size), known.mean])
        at_point = {**values, **stack.split(point)}
        (height,) = self._log_density(at_point)
        gradient = self._quadratic.gradient(stack, at_point)[0, 0, :size]
        precision = self._quadratic.precision(stack, at_point)[0, 0]
        site, coupling = precision[:size, :size], precision[:size, size:]
        shift = -coupling @ data.T
        shift += (gradient + coupling @ known.mean)[:, None]
        q = smooth(*self._prior.dynamics(values, chunk), site, shift.T, chunk.lengths)

        means = np.ascontiguousarray(q.means.T)
        point[:size] = mean = means.sum(1) / steps
        centred, joint = np.subtract(means, mean[:, None], out=shift), np.empty_like(precision)
        cross = (centred @ data - centred.sum(1)[:, None] * known.mean) / steps
        squares = centred @ centred.T
        joint[:size, :size], joint[:size, size:] = squares / steps, cross
        joint[size:, :size], joint[size:, size:] = cross.T, known.cov
        terms = precision * joint
        terms[:size, :size] += site * mean * mean[:, None]
        if np.abs(terms).sum() < _LARGEST_TERM:
            log_density = steps * (height + gradient @ mean - terms.sum() / 2)
        else:
            points = stack.split(np.hstack([q.means, data]))
            log_density = self._log_density({**values, **points})[0].sum()
        joint[:size, :size] += q.cov_sum / steps
        moves = self._moves_by_difference(centred, mean, squares, first)
        q_by_scope = {
            Scope.FIRST: self._first(chunk, means, first, q),
            Scope.NEXT: self._next(chunk, *moves or self._moves(chunk, means, first), q),
            Scope.STEP: self._step.scope_q(point, joint, steps),
        }
        return Posterior(q_by_scope, q.log_ratio + log_density, known)

    def _first(
        self, chunk: Chunk, means: np.ndarray, first: np.ndarray, q: GaussianPosterior
    ) -> ScopePosterior:
        scope, size = self._scopes[Scope.FIRST], len(means)
        rows = np.vstack([means[:, first], *(own[first].T for own in scope.columns(chunk))])
        mean, cov = _centred_moments(rows, chunk.count)
        cov[:size, :size] += q.first_cov_sum / chunk.count
        return scope.scope_q(mean, cov, chunk.count)

    def _moves(self, chunk: Chunk, means: np.ndarray, first: np.ndarray) -> StepMoments:
        """Of each later step's mean, that of the step before, and any inputs."""
        inputs = [own[1:].T for own in self._scopes[Scope.NEXT].columns(chunk)]
        rows = np.vstack([means[:, 1:], means[self._chains, :-1], *inputs])
        return StepMoments(*_centred_moments(rows, means.shape[1] - chunk.count, first[1:] - 1))

    def _moves_by_difference(
        self, centred: np.ndarray, mean: np.ndarray, squares: np.ndarray, first: np.ndarray
    ) -> StepMoments | None:
        """The same, as all neighbours on a ring less those that join two sequences.

        None with inputs, or where that difference would cancel.
        """
        size, count = len(mean), centred.shape[1] - len(first)
        if self._scopes[Scope.NEXT].data or not count:
            return None
        lagged = centred[:, 1:] @ centred[:, :-1].T + centred[:, :1] * centred[:, -1]
        ring = np.empty((2 * size, 2 * size))
        ring[:size, :size] = ring[size:, size:] = squares
        ring[:size, size:], ring[size:, :size] = lagged, lagged.T
        joins = np.concatenate([centred.take(first, 1), centred.take(first - 1, 1)])
        excess = joins.sum(1) / count
        cov = (ring - joins @ joins.T) / count - excess[:, None] * excess
        if (count * cov.diagonal() < _LEAST_LEFT * ring.diagonal()).any():
            return None
        means = np.concatenate([mean, mean]) - excess
        return StepMoments(means[self._move], cov[self._move[:, None], self._move])

    def _next(
        self, chunk: Chunk, mean: np.ndarray, cov: np.ndarray, q: GaussianPosterior
    ) -> ScopePosterior:
        scope, chains, (steps, size) = self._scopes[Scope.NEXT], self._chains, q.means.shape
        count = steps - chunk.count
        now, then = slice(size), slice(size, size + len(chains))
        cross = q.cross_sum[:, chains] / max(count, 1)
        cov[now, now] += (q.cov_sum - q.first_cov_sum) / max(count, 1)
        cov[then, then] += (q.cov_sum - q.last_cov_sum)[chains][:, chains] / max(count, 1)
        cov[now, then] += cross
        cov[then, now] += cross.T
        return scope.scope_q(mean, cov, count)


class _Stacked:
    """The latents and the data of one scope, as one vector."""

    def __init__(self, latents: list[Variable], data: list[Variable], sizes: Values) -> None:
        self.data, self.stack = data, Stack([*latents, *data], sizes)
        self.rule = _OneGaussianRule(frozenset(self.stack.places))
        places, shapes = self.stack.places, self.stack.shapes
        self._means = [(_held(v).key, places[v], shapes[v]) for v in places]
        self._covs = [
            (_held(covariance(u, v)).key, (places[u], places[v]), shapes[u] + shapes[v])
            for u, v in combinations_with_replacement(in_canonical_order(*places), 2)
        ]

    def columns(self, chunk: Chunk) -> list[np.ndarray]:
        """Each variable of the data, with one row for each step."""
        assert chunk.lengths is not None
        arrays = [chunk.values[v.key].reshape(len(chunk.values[v.key]), -1) for v in self.data]
        return [
            array if repeats(variable) else np.repeat(array, chunk.lengths, axis=0)
            for variable, array in zip(self.data, arrays, strict=True)
        ]

    def scope_q(self, mean: np.ndarray, cov: np.ndarray, count: int) -> ScopePosterior:
        values = {key: mean[place].reshape(shape) for key, place, shape in self._means}
        values.update((key, cov[place].reshape(shape)) for key, place, shape in self._covs)
        return ScopePosterior(np.full((1, 1), float(count)), values, count, self.rule)


@dataclass(frozen=True)
class _OneGaussianRule(ExpectationRule):
    """q is one Gaussian, so its arrays are not random and nothing is left to average."""

    uncertain: frozenset[Variable]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        mean = GaussianRule(self.uncertain).mean_of(expr)
        return mean.xreplace({v: _held(v) for v in variables(mean) if v.random})


def _held(variable: Variable) -> Slot:
    return Slot(f"held {variable.key}", variable.axes)


def _centred_moments(
    rows: np.ndarray, count: int, skipped: np.ndarray | slice = slice(0)
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the `count` columns that are not skipped. Centres the rows."""
    rows[:, skipped] = 0
    mean = rows.sum(1) / max(count, 1)
    rows -= mean[:, None]
    rows[:, skipped] = 0
    return mean, rows @ rows.T / max(count, 1)
