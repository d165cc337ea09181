"""A Gaussian q over whole sequences. Its precision is block tridiagonal, as the graph is."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .....expressions import Scope, Variable
from .....lowering import Values
from ....data.dataset import Chunk
from ....data.sequences import by_scope
from ....expectations.posterior import Posterior, ScopePosterior, chunk_sums
from ....kernels.gaussian_chain.cyclic_reduction import reduce_chain
from ....kernels.natural_gradient import Energy, Gaussians, ascend, start
from ...base import Engine, Setting, StepHints, Unsuited
from ...gaussian_layouts import LOG_2PI_E, Chains
from ...stack import Stack, latent_names, widest
from .mean_density import gaussian_rule, mean_density, require_statistics
from .variational import FIRST_ACCURACY

_CHUNK_ENTRIES = 2**18


class GaussianMarkov(Engine):
    """A chunk is one Gaussian, with one step size."""

    name, posterior = "gaussian_markov", "gaussian"
    tol = 1e-6

    def __init__(self, setting: Setting) -> None:
        super().__init__(setting)
        graph, sizes = self.graph, setting.constants
        if not any(node.per_step for node in graph.latents):
            raise Unsuited("no latent repeats along a sequence")
        if static := [node.name for node in graph.latents if not node.per_step]:
            raise Unsuited(f"latent {static[0]!r} is shared by all steps of a sequence")
        self.rule = gaussian_rule(setting)
        self.densities = {
            scope: mean_density(tuple(f for f in graph.factors if f.scope == scope), self.rule)
            for scope in dict.fromkeys(factor.scope for factor in graph.factors)
        }
        require_statistics(setting, self.rule)
        # Chains first, so that the part of a step that the next one sees is its head.
        nodes = sorted(graph.latents, key=lambda node: node.previous is None)
        earlier: list[Variable] = [node.previous for node in nodes if node.previous is not None]
        self.stack, self.pair = Stack(nodes, sizes), Stack([*nodes, *earlier], sizes)
        self.description = f"q is one Gaussian over all steps of {latent_names(graph)}."
        self.chunk_size = max(1, _CHUNK_ENTRIES // (self.pair.size**2 + widest(graph, sizes)))

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        return values, StepHints(), detailed

    def with_hints(self, context: Any, hints: StepHints) -> Any:
        return context[0], hints, context[2]

    def infer(self, chunk: Chunk, context: Any, state: Gaussians | None) -> Posterior:
        values, hints, detailed = context
        steps, size, accuracy = _Steps(self, values, chunk), self.stack.size, hints.accuracy
        if state is None:
            identity = np.zeros((1, 2, steps.count, size, size))
            identity[0, 0] = np.eye(size)
            state = start(steps, np.zeros((1, steps.count, size)), identity)
            accuracy = min(accuracy, FIRST_ACCURACY)
        root = np.sqrt(steps.count)  # distances are per step, in the mean square
        q, (energy,), (distance,) = ascend(steps, state, accuracy * root)
        free_energy = energy + (q.log_det[0] + steps.count * size * LOG_2PI_E) / 2
        per_point = steps.per_point(q) if detailed or chunk.weights is not None else None
        return Posterior(steps.q_by_scope(q), free_energy, q, float(distance / root), per_point)

    def recall(self, chunk: Chunk, context: Any, state: Gaussians) -> Posterior:
        return Posterior(_Steps(self, context[0], chunk).q_by_scope(state), np.nan, state)


class _Steps(Chains):
    """The log joint of one chunk."""

    def __init__(self, engine: GaussianMarkov, values: Values, chunk: Chunk) -> None:
        assert chunk.lengths is not None
        self.engine, self.values, self.count = engine, values, int(chunk.lengths.sum())
        self.data = by_scope(engine.graph, chunk.values, chunk)
        first, later = Scope.FIRST.rows(chunk.lengths), Scope.NEXT.rows(chunk.lengths)
        self.rows: dict[str, Any] = {Scope.STEP: slice(None), Scope.NEXT: later}
        self.rows.update(first=first, point=first)  # a point's factors hold no latent
        self.size, self.head = engine.stack.size, engine.pair.size - engine.stack.size
        self.lengths, self.weights = chunk.lengths, self.step_weights(chunk)

    def _energies(self, mean: np.ndarray, cov: np.ndarray) -> Iterator[tuple[Scope, Energy]]:
        for scope, density in self.engine.densities.items():
            data, count = self.data[scope]
            if count:
                stack, *moments = self._marginal(scope, mean, cov)
                yield scope, density(stack, {**self.values, **data}, *moments)

    def per_point(self, q: Gaussians) -> np.ndarray:
        """F of each sequence."""
        log_dets = reduce_chain(q.precision[0, 0], -q.precision[0, 1, 1:], q.mean[0]).log_dets
        parts = [(part.value, scope) for scope, part in self._energies(q.mean, q.cov)]
        parts.append(((log_dets + self.size * LOG_2PI_E) / 2, Scope.STEP))
        return np.sum([chunk_sums(*part, self.lengths) for part in parts], axis=0)

    def _marginal(self, scope: Scope, mean: np.ndarray, cov: np.ndarray) -> tuple[Stack, Any, Any]:
        """Of all that one occurrence of a scope sees."""
        rows, head, (own, cross) = self.rows[scope], self.head, cov[0]
        if scope != Scope.NEXT:
            return self.engine.stack, mean[0, rows], own[rows]
        joining = cross[rows, :, :head]
        joint = np.block([[own[rows], joining], [joining.mT, own[rows - 1, :head, :head]]])
        return self.engine.pair, np.hstack([mean[0, rows], mean[0, rows - 1, :head]]), joint

    def energy(self, mean: np.ndarray, cov: np.ndarray, rows: Any) -> Energy:
        total = Energy(np.zeros(1), np.zeros(mean.shape), np.zeros(cov.shape))
        for scope, part in self._energies(mean, cov):
            self.add(total, part, self.rows[scope])
        return total

    def q_by_scope(self, q: Gaussians) -> dict[Scope, ScopePosterior]:
        engine, q_by_scope = self.engine, {}
        for scope, (data, count) in self.data.items():
            stack, mean, cov = self._marginal(scope, q.mean, q.cov)
            slots = engine.densities[scope].slots(stack, mean, cov)
            slots.update(stack.blocks(cov[None], [(node, node) for node in stack.places]))
            q_by_scope[scope] = ScopePosterior(
                np.ones((1, count)), {**data, **slots}, count, engine.rule
            )
        return q_by_scope
