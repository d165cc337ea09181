"""A whole fit: starts, runs, and the record of the best. Only the front turns it into warnings."""

from typing import Any, NamedTuple

import numpy as np

from ..errors import SymlimitsError
from ..graph import Graph
from ..graph.sampling import as_generator
from . import setup
from .diagnostics import Diagnostic, Kind
from .loop import outcome
from .loop.restarts import Restarts
from .loop.run import Run, Stop
from .options import Options
from .parallel.threads import computing
from .problem import Estimate
from .results.fit import Fit, FittedNetwork, figures_of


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
    network: FittedNetwork, data: Any, dims: Any, init: Any, fixed: Any, options: Options, rng: Any
) -> Fit:
    with computing():
        best = optimise(network._graph, data, dims, init, fixed, options, rng)
        estimate, history = best.run.estimate, best.run.history
        history[-1] = best.run.record(estimate, True)
        interior = not best.found(Kind.VARIANCE_FLOOR, Kind.NO_FINITE_MAXIMUM)
        stationary = history[-1].get("Q_stationary")
        if not interior or (stationary is not None and _differs(best, options, stationary)):
            stationary = None
        return Fit(
            network,
            **figures_of(estimate),
            converged=best.converged,
            n_iter=best.run.n_iter,
            history={k: np.array([row.get(k, np.nan) for row in history]) for k in history[-1]},
            Q_stationary=stationary,
            _fixed=best.held,
            _interior=interior and not _stopped_at_edge(network, best, options),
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
    setting, given, held = setup.for_fit(graph, data, dims, init, fixed)
    for name, update in setting.plan.updates.items():
        if update.gradient is None:
            raise SymlimitsError(f"{update._explanation} Give it in fixed={{{name!r}: ...}}.")
    starts = Restarts(setting, given, held, options, as_generator(rng))
    run, found, interrupted = starts.best_run()
    maximise, estimate = starts.maximise, run.estimate
    if options.max_iter and options.tol != 0 and not interrupted:
        found += maximise.diagnose(estimate.values, estimate)
    if not any(diagnostic.kind is Kind.NO_FINITE_MAXIMUM for diagnostic in found):
        found = [*outcome.shortfall(run, maximise, options), *found]
    found += outcome.edges(run, maximise)
    return Outcome(run, held, tuple(found), interrupted)


def _description(estimate: Estimate) -> str:
    error = f" F rests on numeric integrals, and its error is about {estimate.error:.1e}."
    return (estimate.problem.engine.description + (error if estimate.error > 1e-8 else "")).strip()


def _differs(best: Outcome, options: Options, limit: float) -> bool:
    """Whether the fit has converged, and its Q is clearly not this limit."""
    engine, Q = best.run.estimate.problem.engine, best.run.estimate.figures["Q"]
    allowed = 1e-3 + 1e3 * (options.tol or engine.tol) * (1 + abs(Q))
    return best.converged and abs(Q - limit) > allowed


def _stopped_at_edge(network: FittedNetwork, best: Outcome, options: Options) -> bool:
    """Whether it has converged with a gap that is proved zero at all interior points."""
    engine = best.run.estimate.problem.engine
    if not _differs(best, options, best.run.estimate.figures["Q_bar"]):
        return False
    kind = engine.request if engine.posterior == "structured" else engine.posterior
    dims = best.run.estimate.problem.setting.constants
    return network._gap(fixed=best.held, posterior=kind, dims=dims).total._proof is not None
