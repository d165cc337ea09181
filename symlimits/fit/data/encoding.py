"""From the numbers of a chunk to what engines see: masks of seen entries, and one-hot states."""

from typing import Any

import numpy as np

from ...graph import Graph
from ...graph.values import one_hot


def encode(
    graph: Graph, benign: dict[str, Any], sizes: dict[str, Any], values: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """A masked entry holds a harmless value, so that its density times 0 is 0."""
    for node in graph.observed:
        if (seen := graph.factors_of(node)[0].seen) is not None:
            missing = np.isnan(values[node.key])
            values[seen.key] = 1.0 - missing
            values[node.key] = np.where(missing, benign[node.key], values[node.key])
        values[node.key] = one_hot(node, values[node.key], sizes)
    return values
