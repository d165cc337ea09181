"""The mean log joint of a Gaussian block, in the arrays that natural-gradient ascent works on."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, Protocol

import numpy as np

from ....derive.posterior.gaussian import GaussianBlock
from ....expressions import Scope
from ....lowering.contraction import contract
from ...expectations.posterior import row_weights
from ...kernels.gaussian_chain.cyclic_reduction import reduce_chain
from ...kernels.linalg import inverse_cholesky
from ...kernels.natural_gradient import DenseMatrices, Energy, Gaussians
from ..stack import Stack
from .arrow import Arrow
from .frame import Arrays, Frame, Runner


class GaussianTerms(Runner, Protocol):
    """What a target reads of a `GaussianRunner`."""

    block: GaussianBlock
    outer: Stack
    arrow: Arrow | None
    is_solved: bool

    def energies(self, frame: Frame, q: Arrays, evidence: float) -> Iterator[tuple[Scope, Energy]]:
        """For each scope, its terms' mean and gradients in the moments of what it sees."""


class _Target:
    """A block's terms in a frame, with the other nodes' factors raised to the power `evidence`.

    Below outer levels, a mean gains a last axis (1 + W). It has the mean itself, and then the
    slopes in the outer entries once those are whitened. A step treats all those columns alike.
    """

    def __init__(self, runner: GaussianTerms, frame: Frame, evidence: float) -> None:
        self.runner, self.frame, self.evidence = runner, frame, evidence
        if runner.block.given:
            self._forth = np.eye(1 + runner.outer.size) if runner.is_solved else self._whitening()
            self._back = np.linalg.inv(self._forth)

    def _whitening(self) -> np.ndarray:
        """[[1, 0], [m, L]], for the outer mean m and the root L of its covariance."""
        outer, frame, level = self.runner.outer, self.frame, self.runner.level
        rows = 1 if all(node.shared for node in self.runner.block.given) else frame.count(level)
        matrix = np.tile(np.eye(1 + outer.size), (1, rows, 1, 1))
        for node in (node for node in outer.places if node.key in frame.values):  # it is at a start
            matrix[..., 1:, 0][..., outer.places[node]] = frame.values[node.key].ravel()
        for other, q in frame.q.items():
            if (nodes := other.block.nodes)[0] in outer.places:
                at = 1 + np.r_[tuple(outer.places[node] for node in nodes)]
                root = q["cov"] @ inverse_cholesky(q["cov"], strict=False).mT
                matrix[..., at, 0] = frame.gather(q["mean"], other.level, level)
                matrix[..., at[:, None], at] = frame.gather(root, other.level, level)
        return matrix

    def _joined(self, q: Arrays) -> np.ndarray:
        if "slopes" not in q:
            return q["mean"]
        return _times(np.concatenate([q["mean"][..., None], q["slopes"]], -1), self._forth)

    def _apart(self, mean: np.ndarray) -> Arrays:
        if not self.runner.block.given:
            return {"mean": mean}
        both = _times(mean, self._back)
        return {"mean": both[..., 0], "slopes": both[..., 1:]}

    def _pulled(self, gradient: np.ndarray) -> np.ndarray:
        return _times(gradient, self._back.mT) if self.runner.block.given else gradient


def _times(rows: np.ndarray, matrices: np.ndarray) -> np.ndarray:
    return contract("...hi,...ij->...hj", rows, matrices)


class OfRows(_Target):
    """Each row is a Gaussian of its own. Its matrices are dense, or else arrows."""

    def __init__(self, runner: GaussianTerms, frame: Frame, evidence: float) -> None:
        super().__init__(runner, frame, evidence)
        matrices = runner.arrow or DenseMatrices()
        self.solve, self.trace = matrices.solve, matrices.trace

    def standard(self, rows: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the covariance of standard normals."""
        return np.zeros((rows, size)), np.tile(np.eye(size), (rows, 1, 1))

    def packed(self, q: Arrays) -> Gaussians:
        mean, precision, step = (q[key][0] for key in ("mean", "precision", "step"))
        _, cov, log_det = self.solve(precision, mean)
        return Gaussians(self._joined(q)[0], cov, precision, log_det, step)

    def unpacked(self, q: Gaussians) -> Arrays:
        arrays = {key: getattr(q, key)[None] for key in ("cov", "precision", "step")}
        return self._apart(q.mean[None]) | arrays

    def at(self, q: Arrays) -> Energy:
        return self.energy(self._joined(q)[0], q["cov"][0], slice(None))

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        runner, frame, means, covs = self.runner, self.frame, mean[None], cov[None]
        if not isinstance(rows, slice):  # the others stay where they were last tried
            means, covs = self._joined(frame.q[runner]).copy(), frame.q[runner]["cov"].copy()
            means[0, rows], covs[0, rows] = mean, cov
        q = {**self._apart(means), "cov": covs}
        parts = zip(*(part for _, part in runner.energies(frame, q, self.evidence)), strict=True)
        value, gradient, precision = (reduce(np.add, arrays) for arrays in parts)
        if runner.block.is_diagonal:
            precision = precision * np.eye(mean.shape[-1])
        arrays = (value[0], self._pulled(gradient)[0], precision[0])
        pairs = zip(arrays, (mean.shape[:1], mean.shape, cov.shape), strict=True)
        return Energy(*(_writable(a if len(a) == 1 else a[rows], shape) for a, shape in pairs))


def _writable(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """At its full size, in memory of its own. A full stack of matrices is always a new array."""
    is_new = array.shape == shape and len(shape) > 2 and array.flags.writeable
    return array if is_new else np.broadcast_to(array, shape).astype(float)


class OfChains(_Target):
    """One Gaussian for all steps of a chunk, with matrices (1, 2, steps, H, H).

    They hold the blocks on the diagonal, and those that join each step to the one before, which
    are 0 where a sequence starts.
    """

    def __init__(self, runner: GaussianTerms, frame: Frame, evidence: float) -> None:
        super().__init__(runner, frame, evidence)
        # One step size serves all sequences, so it is their weighted F that must rise.
        weights = row_weights(Scope.STEP, frame.chunk)
        is_even = weights is None or not weights.any()
        self.weights = np.ones(frame.count(Scope.STEP)) if is_even else weights / weights.mean()

    def standard(self, steps: int, size: int) -> tuple[np.ndarray, np.ndarray]:
        cov = np.zeros((1, 2, steps, size, size))
        cov[0, 0] = np.eye(size)
        return np.zeros((1, steps, size)), cov

    def packed(self, q: Arrays) -> Gaussians:
        cov, precision = (
            np.stack([q[a], q[b]], 1) for a, b in (("cov", "cross"), ("precision", "coupling"))
        )
        log_det = self.solve(precision, q["mean"])[2]
        return Gaussians(self._joined(q), cov, precision, log_det, q["step"].min(1))

    def unpacked(self, q: Gaussians) -> Arrays:
        matrices = {"cov": q.cov[:, 0], "cross": q.cov[:, 1]}
        matrices.update(precision=q.precision[:, 0], coupling=q.precision[:, 1])
        return {**self._apart(q.mean), **matrices, "step": np.full(q.mean.shape[:2], q.step[0])}

    def at(self, q: Arrays) -> Energy:
        return self.energy(self._joined(q), np.stack([q["cov"], q["cross"]], 1), slice(None))

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        q, frame = {**self._apart(mean), "cov": cov[:, 0], "cross": cov[:, 1]}, self.frame
        total = Energy(np.zeros(1), np.zeros(mean.shape), np.zeros(cov.shape))
        (gradient,), ((own, cross),), size = total.gradient, total.precision, cov.shape[-1]
        for scope, part in self.runner.energies(frame, q, self.evidence):
            (value,), (pull,), (precision,) = part
            steps: Any = slice(None) if scope is Scope.STEP else frame.rows(scope)
            total.value[0] += self.weights[steps].dot(np.broadcast_to(value, frame.count(scope)))
            gradient[steps] += pull[:, :size]
            own[steps] += precision[:, :size, :size]
            if head := pull.shape[1] - size:  # a move also holds the head of the step before it
                gradient[steps - 1, :head] += pull[:, size:]
                own[steps - 1, :head, :head] += precision[:, size:, size:]
                cross[steps, :, :head] += precision[:, :size, size:]
        return total._replace(gradient=self._pulled(total.gradient))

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
