"""The numeric test that a closed form must pass before anyone sees it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Inverse, Tensor, Variable, free_indices, replace_parts, variables
from ..families.domains import inside, random_point
from ..graph import Factor, sized
from ..graph.probes import INPUT_DOMAINS, random_values, small_sizes
from ..lowering import COUNT, WEIGHTS, evaluate

_STEP = 1e-5


def is_maximiser(update: sp.Expr, parameter: Variable, factors: Sequence[Factor]) -> bool:
    """Whether Q, taken from the densities as declared, peaks at the update for a random q."""
    rng, passed = np.random.default_rng(0), 0

    def energy(values: dict[str, Any], value: np.ndarray) -> float:
        moved = {**values, parameter.key: value}
        terms = (
            evaluate(f.count, moved) * np.mean(evaluate(f.log_density, moved)) for f in factors
        )
        return float(sum(terms))

    with np.errstate(all="ignore"):
        for values in _random_posteriors(rng, factors):
            before = energy(values, values[parameter.key])
            if not abs(before) < 1e12:
                continue
            new = np.asarray(evaluate(update, values), dtype=float)
            if not (inside(new, parameter.domain).all() and _is_well_posed(update, values)):
                return False
            direction = random_point(rng, parameter.domain, new.shape) - new
            low, top, high = (energy(values, new + k * _STEP * direction) for k in (-1, 0, 1))
            slack = 1e-13 * (1 + abs(top))
            bend = 2 * top - low - high
            if not (top >= before - slack and abs(high - low) <= 1e-2 * bend + 1e2 * slack):
                return False
            if (passed := passed + 1) == 2:
                return True
    return False


def _random_posteriors(rng: np.random.Generator, factors: Sequence[Factor]) -> Iterator[Any]:
    """Random parameters, and equally weighted random values of the nodes."""
    arrays = [array for factor in factors for array in (factor.log_density, factor.count)]
    used, sizes = set().union(*map(variables, arrays)), small_sizes(*arrays)
    # More columns than latents, or weights that are inverted through would be singular.
    columns = {size for factor in factors for size in factor.node.shape if not size.is_Integer}
    sizes.update({size.key: sizes[size.key] + 3 for size in columns})
    states = math.prod(sized([v.states for v in used if v.states is not None], sizes))
    longest = max((size for v in used for size in sized(v.axes, sizes)), default=1)
    count = 200 + min(states, 400) * (longest + 12) * 2
    for inputs in INPUT_DOMAINS:
        for _ in range(2):
            values = random_values(rng, used, sizes, (count,), input_domain=inputs)
            for factor in factors:
                _clip_to_ends(factor, values)
            yield {**values, WEIGHTS.key: np.ones(count), COUNT.key: count}


def _clip_to_ends(factor: Factor, values: dict[str, Any]) -> None:
    if factor.family.ends is not None:
        indices, _, _, arguments = factor.whole
        ends = map(sp.S, factor.family.ends(*arguments))
        low, high = (evaluate(Tensor(e, *indices), values) if e.is_finite else None for e in ends)
        values[factor.node.key] = np.clip(values[factor.node.key], low, high)


def _is_well_posed(update: sp.Expr, values: dict[str, Any]) -> bool:
    """Normal equations that are singular for every q have no solution to print."""
    conditions = []

    def look(inverse: Inverse) -> sp.Expr:
        indices, entry = inverse.open()
        matrix = evaluate(Tensor(entry, *(free_indices(entry) - {*indices}), *indices), values)
        conditions.append(np.max(np.linalg.cond(matrix)))
        return inverse

    replace_parts(update, Inverse, look)
    return all(condition < 1e11 for condition in conditions)
