"""The figures that a fit records at each iteration."""

from collections.abc import Collection
from contextlib import suppress

import numpy as np

from ...derive import stationary_limit
from ...errors import SymlimitsError
from ...lowering import evaluate, in_statistics, statistics_in
from ..problem import Estimate, Problem

Figures = dict[str, float]


class Recorder:
    """Gives F, Q and Q̄, and Q_stationary if that is proved for a fit with these `fixed` names."""

    def __init__(self, fixed: Collection[str], problem: Problem) -> None:
        self._limit, self._is_Q_bar = None, False
        with suppress(SymlimitsError):
            limit = stationary_limit(problem.plan.graph, fixed, problem.engine.approximation)
            self._limit = in_statistics(limit)
            self._is_Q_bar = self._limit == problem.plan.Q_bar
        self._needs = [] if self._limit is None else statistics_in(self._limit)
        self._keys = {statistic.key for statistic in self._needs}

    def __call__(self, estimate: Estimate, fully: bool) -> Figures:
        """Unless it records `fully`, a figure that takes another pass over the data is left out."""
        if estimate.problem.engine.deferred and not fully:
            return {"Q": np.nan, "Q_bar": np.nan, "free_energy": estimate.free_energy}
        figures = dict(estimate.figures)
        if self._is_Q_bar:
            figures["Q_stationary"] = figures["Q_bar"]
        elif self._limit is not None and (fully or estimate.values.keys() >= self._keys):
            with suppress(SymlimitsError, KeyError):  # q's rule has no such mean, or lacks an array
                values = estimate.with_statistics(self._needs, estimate.in_full)
                limit = evaluate(self._limit, values)
                figures["Q_stationary"] = float(limit + estimate.unseen_entropy)
        return figures
