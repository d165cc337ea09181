import numpy as np
import pytest
from scipy import stats

import symlimits as sl
from tests.support import assert_monotone

RNG = np.random.default_rng(0)
CLUSTERS = RNG.normal(size=(300, 2)) + np.array([[0, 0], [4, 1], [1, 5]])[RNG.integers(3, size=300)]
FACTORS = 5 + RNG.normal(size=(300, 2)) @ RNG.normal(size=(2, 7)) + RNG.normal(size=(300, 7))
GMM = sl.models.gmm()


@pytest.mark.parametrize(
    ("net", "data", "dims"),
    [
        (GMM, CLUSTERS, {"K": 3}),
        (sl.models.gmm(covariance="full"), 1e3 * CLUSTERS, {"K": 3}),
        (sl.models.factor_analysis(), FACTORS, {"H": 2}),
        (sl.models.ppca(), np.where(RNG.random((300, 7)) < 0.1, np.nan, FACTORS), {"H": 2}),
        (sl.models.hmm(), CLUSTERS.reshape(30, 10, 2), {"K": 3}),
    ],
)
def test_it_reaches_the_optimum_of_em_by_another_path(net, data, dims):
    em = net.fit(data, dims=dims, rng=0)
    fit = net.fit(data, dims=dims, rng=0, method="gradient")
    assert fit.converged
    assert fit.log_likelihood == pytest.approx(em.log_likelihood, abs=1e-10)
    assert fit.history["free_energy"][2] != em.history["free_energy"][2]
    assert len(fit.history["Q"]) == fit.n_iter + 1
    assert_monotone(fit)


def test_the_ascent_alone_gets_there(monkeypatch):
    monkeypatch.setattr("symlimits.fit.loop.em._plain", lambda *arguments: None)
    data = stats.t.rvs(4, 2, 3, size=400, random_state=0)
    nu, scale = sl.param("nu", domain="positive"), sl.param("scale", domain="positive")
    net = sl.Network(sl.observed("y", sl.StudentT(nu, sl.param("loc"), scale)))
    fit = net.fit(data, init={"nu": 20, "loc": -3, "scale": 1}, method="gradient")
    found = [fit.params[name] for name in ("nu", "loc", "scale")]
    assert found == pytest.approx(stats.t.fit(data), rel=1e-3)


def test_fixed_entries_stay():
    fixed = {"lam": np.ma.masked_invalid([0.5, np.nan, np.nan]), "sigma2": 1.0}
    em, fit = (GMM.fit(CLUSTERS, fixed=fixed, rng=0, method=m) for m in ("em", "gradient"))
    assert fit.params["lam"][0] == 0.5
    assert (fit.params["sigma2"] == 1).all()
    assert fit.log_likelihood == pytest.approx(em.log_likelihood, abs=1e-10)


@pytest.mark.filterwarnings("ignore:State . of node")
def test_the_floor_holds_and_is_named():
    data = np.c_[CLUSTERS[:, 0], np.ones(300)]
    with pytest.warns(sl.ConvergenceWarning, match="floor"):
        fit = GMM.fit(data, dims={"K": 2}, rng=0, method="gradient", init={"sigma2": 1.0})
    assert np.isfinite(fit.log_likelihood)


def test_max_iter():
    options = {"dims": {"K": 3}, "rng": 0, "method": "gradient"}
    assert GMM.fit(CLUSTERS, max_iter=70, tol=0, **options).n_iter == 70
    with pytest.warns(sl.ConvergenceWarning, match="after 2 iterations"):
        assert not GMM.fit(CLUSTERS, max_iter=2, **options).converged


def test_it_needs_an_exact_posterior():
    with pytest.raises(sl.SymlimitsError, match="needs the likelihood"):
        sl.models.sparse_coding().fit(FACTORS, dims={"H": 2}, method="gradient")
