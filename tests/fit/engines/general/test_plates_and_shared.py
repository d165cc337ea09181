"""Plates and shared latents, against lme4, scikit-learn and the textbook updates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special
from sklearn.decomposition import LatentDirichletAllocation
from sklearn.linear_model import BayesianRidge
from sklearn.mixture import BayesianGaussianMixture

import symlimits as sl
from tests.fit.engines.general.test_exact import observing, positive
from tests.fit.engines.general.test_structured import worst_match
from tests.support import assert_monotone, reference

pytestmark = pytest.mark.filterwarnings("error")

D, H, K, M = sl.dims("D H K M")
P = sl.param


def assert_at_its_limit(fit, tolerance=1e-5):
    assert fit.converged and fit.limit_holds and abs(fit.Q - fit.Q_bar) < tolerance
    assert_monotone(fit)


def random_slopes():
    effects = sl.latent("b", sl.MultivariateNormal(P("beta", 2), P("S", (2, 2), "spd")))
    return observing(sl.Normal(sl.input("x", 2, repeat=M) @ effects, var=positive("s")))


SLOPES = random_slopes()


def sleep_data(table):
    return {"y": table["Reaction"], "x": np.c_[np.ones(len(table)), table["Days"]]}


def test_random_intercepts_and_slopes(tmp_path):
    lme4, table = reference("sleepstudy")
    fit = SLOPES.fit(data := sleep_data(table), groups=table["Subject"])
    assert fit.log_likelihood == pytest.approx(lme4["loglik"] / 18, abs=1e-6)
    assert_allclose(fit.params["S"], lme4["estimates"]["cov"]["Subject"], rtol=2e-3)
    assert_at_its_limit(fit)
    assert fit.summary(data, groups=table["Subject"]).bic == pytest.approx(lme4["BIC"])
    fit.save(tmp_path / "fit")
    again = sl.load(tmp_path / "fit").score(data, groups=table["Subject"])
    assert again == pytest.approx(fit.log_likelihood)


def test_rows_that_are_dropped_and_shuffled():
    import statsmodels.api as sm

    table = reference("sleepstudy")[1].sample(140, random_state=0)
    data = sleep_data(table)
    fit = SLOPES.fit(data, groups=table["Subject"])
    peer = sm.MixedLM(data["y"], data["x"], table["Subject"], data["x"]).fit(reml=False)
    assert fit.log_likelihood == pytest.approx(peer.llf / 18, abs=1e-6)
    assert fit.dims["M"] == pytest.approx(140 / 18)
    assert_at_its_limit(fit)


def test_crossed_effects():
    lme4, table = reference("penicillin")
    mean = P("mu")
    for name, size in (("plate", K), ("sample", H)):
        prior = sl.Normal(0, var=positive(f"var_{name}"))
        effects = sl.latent(f"of_{name}", prior, shape=size, shared=True)
        mean = mean + effects[sl.input(name, categories=size)]
    fit = sl.Network(sl.observed("diameter", sl.Normal(mean, var=positive("s")))).fit(table)
    assert fit.log_likelihood == pytest.approx(lme4["loglik"] / 144, abs=1e-6)
    assert fit.params["var_sample"] == pytest.approx(3.1352, rel=1e-2)
    assert_at_its_limit(fit)


def test_a_binomial_mixed_model():
    lme4, table = reference("cbpp")
    herd = sl.latent("u", sl.Normal(0, var=positive("v")))
    logits = P("beta", K)[sl.input("period", categories=K, repeat=M)] + herd
    cases = sl.observed("incidence", sl.Binomial(sl.input("size", repeat=M), logits=logits))
    table["period"] = table["period"].astype(str)
    fit = sl.Network(cases).fit(table.drop(columns="herd"), groups=table["herd"])
    assert fit.converged and fit.log_likelihood == pytest.approx(lme4["loglik"] / 15, abs=1e-6)
    assert fit.gaps["u"] == pytest.approx(0, abs=1e-5)


def test_regression_with_learned_variances():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 6))
    y = X @ rng.normal(size=6) + rng.normal(size=40)
    w = sl.latent("w", sl.Normal(0, var=positive("a")), shape=D, shared=True)
    fit = observing(sl.Normal(w @ sl.input("x", D), var=positive("s"))).fit({"x": X, "y": y})
    flat = dict.fromkeys(["alpha_1", "alpha_2", "lambda_1", "lambda_2"], 0)
    peer = BayesianRidge(fit_intercept=False, tol=1e-12, **flat).fit(X, y)
    assert_allclose([fit.params["a"], fit.params["s"]], [1 / peer.lambda_, 1 / peer.alpha_], 1e-4)
    assert_allclose(fit.shared["w"].mean, peer.coef_, atol=1e-5)
    assert_at_its_limit(fit)


def test_a_variational_mixture_has_the_fixed_point_of_scikit_learn():
    data = reference("faithful")[1].to_numpy(float)
    priors = {"alpha0": 0.5, "beta0": 2.0, "nu0": 3.0, "m0": [3, 70], "W0": np.diag([1, 0.01])}
    fit = sl.models.bayesian_gmm().fit(data, dims={"K": 2}, fixed=priors, tol=1e-12, rng=0)
    peer = BayesianGaussianMixture(
        n_components=2,
        weight_concentration_prior_type="dirichlet_distribution",
        weight_concentration_prior=0.5,
        mean_precision_prior=2.0,
        degrees_of_freedom_prior=3.0,
        mean_prior=priors["m0"],
        covariance_prior=np.linalg.inv(priors["W0"]),
        reg_covar=0,
        tol=1e-12,
        random_state=0,
    ).fit(data)
    ours, theirs = np.argsort(fit.shared["lam"].mean), np.argsort(peer.weights_)
    for name, value in (("lam", peer.weights_), ("mu", peer.means_), ("Lambda", peer.precisions_)):
        assert_allclose(fit.shared[name].mean[ours], value[theirs], rtol=1e-5)
    assert_monotone(fit)


def test_lda_recovers_planted_topics_and_reaches_the_bound_of_scikit_learn():
    rng, net = np.random.default_rng(0), sl.models.lda()
    topics = rng.dirichlet(np.full(30, 0.1), 3)
    table = rng.multinomial(40, rng.dirichlet(np.full(3, 0.3), 40) @ topics)
    fit = net.fit(sl.counts(table), dims={"K": 3}, fixed={"alpha": 0.3, "eta": 0.1}, rng=0)
    peer = LatentDirichletAllocation(
        n_components=3, doc_topic_prior=0.3, topic_word_prior=0.1, max_iter=30, random_state=0
    )
    assert worst_match(fit.shared["topics"].mean.T, topics.T) > 0.98
    assert fit.free_energy > peer.fit(table).score(table) / 40 - 1e-3
    assert_monotone(fit)
    # The updates of Blei, Ng & Jordan (2003), with γ = its mean times (Σα + M).
    gamma = fit.posterior(sl.counts(table))["theta"].mean * (0.9 + 40)
    mean, var = fit.shared["topics"].mean, fit.shared["topics"].var
    lam = mean * (mean * (1 - mean) / var - 1)
    log_topics = special.digamma(lam) - special.digamma(lam.sum(1, keepdims=True))
    phi = special.softmax(special.digamma(gamma)[:, :, None] + log_topics, 1)
    assert_allclose(gamma, 0.3 + np.einsum("nkv,nv->nk", phi, table), atol=0.05)
    assert_allclose(lam, 0.1 + np.einsum("nkv,nv->kv", phi, table), rtol=2e-3, atol=0.05)


def test_bayesian_pca_switches_off_the_spare_columns():
    rng = np.random.default_rng(0)
    data = rng.normal(size=(150, 2)) @ rng.normal(size=(2, 8)) + 0.3 * rng.normal(size=(150, 8))
    W = sl.latent("W", sl.Normal(0, var=positive("a", H)), shape=(D, H), shared=True)
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    net = observing(sl.Normal(W @ z, var=positive("s")))
    fit = net.fit(data, dims={"H": 5}, max_iter=40, tol=0, rng=0, progress=False)
    variances = np.sort(fit.params["a"])
    assert variances[2] < 1e-3 < 0.1 < variances[3]
    assert fit.params["s"] == pytest.approx(0.09, rel=0.15)
    assert_monotone(fit)
