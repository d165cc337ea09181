"""The user's q, handed to the fit as an engine would hand over its own."""

import copy
import math
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import sympy as sp

from ....derive.expectations.rules import ExpectationRule, resolved
from ....derive.explicit.discrete import over_discrete
from ....derive.explicit.gaussian import in_arguments
from ....derive.posterior.plan import PosteriorPlan
from ....derive.posterior.unknowns import Unknowns, with_previous
from ....errors import SymlimitsError
from ....expressions import Scope, Tensor, degree, open_array, variables
from ....graph import Factor, Node, sized
from ....graph.factors import copies
from ....graph.gaussian_form import gaussian_form
from ....graph.values import one_hot
from ....lowering import evaluate
from ...data.dataset import Chunk
from ...data.sequences import by_scope
from ...expectations.posterior import Posterior, ScopePosterior, chunk_sums
from ..base import Context, Engine, Setting
from ..stack import widest
from .factors import GivenQ, q_factor

_BATCHES = 16  # independent parts of the draws, whose spread gives the standard errors
_DRAWS_IN_ALL, _LEAST_DRAWS, _MOST_DRAWS = 2**19, 32, 4096
_CHUNK_ENTRIES = 2**20


@dataclass(frozen=True)
class ArgumentsOrDrawsRule(ExpectationRule):
    """Writes a mean in the arguments of these factors of q where it can, and else over draws.

    A node's own array holds the draws.
    """

    factors: tuple[Factor, ...]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*map(self._mean_of_term, sp.Add.make_args(expr)))

    def _mean_of_term(self, term: sp.Expr) -> sp.Expr:
        used = [q for q in self.factors if q.node in variables(term)]
        with suppress(SymlimitsError):
            term = in_arguments(term, {q.node: form for q in used if (form := gaussian_form(q))})
        for q in used:
            if (
                q.node.domain in ("binary", "categorical")
                and degree(term, frozenset([q.node])) <= 2
            ):
                with suppress(SymlimitsError):
                    term = over_discrete(term, q.node, _probabilities(q))
        return term


def _probabilities(q: Factor) -> sp.Expr:
    """The probability that each entry of a binary or one-hot node is 1."""
    at, _, _, arguments = q.whole
    if q.family.mean is None:
        return Tensor(sp.exp(q.family.log_density(sp.S.One, *arguments)), *at)
    state, entry = open_array(q.family.mean(*arguments))
    return Tensor(entry, *at, *state)


class GivenPosterior(Engine[None]):
    """Hands over the user's q. In the place of F it gives the entropy of q.

    Factors that are given by samples add nothing to that entropy.
    """

    def __init__(self, setting: Setting, factors: GivenQ) -> None:
        plan = PosteriorPlan(Unknowns(setting.graph), "given", "given", "given", tuple)
        super().__init__(setting, plan)
        self.factors = factors
        self.sizes = {name: setting.constants[name] for name in self.graph.dims}
        arrays = setting.summary.dataset.arrays
        self._named = {node: q for node, q in factors.items() if isinstance(q, Factor)}
        steps = (q_factor(v, q.family) for n, q in self._named.items() for v in with_previous([n]))
        self.rule = ArgumentsOrDrawsRule(tuple(steps))
        wanted = [d for scope in Scope for d in setting.plan.moments.definitions(scope)]
        left = {v for definition in wanted for v in variables(resolved(definition, self.rule))}
        self._drawn = [node for node in factors if not left.isdisjoint([node, node.previous])]
        counts = {arrays[q].shape[1] for q in factors.values() if not isinstance(q, Factor)}
        if len(counts) > 1:
            raise SymlimitsError(f"The latents have {sorted(counts)} samples. Give each as many.")
        self.has_samples = bool(counts)
        rows = max(map(len, arrays.values()))
        own = min(max(_DRAWS_IN_ALL // rows, _LEAST_DRAWS), _MOST_DRAWS) // _BATCHES * _BATCHES
        self.draws = max(counts, default=own if self._drawn else 0)
        parts = np.array_split(np.arange(self.draws), min(max(self.draws, 1), _BATCHES))
        self._batches = dict(enumerate(parts))
        widths = [math.prod(sized(node.axes, self.sizes)) ** 2 for node in factors]
        width = max(self.draws, 1) * widest(self.graph, self.sizes) + sum(widths)
        self.chunk_size = max(1, _CHUNK_ENTRIES // width)

    def batches(self) -> list["GivenPosterior"]:
        """The same q, on disjoint parts of the draws."""
        engines = [copy.copy(self) for _ in self._batches]
        for engine, (number, batch) in zip(engines, self._batches.items(), strict=True):
            engine._batches = {number: batch}
        return engines

    def infer(self, chunk: Chunk, context: Context[None], state: None) -> Posterior:
        draws = {n.key: one_hot(n, self._draw(n, chunk), self.sizes) for n in self._drawn}
        scoped = by_scope(self.graph, {**chunk.values, **draws}, chunk)
        entropy = np.zeros(chunk.count)
        for node, q in self._named.items():
            each = evaluate(q.entropy, {**self.sizes, **chunk.values})
            each = chunk_sums(each, Scope.STEP, chunk.lengths) if node.per_step else each
            entropy += each / self.sizes[self.graph.points_name] if node.shared else each
            for name, slot in q.arguments.items():  # each is laid out as the node's values are
                array = chunk.values[slot.key][: 1 if node.shared else None]
                for scope, (own, _) in by_scope(self.graph, {node.key: array}, chunk).items():
                    for v in (v for v in with_previous([node]) if v.key in own):
                        scoped[scope][0][q_factor(v, q.family).arguments[name].key] = own[v.key]
        q_by_scope, count = {}, sum(map(len, self._batches.values())) or 1
        for scope, (own, rows) in scoped.items():
            for key in own.keys() & {v.key for v in with_previous(self._drawn)}:
                own[key] = own[key][0].swapaxes(0, 1)
            weights = np.full((count, rows), 1 / count)
            q_by_scope[scope] = ScopePosterior(weights, own, rows, self.rule)
        return Posterior(q_by_scope, entropy.sum(), per_point=entropy)

    def _draw(self, node: Node, chunk: Chunk) -> np.ndarray:
        """Gives draws as (rows, draws, ...). A batch is the same alone as among the others."""
        # One row of a shared node broadcasts over all steps.
        rows = slice(1 if node.shared and chunk.lengths is not None else None)
        if not isinstance(q := self.factors[node], Factor):
            return chunk.values[q.key][rows, np.concatenate(list(self._batches.values()))]
        arguments, parts = [chunk.values[slot.key][rows] for slot in q.arguments.values()], []
        shape = len(arguments[0]), *sized(copies(node, q.family), self.sizes)
        for number, batch in self._batches.items():
            rng = np.random.default_rng([number, self.graph.latents.index(node), chunk.start])
            parts.append(q.family.sample(rng, (len(batch), *shape), *arguments))
        return np.concatenate(parts, dtype=float).swapaxes(0, 1)
