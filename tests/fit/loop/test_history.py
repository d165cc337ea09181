import numpy as np
import pytest
from scipy import special

import symlimits as sl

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
