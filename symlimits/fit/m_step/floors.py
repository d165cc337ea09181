"""Bounds that keep each variance above a small part of its column's variance."""

from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions import Delta, Index, Inverse, Param, entries_of, open_array, variables
from ...graph import Graph, Node, sized
from ..data.summary import DataSummary

_CONDITION = 1e-9  # a narrower direction of a covariance is mostly rounding error
_RANGES = {"positive": (1e-150, 1e150), "unit": (1e-13, 1 - 1e-13)}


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
    return list(dict.fromkeys(_find_links(graph)))


def _find_links(graph: Graph) -> Iterator[Link]:
    for factor in graph.factors:
        if factor.family.spread is None:
            continue
        name, power = factor.family.spread
        for case in factor.cases:
            own, entry = open_array(case.arguments[list(factor.arguments).index(name)])
            columns = case.indices[: len(factor.whole.indices)] + own[:1]
            if inverted := isinstance(entry, Inverse):  # a precision matrix
                entry = entry.at(*entry.outer)
            for term in sp.Add.make_args(entry):
                link = _link(
                    factor.node, term.xreplace({Delta(*own): sp.S.One} if own else {}), own, columns
                )
                if link is not None and inverted:
                    yield link._replace(factor=1 / link.factor, power=-link.power)
                elif link is not None:
                    yield link._replace(
                        factor=link.factor ** (2 / power), power=link.power * 2 / power
                    )


def _link(node: Node, term: sp.Expr, own: tuple[Index, ...], columns: Any) -> Link | None:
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


class Floors:
    """Keeps parameters in their domains, and variances at or above `min_variance`, relative."""

    def __init__(
        self, graph: Graph, summary: DataSummary, sizes: Mapping[str, Any], least: float
    ) -> None:
        self._params, self.least, self.summary = graph.params, least, summary
        self._ranges: dict[str, list[Any]] = {}
        for link in _links(graph):
            variance = _along(_reference(link.node, summary, sizes, least), link.axes)
            bound = (variance / link.factor) ** (1 / link.power)
            ends = self._ranges.setdefault(link.parameter.name, [-np.inf, np.inf])
            bound = np.log(bound) if link.exponential else bound
            if link.power > 0:
                ends[0] = np.maximum(ends[0], bound)
            else:
                ends[1] = np.minimum(ends[1], bound)

    def project(self, name: str, value: np.ndarray) -> np.ndarray:
        """The nearest allowed value, which for a variance is also the best one."""
        domain = self._params[name].domain
        if domain == "spd":
            return self._lifted(name, value, 1.0)
        for ends in (self._ranges.get(name), _RANGES.get(domain)):
            value = value if ends is None else np.minimum(np.maximum(value, ends[0]), ends[1])
        return value

    def ends(self, name: str) -> tuple[Any, Any]:
        """The least and the greatest value of each entry, for a parameter that is no matrix."""
        low, high = self._ranges.get(name, (-np.inf, np.inf))
        least, most = _RANGES.get(self._params[name].domain, (-np.inf, np.inf))
        return np.clip(low, least, most), np.clip(high, least, most)

    def _lifted(self, name: str, matrix: np.ndarray, margin: float) -> np.ndarray:
        """The matrix, with no direction of its covariance narrower than `margin` floors."""
        lowest, highest = self._ranges.get(name, (1e-150, np.inf))
        matrix = _above(matrix, np.maximum(lowest, 1e-150), margin)
        if np.all(np.isinf(highest)):
            return matrix
        cov = np.linalg.inv(matrix)
        lifted = _above(cov, 1 / highest, margin)
        raised = np.any(lifted != (cov + cov.mT) / 2, axis=(-2, -1), keepdims=True)
        inverse = np.linalg.inv(lifted)
        return np.where(raised, (inverse + inverse.mT) / 2, matrix)

    def reached(self, name: str, value: np.ndarray) -> np.ndarray:
        """Which entries are at the floor. For a stack of matrices, which matrices."""
        if self._params[name].domain == "spd":
            return np.any(self._lifted(name, value, 1.5) != (value + value.mT) / 2, axis=(-2, -1))
        low, high = self._ranges.get(name, (-np.inf, np.inf))
        slack = 1e-3 * (1 if self._params[name].domain == "real" else np.abs(value))
        return np.asarray((value - slack <= low) | (value + slack >= high))


def _above(matrix: np.ndarray, lowest: Any, margin: float) -> np.ndarray:
    matrix = (matrix + matrix.mT) / 2
    floor = margin * np.maximum(lowest, _CONDITION * matrix.diagonal(0, -2, -1))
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


def _reference(
    node: Node, summary: DataSummary, sizes: Mapping[str, Any], least: float
) -> np.ndarray:
    """The least variance of each entry of a node."""
    varying = {key: own[own > 0] for key, own in summary.variances.items()}
    if node.key not in varying:  # a latent may be in the data's units, or in its own
        smallest = min((own.min(initial=1.0) for own in varying.values()), default=1.0)
        return np.full(sized(node.shape, sizes), max(least * smallest, 1e-150))
    variances, rounding = summary.variances[node.key], (1e-14 * summary.means[node.key]) ** 2
    real = variances > rounding
    typical = np.median(variances[real]) if real.any() else 1.0
    return np.maximum(least * np.where(real, variances, typical), np.maximum(rounding, 1e-150))


def _along(columns: np.ndarray, axes: tuple[int | None, ...]) -> np.ndarray:
    """Laid along a parameter's axes. A variance that columns share takes their least."""
    kept = list(dict.fromkeys(axis for axis in axes if axis is not None))
    spare = tuple(axis for axis in range(columns.ndim) if axis not in kept)
    least = np.transpose(columns.min(spare), np.argsort(np.argsort(kept)))
    firsts = [axis is not None and axis not in axes[:n] for n, axis in enumerate(axes)]
    return least[tuple(slice(None) if first else None for first in firsts)]
