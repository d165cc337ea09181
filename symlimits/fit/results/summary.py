"""Estimates with their standard errors, and the figures by which to choose a model."""

import itertools
import operator
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from ...errors import ConvergenceWarning, SymlimitsError
from ...expressions import Scope
from ...graph import Node
from ...graph.intervals import interval_ends
from ...printing import Displayed, Paragraph, Table
from ..data.dataset import Chunk
from ..diagnostics import Diagnostic, Kind, named
from ..expectations.posterior import chunk_sums
from ..problem import Estimate
from .information import Information, information
from .labels import AxisNames, entry_name

_CHUNK_ENTRIES = 2**20
_MOST_SHOWN = 60  # entries of one parameter
_AT_MAXIMUM = 1e-2  # the squared distance from it, in standard errors


@dataclass(frozen=True, repr=False, eq=False)
class Summary(Displayed):
    """Totals over the data. With an approximate posterior, F stands in for the log-likelihood.

    `standard_errors` are shaped like the parameters. They are 0 where an entry is fixed, and NaN
    where it is not identified, or lies at an edge or a kink. `n_params` counts the identified
    directions, and `unidentified` names the parameters that move along the others.
    """

    standard_errors: dict[str, np.ndarray]
    unidentified: list[str]
    n_params: int
    total_log_likelihood: float
    _rows: float
    _params: dict[str, np.ndarray]
    _axes: dict[str, AxisNames]
    _exact: bool
    _notes: list[str]

    @property
    def aic(self) -> float:
        return 2 * self.n_params - 2 * self.total_log_likelihood

    @property
    def bic(self) -> float:
        """It counts the rows that show anything: data points, or their steps and repeats."""
        return float(self.n_params * np.log(self._rows) - 2 * self.total_log_likelihood)

    def to_frame(self) -> Any:
        """A pandas frame with the estimate and the standard error of each entry."""
        try:
            import pandas as pd
        except ImportError:
            raise SymlimitsError("to_frame needs pandas: pip install pandas.") from None
        rows = [row for name in self._params for row in self._entries(name)]
        frame = pd.DataFrame(rows, columns=["parameter", "estimate", "standard_error"])
        return frame.set_index("parameter")

    def _entries(self, name: str) -> Iterator[tuple[str, float, float]]:
        value, error = np.asarray(self._params[name]), np.asarray(self.standard_errors[name])
        for place in np.ndindex(value.shape):
            yield entry_name(name, self._axes[name], place), value.item(place), error.item(place)

    def _blocks(self) -> list[Paragraph | Table]:
        estimates = [["parameter", "estimate", "standard error"]]
        for name, value in self._params.items():
            for label, x, error in itertools.islice(self._entries(name), _MOST_SHOWN):
                estimates.append([label, f"{x:.6g}", f"{error:.4g}" if error else "fixed"])
            if np.size(value) > _MOST_SHOWN:
                estimates.append([name, f"... of shape {np.shape(value)}", "see to_frame()"])
        what = "log-likelihood" if self._exact else "lower bound F on the log-likelihood"
        totals = [
            ["figure", "over all the data"],
            [what, f"{self.total_log_likelihood:.10g}"],
            ["identified parameters", str(self.n_params)],
            ["rows", f"{self._rows:.10g}"],
            ["AIC", f"{self.aic:.10g}"],
            ["BIC", f"{self.bic:.10g}"],
        ]
        return [Table(estimates), Table(totals), *map(Paragraph, self._notes)]


def summarise(
    estimate: Estimate,
    params: dict[str, np.ndarray],
    held: dict[str, np.ndarray],
    axes: dict[str, AxisNames],
    diagnostics: Sequence[Diagnostic],
) -> Summary:
    """Makes the summary at an estimate. `held` has the fixed values, with NaN for free entries."""
    setting = estimate.problem.setting
    dataset = setting.summary.dataset
    count, task = dataset.total_weight, partial(_rows_seen, setting.graph.observed)
    rows, _ = dataset.encoded(dict).fold(task, operator.add, _CHUNK_ENTRIES // dataset.width + 1)
    found = information(estimate, held, rows)
    variances = {n: found.variances.get(n, np.zeros(np.shape(x))) for n, x in params.items()}
    notes = list(_notes(estimate, found, diagnostics))
    if count * found.decrement > _AT_MAXIMUM or not found.is_maximum:
        warning = (
            "These estimates are not at a maximum for this data, so the standard errors and the "
            "count of parameters do not hold. Give summary the data, groups and weights that "
            "were fitted, after a fit that has converged, or try another start."
        )
        warnings.warn(warning, ConvergenceWarning, stacklevel=3)
        notes.insert(0, warning)
    return Summary(
        {name: np.sqrt(variance / count)[()] for name, variance in variances.items()},
        [name for name in params if np.any(found.unidentified.get(name, False))],
        found.rank,
        estimate.evidence * count,
        rows,
        params,
        axes,
        estimate.problem.engine.posterior == "exact",
        notes,
    )


def _rows_seen(observed: list[Node], chunk: Chunk, state: None) -> tuple[float, None]:
    """How many points, or steps and repeats, show at least one entry."""

    def seen(node: Node) -> np.ndarray:
        values = chunk.values[node.key]
        low, high = (chunk.values.get(end.key, values) for end in interval_ends(node))
        return (np.isfinite(low) | np.isfinite(high)).any(tuple(range(1, low.ndim)))

    rows = np.any([np.zeros(chunk.count), *(seen(n) for n in observed if not n.per_step)], 0)
    if steps := [seen(node) for node in observed if node.per_step]:
        rows = np.maximum(rows, chunk_sums(np.any(steps, 0), Scope.STEP, chunk.lengths))
    return float(np.sum(rows if chunk.weights is None else rows * chunk.weights)), None


def _notes(estimate: Estimate, found: Information, diagnostics: Sequence[Diagnostic]) -> Iterator:
    """Gives the caveats on the figures, and last what the fit itself found that bears on them."""
    engine = estimate.problem.engine
    if engine.posterior != "exact":
        yield (
            f"The posterior of the {engine.name} engine is approximate. Every figure here rests on "
            "the lower bound F in the place of the log-likelihood: the estimates may be biased, "
            "the standard errors come from the curvature of F and may be too small, and AIC and "
            'BIC are too large. posterior="exact" avoids that, where it serves the network.'
        )
    if priors := [prior.node.name for prior in engine.graph.priors]:
        yield (
            f"The priors of {', '.join(priors)} count in the standard errors, which give the width "
            "of the posterior at its mode. They do not count in the likelihood, AIC or BIC."
        )
    if names := named(found.unidentified, ", "):
        yield (
            f"Not identified: {names}. Other values fit the data equally well, so there is no "
            "standard error. Hold some entries with fixed= to identify the rest."
        )
    held = "The count includes them, and the other errors take them as known."
    if names := named(found.at_edge, ", "):
        yield f"At the edge of their range, where no standard error holds: {names}. {held}"
    if found.kinked:
        yield (
            f"The likelihood has kinks in {', '.join(found.kinked)}, so its curvature gives no "
            f"standard errors there; a bootstrap would. {held}"
        )
    grave = (Kind.VARIANCE_FLOOR, Kind.NO_FINITE_MAXIMUM, Kind.DEFECT)
    yield from (diagnostic.message for diagnostic in diagnostics if diagnostic.kind in grave)
    if any(diagnostic.kind is Kind.VARIANCE_FLOOR for diagnostic in diagnostics):
        yield (
            "Beside a variance at its floor, rounding hides the information in the mean that goes "
            "with it, so the count of parameters may be too low. Fix that variance to avoid this."
        )
