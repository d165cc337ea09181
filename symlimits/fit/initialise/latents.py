"""A first guess at the latents, from the data alone: clusters and principal components."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import sympy as sp

from ...expressions import Param, Variable, open_array, shape_of, variable_of, variables
from ...families.domains import inside, into_domain
from ...graph import Factor, Node, sized
from ...graph.gaussian_form import gaussian_form
from ...lowering import Values, evaluate
from ...lowering.one_hot import OneHot, states_of
from ..data.dataset import repeats
from ..data.summary import DataSummary
from ..kernels import patterns
from . import states, units
from .plain import plain
from .spans import Span

_WHITENED = 20  # main directions. In more, whitened noise would drown all structure
_SCALES = ("positive", "nonnegative", "spd")


class StartKind(NamedTuple):
    """How the latents are guessed.

    A guess on `whitened` data sees structure that lies across its main directions. A `loose` one
    takes exemplars for clusters and adds more noise. A `blind` one is drawn without the data.
    """

    whitened: bool = False
    loose: bool = False
    blind: bool = False


# No one kind finds the best optimum of every model, so the starts of a fit take these in turn.
_WHITE, _LOOSE, _BLIND = StartKind(True), StartKind(loose=True), StartKind(loose=True, blind=True)
START_KINDS = (StartKind(), _WHITE, _BLIND, _LOOSE, _WHITE, StartKind(True, True), _BLIND, _WHITE)


@dataclass
class LatentInitialiser:
    """Fills `values` with one value of each latent for each point of the sample.

    `known` has the sizes, and the parameters and shared latents that the user gave. `outlined` has
    parameters that were given in part, with plain values for the rest. `spanned` has the starts of
    what lies inside nonlinear functions.
    """

    summary: DataSummary
    known: Values
    outlined: Values
    spanned: Mapping[str, Span]
    rng: np.random.Generator
    kind: StartKind

    def __post_init__(self) -> None:
        graph, summary, known = self.summary.graph, self.summary, self.known
        self.graph, self.lengths = graph, summary.sample.lengths
        self.values = dict(summary.sample.values)
        self.values.update({n.key: known[n.key][None] for n in graph.shared if n.key in known})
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
            if not node.observed and node.key not in self.values:
                self.values[node.key] = self._initial_value(node)
                if self._has_a_free_scale(node):
                    multiple = units.best_multiple(graph, node, self.values, known, summary.sample)
                    self.values[node.key] *= multiple

    def _initial_value(self, node: Node) -> np.ndarray:
        count = int(self.lengths.sum()) if self.lengths is not None and node.per_step else 0
        count = 1 if node.shared else count or self.summary.sample.count
        shape = (count, *sized(node.axes, self.known))
        if node.states is not None and not node.shared and self._follows_the_data(node):
            return np.eye(shape[-1]).take(self._states(node, shape[-1]), 0).reshape(shape)
        size, noise = math.prod(shape[1:]), self.rng.standard_normal(shape)
        if node.shared or node.states is not None:  # the first M-steps estimate a shared one
            return self._in_support(node, noise)
        if node.key in self.spanned:
            return self.spanned[node.key].varied(noise)
        if node.domain == "real":
            known = {**{key: span.value for key, span in self.spanned.items()}, **self.known}
            sample = self.summary.sample
            solved = units.by_least_squares(self.graph, node, self.values, known, sample, noise)
            if solved is not None:
                return solved
        if not self._follows_the_data(node):
            return self._in_support(node, noise)
        features, settle = self._features(node), not self.kind.loose
        if (partner := self._partner(node)) is not None:
            bit, slab = (node, partner) if node.domain == "binary" else (partner, node)
            self._spike_and_slab(bit, slab, features, noise)
            return self.values[node.key]
        if node.domain == "simplex" and len(node.shape) == 1:  # near the corner of its cluster
            corners = np.eye(size)[patterns.clusters(features, size, self.rng, settle)]
            return into_domain(2 * corners + noise / 2, node.domain)
        if node.domain == "binary":
            bits = patterns.resemblances(features, size, self.rng)
            if settle:
                causes = patterns.skewed_causes(features, size, self.rng)
                bits[:, : causes.shape[1]] = causes
            return bits.reshape(shape)
        if self._is_positive_causes(node) and size > 1 and settle:
            causes = patterns.independent_causes(features, size, self.rng).reshape(shape)
            causes = np.maximum(causes - np.quantile(causes, 0.15, axis=0), 0.02)
            return causes / causes.mean(0) * self._in_support(node, noise).mean(0)
        scores = self._scores(node, features, noise.reshape(-1, size)).reshape(shape)
        return self._in_support(node, scores)

    def _follows_the_data(self, node: Node) -> bool:
        """Also notes the given parameters that keep the node from doing so."""
        self.anchors.update(anchors := self._anchors(node))
        apart = anchors or self.kind.blind or self._is_only_a_scale(node)
        return bool(self._below[node]) and not apart

    def _in_support(self, node: Node, normal: np.ndarray) -> np.ndarray:
        """Standard normal numbers as values of the node, on its prior's scale if it has one."""
        factor, *later = self.graph.factors_of(node)
        free = node.domain in ("real", "binary") and factor.family.ends is None
        if free or later or factor.family.ranks or any(v.random for v in factor.variables):
            return into_domain(normal, node.domain)
        params = (v for v in factor.variables if isinstance(v, Param))
        values = {p.name: plain(p, sized(p.shape, self.known), self.rng) for p in params}
        draws = units.like_the_prior(factor, normal, {**values, **self.known}, self.rng)
        if node.domain in ("positive", "nonnegative") and factor.family.ends is None:
            draws = np.maximum(draws, 1e-2 * draws.mean(0))
        draws = np.clip(draws, 1e-6, 1 - 1e-6) if node.domain == "unit" else draws
        return draws if inside(draws, node.domain).all() else into_domain(normal, node.domain)

    def _is_positive_causes(self, node: Node) -> bool:
        unbounded = all(factor.family.ends is None for factor in self.graph.factors_of(node))
        return unbounded and node.domain in ("positive", "nonnegative")

    def _has_a_free_scale(self, node: Node) -> bool:
        factor = self.graph.factors_of(node)[0]
        learned = any(isinstance(v, Param) and v.key not in self.known for v in factor.variables)
        return learned and node.domain in _SCALES and factor.family.ends is None and not node.shared

    def _is_only_a_scale(self, node: Node) -> bool:
        """Such a latent follows no direction in the data, and must not take one from the others."""
        locations = ((f, f.family.location) for f in self.graph.using(node))
        apart = all(name and node not in variables(f.arguments[name]) for f, name in locations)
        return apart and node.domain in _SCALES

    def _states(self, node: Node, count: int) -> np.ndarray:
        settle, entries = not self.kind.loose, math.prod(sized(node.shape, self.known))
        leaf, *others = self._below[node]
        if entries > 1 and (others or leaf.shape[: len(node.shape)] != node.shape):
            return states.of_entries(self._features(node), entries, count, self.rng, settle)
        if self.lengths is not None and node.per_step and entries == 1:
            if (chain := self._given_chain(node, count)) is not None:
                return states.of_chain(self._features(node), self.lengths, chain, self.rng)
            mixed = any(v in self.graph.latents and not v.shared for v in node.parents)
            is_symbol = leaf.states is not None and not leaf.shape
            if mixed and node.previous is None and not others and is_symbol:
                return states.of_topics(self._symbols(leaf), self.lengths, count, self.rng, settle)
        features = self._features(node)
        rows = features.reshape(len(features) * entries, -1)  # each entry has its own columns
        return patterns.clusters(rows, count, self.rng, settle)

    def _symbols(self, leaf: Node) -> np.ndarray:
        symbols, seen = states_of(self.values[leaf.key]), self.graph.factors_of(leaf)[0].seen
        return symbols if seen is None else np.where(self.values[seen.key], symbols, -1)

    def _given_chain(self, node: Node, count: int) -> states.Chain | None:
        """The probabilities of the first state and of the moves, if the user ruled some out."""
        if node.previous is None or node.shape:
            return None
        each = {node.key: np.eye(count), node.previous.key: np.eye(count)[:, None]}
        values, tables = {**self.known, **self.outlined, **each}, []
        for rank, factor in enumerate(self.graph.factors_of(node), 1):
            given = all(v.key in values for v in factor.variables)
            logs = evaluate(factor.log_density, values) if given else -np.log(count)
            tables.append(np.broadcast_to(np.exp(logs), (count,) * rank))
        return states.Chain(*tables) if min(map(np.min, tables)) < 1e-9 else None

    def _partner(self, node: Node) -> Node | None:
        """The slab that this bit switches, or the bit that switches this slab."""
        for factor in self.graph.using(node):
            bodies = (open_array(array)[1] for array in factor.arguments.values())
            for product in (m for body in bodies for m in body.atoms(sp.Mul)):
                entries = {variable_of(part): part.args[1:] for part in product.args}
                for other in self.graph.latents if node in entries else ():
                    alike = entries.get(other) == entries[node] and other.per_step == node.per_step
                    unset = other.key not in self.values and not other.shared
                    if alike and unset and {node.domain, other.domain} == {"binary", "real"}:
                        return other
        return None

    def _spike_and_slab(
        self, bit: Node, slab: Node, features: np.ndarray, noise: np.ndarray
    ) -> None:
        """Guessed apart, their product would have nothing to do with the data."""
        causes = patterns.independent_causes(features, math.prod(noise.shape[1:]), self.rng)
        causes = causes.reshape(noise.shape) + (0.5 if self.kind.loose else 0.1) * noise
        on = np.abs(causes) >= np.quantile(np.abs(causes), 0.75, axis=0)
        self.values[bit.key] = 1.0 * on
        self.values[slab.key] = np.where(on, causes / np.sqrt(np.mean(causes[on] ** 2)), noise)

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
            if _has_one_unit(factor):
                spread = spread.mean()
            data = data / np.sqrt(np.where(spread > 0, spread, 1))
            if repeats(leaf) and not node.per_step and self.lengths is not None:
                starts = np.cumsum(self.lengths) - self.lengths
                data = np.add.reduceat(data, starts) / self.lengths[:, None]
            blocks.append(data)
        features = np.hstack(blocks)
        if self.kind.whitened and features.any():
            return patterns.principal_components(features, _WHITENED)[0]
        return features

    def _scores(self, node: Node, features: np.ndarray, noise: np.ndarray) -> np.ndarray:
        """Whitened principal components. Nodes with a common child take different ones."""
        size = noise.shape[1]
        if node.previous is not None and features.shape[1] <= size:  # a state shows over time
            delays = range(-size, size + 1)
            rows = np.arange(len(features))
            features = np.hstack([features[np.clip(rows + d, 0, rows[-1])] for d in delays])
        siblings = {v for factor in self.graph.using(node) for v in factor.variables}
        first = max([0, *(end for other, end in self._components.items() if other in siblings)])
        self._components[node] = first + size
        scores, leftover = patterns.principal_components(features, first + size)
        scores = scores[:, first:]
        if gaussian_form(self.graph.factors_of(node)[0]) is None:
            rotation = np.linalg.qr(self.rng.standard_normal((size, size)))[0]
            scores = scores @ rotation[: scores.shape[1]]
            return scores + 0.5 * noise
        # Without any noise, the rest of the network would have nothing left to explain.
        direct = leftover and self._below[node].keys() == {f.node for f in self.graph.using(node)}
        blur = 1.0 if self.kind.loose else 0.0 if direct else 0.3
        found = scores.shape[1]  # the data may have fewer directions than the node has entries
        noise[:, :found] = (scores + blur * noise[:, :found]) / math.hypot(1, blur)
        return noise


def _has_one_unit(factor: Factor) -> bool:
    if factor.family.spread is None:
        return factor.node.domain not in ("real", "positive")
    return not shape_of(factor.arguments[factor.family.spread[0]])
