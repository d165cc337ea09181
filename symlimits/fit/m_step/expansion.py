"""Parameter expansion: a latent borrows a scale and a shift, and its weights absorb them.

EM moves the scale of weights on a latent with a fixed prior very slowly. Fitting the prior's
scale too, and handing it to the weights, is an EM step of a larger model (Liu, Rubin & Wu 1998).
"""

from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...derive.expectations.integral_rule import GaussianIntegralRule
from ...derive.expectations.rules import covariance, mean_slot
from ...expressions import (
    Delta,
    Entry,
    Param,
    RandomSlot,
    Scope,
    Tensor,
    Total,
    entries_of,
    free_indices,
    fresh_indices,
    gradient,
    open_array,
    replace_entries,
    variable_of,
    variables,
)
from ...graph import Factor, Graph, Node
from ...graph.gaussian_form import gaussian_form
from ...lowering import Compiled, Values, compiled, moment
from ..data.dataset import add_each
from ..expectations.posterior import ScopePosteriors
from .objective import HeldPosterior

_LEAST_BEND, _LONGEST_STEP, _BACKTRACKS = 0.05, 0.5, 4  # of a step that unmixes


class Motion(NamedTuple):
    """The old latent is `matrix` times the new one, plus `shift`. A q that is kept must follow."""

    matrix: np.ndarray
    shift: Any = 0.0


class Loading(NamedTuple):
    """Weights whose axis `axis` is summed against the latent, and an offset added to that sum."""

    weights: Param
    axis: int | None  # a scalar latent just multiplies its weights
    offset: Param | None


class Expansion(NamedTuple):
    """For a latent that enters its children only through learned weights."""

    node: Node
    prior: Factor
    loadings: tuple[Loading, ...]
    arrays: tuple[sp.Expr, ...]  # the mean and covariance of a standard normal latent, or nothing

    @property
    def params(self) -> list[Param]:
        return [p for own in self.loadings for p in (own.weights, own.offset) if p is not None]

    def apply(self, values: dict[str, Any], posterior: HeldPosterior) -> Motion | None:
        """Changes the weights and offsets in `values`."""
        if self.arrays:
            motion = self._whitening(values)
        elif (matrix := _unmixing(self.prior, values, posterior)) is not None:
            motion = Motion(np.linalg.inv(matrix))
        else:
            return None
        for loading in self.loadings:
            weights, axis = np.asarray(values[loading.weights.key]), loading.axis
            weights = weights[..., None] if axis is None else np.moveaxis(weights, axis, -1)
            if np.ndim(motion.shift) and loading.offset is not None:
                values[loading.offset.key] = values[loading.offset.key] + weights @ motion.shift
            moved = weights @ motion.matrix
            moved = moved[..., 0] if axis is None else np.moveaxis(moved, -1, axis)
            values[loading.weights.key] = moved
        return motion

    def _whitening(self, values: dict[str, Any]) -> Motion:
        mean, cov = compiled(*self.arrays)(values)
        mean, cov = np.atleast_1d(mean), np.atleast_2d(cov)
        shifted = all(loading.offset is not None for loading in self.loadings)
        spreads, directions = np.linalg.eigh(cov if shifted else cov + np.outer(mean, mean))
        root = directions * np.sqrt(np.maximum(spreads, 0)) @ directions.T
        return Motion(root, mean if shifted else 0.0)


def expansions(graph: Graph, learned: Collection[Param]) -> list[Expansion]:
    found, learned = [], [p for p in learned if not graph.priors_on(p)]
    for node in graph.latents:
        prior, is_standard = graph.factors_of(node)[0], _is_standard_normal(graph, node)
        if (is_standard or _is_source(prior)) and (loadings := _loadings(graph, node, learned)):
            found.append(
                Expansion(node, prior, loadings, _mean_and_cov(prior) if is_standard else ())
            )
    return found


def _mean_and_cov(prior: Factor) -> tuple[sp.Expr, sp.Expr]:
    i, j = fresh_indices(prior.node.shape), fresh_indices(prior.node.shape)
    mean = moment(sp.S.One, [Entry(prior.node, *i)], prior.scope)
    cov = moment(sp.S.One, [Entry(prior.node, *i), Entry(prior.node, *j)], prior.scope)
    return Tensor(mean, *i), Tensor(cov, *i, *j)


def _is_source(factor: Factor) -> bool:
    """A real vector without parents, whose entries are independent and not Gaussian."""
    node = factor.node
    plain = len(node.shape) == 1 and node.domain == "real" and factor.scope is Scope.POINT
    independent = not factor.family.ranks and not any(v.random for v in factor.variables)
    return plain and independent and gaussian_form(factor) is None


def _is_standard_normal(graph: Graph, node: Node) -> bool:
    factor, *later = graph.factors_of(node)
    if later or len(node.shape) > 1 or (form := gaussian_form(factor)) is None:
        return False
    (_, mean), (indices, spread) = open_array(form.mean), open_array(form.spread)
    return mean == 0 and spread == (1 if form.is_diagonal else Delta(*indices))


def _loadings(graph: Graph, node: Node, learned: Collection[Param]) -> tuple[Loading, ...]:
    """Nothing, unless the node and its weights occur only as Σ_h W[…, h] z[h], added to a mean."""
    found = []
    for factor in graph.using(node):
        if len(factor.cases) > 1:
            return ()
        for argument in factor.cases[0].arguments:
            terms = sp.Add.make_args(open_array(argument)[1])
            for term in (term for term in terms if node in variables(term)):
                if (loading := _loading(graph, node, term, terms, learned)) is None:
                    return ()
                found.append(loading)
    return tuple(found)


def _loading(
    graph: Graph, node: Node, term: sp.Expr, terms: tuple[sp.Expr, ...], learned: Collection[Param]
) -> Loading | None:
    if node.shape and (not isinstance(term, Total) or len(term.bound) != 1):
        return None
    summed, body = term.open() if node.shape else ((), term)
    weights = body / Entry(node, *summed)
    at = weights.args[1:]
    if not _is_whole_and_single(graph, weights, learned) or not set(summed) <= set(at):
        return None
    others = tuple(index for index in at if index not in summed)
    offsets = (t for t in terms if _is_whole_and_single(graph, t, learned) and t.args[1:] == others)
    offset: Any = next((variable_of(t) for t in offsets), None)
    parameter: Any = variable_of(weights)
    return Loading(parameter, at.index(*summed) if summed else None, offset)


def _is_whole_and_single(graph: Graph, entry: sp.Expr, learned: Collection[Param]) -> bool:
    """Whether this is a general entry of a real, learned parameter, and its only use."""
    parameter = variable_of(entry)
    if parameter is None or parameter not in learned or parameter.domain != "real":
        return False
    arrays = [array for factor in graph.using(parameter) for array in factor.arguments.values()]
    uses = sum(len(list(entries_of(open_array(array)[1], parameter))) for array in arrays)
    return uses == 1 and len(free_indices(entry)) == len(parameter.axes)


def _unmixing(prior: Factor, values: Values, held: HeldPosterior) -> np.ndarray | None:
    """A matrix B that raises G(B) = ⟨log p(Bz)⟩ + log|det B| above G(I), if one is found.

    A prior of independent entries that are not Gaussian is not closed under linear maps, so no
    formula gives the best map. One step of independent component analysis on q gives a better one,
    and any gain makes an EM step.
    """
    count = held.counts[Scope.POINT]
    if not (sums := held.fold(partial(_slopes, prior, values), add_each)):
        return None
    value, slope, bend = (part / count for part in sums)
    identity = np.eye(len(slope))
    slope = slope + identity
    step = _newton(slope, bend)
    step *= min(1, _LONGEST_STEP / (np.linalg.norm(np.nan_to_num(step), 2) + 1e-300))
    for _ in range(_BACKTRACKS):
        matrix, promised = identity + step, np.vdot(slope, step)
        new = held.fold(partial(_value, prior, values, matrix), np.add)
        gain = new / count + np.linalg.slogdet(matrix)[1] - value
        if gain >= -1e-14 * (1 + abs(value)):
            return matrix
        step = step * np.clip(np.nan_to_num(promised / (2 * (promised - gain))), 0.1, 0.5)
    return None


def _newton(slope: np.ndarray, bend: np.ndarray) -> np.ndarray:
    """With independent entries, the Hessian couples each B_hk with B_kh alone."""
    least = (bend + bend.T) / 2 - np.hypot((bend - bend.T) / 2, 1)
    lifted = bend + np.maximum(_LEAST_BEND - least, 0)
    step = (lifted.T * slope - slope.T) / (lifted * lifted.T - 1)
    np.fill_diagonal(step, slope.diagonal() / np.maximum(bend.diagonal() + 1, 0.5))
    return step


@lru_cache(maxsize=64)
def _mean_log_prior(prior: Factor) -> tuple[str, Compiled]:
    """From each entry's mean and variance: the mean of log p, and two derivatives by each mean."""
    node = prior.node
    variance = RandomSlot(f"variance {node.key}", node.axes)
    mean = GaussianIntegralRule(frozenset([node])).mean_of(prior.log_density)
    mean = replace_entries(mean, covariance(node, node), lambda h, _: Entry(variance, h))
    indices, bend = gradient(gradient(mean, node), node).open()
    diagonal = Tensor(Total(bend, indices[1]), indices[0])
    return variance.key, Compiled([mean, gradient(mean, node), diagonal])


def _prior_at(prior: Factor, values: Values, mean: np.ndarray, var: np.ndarray) -> list[Any]:
    """For each point: the mean of log p, and its two derivatives (N, H)."""
    key, compiled = _mean_log_prior(prior)
    value, *slopes = compiled({**values, prior.node.key: mean, key: var})
    return [np.broadcast_to(value, len(mean)), *(s + 0 * mean for s in slopes)]


def _moments(prior: Factor, q_by_scope: ScopePosteriors) -> tuple[np.ndarray, ...]:
    """Each point's weight (N,), and the mean (N, H) and the covariance (N, H, H) of its q."""
    mean, q = mean_slot(prior.node), q_by_scope[Scope.POINT]
    return q.weights.sum(0), q.values[mean.key][0], q.values[covariance(mean, mean).key][0]


def _slopes(prior: Factor, values: Values, q_by_scope: ScopePosteriors) -> list[Any]:
    """Sums over points of log p, of its gradient in B, and roughly of its curvature."""
    if mean_slot(prior.node).key not in q_by_scope[Scope.POINT].values:
        return []  # any other q could not follow the latent
    weights, mean, cov = _moments(prior, q_by_scope)
    var = cov.diagonal(axis1=1, axis2=2)
    value, slope, bend = (part.T * weights for part in _prior_at(prior, values, mean, var))
    curvature = -bend @ (mean**2 + var)
    np.fill_diagonal(curvature, -np.vecdot(bend, mean.T**2))
    return [value.sum(), slope @ mean + (bend[:, None] @ cov.transpose(1, 0, 2))[:, 0], curvature]


def _value(prior: Factor, values: Values, matrix: np.ndarray, q_by_scope: ScopePosteriors) -> float:
    weights, mean, cov = _moments(prior, q_by_scope)
    return weights @ _prior_at(prior, values, mean @ matrix.T, np.vecdot(matrix @ cov, matrix))[0]
