"""A plate whose log density is quadratic in the data of a row, as in a linear mixed model.

Each data point then needs only the mean and the covariance of its rows, which one pass gives.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from .....derive.expectations.rules import GaussianRule, in_canonical_order
from .....derive.posterior.free_form import FreeFormBlock
from .....derive.posterior.plan import PosteriorPlan
from .....derive.posterior.unknowns import Unknowns
from .....expressions import Expect, Scope, Variable, degree
from .....graph import Graph
from .....lowering import Values
from ....data.dataset import Chunk, repeats
from ....expectations.posterior import Posterior
from ...base import Context, Setting, Unsuited
from ...general.by_point import ByPoint, FrameByPoint
from ...general.engine import GeneralEngine, SweepState
from ...general.frame import Arrays
from ...stack import Stack

_MOMENTS = "moments of the rows"  # their key in a chunk's memory
_LARGEST_TERM = 1e4  # an expanded square loses a digit for each factor of 10 in what cancels


def _row_data(graph: Graph) -> list[Variable]:
    return in_canonical_order(*filter(repeats, (*graph.observed, *graph.inputs.values())))


class _MomentsFrame(FrameByPoint):
    """The data of the rows is each point's mean, and has a covariance as a latent would."""

    def __init__(self, unknowns: Unknowns, chunk: Chunk, values: Values, memory: Mapping) -> None:
        if _MOMENTS not in memory:
            slots = _row_moments(Stack(_row_data(unknowns.graph), values), chunk)
            memory = {**memory, _MOMENTS: (None, slots)}
        means, covariances, self.variances = memory[_MOMENTS][1]
        points = replace(chunk, values={**chunk.values, **means}, lengths=None)
        super().__init__(unknowns, points, values, memory)
        self.chunk = chunk
        self.data[Scope.STEP].update(covariances)


def _row_moments(stack: Stack, chunk: Chunk) -> list[Arrays]:
    """The slots of each point's mean, of its covariance, and of that covariance's diagonal alone.

    Points run along memory, which suits the sums.
    """
    assert chunk.lengths is not None
    lengths, starts = chunk.lengths, np.cumsum(chunk.lengths) - chunk.lengths
    rows = np.vstack([chunk.values[v.key].reshape(lengths.sum(), -1).T for v in stack.places])
    means = np.add.reduceat(rows, starts, 1) / lengths
    rows = rows - np.repeat(means, lengths, 1)
    cov = np.empty((1, chunk.count, stack.size, stack.size), order="F")
    for n, column in enumerate(rows):
        products = np.add.reduceat(column * rows[n:], starts, 1) / lengths
        cov[..., n, n:] = cov[..., n:, n] = products.T
    variances = stack.blocks(cov * np.eye(stack.size))
    diagonal = {key: array if array.any() else array[:, :1] for key, array in variances.items()}
    return [stack.split(means.T), _points_last(stack.blocks(cov)), _points_last(diagonal)]


def _points_last(arrays: Arrays) -> Arrays:
    """Copies of arrays (1, points, ...) that are a matrix over entries and points in memory."""
    return {key: np.moveaxis(np.moveaxis(a, 1, -1).copy(), -1, 1) for key, a in arrays.items()}


class _OnMoments(ByPoint):
    frame_type = _MomentsFrame

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        self.over_rows = GaussianRule(frozenset(_row_data(setting.graph)))
        super().__init__(setting, plan)

    def _posterior(self, frame: Any, *rest: Any) -> Any:
        """None where the terms that cancel, which a diagonal covariance shows, are too large."""
        (energy,) = self._energies[Scope.STEP]({**frame.seen_by(Scope.STEP), **frame.variances})
        return super()._posterior(frame, *rest) if np.abs(energy).mean() < _LARGEST_TERM else None


class RowMoments(GeneralEngine[None]):
    """The general step on the rows takes over for posteriors about each point."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        _require_quadratic_rows(setting, plan)
        super().__init__(setting, plan)
        self._fast = _OnMoments(setting, plan)

    def infer(self, chunk: Chunk, context: Context[None], state: SweepState | None) -> Posterior:
        found = None if context.detailed else self._fast.infer(chunk, context, state)
        return found or super().infer(chunk, context, state)


def _require_quadratic_rows(setting: Setting, plan: PosteriorPlan) -> None:
    graph, summary, moments = setting.graph, setting.summary, setting.plan.moments
    data = frozenset(_row_data(graph))
    if not data or graph.shared or any(map(repeats, graph.latents)) or not plan.is_exact:
        raise Unsuited("the latents are not those of a point above a plate")
    gaps = summary.unseen or summary.censored or summary.dataset.has_empty_points
    if gaps or any(v.states is not None for v in data):
        raise Unsuited("the rows are not all numbers")
    if not all(isinstance(block, FreeFormBlock) for block in plan.blocks):
        raise Unsuited("q is not of free form")
    if Stack(list(data), setting.constants).size > setting.constants[graph.lengths[0].key]:
        raise Unsuited("the moments would be larger than the rows")
    means = [mean.body for array in moments.definitions(Scope.STEP) for mean in array.atoms(Expect)]
    if any(s.is_open for s in moments.statistics) or any(
        degree(expr, data) > 2 for expr in (*means, *(f.log_density for f in graph.factors))
    ):
        raise Unsuited("the log joint is not quadratic in a row's data")
