"""The exact posterior of discrete chains, by forward-backward over their joint states."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy as sp

from ....derive.expectations.rules import ExpectationRule, GaussianRule
from ....derive.posterior.kinds import is_real_of_one_step
from ....derive.posterior.plan import PosteriorPlan
from ....expressions import Scope
from ....lowering import Values, compiled
from ...data.dataset import Chunk
from ...data.sequences import by_scope
from ...expectations.posterior import Posterior, ScopePosterior, row_weights
from ...kernels.discrete_chain.forward_backward import forward_backward
from ...kernels.discrete_chain.viterbi import viterbi
from ..base import ChunkState, Context, Engine, Setting, Unsuited
from ..stack import widest
from ..states import state_table
from .discrete.natural_form import PLAIN_ENTRIES, NaturalForm, plain_logits
from .gaussian.partly_seen import GivenSeen, PartlySeen

_CHUNK_ENTRIES = 2**21

_Potentials = tuple[np.ndarray, np.ndarray, np.ndarray]  # as `forward_backward` takes them


class HiddenMarkov(Engine[np.ndarray]):
    """All discrete latents are one state. One that a sequence shares never leaves its value.

    Gaussian latents of single steps, and missing entries, are integrated out for each state.
    """

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes, summary = self.graph, setting.constants, setting.summary
        hidden = [node for node in graph.latents if is_real_of_one_step(node)]
        discrete = [node for node in graph.latents if node not in hidden]
        self.count, self.states = state_table(plan.unknowns, discrete, sizes)
        self.partly = PartlySeen(setting, hidden, []) if hidden or summary.filled else None
        self.rule = GaussianRule(self.partly.uncertain) if self.partly else ExpectationRule()
        apart = self.partly.factors if self.partly else []
        factors = {s: [f for f in graph.factors if f.scope == s and f not in apart] for s in Scope}
        self.log_densities = {
            scope: compiled(sp.Add(*(factor.log_density for factor in own)))
            for scope, own in factors.items()
        }
        # A move has the leading axes (previous state, state, steps).
        self.earlier = {
            node.previous.key: self.states[node.key][:, None]
            for node in discrete
            if node.previous is not None
        }
        self.allowed = np.ones((self.count, self.count), dtype=bool)
        for node in discrete:
            if not node.per_step:
                _, labels = np.unique(self.states[node.key], axis=0, return_inverse=True)
                self.allowed &= labels.reshape(-1, 1) == labels.ravel()
        self.natural_form = None
        if factors[Scope.STEP] and not self.partly:
            wanted = setting.plan.moments.definitions(Scope.STEP)
            emission = sp.Add(*(factor.log_density for factor in factors[Scope.STEP]))
            with suppress(Unsuited):
                self.natural_form = NaturalForm(setting, emission, wanted, self.count)
        self.width = self.partly.block.stack.size**2 if self.partly else widest(graph, sizes)
        given = {*graph.observed, *graph.inputs.values()}
        self.moves_vary = any(given & factor.variables for factor in factors[Scope.NEXT])
        per_step = max(self.count ** (3 if self.moves_vary else 1), summary.dataset.width)
        self.chunk_size = max(1, _CHUNK_ENTRIES // per_step)
        self.plain_size = min(self.chunk_size, 8 * PLAIN_ENTRIES // (self.count * self.width) or 1)

    def prepare(self, context: Context[np.ndarray]) -> Context[np.ndarray]:
        """Prepares the coefficients of the natural form, where that serves."""
        values, form = {**context.values, **self.states}, self.natural_form
        coefficients = None if form is None or context.detailed else form.coefficients(values)
        size = self.plain_size if coefficients is None else self.chunk_size
        return replace(context, values=values, chunk_size=size, prepared=coefficients)

    def infer(self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState) -> Posterior:
        assert chunk.lengths is not None
        potentials, data, conditioned = self._potentials(chunk, context)
        evidence, probs, pairs = forward_backward(*potentials, chunk.lengths, chunk.weights)
        first, steps = Scope.FIRST.rows(chunk.lengths), probs.shape[1]
        q_by_scope = {
            scope: ScopePosterior(probs[:, first], {**data[scope], **self.states}, chunk.count)
            for scope in (Scope.POINT, Scope.FIRST)
        }
        moves = pairs[Scope.NEXT.rows(chunk.lengths)] if self.moves_vary else pairs[None]
        q_by_scope[Scope.NEXT] = ScopePosterior(
            moves.transpose(1, 2, 0),
            {**self.states, **self.earlier, **data[Scope.NEXT]},
            steps - chunk.count,
            summed=not self.moves_vary,
        )
        if self.natural_form and context.prepared is not None:
            if chunk.weights is not None:
                probs *= row_weights(Scope.STEP, chunk)
            sums = self.natural_form.sums(probs, _steps(data[Scope.STEP]))
            scope_q = self.natural_form.scope_q(sums, self.states, steps)
        else:
            arrays, unseen = {**data[Scope.STEP], **self.states}, None
            if self.partly and conditioned:
                arrays |= self.partly.slots(conditioned)
                unseen = conditioned.unseen_entropy
            scope_q = ScopePosterior(probs, arrays, steps, self.rule, unseen_entropy=unseen)
        return Posterior({**q_by_scope, Scope.STEP: scope_q}, evidence.sum(), per_point=evidence)

    def most_likely(
        self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState
    ) -> dict[str, np.ndarray]:
        """The Viterbi path."""
        assert chunk.lengths is not None
        potentials, _, _ = self._potentials(chunk, context)
        path, first = viterbi(*potentials, chunk.lengths), Scope.FIRST.rows(chunk.lengths)
        return {
            node.name: self.states[node.key][path if node.per_step else path[first], 0]
            for node in self.graph.latents
            if node.key in self.states
        }

    def _potentials(
        self, chunk: Chunk, context: Context[np.ndarray]
    ) -> tuple[_Potentials, dict[Scope, Values], GivenSeen | None]:
        """The chain's log factors, each scope's data, and the Gaussian unknowns at each state."""
        assert chunk.lengths is not None
        values, steps, conditioned = context.values, int(chunk.lengths.sum()), None
        scopes = [s for s in Scope if s != Scope.NEXT or self.moves_vary]
        scoped = by_scope(self.graph, chunk.values, chunk, scopes)
        data: dict[Scope, Values] = {s: scoped[s][0] if s in scoped else {} for s in Scope}
        log_first = np.zeros((self.count, chunk.count))
        for scope in (Scope.POINT, Scope.FIRST):
            log_first += self.log_densities[scope]({**values, **data[scope]})[0]
        later = Scope.NEXT.rows(chunk.lengths) if self.moves_vary else None
        log_step = self._log_step({**values, **data[Scope.NEXT]}, later, steps)
        rows, shape = _steps(data[Scope.STEP]), (self.count, steps)
        if self.natural_form:
            log_emission = self.natural_form.logits(values, context.prepared, rows)
        else:
            log_density = self.log_densities[Scope.STEP]
            log_emission = plain_logits(log_density, values, rows, shape, self.width)
        if self.partly:
            conditioned = self.partly.given({**values, **data[Scope.STEP]}, steps)
            log_emission += conditioned.log_density()
        return (log_first.T, log_step, log_emission), data, conditioned

    def _log_step(self, values: Values, later: np.ndarray | None, steps: int) -> np.ndarray:
        """(previous state, state), after an axis of steps if the moves vary."""
        count, moves = self.count, 1 if later is None else len(later)
        table = np.zeros((1 if later is None else steps, count, count))
        # One-hot states make the density's arrays cubic in their number, unless it goes in blocks.
        size = max(1, PLAIN_ENTRIES // (count**2 * max(moves, 1)))
        for rows in (slice(start, start + size) for start in range(0, count, size) if moves):
            earlier = {key: array[rows] for key, array in self.earlier.items()}
            (own,) = self.log_densities[Scope.NEXT]({**values, **earlier})
            own = np.broadcast_to(own, (len(self.allowed[rows]), count, moves))
            table[slice(None) if later is None else later, rows] = own.transpose(2, 0, 1)
        table = table[0] if later is None else table
        return table if self.allowed.all() else np.where(self.allowed, table, -np.inf)


def _steps(data: Values) -> dict[str, np.ndarray]:
    """Without the axis of states."""
    return {key: array[0] for key, array in data.items()}
