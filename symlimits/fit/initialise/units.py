"""A guess at a latent in the units that the rest of the network gives it."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from ...expressions import (
    Entry,
    Slot,
    Tensor,
    degree,
    entries_of,
    gradient,
    open_array,
    replace_entries,
    shape_of,
    variables,
)
from ...graph import Factor, Graph, Node
from ...graph.sampling import _draw_factor
from ...lowering import evaluate
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..m_step.groups import regressors

_MULTIPLES = 10.0 ** np.array(sorted(range(-20, 21), key=abs))


class _Term(NamedTuple):
    """A child's mean is `slope` times the node, plus `rest`, and the slope is not learned."""

    factor: Factor
    slope: sp.Expr
    rest: sp.Expr


def _terms(graph: Graph, node: Node, known: Mapping[str, Any]) -> Iterator[_Term]:
    for term in _linear_terms(graph, node):
        given = regressors(graph, term.factor)
        if all(v in given or v.key in known for v in variables(term.slope)):
            yield term


@lru_cache(maxsize=256)
def _linear_terms(graph: Graph, node: Node) -> list[_Term]:
    terms = []
    for factor in graph.using(node):
        if factor.family.location is None:
            continue
        indices, mean = open_array(factor.arguments[factor.family.location])
        array = Tensor(mean, *indices)
        if degree(mean, frozenset([node])) != 1 or shape_of(array) != factor.node.shape:
            continue
        slope, rest = gradient(array, node), replace_entries(mean, node, lambda *_: sp.S.Zero)
        terms.append(_Term(factor, slope, Tensor(rest, *indices)))
    return terms


def by_least_squares(
    graph: Graph,
    node: Node,
    values: Mapping[str, Any],
    known: Mapping[str, Any],
    shape: tuple[int, ...],
    rng: np.random.Generator,
) -> np.ndarray | None:
    """Where a child's mean is a known linear function of the node, invert it."""
    for factor, slope, rest in _terms(graph, node, known):
        if factor.node.per_step != node.per_step or any(v.random for v in variables(slope)):
            continue
        target = values[factor.node.key].reshape(shape[0], -1)
        if all(v.key in known for v in variables(rest)):
            target = target - np.ravel(evaluate(rest, known))
        else:
            target = target - target.mean(0)
        matrix = np.reshape(evaluate(slope, known), (target.shape[1], -1))
        solved = target @ np.linalg.pinv(matrix).T
        spread = np.std(np.diff(solved, axis=0) if node.per_step else solved, 0)
        spread = np.where(spread > 0, spread, np.nan_to_num(spread.max()) or 1.0)
        return (solved + 0.5 * spread * rng.standard_normal(solved.shape)).reshape(shape)
    return None


def unit(
    graph: Graph, node: Node, values: Mapping[str, Any], known: Mapping[str, Any], sample: Chunk
) -> Any:
    """The size of each entry at which a random effect explains a fair part of its child."""
    for factor, slope, _ in _terms(graph, node, known):
        scoped, _ = by_scope(graph, values, sample, [factor.scope])[factor.scope]
        squares = np.asarray(evaluate(slope, {**known, **scoped})) ** 2
        squares = squares.mean(tuple(range(squares.ndim - len(node.shape))))
        variance = np.var(values[factor.node.key], 0).mean() / math.prod(squares.shape)
        size = 0.5 * np.sqrt(variance / np.where(squares > 0, squares, np.inf))
        return np.where(size > 0, size, 1)
    return 1.0


def best_multiple(
    graph: Graph, node: Node, values: Mapping[str, Any], known: Mapping[str, Any], sample: Chunk
) -> np.ndarray:
    """Of the guess at a rate, variance or precision, where no parameter can make up for it."""
    for factor in graph.using(node):
        child, centre = factor.node, Slot("centre", factor.node.axes)
        if factor.family.location is not None:
            factor = replace(factor, arguments={**factor.arguments, factor.family.location: centre})
        if all(v == centre or v.key in values or v.key in known for v in factor.variables):
            scoped, _ = by_scope(graph, values, sample, [factor.scope])[factor.scope]
            at = {**known, **scoped, centre.key: np.mean(values[child.key], 0)}
            indices, weight, x, arguments = factor.whole
            density = factor.log_density
            # An entry that has a child's entry to itself gets a multiple of its own.
            if set(entries_of(sp.Tuple(*arguments), node)) == {Entry(node, *indices)}:
                density = Tensor(weight * factor.family.log_density(x, *arguments), *indices)
            scores = np.array(
                [
                    evaluate(density, {**at, node.key: m * at[node.key]}).sum((0, 1))
                    for m in _MULTIPLES
                ]
            )
            return _MULTIPLES[np.argmax(np.nan_to_num(scores, nan=-np.inf), 0)]
    return np.ones(())


def like_the_prior(
    factor: Factor, guess: np.ndarray, values: Mapping[str, Any], rng: np.random.Generator
) -> np.ndarray:
    """Draws from the factor, in the order of the guess. They respect its support and its scale."""
    # The sparsest priors draw numbers that underflow, so the tails are left out.
    spare = len(guess) // 10 + 1
    draws = np.sort(_draw_factor(factor, dict(values), (len(guess) + 2 * spare,), rng), 0)
    ranks = np.argsort(np.argsort(guess, 0), 0)
    return np.take_along_axis(draws[spare:-spare], ranks, 0)
