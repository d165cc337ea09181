"""The search for parent values at which a node's entropy differs."""

import itertools
import math
from contextlib import suppress
from copy import copy
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ...errors import SymlimitsError
from ...expressions import Dim, Variable, variables
from ...expressions.symbols import DISCRETE_DOMAINS
from ...families.domains import random_point
from ...graph import Factor, Graph, Node, sized
from ...graph.probes import INPUT_DOMAINS, random_values, small_sizes
from ...graph.sampling import as_seen_by, draw
from ...lowering import evaluate, to_mpmath

_DRAWS, _STEPS = 48, 3
MILD, WIDE = (1.0,), (1.0, 1.0, 5.0, 30.0, 1e3, 1e6, 1e12)

Parents = dict[Variable, Any]  # one value of each, as it is stored


@dataclass(frozen=True)
class Witness:
    """One θ, and two reachable values of the parents with different entropies."""

    params: dict[str, Any]
    dims: dict[str, int]
    parents: tuple[dict[str, Any], dict[str, Any]]
    entropies: tuple[float, float]


@lru_cache(maxsize=len(WIDE) * len(INPUT_DOMAINS))
def _world(graph: Graph, seed: int, spread: float, inputs: str) -> dict[str, Any]:
    """Random parameters with draws of all nodes. The searches in one network share them."""
    rng = np.random.default_rng(seed)
    arrays = [array for factor in graph.factors for array in factor.arguments.values()]
    sizes = small_sizes(*arrays, *graph.dims.values())
    fixed = [*graph.params.values(), *graph.functions.values()]
    values = random_values(rng, fixed, sizes, (), min(spread, 2.0))
    for variable in graph.inputs.values():
        steps = min(_STEPS, *sized(graph.lengths, sizes)) if variable.per_step else 1
        values.update(random_values(rng, [variable], sizes, (_DRAWS, steps), spread, inputs))

    def anywhere(node: Node, batch: tuple[int, ...]) -> np.ndarray | None:
        """A density reaches all of its support, however unlikely. Mass may not."""
        if node.domain in DISCRETE_DOMAINS or any(f.family.ends for f in graph.factors_of(node)):
            return None
        return random_point(rng, node.domain, batch + sized(node.axes, sizes), spread)

    # If an argument overflows, the nodes before it still serve.
    with np.errstate(all="ignore"), suppress(SymlimitsError):
        draw(graph, _DRAWS, values, rng, anywhere, _STEPS)
    return values


def find_witness(graph: Graph, factor: Factor, spreads: tuple[float, ...]) -> Witness | None:
    parents = [variable for variable in variables(factor.entropy) if variable.random]
    domains = INPUT_DOMAINS if graph.inputs else INPUT_DOMAINS[:1]
    for (seed, spread), inputs in itertools.product(enumerate(spreads), domains):
        values = _as_seen_by(factor, _world(graph, seed, spread, inputs))
        if not all(parent.key in values for parent in parents):
            continue
        with np.errstate(all="ignore"):
            entropies = np.asarray(evaluate(factor.entropy, values), dtype=float)
        entropies = np.where(np.isfinite(entropies), entropies, np.nan)
        if np.isnan(entropies).all():
            continue
        extremes = np.nanargmin(entropies), np.nanargmax(entropies)
        low, high = (float(entropies.flat[extreme]) for extreme in extremes)
        if not high - low > 1e-9 * (1 + abs(low)):
            continue
        places = (np.unravel_index(extreme, entropies.shape) for extreme in extremes)
        sides = [{parent: _at(values[parent.key], at) for parent in parents} for at in places]
        witness = _witness(factor, values, sides, (low, high))
        mild = all(np.abs(values[parent.key]).max() < 100 for parent in parents)
        if (mild and high - low > 1e-3) or _holds_exactly(factor, witness, sides):
            return witness
    return None


def _at(draws: np.ndarray, place: tuple[Any, ...]) -> Any:
    """A parent that does not repeat has one step, which serves for all."""
    return draws[place[0], min(place[1], draws.shape[1] - 1)].copy()[()]


def _as_seen_by(factor: Factor, world: dict[str, Any]) -> dict[str, Any]:
    node, stepping = factor.node, [v for v in factor.variables if getattr(v, "per_step", False)]
    return as_seen_by(factor, world) if all(v.key in world for v in (node, *stepping)) else world


def _witness(
    factor: Factor, values: dict[str, Any], sides: list[Parents], entropies: tuple[float, float]
) -> Witness:
    def as_declared(parent: Variable, value: Any) -> Any:
        if parent.states is None:
            return value
        return value.argmax(-1) if parent.shape else int(value.argmax())

    low, high = ({v.label: as_declared(v, x) for v, x in side.items()} for side in sides)
    others = [variable for variable in variables(factor.entropy) if not variable.random]
    dims = {v.name: values[v.key] for v in others if isinstance(v, Dim)}
    params = {v.name: copy(values[v.key]) for v in others if not isinstance(v, Dim)}
    return Witness(params, dims, (low, high), entropies)


def _holds_exactly(factor: Factor, witness: Witness, sides: list[Parents]) -> bool:
    """Rounding can make equal entropies differ, so look again with spare digits."""
    arrays = [value for value in witness.params.values() if not callable(value)]
    if sum(map(np.size, arrays)) > 10_000:
        return False
    entropy = partial(to_mpmath(factor.entropy), **witness.params, **witness.dims)
    try:
        low, high = (complex(entropy(**{v.label: x for v, x in side.items()})) for side in sides)
    except (ArithmeticError, ValueError):
        return False
    return math.isclose(abs(high - low), np.ptp(witness.entropies), rel_tol=1e-3)
