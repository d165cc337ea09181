"""A time-invariant Gaussian chain's statistics from a few matrix products: the fast form.

Where every density and statistic is quadratic in the latents and the data together, all steps
can be replaced by one Gaussian point with their mean and covariance.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from .....derive.expectations.rules import ExpectationRule, GaussianRule, in_canonical_order
from .....expressions import Scope, Slot, variables
from .....lowering import Values, compiled
from ....data.dataset import Chunk, repeats
from ....expectations.posterior import Posterior, ScopePosterior
from ....kernels.gaussian_chain.chain import GaussianChain, GaussianPosterior
from ....kernels.gaussian_chain.kalman import smooth
from ...base import Setting, needs_two_moments
from ...stack import Stack
from ..quadratic import quadratic
from .chain_prior import ChainPrior

_FARTHEST = 1e3  # of a column's mean from 0, in standard deviations: the data is not centred
_LARGEST_TERM = 1e3  # of those that cancel in one step's log density


class StepMoments(NamedTuple):
    """Over a chunk's steps. Those of its data never change, so they are kept as its state."""

    mean: np.ndarray
    cov: np.ndarray


@dataclass(frozen=True)
class _OnePointRule(ExpectationRule):
    """There is one point, so q's arrays are plain slots, and nothing is left to average."""

    gaussian: GaussianRule

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        mean = self.gaussian.mean_of(expr)
        return mean.xreplace({v: Slot(v.key, v.axes) for v in variables(mean) if v.random})


class TwoMoments:
    """Each scope's latents and then its data are one vector. Built by `of`."""

    def __init__(self, setting: Setting, prior: ChainPrior) -> None:
        graph, self._prior, self._data, self._stacks = setting.graph, prior, {}, {}
        for scope, latents in prior.stacks.items():
            factors = [factor for factor in graph.factors if factor.scope == scope]
            used = {v for f in factors for v in (f.node, *f.variables) if v.random}
            self._data[scope] = in_canonical_order(*used - prior.unknowns)
            self._stacks[scope] = Stack([*latents.places, *self._data[scope]], setting.constants)
        observed = tuple(f for f in graph.factors if f.node.observed and f.scope == Scope.STEP)
        self._log_density = compiled(sp.Add(*(factor.log_density for factor in observed)))
        self._quadratic = quadratic(observed, frozenset(self._stacks[Scope.STEP].places))

    @classmethod
    def of(cls, setting: Setting, prior: ChainPrior) -> "TwoMoments | None":
        """None for a network or data that this form does not serve."""
        graph, summary = setting.graph, setting.summary
        random = frozenset([*prior.unknowns, *graph.observed, *graph.inputs.values()])
        serves = (
            {factor.scope for factor in graph.factors} == prior.stacks.keys()
            and not (graph.masked or summary.dataset.weights is not None)
            and needs_two_moments(setting, random, _FARTHEST)
        )
        return cls(setting, prior) if serves else None

    def infer(self, chunk: Chunk, values: Values, known: StepMoments | None) -> Posterior:
        assert chunk.lengths is not None
        stack, size = self._stacks[Scope.STEP], self._prior.stack.size
        columns = self._columns(Scope.STEP, chunk)
        data = columns[0] if len(columns) == 1 else np.hstack(columns)
        steps, first = len(data), Scope.FIRST.rows(chunk.lengths)
        known = known or _moments([data])

        # The observed factors, expanded about a state of 0 and the mean of the data.
        at_centre = {**values, **stack.split(np.concatenate([np.zeros(size), known.mean]))}
        (height,) = self._log_density(at_centre)
        gradient = self._quadratic.gradient(stack, at_centre)[0, 0, :size]
        precision = self._quadratic.precision(stack, at_centre)[0, 0]
        site, coupling = precision[:size, :size], precision[:size, size:]
        shift = -coupling @ data.T
        shift += (gradient + coupling @ known.mean)[:, None]
        q = smooth(
            GaussianChain(*self._prior.dynamics(values, chunk), site, shift.T, chunk.lengths)
        )

        mean, joint = q.means.mean(0), np.empty_like(precision)
        centred = np.subtract(q.means.T, mean[:, None], out=shift)
        cross = (centred @ data - centred.sum(1)[:, None] * known.mean) / steps
        joint[:size, :size], joint[:size, size:] = centred @ centred.T / steps, cross
        joint[size:, :size], joint[size:, size:] = cross.T, known.cov
        terms = precision * joint
        terms[:size, :size] += site * mean * mean[:, None]
        if np.abs(terms).sum() < _LARGEST_TERM:
            log_density = steps * (height + gradient @ mean - terms.sum() / 2)
        else:
            points = stack.split(np.hstack([q.means, data]))
            log_density = self._log_density({**values, **points})[0].sum()

        of_first = [own[first] for own in (q.means, *self._columns(Scope.FIRST, chunk))]
        inputs = [own[1:] for own in self._columns(Scope.NEXT, chunk)]
        before = q.means if len(self._prior.carried) == size else q.means[:, self._prior.carried]
        of_moves = [q.means[1:], before[:-1], *inputs]
        moments = {
            Scope.FIRST: _moments(of_first),
            Scope.NEXT: _moments(of_moves, skipped=first[1:] - 1),
            Scope.STEP: StepMoments(np.concatenate([mean, known.mean]), joint),
        }
        q_by_scope = {s: self._scope_q(s, *own, chunk.lengths, q) for s, own in moments.items()}
        return Posterior(q_by_scope, q.log_ratios.sum() + log_density, known)

    def _columns(self, scope: Scope, chunk: Chunk) -> list[np.ndarray]:
        """Each variable of the scope's data, as (steps, entries)."""
        assert chunk.lengths is not None
        arrays = ((v, chunk.values[v.key]) for v in self._data[scope])
        by_step = (a if repeats(v) else np.repeat(a, chunk.lengths, axis=0) for v, a in arrays)
        return [array.reshape(len(array), -1) for array in by_step]

    def _scope_q(
        self,
        scope: Scope,
        mean: np.ndarray,
        cov: np.ndarray,
        lengths: np.ndarray,
        q: GaussianPosterior,
    ) -> ScopePosterior:
        """From the moments of the posterior means, to which q's own covariance is added."""
        stack, latents = self._stacks[scope], slice(self._prior.stacks[scope].size)
        cov[latents, latents] += self._prior.covariance(scope, lengths, q)[0]
        values = {f"<{k}>": a for k, a in (stack.split(mean) | stack.blocks(cov)).items()}
        count, rule = (
            scope.occurrences(lengths).sum(),
            _OnePointRule(GaussianRule(frozenset(stack.places))),
        )
        return ScopePosterior(np.full((1, 1), float(count)), values, count, rule)


def _moments(columns: list[np.ndarray], skipped: np.ndarray | tuple[()] = ()) -> StepMoments:
    """Of arrays (steps, entries) side by side, over the steps that are not `skipped`."""
    rows = np.concatenate([own.T for own in columns])
    count = max(rows.shape[1] - len(skipped), 1)
    rows[:, skipped] = 0
    mean = rows.sum(1) / count
    rows -= mean[:, None]
    rows[:, skipped] = 0
    return StepMoments(mean, rows @ rows.T / count)
