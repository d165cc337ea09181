"""What there is to say of a run: why it stopped short, and what it found at an edge."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...expressions import Scope
from ..diagnostics import Diagnostic, Kind, entries
from ..m_step.degeneracy import no_finite_maximum
from ..m_step.maximiser import Maximiser
from ..options import Options
from ..problem import Estimate
from .edges import at_floor, collapsed
from .run import Run, Stop

_INEXACT = 1e-4  # nats per data point
_ADVICE = {
    Stop.MAX_ITER: "Raise max_iter, or go on with init=fit.params.",
    Stop.INTERRUPT: "It was interrupted. Go on with init=fit.params.",
    Stop.CRAWL: "F is higher nearby, but EM crawls or sits on a saddle. Use accelerate=True, or "
    "another start.",
    Stop.STUCK: "The M-step finds no better values from there. Try another start, or a larger tol.",
    Stop.FLOOR: "A variance is at its floor, and EM cannot go on from there.",
}
_FLOORS = {
    Scope.NEXT: ", where Q̄ diverges: the chain moves without noise, at least in some direction.",
    Scope.FIRST: ", where Q̄ diverges. Each sequence has only one first step, and these are too few "
    "or too alike to show its spread. Give it in fixed={{{name!r}: ...}}, or fit more sequences.",
}
_BOUNDED = (
    ": the data is fitted best without that variation, or without it in some direction. This is an "
    "ordinary maximum, at the edge of the domain, but Q̄ diverges there."
)
_UNBOUNDED = (
    ". The likelihood grows without bound there: look for constant or dependent columns, "
    "a collapsed component, or too many latents."
)


def defect(run: Run) -> Diagnostic:
    assert run.fall is not None
    engine = run.estimate.problem.engine
    stated = run.fall.integration
    integration = f" and numeric integration {stated:.1e}" if stated else ""
    return Diagnostic(
        Kind.DEFECT,
        f"EM step {run.fall.iteration} lowered F by {run.fall.size:.1e}, of which rounding can "
        f"explain {run.fall.rounding:.1e}{integration}. That is a defect in symlimits, in the "
        f"M-step or in the E-step of the {engine.name} engine. The run ended before that step. "
        "Do not rely on this fit, and please report the network.",
    )


def shortfall(run: Run, maximise: Maximiser, options: Options) -> Iterator[Diagnostic]:
    """Why the run has not converged, unless that was asked for or is a defect."""
    if run.stop is Stop.CONVERGED:
        far, learned = maximise.floors.run_off(run.estimate.params), maximise.bijectors
        run_off = {name: far[name] & learned[name].free for name in far if name in learned}
        yield from no_finite_maximum(run.ends.infinite) or no_finite_maximum(run_off)
    if run.stop in (Stop.CONVERGED, Stop.DEFECT) or (run.stop, options.tol) == (Stop.MAX_ITER, 0):
        return
    why = _ADVICE.get(run.stop, run.breakdown)
    if run.fall and run.stop is Stop.ROUNDING:
        why = (
            "Rounding errors have grown larger than the gain of a step: F would have fallen by "
            f"{run.fall.size:.1e}, and noise in the last bits moves it as much."
        )
    if run.fall and options.tol == 0:
        what = f"Nothing changed after {run.fall.iteration - 1} iterations"
    else:
        moves = {**run.moves, "the posterior": run.estimate.unsettled}
        name = max(moves, key=moves.__getitem__)
        moving = f": {name} still moves by {moves[name]:.1e} a step" if moves[name] else ""
        what = f"The fit stopped after {run.n_iter} iterations, short of convergence{moving}"
    yield Diagnostic(Kind.NOT_CONVERGED, f"{what}. {why}")


def edges(run: Run, maximise: Maximiser) -> Iterator[Diagnostic]:
    """What no data informs, variances at their floor, empty states, and a poor quadrature."""
    estimate = run.estimate
    setting, uninformed, unbounded = estimate.problem.setting, [], collapsed(estimate, maximise)
    for name, columns in setting.summary.unseen.items():
        if np.any(columns):
            which = entries(name, np.asarray(columns))
            yield Diagnostic(Kind.NEVER_SEEN, f"{which} is always missing: no data informs it.")
    for parameter in setting.plan.learned:
        name = parameter.name
        factors = setting.graph.using(parameter) + setting.graph.priors_on(parameter)
        scope, *others = {factor.scope for factor in factors}
        reached = at_floor(estimate, maximise, name) | run.ends.floors.get(name, False)
        if not others and scope is Scope.NEXT and not estimate.counts[scope]:
            uninformed.append(name)
        elif name in unbounded and not reached.any():
            what = f"{entries(name, unbounded[name])} has narrowed a density to the last digits"
            yield Diagnostic(Kind.NO_FINITE_MAXIMUM, what + _UNBOUNDED)
        elif reached.any():
            why = _UNBOUNDED if name in unbounded else _BOUNDED
            why = why if others else _FLOORS.get(scope, why).format(name=name)
            what = f"{entries(name, reached)} reached the variance floor (min_variance)"
            yield Diagnostic(Kind.VARIANCE_FLOOR, what + why)
    if uninformed:
        yield Diagnostic(
            Kind.NEVER_SEEN,
            f"Every sequence has length 1, so no data informs {', '.join(uninformed)}. One long "
            "sequence is laid out as (T, ...), and several as (N, T, ...).",
        )
    yield from _empty_states(estimate)
    if estimate.is_exact and estimate.error > _INEXACT:
        yield Diagnostic(
            Kind.OTHER,
            f"Quadrature left an error of about {estimate.error:.1e} nats per data point in the "
            'log-likelihood, so the estimates are not exact either. posterior="exact" allows '
            'finer grids than "auto" does.',
        )


def _empty_states(estimate: Estimate) -> Iterator[Diagnostic]:
    """Variables of the data that have the same states may index one parameter, so they pool."""
    graph = estimate.problem.plan.graph
    occupied: dict[Any, Any] = {}
    names: dict[Any, dict[str, None]] = {}
    for statistic in estimate.problem.moments.statistics:
        chosen, *others = [v for v in statistic.weight.free_symbols if v.random] or [None]
        if chosen is None or others or statistic.features or chosen.states is None:
            continue
        variable = graph.nodes.get(chosen.name, chosen)  # a previous step counts for its chain
        if statistic.axes != chosen.axes or not (graph.using(variable) or graph.using(chosen)):
            continue
        points = estimate.values[statistic.key] * estimate.counts[statistic.scope]
        key = variable if variable in graph.latents else variable.states
        occupied[key] = occupied.get(key, 0) + points.reshape(-1, points.shape[-1]).sum(0)
        kind = "node" if variable.name in graph.nodes else "input"
        names.setdefault(key, {})[f"{kind} {variable.name!r}"] = None
    for key, points in occupied.items():
        if (empty := np.flatnonzero(points < 1e-6)).size:
            yield Diagnostic(
                Kind.EMPTY_STATE,
                f"State {', '.join(map(str, empty))} of {' and '.join(names[key])} is empty: no "
                "data is in it, so its parameters mean nothing. Use fewer states, or another "
                "start.",
            )
