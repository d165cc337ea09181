"""The joint states of discrete nodes, and Bayes' rule over them."""

import math
from collections.abc import Sequence

import numpy as np

from ...derive.posterior.unknowns import Unknowns
from ...graph import Node, sized
from ...graph.values import one_hot
from ...lowering import Values


def joint_values(
    nodes: Sequence[Node], counts: Sequence[int], sizes: Values, rank: int = 0
) -> tuple[int, list[np.ndarray]]:
    """The number of joint values, and each node's in them. An entry counts from 0 to its count.

    One value covers a node's axes after the first `rank`. Its array has the axes (values, 1), then
    `rank` axes of length 1, and then those.
    """
    shapes = [sized(node.shape[rank:], sizes) for node in nodes]
    size = math.prod(count ** math.prod(shape) for count, shape in zip(counts, shapes, strict=True))
    left, arrays = np.arange(size), []
    for count, shape in zip(counts, shapes, strict=True):
        digits = np.empty((size, math.prod(shape)))
        for column in range(digits.shape[1]):
            left, digits[:, column] = np.divmod(left, count)
        arrays.append(digits.reshape(size, 1, *[1] * rank, *shape))
    return size, arrays


def state_table(
    unknowns: Unknowns, nodes: Sequence[Node], sizes: Values, rank: int = 0
) -> tuple[int, dict[str, np.ndarray]]:
    """`joint_values` of nodes with finitely many, by key and as stored: a category is one-hot."""
    levels = [unknowns.levels(node) or (0, 1) for node in nodes]
    size, digits = joint_values(nodes, sized([count for _, count in levels], sizes), sizes, rank)
    arrays = zip(nodes, levels, digits, strict=True)
    return size, {node.key: one_hot(node, first + own, sizes) for node, (first, _), own in arrays}


def normalise(logs: np.ndarray, axis: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Bayes' rule along an axis: the probabilities, and the log evidence. 0 / 0 is uniform."""
    if logs.shape[axis] == 1:
        return np.ones(logs.shape), logs.squeeze(axis).copy()
    top = logs.max(axis, keepdims=True)
    weights = np.exp(logs - top)
    np.copyto(weights, 1.0, where=~(top > -np.inf))
    total = weights.sum(axis, keepdims=True)
    weights /= total
    return weights, np.squeeze(top + np.log(total), axis)
