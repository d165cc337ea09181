"""Whether values lie in the support of their node."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import Tensor, variables
from ...families.domains import DESCRIPTIONS, inside
from ...graph import Factor, sized
from ...graph.values import check_conditions
from ...lowering import evaluate
from .dataset import repeats

_RANGES = {"positive": (0.0, np.inf), "nonnegative": (0.0, np.inf), "unit": (0.0, 1.0)}


def check_support(
    factor: Factor, values: np.ndarray, known: Mapping[str, Any], refuse: Any
) -> None:
    """`refuse(bad, why)` raises if any entry is bad. NaN passes."""
    family, node = factor.family, factor.node
    if family.support != "real":
        outside = ~inside(values, family.support)
        whole = tuple(range(outside.ndim, values.ndim))  # the axes of a simplex or a matrix
        outside = np.expand_dims(outside, whole) & ~np.isnan(values).any(whole, keepdims=True)
        if family.support in ("simplex", "unit"):
            outside = outside | (values <= 0) | ((values == 1) & (family.support == "unit"))
        strictly = "strictly " * (family.support == "unit")
        why = f"a {family.name} node must be {strictly}{DESCRIPTIONS[family.support]}"
        refuse(np.broadcast_to(outside, values.shape), why)
    if node.states is not None:
        (count,) = sized([node.states], known)
        refuse(values >= count, f"the node has {count} states, numbered from 0")
    for side, end, bound in _known_ends(factor, known):
        beyond = values > bound if side else values < bound
        refuse(beyond, f"that is past the end {end} of the support")
    check_conditions(factor, _usable(factor, known))


def _usable(factor: Factor, known: Mapping[str, Any]) -> dict[str, Any]:
    """Without the data that is not yet laid out as this factor's formulas take it."""
    apart = {
        v.key
        for v in factor.variables
        if v.random and (repeats(v) != repeats(factor.node) or v.states is not None)
    }
    return {key: value for key, value in known.items() if key not in apart}


def support_ends(factor: Factor, known: Mapping[str, Any]) -> tuple[Any, Any]:
    """The lowest and highest value of each entry of a scalar family, as far as they are known."""
    ends: list[Any] = list(_RANGES.get(factor.family.support, (-np.inf, np.inf)))
    for side, _, bound in _known_ends(factor, known):
        ends[side] = (np.fmin if side else np.fmax)(ends[side], bound)
    return ends[0], ends[1]


def _known_ends(factor: Factor, known: Mapping[str, Any]) -> Iterator[tuple[int, sp.Expr, Any]]:
    """The side (1 for the upper), formula and value of each finite end that can be evaluated."""
    if factor.family.ends is None:
        return
    known = _usable(factor, known)
    for side, end in enumerate(map(sp.S, factor.family.ends(*factor.whole.arguments))):
        if end.is_finite and all(v.key in known for v in variables(end)):
            yield side, end, evaluate(Tensor(end, *factor.whole.indices), known)
