"""EM that hands over to direct ascent when a Gaussian chain's noise is on its way to 0.

EM moves a chain's dynamics by steps in proportion to its noise, so it would stop short, at a place
that depends on rounding.
"""

import itertools
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..expressions import Scope, open_array, variable_of
from .ascent import likelihood_steps
from .engines.kalman.engine import Kalman
from .initial_state import InitialState
from .loop import Run, em
from .m_step.maximiser import Maximiser
from .options import Options
from .problem import Breakdown

_PATIENCE = 20  # iterations of EM, which choose the optimum
_FADED = 1e-2  # of the noise at the start
_MOST_STEPS = 300


def em_past_degenerate_noise(
    run: Run, maximise: Maximiser, options: Options, tol: float
) -> Iterator[None]:
    """`em`, to the letter for any other network."""
    noises = _noises(run, maximise) if options.accelerate and tol else []
    starts = {name: np.linalg.norm(run.estimate.params[name]) for name in noises}
    faded: list[str] = []
    for _ in em(run, maximise, options, tol):
        yield
        faded = [n for n in noises if np.linalg.norm(run.estimate.params[n]) < _FADED * starts[n]]
        if faded and len(run.history) > _PATIENCE:
            break
    else:
        return

    def left() -> int:
        return options.max_iter - (len(run.history) - 1)

    first = InitialState(run.estimate.problem, maximise)
    steps = likelihood_steps(run.estimate, maximise, first)
    for estimate, _ in itertools.islice(steps, min(left(), _MOST_STEPS)):
        if estimate.free_energy >= run.estimate.free_energy:
            run.accept(estimate)
            yield
    # The gradient in a tiny noise is mostly rounding error, but F still tells.
    at_floor = False
    for name in faded[: left()]:
        current = run.estimate
        params = {**current.params, name: maximise.allowed(name, 0 * current.params[name])}
        with suppress(Breakdown, np.linalg.LinAlgError):
            estimate = current.problem.e_step(first.refit(params, current))
            if estimate.free_energy > current.free_energy:
                run.accept(estimate)
                at_floor = True
                yield
    more = min(left(), _PATIENCE) if at_floor else left()
    yield from em(run, maximise, replace(options, max_iter=more), tol)
    if run.stop == "max_iter" and left():
        run.stop = "rounding"


def _noises(run: Run, maximise: Maximiser) -> list[str]:
    """The learned parameters that are the variance of a chain's move."""
    engine = run.estimate.problem.engine
    if not isinstance(engine, Kalman):
        return []
    moves = (factor for factor in engine.graph.factors if factor.scope == Scope.NEXT)
    spreads = (variable_of(open_array([*f.arguments.values()][1])[1]) for f in moves)
    names = (s.name for s in spreads if s is not None and s.domain in ("positive", "spd"))
    return [name for name in dict.fromkeys(names) if name in maximise.wholly_free]
