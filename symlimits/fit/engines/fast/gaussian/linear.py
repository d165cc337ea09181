"""The exact posterior of latents that are jointly Gaussian, given any discrete ones."""

import math
from dataclasses import replace
from functools import partial

import numpy as np
import sympy as sp

from .....derive.expectations.rules import GaussianRule
from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope, Variable
from .....lowering import compiled
from ....data.dataset import Chunk, Dataset, add_each
from ....expectations.posterior import Posterior, ScopePosterior
from ....kernels.linalg import inverse_cholesky, log_det_of_square, semidefinite_root, times
from ...base import ChunkState, Context, Engine, Setting, needs_two_moments
from ...stack import Stack, widest
from ...states import normalise, state_table
from ..quadratic import quadratic

_CHUNK_ENTRIES = 2**18
_FARTHEST = 1e4  # of a column's mean from 0, in standard deviations, for data to be condensed
_LOG_2PI = math.log(2 * math.pi)


class LinearGaussian(Engine[np.ndarray]):
    """Missing entries of a Gaussian node count as latents here, with the seen ones clamped."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes, summary = self.graph, setting.constants, setting.summary
        continuous = [node for node in graph.latents if node.domain == "real"]
        discrete = [node for node in graph.latents if node.domain != "real"]
        unknowns = [*continuous, *summary.filled]
        self.rule = GaussianRule(frozenset(unknowns))
        self.quadratic = quadratic(tuple(graph.factors), self.rule.uncertain)
        self.count, self.states = state_table(plan.unknowns, discrete, sizes)
        self.stack = Stack(unknowns, sizes)
        self.filled = {node: summary.means[node.key] for node in summary.filled}
        self.log_joint = compiled(sp.Add(*(factor.log_density for factor in graph.factors)))
        self.pointwise = bool(self.filled or self.quadratic.varying - set(discrete))
        width = widest(graph, sizes) + self.stack.size ** (2 if self.pointwise else 1)
        self.chunk_size = max(1, _CHUNK_ENTRIES // (self.count * width))
        random = frozenset([*graph.nodes.values(), *graph.inputs.values()])
        is_plain = not (discrete or self.filled or graph.masked)
        self._condensable = is_plain and needs_two_moments(setting, random, _FARTHEST)
        # Where the means lie within a standard deviation of 0, nothing cancels without centring.
        self._centres = {
            k: m * np.any(m**2 > summary.variances[k]) for k, m in summary.means.items()
        }

    def condense(self, dataset: Dataset) -> Dataset:
        """D + 1 points with the mean and covariance of D columns of data serve just as well."""
        if not (self._condensable and dataset.count > 4 * dataset.width and dataset.total_weight):
            return dataset
        centres = {v: self._centres[v.key] for v in dataset.arrays}
        size, count = max(512, _CHUNK_ENTRIES // dataset.width), dataset.total_weight
        (first, second), _ = dataset.fold(partial(_raw_moments, centres), add_each, size)
        mean = first / count
        root = semidefinite_root(second / count - np.outer(mean, mean))
        points = mean + _simplex(len(root)) @ root.T
        parts = np.split(points, np.cumsum([centre.size for centre in centres.values()]), axis=1)
        arrays = {
            v: p.reshape(-1, *c.shape) + c
            for (v, c), p in zip(centres.items(), parts, strict=False)
        }
        return Dataset(arrays, weights=np.full(len(points), count / len(points)))

    def prepare(self, context: Context[np.ndarray]) -> Context[np.ndarray]:
        """Prepares the root of each state's covariance, if all points have the same."""
        context = replace(context, values={**context.values, **self.states})
        if self.pointwise:
            return context
        precision = self.quadratic.precision(self.stack, context.values)
        return replace(context, prepared=inverse_cholesky(precision))

    def rounding(self, context: Context[np.ndarray]) -> float:
        """The log-determinant errs by about ε Λ_ii Σ_ii, where Σ = W'W for the prepared root W."""
        if (root := context.prepared) is None:
            return 0.0
        return 1e-16 * float(np.max(np.sum(np.linalg.inv(root) ** 2, -1) * np.sum(root**2, -2)))

    def infer(self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState) -> Posterior:
        values, root = context.values, context.prepared
        data = {key: array[None] for key, array in chunk.values.items()}
        start, free = self._start(chunk)
        values = {**values, **data, **self.stack.split(start)}
        gradient, unseen = self.quadratic.gradient(self.stack, values), None
        if root is None:
            precision = self.quadratic.precision(self.stack, values)
            if free is not None:  # a seen entry gets an equation of its own, and does not move
                both = free[..., None] * free[..., None, :]
                precision = precision * both + (1 - free[..., None]) * np.eye(self.stack.size)
                gradient, unseen = gradient * free, self._unseen_entropy(precision, free)
            root = inverse_cholesky(precision)
        cov, log_det = root.mT @ root, log_det_of_square(root)
        means = start + times(root.mT, times(root, gradient))
        dimension = self.stack.size if free is None else free.sum(-1)
        data.update(self.stack.split(means))
        # p(y) = p(y, z) / q(z) for any z. At the mean, nothing large cancels.
        log_joint = self.log_joint({**values, **data})[0] + (log_det + dimension * _LOG_2PI) / 2
        weights, evidence = normalise(np.broadcast_to(log_joint, (self.count, chunk.count)))
        data.update(self.stack.blocks(cov if free is None else cov * both, self.quadratic.pairs))
        arrays = {**data, **self.states}
        scope_q = ScopePosterior(weights, arrays, chunk.count, self.rule, unseen_entropy=unseen)
        return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)

    def _start(self, chunk: Chunk) -> tuple[np.ndarray, np.ndarray | None]:
        """A point from which to take one Newton step, and which of its entries may move."""
        if not self.filled:
            return np.zeros((1, 1, self.stack.size)), None
        start = np.zeros((1, chunk.count, self.stack.size))
        free = np.ones_like(start)
        for node, mean in self.filled.items():
            data, place = chunk.values[node.key], self.stack.places[node]
            free[0, :, place] = np.isnan(data).reshape(chunk.count, -1)
            start[0, :, place] = np.where(np.isnan(data), mean, data).reshape(chunk.count, -1)
        return start, free

    def _unseen_entropy(self, precision: np.ndarray, free: np.ndarray) -> np.ndarray | int:
        """H(missing | seen, parents) of childless nodes. Q and Q̄ leave it out."""
        places = [self.stack.places[node] for node in self.filled if not self.graph.using(node)]
        return sum(
            (free[..., p].sum(-1) * (_LOG_2PI + 1) - np.linalg.slogdet(precision[..., p, p])[1]) / 2
            for p in places
        )


def _simplex(dimension: int) -> np.ndarray:
    """The corners of a regular one, as rows with the mean 0 and the unit covariance."""
    side = math.sqrt(dimension + 1)
    return np.vstack([side * np.eye(dimension) - 1 / (side + 1), np.full(dimension, -1.0)])


def _raw_moments(centres: dict[Variable, np.ndarray], chunk: Chunk, _: None) -> tuple[list, None]:
    """The weighted sums of the centred rows, and of their outer products."""
    arrays = (
        chunk.values[v.key] - c if c.any() else chunk.values[v.key] for v, c in centres.items()
    )
    blocks = [array.reshape(chunk.count, -1) for array in arrays]
    centred = np.hstack(blocks) if len(blocks) > 1 else blocks[0]
    weighted = centred if chunk.weights is None else centred * chunk.weights[:, None]
    return [np.ones(chunk.count).dot(weighted), weighted.T.dot(centred)], None
