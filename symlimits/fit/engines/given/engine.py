"""The user's q, handed to the fit as an engine would hand over its own."""

import copy
import math
from typing import Any

import numpy as np

from ....derive.expectations.rules import resolved
from ....errors import SymlimitsError
from ....expressions import Scope, Variable, variables
from ....families import Family
from ....graph import sized
from ....graph.values import one_hot
from ....lowering import evaluate
from ...data.dataset import Chunk
from ...data.sequences import by_scope
from ...expectations.posterior import Posterior, ScopePosterior
from ..base import Engine, Setting
from ..discrete.enumeration import widest
from .factors import QFactor
from .rule import MomentsOrDrawsRule, covariance_slot, mean_slot

_BATCHES = 16  # independent parts of the draws, whose spread gives the standard errors
_DRAWS_IN_ALL, _LEAST_DRAWS, _MOST_DRAWS = 2**19, 32, 4096
_CHUNK_ENTRIES = 2**20


class GivenPosterior(Engine):
    """In the place of F it gives the entropy of q, less that of any factors given by samples."""

    name = posterior = "given"

    def __init__(self, setting: Setting, factors: list[QFactor]) -> None:
        super().__init__(setting)
        self.factors = factors
        self.sizes = {name: setting.constants[name] for name in self.graph.dims}
        arrays = setting.summary.dataset.arrays
        self.rule = MomentsOrDrawsRule(
            self._of_families("Normal", "MultivariateNormal"),
            self._of_families("Bernoulli", "Categorical"),
        )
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
        self._batches = dict(
            enumerate(np.array_split(np.arange(self.draws), min(max(self.draws, 1), _BATCHES)))
        )
        widths = [math.prod(sized(factor.node.axes, self.sizes)) ** 2 for factor in factors]
        width = max(self.draws, 1) * widest(self.graph, self.sizes) + sum(widths)
        self.chunk_size = max(1, _CHUNK_ENTRIES // width)

    def _of_families(self, *names: str) -> frozenset[Variable]:
        built_in = (f for f in self.factors if type(f.family) is Family)
        nodes = [f.node for f in built_in if f.family and f.family.name in names]
        return frozenset([*nodes, *(node.previous for node in nodes if node.previous)])

    def batches(self) -> list["GivenPosterior"]:
        """The same q, on disjoint parts of the draws."""
        engines = [copy.copy(self) for _ in self._batches]
        for engine, (number, batch) in zip(engines, self._batches.items(), strict=True):
            engine._batches = {number: batch}
        return engines

    def infer(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        draws, means, covariances, entropy = {}, {}, {}, 0.0
        for position, factor in enumerate(self.factors):
            node, family, slots = factor
            arguments = [chunk.values[slot.key] for slot in slots]
            if node in self._drawn:
                seed = position, chunk.start
                draws[node.key] = one_hot(node, self._draw(factor, arguments, seed), self.sizes)
            if node in self.rule.gaussian | self.rule.finite:
                means[node.key], covariances[node.key] = _moments(factor, arguments)
            if family is not None:
                each = evaluate(family.entropy(*slots), {**self.sizes, **chunk.values})
                rank = family.ranks.get(next(iter(family.domains)), 0)
                entropy += np.broadcast_to(each, arguments[0].shape[: -rank or None]).sum()
        scoped = by_scope(self.graph, {**chunk.values, **draws}, chunk)
        latents = [v for f in self.factors for v in (f.node, f.node.previous) if v is not None]
        for arrays, slot in ((means, mean_slot), (covariances, covariance_slot)):
            for scope, (own, _) in by_scope(self.graph, arrays, chunk).items():
                scoped[scope][0].update({slot(v).key: own[v.key] for v in latents if v.key in own})
        q_by_scope, count = {}, sum(map(len, self._batches.values())) or 1
        for scope, (own, rows) in scoped.items():
            own.update({v.key: own[v.key][0].swapaxes(0, 1) for v in latents if v.key in own})
            q_by_scope[scope] = ScopePosterior(
                np.full((count, rows), 1 / count), own, rows, self.rule
            )
        return Posterior(q_by_scope, entropy)

    def _draw(self, factor: QFactor, arguments: list[np.ndarray], seed: Any) -> np.ndarray:
        """With the axes (rows, draws, ...). A batch is the same alone as among the others."""
        family, parts = factor.family, []
        if family is None:
            return arguments[0][:, np.concatenate(list(self._batches.values()))]
        shape = arguments[0].shape[:1] if family.ranks else arguments[0].shape
        for number, batch in self._batches.items():
            rng = np.random.default_rng([number, *seed])
            parts.append(family.sample(rng, (len(batch), *shape), *arguments))
        return np.concatenate(parts, dtype=float).swapaxes(0, 1)


def _moments(factor: QFactor, arguments: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The mean and covariance of each row. A categorical node is one-hot."""
    from scipy.special import expit, softmax

    family, mean = factor.family, arguments[0]
    assert family is not None
    if "logits" in family.domains:
        mean = softmax(mean, axis=-1) if family.ranks else expit(mean)
    if family.name == "MultivariateNormal":
        return mean, arguments[1]
    flat = mean.reshape(len(mean), -1, 1)
    if family.name == "Categorical":
        return mean, flat * (np.eye(flat.shape[1]) - flat.mT)
    variances = arguments[1].reshape(flat.shape) if family.name == "Normal" else flat * (1 - flat)
    return mean, (variances * np.eye(flat.shape[1])).reshape(*mean.shape, *mean.shape[1:])
