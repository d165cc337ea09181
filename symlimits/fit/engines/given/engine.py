"""The user's q, handed to the fit as an engine would hand over its own."""

import copy
import math
from dataclasses import dataclass

import numpy as np
import sympy as sp

from ....derive.expectations.integral_rule import over_gaussians
from ....derive.expectations.rules import ExpectationRule, covariance, mean_slot, resolved
from ....derive.posterior.plan import PosteriorPlan
from ....derive.posterior.unknowns import Unknowns, with_previous
from ....errors import SymlimitsError
from ....expressions import RandomSlot, Scope, Variable, degree, variables
from ....graph import sized
from ....graph.gaussian_form import GaussianForm, family_form
from ....graph.values import one_hot
from ....lowering import Values, evaluate
from ...data.dataset import Chunk
from ...data.sequences import by_scope
from ...expectations.posterior import Posterior, ScopePosterior, chunk_sums
from ..base import Context, Engine, Setting
from ..stack import widest
from .factors import QFactor

_BATCHES = 16  # independent parts of the draws, whose spread gives the standard errors
_DRAWS_IN_ALL, _LEAST_DRAWS, _MOST_DRAWS = 2**19, 32, 4096
_CHUNK_ENTRIES = 2**20
_FINITE = ("binary", "categorical")


def covariance_slot(variable: Variable) -> RandomSlot:
    return covariance(mean_slot(variable), mean_slot(variable))


@dataclass(frozen=True)
class MomentsOrDrawsRule(ExpectationRule):
    """Takes a mean from moments where they suffice, and else from draws.

    A node's own array holds the draws. The `gaussian` and `finite` ones have moments too.
    """

    gaussian: frozenset[Variable]
    finite: frozenset[Variable]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        return sp.Add(*map(self._mean_of_term, sp.Add.make_args(expr)))

    def _mean_of_term(self, term: sp.Expr) -> sp.Expr:
        # Up to degree 2, the Gaussian rules hold for any distribution.
        used = variables(term)
        finite = {node for node in self.finite & used if degree(term, frozenset([node])) <= 2}
        for nodes in (finite | (self.gaussian & used), finite):
            try:
                return over_gaussians(term, ([node] for node in nodes))
            except SymlimitsError:
                continue
        return term


class GivenPosterior(Engine[None]):
    """Hands over the user's q. In the place of F it gives the entropy of q.

    Factors that are given by samples add nothing to that entropy.
    """

    def __init__(self, setting: Setting, factors: list[QFactor]) -> None:
        plan = PosteriorPlan(Unknowns(setting.graph), "given", "given", "given", tuple)
        super().__init__(setting, plan)
        self.factors = factors
        self.sizes = {name: setting.constants[name] for name in self.graph.dims}
        arrays = setting.summary.dataset.arrays
        gaussian = with_previous(f.node for f in factors if _gaussian(f))
        finite = with_previous(f.node for f in factors if f.family and f.node.domain in _FINITE)
        self.rule = MomentsOrDrawsRule(frozenset(gaussian), frozenset(finite))
        wanted = [d for scope in Scope for d in setting.plan.moments.definitions(scope)]
        left = {v for definition in wanted for v in variables(resolved(definition, self.rule))}
        self._drawn = {f.node for f in factors if not left.isdisjoint([f.node, f.node.previous])}
        counts = {arrays[f.slots[0]].shape[1] for f in factors if f.family is None}
        if len(counts) > 1:
            raise SymlimitsError(f"The latents have {sorted(counts)} samples. Give each as many.")
        self.has_samples = bool(counts)
        rows = max(map(len, arrays.values()))
        own = min(max(_DRAWS_IN_ALL // rows, _LEAST_DRAWS), _MOST_DRAWS) // _BATCHES * _BATCHES
        self.draws = max(counts, default=own if self._drawn else 0)
        parts = np.array_split(np.arange(self.draws), min(max(self.draws, 1), _BATCHES))
        self._batches = dict(enumerate(parts))
        widths = [math.prod(sized(factor.node.axes, self.sizes)) ** 2 for factor in factors]
        width = max(self.draws, 1) * widest(self.graph, self.sizes) + sum(widths)
        self.chunk_size = max(1, _CHUNK_ENTRIES // width)

    def batches(self) -> list["GivenPosterior"]:
        """The same q, on disjoint parts of the draws."""
        engines = [copy.copy(self) for _ in self._batches]
        for engine, (number, batch) in zip(engines, self._batches.items(), strict=True):
            engine._batches = {number: batch}
        return engines

    def infer(self, chunk: Chunk, context: Context[None], state: None) -> Posterior:
        draws, means, covariances, entropy = {}, {}, {}, np.zeros(chunk.count)
        values = {**self.sizes, **chunk.values}
        for position, factor in enumerate(self.factors):
            node, family, slots = factor
            if node in self._drawn:
                draws[node.key] = one_hot(node, self._draw(factor, chunk, position), self.sizes)
            if node in self.rule.gaussian | self.rule.finite:
                means[node.key], covariances[node.key] = _moments(factor, values)
            if family is not None:
                copies, each = factor.copies(chunk), evaluate(family.entropy(*slots), values)
                each = np.broadcast_to(each, copies).reshape(copies[0], -1).sum(1)
                each = chunk_sums(each, Scope.STEP, chunk.lengths) if node.per_step else each
                entropy += each / self.sizes[self.graph.points_name] if node.shared else each
            if node.shared and chunk.lengths is not None:  # one row broadcasts over all steps
                for arrays in (own for own in (draws, means, covariances) if node.key in own):
                    arrays[node.key] = arrays[node.key][:1]
        scoped = by_scope(self.graph, {**chunk.values, **draws}, chunk)
        latents = with_previous(factor.node for factor in self.factors)
        for arrays, slot in ((means, mean_slot), (covariances, covariance_slot)):
            for scope, (own, _) in by_scope(self.graph, arrays, chunk).items():
                scoped[scope][0].update({slot(v).key: own[v.key] for v in latents if v.key in own})
        q_by_scope, count = {}, sum(map(len, self._batches.values())) or 1
        for scope, (own, rows) in scoped.items():
            own.update({v.key: own[v.key][0].swapaxes(0, 1) for v in latents if v.key in own})
            weights = np.full((count, rows), 1 / count)
            q_by_scope[scope] = ScopePosterior(weights, own, rows, self.rule)
        return Posterior(q_by_scope, entropy.sum(), per_point=entropy)

    def _draw(self, factor: QFactor, chunk: Chunk, position: int) -> np.ndarray:
        """Gives draws as (rows, draws, ...). A batch is the same alone as among the others."""
        arguments, parts = [chunk.values[slot.key] for slot in factor.slots], []
        if factor.family is None:
            return arguments[0][:, np.concatenate(list(self._batches.values()))]
        for number, batch in self._batches.items():
            rng = np.random.default_rng([number, position, chunk.start])
            parts.append(factor.family.sample(rng, (len(batch), *factor.copies(chunk)), *arguments))
        return np.concatenate(parts, dtype=float).swapaxes(0, 1)


def _gaussian(factor: QFactor) -> GaussianForm | None:
    node, family, slots = factor
    return family_form(family, slots, node.axes[-1:] * family.rank) if family else None


def _moments(factor: QFactor, values: Values) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of each row. A categorical node is one-hot."""
    node, family, slots = factor
    assert family is not None
    if (form := _gaussian(factor)) is not None:
        mean, spread = evaluate(form.mean, values), evaluate(form.spread, values)
    elif node.states is not None and family.mean is not None:
        mean = evaluate(family.mean(*slots), values)
        spread = mean[..., None] * (np.eye(mean.shape[-1]) - mean[..., None, :])
    else:
        mean = evaluate(sp.exp(family.log_density(sp.S.One, *slots)), values)
        spread = mean * (1 - mean)
    if not family.ranks:
        mean, spread, _ = np.broadcast_arrays(mean, spread, values[slots[0].key])
        spread = spread[..., None, None]
    blocks = spread.reshape(len(mean), -1, *spread.shape[-2:])  # one for each independent draw
    cov = np.einsum("naij,ab->naibj", blocks, np.eye(blocks.shape[1]))
    return mean, cov.reshape(*mean.shape, *mean.shape[1:])
