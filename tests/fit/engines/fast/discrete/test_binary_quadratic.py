import numpy as np
import pytest

import symlimits as sl
from tests.support import bars

BSC = sl.models.binary_sparse_coding()


def assert_like_enumeration(net, data, params, engine="binary_quadratic", tolerance=1e-9):
    ours, plain = (
        net.fit(data, init=params, posterior=posterior, max_iter=2, tol=0, min_variance=0)
        for posterior in ("exact", "enumeration")
    )
    assert ours.engine == engine
    for figure, values in plain.history.items():
        np.testing.assert_allclose(ours.history[figure], values, tolerance)
    for name, value in plain.params.items():
        np.testing.assert_allclose(ours.params[name], value, tolerance, tolerance)
    return ours


@pytest.mark.parametrize("sigma2", [50.0, 1.0, 1e-3, 1e-8])
def test_bars_at_any_noise(sigma2):
    params = {"W": bars(3), "sigma2": sigma2, "lam": 0.3}
    data = BSC.sample(80, params, rng=0)["y"]
    fit = assert_like_enumeration(BSC, data, params, tolerance=max(1e-9, 1e-13 / sigma2))
    z = 1.0 * (np.arange(64)[:, None] >> np.arange(6) & 1)
    W, noise, lam = (fit.params[name] for name in params)
    logits = z.sum(1) * np.log(lam / (1 - lam))
    logits = logits - np.sum((data[:, None] - z @ W.T) ** 2, -1) / (2 * noise)
    weights = np.exp(logits - logits.max(1, keepdims=True))
    expected = weights @ z / weights.sum(1, keepdims=True)
    np.testing.assert_allclose(fit.posterior(data)["z"].probs, expected, atol=1e-8)


@pytest.mark.parametrize("lam", [0.0, 1.0])
def test_impossible_states(lam):
    params = {"W": bars(2), "sigma2": 1.0, "lam": lam}
    data = BSC.sample(20, params, rng=0)["y"]
    residuals = data - lam * params["W"].sum(1)
    expected = -2 * np.log(2 * np.pi) - np.mean(np.sum(residuals**2, 1)) / 2
    for posterior in ("exact", "truncated"):
        audit = BSC.audit(data, params, fixed=list(params), posterior=posterior)
        assert audit.free_energy == pytest.approx(expected)


def test_several_nodes_an_input_and_bits_that_meet_themselves():
    rng = np.random.default_rng(0)
    x = sl.input("x", 2)
    s = sl.latent("s", sl.Bernoulli(sl.param("p", domain="unit")))
    z = sl.latent("z", sl.Bernoulli(logits=sl.param("A", (3, 2)) @ x))
    mean = sl.param("w", 3) * z + sl.param("v", 3) * s + sl.param("mu", 3)
    net = sl.Network(sl.observed("y", sl.MultivariateNormal(mean, sl.param("S", (3, 3), "spd"))))
    params = {name: rng.standard_normal(3) for name in ("w", "v", "mu")}
    params.update(p=0.4, A=rng.standard_normal((3, 2)), S=np.eye(3) + 0.3)
    inputs = {"x": rng.standard_normal((60, 2))}
    data = {**net.sample(60, params, inputs=inputs, rng=0), **inputs}
    assert_like_enumeration(net, data, params, tolerance=1e-7)


def test_missing_entries_change_the_coupling_so_it_declines():
    params = {"W": bars(2), "sigma2": 4.0, "lam": 0.3}
    data = BSC.sample(30, params, rng=0)["y"]
    data[0, 0] = np.nan
    assert_like_enumeration(BSC, data, params, "enumeration")
    with pytest.raises(sl.SymlimitsError, match="coupling"):
        BSC.fit(data, init=params, posterior="binary_quadratic")
