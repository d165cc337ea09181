"""A log joint that is quadratic in binary latents, with one coupling for all points."""

import numpy as np
import sympy as sp

from .....derive.expectations.rules import GaussianRule, resolved
from .....derive.posterior.kinds import require_one_coupling
from .....derive.posterior.unknowns import NoPlan
from .....expressions import Expect, Scope, degree, variables
from .....lowering import Values
from ....data.dataset import Chunk
from ....expectations.posterior import ScopePosterior
from ...base import Setting
from ...stack import Stack
from ..quadratic import quadratic

# Expanded squares lose a digit for each factor of 10 in the terms that cancel.
_LARGEST_TERM = 1e6


def _is_in_moments(definition: sp.Expr, rule: GaussianRule) -> bool:
    """The covariance is known only as a mean over the points, so no data may weigh it."""
    if any(degree(expect.body, rule.uncertain) > 2 for expect in definition.atoms(Expect)):
        return False
    for expect in resolved(definition, rule).atoms(Expect):
        for term in sp.Add.make_args(expect.body):
            random = [v for v in variables(term) if v.random]
            spread = [v for v in random if v.name.startswith("cov ")]
            if spread and (len(spread) < len(random) or degree(term, frozenset(spread)) > 1):
                return False
    return True


class CoupledBits:
    """log p(y, z) = log p(y, 0) + fields(y)·z + z'Jz/2, where J's diagonal need not be 0.

    q is handed over as the bits' means and covariance, which give any quadratic mean.
    """

    def __init__(self, setting: Setting) -> None:
        graph, sizes = setting.graph, setting.constants
        self.rule = GaussianRule(frozenset(graph.latents))
        self._quadratic = quadratic(tuple(graph.factors), self.rule.uncertain)
        self.bits = Stack(graph.latents, sizes)
        self._typical = {key: array[:1] for key, array in setting.summary.sample.values.items()}

    @classmethod
    def of(cls, setting: Setting) -> "CoupledBits | None":
        """None unless the log joint has this form, and the statistics need only its moments."""
        try:
            require_one_coupling(setting.graph)
        except NoPlan:
            return None
        rule = GaussianRule(frozenset(setting.graph.latents))
        definitions = setting.plan.moments.definitions(Scope.POINT)
        return cls(setting) if all(_is_in_moments(each, rule) for each in definitions) else None

    def coupling(self, values: Values) -> np.ndarray | None:
        """J, or None where the expanded form would lose accuracy, or a state is impossible."""
        coupling = -self._quadratic.precision(self.bits, values)[0, 0]
        fields = self.fields(Chunk(self._typical, 1), values)
        moderate = np.abs(coupling).max() < _LARGEST_TERM and np.abs(fields).max() < 1e100
        return coupling if moderate else None

    def at(self, chunk: Chunk, values: Values, bits: np.ndarray) -> dict[str, np.ndarray]:
        """The values, with the chunk's data and these states (states, points, bits)."""
        return {**values, **{k: a[None] for k, a in chunk.values.items()}, **self.bits.split(bits)}

    def fields(self, chunk: Chunk, values: Values) -> np.ndarray:
        zero = np.zeros((1, 1, self.bits.size))
        gradient = self._quadratic.gradient(self.bits, self.at(chunk, values, zero))
        return np.broadcast_to(gradient[0], (chunk.count, self.bits.size))

    def scope_q(self, chunk: Chunk, means: np.ndarray, spread: np.ndarray) -> ScopePosterior:
        """From each point's means, and the weighted sum of the points' covariances."""
        arrays = {key: array[None] for key, array in chunk.values.items()}
        arrays.update(self.bits.split(means[None]))
        mean_cov = spread[None, None] / (chunk.total_weight or 1.0)
        arrays.update(self.bits.blocks(mean_cov))
        return ScopePosterior(np.ones((1, chunk.count)), arrays, chunk.count, self.rule)
