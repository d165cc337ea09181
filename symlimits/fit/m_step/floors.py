"""Bounds that keep each variance above a small part of its column's variance."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions import Delta, Inverse, Param, entries_of, open_array, variable_of, variables
from ...expressions.special import logbeta, loggamma, logmultigamma
from ...graph import Factor, Graph, Node, sized
from ...graph.intervals import interval_slots
from ...lowering import Values
from ..data.sequences import by_scope
from ..data.summary import DataSummary
from .coefficients import range_within
from .slopes import known_terms

_CONDITION = 1e-9  # a narrower direction of a covariance is mostly rounding error
_LAST_DIGITS = 1e-14  # of a value: a smaller standard deviation is mostly rounding error
_ROWS, _WIDEST = 200, 50  # of a design, to measure its units and its condition
_RANGES = {"positive": (1e-150, 1e150), "unit": (1e-13, 1 - 1e-13)}
_LEAST_CONCENTRATION, _LARGEST_SHAPE = 1e-6, 1e7
_RUN_OFF = 1e12  # a variance, relative to that of the data


class Link(NamedTuple):
    """A term of a node's variance is `factor` · u^power, where u is the parameter or its exp."""

    node: Node
    parameter: Param
    axes: tuple[int | None, ...]  # the node's axis that each of the parameter's runs along
    factor: float
    power: float
    exponential: bool


@lru_cache(maxsize=64)
def _links(graph: Graph) -> list[Link]:
    return list(dict.fromkeys(link for factor in graph.factors for link in _links_of(factor)))


def _links_of(factor: Factor) -> Iterator[Link]:
    if factor.family.spread is None:
        return
    name, power = factor.family.spread
    shapes = [a for n, a in factor.arguments.items() if n not in (name, factor.family.location)]
    for case in factor.cases:
        own, entry = open_array(case.arguments[list(factor.arguments).index(name)])
        columns, to_variance = case.indices[: len(factor.whole.indices)] + own[:1], 2 / power
        if isinstance(entry, Inverse):  # a precision matrix
            entry, to_variance = entry.at(*entry.outer), -1
        for term in sp.Add.make_args(entry):
            diagonal = term.xreplace({Delta(*own): sp.S.One} if own else {})
            link = _link(factor.node, diagonal, own, columns)
            # A rate that is also the shape may rightly grow without end.
            if link and not any(link.parameter in variables(shape) for shape in shapes):
                yield link._replace(factor=link.factor**to_variance, power=link.power * to_variance)


def _link(node: Node, term: sp.Expr, own: tuple, columns: tuple) -> Link | None:
    params = [variable for variable in variables(term) if isinstance(variable, Param)]
    uses = set(entries_of(term, params[0])) if len(params) == 1 else set()
    if len(uses) != 1:
        return None
    (use,) = uses
    number, rest = term.as_coeff_Mul()
    base, power = rest.as_independent(params[0], as_Add=False)[1].as_base_exp()
    if exponential := base == sp.E:
        power, base = power.as_coeff_Mul()
    if base != use or not power.is_number or number <= 0:
        return None
    if not exponential and params[0].domain not in ("positive", "spd"):
        return None
    indices = [columns[-1] if index in own else index for index in use.args[1:]]
    if params[0].domain == "spd":
        indices.pop()
    axes = tuple(columns.index(index) if index in columns else None for index in indices)
    return Link(node, params[0], axes, float(number), float(power), exponential)


@lru_cache(maxsize=64)
def _concentrations(graph: Graph) -> set[str]:
    """The positive parameters a that a latent's log density holds as a - 1.

    Its q holds them in that form too, which leaves few digits of a tiny one.
    """
    factors = (factor for node in graph.latents for factor in graph.factors_of(node))
    sums = (total.as_coeff_Add() for f in factors for total in f.log_density.atoms(sp.Add))
    found = (variable_of(rest.as_coeff_Mul()[1]) for number, rest in sums if number < 0)
    return {v.name for v in found if isinstance(v, Param) and v.domain == "positive"}


@lru_cache(maxsize=1024)
@np.errstate(all="ignore")
def _domain(graph: Graph, parameter: Param) -> tuple[float, float]:
    """The values at which F keeps its digits.

    A shape may grow without end, as a Student-t nears a Gaussian. Its log Γ then cancels against
    other terms, and a fit would climb their rounding errors. Only data on a half-line or between
    two ends can show that a huge shape is right.
    """
    low, high = _RANGES.get(parameter.domain, (-np.inf, np.inf))
    low = _LEAST_CONCENTRATION if parameter.name in _concentrations(graph) else low
    for factor in graph.using(parameter):
        if not factor.node.observed or factor.node.domain in ("real", "count"):
            for call in factor.log_density.atoms(loggamma, logbeta, logmultigamma):
                least, most = range_within(call, parameter, _LARGEST_SHAPE)
                low, high = max(low, least), min(high, most)
    return low, high


class Floors:
    """Keeps parameters in their domains, and variances at or above `min_variance`, relative."""

    def __init__(self, graph: Graph, summary: DataSummary, sizes: Values, least: float) -> None:
        self._params, self.least, self.summary = graph.params, least, summary
        self._ranges: dict[str, list[Any]] = {}
        self._domains = {name: _domain(graph, p) for name, p in graph.params.items()}
        self._conditions: dict[str, float] = {}
        self.usual: dict[str, np.ndarray] = {}  # of each matrix: a value that the data would feel
        self._of_censored = [k for k in _links(graph) if k.node in summary.censored and k.power > 0]
        for link in _links(graph):
            units = _units(graph, link.node, summary, sizes)
            rounding = np.maximum((_LAST_DIGITS * units.distance) ** 2, 1e-150)
            variance = _along(np.maximum(least * units.variance, rounding), link.axes)
            if self.is_matrix(link.parameter.name):
                self._note_matrix(link, units)
            bound = (variance / link.factor) ** (1 / link.power)
            ends = self._ranges.setdefault(link.parameter.name, [-np.inf, np.inf])
            bound = np.log(bound) if link.exponential else bound
            if link.power > 0:
                ends[0] = np.maximum(ends[0], bound)
            else:
                ends[1] = np.minimum(ends[1], bound)

    def _note_matrix(self, link: Link, units: "_Units") -> None:
        """Slopes on inputs far from 0 are rightly almost collinear with their intercept."""
        root = np.sqrt(_along(units.variance, link.axes))[..., None]
        correlations = units.correlations
        if correlations is None or len(correlations) != root.shape[-2]:
            correlations = np.eye(root.shape[-2])
        usual, name = root * np.linalg.inv(correlations) * root.mT, link.parameter.name
        self._conditions[name] = _CONDITION * max(np.linalg.eigvalsh(correlations)[0], 1e-4)
        if root.shape[-2] > 1:
            self.usual[name] = usual if link.power > 0 else np.linalg.inv(usual)

    def run_off(self, params: Values) -> dict[str, np.ndarray]:
        """The entries that have gone so far that F no longer shows where they are heading.

        Those are shapes near their ceiling, and variances far wider than a censored node's data.
        Where each interval has an open end, the likelihood can rise with the variance for ever.
        """
        positive = (name for name, own in self._params.items() if own.domain == "positive")
        found = {name: params[name] > self._domains[name][1] / 10 for name in positive}
        for node, parameter, _, factor, power, exponential in self._of_censored:
            low, high = (self.summary.sample.values[end.key] for end in interval_slots(node)[:2])
            value = np.exp(params[parameter.name]) if exponential else params[parameter.name]
            most = _RUN_OFF * (np.max(self.summary.variances[node.key]) or 1.0)
            found[parameter.name] = (factor * value**power > most) & np.isinf(high - low).all()
        return found

    def project(self, name: str, value: np.ndarray) -> np.ndarray:
        """The nearest allowed value, which for a variance is also the best one."""
        if self.is_matrix(name):
            return self._lifted(name, value, 1.0)
        low, high = self.ends(name)
        return np.minimum(np.maximum(value, low), high)

    def has_floor(self, name: str) -> bool:
        return name in self._ranges

    def is_matrix(self, name: str) -> bool:
        return self._params[name].domain == "spd"

    def ends(self, name: str) -> tuple[Any, Any]:
        """The least and the greatest value of each entry, for a parameter that is no matrix."""
        least, most = self._domains[name]
        if name not in self._ranges:
            return least, most
        low, high = self._ranges[name]
        return np.minimum(np.maximum(low, least), most), np.minimum(np.maximum(high, least), most)

    def _lifted(self, name: str, matrix: np.ndarray, margin: float) -> np.ndarray:
        """The matrix, with no direction of its covariance narrower than `margin` floors."""
        lowest, highest = self._ranges.get(name, (1e-150, np.inf))
        condition = self._conditions.get(name, _CONDITION)
        matrix = _above(matrix, np.maximum(lowest, 1e-150), condition, margin)
        if np.isinf(highest).all():
            return matrix
        cov = np.linalg.inv(matrix)
        lifted = _above(cov, 1 / highest, condition, margin)
        raised = np.any(lifted != (cov + cov.mT) / 2, axis=(-2, -1), keepdims=True)
        inverse = np.linalg.inv(lifted)
        return np.where(raised, (inverse + inverse.mT) / 2, matrix)

    def raised(self, name: str, value: np.ndarray, margin: float) -> np.ndarray:
        """The nearest value at which each variance is at least `margin` times its floor."""
        if self.is_matrix(name):
            return self._lifted(name, value, margin)
        low, high = self._ranges.get(name, (-np.inf, np.inf))
        if self._params[name].domain == "real":
            return np.clip(value, low + np.log(margin), high - np.log(margin))
        return np.clip(value, low * margin, high / margin)

    def reached(self, name: str, value: np.ndarray) -> np.ndarray:
        """Which entries are at the floor. For a stack of matrices, which matrices."""
        if self.is_matrix(name):
            return np.any(self._lifted(name, value, 1.5) != (value + value.mT) / 2, axis=(-2, -1))
        return np.asarray(self.raised(name, value, 1.001) != value)


def _above(matrix: np.ndarray, lowest: Any, condition: float, margin: float) -> np.ndarray:
    matrix = (matrix + matrix.mT) / 2
    floor = margin * np.maximum(lowest, condition * matrix.diagonal(0, -2, -1))
    above = matrix.copy()
    np.einsum("...ii->...i", above)[...] -= floor
    try:
        np.linalg.cholesky(above)
    except np.linalg.LinAlgError:
        root = np.sqrt(floor)[..., None]
        scale = root * root.mT
        widths, directions = np.linalg.eigh(matrix / scale)
        lift = directions * np.maximum(1 - widths, 0)[..., None, :] @ directions.mT
        return matrix + (lift + lift.mT) / 2 * scale
    return matrix


class _Units(NamedTuple):
    """For each entry of a node: its usual variance, and how far from 0 it lies.

    `correlations` are those of the inputs that it multiplies, taken about 0.
    """

    variance: np.ndarray
    distance: np.ndarray
    correlations: np.ndarray | None = None


def _units(graph: Graph, node: Node, summary: DataSummary, sizes: Values) -> _Units:
    if node.key in summary.spreads:
        spreads, distance = summary.spreads[node.key], np.abs(summary.medians[node.key])
        real = spreads > (_LAST_DIGITS * distance) ** 2
        typical = np.median(spreads[real]) if real.any() else 1.0
        return _Units(np.where(real, spreads, typical), distance)
    shape, sample = sized(node.shape, sizes), summary.sample
    for term in known_terms(graph, node, sizes):
        scope = term.factor.scope
        scoped, rows = by_scope(graph, sample.values, sample, [scope])[scope]
        data = {key: array[:, :: rows // _ROWS + 1] for key, array in scoped.items()}
        design = np.nan_to_num(term.design({**sizes, **data}))
        design = design.reshape(-1, design.shape[-1])
        if (slopes := np.abs(design).max(0, initial=0)).any():
            slopes = np.where(slopes > 0, slopes, slopes.max()).reshape(shape)
            child = _units(graph, term.factor.node, summary, sizes)
            # A latent's mean is inferred, with more rounding error than data has.
            distance = 100 * child.distance.max() / slopes
            return _Units(child.variance.min() / slopes**2, distance, _correlations(design))
    # It may be in units of its own, in those of the data, or in the inverse of an input's.
    options = [own[own > 0].min(initial=1.0) for own in summary.spreads.values()]
    inputs = (own for key, own in summary.spreads.items() if key in graph.inputs)
    options += [1 / np.max(own, initial=1.0) for own in inputs]
    if node.domain != "real":  # it may be a variance or a precision
        extremes = (own[own > 0] for own in summary.spreads.values())
        options += [np.minimum(own, 1 / own).min(initial=1.0) ** 2 for own in extremes]
    return _Units(np.full(shape, min(options, default=1.0)), np.zeros(shape))


def _correlations(design: np.ndarray) -> np.ndarray | None:
    if design.shape[1] > min(len(design), _WIDEST) or not design.any(0).all():
        return None
    design = design / np.linalg.norm(design, axis=0)
    return design.T @ design if np.linalg.cond(design) < 1e7 else None


def _along(columns: np.ndarray, axes: tuple[int | None, ...]) -> np.ndarray:
    """Laid along a parameter's axes. A variance that columns share takes their least."""
    kept = list(dict.fromkeys(axis for axis in axes if axis is not None))
    spare = tuple(axis for axis in range(columns.ndim) if axis not in kept)
    least = np.transpose(columns.min(spare), np.argsort(np.argsort(kept)))
    firsts = [axis is not None and axis not in axes[:n] for n, axis in enumerate(axes)]
    return least[tuple(slice(None) if first else None for first in firsts)]
