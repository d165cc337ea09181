import warnings

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.mixture import GaussianMixture

import symlimits as sl
from symlimits.fit.engines.fast.discrete import enumeration, natural_form
from symlimits.fit.engines.fast.gaussian import linear as linear_gaussian
from symlimits.fit.problem import Problem
from tests.support import MODELS, assert_monotone

rng = np.random.default_rng(0)
DATA = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 4)) + rng.normal(size=(300, 4))
DATA += 4 * (rng.random((300, 1)) < 0.3)
EXACT = ["ppca", "factor_analysis", "bsc", "gmm_diag", "gmm_full"]


def fitted(model, data=DATA, **options):
    net = MODELS[model]()
    return net.fit(data, dims={name: 2 for name in net.dims if name != "D"}, rng=0, **options)


@pytest.mark.parametrize("options", [{"max_iter": 1, "tol": 0}, {"n_init": 10}])
@pytest.mark.parametrize("model", ["ppca", "bsc", "gmm_full"])
def test_the_figures_belong_to_the_parameters_reported(model, options):
    fit = fitted(model, **options)
    audit = fit.network.audit(DATA, fit.params)
    for figure in ("log_likelihood", "Q", "Q_bar"):
        assert getattr(fit, figure) == pytest.approx(getattr(audit, figure), rel=1e-12)
    assert fit.history["Q"][-1] == fit.Q and len(fit.history["Q"]) == fit.n_iter + 1
    assert audit.stationary is fit.converged


@pytest.mark.parametrize("model", EXACT)
def test_the_fit_runs_the_exported_m_step(model):
    start = fitted(model, max_iter=0, tol=0)
    stepped = fitted(model, init=start.params, max_iter=1, tol=0, accelerate=False)
    wanted = sl.to_numpy(start.network.m_step())(**start.params, **start.dims, **start.statistics)
    for name, value in wanted.items():
        np.testing.assert_allclose(stepped.params[name], value, rtol=1e-9)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_without_a_tolerance_it_is_textbook_em():
    start = {"lam": [0.5, 0.5], "mu": DATA[:2], "sigma2": np.ones((2, 4))}
    fit = fitted("gmm_diag", init=start, max_iter=20, tol=0)
    given = {
        "weights_init": start["lam"],
        "means_init": start["mu"],
        "precisions_init": start["sigma2"],
    }
    peer = GaussianMixture(2, covariance_type="diag", tol=0, max_iter=20, reg_covar=0, **given).fit(
        DATA
    )
    assert fit.n_iter == 20
    np.testing.assert_allclose(fit.params["mu"], peer.means_, rtol=1e-9)


@pytest.mark.parametrize("model", EXACT)
def test_fast_paths_and_chunks_change_nothing(model, monkeypatch):
    start = fitted(model, max_iter=0, tol=0).params
    fast = fitted(model, init=start, max_iter=5, tol=0)
    monkeypatch.setattr(natural_form, "_LARGEST_TERM", 0)
    monkeypatch.setattr(enumeration, "PLAIN_ENTRIES", 500)
    monkeypatch.setattr(linear_gaussian, "_CHUNK_ENTRIES", 200)
    monkeypatch.setattr(linear_gaussian.LinearGaussian, "condense", lambda self, data: data)
    plain = fitted(model, init=start, max_iter=5, tol=0)
    for name, value in plain.params.items():
        np.testing.assert_allclose(fast.params[name], value, rtol=1e-9, atol=1e-12)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("states", [3, 5, 6])
@pytest.mark.parametrize("spacing", [0.5, 20])
def test_many_points_give_the_steps_of_scikit_learn(states, spacing):
    rng = np.random.default_rng(1)
    means = spacing * rng.normal(size=(states, 3))
    data = means[rng.integers(states, size=15_000)] + rng.normal(size=(15_000, 3))
    start = {"lam": np.full(states, 1 / states), "mu": means, "sigma2": np.ones((states, 3))}
    fit = sl.models.gmm().fit(data, init=start, max_iter=3, tol=0)
    peer = GaussianMixture(states, covariance_type="diag", tol=0, max_iter=3, reg_covar=0)
    peer.set_params(weights_init=start["lam"], means_init=means, precisions_init=start["sigma2"])
    peer.set_params(init_params="random_from_data").fit(data)
    assert fit.log_likelihood == pytest.approx(peer.score(data), rel=1e-12)
    np.testing.assert_allclose(fit.params["sigma2"], peer.covariances_, rtol=1e-10)


@pytest.mark.parametrize("offset", [0.0, 0.9, 1.1, 1e3])
def test_condensed_data_has_the_likelihood_of_the_data(offset):
    data = ((DATA - DATA.mean(0)) / DATA.std(0) + offset) * [1e-3, 1, 1, 1e3]
    W = sl.param("W", (4, 1))
    mean = W @ sl.latent("z", sl.Normal(0, var=1), shape=1) + sl.param("mu", 4)
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("psi", 4, domain="positive"))))
    fit = net.fit(data, max_iter=3, tol=0, rng=0)
    W, scale = fit.params["W"], data.std(0)
    cov = (W @ W.T + np.diag(fit.params["psi"])) / np.outer(scale, scale)
    wanted = stats.multivariate_normal(fit.params["mu"] / scale, cov).logpdf(data / scale).mean()
    assert fit.log_likelihood == pytest.approx(wanted - np.log(scale).sum(), rel=1e-11)


@pytest.mark.parametrize("covariance", ["diag", "full"])
@pytest.mark.parametrize("distance", [1e2, 1e4, 1e6])
def test_clusters_far_from_the_centre_of_the_data(covariance, distance):
    near, far = DATA[:200, :2], DATA[200:, :2] + distance
    fit = fitted(f"gmm_{covariance}", np.vstack([near, far]))
    wanted = 0
    for part in (near, far):
        cov = np.cov(part.T, bias=True) if covariance == "full" else part.var(0)
        wanted += np.sum(
            stats.multivariate_normal(part.mean(0), cov).logpdf(part) + np.log(len(part) / 300)
        )
    assert fit.converged and fit.log_likelihood == pytest.approx(wanted / 300, abs=1e-9)


def test_the_posterior_of_ppca():
    fit = fitted("ppca")
    W, mu, sigma2 = (fit.params[name] for name in ("W", "mu", "sigma2"))
    cov, found = np.linalg.inv(np.eye(2) + W.T @ W / sigma2), fit.posterior(DATA)["z"]
    np.testing.assert_allclose(found.mean, (DATA - mu) @ W @ cov / sigma2, atol=1e-10)
    np.testing.assert_allclose(found.cov, np.broadcast_to(cov, (300, 2, 2)), atol=1e-12)
    np.testing.assert_allclose(found.var[5], np.diag(cov))


def test_masked_entries_of_fixed_are_learned():
    weights = np.ma.masked_all((4, 2))
    weights[0, 1], weights[3, 0] = 0, 0.5
    fit = fitted("ppca", fixed={"W": weights})
    assert fit.converged and (fit.params["W"][0, 1], fit.params["W"][3, 0]) == (0, 0.5)

    def loss(x):
        W = np.where(weights.mask, x[:8].reshape(4, 2), weights.data)
        return (
            -stats.multivariate_normal(DATA.mean(0), W @ W.T + x[8] * np.eye(4)).logpdf(DATA).mean()
        )

    best = optimize.minimize(loss, np.append(fit.params["W"], fit.params["sigma2"]))
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-8)
    assert_monotone(fit)


def test_masked_simplex_and_covariance():
    lam, Sigma = np.ma.array([0.2, 0, 0], mask=[0, 1, 1]), np.ma.masked_all((4, 4))
    Sigma[0, 1] = Sigma[1, 0] = 0
    fit = MODELS["gmm_tied"]().fit(DATA, fixed={"lam": lam, "Sigma": Sigma}, rng=0)
    assert fit.converged and fit.params["lam"][0] == 0.2 and fit.params["Sigma"][0, 1] == 0
    assert fit.params["lam"].sum() == pytest.approx(1)
    assert_monotone(fit)


@pytest.mark.parametrize("shift", [0, 1e4])
def test_numeric_m_steps_reach_the_maximum_likelihood(shift):
    data = 30 * stats.t(3).rvs(400, random_state=0) + shift
    df, scale = sl.param("df", domain="positive"), sl.param("scale", domain="positive")
    fit = sl.Network(sl.observed("y", sl.StudentT(df, sl.param("loc"), scale))).fit(data)
    wanted = stats.t.fit(data, 3, loc=shift, scale=30)
    assert fit.converged and fit.log_likelihood >= stats.t(*wanted).logpdf(data).mean() - 1e-12
    assert [fit.params[name] for name in ("df", "loc", "scale")] == pytest.approx(wanted, 1e-3)


def test_a_point_at_the_cusp_of_a_density():
    scale, power = (sl.param(name, domain="positive") for name in ("scale", "power"))
    net = sl.Network(sl.observed("y", sl.GeneralizedNormal(0, scale, power)))
    fit = net.fit([0, 1, -4, 9], fixed={"power": 0.5})
    assert fit.params["scale"] == pytest.approx((0.5 * 1.5) ** 2)


@pytest.mark.parametrize("unit", [1e-7, 1e7])
def test_a_power_of_the_data_that_no_float_holds(unit):
    data = stats.weibull_min.rvs(60, size=50, random_state=0)
    scale, power = (sl.param(name, domain="positive") for name in ("scale", "power"))
    net = sl.Network(sl.observed("y", sl.Weibull(power, scale)))
    best = net.fit(data).params
    assert net.fit(data * unit).params["scale"] / unit == pytest.approx(best["scale"])
    audit = net.audit(data * unit, {**best, "scale": unit})
    assert audit.updates["scale"] / unit == pytest.approx(best["scale"])


def test_a_covariance_with_a_factor():
    cov = 2 * sl.param("S", (4, 4), "spd")
    fit = sl.Network(sl.observed("y", sl.MultivariateNormal(sl.param("m", 4), cov))).fit(DATA)
    np.testing.assert_allclose(fit.params["S"], np.cov(DATA.T, bias=True) / 2)


@pytest.mark.filterwarnings("ignore:.*no finite maximum")
@pytest.mark.parametrize("variance", [sl.param("s", domain="unit"), sl.sigmoid(sl.param("s"))])
def test_the_limit_does_not_hold_at_the_edge_of_a_range(variance):
    net = sl.Network(sl.observed("y", sl.Normal(0, var=variance)))
    assert net.fit([-0.5, 0.5]).limit_holds is True
    fit = net.fit([-3.0, 3.0])
    assert fit.Q - fit.Q_bar == pytest.approx(-4)
    assert fit.limit_holds is False and "edge of its range" in " ".join(repr(fit).split())


def test_a_loose_tolerance_is_no_edge():
    assert fitted("ppca", tol=0.1).limit_holds is True


def test_options_of_the_wrong_kind():
    with pytest.raises(sl.SymlimitsError, match="tol"):
        fitted("ppca", tol=[])
    with pytest.raises(sl.SymlimitsError, match="one matplotlib Axes"):
        fitted("ppca").plot(ax=np.empty(2, object))
    with pytest.raises(sl.SymlimitsError, match="backend"):
        sl.to_source(MODELS["ppca"]().limit(), backend=["jax"])


def test_an_unbounded_likelihood_names_the_variance():
    with pytest.warns(sl.ConvergenceWarning, match="sigma2 reached the variance floor") as caught:
        fit = sl.models.ppca().fit([[t, 2 * t, 0] for t in (1, 2, 3, 5)], dims={"H": 1})
    assert np.isfinite(fit.log_likelihood) and caught[0].filename == __file__


@pytest.mark.parametrize("model", [*EXACT, "gmm_tied", "gmm_spherical"])
@pytest.mark.parametrize(
    "data",
    [np.ones((5, 3)), DATA[:1], DATA[:2], np.hstack([DATA[:40], DATA[:40, :1], np.zeros((40, 1))])],
    ids=["constant", "one point", "two points", "dependent columns"],
)
def test_degenerate_data_gives_numbers_and_a_warning(model, data):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit = fitted(model, data, max_iter=200)
    assert all(
        np.isfinite(x).all() for x in (fit.Q, fit.Q_bar, fit.free_energy, *fit.params.values())
    )
    assert all(warning.category is sl.ConvergenceWarning for warning in caught)
    shared_noise = model in ("ppca", "bsc", "gmm_spherical") and len(data) > 5
    assert shared_noise or any("igma" in str(warning.message) for warning in caught)
    assert_monotone(fit)


def test_an_empty_component_is_named_and_keeps_its_parameters():
    with pytest.warns(sl.ConvergenceWarning, match="State 1 of node 'z' is empty"):
        fit = fitted("gmm_diag", init={"mu": [[0] * 4, [1e4] * 4], "sigma2": 1})
    assert fit.params["mu"][1, 0] == 1e4 and fit.params["lam"].tolist() == [1, 0]
    assert fit.log_likelihood == pytest.approx(
        stats.norm(DATA.mean(0), DATA.std(0)).logpdf(DATA).sum(1).mean()
    )


def test_stopping_short_warns():
    with pytest.warns(sl.ConvergenceWarning, match="after 2 iterations.*still moves"):
        assert not fitted("gmm_diag", max_iter=2).converged


def test_an_interrupt_keeps_the_fit_so_far(monkeypatch):
    wanted, e_step, calls = fitted("gmm_diag", max_iter=3, tol=0), Problem.e_step, iter(range(4))

    def interrupted(*arguments):
        if next(calls, None) is None:
            raise KeyboardInterrupt
        return e_step(*arguments)

    monkeypatch.setattr(Problem, "e_step", interrupted)
    with pytest.warns(sl.ConvergenceWarning, match="interrupted"):
        fit = fitted("gmm_diag", n_init=5)
    assert (fit.n_iter, fit.converged, fit.log_likelihood) == (3, False, wanted.log_likelihood)


def test_progress_and_plot(capsys):
    fit = fitted("gmm_diag", progress=True)
    assert "it/s" in capsys.readouterr().err
    names = ("Q", "Q_bar", "Q_stationary", "free_energy")
    for line, name in zip(fit.plot().lines, names, strict=True):
        np.testing.assert_array_equal(line.get_ydata(), fit.history[name])


def test_a_network_without_a_fast_engine_fits_by_the_derived_step():
    rate = sl.latent("rate", sl.Gamma(2, rate=sl.param("b", domain="positive")))
    fit = sl.Network(sl.observed("y", sl.Poisson(rate))).fit(y := [1, 2, 3])
    assert fit.params["b"] == pytest.approx(1)
    assert fit.log_likelihood == pytest.approx(stats.nbinom(2, 0.5).logpmf(y).mean())
