import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special, stats
from statsmodels.tsa.statespace.structural import UnobservedComponents

import symlimits as sl
from tests.support import MODELS

P, D, H, T = sl.param, *sl.dims("D H T")
RNG = np.random.default_rng(0)
Y, W = RNG.normal(size=(6, 3)), RNG.normal(size=(3, 2))
GAPPY = np.where([[1, 0, 0], [0, 1, 1], [1, 1, 1], [0, 0, 0], [0, 0, 1], [0, 1, 0]], np.nan, Y)
BITS = np.array(list(itertools.product([0, 1], repeat=2)))


def at(net, data, params, **options):
    return net.fit(data, fixed=params, **options)


def conditional(mean, cov, y):
    """The moments of a normal vector given its entries that are not NaN, and their density."""
    seen = ~np.isnan(y)
    gain = cov[:, seen] @ np.linalg.inv(cov[seen][:, seen])
    density = (
        stats.multivariate_normal.pdf(y[seen], mean[seen], cov[seen][:, seen]) if seen.any() else 1
    )
    return mean + gain @ (y - mean)[seen], np.diag(cov - gain @ cov[seen]), density


def mixture(weights, means, covs, y):
    parts = [conditional(mean, cov, y) for mean, cov in zip(means, covs, strict=True)]
    means, variances, densities = map(np.array, zip(*parts, strict=True))
    probs = weights * densities / (weights @ densities)
    mean = probs @ means
    return mean, probs @ (variances + (means - mean) ** 2), np.log(weights @ densities), probs


COV = W @ W.T + np.eye(3)
CASES = {
    "ppca": ({"W": W, "mu": 1.0, "sigma2": 1.0}, [1.0], [np.ones(3)], [COV]),
    "gmm_full": (
        {"lam": [0.3, 0.7], "mu": W.T, "Sigma": [COV, np.eye(3)]},
        [0.3, 0.7],
        W.T,
        [COV, np.eye(3)],
    ),
    "bsc": (
        {"lam": 0.4, "W": W, "sigma2": 1.0},
        [0.36, 0.24, 0.24, 0.16],
        BITS @ W.T,
        [np.eye(3)] * 4,
    ),
}


@pytest.mark.parametrize(
    ("model", "posterior"),
    [*((model, "auto") for model in CASES), ("ppca", "gaussian"), ("bsc", "truncated")],
)
def test_imputation_scores_and_modes_against_conditioning(model, posterior):
    params, weights, *components = CASES[model]
    fit = at(MODELS[model](), Y, params, posterior=posterior)
    rows = [mixture(np.array(weights), *components, y) for y in GAPPY]
    mean, var, scores, probs = map(np.array, zip(*rows, strict=True))
    found, seen = fit.predict(GAPPY)["y"], ~np.isnan(GAPPY)
    assert_allclose(found.mean, mean, atol=1e-6)
    assert_allclose(found.var, var, atol=1e-6)
    assert (found.mean[seen] == Y[seen]).all() and not found.var[seen].any()
    assert_allclose(fit.score(GAPPY, per_point=True), scores, atol=1e-9)
    if model == "ppca":
        with pytest.raises(sl.SymlimitsError, match="has none"):
            fit.most_likely(Y)
    else:
        states = BITS if model == "bsc" else np.arange(2)
        assert_array_equal(fit.most_likely(GAPPY)["z"], states[probs.argmax(1)])


def test_the_joint_mode_is_not_that_of_the_marginals():
    fit = at(MODELS["bsc"](), [[1.0]], {"lam": 0.5, "W": [[1, 1, 0.99]], "sigma2": 0.01})
    assert (fit.posterior([[0.9]])["z"].probs < 0.5).all()
    assert fit.most_likely([[0.9]])["z"].tolist() == [[0, 0, 1]]


def test_a_node_that_is_left_out():
    eta = P("w", D) @ sl.input("x", D)
    net = sl.Network(
        sl.observed("n", sl.Poisson(sl.exp(eta))),
        sl.observed("b", sl.Bernoulli(logits=eta)),
        sl.observed("c", sl.Categorical(logits=P("V", (2, D)) @ sl.input("x", D))),
    )
    bits = np.arange(6) % 2
    fit = at(net, {"x": Y, "n": bits, "b": bits, "c": bits}, {"w": W[:, 0], "V": W.T})
    found = fit.predict({"x": Y})
    assert_allclose([found["n"].mean, found["n"].var], [np.exp(Y @ W[:, 0])] * 2)
    assert_allclose(found["b"].probs, special.expit(Y @ W[:, 0]))
    assert_allclose(found["c"].probs, special.softmax(Y @ W, axis=1))
    assert_array_equal(fit.predict({"x": Y, "c": bits})["c"].probs, np.eye(2)[bits])


def test_a_nonlinear_mean_is_averaged_under_a_gaussian_q():
    z = sl.latent("z", sl.Normal(0, var=1), shape=H)
    net = sl.Network(sl.observed("y", sl.Poisson(sl.exp(P("W", (D, H)) @ z))))
    fit, counts = at(net, np.ones((2, 3)), {"W": W / 3}, posterior="gaussian"), [[np.nan, 2, 0]]
    q, found = fit.posterior(counts)["z"], fit.predict(counts)["y"]
    rate = stats.lognorm(np.sqrt(W[0] @ q.cov[0] @ W[0]) / 3, scale=np.exp(W[0] @ q.mean[0] / 3))
    assert_allclose(
        [found.mean[0, 0], found.var[0, 0]], [rate.mean(), rate.mean() + rate.var()], 1e-5
    )


def test_forecasts_are_those_of_statsmodels():
    z = sl.chain("z", sl.Normal(0, var=4), lambda p: sl.Normal(p, var=P("q", domain="positive")), T)
    y = Y.ravel().cumsum()
    fit = at(sl.Network(sl.observed("y", sl.Normal(z, var=0.5))), y, {"q": 0.7})
    peer = UnobservedComponents(y, "llevel", loglikelihood_burn=0)
    peer.ssm.initialize_known(np.zeros(1), 4 * np.eye(1))
    result = peer.smooth([0.5, 0.7])
    sequences = [np.r_[y, [np.nan] * 5], y[:4]]
    found, forecast = fit.predict(sequences)["y"], result.get_forecast(5)
    assert_allclose(found.mean[0], np.r_[y, forecast.predicted_mean])
    assert_allclose(found.var[0], np.r_[0 * y, forecast.var_pred_mean])
    wanted = [result.llf_obs.sum(), result.llf_obs[:4].sum()]
    assert_allclose(fit.score(sequences, per_point=True), wanted)


def test_a_family_without_a_mean_is_refused():
    fit = at(sl.Network(sl.observed("y", sl.Cauchy(P("m"), 1))), Y[:, 0], {"m": 0})
    with pytest.raises(sl.SymlimitsError, match="node 'y': a Cauchy distribution has no mean"):
        fit.predict([1, np.nan])
