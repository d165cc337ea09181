"""A whole fit: starts, runs, and the report on the best."""

import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from ..errors import ConvergenceWarning, SymlimitsError
from ..expressions import Scope
from ..graph import Graph
from ..graph.sampling import as_generator
from . import setup
from .ascent import gradient_ascent
from .degenerate_noise import em_past_degenerate_noise
from .diagnostics import entries
from .engines.base import Setting
from .initialise.parameters import starting_values
from .loop import Run, progress_bar
from .m_step.floors import Floors
from .m_step.maximiser import Maximiser
from .options import Options
from .parallel.threads import computing
from .problem import Breakdown, Problem
from .results.fit import Fit, figures_of

_METHODS = {"em": em_past_degenerate_noise, "gradient": gradient_ascent}


def fit(
    network: Any, data: Any, dims: Any, init: Any, fixed: Any, options: Options, rng: Any
) -> Fit:
    graph: Graph = network._graph
    if graph.functions:
        raise SymlimitsError(
            f"The function {next(iter(graph.functions))!r} is unspecified, so fit cannot learn it. "
            "Train it elsewhere, and check the result with audit(..., functions=...)."
        )
    rng = as_generator(rng)
    with computing():
        setting, start, held = setup.for_fit(graph, data, dims, init, fixed)
        for name, update in setting.plan.updates.items():
            if update.gradient is None:
                raise SymlimitsError(f"{update._explanation} Give it in fixed={{{name!r}: ...}}.")
        problem = Problem(setting, options.posterior)
        floors = Floors(setting.graph, setting.summary, setting.constants, options.min_variance)
        for name, value in held.items():
            start[name] = np.where(np.isnan(value), start.get(name, np.nan), value)
        run = _best_run(problem, start, held, floors, options, rng)
        edges = list(_edges(setting, run, held, floors))
        notes = [*_shortfalls(run, options), *edges]
        result = Fit(
            network,
            **figures_of(run.estimate),
            converged=run.stop == "converged",
            n_iter=len(run.history) - 1,
            history={key: np.array([row[key] for row in run.history]) for key in run.history[0]},
            _fixed=held,
            _interior=not any("floor" in edge for edge in edges)
            and not _stopped_at_edge(network, run, held, options),
            _notes=tuple(notes),
            _columns=setting.summary.dataset.columns,
        )
    for note in notes:
        warnings.warn(note, ConvergenceWarning, stacklevel=3)
    return result


def _best_run(
    problem: Problem, given: dict, held: dict, floors: Floors, options: Options, rng: Any
) -> Run:
    """Restarts are ranked by F. An interrupt ends them all, and keeps the best so far."""
    setting, best, run = problem.setting, None, None
    tol = problem.engine.tol if options.tol is None else options.tol
    complete = given.keys() == setting.graph.params.keys()
    attempts = (
        1 if complete and not any(np.isnan(v).any() for v in given.values()) else options.n_init
    )
    try:
        with progress_bar(options.progress) as tick:
            for attempt in range(attempts):
                maximise = Maximiser(setting.plan, setting.constants, held, floors)
                params = starting_values(setting, given, floors, rng, attempt)
                params.update(
                    {name: maximise.allowed(name, params[name]) for name in maximise.bijectors}
                )
                try:
                    estimate = problem.e_step(params)
                except Breakdown:
                    if best is None and attempt == attempts - 1:
                        raise
                    continue
                run = Run(estimate, [estimate.figures])
                del estimate  # a variational state can be the largest thing in memory
                for _ in _METHODS[options.method](run, maximise, options, tol):
                    tick(f"start {attempt + 1} of {attempts}", run)
                best = _better(best, run)
    except KeyboardInterrupt:
        if run is None:
            raise
        best = _better(best, run)
        if best.stop == "converged":
            warnings.warn("The restarts were interrupted.", ConvergenceWarning, stacklevel=4)
    assert best is not None
    return best


def _better(best: Run | None, run: Run) -> Run:
    return run if best is None or run.estimate.free_energy > best.estimate.free_energy else best


def _shortfalls(run: Run, options: Options) -> Iterator[str]:
    if run.stalled:
        yield "Rounding errors outgrew the gain of a step, so the last iterations changed nothing."
    if run.stop == "converged" or (run.stop == "max_iter" and options.tol == 0):
        return
    steps = len(run.history) - 1
    why = {
        "max_iter": "Raise max_iter, or go on with init=fit.params.",
        "interrupt": "It was interrupted. Go on with init=fit.params.",
        "rounding": "Rounding errors have grown larger than the gain of a step.",
    }.get(run.stop, run.stop)
    moves = {**run.moves, "the posterior": run.estimate.unsettled}
    name = max(moves, key=moves.__getitem__)
    moving = f": {name} still moves by {moves[name]:.1e} a step" if moves[name] else ""
    yield f"The fit stopped after {steps} iterations, short of convergence{moving}. {why}"


def _stopped_at_edge(network: Any, run: Run, held: dict, options: Options) -> bool:
    """Whether it has converged with a gap that is proved zero at all interior points."""
    engine, figures = run.estimate.problem.engine, run.estimate.figures
    allowed = 1e-3 + 1e3 * (options.tol or engine.tol) * (1 + abs(figures["Q"]))
    if run.stop != "converged" or abs(figures["Q"] - figures["Q_bar"]) <= allowed:
        return False
    return network.gap(fixed=held, posterior=engine.posterior).total._proof is not None


def _edges(setting: Setting, run: Run, held: dict, floors: Floors) -> Iterator[str]:
    """Variances at their floor, states that no data point is in, and columns with no data."""
    for name, columns in setting.summary.unseen.items():
        if np.any(columns):
            yield f"{entries(name, np.asarray(columns))} is always missing: no data informs it."
    estimate = run.estimate
    for parameter in setting.plan.learned:
        name = parameter.name
        reached = floors.reached(name, estimate.params[name])
        if name in held and parameter.domain != "spd":
            reached = reached & np.isnan(held[name])
        scopes = {factor.scope for factor in setting.graph.using(parameter)}
        if reached.any() and scopes == {Scope.NEXT}:
            yield (
                f"{entries(name, reached)} reached the variance floor (min_variance), where Q̄ "
                "diverges: the chain moves without noise, at least in some direction."
            )
        elif reached.any() and scopes == {Scope.FIRST}:
            yield (
                f"{name} reached the variance floor (min_variance), where Q̄ diverges. Each "
                "sequence has only one first step, and these are too few or too alike to show "
                f"its spread. Give it in fixed={{{name!r}: ...}}, or fit more sequences."
            )
        elif reached.any():
            yield (
                f"{entries(name, reached)} reached the variance floor (min_variance). The "
                "likelihood grows without bound there: look for constant or dependent columns, "
                "a collapsed component, or too many latents."
            )
    occupied: dict[str, Any] = {}
    for statistic in setting.plan.moments.statistics:
        nodes = [v for v in statistic.weight.free_symbols if v.random]
        if not statistic.features and len(nodes) == 1 and nodes[0].states is not None:
            points = estimate.values[statistic.key] * estimate.counts[statistic.scope]
            occupied[nodes[0].name] = occupied.get(nodes[0].name, 0) + points
    for name, points in occupied.items():
        if (empty := np.flatnonzero(points < 1e-6)).size:
            yield (
                f"State {', '.join(map(str, empty))} of node {name!r} is empty: no data is in it, "
                "so its parameters mean nothing. Use fewer states, or another start."
            )
