"""A tiny EM step far from the maximum is not convergence."""

import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_wine

import symlimits as sl
from tests.support import assert_monotone

P, RNG = sl.param, np.random.default_rng(0)
Y = 3 + 2 * RNG.normal(size=(200, 3)) * [1, 2, 3]
Z = sl.latent("z", sl.Normal(P("m", 3), var=P("s", 3, "positive")))
EFFECTS = sl.Network(sl.observed("y", sl.Normal(Z, var=1)))


@pytest.mark.parametrize("start", [1e-10, 1e-12, [1, 1e-10, 1]])
def test_a_variance_that_starts_near_zero(start):
    fit = EFFECTS.fit(Y, init={"m": Y.mean(0), "s": start})
    assert fit.converged and fit.params["s"] == pytest.approx(Y.var(0) - 1)
    assert_monotone(fit)


def test_a_probability_that_starts_near_zero():
    data = np.r_[Y[:, 0] / 2, Y[:50, 0] / 2 + 2]
    options = {"fixed": {"mu": [[1.5], [3.5]], "sigma2": 1}}
    fit, best = (
        sl.models.gmm().fit(data, init={"lam": [1 - p, p]}, **options) for p in (1e-30, 0.5)
    )
    assert fit.converged and fit.params["lam"] == pytest.approx(best.params["lam"])


def test_weights_that_start_beside_a_saddle():
    start = {"W": np.full((3, 1), 1e-11), "mu": Y.mean(0), "sigma2": Y.var(0).mean()}
    fit = sl.models.ppca().fit(Y, init=start)
    low, middle, top = np.linalg.eigvalsh(np.cov(Y.T, bias=True))
    best = -stats.norm(0, np.sqrt([top, (low + middle) / 2, (low + middle) / 2])).entropy().sum()
    assert fit.converged and fit.log_likelihood == pytest.approx(best)


def test_textbook_em_says_that_it_crawls():
    with pytest.warns(sl.ConvergenceWarning, match="EM crawls"):
        assert not EFFECTS.fit(Y, init={"m": Y.mean(0), "s": 1e-10}, accelerate=False).converged


TWO_CLUSTERS = np.r_[Y, Y[:100] + 20]
SYMMETRIC = [
    (sl.models.gmm(), {"mu": np.zeros((2, 3)), "sigma2": np.ones((2, 3)), "lam": [0.5, 0.5]}),
    (sl.models.ppca(), {"W": np.zeros((3, 1))}),
    (sl.models.ppca(), {"W": np.ones((3, 2))}),
]


@pytest.mark.parametrize(("net", "start"), SYMMETRIC)
def test_a_start_exactly_on_a_saddle_is_left(net, start):
    fit = net.fit(TWO_CLUSTERS, init=start)
    best = net.fit(TWO_CLUSTERS, dims=fit.dims, rng=0)
    assert fit.converged and fit.log_likelihood == pytest.approx(best.log_likelihood)
    assert_monotone(fit)


def test_textbook_em_says_that_it_sits_on_a_saddle():
    net, start = SYMMETRIC[0]
    with pytest.warns(sl.ConvergenceWarning, match="saddle"):
        assert not net.fit(TWO_CLUSTERS, init=start, accelerate=False).converged


@pytest.mark.parametrize("last_bits", range(4))
def test_no_leap_goes_where_the_likelihood_is_only_rounding(last_bits):
    """With five factors two variances go to 0, and far out the error of F passes for a gain."""
    data = load_wine().data * (1 + 1e-15 * last_bits)
    fit = sl.models.factor_analysis().fit(data, dims={"H": 5}, rng=0)
    W, mu, sigma2 = (fit.params[name] for name in ("W", "mu", "sigma2"))
    cov = stats.Covariance.from_cholesky(np.linalg.cholesky(W @ W.T + np.diag(sigma2)))
    right = stats.multivariate_normal(mu, cov).logpdf(data).mean()
    assert fit.log_likelihood == pytest.approx(right, abs=1e-7)
