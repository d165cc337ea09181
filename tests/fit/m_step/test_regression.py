"""`converged` means a maximum, whatever the scale and shift of the inputs."""

import warnings
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats

import symlimits as sl

pytestmark = pytest.mark.filterwarnings("error::symlimits.ConvergenceWarning")

DATA = Path(__file__).parents[2] / "data"
P = sl.param
S, B, X = P("s", domain="positive"), P("b"), sl.input("x", sl.dims("D"))
(D,) = X.shape
MEANS = {
    "plain": P("w", D) @ X,
    "offset": P("w", D) @ X + B,
    "positive": P("w", D, "positive") @ X + B,
    "exp": sl.exp(P("w", D)) @ X + B,
    "softplus": sl.softplus(P("w", D)) @ X + B,
    "blocks": sum(P(f"w{n}") * sl.input("x", 3)[n] for n in range(3)) + B,
}
NOISES = {
    "normal": lambda mean: sl.Normal(mean, var=S),
    "laplace": lambda mean: sl.Laplace(mean, S),
    "poisson": lambda mean: sl.Poisson(sl.exp(mean)),
    "bernoulli": lambda mean: sl.Bernoulli(logits=mean),
}


def observed(distribution):
    return sl.Network(sl.observed("y", distribution))


@cache
def regression(noise, mean="plain"):
    return observed(NOISES[noise](MEANS[mean]))


def drawn(noise, rng, weights=(0.5, 0.3, 0.4)):
    x = rng.normal(size=(150, 3)) @ [[1, 0.8, 0], [0, 0.6, 0.5], [0, 0, 1]]
    mean = x @ weights + 0.5
    draws = {
        "normal": rng.normal(mean),
        "laplace": rng.laplace(mean),
        "poisson": rng.poisson(np.exp(mean)),
        "bernoulli": 1.0 * (rng.logistic(mean) > 0),
    }
    return x, draws[noise]


def with_ones(x):
    return np.c_[x, np.ones(len(x))]


CASES = [(noise, "plain") for noise in NOISES] + [
    ("normal", "offset"),
    ("normal", "blocks"),
    ("normal", "softplus"),
    ("laplace", "positive"),
    ("poisson", "exp"),
    ("bernoulli", "positive"),
]


@pytest.mark.parametrize(("noise", "mean"), CASES)
def test_an_affine_map_of_the_inputs_leaves_the_maximum(noise, mean):
    rng = np.random.default_rng(0)
    x, y = drawn(noise, rng)
    best = regression(noise).fit({"x": with_ones(x), "y": y}, rng=0)
    assert best.params["w"].min() > 0
    for shifts in ([1e7, -1e7, 1e7], [0, 1e7, 1e3]):
        moved = (x + shifts) * 10.0 ** rng.permutation([-8, 8, 0])
        data = {"x": with_ones(moved) if mean == "plain" else moved, "y": y}
        fit = regression(noise, mean).fit(data, rng=rng)
        assert fit.converged and fit.log_likelihood == pytest.approx(best.log_likelihood, abs=1e-7)


@pytest.mark.parametrize("noise", ["normal", "poisson", "laplace"])
def test_many_separate_weights_fit_as_one_vector_does(noise):
    x, y = drawn(noise, rng := np.random.default_rng(0))
    data = {"x": np.c_[x, rng.normal(size=(len(x), 4))], "y": y}
    mean = sum(P(f"w{n}") * sl.input("x", 7)[n] for n in range(7)) + B
    fit, vector = observed(NOISES[noise](mean)).fit(data), regression(noise, "offset").fit(data)
    assert fit.converged and fit.log_likelihood == pytest.approx(vector.log_likelihood, abs=1e-10)


def test_a_trend_in_unix_time():
    i = np.arange(200.0)
    y = 0.1 * i + np.random.default_rng(0).normal(size=200)
    fit = regression("normal").fit({"x": with_ones(1.7e9 + i), "y": y})
    assert fit.params["s"] == pytest.approx(np.linalg.lstsq(with_ones(i), y)[1][0] / 200, 1e-7)


def test_trends_in_raw_years():
    year, count = pd.read_csv(DATA / "earthquakes.csv").to_numpy(float).T[-2:]
    for seed in range(5):
        fit = regression("poisson").fit({"x": np.vander(year, 3), "y": count}, rng=seed)
        assert fit.log_likelihood * len(year) == pytest.approx(-358.9263, abs=1e-4)
    fit = regression("normal").fit({"x": np.vander(year, 5), "y": count})
    squares = np.linalg.lstsq(np.vander((year - 1950) / 50, 5), count)[1][0]
    assert fit.params["s"] == pytest.approx(squares / len(year), 1e-7)


def test_a_nearly_perfect_fit_keeps_the_digits_of_its_variance():
    x, y = drawn("normal", np.random.default_rng(0))
    fit = regression("normal", "offset").fit({"x": x, "y": y + 1e6 * x[:, 0]})
    assert fit.params["s"] == pytest.approx(np.linalg.lstsq(with_ones(x), y)[1][0] / 150, 1e-7)


def test_positive_weights_do_not_stall_at_a_kink():
    rng = np.random.default_rng(1)
    x = rng.normal(size=(100, 4)) + 5
    y = x @ [1, 2, 3, 4] + 3 + rng.laplace(size=100)
    fit = regression("laplace", "positive").fit({"x": x, "y": y})
    assert fit.converged and fit.log_likelihood == pytest.approx(-1.6617418, abs=1e-7)


def test_a_weight_that_the_data_wants_negative_ends_at_its_bound():
    x, y = drawn("bernoulli", np.random.default_rng(0), (0.5, 1.5, -1))
    without = regression("bernoulli").fit({"x": with_ones(x[:, :2]), "y": y})
    fit = regression("bernoulli", "positive").fit({"x": x + 1e6, "y": y})
    assert fit.converged and fit.log_likelihood == pytest.approx(without.log_likelihood, abs=1e-8)
    with pytest.warns(sl.ConvergenceWarning, match=r"no finite maximum.* in w\[2\]\."):
        assert not regression("normal", "softplus").fit({"x": x, "y": y}).converged


def test_positive_weights_on_bumps_that_nearly_coincide():
    """`nnls` of scipy 1.13 gives up on the steps of this fit."""
    rng = np.random.default_rng(1)
    x = np.exp(-((np.linspace(0, 1, 120)[:, None] - np.linspace(0, 1, 12)) ** 2) / 0.18)
    y = x @ (rng.random(12) * (rng.random(12) < 0.3)) + 0.01 * rng.normal(size=120)
    fit = observed(sl.Normal(P("w", D, "positive") @ X, var=S)).fit({"x": x, "y": y}, rng=0)
    slopes = x.T @ (y - x @ fit.params["w"])
    assert fit.converged and slopes.max() < 1e-6 and abs(slopes @ fit.params["w"]) < 1e-6


def test_held_entries_leave_the_rest_at_their_maximum():
    x, y = drawn("normal", np.random.default_rng(0))
    fixed = {"w": np.ma.array([2.0, 0, 0], mask=[0, 1, 1])}
    fit = regression("normal", "offset").fit({"x": x + 1e7, "y": y}, fixed=fixed)
    squares = np.linalg.lstsq(with_ones(x[:, 1:]), y - 2 * x[:, 0])[1][0]
    assert fit.params["w"][0] == 2 and fit.params["s"] == pytest.approx(squares / 150, 1e-7)


def test_textbook_steps_on_collinear_blocks_do_not_pass_for_converged():
    x, y = drawn("normal", np.random.default_rng(0))
    x = x[:, :1] + x * [0, 0.05, 1]
    init = {"w0": 0, "w1": 0, "w2": 0, "b": 0, "s": 1}
    net, data = regression("normal", "blocks"), {"x": x, "y": y}
    with pytest.warns(sl.ConvergenceWarning, match="short of convergence"):
        net.fit(data, init=init, accelerate=False, max_iter=20, tol=0.05)


def test_a_start_on_a_plateau_is_left():
    x, y = drawn("bernoulli", np.random.default_rng(0))
    net, data = regression("bernoulli"), {"x": with_ones(x), "y": y}
    fit = net.fit(data, init={"w": [0, 0, 0, 1e4]}, max_iter=10)
    assert fit.converged and fit.log_likelihood == pytest.approx(net.fit(data).log_likelihood)


def test_a_shape_and_a_rate_climb_their_ridge_together():
    y = np.random.default_rng(0).gamma(1e5, size=100)
    fit = observed(sl.Gamma(P("k", domain="positive"), rate=S)).fit(y)
    assert fit.params["k"] == pytest.approx(stats.gamma.fit(y, floc=0)[0], 1e-4)


def test_an_array_that_all_copies_of_a_family_share_is_one_block():
    y = np.random.default_rng(0).dirichlet([2, 3, 5], (20, 2))
    alpha = sl.Dirichlet(P("alpha", 3, "positive"))
    fit = sl.Network(sl.observed("y", alpha, shape=(2, 3))).fit(y)
    alpha = fit.params["alpha"]
    means = special.digamma(alpha) - special.digamma(alpha.sum())
    np.testing.assert_allclose(means, np.log(y).mean((0, 1)))


def test_a_kink_in_the_mean_is_crossed():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 80)
    y = 2 * np.maximum(x - 4, 0) + rng.normal(size=80)
    net = observed(sl.Normal(P("w") * sl.maximum(sl.input("x") - P("c"), 0), var=S))
    fit = net.fit({"x": x, "y": y}, rng=0)

    def variance(c):
        return np.linalg.lstsq(np.maximum(x - c, 0)[:, None], y)[1][0] / 80

    best = optimize.minimize_scalar(variance, bounds=(3, 5), options={"xatol": 1e-9})
    assert fit.converged and fit.params["s"] <= best.fun + 1e-9


def test_separation_is_named():
    x = pd.read_csv(DATA / "faithful.csv")["eruptions"].to_numpy()
    with pytest.warns(sl.ConvergenceWarning, match="no finite maximum.* in w") as caught:
        fit = regression("bernoulli").fit({"x": with_ones(x), "y": x > 3})
    assert not fit.converged and len(caught) == 1


@pytest.mark.parametrize("noise", ["poisson", "bernoulli"])
def test_a_group_without_events_is_named(noise):
    x, y = drawn(noise, np.random.default_rng(0))
    group = np.arange(150) < 10
    with pytest.warns(sl.ConvergenceWarning, match=r"no finite maximum.* in w\[3\]\."):
        regression(noise).fit({"x": with_ones(np.c_[x + 1e4, group]), "y": y * ~group})


@pytest.mark.parametrize("noise", NOISES)
def test_all_dummies_beside_an_intercept_are_named(noise):
    x, y = drawn(noise, np.random.default_rng(0))
    design = np.c_[x[:, 0] + 1e6, with_ones(np.eye(3)[np.arange(150) % 3])]
    with pytest.warns(sl.ConvergenceWarning, match=r"identify w\[1\], w\[2\], w\[3\], w\[4\]:"):
        fit = regression(noise).fit({"x": design, "y": y}, rng=0)
    reduced = regression(noise).fit({"x": design[:, :-1], "y": y})
    assert fit.converged and fit.log_likelihood == pytest.approx(reduced.log_likelihood, abs=1e-8)


def test_the_shift_of_a_softmax_is_no_alarm_but_a_repeated_column_is():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(90, 2)), rng.integers(3, size=90)
    net = observed(sl.Categorical(logits=P("W", (3, D)) @ X + P("b", 3)))
    fits = [net.fit({"x": x + shift, "y": y}, rng=rng) for shift in (0, 1e7, -1e7, 1e6)]
    assert np.ptp([fit.log_likelihood for fit in fits]) < 1e-8
    with warnings.catch_warnings(record=True, action="always") as caught:
        net.fit({"x": x[:, [0, 1, 1]], "y": y}, rng=0)
    (message,) = (str(warning.message) for warning in caught)
    assert "W[1, 1]" in message and "W[1, 0]" not in message
