"""Direct ascent of the likelihood in unconstrained parameters, in the place of EM."""

import itertools
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..errors import SymlimitsError
from ..families.domains import inside
from .initial_state import InitialState
from .loop import Run, em
from .m_step.maximiser import Maximiser
from .m_step.objective import objective
from .optimise.quasi_newton import QuasiNewton
from .options import Options
from .problem import Breakdown, Estimate

_STEPS_PER_SCALING = 10  # the natural units change as the parameters do
_NEAR = 1e-2  # after a longer step, an M-step to measure convergence would be wasted


class _Likelihood:
    """By Fisher's identity its gradient is that of Q, with q the posterior at the same point."""

    def __init__(self, start: Estimate, maximise: Maximiser, first: InitialState | None) -> None:
        self.latest, self._maximise, self._first = start, maximise, first
        self.coordinates = first.others if first else maximise.coordinates
        self._energy = objective(maximise.plan.graph, tuple(maximise.plan.learned))
        self._matrices = {p.name for p in maximise.plan.learned if p.domain == "spd"}
        self._matrices &= self.coordinates.bijectors.keys()

    def __call__(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        maximise, outside = self._maximise, (-np.inf, np.zeros_like(x))
        raw = self.coordinates.decode(x)
        if not all(inside(raw[name], "spd").all() for name in self._matrices):
            return outside
        moved = {name: maximise.allowed(name, value) for name, value in raw.items()}
        try:
            params = {**self.latest.params, **moved}
            params = self._first.refit(params, self.latest) if self._first else params
            self.latest = self.latest.problem.e_step(params)
            _, slopes = self._energy(self.latest.values, self.latest)
            for name in raw.keys() - self._matrices:  # past the floor, nothing changes
                slopes[name] = np.where(np.isclose(moved[name], raw[name], atol=0), slopes[name], 0)
            return self.latest.free_energy, self.coordinates.pull_back(moved, slopes)
        except (Breakdown, np.linalg.LinAlgError):
            return outside


def gradient_ascent(run: Run, maximise: Maximiser, options: Options, tol: float) -> Iterator[None]:
    """L-BFGS, with the contract of `em`, and converged by the same test.

    Where the line search finds no gain, as at a floor or within rounding of the top, EM goes on.
    """
    engine = run.estimate.problem.engine
    if engine.posterior != "exact":
        raise SymlimitsError(
            f'method="gradient" needs the likelihood, but the {engine.name} engine gives a bound '
            'on it. Use method="em", or posterior="exact" where an exact E-step exists.'
        )
    for estimate, length in itertools.islice(
        likelihood_steps(run.estimate, maximise), options.max_iter
    ):
        run.accept(estimate)
        yield
        if tol and length < _NEAR and _largest_move(estimate, maximise) <= tol:
            break
    left = options.max_iter - (len(run.history) - 1)
    yield from em(run, maximise, replace(options, max_iter=left), tol)


def likelihood_steps(
    estimate: Estimate, maximise: Maximiser, first: InitialState | None = None
) -> Iterator[tuple[Estimate, float]]:
    """Each better estimate, and the length of the step. `first` sets its own parameters."""
    likelihood, climber = _Likelihood(estimate, maximise, first), QuasiNewton()
    coordinates, taken = likelihood.coordinates, _STEPS_PER_SCALING
    while maximise.bijectors and taken == _STEPS_PER_SCALING:
        scales = coordinates.scales(estimate.params, maximise.curvatures(estimate.values))
        steps, taken = climber.ascend(likelihood, coordinates.encode(estimate.params), scales), 0
        for _, length in itertools.islice(steps, _STEPS_PER_SCALING):
            estimate, taken = likelihood.latest, taken + 1
            yield estimate, length


def _largest_move(estimate: Estimate, maximise: Maximiser) -> float:
    new = maximise(estimate.values, estimate).params
    curvatures = maximise.curvatures(estimate.values)
    return max(maximise.coordinates.distances(estimate.params, new, curvatures).values())
