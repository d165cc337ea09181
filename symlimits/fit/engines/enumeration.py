"""The exact posterior of discrete latents, by Bayes' rule over all their joint states."""

import math
from typing import Any

import numpy as np
import sympy as sp

from ...graph import Graph, sized
from ...lowering import Values, compiled
from ..beliefs import Belief, Posterior
from ..dataset import Chunk
from .base import Engine, Setting, require_all_seen, require_independent_points
from .pooling import Pooling
from .states import MANY_STATES, count_states, normalise, state_table

_BLOCK_ENTRIES, _BLOCK_POINTS = 2**19, 7000  # of logits and features that are worked on at once
_PLAIN_ENTRIES = 2**19  # of one array over states, points and columns
_LEAST_LOGIT = -300  # below it, exp and the products after it slow down on subnormal numbers


def widest(graph: Graph, sizes: Values) -> int:
    """The number of entries of the largest node or input."""
    variables = [*graph.nodes.values(), *graph.inputs.values()]
    return max(math.prod(sized(variable.axes, sizes)) for variable in variables)


class Enumeration(Engine):
    name = "enumeration"

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        graph, sizes, survey = self.graph, setting.constants, setting.survey
        require_independent_points(graph)
        self.count = count_states(graph, graph.latents, sizes)
        require_all_seen(setting)
        self.costly = self.count > MANY_STATES
        self.states = state_table(graph, graph.latents, sizes)
        self.log_joint = compiled(sp.Add(*(factor.log_density for factor in graph.factors)))
        wanted = setting.plan.moments.definitions("point")
        self.pooling = Pooling.of(
            graph.factors, wanted, self.count, survey, survey.sample.values, sizes
        )
        self.plain_size = max(1, _PLAIN_ENTRIES // (self.count * widest(graph, sizes)))
        width = self.count + (self.pooling.width if self.pooling else 0)
        self.block = min(max(8, _BLOCK_ENTRIES // width), _BLOCK_POINTS)
        self.chunk_size = max(self.block, min(2**15, 2**23 // self.count))

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        values = {**values, **self.states}
        fast = self.pooling is not None and not detailed
        return values, self.pooling.coefficients(values, self.count) if fast else None  # type: ignore[union-attr]

    def points_at_once(self, context: Any) -> int:
        return self.plain_size if context[1] is None else self.chunk_size

    def infer(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        values, coefficients = context
        if coefficients is not None:
            return self._pooled(chunk, coefficients)
        data = {key: array[None] for key, array in chunk.values.items()}
        (log_joint,) = self.log_joint({**values, **data})
        weights, evidence = normalise(np.broadcast_to(log_joint, (self.count, chunk.count)))
        belief = Belief(weights, {**data, **self.states}, chunk.count)
        return Posterior({"point": belief}, evidence.sum())

    def _pooled(self, chunk: Chunk, coefficients: np.ndarray) -> Posterior:
        assert self.pooling is not None
        sums, evidence = np.zeros(coefficients.shape), 0.0
        block = math.ceil(chunk.count / math.ceil(chunk.count / self.block))
        # Rows a power of two apart would all fall on the same lines of the cache.
        room, logits = (np.empty((rows, block | 8)) for rows in coefficients.shape[::-1])
        for start in range(0, chunk.count, block):
            features = self.pooling.features(chunk.values, slice(start, start + block), room)
            weights = np.matmul(coefficients, features, out=logits[:, : features.shape[1]])
            top = weights.max(0)
            weights -= top
            np.exp(np.maximum(weights, _LEAST_LOGIT, out=weights), out=weights)
            total = np.ones(self.count) @ weights
            smaller = weights if len(weights) < len(features) else features
            smaller *= 1 / total
            sums += weights @ features.T
            evidence += top.sum() + np.log(total).sum()
        return Posterior({"point": self.pooling.belief(sums, self.states, chunk.count)}, evidence)
