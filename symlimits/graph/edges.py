"""Draws that floats cannot tell from an end of their support."""

from typing import Any

import numpy as np
import sympy as sp

from ..expressions import Tensor
from ..families.domains import inside
from ..lowering import evaluate
from .factors import Factor

_ENDS = {
    "real": (-np.inf, np.inf),
    "positive": (0.0, np.inf),
    "nonnegative": (0.0, np.inf),
    "unit": (0.0, 1.0),
    "simplex": (0.0, np.inf),  # an entry of 1 is an edge only where another is 0
}


def on_the_edge(factor: Factor, values: dict[str, Any]) -> np.ndarray:
    """Which of a continuous node's draws are at an end of its support, or one float from it."""
    family, drawn = factor.family, values[factor.node.key]
    if family.support == "spd":
        return ~inside(drawn, "spd")
    if family.support not in _ENDS:
        return np.zeros(0, dtype=bool)
    low, high = _ENDS[family.support]
    if family.ends is not None:
        indices, _, _, arguments = factor.whole
        low, high = (
            float(end) if end.is_infinite else evaluate(Tensor(end, *indices), values)
            for end in map(sp.S, family.ends(*arguments))
        )
    least = np.maximum(np.nextafter(low, np.inf), low + np.finfo(float).tiny)
    return (drawn <= least) | (drawn >= np.nextafter(high, -np.inf))
