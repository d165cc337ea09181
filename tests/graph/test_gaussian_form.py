from functools import cache

import numpy as np
import pytest
import sympy as sp

import symlimits as sl
from symlimits.graph import Graph
from symlimits.graph.gaussian_form import gaussian_form
from symlimits.lowering import evaluate

HALF_LOG_2PI = sp.log(2 * sp.pi) / 2


@cache
def own(spelling):
    """A user's Gaussian, called with a mean and a variance."""
    if spelling == "std":
        family = sl.family(
            "Bell",
            lambda x, m, s: sp.log(sp.exp(-((x - m) ** 2) / (2 * s**2)) / s) - HALF_LOG_2PI,
            domains={"s": "positive"},
        )
        return lambda mean, var: family(mean, sl.sqrt(var))
    family = sl.family(
        "Natural",
        lambda x, h, t: h * x - t * x**2 / 2 - h**2 / (2 * t) + sp.log(t) / 2 - HALF_LOG_2PI,
        domains={"t": "positive"},
    )
    return lambda mean, var: family(mean / var, 1 / var)


def form_of(distribution):
    return gaussian_form(Graph([sl.observed("y", distribution)]).factors[0])


@pytest.mark.parametrize("spelling", ["std", "natural"])
def test_any_spelling_gives_the_mean_and_variance(spelling):
    mean, spread, is_diagonal = form_of(
        own(spelling)(sl.param("m", 2), sl.param("v", 2, "positive"))
    )
    values = {"m": np.array([1.0, -2.0]), "v": np.array([0.5, 3.0])}
    assert is_diagonal
    np.testing.assert_allclose(evaluate(mean, values), values["m"])
    np.testing.assert_allclose(evaluate(spread, values), values["v"])


def test_a_vector_gives_its_covariance_and_other_families_nothing():
    m, S, s = sl.param("m", 3), sl.param("S", (3, 3), "spd"), sl.param("s", domain="positive")
    assert form_of(sl.MultivariateNormal(m, S)) == (m, S, False)
    assert form_of(sl.Normal(m[0], var=s)) == (m[0], s, True)
    assert form_of(sl.Laplace(m, s)) is None
    assert form_of(sl.Exponential(rate=s)) is None


@pytest.mark.parametrize("spelling", ["std", "natural"])
def test_a_users_gaussian_gets_the_kalman_engine_and_missing_data(spelling):
    def network(normal):
        a, q, r = sl.param("a"), sl.param("q", domain="positive"), sl.param("r", domain="positive")
        z = sl.chain("z", normal(0, q), lambda before: normal(a * before, q), 9)
        y = sl.observed("y", normal(z, r))
        return sl.Network(sl.observed("w", normal(2 * y, r)))

    data = dict(zip("yw", np.random.default_rng(0).normal(size=(2, 3, 9)), strict=True))
    data["y"][1, 2:5] = np.nan
    fixed = {"a": 0.7, "q": 0.6, "r": 0.4}
    wanted = network(lambda mean, var: sl.Normal(mean, var=var)).fit(data, fixed=fixed)
    found = network(own(spelling)).fit(data, fixed=fixed)
    assert found.engine == "kalman"
    assert found.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-12)
