"""The exact posterior of coupled bits, with far fewer exponentials than there are states."""

import math
from typing import Any, NamedTuple

import numpy as np

from .....expressions import Scope
from .....lowering import Values
from ....data.dataset import Chunk
from ....expectations.posterior import Marginal, Posterior, ReaderOfSums
from ....kernels.bits.binary_quadratic import binary_quadratic
from ...base import Setting, require_all_seen, require_independent_points
from ...stack import widest
from .coupled_bits import CoupledBits, require_bits
from .enumeration import Enumeration
from .states import count_states

_CHUNK_ENTRIES, _MANY_STATES = 2**17, 2**16


class _Coupled(NamedTuple):
    values: Values
    coupling: np.ndarray


class BinaryQuadratic(Enumeration):
    """Plain enumeration takes over where the quadratic form is inaccurate."""

    name = "binary_quadratic"

    def __init__(self, setting: Setting) -> None:
        graph, sizes = setting.graph, setting.constants
        require_independent_points(graph)
        require_bits(graph)
        require_all_seen(setting)
        count_states(graph, graph.latents, sizes)
        self.form = CoupledBits(setting)
        super().__init__(setting)
        self.costly = self.count > _MANY_STATES
        self.fast_size = max(256, _CHUNK_ENTRIES // widest(graph, sizes))

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        coupling = self.form.coupling(values)
        return super().prepare(values, detailed) if coupling is None else _Coupled(values, coupling)

    def points_at_once(self, context: Any) -> int:
        return self.fast_size if isinstance(context, _Coupled) else super().points_at_once(context)

    def reader_of_sums(self, context: Any) -> ReaderOfSums | None:
        return None if isinstance(context, _Coupled) else super().reader_of_sums(context)

    def infer(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        if not isinstance(context, _Coupled):
            return super().infer(chunk, context, state)
        (values, coupling), form = context, self.form
        gain, means, second = binary_quadratic(form.fields(chunk, values), coupling, chunk.weights)
        (at_zero,) = self.log_joint(form.at(chunk, values, np.zeros((1, 1, len(coupling)))))
        weighted = means if chunk.weights is None else means * chunk.weights[:, None]
        scope_q = form.scope_q(chunk, means, second - weighted.T @ means)
        evidence = np.ravel(at_zero + gain)
        return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)

    def marginals(self, posterior: Posterior) -> dict[str, Marginal]:
        return self.form.marginals(posterior) or super().marginals(posterior)

    def most_likely(self, chunk: Chunk, context: Any, state: Any) -> dict[str, np.ndarray]:
        nodes = self.graph.latents
        if isinstance(context, _Coupled):
            states = self.form.bits.vector(nodes, [self.states[node.key] for node in nodes])[:, 0]
            energies = np.vecdot(states @ context.coupling, states) / 2
            fields = self.form.fields(chunk, context.values)
            blocks = np.array_split(fields, math.ceil(chunk.count / self.plain_size))
            best = np.concatenate([(block @ states.T + energies).argmax(1) for block in blocks])
        else:
            best = self.infer(chunk, context, state).q_by_scope[Scope.POINT].weights.argmax(0)
        return {node.name: self.states[node.key][best, 0] for node in nodes}
