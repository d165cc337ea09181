"""The one loop that drives every engine."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import IntEnum, auto
from functools import partial

import numpy as np

from ..accelerators.anderson import Anderson
from ..accelerators.base import ROUGH, Accelerator, Step, negligible
from ..accelerators.initial_state import InitialState
from ..accelerators.likelihood_ascent import LikelihoodAscent, Takeover
from ..diagnostics import Breakdown
from ..m_step.maximiser import Maximiser
from ..options import Options
from ..problem import Estimate
from .confirm import better_point, onto_floors, reopened
from .run import Fall, Run, Stop
from .walks import LAST_BITS

_STANDSTILL, _OF_A_BOUND, _ON_ROUGH_INTEGRALS, _AFTER_NEWTON = 50, 20, 8, 4  # iterations
_DOUBT = 10  # a grid can err by so many times its own estimate, where the integrand is steep
_SLIGHT = 1e-6  # a fall of F by rounding that leaves it as good as at its maximum
_TRIALS = 4  # repeats of a step that fell
_MARGIN = 10  # a multiple of the scatter of their gains
_TRIAL_STEPS, _TRIAL_TOL = 30, 3e-4  # from a random step, to see whether it leaves a saddle


class Care(IntEnum):
    """What a run does before it says that it has converged. Each includes those before it."""

    TRIAL = auto()  # nothing: it stops at any small step
    NEWTON = auto()  # Newton's method takes over where EM is slow
    EDGES = auto()  # it confirms that F does not rise along a crawl or an idle entry
    SADDLES = auto()  # it confirms that a random step leads nowhere better


def em(run: Run, maximise: Maximiser, options: Options, care: Care) -> Iterator[None]:
    """Alternate M-steps and E-steps. Yields after each iteration, and at last sets `run.stop`."""
    engine, maximise = run.estimate.problem.engine, maximise.fresh()
    tol, lenient = engine.tol if options.tol is None else options.tol, options.tol is None
    first = InitialState(run.estimate.problem, maximise)
    takeover = Takeover(run.estimate, maximise, first, lenient)
    helpers: list[Accelerator] = []  # the first accepted proposal is the step
    if options.accelerate and tol and care is not Care.TRIAL:
        helpers.append(takeover)
    if options.method == "gradient":
        helpers.append(LikelihoodAscent(run.estimate, maximise))
    if options.accelerate and tol:
        helpers += [Anderson(first.others, first.refit), first]
    follow = partial(_follow, maximise, options) if care is Care.SADDLES else None
    run.stop, stalled = Stop.INTERRUPT, False
    while True:
        step = Step(run.n_iter, run.estimate, maximise, tol, options.accelerate)
        following, last = None, run.n_iter >= options.max_iter
        if tol and (last or not any(helper.leads for helper in helpers)):
            # Where it is stuck, every further step would be this one again.
            run.moves, stuck = step.distances, step.current.is_exact and step.moves_nothing
            enough = 100 * tol if lenient and stuck else tol
            stalled |= lenient and _stands_still(run, takeover)
            if stalled or max(run.estimate.unsettled, step.length) <= enough:
                if care >= Care.EDGES:
                    following = better_point(run, step, takeover, follow, stalled)
                if following is None or not options.accelerate:
                    may_move = options.accelerate and not last
                    if may_move and (end := onto_floors(run, step, takeover)):
                        run.accept(end)
                    run.stop = Stop.CONVERGED if following is None else Stop.CRAWL
                    return
                takeover.restart()
            elif stuck:
                run.stop = Stop.STUCK
                return
        if last:
            run.stop = Stop.MAX_ITER
            return
        run.fall = None
        following = following or _accelerated(step, helpers)
        following = following or _plain(run, step)
        stalled = following is None and lenient and _fell_slightly(run)
        if run.stop is Stop.ROUNDING and not stalled and takeover in helpers:
            following = reopened(step, takeover)
        if following is not None:
            run.stop = Stop.INTERRUPT
            run.accept(following)
            yield
        elif stalled:
            run.stop, helpers = Stop.INTERRUPT, [h for h in helpers if not h.leads]
        else:
            if not tol and run.stop in (Stop.ROUNDING, Stop.FLOOR):  # the rest would repeat this
                run.history += run.history[-1:] * (options.max_iter - run.n_iter)
            return


def _follow(maximise: Maximiser, options: Options, start: Estimate, goal: float) -> Estimate:
    """Where a few iterations lead from a point. Under a costly q they end once `goal` is remote."""
    trial = Run(start, lambda estimate, fully: {})
    tol = max(options.tol or 0, _TRIAL_TOL)
    options = replace(options, method="em", max_iter=_TRIAL_STEPS, tol=tol, accelerate=True)
    for _ in em(trial, maximise, options, Care.TRIAL):
        if trial.n_iter > 3 and (start.error or not start.is_exact):
            earlier, before, now = trial.assured[-4], trial.assured[-3], trial.assured[-1]
            is_slowing = now - before < 2 * (before - earlier)
            if is_slowing and now + (now - before) * (_TRIAL_STEPS - trial.n_iter) < goal:
                break
    return trial.estimate


def _fell_slightly(run: Run) -> bool:
    return run.stop in (Stop.ROUNDING, Stop.FLOOR) and bool(run.fall and run.fall.size < _SLIGHT)


def _stands_still(run: Run, takeover: Takeover) -> bool:
    """As F does at the edge of a domain. The default tolerance then gives way."""
    small = takeover.negligible(run.estimate)
    iterations = _AFTER_NEWTON if takeover.is_at_top(run.estimate) else _STANDSTILL
    if not run.estimate.is_exact:  # of many entries, some always creep. F is only a bound anyway
        count = sum(map(np.size, run.estimate.params.values()))
        small += min(1e-10 * count**2, 1e-7 * count)
        iterations = min(iterations, _OF_A_BOUND)
    if run.estimate.error > ROUGH:
        iterations = min(iterations, _ON_ROUGH_INTEGRALS)
    if len(run.assured) <= iterations:
        return False
    first, middle, last = (run.history[-1 - iterations * n // 2]["free_energy"] for n in (2, 1, 0))
    is_closing_in = (
        _SLIGHT < last - middle < (middle - first) / 10
    )  # a few more steps close the gap
    return not is_closing_in and run.assured[-1] - run.assured[-1 - iterations] < small


def _accelerated(step: Step, helpers: Sequence[Accelerator]) -> Estimate | None:
    """The first proposal at which F is no lower."""
    least = step.current.free_energy - 1e-14 * (1 + abs(step.current.free_energy))
    for helper in helpers:
        if (proposal := helper.propose(step)) is not None:
            helper.judge(accepted := proposal.free_energy >= least)
            if accepted:
                return proposal
            del proposal  # a variational state can be the largest thing in memory
    return None


def _plain(run: Run, step: Step) -> Estimate | None:
    """The EM step. It cannot lower F, so if it does, the run ends and records why."""
    params, before = step.plain.params, step.current.free_energy
    try:
        following = step.e_step(params)
    except Breakdown as error:
        run.stop, run.breakdown = Stop.BREAKDOWN, str(error)
        return None
    fall, problem = before - following.free_energy, following.problem
    integration = problem.engine.integration_error
    if following.is_exact:  # fixed draws are the same in each step, but a grid may change
        integration += _DOUBT * (step.current.error + following.error)
    if fall <= negligible(before) + step.plain.rounding + integration:
        return following
    del following
    run.fall = Fall(step.number + 1, fall, _rounding_error(step), integration)
    # The floor of a matrix moves with its own diagonal, so an M-step that it cuts short can lose.
    matrices = (p.name for p in problem.plan.learned if p.domain == "spd")
    if fall <= run.fall.rounding + integration:
        run.stop = Stop.ROUNDING
    elif any(step.maximise.floors.reached(name, params[name]).any() for name in matrices):
        run.stop = Stop.FLOOR
    else:
        run.stop = Stop.DEFECT
    return None


def _rounding_error(step: Step) -> float:
    """How far rounding alone can move F in this step.

    The step is repeated with noise in the last bits of parameters and statistics. An
    ill-conditioned one amplifies that noise as it does its own rounding errors, so its gain
    scatters. A wrong update loses the same amount each time.
    """
    blurred, gains = partial(_blurred, np.random.default_rng(0)), []
    try:
        for _ in range(_TRIALS):
            start = step.current
            if start.is_exact:
                start = start.moved(blurred(start.params))
            start = replace(start, values={**start.values, **blurred(start.total.measured.values)})
            trial = replace(step, current=start, maximise=step.maximise.fresh())
            gains.append(trial.e_step(blurred(trial.plain.params)).free_energy - start.free_energy)
    except (Breakdown, np.linalg.LinAlgError):
        return np.inf
    return _MARGIN * float(np.ptp(gains))


def _blurred(rng: np.random.Generator, arrays: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    noises = (rng.uniform(-LAST_BITS, LAST_BITS, np.shape(a)) for a in arrays.values())
    return {key: a + a * noise for (key, a), noise in zip(arrays.items(), noises, strict=True)}
