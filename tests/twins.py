"""Random networks, each declared through the public API beside a twin in plain numpy and scipy.

A twin's value is a function of `env`: parameters by name, and nodes with one row per sample.
"""

import operator
import random
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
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
    """`log_density(env, x)` and `entropy(env)` give one number for each sample.

    `peer(env)` is scipy's distribution of the entries, where they are independent.
    """

    distribution: Any
    log_density: Callable
    entropy: Callable
    peer: Callable | None = None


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


def bounded(twin):
    return joined(sl.tanh, np.tanh, twin)


def logistic_map(v):
    return 3.2 * v * (1 - v)


# The first step, the step that is repeated, and how often: each as in the package and in numpy.
NESTINGS = [
    ((sl.tanh, np.tanh), (lambda v: sl.tanh(1.1 * v), lambda v: np.tanh(1.1 * v)), 20),
    ((sl.sigmoid, special.expit), (logistic_map, logistic_map), 5),
    ((sl.sin, np.sin), (lambda v: v + sl.tanh(v) / 2, lambda v: v + np.tanh(v) / 2), 5),
]
AWKWARD = (1e-12, 0.999, 1.23456789, 135 / 777)
# For each domain: a prior or a shared latent's distribution, and its counterpart in scipy.
PRIORS = {
    "real": (sl.Normal(0, var=2), stats.norm(0, np.sqrt(2))),
    "positive": (sl.Gamma(4, rate=3), stats.gamma(4, scale=1 / 3)),
    "unit": (sl.Beta(2, 3), stats.beta(2, 3)),
}


class Poisson:
    """scipy's entropy stops its sum too early for a large mean, where this series is exact."""

    def __init__(self, mean):
        self.mean, self.logpmf = mean, stats.poisson(mean).logpmf

    def entropy(self):
        m = np.maximum(self.mean, 200)
        series = np.log(2 * np.pi * np.e * m) / 2 - (1 + (0.5 + 19 / 30 / m) / m) / (12 * m)
        return np.where(
            self.mean > 200, series, stats.poisson(np.minimum(self.mean, 200)).entropy()
        )


class NegativeBinomial:
    """Of size 3. scipy's entropy stops its sum too early for a large mean."""

    def __init__(self, mean):
        self.mean, self.logpmf = mean, stats.nbinom(3, 3 / (3 + mean)).logpmf

    def entropy(self):
        def one(mean):
            if mean > 2e4:  # right up to terms in 1 / mean²
                return stats.gamma(3, scale=(mean + 1.5) / 3).entropy()
            return special.entr(
                stats.nbinom.pmf(np.arange(14 * mean + 60), 3, 3 / (3 + mean))
            ).sum()

        return np.vectorize(one)(self.mean)


class Builder:
    """`extra` is "shared" or "prior" for a network in which some parameters become such."""

    def __init__(self, random):
        self.random, self.params, self.nodes, self.densities = random, {}, [], {}
        self.extra, self.priors = self.pick(*[None] * 8, "shared", "prior"), {}

    def rarely(self, odds=12):
        return self.random.randrange(odds) == 0

    def shared(self, shape, domain):
        name, (distribution, peer) = f"g{len(self.densities)}", PRIORS[domain]
        self.densities[name] = [
            Density(
                distribution,
                lambda env, x: peer.logpdf(rows(x)).sum(1),
                lambda env: np.full(1, peer.entropy() * np.prod(numbers(shape))),
            )
        ]
        return Twin(sl.latent(name, distribution, shape, shared=True), lambda env: env[name])

    def pick(self, *options):
        return self.random.choice(options)

    def param(self, shape, domain="real"):
        special = self.extra if domain in PRIORS and self.rarely(3) else None
        if special == "shared":
            return self.shared(shape, domain)
        alike = [p for p in self.params.values() if (p.shape, p.domain) == (shape, domain)]
        if alike and self.pick(False, False, False, True):
            symbol = self.pick(*alike)
        else:
            prior, peer = PRIORS[domain] if special else (None, None)
            symbol = sl.param(f"p{len(self.params)}", shape, domain, prior=prior)
            self.priors.update({symbol.name: peer} if special else {})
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
            node = bounded(node)
        elif parent.kind == "real" and self.rarely(25):
            first, step, depth = self.pick(*NESTINGS)
            for operation in (first, *[step] * depth):
                node = joined(*operation, node)
        if self.rarely():
            node = times(constant(self.pick(*AWKWARD)), node)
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
                within = bounded(Twin(parent.symbol, lambda env: env[parent.key]))
                return joined(sl.exp, np.exp, times(constant(np.array([1.0, -1.0])), within))
            return joined(sl.exp, np.exp, bounded(self.term(parent, shape)))
        own = self.pick(shape, ())
        for parent in (p for p in parents if p.shape in ((), shape) and p.kind != "categorical"):
            node = Twin(parent.symbol, lambda env, key=parent.key: env[key])
            if parent.kind == "positive" and self.pick(True, True, False):
                return joined(
                    *[self.pick(operator.mul, operator.truediv)] * 2,
                    self.param(own, "positive"),
                    node,
                )
            if parent.kind == "real" and self.rarely():
                return times(
                    self.param(own, "positive"),
                    joined(sl.exp, np.exp, times(constant(1e-12), node)),
                )
            if parent.kind == "binary" and self.rarely():
                return times(
                    self.param(own, "positive"), joined(*[lambda b: 0.999 ** (77.7 * b)] * 2, node)
                )
        if self.rarely():
            return joined(*[lambda s: s**1.23456789] * 2, self.param(own, "positive"))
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
            if parent.kind == "unit" and parent.shape in ((), shape):
                return Twin(parent.symbol, lambda env, key=parent.key: env[key])
            if parent.kind == "categorical":
                return self.by_state(parent, shape, "unit")
            if parent.kind == "binary" and parent.shape in ((), shape):
                flip, bit = (
                    self.param((), "unit"),
                    Twin(parent.symbol, lambda e, p=parent: e[p.key]),
                )
                return joined(*[lambda e, z: e + (1 - 2 * e) * z] * 2, flip, bit)
        return self.param(self.pick(shape, ()), "unit")

    def density(self, kind, parents, shape, latent=False):
        if kind == "categorical":
            return self.categorical(parents)
        if kind == "binary":
            if self.pick(True, False):
                p = self.probability(parents, shape)
                return entrywise(sl.Bernoulli(p.expr), stats.bernoulli, shape, p)
            logits = self.real(parents, shape)
            p = joined(sl.sigmoid, special.expit, logits)
            return entrywise(sl.Bernoulli(logits=logits.expr), stats.bernoulli, shape, p)
        if kind == "unit":
            a, b = (add(constant(1), self.positive(own, shape)) for own in (parents, []))
            return entrywise(sl.Beta(a.expr, b.expr), stats.beta, shape, a, b)
        size = self.positive(parents, shape)
        if kind == "count" and self.rarely(4):
            made = sl.NegativeBinomial(mean=size.expr, size=3)
            return entrywise(made, NegativeBinomial, shape, size)
        if kind == "count":
            return entrywise(sl.Poisson(size.expr), Poisson, shape, size)
        if kind == "positive":
            a = add(constant(2 * latent), self.positive([], shape))  # a scale with a finite mean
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

    def node(self, name, observed, chained, repeat=None):
        kind = self.pick(
            "real", "real", "real", "binary", "categorical", *["count", "positive"] * observed
        )
        if not observed and self.rarely(6):
            kind = self.pick("positive", "positive", "unit", *["count"] * (not chained))
        shape = () if kind == "categorical" else self.pick((), (A,), (B,), (2,))
        parents = self.random.sample(self.nodes, min(len(self.nodes), self.pick(0, 1, 1, 2)))
        if observed and self.nodes[-1] not in parents:
            parents = [self.nodes[-1], *parents[:1]]
        densities = [self.density(kind, parents, shape, not observed)]

        def step(previous):
            earlier = Parent(previous, f"{name}_prev", kind, shape)
            densities.append(self.density(kind, [earlier], shape, True))
            return densities[1].distribution

        if chained:
            symbol = sl.chain(name, densities[0].distribution, step, T, shape=shape)
        else:
            symbol = (sl.observed if observed else sl.latent)(
                name, densities[0].distribution, shape, repeat=repeat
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

    return Density(distribution, log_density, entropy, peer)


class Pair(NamedTuple):
    net: Any
    densities: dict
    priors: dict

    def __repr__(self):
        return "\n".join(
            f"{n} ~ {d.distribution}" for n, own in self.densities.items() for d in own
        )

    def occurrences(self, name, params, samples):
        """Each occurrence of a node in a data point: its density, its `env` and its value."""
        stepping = {n for n, node in self.net.nodes.items() if node.per_step}
        samples = {n: x[None] if self.net.nodes[n].shared else x for n, x in samples.items()}
        for t in range(SIZES["T"] if name in stepping else 1):
            env = {**params, **{n: x[:, t] if n in stepping else x for n, x in samples.items()}}
            env[f"{name}_prev"] = samples[name][:, t - 1] if t else None
            yield self.densities[name][-1 if t else 0], env, env[name]

    def share(self, name, samples):
        """A shared node counts once for all the data points."""
        return 1 / len(samples["y0"]) if self.net.nodes[name].shared else 1

    def log_joint(self, params, samples, names=None):
        return sum(
            self.share(name, samples) * density.log_density(env, x)
            for name in names or self.net.nodes
            for density, env, x in self.occurrences(name, params, samples)
        )

    def objective(self, params, samples):
        """What the M-step maximises: Q, and the priors of the parameters."""
        log_priors = (np.sum(self.priors[n].logpdf(params[n])) for n in self.priors.keys() & params)
        return self.log_joint(params, samples).mean() + sum(log_priors) / len(samples["y0"])

    def entropy(self, name, params, samples):
        return self.share(name, samples) * sum(
            density.entropy(env) for density, env, _ in self.occurrences(name, params, samples)
        )


def network(seed):
    builder = Builder(random.Random(seed))
    latents = builder.pick(1, 1, 2, 2, 3)
    chained = builder.pick(None, None, latents - 1)
    plate = builder.pick("z", "y", *[None] * 8) if chained is None else None
    for n in range(latents):
        repeat = T if plate == "z" and n == latents - 1 else None
        builder.node(f"z{n}", observed=False, chained=n == chained, repeat=repeat)
    for n in range(builder.pick(1, 2)):
        builder.node(f"y{n}", observed=True, chained=False, repeat=T if plate else None)
    return Pair(
        sl.Network(*(node.symbol for node in builder.nodes)), builder.densities, builder.priors
    )


def network_of_two_levels(seed):
    """One latent number of the point, one of each row, and rows of data that depend on both."""
    builder = Builder(random.Random(seed))
    builder.extra = None
    rows_latent = builder.pick("real", "positive", "binary", "categorical")
    for name, kind, make, repeat in [
        ("z0", builder.pick("real", "real", "positive", "categorical"), sl.latent, None),
        ("z1", rows_latent, sl.latent, T),
        ("y0", builder.pick("real", "real", "positive", "count", "binary"), sl.observed, T),
    ]:
        density = builder.density(kind, builder.nodes[::-1], (), make is sl.latent)
        builder.densities[name] = [density]
        builder.nodes.append(
            Parent(make(name, density.distribution, repeat=repeat), name, kind, ())
        )
    return Pair(sl.Network(*(node.symbol for node in builder.nodes)), builder.densities, {})
