"""Direct ascent of the likelihood in unconstrained parameters, in the place of EM."""

import itertools
from collections.abc import Iterator
from typing import Any

from ...errors import SymlimitsError
from ..m_step.maximiser import Maximiser
from ..m_step.objective import objective
from ..optimise.quasi_newton import QuasiNewton
from ..problem import Estimate
from .base import Accelerator, Step
from .initial_state import InitialState

_STEPS_PER_SCALING = 10  # the natural units change as the parameters do
_NEAR = 1e-2  # after a longer step, an M-step to measure convergence would be wasted


class _Likelihood:
    """By Fisher's identity its gradient is that of Q, with q the posterior at the same point."""

    def __init__(self, start: Estimate, maximise: Maximiser, first: InitialState | None) -> None:
        self.latest, self._first = start, first
        self._energy = objective(maximise.plan.graph, tuple(maximise.plan.learned))

    def __call__(self, moved: dict[str, Any]) -> tuple[float, dict[str, Any]]:
        params = {**self.latest.params, **moved}
        params = self._first.refit(params, self.latest) if self._first else params
        self.latest = self.latest.moved(params)
        return self.latest.free_energy, self._energy(self.latest.values, self.latest)[1]


class LikelihoodAscent(Accelerator):
    """L-BFGS. Where it finds no gain, as at a floor or within rounding of the top, EM goes on."""

    def __init__(self, start: Estimate, maximise: Maximiser) -> None:
        engine = start.problem.engine
        if engine.posterior != "exact":
            raise SymlimitsError(
                f'method="gradient" needs the likelihood, but the {engine.name} engine gives a '
                'bound on it. Use method="em", or posterior="exact" where an exact E-step exists.'
            )
        self._steps = likelihood_steps(start, maximise)

    def propose(self, step: Step) -> Estimate | None:
        estimate, length = next(self._steps, (None, 0.0))
        self.leads = length >= _NEAR
        return estimate

    def judge(self, accepted: bool) -> None:
        if not accepted:  # the run has overtaken it
            self._steps, self.leads = iter(()), False


def likelihood_steps(
    estimate: Estimate, maximise: Maximiser, first: InitialState | None = None
) -> Iterator[tuple[Estimate, float]]:
    """Each better estimate, and the length of the step. `first` sets its own parameters."""
    likelihood, climber = _Likelihood(estimate, maximise, first), QuasiNewton()
    coordinates = first.others if first else maximise.coordinates
    function, taken = maximise.in_coordinates(coordinates, likelihood), _STEPS_PER_SCALING
    while maximise.bijectors and taken == _STEPS_PER_SCALING:
        scales = coordinates.scales(estimate.params, maximise.curvatures(estimate.values))
        steps, taken = climber.ascend(function, coordinates.encode(estimate.params), scales), 0
        for _, length in itertools.islice(steps, _STEPS_PER_SCALING):
            estimate, taken = likelihood.latest, taken + 1
            yield estimate, length
