import numpy as np
import pytest
from numpy.testing import assert_allclose

import symlimits as sl
from symlimits.fit.engines.fast.discrete import natural_form

pytestmark = pytest.mark.filterwarnings("ignore::symlimits.ConvergenceWarning")


def assert_as_plain(net, data, start, monkeypatch, **tolerances):
    monkeypatch.setattr(natural_form, "_BLOCK_POINTS", 100)
    fast = net.fit(data, init=start, max_iter=1, tol=0)
    monkeypatch.setattr(natural_form, "_LARGEST_TERM", 0)
    plain = net.fit(data, init=start, max_iter=1, tol=0)
    assert_allclose(fast.history["free_energy"], plain.history["free_energy"], rtol=1e-10)
    for name, value in plain.params.items():
        assert_allclose(fast.params[name], value, err_msg=name, **tolerances)
    return fast


@pytest.mark.parametrize("is_sorted", [False, True])
@pytest.mark.parametrize("spacing", [0.5, 8])
def test_a_component_of_tiny_weights_moves_as_in_plain_em(is_sorted, spacing, monkeypatch):
    rng = np.random.default_rng(0)
    means = spacing * rng.normal(size=(6, 4))
    labels = np.repeat(np.arange(6), 150)
    data = means[labels if is_sorted else rng.permutation(labels)] + rng.normal(size=(900, 4))
    shares = np.append(np.full(6, 1 / 6), 1e-40)
    start = {"lam": shares, "mu": np.vstack([means, means[0] + 1]), "sigma2": np.ones((7, 4))}
    fit = assert_as_plain(sl.models.gmm(), data, start, monkeypatch, rtol=1e-9)
    assert 0 < fit.params["lam"][-1] < 1e-35


def test_a_probability_made_of_tiny_weights_is_not_rounded_to_zero(monkeypatch):
    K, D = sl.dims("K D")
    c = sl.latent("c", sl.Categorical(sl.param("lam", K, domain="simplex")))
    net = sl.Network(sl.observed("y", sl.Bernoulli(sl.param("p", (K, D), domain="unit")[c])))
    patterns = np.repeat(np.eye(4), 3, axis=1)
    start = {"lam": np.full(4, 1 / 4), "p": np.clip(patterns, 1e-5, 1 - 1e-5)}
    data = np.tile(patterns, (60, 1))
    fast = net.fit(data, init=start, max_iter=0, tol=0).statistics
    monkeypatch.setattr(natural_form, "_LARGEST_TERM", 0)
    plain = net.fit(data, init=start, max_iter=0, tol=0).statistics
    del plain["entropy_q"]  # a difference of large terms
    assert 0 < min(map(np.min, plain.values())) < 1e-25
    for name, value in plain.items():
        assert_allclose(fast[name], value, rtol=1e-9, err_msg=name)
