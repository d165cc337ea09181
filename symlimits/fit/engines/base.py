"""What every E-step engine offers to the loop."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, Literal, Protocol, TypeVar

import numpy as np
import sympy as sp

from ...derive.expectations.rules import ExpectationRule
from ...derive.posterior.plan import PosteriorPlan
from ...derive.posterior.unknowns import level_of
from ...expressions import Entry, RandomSlot, Scope, Tensor, Variable, degree, fresh_indices
from ...graph import Factor, Graph, Node, sized
from ...lowering import Statistic, Values, evaluate
from ..data.dataset import Chunk, Dataset
from ..data.summary import DataSummary
from ..expectations.posterior import Marginal, Posterior, ScopePosterior, SharedQ
from ..m_step.expansion import Motion
from ..m_step.floors import Floors
from ..m_step.maximiser import Maximiser
from ..m_step.plan import Plan
from ..parallel.sent_once import SentOnce

MOST_ENTRIES_OF_COV = 2**12
_Kind = Literal["mean", "var", "cov"]


@dataclass(frozen=True)
class Setting:
    """A derivation and its data. `constants` has the sizes, and any functions that were given."""

    plan: Plan
    summary: DataSummary
    constants: dict[str, Any]

    @property
    def graph(self) -> Graph:
        return self.plan.graph

    def maximiser(self, held: Values, min_variance: float) -> Maximiser:
        """An M-step. `held` has the fixed values, with NaN for the entries that are free."""
        floors = Floors(self.graph, self.summary, self.constants, min_variance)
        return Maximiser(self.plan, self.constants, held, floors)


@dataclass(frozen=True)
class StepHints:
    """For an engine with state: how the latents were moved, and how far to settle q this time."""

    motions: Mapping[Any, Motion] = field(default_factory=dict)  # by node
    accuracy: float = np.inf  # one sweep


class ChainSmoother(Protocol):
    """What the accelerators for a Gaussian chain ask of an engine that smooths one exactly."""

    state_size: int

    def initial_state(self, chunk: Chunk, values: Values, node: Node) -> tuple[np.ndarray, ...]:
        """How far the data moves each first step of a chain, and its covariance: (N or 1, H, H)."""

    def step_noise(self, chunk: Chunk, values: Values, node: Node) -> np.ndarray:
        """The mean covariance of a move."""


class SharedLatents(Protocol):
    """What a pass over the data asks of an engine for a network with shared latents."""

    def update_shared(
        self, values: Values, dataset: Dataset, shared: SharedQ, states: Any
    ) -> tuple[SharedQ, Any, float]:
        """Gives the shared latents' new q, the chunks' states, and how far that q moved."""

    def shared_marginals(self, values: Values) -> dict[str, Marginal]: ...


class Unsuited(Exception):
    """A fast form's constructor says why the plan is not of its form."""


Prepared = TypeVar("Prepared")
ChunkState = Any  # what a chunk keeps from one E-step to the next. Only its engine reads it


@dataclass(frozen=True)
class Context(Generic[Prepared]):
    """One E-step, as each of its chunks sees it.

    `values` has the sizes and the parameters. `chunk_size` counts points, or steps if they repeat,
    and must never change if chunks have a state. `detailed` asks for the q of each single point.
    `prepared` is the engine's work that all chunks share.
    """

    values: Values
    chunk_size: int
    hints: StepHints
    detailed: bool
    prepared: Prepared | None = None
    statistics: Sequence[Statistic] = ()  # if a detailed q is wanted for these alone


class Engine(SentOnce, ABC, Generic[Prepared]):
    """Runs a plan's E-step: it maps a chunk, the parameters and the chunk's state to a posterior.

    It may keep a small sample and summaries of the data, and changes no state in place.
    """

    description: str = ""  # sentences for a fit's summary, on what q is
    tol: float = 1e-8
    integration_error: float = 0.0  # nats per data point by which a right EM step may lower F
    chunk_size: int
    is_cheap = False  # if so, a numeric M-step takes one step, and then asks for a new q
    most_axes_of_cov = math.inf  # a latent with more has no covariance in its marginal
    smoother: ChainSmoother | None = None  # with one, a run gets the accelerators for chains
    shared_latents: SharedLatents | None = None
    has_open_terms = False  # if so, its `surrogate` is a function of q, not of statistics
    deferred: frozenset[Statistic] = frozenset()  # too costly to measure in each E-step

    def __init__(self, setting: Setting, plan: PosteriorPlan) -> None:
        self.graph, self.approximation = setting.graph, plan.approximation
        self.sizes = setting.constants
        self.name, self.posterior, self.request = plan.name, plan.posterior, plan.request
        # Parameter expansion may move these latents: their q is inferred anew, or moves along.
        self.movable = frozenset(self.graph.latents)

    def context(
        self, values: Values, hints: StepHints | None = None, detailed: bool = False
    ) -> Context[Prepared]:
        return self.prepare(Context(values, self.chunk_size, hints or StepHints(), detailed))

    def prepare(self, context: Context[Prepared]) -> Context[Prepared]:
        """Adds the work that all chunks share to a new context."""
        return context

    @abstractmethod
    def infer(self, chunk: Chunk, context: Context[Prepared], state: ChunkState) -> Posterior:
        """The chunk's q and its F. Without a `state` it is the chunk's first E-step."""

    def recall(self, chunk: Chunk, context: Context[Prepared], state: ChunkState) -> Posterior:
        """The q that `infer` gave along with this state. F may be left out."""
        return self.infer(chunk, context, state)

    def rounding(self, context: Context[Prepared]) -> float:
        """The error of one point's F from a posterior precision that is nearly singular."""
        return 0.0

    def economise(self, rows: int) -> None:  # noqa: B027
        """Lets a long run on so many rows trade accuracy for time, within its stated error."""

    def condense(self, dataset: Dataset) -> Dataset:
        """Fewer points that give the same means, if there are such."""
        return dataset

    def surrogate(self, factors: list[Factor]) -> sp.Expr | None:
        """What F has in the place of these factors' share of Q, if that is only a bound on it."""
        return None

    def marginals(self, posterior: Posterior) -> dict[str, Marginal]:
        """From a detailed posterior: each latent's, with one row for each point or step."""
        local = (node for node in self.graph.latents if not node.shared)
        return {n.name: self._marginal(n, posterior.q_by_scope[level_of(n)]) for n in local}

    def _marginal(self, node: Node, scope_q: ScopePosterior) -> Marginal:
        values = {**self.sizes, **scope_q.values}

        def averaged(kind: _Kind, axes: tuple[sp.Expr, ...]) -> np.ndarray:
            found = evaluate(_moment(node, scope_q.rule, kind), values)
            by_state = np.broadcast_to(found, scope_q.weights.shape + sized(axes, values))
            return np.einsum("sn,sn...->n...", scope_q.weights, by_state)

        mean = averaged("mean", node.axes)
        if node.states is not None or node.domain == "binary":
            return marginal_of(node, mean, None)
        values[_centre(node).key] = mean[None]
        small = math.prod(mean.shape[1:]) <= MOST_ENTRIES_OF_COV and node.domain != "spd"
        has_cov = small and len(node.axes) <= self.most_axes_of_cov
        cov = averaged("cov", node.axes * 2) if has_cov else None
        return marginal_of(node, mean, np.maximum(averaged("var", node.axes), 0), cov)

    def most_likely(
        self, chunk: Chunk, context: Context[Prepared], state: ChunkState
    ) -> dict[str, np.ndarray]:
        """In a detailed context: the mode under q of all discrete latents together, as stored.

        This default is for a q that lists their joint states for each point.
        """
        scope_q = self.infer(chunk, context, state).q_by_scope[Scope.POINT]
        best, leading = (scope_q.weights.argmax(0), np.arange(chunk.count)), scope_q.weights.shape
        arrays = {n.name: scope_q.values[n.key] for n in self.graph.latents if is_discrete(n)}
        return {name: np.broadcast_to(a, leading + a.shape[2:])[best] for name, a in arrays.items()}


def _centre(node: Node) -> RandomSlot:
    return RandomSlot("centre", node.axes)


@lru_cache(maxsize=1024)
def _moment(node: Node, rule: ExpectationRule, kind: _Kind) -> sp.Expr:
    """A moment of the node in the arrays of q. The second ones are taken about `_centre`."""
    i = fresh_indices(node.axes)
    j = fresh_indices(node.axes) if kind == "cov" else ()
    left, right = (Entry(node, *at) - Entry(_centre(node), *at) for at in (i, j or i))
    return Tensor(rule.mean_of(Entry(node, *i) if kind == "mean" else left * right), *i, *j)


def is_discrete(node: Node) -> bool:
    return node.states is not None or node.domain in ("binary", "count")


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


def needs_two_moments(setting: Setting, random: frozenset[Variable], farthest: float) -> bool:
    """Whether these variables are real, and the likelihood and statistics quadratic in them.

    Moments lose digits unless each column's mean is within `farthest` standard deviations of 0.
    """
    statistics, summary = setting.plan.moments.statistics, setting.summary
    features = [getattr(f, "body", f) for statistic in statistics for f in statistic.features]
    is_near = (np.all(m**2 <= farthest**2 * summary.variances[k]) for k, m in summary.means.items())
    return (
        all(variable.domain == "real" for variable in random)
        and all(degree(factor.log_density, random) <= 2 for factor in setting.graph.factors)
        and all(degree(feature, random) <= 1 for feature in features)
        and all(is_near)
    )
