"""A first guess at the latents, from the data alone: clusters and principal components."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import sympy as sp

from ...expressions import Param, Tensor, Variable, gradient, open_array, shape_of, variables
from ...families.domains import into_domain
from ...graph import Factor, Graph, Node, sized
from ...lowering import evaluate
from ...lowering.one_hot import OneHot
from ..data.dataset import repeats
from ..data.summary import DataSummary
from ..kernels.patterns import clusters, principal_components, resemblances, skewed_causes


class LatentInitialiser:
    """Fills `values` with one value of each latent for each point of the sample.

    `known` has the sizes, and the parameters that the user gave. Later attempts vary more.
    """

    def __init__(
        self, graph: Graph, summary: DataSummary, known: Mapping[str, Any], rng: Any, attempt: int
    ) -> None:
        self.graph, self.summary, self.known, self.rng, self.attempt = (
            graph,
            summary,
            known,
            rng,
            attempt,
        )
        self.lengths = summary.sample.lengths
        self.values = dict(summary.sample.values)
        for node in summary.filled:
            data = self.values[node.key]
            self.values[node.key] = np.where(np.isnan(data), summary.means[node.key], data)
        self._below: dict[Variable, dict[Node, None]] = {}
        self.anchors: set[str] = set()  # given parameters that the guess could not follow
        self._components: dict[Node, int] = {}
        for node in reversed(graph.nodes.values()):
            children = [factor.node for factor in graph.using(node)]
            seen = (n for c in children for n in ([c] if c.observed else self._below[c]))
            self._below[node] = dict.fromkeys(seen)
            if not node.observed:
                self.values[node.key] = self._initial_value(node)

    def _initial_value(self, node: Node) -> np.ndarray:
        count = int(self.lengths.sum()) if self.lengths is not None and node.per_step else 0
        shape = (count or self.summary.sample.count, *sized(node.axes, self.known))
        size, noise = math.prod(shape[1:]), self.rng.standard_normal(shape)
        if node.domain == "real" and (solved := self._by_least_squares(node, shape)) is not None:
            return solved
        self.anchors.update(anchors := self._anchors(node))
        if anchors or not self._below[node]:
            return into_domain(noise, node.domain)
        features = self._features(node)
        if node.states is not None:
            return np.eye(shape[-1])[self._states(node, features, shape[-1])].reshape(shape)
        if node.domain == "binary":
            bits = resemblances(features, size, self.rng)
            if self.attempt % 3 != 1:
                causes = skewed_causes(features, size, self.rng)
                bits[:, : causes.shape[1]] = causes
            return bits.reshape(shape)
        return into_domain(
            self._scores(node, features, noise.reshape(-1, size)).reshape(shape), node.domain
        )

    def _states(self, node: Node, features: np.ndarray, count: int) -> np.ndarray:
        """Clusters. Each entry of an array takes those of its own part of the data, if it has
        one, and otherwise those of what the entries before it leave unexplained.
        """
        settle, entries = self.attempt % 4 != 3, math.prod(sized(node.shape, self.known))
        leaf, *others = self._below[node]
        if entries == 1 or (not others and leaf.shape[: len(node.shape)] == node.shape):
            rows = features.reshape(len(features) * entries, -1)
            return clusters(rows, count, self.rng, settle=settle)
        states = []
        for _ in range(entries):
            states.append(clusters(features, count, self.rng, settle=settle))
            members = np.eye(count)[states[-1]]
            centres = members.T @ features / np.maximum(members.sum(0), 1)[:, None]
            features = features - centres[states[-1]]
        return np.stack(states, 1)

    def _anchors(self, node: Node) -> list[str]:
        """The given parameters that already say what the node's values mean."""
        used = (v for factor in self.graph.using(node) for v in factor.variables)
        given = [v for v in used if isinstance(v, Param) and v.key in self.known]
        return [p.name for p in given if set(p.axes) & set(node.axes) and not self._is_spread(p)]

    def _is_spread(self, parameter: Param) -> bool:
        spreads = ((f, f.family.spread) for f in self.graph.using(parameter))
        return all(s is not None and parameter in variables(f.arguments[s[0]]) for f, s in spreads)

    def _features(self, node: Node) -> np.ndarray:
        """The data below the node, centred. A column's unit counts only if it shares its noise."""
        blocks = []
        for leaf in self._below[node]:
            data = self.values[leaf.key]
            data = data.projected(self.rng) if isinstance(data, OneHot) else data
            data = data.reshape(len(data), -1)
            factor = self.graph.factors_of(leaf)[0]
            if factor.seen is not None:
                seen = self.values[factor.seen.key].reshape(len(data), -1)
                seen = np.repeat(seen, data.shape[1] // seen.shape[1], 1)  # over one-hot states
                data = np.where(seen, data, (data * seen).sum(0) / np.maximum(seen.sum(0), 1))
            if leaf.domain == "circle":
                data = np.hstack([np.cos(data), np.sin(data)])
            data = data - data.mean(0)
            spread = np.mean(data**2, 0)
            if _has_one_unit(factor) or self.attempt % 4 == 1:
                spread = spread.mean()
            data = data / np.sqrt(np.where(spread > 0, spread, 1))
            if repeats(leaf) and not node.per_step and self.lengths is not None:
                starts = np.cumsum(self.lengths) - self.lengths
                data = np.add.reduceat(data, starts) / self.lengths[:, None]
            blocks.append(data)
        return np.hstack(blocks)

    def _scores(self, node: Node, features: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Whitened principal components. Nodes with a common child take different ones."""
        size = noise.shape[1]
        if node.previous is not None and features.shape[1] <= size:  # a state shows over time
            delays = range(-size, size + 1)
            rows = np.arange(len(features))
            features = np.hstack([features[np.clip(rows + d, 0, rows[-1])] for d in delays])
        siblings = {v for factor in self.graph.using(node) for v in factor.variables}
        first = max(
            (end for other, end in self._components.items() if other in siblings), default=0
        )
        self._components[node] = first + size
        scores, leftover = principal_components(features, first + size)
        scores = scores[:, first:]
        if self.graph.factors_of(node)[0].family.name not in ("Normal", "MultivariateNormal"):
            scores = (
                scores @ np.linalg.qr(self.rng.standard_normal((size, size)))[0][: scores.shape[1]]
            )
            return scores + 0.5 * noise
        # Without any noise, the rest of the network would have nothing left to explain.
        direct = leftover and self._below[node].keys() == {f.node for f in self.graph.using(node)}
        blur = 0.0 if direct and not self.attempt else 0.3 if self.attempt < 2 else 1.0
        noise[:, : scores.shape[1]] = (scores + blur * noise[:, : scores.shape[1]]) / math.hypot(
            1, blur
        )
        return noise

    def _by_least_squares(self, node: Node, shape: tuple[int, ...]) -> np.ndarray | None:
        """Where a child's mean is a known linear function of the node, invert it."""
        for factor in self.graph.using(node):
            if factor.family.location is None or factor.node.per_step != node.per_step:
                continue
            indices, mean = open_array(factor.arguments[factor.family.location])
            terms = sp.Add.make_args(mean)
            own = Tensor(sp.Add(*(term for term in terms if node in variables(term))), *indices)
            if node not in variables(own) or shape_of(own) != factor.node.shape:
                continue
            if not all(v == node or v.key in self.known for v in variables(own)):
                continue
            if node in variables(slope := gradient(own, node)):
                continue
            target = self.values[factor.node.key].reshape(shape[0], -1)
            rest = Tensor(
                sp.Add(*(term for term in terms if node not in variables(term))), *indices
            )
            if all(v.key in self.known for v in variables(rest)):
                target = target - np.ravel(evaluate(rest, self.known))
            else:
                target = target - target.mean(0)
            matrix = np.reshape(evaluate(slope, self.known), (target.shape[1], -1))
            solved = target @ np.linalg.pinv(matrix).T
            spread = np.std(np.diff(solved, axis=0) if node.per_step else solved, 0)
            spread = np.where(spread > 0, spread, np.nan_to_num(spread.max()) or 1.0)
            return (solved + 0.5 * spread * self.rng.standard_normal(solved.shape)).reshape(shape)
        return None


def _has_one_unit(factor: Factor) -> bool:
    if factor.family.spread is None:
        return factor.node.domain != "real" and factor.node.domain != "positive"
    spread = factor.arguments[factor.family.spread[0]]
    return not shape_of(spread)
