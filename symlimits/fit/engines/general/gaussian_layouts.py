"""The two forms in which natural-gradient ascent stores Gaussians, with their linear algebra."""

import math
from typing import Any

import numpy as np

from ....expressions import Scope
from ...data.dataset import Chunk
from ...expectations.posterior import row_weights
from ...kernels.gaussian_chain.cyclic_reduction import reduce_chain
from ...kernels.linalg import inverse_cholesky, log_det_of_square
from ...kernels.natural_gradient import Energy

LOG_2PI_E = math.log(2 * math.pi * math.e)


class Points:
    """One Gaussian for each row, with matrices (rows, H, H)."""

    def standard(self, rows: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of standard normals."""
        return np.zeros((rows, size)), np.tile(np.eye(size), (rows, 1, 1))

    def solve(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[Any, Any, Any]:
        root = inverse_cholesky(precision, strict=False)
        cov = root.mT @ root
        columns = gradient.reshape(*gradient.shape[:2], -1)
        return (cov @ columns).reshape(gradient.shape), cov, log_det_of_square(root)

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.vecdot(first.reshape(len(first), -1), second.reshape(len(first), -1))


class Chains:
    """One Gaussian for all steps of a chunk, with matrices (1, 2, steps, H, H).

    They hold the blocks on the diagonal, and those that join each step to the one before, which
    are 0 where a sequence starts.
    """

    weights: np.ndarray

    def standard(self, steps: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        cov = np.zeros((1, 2, steps, size, size))
        cov[0, 0] = np.eye(size)
        return np.zeros((1, steps, size)), cov

    @staticmethod
    def step_weights(chunk: Chunk) -> np.ndarray:
        """One step size serves all sequences, so it is their weighted F that must rise."""
        assert chunk.lengths is not None
        if chunk.weights is None or not chunk.weights.any():
            return np.ones(chunk.lengths.sum())
        weights = row_weights(Scope.STEP, chunk)
        return weights / weights.mean()

    def add(self, total: Energy, part: Energy, steps: Any) -> None:
        """A part that is wider than a step holds the head of the step before it too."""
        (gradient,), ((own, cross),) = total.gradient, total.precision
        size = gradient.shape[1]
        total.value[0] += self.weights[steps].dot(part.value)
        gradient[steps] += part.gradient[:, :size]
        own[steps] += part.precision[:, :size, :size]
        if head := part.gradient.shape[1] - size:
            gradient[steps - 1, :head] += part.gradient[:, size:]
            own[steps - 1, :head, :head] += part.precision[:, size:, size:]
            cross[steps, :, :head] += part.precision[:, :size, size:]

    def solve(self, precision: np.ndarray, gradient: np.ndarray) -> tuple[Any, Any, Any]:
        cov, columns = np.zeros(precision.shape), gradient.reshape(*gradient.shape[1:3], -1).T
        try:
            each = [reduce_chain(precision[0, 0], -precision[0, 1, 1:], own.T) for own in columns]
        except np.linalg.LinAlgError:
            return gradient * np.nan, cov, np.full(1, np.nan)
        cov[0, 0], cov[0, 1, 1:] = each[0].covs, each[0].cross
        means = np.stack([found.means for found in each], -1).reshape(gradient.shape)
        return means, cov, np.full(1, self.weights.dot(each[0].log_dets))

    def trace(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.vecdot(first.reshape(1, 2, -1), second.reshape(1, 2, -1)) @ [1.0, 2.0]
