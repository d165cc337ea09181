"""Maxima at the edge of a domain are reached and named, and so are those at infinity."""

import numpy as np
import pytest
from scipy import optimize, stats

import symlimits as sl
from tests.fit.declared import (
    D,
    H,
    J,
    K,
    M,
    P,
    T,
    converged,
    crossed_effect,
    fitted,
    level_of,
    noisy,
    observing,
    positive,
    random_slopes,
    with_intercept,
)
from tests.support import assert_monotone, reference

METHODS = pytest.mark.parametrize("method", ["em", "gradient"])


def assert_at_an_ordinary_edge(fit, said, name):
    assert fit.converged and fit.n_iter < 300, said
    assert said.startswith(name) and "floor" in said and "without bound" not in said
    assert fit.limit_holds is False and fit.Q_stationary is None
    assert_monotone(fit)


def alike_groups():
    """Their means differ less than chance would have them."""
    y = np.random.default_rng(0).normal(size=(30, 4))
    return 5 + y - 0.5 * y.mean(1, keepdims=True)


INTERCEPTS = {
    "centred": lambda: sl.latent("u", sl.Normal(P("m"), var=positive("v"))),
    "added": lambda: P("m") + sl.latent("u", sl.Normal(0, var=positive("v"))),
    "by its std": lambda: P("m") + sl.latent("u", sl.Normal(0, std=positive("v"))),
    "by its logarithm": lambda: P("m") + sl.latent("u", sl.Normal(0, var=sl.exp(P("v")))),
}


@METHODS
@pytest.mark.parametrize("form", INTERCEPTS)
def test_a_random_intercept_without_variance(form, method):
    y = alike_groups()
    fit, said = fitted(noisy(INTERCEPTS[form](), repeat=M), y, method=method)
    assert_at_an_ordinary_edge(fit, said, "v")
    best = stats.norm(y.mean(), y.std()).logpdf(y).sum(1).mean()
    assert fit.log_likelihood == pytest.approx(best, abs=1e-8)
    errors = fit.summary(y).standard_errors
    wanted = y.std() / np.sqrt(120), y.var() * np.sqrt(2 / 120)
    assert (errors["m"], errors["s"]) == pytest.approx(wanted, 0.01) and np.isnan(errors["v"])


def test_a_crossed_effect_without_variance():
    rng, y = np.random.default_rng(1), alike_groups()
    y = y + rng.normal(size=4)
    a, b = np.indices(y.shape).reshape(2, -1)
    data = {"a": a, "b": b, "y": y.ravel()}
    net = noisy(P("m") + crossed_effect("a", K) + crossed_effect("b", J))
    fit, said = fitted(net, data, dims={"K": 30, "J": 4})
    assert_at_an_ordinary_edge(fit, said, "v_a")
    without = converged(
        noisy(P("m") + crossed_effect("b", J)), {"b": b, "y": y.ravel()}, dims={"J": 4}
    )
    assert fit.log_likelihood == pytest.approx(without.log_likelihood, abs=1e-8)
    errors = (
        fit.summary(data).standard_errors,
        without.summary({"b": b, "y": y.ravel()}).standard_errors,
    )
    assert errors[0]["v_b"] == pytest.approx(errors[1]["v_b"], 0.01)


@pytest.mark.parametrize("posterior", ["auto", "gaussian"])
def test_a_logistic_intercept_without_variance(posterior):
    y = np.tile([[1, 0, 0, 1, 0], [0, 1, 0, 0, 0]], (10, 1))
    net = observing(sl.Bernoulli(logits=INTERCEPTS["centred"]()), repeat=M)
    fit, said = fitted(net, y, posterior=posterior)
    assert_at_an_ordinary_edge(fit, said, "v")
    assert fit.params["m"] == pytest.approx(np.log(3 / 7), abs=1e-3)


@METHODS
@pytest.mark.parametrize(("seed", "origin"), [(1, 0), (1, 50), (1, 2000), (1, 2020)])
def test_a_singular_covariance_of_slopes(seed, origin, method):
    rng, x = np.random.default_rng(seed), with_intercept(np.arange(-2, 3))
    y = x @ [3, 0.5] + rng.normal(size=(20, 1)) + rng.normal(size=(20, 5))

    def loss(p):
        root = x @ [[p[2], 0], [p[3], p[4]]]
        cov = root @ root.T + np.exp(p[5]) * np.eye(5)
        return -stats.multivariate_normal(x @ p[:2], cov).logpdf(y).mean()

    best = optimize.minimize(loss, [3, 0.5, 1, 0.1, 0.1, 0], tol=1e-9)
    assert abs(best.x[4]) < 1e-4
    data = {"x": np.tile(x + [0, origin], (20, 1, 1)), "y": y}
    fit, said = fitted(random_slopes(), data, method=method)
    assert_at_an_ordinary_edge(fit, said, "S")
    assert fit.log_likelihood == pytest.approx(-best.fun, abs=1e-6)
    S, s = fit.params["S"], fit.params["s"]
    design = data["x"][0]
    information = 20 * design.T @ np.linalg.solve(design @ S @ design.T + s * np.eye(5), design)
    wanted = np.sqrt(np.linalg.inv(information).diagonal())
    np.testing.assert_allclose(fit.summary(data).standard_errors["beta"], wanted, 0.02)


@METHODS
def test_gas_consumption_has_a_level_without_noise(method):
    found, gas = reference("ukgas")
    moves = np.zeros((5, 5))
    moves[:2, :2], moves[2, 2:], moves[3:, 2:4] = [[1, 1], [0, 1]], -1, np.eye(2)
    noise = [positive("level"), positive("slope"), positive("season"), 1e-10, 1e-10]
    x = sl.chain("x", sl.Normal(0, var=100), lambda x: sl.Normal(moves @ x, var=noise), T, shape=5)
    y = np.log(gas.y.to_numpy())
    fit, said = fitted(noisy(x[0] + x[2]), y, method=method)
    assert_at_an_ordinary_edge(fit, said, "level")
    assert fit.log_likelihood == pytest.approx(found["loglik"], abs=1e-2)
    assert 5e-4 < fit.summary(y).standard_errors["season"] < 2e-3


def test_pruned_columns_converge():
    W = sl.latent("W", sl.Normal(0, var=positive("a", H)), shape=(D, H), shared=True)
    rng = np.random.default_rng(1)
    truth = rng.normal(size=(8, 2))
    y = rng.normal(size=(200, 2)) @ truth.T + 0.5 * rng.normal(size=(200, 8))
    fit, said = fitted(noisy(W @ sl.latent("z", sl.Normal(0, var=1), shape=H)), y, dims={"H": 5})
    assert_at_an_ordinary_edge(fit, said, "a[")
    assert np.sum(fit.params["a"] > 1e-8) == 2


def test_a_heywood_case_is_no_collapse():
    cov = [[1, 0.8, 0.8], [0.8, 1, 0.5], [0.8, 0.5, 1]]
    y = np.random.default_rng(0).multivariate_normal(np.zeros(3), cov, 400)
    fit, said = fitted(sl.models.factor_analysis(), y, dims={"H": 1})
    assert_at_an_ordinary_edge(fit, said, "sigma2[0]")
    residuals = (np.polyfit(y[:, 0], column, 1, full=True)[1][0] / 400 for column in y.T[1:])
    best = -stats.norm(0, np.sqrt([y[:, 0].var(), *residuals])).entropy().sum()
    assert fit.log_likelihood == pytest.approx(best, abs=1e-7)


@METHODS
@pytest.mark.parametrize("tiny", [1e-9, 1e-30])
def test_a_covariance_that_starts_singular_opens_up(tiny, method):
    rng, x = np.random.default_rng(2), np.tile(with_intercept(np.arange(-2, 3)), (40, 1, 1))
    data = {"x": x, "y": (x * rng.normal(size=(40, 1, 2))).sum(-1) + rng.normal(size=(40, 5))}
    start = {"beta": [1, 1], "S": np.diag([1, tiny]), "s": 1}
    fit = converged(random_slopes(), data, init=start, method=method)
    assert fit.log_likelihood == pytest.approx(converged(random_slopes(), data).log_likelihood)


def test_an_edge_has_no_stationary_value():
    y = 0.3 * np.random.default_rng(0).normal(size=50)
    net = observing(sl.Normal(0, var=positive("t") + 1))
    assert converged(net, y).Q_stationary is None
    inside = converged(net, 10 * y)
    assert inside.Q_stationary == pytest.approx(inside.Q)


@pytest.mark.parametrize("outlier", [999_999_999, -1e30])
def test_an_outlier_does_not_lift_the_floor(outlier):
    y = np.append(np.random.default_rng(0).standard_t(3, 500), outlier)
    fit = converged(observing(sl.StudentT(3, P("m"), positive("s"))), y)
    assert fit.params["s"] == pytest.approx(0.9215, abs=1e-3)


def test_positive_weights_slide_along_a_deficient_design():
    rng = np.random.default_rng(0)
    a, b = rng.integers(2, size=(2, 200))
    x, y = np.c_[a, 1 - a, b, 1 - b], rng.poisson(30 * (1 - a) / (1 - a).mean() + 1)
    w = np.ones(4)
    for _ in range(20_000):
        w *= x.T @ (y / (x @ w)) / x.sum(0)
    fit = converged(observing(sl.Poisson(sl.input("x", 4) @ positive("w", 4))), {"x": x, "y": y})
    assert fit.log_likelihood == pytest.approx(stats.poisson(x @ w).logpmf(y).mean(), abs=1e-7)


def test_a_word_that_never_occurs():
    rates = 3 * np.kron(np.eye(2), np.ones((15, 4))) + 0.3
    table = np.c_[np.random.default_rng(0).poisson(rates), np.zeros(30, int)]
    fit = converged(sl.models.lda(), sl.counts(table), dims={"K": 2})
    assert fit.shared["topics"].mean[:, -1].max() < 1e-6


@pytest.mark.parametrize(
    ("family", "last"),
    [
        (lambda b: sl.Poisson(sl.exp(b)), 0),
        (lambda b: sl.Bernoulli(logits=b), 0),
        (lambda b: sl.Bernoulli(logits=b), 1),
    ],
)
def test_a_closed_form_at_infinity(family, last):
    data = {"g": list("aaaabbbb"), "y": [1, 0, 1, 1, *[last] * 4]}
    fit, said = fitted(observing(family(P("b", J)[level_of("g", J)])), data)
    assert not fit.converged and "infinity in b[1]." in said
    np.testing.assert_allclose(fit.predict({"g": ["a", "b"]})["y"].mean, [0.75, last], atol=1e-6)


def gamma_mixed(name):
    return sl.latent("u", sl.Gamma(positive(name), rate=positive(name)))


RNG = np.random.default_rng(0)
TIMES, EVEN = np.array([3.0, 8, 8, 15, 40]), RNG.binomial(8, 0.5, 80)
INPUT = RNG.normal(size=(15, 4))
IS_LATE = np.median(TIMES) < TIMES
AT_INFINITY = {
    "all censored": (sl.Weibull(positive("k"), positive("s")), sl.interval(TIMES, np.inf), "s"),
    "all below": (sl.Normal(P("m"), var=1), sl.interval(-np.inf, TIMES), "m"),
    "one-sided intervals that contradict each other": (
        sl.Logistic(P("m"), positive("s")),
        sl.interval(np.where(IS_LATE, TIMES, -np.inf), np.where(IS_LATE, np.inf, TIMES)),
        "s",
    ),
    "no overdispersion": (sl.Poisson(positive("m") * gamma_mixed("k")), EVEN, "k"),
    "a ridge": (
        sl.Poisson(sl.latent("u", sl.Gamma(positive("k"), rate=positive("r")))),
        EVEN,
        "k",  # and r too, unless k has come near its ceiling before the ridge was seen
    ),
    "light tails": (
        sl.Normal(P("m"), var=positive("s") / gamma_mixed("nu")),
        RNG.random(80),
        "nu",
    ),
    "separation in groups": (
        sl.Bernoulli(logits=P("w") * sl.input("x", repeat=M) + sl.latent("u", sl.Normal(0, var=1))),
        {"x": INPUT, "y": INPUT > 0},
        "w",
    ),
}


@pytest.mark.parametrize("kind", AT_INFINITY)
def test_a_maximum_at_infinity_is_named(kind):
    distribution, data, names = AT_INFINITY[kind]
    fit, said = fitted(observing(distribution), data)
    assert not fit.converged and "no finite maximum" in said and fit.n_iter < 500
    assert set(names.split()) <= set(said.split("infinity in ")[1].split(".")[0].split())


def test_a_bound_names_a_unit_that_copies_a_bit():
    net, weights = sl.models.sigmoid_belief_net(), np.random.default_rng(0).normal(size=(12, 4))
    y = net.sample(500, {"a": 0, "B": 2 * weights, "c": -weights.sum(1)}, rng=1)["y"]
    fit, said = fitted(net, y, dims={"H": 4}, posterior="mean_field", tol=1e-4)
    assert np.abs(fit.params["B"]).max() > 30
    assert not fit.converged and "no finite maximum" in said


def test_a_large_but_finite_shape_is_no_alarm():
    y = np.random.default_rng(3).negative_binomial(40, 0.5, 3000)
    fit = converged(observing(AT_INFINITY["a ridge"][0]), y)

    def loss(k):
        return -stats.nbinom(k, k / (k + y.mean())).logpmf(y).mean()

    best = optimize.minimize_scalar(loss, bounds=(5, 500), options={"xatol": 1e-6})
    assert fit.params["k"] == pytest.approx(best.x, 1e-4)


@pytest.mark.parametrize("levels", [590, 700])
def test_an_intercept_beside_any_number_of_levels_is_not_identified(levels):
    data = {"y": np.random.default_rng(0).poisson(20, 4 * levels), "g": np.repeat(range(levels), 4)}
    net = observing(sl.Poisson(sl.exp(P("m") + P("a", J)[level_of("g", J)])))
    assert "does not identify a and m" in fitted(net, data, dims={"J": levels})[1]
    assert not fitted(net, data, dims={"J": levels}, fixed={"m": 0})[1]


@pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")
@pytest.mark.parametrize("form", ["plain", "exp", "inverse"])
def test_a_shape_that_grows_without_end_keeps_the_digits_of_the_likelihood(form):
    """Counts with less spread than a Poisson's, whose likelihood is then the least upper bound."""
    counts, own = np.random.default_rng(0).binomial(10, 0.4, 300), sl.param("r", (), "positive")
    shape = {"plain": own, "exp": sl.exp(sl.param("r")), "inverse": 1 / own}[form]
    frailty = sl.latent("z", sl.Gamma(shape, rate=shape))
    net = sl.Network(sl.observed("y", sl.Poisson(sl.param("m", (), "positive") * frailty)))
    best = stats.poisson(counts.mean()).logpmf(counts).mean()
    assert best - 1e-6 < net.fit(counts, rng=0).log_likelihood < best + 3e-8


SPIKES = {
    "Weibull": (sl.Weibull, 1, 300, [2, 50], [3, 299]),
    "log-normal": (lambda a, b: sl.LogNormal(a, log_var=b), 1, 3e4, [1, 10], [0.4, 0.1]),
    "beta": (sl.Beta, 50, 0.9, [3, 900], [50, 100]),
}


@pytest.mark.parametrize("kind", SPIKES)
def test_a_component_that_narrows_onto_one_point_has_not_converged(kind):
    family, shrink, outlier, a, b = SPIKES[kind]
    z = sl.latent("z", sl.Categorical(P("pi", 2, "simplex")))
    y = np.append(np.random.default_rng(0).gamma(3, 1, 60) / shrink, outlier)
    net = observing(family(positive("a", 2)[z], positive("b", 2)[z]))
    fit, said = fitted(net, y, init={"pi": [0.9, 0.1], "a": a, "b": b})
    assert not fit.converged and said
