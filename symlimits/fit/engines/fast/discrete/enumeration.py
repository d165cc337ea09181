"""The exact posterior of discrete latents, by Bayes' rule over all their joint states."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import sympy as sp

from .....derive.posterior.plan import PosteriorPlan
from .....expressions import Scope
from .....lowering import compiled
from ....data.dataset import Chunk
from ....expectations.posterior import Posterior, ScopePosterior
from ...base import ChunkState, Context, Engine, Setting, Unsuited
from ...stack import widest
from ...states import normalise, state_table
from .natural_form import PLAIN_ENTRIES, NaturalForm

# Of data. Each chunk starts and ends in Python, which only one thread can run, so chunks are long.
_CHUNK_POINTS, _CHUNK_ENTRIES = 2**16, 2**20


class Enumeration(Engine[np.ndarray]):
    """Weighs each state by the log joint, in its natural form where that is accurate."""

    natural_form: NaturalForm | None = None

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        super().__init__(setting, plan)
        graph, sizes, summary = self.graph, setting.constants, setting.summary
        self.count, self.states = state_table(plan.unknowns, graph.latents, sizes)
        log_joint = sp.Add(*(factor.log_density for factor in graph.factors))
        self.log_joint = compiled(log_joint)
        wanted = setting.plan.moments.definitions(Scope.POINT)
        # With one state, sums save a regression nothing, and its M-step is more accurate on rows.
        regression = not graph.latents and any(v.random for f in graph.factors for v in f.variables)
        with suppress(Unsuited):
            if not regression:
                self.natural_form = NaturalForm(setting, log_joint, wanted, self.count)
        self.plain_size = max(1, PLAIN_ENTRIES // (self.count * widest(graph, sizes)))
        most = min(_CHUNK_POINTS, _CHUNK_ENTRIES // summary.dataset.width, 2**23 // self.count)
        self.chunk_size = max(8, most)

    def prepare(self, context: Context[np.ndarray]) -> Context[np.ndarray]:
        """Prepares the coefficients of the natural form, where that serves."""
        context = replace(context, values={**context.values, **self.states})
        form = None if context.detailed else self.natural_form
        if form is None or (coefficients := form.coefficients(context.values)) is None:
            return replace(context, chunk_size=self.plain_size)
        return replace(context, prepared=coefficients)

    def infer(self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState) -> Posterior:
        values, form = context.values, self.natural_form
        if form and context.prepared is not None:
            sums, evidence, _ = form.independent_sums(context.prepared, chunk)
            scope_q = form.scope_q(sums, self.states, chunk.total_weight)
            return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)
        data = {key: array[None] for key, array in chunk.values.items()}
        (log_joint,) = self.log_joint({**values, **data})
        weights, evidence = normalise(np.broadcast_to(log_joint, (self.count, chunk.count)))
        scope_q = ScopePosterior(weights, {**data, **self.states}, chunk.count)
        return Posterior({Scope.POINT: scope_q}, evidence.sum(), per_point=evidence)

    def recall(self, chunk: Chunk, context: Context[np.ndarray], state: ChunkState) -> Posterior:
        """A single state, as in a regression, has all the weight whatever its log joint."""
        if self.count > 1 or context.prepared is not None:
            return super().recall(chunk, context, state)
        data = {key: array[None] for key, array in chunk.values.items()}
        scope_q = ScopePosterior(np.ones((1, chunk.count)), {**data, **self.states}, chunk.count)
        return Posterior({Scope.POINT: scope_q}, np.nan)
