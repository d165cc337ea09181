"""A start with a symmetry, such as equal components or weights of 0, which EM can never break."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...expressions import Param
from ...graph import Graph
from ..accelerators.base import Step
from ..diagnostics import Breakdown
from ..problem import Estimate
from .rounding import negligible

_NUDGE, _TIED = 0.3, 1e-9  # in natural units
_TRIAL_STEPS = 30


def off_a_saddle(step: Step) -> Estimate | None:
    """At a fixed point with such ties: a clearly better point, if EM finds one from nearby."""
    graph, maximise, current = step.current.problem.plan.graph, step.maximise, step.current
    if not (graph.latents and maximise.bijectors):
        return None
    coordinates = maximise.coordinates
    x, scales = (
        coordinates.encode(current.params),
        coordinates.scales(current.params, step.curvatures),
    )
    in_units = coordinates.split(x * scales, held=np.nan)
    tied = coordinates.joined(_has_ties(graph, graph.params[n], a) for n, a in in_units.items())
    if not tied.any():
        return None
    noise = np.random.default_rng(0).standard_normal(len(x))
    trial = step.attempt(coordinates.decode(x + np.where(tied, _NUDGE * noise / scales, 0)))
    level = current.free_energy + 100 * negligible(current.free_energy) + 2 * current.error
    with suppress(Breakdown, np.linalg.LinAlgError):
        for _ in range(_TRIAL_STEPS):
            if trial is None or trial.free_energy > level:
                return trial
            step = replace(step, current=trial)
            trial = step.e_step(step.plain.params)
    return None


def _has_ties(graph: Graph, parameter: Param, value: np.ndarray) -> bool:
    """Whether weights on a latent are all 0, or two of its states or entries have the same ones."""
    if parameter.domain not in ("real", "positive", "unit"):
        return False
    parents = {v for factor in graph.using(parameter) for v in factor.variables}
    if not (latents := [node for node in graph.latents if node in parents]):
        return False
    sizes = {size for node in latents for size in (*node.axes, *[2] * (node.domain == "binary"))}
    axes = [axis for axis, size in enumerate(parameter.axes) if size in sizes]
    for rows in (value, *(np.moveaxis(value, axis, 0) for axis in axes)):
        table = rows.reshape(1 if rows is value else len(rows), -1)
        if parameter.domain == "real" and (np.abs(table).max(1) < _TIED).any():
            return True
        ordered = table[np.argsort(table @ np.linspace(1, 2, table.shape[1]))]
        if (np.abs(np.diff(ordered, axis=0)).max(1) < _TIED).any():
            return True
    return False
