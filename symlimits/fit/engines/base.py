"""What every E-step engine offers to the loop."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol

import numpy as np
import sympy as sp

from ...derive.approximation import Approximation
from ...derive.expectations.rules import ExpectationRule, GaussianRule, covariance
from ...errors import SymlimitsError
from ...expressions import Scope, Variable, degree
from ...graph import Factor, Graph, Node
from ...lowering import Values
from ..data.dataset import Chunk, Dataset
from ..data.summary import DataSummary
from ..expectations.posterior import Marginal, Posterior, ReaderOfSums, ScopePosterior, SharedQ
from ..m_step.expansion import Motion
from ..m_step.plan import Plan
from ..parallel.sent_once import SentOnce


@dataclass(frozen=True)
class Setting:
    """A derivation and its data. `constants` has the sizes, and any functions that were given."""

    plan: Plan
    summary: DataSummary
    constants: dict[str, Any]

    @property
    def graph(self) -> Graph:
        return self.plan.graph


@dataclass(frozen=True)
class StepHints:
    """For an engine with state: how the latents were moved, and how far to settle q this time."""

    motions: Mapping[Any, Motion] = field(default_factory=dict)  # by node
    accuracy: float = np.inf  # one sweep


class ChainSmoother(Protocol):
    """What the accelerators for a Gaussian chain ask of an engine that smooths one exactly."""

    state_size: int

    def initial_state(self, chunk: Chunk, values: Values, node: Node) -> tuple[Any, Any]:
        """How far the data moves each first step of a chain, and its covariance: (N or 1, H, H)."""

    def step_noise(self, chunk: Chunk, values: Values, node: Node) -> np.ndarray:
        """The mean covariance of a move."""


class Unsuited(Exception):
    """An engine's constructor says why it cannot serve a network."""


class Engine(SentOnce, ABC):
    """Maps (chunk, θ, state) to a posterior. It holds no data, and changes no state in place."""

    name: str
    posterior: str = "exact"  # or gaussian, truncated, mean_field
    description: str = ""  # sentences for a fit's summary, on what q is
    tol: float = 1e-8
    integration_error: float = 0.0  # nats per data point by which a right EM step may lower F
    chunk_size: int
    is_cheap = False  # if so, a numeric M-step takes one step, and then asks for a new q
    costly = False  # if so, "auto" prefers an approximate engine that serves the network

    def __init__(self, setting: Setting) -> None:
        self.graph = setting.graph
        self.approximation = Approximation.named(self.graph, self.posterior)
        # What `posterior=` gives this q again. Engines of one kind differ in speed alone, but for
        # the bounds that mean-field ones ascend.
        self.request: Any = (
            getattr(self, "name", "") if self.posterior == "mean_field" else self.posterior
        )

    @property
    def smoother(self) -> ChainSmoother | None:
        """With one, a run gets the accelerators for Gaussian chains."""
        return None

    def economise(self, rows: int) -> None:  # noqa: B027
        """Before a run of many E-steps, where the user left the choice of q to us."""

    def condense(self, dataset: Dataset) -> Dataset:
        """Fewer points that give the same means, if there are such."""
        return dataset

    def prepare(self, values: Values, detailed: bool = False) -> Any:
        """Work that all chunks share. `detailed` asks for posteriors about each point."""
        return values

    def with_hints(self, context: Any, hints: StepHints) -> Any:
        """The context, with what the engine needs of the hints."""
        return context

    def share(self, values: Values, dataset: Dataset, shared: SharedQ, states: Any) -> Any:
        """Before a pass: the shared latents' new q, the chunks' states, and how far q moved."""
        return shared, states, 0.0

    def shared_marginals(self, values: Values) -> dict[str, Marginal]:
        return {}

    def follows(self, node: Node) -> bool:
        """Whether parameter expansion may move this latent: q is inferred afresh, or moves too."""
        return True

    def points_at_once(self, context: Any) -> int:
        """The size of a chunk, in points or steps. With per-point state it must never change."""
        return self.chunk_size

    @abstractmethod
    def infer(self, chunk: Chunk, context: Any, state: Any) -> Posterior: ...

    def reader_of_sums(self, context: Any) -> ReaderOfSums | None:
        """If each chunk's q is only its `sums`, and those add up: the q of any such sums.

        The statistics are then measured once in a pass, which spares threads most of their Python.
        """
        return None

    def recall(self, chunk: Chunk, context: Any, state: Any) -> Posterior:
        """The q that `infer` gave along with this state."""
        return self.infer(chunk, context, state)

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        """What F has in the place of these factors' share of Q, if that is only a bound on it."""
        return None

    def marginals(self, posterior: Posterior) -> dict[str, Marginal]:
        """From a detailed posterior: each latent's, with one row for each point or step."""
        return {
            node.name: _marginal(
                node, posterior.q_by_scope[Scope.STEP if node.per_step else Scope.POINT]
            )
            for node in self.graph.latents
        }

    def most_likely(self, chunk: Chunk, context: Any, state: Any) -> dict[str, np.ndarray]:
        """In a detailed context: the mode under q of all discrete latents together, as stored."""
        discrete = [node for node in self.graph.latents if is_discrete(node)]
        scope_q = self.infer(chunk, context, state).q_by_scope.get(Scope.POINT)
        if scope_q is None or self.graph.lengths or not _lists_states(scope_q, discrete):
            raise SymlimitsError(
                f"The {self.name} engine cannot find the joint mode of the discrete latents. "
                "posterior(data) has the probabilities of each."
            )
        best = scope_q.weights.argmax(0), np.arange(chunk.count)
        arrays = {node.name: scope_q.values[node.key] for node in discrete}
        leading = scope_q.weights.shape
        return {name: np.broadcast_to(a, leading + a.shape[2:])[best] for name, a in arrays.items()}


def is_discrete(node: Node) -> bool:
    return node.states is not None or node.domain in ("binary", "count")


def _lists_states(scope_q: ScopePosterior, nodes: list[Node]) -> bool:
    """Whether each weight belongs to one joint state of these nodes."""
    if isinstance(scope_q.rule, GaussianRule):
        return scope_q.rule.uncertain.isdisjoint(nodes) and all(
            n.key in scope_q.values for n in nodes
        )
    return type(scope_q.rule) is ExpectationRule


def marginal_of(node: Node, mean: np.ndarray, var: Any, cov: Any = None) -> Marginal:
    """From the moments of a node as it is stored. A categorical one is one-hot."""
    if node.states is not None:
        states = np.arange(mean.shape[-1])
        centre = mean @ states
        return Marginal(centre, np.sum(mean * (states - centre[..., None]) ** 2, -1), probs=mean)
    if node.domain == "binary":
        probs = np.clip(mean, 0, 1)
        return Marginal(probs, probs * (1 - probs), probs=probs)
    return Marginal(mean, var, cov=cov)


def _marginal(node: Node, scope_q: ScopePosterior) -> Marginal:
    values, weights = scope_q.values[node.key], scope_q.weights
    shape = values.shape[2:]
    flat = np.broadcast_to(values, weights.shape + shape).reshape(*weights.shape, -1)
    mean = np.einsum("sn,sni->ni", weights, flat)
    if node.states is not None or node.domain == "binary":
        return marginal_of(node, mean.reshape(-1, *shape), None)
    cov = np.einsum("sn,sni,snj->nij", weights, flat - mean, flat - mean, optimize=True)
    if (within := scope_q.values.get(covariance(node, node).key)) is not None:
        within = within.reshape(*within.shape[:2], *cov.shape[1:])
        cov = cov + np.einsum("sn,snij->nij", weights, within)
    var = np.diagonal(cov, axis1=1, axis2=2).reshape(-1, *shape).copy()
    return Marginal(mean.reshape(-1, *shape), var, cov=cov.reshape(-1, *shape, *shape))


def require_independent_points(graph: Graph) -> None:
    if stepping := [node.name for node in graph.nodes.values() if node.per_step]:
        raise Unsuited(f"node {stepping[0]!r} repeats along a sequence")


def require_real_latents(graph: Graph) -> None:
    for node in graph.latents:
        if node.domain != "real" or any(f.family.ends is not None for f in graph.factors_of(node)):
            raise Unsuited(f"latent {node.name!r} does not range over the real line")


def require_all_seen(setting: Setting) -> None:
    if setting.summary.filled:
        raise Unsuited(f"it cannot infer the missing entries of {setting.summary.filled[0].name!r}")


def needs_two_moments(setting: Setting, random: frozenset[Variable]) -> bool:
    """Whether these variables are real, and the likelihood and statistics quadratic in them."""
    statistics = setting.plan.moments.statistics
    features = [getattr(f, "body", f) for statistic in statistics for f in statistic.features]
    return (
        all(variable.domain == "real" for variable in random)
        and all(degree(factor.log_density, random) <= 2 for factor in setting.graph.factors)
        and all(degree(feature, random) <= 1 for feature in features)
    )
