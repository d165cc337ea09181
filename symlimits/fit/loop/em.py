"""The one loop that drives every engine."""

from collections.abc import Callable, Iterator, Sequence

from ..accelerators.base import Accelerator, Step
from ..accelerators.registry import accelerators
from ..diagnostics import Breakdown
from ..m_step.maximiser import Maximiser
from ..options import Options
from ..problem import Estimate
from .crawl import leap
from .rounding import negligible, rounding_error
from .run import Fall, Run, Stop
from .saddle import off_a_saddle

_STANDSTILL = 50  # iterations
_DOUBT = 10  # a grid can err by so many times its own estimate, where the integrand is steep


def em(run: Run, maximiser: Callable[[], Maximiser], options: Options) -> Iterator[None]:
    """Alternate M-steps and E-steps. Yields after each iteration, and at last sets `run.stop`."""
    engine, maximise = run.estimate.problem.engine, maximiser()
    tol = engine.tol if options.tol is None else options.tol
    helpers = accelerators(run.estimate, maximise, options, tol)
    while True:
        step = Step(run.n_iter, run.estimate, maximise, tol, options.accelerate)
        following, last = None, run.n_iter == options.max_iter
        if tol and (last or not any(helper.leads for helper in helpers)):
            run.moves, stuck = step.distances, _is_stuck(step)
            enough = 100 * tol if options.tol is None and (stuck or _stands_still(run)) else tol
            if max(run.estimate.unsettled, step.length) <= enough:
                following = leap(step, enough) or off_a_saddle(step)
                if following is None or not options.accelerate:
                    run.stop = Stop.CONVERGED if following is None else Stop.CRAWL
                    return
            elif stuck:
                run.stop = Stop.STUCK
                return
        if last or any(run.n_iter >= helper.deadline for helper in helpers):
            run.stop = Stop.MAX_ITER if last else Stop.FLOOR
            return
        following = following or _accelerated(step, helpers) or _plain(run, step, maximiser)
        if following is None:
            if not tol and run.stop in (Stop.ROUNDING, Stop.FLOOR):  # the rest would repeat this
                run.history += run.history[-1:] * (options.max_iter - run.n_iter)
            return
        run.accept(following)
        yield


def _is_stuck(step: Step) -> bool:
    """Whether every further step would be this one again."""
    return step.current.is_exact and step.moves_nothing


def _stands_still(run: Run) -> bool:
    """As F does at the edge of a domain. The default tolerance then gives way."""
    if run.n_iter < _STANDSTILL:
        return False
    now, before = (run.history[n]["free_energy"] for n in (-1, -1 - _STANDSTILL))
    return now - before < negligible(now)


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


def _plain(run: Run, step: Step, maximiser: Callable[[], Maximiser]) -> Estimate | None:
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
    run.fall = Fall(step.number + 1, fall, rounding_error(step, maximiser), integration)
    # The floor of a matrix moves with its own diagonal, so an M-step that it cuts short can lose.
    matrices = (p.name for p in problem.plan.learned if p.domain == "spd")
    if fall <= run.fall.rounding + integration:
        run.stop = Stop.ROUNDING
    elif any(step.maximise.floors.reached(name, params[name]).any() for name in matrices):
        run.stop = Stop.FLOOR
    else:
        run.stop = Stop.DEFECT
    return None
