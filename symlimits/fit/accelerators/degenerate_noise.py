"""Direct ascent takes over from EM when a Gaussian chain's noise is on its way to 0.

EM moves a chain's dynamics by steps in proportion to its noise, so it would stop short, at a place
that depends on rounding.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from ...expressions import Scope, open_array, variable_of
from ..diagnostics import Breakdown
from ..engines.base import Engine
from ..m_step.maximiser import Maximiser
from ..problem import Estimate
from .base import Accelerator, Step
from .initial_state import InitialState
from .likelihood_ascent import likelihood_steps

_PATIENCE = 20  # iterations of EM, which choose the optimum
_FADED = 1e-2  # of the noise at the start
_MOST_STEPS = 300


class DegenerateNoise(Accelerator):
    def __init__(self, start: Estimate, maximise: Maximiser, initial_state: InitialState) -> None:
        self._maximise, self._initial_state = maximise, initial_state
        noises = _noises(start.problem.engine, maximise)
        self._faded_at = {name: _FADED * np.linalg.norm(start.params[name]) for name in noises}
        self._proposals: Iterator[Estimate] | None = None

    def propose(self, step: Step) -> Estimate | None:
        if self._proposals is None:
            params = step.current.params
            faded = [n for n, size in self._faded_at.items() if np.linalg.norm(params[n]) < size]
            if not faded or step.number < _PATIENCE:
                return None
            self._proposals = self._ascent(step.current, step.number, faded)
        estimate = next(self._proposals, None)
        self.leads = estimate is not None
        return estimate

    def _ascent(self, best: Estimate, number: int, faded: list[str]) -> Iterator[Estimate]:
        steps = likelihood_steps(best, self._maximise, self._initial_state)
        for estimate, _ in itertools.islice(steps, _MOST_STEPS):
            if estimate.free_energy >= best.free_energy:
                best, number = estimate, number + 1
                yield best
        # The gradient in a tiny noise is mostly rounding error, but F still tells.
        for name in faded:
            params = {**best.params, name: self._maximise.allowed(name, 0 * best.params[name])}
            with suppress(Breakdown, np.linalg.LinAlgError):
                estimate = best.moved(self._initial_state.refit(params, best))
                if estimate.free_energy > best.free_energy:
                    best, number = estimate, number + 1
                    self.deadline = number + _PATIENCE
                    yield best


def _noises(engine: Engine, maximise: Maximiser) -> list[str]:
    """The learned parameters that are the variance of a chain's move."""
    if engine.smoother is None:
        return []
    moves = (factor for factor in engine.graph.factors if factor.scope == Scope.NEXT)
    spreads = (variable_of(open_array([*f.arguments.values()][1])[1]) for f in moves)
    names = (s.name for s in spreads if s is not None and s.domain in ("positive", "spd"))
    return [name for name in dict.fromkeys(names) if name in maximise.wholly_free]
