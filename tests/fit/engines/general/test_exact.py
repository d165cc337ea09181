"""Exact posteriors by elimination and by quadrature, against scipy and established tools."""

import numpy as np
import pytest
import statsmodels.api as sm
import sympy as sp
from scipy import integrate, special, stats

import symlimits as sl
from tests.support import assert_monotone, reference

pytestmark = pytest.mark.filterwarnings("error")

D, H, K, M = sl.dims("D H K M")
P, RNG = sl.param, np.random.default_rng(0)
MU, W = RNG.normal(size=5), RNG.normal(size=(5, 2))
Y = MU + RNG.standard_t(3, (200, 1)) * RNG.normal(size=(200, 5))


def positive(name, shape=()):
    return sl.param(name, shape, "positive")


def observing(distribution, **options):
    return sl.Network(sl.observed("y", distribution, **options))


def gamma_scale():
    return sl.latent("u", sl.Gamma(positive("nu") / 2, rate=positive("nu") / 2))


def robust_ppca():
    u = gamma_scale()
    z = sl.latent("z", sl.Normal(0, var=1 / u), shape=H)
    return observing(sl.Normal(P("W", (D, H)) @ z + P("mu", D), var=positive("s") / u))


STUDENT = observing(sl.MultivariateNormal(P("mu", D), P("S", (D, D), "spd") / gamma_scale()))
ROBUST = robust_ppca()


def test_a_gamma_scale_mixture_is_the_multivariate_student_t():
    fit = STUDENT.fit(Y, rng=0)
    mu, shape, nu = (fit.params[name] for name in ("mu", "S", "nu"))
    assert (fit.engine, fit.converged) == ("elimination", True)
    assert fit.log_likelihood == pytest.approx(
        stats.multivariate_t(mu, shape, nu).logpdf(Y).mean(), abs=1e-10
    )
    distance = np.sum((Y - mu) * np.linalg.solve(shape, (Y - mu).T).T, 1)
    q, u = stats.gamma((nu + 5) / 2, scale=2 / (nu + distance)), fit.posterior(Y)["u"]
    assert (u.mean, u.var) == (pytest.approx(q.mean()), pytest.approx(q.var()))
    direct = observing(sl.MultivariateStudentT(positive("nu"), P("mu", D), P("S", (D, D), "spd")))
    assert direct.fit(Y, rng=0).log_likelihood == pytest.approx(fit.log_likelihood, abs=1e-8)


def test_missing_entries_of_a_student_t_vector_are_integrated_out_exactly():
    gappy = np.where(np.random.default_rng(1).random(Y.shape) < 0.2, np.nan, Y)[:60]
    fit = STUDENT.fit(gappy, max_iter=5, tol=0, rng=0)
    mu, shape, nu = (fit.params[name] for name in ("mu", "S", "nu"))
    rows = ((y[seen], mu[seen], shape[np.ix_(seen, seen)]) for y in gappy for seen in [y == y])
    expected = [stats.multivariate_t(m, s, nu).logpdf(y) for y, m, s in rows]
    assert fit.score(gappy, per_point=True) == pytest.approx(expected, abs=1e-9)
    assert_monotone(fit)


@pytest.mark.parametrize(("posterior", "engine"), [("auto", "elimination"), ("quadrature",) * 2])
def test_robust_ppca_has_the_likelihood_of_scipy(posterior, engine):
    data = Y[: 200 if posterior == "auto" else 10]
    fit = ROBUST.fit(data, dims={"H": 4}, posterior=posterior, max_iter=4, tol=0, rng=0)
    w, mu, s, nu = (fit.params[name] for name in ("W", "mu", "s", "nu"))
    expected = stats.multivariate_t(mu, w @ w.T + s * np.eye(5), nu).logpdf(data).mean()
    assert (fit.engine, fit.log_likelihood) == (engine, pytest.approx(expected, abs=1e-9))
    assert_monotone(fit)


def test_the_plain_moments_of_a_scale_mixture_follow_from_its_weighted_ones(monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr("symlimits.fit.problem.Estimate.ask")  # so they take no pass of their own
        fit = ROBUST.fit(Y, dims={"H": 2}, max_iter=2, tol=0, rng=0)
    u = fit.posterior(Y)["u"].mean
    found = [value for name, value in fit.statistics.items() if name.startswith("E_u_y_")]
    for wanted in (u @ Y / len(Y), u @ Y**2 / len(Y)):
        assert any(a.shape == wanted.shape and np.allclose(a, wanted, 1e-11, 0) for a in found)


def test_gamma_poisson_counts_are_negative_binomial():
    net = observing(sl.Poisson(sl.latent("r", sl.Gamma(positive("a", D), rate=positive("b", D)))))
    counts = stats.nbinom([2, 0.7], [0.3, 0.2]).rvs((150, 2), random_state=0)
    fit = net.fit(counts, rng=0)
    a, b = fit.params["a"], fit.params["b"]
    expected = stats.nbinom(a, b / (1 + b)).logpmf(counts).sum(1).mean()
    assert fit.converged and fit.log_likelihood == pytest.approx(expected, abs=1e-10)
    assert a / b == pytest.approx(counts.mean(0), 1e-6)
    # Q̄ needs the mean entropy of a Poisson variable under a gamma q, which has no closed form.
    rates = np.exp(np.linspace(-40, 5, 3000))
    logs = stats.poisson.logpmf(np.arange(300)[:, None], rates)
    weights = stats.gamma(a + counts[..., None, :], scale=1 / (b + 1)).pdf(rates[:, None])
    weights *= rates[:, None]
    noise = np.mean(-(np.exp(logs) * logs).sum(0) @ weights / weights.sum(1), 0).sum()
    assert fit.Q_bar == pytest.approx(-noise - stats.gamma(a, scale=1 / b).entropy().sum(), 1e-7)


def test_normal_wishart_latents_integrate_out_to_a_student_t():
    precision = sl.latent("L", sl.Wishart(9, P("V", (D, D), "spd")))
    mean = sl.latent("m", sl.MultivariateNormal(P("mu", D), precision=positive("k") * precision))
    net = observing(sl.MultivariateNormal(mean, precision=precision))
    fit = net.fit(Y, max_iter=2, tol=0, rng=0)
    V, mu, k = (fit.params[name] for name in ("V", "mu", "k"))
    expected = stats.multivariate_t(mu, np.linalg.inv(V) * (k + 1) / (5 * k), 5).logpdf(Y).mean()
    assert (fit.engine, fit.log_likelihood) == ("elimination", pytest.approx(expected, abs=1e-9))
    assert_monotone(fit)


def test_a_family_of_the_users_is_recognised_too():
    """No built-in family has the statistics x² and log x."""
    chi = sl.family(
        "Nakagami",
        lambda x, m, t: (
            sp.log(2) + m * sp.log(t) - sp.loggamma(m) + (2 * m - 1) * sp.log(x) - t * x**2
        ),
        "positive",
        {"m": "positive", "t": "positive"},
    )
    net = observing(sl.Normal(0, std=1 / sl.latent("z", chi(2, 2))))
    fit = net.fit(Y[:, 0])
    assert fit.engine == "elimination"
    assert fit.log_likelihood == pytest.approx(stats.t(4).logpdf(Y[:, 0]).mean(), abs=1e-10)


def test_item_response_reaches_the_reference():
    found, frame = reference("lsat")
    z = sl.latent("z", sl.Normal(0, var=1))
    fit = observing(sl.Bernoulli(logits=P("a", D) + P("b", D) * z)).fit(frame, rng=0)
    assert (fit.engine, fit.converged) == ("quadrature", True)
    assert fit.log_likelihood == pytest.approx(found["loglik"] / len(frame), abs=1e-8)
    assert np.abs(fit.params["b"]) == pytest.approx(found["estimates"]["slope"], abs=1e-4)


def regression(family, spread):
    return observing(family(P("w", D) @ sl.input("x", D), spread))


def test_tobit_reaches_the_reference():
    found, frame = reference("tobin")
    y, x = frame["durable"].to_numpy(), sm.add_constant(frame[["age", "quant"]].to_numpy())
    net = regression(lambda mean, s: sl.Normal(mean, std=s), positive("s"))
    fit = net.fit({"x": x, "y": sl.interval(np.where(y > 0, y, -np.inf), y)}, rng=0)
    assert fit.converged and fit.log_likelihood == pytest.approx(found["loglik"] / 20, abs=1e-8)
    assert [*fit.params["w"], fit.params["s"]] == pytest.approx(
        [*found["estimates"].values()], 1e-4
    )
    assert fit.limit_holds and abs(fit.Q - fit.Q_bar) < 1e-6


def test_a_normal_with_intervals_is_probit_regression():
    rng = np.random.default_rng(2)
    x = sm.add_constant(rng.normal(size=(300, 2)))
    up = x @ [0.3, 1.0, -0.7] + rng.normal(size=300) > 0
    ends = sl.interval(np.where(up, 0, -np.inf), np.where(up, np.inf, 0))
    fit = regression(lambda mean, v: sl.Normal(mean, var=v), 1).fit({"x": x, "y": ends}, rng=0)
    peer = sm.Probit(up, x).fit(disp=0, tol=1e-12)
    assert fit.log_likelihood == pytest.approx(peer.llf / 300, abs=1e-9)
    assert fit.params["w"] == pytest.approx(peer.params, abs=1e-5)


CENSORED = {
    "Laplace": (sl.Laplace(P("a"), positive("s")), stats.laplace(0.7, 1.3)),
    "Cauchy": (sl.Cauchy(P("a"), positive("s")), stats.cauchy(0.7, 1.3)),
    "Weibull": (sl.Weibull(positive("a"), positive("s")), stats.weibull_min(0.7, scale=1.3)),
    "Beta": (sl.Beta(positive("a"), positive("s")), stats.beta(0.7, 1.3)),
}


@pytest.mark.parametrize("name", CENSORED)
def test_intervals_have_the_mass_of_scipy(name):
    distribution, peer = CENSORED[name]
    low = np.array([-np.inf, 0.1, 0.5, 0.3, 0.2, 0.9, 0.4])
    high = np.array([0.4, 0.95, np.inf, 0.3, 0.2 + 1e-6, np.inf, 0.6])
    fit = observing(distribution).fit(sl.interval(low, high), fixed={"a": 0.7, "s": 1.3})
    expected = np.where(low == high, peer.pdf(low), peer.cdf(high) - peer.cdf(low))
    assert fit.score(sl.interval(low, high), per_point=True) == pytest.approx(
        np.log(expected), abs=1e-8
    )


def test_a_quadrature_is_split_at_each_kink():
    c = sl.latent("c", sl.Categorical(P("lam", K, "simplex")))
    z = sl.latent("z", sl.Laplace(P("m", K)[c], 1))
    params = {"lam": [0.3, 0.7], "m": [-1.0, 2.0], "w": MU}
    fit = observing(sl.Laplace(P("w", D) * z, 1)).fit(Y[:3], fixed=params)

    def joint(z, y):
        return stats.laplace.pdf(z, [-1, 2]) @ [0.3, 0.7] * stats.laplace.pdf(y, MU * z).prod()

    masses = [
        integrate.quad(joint, -60, 60, (y,), points=[-1, 2, *y / MU], epsabs=0)[0] for y in Y[:3]
    ]
    assert fit.log_likelihood == pytest.approx(np.log(masses).mean(), abs=1e-8)


def test_an_unbounded_count_is_summed_until_its_tail_is_negligible():
    total = sl.latent("n", sl.Poisson(positive("rate")))
    seen = np.array([[30, 41, 35], [0, 2, 1], [70, 66, 80]])
    fit = observing(sl.Binomial(total, P("p", (), "unit")), shape=3).fit(
        seen, fixed={"rate": 90, "p": 0.4}
    )
    n = np.arange(2000)[:, None]
    logs = stats.poisson.logpmf(n, 90) + stats.binom.logpmf(seen, n[..., None], 0.4).sum(2)
    assert fit.score(seen, per_point=True) == pytest.approx(special.logsumexp(logs, 0), abs=1e-9)
    assert list(fit.most_likely(seen)["n"]) == list(logs.argmax(0))


@pytest.mark.parametrize(("size", "error"), [(2, 1e-8), (3, 1e-6)])
def test_quadrature_in_several_dimensions_agrees_with_the_closed_form(size, error):
    params = {"W": np.random.default_rng(3).normal(size=(5, size)), "mu": MU, "sigma2": 0.01}
    exact, numeric = (
        sl.models.ppca().fit(Y[:10], fixed=params, posterior=kind)
        for kind in ("exact", "quadrature")
    )
    assert numeric.log_likelihood == pytest.approx(exact.log_likelihood, abs=error)
    assert numeric.posterior(Y[:10])["z"].cov == pytest.approx(
        exact.posterior(Y[:10])["z"].cov, abs=1e-6
    )


FAST_FORMS = {
    "enumeration": (sl.models.gmm, {"K": 3}),
    "binary_quadratic": (sl.models.binary_sparse_coding, {"H": 3}),
    "linear_gaussian": (sl.models.factor_analysis, {"H": 2}),
    "hidden_markov": (sl.models.hmm, {"K": 3}),
    "kalman": (sl.models.lds, {"H": 2}),
    "gaussian": (sl.models.sparse_coding, {"H": 2}),
    "gaussian_markov": (lambda: sl.models.lds(noise="laplace"), {"H": 2}),
}


@pytest.mark.parametrize("engine", FAST_FORMS)
def test_each_fast_form_gives_what_the_derived_step_does(engine):
    model, dims = FAST_FORMS[engine]
    net = model()
    data = [Y[:7], Y[7:8], Y[8:30]] if "T" in net.dims else Y[:30]
    start = net.fit(data, dims=dims, max_iter=0, tol=0, rng=0)
    fast, derived = (
        net.audit(data, start.params, fixed=net.params, posterior=kind)
        for kind in (engine, [["z"]])
    )
    assert derived.engine in ("elimination", "structured")
    assert derived.free_energy == pytest.approx(fast.free_energy, abs=1e-7)
    for name, value in fast.statistics.items():
        assert derived.statistics[name] == pytest.approx(
            value, abs=1e-4 if "gaussian" in engine[:8] else 1e-9
        )


def test_auto_says_what_error_its_coarser_grid_leaves(monkeypatch):
    monkeypatch.setattr("symlimits.fit.engines.general.states._IF_ROUGH", 1)
    z = sl.latent("z", sl.Normal(0, var=1), shape=3)
    net = observing(sl.Bernoulli(logits=P("W", (4, 3)) @ sl.tanh(z) + P("b", 4)))
    held = {"W": 8 * np.random.default_rng(0).normal(size=(4, 3))}
    data = net.sample(40, {**held, "b": 0}, rng=0)["y"]
    with pytest.warns(sl.ConvergenceWarning, match='Quadrature left an error.*posterior="exact"'):
        fit = net.fit(data, fixed=held, posterior="auto", max_iter=1, tol=0, rng=0)
    assert fit.engine == "quadrature"
    assert fit.log_likelihood == pytest.approx(fit.score(data), abs=0.02)
