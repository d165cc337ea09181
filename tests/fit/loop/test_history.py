import numpy as np
import pytest
from scipy import special, stats

import symlimits as sl
from tests.support import assert_monotone

P, RNG = sl.param, np.random.default_rng(0)
X = np.c_[RNG.normal(size=80), np.ones(80)]
COUNTS = RNG.geometric(0.2, size=80)


def test_the_stationary_limit_of_a_regression_on_counts():
    net = sl.Network(sl.observed("y", sl.Poisson(sl.exp(P("w", 2) @ sl.input("x", 2)))))
    fit = net.fit({"x": X, "y": COUNTS}, init={"w": [1, 0]})
    rate = np.exp(X @ fit.params["w"])
    wanted = np.mean(rate * np.log(rate) - rate - special.gammaln(COUNTS + 1))
    assert fit.Q_stationary == pytest.approx(wanted) == fit.Q
    assert abs(fit.history["Q_stationary"][0] - fit.history["Q"][0]) > 0.1


def test_there_is_none_without_a_proof():
    fit = sl.models.ppca().fit(X, dims={"H": 1}, fixed={"sigma2": 3}, max_iter=1, tol=0)
    assert fit.Q_stationary is None and "Q_stationary" not in fit.history
    with pytest.raises(sl.NoEntropyLimit):
        fit.network.limit(stationary=True, fixed="sigma2")
    with pytest.raises(sl.SymlimitsError, match="only in limit"):
        fit.network.limit(fixed="sigma2")


def test_a_prior_counts_in_f_alone():
    s = P("s", domain="positive", prior=sl.InverseGamma(3, 2))
    fit = sl.Network(sl.observed("y", sl.Normal(0, var=s))).fit(y := X[:, 0])
    best = (y @ y + 2 * 2) / (80 + 2 * 3 + 2)
    assert fit.params["s"] == pytest.approx(best)
    likelihood = stats.norm(0, np.sqrt(best)).logpdf(y)
    assert fit.log_likelihood == pytest.approx(likelihood.mean()) == fit.Q_stationary
    assert fit.score(y[:7]) == pytest.approx(likelihood[:7].mean())
    prior = stats.invgamma(3, scale=2).logpdf(best)
    assert fit.free_energy == pytest.approx(likelihood.mean() + prior / 80)
    assert_monotone(fit)
    summary = fit.summary(y)
    assert summary.total_log_likelihood == pytest.approx(likelihood.sum())
    assert summary.standard_errors["s"] == pytest.approx(best * np.sqrt(2 / 88))
