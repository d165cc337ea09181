"""Models with no code in the package. Each fit must be a maximum of a likelihood written here."""

import itertools

import numpy as np
import pytest
from scipy import linalg, special, stats

import symlimits as sl
from symlimits.families.domains import random_point
from symlimits.graph import sized
from tests.support import assert_monotone

D, E, H, K = sl.dims("D E H K")
DIMS = {"D": 4, "E": 3, "H": 2, "K": 2}
s, lam = sl.param("s", domain="positive"), sl.param("lam", K, "simplex")
W, mu = sl.param("W", (D, H)), sl.param("mu", D)
z, c = sl.latent("z", sl.Normal(0, var=1), shape=H), sl.latent("c", sl.Categorical(lam))


def gaussian(data, mean, cov):
    return stats.multivariate_normal(np.zeros(len(cov)), cov).logpdf(data - mean)


def mixed(weights, log_densities):
    return special.logsumexp(np.log(weights) + np.transpose(log_densities), 1)


def check(net, log_likelihood, inputs=None, limit=True, seed=0, known=None):
    rng, dims = np.random.default_rng(seed), {name: DIMS[name] for name in net.dims}
    truth = {n: random_point(rng, p.domain, sized(p.shape, dims)) for n, p in net.params.items()}
    truth = {
        n: v * (2 if net.params[n].domain in ("real", "positive") else 1) for n, v in truth.items()
    } | (known or {})
    data = {**net.sample(500, truth, dims=dims, inputs=inputs, rng=rng), **(inputs or {})}
    fit = net.fit(data, dims=dims, n_init=3, rng=0)

    def at(params):
        return log_likelihood(**params, **data).mean()

    assert fit.converged and fit.log_likelihood == pytest.approx(at(fit.params), rel=1e-9)
    assert fit.log_likelihood > at(truth)
    for name, value in fit.params.items():
        step = 1e-5 * (truth[name] - value)
        ends = [at({**fit.params, name: value + sign * step}) for sign in (1, -1)]
        assert abs(ends[0] - ends[1]) / 2e-5 < 1e-5, name
    assert fit.limit_holds is limit and (abs(fit.Q - fit.Q_bar) < 1e-6) is limit
    assert_monotone(fit)
    return fit


def test_a_variance_of_twice_sigma2_and_one_that_two_nodes_share():
    latent = sl.latent("z", sl.Normal(0, var=s), shape=H)
    net = sl.Network(sl.observed("y", sl.Normal(W @ latent, var=2 * s)))
    wanted = -2 * stats.norm(0, 3**0.5).entropy() - 4 * stats.norm(0, 6**0.5).entropy()
    assert sl.to_numpy(net.limit())(s=3, **DIMS) == pytest.approx(wanted)
    check(net, lambda W, s, y, **_: gaussian(y, 0, s * W @ W.T + 2 * s * np.eye(4)))


def test_an_extra_layer():
    middle = sl.latent("middle", sl.Normal(sl.param("V", (E, H)) @ z, var=1))
    net = sl.Network(sl.observed("y", sl.Normal(sl.param("U", (D, E)) @ middle + mu, var=s)))
    assert [verdict.independent for verdict in net.check().values()] == [True] * 3
    check(
        net,
        lambda U, V, mu, s, y, **_: gaussian(
            y, mu, U @ (V @ V.T + np.eye(3)) @ U.T + s * np.eye(4)
        ),
    )


def test_probabilistic_cca():
    U, m = sl.param("U", (E, H)), sl.param("m", E)
    left = sl.observed("a", sl.MultivariateNormal(W @ z + mu, sl.param("P", (D, D), "spd")))
    right = sl.observed("b", sl.MultivariateNormal(U @ z + m, sl.param("R", (E, E), "spd")))

    def log_likelihood(W, U, mu, m, P, R, a, b, **_):
        both = np.vstack([W, U])
        return gaussian(
            np.hstack([a, b]), np.hstack([mu, m]), both @ both.T + linalg.block_diag(P, R)
        )

    check(sl.Network(left, right), log_likelihood)


def test_mixture_of_factor_analysers():
    mean = sl.param("W", (K, D, H))[c] @ z + sl.param("mu", (K, D))[c]

    def log_likelihood(W, mu, s, lam, y, **_):
        return mixed(lam, [gaussian(y, mu[k], W[k] @ W[k].T + s * np.eye(4)) for k in (0, 1)])

    check(sl.Network(sl.observed("y", sl.Normal(mean, var=s))), log_likelihood)


def test_spike_and_slab():
    on = sl.latent("on", sl.Bernoulli(sl.param("p", H, "unit")))
    slab = sl.latent("slab", sl.Normal(sl.param("m", H), var=1))

    def log_likelihood(W, m, p, s, y, **_):
        states = np.array(list(itertools.product([0, 1], repeat=2)))
        parts = [gaussian(y, W @ (b * m), (W * b) @ W.T + s * np.eye(4)) for b in states]
        return mixed(stats.bernoulli(p).pmf(states).prod(1), parts)

    check(sl.Network(sl.observed("y", sl.Normal(W @ (on * slab), var=s))), log_likelihood)


def test_mixture_of_regressions_with_a_gate():
    x, gate = sl.input("x", E), sl.param("G", (K, E))
    expert = sl.latent("c", sl.Categorical(logits=gate @ x / 3))
    mean = sl.param("w", (K, E))[expert] @ x + sl.param("b", K)[expert]
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("v", K, "positive")[expert])))

    def log_likelihood(G, w, b, v, x, y, **_):
        experts = stats.norm(x @ w.T + b, np.sqrt(v)).logpdf(y[:, None])
        return special.logsumexp(special.log_softmax(x @ G.T / 3, 1) + experts, 1)

    check(net, log_likelihood, {"x": np.random.default_rng(1).normal(size=(500, 3))})


def test_poisson_mixture():
    net = sl.Network(sl.observed("y", sl.Poisson(sl.param("r", (K, D), "positive")[c])))
    check(
        net,
        lambda r, lam, y, **_: mixed(lam, [stats.poisson(k).logpmf(y).sum(1) for k in r]),
        limit=False,
    )


def test_zero_inflated_poisson():
    on = sl.latent("on", sl.Bernoulli(sl.param("p", domain="unit")))
    net = sl.Network(sl.observed("y", sl.Poisson(on * s)))
    assert net.m_step()["s"].closed_form
    fit = check(
        net,
        lambda p, s, y, **_: np.log(p * stats.poisson(s).pmf(y) + (1 - p) * (y == 0)),
        limit=False,
    )
    assert fit.log_likelihood - 1 < fit.Q < fit.log_likelihood


def test_von_mises_mixture():
    loc, kappa = sl.param("loc", (K, D)), sl.param("kappa", K, "positive")

    def log_likelihood(loc, kappa, lam, y, **_):
        return mixed(lam, [stats.vonmises(kappa[k], loc[k]).logpdf(y).sum(1) for k in (0, 1)])

    check(sl.Network(sl.observed("y", sl.VonMises(loc[c], kappa[c]))), log_likelihood)


def test_a_family_of_ones_own():
    rayleigh = sl.family(
        "Rayleigh",
        lambda x, scale: sl.log(x / scale**2) - x**2 / (2 * scale**2),
        support="positive",
        domains={"scale": "positive"},
    )
    net = sl.Network(sl.observed("y", rayleigh(sl.param("r", (K, D), "positive")[c])))
    assert net.m_step()["r"].closed_form
    check(
        net,
        lambda r, lam, y, **_: mixed(lam, [stats.rayleigh(0, k).logpdf(y).sum(1) for k in r]),
        limit=False,
    )


def test_probabilistic_linear_discriminant_analysis():
    """Prince & Elder (2007). A data point is E images of one person."""
    nuisance = sl.latent("w", sl.Normal(0, var=1), shape=(E, K))
    mean = mu + W @ z + nuisance @ sl.param("U", (D, K)).T
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=s)))

    def log_likelihood(W, U, mu, s, y, **_):
        n = y.shape[1]
        cov = np.kron(np.ones((n, n)), W @ W.T) + np.kron(np.eye(n), U @ U.T + s * np.eye(4))
        return gaussian(y.reshape(len(y), -1), np.tile(mu, n), cov)

    fit = check(net, log_likelihood)
    more_images = np.random.default_rng(1).normal(size=(10, 5, 4))
    wanted = log_likelihood(**fit.params, y=more_images).mean()
    assert fit.score(more_images) == pytest.approx(wanted, rel=1e-9)


def test_raters_with_confusion_matrices():
    """Dawid & Skene (1979)."""
    raters = [
        sl.observed(f"y{j}", sl.Categorical(sl.param(f"pi{j}", (K, D), "simplex")[c]))
        for j in range(3)
    ]

    def log_likelihood(lam, **named):
        chances = [named[f"pi{j}"][:, named[f"y{j}"]] for j in range(3)]
        return np.log(lam @ np.prod(chances, axis=0))

    # Raters near chance would put the maximum on the edge of the simplex.
    confusion = np.array([[0.5, 0.3, 0.1, 0.1], [0.1, 0.1, 0.2, 0.6]])
    check(sl.Network(*raters), log_likelihood, known={f"pi{j}": confusion for j in range(3)})
