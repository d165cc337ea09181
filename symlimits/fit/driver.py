"""A whole fit: starts, runs, and the record of the best. Only the front turns it into warnings."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import SymlimitsError
from ..graph import Graph
from ..graph.sampling import as_generator
from . import setup
from .diagnostics import Breakdown, Diagnostic, Kind
from .initialise.beginning import beginning
from .loop import outcome
from .loop.em import em
from .loop.history import recorder
from .loop.progress import progress_bar
from .loop.run import Run, Stop
from .m_step.floors import Floors
from .m_step.maximiser import Maximiser
from .options import Options
from .parallel.threads import computing
from .problem import Estimate, Problem
from .results.fit import Fit, figures_of
from .results.origin import Origin


class Outcome(NamedTuple):
    """The best run. `held` has the fixed values, with NaN for the entries that were learned."""

    run: Run
    held: dict[str, np.ndarray]
    diagnostics: tuple[Diagnostic, ...]
    interrupted: bool

    def found(self, *kinds: Kind) -> bool:
        return any(diagnostic.kind in kinds for diagnostic in self.diagnostics)

    @property
    def converged(self) -> bool:
        doubted = self.found(Kind.NO_FINITE_MAXIMUM, Kind.UNCONFIRMED, Kind.DEFECT)
        return self.run.stop is Stop.CONVERGED and not doubted


def fit(
    origin: Origin, data: Any, dims: Any, init: Any, fixed: Any, options: Options, rng: Any
) -> Fit:
    with computing():
        best = optimise(origin.graph, data, dims, init, fixed, options, rng)
        estimate, history = best.run.estimate, best.run.history
        return Fit(
            origin,
            **figures_of(estimate),
            converged=best.converged,
            n_iter=best.run.n_iter,
            history={key: np.array([row[key] for row in history]) for key in history[0]},
            Q_stationary=history[-1].get("Q_stationary"),
            _fixed=best.held,
            _interior=not best.found(Kind.VARIANCE_FLOOR, Kind.NO_FINITE_MAXIMUM)
            and not _stopped_at_edge(origin, best, options),
            _diagnostics=best.diagnostics,
            _description=_description(estimate),
        )


def optimise(
    graph: Graph, data: Any, dims: Any, init: Any, fixed: Any, options: Options, rng: Any
) -> Outcome:
    """Call it while `computing`."""
    if graph.functions:
        raise SymlimitsError(
            f"The function {next(iter(graph.functions))!r} is unspecified, so fit cannot learn it. "
            "Train it elsewhere, and check the result with audit(..., functions=...)."
        )
    rng = as_generator(rng)
    setting, start, held = setup.for_fit(graph, data, dims, init, fixed)
    for name, update in setting.plan.updates.items():
        if update.gradient is None:
            raise SymlimitsError(f"{update._explanation} Give it in fixed={{{name!r}: ...}}.")
    problem = Problem(setting, options.posterior)
    if options.max_iter and options.posterior == "auto":
        problem.engine.economise(max(map(len, setting.summary.dataset.arrays.values())))
    floors = Floors(setting.graph, setting.summary, setting.constants, options.min_variance)
    maximiser = partial(Maximiser, setting.plan, setting.constants, held, floors)
    for name, value in held.items():
        start[name] = np.where(np.isnan(value), start.get(name, np.nan), value)
    run, found, interrupted = _best_run(problem, start, held, maximiser, options, rng)
    maximise, estimate = maximiser(), run.estimate
    if options.max_iter and options.tol != 0 and not interrupted:
        found += maximise.diagnose(estimate.values, estimate)
    if not any(diagnostic.kind is Kind.NO_FINITE_MAXIMUM for diagnostic in found):
        found = [*outcome.shortfall(run, options), *found]
    found += outcome.edges(estimate, maximise)
    return Outcome(run, held, tuple(found), interrupted)


def _best_run(
    problem: Problem,
    given: dict,
    held: dict,
    maximiser: Callable[[], Maximiser],
    options: Options,
    rng: Any,
) -> tuple[Run, list[Diagnostic], bool]:
    """Restarts are ranked by F. An interrupt ends them all, and keeps the best so far.

    Also gives what is known of the other runs, and whether there was an interrupt.
    """
    setting, maximise, best, run = problem.setting, maximiser(), None, None
    chosen = [name for name in setting.graph.params if np.isnan(given.get(name, np.nan)).any()]
    attempts = options.n_init if chosen or setting.graph.shared else 1
    found: list[Diagnostic] = []
    try:
        with progress_bar(options.progress) as tick:
            for attempt in range(attempts):
                params, shared = beginning(setting, given, maximise.floors, rng, attempt)
                params.update(
                    {name: maximise.allowed(name, params[name]) for name in maximise.bijectors}
                )
                try:
                    estimate = problem.e_step(params, None, None, shared)
                except Breakdown as error:
                    if best is None and attempt == attempts - 1:
                        raise _no_start(error, chosen) from None
                    continue
                run = Run(estimate, *recorder(held, estimate))
                del estimate  # a variational state can be the largest thing in memory
                for _ in em(run, maximiser, options):
                    tick(f"start {attempt + 1} of {attempts}", run)
                if run.stop is Stop.DEFECT and not found:
                    found.append(outcome.defect(run))
                best = _better(best, run)
    except KeyboardInterrupt:
        if run is None:
            raise
        best = _better(best, run)
        if best.stop is not Stop.INTERRUPT:
            found.append(Diagnostic(Kind.OTHER, "The restarts were interrupted."))
        return best, found, True
    assert best is not None
    return best, found, False


def _no_start(error: Breakdown, chosen: list[str]) -> Breakdown:
    """`chosen` has the parameters whose start was ours."""
    if not chosen:
        return error
    return Breakdown(
        f"The fit could not start from the values that it chose for {', '.join(chosen)}. Give "
        f"others in init=, or try more starts with n_init=. {error}"
    )


def _better(best: Run | None, run: Run) -> Run:
    return run if best is None or run.estimate.free_energy > best.estimate.free_energy else best


def _description(estimate: Estimate) -> str:
    error = f" F rests on numeric integrals, and its error is about {estimate.error:.1e}."
    return (estimate.problem.engine.description + error * (estimate.error > 1e-8)).strip()


def _stopped_at_edge(origin: Origin, best: Outcome, options: Options) -> bool:
    """Whether it has converged with a gap that is proved zero at all interior points."""
    engine, figures = best.run.estimate.problem.engine, best.run.estimate.figures
    allowed = 1e-3 + 1e3 * (options.tol or engine.tol) * (1 + abs(figures["Q"]))
    if not best.converged or abs(figures["Q"] - figures["Q_bar"]) <= allowed:
        return False
    kind = engine.request if engine.posterior == "structured" else engine.posterior
    dims = best.run.estimate.problem.setting.constants
    return origin.gap(fixed=best.held, posterior=kind, dims=dims).total._proof is not None
