"""From the numbers of a chunk to what engines see: masks of seen entries, and one-hot states."""

from typing import Any

import numpy as np

from ...expressions import Variable
from ...graph import Graph, sized
from ...graph.values import one_hot
from ...lowering import Values
from ...lowering.gathering import is_categorical_data
from ...lowering.one_hot import OneHot

_MOST_DENSE_STATES = 64  # up to here, matrix products on one-hot rows are the faster way


def encode(graph: Graph, benign: Values, sizes: Values, values: dict[str, Any]) -> dict[str, Any]:
    """Encodes a chunk in place. A masked entry gets its `benign` value, whose density is finite."""
    for node in graph.observed:
        if (seen := graph.factors_of(node)[0].seen) is not None:
            missing = np.isnan(values[node.key])
            values[seen.key] = 1.0 - missing
            values[node.key] = np.where(missing, benign[node.key], values[node.key])
    for variable in (*graph.observed, *graph.inputs.values()):
        own = values[variable.key]
        if has_many_states(variable, sizes) and not np.isnan(own).any():
            values[variable.key] = OneHot.of(own, *sized([variable.states], sizes))
        else:
            values[variable.key] = one_hot(variable, own, sizes)
    return values


def has_many_states(variable: Variable, sizes: Values) -> bool:
    """Whether its data is held as indices."""
    return is_categorical_data(variable) and sized([variable.states], sizes)[0] > _MOST_DENSE_STATES
