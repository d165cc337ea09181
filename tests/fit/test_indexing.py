"""Inputs that index thousands of levels. Memory must grow with the rows plus the levels."""

import tracemalloc

import numpy as np
import pytest
from scipy import special

import symlimits as sl
from tests.fit.declared import (
    J,
    K,
    P,
    converged,
    crossed_effect,
    observing,
    positive,
    with_intercept,
)
from tests.support import reference


def within_megabytes(most, distribution, data, **options):
    tracemalloc.start()
    try:
        fit = converged(observing(distribution), data, **options)
        assert tracemalloc.get_traced_memory()[1] < most * 2**20
    finally:
        tracemalloc.stop()
    return fit


def test_a_poisson_regression_on_200_levels():
    rng, g = np.random.default_rng(0), np.arange(20_000) % 200
    x = rng.normal(size=len(g))
    y = rng.poisson(np.exp(3 + 0.3 * rng.normal(size=200)[g] + 0.1 * x))
    rate = sl.exp(P("b") * sl.input("x") + P("a", J)[sl.input("g", categories=J)])
    params = within_megabytes(
        200, sl.Poisson(rate), {"y": y, "g": g, "x": x}, dims={"J": 200}
    ).params
    residuals = y - np.exp(params["b"] * x + params["a"][g])
    assert np.append(np.bincount(g, residuals), x @ residuals) == pytest.approx(0, abs=1e-2)


def test_shared_logistic_intercepts():
    rng, g = np.random.default_rng(0), np.arange(10_000) % 1000
    data = {"y": rng.random(len(g)) < special.expit(rng.normal(size=1000)[g]), "g": g}
    fit = within_megabytes(
        300, sl.Bernoulli(logits=P("m") + crossed_effect("g", K)), data, dims={"K": 1000}
    )
    assert fit.params["v_g"] == pytest.approx(1, abs=0.15)


def test_crossed_logistic_effects_match_lme4():
    want, d = reference("verbagg")
    data = {"y": d.r2, "person": d.id.astype(str), "item": d["item"].astype(str)}
    data["x"] = with_intercept(d.Anger, d.Gender, d.btype == 2, d.btype == 3, d.situ)
    effects = crossed_effect("person", K) + crossed_effect("item", J)
    logits = sl.input("x", 6) @ P("beta", 6) + effects
    params = within_megabytes(500, sl.Bernoulli(logits=logits), data).params
    found = [*params["beta"], params["v_person"], params["v_item"]]
    assert found == pytest.approx(list(want["estimates"].values()), abs=0.03)


def test_crossed_effects_of_3000_by_1000_levels():
    rng, rows = np.random.default_rng(0), 70_000
    a, b = rng.integers(3000, size=rows), rng.integers(1000, size=rows)
    y = 0.3 * rng.normal(size=3000)[a] + 0.5 * rng.normal(size=1000)[b] + rng.normal(size=rows)
    mean = P("m") + crossed_effect("a", K) + crossed_effect("b", J)
    fit = within_megabytes(
        1000,
        sl.Normal(mean, var=positive("s")),
        {"y": y, "a": a, "b": b},
        dims={"K": 3000, "J": 1000},
    )
    variances = [fit.params[name] for name in ("v_a", "v_b", "s")]
    assert variances == pytest.approx([0.09, 0.25, 1], abs=0.03)
    assert fit.log_likelihood is not None
