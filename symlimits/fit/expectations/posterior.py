"""How an engine hands over q: weighted arrays, and the rule for expectations under them."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...derive.expectations.rules import ExpectationRule
from ...expressions import Scope
from ...lowering import COUNT, WEIGHTS, Values


@dataclass(frozen=True)
class ScopePosterior:
    """q for one scope of a chunk. Arrays have leading axes (states, points), each possibly 1.

    ⟨f⟩ is the sum of `weights` times f over those axes, divided by `count`.
    """

    weights: np.ndarray
    values: dict[str, Any]
    count: float
    rule: ExpectationRule = ExpectationRule()

    def within(self, values: Values) -> dict[str, Any]:
        """All that a compiled expectation needs, given the sizes and parameters."""
        return {**values, **self.values, WEIGHTS.key: self.weights, COUNT.key: self.count or 1.0}


ScopePosteriors = Mapping[Scope, ScopePosterior]


@dataclass(frozen=True)
class Posterior:
    """The E-step of one chunk. Figures are sums over its data points."""

    q_by_scope: dict[Scope, ScopePosterior]  # by scope
    free_energy: float
    state: Any = None  # what a variational engine goes on from, next time
    unsettled: float = 0.0  # how far q may still be from its fixed point
    unseen_entropy: float = 0.0  # of missing entries that were inferred: Q and Q̄ leave it out


@dataclass(frozen=True)
class Marginal:
    """The posterior of one node, for each data point or step."""

    mean: Any
    var: Any
    cov: Any = field(default=None, repr=False)
    probs: Any = field(default=None, repr=False)
