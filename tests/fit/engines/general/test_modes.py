"""A quadrature or a sum counts as exact, so it must find all the mass."""

import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl
from tests.fit.declared import P, converged, fitted, noisy, observing, positive


def at(net, data, params):
    return fitted(net, data, init=params, max_iter=0, tol=0, posterior="exact")


@pytest.mark.parametrize(
    ("declared", "function", "y", "std"),
    [
        (lambda z: z**2, np.square, 4.0, 0.3),
        (lambda z: z**2, np.square, 9.0, 0.01),
        (lambda z: z**3 - 3 * z, lambda z: z**3 - 3 * z, 1.0, 0.05),
        (lambda z: sl.sin(2 * z), lambda z: np.sin(2 * z), 0.4, 0.05),
    ],
)
def test_each_mode_is_found(declared, function, y, std):
    net = noisy(declared(sl.latent("z", sl.Normal(0.3, var=1))))
    fit, _ = at(net, [y], {"s": std**2})
    z, step = np.linspace(-9, 9, 200_001, retstep=True)
    logs = stats.norm.logpdf(z, 0.3) + stats.norm.logpdf(y, function(z), std)
    assert fit.score([y]) == pytest.approx(special.logsumexp(logs) + np.log(step), abs=1e-7)
    assert fit.posterior([y])["z"].mean[0] == pytest.approx(z @ special.softmax(logs), abs=1e-6)


def test_modes_in_two_dimensions():
    y, z = np.array([[4.0, 3.0]]), sl.latent("z", sl.Normal(0.3, var=1), shape=2)
    turned = np.array([[0.8, 0.6], [-0.6, 0.8]])
    fit, _ = at(noisy((P("R", (2, 2)) @ z) ** 2), y, {"R": turned, "s": 0.04})
    x, step = np.linspace(-9, 9, 20_001, retstep=True)
    logs = stats.norm.logpdf(x[:, None], turned @ [0.3, 0.3]) + stats.norm.logpdf(
        y, x[:, None] ** 2, 0.2
    )
    assert fit.log_likelihood == pytest.approx(
        np.sum(special.logsumexp(logs, 0) + np.log(step)), abs=1e-5
    )


def test_too_many_modes_are_reported():
    net = noisy(sl.sin(sl.latent("z", sl.Normal(0, std=40))))
    assert "Quadrature left an error" in at(net, [0.4], {"s": 1e-4})[1]


def test_heavy_tails_far_out():
    y = np.array([0, 3, 100, 1e4, 1e6, -1e9])
    fit, _ = at(observing(sl.Cauchy(sl.latent("z", sl.Cauchy(0, 1)), positive("s"))), y, {"s": 0.3})
    assert fit.score(y, per_point=True) == pytest.approx(stats.cauchy.logpdf(y, 0, 1.3), abs=1e-6)


def test_score_agrees_with_the_fit():
    z = sl.latent("z", sl.Normal(0, var=1))
    net = noisy(P("a", 3) * z + P("b", 3) * z**2)
    y = net.sample(300, {"a": [0.1, 0.1, -0.1], "b": [1, 2, 1], "s": 0.04}, rng=0)["y"]
    fit = converged(net, y)
    assert fit.score(y) == pytest.approx(fit.log_likelihood, abs=1e-6)


def test_a_sum_over_a_count_centres_on_its_posterior():
    y = np.random.default_rng(0).poisson(3e4, 30)
    net = observing(sl.Binomial(sl.latent("n", sl.Poisson(positive("lam"))), 0.3))
    fit = converged(net, y)
    assert fit.params["lam"] == pytest.approx(y.mean() / 0.3, abs=1)
    assert fit.log_likelihood == pytest.approx(stats.poisson.logpmf(y, y.mean()).mean())
    assert (fit.most_likely(y)["n"] == y + int(0.7 * fit.params["lam"])).all()


@pytest.mark.parametrize("count", [0, 40, 10**6])
def test_a_log_concave_posterior_is_found_without_a_search(count, monkeypatch):
    z = sl.latent("z", sl.Normal(sl.param("m"), var=9))
    net, y = sl.Network(sl.observed("y", sl.Poisson(sl.exp(z * sl.input("x"))))), [count]
    monkeypatch.delattr("symlimits.fit.engines.general.states.around_all_modes")
    fit, _ = at(net, {"y": y, "x": [1.0]}, {"m": -2.0})
    z, step = np.linspace(-30, 20, 500_001, retstep=True)
    logs = stats.norm.logpdf(z, -2, 3) + stats.poisson.logpmf(count, np.exp(z))
    assert fit.log_likelihood == pytest.approx(special.logsumexp(logs) + np.log(step), abs=1e-7)
