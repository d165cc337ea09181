"""A guess at a latent in the units that the rest of the network gives it."""

from dataclasses import replace

import numpy as np
import sympy as sp

from ...expressions import Entry, Slot, Tensor, entries_of, variables
from ...graph import Factor, Graph, Node
from ...graph.sampling import _draw_factor
from ...lowering import Values, evaluate
from ..data.dataset import Chunk
from ..data.sequences import by_scope
from ..m_step.slopes import known_terms

_MULTIPLES = 10.0 ** np.array(sorted(range(-20, 21), key=abs))


def by_least_squares(
    graph: Graph, node: Node, values: Values, known: Values, sample: Chunk, noise: np.ndarray
) -> np.ndarray | None:
    """Where a child's mean is a known linear function of the node, invert it.

    That is done on a whitened design, so the guess follows any linear map of the inputs. It has
    the shape of the standard normal `noise`, which blurs it.
    """
    for term in known_terms(graph, node, known):
        factor = term.factor
        scoped, rows = by_scope(graph, values, sample, [factor.scope])[factor.scope]
        per_row = rows == len(noise)
        lengths = np.ones(len(noise), int) if sample.lengths is None else sample.lengths
        if not per_row and (node.per_step or rows != lengths.sum()):
            continue
        design, target = term.design({**known, **scoped}), scoped[factor.node.key].reshape(rows, -1)
        has_fixed_effects = False
        if all(v.key in known for v in variables(term.rest)):
            target = target - np.ravel(evaluate(term.rest, known))
        elif not _has_a_free_location(graph, node, known):  # the rest will explain the mean
            target = target - target.mean(0)
            has_fixed_effects = not per_row and any(v.random for v in variables(term.rest))
        whiten = _whitener(design.reshape(-1, design.shape[-1]) / np.sqrt(len(design)))
        if not whiten.size:  # the design is 0
            continue
        white = np.tensordot(design, whiten, 1)
        pooled = np.einsum("nd,ndk->k", target, white) / rows
        own = np.einsum("nd,ndk->nk", target - np.tensordot(white, pooled, 1), white)
        if not per_row:
            own = np.add.reduceat(own, np.cumsum(lengths) - lengths) / lengths[:, None]
        elif len(design) > 1:  # one row says little of a point's own slopes
            own = own / own.shape[1]
        blurs = np.diff(own, axis=0) if node.per_step and len(own) > 1 else own
        blur = 0.5 * np.sqrt(np.mean(blurs**2, 0))
        blur = np.where(blur > 0, blur, blur.max() or target.std() or 1.0)
        flat = noise.reshape(len(noise), -1)
        # EM is slow to hand a common slope over from a random effect to a fixed one.
        common = 0.0 if has_fixed_effects else pooled
        guess = (common + own + blur * flat[:, : len(blur)]) @ whiten.T
        unseen = ~design.any((0, 1))  # entries that only later steps of a chain show
        guess[:, unseen] = np.std(guess, 0).max() * flat[:, unseen] / 2
        return guess.reshape(noise.shape)
    return None


def _whitener(matrix: np.ndarray) -> np.ndarray:
    """B, with a column for each independent column of the matrix, such that `matrix` B is white."""
    lengths = np.linalg.norm(matrix, axis=0)
    lengths[lengths == 0] = 1
    _, sizes, directions = np.linalg.svd(np.linalg.qr(matrix / lengths, "r"), full_matrices=False)
    kept = sizes > 1e-10 * sizes[0]
    return (directions[kept] / lengths).T / sizes[kept]


def _has_a_free_location(graph: Graph, node: Node, known: Values) -> bool:
    factor = graph.factors_of(node)[0]
    location = factor.arguments.get(factor.family.location or "", sp.S.Zero)
    return any(v.key not in known for v in variables(location))


def best_multiple(
    graph: Graph, node: Node, values: Values, known: Values, sample: Chunk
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
            tried = ({**at, node.key: multiple * at[node.key]} for multiple in _MULTIPLES)
            scores = np.array([evaluate(density, each).sum((0, 1)) for each in tried])
            return _MULTIPLES[np.argmax(np.nan_to_num(scores, nan=-np.inf), 0)]
    return np.ones(())


def like_the_prior(
    factor: Factor, guess: np.ndarray, values: Values, rng: np.random.Generator
) -> np.ndarray:
    """Draws from the factor, in the order of the guess. They respect its support and its scale."""
    # The sparsest priors draw numbers that underflow, so the tails are left out.
    spare = len(guess) // 10 + 1
    draws = np.sort(_draw_factor(factor, dict(values), (len(guess) + 2 * spare,), rng), 0)
    ranks = np.argsort(np.argsort(guess, 0), 0)
    return np.take_along_axis(draws[spare:-spare], ranks, 0)
