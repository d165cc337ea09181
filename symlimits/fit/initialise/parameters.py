"""Starting values for any network: M-steps on a guess at the latents."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import sympy as sp

from ...errors import SymlimitsError
from ...expressions import Maximum, Param, Total, as_array, replace_parts
from ...families.domains import inside
from ...families.gaussian import NORMAL
from ...graph import Factor, Graph
from ..data.sequences import by_scope
from ..engines.base import Setting
from ..expectations.posterior import ScopePosterior
from ..m_step.floors import Floors
from ..m_step.maximiser import Maximiser
from ..m_step.objective import KeptPosterior
from ..m_step.plan import plan
from ..optimise.bijectors import SimplexBijector
from .latents import LatentInitialiser
from .plain import plain_values

_WIDENED = 1e-2  # of a column's variance, for a variance that the guess leaves at its floor


def starting_values(
    setting: Setting, given: Mapping[str, Any], floors: Floors, rng: Any, attempt: int
) -> dict[str, np.ndarray]:
    """`given` has the user's values, with NaN for the entries that are left to us."""
    graph, sizes, summary = setting.graph, setting.constants, setting.summary
    whole = {name: value for name, value in given.items() if not np.isnan(value).any()}
    if whole.keys() == graph.params.keys():
        return whole
    initialiser = LatentInitialiser(graph, summary, {**sizes, **whole}, rng, attempt)
    scoped = by_scope(graph, initialiser.values, summary.sample)
    initial_q = KeptPosterior(
        {s: ScopePosterior(np.ones((1, n)), values, n) for s, (values, n) in scoped.items()}
    )
    # Values that say what a latent means would clash with a guess that knows nothing of them.
    held = {name: value for name, value in whole.items() if name not in initialiser.anchors}
    easy = plan(_easier(graph), frozenset(held), frozenset())
    numeric = [step.parameter for step in easy.steps if step.value is None]
    params = plain_values(graph, {**sizes, **held}, numeric, initial_q.q_by_scope, rng)
    maximise = Maximiser(easy, sizes, {}, floors, rough=True)
    for _ in range(3 if numeric or len(easy.learned) > 4 else 1):
        values = {**sizes, **params}
        values.update(easy.moments.measure(initial_q.q_by_scope, values).values)
        params.update(maximise(values, initial_q, expand=False).params)
    wide = Floors(graph, summary, sizes, _WIDENED)
    params = {name: _inward(graph.params[name], v, floors, wide) for name, v in params.items()}
    return {**params, **{n: _overlaid(graph.params[n], params[n], v) for n, v in given.items()}}


def _inward(parameter: Param, value: np.ndarray, floors: Floors, wide: Floors) -> np.ndarray:
    """Away from the edge of the domain, which EM could not leave."""
    if parameter.domain == "simplex":
        return 0.95 * value + 0.05 / value.shape[-1]
    if parameter.domain == "unit":
        return np.clip(value, 0.02, 0.98)
    stuck = floors.reached(parameter.name, value)
    if parameter.domain == "spd":
        # A guess that explains some directions exactly leaves no noise in them, and EM would
        # crawl from there. The diagonal has noise in all.
        diagonal = wide.project(parameter.name, value * np.eye(value.shape[-1]))
        return np.where(stuck[..., None, None], diagonal, value)
    value = np.where(stuck, wide.project(parameter.name, value), value)
    return (
        np.maximum(value, 1e-3 * value.mean() * (value < 1e-100))
        if parameter.domain == "positive"
        else value
    )


def _overlaid(parameter: Param, ours: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    free = np.isnan(theirs)
    if parameter.domain == "simplex":
        ours = SimplexBijector(theirs).share_out(ours)
    value = np.where(free, ours, theirs)
    if parameter.domain == "spd":
        diagonal = np.eye(value.shape[-1], dtype=bool)
        for _ in range(40):  # towards a diagonal matrix, until the held entries fit in
            if inside(value, "spd").all():
                return value
            value = np.where(free, value * np.where(diagonal, 1.5, 0.5), value)
        raise SymlimitsError(f"No positive definite {parameter.name} has the entries in fixed.")
    return value


@lru_cache(maxsize=64)
def _easier(graph: Graph) -> Graph:
    """The network with Gaussian noise and sums for maxima, whose M-step finds the data at once."""
    if all(_gaussian(factor) is factor for factor in graph.factors):
        return graph
    return Graph(list(graph.nodes.values()), graph.masked, _gaussian)


def _gaussian(factor: Factor) -> Factor:
    family, arguments = factor.family, factor.arguments
    if any(array.has(Maximum) for array in arguments.values()):
        arguments = {
            name: replace_parts(array, Maximum, lambda top: Total(top.body, *top.bound))
            for name, array in arguments.items()
        }
    other = family is not NORMAL and family.support == "real" and not family.ranks
    if other and (location := family.location) and family.spread:
        name, power = family.spread
        variance = as_array(arguments[name] ** (2 / sp.S(power)))
        family, arguments = NORMAL, {"mean": arguments[location], "var": variance}
    same = family is factor.family and arguments is factor.arguments
    return factor if same else replace(factor, family=family, arguments=arguments)
