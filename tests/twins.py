"""Random networks, each declared through the public API beside a twin in plain numpy and scipy.

A twin's value is a function of `env`: parameters by name, and nodes with one row per sample.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from hypothesis import strategies as st
from scipy import special, stats

import symlimits as sl

SIZES = {"A": 2, "B": 3, "K": 2, "T": 3}
A, B, K, T = sl.dims("A B K T")


class Twin(NamedTuple):
    expr: Any
    value: Callable


class Parent(NamedTuple):
    symbol: Any
    key: str
    kind: str
    shape: tuple


class Density(NamedTuple):
    """`log_density(env, x)` and `entropy(env)` give one number for each sample."""

    distribution: Any
    log_density: Callable
    entropy: Callable


def numbers(shape):
    return tuple(SIZES.get(str(size), size) for size in shape)


def rows(array):
    return np.reshape(array, (len(array), -1))


def constant(value):
    return Twin(value, lambda env: np.asarray(value, float)[None])


def joined(op, numpy_op, *twins):
    def value(env):
        arrays = [twin.value(env) for twin in twins]
        rank = max(array.ndim for array in arrays)
        return numpy_op(*(a.reshape(len(a), *[1] * (rank - a.ndim), *a.shape[1:]) for a in arrays))

    return Twin(op(*(twin.expr for twin in twins)), value)


def add(*twins):
    return joined(lambda *x: sum(x), lambda *x: sum(x), *twins)


def times(left, right):
    return joined(lambda a, b: a * b, np.multiply, left, right)


class Builder:
    def __init__(self, random):
        self.random, self.params, self.nodes, self.densities = random, {}, [], {}

    def pick(self, *options):
        return self.random.choice(options)

    def param(self, shape, domain="real"):
        alike = [p for p in self.params.values() if (p.shape, p.domain) == (shape, domain)]
        if alike and self.pick(False, False, False, True):
            symbol = self.pick(*alike)
        else:
            symbol = sl.param(f"p{len(self.params)}", shape, domain)
            self.params[symbol.name] = symbol
        return Twin(symbol, lambda env: np.asarray(env[symbol.name])[None])

    def by_state(self, parent, shape, domain):
        table = self.param((K if parent.kind == "categorical" else 2, *shape), domain)
        return Twin(
            table.expr[parent.symbol], lambda env: table.value(env)[0][env[parent.key].astype(int)]
        )

    def term(self, parent, shape):
        if parent.kind == "categorical":
            return self.by_state(parent, shape, "real")
        node = Twin(parent.symbol, lambda env: env[parent.key])
        if parent.kind != "binary" and self.pick(False, False, False, True):
            node = joined(sl.tanh, np.tanh, node)
        if parent.shape in ((), shape) and self.pick(True, False):
            return times(self.pick(constant(1), constant(0.5), None) or self.param(shape), node)
        if not parent.shape:
            return times(self.param(shape), node)
        weights = self.param(shape + parent.shape)
        return Twin(weights.expr @ node.expr, lambda env: node.value(env) @ weights.value(env)[0].T)

    def real(self, parents, shape):
        offset = self.pick("whole", "whole", "scalar", "none")
        terms = [self.term(parent, shape) for parent in parents]
        start = constant(0) if offset == "none" else self.param(shape if offset == "whole" else ())
        return add(start, *terms)

    def positive(self, parents, shape):
        if parents and self.pick(False, False, True):
            parent = self.pick(*parents)
            if parent.kind == "categorical" or (parent.kind, parent.shape) == ("binary", ()):
                if parent.kind == "categorical" or self.pick(True, False):
                    return self.by_state(parent, shape, "positive")
                sign = Twin(2 * parent.symbol - 1, lambda env: 2 * env[parent.key] - 1)
                return times(self.param(shape, "positive"), times(sign, sign))
            if shape == (2,) and not parent.shape:
                bounded = joined(sl.tanh, np.tanh, Twin(parent.symbol, lambda env: env[parent.key]))
                return joined(sl.exp, np.exp, times(constant(np.array([1.0, -1.0])), bounded))
            return joined(sl.exp, np.exp, joined(sl.tanh, np.tanh, self.term(parent, shape)))
        own = self.pick(shape, ())
        match self.pick("param", "param", "param", "twice", "exp", "shifted", "one"):
            case "param":
                return self.param(own, "positive")
            case "twice":
                return times(constant(2), self.param(own, "positive"))
            case "exp":
                return joined(sl.exp, np.exp, self.param(own))
            case "shifted":
                return add(constant(0.5), self.param(own, "positive"))
        return constant(1)

    def probability(self, parents, shape):
        for parent in parents:
            if parent.kind == "categorical":
                return self.by_state(parent, shape, "unit")
            if parent.kind == "binary" and parent.shape in ((), shape):
                flip, bit = (
                    self.param((), "unit"),
                    Twin(parent.symbol, lambda e, p=parent: e[p.key]),
                )
                return joined(*[lambda e, z: e + (1 - 2 * e) * z] * 2, flip, bit)
        return self.param(self.pick(shape, ()), "unit")

    def density(self, kind, parents, shape):
        if kind == "categorical":
            return self.categorical(parents)
        if kind == "binary":
            if self.pick(True, False):
                p = self.probability(parents, shape)
                return entrywise(sl.Bernoulli(p.expr), stats.bernoulli, shape, p)
            logits = self.real(parents, shape)
            p = joined(sl.sigmoid, special.expit, logits)
            return entrywise(sl.Bernoulli(logits=logits.expr), stats.bernoulli, shape, p)
        size = self.positive(parents, shape)
        if kind == "count":
            return entrywise(sl.Poisson(size.expr), stats.poisson, shape, size)
        if kind == "positive":
            a = self.positive([], shape)
            gamma = sl.Gamma(a.expr, rate=size.expr)
            return entrywise(gamma, lambda a, r: stats.gamma(a, scale=1 / r), shape, a, size)
        mean = self.real(parents, shape)
        match self.pick("var", "var", "var", "std", "cov", "cov", "Laplace", "Logistic", "t"):
            case "cov" if shape:
                return self.multivariate(parents, shape, mean)
            case "std":
                return entrywise(sl.Normal(mean.expr, std=size.expr), stats.norm, shape, mean, size)
            case "Laplace" | "Logistic" as name:
                made = getattr(sl, name)(mean.expr, size.expr)
                return entrywise(made, getattr(stats, name.lower()), shape, mean, size)
            case "t":
                df = add(constant(3), self.param((), "positive"))
                made = sl.StudentT(df.expr, mean.expr, size.expr)
                return entrywise(made, stats.t, shape, df, mean, size)
        made = sl.Normal(mean.expr, var=size.expr)
        return entrywise(made, lambda m, v: stats.norm(m, np.sqrt(v)), shape, mean, size)

    def categorical(self, parents):
        chooser = next((parent for parent in parents if parent.kind == "categorical"), None)
        if chooser is not None or not parents:
            p = self.by_state(chooser, (K,), "simplex") if parents else self.param((K,), "simplex")
            made = sl.Categorical(p.expr)
        else:
            logits = add(self.param((K,)), self.term(parents[0], self.pick((K,), ())))
            made = sl.Categorical(logits=logits.expr)
            p = Twin(None, lambda env: special.softmax(logits.value(env), -1))

        def log_density(env, x):
            table = np.broadcast_to(p.value(env), (len(x), SIZES["K"]))
            return np.log(table[np.arange(len(x)), x.astype(int)])

        return Density(made, log_density, lambda env: stats.entropy(p.value(env), axis=-1))

    def multivariate(self, parents, shape, mean):
        chooser = next((parent for parent in parents if parent.kind == "categorical"), None)
        if chooser is not None and self.pick(True, False):
            cov = self.by_state(chooser, shape * 2, "spd")
        else:
            cov = times(constant(self.pick(1, 1, 2)), self.param(shape * 2, "spd"))

        def entropy(env):
            return np.linalg.slogdet(2 * np.pi * np.e * cov.value(env))[1] / 2

        def log_density(env, x):
            residual = (x - rows(mean.value(env)))[..., None]
            distance = np.sum(residual * np.linalg.solve(cov.value(env), residual), (1, 2))
            return (x.shape[1] - distance) / 2 - entropy(env)

        return Density(sl.MultivariateNormal(mean.expr, cov.expr), log_density, entropy)

    def node(self, name, observed, chained):
        kind = self.pick(
            "real", "real", "real", "binary", "categorical", *["count", "positive"] * observed
        )
        shape = () if kind == "categorical" else self.pick((), (A,), (B,), (2,))
        parents = self.random.sample(self.nodes, min(len(self.nodes), self.pick(0, 1, 1, 2)))
        if observed and self.nodes[-1] not in parents:
            parents = [self.nodes[-1], *parents[:1]]
        densities = [self.density(kind, parents, shape)]

        def step(previous):
            densities.append(
                self.density(kind, [Parent(previous, f"{name}_prev", kind, shape)], shape)
            )
            return densities[1].distribution

        if chained:
            symbol = sl.chain(name, densities[0].distribution, step, T, shape=shape)
        else:
            symbol = (sl.observed if observed else sl.latent)(
                name, densities[0].distribution, shape
            )
        self.nodes.append(Parent(symbol, name, kind, shape))
        self.densities[name] = densities


def entrywise(distribution, frozen, shape, *arguments):
    location = distribution.family.location and arguments[-2]

    def peer(env, unused=None):
        return frozen(*(0 if a is unused else rows(a.value(env)) for a in arguments))

    def log_density(env, x):
        made = peer(env)
        return (made.logpmf if hasattr(made, "logpmf") else made.logpdf)(rows(x)).sum(1)

    def entropy(env):
        each = peer(env, location).entropy()
        return np.broadcast_to(each, (len(each), int(np.prod(numbers(shape))))).sum(1)

    return Density(distribution, log_density, entropy)


class Pair(NamedTuple):
    net: Any
    densities: dict

    def __repr__(self):
        return "\n".join(
            f"{n} ~ {d.distribution}" for n, own in self.densities.items() for d in own
        )

    def occurrences(self, name, params, samples):
        """Each occurrence of a node in a data point: its density, its `env` and its value."""
        stepping = {n for n, node in self.net.nodes.items() if node.per_step}
        for t in range(SIZES["T"] if name in stepping else 1):
            env = {**params, **{n: x[:, t] if n in stepping else x for n, x in samples.items()}}
            env[f"{name}_prev"] = samples[name][:, t - 1] if t else None
            yield self.densities[name][-1 if t else 0], env, env[name]

    def log_joint(self, params, samples):
        every = (o for name in self.densities for o in self.occurrences(name, params, samples))
        return sum(density.log_density(env, x) for density, env, x in every)

    def entropy(self, name, params, samples):
        return sum(
            density.entropy(env) for density, env, _ in self.occurrences(name, params, samples)
        )


@st.composite
def networks(draw):
    builder = Builder(draw(st.randoms(use_true_random=True)))
    latents = builder.pick(1, 1, 2, 2, 3)
    chained = builder.pick(None, None, latents - 1)
    for n in range(latents):
        builder.node(f"z{n}", observed=False, chained=n == chained)
    for n in range(builder.pick(1, 2)):
        builder.node(f"y{n}", observed=True, chained=False)
    return Pair(sl.Network(*(node.symbol for node in builder.nodes)), builder.densities)
