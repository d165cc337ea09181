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
from ....kernels.gaussian_chain.chain import GaussianPosterior
from ....kernels.gaussian_chain.kalman import smooth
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
        self._slots = {scope: _slots_of(stack) for scope, stack in self._stacks.items()}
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
        height, ((gradient,),), ((precision,),) = self._quadratic.expansion(stack, at_centre)
        gradient, site, coupling = gradient[:size], precision[:size, :size], precision[:size, size:]
        shift = -coupling @ data.T
        shift += (gradient + coupling @ known.mean)[:, None]
        q = smooth(self._prior.chain(values, chunk, site[None, None], shift.T))

        mean, joint = q.means.sum(0) / steps, np.empty_like(precision)
        centred = np.subtract(q.means.T, mean[:, None], out=shift)
        cross = (centred @ data - centred.sum(1)[:, None] * known.mean) / steps
        of_steps = StepMoments(mean, centred @ centred.T / steps)
        joint[:size, :size], joint[:size, size:] = of_steps.cov, cross
        joint[size:, :size], joint[size:, size:] = cross.T, known.cov
        terms = precision * joint
        terms[:size, :size] += site * mean * mean[:, None]
        if np.abs(terms).sum() < _LARGEST_TERM:
            log_density = steps * (height + gradient @ mean - terms.sum() / 2)
        else:
            points = stack.split(np.hstack([q.means, data]))
            log_density = self._log_density({**values, **points})[0].sum()

        of_first = [own[first] for own in (q.means, *self._columns(Scope.FIRST, chunk))]
        moments = {
            Scope.FIRST: _moments(of_first),
            Scope.NEXT: self._of_moves(chunk, q.means, of_steps, centred),
            Scope.STEP: StepMoments(np.concatenate([mean, known.mean]), joint),
        }
        counts = {Scope.FIRST: chunk.count, Scope.NEXT: steps - chunk.count, Scope.STEP: steps}
        q_by_scope = {s: self._scope_q(s, own, counts[s], q) for s, own in moments.items()}
        return Posterior(q_by_scope, q.log_ratios.sum() + log_density, known)

    def _of_moves(
        self, chunk: Chunk, means: np.ndarray, step: StepMoments, centred: np.ndarray
    ) -> StepMoments:
        """Of each later step's mean, the carried entries of the step before, and any inputs.

        Without inputs, moves are all neighbours on a ring less those that join two sequences. That
        takes one more product, unless the difference would cancel.
        """
        assert chunk.lengths is not None
        first, carried = Scope.FIRST.rows(chunk.lengths), self._prior.carried
        inputs = [own[1:] for own in self._columns(Scope.NEXT, chunk)]
        if not inputs and (count := centred.shape[1] - chunk.count):
            lagged = centred[:, 1:] @ centred[:, :-1].T + centred[:, :1] * centred[:, -1]
            ring = self._prior.of_move(squares := len(means) * step.cov, lagged, squares)
            joins = np.concatenate([centred[:, first], centred[:, first - 1][carried]])
            excess = joins.sum(1) / count
            cov = (ring - joins @ joins.T) / count - excess[:, None] * excess
            if (count * cov.diagonal() >= _LEAST_LEFT * ring.diagonal()).all():
                return StepMoments(np.concatenate([step.mean, step.mean[carried]]) - excess, cov)
        return _moments([means[1:], means[:-1, carried], *inputs], skipped=first[1:] - 1)

    def _columns(self, scope: Scope, chunk: Chunk) -> list[np.ndarray]:
        """Each variable of the scope's data, as (steps, entries)."""
        assert chunk.lengths is not None
        arrays = ((v, chunk.values[v.key]) for v in self._data[scope])
        by_step = (a if repeats(v) else np.repeat(a, chunk.lengths, axis=0) for v, a in arrays)
        return [array.reshape(len(array), -1) for array in by_step]

    def _scope_q(
        self, scope: Scope, moments: StepMoments, count: int, q: GaussianPosterior
    ) -> ScopePosterior:
        """From the moments of the posterior means, to which q's own covariance is added."""
        (mean, cov), latents = moments, slice(self._prior.stacks[scope].size)
        cov[latents, latents] += self._prior.of_sums(scope, q.sums) / max(count, 1)
        entries, (rule, places) = np.concatenate([mean, cov.ravel()]), self._slots[scope]
        values = {key: entries[place] for key, place in places.items()}
        return ScopePosterior(np.array([[count]], float), values, count, rule)


def _slots_of(stack: Stack) -> tuple[_OnePointRule, dict[str, np.ndarray]]:
    """The rule, and where each of its slots lies in the mean followed by the covariance."""
    places = np.arange(stack.size * (stack.size + 1)).reshape(-1, stack.size)
    arrays = stack.split(places[0]) | stack.blocks(places[1:])
    rule = _OnePointRule(GaussianRule(frozenset(stack.places)))
    return rule, {Slot(key, ()).key: array for key, array in arrays.items()}


def _moments(columns: list[np.ndarray], skipped: np.ndarray | tuple[()] = ()) -> StepMoments:
    """Of arrays (steps, entries) side by side, over the steps that are not `skipped`."""
    rows = np.concatenate([own.T for own in columns])
    count = max(rows.shape[1] - len(skipped), 1)
    rows[:, skipped] = 0
    mean = rows.sum(1) / count
    rows -= mean[:, None]
    rows[:, skipped] = 0
    return StepMoments(mean, rows @ rows.T / count)
