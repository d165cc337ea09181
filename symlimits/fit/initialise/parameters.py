"""Starting values for any network: M-steps on a guess at the latents."""

import math
from dataclasses import replace

import numpy as np
from numpy.random import Generator

from ...errors import SymlimitsError
from ...expressions import Maximum, Param, Scope, Variable
from ...families.domains import inside
from ...graph import Graph, Node, sized
from ...lowering import Values
from ..data.dataset import Chunk
from ..data.sequences import by_scope, points_of
from ..data.summary import DataSummary
from ..engines.base import Setting
from ..expectations.posterior import ScopePosterior, SharedQ
from ..m_step.floors import Floors
from ..m_step.maximiser import Maximiser
from ..m_step.objective import KeptPosterior
from ..m_step.plan import Plan, plan
from ..optimise.bijectors import SimplexBijector
from .easier import easier, estimates
from .latents import START_KINDS, LatentInitialiser
from .plain import plain, plain_values, scattered, with_finite_density
from .spans import Span, spans

_WIDENED = 1e-2  # of a column's variance, for a variance that the guess leaves at its floor
_ENOUGH = 1000  # points, for a numeric search that rests on a guess
_SHAKE = 0.4  # in natural units
_COPIES = 16  # of the shared nodes, for their priors to be fitted to
_MOST_GUESSED = 2**24  # entries of one-hot states, or of those copies


def beginning(
    setting: Setting, given: Values, floors: Floors, rng: Generator, attempt: int
) -> tuple[dict[str, np.ndarray], SharedQ | None]:
    """Where a run begins: its parameters, and the start of the shared latents' q."""
    graph = setting.graph
    if graph.shared or left_open(graph, given):
        given = start(setting, given, floors, rng, attempt)
    shared = SharedQ(start={n.key: given[n.key] for n in graph.shared}) if graph.shared else None
    return {name: given[name] for name in graph.params}, shared


def left_open(graph: Graph, given: Values) -> list[str]:
    """The parameters and shared latents whose start is ours to choose, at least in part."""
    variables = [*graph.params.values(), *graph.shared]
    return [v.name for v in variables if np.isnan(given.get(v.key, np.nan)).any()]


def start(setting: Setting, given: Values, floors: Floors, rng: Generator, attempt: int) -> Values:
    """Gives the parameters, and the guess at the latents that they were fitted to.

    `given` has the user's values, with NaN for the entries that are left to us. A latent has a row
    for each point or step of the sample, or one if it is shared.
    """
    graph, sizes, summary = setting.graph, setting.constants, _with_room_for_states(setting)
    kind = START_KINDS[attempt % len(START_KINDS)]
    # In a sum, each cause of a blind guess would get only a share of the data's size.
    stand_in = easier(graph, kind.blind and any(f.log_density.has(Maximum) for f in graph.factors))
    whole = {key: value for key, value in given.items() if not np.isnan(value).any()}
    outlined = {
        name: _overlaid(parameter, np.ones_like(given[name]), given[name])
        for name, parameter in graph.params.items()
        if name in given and parameter.domain == "simplex"
    }
    estimated = {n: p for n, p in estimates(graph).items() if p.name in stand_in.params}
    whole.update({p.name: whole[node.key] for node, p in estimated.items() if node.key in whole})
    params = {name: plain(p, sized(p.shape, sizes), rng) for name, p in graph.params.items()}
    params |= plain_values(stand_in, sizes, summary.sample, rng)
    spanned = _spanned(setting, stand_in, params, whole)
    if attempt:
        spanned = {key: span.moved(rng) for key, span in spanned.items()}
    guess = LatentInitialiser(summary, {**sizes, **whole}, outlined, spanned, rng, kind)
    # Values that say what a latent means would clash with a guess that knows nothing of them.
    held = {n: value for n, value in whole.items() if n in params and n not in guess.anchors}
    params |= {name: span.value for name, span in spanned.items() if name in params} | held
    easy, values = plan(stand_in, frozenset(held), frozenset()), guess.values
    floors = Floors(easy.graph, summary, sizes, floors.least) if graph.shared else floors
    wide = Floors(easy.graph if graph.shared else graph, summary, sizes, _WIDENED)
    fits_priors = any(factor.scope is Scope.SHARED for factor in easy.graph.using(*easy.learned))
    guessed = replace(summary.sample, values=values)
    numeric = [step.parameter for step in easy.steps if step.value is None]
    if numeric and graph.latents and guessed.lengths is None and not graph.shared:
        stride = max(guessed.count // _ENOUGH, 1)
        guessed = points_of(graph, guessed, np.arange(0, guessed.count, stride))
    q = _posterior(graph, guessed, rng, fits_priors)
    params = with_finite_density(stand_in.using(*numeric), params, {**sizes, **held}, q.q_by_scope)
    if effects := _beside_fixed_effects(easy, list(estimated.values())):
        # The fixed effects go first, or the random ones would take a share of the mean.
        first = plan(stand_in, frozenset([*held, *effects]), frozenset())
        known = {**sizes, **params}
        known |= first.for_steps.measure(q.q_by_scope, known).values
        params |= Maximiser(first, sizes, {}, floors, rough=True)(known, q, expand=False).params
    maximise = Maximiser(easy, sizes, {}, floors, rough=True)
    measured: dict[str, np.ndarray] = {}
    moving = {Scope.SHARED, *(s.scope for s in easy.for_steps.statistics if s.is_open)}
    for turn in range(3 if numeric or graph.shared or len(easy.learned) > 4 else 1):
        scopes = {scope: own for scope, own in q.q_by_scope.items() if scope in moving or not turn}
        measured.update(easy.for_steps.measure(scopes, {**sizes, **params}).values)
        known = {**sizes, **params, **measured}
        params.update(maximise(known, q, expand=False).params)
        for node, parameter in estimated.items():
            if node.key not in whole:
                values[node.key] = _inward(parameter, params[parameter.name], floors, wide)[None]
        q = _posterior(graph, guessed, rng, fits_priors) if graph.shared else q
    if kind.blind:  # a fit to such a guess lies beside the saddle where no latent matters
        params |= _shaken(maximise, {**known, **params}, rng)
    for name, parameter in graph.params.items():
        if name in easy.graph.params or not graph.shared:
            params[name] = _inward(parameter, params[name], floors, wide)
        if name in given:
            params[name] = _overlaid(parameter, params[name], given[name])
    return values | params


def _with_room_for_states(setting: Setting) -> DataSummary:
    """A guess has an entry for each row and state, so many states need a smaller sample."""
    summary, sample = setting.summary, setting.summary.sample
    local = (n for n in setting.graph.latents if n.states is not None and not n.shared)
    states = max((math.prod(sized(node.axes, setting.constants)) for node in local), default=1)
    rows = max(_MOST_GUESSED // states, 2 * states)
    if max(map(len, sample.values.values())) <= rows:
        return summary
    return replace(summary, sample=summary.dataset.sample(rows))


def _spanned(setting: Setting, stand_in: Graph, params: Values, known: Values) -> dict[str, Span]:
    """For parameters, and for latents whose prior is learned and so can follow them anywhere."""
    graph, sizes = setting.graph, setting.constants
    free: dict[Variable, np.ndarray] = {p: params[name] for name, p in stand_in.params.items()}
    for node in graph.latents:
        if not node.shared and not graph.factors_of(node)[0].variables.isdisjoint(free):
            free[node] = np.full(sized(node.axes, sizes), 0.1)
    movable = (v for v in free if v.domain in ("real", "positive") and v.key not in known)
    values = {**sizes, **params, **known}
    return spans(stand_in, setting.summary.sample, values, {v: free[v] for v in movable})


def _beside_fixed_effects(easy: Plan, estimated: list[Param]) -> list[str]:
    """The estimates of real shared nodes that meet a real parameter in a factor."""
    fixed = {p for p in easy.learned if p.domain == "real" and p not in estimated}
    return [
        p.name
        for p in estimated
        if p.domain == "real" and any(f.variables & fixed for f in easy.graph.using(p))
    ]


def _shaken(maximise: Maximiser, values: Values, rng: Generator) -> dict[str, np.ndarray]:
    """The parameters of the latents' children, each moved by a good part of its natural unit."""
    graph, curvatures = maximise.plan.graph, maximise.curvatures(values)
    used = {v for factor in graph.using(*graph.latents) for v in factor.variables}
    moved = {}
    for parameter in (p for p in maximise.plan.learned if p in used and p.domain != "spd"):
        name, value = parameter.name, values[parameter.name]
        width = 1 / maximise.bijectors[name].scale(value, curvatures.get(name, 1))
        noise = _SHAKE * rng.standard_normal(np.shape(value))
        moved[name] = scattered(parameter.domain, value, noise, width)
    return moved


def _posterior(graph: Graph, guess: Chunk, rng: Generator, scatter: bool) -> KeptPosterior:
    """All weight on the guess. A prior fitted to one value would be a spike, so it gets several."""
    scoped, values = by_scope(graph, guess.values, guess), guess.values
    if scatter:
        count = np.clip(_MOST_GUESSED // sum(values[n.key].size for n in graph.shared), 2, _COPIES)
        copies = {n.key: _copies(n, values[n.key], count, rng)[None] for n in graph.shared}
        scoped[Scope.SHARED] = copies, count
    each = {scope: ScopePosterior(np.ones((1, n)), own, n) for scope, (own, n) in scoped.items()}
    return KeptPosterior(each)


def _copies(node: Node, value: np.ndarray, count: int, rng: Generator) -> np.ndarray:
    """The spread of the entries sets the width, so that it does not depend on the origin."""
    noise = rng.standard_normal((count, *value.shape[1:]))
    return scattered(node.domain, value, noise, (value.std() or np.abs(value).max()) / 2)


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
    is_zero = (value < 1e-100) & (parameter.domain == "positive")
    return np.where(is_zero, np.maximum(value, 1e-3 * value.mean()), value)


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
