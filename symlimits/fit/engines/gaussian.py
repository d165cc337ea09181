"""A Gaussian q for each point, with full covariance over all of its latents."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from ...expressions import Variable
from ...lowering import Values
from ..beliefs import Belief, Posterior
from ..dataset import Chunk
from ..expansion import Motion
from ..kernels.stacked_inverse import invert_each
from .base import Engine, Guide, Setting, require_independent_points
from .enumeration import widest
from .mean_density import MeanDensity, gaussian_reading, mean_density, require_statistics
from .natural_gradient import Energy, Gaussians, ascend, start
from .quadratic import Stack

_CHUNK_ENTRIES, _MOST_ENTRIES = 2**17, 2**19
_ENOUGH_POINTS = 128  # to outweigh a chunk's fixed cost, where the matrices are large
LOG_2PI_E = math.log(2 * math.pi * math.e)
FIRST_ACCURACY = 0.3  # for each latent. An M-step on a q that knows nothing would undo the start


@dataclass(frozen=True)
class _Points:
    """The landscape of one chunk."""

    density: MeanDensity
    stack: Stack
    values: Values
    data: Values

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        data = {key: array[rows][None] for key, array in self.data.items()}
        return self.density(self.stack, {**self.values, **data}, mean, cov)

    def solve(self, precision: np.ndarray, slope: np.ndarray) -> tuple[Any, Any, Any]:
        cov, log_det = invert_each(precision)
        return (cov @ slope[..., None])[..., 0], cov, log_det

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1))


class Gaussian(Engine):
    """The state is q itself."""

    name = posterior = "gaussian"
    tol = 1e-6

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        graph, sizes = self.graph, setting.constants
        require_independent_points(graph)
        self.reading = gaussian_reading(setting)
        self.density = mean_density(tuple(graph.factors), self.reading)
        require_statistics(setting, self.reading)
        self.stack = Stack(graph.latents, sizes)
        width = self.stack.size**2 + 4 * widest(graph, sizes)
        self.chunk_size = max(
            1, _CHUNK_ENTRIES // width, min(_ENOUGH_POINTS, _MOST_ENTRIES // width)
        )

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        return values, Guide()

    def guided(self, context: Any, guide: Guide) -> Any:
        return context[0], guide

    def infer(self, chunk: Chunk, context: Any, state: Gaussians | None) -> Posterior:
        values, guide = context
        points, size = _Points(self.density, self.stack, values, chunk.values), self.stack.size
        if state is None:
            identity = np.tile(np.eye(size), (chunk.count, 1, 1))
            q = start(points, np.zeros((chunk.count, size)), identity)
            accuracy = min(guide.accuracy, FIRST_ACCURACY * math.sqrt(size))
        else:
            q, accuracy = self._moved(state, guide.motions), guide.accuracy
        q, energy, distance = ascend(points, q, accuracy)
        free_energy = np.sum(energy + (q.log_det + size * LOG_2PI_E) / 2)
        beliefs = self._beliefs(chunk, q)
        return Posterior(beliefs, free_energy, q, float(distance.max()))

    def recall(self, chunk: Chunk, context: Any, state: Gaussians) -> Posterior:
        return Posterior(self._beliefs(chunk, state), np.nan, state)

    def _beliefs(self, chunk: Chunk, q: Gaussians) -> dict[str, Belief]:
        data = {key: array[None] for key, array in chunk.values.items()}
        data.update(self.density.slots(self.stack, q.mean, q.cov))
        return {"point": Belief(np.ones((1, chunk.count)), data, chunk.count, self.reading)}

    def _moved(self, q: Gaussians, motions: Mapping[Variable, Motion]) -> Gaussians:
        """The same beliefs about the latents, in the units that parameter expansion gave them."""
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
