"""Designs too wide for a Hessian. The limit is lowered, so that the tests are quick."""

import numpy as np
import pytest

import symlimits as sl

RNG = np.random.default_rng(0)
X, COINS = np.c_[np.ones(200), RNG.normal(size=(200, 4))], RNG.random(200) < 0.5
NET = sl.Network(sl.observed("y", sl.Bernoulli(logits=sl.param("w", 5) @ sl.input("x", 5))))


@pytest.fixture
def too_wide(monkeypatch):
    monkeypatch.setattr("symlimits.fit.m_step.numeric._WIDEST_DESIGN", 3)


def test_centred_inputs_reach_the_maximum(request):
    wanted = NET.fit({"x": X, "y": COINS})
    request.getfixturevalue("too_wide")
    fit = NET.fit({"x": X, "y": COINS})
    assert fit.converged and fit.log_likelihood == pytest.approx(wanted.log_likelihood, abs=1e-12)


def test_separation_is_named(too_wide):
    with pytest.warns(sl.ConvergenceWarning, match="no finite maximum.* in w"):
        assert not NET.fit({"x": X, "y": X[:, 1] > 0}).converged


def test_inputs_far_from_zero_are_not_called_converged(too_wide):
    with pytest.warns(sl.ConvergenceWarning, match="maximum in w could not be confirmed.*'x'"):
        assert not NET.fit({"x": X + [0, 1e4, 1e4, 0, 0], "y": COINS}, max_iter=5).converged


def test_a_wide_design_is_not_fitted_to_the_sample_that_the_start_rests_on():
    x, y = np.c_[np.ones(3600), RNG.normal(size=(3600, 209))], RNG.random(3600) < 0.5
    logits = sl.param("w", 210) @ sl.input("x", 210)
    net = sl.Network(sl.observed("y", sl.Bernoulli(logits=logits)))
    plain, shifted = (net.fit({"x": x + by * (np.arange(210) > 0), "y": y}) for by in (0, 1e4))
    assert shifted.converged and shifted.log_likelihood == pytest.approx(plain.log_likelihood, 1e-9)
