"""Parameter expansion: a latent borrows a scale and a shift, and its weights absorb them.

EM moves the scale of weights on a latent with a fixed prior very slowly. Fitting the prior's
scale too, and handing it to the weights, is an EM step of a larger model (Liu, Rubin & Wu 1998).
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ....expressions import (
    Delta,
    Entry,
    Param,
    Scope,
    Tensor,
    Total,
    entries_of,
    free_indices,
    fresh_indices,
    open_array,
    variable_of,
    variables,
)
from ....graph import Factor, Graph, Node
from ....graph.gaussian_form import gaussian_form
from ....lowering import compiled, moment
from ..objective import HeldPosterior
from .unmixing import unmixing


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
    loadings: tuple[Loading, ...]
    arrays: tuple[sp.Expr, ...] = ()  # the mean and covariance of a standard normal latent
    prior: Factor | None = None  # of any other

    @property
    def params(self) -> list[Param]:
        return [p for own in self.loadings for p in (own.weights, own.offset) if p is not None]

    def apply(self, values: dict[str, Any], posterior: HeldPosterior) -> Motion | None:
        """Changes the weights and offsets in `values`."""
        if self.prior is None:
            motion = self._whitening(values)
        elif (matrix := unmixing(self.prior, values, posterior)) is not None:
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
        if len(node.shape) <= 1 and _is_standard_normal(graph, node):
            if loadings := loadings_of(graph, node, learned):
                i, j = fresh_indices(node.shape), fresh_indices(node.shape)
                scope = graph.factors_of(node)[0].scope
                mean = moment(sp.S.One, [Entry(node, *i)], scope)
                cov = moment(sp.S.One, [Entry(node, *i), Entry(node, *j)], scope)
                found.append(Expansion(node, loadings, (Tensor(mean, *i), Tensor(cov, *i, *j))))
        elif _is_source(graph, node) and (loadings := loadings_of(graph, node, learned)):
            found.append(Expansion(node, loadings, prior=graph.factors_of(node)[0]))
    return found


def _is_source(graph: Graph, node: Node) -> bool:
    """A real vector without parents, whose entries are independent and not Gaussian."""
    factor = graph.factors_of(node)[0]
    plain = len(node.shape) == 1 and node.domain == "real" and factor.scope is Scope.POINT
    independent = not factor.family.ranks and not any(v.random for v in factor.variables)
    return plain and independent and gaussian_form(factor) is None


def _is_standard_normal(graph: Graph, node: Node) -> bool:
    factor, *later = graph.factors_of(node)
    if later or (form := gaussian_form(factor)) is None:
        return False
    (_, mean), (indices, spread) = open_array(form.mean), open_array(form.spread)
    return mean == 0 and spread == (1 if form.is_diagonal else Delta(*indices))


def loadings_of(graph: Graph, node: Node, learned: Collection[Param]) -> tuple[Loading, ...]:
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
