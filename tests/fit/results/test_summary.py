import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from statsmodels.tools.numdiff import approx_hess

import symlimits as sl
from tests.support import reference

P, D, K, T = sl.param, *sl.dims("D K T")
RNG = np.random.default_rng(0)
FACTORS = RNG.normal(size=(300, 2)) @ RNG.normal(size=(2, 7)) + RNG.normal(size=(300, 7))
X = sl.input("x", D)
LINE = sl.Network(sl.observed("y", sl.Normal(P("w", D) @ X, var=P("s", domain="positive"))))


def summarised(net, data, **options):
    return net.fit(data, rng=0, **options).summary(data)


def text(shown):
    return " ".join(str(shown).split())


def test_airquality_with_its_missing_values():
    wanted, frame = reference("airquality")
    net = sl.Network(sl.observed("y", sl.MultivariateNormal(P("m", D), P("S", (D, D), "spd"))))
    fit = net.fit(frame)
    summary = fit.summary(frame)
    assert summary.n_params == 14 and summary.unidentified == []
    assert summary.total_log_likelihood == pytest.approx(wanted["loglik"])
    table = summary.to_frame()
    for name, error in wanted["se"].items():
        entry = "S[{1}, {0}]".format(*name.split("~~")) if "~~" in name else f"m[{name[:-2]}]"
        assert_allclose(table.loc[entry], [wanted["estimates"][name], error], rtol=1e-5)
    assert "m[Wind] 9.95752 0.2839" in text(summary) and "Wind: 9.9575" in text(fit)


def test_holzinger_with_fixed_loadings():
    wanted, frame = reference("holzinger")
    z = sl.latent("z", sl.MultivariateNormal(0, P("Phi", (3, 3), "spd")))
    noise = P("psi", 9, "positive")
    net = sl.Network(sl.observed("y", sl.Normal(P("W", (9, 3)) @ z + P("m", 9), var=noise)))
    pattern = np.kron(np.eye(3), [[1], [2], [2]])
    summary = summarised(net, frame, fixed={"W": np.ma.masked_equal(pattern, 2)})
    errors, theirs = summary.standard_errors, list(wanted["se_observed"].values())
    ours = [*errors["W"].sum(1), *errors["psi"], *np.diag(errors["Phi"])]
    assert_allclose([*ours, *errors["Phi"][np.triu_indices(3, 1)], *errors["m"]], theirs[:33], 1e-4)
    assert not errors["W"][pattern < 2].any() and "W[x1, 0] 1 fixed" in text(summary)
    assert_allclose(
        [summary.n_params, summary.aic, summary.bic],
        [wanted["fit"][n] for n in ("npar", "aic", "bic")],
    )


def test_old_faithful():
    wanted, frame = reference("faithful")
    fit = sl.models.gmm(covariance="full").fit(frame, dims={"K": 2}, rng=0)
    summary = fit.summary(frame)
    assert summary.n_params == 11 and summary.bic == pytest.approx(wanted["VVV2"]["BIC"])

    def log_likelihood(x):
        parts = zip([x[0], 1 - x[0]], x[1:5].reshape(2, 2), x[5:].reshape(2, 3), strict=True)
        densities = (
            w * stats.multivariate_normal.pdf(frame, m, [c[:2], c[1:]]) for w, m, c in parts
        )
        return np.log(sum(densities)).sum()

    def flat(p):
        return np.r_[p["lam"][0], p["mu"].ravel(), p["Sigma"].reshape(2, 4)[:, [0, 1, 3]].ravel()]

    covariance = np.linalg.inv(-approx_hess(flat(fit.params), log_likelihood))
    assert_allclose(flat(summary.standard_errors), np.sqrt(np.diag(covariance)), rtol=1e-3)
    with pytest.warns(sl.ConvergenceWarning, match="not at a maximum for this data"):
        fit.summary(frame[:100])


@pytest.mark.parametrize("unit", [1, 1e-6])
def test_factor_analysis_counts_no_rotations(unit):
    summary = summarised(sl.models.factor_analysis(), unit * FACTORS, dims={"H": 2})
    assert summary.n_params == 7 * 4 - 1 and summary.unidentified == ["W"]
    errors = summary.standard_errors
    assert np.isnan(errors["W"]).all() and np.isfinite(errors["sigma2"]).all()
    assert_allclose(errors["mu"], unit * FACTORS.std(0) / np.sqrt(300), rtol=1e-5)
    assert "Not identified: W." in text(summary)


@pytest.mark.parametrize(("scale", "shift"), [(1e-8, 0), (1e8, 0), (1, 1e5)])
def test_inputs_that_are_nearly_dependent_stay_identified(scale, shift):
    x, y = FACTORS[:, 0], FACTORS[:, 1]
    design = np.c_[scale * (x + shift), np.ones(300)]
    slope, intercept = np.polyfit(x, y, 1)
    variance = np.var(y - slope * x)
    params = {"w": [slope / scale, intercept - slope * shift], "s": variance}
    summary = summarised(LINE, {"x": design, "y": y}, init=params)
    wanted = np.sqrt(variance / 300 / x.var() * np.array([scale**-2, np.mean((x + shift) ** 2)]))
    assert summary.n_params == 3
    assert_allclose(summary.standard_errors["w"], wanted, rtol=1e-4)


def test_a_poisson_trend_in_raw_years():
    wanted, frame = reference("earthquakes_trend")
    net = sl.Network(sl.observed("y", sl.Poisson(sl.exp(P("w", D) @ X))))
    data = {"x": np.vander(frame["year"], 3, increasing=True), "y": frame["count"]}
    summary = summarised(net, data, init={"w": list(wanted["estimates"].values())})
    assert_allclose(summary.standard_errors["w"], list(wanted["se"].values()), rtol=1e-4)


@pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")
def test_dependent_inputs_cost_only_their_own_errors():
    group, x, y = 1.0 * (FACTORS[:, 2] > 0), FACTORS[:, 0], FACTORS[:, 1]
    design = np.c_[x, group, 1 - group, np.ones(300)]
    full, reduced = (summarised(LINE, {"x": design[:, :n], "y": y}) for n in (4, 3))
    assert full.n_params == reduced.n_params == 4 and full.unidentified == ["w"]
    assert_allclose(full.standard_errors["w"], [reduced.standard_errors["w"][0], *[np.nan] * 3])


def test_a_chain_counts_its_steps_and_its_probabilities_at_zero():
    wanted, frame = reference("earthquakes3")
    A = P("A", (K, K), "simplex")
    z = sl.chain("z", sl.Categorical(P("start", K, "simplex")), lambda p: sl.Categorical(A[p]), T)
    net = sl.Network(sl.observed("y", sl.Poisson(P("rate", K, "positive")[z])))
    fit = net.fit(frame["count"], init=wanted["estimates"])
    summary = fit.summary(frame["count"])
    assert_allclose([summary.aic, summary.bic], [wanted["AIC"], wanted["BIC"]])
    assert np.isnan(summary.standard_errors["start"]).all() and summary.unidentified == []
    assert np.argwhere(np.isnan(summary.standard_errors["A"])).tolist() == [[2, 0]]
    assert "".join(map(str, fit.most_likely(frame["count"])["z"])) == wanted["viterbi"]


def test_the_titanic_from_labels_and_frequencies(tmp_path):
    wanted, frame = reference("titanic")
    z = sl.latent("z", sl.Categorical(P("lam", 2, "simplex")))
    sizes = frame.drop(columns="Freq").nunique().items()
    net = sl.Network(
        [sl.observed(n, sl.Categorical(P(f"p{n}", (2, k), "simplex")[z])) for n, k in sizes]
    )
    start = {"pSex": [[0.8, 0.2], [0.1, 0.9]], "pSurvived": [[0.3, 0.7], [0.8, 0.2]]}
    net.fit(frame, weights=frame["Freq"], init=start, rng=0).save(tmp_path / "fit")
    summary = sl.load(tmp_path / "fit").summary(frame, weights=frame["Freq"])
    assert summary.n_params == wanted["df"] and summary.bic == pytest.approx(wanted["BIC"])
    assert "pClass[0, Crew]" in summary.to_frame().index


def test_a_variance_whose_best_is_zero_counts_but_has_no_error():
    z = sl.latent("z", sl.Normal(P("m"), var=P("s", domain="positive")))
    y = 0.5 * FACTORS[:, 0] / FACTORS[:, 0].std()
    summary = summarised(sl.Network(sl.observed("y", sl.Normal(z, var=1))), y, fixed={"m": 0})
    assert summary.n_params == 1 and summary.unidentified == []
    assert np.isnan(summary.standard_errors["s"]) and summary.standard_errors["m"] == 0


@pytest.mark.parametrize("count", [100, 101])
def test_a_kink_has_no_curvature(count):
    net = sl.Network(sl.observed("y", sl.Laplace(P("m"), P("b", domain="positive"))))
    fit = net.fit(FACTORS[:count, 0])
    summary = fit.summary(FACTORS[:count, 0])
    assert summary.n_params == 2 and np.isnan(summary.standard_errors["m"])
    assert summary.standard_errors["b"] == pytest.approx(fit.params["b"] / np.sqrt(count))
    assert "kinks in m" in text(summary)


def test_an_approximate_posterior_is_named():
    net, options = sl.models.ppca(), {"dims": {"H": 2}}
    exact, bound = (summarised(net, FACTORS, posterior=p, **options) for p in ("exact", "gaussian"))
    assert bound.n_params == exact.n_params == 21
    assert_allclose(bound.standard_errors["mu"], exact.standard_errors["mu"], rtol=1e-3)
    assert "rests on the lower bound" in text(bound) and "bound" not in text(exact)


def test_item_response():
    wanted, frame = reference("lsat")
    logits = P("intercept", D) + P("slope", D) * sl.latent("z", sl.Normal(0, var=1))
    counts = frame.value_counts().reset_index()
    data, weights = counts.drop(columns="count"), counts["count"]
    fit = sl.Network(sl.observed("y", sl.Bernoulli(logits=logits))).fit(
        data, weights=weights, init=wanted["estimates"]
    )
    summary = fit.summary(data, weights=weights)
    for name, errors in wanted["se"].items():
        assert_allclose(summary.standard_errors[name], errors, rtol=1e-4)


def test_tobit():
    wanted, frame = reference("tobin")
    y, x = frame["durable"].to_numpy(), np.c_[np.ones(20), frame[["age", "quant"]]]
    data = {"x": x, "y": sl.interval(np.where(y > 0, y, -np.inf), y)}
    fit = LINE.fit(data, rng=0)
    errors, s = fit.summary(data).standard_errors, fit.params["s"]
    assert_allclose([*errors["w"], errors["s"] / (2 * s)], list(wanted["se"].values()), rtol=1e-4)
    mean, found = x @ fit.params["w"], fit.predict(data)["y"]
    below = stats.truncnorm(-np.inf, -mean / np.sqrt(s), mean, np.sqrt(s))
    assert_allclose(
        [found.mean, found.var], np.where(y > 0, [y, 0 * y], [below.mean(), below.var()])
    )


def test_a_prior_takes_the_names_of_what_it_is_the_prior_of():
    table = pytest.importorskip("pandas").DataFrame([[3, 1], [0, 2]], columns=["cat", "dog"])
    fit = sl.models.lda().fit(sl.counts(table), dims={"K": 2}, max_iter=0, tol=0, rng=0)
    assert "cat: " in next(line for line in repr(fit).splitlines() if line.startswith("eta"))


def test_data_far_from_the_origin():
    _, frame = reference("faithful")
    net = sl.models.gmm(covariance="full")
    near, far = (summarised(net, frame + shift, dims={"K": 2}) for shift in (0, 1e8))
    assert far.n_params == 11 and "not at a maximum" not in str(far)
    errors = (own.standard_errors["mu"][own._params["mu"][:, 0].argsort()] for own in (far, near))
    assert_allclose(*errors, rtol=1e-3)


def test_a_linear_dynamical_system_counts_no_change_of_coordinates():
    net, sizes = sl.models.lds(), {"T": 6}
    truth = {"r": [2], "V": [[1]], "A": [[0.6]], "a": 0, "Sigma": [[1]], "C": [[2], [1]], "c": 0}
    data = net.sample(150, truth := {**truth, "Lambda": np.eye(2)}, dims=sizes, rng=0)["y"]
    summary = summarised(net, data, init=truth)
    assert summary.n_params == 12 - 2  # the scale and the shift of the state
    assert set(net.params) - set(summary.unidentified) == {"A", "Lambda"}
