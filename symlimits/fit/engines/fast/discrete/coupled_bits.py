"""A log joint that is quadratic in binary latents, with one coupling for all points."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import sympy as sp

from .....derive.expectations.rules import (
    ExpectationRule,
    GaussianRule,
    in_canonical_order,
    resolved,
)
from .....expressions import (
    Entry,
    Expect,
    RandomSlot,
    Scope,
    Variable,
    degree,
    replace_entries,
    variables,
)
from .....graph import Graph
from .....lowering import Values
from ....data.dataset import Chunk
from ....expectations.posterior import Marginal, Posterior, ScopePosterior
from ...base import Setting, Unsuited
from ...stack import Stack
from ..quadratic import quadratic

# Expanded squares lose a digit for each factor of 10 in the terms that cancel.
_LARGEST_TERM = 1e6


def require_bits(graph: Graph) -> None:
    if not graph.latents:
        raise Unsuited("the network has no latent")
    if others := [node.name for node in graph.latents if node.domain != "binary"]:
        raise Unsuited(f"latent {others[0]!r} is not binary")


def _mean(node: Variable) -> RandomSlot:
    return RandomSlot(f"mean {node.key}", node.axes)


@dataclass(frozen=True)
class BitMomentRule(ExpectationRule):
    """Means and covariances of bits. The means get their own slots: z² = z fails for them."""

    bits: frozenset[Variable]

    def mean_of(self, expr: sp.Expr) -> sp.Expr:
        for node in self.bits & variables(expr):
            expr = replace_entries(expr, node, partial(Entry, _mean(node)))
        return GaussianRule(frozenset(map(_mean, self.bits))).mean_of(expr)


class CoupledBits:
    """log p(y, z) = log p(y, 0) + fields(y)·z + z'Jz/2, where J's diagonal need not be 0."""

    def __init__(self, setting: Setting) -> None:
        graph, sizes = setting.graph, setting.constants
        self.rule = BitMomentRule(frozenset(graph.latents))
        self._quadratic = quadratic(tuple(graph.factors), self.rule.bits)
        if self._quadratic.varying:
            name = min(variable.label for variable in self._quadratic.varying)
            raise Unsuited(f"the coupling of the latents changes with {name!r}")
        self.bits = Stack(graph.latents, sizes)
        self._means = Stack([_mean(node) for node in graph.latents], sizes)
        for definition in setting.plan.moments.definitions(Scope.POINT):
            self._check(definition)
        slots = in_canonical_order(*self._means.places)
        self._pairs = [(u, v) for position, u in enumerate(slots) for v in slots[position:]]
        self._typical = {key: array[:1] for key, array in setting.summary.sample.values.items()}

    def _check(self, definition: sp.Expr) -> None:
        """The covariance is known only as a mean over the points."""
        if any(degree(e.body, self.rule.bits) > 2 for e in definition.atoms(Expect)):
            raise Unsuited("a statistic is not quadratic in the latents")
        for expect in resolved(definition, self.rule).atoms(Expect):
            for term in sp.Add.make_args(expect.body):
                random = [v for v in variables(term) if v.random]
                spread = [v for v in random if v.name.startswith("cov ")]
                if spread and (len(spread) < len(random) or degree(term, frozenset(spread)) > 1):
                    raise Unsuited("a statistic weighs products of latents by the data")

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
        arrays.update(self._means.split(means[None]))
        mean_cov = spread[None, None] / (chunk.total_weight or 1.0)
        arrays.update(self._means.blocks(mean_cov, self._pairs))
        return ScopePosterior(np.ones((1, chunk.count)), arrays, chunk.count, self.rule)

    def marginals(self, posterior: Posterior) -> dict[str, Marginal] | None:
        """None unless the posterior holds a scope's posterior from here."""
        scope_q = posterior.q_by_scope[Scope.POINT]
        if scope_q.rule != self.rule:
            return None
        probs = {v.name: np.clip(scope_q.values[_mean(v).key][0], 0, 1) for v in self.bits.places}
        return {name: Marginal(p, p * (1 - p), probs=p) for name, p in probs.items()}
