"""The plan whose one block is a Gaussian with closed means. No other block waits for it.

So an E-step is one ascent, which runs until the natural gradient is short enough.
"""

import math
from collections.abc import Mapping

import numpy as np

from ....derive.expectations.rules import mean_slot
from ....derive.posterior.plan import PosteriorPlan
from ....expressions import Variable
from ...data.dataset import Chunk
from ...expectations.posterior import Posterior
from ...kernels.natural_gradient import Gaussians, ascend, start
from ...m_step.expansion import Motion
from ..base import Context, Setting, StepHints
from ..stack import latent_names, widest
from .engine import GeneralEngine
from .frame import Frame
from .gaussian import GaussianRunner

_CHUNK_ENTRIES, _MOST_ENTRIES = 2**17, 2**19
_ENOUGH_POINTS = 128  # to outweigh a chunk's fixed cost, where the matrices are large
_FIRST_ACCURACY = 0.3  # for each latent. An M-step on a q that knows nothing would undo the start


class OneGaussian(GeneralEngine[None]):
    """A chunk's state is its q. In a chain, the whole chunk is one Gaussian with one step size."""

    most_axes_of_cov = math.inf

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, names = self.graph, latent_names(self.graph)
        self._runner: GaussianRunner = self.runners[0]
        self.tol, self.integration_error = 1e-6, 0.0
        self.movable = frozenset(() if self._runner.block.is_chain else graph.latents)
        matrix, width = self._runner.pair.size**2, widest(graph, self.sizes)
        if graph.lengths:
            self.description = f"q is one Gaussian over all steps of {names}."
            self.chunk_size = max(1, 2 * _CHUNK_ENTRIES // (matrix + width))
        else:
            self.description = f"q is a Gaussian with full covariance over {names}."
            cheap, most = (n // (matrix + 4 * width) for n in (_CHUNK_ENTRIES, _MOST_ENTRIES))
            self.chunk_size = max(1, cheap, min(_ENOUGH_POINTS, most))

    def infer(self, chunk: Chunk, context: Context[None], state: Gaussians | None) -> Posterior:
        frame = self._frame(chunk, context, None, local=self.plan.needs_one_sweep)
        if self.plan.needs_one_sweep:  # the log joint is quadratic, so there is nothing to climb
            self._sweep(frame)
            q, unsettled = self._runner.target(frame).packed(frame.q[self._runner]), 0.0
        else:
            q, unsettled = self._climb(frame, context.hints, state)
        by_point = self._free_energy(frame)
        return Posterior(self._q_by_scope(frame, context), by_point.sum(), q, unsettled, by_point)

    def _climb(
        self, frame: Frame, hints: StepHints, q: Gaussians | None
    ) -> tuple[Gaussians, float]:
        """Sets the frame's q, and gives it with its distance from the best one."""
        runner, accuracy = self._runner, hints.accuracy
        rows, size, is_chain = frame.count(runner.level), runner.stack.size, runner.block.is_chain
        target = runner.target(frame)
        if q is None:
            q = start(target, *target.standard(rows, size))
            accuracy = min(accuracy, _FIRST_ACCURACY * (1 if is_chain else math.sqrt(size)))
        else:
            q = self._moved(q, hints.motions)
        steps = rows if is_chain else 1  # of one Gaussian. Distances are in their mean square
        q, _, distance = ascend(target, q, accuracy * math.sqrt(steps))
        runner.hand_over(frame, target, q)
        return q, float(distance.max() / math.sqrt(steps))

    def recall(self, chunk: Chunk, context: Context[None], state: Gaussians) -> Posterior:
        frame = self._frame(chunk, context, None, local=False)
        frame.set(self._runner, self._runner.target(frame).unpacked(state))
        return Posterior(self._q_by_scope(frame, context), np.nan, state)

    def _moved(self, q: Gaussians, motions: Mapping[Variable, Motion]) -> Gaussians:
        """The same q, in the units that parameter expansion gave the latents."""
        stack = self._runner.stack
        if not motions:
            return q
        matrix, shift = np.eye(stack.size), np.zeros(stack.size)
        for node, motion in motions.items():
            place = stack.places[mean_slot(node)]
            matrix[place, place], shift[place] = motion
        back = np.linalg.inv(matrix)
        cov, precision = back @ q.cov @ back.T, matrix.T @ q.precision @ matrix
        log_det = q.log_det + 2 * np.linalg.slogdet(back)[1]
        return Gaussians((q.mean - shift) @ back.T, cov, precision, log_det, q.step)
