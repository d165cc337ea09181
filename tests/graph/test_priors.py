"""MAP estimates, against textbook updates and plain optimisers."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import symlimits as sl
from tests.support import assert_monotone

D, K = sl.dims("D K")
P = sl.param
x = sl.input("x", D)
rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4)) + 0.5
Y = X @ [2, 0, -1, 0] + 1 + rng.normal(size=40)


def observed(distribution):
    return sl.Network(sl.observed("y", distribution))


def test_a_normal_prior_on_weights_is_ridge_regression():
    net = observed(sl.Normal(P("w", D, prior=sl.Normal(0, var=0.1)) @ x + P("b"), var=2))
    assert net.m_step()["w"].closed_form
    fit, centred = net.fit({"x": X, "y": Y}), X - X.mean(0)
    w = np.linalg.solve(centred.T @ centred + 20 * np.eye(4), centred.T @ Y)
    np.testing.assert_allclose(fit.params["w"], w, atol=1e-7)
    likelihood = stats.norm.logpdf(Y, Y.mean() + centred @ w, np.sqrt(2)).mean()
    log_prior = stats.norm.logpdf(w, 0, np.sqrt(0.1)).sum()
    assert fit.log_likelihood == pytest.approx(likelihood) == fit.Q
    assert fit.free_energy == pytest.approx(likelihood + log_prior / 40)


def test_a_laplace_prior_on_weights_is_the_lasso():
    net = observed(sl.Normal(P("w", D, prior=sl.Laplace(0, 0.08)) @ x + P("b"), var=1))
    fit = net.fit({"x": X, "y": Y})
    w, residuals = fit.params["w"], Y - X @ fit.params["w"] - fit.params["b"]
    pull, used = 0.08 * X.T @ residuals, np.abs(w) > 1e-8
    assert fit.converged and used.tolist() == [True, False, True, False]
    np.testing.assert_allclose(pull[used], np.sign(w[used]), atol=1e-6)  # the KKT conditions
    assert np.abs(pull[~used]).max() < 1 and abs(residuals.mean()) < 1e-7


def test_a_prior_gives_separable_classes_a_finite_maximum():
    labels = 1.0 * (X[:, 0] > 0)
    net = observed(sl.Bernoulli(logits=P("w", D, prior=sl.Normal(0, var=4)) @ x))
    w = net.fit({"x": X, "y": labels}).params["w"]
    np.testing.assert_allclose(X.T @ (labels - special.expit(X @ w)), w / 4, atol=1e-6)


def test_a_mixture_with_priors_ends_at_the_textbook_updates():
    c = sl.latent("c", sl.Categorical(P("lam", K, "simplex", prior=sl.Dirichlet(3))))
    mu = P("mu", (K, D), prior=sl.Normal(0, var=5))
    S = P("S", (K, D, D), "spd", prior=sl.InverseWishart(4, 2 * sl.eye(D)))
    net = observed(sl.MultivariateNormal(mu[c], S[c]))
    assert all(update.closed_form for update in net.m_step().values())
    data = X[:, :2] + 4 * (np.arange(40) < 15)[:, None]
    fit = net.fit(data, dims={"K": 2}, rng=0)
    assert_monotone(fit)
    shares = fit.posterior(data)["c"].probs
    np.testing.assert_allclose(fit.params["lam"], (shares.sum(0) + 2) / 44, atol=1e-6)
    for weights, mean, cov in zip(shares.T, fit.params["mu"], fit.params["S"], strict=True):
        scatter = (data - mean).T * weights @ (data - mean)
        np.testing.assert_allclose(cov, (scatter + 2 * np.eye(2)) / (weights.sum() + 7), atol=1e-6)
        np.testing.assert_allclose(weights @ (data - mean), cov @ mean / 5, atol=1e-5)


def test_parameter_expansion_leaves_weights_with_a_prior_alone():
    z = sl.latent("z", sl.Normal(0, var=1), shape=1)
    net = observed(sl.Normal(P("W", (D, 1), prior=sl.Normal(0, var=0.1)) @ z, var=1))
    data = X + Y[:, None]
    fit = net.fit(data, rng=0)

    def loss(w):
        likelihood = stats.multivariate_normal(cov=np.outer(w, w) + np.eye(4)).logpdf(data).sum()
        return -(likelihood + stats.norm.logpdf(w, 0, np.sqrt(0.1)).sum()) / 40

    assert fit.free_energy == pytest.approx(-optimize.minimize(loss, np.ones(4)).fun, abs=1e-7)


def test_a_hyperparameter_is_learned_and_saved(tmp_path):
    s = P("s", domain="positive", prior=sl.InverseGamma(3, 2))
    net = observed(sl.Normal(P("mu", D, prior=sl.Normal(P("m"), var=0.05)), var=s))
    fit = net.fit(data := X + np.arange(4))
    mu, m, s = (fit.params[name] for name in ("mu", "m", "s"))
    assert m == pytest.approx(mu.mean())
    np.testing.assert_allclose((data - mu).sum(0) / s, (mu - m) / 0.05, atol=1e-5)
    assert s == pytest.approx((np.sum((data - mu) ** 2) + 4) / (160 + 8))
    fit.save(tmp_path / "fit")
    assert sl.load(tmp_path / "fit").network.m_step()["s"].expr.has(net.dims["N"])


def test_a_prior_that_is_infinite_at_an_empty_state_is_named():
    net = observed(sl.Categorical(P("p", 3, "simplex", prior=sl.Dirichlet(0.5))))
    with pytest.raises(sl.SymlimitsError, match="prior of 'p'"):
        net.fit([0, 1, 1, 0, 1])
