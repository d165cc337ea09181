"""Entries that EM does not move, and ridges that it follows without end.

In a logarithm every gradient vanishes at 0, and so does any gradient in a function that has
saturated. A small step proves nothing there, so F itself is scanned over decades. It may rise
again. If it holds up to the end of a line, the maximum lies there: at an edge, or at infinity.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import Param
from ...expressions.symbols import DISCRETE_DOMAINS
from ...graph import Graph
from ..engines.base import StepHints
from ..m_step.maximiser import Maximiser
from ..m_step.smoothing import kinks_in
from ..problem import Estimate
from .walks import DECADES, Surroundings

Masks = dict[str, np.ndarray]  # by parameter

_IDLE = 1e-4  # in natural units: the most that an EM step takes back of a nudge
_FADED = np.log(0.003)  # of a standard deviation, relative to the usual one
_MOST_SCANS = 16
_SETTLED, _MOST_E_STEPS = 1e-4, 5
_FAR = 3.0  # in natural units
_SATURATED = 15.0  # in natural units
_LOPSIDED = 0.1
_FLAT, _RIDGE = 1e-3, 1e-6  # of F: the gain of the way so far, and the loss that a ridge may show
_EXTREME, _SHAKE, _FELT = 1e10, 1e-12, 0.01  # a value, a relative move, and nats in all the data
_UNBOUNDED = 0.3  # nats. Each point on a collapsed component loses 1.15 to a tenfold variance


@dataclass
class Ends:
    """Where F holds up to the end of a line.

    `floors` marks variances whose best value is 0, and `move` leads to their floors. `infinite`
    marks entries whose best value is infinite. Of a stack of matrices, `floors` marks whole ones.
    `lift` leads to where those variances begin to matter. Some entry is `frozen` if EM does not
    move it, though F depends on it.
    """

    floors: Masks = field(default_factory=dict)
    infinite: Masks = field(default_factory=dict)
    move: Any = 0.0
    lift: Any = 0.0
    frozen: bool = False

    def note(self, around: Surroundings, direction: np.ndarray) -> None:
        """That F holds up in this direction, and falls in the opposite one."""
        coordinates, plan = around.coordinates, around.step.maximise.plan
        far, real = 100 * np.sign(direction) / around.units, around.of_domain("real")
        floored = around.floored(around.params(far)) & (far != 0) & (coordinates.logarithmic | real)
        # Towards 0 a positive parameter only nears the edge of its domain.
        endless = (real & (far != 0)) | (around.of_domain("positive") & (far > 0))
        endless &= ~coordinates.joined(_has_plateaus(plan.graph, p) for p in plan.learned)
        floored &= not (endless & ~floored).any()  # else it only follows the others
        self.move = np.where(floored, far, self.move)
        for masks, chosen in ((self.floors, floored), (self.infinite, endless & ~floored)):
            for name, own in coordinates.split(chosen).items():
                whole = own.any((-2, -1)) if around.floors.is_matrix(name) else own
                masks[name] = np.asarray(masks.get(name, False) | whole)


def _has_plateaus(graph: Graph, parameter: Param) -> bool:
    """An entry that never wins a maximum leaves F as it is, from some finite value on."""
    kinks = (kinks_in(factor.log_density, (parameter,)) for factor in graph.using(parameter))
    return any(own - {sp.Abs} for own in kinks)


def _idle_entries(around: Surroundings, nudged: Estimate) -> np.ndarray:
    """The coordinates that an EM step from a nudged point leaves where they are.

    Probabilities are left out: however small they are, EM moves them by a factor.
    """
    maximise, coordinates = around.step.maximise, around.coordinates
    back = replace(around.step, current=nudged).plain.params
    step = coordinates.encode(back) - coordinates.encode(nudged.params)
    idle = np.abs(step) * around.units < _IDLE
    # At a floor the step is mostly rounding error, and at infinity a closed form jumps back.
    idle |= around.floored(around.step.current.params) & coordinates.logarithmic
    idle |= coordinates.joined(maximise.infinite.get(name, False) for name in coordinates.bijectors)
    # A nudge of its mean widens a covariance, which hides that it is all but singular.
    idle |= around.of_domain("spd") & coordinates.logarithmic & (around.centre < _FADED)
    return idle & ~around.probabilities


def scan(around: Surroundings, nudged: Estimate, ends: Ends) -> Estimate | None:
    """A clearly better point along an idle coordinate. Without one, `ends` has what was seen."""
    idle = _idle_entries(around, nudged)
    if idle.any() and around.step.current.is_exact:
        around.noise += around.rounding_at(1e-13 * idle / around.units, around.step.current)
    for logs in (True, False):
        chosen = np.flatnonzero(idle & (around.coordinates.logarithmic == logs))
        most = _MOST_SCANS if around.step.current.is_exact else _MOST_SCANS // 4
        for part in np.array_split(chosen, min(len(chosen), most)) if chosen.size else ():
            out = np.zeros(len(idle))
            out[part] = np.where(logs | (around.centre[part] >= 0), 1, -1) / around.units[part]
            size = np.abs(around.centre * around.units)[part].max()
            lengths = DECADES if logs else _real_lengths(size)
            if (outwards := around.walk(out, lengths)).better is not None:
                return outwards.better
            if (inwards := around.walk(-out, lengths)).better is not None:
                return inwards.better
            # Far beyond the entries' own size, a fall may be only overflow.
            near = np.inf if logs else 2 * size + _FAR
            for direction, along, back in ((out, outwards, inwards), (-out, inwards, outwards)):
                if back.loss and back.reach <= near and not along.loss and along.reach >= _FAR:
                    ends.note(around, direction)
                    ends.lift = ends.lift - back.end * around.unit(direction) * (ends.move != 0)
            ends.frozen |= bool(outwards.loss and inwards.loss)
    return None


def _real_lengths(size: float) -> np.ndarray:
    """Through the entries' own size, where a saturated function may vary again, and beyond."""
    within = size * np.array([0.5, 0.75, 1, 2]) if size > 1e-15 else []
    return np.unique([*(length for length in within if not 0.1 < size < 4), 1, 4, 16, 64])


def follow_ridge(around: Surroundings, trail: Sequence[tuple[float, Any]], ends: Ends) -> None:
    """Note if F holds up further along the way that the run has come, which may join entries.

    `trail` has F and the parameters of the last iterations.
    """

    def way_since(iterations: int) -> np.ndarray:
        way = around.centre - around.coordinates.encode(trail[-iterations][1])
        return way * (~around.probabilities & (ends.move == 0))

    def is_long(iterations: int) -> bool:
        return np.abs(way_since(iterations) * around.units).max(initial=0) >= 1

    # A short way shows little of the ridge, and a long one may start beside it. So both are tried.
    long = next((2**n for n in range(len(trail).bit_length()) if is_long(2**n)), 0)
    short = bisect_left(range(long), True, long // 2 + 1, key=is_long)
    for iterations in dict.fromkeys([long, short] if long else []):
        sizes = np.abs((way := way_since(iterations)) * around.units)
        is_flat = around.level - trail[-iterations][0] <= _FLAT
        if is_flat and _holds_up(around, way * (sizes > 0.01 * sizes.max())):
            ends.note(around, way * (sizes > 0.2 * sizes.max()))
            return
    # An M-step on a bound stalls where logits have saturated, so the run's last way misses them.
    far = around.of_domain("real") & (np.abs(around.centre * around.units) > _SATURATED)
    if far.any() and not around.step.current.is_exact and _holds_up(around, around.centre * far):
        ends.note(around, around.centre * far)


def _holds_up(around: Surroundings, way: np.ndarray) -> bool:
    """Whether F falls backwards and not forwards. At a finite maximum it falls alike both ways."""
    unit, travelled = around.unit(way), np.abs(way * around.units).max()
    # One long step can carry a run so far out that F is level for a while behind it too.
    beyond = [length for length in (travelled, 2 * travelled) if length > DECADES[4]]
    if not (back := around.walk(-unit, [*DECADES[:5], *beyond])).loss:
        return False
    floors, length = around.floors, min(back.end, _FAR)
    if _LOPSIDED * back.loss * (length / back.end) ** 2 < around.noise:  # too short to tell
        length = back.end
    if any(floors.reached(n, value).any() for n, value in around.params(length * unit).items()):
        return around.walk(unit, [1e-3]).reach > 0 and back.end > 1  # a floor cuts the way short
    allowed = _LOPSIDED * back.loss * (length / back.end) ** 2
    if (further := around.settled_at(length * unit)) is None:
        return False
    loss = around.level - further.free_energy - around.noise
    return loss < min(allowed, _RIDGE) or loss < around.rounding_at(length * unit, further)


def collapsed(estimate: Estimate, maximise: Maximiser) -> Masks:
    """The entries beyond which the likelihood would grow without bound. Most are at a floor."""
    found, params = spikes(estimate, maximise), estimate.params
    for name in maximise.bijectors:
        if (reached := at_floor(estimate, maximise, name)).any():
            raised = maximise.allowed(name, maximise.floors.raised(name, params[name], 10))
            wider, count = estimate, estimate.problem.setting.summary.dataset.count
            for _ in range(_MOST_E_STEPS):  # the loss of a q that lags shows nothing
                wider = wider.moved({**params, name: raised}, StepHints(accuracy=_SETTLED))
                is_lower = (estimate.free_energy - wider.free_energy) * count > _UNBOUNDED
                if not is_lower or wider.unsettled <= _SETTLED:
                    break
            found |= {name: reached} if is_lower else {}
    return found


def spikes(estimate: Estimate, maximise: Maximiser) -> Masks:
    """Extreme parameters that leave F to the last digits of the data and of the other parameters.

    A density can narrow onto one point through a parameter that has no floor, such as a shape.
    """
    params, problem, found = estimate.params, estimate.problem, Masks()
    for p in (p for p in problem.plan.learned if p.domain == "positive"):
        nodes = (factor.node for factor in problem.plan.graph.using(p))
        is_density = any(node.observed and node.domain not in DISCRETE_DOMAINS for node in nodes)
        is_extreme = (params[p.name] > _EXTREME) | (params[p.name] < _EXTREME**-2)
        if is_density and is_extreme.any() and not maximise.floors.has_floor(p.name):
            found[p.name] = np.asarray(is_extreme)
    if not found:
        return found
    rng, free = np.random.default_rng(0), maximise.bijectors
    shaken = {n: params[n] * (1 + _SHAKE * rng.uniform(1, 2, np.shape(params[n]))) for n in free}
    change = estimate.moved(params | shaken).free_energy - estimate.moved(params).free_energy
    return found if abs(change) * problem.setting.summary.dataset.count > _FELT else {}


def at_floor(estimate: Estimate, maximise: Maximiser, name: str) -> np.ndarray:
    """Which learned entries are. Of a stack of matrices, which matrices."""
    reached = maximise.floors.reached(name, estimate.params[name])
    return reached if maximise.floors.is_matrix(name) else reached & maximise.bijectors[name].free
