"""The joint states of discrete latents."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import sympy as sp

from .....graph import Graph, Node, sized
from .....graph.values import one_hot
from ...base import Unsuited

MAX_STATES = 2**20
MANY_STATES = 2**14


def levels(graph: Graph, node: Node, sizes: Mapping[str, Any]) -> range | None:
    """The values that each entry can take, if they are finitely many."""
    if node.states is not None:
        return range(*sized([node.states], sizes))
    if node.domain == "binary":
        return range(2)
    factor = graph.factors_of(node)[0]
    if node.domain == "count" and factor.family.ends is not None:
        low, high = map(sp.S, factor.family.ends(*factor.whole.arguments))
        if low.is_Integer and high.is_Integer:
            return range(int(low), int(high) + 1)
    return None


def count_states(graph: Graph, nodes: Sequence[Node], sizes: Mapping[str, Any]) -> int:
    bits = 0.0
    for node in nodes:
        if (own := levels(graph, node, sizes)) is None:
            raise Unsuited(f"latent {node.name!r} has infinitely many values")
        bits += math.prod(sized(node.shape, sizes)) * math.log2(len(own))
    if bits > math.log2(MAX_STATES) + 1e-9:
        names = ", ".join(repr(node.name) for node in nodes)
        raise Unsuited(
            f"{names} has 2^{bits:.3g} states, and at most {MAX_STATES:,} can be enumerated"
        )
    return round(2**bits)


def state_table(
    graph: Graph, nodes: Sequence[Node], sizes: Mapping[str, Any]
) -> dict[str, np.ndarray]:
    """Each node's value in each joint state, with leading axes (states, 1)."""
    count, table = count_states(graph, nodes, sizes), {}
    remaining = np.arange(count)
    for node in nodes:
        own, shape = levels(graph, node, sizes) or range(1), sized(node.shape, sizes)
        digits = np.empty((count, math.prod(shape)))
        for column in range(digits.shape[1]):
            remaining, digits[:, column] = np.divmod(remaining, len(own))
        table[node.key] = one_hot(node, own.start + digits.reshape(count, 1, *shape), sizes)
    return table


def normalise(log_joint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule over the first axis: the probabilities, and the log evidence."""
    top = log_joint.max(0)
    weights = np.exp(log_joint - top)
    total = weights.sum(0)
    weights /= total
    return weights, top + np.log(total)
