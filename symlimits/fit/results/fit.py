"""What a fit gives back."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from ...derive import Q_ENTROPY, Bounds, Gaps, stationary_limit
from ...derive.limits.gap import Gap
from ...derive.posterior.plan import Request
from ...derive.posterior.requests import plan_for
from ...derive.posterior.unknowns import NoPlan
from ...errors import SymlimitsError
from ...graph import Data, Graph
from ...graph.levels import open_sizes
from ...lowering import Statistic, in_statistics, statistics_in
from ...printing import Displayed, Paragraph, Table
from .. import setup
from ..data.forms import Bundle, Columns, StateLabels
from ..data.reading import FixedSize
from ..diagnostics import Diagnostic, Kind
from ..expectations.moments import implied
from ..expectations.posterior import Marginal, SharedQ
from ..parallel.threads import computing
from ..problem import Estimate, Problem
from . import by_row, storage
from .evidence import EvidenceBounds, evidence
from .labels import AxisNames, axis_names, estimate_rows
from .summary import Summary, summarise

CLEAR_GAP = 1e-4  # at a stationary point, a larger gap is no error of convergence


class FittedNetwork(Protocol):
    """What a result needs of its `Network`, which is a class of a later stage."""

    _graph: Graph

    def _gap(self, *, fixed: Any, posterior: Any, dims: Any) -> Gaps: ...


@dataclass(frozen=True, repr=False, eq=False)
class Figures(Displayed):
    """What a fit and an audit both give: nats per data point, after an E-step at `params`.

    Saved fits hold the names of the fields, and are read by their types.
    """

    _network: FittedNetwork
    params: dict[str, np.ndarray]
    dims: dict[str, float]
    statistics: dict[str, np.ndarray]
    Q: float
    Q_bar: float
    free_energy: float
    log_likelihood: float | None
    gaps: dict[str, float]
    engine: str
    _posterior: str
    _: KW_ONLY
    _request: Request | None = None  # the `posterior=` that gives this q again
    _columns: Columns = field(default_factory=dict)
    labels: StateLabels = field(default_factory=dict)
    shared: dict[str, Marginal] = field(default_factory=dict)
    _shared_q: list[dict[str, np.ndarray]] | None = None

    def bounds(self, data: Data, *, groups: Data = None, weights: Data = None) -> EvidenceBounds:
        """The values of `Network.bounds` at `params`, with φ, ξ and ε optimised for each point."""
        Bounds(self._network._graph, None)  # refuses a network that has none
        with computing():
            posterior = None if self._posterior == "mean_field" else "mean_field"
            return evidence(self._at(Bundle(data, groups, weights), posterior))

    def _at(
        self, data: Bundle, posterior: str | None = None, fixed: frozenset[str] | None = None
    ) -> Estimate:
        """Runs the E-step on any data, with the fit's q of the shared latents held.

        With `fixed`, the other parameters get updates, and that q is only the start of a new one.
        Only a q that is held takes new levels of a random effect.
        """
        data, held = replace(data, columns=self._columns, labels=self.labels), fixed is None
        fixed = frozenset(self.params) if fixed is None else fixed

        def settled(graph: Graph, dims: dict[str, float]) -> Estimate:
            growing = open_sizes(graph) if held else frozenset()
            levels = {size.name: int(dims[size.name]) for size in growing if size.is_Symbol}
            later, kept = replace(data, growing=growing), _kept_dims(graph, dims, data)
            setting, params = setup.at_params(graph, later, self.params, fixed, kept)
            # A file of format 1 has no request, but its engine or its kind of q says as much.
            own = self.engine if self._posterior == "mean_field" else self._posterior
            problem = Problem(setting, posterior or self._request or own)
            shared = SharedQ(self._shared_q, held=held, sizes=levels) if self._shared_q else None
            return problem.settled(params, problem.engine.tol, None, shared)

        try:
            return settled(self._network._graph, self.dims)
        except FixedSize:
            return settled(*self._with_open_sizes)

    @cached_property
    def _with_open_sizes(self) -> tuple[Graph, dict[str, float]]:
        """The graph and its dims, with a dim for each number of levels that is a plain int."""
        graph = self._network._graph
        names = {int(n): f"number_of_levels_{n}" for n in open_sizes(graph) if n.is_Integer}
        sizes = {name: size for size, name in names.items()}
        return storage.with_named_sizes(graph, names), self.dims | sizes

    def _rows(self) -> list[list[str]]:
        rows = [["figure", "nats per data point"]]
        if self.log_likelihood is not None:
            rows.append(["log-likelihood", f"{self.log_likelihood:.9g}"])
        if self.log_likelihood != self.free_energy:
            rows.append(["free energy F", f"{self.free_energy:.9g}"])
        rows += [["Q", f"{self.Q:.9g}"], ["Q̄", f"{self.Q_bar:.9g}"]]
        return [*rows, ["Q - Q̄", f"{self.Q - self.Q_bar:.2g}"]]


def _kept_dims(graph: Graph, dims: dict[str, float], data: Bundle) -> dict[str, Any]:
    """The sizes that later data must have too. It may change those that no parameter has."""
    given = [*graph.observed, *graph.inputs.values()]
    if data.optional and isinstance(data.data, Mapping):
        given = [v for v in given if v in data.data or v.name in data.data]
    free = {axis for variable in given for axis in variable.shape}
    free -= {axis for parameter in graph.params.values() for axis in parameter.axes}
    free.update([*graph.lengths, graph.n_points])
    return {name: size for name, size in dims.items() if graph.dims[name] not in free}


def figures_of(estimate: Estimate) -> dict[str, Any]:
    """The fields of `Figures`, but for the network."""
    problem, figures = estimate.problem, estimate.figures
    graph, engine = problem.plan.graph, problem.engine
    statistics = _measured(estimate, [*problem.plan.moments.statistics, *problem.plan.for_exports])
    if engine.name != "given":
        statistics = _of_the_stationary_limit(estimate) | statistics
    statistics[Q_ENTROPY.name] = estimate.evidence - figures["Q"]
    gaps = map(float, problem.plan.gaps(estimate.in_full))
    named = graph.params.keys() | graph.dims.keys()
    return {
        "params": {name: _plain(estimate.params[name]) for name in graph.params},
        "dims": {name: estimate.values[name] for name in graph.dims},
        "statistics": {name: value for name, value in statistics.items() if name not in named},
        **figures,
        "log_likelihood": estimate.evidence if engine.posterior == "exact" else None,
        "gaps": dict(zip(graph.nodes, gaps, strict=True)),
        "engine": engine.name,
        "_posterior": engine.posterior,
        "_request": engine.request,
        "shared": estimate.shared_marginals(),
        "_shared_q": None if estimate.shared is None else estimate.shared.arrays,
        "_columns": problem.setting.summary.dataset.columns,
        "labels": problem.setting.summary.dataset.labels,
    }


def _of_the_stationary_limit(estimate: Estimate) -> dict[str, Any]:
    plan, engine = estimate.problem.plan, estimate.problem.engine
    fixed = plan.graph.params.keys() - {parameter.name for parameter in plan.learned}
    try:
        limit = stationary_limit(plan.graph, fixed, engine.approximation)
        return _measured(estimate, statistics_in(in_statistics(limit, by_scales=False)))
    except (SymlimitsError, KeyError):  # there is no such limit, or q has no mean for it
        return {}


def _measured(estimate: Estimate, statistics: Sequence[Statistic]) -> dict[str, Any]:
    """By name. Those that no step of the fit has needed take one more pass."""
    known = estimate.in_full | implied(statistics, estimate.in_full)
    values = estimate.with_statistics(statistics, known)
    return {statistic.name: _plain(values[statistic.key]) for statistic in statistics}


def _plain(value: np.ndarray | float) -> np.ndarray:
    return np.array(value, dtype=float, order="C")[()]


@dataclass(frozen=True, repr=False, eq=False)
class Fit(Figures):
    """The result of `Network.fit`. `history` has the figures at the start and each iteration."""

    converged: bool
    n_iter: int
    history: dict[str, np.ndarray]
    Q_stationary: float | None = None
    _fixed: dict[str, np.ndarray] = field(default_factory=dict)
    _interior: bool = True
    _diagnostics: tuple[Diagnostic, ...] = ()
    _description: str = ""  # of q, by the engine

    @property
    def network(self) -> Any:
        """The network that was fitted."""
        return self._network

    @property
    def fixed(self) -> dict[str, Any]:
        """The values that were held, as `fit(fixed=...)` takes them."""
        return {
            name: np.ma.masked_invalid(value) if np.isnan(value).any() else _plain(value)
            for name, value in self._fixed.items()
        }

    @property
    def limit_holds(self) -> bool | None:
        """Whether Q = Q̄ at the stationary points of a fit like this. None if undecided."""
        holds, _ = self._verdict
        return self._gap.vanishes if holds is None and not self._partly_fixed else holds

    @property
    def _partly_fixed(self) -> set[str]:
        return {name for name, value in self._fixed.items() if np.isnan(value).any()}

    @property
    def _gap(self) -> Gap:
        kind = self._request if self._posterior == "structured" else self._posterior
        return self._network._gap(fixed=self._fixed, posterior=kind, dims=self.dims).total

    @cached_property
    def _verdict(self) -> tuple[bool | None, str]:
        """Whether Q̄ is a limit and why, by a proof or by this fit. It runs no other fits."""
        gap = self._gap
        clear = abs(self.Q - self.Q_bar) > CLEAR_GAP * (1 if self._posterior == "exact" else 10)
        kinds = {diagnostic.kind for diagnostic in self._diagnostics}
        if Kind.VARIANCE_FLOOR in kinds:
            return False, "A variance is at its floor, so the floor sets Q̄, and the data does not."
        if clear and Kind.NO_FINITE_MAXIMUM in kinds:
            return False, "A parameter runs off to the edge of its range, so Q is not stationary."
        if clear and not self._interior and self.converged and gap._proof is not None:
            return False, "A parameter is at the edge of its range, where Q is not stationary."
        if gap._proof is not None:
            return True, gap.reason
        if self.converged and clear:
            held = f" with {', '.join(self._fixed)} fixed" if self._fixed else ""
            node, worst = max(self.gaps.items(), key=lambda item: abs(item[1]))
            return False, f"This fit is stationary{held}, yet node {node} has a gap of {worst:.2g}."
        if self._partly_fixed:
            return None, "No proof covers parameters that are fixed in part."
        return None, "No proof was found. Its limit_holds looks for a counterexample."

    def _limit_note(self) -> str:
        holds, reason = self._verdict
        if holds:
            return "Q̄ is the limit of Q at every stationary point."
        return f"Q̄ {'may be' if holds is None else 'is'} no limit for this fit. {reason}"

    def _on_q(self) -> str:
        """What q is, and what follows if it is not the posterior."""
        if self._posterior == "exact":
            return self._description
        try:
            plan_for(self._network._graph, "exact", self.dims)
            advice = 'posterior="exact" gives exact ones, at more cost.'
        except NoPlan:
            advice = "No exact posterior was found for this network at these sizes."
        what = self._description or f"q is a {self._posterior} approximation."
        return f"{what} So F is a lower bound, and the estimates are approximate. {advice}"

    def _blocks(self) -> list[Any]:
        state = "converged" if self.converged else "not converged"
        dims = ", ".join(f"{name} = {size:g}" for name, size in self.dims.items())
        means = {name: marginal.mean for name, marginal in self.shared.items()}
        head = f"Fit by the {self.engine} engine: {state} after {self.n_iter} iterations. {dims}"
        parts = {("parameter", "estimate"): self.params, ("shared node", "mean under q"): means}
        tables = [[title, *estimate_rows(own, self._axes)] for title, own in parts.items() if own]
        notes = [self._on_q(), self._limit_note(), *(found.message for found in self._diagnostics)]
        paragraphs = map(Paragraph, filter(None, notes))
        return [Paragraph(head), *map(Table, tables), Table(self._rows()), *paragraphs]

    def plot(self, ax: Any = None) -> Any:
        """Draw Q, Q̄ and F over the iterations, and give the axes."""
        from .plot import plot_history

        return plot_history(self.history, None if self.limit_holds else self._limit_note(), ax)

    def save(self, path: storage.FilePath) -> None:
        """Write the network and the fit to one file, which `sl.load` reads back."""
        storage.write(self, path)

    def score(
        self, data: Data, *, per_point: bool = False, groups: Data = None, weights: Data = None
    ) -> Any:
        """The mean log-likelihood of the data, or its bound F if the posterior is approximate.

        Shared latents are averaged over the fit's q, which gives the log predictive density.
        With `per_point`, an array with that of each data point. A sequence is one point.
        """
        with computing():
            estimate = self._at(Bundle(data, groups, weights))
            if not (per_point or self.shared):
                return estimate.evidence
            scores = by_row.scores(estimate)
        weights = estimate.problem.setting.summary.dataset.weights
        counted = scores if weights is None else np.where(weights > 0, scores, 0.0)
        return scores if per_point else float(np.average(counted, weights=weights))

    def posterior(
        self, data: Data, *, groups: Data = None, weights: Data = None
    ) -> dict[str, Marginal]:
        """Each latent's posterior by name, laid out as the data is."""
        with computing():
            return by_row.marginals(self._at(Bundle(data, groups, weights)))

    def most_likely(self, data: Data, *, groups: Data = None, weights: Data = None) -> dict:
        """The joint mode of the discrete latents, by name. For a chain it is the Viterbi path."""
        with computing():
            return by_row.modes(self._at(Bundle(data, groups, weights)))

    def predict(
        self, data: Data, *, groups: Data = None, weights: Data = None
    ) -> dict[str, Marginal]:
        """For each observed node: its NaN entries, or all if it is left out, given the rest.

        The arrays have the data's layout. Entries that were seen come back with variance 0.
        """
        with computing():
            return by_row.predictions(self._at(Bundle(data, groups, weights, optional=True)))

    def summary(self, data: Data, *, groups: Data = None, weights: Data = None) -> Summary:
        """Standard errors, the count of identified parameters, AIC and BIC, on the fitted data."""
        whole = frozenset(self._fixed.keys() - self._partly_fixed)
        with computing():
            estimate = self._at(Bundle(data, groups, weights), fixed=whole)
            return summarise(estimate, self.params, self._fixed, self._axes, self._diagnostics)

    @property
    def _axes(self) -> dict[str, AxisNames]:
        return axis_names(self._network._graph, self.dims, {**self._columns, **self.labels})
