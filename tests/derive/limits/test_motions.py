"""Proofs that borrow from a latent's motions, at converged fits to data of another model."""

import numpy as np
import pytest
from scipy import special

import symlimits as sl

D, M = sl.dims("D M")
rng = np.random.default_rng(0)
CAUSE = rng.standard_t(4, (200, 1)) + 6 * (rng.random((200, 1)) < 0.4)
REAL = CAUSE * [1, -0.5, 2] + rng.laplace(size=(200, 3)) * rng.uniform(0.3, 2, (200, 1))
COUNTS = rng.poisson(np.exp(0.5 * rng.normal(size=(200, 1))) * [2, 5, 9])


def positive(name, shape=()):
    return sl.param(name, shape, "positive")


def observing(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


def scale_mixtures():
    c = sl.latent("c", sl.Categorical(sl.param("lam", 2, "simplex")))
    nu = positive("nu", 2)
    u = sl.latent("u", sl.Gamma(nu[c] / 2, rate=nu[c] / 2))
    noise = sl.Normal(sl.param("m", (2, D))[c], var=positive("s", 2)[c] / u)
    return observing(noise), rng.standard_t(3, (200, 3)) + 9 * (rng.random((200, 1)) < 0.4)


def log_normal_effect():
    u = sl.latent("u", sl.LogNormal(0, log_var=1))
    return observing(
        sl.Normal(sl.param("w", D) * sl.log(u) + sl.param("b", D), var=positive("s"))
    ), REAL


def rectified():
    z = sl.latent("z", sl.Normal(0, var=1))
    return observing(sl.Normal(sl.param("w", D) * sl.maximum(0, z), var=positive("s"))), REAL[:30]


def growing_spread():
    x = sl.input("x")
    net = observing(sl.Normal(sl.param("m"), std=positive("a") * x + positive("c")))
    inputs = rng.uniform(0, 3, 200)
    return net, {"x": inputs, "y": rng.laplace(size=200) * (1 + inputs**2 / 3)}


def normalised():
    weights = positive("l", 4)
    return observing(sl.Categorical(weights / sl.sum(weights))), np.minimum(COUNTS[:, 0], 3)


@pytest.mark.parametrize(
    "model", [scale_mixtures, log_normal_effect, rectified, growing_spread, normalised]
)
def test_the_gap_is_proved_to_vanish_and_does(model):
    net, data = model()
    assert net.gap().total._proof is not None and str(net.gap().total.steps)
    fit = net.fit(data, rng=0)
    assert pytest.approx(fit.Q_bar, abs=1e-4) == fit.Q


def test_a_product_q_cannot_scale_by_state():
    net = scale_mixtures()[0]
    assert net.gap(posterior=[["c"], ["u"]]).total._proof is None
    assert net.gap(fixed=["s"]).total._proof is None


def tied_rates():
    i, j = sl.input("i", categories=3), sl.input("j", categories=4)
    data = {"i": rng.integers(3, size=200), "j": rng.integers(4, size=200), "y": COUNTS[:, 1]}
    return observing(sl.Poisson(positive("a", 3)[i] * positive("b", 4)[j])), data


def beta_binomial():
    p = sl.latent("p", sl.Beta(positive("a"), positive("b")))
    return observing(sl.Bernoulli(p), shape=D), rng.random((200, 6)) < rng.random((200, 1)) ** 2


def polya():
    theta = sl.latent("theta", sl.Dirichlet(positive("alpha", 3)))
    return observing(sl.Categorical(theta), repeat=M), rng.binomial(
        2, rng.random((100, 1)), (100, 9)
    )


def log_normal_rates():
    u = sl.latent("u", sl.LogNormal(0, log_var=positive("v")))
    return observing(sl.Poisson(positive("w", D) * u)), COUNTS


@pytest.mark.parametrize("model", [tied_rates, beta_binomial, polya, log_normal_rates])
def test_the_stationary_limit_is_reached(model):
    net, data = model()
    limit, fit = sl.to_numpy(net.limit(stationary=True)), net.fit(data, rng=0, tol=1e-8)
    assert limit(**fit.params, **fit.dims, **fit.statistics) == pytest.approx(fit.Q, abs=1e-5)
    other = net.audit(data, {name: 1.5 * value for name, value in fit.params.items()})
    assert abs(limit(**other.params, **other.dims, **other.statistics) - other.Q) > 1e-4


def test_the_gap_of_a_dirichlet_with_categorical_children():
    net, data = polya()
    fit = net.fit(data, tol=1e-9)
    alpha, counts = fit.params["alpha"], np.eye(3)[data].sum(1)
    q, total = alpha + counts, alpha.sum() + 9
    plogp = np.mean(np.sum(q / total * (special.digamma(q + 1) - special.digamma(total + 1)), 1))
    gap = -2 - alpha @ (special.digamma(alpha) - special.digamma(alpha.sum())) + alpha.sum() * plogp
    assert fit.Q_stationary - fit.Q_bar == pytest.approx(gap, abs=1e-6)


def test_verdicts_that_need_a_parents_support_or_symmetry():
    u, bit = sl.latent("u", sl.Uniform(0, 1)), sl.latent("bit", sl.Bernoulli(0.3))
    share = sl.latent("share", sl.Beta(2, 2))
    for distribution in (
        sl.Normal(0, var=sl.maximum(1, u)),
        sl.Normal(0, var=sl.maximum(1, share)),
        sl.Bernoulli(sl.normal_cdf(sl.param("m") * (2 * bit - 1))),
    ):
        assert observing(distribution).check()["y"].independent is True
    assert observing(sl.Normal(0, var=sl.maximum(1, 2 * u))).check()["y"].independent is False
