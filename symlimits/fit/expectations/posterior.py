"""How an engine hands over q: weighted arrays, and the rule for expectations under them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ...derive.expectations.rules import ExpectationRule
from ...expressions import Scope
from ...lowering import COUNT, WEIGHTS, Values
from ..data.dataset import Chunk


@dataclass(frozen=True)
class ScopePosterior:
    """q for one scope of a chunk. Arrays have leading axes (states, points), each possibly 1.

    ⟨f⟩ is the sum of `weights` times f over those axes, divided by `count`. The last axis of
    `weights` has an entry for each row of the scope (a point, step or move), unless the engine has
    `summed` over the rows. It has then applied the data's weights too.
    """

    weights: np.ndarray
    values: dict[str, Any]
    count: float
    rule: ExpectationRule = ExpectationRule()
    summed: bool = False
    unseen_entropy: Any = None  # of missing entries that were inferred: Q and Q̄ leave it out

    def within(self, values: Values) -> dict[str, Any]:
        """All that a compiled expectation needs, given the sizes and parameters."""
        return {**values, **self.values, WEIGHTS.key: self.weights, COUNT.key: self.count or 1.0}


SHARED_Q = "<shared q>"  # its key among the values of an E-step


@dataclass(frozen=True)
class SharedQ:
    """The q of the shared latents, as its engine holds it. If it is `held`, no E-step changes it,
    and F leaves out its terms. Before there are `arrays`, `start` has one value of each latent.
    Arrays from a finished fit come with `sizes`: its numbers of levels. Later data may have more.
    """

    arrays: list[dict[str, np.ndarray]] | None = None
    start: Mapping[str, np.ndarray] = field(default_factory=dict)
    held: bool = False
    sizes: Mapping[str, int] | None = None


ScopePosteriors = Mapping[Scope, ScopePosterior]


@dataclass(frozen=True)
class Posterior:
    """The E-step of one chunk. Figures are sums over its data points."""

    q_by_scope: dict[Scope, ScopePosterior]  # by scope
    free_energy: float
    state: Any = None  # what a variational engine goes on from, next time
    unsettled: float = 0.0  # how far q may still be from its fixed point
    per_point: np.ndarray | None = None  # F of each point; a detailed or weighted E-step needs it
    error: float = 0.0  # of `free_energy`, from integrals that were taken numerically

    @property
    def unseen_entropy(self) -> float:
        scopes = [q for q in self.q_by_scope.values() if q.unseen_entropy is not None]
        return sum(float(np.sum(q.weights * q.unseen_entropy)) for q in scopes)

    def weighted(self, chunk: Chunk) -> "Posterior":
        """As if each point of the chunk occurred as often as its weight says."""
        if chunk.weights is None:
            return self
        q_by_scope = dict(self.q_by_scope)
        for scope, q in self.q_by_scope.items():
            rows = row_weights(scope, chunk)
            weights = q.weights if q.summed else q.weights * rows
            assert weights.shape == q.weights.shape, "q has no column for each row"
            q_by_scope[scope] = replace(q, weights=weights, count=float(rows.sum()))
        free_energy = self.free_energy
        if self.per_point is None:
            assert np.isnan(free_energy), "the engine gave no F for each point"
        else:  # a point of weight 0 may be impossible
            free_energy = chunk.weights.dot(np.where(chunk.weights > 0, self.per_point, 0.0))
        return replace(self, q_by_scope=q_by_scope, free_energy=free_energy)


def row_weights(scope: Scope, chunk: Chunk) -> Any:
    """The weight of each row of a scope, which is that of its data point. None without weights."""
    if chunk.weights is None or chunk.lengths is None:
        return chunk.weights
    return np.repeat(chunk.weights, scope.occurrences(chunk.lengths))


def chunk_sums(rows: Any, scope: Scope, lengths: Any) -> np.ndarray:
    """Each data point's sum of a figure that every row of a scope has."""
    owners = np.repeat(np.arange(len(lengths)), scope.occurrences(lengths))
    return np.bincount(owners, np.broadcast_to(np.ravel(rows), owners.shape), len(lengths))


@dataclass(frozen=True)
class Marginal:
    """The posterior of one node, for each data point or step."""

    mean: Any
    var: Any
    cov: Any = field(default=None, repr=False)
    probs: Any = field(default=None, repr=False)
