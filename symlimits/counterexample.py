"""The search for a stationary point at which a gap is not zero, by fitting small seeded data."""

from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from .derive import Counterexample
from .derive.posterior.plan import Request
from .derive.posterior.requests import plan_for
from .derive.posterior.unknowns import DISCRETE, NoPlan
from .errors import SymlimitsError
from .expressions.budget import tree_size, within_budget
from .fit.driver import optimise
from .fit.options import Options
from .fit.parallel.threads import computing
from .fit.results.fit import figures_of
from .graph import Graph, sized
from .graph.probes import random_values, small_sizes
from .graph.sampling import sample

_ATTEMPTS, _MOST_ENTRIES, _MOST_NODES = 3, 400, 300
_TOL, _CLEAR = 1e-5, 3e-3  # a gap this far above the tolerance is not an error of convergence
_TOO_SLOW = "no small fit finished in time"

Found = dict[str, Any] | str  # the figures of a fit at an interior point, or why there are none


class _Design(NamedTuple):
    """Of the made-up data: how many points, how wide each is, and the size of real parameters."""

    points: int
    width: int
    strength: float
    iterations: int
    budget: int  # of one fit, as `within_budget` counts


# A bit says little. With few of them, or strong weights, a fit runs off to infinite weights.
_FOR_BITS = _Design(600, 30, 0.9, 100, 10_000_000)
_FOR_OTHERS = _Design(60, 5, 1.5, 300, 4_000_000)


def find_counterexample(
    graph: Graph, fixed: tuple[str, ...], posterior: Request, node: str | None
) -> Counterexample:
    """Looks for a small fit that leaves a gap at this node, or in the total if that is None."""
    outcome = ""
    for seed in range(_ATTEMPTS):
        found = _fit_in_time(graph, fixed, posterior, seed)
        if isinstance(found, str):
            outcome = outcome or found
            if found == _TOO_SLOW:
                break
            continue
        gap = found["Q"] - found["Q_bar"] if node is None else found["gaps"][node]
        if abs(gap) > _CLEAR:
            sizes = "".join(f", {name} = {size:g}" for name, size in found["dims"].items())
            where = f"{_design(graph).points} seeded points{sizes}, {found['engine']} engine"
            return Counterexample(gap, f"A converged fit ({where}) leaves a gap of {gap:.2g}.")
        outcome = "small fits left no clear gap"
    return Counterexample(None, f"No counterexample was found either: {outcome}.")


def _design(graph: Graph) -> _Design:
    return _FOR_BITS if all(node.domain == "binary" for node in graph.observed) else _FOR_OTHERS


@lru_cache(maxsize=256)
def _fit_in_time(graph: Graph, fixed: tuple[str, ...], posterior: Request, seed: int) -> Found:
    """The searches for all nodes of a network share these fits."""
    with computing():
        fit = partial(_fit, graph, fixed, posterior, seed)
        return within_budget(fit, _design(graph).budget) or _TOO_SLOW


def _fit(graph: Graph, fixed: tuple[str, ...], posterior: Request, seed: int) -> Found:
    design = _design(graph)
    rng, sizes = np.random.default_rng(seed), _sizes(graph, design.width)
    if graph.functions:
        return "a network with an unspecified function cannot be fitted"
    entries = sum(np.prod(sized(node.axes, sizes)) for node in graph.nodes.values())
    arguments = (a for f in graph.using(*graph.latents) for a in f.arguments.values())
    if entries > _MOST_ENTRIES or max(map(tree_size, arguments), default=0) > _MOST_NODES:
        return "the network is too large for a quick fit"
    shapes = (node.shape for node in graph.latents if node.domain not in DISCRETE)
    ones = {size.name: 1 for shape in shapes for size in shape if not size.is_Integer}
    if ones and posterior in ("exact", "quadrature") and _needs_integrals(graph, sizes):
        # An approximate q would prove nothing here. With fewer latents, quadrature is quick.
        sizes = {**sizes, **ones}
    options = Options(posterior, max_iter=design.iterations, tol=_TOL, progress=False)
    try:
        data, truth, other = _made_up(graph, sizes, design, rng)
        if seed % 2:  # unrelated fixed weights can explain nothing, and hide any gap
            other |= {n: truth[n] / 2 for n, p in graph.params.items() if p.domain == "real"}
        held = {name: other[name] for name in fixed}
        best = optimise(graph, data, sizes, truth, held, options, rng)
        figures = figures_of(best.run.estimate)
    except SymlimitsError:
        return "no small fit could be run"
    if best.interrupted:  # a fit keeps what it has, but half a search is no verdict
        raise KeyboardInterrupt
    interior = best.converged and not best.diagnostics
    return figures if interior else "no small fit reached an interior point"


def _needs_integrals(graph: Graph, sizes: dict[str, Any]) -> bool:
    """Whether the exact posterior lacks a closed form."""
    try:
        return plan_for(graph, "exact", sizes).name == "quadrature"
    except NoPlan:
        return True


def _sizes(graph: Graph, width: int) -> dict[str, Any]:
    """Two of each latent thing, so that even exact E-steps are quick, and more that is seen."""
    arguments = (array for factor in graph.factors for array in factor.arguments.values())
    sizes = small_sizes(*graph.dims.values(), *arguments)
    indexed = small_sizes(*graph.dims.values())
    seen = {size: width for node in graph.observed for size in node.axes}
    seen.update(dict.fromkeys(graph.lengths, _FOR_OTHERS.width))
    wanted = {name: seen.get(dim, 2) for name, dim in graph.dims.items()}
    return {name: size if size > indexed[name] else wanted[name] for name, size in sizes.items()}


def _made_up(
    graph: Graph, sizes: dict[str, Any], design: _Design, rng: np.random.Generator
) -> tuple[Any, Any, Any]:
    """Data from one set of parameters, those parameters, and a second set for the fixed ones."""
    truth, other = (random_values(rng, graph.params.values(), sizes, ()) for _ in range(2))
    scales = {n: design.strength if p.domain == "real" else 1 for n, p in graph.params.items()}
    truth = {name: truth[name] * scale for name, scale in scales.items()}
    inputs = {}
    for name, variable in graph.inputs.items():
        steps = sized([graph.length_of(variable)], sizes) if variable.per_step else ()
        drawn = random_values(rng, [variable], sizes, (design.points, *steps), 1, "positive")[name]
        inputs[name] = drawn if variable.states is None else drawn.argmax(-1)
    return {**sample(graph, design.points, truth, sizes, inputs, None, rng), **inputs}, truth, other
