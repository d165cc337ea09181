"""The numeric test that a closed form must pass before anyone sees it."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import (
    Input,
    Inverse,
    Scope,
    Tensor,
    Variable,
    canonical_order,
    free_indices,
    is_random,
    replace_parts,
    variables,
)
from ...families.domains import inside, random_point
from ...graph import Factor, sized
from ...graph.probes import INPUT_DOMAINS, random_values, small_sizes
from ...lowering import COUNT, WEIGHTS, evaluate

_STEP, _MOST_STATES, _POINTS = 1e-5, 4096, 100


def is_maximiser(update: sp.Expr, parameter: Variable, factors: Sequence[Factor]) -> bool:
    """Whether Q, taken from the densities as declared, peaks at the update for a random q."""
    rng, passed = np.random.default_rng(0), 0
    inverted = [inverse.bound[0].size for inverse in update.atoms(Inverse)]
    inverted += parameter.shape[-1:] if parameter.domain == "spd" else ()

    def varying(factor: Factor) -> sp.Expr:
        """Without constants, which random sizes can make infinite, as for a Wishart's df < D."""
        terms = sp.Add.make_args(factor.log_density)
        return sp.Add(*(t for t in terms if parameter in variables(t) or is_random(t)))

    densities = {factor: varying(factor) for factor in factors}

    def log_joint(values: dict[str, Any], value: np.ndarray) -> Any:
        moved = {**values, parameter.key: value}
        return sum(evaluate(f.count, moved) * evaluate(d, moved) for f, d in densities.items())

    def energy(values: dict[str, Any], value: np.ndarray) -> float:
        return float(np.sum(values[WEIGHTS.key] * log_joint(values, value)))

    with np.errstate(all="ignore"):
        for values in _random_posteriors(rng, factors, inverted):
            weights = values[WEIGHTS.key] * ~(log_joint(values, values[parameter.key]) < -1e150)
            values[WEIGHTS.key] = weights / weights.sum()  # none on what is impossible
            before = energy(values, values[parameter.key])
            if not abs(before) < 1e12:
                continue
            new = np.asarray(evaluate(update, values), dtype=float)
            domain = parameter.domain.replace("positive", "nonnegative")
            if not (inside(new, domain).all() and _is_well_posed(update, values)):
                return False
            direction = _STEP * (random_point(rng, parameter.domain, new.shape) - new)
            # An entry that was clipped may move inwards only, and must not hide the others' slope.
            inner = direction * (new != 0) * (new != 1)
            top, *others = (energy(values, new + move) for move in (0, direction, inner, -inner))
            if not top + 1e-13 * (1 + abs(top)) >= np.max([before, *others]):
                return False
            if (passed := passed + 1) == 2:
                return True
    return False


def _random_posteriors(
    rng: np.random.Generator, factors: Sequence[Factor], inverted: Sequence[sp.Expr]
) -> Iterator[Any]:
    """Random parameters, and weighted values of the nodes: enough in each state for full rank."""
    arrays = [array for factor in factors for array in (factor.log_density, factor.count)]
    used, sizes = set().union(*map(variables, arrays)), small_sizes(*arrays)
    # More columns than latents, or weights that are inverted through would be singular.
    columns = {size for factor in factors for size in factor.node.shape if not size.is_Integer}
    sizes.update({size.key: sizes[size.key] + 3 for size in columns})
    # Many points, or a prior without a mode, such as Dirichlet(½), would outweigh their counts.
    shared = (factor.count for factor in factors if factor.scope is Scope.SHARED)
    sizes.update({n.key: _POINTS for count in shared for n in variables(count)})
    choosers = sorted((v for v in used if v.states is not None), key=canonical_order)
    counts = sized([chooser.states for chooser in choosers], sizes)
    rows = min(math.prod(counts), _MOST_STATES)
    points = 2 * max(sized(inverted, sizes), default=0) + 40 + 160 // rows
    for inputs in INPUT_DOMAINS:
        for shift in (0.5, -0.5):  # a root must be in the domain for data of either sign
            others = used.difference(choosers)
            values = random_values(rng, others, sizes, (rows, points), input_domain=inputs)
            for node in others:
                if node.random and node.domain == "real" and not isinstance(node, Input):
                    values[node.key] += shift
            row = np.arange(rows)
            for chooser, count in zip(choosers, counts, strict=True):
                row, states = np.divmod(row, count)
                states = states if rows < _MOST_STATES else rng.integers(count, size=rows)
                states = states[:, None]
                if shape := sized(chooser.shape, sizes):  # its entries must vary apart
                    states = np.add.outer(states[:, 0], rng.integers(count, size=(points, *shape)))
                values[chooser.key] = np.eye(count)[states % count]
            for factor in factors:
                _clip_to_ends(factor, values)
            weights = rng.uniform(1, 3, (rows, 1)) * rng.uniform(1, 2, (rows, points))
            yield {**values, WEIGHTS.key: weights, COUNT.key: 1}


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
