"""A time-invariant Gaussian chain's statistics from a few matrix products: the fast form.

Where every density and statistic is quadratic in the latents and the data together, all steps
can be replaced by one Gaussian point with their mean and covariance.
"""

from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...expressions import Variable
from ...lowering import Values, compiled
from ..beliefs import Belief, GaussianReading, covariance, degree, in_canonical_order
from ..dataset import Chunk, repeats
from ..kernels.gaussian_chain import GaussianPosterior
from .base import Setting
from .gaussian_chain import ChainPrior
from .quadratic import Stack, quadratic

_FARTHEST = 1e3  # of a column's mean from 0, in standard deviations: the data is not centred
_LARGEST_TERM = 1e3  # of those that cancel in one step's log density


class DataMoments(NamedTuple):
    """Of the data of a chunk's steps. They never change, so they are kept as its state."""

    mean: np.ndarray
    cov: np.ndarray


class TwoMoments:
    """Built by `of`, which gives None for a network or data that it does not serve."""

    def __init__(self, setting: Setting, prior: ChainPrior) -> None:
        graph, self._prior, self._scopes = setting.graph, prior, {}
        for scope in ("first", "next", "step"):
            factors = [factor for factor in graph.factors if factor.scope == scope]
            used = {v for f in factors for v in (f.node, *f.variables) if v.random}
            earlier = list(prior.earlier) * (scope == "next")
            data = in_canonical_order(*used - prior.unknowns)
            self._scopes[scope] = _Scope([*graph.latents, *earlier], data, setting.constants)
        observed = tuple(f for f in graph.factors if f.node.observed and f.scope == "step")
        self._step = self._scopes["step"]
        self._sites = quadratic(observed, self._step.reading.uncertain)
        self._log_density = compiled(sp.Add(*(factor.log_density for factor in observed)))

    @classmethod
    def of(cls, setting: Setting, prior: ChainPrior) -> "TwoMoments | None":
        graph, survey = setting.graph, setting.survey
        random = frozenset([*prior.unknowns, *graph.observed, *graph.inputs.values()])
        statistics = setting.plan.moments.statistics
        features = [getattr(f, "body", f) for statistic in statistics for f in statistic.features]
        serves = (
            {factor.scope for factor in graph.factors} == {"first", "next", "step"}
            and not (graph.masked or survey.filled)
            and all(variable.domain == "real" for variable in random)
            and all(degree(factor.log_density, random) <= 2 for factor in graph.factors)
            and all(degree(feature, random) <= 1 for feature in features)
            and all(
                np.all(mean**2 <= _FARTHEST**2 * survey.variances[key])
                for key, mean in survey.means.items()
            )
        )
        return cls(setting, prior) if serves else None

    def data(self, chunk: Chunk) -> np.ndarray:
        """(steps, columns): what the factors of each step use."""
        columns = self._step.columns(chunk)
        return columns[0] if len(columns) == 1 else np.hstack(columns)

    def precision(self, values: Values) -> np.ndarray:
        """Of the observed factors, in the state and the data together."""
        return self._sites.precision(self._step.stack, values)[0, 0]

    def shift(self, data: np.ndarray, precision: np.ndarray, values: Values) -> np.ndarray:
        """Of each step's site."""
        stack, size = self._step.stack, self._prior.stack.size
        at_zero = self._sites.slope(stack, {**values, **stack.split(np.zeros(stack.size))})
        shift = -precision[:size, size:] @ data.T
        shift += at_zero[0, 0, :size, None]
        return shift.T

    def summary(
        self,
        chunk: Chunk,
        data: np.ndarray,
        known: DataMoments | None,
        precision: np.ndarray,
        q: GaussianPosterior,
        values: Values,
    ) -> tuple[dict[str, Belief], float, DataMoments]:
        """The beliefs, the observed factors' log density at the means, and the data's moments."""
        assert chunk.lengths is not None
        steps, size = q.means.shape
        known = known or DataMoments(*_centred_moments(data.T.copy(), steps))
        means, first = np.ascontiguousarray(q.means.T), np.cumsum(chunk.lengths) - chunk.lengths
        beliefs = {"first": self._first(chunk, means, first, q)}
        beliefs["next"] = self._next(chunk, means, first, q)

        centred = means.copy()
        mean, cov = _centred_moments(centred, steps)
        cross = (centred @ data - np.outer(centred.sum(1), known.mean)) / steps
        mean, joint = np.concatenate([mean, known.mean]), np.empty_like(precision)
        joint[:size, :size], joint[:size, size:] = cov, cross
        joint[size:, :size], joint[size:, size:] = cross.T, known.cov
        terms, split = precision * joint, self._step.stack.split
        if np.abs(terms).sum() < _LARGEST_TERM:
            at_mean = self._log_density({**values, **split(mean)})[0]
            log_density = steps * (at_mean - terms.sum() / 2)
        else:
            points = split(np.hstack([q.means, data]))
            log_density = np.broadcast_to(self._log_density({**values, **points})[0], steps).sum()
        joint[:size, :size] += q.cov_sum / steps
        beliefs["step"] = self._step.belief(mean, joint, steps)
        return beliefs, log_density, known

    def _first(
        self, chunk: Chunk, means: np.ndarray, first: np.ndarray, q: GaussianPosterior
    ) -> Belief:
        scope, size = self._scopes["first"], len(means)
        rows = np.vstack([means[:, first], *(own[first].T for own in scope.columns(chunk))])
        mean, cov = _centred_moments(rows, chunk.count)
        cov[:size, :size] += q.first_cov_sum / chunk.count
        return scope.belief(mean, cov, chunk.count)

    def _next(
        self, chunk: Chunk, means: np.ndarray, first: np.ndarray, q: GaussianPosterior
    ) -> Belief:
        scope, (size, steps) = self._scopes["next"], means.shape
        count, places = steps - chunk.count, self._prior.stack.places
        chains = np.concatenate([np.arange(size)[places[n]] for n in self._prior.earlier.values()])
        before = means if len(chains) == size else means[chains]
        inputs = [own[1:].T for own in scope.columns(chunk)]
        rows = np.vstack([means[:, 1:], before[:, :-1], *inputs])
        mean, cov = _centred_moments(rows, count, first[1:] - 1)
        now, then = slice(size), slice(size, size + len(chains))
        cross = q.cross_sum[:, chains] / max(count, 1)
        cov[now, now] += (q.cov_sum - q.first_cov_sum) / max(count, 1)
        cov[then, then] += (q.cov_sum - q.last_cov_sum)[chains][:, chains] / max(count, 1)
        cov[now, then] += cross
        cov[then, now] += cross.T
        return scope.belief(mean, cov, count)


class _Scope:
    """The latents and the data of one scope, as one vector."""

    def __init__(self, latents: list[Variable], data: list[Variable], sizes: Values) -> None:
        self._data, self.stack = data, Stack([*latents, *data], sizes)
        self.reading = GaussianReading(frozenset(self.stack.places))
        places, shapes = self.stack.places, self.stack.shapes
        self._slots = [
            (covariance(u, v).key, (places[u], places[v]), (1, 1, *shapes[u], *shapes[v]))
            for u, v in combinations_with_replacement(in_canonical_order(*places), 2)
        ]

    def columns(self, chunk: Chunk) -> list[np.ndarray]:
        """Each variable of the data, with one row for each step."""
        assert chunk.lengths is not None
        arrays = [chunk.values[v.key].reshape(len(chunk.values[v.key]), -1) for v in self._data]
        return [
            array if repeats(variable) else np.repeat(array, chunk.lengths, axis=0)
            for variable, array in zip(self._data, arrays, strict=True)
        ]

    def belief(self, mean: np.ndarray, cov: np.ndarray, count: int) -> Belief:
        values = self.stack.split(mean[None, None])
        values.update((key, cov[place].reshape(shape)) for key, place, shape in self._slots)
        return Belief(np.full((1, 1), float(count)), values, count, self.reading)


def _centred_moments(
    rows: np.ndarray, count: int, skipped: np.ndarray | slice = slice(0)
) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of the `count` columns that are not skipped. Centres the rows."""
    rows[:, skipped] = 0
    mean = rows.sum(1) / max(count, 1)
    rows -= mean[:, None]
    rows[:, skipped] = 0
    return mean, rows @ rows.T / max(count, 1)
