"""With shared latents, `score` averages them inside the logarithm."""

import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl
from tests.fit.declared import converged, fitted, noisy, observing


def test_a_regression_is_scored_by_its_predictive_gaussian():
    rng, w = np.random.default_rng(0), sl.latent("w", sl.Normal(0, var=10), shape=3, shared=True)
    x = rng.normal(size=(12, 3)) @ [[1, 0.99, 0], [0, 0.05, 0], [0, 0, 1]]
    fit = converged(noisy(w @ sl.input("x", 3)), {"x": x, "y": x @ [1, 2, 3] + rng.normal(size=12)})
    new = {"x": [[1, -1, 0], [0, 0, 1]], "y": [4, 2]}
    predicted = fit.predict({"x": new["x"]})["y"]
    want = stats.norm.logpdf(new["y"], predicted.mean, np.sqrt(predicted.var))
    assert fit.score(new, per_point=True) == pytest.approx(want, abs=1e-8)
    assert fit.score(new, weights=[3, 1]) == pytest.approx(np.average(want, weights=[3, 1]))


def test_so_are_effects_around_a_shared_mean():
    mu = sl.latent("mu", sl.Normal(0, var=4), shared=True)
    u = sl.latent("u", sl.Normal(mu, var=1), shape=3, shared=True)
    data = {"g": [0, 0, 1, 2, 2], "y": [3.0, 4, 6, 1, 2]}
    fit = converged(noisy(u[sl.input("g", categories=3)]), data)
    predicted = fit.predict({"g": data["g"]})["y"]
    want = stats.norm.logpdf(data["y"], predicted.mean, np.sqrt(predicted.var))
    assert fit.score(data, per_point=True) == pytest.approx(want, abs=1e-8)


def test_counts_under_a_shared_rate_are_negative_binomial():
    fit = converged(
        observing(sl.Poisson(sl.latent("rate", sl.Gamma(2, rate=1), shared=True))), [3, 1, 4]
    )
    new = np.array([0, 2, 40])
    assert fit.score(new, per_point=True) == pytest.approx(stats.nbinom.logpmf(new, 10, 4 / 5))


def test_a_logistic_regression_is_scored_by_its_mean_probability():
    rng, w = np.random.default_rng(0), sl.latent("w", sl.Normal(0, var=4), shape=4, shared=True)
    x = rng.normal(size=(20, 4))
    fit = converged(
        observing(sl.Bernoulli(logits=w @ sl.input("x", 4))), {"x": x, "y": x[:, 0] > 0}
    )
    q, z = fit.shared["w"], stats.norm.ppf((np.arange(100_000) + 0.5) / 100_000)
    spreads = np.sqrt(np.einsum("ni,ij,nj->n", x, q.cov, x))
    want = np.log(special.expit(x @ q.mean + spreads * z[:, None]).mean(0))
    assert fit.score({"x": x, "y": np.ones(20)}, per_point=True) == pytest.approx(want, abs=1e-3)


def test_a_mixture_with_shared_means_is_scored_near_its_predictive_mixture():
    means = sl.latent("means", sl.Normal(0, var=100), shape=2, shared=True)
    net = observing(sl.Normal(means[sl.latent("c", sl.Categorical([0.5, 0.5]))], var=1))
    fit, _ = fitted(net, [-5.2, -4.1, 5.5, 4.3, 6.0])
    q, new = fit.shared["means"], np.array([-5.0, 0.0, 4.0, 15.0])
    want = special.logsumexp(
        stats.norm.logpdf(new[:, None], q.mean, np.sqrt(1 + q.var)), 1
    ) - np.log(2)
    assert fit.score(new, per_point=True) == pytest.approx(want, abs=0.3)
    assert fit.score(new[[0, 2]]) == pytest.approx(want[[0, 2]].mean(), abs=0.03)


def test_an_unseen_word_costs_what_its_mean_probability_does():
    rng = np.random.default_rng(0)
    counts = rng.multinomial(40, rng.dirichlet([0.3] * 3, 60) @ rng.dirichlet(np.full(150, 0.1), 3))
    fit, _ = fitted(sl.models.lda(), sl.counts(counts), dims={"K": 3}, max_iter=60)
    new = counts[0].copy()
    new[np.flatnonzero(counts.sum(0) == 0)[0]] = 1
    words = rng.dirichlet(fit.params["alpha"], 50_000) @ fit.shared["topics"].mean
    want = special.logsumexp(special.xlogy(new, words).sum(1)) - np.log(50_000)
    assert fit.score(sl.counts(new[None])) == pytest.approx(want, abs=3)
