"""Short ways to declare and fit the small networks of the tests about maxima."""

import warnings

import numpy as np

import symlimits as sl

P = sl.param
D, H, J, K, M, T = sl.dims("D H J K M T")


def positive(name, shape=()):
    return P(name, shape, "positive")


def observing(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


def noisy(mean, **options):
    return observing(sl.Normal(mean, var=positive("s")), **options)


def with_intercept(*columns):
    return np.stack([np.ones_like(columns[0], float), *columns], -1)


def level_of(name, size):
    return sl.input(name, categories=size)


def crossed_effect(name, size):
    prior = sl.Normal(0, var=positive(f"v_{name}"))
    return sl.latent(f"u_{name}", prior, shape=size, shared=True)[level_of(name, size)]


def random_slopes():
    b = sl.latent("b", sl.MultivariateNormal(P("beta", H), P("S", (H, H), "spd")))
    return noisy(sl.input("x", H, repeat=M) @ b)


def fitted(net, data, **options):
    """A default fit with a fixed seed, and the text of its warnings."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = net.fit(data, **{"rng": 0, "progress": False, **options})
    return fit, " ".join(str(w.message) for w in caught if w.category is sl.ConvergenceWarning)


def converged(net, data, **options):
    fit, said = fitted(net, data, **options)
    assert fit.converged, said
    return fit
