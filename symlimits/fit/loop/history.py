"""The figures that a fit records at each iteration."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from ...derive import stationary_limit
from ...errors import NoEntropyLimit, SymlimitsError
from ...lowering import Compiled, Values, compiled, in_statistics, statistics_in
from ..data.dataset import Chunk
from ..engines.base import Engine
from ..expectations.moments import Moments, SufficientStatistics
from ..problem import Estimate

Recorder = Callable[[Estimate], dict[str, float]]


def plain_figures(estimate: Estimate) -> dict[str, float]:
    return estimate.figures


def recorder(fixed: Collection[str], start: Estimate) -> tuple[Recorder, list[dict[str, float]]]:
    """A recorder, and the history that it begins at `start`.

    It adds Q_stationary, if that is proved for such a fit and q gives its statistics.
    """
    problem = start.problem
    try:
        limit = stationary_limit(problem.plan.graph, fixed, problem.engine.approximation)
    except NoEntropyLimit:
        return plain_figures, [start.figures]
    limit = in_statistics(limit)
    if limit == problem.plan.Q_bar:
        return _with_Q_bar, [_with_Q_bar(start)]
    lacking = [statistic for statistic in statistics_in(limit) if statistic.key not in start.values]
    record = partial(_with_limit, compiled(limit), Moments(lacking) if lacking else None)
    try:
        return record, [record(start)]
    except (SymlimitsError, KeyError):  # q's rule has no such mean, or q lacks an array for it
        return plain_figures, [start.figures]


def _with_Q_bar(estimate: Estimate) -> dict[str, float]:
    return {**estimate.figures, "Q_stationary": estimate.figures["Q_bar"]}


def _with_limit(limit: Compiled, more: Moments | None, estimate: Estimate) -> dict[str, float]:
    values = estimate.values
    if more is not None:
        values = {**estimate.ask(partial(_measure, more, values), more.merge).values, **values}
    return {**estimate.figures, "Q_stationary": float(limit(values)[0] + estimate.unseen_entropy)}


def _measure(
    moments: Moments, values: Values, engine: Engine, context: Any, chunk: Chunk, state: Any
) -> SufficientStatistics:
    """An engine's fast form holds only the plan's statistics, so this needs a detailed q."""
    return moments.measure(engine.recall(chunk, context, state).weighted(chunk).q_by_scope, values)
