"""A Gaussian q for each point, with full covariance over all of its latents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .....expressions import Scope, Variable
from .....lowering import Values
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior, ScopePosterior
from ....kernels.natural_gradient import Energy, Gaussians, ascend, start
from ....m_step.expansion import Motion
from ...base import Engine, Setting, StepHints, require_independent_points
from ...gaussian_layouts import LOG_2PI_E, Points
from ...stack import Stack, latent_names, widest
from .mean_density import MeanDensity, gaussian_rule, mean_density, require_statistics

_CHUNK_ENTRIES, _MOST_ENTRIES = 2**17, 2**19
_ENOUGH_POINTS = 128  # to outweigh a chunk's fixed cost, where the matrices are large
FIRST_ACCURACY = 0.3  # for each latent. An M-step on a q that knows nothing would undo the start


@dataclass(frozen=True)
class _Points(Points):
    """The log joint of one chunk."""

    density: MeanDensity
    stack: Stack
    values: Values
    data: Values

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        data = {key: array[rows][None] for key, array in self.data.items()}
        return self.density(self.stack, {**self.values, **data}, mean, cov)


class Gaussian(Engine):
    """The state is q itself."""

    name = posterior = "gaussian"
    tol = 1e-6

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        graph, sizes = self.graph, setting.constants
        require_independent_points(graph)
        self.rule = gaussian_rule(setting)
        self.density = mean_density(tuple(graph.factors), self.rule)
        require_statistics(setting, self.rule)
        self.stack = Stack(graph.latents, sizes)
        self.description = f"q is a Gaussian with full covariance over {latent_names(graph)}."
        width = self.stack.size**2 + 4 * widest(graph, sizes)
        self.chunk_size = max(
            1, _CHUNK_ENTRIES // width, min(_ENOUGH_POINTS, _MOST_ENTRIES // width)
        )

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        return values, StepHints()

    def with_hints(self, context: Any, hints: StepHints) -> Any:
        return context[0], hints

    def infer(self, chunk: Chunk, context: Any, state: Gaussians | None) -> Posterior:
        values, hints = context
        points, size = _Points(self.density, self.stack, values, chunk.values), self.stack.size
        if state is None:
            identity = np.tile(np.eye(size), (chunk.count, 1, 1))
            q = start(points, np.zeros((chunk.count, size)), identity)
            accuracy = min(hints.accuracy, FIRST_ACCURACY * math.sqrt(size))
        else:
            q, accuracy = self._moved(state, hints.motions), hints.accuracy
        q, energy, distance = ascend(points, q, accuracy)
        per_point = energy + (q.log_det + size * LOG_2PI_E) / 2
        q_by_scope = self._q_by_scope(chunk, q)
        return Posterior(q_by_scope, per_point.sum(), q, float(distance.max()), per_point)

    def recall(self, chunk: Chunk, context: Any, state: Gaussians) -> Posterior:
        return Posterior(self._q_by_scope(chunk, state), np.nan, state)

    def _q_by_scope(self, chunk: Chunk, q: Gaussians) -> dict[Scope, ScopePosterior]:
        data = {key: array[None] for key, array in chunk.values.items()}
        data.update(self.density.slots(self.stack, q.mean, q.cov))
        return {
            Scope.POINT: ScopePosterior(np.ones((1, chunk.count)), data, chunk.count, self.rule)
        }

    def _moved(self, q: Gaussians, motions: Mapping[Variable, Motion]) -> Gaussians:
        """The same q, in the units that parameter expansion gave the latents."""
        if not motions:
            return q
        matrix, shift = np.eye(self.stack.size), np.zeros(self.stack.size)
        for node, motion in motions.items():
            place = self.stack.places[node]
            matrix[place, place], shift[place] = motion
        back = np.linalg.inv(matrix)
        cov, precision = _between(back, q.cov), _between(matrix.T, q.precision)
        log_det = q.log_det + 2 * np.linalg.slogdet(back)[1]
        return Gaussians((q.mean - shift) @ back.T, cov, precision, log_det, q.step)


def _between(outer: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    """outer M outer' for each M."""
    return outer @ (matrices.reshape(-1, len(outer)) @ outer.T).reshape(matrices.shape)
