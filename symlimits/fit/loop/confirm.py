"""`converged` is a claim about F, so first each way in which a small step misleads is tried.

| the step is small, because | what finds the way on |
|---|---|
| EM contracts at a rate near 1 | a leap along its steps |
| a variance is near 0, or a function has saturated | a scan of each idle entry over decades |
| a mode has grown up beyond a quadrature's grid | an E-step that looks for all modes anew |
| such a variance holds other parameters still | Newton's method on F |
| the run sits on a saddle | a random step, followed for some iterations |
"""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..accelerators.base import ROUGH, Step, negligible
from ..accelerators.likelihood_ascent import Takeover
from ..diagnostics import Breakdown
from ..expectations.posterior import SharedQ
from ..initialise.plain import scattered
from ..problem import Estimate
from .edges import Ends, collapsed, follow_ridge, scan
from .run import Run
from .walks import GEOMETRIC, LAST_BITS, Surroundings

_SLOW = 1e-3  # of 1 - ρ. At a faster rate the maximum is within a thousand steps
_NUDGE = 0.3  # in natural units
_MARGINS = 30.0 ** np.arange(5)  # multiples of a floor
_REOPENED = 1e5  # the multiple of its floor at which a matrix no longer blurs any gradient
_ZERO = -680  # a logarithm below this stands for a probability of 0, which must stay one

Follower = Callable[[Estimate, float], Estimate]  # from a point and a goal for F, to where EM leads


def better_point(
    run: Run, step: Step, takeover: Takeover, follow: Follower | None, stalled: bool
) -> Estimate | None:
    """A clearly better point than the run's. Without one, `run.ends` says where F holds up.

    Without `follow`, saddles are ruled out. A `stalled` run has not taken a small step at all.
    """
    if not step.maximise.bijectors and step.current.shared is None:
        return None
    with suppress(Breakdown, np.linalg.LinAlgError):
        around, run.ends = Surroundings(step, takeover), Ends()
        return _other_mode(around) or _leap(around) or _after_a_nudge(run, around, follow, stalled)
    return None


def _other_mode(around: Surroundings) -> Estimate | None:
    """The E-step on new grids, if the run's own have missed a mode."""
    if not ((current := around.step.current).is_exact and current.error):
        return None
    fresh = current.problem.e_step(current.params, None, None, current.shared)
    least = around.level + around.noise + 10 * (fresh.error + current.error)
    return fresh if fresh.free_energy > least else None


def _leap(around: Surroundings) -> Estimate | None:
    """A clearly better point along the run's last steps, or None at a maximum.

    Where EM contracts at the rate ρ, its fixed point is 1 / (1 - ρ) steps away. Near a variance or
    a probability of 0 that rate is all but 1, and near a saddle it is above 1. Two successive steps
    show the rate, and F itself has the last word.
    """
    if around.step.length <= LAST_BITS or around.step.moves_nothing:
        return None
    # Together they follow a ridge. Alone, none is held back by the noise in another.
    alone = list(_crawling(around))
    directions = [np.sum(alone, 0), *alone] if len(alone) > 1 else alone
    return next(filter(None, (around.walk(d, GEOMETRIC).better for d in directions)), None)


def _crawling(around: Surroundings) -> Iterator[np.ndarray]:
    """For each parameter, the steps of those entries whose next step is no shorter."""
    step, coordinates = around.step, around.coordinates
    second = replace(step, current=step.e_step(step.plain.params))
    points = step.current.params, step.plain.params, second.plain.params
    x = np.array([coordinates.encode(point) for point in points])
    before, after = (coordinates.scales(point, step.curvatures) for point in points[:2])
    first, then = np.diff(x, axis=0)
    noise = LAST_BITS * np.maximum(np.abs(x[0]), 1 / around.units)
    # A probability on its way to 0 takes equal steps in its logarithm, yet it has arrived.
    clear = (np.abs(first) > 2 * noise) & (after >= (1 - _SLOW) * before)
    steady = np.abs(then - first) <= _SLOW * np.abs(first) + noise
    for name in coordinates.bijectors:
        own = clear & coordinates.joined(name == other for other in coordinates.bijectors)
        growing = (own * before**2 * first) @ (then - first) > 0
        if (chosen := own & (steady | growing)).any():
            yield chosen * then


def _after_a_nudge(
    run: Run, around: Surroundings, follow: Follower | None, stalled: bool
) -> Estimate | None:
    """A random step shows which entries are idle, and whether the run sits on a saddle."""
    step, takeover, rng = around.step, around.takeover, np.random.default_rng(0)
    if follow is None and step.maximise.checks_itself(step.current):
        return None
    if collapsed(step.current, step.maximise):  # F has no bound, and the fit will say so
        return None
    # Where a function has saturated, the natural unit dwarfs the value, and only outwards is safe.
    dwarfed = (np.abs(around.centre * around.units) < 1e-3) & (around.centre != 0)
    signs = np.where(dwarfed, np.sign(around.centre), rng.choice([-1, 1], len(dwarfed)))
    noise = rng.uniform(0.5, 1, len(signs)) * signs
    at_zero = around.coordinates.logarithmic & (around.centre < _ZERO)
    move = _NUDGE * noise / around.units * ~at_zero
    nudged = next(filter(None, (around.at(move * shrink) for shrink in (1, 0.1, 0.01))), None)
    if nudged and (better := scan(around, nudged, run.ends)):
        return better
    # A singular matrix may have to open before it can turn, even where Newton's method ended.
    singular = np.any(run.ends.move * around.of_domain("spd"))
    held_still = run.ends.frozen or np.any(run.ends.move) or stalled
    if singular or (held_still and not takeover.is_at_top(step.current)):
        lifted = around.at(run.ends.lift) if np.any(run.ends.lift) else None
        least = around.level + around.noise + around.clear_gain
        if top := _top_above(least, takeover, lifted or step.current):
            return top
    if follow and nudged:
        least = around.level + 100 * negligible(around.level) + around.clear_gain + around.noise
        end = follow(_with_shared_nudged(nudged, rng), least + step.current.error)
        if end.free_energy > least + 2 * end.error and not collapsed(end, step.maximise):
            return end
    follow_ridge(around, run.trail, run.ends)
    return None


def _with_shared_nudged(estimate: Estimate, rng: np.random.Generator) -> Estimate:
    """The q of shared latents can sit on a saddle too, so it starts again from near its means."""
    problem, start = estimate.problem, {}
    if estimate.is_exact or estimate.shared is None:
        return estimate
    for name, marginal in estimate.shared_marginals().items():
        node = problem.plan.graph.nodes[name]
        if marginal.probs is not None:
            start[node.key] = marginal.probs[None]
            continue
        noise, width = rng.standard_normal(marginal.mean.shape), np.sqrt(marginal.var) / _NUDGE
        start[node.key] = marginal.mean[None]
        if node.domain not in ("spd", "count"):
            start[node.key] = scattered(node.domain, marginal.mean, _NUDGE * noise, width)[None]
    return problem.e_step(estimate.params, None, None, SharedQ(start=start))


def reopened(step: Step, takeover: Takeover) -> Estimate | None:
    """A clearly better point for a run that rounding has stopped beside a singular matrix.

    Newton's method can narrow a matrix faster than the other parameters settle, until their
    gradients are lost. So it climbs once more, with the matrices some way above their floors.
    """
    here, floors = step.current, step.maximise.floors
    matrices = filter(floors.is_matrix, step.maximise.bijectors)
    wider = {name: floors.raised(name, here.params[name], _REOPENED) for name in matrices}
    is_blurred = here.rounding > negligible(here.free_energy)
    start = step.attempt(here.params | wider) if is_blurred else None
    return start and _top_above(here.free_energy + here.rounding, takeover, start)


def _top_above(least: float, takeover: Takeover, start: Estimate) -> Estimate | None:
    """Where Newton's method on F ends, if F is above `least` there."""
    ends = deque(takeover.ascent(start), maxlen=1)
    return next((top for top in ends if top.free_energy > least), None)


def onto_floors(run: Run, step: Step, takeover: Takeover) -> Estimate | None:
    """The point with each variance whose best value is 0 at its floor, unless F is lower there.

    Where rounding blurs F at the floor, a point some way above it will do.
    """
    if not np.any(run.ends.move):
        return None
    params, level = Surroundings(step, takeover).params(run.ends.move), step.current.free_energy
    slack = negligible(level)

    def above_floors(margin: float) -> Estimate | None:
        floors = step.maximise.floors
        return step.attempt({n: floors.raised(n, value, margin) for n, value in params.items()})

    for margin in _MARGINS:
        found, again = above_floors(margin), above_floors(1.0001 * margin)
        blur = abs(found.free_energy - again.free_energy) if found and again else np.inf
        is_clear = found and blur < 10 * slack and found.rounding < ROUGH  # two may agree by chance
        if found and is_clear and found.free_energy > level - slack:
            return found
    return None
