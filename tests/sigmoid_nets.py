"""Small networks of Bernoulli nodes, and their log joints at every state in plain numpy."""

import itertools
from functools import cache

import numpy as np
from scipy.special import log_expit, logit

import symlimits as sl


def states(bits):
    return np.array(list(itertools.product([0.0, 1.0], repeat=bits)))[:, None]


def bernoulli(x, logits):
    """A missing entry counts for nothing."""
    return np.nansum(x * logits + log_expit(-logits), -1)


@cache
def plain():
    def joint(p, data):
        z = states(len(p["a"]))
        return bernoulli(z, p["a"]) + bernoulli(data["y"], z @ p["B"].T + p["c"])

    return sl.models.sigmoid_belief_net(), {"a": 3, "B": (5, 3), "c": 5}, joint


@cache
def tied():
    """One matrix for two observed nodes, one of them a parent of the other, and an input."""
    B, c, x = sl.param("B", (4, 3)), sl.param("c", 4), sl.input("x", 3)
    z = sl.latent("z", sl.Bernoulli(sl.param("lam", domain="unit")), shape=3)
    y = sl.observed("y", sl.Bernoulli(logits=B @ z + c))
    v = sl.observed("v", sl.Bernoulli(logits=c * y - 2 * B @ (z * x)))

    def joint(p, data):
        z, y = states(3), data["y"]
        first = bernoulli(z, logit(p["lam"])) + bernoulli(y, z @ p["B"].T + p["c"])
        return first + bernoulli(data["v"], p["c"] * y - 2 * (z * data["x"]) @ p["B"].T)

    return sl.Network(v), {"B": (4, 3), "c": 4, "lam": None}, joint


@cache
def deep():
    u = sl.latent("u", sl.Bernoulli(logits=sl.param("a", 2)))
    z = sl.latent("z", sl.Bernoulli(logits=sl.param("A", (3, 2)) @ u + sl.param("b", 3)))
    logits = sl.param("B", (5, 3)) @ z + sl.param("C", (5, 2)) @ u

    def joint(p, data):
        u, z = np.split(states(5), [2], -1)
        prior = bernoulli(u, p["a"]) + bernoulli(z, u @ p["A"].T + p["b"])
        return prior + bernoulli(data["y"], z @ p["B"].T + u @ p["C"].T)

    shapes = {"a": 2, "A": (3, 2), "b": 3, "B": (5, 3), "C": (5, 2)}
    return sl.Network(sl.observed("y", sl.Bernoulli(logits=logits))), shapes, joint


@cache
def entrywise():
    """Each bit acts on its own entry, and on all through a matrix."""
    z = sl.latent("z", sl.Bernoulli(logits=sl.param("a", 3)))
    logits = sl.param("w", 3) * z + sl.param("B", (3, 3)) @ z

    def joint(p, data):
        z = states(3)
        return bernoulli(z, p["a"]) + bernoulli(data["y"], p["w"] * z + z @ p["B"].T)

    shapes = {"a": 3, "w": 3, "B": (3, 3)}
    return sl.Network(sl.observed("y", sl.Bernoulli(logits=logits))), shapes, joint


@cache
def switched():
    """Q has a closed-form maximiser in the weights, which is not that of the bound."""
    z = sl.latent("z", sl.Bernoulli(logits=sl.param("a")))

    def joint(p, data):
        return bernoulli(states(1), p["a"]) + bernoulli(data["y"], p["m"][:, None])

    net = sl.Network(sl.observed("y", sl.Bernoulli(logits=sl.param("m", (2, 4))[z])))
    return net, {"a": (), "m": (2, 4)}, joint


def example(make, scale=1.5, count=40, seed=0):
    """The network, parameters, data from them, and the log joint (states, points) as a function."""
    (net, shapes, joint), rng = make(), np.random.default_rng(seed)
    params = {k: 0.3 if s is None else scale * rng.standard_normal(s) for k, s in shapes.items()}
    inputs = {"x": rng.standard_normal((count, 3))} if make is tied else {}
    return net, params, {**net.sample(count, params, inputs=inputs, rng=rng), **inputs}, joint
