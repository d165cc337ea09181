"""Where a node's values may lie: the ends of its support, and the checks of values against them."""

from collections.abc import Callable, Iterator

import numpy as np
import sympy as sp

from ..errors import naming
from ..expressions import Tensor, variables
from ..families.domains import DESCRIPTIONS, inside
from ..lowering import Values, evaluate
from .factors import Factor
from .probes import sized

Refuse = Callable[[np.ndarray, str], None]  # (bad, why) raises if any entry is bad

# The least and the greatest value of an entry, in each continuous domain or support.
RANGES = {
    **dict.fromkeys(("real", "circle", "spd"), (-np.inf, np.inf)),
    **dict.fromkeys(("positive", "nonnegative"), (0, np.inf)),
    **dict.fromkeys(("unit", "simplex"), (0, 1)),
}


def _known_ends(factor: Factor, known: Values) -> Iterator[tuple[int, sp.Expr, np.ndarray]]:
    """Gives the side (1 for the upper), formula and value of each end that can be evaluated."""
    ends = factor.family.ends(*factor.whole.arguments) if factor.family.ends else ()
    for side, end in enumerate(map(sp.S, ends)):
        if not end.is_infinite and all(v.key in known for v in variables(end)):
            yield side, end, evaluate(Tensor(end, *factor.whole.indices), known)


def support_ends(factor: Factor, known: Values) -> list:
    """The lowest and the highest value of each entry of a continuous node, as far as known."""
    ends = list(RANGES[factor.family.support])
    for side, _, bound in _known_ends(factor, known):
        ends[side] = (np.fmin if side else np.fmax)(ends[side], bound)
    return ends


def on_the_edge(factor: Factor, values: Values) -> np.ndarray:
    """Marks the draws that are at an end of a continuous support, or one float from it."""
    support, drawn = factor.family.support, values[factor.node.key]
    if support == "spd":
        return ~inside(drawn, "spd")
    if support not in RANGES:
        return np.zeros(0, dtype=bool)
    # In a simplex, an entry of 1 is an edge only where another is 0.
    low, high = (0.0, np.inf) if support == "simplex" else support_ends(factor, values)
    least = np.maximum(np.nextafter(low, np.inf), low + np.finfo(float).tiny)
    return (drawn <= least) | (drawn >= np.nextafter(high, -np.inf))


def in_rows_of(factor: Factor, data: Values) -> Values:
    """Leaves out the raw data that is not yet laid out as this factor's formulas take it."""
    parents = (v for v in factor.variables if v.random)
    step = factor.node.per_step
    apart = {v.key for v in parents if getattr(v, "per_step", False) != step or v.states}
    return {key: value for key, value in data.items() if key not in apart}


def check_support(factor: Factor, values: np.ndarray, data: Values, refuse: Refuse) -> None:
    """Refuses values of a node that have no density. NaN passes."""
    family, node, known = factor.family, factor.node, in_rows_of(factor, data)
    if family.support != "real":
        outside = ~inside(values, family.support)
        whole = tuple(range(outside.ndim, values.ndim))  # the axes of a simplex or a matrix
        outside = np.expand_dims(outside, whole) & ~np.isnan(values).any(whole, keepdims=True)
        if family.support in ("simplex", "unit"):
            outside = outside | (values <= 0) | ((values == 1) & (family.support == "unit"))
        strictly = "strictly " if family.support == "unit" else ""
        why = f"a {family.name} node must be {strictly}{DESCRIPTIONS[family.support]}"
        refuse(np.broadcast_to(outside, values.shape), why)
    if node.states is not None:
        (count,) = sized([node.states], known)
        refuse(values >= count, f"the node has {count} states, numbered from 0")
    for side, end, bound in _known_ends(factor, known):
        beyond = values > bound if side else values < bound
        refuse(beyond, f"that is past the end {end} of the support")
    check_conditions(factor, known)


def check_conditions(factor: Factor, known: Values) -> None:
    """Checks what a family asks beyond its domains, such as df > D - 1, if `known` decides it."""
    with naming(f"{'Node' if factor.node.random else 'The prior of'} {factor.node.name!r}"):
        factor.family.check(factor.whole.arguments, known, factor.whole.x)
