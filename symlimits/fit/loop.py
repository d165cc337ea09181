"""The one loop that drives every engine."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from .accelerators.anderson import Anderson
from .engines.base import StepHints
from .initial_state import InitialState
from .m_step.maximiser import Maximiser
from .options import Options
from .problem import Breakdown, Estimate

_ROUNDING = 1e-10
_STANDSTILL = 50  # iterations
_QUIET_SECONDS = 2.0
_BEFORE_REFITS = 6  # iterations of plain EM
_SETTLED = 1e-2  # of a step's length: extrapolation needs a q that is a function of the parameters


@dataclass
class Run:
    """One run so far. It is whole after every step, so an interrupt loses nothing."""

    estimate: Estimate
    history: list[dict[str, float]] = field(default_factory=list)
    moves: dict[str, float] = field(default_factory=dict)  # of the next step, by parameter
    stop: str = "interrupt"  # or converged, max_iter, rounding, or why the E-step broke down
    stalled: bool = False  # with tol=0: a step was not taken, since F would have fallen

    def accept(self, estimate: Estimate) -> None:
        figures = estimate.figures
        self.estimate = estimate
        self.history.append(figures)


def em(run: Run, maximise: Maximiser, options: Options, tol: float) -> Iterator[None]:
    """Alternate M-steps and E-steps. Yields after each iteration, and at last sets `run.stop`."""
    initial_state = InitialState(run.estimate.problem, maximise)
    anderson = Anderson(initial_state.others)
    extrapolate = options.accelerate and tol > 0 and bool(maximise.bijectors)
    for iteration in range(options.max_iter + 1):
        current = run.estimate
        if iteration == options.max_iter and not tol:
            break
        step = maximise(current.values, current, options.accelerate)
        new = step.params
        if tol:
            curvatures = maximise.curvatures(current.values)
            run.moves = maximise.coordinates.distances(current.params, new, curvatures)
            if max([current.unsettled, *run.moves.values()]) <= _enough(run, options, tol):
                run.stop = "converged"
                return
            if iteration == options.max_iter:
                break
        following = None
        accuracy = _SETTLED * max([tol, *run.moves.values()])
        hints = StepHints(step.motions, accuracy if options.accelerate and tol else np.inf)
        if extrapolate and (further := anderson.propose(current.params, new, curvatures)):
            following = _tried(current, {**new, **further}, maximise, hints, initial_state)
            anderson.judge(following is not None)
        if extrapolate and initial_state.names and iteration >= _BEFORE_REFITS:
            following = following or _tried(current, new, maximise, hints, initial_state)
        try:
            following = following or current.problem.e_step(new, current.states, hints)
        except Breakdown as error:
            run.stop = str(error)
            return
        if following.free_energy < current.free_energy - _ROUNDING * (1 + abs(current.free_energy)):
            if tol:
                run.stop = "rounding"
                return
            following, run.stalled = current, True
        run.accept(following)
        yield
    run.stop = "max_iter"


def _enough(run: Run, options: Options, tol: float) -> float:
    """The default tolerance gives way once F stands still, as it does at the edge of a domain."""
    if options.tol is not None or len(run.history) <= _STANDSTILL:
        return tol
    now, before = (run.history[n]["free_energy"] for n in (-1, -1 - _STANDSTILL))
    return 100 * tol if now - before < _ROUNDING * (1 + abs(now)) else tol


def _tried(
    current: Estimate,
    params: dict[str, Any],
    maximise: Maximiser,
    hints: StepHints,
    first: InitialState,
) -> Estimate | None:
    """The E-step at a bold proposal, unless F is lower there."""
    with suppress(Breakdown, np.linalg.LinAlgError):
        allowed = {name: maximise.allowed(name, params[name]) for name in maximise.bijectors}
        maximise.coordinates.distances(allowed, allowed, {})  # fails for a matrix that is not spd
        estimate = current.problem.e_step(
            first.refit({**params, **allowed}, current), current.states, hints
        )
        if estimate.free_energy >= current.free_energy - 1e-14 * (1 + abs(current.free_energy)):
            return estimate
    return None


@contextmanager
def progress_bar(wanted: bool | None) -> Iterator[Any]:
    """A function to call after each iteration. By default a bar appears only on a long run."""
    start, bar, done = time.monotonic(), None, 0

    def tick(label: str, run: Run) -> None:
        nonlocal bar, done
        done += 1
        if bar is None and (
            wanted or (wanted is None and time.monotonic() - start > _QUIET_SECONDS)
        ):
            from tqdm import tqdm

            bar = tqdm(initial=done - 1, leave=False, mininterval=0.5)
        if bar is not None:
            bar.set_description_str(label, refresh=False)
            bar.set_postfix_str(f"F = {run.estimate.free_energy:.8g}", refresh=False)
            bar.update()

    try:
        yield tick
    finally:
        if bar is not None:
            bar.close()
