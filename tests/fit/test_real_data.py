import numpy as np
import pytest
from scipy import stats
from sklearn.datasets import load_digits, load_wine
from sklearn.decomposition import FactorAnalysis
from sklearn.mixture import GaussianMixture

import symlimits as sl
from tests.support import assert_monotone, bars

WINE, DIGITS = load_wine().data, load_digits().data
DIGITS = DIGITS[:, DIGITS.std(0) > 0]


@pytest.mark.parametrize(
    ("data", "H"), [(WINE, 2), (WINE, 6), (DIGITS, 10)], ids=["wine", "wine6", "digits"]
)
def test_ppca_reaches_the_closed_form_and_equation_19(data, H):
    fit = sl.models.ppca().fit(data, dims={"H": H})
    D, second = data.shape[1], np.cov(data.T, bias=True)
    spectrum = np.linalg.eigvalsh(second)[::-1]
    noise = spectrum[H:].mean()
    best = (
        -(D * np.log(2 * np.pi * np.e) + np.log(spectrum[:H]).sum() + (D - H) * np.log(noise)) / 2
    )
    assert fit.converged and fit.log_likelihood == pytest.approx(best, abs=1e-8)
    W, sigma2 = fit.params["W"], fit.params["sigma2"]
    trace = np.trace(np.linalg.solve(W @ W.T + sigma2 * np.eye(D), second))
    equation_19 = -(D * np.log(2 * np.pi * sigma2) + H * np.log(2 * np.pi * np.e) + trace) / 2
    assert abs(fit.Q - equation_19) < 1e-6 and abs(fit.Q - fit.Q_bar) < 1e-6
    assert_monotone(fit)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("H", [2, 5])  # with 5, a variance goes to 0
def test_factor_analysis_matches_or_passes_scikit_learn(H):
    fit = sl.models.factor_analysis().fit(WINE, dims={"H": H}, rng=0)
    scaled = FactorAnalysis(H, svd_method="lapack", tol=1e-8).fit(WINE / WINE.std(0))
    assert fit.log_likelihood > scaled.score(WINE / WINE.std(0)) - np.log(WINE.std(0)).sum() - 1e-4
    W, mu, sigma2 = (fit.params[name] for name in ("W", "mu", "sigma2"))
    cov = stats.Covariance.from_cholesky(np.linalg.cholesky(W @ W.T + np.diag(sigma2)))
    assert fit.log_likelihood == pytest.approx(
        stats.multivariate_normal(mu, cov).logpdf(WINE).mean()
    )
    assert fit.converged
    assert_monotone(fit)


@pytest.mark.parametrize("covariance", ["diag", "spherical", "full", "tied"])
def test_gmm_matches_or_passes_scikit_learn(covariance):
    fit = sl.models.gmm(covariance=covariance).fit(WINE, dims={"K": 3}, n_init=10, rng=0)
    peer = GaussianMixture(3, covariance_type=covariance, n_init=10, random_state=0).fit(WINE)
    assert fit.log_likelihood > peer.score(WINE) - 1e-4
    assert_monotone(fit)


def test_gmm_on_digits():
    peer, net = (
        GaussianMixture(10, covariance_type="diag", random_state=0).fit(DIGITS),
        sl.models.gmm(),
    )
    audit = net.audit(
        DIGITS, {"lam": peer.weights_, "mu": peer.means_, "sigma2": peer.covariances_}
    )
    assert audit.log_likelihood == pytest.approx(peer.score(DIGITS), rel=1e-9)
    with pytest.warns(sl.ConvergenceWarning, match=r"sigma2\[\d+, \d+\].*floor"):
        assert_monotone(net.fit(DIGITS, dims={"K": 10}, rng=0))


def test_binary_sparse_coding_recovers_the_bars():
    net = sl.models.binary_sparse_coding()
    data = net.sample(1000, {"W": bars(), "sigma2": 4.0, "lam": 0.2}, rng=0)["y"]
    fit = net.fit(data, dims={"H": 10}, rng=0)
    errors = np.abs(fit.params["W"][:, :, None] - bars()[:, None, :]).max(0)
    assert errors.min(0).max() < 1 and fit.params["lam"] == pytest.approx(0.2, abs=0.02)
