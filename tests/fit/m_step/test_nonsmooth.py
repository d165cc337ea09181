import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import symlimits as sl
from symlimits.fit.kernels.bits.maximal_causes import sweep
from symlimits.fit.kernels.least_deviations import least_deviations
from tests.support import assert_monotone, bars

SCALE = sl.param("b", domain="positive")


def least_loss(design, target, weights):
    """By a linear program: the dual of the regression."""
    limits = np.stack([-weights, weights], 1)
    zeros = np.zeros(design.shape[1])
    return -linprog(-target, A_eq=sparse.csr_array(design.T), b_eq=zeros, bounds=limits).fun


@pytest.mark.parametrize("rows", [3, 60, 3000])
@pytest.mark.parametrize("kind", ["real", "ties", "dependent", "light"])
def test_least_deviations_reaches_the_optimum(rows, kind):
    rng = np.random.default_rng(0)
    design, weights = rng.standard_normal((rows, 5)), rng.random(rows)
    target = design @ rng.standard_normal(5) + rng.laplace(size=rows)
    if kind == "ties":
        design, target, weights = 1.0 * (design > 0), target.round(), np.ones(rows)
    design[:, 1] = 2 * design[:, 0] if kind == "dependent" else design[:, 1]
    weights = weights**12 if kind == "light" else weights
    residuals = target - design @ least_deviations(design, target, weights)
    best = least_loss(design, target, weights)
    assert weights @ np.abs(residuals) <= best * (1 + 1e-9) + 1e-6
    assert rows < 5 or np.abs(least_deviations(design, residuals, weights)).max() < 1e-6


@pytest.mark.parametrize("power", [1, 2])
def test_no_single_height_can_gain_after_the_sweeps(power):
    rng = np.random.default_rng(0)
    gates, weights = rng.random((40, 3)) < 0.6, rng.random((40, 2))
    targets, heights = rng.normal([2, -1], 2, (40, 2)), rng.standard_normal((3, 2))

    def loss(heights):
        means = np.max(gates[:, :, None] * heights, 1)
        return np.sum(weights * np.abs(targets - means) ** power)

    for _ in range(10):
        before = loss(heights)
        heights = sweep(heights, np.ones((3, 2), bool), gates, targets, weights, power, -np.inf)
        assert loss(heights) <= before + 1e-12
    for entry in np.eye(6).reshape(6, 3, 2):
        assert all(loss(heights + t * entry) >= before - 1e-9 for t in np.linspace(-8, 8, 401))


@pytest.mark.parametrize("held", [False, True])
def test_a_laplace_regression_is_the_median_regression(held):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((200, 3))
    y = x @ rng.standard_normal((3, 2)) + rng.laplace(size=(200, 2))
    y[:20, 0] = np.nan
    mean = sl.param("W", (2, 3)) @ sl.input("x", 3) + sl.param("c", 2)
    fixed = {"W": np.ma.array(np.zeros((2, 3)), mask=[[0, 1, 1]] * 2)} if held else None
    fit = sl.Network(sl.observed("y", sl.Laplace(mean, SCALE))).fit({"x": x, "y": y}, fixed=fixed)
    design = np.c_[x, np.ones(200)][:, int(held) :]
    losses = (least_loss(design[n:], y[n:, d], np.ones(200 - n)) for d, n in enumerate([20, 0]))
    assert fit.converged and fit.params["b"] == pytest.approx(sum(losses) / 380, 1e-9)


def test_the_location_of_a_laplace_mixture_is_a_weighted_median():
    z = sl.latent("z", sl.Categorical(sl.param("lam", 2, "simplex")))
    net = sl.Network(sl.observed("y", sl.Laplace(sl.param("mu", (2, 3))[z], SCALE)))
    y = net.sample(150, {"lam": [0.4, 0.6], "mu": 3 * np.eye(2, 3), "b": 1}, rng=0)["y"]
    fit = net.fit(y, rng=0)
    assert_monotone(fit)
    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-6
    for probs, mu in zip(fit.posterior(y)["z"].probs.T, fit.params["mu"], strict=True):
        assert np.all(probs @ np.abs(y - mu) <= np.min(probs @ np.abs(y - y[:, None]), 0) + 1e-9)
    assert net.audit(y, fit.params).stationary


@pytest.mark.parametrize("noise", ["gaussian", "laplace"])
def test_mca_recovers_occluding_bars(noise):
    net, truth = sl.models.mca(noise=noise), bars(5)
    y = sl.models.mca().sample(500, {"W": truth, "lam": 0.2, "sigma2": 1}, rng=0)["y"]
    fit = net.fit(y, dims={"H": 10}, posterior="truncated", n_init=2, rng=0)
    assert_monotone(fit)
    assert fit.converged and abs(fit.Q - fit.Q_bar) < 1e-6
    errors = np.abs(np.maximum(fit.params["W"], 0)[:, :, None] - truth[:, None]).mean(0)
    assert errors.min(0).max() < 0.6


def test_a_maximum_is_found_in_any_layout():
    z = sl.latent("z", sl.Bernoulli(0.3), shape=4)
    mean = sl.max(sl.param("V", (4, 4), "positive").T * z, axis=1) + sl.param("c")
    net = sl.Network(sl.observed("y", sl.Normal(mean, var=sl.param("s", 4, "positive"))))
    params = {"V": bars(2).T + np.arange(1, 5)[:, None], "c": -3.0, "s": np.ones(4)}
    y = net.sample(300, params, rng=0)["y"]
    fit = net.fit(y, init=params)
    assert fit.converged
    for entry in 1e-4 * np.vstack([np.eye(16), -np.eye(16)]).reshape(-1, 4, 4):
        moved = {**fit.params, "V": fit.params["V"] + entry}
        assert net.fit(y, init=moved, max_iter=0, tol=0).free_energy <= fit.free_energy + 1e-10
