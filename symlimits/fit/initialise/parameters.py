"""Starting values for any network: M-steps on a guess at the latents."""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Param, Scope
from ...families.domains import inside, into_domain
from ...graph import Graph, Node
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..engines.base import Setting
from ..expectations.posterior import ScopePosterior
from ..m_step.floors import Floors
from ..m_step.maximiser import Maximiser
from ..m_step.objective import KeptPosterior
from ..m_step.plan import Plan, plan
from ..optimise.bijectors import SimplexBijector
from .easier import easier, estimates
from .latents import LatentInitialiser
from .plain import plain_values

_WIDENED = 1e-2  # of a column's variance, for a variance that the guess leaves at its floor
_ENOUGH = 1000  # points, for a numeric search that rests on a guess
_COPIES = 16  # of the shared nodes, for their priors to be fitted to


class Start(NamedTuple):
    """Parameters, and the guess that they were fitted to.

    `latents` has a row for each point or step of the sample, and one for a shared node.
    """

    params: dict[str, np.ndarray]
    latents: dict[str, np.ndarray]


def starting_values(
    setting: Setting, given: Mapping[str, Any], floors: Floors, rng: Any, attempt: int
) -> dict[str, np.ndarray]:
    """`given` has the user's values, with NaN for the entries that are left to us."""
    if not any(np.isnan(given.get(name, np.nan)).any() for name in setting.graph.params):
        return dict(given)
    return start(setting, given, floors, rng, attempt).params


def start(
    setting: Setting, given: Mapping[str, Any], floors: Floors, rng: Any, attempt: int
) -> Start:
    """Starting values, with a value of each latent for a q to start from."""
    graph, sizes, summary = setting.graph, setting.constants, setting.summary
    whole = {name: value for name, value in given.items() if not np.isnan(value).any()}
    outlined = {
        name: _overlaid(graph.params[name], np.ones_like(value), value)
        for name, value in given.items()
        if graph.params[name].domain == "simplex"
    }
    guess = LatentInitialiser(graph, summary, {**sizes, **whole}, outlined, rng, attempt)
    # Values that say what a latent means would clash with a guess that knows nothing of them.
    held = {name: value for name, value in whole.items() if name not in guess.anchors}
    easy, values = plan(easier(graph), frozenset(held), frozenset()).steps_alone, guess.values
    floors = Floors(easy.graph, summary, sizes, floors.least) if graph.shared else floors
    wide = Floors(easy.graph if graph.shared else graph, summary, sizes, _WIDENED)
    guessed = partial(_posterior, graph, values, summary.sample, rng, _has_priors_to_fit(easy))
    q = guessed()
    numeric = [step.parameter for step in easy.steps if step.value is None]
    if numeric and graph.latents and summary.sample.lengths is None and not graph.shared:
        q = _thinned(q, summary.sample.count // _ENOUGH)
    params = plain_values(graph, easy.graph, {**sizes, **held}, numeric, q.q_by_scope, rng)
    maximise = Maximiser(easy, sizes, {}, floors, rough=True)
    measured: dict[str, Any] = {}
    moving = {Scope.SHARED, *(s.scope for s in easy.moments.statistics if s.is_open)}
    for turn in range(3 if numeric or graph.shared or len(easy.learned) > 4 else 1):
        scopes = {scope: own for scope, own in q.q_by_scope.items() if scope in moving or not turn}
        measured.update(easy.moments.measure(scopes, {**sizes, **params}).values)
        known = {**sizes, **params, **measured}
        params.update(maximise(known, q, expand=False).params)
        for node, parameter in estimates(graph).items():
            if parameter.name in params:  # Gaussian noise has no use for degrees of freedom, say
                values[node.key] = _inward(parameter, params[parameter.name], floors, wide)[None]
        q = guessed() if graph.shared else q
    for name, parameter in graph.params.items():
        if name in easy.graph.params or not graph.shared:
            params[name] = _inward(parameter, params[name], floors, wide)
        if name in given:
            params[name] = _overlaid(parameter, params[name], given[name])
    latents = {node.key: values[node.key] for node in graph.latents}
    return Start({name: params[name] for name in graph.params}, latents)


def _has_priors_to_fit(easy: Plan) -> bool:
    return any(factor.scope is Scope.SHARED for factor in easy.graph.using(*easy.learned))


def _posterior(
    graph: Graph, values: Mapping[str, Any], sample: Chunk, rng: np.random.Generator, scatter: bool
) -> KeptPosterior:
    """All weight on the guess. A prior fitted to one value would be a spike, so it gets several."""
    q_by_scope = {
        scope: ScopePosterior(np.ones((1, count)), arrays, count)
        for scope, (arrays, count) in by_scope(graph, values, sample).items()
    }
    if scatter:
        copies = {node.key: _scattered(node, values[node.key], rng)[None] for node in graph.shared}
        q_by_scope[Scope.SHARED] = ScopePosterior(np.ones((1, _COPIES)), copies, _COPIES)
    return KeptPosterior(q_by_scope)


def _thinned(q: KeptPosterior, stride: int) -> KeptPosterior:
    scope_q, every = q.q_by_scope[Scope.POINT], slice(None, None, max(stride, 1))
    arrays = {key: array[:, every] for key, array in scope_q.values.items()}
    weights = scope_q.weights[:, every]
    return KeptPosterior({Scope.POINT: ScopePosterior(weights, arrays, weights.size)})


def _scattered(node: Node, value: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    noise = rng.standard_normal((_COPIES, *value.shape[1:]))
    match node.domain:
        case "real" | "circle":
            return value + noise * np.sqrt(np.mean(value**2)) / 2
        case "positive" | "nonnegative":
            return value * np.exp(noise)
        case "unit":
            return value / (value + (1 - value) * np.exp(noise))
        case "simplex":
            weights = value * np.exp(noise)
            return weights / weights.sum(-1, keepdims=True)
        case "spd":
            root = np.linalg.cholesky(value)
            return root @ into_domain(noise, "spd") @ root.mT
    return into_domain(noise, node.domain)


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
