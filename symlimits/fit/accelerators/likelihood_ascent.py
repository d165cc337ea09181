"""Direct ascent of F in unconstrained parameters: on request, and wherever EM is slow.

EM moves a parameter by steps in proportion to the noise of its node. As a latent's variance fades,
it therefore stalls, at a place that depends on rounding. Newton's method on F does not.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...errors import SymlimitsError
from ...expressions import NotDifferentiable
from ..diagnostics import Breakdown
from ..engines.base import StepHints
from ..m_step.maximiser import Maximiser
from ..m_step.score import score
from ..optimise.differences import DifferenceNewton
from ..optimise.quasi_newton import QuasiNewton
from ..problem import Estimate
from .base import ROUGH, Accelerator, Params, Step, too_small_to_matter
from .initial_state import InitialState

_STEPS_PER_SCALING = 10  # the natural units change as the parameters do
_NEAR = 1e-2  # after a longer step, an M-step to measure convergence would be wasted
_PATIENCE = 20  # iterations of EM, which choose the optimum
_WIDEST = 150  # coordinates, each of which costs a Hessian one E-step
_DRIFT = 0.3  # of a logarithm, over the later half of the iterations
_SETTLED, _MOST_SWEEPS = 1e-5, 10  # of a q that is found by iteration
_MOST_STEPS = 300
_UNSEEN = 0.01  # nats, in all the data
_BLURRED = 1e-9  # a rounding error of F


class _Likelihood:
    """F and its gradient, with q the best at each point."""

    def __init__(self, start: Estimate, maximise: Maximiser, first: InitialState | None) -> None:
        self.latest, self._first, self._plan = start, first, maximise.plan
        self._best = start  # each E-step goes on from it: a wild trial leaves a poor q or grid

    def __call__(self, moved: Params) -> tuple[float, Params]:
        self.latest, params = self._best, {**self._best.params, **moved}
        params = self._first.refit(params, self.latest) if self._first else params
        for _ in range(_MOST_SWEEPS):
            self.latest = self.latest.moved(params, StepHints(accuracy=_SETTLED))
            if self.latest.unsettled <= _SETTLED:
                self._best = max(self.latest, self._best, key=lambda e: e.free_energy)
                least = self.latest.free_energy - self.latest.rounding  # or noise would lure it on
                return least, score(self._plan, self.latest.values, self.latest)
        raise Breakdown("q does not settle, so the gradient of Q is not that of F.")


class LikelihoodAscent(Accelerator):
    """L-BFGS. Where it finds no gain, as at a floor or within rounding of the top, EM goes on."""

    def __init__(self, start: Estimate, maximise: Maximiser) -> None:
        engine = start.problem.engine
        if engine.posterior != "exact":
            raise SymlimitsError(
                f'method="gradient" needs the likelihood, but the {engine.name} engine gives a '
                'bound on it. Use method="em", or posterior="exact" where an exact E-step exists.'
            )
        self._steps = _by_gradients(start, maximise)

    def propose(self, step: Step) -> Estimate | None:
        estimate, length = next(self._steps, (None, 0.0))
        self.leads = length >= _NEAR
        return estimate

    def judge(self, accepted: bool) -> None:
        if not accepted:  # the run has overtaken it
            self._steps, self.leads = iter(()), False


class Takeover(Accelerator):
    """It takes over once EM has cost as much as a Hessian, or while a logarithm drifts.

    `top` is F where its last ascent ended. On a ridge without end even Newton's method crawls. If
    E-steps are costly, a `lenient` one then gives up a gain that no statistical test could see,
    which is `left_over` from there on.
    """

    def __init__(
        self, start: Estimate, maximise: Maximiser, first: InitialState, lenient: bool
    ) -> None:
        self._is_lenient, self.left_over = lenient, 0.0
        self._maximise, self._first, self._start = maximise, first, start.values
        self._steps: Iterator[Estimate] = iter(())
        self._next_look, self._earlier = _PATIENCE // 2, start.params
        self._size = len(first.others.encode(start.params))
        self.top = -np.inf

    def negligible(self, estimate: Estimate) -> float:
        return too_small_to_matter(estimate) + self.left_over

    def is_at_top(self, estimate: Estimate) -> bool:
        return estimate.free_energy <= self.top + 10 * self.negligible(estimate)

    def curvatures(self, estimate: Estimate) -> Params:
        """Curvatures of Q to measure F by. They swell as a variance fades, and F's do not."""
        now, then = (self._maximise.curvatures(values) for values in (estimate.values, self._start))
        return {
            name: np.where(then[name] > 0, np.fmin(now[name], then[name]), now[name])
            for name in now
        }

    def restart(self) -> None:
        """The run has gone elsewhere."""
        self._steps, self.leads = iter(()), False

    def judge(self, accepted: bool) -> None:
        if not accepted:
            self.restart()

    def propose(self, step: Step) -> Estimate | None:
        if (estimate := next(self._steps, None)) is not None or step.number < self._next_look:
            return estimate
        coordinates, params = self._first.others, step.current.params
        moves = coordinates.encode(params) - coordinates.encode(self._earlier)
        self._next_look, self._earlier = max(2 * step.number, _PATIENCE), params
        drifts = np.any(np.abs(moves[coordinates.logarithmic]) > _DRIFT)
        if self.is_at_top(step.current) or step.number < _PATIENCE + (0 if drifts else self._size):
            return None
        self._steps = self.ascent(step.current)
        return next(self._steps, None)

    def ascent(self, best: Estimate) -> Iterator[Estimate]:
        """Each better estimate on the way to the top."""
        maximise = self._maximise
        coordinates = self._first.others.aligned(best.params, maximise.floors.usual)
        # Each gradient needs a settled q. That is too dear where F is rough or the entries many.
        too_dear = not best.is_exact and (self._size > _WIDEST or best.error > ROUGH)
        if too_dear or not (self._size and maximise.has_latents):
            return
        likelihood = _Likelihood(best, maximise, self._first)
        function = maximise.in_coordinates(coordinates, likelihood)
        scales = coordinates.scales(best.params, self.curvatures(best))
        newton = DifferenceNewton(function, scales, coordinates.logarithmic)
        may_give_up = self._is_lenient and (best.error or not best.is_exact)
        unseen = _UNSEEN / best.problem.dataset.total_weight if may_give_up else 0.0
        steps = newton.ascend(coordinates.encode(best.params), too_small_to_matter(best), unseen)
        estimates = (likelihood.latest for _ in steps)
        if self._size > _WIDEST:
            estimates = (e for e, _ in _by_gradients(best, maximise, self._first))
        with suppress(NotDifferentiable):
            for estimate in itertools.islice(estimates, _MOST_STEPS):
                if estimate.free_energy >= best.free_energy:
                    best, self.leads = estimate, True
                    yield best
        self.left_over = unseen if newton.is_crawling else 0.0
        self.leads, self.top = False, best.free_energy if np.isfinite(newton.decrement) else -np.inf


def _by_gradients(
    estimate: Estimate, maximise: Maximiser, first: InitialState | None = None
) -> Iterator[tuple[Estimate, float]]:
    """Each better estimate, and the length of the step. `first` sets its own parameters."""
    likelihood, climber = _Likelihood(estimate, maximise, first), QuasiNewton()
    coordinates = first.others if first else maximise.coordinates
    coordinates = coordinates.aligned(estimate.params, maximise.floors.usual)
    blurred = _BLURRED + 10 * estimate.rounding
    function, taken = maximise.in_coordinates(coordinates, likelihood), _STEPS_PER_SCALING
    while maximise.bijectors and taken == _STEPS_PER_SCALING:
        scales = coordinates.scales(estimate.params, maximise.curvatures(estimate.values))
        steps, taken = climber.ascend(function, coordinates.encode(estimate.params), scales), 0
        for _, length in itertools.islice(steps, _STEPS_PER_SCALING):
            if likelihood.latest.rounding > blurred:  # Newton's method nears an edge with more care
                return
            estimate, taken = likelihood.latest, taken + 1
            yield estimate, length
