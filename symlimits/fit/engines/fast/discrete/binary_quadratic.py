"""The exact posterior of coupled bits, with far fewer exponentials than there are states."""

import math
from dataclasses import replace

import numpy as np

from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior
from ....kernels.bits.binary_quadratic import all_states, binary_quadratic
from ...base import ChunkState, Context, Setting
from ...stack import widest
from .coupled_bits import CoupledBits
from .enumeration import Enumeration

_CHUNK_ENTRIES = 2**17


class BinaryQuadratic(Enumeration):
    """Plain enumeration takes over where the quadratic form is inaccurate."""

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        self.form = CoupledBits.of(setting)
        self.natural_form = None if self.form else self.natural_form  # only one of them prepares
        self.fast_size = max(256, _CHUNK_ENTRIES // widest(self.graph, setting.constants))

    def prepare(self, context: Context[np.ndarray]) -> Context[np.ndarray]:
        if self.form is None or (coupling := self.form.coupling(context.values)) is None:
            return super().prepare(context)
        return replace(context, chunk_size=self.fast_size, prepared=coupling)

    def infer(self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState) -> Posterior:
        values, form, coupling = context.values, self.form, context.prepared
        if form is None or coupling is None:
            return super().infer(chunk, context, state)
        gain, means, second = binary_quadratic(form.fields(chunk, values), coupling, chunk.weights)
        (at_zero,) = self.log_joint(form.at(chunk, values, np.zeros((1, 1, len(coupling)))))
        weighted = means if chunk.weights is None else means * chunk.weights[:, None]
        scope_q = form.scope_q(chunk, means, second - weighted.T @ means)
        evidence = np.ravel(at_zero + gain)
        return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)

    def most_likely(
        self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState
    ) -> dict[str, np.ndarray]:
        if self.form is None or context.prepared is None:
            return super().most_likely(chunk, context, state)
        states, fields = all_states(self.form.bits.size), self.form.fields(chunk, context.values)
        energies = np.vecdot(states @ context.prepared, states) / 2
        blocks = np.array_split(fields, math.ceil(chunk.count / self.plain_size))
        best = np.concatenate([(block @ states.T + energies).argmax(1) for block in blocks])
        return self.form.bits.split(states[best])
