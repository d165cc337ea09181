"""Data points without missing entries go to the engine that complete data would get.

A missing entry gives its point a posterior covariance and statistics of its own. Complete points
share theirs, which is many times faster. The two parts' statistics then add up as chunks do.
"""

import copy
import operator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache, partial
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...derive.posterior.unknowns import NoPlan
from ...expressions import Seen, Tensor, entry_at, fresh_indices, put_in, variables
from ...graph import Data, Graph
from ...lowering import Compiled, Statistic, Values, moment, statistics_in
from ..data.dataset import Chunk, Dataset, repeats
from ..data.encoding import encode
from ..expectations.moments import Moments, SufficientStatistics
from ..m_step.plan import Plan
from .base import Engine, Setting
from .registry import ENGINES, plan_of

_LEAST_ENTRIES = 20_000  # of complete data: with fewer, a second part costs more than it saves
_MOST_GAPPY = 0.75  # of the rows


class GapSplit(NamedTuple):
    """The complete points' setting and engine, and the other points."""

    setting: Setting
    engine: Engine
    gappy: Dataset
    keys: list[str]
    statistics: Compiled

    def with_masks(self, measured: SufficientStatistics, values: Values) -> SufficientStatistics:
        """From the complete points' own statistics, those that the plan for all data has."""
        arrays = self.statistics({**values, **measured.values})
        return measured._replace(values=dict(zip(self.keys, arrays, strict=True)))


def split_by_gaps(setting: Setting, engine: Engine) -> GapSplit | None:
    """None where no entry is missing, or where two parts would gain nothing."""
    summary, dataset, graph = setting.summary, setting.summary.dataset, setting.graph
    # An exact fast form needs no state, so it does not matter which of them serves a point.
    is_stateless = engine.posterior == "exact" and engine.name in ENGINES
    if not (summary.unseen and graph.latents and dataset.is_local and is_stateless):
        return None
    # An open statistic sends the M-step back to q, and that costs far more than the E-step.
    if summary.censored or any(statistic.is_open for statistic in setting.plan.moments.statistics):
        return None
    found, _ = dataset.encoded(dict).fold(_gaps, operator.iadd, max(1, 2**18 // dataset.width))
    gappy, complete = _part(dataset, has_gaps := np.concatenate(found)), _part(dataset, ~has_gaps)
    rows, others = (max(map(len, part.arrays.values())) for part in (complete, gappy))
    if rows * dataset.width < _LEAST_ENTRIES or others > _MOST_GAPPY * (rows + others):
        return None
    keys = [statistic.key for statistic in setting.plan.moments.statistics]
    plan, statistics = _without_masks(setting.plan)
    complete = complete.encoded(partial(encode, plan.graph, {}, setting.constants))
    summary = replace(
        summary, graph=plan.graph, dataset=complete, sample=complete.sample(), filled=(), unseen={}
    )
    setting = replace(setting, plan=plan, summary=summary)
    with suppress(NoPlan):
        if (exact := plan_of(setting, "exact")).name in ENGINES:
            return GapSplit(setting, ENGINES[exact.name](setting, exact), gappy, keys, statistics)
    return None


def _gaps(chunk: Chunk, state: None) -> tuple[list[np.ndarray], None]:
    """Whether each point lacks an entry."""
    gappy = np.zeros(chunk.count, dtype=bool)
    for array in chunk.values.values():
        rows = np.isnan(array).reshape(len(array), -1).any(1)
        if chunk.lengths is not None and len(rows) > chunk.count:
            rows = np.logical_or.reduceat(rows, np.cumsum(chunk.lengths) - chunk.lengths)
        gappy |= rows
    return [gappy], None


def _part(dataset: Dataset, chosen: np.ndarray) -> Dataset:
    """The points where a mask holds. No data is copied."""
    points, lengths, weights = np.flatnonzero(chosen), dataset.lengths, dataset.weights
    steps = points if lengths is None else np.flatnonzero(np.repeat(chosen, lengths))
    arrays = {v: _SomeRows(a, steps if repeats(v) else points) for v, a in dataset.arrays.items()}
    lengths, weights = (None if array is None else array[points] for array in (lengths, weights))
    return replace(dataset, arrays=arrays, lengths=lengths, weights=weights, order=None)


class _SomeRows:
    """A view of some rows of an array."""

    def __init__(self, array: Data, rows: np.ndarray) -> None:
        self._array, self._rows, self.shape = array, rows, (len(rows), *array.shape[1:])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, rows: slice | np.ndarray) -> Data:
        return self._array[self._rows[rows]]


@lru_cache(maxsize=64)
def _without_masks(plan: Plan) -> tuple[Plan, Compiled]:
    """The plan as far as engines read it, and the masked statistics in terms of its own."""
    arrays = list(map(_where_all_is_seen, plan.moments.statistics))
    complete = copy.copy(plan)
    complete.graph = Graph(list(plan.graph.nodes.values()))
    complete.moments = Moments(statistics_in(*arrays))
    return complete, Compiled(arrays)


def _where_all_is_seen(statistic: Statistic) -> sp.Expr:
    at = fresh_indices(statistic.axes)
    entries = [entry_at(array, at) for array in (statistic.weight, *statistic.features)]
    masks = {v: sp.S.One for entry in entries for v in variables(entry) if isinstance(v, Seen)}
    weight, *features = (put_in(entry, masks) for entry in entries)
    return Tensor(moment(weight, features, statistic.scope), *at)
