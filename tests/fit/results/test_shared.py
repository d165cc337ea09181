from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess

import symlimits as sl
from tests.support import assert_monotone

FORMAT_2 = Path(__file__).with_name("format_2.symlimits")
P, RNG = sl.param, np.random.default_rng(0)
X = RNG.normal(size=(30, 3))
Y = X @ [1, -2, 0.5] + RNG.normal(size=30)
WEIGHTS = sl.latent("w", sl.Normal(0, var=P("a", domain="positive")), shape=3, shared=True)
RIDGE = sl.Network(
    sl.observed("y", sl.Normal(WEIGHTS @ sl.input("x", 3), var=P("s", domain="positive")))
)


def log_evidence(variances):
    a, s = variances
    return stats.multivariate_normal(np.zeros(30), a * X @ X.T + s * np.eye(30)).logpdf(Y)


def assert_uses_its_posterior(fit):
    a, s = fit.params["a"], fit.params["s"]
    cov = np.linalg.inv(X.T @ X / s + np.eye(3) / a)
    mean = cov @ X.T @ Y / s
    assert_allclose([fit.shared["w"].mean, fit.shared["w"].var], [mean, np.diag(cov)])
    found, spread = fit.predict({"x": X[:4]})["y"], np.diag(X @ cov @ X.T)[:4]
    assert_allclose([found.mean, found.var], [X[:4] @ mean, s + spread])
    scores = stats.norm(X[:4] @ mean, np.sqrt(s + spread)).logpdf(Y[:4])
    assert_allclose(fit.score({"x": X[:4], "y": Y[:4]}, per_point=True), scores)


def test_a_regression_with_shared_weights(tmp_path):
    fit = RIDGE.fit(data := {"x": X, "y": Y}, rng=0)
    best = np.array([fit.params["a"], fit.params["s"]])
    assert fit.converged and fit.log_likelihood == pytest.approx(log_evidence(best) / 30)
    assert_monotone(fit)
    assert fit.posterior(data) == {} and "shared node" in str(fit)
    assert RIDGE.audit(data, fit.params).stationary
    errors = np.sqrt(np.diag(np.linalg.inv(-approx_hess(best, log_evidence))))
    assert_allclose([fit.summary(data).standard_errors[name] for name in "as"], errors, rtol=1e-4)
    fit.save(tmp_path / "fit")
    for each in (fit, sl.load(tmp_path / "fit")):
        assert_uses_its_posterior(each)


def test_a_file_of_format_2_opens():
    """Never rewrite this file. It holds the fit of the test above."""
    assert_uses_its_posterior(sl.load(FORMAT_2))


def test_a_mixture_with_shared_components_comes_back_from_its_file(tmp_path):
    data = X[:, :2] + 8 * (np.arange(30) % 2)[:, None]
    fit = sl.models.bayesian_gmm().fit(data, dims={"K": 2}, max_iter=3, tol=0, rng=0)
    fit.save(tmp_path / "fit")
    loaded = sl.load(tmp_path / "fit")
    assert loaded.score(data) == fit.score(data) and "estimates are approximate" in " ".join(
        str(loaded).split()
    )
    assert np.all(np.diff(loaded.most_likely(data)["z"]) != 0)
